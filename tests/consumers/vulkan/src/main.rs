//! Vulkan and CUDA take turns on one buffer. Wherever the kind of semaphore allows it, the wait is queued
//! before the work that it waits for, so a wait that did nothing would show as stale data.

mod vulkan;

use std::{error::Error, fs, thread, time::Duration};

use ash::vk::SemaphoreType;
use cuda_safe::{
    Device, Stream,
    external::{self, MemoryKind, Semaphore, SemaphoreKind},
};

use self::vulkan::Vulkan;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// It is no multiple of a page.
const WORDS: usize = 3_000_017;

fn take_turns(vulkan: &Vulkan, device: Device, memory: MemoryKind, kind: SemaphoreKind) -> Outcome {
    let (stream, worker) = (Stream::new(device)?, Stream::new(device)?);
    let is_timeline = kind == SemaphoreKind::VulkanTimeline;
    let (theirs, file) = vulkan.export_buffer(4 * WORDS, memory == MemoryKind::VulkanDedicated)?;
    // SAFETY: this is that GPU's allocation with its size, and the semaphore orders its use.
    let mut buffer = unsafe { external::import_memory(&stream, file, memory, theirs.allocated) }?;
    let (raw, file) = vulkan.export_semaphore(match is_timeline {
        true => SemaphoreType::TIMELINE,
        false => SemaphoreType::BINARY,
    })?;
    // SAFETY: the values below rise, and each wait gets its signal.
    let semaphore = unsafe { Semaphore::import(device, file, kind) }?;
    let mut copy = worker.zeros::<u8>(buffer.len())?;

    for round in 1..=3_u8 {
        let (filled, answered) = (2 * u64::from(round), 2 * u64::from(round) + 1);
        let fill = || vulkan.fill(&theirs, u32::from_ne_bytes([round; 4]), (raw, filled));
        if !is_timeline {
            fill()?;
        }
        semaphore.wait(&stream, filled, &[buffer.view_mut().access()])?;
        worker.copy(&buffer, &mut copy)?;
        if is_timeline {
            // Housekeeping gets its turn meanwhile, and must not wait for the device.
            thread::sleep(Duration::from_millis(100));
            assert!(!worker.is_done()?, "the copy did not wait for Vulkan");
            fill()?;
        }
        assert!(
            worker.download(&copy)?[..4 * WORDS]
                .iter()
                .all(|&it| it == round)
        );

        let read = || vulkan.read(&theirs, WORDS, (raw, answered));
        let early = is_timeline.then(read);
        worker.fill(&mut buffer, !round)?;
        semaphore.signal(&stream, answered, &[buffer.view().access()])?;
        assert!(early.unwrap_or_else(read)?()? == vec![u32::from_ne_bytes([!round; 4]); WORDS]);
    }
    Ok(())
}

/// An import consumes its descriptor, and all that CUDA holds goes with the buffer and the semaphore.
fn imports_leave_no_descriptor_open(vulkan: &Vulkan, device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    let open = || fs::read_dir("/proc/self/fd").map(Iterator::count);
    let mut closed = Vec::new();
    for _ in 0..5 {
        let (theirs, memory) = vulkan.export_buffer(1 << 20, false)?;
        let (_, semaphore) = vulkan.export_semaphore(SemaphoreType::TIMELINE)?;
        let at_first = open()?;
        // SAFETY: the memory is of this GPU, and Vulkan does not use it.
        unsafe { external::import_memory(&stream, memory, MemoryKind::Vulkan, theirs.allocated) }?;
        device.trim()?;
        let after_memory = open()?;
        // SAFETY: the semaphore is of this GPU, and nothing waits for it.
        unsafe { Semaphore::import(device, semaphore, SemaphoreKind::VulkanTimeline) }?;
        device.trim()?;
        closed.push([at_first - after_memory, after_memory - open()?]);
    }
    assert_eq!(closed, [[1, 1]; 5]);
    Ok(())
}

fn main() -> Outcome {
    let device = Device::new(0)?;
    let vulkan = Vulkan::open(device.uuid()?)?;
    for memory in [MemoryKind::Vulkan, MemoryKind::VulkanDedicated] {
        for kind in [SemaphoreKind::VulkanTimeline, SemaphoreKind::VulkanBinary] {
            take_turns(&vulkan, device, memory, kind)?;
            println!("{memory:?} memory went back and forth, ordered by a {kind:?} semaphore");
        }
    }
    imports_leave_no_descriptor_open(&vulkan, device)
}

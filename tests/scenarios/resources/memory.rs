//! Buffers, views, fills, copies and memory resources, at their edges.

use std::{
    alloc::Layout,
    ops::Bound,
    sync::{Arc, Mutex},
};

use cuda_safe::{
    DeviceBuffer, HostBuffer, Kind, Pod, Result, Stream,
    owned::{Direct, MemoryResource, Pool, Rectangle, bytemuck},
    sys::driver as sys,
};
use cuda_tests::owned::{Busy, Kernels, Outcome, Rig, assert_fails, assert_invalid};

fn zero_lengths_work(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let (mut empty, mut full) = (stream.zeros::<u32>(0)?, stream.upload(&[1_u32, 2])?);
    stream.fill(&mut empty, 7)?;
    stream.copy(&empty, full.slice_mut(2..)?)?;
    stream.copy(&[], &mut empty)?;
    let nothing = Rectangle {
        width: 0,
        height: 9,
        source_pitch: 0,
        destination_pitch: 5,
    };
    stream.copy_2d(&empty, &mut full, nothing)?;
    Kernels::load(rig.device)?.increment(&stream, &mut empty)?;
    assert!(stream.download(&stream.upload(&empty)?)?.is_empty());
    assert!(stream.zeros_in::<u32>(0, Direct)?.into_raw()?.is_null());
    for mut host in [
        HostBuffer::pinned(rig.device, 0)?,
        HostBuffer::managed(rig.device, 0)?,
        HostBuffer::register(rig.device, Vec::with_capacity(8))?,
    ] {
        stream.copy(&empty, &mut host)?;
        assert!(host.write()?.is_empty() && host.into_vec()?.is_empty());
    }
    let mut units = stream.upload(&[(); 3])?;
    stream.fill(&mut units, ())?;
    assert_eq!(stream.download(units.slice(1..)?)?.len(), 2);
    assert_eq!(stream.download(&full)?, [1, 2]);
    Ok(())
}

fn sizes_that_overflow_or_do_not_fit_are_errors(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    for length in [usize::MAX, usize::MAX / 4 + 2, isize::MAX as usize / 4 + 1] {
        assert_invalid(stream.zeros::<u32>(length), "overflows");
        assert_invalid(HostBuffer::<u32>::pinned(rig.device, length), "overflows");
    }
    assert_fails(
        stream.zeros::<u8>(4 << 40),
        Kind::OutOfMemory,
        "4398046511104 bytes",
    );
    assert_fails(
        stream.zeros_in::<u8>(4 << 40, Direct),
        Kind::OutOfMemory,
        "cuMemAlloc",
    );
    assert_eq!(stream.download(&stream.zeros::<u8>(3)?)?, [0; 3]);
    Ok(())
}

#[expect(clippy::reversed_empty_ranges, reason = "it is one of the mistakes")]
fn bad_ranges_lengths_and_casts_are_errors_that_change_nothing(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let (mut buffer, mut short) = (stream.upload(&[1_u32, 2, 3, 4])?, [9; 3]);
    assert_invalid(buffer.slice(..5), "range");
    assert_invalid(buffer.slice(5..), "range");
    assert_invalid(buffer.slice(3..2), "range");
    assert_invalid(buffer.slice(..=usize::MAX), "range");
    assert_invalid(
        buffer.slice((Bound::Excluded(usize::MAX), Bound::Unbounded)),
        "range",
    );
    assert_invalid(buffer.slice(1..3)?.slice(..3), "range");
    assert_invalid(buffer.view_mut().split_at(5), "range");
    assert_invalid(buffer.slice(..3)?.cast::<u64>(), "whole number");
    assert_invalid(buffer.view().cast::<()>(), "whole number");
    assert_invalid(buffer.slice(1..3)?.cast::<u64>(), "aligned");
    assert_invalid(stream.copy(&short, &mut buffer), "length");
    assert_invalid(stream.copy(&buffer, &mut short), "length");
    assert_eq!(
        (stream.download(&buffer)?, short),
        (vec![1, 2, 3, 4], [9; 3])
    );
    Ok(())
}

fn views_reach_just_their_part(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let mut buffer = stream.upload(&[1_u32, 2, 3, 4, 5, 6])?;
    let (left, mut right) = buffer.view_mut().split_at(2)?;
    stream.copy(&left, right.slice_mut(1..=2)?)?;
    stream.fill(left.cast::<u8>()?.into_slice(4..5)?, 9)?;
    assert_eq!(stream.download(&buffer)?, [1, 9, 3, 1, 2, 6]);
    Ok(())
}

fn fills<T: Pod>(stream: &Stream, value: T) -> Result<()> {
    for (offset, length) in [(0, 1), (1, 2), (1, 37), (3, 64)] {
        // A byte offset that breaks the words of a pattern which is itself unaligned.
        let (start, bytes) = (offset * align_of::<T>(), length * size_of::<T>());
        let mut buffer = stream.upload(&vec![0xee_u8; start + bytes + 5])?;
        stream.fill(buffer.slice_mut(start..start + bytes)?.cast()?, value)?;
        let expected = [
            vec![0xee; start],
            bytemuck::bytes_of(&value).repeat(length),
            vec![0xee; 5],
        ];
        assert_eq!(
            stream.download(&buffer)?,
            expected.concat(),
            "{}",
            std::any::type_name::<T>()
        );
    }
    Ok(())
}

fn fill_works_for_any_plain_data(rig: &Rig) -> Outcome {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Particle {
        position: [f32; 3],
        charge: i16,
        flags: [u8; 2],
    }
    // SAFETY: it is numbers without padding.
    unsafe impl bytemuck::Zeroable for Particle {}
    // SAFETY: as above.
    unsafe impl Pod for Particle {}

    let stream = rig.stream()?;
    fills(&stream, 7_u8)?;
    fills(&stream, half::f16::from_f32(1.5))?;
    fills(&stream, -2.5_f32)?;
    fills(&stream, std::f64::consts::PI)?;
    fills(&stream, 0x0102_0304_0102_0304_u64)?;
    fills(&stream, [1_u8, 2, 3])?;
    fills(&stream, [1_u8, 2, 3, 4])?;
    fills(&stream, [1_u16, 2, 3])?;
    Ok(fills(
        &stream,
        Particle {
            position: [1.0, 2.0, 3.0],
            charge: -1,
            flags: [4, 5],
        },
    )?)
}

fn copies_work_between_every_two_kinds_of_memory(rig: &Rig) -> Outcome {
    let (stream, there) = (rig.stream()?, Stream::new(rig.other)?);
    let device =
        || Ok::<_, cuda_safe::Error>([stream.zeros::<u32>(6)?, stream.zeros_in(6, Direct)?]);
    let host = || {
        Ok::<_, cuda_safe::Error>([
            HostBuffer::pinned(rig.other, 6)?,
            HostBuffer::register(rig.device, vec![0; 6])?,
            HostBuffer::managed(rig.device, 6)?,
        ])
    };
    let (mut sources, mut destinations) = ((device()?, host()?), (device()?, host()?));
    type Buffers = ([DeviceBuffer<u32>; 2], [HostBuffer<u32>; 3]);
    fn views(buffers: &mut Buffers) -> impl Iterator<Item = cuda_safe::ViewMut<'_, u32>> {
        let device = buffers.0.iter_mut().map(DeviceBuffer::view_mut);
        device.chain(buffers.1.iter_mut().map(HostBuffer::view_mut))
    }
    let shape = Rectangle {
        width: 2,
        height: 2,
        source_pitch: 3,
        destination_pitch: 4,
    };
    for mut source in views(&mut sources) {
        stream.copy(&[1, 2, 3, 4, 5, 6], &mut source)?;
        for mut destination in views(&mut destinations) {
            stream.fill(&mut destination, 0x0102_0304)?;
            stream.copy(&source, &mut destination)?;
            assert_eq!(stream.download(&destination)?, [1, 2, 3, 4, 5, 6]);
            stream.copy_2d(source.slice(1..)?, &mut destination, shape)?;
            assert_eq!(stream.download(&destination)?, [2, 3, 3, 4, 5, 6]);
        }
        let mut back = [0; 6];
        stream.copy_2d(&source, &mut back, shape)?;
        assert_eq!(back, [1, 2, 0, 0, 4, 5]);
        stream.copy_2d(&back, source.slice_mut(..)?, shape)?;
        assert_eq!(stream.download(&source)?, [1, 2, 3, 4, 0, 4]);
    }
    assert_eq!(
        there.download(&there.upload(&sources.0[0])?)?,
        [1, 2, 3, 4, 0, 4]
    );
    let mut back = vec![0; 2];
    stream.copy(&[7, 8], &mut back)?;
    assert_eq!(back, [7, 8]);
    Ok(())
}

fn rectangles_are_checked_against_both_buffers(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let (source, mut destination) = (stream.upload(&[1_u32; 5])?, stream.zeros(5)?);
    let mut copy = |width, height, source_pitch, destination_pitch| {
        let shape = Rectangle {
            width,
            height,
            source_pitch,
            destination_pitch,
        };
        stream.copy_2d(&source, &mut destination, shape)
    };
    assert_invalid(copy(2, 2, 4, 2), "range");
    assert_invalid(copy(2, 2, 2, 4), "range");
    assert_invalid(copy(2, 2, 1, 2), "pitch");
    assert_invalid(copy(1, 3, usize::MAX / 2 + 1, 1), "range");
    assert_invalid(copy(usize::MAX, 2, usize::MAX, usize::MAX), "range");
    copy(1, 1, usize::MAX, usize::MAX)?;
    copy(2, 2, 3, 3)?;
    assert_eq!(stream.download(&destination)?, [1, 1, 0, 1, 1]);
    Ok(())
}

fn new_memory_never_shows_old_bytes(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    for _ in 0..3 {
        let (mut buffer, mut pinned) = (stream.zeros(999)?, HostBuffer::pinned(rig.device, 999)?);
        assert_eq!(stream.download(&buffer)?, [0_u8; 999]);
        assert_eq!(*pinned.read()?, [0_u8; 999]);
        stream.fill(&mut buffer, 0xff)?;
        pinned.write()?.fill(0xff);
    }
    Ok(())
}

fn another_devices_memory_is_refused(rig: &Rig) -> Outcome {
    let (here, there) = (rig.stream()?, Stream::new(rig.other)?);
    let mut buffer = there.zeros::<u32>(4)?;
    assert_invalid(here.fill(&mut buffer, 1), "another device");
    assert_invalid(here.download(&buffer), "another device");
    assert_invalid(
        Kernels::load(rig.device)?.increment(&here, &mut buffer),
        "another device",
    );
    assert_invalid(
        Kernels::load(rig.device)?.increment(&there, &mut buffer),
        "another device",
    );
    assert_invalid(
        here.zeros_in::<u32>(4, Pool::new(rig.other, 0)?),
        "another device",
    );
    assert_invalid(
        here.record(&cuda_safe::Event::new(rig.other)?),
        "another device",
    );
    assert_eq!(there.download(&buffer)?, [0; 4]);
    Ok(())
}

fn a_users_resource_gets_its_memory_back_once_and_only_when_idle(rig: &Rig) -> Outcome {
    #[derive(Default)]
    struct Logging(Mutex<Vec<(&'static str, u64, usize)>>);
    // SAFETY: it passes everything on to `Direct`.
    unsafe impl MemoryResource for Logging {
        fn allocate(&self, layout: Layout, stream: &Stream) -> Result<u64> {
            let address = Direct.allocate(layout, stream)?;
            self.0
                .lock()
                .unwrap()
                .push(("allocate", address, layout.size()));
            Ok(address)
        }

        unsafe fn deallocate(&self, address: u64, layout: Layout, stream: &Stream) -> Result<()> {
            self.0
                .lock()
                .unwrap()
                .push(("free", address, layout.size()));
            // SAFETY: the contract is the same.
            unsafe { Direct.deallocate(address, layout, stream) }
        }
    }
    let (home, user, resource) = (rig.stream()?, rig.stream()?, Arc::new(Logging::default()));
    let mut buffer = home.zeros_in::<u32>(5, resource.clone())?;
    let address = buffer.as_ptr() as u64;
    let busy = Busy::on(&user)?;
    user.fill(&mut buffer, 1)?;
    drop(buffer);
    home.synchronize()?;
    assert_eq!(*resource.0.lock().unwrap(), [("allocate", address, 20)]);
    drop(busy);
    user.synchronize()?;
    assert_eq!(
        *resource.0.lock().unwrap(),
        [("allocate", address, 20), ("free", address, 20)]
    );
    assert_eq!(Arc::strong_count(&resource), 1);
    Ok(())
}

fn dropped_memory_is_given_back_before_an_allocation_fails(rig: &Rig) -> Outcome {
    let (stream, most) = (rig.stream()?, rig.device.memory_info()?.free / 4 * 3);
    // SAFETY: nothing reads it.
    let allocate = || unsafe { stream.uninitialized_in::<u8>(most, Direct) };
    let (first, busy) = (allocate()?, Busy::on(&stream)?);
    drop(first);
    std::thread::spawn(|| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(busy);
    });
    assert_eq!(allocate()?.len(), most);
    Ok(())
}

fn devices_that_lack_pools_or_concurrent_managed_access_are_handled(rig: &Rig) -> Outcome {
    cuda_mock::set_attribute(0, sys::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    cuda_mock::set_attribute(0, sys::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0);
    rig.device.set_limits(cuda_safe::owned::Limits::NONE)?;
    let stream = rig.stream()?;
    let copy = rig.stream()?.upload(&stream.upload(&[7_u32])?)?;
    assert_eq!(stream.download(&copy)?, [7]);
    assert_eq!(cuda_mock::call_count("cuMemAlloc"), 2);
    assert_invalid(
        HostBuffer::<u8>::managed(rig.device, 1),
        "use pinned memory",
    );
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    cuda_tests::owned_scenarios![
        anywhere checked:
            zero_lengths_work,
            sizes_that_overflow_or_do_not_fit_are_errors,
            bad_ranges_lengths_and_casts_are_errors_that_change_nothing,
            views_reach_just_their_part,
            fill_works_for_any_plain_data,
            copies_work_between_every_two_kinds_of_memory,
            rectangles_are_checked_against_both_buffers,
            new_memory_never_shows_old_bytes,
            a_users_resource_gets_its_memory_back_once_and_only_when_idle,
            dropped_memory_is_given_back_before_an_allocation_fails;
        mock checked:
            another_devices_memory_is_refused,
            devices_that_lack_pools_or_concurrent_managed_access_are_handled;
    ]
}

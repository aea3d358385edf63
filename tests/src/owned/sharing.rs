//! The operations that share memory or use the rest of the device, for the sweeps. They follow the
//! terms of [`operations`](super::operations).

use std::time::Duration;

use cuda_safe::{
    Device, HostBuffer, Result, Stream,
    dlpack::{self, Consumer, Tensor},
    green::GreenContext,
    growable::GrowableBuffer,
    ipc::{self, EventHandle, MemoryHandle, SharedEvent},
    owned::{Direct, Pool},
    placement::{self, Advice, Location},
    tensor_map::{TensorMap, Tiling},
    texture::{Array, BufferTexture, Region, Sampler, Shape},
};

use super::{Rig, neighbour::stalling};
use crate::on_mock;

pub(super) fn share_with_a_peer(rig: &Rig) -> Result<()> {
    if !rig.other.can_access(rig.device)? {
        return Ok(());
    }
    let (here, there) = (rig.stream()?, Stream::new(rig.other)?);
    let is_one_gpu = rig.device != rig.other && rig.device.ordinal() == rig.other.ordinal();
    let buffers = [
        here.zeros::<u32>(2)?,
        here.zeros_in(2, Pool::new(rig.device, 0)?)?,
        here.zeros_in(2, Direct)?,
    ];
    // Two contexts of one GPU cannot share a plain allocation.
    for buffer in buffers.into_iter().take(3 - usize::from(is_one_gpu)) {
        buffer.share_with(rig.other)?;
        let storage = buffer.into_shared()?;
        storage.share_with(rig.other)?;
        there.fill(storage.view_mut_shared(), 7)?;
        assert_eq!(here.download(&storage)?, [7; 2]);
    }
    Ok(())
}

/// Only the mock lets a process import from itself.
pub(super) fn exchange_with_a_process(rig: &Rig) -> Result<()> {
    let (ours, theirs) = (rig.stream()?, rig.stream()?);
    let mut buffer = ours.upload_in(&[1_u32, 2, 3], Direct)?;
    let memory = MemoryHandle::from_bytes(ipc::export(buffer.slice(1..)?)?.as_bytes())?;
    let event = SharedEvent::new(rig.device)?;
    ours.fill(buffer.slice_mut(2..)?, 9)?;
    event.record(&ours, &[buffer.view().access()])?;
    if on_mock() {
        cuda_mock::allow_own_imports(true);
        let handle = EventHandle::from_bytes(event.handle().as_bytes())?;
        // SAFETY: the exports outlive the imports, and the event orders the two sides.
        unsafe {
            let opened = SharedEvent::import(rig.device, &handle)?;
            let mut imported = ipc::import::<u32>(&theirs, &memory)?;
            opened.queue_wait(&theirs, &[imported.view_mut().access()])?;
            assert_eq!(theirs.download(&imported)?, [2, 9]);
        }
    }
    assert!(event.wait_timeout(Duration::from_secs(10))?);
    Ok(())
}

pub(super) fn lend_tensors(rig: &Rig) -> Result<()> {
    let (stream, side) = (rig.stream()?, rig.stream()?);
    let storage = stream.upload(&[1_i32, 2, 3, 4])?.into_shared()?;
    let whole = Tensor::new(storage.clone(), &[2, 2])?;
    let column = Tensor::strided(storage, &[2], &[2], 1)?.into_read_only();
    // SAFETY: the side stream outlives its export's making, and each export is imported once.
    unsafe {
        let consumer = Consumer::from_number(rig.device, Some(dlpack::stream_number(&side)))?;
        let back = Tensor::<i32>::import_unversioned(whole.export_unversioned(consumer)?, &side)?;
        assert!(back.is_contiguous() && back.shape() == [2, 2] && back.storage()?.len() == 4);
        let back = Tensor::<i32>::import(column.export(&side)?, &side)?;
        assert!(back.is_read_only() && back.strides() == [2] && back.offset() == 0);
        assert_eq!(side.download(back.view())?, [2, 3, 4]);
    }
    Ok(())
}

pub(super) fn grow_and_shrink(rig: &Rig) -> Result<()> {
    let (stream, page) = (rig.stream()?, Device::PAGE_BYTES);
    let mut buffer = GrowableBuffer::<u8>::new(&stream, 8 * page)?;
    buffer.resize(&stream, 2)?;
    rig.stream()?.fill(&mut buffer, 7)?;
    buffer.resize(&stream, page + 1)?;
    assert_eq!(stream.download(buffer.view().truncated(3))?, [7, 7, 0]);
    buffer.resize(&stream, 1)?;
    buffer.shrink_to_fit()?;
    // SAFETY: no graph uses the buffer.
    unsafe { buffer.release_unused() }?;
    rig.device.make_room_for(page)?;
    assert!(buffer.mapped_bytes() == page && buffer.capacity() == 8 * page);
    Ok(())
}

pub(super) fn describe_tiles(rig: &Rig) -> Result<()> {
    if rig.device.compute_capability()? < (9, 0) {
        return Ok(());
    }
    let (stream, tiling) = (rig.stream()?, Tiling::new([4, 2], [4, 1]));
    let (source, mut destination) = (stream.zeros::<f32>(8)?, stream.zeros::<f32>(8)?);
    let from = TensorMap::reading(&source, &tiling)?;
    let to = TensorMap::writing(&mut destination, &tiling)?;
    assert_ne!(from.as_raw().opaque, to.as_raw().opaque);
    (rig.stream()?).submit(&[from.access(), to.access()], |_| Ok(()))
}

pub(super) fn use_arrays(rig: &Rig) -> Result<()> {
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let plane = Array::upload(&stream, Shape::Plane(2, 2), &[1_u8, 2, 3, 4])?;
    let (line, mut column) = (
        Array::<u8>::zeros(&stream, Shape::Line(2))?,
        stream.zeros(2)?,
    );
    let right = Region {
        origin: [1, 0, 0],
        extents: [1, 2, 1],
    };
    plane.copy_to(&other, &mut column, right)?;
    line.copy_from(&stream, &column, line.shape())?;
    Array::<u8>::from_buffer(&other, line.shape(), &column)?;
    let (texture, surface) = (plane.texture(&Sampler::default())?, line.surface()?);
    other.submit(&[texture.access(), surface.access()], |_| Ok(()))?;
    assert_eq!(line.shape().extents(), [2, 1, 1]);
    assert_eq!(line.download(&stream)?, [2, 4]);
    Ok(())
}

pub(super) fn sample_buffers(rig: &Rig) -> Result<()> {
    let (stream, sampler) = (rig.stream()?, Sampler::default());
    let mut line = BufferTexture::line(stream.zeros::<f32>(2)?, &sampler)?;
    let plane = BufferTexture::plane(stream.upload(&[7.0_f32; 16])?, 3, 8, &sampler)?;
    (rig.stream()?).copy(plane.view().truncated(2), line.view_mut())?;
    assert_eq!(stream.download(line.view())?, [7.0; 2]);
    Ok(())
}

pub(super) fn run_on_a_share(rig: &Rig) -> Result<()> {
    let shares = stalling(|| GreenContext::split(rig.device, &[1, GreenContext::REST]))?;
    assert!(shares[0].multiprocessor_count() < shares[1].multiprocessor_count());
    let (small, large) = (shares[0].stream()?, shares[1].stream_with_priority(-1)?);
    drop(shares);
    let mut buffer = small.zeros::<u32>(2)?;
    let (graph, ()) = large.capture(|stream| stream.branch()?.fill(&mut buffer, 7))?;
    drop(large);
    graph.launch(&small)?;
    assert_eq!(small.download(&buffer)?, [7; 2]);
    Ok(())
}

/// On the mock, a file with the bytes from 0 to 3 stands in for another API's memory and semaphores.
#[cfg(unix)]
pub fn exported_file() -> std::os::fd::OwnedFd {
    use std::{fs::File, io::Write, sync::LazyLock};
    static FILE: LazyLock<File> = LazyLock::new(|| {
        let mut file = tempfile::tempfile().expect("there is a temporary folder");
        file.write_all(&[0, 1, 2, 3]).expect("it has room");
        file
    });
    FILE.try_clone().expect("there are descriptors left").into()
}

/// On a GPU it would need Vulkan.
pub(super) fn import_from_another_api(_rig: &Rig) -> Result<()> {
    #[cfg(unix)]
    if on_mock() {
        use cuda_safe::external::{self, MemoryKind, Semaphore, SemaphoreKind};
        let (stream, kind) = (_rig.stream()?, SemaphoreKind::VulkanTimeline);
        // SAFETY: the mock takes these files, and the wait comes after its signal.
        let (mut buffer, semaphore) = unsafe {
            (
                external::import_memory(&stream, exported_file(), MemoryKind::Vulkan, 4)?,
                Semaphore::import(_rig.device, exported_file(), kind)?,
            )
        };
        semaphore.signal(&stream, 1, &[buffer.view().access()])?;
        semaphore.wait(&_rig.stream()?, 1, &[buffer.view_mut().access()])?;
        drop(semaphore);
        assert_eq!(stream.download(&buffer)?, [0, 1, 2, 3]);
    }
    Ok(())
}

pub(super) fn place_memory(rig: &Rig) -> Result<()> {
    let managed = HostBuffer::<u32>::managed(rig.device, 4)?;
    assert!(managed.view().is_managed());
    let home = Some(Location::Device(rig.device));
    placement::advise(&managed, Advice::PreferredLocation(home))?;
    #[cfg(all(target_os = "linux", not(miri)))]
    match placement::pinned_on_node::<u32>(rig.device, 0, 4) {
        // A container may forbid the choice.
        Err(error) if error.kind() == cuda_safe::Kind::InvalidArgument => {}
        pinned => assert_eq!(*pinned?.read()?, [0; 4]),
    }
    Ok(())
}

//! Reaching the paths that reuse memory and stage copies, and their operations for the sweeps.

use cuda_safe::{Device, HostBuffer, Result, Stream, owned::Limits};

use super::Rig;

/// The smallest upload that is staged.
pub const STAGED_BYTES: usize = 6 << 20;

/// Leaves a block of `length` elements on the stream's shelf, and returns its address.
pub fn shelve(stream: &Stream, length: usize) -> Result<*const u32> {
    // SAFETY: it is never read.
    let drop_one = || unsafe { Ok(stream.uninitialized::<u32>(length)?.as_ptr()) };
    (0..4).try_for_each(|_| drop_one().map(drop))?;
    drop_one()
}

/// Makes large copies staged from now on, on any number of cores, by leaving a ring to reuse.
pub fn stage_copies(device: Device, copy_threads: usize) -> Result<()> {
    device.set_limits(Limits {
        copy_threads,
        ..Limits::default()
    })?;
    // SAFETY: it is never read.
    unsafe { HostBuffer::<u8>::pinned_uninitialized(device, 32 << 20) }.map(drop)
}

/// Makes copies of up to 1 MiB go through a pinned block from now on, by showing the need for one.
pub fn relay_copies(stream: &Stream) -> Result<()> {
    let buffer = stream.zeros::<u8>(1 << 20)?;
    (0..16).try_for_each(|_| stream.download(&buffer).map(drop))
}

pub(super) fn relay_both_ways(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    relay_copies(&stream)?;
    assert!(stream.download(&stream.upload(&[7_u8; 140_000])?)? == [7; 140_000]);
    Ok(())
}

/// One shelf is trimmed, and one goes with its stream while its work is pending.
pub(super) fn reuse_device_memory(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    shelve(&stream, 4)?;
    assert_eq!(stream.download(&stream.zeros::<u32>(4)?)?, [0; 4]);
    rig.device.trim()?;
    stream.zeros::<u32>(4)?;
    stream.zeros::<u32>(5).map(drop)
}

/// This moves the pool's release threshold up and down.
pub(super) fn allocate_much(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    // SAFETY: it is never read.
    let _large = unsafe { stream.uninitialized::<u8>(32 << 20) }?;
    stream.zeros::<u8>(1).map(drop)
}

/// One block is reused, then makes way for another, and that is trimmed.
pub(super) fn reuse_pinned_memory(rig: &Rig) -> Result<()> {
    let limit = |pinned_bytes| {
        rig.device.set_limits(Limits {
            pinned_bytes,
            ..Limits::default()
        })
    };
    let reused = limit(8000).and_then(|()| {
        HostBuffer::pinned_from(rig.device, &[7_u8; 100])?;
        assert_eq!(*HostBuffer::<u8>::pinned(rig.device, 4)?.read()?, [0; 4]);
        HostBuffer::<u8>::pinned(rig.device, 8000).map(drop)
    });
    reused.and(limit(Limits::default().pinned_bytes))
}

pub(super) fn overfill_the_outbox(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    let mut buffer = stream.zeros(60_000)?;
    (0..18).try_for_each(|value| stream.copy(&[value; 60_000], &mut buffer))?;
    assert!(stream.download(&buffer)? == [17_u8; 60_000]);
    Ok(())
}

pub(super) fn stage_large_copies(rig: &Rig) -> Result<()> {
    let mut data = Vec::new();
    if data.try_reserve_exact(STAGED_BYTES).is_err() {
        return Ok(());
    }
    // Doubling is quick without optimisation too.
    data.extend([7_u8; 3]);
    while data.len() < STAGED_BYTES {
        data.extend_from_within(..);
    }
    let stream = rig.stream()?;
    stage_copies(rig.device, 1)?;
    assert!(stream.download(&stream.upload(&data)?)? == data);
    Ok(())
}

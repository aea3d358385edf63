//! The operations that reuse memory and stage copies, for the sweeps.

use cuda_safe::{Device, Graph, HostBuffer, Result, owned::Limits};

use super::{
    Rig,
    footprint::{MIB, unwritten},
    neighbour::stalling,
};

/// An upload of this size is shared with helper threads.
pub const LARGE_COPY: usize = 6 * MIB;

/// Lets large copies use this many helpers, on any number of cores.
pub fn allow_copy_threads(device: Device, copy_threads: usize) -> Result<()> {
    stalling(|| {
        device.set_limits(Limits {
            copy_threads,
            ..device.limits()
        })
    })
}

pub(super) fn reuse_device_memory(rig: &Rig) -> Result<()> {
    let (stream, other) = (rig.stream()?, rig.stream()?);
    stream.upload(&[7_u32; 4])?;
    assert_eq!(stream.download(&stream.zeros::<u32>(4)?)?, [0; 4]);
    for bytes in [3 * MIB, 17 * MIB] {
        unwritten(&stream, bytes)?;
        unwritten(&other, bytes)?;
    }
    Ok(())
}

pub(super) fn reuse_pinned_memory(rig: &Rig) -> Result<()> {
    HostBuffer::pinned_from(rig.device, &[7_u8; 100])?;
    assert_eq!(*HostBuffer::<u8>::pinned(rig.device, 4)?.read()?, [0; 4]);
    // SAFETY: it is never read.
    unsafe { HostBuffer::<u8>::pinned_uninitialized(rig.device, 3 * MIB) }.map(drop)
}

pub(super) fn reuse_temporaries(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    let mut state = stream.upload(&[7_u32; 4])?;
    let graph = Graph::capture(rig.device, |stream| {
        (0..2).try_for_each(|_| stream.copy(&stream.upload(&state)?, &mut state))
    })?;
    graph.launch(&stream)?;
    assert_eq!(stream.download(&state)?, [7; 4]);
    Ok(())
}

pub(super) fn stage_small_copies(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    assert!(stream.download(&stream.upload(&[7_u8; 270_000])?)? == [7; 270_000]);
    Ok(())
}

pub(super) fn stage_large_copies(rig: &Rig) -> Result<()> {
    let mut data = Vec::new();
    if data.try_reserve_exact(LARGE_COPY).is_err() {
        return Ok(());
    }
    // Doubling is quick without optimisation too.
    data.extend([7_u8; 3]);
    while data.len() < LARGE_COPY {
        data.extend_from_within(..);
    }
    let stream = rig.stream()?;
    if rig.device.limits() != Limits::NONE {
        allow_copy_threads(rig.device, 1)?;
    }
    assert!(stream.download(&stream.upload(&data)?)? == data);
    Ok(())
}

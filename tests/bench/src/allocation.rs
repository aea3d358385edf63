//! Allocating and dropping device and pinned memory. It is uninitialised unless a row says so.

use std::{hint::black_box, ptr};

use cuda_safe::{HostBuffer, sys::driver as sys};

use crate::{
    Outcome,
    rig::{BARE, OURS, Rig, check, size, wait_if},
};

pub fn run() -> Outcome {
    let rig = Rig::new()?;
    for bytes in [4, 4 << 10, 1_000_003, 20_000_003, 300_000_007, 1 << 30] {
        device(&rig, 1000, &[bytes], false)?;
    }
    let odd_sizes = Vec::from_iter((1..1000).map(|step| step * 997));
    device(&rig, 999, &odd_sizes, false)?;
    for bytes in [4, 16 << 20, 1 << 30] {
        device(&rig, 20, &[bytes], true)?;
    }
    zeros(&rig)?;
    [4, 1 << 20, 30_000_001, 256 << 20]
        .into_iter()
        .try_for_each(|bytes| pinned(&rig, bytes))
}

/// Each side goes round `sizes`.
fn device(rig: &Rig, repeats: u32, sizes: &[usize], wait: bool) -> Outcome {
    let what = match sizes {
        [bytes] => size(*bytes),
        _ => format!("{} odd sizes in turn", sizes.len()),
    };
    let series = || {
        let mut sizes = sizes.iter().cycle();
        move || sizes.next().map_or(0, |bytes| *bytes)
    };
    let then = if wait { ", wait" } else { "" };
    let (stream, raw) = (&rig.ours.stream, rig.ours.stream.as_raw());
    let (mut ours, mut bare) = (series(), series());
    let row = (rig.row(format!("allocate {what}, drop{then}"), repeats))
        .side(OURS, || {
            // SAFETY: it is never read.
            drop(black_box(unsafe { stream.uninitialized::<u8>(ours()) }?));
            Ok(wait_if(wait, || stream.synchronize())?)
        })
        // SAFETY: the output is a local, and the stream is alive.
        .side(BARE, || unsafe {
            let mut address = 0;
            check(sys::cuMemAllocAsync(&mut address, bare(), raw))?;
            check(sys::cuMemFreeAsync(address, raw))?;
            wait_if(wait, || check(sys::cuStreamSynchronize(raw)))
        });
    rig.against_peers(row, |peer| {
        let mut theirs = series();
        Ok(move || {
            // SAFETY: it is never read.
            drop(black_box(unsafe { peer.stream.alloc::<u8>(theirs()) }?));
            Ok(wait_if(wait, || peer.stream.synchronize())?)
        })
    })
}

fn zeros(rig: &Rig) -> Outcome {
    let row = rig.row("allocate 4 KiB of zeros, drop", 500);
    let row = row.side(OURS, || Ok(rig.ours.stream.zeros::<u8>(4096).map(drop)?));
    rig.against_peers(row, |peer| {
        Ok(|| Ok(peer.stream.alloc_zeros::<u8>(4096).map(drop)?))
    })
}

fn pinned(rig: &Rig, bytes: usize) -> Outcome {
    let (device, peer) = (rig.ours.stream.device(), &rig.peers[0]);
    let repeats = if bytes <= 1 << 20 { 10 } else { 1 };
    // SAFETY: none of this memory is read.
    unsafe {
        rig.row(format!("pin {}, drop", size(bytes)), repeats)
            .side(OURS, || {
                Ok(HostBuffer::<u8>::pinned_uninitialized(device, bytes).map(drop)?)
            })
            .side(BARE, || {
                let mut pointer = ptr::null_mut();
                check(sys::cuMemHostAlloc(&mut pointer, bytes, 0))?;
                check(sys::cuMemFreeHost(pointer))
            })
            .side(peer.name, || {
                Ok(peer.stream.context().alloc_pinned::<u8>(bytes).map(drop)?)
            })
            // As it comes, it asks for write-combined memory, which the host can hardly read.
            .side("cudarc, readable", || {
                Ok(peer
                    .stream
                    .context()
                    .alloc_pinned_with_flags::<u8>(bytes, 0)
                    .map(drop)?)
            })
            .run()
    }
}

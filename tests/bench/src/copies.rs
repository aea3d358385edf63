//! Copies between the host and the device. A copy is timed until it has finished, unless its row
//! says otherwise, and the bytes are checked afterwards.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use cuda_safe::{HostBuffer, sys::driver as sys};

use crate::{
    Outcome,
    measure::Row,
    rig::{BARE, OURS, Peer, Rig, check, size, wait_if},
};

pub fn run_small() -> Outcome {
    run(&[4, 4 << 10, 20_011, 60_001, 200_003, 1_000_003], 4)
}

pub fn run_large() -> Outcome {
    run(
        &[
            2_100_001,
            3_000_017,
            9_000_001,
            20_000_003,
            64 << 20,
            512 << 20,
        ],
        64 << 20,
    )
}

fn run(slice_sizes: &[usize], buffer_size: usize) -> Outcome {
    let rig = Rig::new()?;
    for &bytes in slice_sizes {
        slices(&rig, &rig.peers, bytes)?;
    }
    buffers(&rig, buffer_size)
}

/// This takes as long as the other suites together.
pub fn run_largest() -> Outcome {
    let rig = Rig::new()?;
    slices(&rig, &rig.peers[..1], (4 << 30) + 1)
}

/// Bytes whose period divides no chunk's size.
fn pattern(bytes: usize) -> Vec<u8> {
    let mut data = Vec::from_iter(1..=251).repeat(bytes.div_ceil(251));
    data.truncate(bytes);
    data
}

fn repeats(bytes: usize) -> u32 {
    ((16 << 20) / bytes).clamp(1, 100) as u32
}

fn row<'a>(rig: &'a Rig, title: &str, bytes: usize) -> Row<'a> {
    let row = rig.row(title.replace("{}", &size(bytes)), repeats(bytes));
    row.moving(bytes)
}

/// Times the making of vectors, and not their dropping.
fn making(bytes: usize, make: impl Fn() -> Outcome<Vec<u8>>) -> impl Fn() -> Outcome<Duration> {
    let once = move |_| {
        let start = Instant::now();
        let _vector = black_box(make()?);
        Ok(start.elapsed())
    };
    move || (0..repeats(bytes)).map(&once).sum()
}

fn slices(rig: &Rig, peers: &[Peer], bytes: usize) -> Outcome {
    let (stream, data) = (&rig.ours.stream, &pattern(bytes));
    let (mut buffer, bare_buffer) = (stream.zeros::<u8>(bytes)?, stream.zeros::<u8>(bytes)?);
    let (address, raw) = (bare_buffer.as_ptr() as u64, stream.as_raw());
    let mut theirs = Vec::new();
    for peer in peers {
        theirs.push((peer, peer.stream.alloc_zeros::<u8>(bytes)?));
    }

    for wait in [true, false]
        .into_iter()
        .filter(|&wait| wait || bytes < 4 << 20)
    {
        let title = if wait {
            "upload a slice of {}"
        } else {
            "upload a slice of {}, only queued"
        };
        let mut upload = row(rig, title, bytes)
            .side(OURS, || {
                stream.copy(data, &mut buffer)?;
                Ok(wait_if(wait, || stream.synchronize())?)
            })
            // SAFETY: both ends have this size, and outlive the row.
            .side(BARE, || unsafe {
                check(sys::cuMemcpyHtoDAsync(
                    address,
                    data.as_ptr().cast(),
                    bytes,
                    raw,
                ))?;
                wait_if(wait, || check(sys::cuStreamSynchronize(raw)))
            });
        for (peer, buffer) in &mut theirs {
            upload = upload.side(peer.name, move || {
                peer.stream.memcpy_htod(data, buffer)?;
                Ok(wait_if(wait, || peer.stream.synchronize())?)
            });
        }
        upload.run()?;
    }

    let (mut back, mut bare_back) = (vec![0; bytes], vec![0_u8; bytes]);
    let mut download = row(rig, "download {} into a slice", bytes)
        .side(OURS, || Ok(stream.copy(&buffer, &mut back)?))
        // SAFETY: both ends have this size, and outlive the row.
        .side(BARE, || unsafe {
            check(sys::cuMemcpyDtoHAsync(
                bare_back.as_mut_ptr().cast(),
                address,
                bytes,
                raw,
            ))?;
            check(sys::cuStreamSynchronize(raw))
        });
    let mut new = row(rig, "download {} into a new Vec", bytes)
        .timing_itself(OURS, making(bytes, || Ok(stream.download(&buffer)?)));
    for (peer, buffer) in &theirs {
        let mut back = vec![0; bytes];
        download = download.side(peer.name, move || {
            peer.stream.memcpy_dtoh(buffer, &mut back)?;
            Ok(peer.stream.synchronize()?)
        });
        let make = move || {
            let vector = peer.stream.clone_dtoh(buffer)?;
            peer.stream.synchronize()?;
            Ok(vector)
        };
        new = new.timing_itself(peer.name, making(bytes, make));
    }
    download.run()?;
    new.run()?;
    assert!(back == *data && stream.download(&buffer)? == *data);
    Ok(())
}

fn buffers(rig: &Rig, bytes: usize) -> Outcome {
    let (stream, data) = (&rig.ours.stream, pattern(bytes));
    let pinned = HostBuffer::pinned_from(stream.device(), &data)?;
    let (mut first, mut second) = (stream.zeros(bytes)?, stream.zeros(bytes)?);

    let upload = row(rig, "upload {} of pinned memory", bytes).side(OURS, || {
        stream.copy(&pinned, &mut first)?;
        Ok(stream.synchronize()?)
    });
    rig.against_peers(upload, |peer| {
        // SAFETY: it is filled at once.
        let mut pinned = unsafe { peer.stream.context().alloc_pinned(bytes) }?;
        pinned.as_mut_slice()?.copy_from_slice(&data);
        let mut buffer = peer.stream.alloc_zeros(bytes)?;
        Ok(move || {
            peer.stream.memcpy_htod(&pinned, &mut buffer)?;
            Ok(peer.stream.synchronize()?)
        })
    })?;

    let within = row(rig, "copy {} within the device", bytes).side(OURS, || {
        stream.copy(&first, &mut second)?;
        Ok(stream.synchronize()?)
    });
    rig.against_peers(within, |peer| {
        let (first, mut second) = (
            peer.stream.clone_htod(&data)?,
            peer.stream.alloc_zeros(bytes)?,
        );
        Ok(move || {
            peer.stream.memcpy_dtod(&first, &mut second)?;
            Ok(peer.stream.synchronize()?)
        })
    })?;
    assert!(stream.download(&second)? == data);
    Ok(())
}

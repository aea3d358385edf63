//! A staged copy moves every byte once. The device transfers as late as it may, so a slot that is
//! used again too early gives wrong bytes.

use alloc::vec::Vec;
use real_std::sync::LazyLock;

use super::*;
use crate::owned::staged_copy;

/// It gets two lanes, and seven chunks of which the last is not whole.
const LARGE: usize = (6 << 20) + 5;
/// Three chunks for one lane.
const SMALL: usize = (512 << 10) + 5;

const UPLOAD: bool = true;
const DOWNLOAD: bool = false;

/// No byte is zero, and no two chunks are alike.
static PATTERN: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..LARGE).map(|index| (index % 251) as u8 + 1).collect());

/// Copies the pattern. If that succeeds, it must have arrived whole.
fn copy(bytes: usize, upload: bool) -> Result<()> {
    keep_device_busy();
    // Lanes poll, where a small copy waits.
    device::with(|state| state.polled = (bytes > SMALL).then(Vec::new));
    let (stream, slice) = (Stream::new(), Block::new(bytes));
    let buffer = Buffer::of(Block::new(bytes), Place::Device, Cost::Cheap);
    let (host, on_device) = (slice.address as *mut u8, buffer.span().address as *mut u8);
    let (from, to) = if upload {
        (host, on_device)
    } else {
        (on_device, host)
    };
    // SAFETY: both blocks have this size, and only the copy uses them meanwhile.
    let arrived = unsafe {
        from.copy_from(PATTERN.as_ptr(), bytes);
        require(
            staged_copy(&stream, buffer.span(), host, upload)?,
            "the copy is not staged",
        );
        if upload {
            host.write_bytes(0, bytes);
            stream.synchronize()?;
        }
        core::slice::from_raw_parts(to, bytes)
    };
    require(*arrived == PATTERN[..bytes], "wrong bytes arrive");
    let moved: usize = device::with(|state| state.transfers.iter().map(|it| it.bytes).sum());
    require(moved == bytes, "not every byte is transferred once");
    Ok(())
}

#[test]
fn two_lanes_upload_every_byte_once() {
    check(2, || copy(LARGE, UPLOAD).unwrap());
}

#[test]
fn two_lanes_download_every_byte_once() {
    check(2, || copy(LARGE, DOWNLOAD).unwrap());
}

#[test]
fn a_small_copy_keeps_its_slots_while_another_thread_collects() {
    for upload in [UPLOAD, DOWNLOAD] {
        check(2, move || {
            let collect = || crate::owned::order::release::collect_cheap(Device);
            race(collect, || copy(SMALL, upload).unwrap());
        });
    }
}

#[test]
fn a_failure_in_either_lane_fails_the_copy_and_frees_no_slot_in_flight() {
    for failure in [("memcpy", 3), ("event_record", 3), ("event_query", 0)] {
        for upload in [UPLOAD, DOWNLOAD] {
            check(2, move || {
                device::with(|state| state.failure = Some(failure));
                require(copy(LARGE, upload).is_err(), "the failure is lost");
            });
        }
    }
}

//! Copies of up to a mebibyte between a slice and the device, through pinned blocks that are kept.
//!
//! The driver's own way with pageable memory makes a download slower, and leaves an upload no safe
//! way to return before it has finished.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;

use super::{
    host_buffer::HostBuffer,
    pageable::{self, is_pageable},
    view::Span,
};
use crate::{
    Result, driver, fallible,
    owned::{Device, Stream, order::submit::Accesses},
};

pub(super) const BLOCK_BYTES: usize = 1 << 20;
pub(super) const MOST_BLOCKS: usize = 8;
/// Below this, the driver puts the bytes among its commands, which is quicker.
const SMALLEST_UPLOAD: usize = 32 << 10;
/// An upload is sent in up to four parts, so that the device starts while the host still copies.
/// That gains less if the host does not wait for it.
const SMALLEST_AWAITED_PART: usize = 96 << 10;
const SMALLEST_PART: usize = 240 << 10;
/// A block is pinned once the copies that found none have lost about as many microseconds.
const WORTH_A_BLOCK: usize = 512;
const BYTES_PER_LOST_MICROSECOND: usize = 32 << 10;

/// A device's blocks.
#[derive(Default)]
pub(super) struct Relay {
    /// Those that no thread has, in the order of their last use.
    blocks: Vec<HostBuffer<u8>>,
    /// With those that threads have.
    count: usize,
    lost_microseconds: usize,
}

/// A block that one thread has, and that goes back to its device.
struct Claim(ManuallyDrop<HostBuffer<u8>>);

impl Claim {
    /// A block that no work uses, if the device has one or a new one is worth it.
    fn new(device: Device, bytes: usize, was_awaited: bool) -> Result<Option<Self>> {
        let shared = &device.reuse().relay;
        // A recent block is likely to be in the cache, and the oldest to be free.
        for age in [if was_awaited { 1 } else { 2 }, MOST_BLOCKS] {
            let mut relay = shared.lock();
            if relay.blocks.is_empty() {
                break;
            }
            let index = relay.blocks.len().saturating_sub(age);
            let claim = Self(ManuallyDrop::new(relay.blocks.remove(index)));
            drop(relay);
            if claim.0.history().poll()? {
                return Ok(Some(claim));
            }
        }
        let mut relay = shared.lock();
        if relay.count >= device.reuse().relay_blocks() {
            return Ok(None);
        }
        relay.lost_microseconds += 1 + bytes / BYTES_PER_LOST_MICROSECOND;
        if relay.lost_microseconds < WORTH_A_BLOCK {
            return Ok(None);
        }
        relay.lost_microseconds = 0;
        let room = MOST_BLOCKS - relay.blocks.len();
        fallible::reserved(relay.blocks.try_reserve_exact(room))?;
        drop(relay);
        let Some(block) = pageable::pin_if_possible(device, BLOCK_BYTES)? else {
            return Ok(None);
        };
        shared.lock().count += 1;
        Ok(Some(Self(ManuallyDrop::new(block))))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: this is the field's last use.
        let block = unsafe { ManuallyDrop::take(&mut self.0) };
        let reuse = block.device().reuse();
        let mut relay = reuse.relay.lock();
        // Either way nothing is allocated or freed under the lock.
        if relay.count <= reuse.relay_blocks() {
            relay.blocks.push(block);
        } else {
            relay.count -= 1;
        }
    }
}

/// Drops the blocks that no thread has.
pub(super) fn empty(device: Device) {
    for _ in 0..MOST_BLOCKS {
        let mut relay = device.reuse().relay.lock();
        let Some(_block) = relay.blocks.pop() else {
            return;
        };
        relay.count -= 1;
        drop(relay);
    }
}

/// Whether the device's last relayed copy is known to have finished. A program that waited for that
/// is likely to wait for the next.
fn was_awaited(device: Device) -> bool {
    let relay = device.reuse().relay.lock();
    (relay.blocks.last()).is_none_or(|newest| newest.history().is_known_idle())
}

/// Does what [`pageable::copy`] does for device memory, or returns false with nothing done. It
/// needs [`pageable::enter`].
///
/// # Safety
///
/// As for that.
pub(super) unsafe fn copy(
    stream: &Stream,
    span: Span<'_>,
    slice: *mut u8,
    upload: bool,
) -> Result<bool> {
    let Span { address, bytes, .. } = span;
    if bytes > BLOCK_BYTES || (upload && bytes < SMALLEST_UPLOAD) {
        return Ok(false);
    }
    if bytes > SMALLEST_AWAITED_PART && !is_pageable(slice)? {
        return Ok(false);
    }
    let was_awaited = was_awaited(stream.device());
    let Some(claim) = Claim::new(stream.device(), bytes, was_awaited)? else {
        return Ok(false);
    };
    let block = claim.0.as_host_ptr();
    let own = claim.0.view().span().access(true);
    // An upload's block needs a mark, or whoever wants it next would have to touch this stream.
    let accesses = [
        span.access(upload),
        if upload { own } else { own.awaited() },
    ];
    // SAFETY: the block is this thread's, unused and large enough. It and the span are declared, and
    // a download's bytes are taken only after a wait that succeeded.
    unsafe {
        if upload {
            let smallest_part = if was_awaited {
                SMALLEST_AWAITED_PART
            } else {
                SMALLEST_PART
            };
            let part = bytes.div_ceil((bytes / smallest_part).clamp(1, 4));
            let part = part.next_multiple_of(4096);
            stream.run(&Accesses::of(&accesses), |raw| {
                (0..bytes).step_by(part).try_for_each(|start| {
                    let (copy, bytes) = (block.add(start), part.min(bytes - start));
                    copy.copy_from_nonoverlapping(slice.add(start), bytes);
                    driver::memcpy_htod_async(address + start as u64, copy.cast(), bytes, raw)
                })
            })?;
        } else {
            stream.run(&Accesses::of(&accesses), |raw| {
                driver::memcpy_dtoh_async(block.cast(), address, bytes, raw)
            })?;
            stream.synchronize()?;
            slice.copy_from_nonoverlapping(block, bytes);
        }
    }
    Ok(true)
}

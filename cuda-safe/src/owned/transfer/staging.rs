//! The one path between device memory and plain slices or files.
//!
//! The driver does not promise to be done with a slice when its call returns, and moves a large one
//! no faster than one thread's `memcpy`. So the bytes pass through staging memory, which is a resource
//! like any other and is released when its work has finished.
//!
//! The copy is cut into chunks, which *lanes* take in turn. A lane is one thread with a few slots of
//! the staging memory, so that it fills or empties one while the device transfers another. A small
//! copy has one lane and a slot for every chunk, and so an upload of that size never waits.

use alloc::vec::Vec;
use core::{mem::MaybeUninit, ptr};

use super::segments::{Job, Pieces};
use crate::owned::base::atomic::AtomicUsize;
use crate::owned::base::atomic::Ordering::Relaxed;
use crate::owned::base::{Backoff, Device, Lock, MOST_DEVICES, PerDevice, Share, capturing};
use crate::owned::memory::{Allocator, Block};
use crate::owned::order::{
    Access, Accesses, Cost, Cover, Dropped, Mark, Place, Timeline, Tracked, Uses, release,
};
use crate::owned::stream::Stream;
use crate::{Error, Kind, Result, fallible, sys::driver as sys};

/// Up to this size a copy fits one lane's slots.
pub(super) const SMALL_BYTES: usize = SLOTS * SMALL_CHUNK;
const SLOTS: usize = 4;
const SMALL_CHUNK: usize = 256 << 10;
/// Many lanes use fewer and larger chunks, since they contend for the driver.
const LARGE_CHUNK: usize = 1 << 20;
const BYTES_PER_HELPER: usize = 1 << 20;
/// Below this size a copy is over before a sleeping helper is of use.
const LEAST_SHARED_BYTES: usize = 6 << 20;
const MOST_HELPERS: usize = 16;
/// The driver puts an upload of pageable memory among its commands up to the second size, without
/// blocking. Up to the first, that is quicker than a transfer from pinned memory.
pub(super) const INLINE_BYTES: [usize; 2] = [2 << 10, 64 << 10];

/// From this size on, it pays to look for staging memory that is still in the processor's cache.
const WARM_BYTES: usize = 64 << 10;

static PINNED_BYTES: PerDevice<AtomicUsize> =
    PerDevice([const { AtomicUsize::new(0) }; MOST_DEVICES]);
static HELPERS: PerDevice<AtomicUsize> = PerDevice([const { AtomicUsize::new(0) }; MOST_DEVICES]);

#[expect(dead_code, reason = "the fields are held for their `Drop`")]
enum Memory {
    Pinned(Block, Share),
    Pageable(Vec<MaybeUninit<u8>>),
}

/// Staging memory and its address, unless the limit or the host has no room for it.
fn staging_memory(device: Device, bytes: usize, job: Job<'_>) -> Result<Option<(Memory, *mut u8)>> {
    let may_be_pageable = job.mover.allows_pageable(job.bytes(), job.upload);
    if !may_be_pageable || !job.upload || bytes > INLINE_BYTES[0] {
        let allocator = Allocator::for_pinned(device);
        let share = || Share::whole(PINNED_BYTES.of(device), bytes, allocator.limit());
        let after_collecting = || {
            (bytes <= allocator.limit()).then(|| release::collect_cheap(device))?;
            share()
        };
        if let Some(share) = share().or_else(after_collecting) {
            match allocator.allocate(bytes, None) {
                Ok((block, _)) => {
                    let start = ptr::with_exposed_provenance_mut(block.address as usize);
                    return Ok(Some((Memory::Pinned(block, share), start)));
                }
                Err(error)
                    if error.kind() == Kind::OutOfMemory
                        && error.entry_point() == Some("cuMemHostAlloc") => {}
                Err(error) => return Err(error),
            }
        }
    }
    if !may_be_pageable {
        return Ok(None);
    }
    let mut vector = fallible::with_capacity::<MaybeUninit<u8>>(bytes)?;
    let start = vector.as_mut_ptr().cast();
    Ok(Some((Memory::Pageable(vector), start)))
}

/// Does a copy, or returns false, with nothing done, if there is no staging memory for it.
///
/// # Safety
///
/// Each segment must be valid at both of its ends, and there must be one. The device must be current, and
/// the stream not capturing.
pub(super) unsafe fn copy(stream: &Stream, job: Job<'_>) -> Result<bool> {
    let (device, timeline, bytes) = (stream.device(), stream.timeline(), job.bytes());
    let (is_small, mut helpers) = (bytes <= SMALL_BYTES, None);
    if !is_small {
        // The copy must not hold its claim, its memory or its threads behind earlier work.
        stream.run(job.accesses, |_| Ok(()))?;
        timeline.wait(timeline.latest())?;
        let limits = device.limits();
        let affordable = (limits.pinned_bytes / (2 * LARGE_CHUNK)).saturating_sub(1);
        let wanted = (bytes / BYTES_PER_HELPER - 1)
            .min(affordable)
            .min(MOST_HELPERS);
        // No other thread can reach this thread's default stream.
        let is_shared = timeline.raw() != sys::CU_STREAM_PER_THREAD && bytes >= LEAST_SHARED_BYTES;
        helpers = is_shared.then(|| Share::take(HELPERS.of(device), wanted, limits.copy_threads));
    }
    if bytes >= WARM_BYTES {
        release::collect(timeline, Timeline::poll, None);
    }
    let lanes = 1 + helpers.as_ref().map_or(0, Share::amount);
    let (slots, chunk) = match lanes {
        1 if is_small => (SLOTS, SMALL_CHUNK),
        1 => (2, SMALL_BYTES / 2),
        _ => (
            2,
            (bytes / (2 * lanes))
                .next_multiple_of(4096)
                .clamp(SMALL_CHUNK, LARGE_CHUNK),
        ),
    };
    let size = if is_small {
        bytes
    } else {
        lanes * slots * chunk
    };
    let Some((memory, staging)) = staging_memory(device, size, job)? else {
        return Ok(false);
    };
    let memory = Tracked::new(
        device,
        Place::Device,
        Uses::default(),
        Dropped(memory, Cost::Cheap),
    )?;
    let accesses = Accesses {
        code: Access::new(memory.resource(), true),
        ..Accesses::of(job.accesses)
    };
    let transfer = Transfer {
        timeline,
        job,
        bytes,
        staging,
        slots,
        chunk,
        next_chunk: AtomicUsize::new(0),
        next_lane: AtomicUsize::new(0),
        turn: Lock::new(()),
    };
    // SAFETY: the staging memory has the slots of every lane. It and the segments are declared.
    unsafe {
        if is_small {
            // The wait for a download comes after the claim has ended.
            let lane = stream
                .queue()
                .submit(&accesses, || transfer.queue_chunks())?;
            transfer.drain(lane)?;
        } else {
            stream
                .queue()
                .submit(&accesses, || transfer.run_lanes(lanes))?;
            timeline.wait(timeline.last_used())?;
        }
    }
    Ok(true)
}

/// One copy. Its methods are `unsafe` because each pointer must be as long as the fields say, and
/// the device's memory and the staging memory must be declared for the timeline's stream.
struct Transfer<'a> {
    timeline: &'a Timeline,
    job: Job<'a>,
    bytes: usize,
    /// `slots` chunks for each lane.
    staging: *mut u8,
    slots: usize,
    chunk: usize,
    next_chunk: AtomicUsize,
    next_lane: AtomicUsize,
    /// Lanes call the driver one at a time, since its own lock would put them to sleep.
    turn: Lock<()>,
}

// SAFETY: the counters give each chunk and each slot to one lane.
unsafe impl Sync for Transfer<'_> {}

/// A chunk that the device is transferring, and the mark behind that.
struct InFlight {
    slot: *mut u8,
    offset: usize,
    mark: Mark,
}

/// What is in flight in each of a lane's slots.
type Lane = [Option<InFlight>; SLOTS];

impl Transfer<'_> {
    fn pieces(&self, offset: usize, slot: *mut u8) -> Pieces<'_> {
        self.job.pieces(offset, offset + self.chunk, slot)
    }

    /// Fills a slot for an upload, or empties one of a download.
    unsafe fn move_on_host(&self, offset: usize, slot: *mut u8) -> Result<()> {
        // SAFETY: the caller vouches for the transfer, and has the slot to itself.
        self.pieces(offset, slot)
            .try_for_each(|piece| unsafe { self.job.mover.move_on_host(piece, self.job.upload) })
    }

    /// Runs up to `lanes` lanes to their ends, and returns the first error.
    unsafe fn run_lanes(&self, lanes: usize) -> Result<()> {
        let (result, unfinished) = (Lock::new(Ok(())), AtomicUsize::new(0));
        let lane = || {
            unfinished.fetch_add(1, Relaxed);
            let entered = self.timeline.device().enter();
            // SAFETY: the caller vouches for the transfer, and no more than `lanes` threads run this.
            let outcome = entered.and_then(|_current| unsafe { self.drain(self.queue_chunks()?) });
            if outcome.is_err() {
                self.next_chunk
                    .store(self.bytes.div_ceil(self.chunk), Relaxed);
                let mut result = result.lock();
                *result = result.and(outcome);
            }
            unfinished.fetch_sub(1, Relaxed);
        };
        #[cfg(feature = "std")]
        crate::owned::base::helpers::in_parallel(lanes - 1, &lane);
        #[cfg(not(feature = "std"))]
        let _ = (lanes, lane());
        if unfinished.load(Relaxed) > 0 {
            let message = &"the error hook panicked, so this copy was given up";
            return Err(Error::new(Kind::Other, message));
        }
        *result.lock()
    }

    /// Becomes a lane, and queues chunks until none is left.
    unsafe fn queue_chunks(&self) -> Result<Lane> {
        let first_slot = self.next_lane.fetch_add(1, Relaxed) * self.slots;
        let mut lane: Lane = [const { None }; SLOTS];
        for index in (0..self.slots).cycle() {
            let offset = self.next_chunk.fetch_add(1, Relaxed) * self.chunk;
            if offset >= self.bytes {
                lane[..self.slots].rotate_left(index);
                break;
            }
            // SAFETY: the chunk is in bounds and is this lane's. So is the slot, once it has landed.
            let (slot, _turn) = unsafe {
                let slot = self.staging.add((first_slot + index) * self.chunk);
                self.land(lane[index].take())?;
                if self.job.upload {
                    self.move_on_host(offset, slot)?;
                }
                let turn = self.turn.lock();
                self.job.mover.queue(
                    self.pieces(offset, slot),
                    self.job.upload,
                    self.timeline.raw(),
                )?;
                (slot, turn)
            };
            if !self.job.upload || self.bytes > SMALL_BYTES {
                let Cover::Mark(mark) = self.timeline.mark()? else {
                    return Err(capturing(
                        &"other code began to capture the stream during a copy",
                    ));
                };
                lane[index] = Some(InFlight { slot, offset, mark });
            }
        }
        Ok(lane)
    }

    /// Waits for a chunk's transfer, and moves a downloaded one out of its slot.
    unsafe fn land(&self, chunk: Option<InFlight>) -> Result<()> {
        if let Some(InFlight { slot, offset, mark }) = chunk {
            if self.bytes <= SMALL_BYTES {
                self.timeline.wait_for_mark(&mark)?;
            }
            let mut backoff = Backoff::default();
            while !self.timeline.is_finished(mark.epoch) {
                let query = |_turn| self.timeline.query(&mark);
                if !self.turn.try_lock().map_or(Ok(false), query)? {
                    backoff.pause();
                }
            }
            if !self.job.upload {
                // SAFETY: the transfer has filled the slot, and this part of the host's end is the lane's.
                unsafe { self.move_on_host(offset, slot) }?;
            }
        }
        Ok(())
    }

    /// Lands a download's last chunks. An upload's need nothing more from the host.
    unsafe fn drain(&self, lane: Lane) -> Result<()> {
        // SAFETY: the caller vouches for the transfer.
        (lane.into_iter().filter(|_| !self.job.upload))
            .try_for_each(|chunk| unsafe { self.land(chunk) })
    }
}

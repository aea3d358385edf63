//! One large copy's way through a ring of pinned chunks.
//!
//! The driver does the same on one thread, and is then as slow as that thread's `memcpy`. Here a
//! crew of threads moves the host's bytes, and the caller's thread alone calls CUDA.

use core::{
    ptr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use super::crew::{Crew, MOST_THREADS};
use crate::{
    Result, driver,
    owned::{Event, lock::Patience},
    sys::driver::CUstream,
};

pub(super) const RING_BYTES: usize = 32 << 20;
pub(super) const MOST_SLOTS: usize = 2 * MOST_THREADS;
const LARGEST_CHUNK: usize = 2 << 20;

/// Each chunk passes through slot `chunk % slots` in two steps: it is *moved* by the crew and
/// *transferred* by the device. An upload moves first, and a download transfers first. A chunk's
/// second step waits for its first, and its first for the second of the slot's previous chunk.
pub(super) struct Pipeline {
    upload: bool,
    slice: *mut u8,
    ring: *mut u8,
    bytes: usize,
    chunk_bytes: usize,
    chunks: usize,
    slots: usize,
    /// The first chunk that none of the crew has taken.
    next: AtomicUsize,
    /// How many chunks have been transferred, which happens in order.
    transferred: AtomicUsize,
    /// For each slot, one more than the last chunk that was moved.
    moved: [AtomicUsize; MOST_SLOTS],
    failed: AtomicBool,
}

// SAFETY: the counters give each part of the memory to one thread or transfer at a time.
unsafe impl Sync for Pipeline {}

impl Pipeline {
    /// The ring has [`RING_BYTES`], and neither `bytes` nor `slots` is zero.
    pub(super) fn new(
        slice: *mut u8,
        ring: *mut u8,
        bytes: usize,
        slots: usize,
        upload: bool,
    ) -> Self {
        let chunk_bytes = bytes.div_ceil(slots).min(LARGEST_CHUNK);
        let chunk_bytes = chunk_bytes
            .next_multiple_of(4096)
            .min(RING_BYTES / slots / 4096 * 4096);
        Self {
            upload,
            slice,
            ring,
            bytes,
            chunk_bytes,
            chunks: bytes.div_ceil(chunk_bytes),
            slots,
            next: AtomicUsize::new(0),
            transferred: AtomicUsize::new(0),
            moved: [const { AtomicUsize::new(0) }; MOST_SLOTS],
            failed: AtomicBool::new(false),
        }
    }

    /// Copies to or from `address`, with an event for each slot and a thread for each two.
    ///
    /// # Safety
    ///
    /// The ring and the device's memory must be declared for `stream`, whose device must be current.
    /// The slice must be writable unless this is an upload. The crew must not be empty.
    pub(super) unsafe fn run(
        &self,
        crew: &mut Crew,
        stream: CUstream,
        address: u64,
        events: &[Option<Event>],
    ) -> Result<()> {
        let mut result = Ok(());
        // SAFETY: the contract is the same, and nothing here panics or calls the error hook.
        unsafe {
            crew.assist(self.slots / 2, &|| self.move_chunks(), &mut || {
                result = self.transfer(stream, address, events);
                match result {
                    Ok(()) => self.move_chunks(),
                    Err(_) => self.failed.store(true, Ordering::Relaxed),
                }
            })
        };
        result
    }

    /// A chunk's slot, its offset in the copy, and its size.
    fn place(&self, chunk: usize) -> (*mut u8, usize, usize) {
        let slot = self
            .ring
            .wrapping_add(chunk % self.slots * self.chunk_bytes);
        let offset = chunk * self.chunk_bytes;
        (slot, offset, self.chunk_bytes.min(self.bytes - offset))
    }

    /// Whether a step may begin, given the count of the other kind of step.
    fn may_begin(&self, chunk: usize, is_first_step: bool, others: &AtomicUsize) -> bool {
        let lead = if is_first_step { self.slots } else { 0 };
        chunk < others.load(Ordering::Acquire) + lead
    }

    /// Moves chunks until none is left.
    ///
    /// # Safety
    ///
    /// The pointers must be as [`Self::run`] says.
    unsafe fn move_chunks(&self) {
        loop {
            let (chunk, mut patience) = (
                self.next.fetch_add(1, Ordering::Relaxed),
                Patience::default(),
            );
            if chunk >= self.chunks {
                return;
            }
            while !self.may_begin(chunk, self.upload, &self.transferred) {
                if self.failed.load(Ordering::Relaxed) {
                    return;
                }
                patience.pause();
            }
            let (slot, offset, bytes) = self.place(chunk);
            let part = self.slice.wrapping_add(offset);
            let (from, to) = if self.upload {
                (part, slot)
            } else {
                (slot, part)
            };
            // SAFETY: both ranges are in bounds, and are this thread's until the store below.
            unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
            self.moved[chunk % self.slots].store(chunk + 1, Ordering::Release);
        }
    }

    /// Queues each chunk's transfer when it may begin, and tells the crew when it has finished.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    unsafe fn transfer(
        &self,
        stream: CUstream,
        address: u64,
        events: &[Option<Event>],
    ) -> Result<()> {
        let event = |chunk: usize| match events.get(chunk % self.slots) {
            Some(Some(event)) => event.as_raw(),
            _ => ptr::null_mut(),
        };
        let (mut queued, mut finished, mut patience) = (0, 0, Patience::default());
        while finished < self.chunks {
            let moved = &self.moved[queued % self.slots];
            // SAFETY: the ranges are in bounds, and the crew leaves the slot alone until it is told.
            unsafe {
                if queued < self.chunks && self.may_begin(queued, !self.upload, moved) {
                    let (slot, offset, bytes) = self.place(queued);
                    let part = address + offset as u64;
                    if self.upload {
                        driver::memcpy_htod_async(part, slot.cast(), bytes, stream)?;
                    } else {
                        driver::memcpy_dtoh_async(slot.cast(), part, bytes, stream)?;
                    }
                    driver::event_record(event(queued), stream)?;
                    (queued, patience) = (queued + 1, Patience::default());
                } else if finished < queued && driver::event_query(event(finished))? {
                    (finished, patience) = (finished + 1, Patience::default());
                    self.transferred.store(finished, Ordering::Release);
                } else {
                    patience.pause();
                }
            }
        }
        Ok(())
    }
}

//! Large copies between a slice and the device, through a ring of pinned chunks.
//!
//! The driver does the same on one thread, and is then as slow as that thread's `memcpy`. Here a
//! crew of threads moves the host's bytes, and the caller's thread alone calls CUDA.

use core::{
    ptr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use super::{
    host_buffer::HostBuffer,
    host_memory,
    pageable::{is_pageable, pin_if_possible},
    view::Span,
};
use crate::{
    Result, driver,
    owned::{Access, Device, Event, lock::Patience},
    spawn::alongside,
    sys::driver::CUstream,
};

/// Below this, starting threads costs more than they save.
const SMALLEST_COPY: usize = 8 << 20;
const RING_BYTES: usize = 32 << 20;
const LARGEST_CHUNK: usize = 2 << 20;
/// Pinning the ring takes about as long as the driver takes to copy this much. So it is put off
/// until copies of this total have asked for it, and a program with few of them never pays.
const WORTH_A_RING: usize = 128 << 20;
const MOST_THREADS: usize = 16;
const MOST_SLOTS: usize = 2 * MOST_THREADS;
const STACK_BYTES: usize = 1 << 20;

pub(super) fn default_threads() -> usize {
    // On Linux, `std` reads files to answer this, and would abort for lack of memory.
    #[cfg(target_os = "linux")]
    // SAFETY: zero is an empty set, and the size is the set's.
    let cores = unsafe {
        let mut set = core::mem::zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
        libc::CPU_COUNT(&set) as usize
    };
    #[cfg(not(target_os = "linux"))]
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    if cores < 4 { 0 } else { (cores / 2).min(8) }
}

/// Asks for huge pages in a new vector's block. Most of a download's time there is page faults.
pub(super) fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // Allocators map a block this large by itself, so the advice ends when it is freed.
    if bytes >= 32 << 20 {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let whole = (bytes - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the advice changes no byte, and a system that refuses it is only slower.
        unsafe {
            libc::madvise(
                start.wrapping_add(skipped).cast(),
                whole,
                libc::MADV_HUGEPAGE,
            )
        };
    }
    let _ = (start, bytes);
}

/// What a device's large copies have asked for.
#[derive(Default)]
pub(super) struct Demand {
    /// One copy at a time is staged, which bounds the threads and the pinned memory.
    claimed: bool,
    bytes_without_a_ring: usize,
}

struct Claim(Device);

impl Claim {
    fn new(device: Device, bytes: usize) -> Option<Self> {
        let has_ring = host_memory::is_kept(device, RING_BYTES);
        let mut demand = device.reuse().staging.lock();
        if demand.claimed {
            return None;
        }
        demand.bytes_without_a_ring += bytes;
        if !has_ring && demand.bytes_without_a_ring < WORTH_A_RING {
            return None;
        }
        (demand.claimed, demand.bytes_without_a_ring) = (true, 0);
        Some(Self(device))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.reuse().staging.lock().claimed = false;
    }
}

/// What one staged copy needs.
pub(super) struct Staging {
    ring: HostBuffer<u8>,
    /// One for each slot of the ring, recorded after the slot's last transfer.
    events: [Option<Event>; MOST_SLOTS],
    threads: usize,
    _claim: Claim,
}

impl Staging {
    /// Returns `None` if the driver's own copy is the better one, or the only one allowed. It needs
    /// [`enter`](super::pageable::enter).
    pub(super) fn new(span: Span<'_>, slice: *mut u8) -> Result<Option<Self>> {
        let (device, limits) = (span.tracked.device, span.tracked.device.limits());
        if span.bytes < SMALLEST_COPY
            || span.tracked.is_on_host()
            || limits.copy_threads == 0
            || device.reuse().kept_pinned_limit() < RING_BYTES
        {
            return Ok(None);
        }
        if !is_pageable(slice)? {
            return Ok(None);
        }
        let Some(_claim) = Claim::new(device, span.bytes) else {
            return Ok(None);
        };
        let Some(ring) = pin_if_possible(device, RING_BYTES)? else {
            return Ok(None);
        };
        let threads = limits.copy_threads.min(span.bytes / LARGEST_CHUNK);
        let threads = threads.clamp(1, MOST_THREADS);
        let mut events = [const { None }; MOST_SLOTS];
        for event in events.iter_mut().take(2 * threads) {
            *event = Some(Event::new(device)?);
        }
        Ok(Some(Self {
            ring,
            events,
            threads,
            _claim,
        }))
    }

    pub(super) fn access(&self) -> Access<'_> {
        self.ring.view().span().access(true)
    }

    /// Copies, and returns false with nothing done if no thread could be started.
    ///
    /// # Safety
    ///
    /// The span and [`Self::access`] must be declared for `stream`, whose device must be current.
    /// `slice` must have the span's size, and be writable unless this is an upload.
    pub(super) unsafe fn copy(
        &self,
        stream: CUstream,
        span: Span<'_>,
        slice: *mut u8,
        upload: bool,
    ) -> Result<bool> {
        // SAFETY: the caller's stream. Waiting here keeps the crew from idling behind its work.
        unsafe { driver::stream_synchronize(stream) }?;
        let slots = self.events.iter().flatten().count();
        // With fewer than two laps of the ring, the two steps would hardly overlap.
        let chunk_bytes = (RING_BYTES / slots).min(span.bytes / (2 * slots));
        let chunk_bytes = chunk_bytes.min(LARGEST_CHUNK) / 4096 * 4096;
        let pipeline = Pipeline {
            upload,
            slice,
            ring: self.ring.as_host_ptr(),
            bytes: span.bytes,
            chunk_bytes,
            chunks: span.bytes.div_ceil(chunk_bytes),
            slots,
            next: AtomicUsize::new(0),
            transferred: AtomicUsize::new(0),
            moved: [const { AtomicUsize::new(0) }; MOST_SLOTS],
            failed: AtomicBool::new(false),
        };
        let mut result = Ok(false);
        // SAFETY: the pipeline's counters give each chunk to one thread or transfer at a time, and
        // nothing in it panics or calls the error hook.
        unsafe {
            alongside(
                STACK_BYTES,
                &mut || pipeline.crew(self.threads),
                &mut || {
                    result = pipeline
                        .transfer(stream, span.address, &self.events)
                        .map(|()| true);
                    pipeline.failed.store(result.is_err(), Ordering::Relaxed);
                },
            )
        };
        result
    }
}

/// Each chunk passes through slot `chunk % slots` in two steps: it is *moved* by the crew and
/// *transferred* by the device. An upload moves first, and a download transfers first. A chunk's
/// second step waits for its first, and its first for the second of the slot's previous chunk.
struct Pipeline {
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

impl Pipeline {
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

    /// Moves chunks on this many threads, or as many as can be started, until none is left.
    ///
    /// # Safety
    ///
    /// The pointers must be as [`Staging::copy`] says.
    unsafe fn crew(&self, threads: usize) {
        let half = threads / 2;
        // SAFETY: as in `Staging::copy`.
        let split = || unsafe {
            let (there, here) = (&mut || self.crew(half), &mut || self.crew(threads - half));
            alongside(STACK_BYTES, there, here)
        };
        if half > 0 && split() {
            return;
        }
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
    /// As for [`Staging::copy`], with the span's address.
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

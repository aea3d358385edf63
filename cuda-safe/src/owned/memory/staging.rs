//! Which copies between a slice and the device go through a [`Pipeline`], and when.

use core::time::Duration;
use std::time::Instant;

use super::{
    crew::{Crew, MOST_THREADS},
    host_memory,
    pageable::{borrowing_host, is_pageable, pin_if_possible},
    pipeline::{MOST_SLOTS, Pipeline, RING_BYTES},
    view::Span,
};
use crate::{
    Result,
    owned::{Device, Event, Stream, lock::Patience},
};

/// Below these the driver is as quick, since its one thread works within its cache.
const SMALLEST_UPLOAD: usize = 6 << 20;
const SMALLEST_DOWNLOAD: usize = 2 << 20;
const BYTES_PER_THREAD: usize = 256 << 10;
/// Pinning the ring takes about as long as the driver takes to copy this much. So it is put off
/// until copies of this total have asked for it, and a program with few of them never pays.
const WORTH_A_RING: usize = 128 << 20;
const DRIVER_BYTES_PER_NANOSECOND: usize = 8;
/// A copy lets this many others go first.
const MOST_HANDOVERS: usize = 32;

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

/// What a device's large copies share. One at a time is staged, which bounds the threads and the
/// pinned memory.
#[derive(Default)]
pub(super) struct Stage {
    /// The size of the copy that has the crew, or zero.
    busy_with: usize,
    claims: usize,
    crew: Option<Crew>,
    bytes_without_a_ring: usize,
}

/// Ends the device's copy threads, unless a copy is using them.
pub(super) fn dismiss_crew(device: Device) {
    let _crew = device.reuse().stage.lock().crew.take();
}

fn is_worth_a_ring(device: Device, bytes: usize) -> bool {
    let is_kept = host_memory::is_kept(device, RING_BYTES);
    let mut stage = device.reuse().stage.lock();
    stage.bytes_without_a_ring += bytes;
    is_kept || stage.busy_with > 0 || stage.bytes_without_a_ring >= WORTH_A_RING
}

struct Claim(Device, Option<Crew>);

impl Claim {
    /// The driver's own copies hold each other up, so it pays to wait for a copy of a like size. No
    /// one of them is waited for longer than the driver would take.
    fn new(device: Device, bytes: usize) -> Option<Self> {
        let limit = Duration::from_nanos((bytes / DRIVER_BYTES_PER_NANOSECOND) as u64);
        let (mut handovers, mut patience) = (0, Patience::default());
        let mut holder = None::<(usize, Instant)>;
        loop {
            let mut stage = device.reuse().stage.lock();
            if stage.busy_with == 0 {
                (stage.busy_with, stage.bytes_without_a_ring) = (bytes, 0);
                stage.claims = stage.claims.wrapping_add(1);
                return Some(Self(device, stage.crew.take()));
            }
            handovers += usize::from(holder.take_if(|it| it.0 != stage.claims).is_some());
            let (_, since) = holder.get_or_insert_with(|| (stage.claims, Instant::now()));
            if stage.busy_with / 2 > bytes || since.elapsed() > limit || handovers > MOST_HANDOVERS
            {
                return None;
            }
            drop(stage);
            patience.pause();
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self(device, crew) = self;
        let mut stage = device.reuse().stage.lock();
        // The limit may have been lowered meanwhile.
        stage.crew = crew.take_if(|crew| crew.size() <= device.limits().copy_threads);
        stage.busy_with = 0;
    }
}

/// Does what [`pageable::copy`](super::pageable::copy) does for device memory, or returns false if
/// the driver's own copy is the better one or the only one possible. It needs
/// [`enter`](super::pageable::enter).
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
    let (device, bytes) = (stream.device(), span.bytes);
    let threads = device.limits().copy_threads;
    let threads = threads.min(bytes / BYTES_PER_THREAD).min(MOST_THREADS);
    let smallest = if upload {
        SMALLEST_UPLOAD
    } else {
        SMALLEST_DOWNLOAD
    };
    if bytes < smallest
        || threads == 0
        || device.reuse().kept_pinned_limit() < RING_BYTES
        || !is_pageable(slice)?
        || !is_worth_a_ring(device, bytes)
    {
        return Ok(false);
    }
    // The crew must not idle, and keep other copies waiting, behind this one's earlier work.
    borrowing_host(stream, &[span.access(upload)], &mut |_| Ok(()))?;
    let Some(mut claim) = Claim::new(device, bytes) else {
        return Ok(false);
    };
    let Some(ring) = pin_if_possible(device, RING_BYTES)? else {
        return Ok(false);
    };
    let crew = claim.1.take().map_or_else(Crew::new, Ok)?;
    let crew = claim.1.insert(crew);
    crew.hire(threads);
    let slots = 2 * threads.min(crew.size());
    if slots == 0 {
        return Ok(false);
    }
    // Each is recorded after its slot's last transfer.
    let mut events = [const { None }; MOST_SLOTS];
    for event in events.iter_mut().take(slots) {
        *event = Some(Event::new(device)?);
    }
    let pipeline = Pipeline::new(slice, ring.as_host_ptr(), bytes, slots, upload);
    let accesses = [
        span.access(upload),
        ring.view().span().access(true).awaited(),
    ];
    // SAFETY: both are declared, the crew has a thread, and the caller vouches for the slice.
    borrowing_host(stream, &accesses, &mut |raw| unsafe {
        pipeline.run(crew, raw, span.address, &events)
    })?;
    Ok(true)
}

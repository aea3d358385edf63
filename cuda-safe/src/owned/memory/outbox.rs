//! Small uploads that do not wait for the stream.
//!
//! The driver does not promise to be done with a slice when its call returns. So the slice is
//! copied into memory of the stream's own, which stays as it is until the work has finished.
//!
//! `cuMemcpyBatchAsync` has a flag that makes the promise, but driver 580 breaks it: on a busy
//! stream it reads a slice of 200 KB after the call has returned.

use alloc::vec::Vec;
use core::{cell::UnsafeCell, mem::MaybeUninit};

use super::view::Span;
use crate::{
    Result, driver, fallible,
    owned::{
        Retained, Stream,
        order::{
            submit::Accesses,
            timeline::{Epoch, NEVER},
            tracked::Place,
        },
    },
};

/// Up to this size the driver queues a copy of pageable memory without waiting itself.
pub(super) const LARGEST_UPLOAD: usize = 64 << 10;
const OUTBOX_BYTES: usize = 16 * LARGEST_UPLOAD;

/// A stream's memory for small uploads, which is filled from the start.
pub(crate) struct Outbox {
    memory: Retained<Memory>,
    used: usize,
    last_use: Epoch,
}

struct Memory(UnsafeCell<Vec<MaybeUninit<u8>>>);

// SAFETY: only the thread that has taken the outbox from its stream reaches the vector.
unsafe impl Sync for Memory {}

/// Queues a copy of the slice to device memory. It waits only when the outbox is full, and
/// needs [`enter`](super::pageable::enter).
///
/// # Safety
///
/// The slice must have the span's size, which is not zero and at most [`LARGEST_UPLOAD`].
pub(super) unsafe fn upload(stream: &Stream, slice: *const u8, to: Span<'_>) -> Result<()> {
    // A thread that finds it gone makes another, so that none waits for a lock.
    let taken = stream.outbox().lock().take();
    let mut outbox = match taken {
        Some(outbox) => outbox,
        None => {
            let memory = Memory(UnsafeCell::new(fallible::with_capacity(OUTBOX_BYTES)?));
            Outbox {
                memory: Retained::placed(stream.device(), Place::Device, memory)?,
                used: 0,
                last_use: NEVER,
            }
        }
    };
    let timeline = stream.timeline();
    if outbox.used + to.bytes > OUTBOX_BYTES || timeline.is_known_finished(outbox.last_use) {
        timeline.wait(outbox.last_use)?;
        outbox.used = 0;
    }
    // SAFETY: this thread has the outbox, and no work reads past what is used. The span and the
    // outbox's memory are declared.
    unsafe {
        let copy = (*outbox.memory.0.get()).as_mut_ptr().add(outbox.used);
        copy.copy_from_nonoverlapping(slice.cast(), to.bytes);
        let accesses = [to.access(true), outbox.memory.access()];
        stream.run(&Accesses::of(&accesses), |raw| {
            driver::memcpy_htod_async(to.address, copy.cast(), to.bytes, raw)
        })?;
    }
    (outbox.used, outbox.last_use) = (outbox.used + to.bytes, timeline.epoch());
    let _other = stream.outbox().lock().replace(outbox);
    Ok(())
}

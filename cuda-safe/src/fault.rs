//! Remembers the first sticky error, without a lock that a fork or a signal could leave held.

use core::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    sync::atomic::{AtomicUsize, Ordering},
};

use crate::Error;

/// Threads that fail at once each write a slot of their own, and the first to finish wins. So none
/// waits for another, and each finds the first fault in place when its own call returns.
struct Slots([UnsafeCell<MaybeUninit<Error>>; 32]);

// SAFETY: a slot is written only by the thread that drew its ticket, and read only once `FIRST`
// names it, which happens after that write.
unsafe impl Sync for Slots {}

static SLOTS: Slots = Slots([const { UnsafeCell::new(MaybeUninit::uninit()) }; 32]);
static TICKETS: AtomicUsize = AtomicUsize::new(0);
static FIRST: AtomicUsize = AtomicUsize::new(NONE);
const NONE: usize = usize::MAX;

/// The first sticky error that this process saw.
///
/// Later failures often hide their cause: after a reset, for one, a dead device reports only that
/// it is unavailable. This is the cause.
pub fn first_fault() -> Option<Error> {
    let slot = SLOTS.0.get(FIRST.load(Ordering::Acquire))?;
    // SAFETY: `FIRST` names the slot, so its one write has happened.
    Some(unsafe { (*slot.get()).assume_init() })
}

pub(crate) fn record(error: Error) {
    if FIRST.load(Ordering::Acquire) != NONE {
        return;
    }
    let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
    if let Some(slot) = SLOTS.0.get(ticket) {
        // SAFETY: no other thread has this ticket, and `FIRST` does not name the slot yet.
        unsafe { *slot.get() = MaybeUninit::new(error) };
        error.1.pin();
        let _ = FIRST.compare_exchange(NONE, ticket, Ordering::AcqRel, Ordering::Acquire);
    }
}

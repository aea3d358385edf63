//! Keeps the helper threads out of the driver while a context is reset.
//!
//! A program may reset a device as soon as it has dropped everything. It cannot know that a helper is
//! just asking about an event which the reset destroys.

use super::atomic::{AtomicUsize, Ordering::SeqCst};
use super::{Backoff, clock, is_forked};

static RESETS: AtomicUsize = AtomicUsize::new(0);
static BUSY_HELPERS: AtomicUsize = AtomicUsize::new(0);

/// Counts as one while it lives.
pub(crate) struct Counted(&'static AtomicUsize);

impl Counted {
    pub(crate) fn among(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Waits until a count is zero. Users' code that it counts may be waiting for this thread, so the wait
/// is limited.
pub(crate) fn wait_for_zero(count: &AtomicUsize) {
    let (deadline, mut backoff) = (clock::now() + 2000, Backoff::default());
    while count.load(SeqCst) > 0 && !is_forked() && clock::now() < deadline {
        backoff.pause();
    }
}

/// Keeps the helpers away for as long as the result lives.
pub(crate) fn begin_reset() -> Counted {
    let reset = Counted::among(&RESETS);
    wait_for_zero(&BUSY_HELPERS);
    reset
}

/// Runs a helper's work, unless a reset is in progress.
#[cfg(feature = "std")]
pub(crate) fn between_resets<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _busy = Counted::among(&BUSY_HELPERS);
    (RESETS.load(SeqCst) == 0).then(work)
}

//! Keeps a sum over all threads within a limit.

use super::atomic::{AtomicUsize, Ordering::Relaxed};

/// A part of such a sum, which is given back when this is dropped.
pub(crate) struct Share(&'static AtomicUsize, usize);

impl Share {
    /// Takes as much as is left under `limit`, up to `wanted`.
    pub(crate) fn take(used: &'static AtomicUsize, wanted: usize, limit: usize) -> Self {
        let granted = |used: usize| wanted.min(limit.saturating_sub(used));
        let before = used.fetch_update(Relaxed, Relaxed, |used| Some(used + granted(used)));
        Self(used, granted(before.unwrap_or_default()))
    }

    /// Takes all that is wanted, or nothing.
    pub(crate) fn whole(used: &'static AtomicUsize, wanted: usize, limit: usize) -> Option<Self> {
        Some(Self::take(used, wanted, limit)).filter(|share| share.1 == wanted)
    }

    pub(crate) fn amount(&self) -> usize {
        self.1
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

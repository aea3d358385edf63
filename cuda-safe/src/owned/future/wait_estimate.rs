//! How long the last wait on a stream took, as a guess at the next.
//!
//! A wrong guess costs some time on the processor or a later wake, and never a wrong result. So the
//! streams of a process share a small table, and two of them may share an entry.

use core::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

/// How long a future asks the driver for itself. The watcher adds about 0.15 ms, and must still see a
/// wait for a 0.2 ms kernel as short.
pub(super) const SPIN: Duration = Duration::from_micros(450);

/// In microseconds.
pub(super) struct WaitEstimate(AtomicU32);

impl WaitEstimate {
    pub(super) fn of(timeline_id: u64) -> &'static Self {
        static TABLE: [WaitEstimate; 256] = [const { WaitEstimate(AtomicU32::new(0)) }; 256];
        &TABLE[timeline_id as usize % TABLE.len()]
    }

    pub(super) fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed).into())
    }

    pub(super) fn set(&self, waited: Duration) {
        self.0
            .store(waited.as_micros().try_into().unwrap_or(u32::MAX), Relaxed);
    }
}

//! Lets a thread that has used its default stream end.
//!
//! Driver 580 hangs in its clean-up of a thread whose default stream is busy and has allocated from
//! a pool. Only Rust's thread-local destructors run before that, so this needs `std`.

use core::cell::Cell;

use crate::owned::base::{ContextId, Device, invalid, is_forked, or_report};
use crate::{Result, driver, sys::driver::CU_STREAM_PER_THREAD};

/// One bit for the slot of each device whose default stream this thread has used.
struct UsedDevices(Cell<u64>);

impl Drop for UsedDevices {
    fn drop(&mut self) {
        let is_used = |device: &Device| self.0.get() >> device.slot() & 1 != 0 && !is_forked();
        // Other code may have destroyed a context that it had created.
        let exists = |device: &Device| !device.is_adopted() || ContextId::of(*device).is_ok();
        for device in Device::all_with_adopted().filter(is_used).filter(exists) {
            if let Some(_entered) = or_report(device.enter_relaxed()) {
                // SAFETY: the token is always a valid stream.
                or_report(unsafe { driver::stream_synchronize(CU_STREAM_PER_THREAD) });
            }
        }
    }
}

/// Has this thread wait for its default stream on `device` before it ends.
pub(super) fn finish_work_before_exit(device: Device) -> Result<()> {
    std::thread_local! {
        static USED: UsedDevices = const { UsedDevices(Cell::new(0)) };
    }
    USED.try_with(|used| used.0.set(used.0.get() | 1 << device.slot()))
        .map_err(|_| invalid(&"this thread is ending, and its default stream with it"))
}

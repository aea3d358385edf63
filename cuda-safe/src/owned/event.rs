//! Events: points in a stream's work, to wait for or to time.

use core::{fmt, time::Duration};

use super::{
    Device, Ownership, Stream,
    context::Relaxed,
    handle::{Handle, non_null},
    invalid,
    order::release,
};
use crate::{
    Result, driver,
    sys::driver::{self as sys, CUevent, CUevent_flags},
};

/// A point in a stream's work, set by [`Stream::record`]. Until then it counts as done.
pub struct Event {
    // Declared first, so that helper threads lose the handle before it is destroyed.
    #[cfg(feature = "std")]
    pub(super) waits: super::future::EventWaits,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    /// An event for ordering and waiting, which is cheaper than a timed one.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_flags(device, sys::CU_EVENT_DISABLE_TIMING)
    }

    /// An event that also notes the time, for [`Self::elapsed_since`].
    pub fn timed(device: Device) -> Result<Self> {
        Self::with_flags(device, sys::CU_EVENT_DEFAULT)
    }

    /// An event with the driver's flags, such as `CU_EVENT_BLOCKING_SYNC`.
    pub fn with_flags(device: Device, flags: CUevent_flags) -> Result<Self> {
        let _current = device.enter()?;
        // SAFETY: the event is new, and of this device's primary context.
        unsafe { Self::from_raw(device, driver::event_create(flags)?, Ownership::Owned) }
    }

    /// Wraps an event that other code made.
    ///
    /// # Safety
    ///
    /// `raw` must be an event of the device's primary context that stays valid while this lives,
    /// and that was not last recorded in a capture. If it is owned, nothing else may destroy it.
    pub unsafe fn from_raw(device: Device, raw: CUevent, ownership: Ownership) -> Result<Self> {
        let raw = non_null(raw)?;
        // SAFETY: the caller vouches for the handle, and a pending event may be destroyed.
        let handle = unsafe { Handle::new(device, raw, ownership, driver::event_destroy) };
        Ok(Self {
            #[cfg(feature = "std")]
            waits: super::future::EventWaits::new(),
            handle,
        })
    }

    /// The raw handle, valid while this lives.
    pub fn as_raw(&self) -> CUevent {
        self.handle.raw()
    }

    /// Gives up the handle without destroying it.
    pub fn into_raw(self) -> CUevent {
        self.handle.disown()
    }

    /// The handle alone, without the state that futures need.
    pub(super) fn into_handle(self) -> Handle<sys::CUevent_st> {
        self.handle
    }

    /// The device whose streams can record this event.
    pub fn device(&self) -> Device {
        self.handle.device()
    }

    /// Whether the work before the event has finished. It never blocks.
    pub fn is_done(&self) -> Result<bool> {
        let _current = self.device().enter()?;
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the handle is valid while `self` lives.
        unsafe { driver::event_query(self.as_raw()) }
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device().enter()?;
        // SAFETY: the handle is valid while `self` lives.
        let result = unsafe { driver::event_synchronize(self.as_raw()) };
        release::collect();
        result
    }

    /// Waits for both events, which must be timed, and returns the device's time between them.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let _current = self.device().enter()?;
        loop {
            start.synchronize()?;
            self.synchronize()?;
            // SAFETY: both handles are valid while their owners live.
            let elapsed = unsafe { driver::event_elapsed_time(start.as_raw(), self.as_raw()) }?;
            // There is no answer if another thread has just recorded one of them again.
            if let Some(milliseconds) = elapsed {
                return Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3)
                    .map_err(|_| invalid(&"the start event happened after the end event"));
            }
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Event({:p}, {:?})", self.as_raw(), self.device())
    }
}

impl Stream {
    /// Makes `event` stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.refuse_recording(&"events cannot be recorded in Graph::capture: use wait_for")?;
        if event.device() != self.device() {
            return Err(invalid(&"the event is on another device than the stream"));
        }
        let _current = self.enter()?;
        #[cfg(feature = "std")]
        return event.waits.record(event, self);
        #[cfg(not(feature = "std"))]
        // SAFETY: both handles are valid while their owners live.
        unsafe {
            driver::event_record(event.as_raw(), self.timeline().raw())
        }
    }

    /// Makes later work on this stream wait for `event`, which may be of any device. The host does
    /// not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.refuse_recording(&"events cannot be awaited in Graph::capture: use wait_for")?;
        let _current = self.enter()?;
        // An event from a capture draws the stream into it.
        let (raw, flags) = (self.as_raw(), sys::CU_EVENT_WAIT_DEFAULT);
        // SAFETY: both handles are valid while their owners live.
        unsafe { driver::stream_wait_event(raw, event.as_raw(), flags) }
    }
}

//! Events: points in a stream's work, to wait for or to time.

use core::{fmt, time::Duration};

use super::{Stream, capture};
use crate::owned::base::atomic::{AtomicBool, Ordering};
use crate::owned::base::{
    Device, Handle, Lock, Ownership, ThreadId, capturing, invalid, is_forked, same_device,
};
use crate::owned::order::{
    Access, Accesses, Cost, Cover, Dropped, Epoch, Features, NEVER, Place, Timeline, Tracked, Uses,
    housekeeping,
};
use crate::sys::driver::{self as sys, CUevent, CUevent_flags, CUstream};
use crate::{Result, driver, fallible::Shared};

/// A point in a stream's work, set by [`Stream::record`]. Until then it counts as done.
pub struct Event(Shared<EventState>);

/// The part of an event that a future shares, since a future may be forgotten and so outlive it.
pub(crate) struct EventState {
    pub(crate) handle: Handle<sys::CUevent_st>,
    /// Other code has the handle, and so may have recorded the event elsewhere.
    exposed: AtomicBool,
    pub(crate) last_record: Lock<LastRecord>,
}

/// What the last [`Stream::record`] did.
#[derive(Clone)]
pub(crate) struct LastRecord {
    timeline: Option<Shared<Timeline>>,
    pub(crate) epoch: Epoch,
    is_captured: bool,
    /// It was in the body of a conditional node, where an event only orders that body's branches.
    is_in_body: bool,
    /// The `Event` is gone, and a borrowed handle may be gone with it.
    pub(crate) is_dropped: bool,
}

impl LastRecord {
    /// The timeline of the record, if that is part of a capture in progress that concerns the caller: one
    /// of this thread, or with `on_any_thread` of any. To others the event is as it was before.
    fn recording_timeline(&self, on_any_thread: bool) -> Result<Option<&Timeline>> {
        let recorded = self.timeline.as_deref().filter(|it| !it.is_running());
        let concerns = |(_, thread)| on_any_thread || thread == ThreadId::current();
        match recorded.filter(|it| capture::member_with(it).is_some_and(concerns)) {
            None if self.is_in_body => Err(capturing(
                &"an event that was recorded in the body of a conditional node cannot be used outside it",
            )),
            timeline => Ok(timeline),
        }
    }
}

impl EventState {
    /// The timeline that a record stands in, if that is certain.
    pub(crate) fn timeline_of<'a>(&self, record: &'a LastRecord) -> Option<&'a Shared<Timeline>> {
        let is_certain = !record.is_captured && !self.exposed.load(Ordering::Acquire);
        record.timeline.as_ref().filter(|_| is_certain)
    }

    /// Notes that the event was found to be done after `record`, unless it has been recorded again.
    pub(crate) fn note_done(&self, record: &LastRecord) {
        if let Some(timeline) = self.timeline_of(record) {
            if self.last_record.lock().epoch == record.epoch {
                timeline.note_finished(record.epoch);
            }
        }
    }

    /// The last record. It is an error if that is part of a capture, which a query would ruin.
    pub(crate) fn awaitable_record(&self) -> Result<LastRecord> {
        let record = self.last_record.lock().clone();
        let foreign = record.timeline.as_ref().filter(|_| record.is_captured);
        if record.recording_timeline(false)?.is_some()
            || foreign.map_or(Ok(false), |it| it.is_open_and_captured())?
        {
            return Err(capturing(
                &"an event that was recorded in a capture cannot be queried or awaited",
            ));
        }
        Ok(record)
    }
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
        let create = || driver::event_create(flags);
        // SAFETY: the event is new, and may be destroyed while it is pending.
        Self::new_with(unsafe { Handle::create(device, create, driver::event_destroy) }?)
    }

    fn new_with(handle: Handle<sys::CUevent_st>) -> Result<Self> {
        let last_record = Lock::new(LastRecord {
            timeline: None,
            epoch: NEVER,
            is_captured: false,
            is_in_body: false,
            is_dropped: false,
        });
        let exposed = AtomicBool::new(!handle.is_owned());
        Shared::new(EventState {
            handle,
            exposed,
            last_record,
        })
        .map(Self)
    }

    /// Wraps an event that other code made.
    ///
    /// # Safety
    ///
    /// `raw` must be an event of the device's primary context that stays valid while this and the graphs
    /// that use it live, and that was not last recorded in a capture. If it is owned, nothing else may destroy it.
    pub unsafe fn from_raw(device: Device, raw: CUevent, ownership: Ownership) -> Result<Self> {
        let event = Self::new_with(Handle::borrow(device, raw, driver::event_destroy)?)?;
        // SAFETY: the caller vouches for who owns it, and a pending event may be destroyed.
        unsafe { event.0.handle.set_ownership(ownership) };
        Ok(event)
    }

    /// The raw handle, valid while this lives.
    pub fn as_raw(&self) -> CUevent {
        self.0.exposed.store(true, Ordering::Release);
        self.0.handle.raw()
    }

    /// Gives up the handle without destroying it.
    pub fn into_raw(self) -> CUevent {
        self.0.handle.disown()
    }

    #[cfg(feature = "std")]
    pub(crate) fn state(&self) -> &Shared<EventState> {
        &self.0
    }

    /// The device whose streams can record this event.
    pub fn device(&self) -> Device {
        self.0.handle.device()
    }

    /// Whether the work before the event has finished. It never blocks.
    pub fn is_done(&self) -> Result<bool> {
        let _entered = self.device().enter_relaxed()?;
        let record = self.0.awaitable_record()?;
        // SAFETY: the handle is valid while `self` lives.
        let is_done = unsafe { driver::event_query(self.0.handle.raw()) }?;
        if is_done {
            self.0.note_done(&record);
        }
        Ok(is_done)
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.device().enter_relaxed()?;
        let record = self.0.awaitable_record()?;
        // SAFETY: the handle is valid while `self` lives.
        unsafe { driver::event_synchronize(self.0.handle.raw()) }?;
        self.0.note_done(&record);
        match &record.timeline {
            Some(timeline) => housekeeping::after_wait(timeline),
            None => housekeeping::catch_up(self.device()),
        }
        Ok(())
    }

    /// Waits for both events, which must be timed, and returns the device's time between them.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let _entered = self.device().enter_relaxed()?;
        let (first, last) = (start.0.handle.raw(), self.0.handle.raw());
        loop {
            start.synchronize()?;
            self.synchronize()?;
            // SAFETY: both handles are valid while their owners live.
            let elapsed = unsafe { driver::event_elapsed_time(first, last) }?;
            // There is no answer if another thread has just recorded one of them again.
            if let Some(milliseconds) = elapsed {
                return Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3)
                    .map_err(|_| invalid(&"the start event happened after the end event"));
            }
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !is_forked() {
            self.0.last_record.lock().is_dropped = true;
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Event({:p}, {:?})",
            self.0.handle.raw(),
            self.device()
        )
    }
}

impl Stream {
    /// Makes `event` stand for the work queued so far.
    ///
    /// In a capture, the capture's other streams can wait for it, and each launch of the graph records it.
    pub fn record(&self, event: &Event) -> Result<()> {
        let message = &"the event is on another device than the stream";
        same_device(message, event.device(), self.device())?;
        let (_current, timeline) = (self.enter()?, self.timeline());
        let is_in_body = self.recording().is_some_and(|it| it.is_body());
        let record = |is_submitted| {
            let (recorded, is_captured) = match self.recording() {
                Some(_) => (Some(self.record_in_capture(event, is_in_body)?), true),
                None => (None, timeline.is_captured_by_others()?),
            };
            let mut record = event.0.last_record.lock();
            // SAFETY: the handle is valid while the event lives.
            let now = || unsafe { timeline.record(event.0.handle.raw(), is_submitted) };
            let Some(epoch) = recorded.map_or_else(now, |it| Ok(Some(it)))? else {
                return Ok(false);
            };
            (record.epoch, record.is_captured, record.is_in_body) =
                (epoch, is_captured, is_in_body);
            if !(record.timeline.as_ref()).is_some_and(|it| Shared::same(it, timeline)) {
                record.timeline = Some(timeline.clone());
            }
            Ok(true)
        };
        // A submission is slower, and is needed only to wait for another thread's capture.
        if timeline.is_running() && record(false)? {
            return Ok(());
        }
        (self.queue().submit(&Accesses::of(&[]), || record(true))).map(drop)
    }

    /// Returns the epoch that the capture's other streams have to follow.
    #[cold]
    fn record_in_capture(&self, event: &Event, is_in_body: bool) -> Result<Epoch> {
        if !is_in_body {
            // SAFETY: the stream is capturing, and the graph keeps the event.
            self.add_event_node(event, |raw| unsafe {
                driver::event_record_with_flags(event.as_raw(), raw, sys::CU_EVENT_RECORD_EXTERNAL)
            })?;
        }
        match self.timeline().mark()? {
            Cover::Mark(mark) => Ok(mark.epoch),
            _ => Err(capture::ended()),
        }
    }

    /// Has the graph keep an event for the node that `add` records.
    fn add_event_node(
        &self,
        event: &Event,
        add: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        self.recording()
            .map_or(Ok(()), |it| it.admit(Features::HOST_NODES))?;
        let kept = Dropped(event.0.clone(), Cost::Callback);
        let kept = Tracked::new(self.device(), Place::Device, Uses::default(), kept)?;
        self.run(&[Access::new(kept.resource(), false)], add)
    }

    /// Makes later work on this stream wait for `event`, which may be of any device. The host does
    /// not wait.
    ///
    /// If the event was recorded in this thread's capture, this stream joins that capture until it ends.
    /// A graph that waits for an event from outside its capture waits anew at each launch.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _current = self.enter()?;
        let record = event.0.last_record.lock().clone();
        // SAFETY: both handles are valid while their owners live, and a graph keeps the event.
        let wait =
            |raw, flags| unsafe { driver::stream_wait_event(raw, event.0.handle.raw(), flags) };
        if let Some(timeline) = record.recording_timeline(self.recording().is_some())? {
            return self.follow_recording(timeline, record.epoch);
        } else if self.recording().is_some() {
            event.0.awaitable_record()?;
            return self.add_event_node(event, |raw| wait(raw, sys::CU_EVENT_WAIT_EXTERNAL));
        } else if event.0.timeline_of(&record).is_some() {
            self.refuse_capture(
                &"a capturing stream cannot wait for an event from outside its capture",
            )?;
        } else {
            // An event from other code's capture draws the stream into it.
            self.timeline().expose();
        }
        self.run(&[], |raw| wait(raw, sys::CU_EVENT_WAIT_DEFAULT))
    }
}

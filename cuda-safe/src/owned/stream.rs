//! Streams: created, default or adopted, and how each is closed.

use core::{fmt, mem::ManuallyDrop, ops::Deref};

use super::{
    Device, Ownership, capturing,
    context::{Cleanup, DeviceGuard, Relaxed, is_forked, refuse_fork},
    handle::Handle,
    lock::Spin,
    memory::{outbox::Outbox, shelf},
    or_report,
    order::{
        recording::Recording,
        release::{self, Owner, Remains},
        timeline::{Queue, Timeline},
    },
    thread::Thread,
};
use crate::{
    Result, driver,
    fallible::{self, Shared},
    sys::driver::{self as sys, CUstream},
};

/// A queue of work on one device. Clones are the same stream.
///
/// Dropping it does not wait: queued work still runs.
#[derive(Clone)]
pub struct Stream(Shared<Inner>);

struct Inner {
    outbox: Spin<Option<Outbox>>,
    open: ManuallyDrop<Open>,
    /// The capture that this stream was made for. It never serves anything else.
    recording: Option<Shared<Recording>>,
}

/// Keeps a timeline's raw stream usable. The timeline itself lives on in the history of whatever
/// the stream used, so a borrowed stream need not outlive those.
struct Open {
    timeline: Sealing,
    handle: Handle<sys::CUstream_st>,
}

/// Takes the raw stream from the timeline even if an error hook's panic kept it from being closed.
struct Sealing(Shared<Timeline>);

/// One of the streams that CUDA provides in every context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultStream {
    /// The null stream, which is ordered with every stream that is not non-blocking.
    Legacy,
    /// The stream of the thread that binds it. Other threads' work on the bound [`Stream`] goes to
    /// the legacy stream, which CUDA orders with it.
    PerThread,
}

/// A stream, or a [`DefaultStream`] that binds to the context current when it is converted.
pub trait IntoStream {
    /// For a default stream it is [`Kind::CannotSelectDevice`](crate::Kind) if no context is
    /// current.
    fn into_stream(self) -> Result<Stream>;
}

impl IntoStream for &Stream {
    fn into_stream(self) -> Result<Stream> {
        Ok(self.clone())
    }
}

impl IntoStream for DefaultStream {
    fn into_stream(self) -> Result<Stream> {
        Stream::default_of(Device::current()?, self)
    }
}

impl Stream {
    /// A new stream, which does not wait for the legacy default stream.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_priority(device, 0)
    }

    /// A new stream. A lower number runs sooner, within [`Device::stream_priorities`].
    pub fn with_priority(device: Device, priority: i32) -> Result<Self> {
        Self::create(device, priority, None)
    }

    pub(crate) fn create(
        device: Device,
        priority: i32,
        recording: Option<Shared<Recording>>,
    ) -> Result<Self> {
        let _current = device.enter()?;
        let raw = match priority {
            0 => driver::stream_create(sys::CU_STREAM_NON_BLOCKING),
            _ => driver::stream_create_with_priority(sys::CU_STREAM_NON_BLOCKING, priority),
        }?;
        // SAFETY: the stream is new, and one with pending work may be destroyed.
        let handle = unsafe { Handle::new(device, raw, Ownership::Owned, driver::stream_destroy) };
        let queue = match recording {
            Some(_) => Queue::Recording,
            None => Queue::Created,
        };
        Self::assemble(handle, queue, recording)
    }

    /// One of the device's default streams.
    pub fn default_of(device: Device, which: DefaultStream) -> Result<Self> {
        let _current = device.enter()?;
        let (raw, queue) = match which {
            DefaultStream::Legacy => (sys::CU_STREAM_LEGACY, Queue::Legacy),
            DefaultStream::PerThread => (
                sys::CU_STREAM_PER_THREAD,
                Queue::PerThread(Thread::current()?),
            ),
        };
        #[cfg(feature = "std")]
        if which == DefaultStream::PerThread {
            super::thread::finish_work_before_exit(device)?;
        }
        // SAFETY: the tokens are always valid, and are not owned.
        let handle =
            unsafe { Handle::new(device, raw, Ownership::Borrowed, driver::stream_destroy) };
        Self::assemble(handle, queue, None)
    }

    /// Wraps a stream that other code made, in a primary context. Null, `CU_STREAM_LEGACY` and
    /// `CU_STREAM_PER_THREAD` bind to the context that is current now, and are never destroyed.
    ///
    /// # Safety
    ///
    /// `raw` must stay valid until this, its clones and the buffers that have it as their
    /// deallocation stream are gone. If it is owned, nothing else may destroy it. If other code
    /// captures the stream, that code must keep alive and order what the captured work uses.
    pub unsafe fn from_raw(raw: CUstream, ownership: Ownership) -> Result<Self> {
        if raw.is_null() || raw == sys::CU_STREAM_LEGACY {
            return DefaultStream::Legacy.into_stream();
        }
        if raw == sys::CU_STREAM_PER_THREAD {
            return DefaultStream::PerThread.into_stream();
        }
        refuse_fork()?;
        // SAFETY: the caller vouches for the stream, and its context lives as long as it does.
        let (context, device, queue) = unsafe {
            let context = driver::stream_get_ctx(raw)?;
            let device = driver::ctx_get_device_v2(context)?;
            (context, device, Queue::of_created(raw)?)
        };
        let device = Device::from_raw(device)?.if_primary(context)?;
        // SAFETY: the caller vouches for the stream and for who owns it.
        unsafe {
            let handle = Handle::new(device, raw, Ownership::Borrowed, driver::stream_destroy);
            let stream = Self::assemble(handle, queue, None)?;
            stream.0.open.handle.set_ownership(ownership);
            Ok(stream)
        }
    }

    fn assemble(
        handle: Handle<sys::CUstream_st>,
        queue: Queue,
        recording: Option<Shared<Recording>>,
    ) -> Result<Self> {
        // SAFETY: `Open` closes the timeline before it lets go of the handle.
        let timeline = unsafe { Timeline::new(handle.device(), handle.raw(), queue) };
        let timeline = Sealing(Shared::new(timeline)?);
        let open = ManuallyDrop::new(Open { timeline, handle });
        Ok(Self(Shared::new(Inner {
            outbox: Spin::new(None),
            open,
            recording,
        })?))
    }

    /// The raw handle, valid on this thread while the stream lives.
    ///
    /// Work queued through it is not ordered with other streams' use of a buffer. For that, queue
    /// it inside [`Self::submit`].
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.timeline().expose();
        self.timeline().raw()
    }

    /// Gives up the handle. Clones, and buffers that are freed on this stream, go on borrowing it.
    pub fn into_raw(self) -> CUstream {
        self.0.open.handle.disown();
        self.as_raw()
    }

    /// The device that runs this stream's work.
    #[inline]
    pub fn device(&self) -> Device {
        self.timeline().device()
    }

    /// The priority that the driver gave the stream.
    pub fn priority(&self) -> Result<i32> {
        let _current = self.device().enter()?;
        // SAFETY: the handle is valid while `self` lives.
        unsafe { driver::stream_get_priority(self.timeline().raw()) }
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_recording(&"a capturing stream cannot be waited for: launch the graph")?;
        let _current = self.enter()?;
        let result = self.timeline().synchronize();
        release::collect();
        result
    }

    /// Whether the work queued so far has finished. It never blocks.
    pub fn is_done(&self) -> Result<bool> {
        let _current = self.enter()?;
        self.refuse_capture(&"a capturing stream cannot be queried")?;
        let _relaxed = Relaxed::enter()?;
        self.timeline().query()
    }

    /// Whether work on this stream is being recorded and not run, by us or by other code.
    pub fn is_capturing(&self) -> Result<bool> {
        let _current = self.device().enter()?;
        self.timeline().is_capturing()
    }

    /// Makes later work on this stream wait for what `other` has queued so far. The host does not
    /// wait. Work on buffers is ordered without this.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        let _current = self.device().enter()?;
        if self.recording().map(Shared::address) != other.recording().map(Shared::address) {
            return Err(capturing(&"the two streams are not in the same capture"));
        }
        let _recording = self.recording().map(|it| it.enter()).transpose()?;
        let theirs = other.timeline();
        self.timeline().follow(theirs, theirs.epoch()).map(drop)
    }

    /// A new stream that starts after the work queued so far. In [`Graph::capture`](crate::Graph)
    /// it records a parallel branch of the same graph.
    pub fn branch(&self) -> Result<Self> {
        let branch = Self::create(self.device(), 0, self.recording().cloned())?;
        match self.recording() {
            Some(recording) => recording.add_branch(&branch, self)?,
            None => branch.wait_for(self)?,
        }
        Ok(branch)
    }

    /// Prepares for a wait, a query or an event. For those, a created stream brings its own context.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Option<DeviceGuard>> {
        refuse_fork()?;
        let is_default = self.timeline().is_default();
        is_default.then(|| self.device().enter()).transpose()
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Shared<Timeline> {
        &self.0.open.timeline
    }

    #[inline]
    pub(crate) fn recording(&self) -> Option<&Shared<Recording>> {
        self.0.recording.as_ref()
    }

    pub(crate) fn outbox(&self) -> &Spin<Option<Outbox>> {
        &self.0.outbox
    }

    /// The stream for what must really happen now, even if this one only records.
    #[inline]
    pub(crate) fn running(&self) -> &Self {
        self.recording().map_or(self, |it| it.side_stream())
    }

    /// Refuses a stream of [`Graph::capture`](crate::Graph), without a driver call.
    #[inline]
    pub(crate) fn refuse_recording(&self, message: &'static &'static str) -> Result<()> {
        match self.recording() {
            Some(_) => Err(capturing(message)),
            None => Ok(()),
        }
    }

    /// Refuses a stream that anyone is capturing. It must have been entered.
    pub(crate) fn refuse_capture(&self, message: &'static &'static str) -> Result<()> {
        self.refuse_recording(message)?;
        if self.timeline().is_captured_by_others()? {
            return Err(capturing(message));
        }
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: this is the field's last use.
        let open = unsafe { ManuallyDrop::take(&mut self.open) };
        // Its release asks about the stream, which is still open here.
        *self.outbox.get_mut() = None;
        if self.recording.is_some() || open.timeline.is_private() || !open.handle.is_owned() {
            return;
        }
        let device = open.handle.device();
        let Some(_cleanup) = Cleanup::enter(device) else {
            return;
        };
        // Destroying a stream would end a capture that other code began on it.
        if or_report(open.timeline.is_capturing()) == Some(true) {
            let timeline = open.timeline.clone();
            if let Some(open) = or_report(fallible::boxed(open)) {
                Remains::after(timeline, Owner::Value(open)).release();
            }
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if !is_forked() {
            shelf::empty(&self.timeline);
        }
        if Shared::is_unique(&self.timeline) {
            return;
        }
        if let Some(cleanup) = Cleanup::enter(self.handle.device()) {
            self.timeline.close(&cleanup);
        }
    }
}

impl Deref for Sealing {
    type Target = Shared<Timeline>;

    #[inline]
    fn deref(&self) -> &Shared<Timeline> {
        &self.0
    }
}

impl Drop for Sealing {
    fn drop(&mut self) {
        self.0.seal();
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.timeline().is_same_queue(other.timeline())
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let raw = self.0.open.handle.raw();
        write!(formatter, "Stream({raw:p}, {:?})", self.device())
    }
}

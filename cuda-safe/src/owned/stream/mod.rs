//! Streams and events, and how other code's work joins their order.

#[cfg(feature = "callbacks")]
mod callback;
pub(crate) mod capture;
mod closing;
pub(crate) mod event;
mod green;
#[cfg(feature = "std")]
mod per_thread;
pub(crate) mod retained;
mod stand_in;
mod waiting;

#[cfg(feature = "std")]
pub(crate) use self::event::{Event, EventState};

use core::fmt;

use self::{closing::RawStream, green::Green};
use crate::fallible::Shared;
use crate::owned::base::{
    Device, DeviceGuard, Handle, Lock, Ownership, ThreadNumber, capturing, check_thread, is_forked,
};
use crate::owned::order::{Access, Accesses, Queue, Recording, StreamKind, Timeline};
use crate::sys::driver::{self as sys, CUgraph, CUstream};
use crate::{Error, Result, driver};

/// A queue of work on one device. Clones are the same stream.
///
/// Dropping it does not wait: queued work still runs.
#[derive(Clone)]
pub struct Stream(Shared<Inner>);

struct Inner {
    queue: Queue,
    raw: RawStream,
    green: Option<Green>,
    /// It is there if the stream was made for one of our captures, and then serves nothing else.
    recorder: Option<Recorder>,
    stand_in: stand_in::Slot,
    /// The side stream of this stream's captures, once it has had one.
    side: Lock<Option<Stream>>,
}

/// What a recording stream knows of its capture.
#[derive(Clone)]
struct Recorder {
    recording: Shared<Recording>,
    /// The program's stream that was captured. Buffers from the capture are freed on it.
    owner: Stream,
    /// It runs what has to happen at once, such as zeroing a buffer that the capture allocates.
    side: Stream,
}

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
        Self::create(device, priority, None, None)
    }

    fn create(
        device: Device,
        priority: i32,
        recorder: Option<Recorder>,
        green: Option<Green>,
    ) -> Result<Self> {
        let _current = device.enter()?;
        let create = || match (green, priority) {
            (Some(green), _) => green.create_stream(priority),
            (None, 0) => driver::stream_create(sys::CU_STREAM_NON_BLOCKING),
            _ => driver::stream_create_with_priority(sys::CU_STREAM_NON_BLOCKING, priority),
        };
        // SAFETY: the stream is new, and one with pending work may be destroyed.
        let handle = unsafe { Handle::create(device, create, driver::stream_destroy) }?;
        let kind = match recorder {
            Some(_) => StreamKind::Recording,
            None => StreamKind::Created,
        };
        Self::assemble(RawStream::open(handle, kind, None)?, recorder, green)
    }

    /// One of the device's default streams.
    pub fn default_of(device: Device, which: DefaultStream) -> Result<Self> {
        let _current = device.enter()?;
        let (raw, kind) = match which {
            DefaultStream::Legacy => (sys::CU_STREAM_LEGACY, StreamKind::Legacy),
            DefaultStream::PerThread => {
                #[cfg(feature = "std")]
                per_thread::finish_work_before_exit(device)?;
                let thread = ThreadNumber::current()?;
                (sys::CU_STREAM_PER_THREAD, StreamKind::PerThread(thread))
            }
        };
        let handle = Handle::borrow(device, raw, driver::stream_destroy)?;
        Self::assemble(RawStream::open(handle, kind, None)?, None, None)
    }

    /// Wraps a stream that other code made. Null, `CU_STREAM_LEGACY` and
    /// `CU_STREAM_PER_THREAD` bind to the context that is current now, and are never destroyed.
    ///
    /// A green context's stream belongs to the ordinary [`Device`]. A stream of a context from `cuCtxCreate`
    /// has a [`Self::device`] of its own, with which you load modules and make events for it.
    ///
    /// # Safety
    ///
    /// `raw` must stay valid until this, its clones and the buffers that have it as their
    /// deallocation stream are gone. For a buffer from `borrow_raw` that includes the graphs that use
    /// it. If it is owned, nothing else may destroy it. If other code captures the stream, that code
    /// must keep alive and order the buffers from before the capture that the captured work uses.
    ///
    /// A green context must outlive the stream's branches and graphs too. Before a context from `cuCtxCreate`
    /// is destroyed, all that was made on its device must be dropped, and [`Device::trim`] called.
    pub unsafe fn from_raw(raw: CUstream, ownership: Ownership) -> Result<Self> {
        if raw.is_null() || raw == sys::CU_STREAM_LEGACY {
            return DefaultStream::Legacy.into_stream();
        }
        if raw == sys::CU_STREAM_PER_THREAD {
            return DefaultStream::PerThread.into_stream();
        }
        check_thread()?;
        // SAFETY: the caller vouches for the stream, and its context lives as long as it does.
        let (device, green, capture) = unsafe {
            // For a green context's stream, the first is the primary context.
            let (context, green) = driver::stream_get_ctx_v2(raw)?;
            let device = Device::of_context(context)?;
            (device, Green::borrowed(green), capture_of(raw)?)
        };
        let handle = Handle::borrow(device, raw, driver::stream_destroy)?;
        let opened = RawStream::open(handle, StreamKind::Adopted, capture.map(|it| it.0))?;
        let stream = Self::assemble(opened, None, green)?;
        // SAFETY: the caller vouches for who owns the stream.
        unsafe { stream.0.raw.handle().set_ownership(ownership) };
        Ok(stream)
    }

    fn assemble(raw: RawStream, recorder: Option<Recorder>, green: Option<Green>) -> Result<Self> {
        let queue = Queue {
            timeline: raw.timeline().clone(),
            recording: recorder.as_ref().map(|it| it.recording.clone()),
        };
        let (stand_in, side) = (stand_in::Slot::default(), Lock::new(None));
        Shared::new(Inner {
            queue,
            raw,
            green,
            recorder,
            stand_in,
            side,
        })
        .map(Self)
    }

    /// The raw handle, valid on this thread while the stream lives.
    ///
    /// Work queued through it is not ordered with other streams' use of a buffer. For that, queue
    /// it inside [`Self::submit`].
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.expose();
        self.timeline().raw()
    }

    /// Notes that other code can reach the raw stream from now on, and so also after a capture.
    #[inline]
    fn expose(&self) {
        self.home().own_timeline().expose();
    }

    /// Gives up the handle. Clones, and buffers that are freed on this stream, go on borrowing it.
    /// So does a dropped buffer of a [`MemoryResource`](crate::owned::MemoryResource) until its work
    /// has finished: call [`Device::trim`] before you destroy the handle.
    pub fn into_raw(self) -> CUstream {
        self.0.raw.handle().disown();
        self.as_raw()
    }

    /// The device that runs this stream's work.
    #[inline]
    pub fn device(&self) -> Device {
        self.own_timeline().device()
    }

    /// The priority that the driver gave the stream.
    pub fn priority(&self) -> Result<i32> {
        let _current = self.device().enter()?;
        // Asking about the legacy stream would ruin other code's capture, and its priority is fixed.
        if self.timeline().raw() == sys::CU_STREAM_LEGACY {
            return driver::ctx_get_stream_priority_range().map(|(least, _)| least);
        }
        // SAFETY: the handle is valid while `self` lives.
        unsafe { driver::stream_get_priority(self.timeline().raw()) }
    }

    /// Whether work on this stream is being recorded and not run, by us or by other code.
    pub fn is_capturing(&self) -> Result<bool> {
        let _current = self.device().enter()?;
        self.timeline().is_capturing()
    }

    /// Makes later work on this stream wait for what `other` has queued so far. The host does not
    /// wait. Work on buffers is ordered without this.
    ///
    /// If this thread is capturing `other`, this stream joins that capture until it ends.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        let _current = self.device().enter()?;
        let (ours, theirs) = (self.timeline(), other.timeline());
        if other.recording().is_some() {
            return self.follow_recording(theirs, theirs.latest());
        }
        self.refuse_recording(&"the two streams are not in the same capture")?;
        self.run(&[], |_| ours.follow(theirs, theirs.latest()))
    }

    /// Queues other code's work on this stream, in order with all other use of the same buffers.
    ///
    /// `work` runs at once, with the device current, and is given the raw stream. What it queues
    /// there may use the declared buffers' pointers: it runs after conflicting work on any stream,
    /// and before later conflicting work and the free. In a capture the graph keeps them alive.
    ///
    /// Another thread that queues conflicting work meanwhile waits until `work` has returned. `work`
    /// may itself use this crate. If two threads would then wait for each other, the inner call of
    /// one of them fails.
    ///
    /// ```no_run
    /// # use cuda_safe::{DeviceBuffer, Stream, driver};
    /// # fn f(stream: &Stream, from: &DeviceBuffer<u8>, to: &mut DeviceBuffer<u8>) -> cuda_safe::Result<()> {
    /// let (from, to) = (from.slice(..64)?, to.slice_mut(..64)?);
    /// stream.submit(&[from.access(), to.access()], |raw| {
    ///     // SAFETY: both views are 64 bytes long, and are declared above.
    ///     unsafe { driver::memcpy_async(to.as_mut_ptr() as u64, from.as_ptr() as u64, 64, raw) }
    /// })
    /// # }
    /// ```
    #[inline]
    pub fn submit<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        self.try_submit(accesses, work)
    }

    /// [`Self::submit`] for a closure with an error type of its own.
    #[inline]
    pub fn try_submit<R, E: From<Error>>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R, E>,
    ) -> Result<R, E> {
        self.expose();
        self.run(accesses, |raw| Ok(work(raw)))?
    }

    /// Declares a use by work that other code has already queued on this stream. Later work and the free follow it.
    ///
    /// It calls no CUDA, never waits and is no part of any capture. So a `Drop` or a host callback may call it.
    pub fn declare_queued(&self, access: Access<'_>) -> Result<()> {
        if is_forked() {
            return check_thread();
        }
        self.expose();
        self.home().stand_for_earlier_work();
        access.add_use(self.home().own_timeline())
    }

    /// [`Self::submit`] for this crate's own work, which gives the raw stream to no other code.
    #[inline]
    pub(crate) fn run<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let (_current, queue) = (self.device().enter()?, self.queue());
        queue.submit(&Accesses::of(accesses), || work(queue.timeline.raw()))
    }

    /// Selects the device if the handle's meaning depends on it. A created stream brings its own
    /// context to a wait, a query or an event.
    #[inline]
    pub(crate) fn enter(&self) -> Result<DeviceGuard> {
        match self.own_timeline().is_default() {
            true => self.device().enter(),
            false => check_thread().map(|()| DeviceGuard::NONE),
        }
    }

    /// The stream that takes this thread's work: this one, or in a capture the one that stands in for it.
    #[inline]
    pub(crate) fn active(&self) -> &Self {
        if stand_in::is_any() {
            self.last_stand_in()
        } else {
            self
        }
    }

    #[inline(never)]
    fn last_stand_in(&self) -> &Self {
        let mut stream = (self.0.stand_in.get())
            .or_else(|| capture::stand_in_for_wrapper(self))
            .unwrap_or(self);
        while let Some(stand_in) = stream.0.stand_in.get() {
            stream = stand_in;
        }
        stream
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Queue {
        &self.active().0.queue
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Shared<Timeline> {
        &self.queue().timeline
    }

    /// [`Self::timeline`], whatever stands in for the stream.
    #[inline]
    pub(crate) fn own_timeline(&self) -> &Shared<Timeline> {
        &self.0.queue.timeline
    }

    #[inline]
    pub(crate) fn recording(&self) -> Option<&Shared<Recording>> {
        self.queue().recording.as_ref()
    }

    /// Notes that a free will rely on being after work from before this wrapper was made.
    pub(crate) fn stand_for_earlier_work(&self) {
        self.0.raw.stand_for_earlier_work();
    }

    /// Whether other code will destroy the raw stream.
    pub(crate) fn is_borrowed(&self) -> bool {
        !self.0.raw.handle().is_owned() && !self.own_timeline().is_default()
    }

    /// The stream for what must really happen now, even if this one only records.
    #[inline]
    pub(crate) fn running(&self) -> &Self {
        self.active()
            .0
            .recorder
            .as_ref()
            .map_or(self, |it| &it.side)
    }

    /// The program's stream that this one records for, or else this one.
    #[inline]
    pub(crate) fn home(&self) -> &Self {
        self.0.recorder.as_ref().map_or(self, |it| &it.owner)
    }

    /// Refuses a stream in one of our captures, without a driver call.
    #[inline]
    pub(crate) fn refuse_recording(&self, message: &'static &'static str) -> Result<()> {
        match self.recording() {
            Some(_) => Err(capturing(message)),
            None => Ok(()),
        }
    }

    /// Refuses a stream that anyone is capturing. It must have been entered.
    #[inline]
    pub(crate) fn refuse_capture(&self, message: &'static &'static str) -> Result<()> {
        self.refuse_recording(message)?;
        if self.timeline().is_captured_by_others()? {
            return Err(capturing(message));
        }
        Ok(())
    }
}

/// The id and the graph of the capture that a stream is in, unless that has been ruined.
///
/// # Safety
///
/// `raw` must be a valid stream.
pub(crate) unsafe fn capture_of(raw: CUstream) -> Result<Option<(u64, CUgraph)>> {
    let (mut id, mut graph) = (0, core::ptr::null_mut());
    // SAFETY: the caller vouches for the stream, and the outputs are locals.
    let status = unsafe {
        driver::stream_get_capture_info(raw, Some(&mut id), Some(&mut graph), None, None, None)
    }?;
    Ok((status == sys::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some((id, graph)))
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw.handle().raw() == other.0.raw.handle().raw()
            && (self.home().own_timeline()).is_same_stream(other.home().own_timeline())
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let raw = self.0.raw.handle().raw();
        write!(formatter, "Stream({raw:p}, {:?})", self.device())
    }
}

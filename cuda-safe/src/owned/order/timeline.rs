//! A stream's work as a series of epochs, and the events that stand for them.
//!
//! Work belongs to the epoch that is current *after* it was queued. A wait, query or mark ends the
//! epoch *before* it calls the driver. So whatever it covers was queued before it, on any thread.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::{
    Error, Result, driver,
    owned::{
        Device, Event, capturing,
        context::{Cleanup, Relaxed, is_forked, refuse_fork},
        handle::Handle,
        lock::Spin,
        memory::shelf::Shelf,
        thread::Thread,
    },
    report,
    sys::driver::{self as sys, CUevent, CUstream},
};

/// Epochs grow, and no two streams share one, so an epoch alone also names its stream.
pub(crate) type Epoch = u64;

/// Earlier than all work.
pub(crate) const NEVER: Epoch = 0;

/// A stream draws this many epochs at a time.
const RUN: Epoch = 256;

fn new_run() -> Epoch {
    static NEXT: AtomicU64 = AtomicU64::new(NEVER + RUN);
    NEXT.fetch_add(RUN, Ordering::Relaxed)
}

/// Whether both are certainly of one stream. It is false for some that are.
#[inline]
pub(crate) fn is_same_run(first: Epoch, second: Epoch) -> bool {
    first / RUN == second / RUN
}

/// How many marks a stream remembers. Waiting for older work uses the oldest, which waits longer.
const MARKS: usize = 16;

/// What kind of stream a timeline follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    /// We created it.
    Created,
    Adopted,
    /// Other code was already capturing it when we first saw it, in the capture with this id.
    AdoptedInCapture(u64),
    /// It belongs to one of our captures, so its events are edges of a graph.
    Recording,
    Legacy,
    PerThread(Thread),
}

impl Queue {
    /// What a stream that other code created is, if it is adopted now.
    ///
    /// # Safety
    ///
    /// `raw` must be a valid stream.
    pub(crate) unsafe fn of_created(raw: CUstream) -> Result<Self> {
        let mut id = 0;
        // SAFETY: the caller vouches for the stream, and the only output is a local.
        let status =
            unsafe { driver::stream_get_capture_info(raw, Some(&mut id), None, None, None, None) }?;
        Ok(match status {
            sys::CU_STREAM_CAPTURE_STATUS_ACTIVE => Self::AdoptedInCapture(id),
            _ => Self::Adopted,
        })
    }
}

/// Methods that call CUDA on this stream directly need its device current and the stream open:
/// their caller holds a [`Stream`](crate::Stream), or the lock on marks that are not closed.
pub(crate) struct Timeline {
    device: Device,
    raw: CUstream,
    queue: Queue,
    epoch: AtomicU64,
    /// The last epoch that is known to have finished.
    finished: AtomicU64,
    /// Another thread may have put this per-thread stream's work on the legacy stream.
    diverted: AtomicBool,
    /// Other code has had no way to capture the stream, which saves asking the driver about that.
    private: AtomicBool,
    marks: Spin<Marks>,
    #[cfg(feature = "std")]
    pub(crate) waits: crate::owned::future::StreamWaits,
    pub(crate) shelf: Shelf,
}

// SAFETY: a stream may be used from any thread, and `raw()` translates the one token that means
// something else there.
unsafe impl Send for Timeline {}
// SAFETY: as for `Send`.
unsafe impl Sync for Timeline {}

struct Marks {
    /// An event, and the last epoch that it covers. Recording it again only makes it cover more.
    ring: [Option<(Handle<sys::CUevent_st>, Epoch)>; MARKS],
    next: usize,
    /// The raw stream may be gone.
    closed: bool,
}

/// What there is to wait for, to be after an epoch.
enum Cover {
    Finished,
    /// An event that lives as long as the timeline, and the last epoch that it covers.
    Mark(CUevent, Epoch),
    /// Other code is capturing the stream, so an event cannot be recorded until it has finished.
    Captured,
    /// The stream was closed without a last mark. Only waiting for the whole device helps.
    Lost,
}

impl Timeline {
    /// # Safety
    ///
    /// `raw` must stay a valid stream of `device` until [`Self::close`], or until this is dropped.
    pub(crate) unsafe fn new(device: Device, raw: CUstream, queue: Queue) -> Self {
        Self {
            device,
            raw,
            queue,
            epoch: AtomicU64::new(new_run()),
            finished: AtomicU64::new(NEVER),
            diverted: AtomicBool::new(false),
            private: AtomicBool::new(queue == Queue::Created),
            marks: Spin::new(Marks {
                ring: [const { None }; MARKS],
                next: 0,
                closed: false,
            }),
            #[cfg(feature = "std")]
            waits: crate::owned::future::StreamWaits::new(),
            shelf: Shelf::new(),
        }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        // No thread can name another's default stream, but the legacy stream is ordered both before
        // and after it.
        if self.note_caller() {
            return sys::CU_STREAM_LEGACY;
        }
        self.raw
    }

    /// Notes and returns whether this is another thread's default stream. Work calls this again
    /// once it is queued, before it looks at the epoch.
    #[inline]
    pub(crate) fn note_caller(&self) -> bool {
        let diverted = matches!(self.queue, Queue::PerThread(thread) if !thread.is_current());
        if diverted {
            self.diverted.swap(true, Ordering::AcqRel);
        }
        diverted
    }

    /// Ends the epoch, and notes it as finished if `is_idle` says so of the raw stream.
    ///
    /// A wait or query on a per-thread stream does not cover what went to the legacy stream, even
    /// behind an event. One on the legacy stream covers both.
    #[inline]
    fn check_idle(&self, is_idle: impl FnOnce(CUstream) -> Result<bool>) -> Result<bool> {
        let (ended, raw) = (self.end_epoch(), self.raw());
        let diverted =
            raw == sys::CU_STREAM_PER_THREAD && self.diverted.swap(false, Ordering::AcqRel);
        let idle = is_idle(if diverted { sys::CU_STREAM_LEGACY } else { raw });
        if matches!(idle, Ok(true)) {
            self.note_finished(ended);
        } else if diverted {
            self.diverted.store(true, Ordering::Release);
        }
        idle
    }

    /// Whether the handle depends on the current context.
    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        matches!(self.queue, Queue::Legacy | Queue::PerThread(_))
    }

    /// Whether both wrap one raw stream. Both must be open, since handles are reused.
    pub(crate) fn is_same_queue(&self, other: &Self) -> bool {
        self.raw == other.raw
            && self.device == other.device
            && (!self.is_default() || self.queue == other.queue)
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch.load(Ordering::Acquire)
    }

    /// Ends the current epoch, and returns it.
    pub(crate) fn end_epoch(&self) -> Epoch {
        let ended = self.epoch();
        let next = if (ended + 1) % RUN == 0 {
            new_run()
        } else {
            ended + 1
        };
        // If this fails another thread has ended it, which serves as well.
        let _ = (self.epoch).compare_exchange(ended, next, Ordering::AcqRel, Ordering::Acquire);
        ended
    }

    /// Notes that the device has finished all work up to and including `epoch`.
    pub(crate) fn note_finished(&self, epoch: Epoch) {
        self.finished.fetch_max(epoch, Ordering::AcqRel);
    }

    pub(crate) fn is_known_finished(&self, epoch: Epoch) -> bool {
        epoch <= self.finished.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is open.
        match unsafe { driver::stream_is_capturing(self.raw()) } {
            Ok(status) => Ok(status != sys::CU_STREAM_CAPTURE_STATUS_NONE),
            // The legacy stream's answer while a stream that it is ordered with captures.
            Err(error) if error.code() == Some(sys::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT.0) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    /// From now on, other code may capture the stream.
    #[inline]
    pub(crate) fn expose(&self) {
        if self.is_private() {
            self.private.store(false, Ordering::Release);
        }
    }

    #[inline]
    pub(crate) fn is_private(&self) -> bool {
        self.private.load(Ordering::Acquire)
    }

    /// Unlike [`Self::is_capturing`], this need not notice a dead device.
    #[inline]
    pub(crate) fn is_captured_by_others(&self) -> Result<bool> {
        Ok(!self.is_private() && self.queue != Queue::Recording && self.is_capturing()?)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is open.
        let wait = |raw| unsafe { driver::stream_synchronize(raw) }.map(|()| true);
        self.check_idle(wait).map(drop)
    }

    pub(crate) fn query(&self) -> Result<bool> {
        // SAFETY: the stream is open.
        self.check_idle(|raw| unsafe { driver::stream_query(raw) })
    }

    fn record_mark(&self, marks: &mut Marks) -> Result<Cover> {
        let slot = &mut marks.ring[marks.next % MARKS];
        let (event, covers) = match slot {
            Some(mark) => mark,
            None => slot.insert((Event::new(self.device)?.into_handle(), NEVER)),
        };
        let ended = self.end_epoch();
        // SAFETY: the stream is open, and the event is of its context.
        unsafe { driver::event_record(event.raw(), self.raw()) }?;
        *covers = ended;
        marks.next = marks.next.wrapping_add(1);
        Ok(Cover::Mark(event.raw(), ended))
    }

    /// Records an event now, so that whoever waits for the work so far does not wait for more.
    pub(crate) fn mark(&self) -> Result<()> {
        if !self.is_captured_by_others()? {
            self.record_mark(&mut self.marks.lock())?;
        }
        Ok(())
    }

    /// Finds the earliest mark that covers `epoch`, or records one. With `ask_if_idle`, an idle
    /// stream is found to be finished, where a new mark would still take a moment.
    fn cover(&self, epoch: Epoch, ask_if_idle: bool) -> Result<Cover> {
        // Declared first, so that a failed restore is reported after the lock is released.
        let current;
        let mut marks = self.marks.lock();
        if self.is_known_finished(epoch) {
            return Ok(Cover::Finished);
        }
        let newest_first =
            (1..=MARKS).map_while(|age| marks.ring[marks.next.wrapping_sub(age) % MARKS].as_ref());
        if let Some((event, covers)) = newest_first.take_while(|mark| mark.1 >= epoch).last() {
            return Ok(Cover::Mark(event.raw(), *covers));
        }
        if marks.closed {
            return Ok(Cover::Lost);
        }
        // Asking about a created stream needs no context, so a free whose switch fails can go on.
        current = match self.device.enter() {
            Err(error) if self.is_default() => return Err(error),
            current => current,
        };
        if self.is_captured_by_others()? {
            return Ok(Cover::Captured);
        }
        if ask_if_idle && self.query()? {
            return Ok(Cover::Finished);
        }
        current.as_ref().map_err(|error| *error)?;
        self.record_mark(&mut marks)
    }

    /// Whether `epoch` has finished. It never blocks or disturbs a capture, and needs no context.
    pub(crate) fn poll(&self, epoch: Epoch) -> Result<bool> {
        if self.is_known_finished(epoch) {
            return Ok(true);
        }
        if self.queue == Queue::Recording {
            return Ok(false);
        }
        refuse_fork()?;
        let _relaxed = Relaxed::enter()?;
        if let Cover::Mark(event, covers) = self.cover(epoch, true)? {
            // SAFETY: the event lives as long as `self`.
            if unsafe { driver::event_query(event) }? {
                self.note_finished(covers);
            }
        }
        Ok(self.is_known_finished(epoch))
    }

    /// Blocks until `epoch` has finished. It needs no context.
    pub(crate) fn wait(&self, epoch: Epoch) -> Result<()> {
        if self.is_known_finished(epoch) {
            return Ok(());
        }
        let _current = self.device.enter()?;
        let _relaxed = Relaxed::enter()?;
        match self.cover(epoch, false)? {
            Cover::Finished => {}
            Cover::Mark(event, covers) => {
                // SAFETY: the event lives as long as `self`.
                unsafe { driver::event_synchronize(event) }?;
                self.note_finished(covers);
            }
            Cover::Captured => {
                return Err(capturing(
                    &"earlier work is on a stream that other code is capturing: end that capture first",
                ));
            }
            Cover::Lost => {
                driver::ctx_synchronize()?;
                self.note_finished(Epoch::MAX);
            }
        }
        Ok(())
    }

    /// Orders this stream's later work after `epoch` of `other`, without blocking. Returns `None`
    /// if that cannot be done now, and otherwise whether it took a wait.
    pub(crate) fn try_follow(&self, other: &Self, epoch: Epoch) -> Result<Option<bool>> {
        if core::ptr::eq(self, other) || other.is_known_finished(epoch) {
            return Ok(Some(false));
        }
        if self.is_same_queue(other) && !other.marks.lock().closed {
            // Work that is being queued there must notice that it has been followed.
            other.end_epoch();
            return Ok(Some(false));
        }
        // A capture may not depend on an event from outside it.
        if self.is_captured_by_others()? {
            return Ok(None);
        }
        match other.cover(epoch, false)? {
            Cover::Finished => Ok(Some(false)),
            Cover::Mark(event, _) => {
                // SAFETY: this stream is open, and the event lives as long as `other`.
                unsafe {
                    driver::stream_wait_event(self.raw(), event, sys::CU_EVENT_WAIT_DEFAULT)
                }?;
                Ok(Some(true))
            }
            Cover::Captured | Cover::Lost => Ok(None),
        }
    }

    /// [`Self::try_follow`], with the host waiting where the stream cannot.
    pub(crate) fn follow(&self, other: &Self, epoch: Epoch) -> Result<bool> {
        match self.try_follow(other, epoch)? {
            Some(waited) => Ok(waited),
            None => other.wait(epoch).map(|()| false),
        }
    }

    /// Never touches the raw stream again.
    pub(crate) fn seal(&self) {
        if !is_forked() {
            self.marks.lock().closed = true;
        }
    }

    /// Leaves a way to wait for all work so far, and never touches the raw stream again.
    pub(crate) fn close(&self, cleanup: &Cleanup) {
        let mut errors = [None; 4];
        self.close_noting(cleanup, &mut errors);
        errors.into_iter().flatten().for_each(report);
    }

    /// Each step that fails leaves its error, and the next makes up for it.
    fn close_noting(&self, cleanup: &Cleanup, errors: &mut [Option<Error>; 4]) {
        fn noted<T>(result: Result<T>, slot: &mut Option<Error>) -> Option<T> {
            result.map_err(|error| *slot = Some(error)).ok()
        }
        let [capturing, query, mark, wait] = errors;
        let mut marks = self.marks.lock();
        marks.closed = true;
        if self.queue == Queue::Recording || (self.is_default() && !cleanup.is_selected()) {
            return;
        }
        if noted(self.is_capturing(), capturing) == Some(true) {
            // SAFETY: the stream is open until this returns.
            let now = || unsafe { Queue::of_created(self.raw) };
            if matches!(self.queue, Queue::AdoptedInCapture(_))
                && noted(now(), capturing) == Some(self.queue)
            {
                // All of its work went into the capture, and none to the device.
                self.note_finished(Epoch::MAX);
            }
            return;
        }
        let last = self.epoch();
        if noted(self.query(), query) != Some(true)
            && noted(self.record_mark(&mut marks), mark).is_none()
            && !self.is_known_finished(last)
        {
            noted(self.synchronize(), wait);
        }
    }
}

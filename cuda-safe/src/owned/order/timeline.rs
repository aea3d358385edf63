//! How far a stream has got, and how the host or another stream waits for it.
//!
//! One counter divides the process's time into epochs. Work belongs to the epoch that is current
//! *after* it was queued, and whoever waits ends the epoch *before* calling the driver. So a wait
//! covers all work of that epoch and of earlier ones, whichever thread queued it.
//!
//! A *mark* is an event that stands for the end of an epoch on one stream. Everything that the
//! program did not ask for goes through marks, because querying the stream itself would ruin a
//! capture that other code is just beginning.

use alloc::collections::VecDeque;

use super::{Guarded, Order, guarded};
use crate::fallible::{self, Shared};
use crate::owned::base::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use crate::owned::base::{
    ContextId, Device, Handle, Lock, Relaxed, ThreadNumber, capture_gate, capturing,
    has_stopped_device, optional, refuse_fork,
};
use crate::sys::driver::{self as sys, CUevent, CUstream};
use crate::{Result, driver};

/// A stretch of time. Later ones have greater numbers.
pub(crate) type Epoch = u64;

/// Earlier than all work, and so always finished.
pub(crate) const NEVER: Epoch = 0;

static EPOCH: AtomicU64 = AtomicU64::new(NEVER + 1);

#[inline]
pub(crate) fn current_epoch() -> Epoch {
    EPOCH.load(Ordering::Acquire)
}

/// Ends the current epoch, and returns it.
#[inline]
pub(crate) fn end_epoch() -> Epoch {
    EPOCH.fetch_add(1, Ordering::AcqRel)
}

/// How many other streams a timeline remembers having waited for. Forgetting one costs a wait.
const REMEMBERED: usize = 16;
/// A stream asks whether its marks can be used again each time it has this many more.
const MARKS_BETWEEN_QUERIES: usize = 16;

/// What a timeline follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamKind {
    /// A stream that this crate created.
    Created,
    /// A stream that other code created.
    Adopted,
    /// The legacy default stream.
    Legacy,
    /// The default stream of this thread.
    PerThread(ThreadNumber),
    /// A stream of one of our captures. Its marks are edges of a graph, and are never reached.
    Recording,
    /// No stream, but the life of a graph. It finishes all at once, when the graph is gone.
    GraphLife,
}

/// An event, and the last epoch that it covers.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) epoch: Epoch,
    pub(crate) event: Shared<Handle<sys::CUevent_st>>,
}

struct Marks {
    /// Oldest first. Those that are known to be reached stay, to be recorded again.
    list: VecDeque<Mark>,
    /// The raw stream may be gone.
    closed: bool,
}

/// What there is to wait for, to be after some epoch.
pub(crate) enum Cover {
    Finished,
    Mark(Mark),
    /// Other code is capturing the stream, so no mark can be recorded until that has ended.
    Captured,
    /// The stream was closed without a last mark. Only waiting for the whole device helps.
    Lost,
}

/// One stream's progress. It outlives the stream in the uses of whatever that stream used.
pub(crate) struct Timeline {
    id: u64,
    context: ContextId,
    raw: CUstream,
    kind: StreamKind,
    /// The last epoch in which this crate queued anything. It changes under the order's lock.
    used: AtomicU64,
    /// The last epoch that is known to have finished.
    finished: AtomicU64,
    /// A fault has ended all work, which therefore neither finished nor uses anything.
    stopped: AtomicBool,
    /// Other code can reach the stream, and so may queue work on it or capture it.
    exposed: AtomicBool,
    /// How many threads are queueing work. It changes under the order's lock.
    queuing: AtomicUsize,
    /// A poll has left its mark to a thread that is queueing.
    mark_requested: AtomicBool,
    /// The ids of other timelines, each with an epoch that this one's later work is after.
    followed: Guarded<[(u64, Epoch); REMEMBERED]>,
    marks: Lock<Marks>,
}

// SAFETY: a stream may be used from any thread, and `raw()` translates the one token that means
// something else there.
unsafe impl Send for Timeline {}
// SAFETY: the handle never changes, and every other field is `Sync`.
unsafe impl Sync for Timeline {}

impl Timeline {
    /// # Safety
    ///
    /// `raw` must stay a valid stream of the context until [`Self::seal`].
    pub(crate) unsafe fn new(context: ContextId, raw: CUstream, kind: StreamKind) -> Self {
        use StreamKind::*;
        static IDS: AtomicU64 = AtomicU64::new(1);
        Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            context,
            raw,
            kind,
            used: AtomicU64::new(NEVER),
            finished: AtomicU64::new(NEVER),
            stopped: AtomicBool::new(false),
            exposed: AtomicBool::new(matches!(kind, Adopted | Legacy | PerThread(_))),
            queuing: AtomicUsize::new(0),
            mark_requested: AtomicBool::new(false),
            followed: Guarded::new([(0, NEVER); REMEMBERED]),
            marks: Lock::new(Marks {
                list: VecDeque::new(),
                closed: kind == GraphLife,
            }),
        }
    }

    /// A number that no other timeline ever has. It is not zero.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn context(&self) -> ContextId {
        self.context
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.context.device()
    }

    pub(crate) fn kind(&self) -> StreamKind {
        self.kind
    }

    /// The handle for this thread. No thread can name another's default stream, but CUDA orders the
    /// legacy stream both before and after it.
    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        match self.kind {
            StreamKind::PerThread(thread) if !thread.is_current() => sys::CU_STREAM_LEGACY,
            _ => self.raw,
        }
    }

    /// Whether the handle's meaning depends on the current context.
    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        matches!(self.kind, StreamKind::Legacy | StreamKind::PerThread(_))
    }

    /// Whether the device runs this timeline's work, so that a wait for it ends.
    pub(crate) fn is_running(&self) -> bool {
        !matches!(self.kind, StreamKind::Recording | StreamKind::GraphLife)
    }

    /// Whether both wrap one raw stream. Both must be open, since the driver reuses handles.
    pub(crate) fn is_same_stream(&self, other: &Self) -> bool {
        self.raw == other.raw
            && self.device() == other.device()
            && (!self.is_default() || self.kind == other.kind)
    }

    /// Notes that other code can reach the stream from now on.
    #[inline]
    pub(crate) fn expose(&self) {
        if !self.is_exposed() && self.is_running() {
            self.exposed.store(true, Ordering::SeqCst);
        }
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::SeqCst)
    }

    /// The last epoch in which this crate queued anything on the stream.
    #[inline]
    pub(crate) fn last_used(&self) -> Epoch {
        self.used.load(Ordering::Acquire)
    }

    /// An epoch that covers all work on the stream so far, other code's included.
    #[inline]
    pub(crate) fn latest(&self) -> Epoch {
        if self.is_exposed() || !self.is_running() {
            return current_epoch();
        }
        self.last_used()
    }

    /// Notes that something has just been queued, and returns its epoch.
    #[inline]
    pub(crate) fn note_work(&self, _: &mut Order) -> Epoch {
        let epoch = current_epoch();
        self.used.store(epoch, Ordering::Release);
        epoch
    }

    /// Notes that one more thread is queueing work, or with -1 one fewer.
    #[inline]
    pub(crate) fn count_queuing(&self, _: &mut Order, change: isize) {
        let count = self.queuing.load(Ordering::Relaxed);
        (self.queuing).store(count.wrapping_add_signed(change), Ordering::Relaxed);
    }

    pub(crate) fn is_queuing(&self) -> bool {
        self.queuing.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub(crate) fn is_mark_requested(&self) -> bool {
        self.mark_requested.load(Ordering::Relaxed)
    }

    /// Notes that the device has finished all work up to and including `epoch`.
    pub(crate) fn note_finished(&self, epoch: Epoch) {
        self.finished.fetch_max(epoch, Ordering::AcqRel);
    }

    #[inline]
    pub(crate) fn is_finished(&self, epoch: Epoch) -> bool {
        epoch <= self.finished.load(Ordering::Acquire)
    }

    /// Whether the work of `epoch` is known to use nothing any more: it finished, or a fault ended it.
    #[inline]
    pub(crate) fn has_ended(&self, epoch: Epoch) -> bool {
        self.is_finished(epoch) || self.stopped.load(Ordering::Acquire)
    }

    /// Whether this timeline's later work is known to be after `epoch` of `other`.
    #[inline]
    pub(crate) fn is_after(&self, order: &Order, other: &Self, epoch: Epoch) -> bool {
        let (id, followed) = self.followed.read(order)[other.id as usize % REMEMBERED];
        self.id == other.id || other.is_finished(epoch) || (id == other.id && epoch <= followed)
    }

    /// Asks the driver, which fails on a dead device. The stream must be open, and a default
    /// stream's device must be current.
    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is open.
        match unsafe { driver::stream_is_capturing(self.raw()) } {
            Ok(status) => Ok(status != sys::CU_STREAM_CAPTURE_STATUS_NONE),
            // This is the legacy stream's answer while a stream that it is ordered with captures.
            Err(error) if error.code() == Some(sys::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT.0) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether other code is capturing the stream. It has the terms of [`Self::is_capturing`].
    #[inline]
    pub(crate) fn is_captured_by_others(&self) -> Result<bool> {
        Ok(self.is_exposed() && self.is_capturing()?)
    }

    /// [`Self::is_captured_by_others`] for a stream that may have been closed.
    pub(crate) fn is_open_and_captured(&self) -> Result<bool> {
        if !self.is_exposed() || self.context.was_reset() {
            return Ok(false);
        }
        let _current = self.device().enter()?;
        let marks = self.marks.lock();
        Ok(!marks.closed && self.is_capturing()?)
    }

    /// Records a user's event, and returns the last epoch that it covers. The stream must be open,
    /// and a default stream's device must be current.
    ///
    /// # Safety
    ///
    /// The event must be valid.
    #[inline]
    pub(crate) unsafe fn record(&self, event: CUevent) -> Result<Epoch> {
        // Under the lock, the epochs of a stream's events are in the stream's order.
        let (_marks, epoch) = (self.marks.lock(), end_epoch());
        // SAFETY: the stream is open, and the caller vouches for the event.
        unsafe { driver::event_record(event, self.raw()) }.map(|()| epoch)
    }

    /// An event to record: that of a mark which has been reached, or else a new one.
    fn spare_event(&self) -> Result<Shared<Handle<sys::CUevent_st>>> {
        if let Some(mark) = self.take_reached_mark(0) {
            return Ok(mark.event);
        }
        let marks = self.marks.lock();
        let count = marks.list.len();
        let is_due = count % MARKS_BETWEEN_QUERIES == 0 && self.is_running();
        let middle = marks.list.get(count / 2).filter(|_| is_due).cloned();
        drop(marks);
        if let Some(middle) = middle {
            self.query(&middle)?;
        }
        let create = || driver::event_create(sys::CU_EVENT_DISABLE_TIMING);
        // SAFETY: the event is new, and may be destroyed while it is pending.
        Shared::new(unsafe { Handle::create(self.device(), create, driver::event_destroy) }?)
    }

    /// The oldest mark, if it has been reached, nobody waits for it, and `keep` others are left.
    pub(crate) fn take_reached_mark(&self, keep: usize) -> Option<Mark> {
        let list = &mut self.marks.try_lock()?.list;
        let oldest = list.front().filter(|_| list.len() > keep)?;
        (self.has_ended(oldest.epoch) && Shared::is_unique(&oldest.event)).then_some(())?;
        list.pop_front()
    }

    /// Records a mark behind all work so far.
    pub(crate) fn mark(&self) -> Result<Cover> {
        let _current = self.device().enter()?;
        let event = self.spare_event()?;
        // Declared last, so that the lock is released before anything above is dropped.
        let mut marks = self.marks.lock();
        if marks.closed {
            return Ok(marks.list.back().cloned().map_or(Cover::Lost, Cover::Mark));
        }
        fallible::reserved(marks.list.try_reserve(1))?;
        if self.is_captured_by_others()? {
            return Ok(Cover::Captured);
        }
        self.mark_requested.store(false, Ordering::Relaxed);
        let epoch = end_epoch();
        // SAFETY: the stream is open, and the event is of its context.
        unsafe { driver::event_record(event.raw(), self.raw()) }?;
        // If a capture has begun meanwhile, the record did it no harm, but a query would.
        if self.is_captured_by_others()? {
            return Ok(Cover::Captured);
        }
        let mark = Mark { epoch, event };
        marks.list.push_back(mark.clone());
        Ok(Cover::Mark(mark))
    }

    /// Finds the earliest mark that covers `epoch`, or records one.
    fn cover(&self, epoch: Epoch) -> Result<Cover> {
        refuse_fork()?;
        if self.is_finished(epoch) || self.was_reset() {
            return Ok(Cover::Finished);
        }
        let marks = self.marks.lock();
        let earliest = marks.list.partition_point(|mark| mark.epoch < epoch);
        if let Some(mark) = marks.list.get(earliest) {
            return Ok(Cover::Mark(mark.clone()));
        }
        drop(marks);
        Ok(match self.mark()? {
            // Another thread may have learnt more, and taken the marks away, since the check above.
            _ if self.is_finished(epoch) => Cover::Finished,
            Cover::Mark(mark) if mark.epoch < epoch => Cover::Lost,
            cover => cover,
        })
    }

    /// A reset ends all work, and takes the stream and its events with it.
    fn was_reset(&self) -> bool {
        let was_reset = self.context.was_reset();
        if was_reset {
            self.seal();
            self.note_finished(Epoch::MAX);
        }
        was_reset
    }

    /// Makes a driver call on a mark's event, and learns from its failure.
    fn on_mark<T>(&self, mark: &Mark, call: impl FnOnce(CUevent) -> Result<T>) -> Result<T> {
        let result = call(mark.event.raw());
        // The event is invalid if other code began and ended a whole capture around its record.
        if result
            .as_ref()
            .is_err_and(|it| it.code() == Some(sys::CUDA_ERROR_INVALID_VALUE.0))
        {
            let mut marks = self.marks.lock();
            marks
                .list
                .retain(|it| !Shared::same(&it.event, &mark.event));
        }
        result
    }

    /// Whether a mark of this timeline has been reached. It never blocks.
    pub(crate) fn query(&self, mark: &Mark) -> Result<bool> {
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the mark keeps its event alive.
        let is_reached = self.on_mark(mark, |event| unsafe { driver::event_query(event) })?;
        if is_reached {
            self.note_finished(mark.epoch);
        }
        Ok(is_reached)
    }

    /// Blocks until a mark of this timeline has been reached.
    pub(crate) fn wait_for_mark(&self, mark: &Mark) -> Result<()> {
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the mark keeps its event alive.
        self.on_mark(mark, |event| unsafe { driver::event_synchronize(event) })?;
        self.note_finished(mark.epoch);
        Ok(())
    }

    /// Blocks until `epoch` has finished.
    pub(crate) fn wait(&self, epoch: Epoch) -> Result<()> {
        match self.cover(epoch)? {
            Cover::Finished => Ok(()),
            Cover::Mark(mark) => self.wait_for_mark(&mark),
            Cover::Captured => Err(capturing(
                &"earlier work is on a stream that other code is capturing: end that capture first",
            )),
            Cover::Lost => wait_for_device(self.device()).map(|ended| self.note_finished(ended)),
        }
    }

    /// Waits for `epoch` to [end](Self::has_ended), unless a capture or a lost stream is in the way.
    pub(crate) fn wait_until_ended(&self, epoch: Epoch) -> Result<()> {
        if self.has_ended(epoch) || !self.is_running() {
            return Ok(());
        }
        self.noticing_fault(self.cover(epoch).and_then(|cover| match cover {
            Cover::Mark(mark) => self.wait_for_mark(&mark),
            _ => Ok(()),
        }))
    }

    fn noticing_fault(&self, result: Result<()>) -> Result<()> {
        if result.is_err_and(has_stopped_device) {
            self.stopped.store(true, Ordering::Release);
        }
        result
    }

    /// Whether `epoch` has [ended](Self::has_ended). It never blocks, and an error goes to the hook.
    pub(crate) fn poll(&self, epoch: Epoch) -> bool {
        if !self.has_ended(epoch) && self.is_running() && !self.was_reset() {
            optional(self.noticing_fault(self.ask(epoch)));
        }
        self.has_ended(epoch)
    }

    /// Asks about the mark that covers `epoch`. It records one only when all earlier marks have been
    /// reached, so that polling a busy stream does not pile them up.
    fn ask(&self, epoch: Epoch) -> Result<()> {
        let Some(marks) = self.marks.try_lock() else {
            return Ok(());
        };
        let earliest = marks.list.partition_point(|mark| mark.epoch < epoch);
        let nearest = marks.list.get(earliest).or(marks.list.back());
        let nearest = nearest.filter(|it| !self.is_finished(it.epoch)).cloned();
        let is_closed = marks.closed;
        drop(marks);
        let is_passed = nearest.map_or(Ok(true), |mark| self.query(&mark))?;
        if !is_passed || is_closed || self.is_finished(epoch) {
            return Ok(());
        }
        // While a launch waits for room in a full queue, every other call on its stream waits too.
        if self.is_queuing() {
            self.mark_requested.store(true, Ordering::Relaxed);
        } else if let Cover::Mark(mark) = self.mark()? {
            self.query(&mark)?;
        }
        Ok(())
    }

    /// Orders this stream's later work after `epoch` of `other`, without blocking. Returns false if
    /// that cannot be done now. This stream must be open, and its device current.
    pub(crate) fn try_follow(&self, other: &Self, epoch: Epoch) -> Result<bool> {
        let covered = if other.is_finished(epoch) {
            return Ok(true);
        } else if self.is_same_stream(other) && !other.marks.lock().closed {
            epoch
        } else if self.is_captured_by_others()? {
            // A capture may not depend on an event from outside it.
            return Ok(false);
        } else {
            match other.cover(epoch)? {
                Cover::Finished => return Ok(true),
                Cover::Captured | Cover::Lost => return Ok(false),
                Cover::Mark(mark) => other.on_mark(&mark, |event| {
                    // SAFETY: this stream is open, and the mark keeps its event alive.
                    unsafe {
                        driver::stream_wait_event(self.raw(), event, sys::CU_EVENT_WAIT_DEFAULT)
                    }
                    .map(|()| mark.epoch)
                })?,
            }
        };
        let mut order = guarded::lock();
        self.note_work(&mut order);
        self.followed.write(&mut order)[other.id as usize % REMEMBERED] = (other.id, covered);
        Ok(true)
    }

    /// [`Self::try_follow`], with the host waiting where the stream cannot.
    pub(crate) fn follow(&self, other: &Self, epoch: Epoch) -> Result<()> {
        if self.try_follow(other, epoch)? {
            return Ok(());
        }
        other.wait(epoch)
    }

    /// Leaves a last mark, so that the stream's work can be waited for once it is sealed.
    pub(crate) fn mark_end(&self) {
        let epoch = self.latest();
        self.used.store(epoch, Ordering::Release);
        if !self.is_running() {
            return self.note_finished(Epoch::MAX);
        }
        if optional(self.noticing_fault(self.cover(epoch).map(drop))).is_some() {
            self.poll(epoch);
        } else if !self.has_ended(epoch) {
            // Without a mark, this is the last chance to learn that the work has finished.
            optional(self.device().enter_relaxed().and_then(|_entered| {
                if !self.is_captured_by_others()? {
                    self.synchronize()?;
                }
                Ok(())
            }));
        }
    }

    /// Waits for the stream itself, which must be open and not capturing. The thread must be
    /// relaxed, and a default stream's device must be current.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let epoch = end_epoch();
        // SAFETY: the stream is open.
        unsafe { driver::stream_synchronize(self.raw()) }?;
        // A per-thread stream's wait ignores what other threads sent to the legacy stream instead.
        if self.raw() == sys::CU_STREAM_PER_THREAD {
            return self.wait(epoch);
        }
        self.note_finished(epoch);
        Ok(())
    }

    /// Never touches the raw stream again.
    pub(crate) fn seal(&self) {
        self.marks.lock().closed = true;
        self.exposed.store(false, Ordering::SeqCst);
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.marks.try_lock().is_some_and(|marks| marks.closed)
    }

    /// Whether the stream is gone and all of its work has ended, so that nothing more can happen.
    pub(crate) fn is_spent(&self) -> bool {
        // The last epoch is read second, since it can change until the timeline is sealed.
        self.is_sealed()
            && self.has_ended(match self.kind {
                StreamKind::GraphLife => Epoch::MAX,
                _ => self.last_used(),
            })
    }

    /// Whether only a wait for the whole device could tell that the stream's work has finished.
    pub(crate) fn is_lost(&self) -> bool {
        self.marks.try_lock().is_some_and(|marks| {
            let last = self.last_used();
            marks.closed
                && !self.has_ended(last)
                && marks.list.back().is_none_or(|it| it.epoch < last)
        })
    }

    /// Destroys the events of a [spent](Self::is_spent) timeline. After this, dropping the timeline
    /// calls nothing, and so is safe under a lock.
    pub(crate) fn discard_marks(&self) {
        if !self.stopped.load(Ordering::Acquire) {
            self.note_finished(Epoch::MAX);
        }
        let _marks = core::mem::take(&mut self.marks.lock().list);
    }
}

/// Waits for all work on a device, and returns the last epoch that this covers.
///
/// Captures are held up only while the event is recorded, and not for the whole wait.
pub(crate) fn wait_for_device(device: Device) -> Result<Epoch> {
    let _entered = device.enter_relaxed()?;
    let create = || driver::event_create(sys::CU_EVENT_DISABLE_TIMING);
    // SAFETY: the event is new, is of this context, and may be destroyed while it is pending.
    unsafe {
        let event = Handle::create(device, create, driver::event_destroy)?;
        let (pass, epoch) = (capture_gate::begin_device_wait()?, end_epoch());
        driver::ctx_record_event(device.context()?, event.raw())?;
        drop(pass);
        driver::event_synchronize(event.raw()).map(|()| epoch)
    }
}

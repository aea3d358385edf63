//! How the host or another stream waits for a timeline.
//!
//! A *mark* is an event that stands for the end of an epoch on one stream. Everything that the
//! program did not ask for goes through marks, because querying the stream itself would ruin a
//! capture that other code is just beginning.

use super::{Epoch, REMEMBERED, Timeline, end_epoch};
use crate::fallible::{self, Shared};
use crate::owned::base::atomic::Ordering;
use crate::owned::base::{
    Device, Handle, Relaxed, capture_gate, capturing, check_thread, has_stopped_device, optional,
};
use crate::owned::order::{guarded, release};
use crate::sys::driver::{self as sys, CUevent};
use crate::{Error, Result, driver};

/// A stream asks whether its marks can be used again each time it has this many more.
const MARKS_BETWEEN_QUERIES: usize = 16;

/// An event, and the last epoch that it covers.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) epoch: Epoch,
    pub(crate) event: Shared<Handle<sys::CUevent_st>>,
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

/// Whether an error means that other code began and ended a whole capture around a mark's record. The
/// mark then stands for nothing, and the next poll records another.
fn is_void(error: Error) -> bool {
    error.code() == Some(sys::CUDA_ERROR_INVALID_VALUE.0)
}

impl Timeline {
    /// Records a user's event, and returns the last epoch that it covers. Outside a submission it does nothing
    /// if one of our captures has the stream or is about to. The stream must be open, and a default stream's
    /// device must be current.
    ///
    /// # Safety
    ///
    /// The event must be valid.
    #[inline]
    pub(crate) unsafe fn record(
        &self,
        event: CUevent,
        is_submitted: bool,
    ) -> Result<Option<Epoch>> {
        // Under the lock, the epochs of a stream's events are in the stream's order. A capture takes the
        // lock too, after it has taken the stream and before it begins.
        let _marks = self.marks.lock();
        if !is_submitted && self.is_taken() {
            return Ok(None);
        }
        let epoch = end_epoch();
        // SAFETY: the stream is open, and the caller vouches for the event.
        unsafe { driver::event_record(event, self.raw()) }.map(|()| Some(epoch))
    }

    /// An event to record: that of a mark which has been reached, or else a new one.
    fn spare_event(&self) -> Result<Shared<Handle<sys::CUevent_st>>> {
        let reached = self.take_reached_mark(0);
        if let Some(mark) = reached.filter(|it| Shared::is_unique(&it.event)) {
            return Ok(mark.event);
        }
        let marks = self.marks.lock();
        let count = marks.len();
        let is_due = count % MARKS_BETWEEN_QUERIES == 0 && self.is_running();
        let middle = marks.get(count / 2).filter(|_| is_due).cloned();
        drop(marks);
        if let Some(middle) = middle {
            self.query(&middle)?;
        }
        let create = || driver::event_create(sys::CU_EVENT_DISABLE_TIMING);
        // SAFETY: the event is new, and may be destroyed while it is pending.
        Shared::new(unsafe { Handle::create(self.device(), create, driver::event_destroy) }?)
    }

    /// The oldest mark, if it has been reached and `keep` others are left.
    pub(crate) fn take_reached_mark(&self, keep: usize) -> Option<Mark> {
        let mut list = self.marks.try_lock()?;
        let keep = keep.max(usize::from(self.is_suspended()));
        let oldest = list.front().filter(|_| list.len() > keep)?;
        self.has_ended(oldest.epoch).then_some(())?;
        list.pop_front()
    }

    /// Records a mark behind all work so far.
    pub(crate) fn mark(&self) -> Result<Cover> {
        let _current = self.device().enter()?;
        let event = self.spare_event()?;
        // Declared last, so that the lock is released before anything above is dropped.
        let mut marks = self.marks.lock();
        if self.is_sealed() {
            return Ok(marks.back().cloned().map_or(Cover::Lost, Cover::Mark));
        }
        if let Some(last) = marks.back_mut().filter(|_| self.is_suspended()) {
            // Nothing has been queued since that mark, so it covers all time up to now.
            last.epoch = end_epoch();
            return Ok(Cover::Mark(last.clone()));
        }
        fallible::reserved(marks.try_reserve(1))?;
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
        marks.push_back(mark.clone());
        Ok(Cover::Mark(mark))
    }

    /// Finds the earliest mark that covers `epoch`, or records one.
    fn cover(&self, epoch: Epoch) -> Result<Cover> {
        check_thread()?;
        if self.is_finished(epoch) || self.was_reset() {
            return Ok(Cover::Finished);
        }
        let marks = self.marks.lock();
        let earliest = marks.partition_point(|mark| mark.epoch < epoch);
        if let Some(mark) = marks.get(earliest) {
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
        if result.as_ref().is_err_and(|error| is_void(*error)) {
            let mut marks = self.marks.lock();
            marks.retain(|it| !Shared::same(&it.event, &mark.event));
        }
        result
    }

    /// Whether a mark of this timeline has been reached. It never blocks.
    pub(crate) fn query(&self, mark: &Mark) -> Result<bool> {
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the mark keeps its event alive.
        let is_reached = self.on_mark(mark, |event| unsafe { driver::event_query(event) })?;
        if is_reached && self.has_frees() {
            // This returns at once, and tells the pools.
            self.wait_for_mark(mark)?;
        } else if is_reached {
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
            Cover::Lost => {
                release::refuse_known_captures(self.device())?;
                wait_for_device(self.device()).map(|ended| self.note_finished(ended))
            }
        }
    }

    /// Waits for `epoch` to [end](Self::has_ended), unless a capture or a lost stream is in the way.
    pub(crate) fn wait_until_ended(&self, epoch: Epoch) -> Result<()> {
        if self.has_ended(epoch) || !self.is_running() || self.is_lost() {
            return Ok(());
        }
        self.noticing_fault(self.cover(epoch).and_then(|cover| match cover {
            Cover::Mark(mark) => self.wait_for_mark(&mark),
            _ => Ok(()),
        }))
    }

    /// Whether [`Self::wait_until_ended`] would block.
    pub(crate) fn would_block(&self, epoch: Epoch) -> Result<bool> {
        if self.has_ended(epoch) || !self.is_running() || self.is_lost() {
            return Ok(false);
        }
        match self.cover(epoch)? {
            Cover::Mark(mark) => Ok(!self.query(&mark)?),
            _ => Ok(false),
        }
    }

    fn noticing_fault(&self, result: Result<()>) -> Result<()> {
        if result.is_err_and(has_stopped_device) {
            self.stopped.store(true, Ordering::Release);
        }
        result
    }

    /// Whether `epoch` has [ended](Self::has_ended). It waits for no work, and an error goes to the hook.
    pub(crate) fn poll(&self, epoch: Epoch) -> bool {
        self.check(epoch, true)
    }

    /// [`Self::poll`] for a call that has nothing to do with this stream. It records no mark where
    /// other code may have filled the queue, since that would block.
    pub(crate) fn peek(&self, epoch: Epoch) -> bool {
        self.check(epoch, !self.is_exposed())
    }

    fn check(&self, epoch: Epoch, may_record: bool) -> bool {
        if !self.has_ended(epoch) && self.is_running() && !self.is_lost() && !self.was_reset() {
            let asked = self.ask(epoch, may_record);
            if !asked.is_err_and(is_void) {
                optional(self.noticing_fault(asked));
            }
        }
        self.has_ended(epoch)
    }

    /// Asks about the mark that covers `epoch`. It records one only when all earlier marks have been
    /// reached, so that polling a busy stream does not pile them up.
    fn ask(&self, epoch: Epoch, may_record: bool) -> Result<()> {
        let Some(marks) = self.marks.try_lock() else {
            return Ok(());
        };
        let earliest = marks.partition_point(|mark| mark.epoch < epoch);
        let nearest = marks.get(earliest).or(marks.back());
        let nearest = nearest.filter(|it| !self.is_finished(it.epoch)).cloned();
        let is_closed = self.is_sealed();
        drop(marks);
        let is_passed = nearest.map_or(Ok(true), |mark| self.query(&mark))?;
        if !is_passed || is_closed || self.is_finished(epoch) {
            return Ok(());
        }
        // While a launch waits for room in a full queue, every other call on its stream waits too.
        if self.is_queuing() || !may_record {
            self.mark_requested.store(true, Ordering::Relaxed);
        } else if let Cover::Mark(mark) = self.mark()? {
            self.query(&mark)?;
        }
        Ok(())
    }

    /// Orders this stream's later work after `epoch` of `other`, without blocking. Returns false if
    /// that cannot be done now. This stream must be open, and its device current.
    pub(crate) fn try_follow(&self, other: &Self, epoch: Epoch) -> Result<bool> {
        if other.is_finished(epoch) {
            return Ok(true);
        }
        let Some(_hold) = self.hold() else {
            return Ok(false);
        };
        let covered = if self.is_same_stream(other) && !other.is_sealed() {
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
        let Some(_hold) = self.hold() else {
            return self.wait(epoch);
        };
        // SAFETY: the stream is open.
        unsafe { driver::stream_synchronize(self.raw()) }?;
        // A per-thread stream's wait ignores what other threads sent to the legacy stream instead.
        if self.raw() == sys::CU_STREAM_PER_THREAD {
            return self.wait(epoch);
        }
        self.note_finished(epoch);
        Ok(())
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

//! How far a stream has got.
//!
//! One counter divides the process's time into epochs. Work belongs to the epoch that is current
//! *after* it was queued, and whoever waits ends the epoch *before* calling the driver. So a wait
//! covers all work of that epoch and of earlier ones, whichever thread queued it.

mod marks;
mod suspension;

pub(crate) use self::{marks::*, suspension::*};

use alloc::collections::VecDeque;

use super::{Guarded, Order};
use crate::owned::base::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use crate::owned::base::{ContextId, Device, Lock, ThreadNumber};
use crate::sys::driver::{self as sys, CUstream};
use crate::{Result, driver, fallible::Shared};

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

/// One stream's progress. It outlives the stream in the uses of whatever that stream used.
pub(crate) struct Timeline {
    id: u64,
    context: ContextId,
    raw: CUstream,
    kind: StreamKind,
    /// For the life of a graph, the branch whose temporaries are freed on it.
    pub(crate) branch: Option<Shared<Timeline>>,
    /// The last epoch in which this crate queued anything. It changes under the order's lock.
    used: AtomicU64,
    /// The last epoch that is known to have finished.
    finished: AtomicU64,
    /// A fault has ended all work, which therefore neither finished nor uses anything.
    stopped: AtomicBool,
    /// Other code can reach the stream, and so may queue work on it or capture it.
    exposed: AtomicBool,
    /// Memory has been freed in this stream's order. A pool gives such memory back only once the host has
    /// waited for the stream or for one of its events. A query does not count, nor does a context's event.
    has_frees: AtomicBool,
    /// How many threads are queueing work. It changes under the order's lock.
    queuing: AtomicUsize,
    /// A poll has left its mark to a thread that is queueing.
    mark_requested: AtomicBool,
    /// The ids of other timelines, each with an epoch that this one's later work is after.
    followed: Guarded<[(u64, Epoch); REMEMBERED]>,
    /// The raw stream may be gone. It changes under the lock of the marks.
    sealed: AtomicBool,
    /// One of our captures is recording on the raw stream. It changes under the lock of the marks.
    suspended: AtomicBool,
    /// The number of [`Hold`]s, and one bit for whether a capture has the stream.
    holds: AtomicUsize,
    /// Oldest first. Those that are known to be reached stay, to be recorded again.
    marks: Lock<VecDeque<Mark>>,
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
            branch: None,
            used: AtomicU64::new(NEVER),
            finished: AtomicU64::new(NEVER),
            stopped: AtomicBool::new(false),
            exposed: AtomicBool::new(matches!(kind, Adopted | Legacy | PerThread(_))),
            has_frees: AtomicBool::new(false),
            queuing: AtomicUsize::new(0),
            mark_requested: AtomicBool::new(false),
            followed: Guarded::new([(0, NEVER); REMEMBERED]),
            sealed: AtomicBool::new(kind == GraphLife),
            suspended: AtomicBool::new(false),
            holds: AtomicUsize::new(0),
            marks: Lock::new(VecDeque::new()),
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
        self.raw == sys::CU_STREAM_LEGACY || self.raw == sys::CU_STREAM_PER_THREAD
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

    pub(crate) fn note_free(&self) {
        self.has_frees.store(true, Ordering::SeqCst);
    }

    pub(crate) fn has_frees(&self) -> bool {
        self.has_frees.load(Ordering::SeqCst)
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
        self.id == other.id
            || other.is_finished(epoch)
            || epoch <= self.followed_epoch(order, other)
    }

    /// The last epoch of `other` that this timeline's later work is known to be after.
    pub(crate) fn followed_epoch(&self, order: &Order, other: &Self) -> Epoch {
        let (id, followed) = self.followed.read(order)[other.id as usize % REMEMBERED];
        if id == other.id { followed } else { NEVER }
    }

    /// Notes that this new timeline, which follows all of `parent`, is also after whatever that is.
    pub(crate) fn inherit_order(&self, order: &mut Order, parent: &Self) {
        let theirs = *parent.followed.read(order);
        for (own, theirs) in self
            .followed
            .write(order)
            .iter_mut()
            .zip(theirs)
            .filter(|it| it.0.0 == 0)
        {
            *own = theirs;
        }
    }

    /// Whether this timeline's work would be recorded, which it never is by a capture that suspends
    /// it. It fails on a dead device. The stream must be open, and a default stream's device must be current.
    #[inline(always)]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        Ok(self.is_raw_capturing()? && self.is_capturing_under_hold()?)
    }

    #[cold]
    fn is_capturing_under_hold(&self) -> Result<bool> {
        self.hold()
            .map_or(Ok(false), |_hold| self.is_raw_capturing())
    }

    #[inline(always)]
    fn is_raw_capturing(&self) -> Result<bool> {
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
        let _marks = self.marks.lock();
        Ok(!self.is_sealed() && self.is_capturing()?)
    }

    /// Never touches the raw stream again.
    pub(crate) fn seal(&self) {
        let _marks = self.marks.lock();
        self.sealed.store(true, Ordering::Release);
        self.exposed.store(false, Ordering::SeqCst);
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.sealed.load(Ordering::Acquire)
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
            self.is_sealed()
                && !self.has_ended(last)
                && marks.back().is_none_or(|it| it.epoch < last)
        })
    }

    /// Destroys the events of a [spent](Self::is_spent) timeline. After this, dropping the timeline
    /// calls nothing, and so is safe under a lock.
    pub(crate) fn discard_marks(&self) {
        if !self.stopped.load(Ordering::Acquire) {
            self.note_finished(Epoch::MAX);
        }
        let _marks = core::mem::take(&mut *self.marks.lock());
    }
}

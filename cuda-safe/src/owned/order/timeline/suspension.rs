//! Lending a timeline's raw stream to one of our captures.
//!
//! While the stream records, nothing real may be queued on it, and a query would ruin the capture. So
//! the timeline is *suspended*: it leaves a last mark, which answers every question about its work until
//! it resumes. Other threads' submissions wait at their claims, through any wrapper of the stream. Any other call that needs the raw stream
//! *holds* it first, and does without if that fails.

use alloc::vec::Vec;

use super::{Cover, StreamKind, Timeline};
use crate::Result;
use crate::fallible::{self, Shared};
use crate::owned::base::atomic::Ordering::SeqCst;
use crate::owned::base::{Backoff, ThreadId, capturing, is_forked};
use crate::owned::order::{Guarded, Order, claims, guarded};

/// The bit of a timeline's `holds` which says that a capture has the stream, or is waiting for it.
const TAKEN: usize = 1 << (usize::BITS - 1);

/// Whether one of our captures has a timeline's stream.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Capturer {
    None,
    /// One is waiting for the submissions in progress, so only those may still add to them.
    Waiting,
    Recording(ThreadId),
}

/// The timelines that are suspended, or about to be.
static CAPTURED: Guarded<Vec<(Shared<Timeline>, Capturer)>> = Guarded::new(Vec::new());

/// While this lives, none of our captures begins on the stream.
pub(crate) struct Hold<'a>(&'a Timeline);

/// While this lives, the timeline leaves its raw stream alone.
pub(crate) struct Suspension(Shared<Timeline>);

impl Timeline {
    /// Never waits, and fails if a capture has the stream or is about to.
    #[inline]
    pub(crate) fn hold(&self) -> Option<Hold<'_>> {
        let (before, hold) = (self.holds.fetch_add(1, SeqCst), Hold(self));
        (before & TAKEN == 0).then_some(hold)
    }

    /// Whether a capture has the stream or is about to.
    #[inline]
    pub(super) fn is_taken(&self) -> bool {
        self.holds.load(SeqCst) & TAKEN != 0
    }

    #[inline]
    pub(crate) fn capturer(&self, order: &Order) -> Capturer {
        let captured = CAPTURED
            .read(order)
            .iter()
            .find(|it| self.would_disturb(&it.0));
        captured.map_or(Capturer::None, |it| it.1)
    }

    /// Whether work on this timeline would go into a capture of `other`, or ruin it. Work on the legacy
    /// stream does that unless `other` is non-blocking, as this crate's own streams are.
    #[inline(never)]
    pub(crate) fn would_disturb(&self, other: &Self) -> bool {
        let may_block = other.kind != StreamKind::Created && self.device() == other.device();
        self.is_running()
            && (self.is_same_stream(other) || (self.kind == StreamKind::Legacy && may_block))
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.suspended.load(SeqCst)
    }
}

impl Drop for Hold<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, SeqCst);
    }
}

impl Suspension {
    /// Waits until no other thread is using the stream, which must be open and have its device current.
    pub(crate) fn begin(timeline: &Shared<Timeline>) -> Result<Self> {
        let is_foreign = || capturing(&"other code is capturing this stream");
        // Work that waited for the last capture goes before this one.
        let mut order =
            claims::wait_for_stream(guarded::lock(), timeline, |order, has_waited_long| {
                timeline.capturer(order) == Capturer::None
                    && (has_waited_long || !claims::is_any_on(order, timeline, false))
            })?;
        fallible::push(
            CAPTURED.write(&mut order),
            (timeline.clone(), Capturer::Waiting),
        )?;
        timeline.holds.fetch_add(TAKEN, SeqCst);
        drop(order);
        let suspension = Self(timeline.clone());
        let mut order = claims::wait_for_stream(guarded::lock(), timeline, |order, _| {
            timeline.holds.load(SeqCst) == TAKEN && !claims::is_any_on(order, timeline, true)
        })?;
        for captured in CAPTURED
            .write(&mut order)
            .iter_mut()
            .filter(|it| Shared::same(&it.0, timeline))
        {
            captured.1 = Capturer::Recording(ThreadId::current());
        }
        drop(order);
        if timeline.is_exposed() && timeline.is_raw_capturing()? {
            return Err(is_foreign());
        }
        let mut backoff = Backoff::default();
        loop {
            let Cover::Mark(_) = timeline.mark()? else {
                return Err(is_foreign());
            };
            // Another thread may have found the mark reached, and taken it away.
            let marks = timeline.marks.lock();
            if !marks.is_empty() {
                timeline.suspended.store(true, SeqCst);
                return Ok(suspension);
            }
            drop(marks);
            backoff.pause();
        }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        if is_forked() {
            return;
        }
        let marks = self.0.marks.lock();
        self.0.suspended.store(false, SeqCst);
        drop(marks);
        let mut order = guarded::lock();
        CAPTURED
            .write(&mut order)
            .retain(|it| !Shared::same(&it.0, &self.0));
        self.0.holds.fetch_sub(TAKEN, SeqCst);
    }
}

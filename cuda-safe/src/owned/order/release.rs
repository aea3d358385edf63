//! Releasing what was dropped: at once if the device allows, and otherwise at a later wait or
//! allocation. What cannot be shown to be unused is leaked.

use alloc::{boxed::Box, collections::VecDeque};
use core::{
    mem::ManuallyDrop,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::{
    history::{Use, Uses},
    timeline::Timeline,
};
use crate::{
    Error, Kind, Result,
    fallible::{self, Shared},
    owned::{
        Device,
        context::{Cleanup, is_forked},
        lock::Lock,
        memory::{resource::Allocation, shelf::Shelved},
        or_report,
    },
    report,
};

/// What there is to release.
pub(crate) enum Owner {
    Nobody,
    /// Device memory, which goes back to its resource in stream order if that allows.
    Memory(Allocation),
    /// A stream's kept blocks, which are like a value but need no box.
    Shelved(#[expect(dead_code, reason = "it is held for its `Drop`")] Shelved),
    /// Anything else, which is dropped when the work that used it has finished.
    Value(#[expect(dead_code, reason = "it is held for its `Drop`")] Box<dyn Send + Sync>),
}

/// A dropped thing, with the work that may still be using it. Dropping this leaks the thing.
pub(crate) struct Remains {
    device: Device,
    uses: Uses,
    owner: ManuallyDrop<Owner>,
    failed_before: bool,
}

static WAITING: Lock<VecDeque<Remains>> = Lock::new(VecDeque::new());
/// The length of `WAITING`, which is nearly always zero and is read at every wait.
static WAITING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether the call met a fault itself, which stops all work on its device. An error is sticky also
/// when its code says nothing and some other device is dead.
pub(crate) fn is_stopped_by(error: Error) -> bool {
    error.is_sticky() && error.fault() == error.code()
}

/// Nothing on a device that has stopped is still using anything.
fn or_stopped(result: Result<bool>) -> Result<bool> {
    match result {
        Err(error) if is_stopped_by(error) => {
            report(error);
            Ok(true)
        }
        result => result,
    }
}

impl Remains {
    pub(crate) fn new(device: Device, uses: Uses, owner: Owner) -> Self {
        Self {
            device,
            uses,
            owner: ManuallyDrop::new(owner),
            failed_before: false,
        }
    }

    /// Something to release after all work that is on `timeline` so far.
    pub(crate) fn after(timeline: Shared<Timeline>, owner: Owner) -> Self {
        Self::new(timeline.device(), Uses::starting_with(timeline), owner)
    }

    /// Releases the thing now or later. It blocks only if the host has no memory left for later.
    pub(crate) fn release(mut self) {
        match &mut *self.owner {
            Owner::Nobody => return,
            Owner::Memory(allocation) => allocation.note_drop(),
            Owner::Shelved(_) | Owner::Value(_) => {}
        }
        self.attempt(false);
    }

    fn attempt(mut self, block: bool) {
        #[cfg(feature = "std")]
        let putting_aside = crate::owned::future::PuttingAside::begin();
        match self.try_release(block) {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => {
                report(error);
                if self.failed_before {
                    return;
                }
                // A device that cannot be selected now may well be later.
                self.failed_before = error.kind() != Kind::CannotSelectDevice;
            }
        }
        let mut waiting = WAITING.lock();
        if waiting.try_reserve(1).is_ok() {
            waiting.push_back(self);
            WAITING_COUNT.store(waiting.len(), Ordering::SeqCst);
            #[cfg(feature = "std")]
            putting_aside.end();
            return;
        }
        drop(waiting);
        if or_report(self.try_release(true)) == Some(false) {
            report(fallible::host_out_of_memory());
        }
    }

    /// Returns whether the owner is gone. It must not be called again if so.
    fn try_release(&mut self, block: bool) -> Result<bool> {
        let mut cleanup = None;
        let ready = match &*self.owner {
            Owner::Memory(allocation) => match Cleanup::enter(self.device) {
                Some(entered) => self.is_freeable(allocation, cleanup.insert(entered), block)?,
                None => false,
            },
            _ => self.all_uses(|entry| has_finished(&entry.timeline, entry.used, block))?,
        };
        if ready {
            // SAFETY: callers do not use `self.owner` after this returns true.
            if let Owner::Memory(allocation) = unsafe { ManuallyDrop::take(&mut self.owner) } {
                // SAFETY: `is_freeable` has put every use before the free.
                or_report(unsafe { allocation.free() });
            }
        }
        Ok(ready)
    }

    fn is_freeable(&self, allocation: &Allocation, cleanup: &Cleanup, block: bool) -> Result<bool> {
        let home = allocation.stream.timeline();
        if !allocation.is_stream_ordered() {
            return Ok(
                or_stopped(has_finished(home, allocation.dropped_in, block))?
                    && self.all_uses(|entry| has_finished(&entry.timeline, entry.used, block))?,
            );
        }
        if home.is_default() && !cleanup.is_selected() {
            return Ok(false);
        }
        // A free on a capturing stream would fail, or become part of the graph.
        Ok(
            or_stopped(home.is_captured_by_others().map(|capturing| !capturing))?
                && self.all_uses(|entry| match home.try_follow(&entry.timeline, entry.used) {
                    Ok(Some(_)) => Ok(true),
                    // Either stream may be the dead one, and only the other's death ends its work.
                    Err(error) if !error.is_sticky() => Err(error),
                    _ => has_finished(&entry.timeline, entry.used, block),
                })?,
        )
    }

    fn all_uses(&self, is_over: impl Fn(&Use) -> Result<bool>) -> Result<bool> {
        for entry in self.uses.iter() {
            if !or_stopped(is_over(entry))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn has_finished(timeline: &Timeline, epoch: u64, block: bool) -> Result<bool> {
    if !block {
        return timeline.poll(epoch);
    }
    match timeline.wait(epoch) {
        Err(error) if error.kind() == Kind::Capturing => Ok(false),
        result => result.map(|()| true),
    }
}

/// Gives up to `limit` waiting things another try, outside the lock: their drops run users' code.
#[inline(never)]
fn retry(limit: usize, block_for: Option<Device>) {
    for _ in 0..WAITING_COUNT.load(Ordering::Relaxed).min(limit) {
        if is_forked() {
            return;
        }
        let mut waiting = WAITING.lock();
        let Some(remains) = waiting.pop_front() else {
            return;
        };
        WAITING_COUNT.store(waiting.len(), Ordering::Relaxed);
        drop(waiting);
        let block = block_for == Some(remains.device);
        remains.attempt(block);
    }
}

/// Releases everything whose work has finished. The driver's frees may block.
#[inline]
pub(crate) fn collect() {
    if WAITING_COUNT.load(Ordering::Relaxed) > 0 {
        retry(usize::MAX, None);
    }
}

/// Whether [`collect`] has anything to look at.
#[cfg(feature = "std")]
pub(crate) fn is_anything_waiting() -> bool {
    WAITING_COUNT.load(Ordering::SeqCst) > 0
}

/// A bounded share of [`collect`], which is enough to keep up with one drop for each call.
#[inline]
pub(crate) fn collect_some() {
    if WAITING_COUNT.load(Ordering::Relaxed) > 0 {
        retry(2, None);
    }
}

/// [`collect`], waiting for the work that uses things of `device`.
pub(crate) fn collect_waiting(device: Device) {
    retry(usize::MAX, Some(device));
}

//! The one path by which work that uses resources reaches a stream.

use super::{
    Access, Accesses, Epoch, Kept, Locked, NEVER, Order, Place, Recording, Resource, Timeline,
    Uses, claims, closures, current_epoch, guarded,
};
use crate::owned::base::{invalid, is_forked, optional, or_report};
use crate::{Result, fallible::Shared};

/// Where submitted work goes: to a stream, and during one of our captures into its graph.
#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) timeline: Shared<Timeline>,
    pub(crate) recording: Option<Shared<Recording>>,
}

impl Queue {
    /// Runs `work`, which queues something on this stream, in order with all other use of the same
    /// resources. The device must be current.
    #[inline(always)]
    pub(crate) fn submit<R, E: From<crate::Error>>(
        &self,
        accesses: &Accesses<'_>,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let mut submission = Submission::new(Some(self), accesses);
        submission.begin(self)?;
        work()
    }

    pub(crate) fn is_in_capture_with(&self, other: &Self) -> bool {
        let address = |queue: &Self| queue.recording.as_ref().map(Shared::address);
        address(self) == address(other)
    }

    /// The uses that this queue's work is ordered with. Recorded work does not run, so a recording
    /// keeps its own.
    fn read_uses<'a>(&'a self, order: &'a Order, resource: &'a Resource) -> Option<&'a Uses> {
        match &self.recording {
            Some(recording) => recording.uses(order, resource),
            None => Some(&resource.state().read(order).uses),
        }
    }

    #[inline]
    fn uses<'a>(&'a self, order: &'a mut Order, resource: &'a Resource) -> Option<&'a mut Uses> {
        match &self.recording {
            Some(recording) => recording.uses_mut(order, resource),
            None => Some(&mut resource.state().write(order).uses),
        }
    }

    /// Notes the uses of work that has just been queued.
    #[inline(never)]
    fn note(&self, order: &mut Order, accesses: &Accesses<'_>) {
        let epoch = self.timeline.note_work(order);
        accesses.all(|resource, write| {
            if let Some(uses) = self.uses(order, resource) {
                uses.note(&self.timeline, epoch, write);
                if write {
                    uses.forget_others(&self.timeline);
                }
            }
            true
        });
    }
}

/// Runs `work` while no other thread queues anything that conflicts with `access`.
pub(crate) fn exclusively<R>(access: Access<'_>, work: impl FnOnce() -> R) -> Result<R> {
    let listed = [access];
    let accesses = Accesses::of(&listed);
    let mut submission = Submission::new(None, &accesses);
    drop(submission.claim()?);
    Ok(work())
}

/// Work that is being queued. It ends in `Drop`, since work that fails or panics may be partly queued.
struct Submission<'a> {
    queue: Option<&'a Queue>,
    accesses: &'a Accesses<'a>,
    is_claimed: bool,
    /// The stream is behind all conflicting work, so the work may be queued.
    is_ordered: bool,
    /// The epoch in which the uses were noted ahead of the work. If it lasts, they need no second note.
    noted_in: Epoch,
    /// It conflicts with a submission that this thread is inside of.
    is_nested: bool,
    /// The work is part of an exchange with another stream or with the host, which is likely to
    /// wait for just this work. Without a mark behind it, they would wait for later work as well.
    wants_mark: bool,
}

impl<'a> Submission<'a> {
    #[inline]
    fn new(queue: Option<&'a Queue>, accesses: &'a Accesses<'a>) -> Self {
        Self {
            queue,
            accesses,
            is_claimed: false,
            is_ordered: false,
            noted_in: NEVER,
            is_nested: false,
            wants_mark: false,
        }
    }

    /// Claims the resources, and returns the lock once the claim is granted.
    #[inline(always)]
    fn claim(&mut self) -> Result<Locked> {
        let mut order = guarded::lock();
        // SAFETY: submissions are locals of this file, and their `Drop` removes the claim.
        let is_granted = unsafe { claims::add(&mut order, self.accesses, self.queue) }?;
        self.is_claimed = true;
        if let Some(queue) = self.queue {
            queue.timeline.count_queuing(&mut order, 1);
        }
        if is_granted {
            Ok(order)
        } else {
            self.contend(order)
        }
    }

    #[cold]
    fn contend(&mut self, order: Locked) -> Result<Locked> {
        let mut order = claims::wait_for_grant(order, self.accesses)?;
        // What an enclosing submission has queued so far comes before this work.
        for nth in 0.. {
            let Some(outer) = claims::enclosing(&order, self.accesses, nth) else {
                break;
            };
            if let (accesses, Some(queue)) = outer.parts() {
                queue.note(&mut order, accesses);
                self.is_nested = true;
            }
        }
        Ok(order)
    }

    fn begin(&mut self, queue: &Queue) -> Result<()> {
        let (timeline, mut order) = (&queue.timeline, self.claim()?);
        closures::check_submission(&mut order, queue, self.accesses)?;
        if let Some(recording) = &queue.recording {
            self.check(queue)?;
            recording.keep(&mut order, self.accesses)?;
            let barrier = recording
                .barrier(&order)
                .filter(|it| !timeline.is_after(&order, &it.0, it.1));
            if let Some((other, epoch)) = barrier.cloned() {
                let followed;
                (order, followed) = order.unlocked(|| timeline.follow(&other, epoch));
                followed?;
            }
        }
        // Most work uses only what this stream alone has used before, and so has nothing to wait for.
        let (epoch, device) = (timeline.note_work(&mut order), timeline.device());
        let is_routine = self.accesses.all(
            #[inline(always)]
            |resource, write| {
                let is_plain = resource.device() == device
                    && matches!(resource.place(), Place::Device | Place::Module);
                (is_plain || queue.recording.is_some())
                    && (queue.uses(&mut order, resource))
                        .is_some_and(|it| it.note_if_only(timeline, epoch, write))
            },
        );
        if is_routine {
            self.noted_in = epoch;
        } else {
            self.prepare(order, queue)?;
        }
        self.is_ordered = true;
        Ok(())
    }

    #[inline(never)]
    fn check(&self, queue: &Queue) -> Result<()> {
        let (device, capture) = (
            queue.timeline.device(),
            queue.recording.as_ref().map(|it| it.capture_id()),
        );
        (self.accesses.borrowed()).try_for_each(|it| it.1.check(device, capture))
    }

    /// Orders the stream after all work that conflicts with the accesses.
    #[inline(never)]
    fn prepare(&mut self, mut order: Locked, queue: &Queue) -> Result<()> {
        let (timeline, is_running) = (&queue.timeline, queue.recording.is_none());
        let is_guarded = |kept: &Kept| {
            let state = kept.resource.state().read(&order);
            state.host_writing || (kept.is_written() && state.host_readers > 0)
        };
        if is_running {
            self.check(queue)?;
            if self.accesses.kept.iter().any(is_guarded) {
                return Err(invalid(
                    &"the graph uses a host buffer that is being read or written: drop its guard first",
                ));
            }
        }
        for (resource, access) in self.accesses.iter() {
            self.wants_mark |= is_running && resource.is_on_host() && !access.unmarked;
            if let Some(uses) = queue.uses(&mut order, resource) {
                uses.reserve(timeline)?;
            }
            let mut last_id = 0;
            while let Some((other, epoch)) = queue.read_uses(&order, resource).and_then(|uses| {
                next_conflict(uses, access.write, last_id, |other, epoch| {
                    timeline.is_after(&order, other, epoch)
                })
            }) {
                let followed;
                (order, followed) = order.unlocked(|| timeline.follow(&other, epoch));
                followed?;
                (last_id, self.wants_mark) = (other.id(), true);
            }
        }
        Ok(())
    }

    /// Puts what enclosing submissions queue from now on behind this work.
    #[cold]
    fn order_enclosing(&self, queue: &Queue) {
        let (timeline, epoch) = (&queue.timeline, queue.timeline.last_used());
        for nth in 0.. {
            let Some(outer) = claims::enclosing(&guarded::lock(), self.accesses, nth) else {
                break;
            };
            let is_another =
                |it: &&Queue| it.is_in_capture_with(queue) && it.timeline.id() != timeline.id();
            if let Some(outer) = outer.parts().1.filter(is_another) {
                let current = outer.timeline.device().enter();
                let followed = current.and_then(|_current| outer.timeline.follow(timeline, epoch));
                let waited = || {
                    timeline
                        .is_running()
                        .then(|| or_report(timeline.wait(epoch)))?
                };
                if or_report(followed).or_else(waited).is_none() {
                    // The outer work will be noted as being after this, so nothing may be freed.
                    (self.accesses.iter()).for_each(|it| core::mem::forget(it.0.clone()));
                }
            }
        }
    }
}

/// The conflicting use that is not settled and has the lowest timeline id above `last_id`. Going by
/// id visits each once, although the entries may move whenever the lock is released.
pub(super) fn next_conflict(
    uses: &Uses,
    write: bool,
    last_id: u64,
    is_settled: impl Fn(&Timeline, Epoch) -> bool,
) -> Option<(Shared<Timeline>, Epoch)> {
    let open = uses
        .iter()
        .filter(|it| it.timeline.id() > last_id && !is_settled(&it.timeline, it.conflict(write)));
    let next = open.min_by_key(|it| it.timeline.id())?;
    Some((next.timeline.clone(), next.conflict(write)))
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        if !self.is_claimed || is_forked() {
            return;
        }
        let mut order = guarded::lock();
        let queued = self.queue.filter(|_| self.is_ordered);
        if let Some(queue) = queued.filter(|_| self.noted_in != current_epoch()) {
            queue.note(&mut order, self.accesses);
        }
        if let Some(queue) = self.queue {
            queue.timeline.count_queuing(&mut order, -1);
        }
        claims::remove(&mut order, self.accesses);
        drop(order);
        if let Some(queue) = queued {
            if self.wants_mark || queue.timeline.is_mark_requested() {
                optional(queue.timeline.mark());
            }
            if self.is_nested {
                self.order_enclosing(queue);
            }
        }
    }
}

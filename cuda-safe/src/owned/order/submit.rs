//! The one path by which work that uses resources reaches a stream, and by which the host gets them.

use core::fmt;

use super::{
    Epoch, Kept, Locked, Order, Place, Recording, Resource, State, Timeline, Uses, claims, guarded,
    recording,
};
use crate::owned::base::{invalid, is_forked, optional, or_report, refuse_fork, same_device};
use crate::{Result, fallible::Shared};

/// A declaration that some work reads or writes a buffer, for [`Stream::submit`](crate::Stream::submit).
#[derive(Clone, Copy)]
pub struct Access<'a> {
    resource: Option<&'a Resource>,
    write: bool,
    any_device: bool,
    unmarked: bool,
}

impl<'a> Access<'a> {
    /// Declares nothing. It stands in for an optional buffer that is absent.
    pub const NONE: Self = Self {
        resource: None,
        write: false,
        any_device: false,
        unmarked: false,
    };

    #[inline]
    pub(crate) fn new(resource: &'a Resource, write: bool) -> Self {
        Self {
            resource: Some(resource),
            write,
            ..Self::NONE
        }
    }

    /// For work that can reach other devices' memory, such as a peer copy.
    pub(crate) fn on_any_device(mut self) -> Self {
        self.any_device = true;
        self
    }

    /// For host memory that nobody will wait for, so that no mark is recorded behind the work.
    pub(crate) fn unmarked(mut self) -> Self {
        self.unmarked = true;
        self
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match (self.resource, self.write) {
            (None, _) => "Access(none)",
            (_, false) => "Access(read)",
            (_, true) => "Access(write)",
        })
    }
}

/// All that one piece of work uses. One type for every kind of work is compiled only once.
pub(crate) struct Accesses<'a> {
    /// The module or the graph that the work runs.
    pub(crate) code: Access<'a>,
    pub(crate) listed: &'a [Access<'a>],
    /// What a graph keeps, sorted by address. The launch does not borrow these.
    pub(crate) kept: &'a [Kept],
}

impl<'a> Accesses<'a> {
    #[inline]
    pub(crate) fn of(listed: &'a [Access<'a>]) -> Self {
        let (code, kept) = (Access::NONE, &[]);
        Self { code, listed, kept }
    }

    #[inline]
    fn borrowed(&self) -> impl Iterator<Item = (&'a Resource, Access<'a>)> {
        let accesses = core::iter::once(self.code).chain(self.listed.iter().copied());
        accesses.filter_map(|access| Some((access.resource?, access)))
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = (&'a Resource, Access<'a>)> {
        // A graph's devices were checked when its work was recorded.
        let access = |it: &'a Kept| Access::new(&it.resource, it.written).on_any_device();
        (self.borrowed()).chain(self.kept.iter().map(move |it| (&it.resource, access(it))))
    }

    /// Visits each resource, and says whether it is written. Every launch does this twice, and the
    /// plain loops are much quicker than [`Self::iter`].
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(&'a Resource, bool)) {
        if let Some(resource) = self.code.resource {
            visit(resource, self.code.write);
        }
        for access in self.listed {
            if let Some(resource) = access.resource {
                visit(resource, access.write);
            }
        }
        for kept in self.kept {
            visit(&kept.resource, kept.written);
        }
    }

    /// Whether one of the two writes something that the other uses.
    pub(super) fn conflicts_with(&self, other: &Accesses<'_>) -> bool {
        self.iter().any(|(resource, access)| {
            let is_same = |it: &(&Resource, _)| it.0.address() == resource.address();
            let borrowed = other.borrowed().filter(is_same).map(|it| it.1.write);
            let kept = recording::find(other.kept, resource).map(|it| it.written);
            borrowed.chain(kept).any(|write| write || access.write)
        })
    }
}

/// Where submitted work goes: to a stream, and during one of our captures into its graph.
#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) timeline: Shared<Timeline>,
    pub(crate) recording: Option<Shared<Recording>>,
}

impl Queue {
    /// Runs `work`, which queues something on this stream, in order with all other use of the same
    /// resources. The device must be current.
    #[inline]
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
    fn uses<'a>(&'a self, order: &'a Order, resource: &'a Resource) -> Option<&'a Uses> {
        match &self.recording {
            Some(recording) => recording.uses(order, resource),
            None => Some(&resource.state().read(order).uses),
        }
    }

    /// Notes the uses of work that has just been queued.
    fn note(&self, order: &mut Order, accesses: &Accesses<'_>) {
        let epoch = self.timeline.note_work(order);
        for (resource, access) in accesses.iter() {
            let uses = match &self.recording {
                Some(recording) => recording.uses_mut(order, resource),
                None => Some(&mut resource.state().write(order).uses),
            };
            if let Some(uses) = uses {
                note_ordered(uses, &self.timeline, epoch, access.write);
            }
        }
    }
}

#[inline]
fn note_ordered(uses: &mut Uses, timeline: &Shared<Timeline>, epoch: Epoch, write: bool) {
    uses.note(timeline, epoch, write);
    if write {
        uses.forget_others(timeline);
    }
}

/// Work that is being queued. It ends in `Drop`, since work that fails or panics may be partly queued.
struct Submission<'a> {
    queue: Option<&'a Queue>,
    accesses: &'a Accesses<'a>,
    is_claimed: bool,
    /// The stream is behind all conflicting work, so the work may be queued.
    is_ordered: bool,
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
            is_nested: false,
            wants_mark: false,
        }
    }

    /// Claims the resources, and shows each to `inspect`. Returns the lock once the claim is granted.
    #[inline]
    fn claim(&mut self, mut inspect: impl FnMut(&Resource, &State)) -> Result<Locked> {
        let (mut order, mut is_contended) = (guarded::lock(), false);
        // SAFETY: submissions are locals of this file, and their `Drop` removes the claim.
        unsafe { claims::add(&mut order, self.accesses, self.queue) }?;
        self.is_claimed = true;
        if let Some(queue) = self.queue {
            queue.timeline.count_queuing(&mut order, 1);
        }
        self.accesses.for_each(
            #[inline(always)]
            |resource, write| {
                let state = resource.state().write(&mut order);
                is_contended |= (if write {
                    state.claims
                } else {
                    state.write_claims
                }) > 0;
                state.claims += 1;
                state.write_claims += u32::from(write);
                inspect(resource, state);
            },
        );
        if is_contended {
            return self.contend(order);
        }
        claims::grant_newest(&mut order);
        Ok(order)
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
        let (timeline, mut is_routine) = (&queue.timeline, queue.recording.is_none());
        let mut order = self.claim(|resource, state| {
            is_routine &= state.uses.has_only(timeline)
                && resource.device() == timeline.device()
                && !resource.is_on_host()
                && state.claims == 1;
        })?;
        recording::notice_submission(&mut order, queue);
        if !is_routine {
            self.prepare(order, queue)?;
        }
        self.is_ordered = true;
        Ok(())
    }

    /// Checks the accesses, and orders the stream after all work that conflicts with them.
    #[inline(never)]
    fn prepare(&mut self, mut order: Locked, queue: &Queue) -> Result<()> {
        let timeline = &queue.timeline;
        if let Some(recording) = &queue.recording {
            recording.refuse_if_ended(&order)?;
        }
        for (resource, access) in self.accesses.iter() {
            let is_portable = matches!(resource.place(), Place::Host { portable: true, .. });
            if !access.any_device && !is_portable {
                let message = &"a buffer or module is on another device than the stream";
                same_device(message, resource.device(), timeline.device())?;
            }
        }
        let is_guarded = |kept: &Kept| {
            let state = kept.resource.state().read(&order);
            state.host_writing || (kept.written && state.host_readers > 0)
        };
        if queue.recording.is_none() && self.accesses.kept.iter().any(is_guarded) {
            return Err(invalid(
                &"the graph uses a host buffer that is being read or written: drop its guard first",
            ));
        }
        for (resource, access) in self.accesses.iter() {
            match &queue.recording {
                Some(recording) => recording.keep(&mut order, resource, access.write)?,
                None => {
                    self.wants_mark |= resource.is_on_host() && !access.unmarked;
                    &mut resource.state().write(&mut order).uses
                }
            }
            .reserve(timeline)?;
            let mut last_id = 0;
            while let Some((other, epoch)) = queue.uses(&order, resource).and_then(|uses| {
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
            if let Some(outer) = outer.parts().1.filter(|it| it.is_in_capture_with(queue)) {
                let current = outer.timeline.device().enter();
                let followed = current.and_then(|_current| outer.timeline.follow(timeline, epoch));
                let waited = || {
                    timeline
                        .is_running()
                        .then(|| or_report(timeline.wait(epoch)))?
                };
                if or_report(followed).or_else(waited).is_none() {
                    // The outer work will be noted as being after this, so nothing may be freed.
                    (self.accesses).for_each(|resource, _| core::mem::forget(resource.clone()));
                }
            }
        }
    }
}

/// The conflicting use that is not settled and has the lowest timeline id above `last_id`. Going by
/// id visits each once, although the entries may move whenever the lock is released.
fn next_conflict(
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
        // Outside a capture, the pass that ends the claim also notes the uses.
        let running = queued
            .filter(|it| it.recording.is_none())
            .map(|it| &it.timeline);
        let noted = running.map(|timeline| (timeline, timeline.note_work(&mut order)));
        self.accesses.for_each(
            #[inline(always)]
            |resource, write| {
                let state = resource.state().write(&mut order);
                state.claims -= 1;
                state.write_claims -= u32::from(write);
                if let Some((timeline, epoch)) = noted {
                    note_ordered(&mut state.uses, timeline, epoch, write);
                }
            },
        );
        if let (Some(queue), None) = (queued, running) {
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

/// The host's use of a resource. While it lives, no graph that conflicts with it can be launched.
pub(crate) struct HostAccess<'a> {
    resource: &'a Resource,
    write: bool,
}

impl<'a> HostAccess<'a> {
    /// Waits for the work that conflicts. A writer must have an exclusive borrow of the resource.
    pub(crate) fn begin(resource: &'a Resource, write: bool) -> Result<Self> {
        // A forked child may not even have the pages.
        refuse_fork()?;
        {
            let listed = [Access::new(resource, write)];
            let accesses = Accesses::of(&listed);
            let mut submission = Submission::new(None, &accesses);
            let mut order = submission.claim(|_, _| {})?;
            // The borrow proves that any guard which conflicts with it was forgotten.
            let state = resource.state().write(&mut order);
            state.host_writing = write;
            state.host_readers = if write { 0 } else { state.host_readers + 1 };
        }
        let (access, mut last_id) = (Self { resource, write }, 0);
        loop {
            let order = guarded::lock();
            let uses = &resource.state().read(&order).uses;
            let Some((timeline, epoch)) =
                next_conflict(uses, write, last_id, Timeline::is_finished)
            else {
                return Ok(access);
            };
            drop(order);
            timeline.wait(epoch)?;
            last_id = timeline.id();
        }
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if is_forked() {
            return;
        }
        let mut order = guarded::lock();
        let state = self.resource.state().write(&mut order);
        if self.write {
            state.host_writing = false;
        } else {
            state.host_readers = state.host_readers.saturating_sub(1);
        }
    }
}

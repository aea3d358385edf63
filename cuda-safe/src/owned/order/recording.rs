//! What one of our captures has used so far.

use alloc::vec::Vec;
use core::mem;

use super::{
    Cost, Epoch, Guarded, Order, Queue, Release, Resource, StreamKind, Timeline, Uses, claims,
    guarded, housekeeping, release,
};
use crate::Result;
use crate::fallible::{self, Shared};
use crate::owned::base::{Backoff, ContextId, ThreadId, capturing};

/// A resource that a graph uses, and so keeps alive.
pub(crate) struct Kept {
    pub(crate) resource: Resource,
    pub(crate) written: bool,
    /// The uses within the capture, which order its branches.
    uses: Uses,
}

fn search(kept: &[Kept], resource: &Resource) -> core::result::Result<usize, usize> {
    kept.binary_search_by_key(&resource.address(), |it| it.resource.address())
}

/// Looks a resource up in a list that is sorted by address.
pub(super) fn find<'a>(kept: &'a [Kept], resource: &Resource) -> Option<&'a Kept> {
    kept.get(search(kept, resource).ok()?)
}

/// A timeline that finishes when this is dropped. Memory that a graph uses for its temporaries is
/// freed on it, and so comes back when the graph is gone.
pub(crate) struct GraphLife(pub(crate) Shared<Timeline>);

impl GraphLife {
    /// The epoch of everything on such a timeline.
    pub(crate) const END: Epoch = Epoch::MAX;

    pub(crate) fn new(context: ContextId) -> Result<Self> {
        // SAFETY: a timeline of this kind starts sealed, and never touches its handle.
        let timeline =
            unsafe { Timeline::new(context, core::ptr::null_mut(), StreamKind::GraphLife) };
        release::register(timeline).map(Self)
    }
}

impl Drop for GraphLife {
    // It calls no CUDA, since it also runs in the driver's callbacks.
    fn drop(&mut self) {
        self.0.note_finished(Self::END);
        housekeeping::request(self.0.device());
    }
}

/// The lives of a graph's temporaries, each with the id of the timeline that allocates them.
#[derive(Default)]
pub(crate) struct Temporaries(Vec<(u64, GraphLife)>);

impl Temporaries {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Release for Temporaries {
    fn cost(&self) -> Cost {
        Cost::Cheap
    }
}

/// The state that the streams of one capture share.
pub(crate) struct Recording(Guarded<State>);

#[derive(Default)]
struct State {
    /// Sorted by address.
    kept: Vec<Kept>,
    temporaries: Temporaries,
    has_ended: bool,
}

impl Recording {
    pub(crate) fn new() -> Self {
        Self(Guarded::new(State::default()))
    }

    pub(super) fn refuse_if_ended(&self, order: &Order) -> Result<()> {
        if self.0.read(order).has_ended {
            return Err(capturing(
                &"this stream belongs to a capture that has ended",
            ));
        }
        Ok(())
    }

    pub(super) fn uses<'a>(&'a self, order: &'a Order, resource: &Resource) -> Option<&'a Uses> {
        Some(&find(&self.0.read(order).kept, resource)?.uses)
    }

    pub(super) fn uses_mut<'a>(
        &'a self,
        order: &'a mut Order,
        resource: &Resource,
    ) -> Option<&'a mut Uses> {
        let kept = &mut self.0.write(order).kept;
        let index = search(kept, resource).ok()?;
        Some(&mut kept[index].uses)
    }

    /// Keeps a resource for the graph, and returns its uses within the capture.
    pub(super) fn keep<'a>(
        &'a self,
        order: &'a mut Order,
        resource: &Resource,
        write: bool,
    ) -> Result<&'a mut Uses> {
        let kept = &mut self.0.write(order).kept;
        fallible::reserved(kept.try_reserve(1))?;
        let index = search(kept, resource).unwrap_or_else(|index| {
            let (resource, written, uses) = (resource.clone(), write, Uses::default());
            kept.insert(
                index,
                Kept {
                    resource,
                    written,
                    uses,
                },
            );
            index
        });
        kept[index].written |= write;
        Ok(&mut kept[index].uses)
    }

    /// Lets go of a temporary whose only other owner is being dropped, so that `branch` can use its
    /// memory again. It returns false if another branch, or a stream outside the capture other than
    /// `side`, may still be using it.
    pub(crate) fn give_up(
        &self,
        resource: &Resource,
        branch: &Timeline,
        side: &Shared<Timeline>,
    ) -> bool {
        let mut order = guarded::lock();
        let is_free = resource.owner_count() == 2
            && resource.state().read(&order).uses.is_left_to(side)
            && self.uses(&order, resource).is_some_and(|uses| {
                uses.iter()
                    .all(|it| branch.is_after(&order, &it.timeline, it.used))
            });
        let kept = &mut self.0.write(&mut order).kept;
        // The caller still owns the resource, so dropping this entry releases nothing.
        let index = search(kept, resource).ok().filter(|_| is_free);
        index.map(|index| kept.remove(index)).is_some()
    }

    /// The timeline on which the temporaries of `branch` are freed. The caller must be inside a
    /// submission to this recording, which keeps it from ending.
    pub(crate) fn life_of(&self, branch: &Timeline) -> Result<Shared<Timeline>> {
        let order = guarded::lock();
        let mut lives = self.0.read(&order).temporaries.0.iter();
        if let Some((_, life)) = lives.find(|it| it.0 == branch.id()) {
            return Ok(life.0.clone());
        }
        drop(order);
        let life = GraphLife::new(branch.context())?;
        let (mut order, timeline) = (guarded::lock(), life.0.clone());
        let lives = &mut self.0.write(&mut order).temporaries.0;
        fallible::reserved(lives.try_reserve(1))?;
        lives.push((branch.id(), life));
        Ok(timeline)
    }

    /// Refuses further work, waits for what other threads are adding, and returns what the graph uses.
    pub(crate) fn end(&self) -> (Vec<Kept>, Temporaries) {
        let (mut order, mut backoff) = (guarded::lock(), Backoff::default());
        self.0.write(&mut order).has_ended = true;
        while claims::is_recording_into(&order, self) {
            (order, ()) = order.unlocked(|| backoff.pause());
        }
        let state = self.0.write(&mut order);
        state
            .kept
            .iter_mut()
            .for_each(|it| it.uses = Uses::default());
        (
            mem::take(&mut state.kept),
            mem::take(&mut state.temporaries),
        )
    }
}

/// For each capture's closure that is running: its thread, and whether that has since submitted work
/// to a stream that is not recording.
static CLOSURES: Guarded<Vec<(ThreadId, bool)>> = Guarded::new(Vec::new());

#[inline]
pub(super) fn notice_submission(order: &mut Order, queue: &Queue) {
    for (thread, has_strayed) in CLOSURES.write(order) {
        *has_strayed |= queue.recording.is_none() && *thread == ThreadId::current();
    }
}

/// Runs a capture's closure, and also returns whether it submitted work that was not recorded.
pub(crate) fn noticing_strays<R>(closure: impl FnOnce() -> R) -> Result<(R, bool)> {
    struct Watch<'a>(&'a mut bool);
    impl Drop for Watch<'_> {
        fn drop(&mut self) {
            let mut order = guarded::lock();
            let closures = CLOSURES.write(&mut order);
            if let Some(index) = closures.iter().rposition(|it| it.0 == ThreadId::current()) {
                *self.0 = closures.remove(index).1;
            }
        }
    }
    fallible::push(
        CLOSURES.write(&mut guarded::lock()),
        (ThreadId::current(), false),
    )?;
    let mut has_strayed = false;
    let watch = Watch(&mut has_strayed);
    let result = closure();
    drop(watch);
    Ok((result, has_strayed))
}

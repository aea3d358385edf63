//! Which streams have used a thing, and what the next use must wait for.

use alloc::vec::Vec;
use core::{
    mem,
    sync::atomic::{AtomicU64, Ordering},
};

use super::{
    timeline::{Epoch, NEVER, Timeline, is_same_run},
    turn::Turns,
};
use crate::{
    Result,
    fallible::{self, Shared},
    owned::{
        invalid,
        lock::{Patience, Spin},
        or_report,
    },
};

/// A list this long is searched for finished streams before it grows.
const CROWDED: usize = 16;

/// One stream's last use of a thing.
pub(crate) struct Use {
    pub(crate) timeline: Shared<Timeline>,
    pub(crate) used: Epoch,
    written: Epoch,
    /// The stream is already ordered after every write on record.
    after_writes: bool,
}

impl Use {
    /// The epoch that a new read or write must be ordered after.
    fn conflict(&self, write: bool) -> Epoch {
        if write { self.used } else { self.written }
    }
}

/// At most one [`Use`] for each stream. The first needs no allocation.
#[derive(Default)]
pub(crate) struct Uses {
    first: Option<Use>,
    rest: Vec<Use>,
}

impl Uses {
    /// A write by everything that is on `timeline` so far.
    pub(crate) fn starting_with(timeline: Shared<Timeline>) -> Self {
        let epoch = timeline.epoch();
        Self::written_in(timeline, epoch)
    }

    #[inline]
    pub(crate) fn written_in(timeline: Shared<Timeline>, epoch: Epoch) -> Self {
        Self {
            first: Some(Use {
                timeline,
                used: epoch,
                written: epoch,
                after_writes: true,
            }),
            rest: Vec::new(),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Use> {
        self.first.iter().chain(&self.rest)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Use> {
        self.first.iter_mut().chain(&mut self.rest)
    }

    /// Whether `timeline` has the only entry.
    #[inline]
    fn has_only(&self, timeline: &Shared<Timeline>) -> bool {
        let is_own = |entry: &Use| Shared::same(&entry.timeline, timeline);
        self.rest.is_empty() && self.first.as_ref().is_some_and(is_own)
    }

    fn retain(&mut self, keep: impl Fn(&Use) -> bool) {
        self.first.take_if(|entry| !keep(entry));
        self.rest.retain(keep);
    }

    /// Makes sure that `timeline` has an entry.
    fn make_room(&mut self, timeline: &Shared<Timeline>) -> Result<()> {
        if self.iter().any(|it| Shared::same(&it.timeline, timeline)) {
            return Ok(());
        }
        if self.rest.len() >= CROWDED && self.rest.len() == self.rest.capacity() {
            self.retain(|entry| or_report(entry.timeline.poll(entry.used)) != Some(true));
            fallible::reserved(self.rest.try_reserve(self.rest.len()))?;
        }
        let entry = Use {
            timeline: timeline.clone(),
            used: NEVER,
            written: NEVER,
            after_writes: false,
        };
        match self.first {
            None => self.first = Some(entry),
            Some(_) => fallible::push(&mut self.rest, entry)?,
        }
        Ok(())
    }

    /// Notes a use in the current epoch of a timeline that has an entry, and returns that epoch.
    fn note(&mut self, timeline: &Shared<Timeline>, write: bool, ordered: bool) -> Epoch {
        let epoch = timeline.epoch();
        for entry in self.iter_mut() {
            if Shared::same(&entry.timeline, timeline) {
                entry.used = epoch;
                entry.written = if write { epoch } else { entry.written };
                entry.after_writes |= ordered;
            } else if write {
                entry.after_writes = false;
            }
        }
        epoch
    }

    /// Notes a use without ordering it after the others, and returns its epoch.
    pub(crate) fn add(&mut self, timeline: &Shared<Timeline>, write: bool) -> Result<Epoch> {
        self.make_room(timeline)?;
        Ok(self.note(timeline, write, false))
    }

    /// Orders `timeline` after the uses that conflict with a new one, and notes that. Returns its
    /// epoch, and whether the stream had to wait.
    pub(crate) fn order(
        &mut self,
        timeline: &Shared<Timeline>,
        write: bool,
    ) -> Result<(Epoch, bool)> {
        if self.has_only(timeline) {
            return Ok((self.note(timeline, write, true), false));
        }
        let is_own = |entry: &Use| Shared::same(&entry.timeline, timeline);
        let mut waited = false;
        if write || !self.iter().any(|entry| is_own(entry) && entry.after_writes) {
            for entry in self.iter() {
                waited |= timeline.follow(&entry.timeline, entry.conflict(write))?;
            }
        }
        if write {
            // Whoever is after this write is after all of those. It also frees the first slot, so
            // the next step cannot fail and lose them.
            self.retain(is_own);
        }
        self.make_room(timeline)?;
        Ok((self.note(timeline, write, true), waited))
    }
}

/// The uses of one thing, by streams and by the host.
pub(crate) struct History {
    /// The epoch whose reads need no ordering and are on record already.
    readable: AtomicU64,
    /// The same for writes.
    writable: AtomicU64,
    state: Spin<State>,
    pub(crate) turns: Turns,
}

/// Borrows keep the host apart from all work but a graph's, which holds no borrow. The counts do.
#[derive(Default)]
struct State {
    uses: Uses,
    host_readers: usize,
    host_writing: bool,
    graph_launches: usize,
}

impl History {
    pub(crate) fn new() -> Self {
        Self {
            readable: AtomicU64::new(NEVER),
            writable: AtomicU64::new(NEVER),
            state: Spin::new(State::default()),
            turns: Turns::new(),
        }
    }

    /// Forgets all uses but for a write by everything that is on `timeline` so far.
    #[inline]
    pub(crate) fn restart_on(&mut self, timeline: &Shared<Timeline>) {
        let (epoch, uses) = (timeline.epoch(), &mut self.state.get_mut().uses);
        match (uses.has_only(timeline), &mut uses.first) {
            (true, Some(entry)) => {
                (entry.used, entry.written, entry.after_writes) = (epoch, epoch, true);
            }
            _ => *uses = Uses::written_in(timeline.clone(), epoch),
        }
        (self.readable, self.writable, self.turns) = (epoch.into(), epoch.into(), Turns::new());
    }

    /// Whether the record holds on to this stream's timeline and no other.
    #[inline]
    pub(crate) fn knows_only(&mut self, timeline: &Shared<Timeline>) -> bool {
        self.state.get_mut().uses.has_only(timeline)
    }

    /// Whether no other stream can still be using the thing.
    pub(crate) fn is_only_on(&mut self, timeline: &Shared<Timeline>) -> bool {
        self.state.get_mut().uses.iter().all(|entry| {
            Shared::same(&entry.timeline, timeline) || entry.timeline.is_known_finished(entry.used)
        })
    }

    /// The fast path: whether a use in `epoch` needs nothing done.
    #[inline]
    pub(crate) fn is_ready(&self, epoch: Epoch, write: bool) -> bool {
        self.ready_in(write) == epoch
    }

    /// Whether a use in `epoch` is known to need no ordering, though it may not be on record.
    #[inline]
    pub(crate) fn was_ready(&self, epoch: Epoch, write: bool) -> bool {
        is_same_run(self.ready_in(write), epoch)
    }

    #[inline]
    fn ready_in(&self, write: bool) -> Epoch {
        let stamp = if write {
            &self.writable
        } else {
            &self.readable
        };
        stamp.load(Ordering::Acquire)
    }

    /// [`Uses::order`]. Returns whether the stream had to wait.
    pub(crate) fn order(&self, timeline: &Shared<Timeline>, write: bool) -> Result<bool> {
        let mut state = self.state.lock();
        let (epoch, waited) = state.uses.order(timeline, write)?;
        self.stamp(epoch, write);
        Ok(waited)
    }

    /// Notes that a use in `epoch` is in order and on record. The state must be locked.
    fn stamp(&self, epoch: Epoch, write: bool) {
        if write || !self.was_ready(epoch, true) {
            let writable = if write { epoch } else { NEVER };
            self.writable.store(writable, Ordering::Release);
        }
        self.readable.store(epoch, Ordering::Release);
    }

    /// [`Uses::add`].
    pub(crate) fn add(&self, timeline: &Shared<Timeline>, write: bool) -> Result<()> {
        let mut state = self.state.lock();
        let added = state.uses.add(timeline, write);
        match added {
            Ok(epoch) if self.was_ready(epoch, write) => self.stamp(epoch, write),
            _ => self.stamp(NEVER, true),
        }
        added.map(drop)
    }

    pub(crate) fn take_uses(&mut self) -> Uses {
        mem::take(&mut self.state.get_mut().uses)
    }

    /// Registers a host guard. A writer must have an exclusive borrow of the thing.
    pub(crate) fn begin_host_access(&self, write: bool) {
        let mut patience = Patience::default();
        loop {
            let mut state = self.state.lock();
            if state.graph_launches == 0 {
                // The borrow proves that any guard which conflicts with it was forgotten.
                state.host_writing = write;
                state.host_readers = if write { 0 } else { state.host_readers + 1 };
                return;
            }
            drop(state);
            patience.pause();
        }
    }

    pub(crate) fn end_host_access(&self, write: bool) {
        let mut state = self.state.lock();
        if write {
            state.host_writing = false;
        } else {
            state.host_readers = state.host_readers.saturating_sub(1);
        }
    }

    /// Blocks until the work that conflicts with a read or write by the host has finished.
    pub(crate) fn wait_on_host(&self, write: bool) -> Result<()> {
        while let Some((timeline, epoch)) = self.pending(write) {
            timeline.wait(epoch)?;
        }
        Ok(())
    }

    /// Whether all uses have finished. It never blocks.
    pub(crate) fn poll(&self) -> Result<bool> {
        while let Some((timeline, epoch)) = self.pending(true) {
            if !timeline.poll(epoch)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// [`Self::poll`] without asking the driver.
    pub(crate) fn is_known_idle(&self) -> bool {
        self.pending(true).is_none()
    }

    /// A use that conflicts with a read or write, and is not known to have finished.
    fn pending(&self, write: bool) -> Option<(Shared<Timeline>, Epoch)> {
        self.state.lock().uses.iter().find_map(|entry| {
            let epoch = entry.conflict(write);
            (!entry.timeline.is_known_finished(epoch)).then(|| (entry.timeline.clone(), epoch))
        })
    }

    pub(crate) fn begin_graph_launch(&self, write: bool) -> Result<()> {
        let mut state = self.state.lock();
        if state.host_writing || (write && state.host_readers > 0) {
            return Err(invalid(
                &"the graph uses a host buffer that is being read or written: drop its guard first",
            ));
        }
        state.graph_launches += 1;
        Ok(())
    }

    pub(crate) fn end_graph_launch(&self) {
        self.state.lock().graph_launches -= 1;
    }
}

//! Which streams have used a resource, and when.

use alloc::vec::Vec;

use super::{Epoch, NEVER, Timeline};
use crate::Result;
use crate::fallible::{self, Shared};

/// One stream's last use of a resource.
pub(crate) struct Use {
    pub(crate) timeline: Shared<Timeline>,
    /// The epoch of its last read or write.
    pub(crate) used: Epoch,
    written: Epoch,
}

impl Use {
    /// The epoch that a new read or write has to be after.
    #[inline]
    pub(crate) fn conflict(&self, write: bool) -> Epoch {
        if write { self.used } else { self.written }
    }

    #[inline(always)]
    fn extend(&mut self, epoch: Epoch, write: bool) {
        self.used = self.used.max(epoch);
        if write {
            self.written = self.used;
        }
    }
}

/// At most one [`Use`] for each stream. The first needs no allocation.
#[derive(Default)]
pub(crate) struct Uses {
    first: Option<Use>,
    rest: Vec<Use>,
}

impl Uses {
    /// A single write.
    #[inline]
    pub(crate) fn written_in(timeline: &Shared<Timeline>, epoch: Epoch) -> Self {
        let first = Some(Use {
            timeline: timeline.clone(),
            used: epoch,
            written: epoch,
        });
        let rest = Vec::new();
        Self { first, rest }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Use> {
        self.first.iter().chain(&self.rest)
    }

    /// Drops the list, which is quick if it has never had a second entry.
    #[inline(always)]
    pub(crate) fn discard(self) {
        drop(self.first);
        match self.rest.capacity() {
            0 => core::mem::forget(self.rest),
            _ => drop(self.rest),
        }
    }

    /// Whether `timeline` has the only entry.
    #[inline(always)]
    pub(crate) fn is_only(&self, timeline: &Shared<Timeline>) -> bool {
        let is_its = |it: &Use| Shared::same(&it.timeline, timeline);
        self.first.as_ref().is_some_and(is_its) && self.rest.is_empty()
    }

    /// Whether every stream but `timeline` is known to be done with the resource.
    #[inline]
    pub(crate) fn is_left_to(&self, timeline: &Shared<Timeline>) -> bool {
        let is_done =
            |it: &Use| Shared::same(&it.timeline, timeline) || it.timeline.has_ended(it.used);
        self.iter().all(is_done)
    }

    /// Removes entries, except those that a submission in progress is going to need.
    fn remove(&mut self, is_obsolete: impl Fn(&Use) -> bool) {
        let keep = |entry: &Use| entry.timeline.is_queuing() || !is_obsolete(entry);
        self.rest.retain(keep);
        if !self.first.as_ref().is_some_and(keep) {
            self.first = self.rest.pop();
        }
    }

    /// Makes sure that `timeline` has an entry, so that noting its use cannot fail.
    pub(crate) fn reserve(&mut self, timeline: &Shared<Timeline>) -> Result<()> {
        if self.entry(timeline).is_some() {
            return Ok(());
        }
        self.remove(|entry| entry.timeline.is_finished(entry.used));
        let entry = Use {
            timeline: timeline.clone(),
            used: NEVER,
            written: NEVER,
        };
        match self.first {
            None => self.first = Some(entry),
            Some(_) => fallible::push(&mut self.rest, entry)?,
        }
        Ok(())
    }

    #[inline]
    fn entry(&mut self, timeline: &Shared<Timeline>) -> Option<&mut Use> {
        let mut entries = self.first.iter_mut().chain(&mut self.rest);
        entries.find(|entry| Shared::same(&entry.timeline, timeline))
    }

    /// Notes a use by a timeline that has an entry.
    #[inline]
    pub(crate) fn note(&mut self, timeline: &Shared<Timeline>, epoch: Epoch, write: bool) {
        if let Some(entry) = self.entry(timeline) {
            entry.extend(epoch, write);
        }
    }

    /// Notes a use if `timeline` has the only entry, and returns whether it has.
    #[inline(always)]
    pub(crate) fn note_if_only(
        &mut self,
        timeline: &Shared<Timeline>,
        epoch: Epoch,
        write: bool,
    ) -> bool {
        let is_only = self.is_only(timeline);
        if let Some(entry) = self.first.as_mut().filter(|_| is_only) {
            entry.extend(epoch, write);
        }
        is_only
    }

    /// Notes every use in `others` as well.
    pub(crate) fn add_all(&mut self, others: &Self) -> Result<()> {
        others.iter().try_for_each(|other| {
            self.reserve(&other.timeline)?;
            if let Some(entry) = self.entry(&other.timeline) {
                entry.used = entry.used.max(other.used);
                entry.written = entry.written.max(other.written);
            }
            Ok(())
        })
    }

    /// Forgets the other streams after a write that was ordered behind them all. Whoever is after
    /// that write is after them too.
    #[inline]
    pub(crate) fn forget_others(&mut self, timeline: &Shared<Timeline>) {
        if !self.rest.is_empty() {
            self.remove(|entry| !Shared::same(&entry.timeline, timeline));
        }
    }
}

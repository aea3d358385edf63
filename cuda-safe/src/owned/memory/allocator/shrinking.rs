//! Giving memory back to the driver.
//!
//! Housekeeping gives back what exceeds both the limit and the recent peak. The peak is forgotten
//! after [`PEAK_LIFE`]. Memory whose free stalls goes back only while the device is idle.

use core::mem;

use super::{Allocator, Demand, MOST_LISTS, PAGES, State};
use crate::Result;
use crate::owned::base::{Device, clock};
use crate::owned::memory::arena::{Arena, CLEAN};
use crate::owned::memory::backing::Backing;
use crate::owned::order::{Epoch, StreamKind, Timeline, housekeeping::BACKLOG_BYTES, release};

/// How long a program that has stopped allocating keeps its peak.
const PEAK_LIFE: clock::Milliseconds = 600;

impl State {
    /// The memory that is neither in use nor holds the temporaries of a graph that is alive.
    fn kept(&self) -> usize {
        let of_graphs = self.arenas.iter().flat_map(|arena| {
            let lists = arena.lists().iter();
            let lists = lists.filter(|it| {
                it.owner.kind() == StreamKind::GraphLife && !it.owner.has_ended(it.latest)
            });
            lists.map(|list| arena.bytes_of(list))
        });
        self.reserved
            .saturating_sub(self.live + of_graphs.sum::<usize>())
    }

    /// Starts a new period, and returns how much the recent ones justify keeping.
    fn recent_need(&mut self) -> usize {
        let (peak, trough, time) = (self.live, self.live, clock::now());
        let is_recent = |demand: &Demand| time < demand.time + PEAK_LIFE;
        let fresh = Demand { peak, trough, time };
        let last = Some(mem::replace(&mut self.current, fresh)).filter(is_recent);
        let earlier = Some(self.earlier).filter(is_recent);
        // Buffers that come and go leave gaps, which would only have to be mapped again.
        let need = |it: &Demand| it.peak + (it.peak / 2).min(2 * (it.peak - it.trough));
        self.earlier = earlier
            .into_iter()
            .chain(last)
            .max_by_key(need)
            .unwrap_or(fresh);
        need(&self.earlier).saturating_sub(self.live)
    }
}

impl Allocator {
    /// Gives about `wanted` bytes of clean memory back to the driver, and returns whether it found any.
    fn give_back(self, backing: Backing, wanted: usize) -> bool {
        let mut given = 0;
        for (class, page) in PAGES.into_iter().enumerate().rev() {
            let (mut cursor, page) = (0, (backing == Backing::Mapped).then_some(page));
            while given < wanted {
                let mut state = self.lock();
                let Some(unused) =
                    state.arenas[class].take_unused(&mut cursor, page, wanted - given)
                else {
                    break;
                };
                state.reserved -= unused.size;
                drop(state);
                given += unused.size;
                self.vacate(backing, class, unused);
            }
        }
        given > 0
    }

    /// Precedes growth with memory whose free stalls. A program that is never idle would otherwise keep
    /// every segment that it has outgrown.
    pub(super) fn bound_backlog(self, backing: Backing) {
        let state = self.lock();
        let peak = state.current.peak.max(state.earlier.peak);
        let is_urgent = state.kept() > BACKLOG_BYTES.max(self.limit()).max(peak + peak / 2);
        drop(state);
        if is_urgent {
            self.give_back(backing, usize::MAX);
        }
    }

    /// Whether anything is in use or kept.
    pub(crate) fn has_memory(self) -> bool {
        self.lock().reserved > 0
    }

    /// The backing, if there is any memory to give back.
    fn backing_in_use(self) -> Option<Backing> {
        let state = self.lock();
        let (context, backing) = (state.context?, state.backing?);
        drop(state);
        (backing == Backing::Mapped || !context.was_reset()).then_some(backing)
    }

    /// Housekeeping's share. Returns whether it should come again.
    fn shrink(self) -> bool {
        let mut state = self.lock();
        let (need, limit) = (state.recent_need(), self.limit());
        let allowed = if limit == 0 { 0 } else { need.max(limit) };
        let (kept, list_count) = (state.kept(), state.list_count());
        drop(state);
        if kept <= allowed && list_count <= MOST_LISTS {
            return kept > limit;
        }
        let Some(backing) = self.backing_in_use() else {
            return false;
        };
        let mut is_unfinished = false;
        self.clean(CLEAN, |owner, epoch| {
            is_unfinished |= !owner.poll(epoch) && owner.is_running() && !owner.is_lost()
        });
        let excess = self.lock().kept().saturating_sub(allowed);
        let give_back = || self.give_back(backing, excess);
        is_unfinished |= match backing {
            Backing::Mapped => Some(give_back()),
            _ => release::if_idle(self.device, give_back),
        }
        .is_none();
        self.lock().kept() > limit && (is_unfinished || allowed > limit)
    }

    /// The latest epoch in which a timeline may be using a free block, if it has any.
    pub(crate) fn latest_use_by(self, timeline: &Timeline) -> Option<Epoch> {
        let state = self.lock();
        let lists = state.arenas.iter().flat_map(Arena::lists);
        lists
            .filter(|it| it.tag == timeline.id())
            .map(|it| it.latest)
            .max()
    }

    /// Gives back the memory that needs neither a wait nor a stall, and returns whether there was any.
    pub(crate) fn give_back_clean(self) -> bool {
        self.backing_in_use() == Some(Backing::Mapped)
            && self.give_back(Backing::Mapped, usize::MAX)
    }

    /// Waits for the work that may use free blocks, and gives back all that it can. Returns whether
    /// there was any.
    pub(crate) fn trim(self) -> Result<bool> {
        let Some(backing) = self.backing_in_use() else {
            return Ok(false);
        };
        let mut result = Ok(());
        self.clean(CLEAN, |owner, epoch| {
            result = result.and(owner.wait_until_ended(epoch))
        });
        let has_given = self.give_back(backing, usize::MAX);
        let mut state = self.lock();
        (state.current.time, state.earlier.time) = (0, 0);
        state.recent_need();
        for arena in state.arenas.iter_mut().filter(|arena| arena.is_empty()) {
            *arena = Arena::EMPTY;
        }
        result.map(|()| has_given)
    }
}

pub(super) fn shrink_both(device: Device) -> bool {
    Allocator::for_device(device).shrink() | Allocator::for_pinned(device).shrink()
}

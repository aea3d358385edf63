//! The allocator's bookkeeping: ranges of addresses, divided into blocks. There is no CUDA here.
//!
//! A *segment* is one range from the driver. Its blocks are linked in the order of their addresses,
//! and each is used, free, or a *hole* that has no memory behind it. A free block is either *clean*,
//! so that anyone may have it, or is on the list of the owner whose work may still be using it.
//! Neighbours on one list are merged. Neighbours on different lists are joined only when a request
//! needs both.

mod blocks;

use alloc::vec::Vec;

use super::bins::{Bins, Index, NONE, bin_of};
use crate::owned::order::Epoch;
use crate::{Result, fallible};

/// The id of a free block's owner, or one of the states below.
pub(super) type Tag = u64;

pub(super) const CLEAN: Tag = 0;
const USED: Tag = Tag::MAX;
const HOLE: Tag = Tag::MAX - 1;
/// The entry describes nothing, and waits to be used again.
const VACANT: Tag = Tag::MAX - 2;

/// How many blocks of a request's own bin are tried, before the first of a greater bin is taken.
const TRIES: usize = 4;

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    size: usize,
    tag: Tag,
    /// The owner's last epoch that may use the block.
    epoch: Epoch,
    /// The neighbours in the segment, below and above.
    below: Index,
    above: Index,
    /// The neighbours in the bin. `next` also links the vacant entries.
    previous: Index,
    next: Index,
}

/// One owner's free blocks.
pub(super) struct FreeList<O> {
    pub(super) tag: Tag,
    pub(super) owner: O,
    /// No block on the list has a later epoch.
    pub(super) latest: Epoch,
    bins: Bins,
}

/// A block that has been taken out of the arena.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub(super) index: Index,
    pub(super) address: u64,
    pub(super) size: usize,
    /// The taker's last epoch that may still use the block.
    pub(super) epoch: Epoch,
}

pub(super) struct Arena<O> {
    blocks: Vec<Block>,
    vacant: Index,
    clean: Bins,
    /// Sorted by tag.
    lists: Vec<FreeList<O>>,
    /// The position of the list that was last looked for.
    recent: usize,
    /// The last block that was freed for an owner. It still counts as used, since the next request
    /// is often the same owner's for the same size.
    last_freed: Option<Freed>,
}

/// A block on its way to an owner's list.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub(super) index: Index,
    pub(super) tag: Tag,
    /// The owner's last epoch that may use the block.
    pub(super) epoch: Epoch,
    /// Clean neighbours below this size join the block. Otherwise the rest of each new page would
    /// divide the owner's free memory for good.
    pub(super) remnant: usize,
}

impl<O: Clone> Arena<O> {
    pub(super) const EMPTY: Self = Self {
        blocks: Vec::new(),
        vacant: NONE,
        clean: Bins::EMPTY,
        lists: Vec::new(),
        recent: 0,
        last_freed: None,
    };

    pub(super) fn lists(&self) -> &[FreeList<O>] {
        &self.lists
    }

    /// Whether there is no segment.
    pub(super) fn is_empty(&self) -> bool {
        self.blocks.iter().all(|block| block.tag == VACANT)
    }

    /// The size of all blocks on one list.
    pub(super) fn bytes_of(&self, list: &FreeList<O>) -> usize {
        let last = self.last_freed.filter(|it| it.tag == list.tag);
        list.bins.bytes
            + last
                .and_then(|it| self.get(it.index))
                .map_or(0, |it| it.size)
    }

    #[inline]
    fn find_in_bins(&mut self, size: usize, tag: Tag) -> Option<Index> {
        let (bin, bins) = (bin_of(size), self.bins(tag)?);
        let (mut index, greater) = (bins.head(bin), bins.head_above(bin));
        for _ in 0..TRIES {
            match self.get(index) {
                Some(block) if block.size >= size => return Some(index),
                Some(block) => index = block.next,
                None => break,
            }
        }
        greater
    }

    /// Takes one of the owner's blocks, or else a clean one, in constant time. It splits no block
    /// that is larger than `largest`.
    #[inline(always)]
    pub(super) fn take(&mut self, size: usize, largest: usize, tag: Tag) -> Result<Option<Taken>> {
        if let Some(last) = self.last_freed.filter(|it| it.tag == tag) {
            if self.at(last.index).size == size {
                self.last_freed = None;
                let (index, address, epoch) = (last.index, self.at(last.index).address, last.epoch);
                return Ok(Some(Taken {
                    index,
                    address,
                    size,
                    epoch,
                }));
            }
        }
        self.search_bins(size, largest, tag)
    }

    fn search_bins(&mut self, size: usize, largest: usize, tag: Tag) -> Result<Option<Taken>> {
        self.settle_last_freed();
        self.make_room()?;
        let found = self
            .find_in_bins(size, tag)
            .or_else(|| self.find_in_bins(size, CLEAN));
        let found = found.filter(|&index| self.at(index).size <= largest);
        Ok(found.map(|index| self.take_from(index, size)))
    }

    /// The size of the blocks that an owner may have, from `index` on in one direction.
    fn run(&self, mut index: Index, tag: Tag, step: fn(&Block) -> Index) -> usize {
        let mut size = 0;
        while let Some(block) = self
            .get(index)
            .filter(|it| it.tag == tag || it.tag == CLEAN)
        {
            (size, index) = (size + block.size, step(block));
        }
        size
    }

    /// Looks at every block, and takes from the smallest run of the owner's and clean ones that fits.
    pub(super) fn take_from_run(
        &mut self,
        size: usize,
        largest: usize,
        tag: Tag,
    ) -> Result<Option<Taken>> {
        self.settle_last_freed();
        self.make_room()?;
        let is_usable = |index| self.has_tag(index, tag) || self.has_tag(index, CLEAN);
        let starts = (0..)
            .zip(&self.blocks)
            .filter(|(index, it)| is_usable(*index) && !is_usable(it.below));
        let runs = starts.map(|(index, _)| (self.run(index, tag, |it| it.above), index));
        let best = runs.filter(|run| (size..=largest).contains(&run.0)).min();
        Ok(best.map(|(_, index)| self.take_from(index, size)))
    }

    /// Takes the fewest pages of a hole that, once they have memory and are freed, complete a run
    /// of `size` bytes for the owner.
    pub(super) fn take_hole(
        &mut self,
        size: usize,
        tag: Tag,
        page: usize,
    ) -> Result<Option<Taken>> {
        self.make_room()?;
        let holes = (0..).zip(&self.blocks).filter(|(_, it)| it.tag == HOLE);
        let fitting = holes.filter_map(|(index, hole)| {
            let missing = size.saturating_sub(self.run(hole.below, tag, |it| it.below));
            let missing = missing.max(1).next_multiple_of(page);
            (missing <= hole.size).then_some((missing, hole.size, index))
        });
        Ok(fitting
            .min()
            .map(|(missing, _, index)| self.take_from(index, missing)))
    }

    /// Adds a segment, which is one hole unless it `has_memory`.
    pub(super) fn add_segment(
        &mut self,
        address: u64,
        size: usize,
        has_memory: bool,
    ) -> Result<()> {
        self.make_room()?;
        let [below, above, previous, next] = [NONE; 4];
        let (tag, epoch) = (if has_memory { CLEAN } else { HOLE }, 0);
        let index = self.insert(Block {
            address,
            size,
            tag,
            epoch,
            below,
            above,
            previous,
            next,
        });
        self.link(index);
        Ok(())
    }

    /// Frees a block that nothing uses.
    #[inline]
    pub(super) fn free(&mut self, index: Index) {
        self.settle(index, CLEAN, 0);
    }

    /// Frees a block that its owner's work may still use. It fails only if the owner has no list yet
    /// and the host has no memory for one.
    #[inline]
    pub(super) fn free_for(&mut self, owner: &O, freed: Freed) -> Result<()> {
        self.prepare_list(owner, freed.tag, freed.epoch)?;
        if self.last_freed.is_some() {
            self.settle_last_freed();
        }
        self.last_freed = Some(freed);
        Ok(())
    }

    /// Makes sure that an owner has a list, which is about to get a block of this epoch.
    #[inline]
    fn prepare_list(&mut self, owner: &O, tag: Tag, epoch: Epoch) -> Result<()> {
        let position = match self.position(tag) {
            Ok(position) => position,
            Err(position) => self.add_list(position, tag, owner.clone())?,
        };
        let latest = &mut self.lists[position].latest;
        *latest = epoch.max(*latest);
        Ok(())
    }

    /// Moves the blocks that have the tag `from.0`, up to the epoch `from.1`, to an heir with the tag
    /// and the epoch `to`.
    pub(super) fn bequeath(
        &mut self,
        from: (Tag, Epoch),
        heir: &O,
        to: (Tag, Epoch),
    ) -> Result<()> {
        self.settle_last_freed();
        for index in 0..self.blocks.len() as Index {
            if self.has_tag(index, from.0) && self.at(index).epoch <= from.1 {
                self.prepare_list(heir, to.0, to.1)?;
                self.unlink(index);
                self.settle(index, to.0, to.1);
            }
        }
        Ok(())
    }

    fn settle_last_freed(&mut self) {
        let Some(freed) = self.last_freed.take() else {
            return;
        };
        let index = self.settle(freed.index, freed.tag, freed.epoch);
        let Block { below, above, .. } = *self.at(index);
        for neighbour in [above, below] {
            let is_remnant = |it: &Block| it.tag == CLEAN && it.size < freed.remnant;
            if self.get(neighbour).is_some_and(is_remnant) {
                self.unlink(neighbour);
                self.settle(neighbour, freed.tag, freed.epoch);
            }
        }
    }

    #[cold]
    fn add_list(&mut self, position: usize, tag: Tag, owner: O) -> Result<usize> {
        fallible::reserved(self.lists.try_reserve(1))?;
        self.lists.insert(
            position,
            FreeList {
                tag,
                owner,
                latest: 0,
                bins: Bins::EMPTY,
            },
        );
        Ok(position)
    }

    /// Makes clean every block whose owner is done with it, and drops the lists that are then empty.
    pub(super) fn clean(&mut self, has_ended: impl Fn(&O, Epoch) -> bool) {
        self.settle_last_freed();
        for index in 0..self.blocks.len() as Index {
            let Block { tag, epoch, .. } = *self.at(index);
            let list = self.position(tag);
            if list.is_ok_and(|position| has_ended(&self.lists[position].owner, epoch)) {
                self.unlink(index);
                self.free(index);
            }
        }
        self.lists.retain(|list| list.bins.bytes > 0);
    }

    /// Takes clean memory that can go back to the driver, from the entry `*cursor` on: the whole pages
    /// of one block, up to about `wanted` bytes, or without a page size a whole segment. A segment
    /// that never got any memory is taken too, and has the size zero.
    pub(super) fn take_unused(
        &mut self,
        cursor: &mut Index,
        page: Option<usize>,
        wanted: usize,
    ) -> Option<Taken> {
        loop {
            let (index, block) = (*cursor, *self.get(*cursor)?);
            *cursor += 1;
            let is_whole = (block.below, block.above) == (NONE, NONE);
            if block.tag == HOLE && is_whole {
                let size = 0;
                return Some(Taken {
                    size,
                    ..self.take_from(index, block.size)
                });
            } else if block.tag != CLEAN {
                continue;
            }
            let (first, last) = (block.address as usize, block.address as usize + block.size);
            let (start, end) = match page {
                Some(page) => {
                    let end = last / page * page;
                    let start = end.saturating_sub(wanted) / page * page;
                    (start.max(first.next_multiple_of(page)), end)
                }
                None if is_whole => (first, last),
                None => continue,
            };
            if start >= end || ((start, end) != (first, last) && self.make_room().is_err()) {
                continue;
            }
            let lower = (start > first).then(|| self.take_from(index, start - first));
            let pages = if lower.is_some() {
                self.at(index).above
            } else {
                index
            };
            let pages = self.take_from(pages, end - start);
            if let Some(lower) = lower {
                self.free(lower.index);
            }
            return Some(pages);
        }
    }

    /// Turns a block that has lost its memory into a hole. If that leaves nothing of its segment, the
    /// segment is removed, and its address and size are returned.
    pub(super) fn vacate(&mut self, index: Index) -> Option<(u64, usize)> {
        let index = self.settle(index, HOLE, 0);
        let hole = Some(*self.at(index)).filter(|it| (it.below, it.above) == (NONE, NONE))?;
        self.remove(index);
        Some((hole.address, hole.size))
    }
}

//! Linking, splitting and merging an arena's blocks.

use super::{Arena, Block, CLEAN, Tag, Taken, USED, VACANT};
use crate::owned::memory::bins::{Bins, Index, NONE, bin_of};
use crate::owned::order::Epoch;
use crate::{Result, fallible};

impl<O> Arena<O> {
    #[inline]
    pub(super) fn at(&mut self, index: Index) -> &mut Block {
        &mut self.blocks[index as usize]
    }

    /// The block at an index that may be [`NONE`].
    #[inline]
    pub(super) fn get(&self, index: Index) -> Option<&Block> {
        self.blocks.get(index as usize)
    }

    #[inline]
    pub(super) fn has_tag(&self, index: Index, tag: Tag) -> bool {
        self.get(index).is_some_and(|block| block.tag == tag)
    }

    #[inline]
    pub(super) fn bins(&mut self, tag: Tag) -> Option<&mut Bins> {
        if tag == CLEAN {
            return Some(&mut self.clean);
        }
        let position = self.position(tag).ok()?;
        Some(&mut self.lists.get_mut(position)?.bins)
    }

    /// Where an owner's list is, or else where it belongs. One owner often asks many times in a row.
    #[inline(always)]
    pub(super) fn position(&mut self, tag: Tag) -> Result<usize, usize> {
        if self.lists.get(self.recent).is_none_or(|it| it.tag != tag) {
            self.recent = self.search_lists(tag)?;
        }
        Ok(self.recent)
    }

    #[inline(never)]
    fn search_lists(&self, tag: Tag) -> Result<usize, usize> {
        self.lists.binary_search_by_key(&tag, |list| list.tag)
    }

    /// Puts a block into the bin for its size, if its tag has a list.
    #[inline]
    pub(super) fn link(&mut self, index: Index) {
        let Block { size, tag, .. } = *self.at(index);
        let Some(bins) = self.bins(tag) else { return };
        let (bin, next) = (bin_of(size), bins.head(bin_of(size)));
        bins.set_head(bin, index);
        bins.bytes += size;
        (self.at(index).previous, self.at(index).next) = (NONE, next);
        if next != NONE {
            self.at(next).previous = index;
        }
    }

    /// Takes a block out of its bin, if it is in one.
    #[inline]
    pub(super) fn unlink(&mut self, index: Index) {
        let Block {
            size,
            tag,
            previous,
            next,
            ..
        } = *self.at(index);
        let Some(bins) = self.bins(tag) else { return };
        bins.bytes -= size;
        match previous {
            NONE => bins.set_head(bin_of(size), next),
            _ => self.at(previous).next = next,
        }
        if next != NONE {
            self.at(next).previous = previous;
        }
    }

    /// Makes room for two more blocks, so that the steps which follow cannot fail.
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<()> {
        fallible::reserved(self.blocks.try_reserve(2))
    }

    #[inline]
    pub(super) fn insert(&mut self, block: Block) -> Index {
        if self.vacant == NONE {
            self.blocks.push(block);
            return self.blocks.len() as Index - 1;
        }
        let index = self.vacant;
        self.vacant = core::mem::replace(self.at(index), block).next;
        index
    }

    #[inline]
    pub(super) fn remove(&mut self, index: Index) {
        (self.at(index).tag, self.at(index).next) = (VACANT, self.vacant);
        self.vacant = index;
    }

    /// Cuts a block that is in no bin after `size` bytes, and returns the upper part if there is one.
    #[inline]
    fn split(&mut self, index: Index, size: usize) -> Option<Index> {
        let whole = Some(*self.at(index)).filter(|whole| whole.size > size)?;
        let upper = self.insert(Block {
            address: whole.address + size as u64,
            size: whole.size - size,
            below: index,
            ..whole
        });
        (self.at(index).size, self.at(index).above) = (size, upper);
        if whole.above != NONE {
            self.at(whole.above).below = upper;
        }
        Some(upper)
    }

    /// Adds the block above to this one. Neither is in a bin.
    #[inline]
    fn absorb_above(&mut self, index: Index) {
        let upper_index = self.at(index).above;
        let upper = *self.at(upper_index);
        let block = self.at(index);
        (block.size, block.above) = (block.size + upper.size, upper.above);
        block.epoch = block.epoch.max(upper.epoch);
        if upper.above != NONE {
            self.at(upper.above).below = index;
        }
        self.remove(upper_index);
    }

    /// Tags a block that is in no bin, merges it with neighbours that have that tag, and returns the
    /// result.
    #[inline]
    pub(super) fn settle(&mut self, mut index: Index, tag: Tag, epoch: Epoch) -> Index {
        (self.at(index).tag, self.at(index).epoch) = (tag, epoch);
        let Block { below, above, .. } = *self.at(index);
        if self.has_tag(above, tag) {
            self.unlink(above);
            self.absorb_above(index);
        }
        if self.has_tag(below, tag) {
            self.unlink(below);
            self.absorb_above(below);
            index = below;
        }
        self.link(index);
        index
    }

    /// Takes the first `size` bytes from a block upwards, across as many free blocks as that needs.
    #[inline]
    pub(super) fn take_from(&mut self, index: Index, size: usize) -> Taken {
        let mut last = index;
        let mut missing = size;
        loop {
            self.unlink(last);
            if let Some(rest) = self.split(last, missing) {
                self.link(rest);
            }
            missing -= self.at(last).size;
            if last != index {
                self.absorb_above(index);
            }
            if missing == 0 {
                break;
            }
            last = self.at(index).above;
        }
        let block = self.at(index);
        block.tag = USED;
        let (address, epoch) = (block.address, block.epoch);
        Taken {
            index,
            address,
            size,
            epoch,
        }
    }
}

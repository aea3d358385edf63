//! The heads of free lists by size, which find a block that fits in constant time.
//!
//! Each power of two is divided into eight bins, so the sizes in one bin differ by an eighth at most.

/// Blocks are multiples of this, and so are aligned to it.
pub(super) const UNIT: usize = 512;

/// The position of a block in its arena.
pub(super) type Index = u32;

/// No block.
pub(super) const NONE: Index = Index::MAX;

const BINS: usize = 256;

pub(super) struct Bins {
    /// One bit for each bin that is not empty.
    occupied: [u64; BINS / 64],
    heads: [Index; BINS],
    /// The size of all blocks in the bins.
    pub(super) bytes: usize,
}

/// The bin of a size. A greater size never has a lower bin.
#[inline]
pub(super) fn bin_of(size: usize) -> usize {
    let units = size / UNIT;
    let shift = (units | 8).ilog2() as usize - 3;
    (shift * 8 + (units >> shift)).min(BINS - 1)
}

impl Bins {
    pub(super) const EMPTY: Self = Self {
        occupied: [0; BINS / 64],
        heads: [NONE; BINS],
        bytes: 0,
    };

    #[inline]
    pub(super) fn head(&self, bin: usize) -> Index {
        self.heads[bin]
    }

    #[inline]
    pub(super) fn set_head(&mut self, bin: usize, head: Index) {
        self.heads[bin] = head;
        let word = &mut self.occupied[bin / 64];
        *word = *word & !(1 << (bin % 64)) | u64::from(head != NONE) << (bin % 64);
    }

    /// The head of the lowest bin above `bin` that is not empty.
    #[inline]
    pub(super) fn head_above(&self, bin: usize) -> Option<Index> {
        let mut mask = !1 << (bin % 64);
        (bin / 64..BINS / 64).find_map(|word| {
            let bits = self.occupied[word] & core::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| self.heads[word * 64 + bits.trailing_zeros() as usize])
        })
    }
}

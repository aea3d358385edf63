//! What a device keeps to be fast: its limits, and the list that kept blocks are held in.

use alloc::{boxed::Box, vec::Vec};
use core::{
    alloc::Layout,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{host_memory, pool, relay, shelf};
use crate::{
    Result,
    owned::{Device, context, lock::Lock, order::release},
};

/// How much a device may keep and use to be fast. See [`Device::set_limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Device memory from dropped buffers that is kept for reuse. The default is 256 MiB.
    pub device_bytes: usize,
    /// Pinned memory that is kept for reuse. The default is 128 MiB.
    pub pinned_bytes: usize,
    /// Threads for large copies to or from a slice, of which at most 16 are used. The
    /// default is half the cores, up to 8, and none with fewer than four cores or without `std`.
    pub copy_threads: usize,
}

impl Limits {
    /// Nothing is kept and no thread is started.
    pub const NONE: Self = Self {
        device_bytes: 0,
        pinned_bytes: 0,
        copy_threads: 0,
    };
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            device_bytes: 256 << 20,
            pinned_bytes: 128 << 20,
            #[cfg(feature = "std")]
            copy_threads: super::staging::default_threads(),
            #[cfg(not(feature = "std"))]
            copy_threads: 0,
        }
    }
}

/// One device's limits, and what it keeps apart from its pool.
pub(crate) struct Reuse {
    device_bytes: AtomicUsize,
    pinned_bytes: AtomicUsize,
    copy_threads: AtomicUsize,
    pub(super) shelves: Lock<shelf::Shelves>,
    pub(super) pinned: Lock<Blocks>,
    pub(super) relay: Lock<relay::Relay>,
    pub(super) spare_pools: Lock<Option<Box<pool::Spare>>>,
    #[cfg(feature = "std")]
    pub(super) stage: Lock<super::staging::Stage>,
}

impl Reuse {
    pub(crate) fn new() -> Self {
        let limits = Limits::default();
        Self {
            device_bytes: limits.device_bytes.into(),
            pinned_bytes: limits.pinned_bytes.into(),
            copy_threads: limits.copy_threads.into(),
            shelves: Lock::new(Default::default()),
            pinned: Lock::new(Default::default()),
            relay: Lock::new(Default::default()),
            spare_pools: Lock::new(None),
            #[cfg(feature = "std")]
            stage: Lock::new(Default::default()),
        }
    }

    /// The part of the device's limit that its streams' shelves share. The rest is its pool's.
    #[inline]
    pub(super) fn shelves_limit(&self) -> usize {
        self.device_bytes.load(Relaxed) / 4
    }

    /// A sixteenth of the pinned limit is for the relay.
    pub(super) fn relay_blocks(&self) -> usize {
        (self.pinned_bytes.load(Relaxed) / 16 / relay::BLOCK_BYTES).min(relay::MOST_BLOCKS)
    }

    pub(super) fn kept_pinned_limit(&self) -> usize {
        let relayed = self.relay_blocks() * relay::BLOCK_BYTES;
        self.pinned_bytes.load(Relaxed).saturating_sub(relayed)
    }

    pub(super) fn pool_limit(&self) -> usize {
        self.device_bytes.load(Relaxed) / 4 * 3
    }
}

impl Device {
    /// The limits in force.
    pub fn limits(self) -> Limits {
        let reuse = self.reuse();
        Limits {
            device_bytes: reuse.device_bytes.load(Relaxed),
            pinned_bytes: reuse.pinned_bytes.load(Relaxed),
            copy_threads: reuse.copy_threads.load(Relaxed),
        }
    }

    /// Changes the limits for every user of this device in the process, and then does a
    /// [`Self::trim`]. If that fails, the new limits hold all the same.
    pub fn set_limits(self, limits: Limits) -> Result<()> {
        let reuse = self.reuse();
        reuse.device_bytes.store(limits.device_bytes, Relaxed);
        reuse.pinned_bytes.store(limits.pinned_bytes, Relaxed);
        reuse.copy_threads.store(limits.copy_threads, Relaxed);
        self.trim()
    }

    /// Gives back the device and pinned memory that is kept for reuse, and ends the copy threads. It
    /// waits for work that uses dropped objects.
    pub fn trim(self) -> Result<()> {
        let _current = self.enter()?;
        let _relaxed = context::Relaxed::enter()?;
        shelf::empty_all(self);
        relay::empty(self);
        #[cfg(feature = "std")]
        super::staging::dismiss_crew(self);
        release::collect_waiting(self);
        host_memory::trim(self);
        self.default_resource().trim(self)
    }
}

/// Memory that was freed by its user, and not by us.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) address: u64,
    pub(super) layout: Layout,
}

/// A few blocks, oldest first. Dropping the list leaks them.
#[derive(Default)]
pub(super) struct Blocks {
    list: Vec<Block>,
    bytes: usize,
}

impl Blocks {
    /// Few enough to search one by one.
    const MOST: usize = 32;

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.list.len() >= Self::MOST
    }

    /// Makes room for a full list, so that [`Self::push`] never allocates.
    pub(super) fn reserve(&mut self) -> bool {
        self.list.capacity() > 0 || self.list.try_reserve_exact(Self::MOST).is_ok()
    }

    /// The list must be reserved, and not full.
    #[inline]
    pub(super) fn push(&mut self, block: Block) {
        self.bytes += block.layout.size();
        self.list.push(block);
    }

    #[inline]
    pub(super) fn position(&self, least: usize, most: usize) -> Option<usize> {
        let fits = |block: &Block| least <= block.layout.size() && block.layout.size() <= most;
        self.list.iter().rposition(fits)
    }

    #[cfg(feature = "std")]
    pub(super) fn has(&self, least: usize, most: usize) -> bool {
        self.position(least, most).is_some()
    }

    /// The newest block with a size in this range.
    #[inline]
    pub(super) fn take(&mut self, least: usize, most: usize) -> Option<Block> {
        Some(self.remove(self.position(least, most)?))
    }

    /// The oldest block of at least this size.
    pub(super) fn take_oldest(&mut self, least: usize) -> Option<Block> {
        let fits = |block: &Block| least <= block.layout.size();
        Some(self.remove(self.list.iter().position(fits)?))
    }

    #[inline]
    pub(super) fn remove(&mut self, index: usize) -> Block {
        // It is nearly always the last, and `remove` would call `memmove` even then.
        let is_last = index + 1 == self.list.len();
        let block = if is_last {
            self.list.swap_remove(index)
        } else {
            self.list.remove(index)
        };
        self.bytes -= block.layout.size();
        block
    }
}

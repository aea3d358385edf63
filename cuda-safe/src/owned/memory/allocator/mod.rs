//! The one allocator. Each device has an instance for its own memory, and one for pinned memory.
//! Each graph pool has one more.
//!
//! **Reuse.** A buffer that is dropped on the stream that allocated it goes onto that stream's free
//! list at once, since the stream's later work is after its uses. Everyone else gets the block only
//! when it is clean, which is once that work is known to have finished. So an allocation makes no
//! stream wait for another. A capture's temporaries go onto a list that stays its own until the graph is gone.
//!
//! **Growth.** If no block fits, the allocator asks how far the streams have got, and only then gets
//! more memory. Small and large blocks never share an arena, so a small buffer cannot keep a large
//! page from going back.
//!
//! No driver call is made under the lock. A range that is being mapped or unmapped counts as used.

mod private;
mod shrinking;

pub(super) use self::private::PrivateAllocator;

use core::mem;

use super::arena::{Arena, CLEAN, Freed, Tag, Taken};
use super::backing::{self, Backing, SMALLEST_PAGE};
use super::bins::{Index, NONE, UNIT};
use crate::owned::base::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use crate::owned::base::{
    Cleanup, ContextId, Device, Guard, Lock, MOST_DEVICES, PerDevice, clock, optional, or_report,
};
use crate::owned::order::{
    Epoch, NEVER, StreamKind, Timeline, current_epoch, guarded, housekeeping, release,
};
use crate::{Error, Kind, Result, driver, fallible::Shared};

/// Each of the two arenas has its page size, and the least that it reserves at a time.
const PAGES: [usize; 2] = [SMALLEST_PAGE, 16 << 20];
const SEGMENTS: [usize; 2] = [256 << 20, 16 << 30];
/// The most that the arena of small blocks maps beyond what a request needs.
const MOST_EXTRA: usize = 32 << 20;
/// With more free lists than this, housekeeping cleans them even under the limit.
const MOST_LISTS: usize = 64;

pub(crate) const DEFAULT_DEVICE_BYTES: usize = 256 << 20;
pub(crate) const DEFAULT_PINNED_BYTES: usize = 128 << 20;

/// The most and the least that was in use over some time, and when the most was reached.
#[derive(Clone, Copy)]
struct Demand {
    peak: usize,
    trough: usize,
    time: clock::Milliseconds,
}

struct State {
    arenas: [Arena<Shared<Timeline>>; 2],
    backing: Option<Backing>,
    /// Memory that is not mapped dies with this context. Each reset starts a new generation.
    context: Option<ContextId>,
    generation: u32,
    /// The bytes that have memory behind them, and those of them that are handed out.
    reserved: usize,
    live: usize,
    /// Since housekeeping last looked, and the greatest before that which has not expired.
    current: Demand,
    earlier: Demand,
}

struct Instance {
    state: Lock<State>,
    limit: AtomicUsize,
    /// The backing is known, and survives a reset, so an allocation need check neither.
    is_mapped: AtomicBool,
}

impl Instance {
    const fn new(backing: Option<Backing>, limit: usize) -> Self {
        let none = Demand {
            peak: 0,
            trough: 0,
            time: 0,
        };
        Self {
            state: Lock::new(State {
                arenas: [Arena::EMPTY, Arena::EMPTY],
                backing,
                context: None,
                generation: 0,
                reserved: 0,
                live: 0,
                current: none,
                earlier: none,
            }),
            limit: AtomicUsize::new(limit),
            is_mapped: AtomicBool::new(false),
        }
    }
}

/// One device's allocator for one kind of memory.
#[derive(Clone, Copy)]
pub(crate) struct Allocator {
    device: Device,
    instance: &'static Instance,
}

/// Memory from an allocator. Dropping it says that nothing uses the memory any more.
pub(crate) struct Block {
    allocator: Allocator,
    pub(crate) address: u64,
    size: usize,
    /// It is [`NONE`] once the block has been freed.
    index: Index,
    generation: u32,
}

/// The arena for a size.
#[inline]
fn class_of(size: usize) -> usize {
    usize::from(size >= SMALLEST_PAGE)
}

impl State {
    /// Counts a block as handed out.
    #[inline(always)]
    fn hand_out(&mut self, allocator: Allocator, taken: Taken) -> (Block, Epoch) {
        self.live += taken.size;
        if self.live > self.current.peak {
            (self.current.peak, self.current.time) = (self.live, clock::now());
        }
        let (
            Taken {
                index,
                address,
                size,
                epoch,
            },
            generation,
        ) = (taken, self.generation);
        (
            Block {
                allocator,
                address,
                size,
                index,
                generation,
            },
            epoch,
        )
    }

    fn list_count(&self) -> usize {
        self.arenas.iter().map(|arena| arena.lists().len()).sum()
    }
}

impl Allocator {
    #[inline]
    pub(crate) fn for_device(device: Device) -> Self {
        static ALL: PerDevice<Instance> =
            PerDevice([const { Instance::new(None, DEFAULT_DEVICE_BYTES) }; MOST_DEVICES]);
        Self {
            device,
            instance: ALL.of(device),
        }
    }

    #[inline]
    pub(crate) fn for_pinned(device: Device) -> Self {
        static ALL: PerDevice<Instance> = PerDevice(
            [const { Instance::new(Some(Backing::Pinned), DEFAULT_PINNED_BYTES) }; MOST_DEVICES],
        );
        Self {
            device,
            instance: ALL.of(device),
        }
    }

    /// How much an idle program keeps.
    #[inline]
    pub(crate) fn limit(self) -> usize {
        self.instance.limit.load(Relaxed)
    }

    pub(super) fn set_limit(self, limit: usize) {
        self.instance.limit.store(limit, Relaxed);
    }

    #[inline]
    fn lock(self) -> Guard<'static, State> {
        self.instance.state.lock()
    }

    /// Chooses the backing at the first use, and forgets memory that a reset has taken away.
    fn backing(self) -> Result<Backing> {
        let (context, mut state) = (ContextId::of(self.device)?, self.lock());
        if state
            .context
            .replace(context)
            .is_some_and(|old| old != context)
            && state.backing != Some(Backing::Mapped)
        {
            (state.arenas, state.reserved, state.live) = ([Arena::EMPTY, Arena::EMPTY], 0, 0);
            (state.generation, state.current.trough) = (state.generation + 1, 0);
        }
        if let Some(backing) = state.backing {
            return Ok(backing);
        }
        drop(state);
        let backing = Backing::of(self.device)?;
        self.lock().backing = Some(backing);
        self.instance
            .is_mapped
            .store(backing == Backing::Mapped, Relaxed);
        Ok(backing)
    }

    /// The quick part of [`Self::allocate`], which finds a block of mapped memory in the bins or gives up.
    #[inline(always)]
    pub(crate) fn reuse(self, size: usize, tag: Tag) -> Option<(Block, Epoch)> {
        self.instance.is_mapped.load(Relaxed).then_some(())?;
        let (size, mut state) = (size.next_multiple_of(UNIT), self.lock());
        let taken = state.arenas[class_of(size)].take(size, usize::MAX, tag);
        Some(state.hand_out(self, taken.ok()??))
    }

    /// A block of at least `size` bytes, which is not zero, and the last epoch in which `owner` may
    /// still be using it. It never waits, and does not try again when memory is short.
    #[inline(never)]
    pub(crate) fn allocate(
        self,
        size: usize,
        owner: Option<&Shared<Timeline>>,
    ) -> Result<(Block, Epoch)> {
        let (size, tag) = (
            size.next_multiple_of(UNIT),
            owner.map_or(CLEAN, |it| it.id()),
        );
        let is_mapped = self.instance.is_mapped.load(Relaxed);
        let backing = if is_mapped {
            Backing::Mapped
        } else {
            self.backing()?
        };
        let mut state = self.lock();
        match state.arenas[class_of(size)].take(size, backing.largest_split(size), tag)? {
            Some(taken) => Ok(state.hand_out(self, taken)),
            None => self.search_or_grow(state, backing, size, owner),
        }
    }

    #[cold]
    fn search_or_grow(
        self,
        mut state: Guard<'static, State>,
        backing: Backing,
        size: usize,
        owner: Option<&Shared<Timeline>>,
    ) -> Result<(Block, Epoch)> {
        let (class, largest) = (class_of(size), backing.largest_split(size));
        let (tag, mut has_polled) = (owner.map_or(CLEAN, |it| it.id()), false);
        loop {
            if let Some(taken) = state.arenas[class].take_from_run(size, largest, tag)? {
                return Ok(state.hand_out(self, taken));
            }
            // A search takes longer the more small blocks there are, so their arena grows in larger steps.
            let is_crowded = class == 0 && backing == Backing::Mapped;
            let extra = (state.live / 64).min(MOST_EXTRA) / SMALLEST_PAGE * SMALLEST_PAGE;
            let extra = if is_crowded { extra } else { 0 };
            drop(state);
            state = if mem::replace(&mut has_polled, true) {
                match self.grow(backing, class, size + extra, tag) {
                    Err(error) if extra > 0 && error.kind() == Kind::OutOfMemory => {
                        self.grow(backing, class, size, tag)
                    }
                    grown => grown,
                }?
            } else {
                release::collect_cheap(self.device);
                self.clean(tag, |other, epoch| {
                    if !other.peek(epoch) && !other.is_lost() {
                        owner.map(|heir| optional(self.inherit(heir, other, epoch)));
                    }
                });
                self.lock()
            };
        }
    }

    /// Takes over the blocks of another wrapper of the same raw stream, up to `epoch`. A library that
    /// adopts its caller's stream at each call would otherwise never reuse anything. A branch of a graph
    /// likewise takes over the blocks of a branch that it follows.
    fn inherit(self, heir: &Shared<Timeline>, other: &Timeline, epoch: Epoch) -> Result<()> {
        if let Some((ours, theirs)) = heir.branch.as_ref().zip(other.branch.as_ref()) {
            let followed = ours.followed_epoch(&guarded::lock(), theirs);
            return self.bequeath((other.id(), followed), heir, current_epoch());
        }
        // The driver may have given the handle of a stream that this crate destroyed to a new one.
        let may_be_same = other.kind() != StreamKind::Created || !other.is_sealed();
        if may_be_same
            && heir.is_running()
            && heir.is_same_stream(other)
            && heir.try_follow(other, epoch)?
        {
            return self.bequeath((other.id(), epoch), heir, heir.latest());
        }
        Ok(())
    }

    fn bequeath(self, from: (Tag, Epoch), heir: &Shared<Timeline>, epoch: Epoch) -> Result<()> {
        if from.1 == NEVER {
            return Ok(());
        }
        (self.lock().arenas.iter_mut())
            .try_for_each(|it| it.bequeath(from, heir, (heir.id(), epoch)))
    }

    /// Takes one step towards a run of `size` bytes. The lock comes back held, so that the caller has
    /// the new memory before anyone else.
    fn grow(
        self,
        backing: Backing,
        class: usize,
        size: usize,
        tag: Tag,
    ) -> Result<Guard<'static, State>> {
        housekeeping::set_shrink(shrinking::shrink_both);
        let page = PAGES[class];
        let entered = self.device.enter_relaxed()?;
        let hole = self.lock().arenas[class].take_hole(size, tag, page)?;
        let Some(hole) = hole else {
            let (address, size) = self.new_segment(backing, class, size)?;
            drop(entered);
            let mut state = self.lock();
            if let Err(error) =
                state.arenas[class].add_segment(address, size, backing != Backing::Mapped)
            {
                drop(state);
                self.free_segment(backing, address, size);
                return Err(error);
            }
            state.reserved += if backing == Backing::Mapped { 0 } else { size };
            return Ok(state);
        };
        let mut size = 0;
        // SAFETY: the hole is reserved, and counts as used until it is freed or vacated below.
        let mapped = unsafe { backing::map(self.device, hole.address, hole.size, page, &mut size) };
        if let Err(error) = mapped {
            self.vacate(backing, class, Taken { size, ..hole });
            return Err(error);
        }
        drop(entered);
        let mut state = self.lock();
        state.reserved += hole.size;
        state.arenas[class].free(hole.index);
        Ok(state)
    }

    /// The address and the size of a new segment for a block of `size` bytes.
    fn new_segment(self, backing: Backing, class: usize, size: usize) -> Result<(u64, usize)> {
        let page = PAGES[class];
        let new = |size: usize| Ok((backing.new_segment(self.device, size, page)?, size));
        if backing != Backing::Mapped {
            self.bound_backlog(backing);
            // Rounding up lets a segment serve later requests that are a little larger.
            let step = (1 << size.ilog2() >> 3).clamp(SMALLEST_PAGE, 64 << 20);
            return new(size.next_multiple_of(step));
        }
        let total = self.device.total_memory()?;
        if size > total {
            let error = Error::new(
                Kind::OutOfMemory,
                &"the buffer is larger than the device's memory",
            );
            return Err(error.detailed(format_args!("{size} bytes, of {total}")));
        }
        // Addresses cost nothing, unless `ulimit -v` limits them.
        let roomy = (8 * size)
            .max(self.lock().reserved)
            .min(total)
            .max(SEGMENTS[class]);
        new(roomy.next_multiple_of(page)).or_else(|error: Error| match error.kind() {
            Kind::OutOfMemory => new(size.next_multiple_of(page)),
            _ => Err(error),
        })
    }

    fn free_segment(self, backing: Backing, address: u64, size: usize) {
        if let Some(_cleanup) = Cleanup::enter(self.device) {
            // SAFETY: the segment is in no arena, and had nothing in use.
            or_report(unsafe { backing.free_segment(address, size) });
        }
    }

    /// Takes the memory from a block that nothing uses. Pages that stay mapped are leaked.
    fn vacate(self, backing: Backing, class: usize, block: Taken) {
        if backing == Backing::Mapped && block.size > 0 {
            let _cleanup = Cleanup::enter(self.device);
            // SAFETY: these are whole pages that nothing uses.
            if or_report(unsafe { driver::mem_unmap(block.address, block.size) }).is_none() {
                return;
            }
        }
        let segment = self.lock().arenas[class].vacate(block.index);
        if let Some((address, size)) = segment {
            self.free_segment(backing, address, size);
        }
    }

    /// Lets `learn` find out how far each owner has got, and then cleans what they are done with.
    /// The owner with the tag `except` keeps its blocks.
    fn clean(self, except: Tag, mut learn: impl FnMut(&Timeline, Epoch)) {
        for class in 0..PAGES.len() {
            let mut last = CLEAN;
            let mut next = || {
                let state = self.lock();
                let lists = state.arenas[class].lists();
                let list = lists.get(lists.partition_point(|list| list.tag <= last))?;
                last = list.tag;
                Some((list.owner.clone(), list.latest))
            };
            while let Some((owner, epoch)) = next() {
                if owner.id() != except {
                    learn(&owner, epoch);
                }
            }
            self.lock().arenas[class]
                .clean(|owner, epoch| owner.id() != except && owner.has_ended(epoch));
        }
    }
}

impl Block {
    /// Frees the block for later use by `owner` alone, until that has passed `epoch`. It returns false,
    /// with nothing done, if the host is out of memory.
    #[inline(always)]
    pub(crate) fn free_for(&mut self, owner: &Shared<Timeline>, epoch: Epoch) -> bool {
        // A graph keeps its list for good, and so takes nothing that it does not need.
        let remnant = PAGES[class_of(self.size)] * usize::from(owner.is_running());
        let (index, tag) = (self.index, owner.id());
        let freed = Freed {
            index,
            tag,
            epoch,
            remnant,
        };
        self.free_with(|arena, _| arena.free_for(owner, freed).is_ok())
    }

    #[inline(always)]
    fn free_with(
        &mut self,
        free: impl FnOnce(&mut Arena<Shared<Timeline>>, Index) -> bool,
    ) -> bool {
        let mut state = self.allocator.lock();
        if state.generation == self.generation {
            if !free(&mut state.arenas[class_of(self.size)], self.index) {
                return false;
            }
            state.live -= self.size;
            state.current.trough = state.current.trough.min(state.live);
        }
        self.index = NONE;
        let has_excess =
            state.reserved - state.live > self.allocator.limit() || state.list_count() > MOST_LISTS;
        drop(state);
        if has_excess {
            housekeeping::request(self.allocator.device);
        }
        true
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if self.index != NONE {
            self.free_with(|arena, index| {
                arena.free(index);
                true
            });
        }
    }
}

//! Resources: anything that queued work can use, and that must outlive that work.

use alloc::boxed::Box;
use core::mem::{self, MaybeUninit};
use core::ptr::{self, NonNull};
use core::{cell::UnsafeCell, marker::PhantomData};

use super::{Epoch, Guarded, NEVER, Timeline, Uses, guarded, release};
use crate::Result;
use crate::fallible::{self, Shared};
use crate::owned::base::atomic::{AtomicU64, AtomicUsize, Ordering, fence};
use crate::owned::base::{Device, callback, has_bans, is_forked};

/// Who can reach a resource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// Its device alone.
    Device,
    /// Its device alone. Every launch counts as reading its module and may change the module's
    /// variables, so every other access to those counts as a write.
    Module,
    /// Only the capture with this id. It is a temporary whose memory other graphs share.
    Pooled { capture: u64 },
    /// The host, and its device or, if it is `portable`, all of them.
    Host { portable: bool, managed: bool },
}

/// What releasing a value may do, which decides who releases it and when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    /// It is bookkeeping, which any call may do in passing.
    Cheap,
    /// It runs users' code, which may take any time and may call back in.
    Callback,
    /// It makes a driver call that waits for the whole device, and holds up other threads.
    Stall,
    /// It also ruins any capture, so it happens only where the program knows that there is none.
    Synchronize,
}

/// A value that is released by dropping it, once no work can be using it.
pub(crate) trait Release: Send + Sync + 'static {
    fn cost(&self) -> Cost;

    /// Is called once, when the last owner has gone. Returns true if the value has ordered its
    /// release behind its uses by itself, and so can be dropped at once.
    fn release_in_stream_order(&mut self, _uses: &Uses) -> bool {
        false
    }

    /// Work that has to end before the release, although it is not among the uses.
    fn other_use(&self) -> Option<(&Shared<Timeline>, Epoch)> {
        None
    }
}

/// Any value, with the cost of dropping it.
pub(crate) struct Dropped<T>(pub(crate) T, pub(crate) Cost);

impl<T: Send + Sync + 'static> Release for Dropped<T> {
    fn cost(&self) -> Cost {
        self.1
    }
}

/// What changes while a resource is in use.
pub(crate) struct State {
    pub(crate) uses: Uses,
    /// Tells the resource from earlier ones at its address. It is zero until that is needed.
    pub(crate) serial: u64,
    /// The id of the capture whose graph makes the buffer anew at each launch, or zero.
    pub(crate) output_of: u64,
    /// A graph launch does not borrow its buffers, so these two stop it from running while the host
    /// holds a guard.
    pub(crate) host_readers: usize,
    pub(crate) host_writing: bool,
}

/// A resource's one allocation. After its last owner has gone it is its own entry in the queue of
/// pending frees, so dropping a resource never allocates.
pub(crate) struct Record<V: ?Sized = dyn Release> {
    owners: AtomicUsize,
    pub(crate) device: Device,
    pub(crate) place: Place,
    /// One bit for the slot of each other device whose work may use it.
    peers: AtomicU64,
    pub(crate) state: Guarded<State>,
    /// The epoch that it waits for in that queue, and the entry behind it.
    pub(crate) awaited: Epoch,
    pub(crate) next: Option<Box<Record>>,
    pub(crate) value: UnsafeCell<V>,
}

/// An owner of a resource of any type. Graphs hold these.
pub(crate) struct Resource(NonNull<Record>);

// SAFETY: the value is `Send` and `Sync`, and changes only as `Tracked::value_mut` says.
unsafe impl Send for Resource {}
// SAFETY: a reference can be cloned into an owner, so the terms are those of `Send`.
unsafe impl Sync for Resource {}
impl core::panic::RefUnwindSafe for Resource {}
impl core::panic::UnwindSafe for Resource {}

impl Resource {
    /// Identifies the resource among all that are alive.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    // These borrow single fields, since the value may be borrowed exclusively meanwhile.
    #[inline]
    fn owners(&self) -> &AtomicUsize {
        // SAFETY: this owner keeps the record alive.
        unsafe { &(*self.0.as_ptr()).owners }
    }

    #[inline]
    pub(crate) fn state(&self) -> &Guarded<State> {
        // SAFETY: this owner keeps the record alive.
        unsafe { &(*self.0.as_ptr()).state }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        // SAFETY: this owner keeps the record alive.
        unsafe { (*self.0.as_ptr()).device }
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        // SAFETY: this owner keeps the record alive.
        unsafe { (*self.0.as_ptr()).place }
    }

    fn peers(&self) -> &AtomicU64 {
        // SAFETY: this owner keeps the record alive.
        unsafe { &(*self.0.as_ptr()).peers }
    }

    /// Notes that another device's work can reach the memory.
    pub(crate) fn add_peer(&self, peer: Device) {
        self.peers().fetch_or(1 << peer.slot(), Ordering::Release);
    }

    /// Gives a part of some memory the peers of the whole.
    pub(crate) fn add_peers_of(&self, whole: &Self) {
        (self.peers()).fetch_or(whole.peers().load(Ordering::Acquire), Ordering::Release);
    }

    pub(crate) fn has_peer(&self, peer: Device) -> bool {
        self.peers().load(Ordering::Acquire) >> peer.slot() & 1 != 0
    }

    #[inline]
    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.place(), Place::Host { .. })
    }

    #[inline]
    pub(crate) fn owner_count(&self) -> usize {
        self.owners().load(Ordering::Acquire)
    }

    /// Notes all work on `timeline` so far as a use, without ordering it after the other uses.
    pub(crate) fn add_use(&self, timeline: &Shared<Timeline>, write: bool) -> Result<()> {
        let mut order = guarded::lock();
        let epoch = timeline.note_work(&mut order);
        let uses = &mut self.state().write(&mut order).uses;
        uses.reserve(timeline)?;
        uses.note(timeline, epoch, write);
        Ok(())
    }

    pub(crate) fn set_output_of(&self, capture: u64) {
        self.state().write(&mut guarded::lock()).output_of = capture;
    }

    /// Takes on the uses of a part that is being released.
    pub(crate) fn add_uses(&self, uses: &Uses) -> Result<()> {
        self.state().write(&mut guarded::lock()).uses.add_all(uses)
    }

    /// Takes on all uses of `other`, for memory that passes from that resource to this one.
    pub(crate) fn add_uses_of(&self, other: &Self) -> Result<()> {
        let mut order = guarded::lock();
        let theirs = mem::take(&mut other.state().write(&mut order).uses);
        let added = self.state().write(&mut order).uses.add_all(&theirs);
        other.state().write(&mut order).uses = theirs;
        added
    }
}

impl Clone for Resource {
    fn clone(&self) -> Self {
        self.owners().fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for Resource {
    #[inline]
    fn drop(&mut self) {
        // Nobody can clone a sole owner that is being dropped, which saves it the atomic write.
        let is_last = self.owner_count() == 1 || self.owners().fetch_sub(1, Ordering::Release) == 1;
        if is_last && !is_forked() {
            fence(Ordering::Acquire);
            if callback::is_inside() {
                self.owners().store(1, Ordering::Relaxed);
                return callback::postpone(Self(self.0));
            }
            // SAFETY: the record came from a box, and this was its last owner.
            release::release(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

/// An owner of a resource that knows the type of its value.
pub(crate) struct Tracked<V>(Resource, PhantomData<V>);

/// The host memory for a resource. Whoever gets it first cannot fail once there is a value to lose.
pub(crate) struct Room<V>(Box<MaybeUninit<Record<V>>>);

impl<V: Release> Room<V> {
    #[inline(always)]
    pub(crate) fn new() -> Result<Self> {
        fallible::boxed(MaybeUninit::uninit()).map(Self)
    }

    #[inline(always)]
    pub(crate) fn fill(self, device: Device, place: Place, uses: Uses, value: V) -> Tracked<V> {
        let state = State {
            uses,
            serial: 0,
            output_of: 0,
            host_readers: 0,
            host_writing: false,
        };
        let record: &mut Record = Box::leak(self.0).write(Record {
            owners: AtomicUsize::new(1),
            device,
            place,
            peers: AtomicU64::new(0),
            state: Guarded::new(state),
            awaited: NEVER,
            next: None,
            value: UnsafeCell::new(value),
        });
        Tracked(Resource(record.into()), PhantomData)
    }
}

impl<V: Release> Tracked<V> {
    /// On failure the value is dropped at once.
    #[inline]
    pub(crate) fn new(device: Device, place: Place, uses: Uses, value: V) -> Result<Self> {
        Ok(Room::new()?.fill(device, place, uses, value))
    }

    /// Ends a resource on the spot, if this is its only owner and `release` returns true. The value is
    /// then forgotten, so `release` must have given back all that it owned.
    #[inline(always)]
    pub(crate) fn try_end(self, release: impl FnOnce(&mut V, &Uses) -> bool) -> Result<(), Self> {
        if self.0.owner_count() > 1 || has_bans() {
            return Err(self);
        }
        let record = self.0.0.cast::<Record<V>>().as_ptr();
        // SAFETY: the record is a box of this type, and nothing else can reach it.
        unsafe {
            let uses = &mut (*record).state.get_mut().uses;
            if !release((*record).value.get_mut(), uses) {
                return Err(self);
            }
            mem::forget(self);
            ptr::read(uses).discard();
            drop(Room(Box::from_raw(record.cast::<MaybeUninit<Record<V>>>())));
        }
        Ok(())
    }
}

impl<V> Tracked<V> {
    #[inline]
    pub(crate) fn resource(&self) -> &Resource {
        &self.0
    }

    #[inline]
    fn cell(&self) -> &UnsafeCell<V> {
        // SAFETY: `new` made the record with this type, and this owner keeps it alive.
        unsafe { &(*self.0.0.cast::<Record<V>>().as_ptr()).value }
    }

    #[inline]
    pub(crate) fn value(&self) -> &V {
        // SAFETY: `value_mut` needs the only `Tracked` exclusively.
        unsafe { &*self.cell().get() }
    }

    /// # Safety
    ///
    /// This must never have been cloned. Plain [`Resource`]s do not reach the value.
    #[inline]
    pub(crate) unsafe fn value_mut(&mut self) -> &mut V {
        // SAFETY: this is the only way to the value, and it is borrowed exclusively.
        unsafe { &mut *self.cell().get() }
    }
}

impl<V> Clone for Tracked<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// Drops a value whose `Drop` stalls the device when that does no harm, as `cost` says. If the host
/// has no memory to keep the value, it is dropped at once.
pub(crate) fn drop_when_idle<T: Send + Sync + 'static>(device: Device, value: T, cost: Cost) {
    let _ = Tracked::new(device, Place::Device, Uses::default(), Dropped(value, cost));
}

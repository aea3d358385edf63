//! How much a device may keep, giving that back, and what happens when memory runs out.

use core::mem;

use super::allocator::{Allocator, DEFAULT_DEVICE_BYTES, DEFAULT_PINNED_BYTES};
use crate::owned::base::{Backoff, Device, Lock, MOST_DEVICES, PerDevice, check_thread};
use crate::owned::order::{Cost, Epoch, Releasing, end_epoch, housekeeping, release};
use crate::{Kind, Result};

/// How much a device may keep and use to be fast. See [`Device::set_limits`].
///
/// A busy program may also keep what it has recently needed. A second after it goes idle it is back
/// under these limits: by itself with `std`, and otherwise at its next wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Device memory from dropped buffers that is kept for reuse. The default is 256 MiB. With zero,
    /// each buffer is an allocation of its own.
    pub device_bytes: usize,
    /// Pinned memory that is kept for reuse, and also the most that copies of slices use at once. The
    /// default is 128 MiB. With zero, each buffer is an allocation of its own.
    pub pinned_bytes: usize,
    /// Helper threads for large copies to or from a slice, of which at most 16 are used. The default
    /// is half the cores that the process may use, up to 8, and none with fewer than four cores or
    /// without `std`.
    pub copy_threads: usize,
}

impl Limits {
    /// Nothing is kept, and no thread is started unless a future needs it.
    pub const NONE: Self = Self {
        device_bytes: 0,
        pinned_bytes: 0,
        copy_threads: 0,
    };
}

impl Default for Limits {
    fn default() -> Self {
        #[cfg(feature = "std")]
        let cores = crate::cores::available();
        #[cfg(not(feature = "std"))]
        let cores = 0_usize;
        Self {
            device_bytes: DEFAULT_DEVICE_BYTES,
            pinned_bytes: DEFAULT_PINNED_BYTES,
            copy_threads: if cores < 4 { 0 } else { (cores / 2).min(8) },
        }
    }
}

/// The default takes some reading of files, so it is found only when it is needed.
static COPY_THREADS: PerDevice<Lock<Option<usize>>> =
    PerDevice([const { Lock::new(None) }; MOST_DEVICES]);

/// Drops what a higher floor keeps for reuse on a device.
static FORGET: Lock<Option<fn(Device)>> = Lock::new(None);

/// Has every trim begin with `forget`.
pub(crate) fn set_forget(forget: fn(Device)) {
    *FORGET.lock() = Some(forget);
}

/// How far an allocation that found no memory has got in making room.
#[derive(Default)]
struct Shortage {
    has_given_back: bool,
    /// Only work up to this epoch is waited for, so that other threads cannot keep it waiting.
    horizon: Option<Epoch>,
    trims: usize,
}

impl Device {
    /// The limits in force.
    pub fn limits(self) -> Limits {
        let known = check_thread().map_or(Some(0), |()| *COPY_THREADS.of(self).lock());
        Limits {
            device_bytes: Allocator::for_device(self).limit(),
            pinned_bytes: Allocator::for_pinned(self).limit(),
            copy_threads: known.unwrap_or_else(|| {
                let default = Limits::default().copy_threads;
                *COPY_THREADS.of(self).lock().get_or_insert(default)
            }),
        }
    }

    /// Changes the limits for every user of this device in the process, and then does a
    /// [`Self::trim`]. If that fails, the new limits hold all the same.
    pub fn set_limits(self, limits: Limits) -> Result<()> {
        check_thread()?;
        Allocator::for_device(self).set_limit(limits.device_bytes);
        Allocator::for_pinned(self).set_limit(limits.pinned_bytes);
        *COPY_THREADS.of(self).lock() = Some(limits.copy_threads);
        housekeeping::allow_threads(self, limits != Limits::NONE);
        self.trim()
    }

    /// Gives back all device and pinned memory that is kept for reuse, and releases all that was
    /// dropped. It waits for the work that may still use those things. Freeing pinned memory or a
    /// module also waits for the whole device.
    pub fn trim(self) -> Result<()> {
        self.trim_and_tell().map(drop)
    }

    /// [`Self::trim`], which also returns whether there was anything to give back.
    fn trim_and_tell(self) -> Result<bool> {
        let _entered = self.enter_relaxed()?;
        let forget = *FORGET.lock();
        forget.inspect(|forget| forget(self));
        let mut has_given_back = Ok(false);
        // A stalling release, such as a fence's, may drop more. The bound is for other threads' drops.
        for _ in 0..4 {
            // Every step is taken even after an error, since each gives back other memory.
            let results = [
                has_given_back,
                release::finish(self),
                Allocator::for_device(self).trim(),
                Allocator::for_pinned(self).trim(),
                super::pool::trim_spares(self).map(|()| false),
            ];
            let has_stalled = housekeeping::release_stalling(self, Cost::Stall, true);
            housekeeping::sweep(self, 0, Releasing::begin().as_ref());
            Releasing::wait_for_others();
            has_given_back =
                (results.into_iter()).try_fold(has_stalled, |any, result| Ok(any | result?));
            if !has_stalled {
                break;
            }
        }
        has_given_back
    }

    /// Runs an allocation, and again after each step of giving memory back if that is short.
    #[inline(always)]
    pub(crate) fn allocate_with_retry<T>(
        self,
        mut allocate: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut shortage = None;
        loop {
            match allocate() {
                Err(error)
                    if error.kind() == Kind::OutOfMemory
                        && self.make_room(shortage.get_or_insert_default())? => {}
                result => return result,
            }
        }
    }

    /// Waits until one more of the streams that hold dropped memory has got past `horizon`, or past its
    /// last use of that. Returns false if there is none.
    fn wait_for_any_free(self, horizon: Epoch) -> Result<bool> {
        let busy_count = || {
            release::timelines(self).try_fold(0, |count, timeline| {
                let listed = Allocator::for_device(self).latest_use_by(&timeline);
                let latest = release::latest_awaited(&timeline).max(listed);
                let is_busy = latest.map_or(Ok(false), |it| timeline.would_block(it.min(horizon)));
                is_busy.map(|is_busy| count + usize::from(is_busy))
            })
        };
        let (before, mut backoff) = (busy_count()?, Backoff::default());
        while before > 0 && busy_count()? >= before {
            backoff.pause();
        }
        housekeeping::sweep(self, usize::MAX, Releasing::begin().as_ref());
        Ok(before > 0)
    }

    /// Takes the next step towards more memory, mildest first. Returns false if none is left.
    #[cold]
    fn make_room(
        self,
        Shortage {
            trims,
            horizon,
            has_given_back,
        }: &mut Shortage,
    ) -> Result<bool> {
        // Other threads may take what a trim frees, and drop it again, so there are several trims.
        const MOST_TRIMS: usize = 7;
        if *trims == 0 {
            if !mem::replace(has_given_back, true) && Allocator::for_device(self).give_back_clean()
            {
                return Ok(true);
            } else if self.wait_for_any_free(*horizon.get_or_insert_with(end_epoch))? {
                *has_given_back = false;
                return Ok(true);
            }
        }
        *trims += 1;
        Ok(match *trims {
            1 => self.trim().map(|()| true)?,
            // All devices pin from the one host, and one device's work may use another's memory.
            2..=MOST_TRIMS => (Self::all_with_adopted().filter(|it| it.is_in_use()))
                .fold(false, |any, device| {
                    device.trim_for_another().unwrap_or(false) | any
                }),
            _ => false,
        })
    }

    /// Trims this device because another is short of memory.
    fn trim_for_another(self) -> Result<bool> {
        if !self.is_adopted() {
            return self.trim_and_tell();
        }
        // Other code destroys its context after a trim. That leaves no memory here, and waits for this release.
        let (releasing, allocator) = (Releasing::begin(), Allocator::for_device(self));
        if releasing.is_none() || !allocator.has_memory() {
            return Ok(false);
        }
        let _entered = self.enter_relaxed()?;
        allocator.trim()
    }
}

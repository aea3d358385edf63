//! What the generated types share that own a handle of cuBLAS, cuFFT or another library.

use core::{
    cell::{Cell, OnceCell},
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

pub(crate) use crate::owned::base::Relaxed;
use crate::owned::base::{Cleanup, ContextId, Device, capture_gate, invalid, or_report};
use crate::owned::order::{Cost, Dropped, Place, Tracked, Uses, drop_when_idle, housekeeping};
use crate::sys::driver::CUDA_ERROR_NOT_INITIALIZED;
use crate::{Class, Kind, Result, check_alive, driver, fallible::Shared, owned::Retained};

/// What destroying a handle touches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    Host,
    Device,
    /// It frees device memory, which waits for the device but spares a relaxed capture.
    Stalling,
    /// It waits for all work on the device.
    WholeDevice,
}

/// Destroys a handle, which it is given as a number so that any thread can hold it.
type Destroy = unsafe fn(usize) -> Result<()>;

/// Where a handle was created, and so where it may be destroyed.
#[derive(Clone, Copy, Debug)]
struct Home {
    /// The owned layer's fork handler is not used: a handle can exist before CUDA is initialised,
    /// and a child that is forked then may still use the GPU.
    process: i64,
    reach: Reach,
    /// The primary context that was current.
    context: Option<ContextId>,
}

fn process() -> i64 {
    #[cfg(unix)]
    // SAFETY: it takes no arguments and cannot fail.
    return unsafe { libc::getpid() }.into();
    #[cfg(not(unix))]
    0
}

impl Home {
    /// The primary context that is current, if there is one.
    fn find_context(reach: Reach) -> Result<Option<ContextId>> {
        // Asking for the device initialises CUDA, which a handle that lives on the host must not.
        let has_context = reach != Reach::Host
            && match driver::ctx_get_current() {
                Err(error) if error.class() != Class::Recoverable => false,
                Err(error) if error.code() == Some(CUDA_ERROR_NOT_INITIALIZED.0) => false,
                found => !found?.is_null(),
            };
        let device = match has_context.then(Device::current) {
            None => return Ok(None),
            // This is another context than a primary one.
            Some(Err(error)) if error.kind() == Kind::InvalidArgument => return Ok(None),
            Some(found) => found?,
        };
        if reach == Reach::Stalling {
            housekeeping::before_creation(device, 0);
        }
        ContextId::of(device).map(Some)
    }

    /// Destroys a handle whose owner was dropped: now, or when that stalls nothing.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy` on `raw` once, now or later, on any thread.
    unsafe fn drop_handle(self, raw: usize, destroy: Destroy) {
        let handle = Orphan {
            home: self,
            raw,
            destroy,
        };
        match (
            self.context.filter(|_| self.process == process()),
            self.reach,
        ) {
            (Some(context), Reach::Stalling) => {
                drop_when_idle(context.device(), handle, Cost::Stall)
            }
            (Some(context), Reach::WholeDevice) => {
                drop_when_idle(context.device(), handle, Cost::Synchronize);
                housekeeping::release_stalling(context.device(), Cost::Synchronize, false);
            }
            _ => drop(handle),
        }
    }

    /// Calls `destroy` in the state that the owned layer frees in, unless the handle must leak. If
    /// that would ruin one of our captures, it happens after the capture.
    ///
    /// # Safety
    ///
    /// The terms are those of [`Self::drop_handle`].
    unsafe fn destroy(self, raw: usize, destroy: Destroy) -> Result<()> {
        // SAFETY: the caller vouches for it, and each path below calls this once at most.
        let destroy_now = || unsafe { destroy(raw) };
        if self.process != process() || self.context.is_some_and(ContextId::was_reset) {
            return Ok(());
        }
        if self.reach == Reach::Host {
            return destroy_now();
        }
        // A library may wait for work that a dead device will never finish.
        match check_alive() {
            Err(fault) if fault.is_sticky() => return Err(fault),
            Err(error) if error.class() == Class::Recoverable => crate::report(error),
            _ => {}
        }
        let cleanup = self.context.and_then(|it| Cleanup::enter(it.device()));
        // Some handles can only be destroyed in their context, so a selection that failed gets a second try.
        let _current = self.context.and_then(|it| it.device().enter().ok());
        // Where this fails there is no driver, and so no capture to protect.
        let _relaxed = cleanup.is_none().then(Relaxed::enter);
        if self.reach != Reach::WholeDevice {
            return destroy_now();
        }
        match (capture_gate::try_begin_device_wait(), self.context) {
            (Some(_pass), _) => destroy_now(),
            (None, Some(context)) => {
                // If the host has no memory to keep the handle, it is leaked and not dropped again.
                let device = context.device();
                let mut kept = Tracked::new(
                    device,
                    Place::Device,
                    Uses::default(),
                    Dropped(None, Cost::Synchronize),
                )?;
                // SAFETY: this `Tracked` is never cloned.
                unsafe { kept.value_mut() }.0 = Some(Orphan {
                    home: self,
                    raw,
                    destroy,
                });
                Ok(())
            }
            (None, None) => capture_gate::begin_device_wait().and_then(|_pass| destroy_now()),
        }
    }
}

/// A handle that has no owner any more. Dropping this destroys it.
struct Orphan {
    home: Home,
    raw: usize,
    destroy: Destroy,
}

impl Drop for Orphan {
    fn drop(&mut self) {
        // SAFETY: only `Home`'s unsafe functions make one, in place of destroying the handle.
        or_report(unsafe { self.home.destroy(self.raw, self.destroy) });
    }
}

/// A handle that is destroyed by the last of its owner, its queued work and its graphs to let go.
pub(crate) struct Share {
    home: Home,
    raw: usize,
    destroy: Destroy,
    is_given_up: AtomicBool,
}

impl Drop for Share {
    fn drop(&mut self) {
        if !*self.is_given_up.get_mut() {
            // SAFETY: `Owner::new` was promised this, and nothing else has the handle any more.
            unsafe { self.home.drop_handle(self.raw, self.destroy) }
        }
    }
}

/// The inside of every type that owns a handle. It is `Send` and not `Sync`.
pub(crate) struct Owner {
    /// This is given up once `shared` exists.
    sole: Share,
    /// The first safe form that queues work makes this.
    shared: OnceCell<Retained<Shared<Share>>>,
    /// The library works on the host with this handle, so it must get no device memory.
    is_on_host: bool,
    /// The library's set-up call has run since the settings last changed.
    pub(crate) is_prepared: Cell<bool>,
}

impl Owner {
    /// With an error, the owner does not know its context, and can only destroy the handle in the current one.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy` on `raw` once, now or later, on any thread.
    pub(crate) unsafe fn new(raw: usize, reach: Reach, destroy: Destroy) -> (Self, Result<()>) {
        let (found, is_given_up) = (Home::find_context(reach), AtomicBool::new(false));
        let home = Home {
            process: process(),
            reach,
            context: found.unwrap_or(None),
        };
        let owner = Self {
            sole: Share {
                home,
                raw,
                destroy,
                is_given_up,
            },
            shared: OnceCell::new(),
            is_on_host: false,
            is_prepared: Cell::new(false),
        };
        (owner, found.map(drop))
    }

    pub(crate) fn keep_on_host(&mut self) {
        self.is_on_host = true;
    }

    #[inline]
    pub(crate) fn raw(&self) -> usize {
        self.sole.raw
    }

    /// The device in whose primary context the handle was created, if there is one.
    #[inline]
    pub(crate) fn device(&self) -> Option<Device> {
        self.sole.home.context.map(ContextId::device)
    }

    /// Whether a safe form has queued work with the handle.
    pub(crate) fn has_worked(&self) -> bool {
        self.shared.get().is_some()
    }

    /// What work declares to keep the handle alive.
    #[inline]
    pub(crate) fn retained(&self) -> Result<&Retained<Shared<Share>>> {
        self.shared.get().map_or_else(|| self.share(), Ok)
    }

    #[cold]
    fn share(&self) -> Result<&Retained<Shared<Share>>> {
        if self.is_on_host {
            return Err(invalid(
                &"the handle works on the host, and cannot be given device memory",
            ));
        }
        let device = self.device().ok_or(invalid(
            &"no device's primary context was current when the handle was made: make it with `for_device`",
        ))?;
        let is_given_up = AtomicBool::new(true);
        let share = Share {
            is_given_up,
            ..self.sole
        };
        let retained = Retained::new(device, Shared::new(share)?)?;
        let retained = self.shared.get_or_init(|| retained);
        retained.is_given_up.store(false, Ordering::Relaxed);
        self.sole.is_given_up.store(true, Ordering::Relaxed);
        Ok(retained)
    }

    pub(crate) fn into_raw(self) -> usize {
        let share = self.shared.get().map_or(&self.sole, |shared| shared);
        share.is_given_up.store(true, Ordering::Relaxed);
        self.raw()
    }

    /// Destroys the handle now, unless a graph or a capture's pending work still needs it.
    pub(crate) fn destroy(mut self) -> Result<()> {
        let shared = self.shared.take().map(|retained| {
            // Where the wait is refused, the work keeps its share, and the handle outlives this call.
            let _ = retained.device().synchronize();
            Shared::clone(&retained)
        });
        if shared.as_ref().is_some_and(|it| !Shared::is_unique(it)) {
            return check_alive().or_else(|error| match error.is_sticky() {
                true => Err(error),
                false => Ok(()),
            });
        }
        let share = shared.as_deref().unwrap_or(&self.sole);
        share.is_given_up.store(true, Ordering::Relaxed);
        // SAFETY: this was the only share of the handle.
        unsafe { share.home.destroy(share.raw, share.destroy) }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}, {:?}", self.raw(), self.device())
    }
}

/// Declares a type that destroys its handle when dropped. `(&mut)` follows the name of a function
/// that takes the handle by reference.
macro_rules! library_handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), destroy $destroy:ident $(($($borrow:tt)+))?, reach $reach:ident) => {
        $(#[$doc])*
        ///
        #[doc = concat!("Dropping it calls [`", stringify!($destroy), "`](super::", stringify!($destroy), "),")]
        /// and an error goes to the hook. In a forked child, and once a device has faulted, it is
        /// leaked instead.
        #[derive(Debug)]
        pub struct $name(pub(crate) Owner);

        impl $name {
            /// Takes over a handle.
            ///
            /// # Safety
            ///
            /// It must be live, and the caller's to give up. The context that it was created in must
            /// be current now, and also when this is dropped unless it is a primary context. If its
            /// safe forms are used, it must be as one of this type's constructors makes it for work
            /// on a device, under that constructor's terms.
            pub unsafe fn from_raw(raw: $raw) -> Self {
                // SAFETY: the terms are the same.
                let (owner, found) = unsafe { Self::own(raw) };
                found.unwrap_or_else($crate::report);
                Self(owner)
            }

            /// [`Self::from_raw`] for a constructor, which can fail and so destroy the handle at once.
            unsafe fn just_created(raw: $raw) -> Result<Self> {
                // SAFETY: the terms are the same.
                let (owner, found) = unsafe { Self::own(raw) };
                found.map(|()| Self(owner))
            }

            unsafe fn own(raw: $raw) -> (Owner, Result<()>) {
                // SAFETY: the handle is ours, and the libraries let any thread destroy one. It is a
                // pointer or an integer, which the casts give back unchanged.
                unsafe { Owner::new(raw as usize, Reach::$reach, |raw| super::$destroy($($($borrow)+)? (raw as $raw))) }
            }

            /// The handle, for the library's functions. It is live for as long as `self` is.
            ///
            /// A safe form leaves its stream and workspace in the handle. After one, set the stream
            /// before any other call.
            pub fn as_raw(&self) -> $raw {
                self.0.raw() as $raw
            }

            /// Hands the duty to destroy the handle to the caller.
            pub fn into_raw(self) -> $raw {
                self.0.into_raw() as $raw
            }

            /// Destroys it now, even if that waits for the device, and returns the error that would
            /// have gone to the hook. If a graph has one of its safe forms, it lasts until that is gone.
            pub fn destroy(self) -> Result<()> {
                self.0.destroy()
            }
        }
    };
}

pub(crate) use library_handle;

//! What the generated types share that own a handle of cuBLAS, cuFFT or another library.

use crate::owned::base::{Cleanup, ContextId, Device, Relaxed, capture_gate, or_report};
use crate::owned::order::{Cost, Dropped, Place, Tracked, Uses, drop_when_idle, housekeeping};
use crate::{Result, check_alive, driver};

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
pub(crate) struct Home {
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
    pub(crate) fn here(reach: Reach) -> Self {
        // Asking for the device initialises CUDA, which a handle that lives on the host must not.
        let has_context =
            reach != Reach::Host && driver::ctx_get_current().is_ok_and(|it| !it.is_null());
        let device = has_context.then(Device::current).and_then(Result::ok);
        if let Some(device) = device.filter(|_| reach == Reach::Stalling) {
            housekeeping::before_creation(device, 0);
        }
        Self {
            process: process(),
            reach,
            context: device.and_then(|device| ContextId::of(device).ok()),
        }
    }

    /// Destroys a handle whose owner was dropped: now, or when that stalls nothing.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy` on `raw` once, now or later, on any thread.
    pub(crate) unsafe fn drop_handle(self, raw: usize, destroy: Destroy) {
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
    pub(crate) unsafe fn destroy(self, raw: usize, destroy: Destroy) -> Result<()> {
        // SAFETY: the caller vouches for it, and each path below calls this once at most.
        let destroy_now = || unsafe { destroy(raw) };
        if self.process != process() || self.context.is_some_and(ContextId::was_reset) {
            return Ok(());
        }
        if self.reach == Reach::Host {
            return destroy_now();
        }
        // A library may wait for work that a dead device will never finish.
        if let Some(fault) = check_alive().err().filter(|error| error.is_sticky()) {
            return Err(fault);
        }
        let cleanup = self.context.and_then(|it| Cleanup::enter(it.device()));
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

/// Declares a type that destroys its handle when dropped.
macro_rules! library_handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), destroy $destroy:ident, reach $reach:ident) => {
        $(#[$doc])*
        ///
        #[doc = concat!("Dropping it calls [`", stringify!($destroy), "`](super::", stringify!($destroy), "),")]
        /// and an error goes to the hook. In a forked child, and once a device has faulted, it is
        /// leaked instead.
        #[derive(Debug)]
        pub struct $name {
            raw: $raw,
            home: Home,
            /// Keeps the type from being `Sync` where the handle is an integer.
            not_sync: core::marker::PhantomData<core::cell::Cell<()>>,
        }

        // SAFETY: the libraries let any thread use and destroy a handle, one thread at a time.
        unsafe impl Send for $name {}

        impl $name {
            /// Takes over a handle.
            ///
            /// # Safety
            ///
            /// It must be live, and the caller's to give up. The context that it was created in must
            /// be current now, and also when this is dropped unless it is a primary context.
            pub unsafe fn from_raw(raw: $raw) -> Self {
                let home = Home::here(Reach::$reach);
                Self { raw, home, not_sync: core::marker::PhantomData }
            }

            /// The handle, for the library's functions. It is live for as long as `self` is.
            pub fn as_raw(&self) -> $raw {
                self.raw
            }

            /// Hands the duty to destroy the handle to the caller.
            pub fn into_raw(self) -> $raw {
                core::mem::ManuallyDrop::new(self).raw
            }

            /// Destroys it now, even if that waits for the device, and returns the error that would
            /// have gone to the hook.
            pub fn destroy(self) -> Result<()> {
                let this = core::mem::ManuallyDrop::new(self);
                // SAFETY: the handle is ours. It is a pointer or an integer, which the casts give
                // back unchanged.
                unsafe { this.home.destroy(this.raw as usize, |raw| super::$destroy(raw as $raw)) }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the handle is ours, and the casts give it back unchanged.
                unsafe { self.home.drop_handle(self.raw as usize, |raw| super::$destroy(raw as $raw)) }
            }
        }
    };
}

pub(crate) use library_handle;

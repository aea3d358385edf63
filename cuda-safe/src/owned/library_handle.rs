//! What the generated types share that own a handle of cuBLAS, cuFFT or another library.

use super::{
    Device, captures,
    context::{Cleanup, Relaxed},
};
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
    /// The device whose primary context was current.
    device: Option<Device>,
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
        Self {
            process: process(),
            reach,
            device: has_context.then(Device::current).and_then(Result::ok),
        }
    }

    /// Calls `destroy` in the state that the owned layer frees in, unless the handle must leak.
    ///
    /// # Safety
    ///
    /// It must be sound to call `destroy` on `raw` once, now or later, on any thread.
    pub(crate) unsafe fn leave(self, raw: usize, destroy: Destroy) -> Result<()> {
        if self.process != process() {
            return Ok(());
        }
        // SAFETY: the caller vouches for it, and each path below calls this once at most.
        let destroy_now = || unsafe { destroy(raw) };
        if self.reach == Reach::Host {
            return destroy_now();
        }
        // A library may wait for work that a dead device will never finish.
        if let Some(fault) = check_alive().err().filter(|error| error.is_sticky()) {
            return Err(fault);
        }
        let cleanup = self.device.and_then(Cleanup::enter);
        // Where this fails there is no driver, and so no capture to protect.
        let _relaxed = cleanup.is_none().then(Relaxed::enter);
        if matches!(self.reach, Reach::Device | Reach::Stalling) {
            return destroy_now();
        }
        // SAFETY: the caller's terms, since this runs only in place of `destroy_now`.
        let again = move || unsafe { self.leave(raw, destroy) };
        captures::outside(&destroy_now, again)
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

            /// Drops it, and returns the error that would have gone to the hook.
            pub fn destroy(self) -> Result<()> {
                core::mem::ManuallyDrop::new(self).release()
            }

            fn release(&self) -> Result<()> {
                // SAFETY: the handle is ours, and both callers are the last to have `self`. It is a
                // pointer or an integer, which the casts give back unchanged.
                unsafe { self.home.leave(self.raw as usize, |raw| super::$destroy(raw as $raw)) }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                self.release().unwrap_or_else(crate::report);
            }
        }
    };
}

pub(crate) use library_handle;

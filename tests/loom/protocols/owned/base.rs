//! The lowest floor, with one device that is always current, never forked and never reset.

#[path = "atomic.rs"]
pub(crate) mod atomic;
#[path = "../../../../cuda-safe/src/owned/base/capture_gate.rs"]
pub(crate) mod capture_gate;
#[path = "../../../../cuda-safe/src/owned/base/handle.rs"]
mod handle;
#[path = "../../../../cuda-safe/src/owned/base/helpers.rs"]
pub(crate) mod helpers;
#[path = "lock.rs"]
mod lock;
#[path = "../../../../cuda-safe/src/owned/base/reset_gate.rs"]
pub(crate) mod reset_gate;
#[path = "../../../../cuda-safe/src/owned/base/share.rs"]
mod share;
/// Only its own model uses the real lock. loom explores far more slowly when every waiter spins.
#[path = "../../../../cuda-safe/src/owned/base/lock.rs"]
pub(crate) mod spin_lock;

pub(crate) use self::{handle::*, lock::*, share::*};

use alloc::vec::Vec;

use crate::{Error, Kind, Result, execution::require, sys::driver::CUcontext};

pub(crate) fn same_device(_: &'static &'static str, _: Device, _: Device) -> Result<()> {
    Ok(())
}

/// No thread of a model is inside a host callback.
pub(crate) mod callback {
    pub(crate) fn is_inside() -> bool {
        false
    }

    pub(crate) fn postpone<T>(_: T) {
        unreachable!("no thread is inside a callback");
    }

    pub(crate) fn drop_postponed() {}
}

pub(crate) mod clock {
    pub(crate) type Milliseconds = u64;

    /// Time stands still, so that no time limit hides a deadlock.
    pub(crate) fn now() -> Milliseconds {
        0
    }
}

pub(crate) fn invalid(message: &'static &'static str) -> Error {
    Error::new(Kind::InvalidArgument, message)
}

pub(crate) fn capturing(message: &'static &'static str) -> Error {
    Error::new(Kind::Capturing, message)
}

/// Only a failure that the model injected may reach the hook.
pub(crate) fn report(error: Error) {
    require(
        error.kind() == Kind::Cuda,
        &format!("the hook got {error:?}"),
    );
}

pub(crate) fn or_report<T>(result: Result<T>) -> Option<T> {
    result.map_err(report).ok()
}

/// The host of a model never runs out of memory, which is all that sets this apart.
pub(crate) use or_report as optional;

pub(crate) fn has_stopped_device(_: Error) -> bool {
    false
}

pub(crate) fn has_bans() -> bool {
    false
}

pub(crate) fn is_forked() -> bool {
    false
}

pub(crate) fn check_thread() -> Result<()> {
    Ok(())
}

pub(crate) fn keep_code_loaded() {}

pub(crate) const MOST_DEVICES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Device;

pub(crate) struct DeviceGuard;

pub(crate) struct Limits {
    pub(crate) pinned_bytes: usize,
    pub(crate) copy_threads: usize,
}

impl Device {
    pub(crate) fn all_with_adopted() -> impl Iterator<Item = Self> {
        core::iter::once(Self)
    }

    pub(crate) fn slot(self) -> usize {
        0
    }

    pub(crate) fn context(self) -> Result<CUcontext> {
        Ok(core::ptr::null_mut())
    }

    pub(crate) fn enter(self) -> Result<DeviceGuard> {
        Ok(DeviceGuard)
    }

    pub(crate) fn enter_relaxed(self) -> Result<(Relaxed, DeviceGuard)> {
        Ok((Relaxed, DeviceGuard))
    }

    /// A large copy gets two lanes.
    pub(crate) fn limits(self) -> Limits {
        Limits {
            pinned_bytes: 64 << 20,
            copy_threads: 1,
        }
    }
}

pub(crate) struct PerDevice<T>(pub(crate) [T; MOST_DEVICES]);

impl<T> PerDevice<T> {
    pub(crate) fn of(&self, _: Device) -> &T {
        &self.0[0]
    }
}

pub(crate) struct Relaxed;

impl Relaxed {
    pub(crate) fn enter() -> Result<Self> {
        Ok(Self)
    }
}

pub(crate) struct Cleanup;

impl Cleanup {
    pub(crate) fn enter(_: Device) -> Option<Self> {
        Some(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ContextId;

impl ContextId {
    pub(crate) fn of(_: Device) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn device(self) -> Device {
        Device
    }

    pub(crate) fn was_reset(self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadId(loom::thread::ThreadId);

pub(crate) type ThreadNumber = ThreadId;

impl ThreadId {
    pub(crate) fn current() -> Self {
        Self(loom::thread::current().id())
    }

    pub(crate) fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// The threads that are inside. Its lock is not loom's, so it orders nothing.
pub(crate) struct ThreadLocal(real_std::sync::Mutex<Vec<ThreadId>>);

pub(crate) struct Entered(&'static ThreadLocal, ThreadId);

impl ThreadLocal {
    pub(crate) const fn new() -> Self {
        Self(real_std::sync::Mutex::new(Vec::new()))
    }

    pub(crate) fn enter(&'static self) -> Option<Entered> {
        let (thread, mut inside) = (ThreadId::current(), self.0.lock().unwrap());
        (!inside.contains(&thread)).then(|| {
            inside.push(thread);
            Entered(self, thread)
        })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().retain(|&it| it != self.1);
    }
}

#[derive(Default)]
pub(crate) struct Backoff(usize);

impl Backoff {
    pub(crate) fn pause(&mut self) {
        self.0 += 1;
        pause(self.0);
    }
}

/// Lets other threads run, for the `nth` time in one wait.
///
/// Two waiters could take turns for ever, so after a few the execution goes on with a fair schedule
/// alone. A wait that does not end even then fails, for having too many branches.
pub(crate) fn pause(nth: usize) {
    if nth > 3 {
        loom::skip_branch();
    }
    loom::thread::yield_now();
}

//! The calling thread's CUDA state (its context and capture mode), and whether it may use CUDA at all.

use super::atomic::{AtomicUsize, Ordering};
use super::{Device, callback, invalid, or_report};
use crate::sys::driver::{
    CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_CONTEXT_IS_DESTROYED, CUcontext, CUstreamCaptureMode,
};
use crate::{Error, Kind, Result, driver};

/// It is zero while every thread may use CUDA. Otherwise it has [`FORKED`], or the number of callbacks that
/// are running.
static BANS: AtomicUsize = AtomicUsize::new(0);
const FORKED: usize = 1 << (usize::BITS - 1);

/// Arranges for [`is_forked`] to be true in every child. It is cheaper than asking for the
/// process's id on each call.
pub(crate) fn watch_for_forks() -> Result<()> {
    #[cfg(unix)]
    {
        unsafe extern "C" fn in_child() {
            BANS.fetch_or(FORKED, Ordering::Relaxed);
        }
        // SAFETY: the handler only changes an atomic, which is async-signal-safe.
        if unsafe { libc::pthread_atfork(None, None, Some(in_child)) } != 0 {
            // POSIX gives it no other reason to fail.
            return Err(crate::fallible::host_out_of_memory());
        }
    }
    Ok(())
}

/// Whether this process was forked from one that had used a [`Device`].
#[inline]
pub(crate) fn is_forked() -> bool {
    BANS.load(Ordering::Relaxed) & FORKED != 0
}

/// Refuses a thread that must not call CUDA: one of a forked child, or one inside a callback.
#[inline]
pub(crate) fn check_thread() -> Result<()> {
    if has_bans() { explain_ban() } else { Ok(()) }
}

#[cold]
fn explain_ban() -> Result<()> {
    if is_forked() {
        return Err(Error::new(
            Kind::Forked,
            &"CUDA cannot be used in a child forked after its initialisation: exec, or fork earlier",
        ));
    } else if callback::is_inside() {
        return Err(invalid(
            &"CUDA cannot be used inside a host callback: hand the work to another thread",
        ));
    }
    Ok(())
}

/// Makes every thread check whether it is inside a callback, for as long as the result lives.
#[cfg(feature = "std")]
pub(super) fn count_ban() -> super::reset_gate::Counted {
    super::reset_gate::Counted::among(&BANS)
}

/// Whether [`check_thread`] may refuse any thread.
#[inline]
pub(crate) fn has_bans() -> bool {
    BANS.load(Ordering::Relaxed) != 0
}

/// Marks a failure on the way to a device, so that nobody takes it for a bad argument or a full
/// GPU. A missing library keeps its own kind.
#[cold]
pub(crate) fn cannot_select(error: Error) -> Error {
    match error.kind() {
        Kind::Cuda | Kind::OutOfMemory | Kind::InvalidArgument => {
            error.with_kind(Kind::CannotSelectDevice)
        }
        _ => error,
    }
}

/// Keeps a device current on this thread, and then restores what was there, "no context" included.
///
/// A restore that fails goes to the error hook.
#[derive(Debug)]
#[must_use = "the previous context comes back when the guard is dropped"]
pub struct DeviceGuard {
    previous: CUcontext,
    restore: bool,
}

impl Device {
    /// Makes this device's primary context current until the guard is dropped.
    ///
    /// The owned types do this for themselves. It is for raw calls and other libraries.
    pub fn make_current(self) -> Result<DeviceGuard> {
        let mut guard = self.enter()?;
        // The caller's code may switch contexts even though we did not have to.
        guard.restore = true;
        Ok(guard)
    }

    /// The device that stands for `context`, which is adopted unless it is a primary one.
    ///
    /// # Safety
    ///
    /// The context must be live.
    pub(crate) unsafe fn of_context(context: CUcontext) -> Result<Self> {
        // A driver of CUDA 12 tells the device only of the current context.
        let previous = driver::ctx_get_current()?;
        // SAFETY: the caller vouches for the context, and the guard puts the old one back.
        unsafe { driver::ctx_set_current(context) }?;
        let restore = true;
        let _guard = DeviceGuard { previous, restore };
        Self::from_raw(driver::ctx_get_device()?)?.in_context(context)
    }

    /// [`Self::make_current`] for our own calls: one driver call if the device is current already.
    #[inline(never)]
    pub(crate) fn enter(self) -> Result<DeviceGuard> {
        self.enter_inline()
    }

    /// [`Self::enter`] for the paths that every launch takes.
    #[inline(always)]
    pub(crate) fn enter_inline(self) -> Result<DeviceGuard> {
        check_thread()?;
        let previous = driver::ctx_get_current().map_err(cannot_select)?;
        if self.has_context(previous) {
            let restore = false;
            return Ok(DeviceGuard { previous, restore });
        }
        self.switch_from(previous)
    }

    #[inline(never)]
    fn switch_from(self, previous: CUcontext) -> Result<DeviceGuard> {
        let context = self.context()?;
        let restore = previous != context;
        if restore {
            // SAFETY: a device's context is never released, and the guard puts the old one back.
            unsafe { driver::ctx_set_current(context) }.map_err(cannot_select)?;
        }
        Ok(DeviceGuard { previous, restore })
    }
}

impl Drop for DeviceGuard {
    #[inline]
    fn drop(&mut self) {
        if self.restore {
            self.restore_previous();
        }
    }
}

impl DeviceGuard {
    /// It restores nothing.
    pub(crate) const NONE: Self = Self {
        previous: core::ptr::null_mut(),
        restore: false,
    };

    #[inline(never)]
    fn restore_previous(&self) {
        if !is_forked() {
            // SAFETY: this was the thread's context (or null) when the guard was made.
            or_report(unsafe { driver::ctx_set_current(self.previous) });
        }
    }
}

/// While this lives, the thread's frees, queries and waits do not ruin a capture in global mode,
/// whichever thread began it.
pub(crate) struct Relaxed(CUstreamCaptureMode);

impl Relaxed {
    pub(crate) fn enter() -> Result<Self> {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        driver::thread_exchange_stream_capture_mode(&mut mode)?;
        Ok(Self(mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        or_report(driver::thread_exchange_stream_capture_mode(&mut self.0));
    }
}

/// Keeps a device current and this thread's capture mode relaxed, and then restores both.
#[must_use = "the previous state comes back when the guard is dropped"]
pub struct RelaxedGuard {
    _relaxed: Relaxed,
    _current: DeviceGuard,
}

impl core::fmt::Debug for RelaxedGuard {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str("RelaxedGuard")
    }
}

impl Device {
    /// [`Self::make_current`] for raw calls that create, free, query or wait. Without it, those ruin a
    /// capture in global mode, whichever thread began that.
    pub fn make_current_relaxed(self) -> Result<RelaxedGuard> {
        Ok(RelaxedGuard {
            _current: self.make_current()?,
            _relaxed: Relaxed::enter()?,
        })
    }

    /// Prepares this thread for calls that allocate, free, query or wait: the device becomes
    /// current, and other code's captures are safe from those calls.
    pub(crate) fn enter_relaxed(self) -> Result<(Relaxed, DeviceGuard)> {
        let current = self.enter()?;
        Ok((Relaxed::enter()?, current))
    }
}

/// One life of a device's primary context. A reset ends it, with all that was created in it.
///
/// The layer keeps some things after the program has dropped them, so it may hold stale handles
/// even when the program rightly believes that nothing is left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ContextId(Device, u64);

impl ContextId {
    pub(crate) fn of(device: Device) -> Result<Self> {
        check_thread()?;
        // SAFETY: the handle of a primary context stays valid, also through a reset.
        Ok(Self(device, unsafe {
            driver::ctx_get_id(device.context()?)
        }?))
    }

    #[inline]
    pub(crate) fn device(self) -> Device {
        self.0
    }

    /// Whether this life has ended. An error goes to the hook, and counts as "no".
    pub(crate) fn was_reset(self) -> bool {
        match Self::of(self.0) {
            Err(error) if error.code() == Some(CUDA_ERROR_CONTEXT_IS_DESTROYED.0) => true,
            now => or_report(now).is_some_and(|now| now != self),
        }
    }
}

/// The state in which a `Drop` calls CUDA. A step that fails is reported, and the release goes on.
pub(crate) struct Cleanup {
    _relaxed: Option<Relaxed>,
    _current: Option<DeviceGuard>,
}

impl Cleanup {
    /// Returns `None` in a forked child, which must free nothing.
    pub(crate) fn enter(device: Device) -> Option<Self> {
        if is_forked() {
            return None;
        }
        Some(Self {
            _current: or_report(device.enter()),
            _relaxed: or_report(Relaxed::enter()),
        })
    }
}

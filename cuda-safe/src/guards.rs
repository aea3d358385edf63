//! Ways around hangs in NVIDIA's libraries. The table's key `guard` has a wrapper call one of these first, and
//! hold its result until the library's function has returned.

use cuda_sys::Symbol;

use crate::Result;

/// Makes other threads wait until the process's first call has returned, since CUPTI deadlocks if two threads
/// start its clock at once.
#[cfg(feature = "cupti")]
#[inline]
pub(crate) fn start_alone(entry: &'static Symbol) -> Result<impl Sized> {
    use core::sync::atomic::{AtomicBool, Ordering};

    /// The bound takes some seconds, and ends the wait of a child that was forked during the first call.
    const MOST_SPINS: usize = 1 << 28;
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static HAS_RETURNED: AtomicBool = AtomicBool::new(false);

    struct FirstCall;
    impl Drop for FirstCall {
        fn drop(&mut self) {
            HAS_RETURNED.store(true, Ordering::Release);
        }
    }

    let has_returned = || HAS_RETURNED.load(Ordering::Acquire);
    if has_returned() || entry.resolve().is_err() {
        return Ok(None);
    }
    if HAS_BEGUN.swap(true, Ordering::Relaxed) {
        (0..MOST_SPINS)
            .take_while(|_| !has_returned())
            .for_each(|_| core::hint::spin_loop());
    }
    Ok(Some(FirstCall))
}

/// Refuses a call that starts cuFile where that would never return, as it does from release 1.16 on if it
/// cannot read the kernel's list of modules.
#[cfg(feature = "cufile")]
pub(crate) fn needs_module_list(entry: &'static Symbol) -> Result<impl Sized> {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the path is a C string.
        let is_readable = unsafe { libc::access(c"/proc/modules".as_ptr(), libc::R_OK) } == 0;
        let version = || {
            entry.resolve().ok()?;
            cuda_sys::load::report(entry.library())?.loaded()?.version
        };
        if !is_readable && version().is_some_and(|it| (it.major, it.minor) >= (1, 16)) {
            return Err(crate::Error::new(
                crate::Kind::Io,
                &"this cuFile would hang, since /proc/modules cannot be read: use cuFile 1.15, or read through the host",
            ));
        }
    }
    let _ = entry;
    Ok(())
}

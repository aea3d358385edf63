//! A fresh thread for each link.
//!
//! After a link with link-time optimisation, nvJitLink leaves dangling state on its thread. The
//! next complaint that it has there about an input, in any later link, crashes the process.

use crate::Result;

/// Runs `work` on a new thread and waits for it.
///
/// # Safety
///
/// What `work` captures must be usable from another thread while this one waits.
#[cfg(unix)]
pub(super) unsafe fn run(work: &dyn Fn() -> Result<()>) -> Result<()> {
    use crate::{Error, Kind, spawn::with_stack};

    /// As much as a main thread has. The optimiser recurses deeply, and musl's default is tiny.
    const STACK_BYTES: usize = 8 << 20;

    let mut result = Err(Error::refused(
        Kind::HostOutOfMemory,
        &"the host has no room for the linker's thread",
    ));
    // SAFETY: the caller vouches for `work`, and this thread only waits.
    unsafe { with_stack(STACK_BYTES, &mut || result = work()) };
    result
}

/// Runs `work` here: the crash is known only from Linux.
///
/// # Safety
///
/// As on Unix.
#[cfg(not(unix))]
pub(super) unsafe fn run(work: &dyn Fn() -> Result<()>) -> Result<()> {
    work()
}

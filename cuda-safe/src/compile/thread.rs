//! A fresh thread with a large stack for each run of NVRTC or nvJitLink.
//!
//! Both recurse as deeply as their input nests, so whether a source compiles must not depend on the
//! caller's stack. After link-time optimisation nvJitLink also leaves dangling state on its thread,
//! and the next complaint that it has there about an input crashes the process.

use crate::{Error, Kind, Result, spawn};

/// A nested call takes a few KiB, so patience runs out long before this does. Only the pages that a
/// run touches take memory.
const LARGEST_STACK: usize = 1 << 30;
/// What a main thread starts with on Linux.
const SMALLEST_STACK: usize = 8 << 20;

/// Runs `work` on a new thread and waits for it. The error is for a thread that cannot start.
///
/// # Safety
///
/// What `work` captures must be usable from another thread while this one waits.
pub(super) unsafe fn run(work: &mut dyn FnMut()) -> Result<()> {
    // The stack leaves most of a limited address space to the tool's heap and to other threads.
    let mut bytes = (address_space() / 16).clamp(SMALLEST_STACK, LARGEST_STACK);
    bytes -= bytes % SMALLEST_STACK;
    while bytes >= SMALLEST_STACK {
        // SAFETY: the caller vouches for `work`, and this thread only waits.
        if unsafe { spawn::with_stack(bytes, work) } {
            return Ok(());
        }
        bytes /= 2;
    }
    Err(Error::refused(
        Kind::HostOutOfMemory,
        &"the host has no room for the compiler's thread",
    ))
}

/// The lower of the two limits that a thread's stack counts against.
#[cfg(unix)]
fn address_space() -> usize {
    let limit = |resource| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the pointer is to a local, which a failure leaves as it is.
        unsafe { libc::getrlimit(resource, &mut limit) };
        usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
    };
    limit(libc::RLIMIT_AS).min(limit(libc::RLIMIT_DATA))
}

#[cfg(not(unix))]
fn address_space() -> usize {
    usize::MAX
}

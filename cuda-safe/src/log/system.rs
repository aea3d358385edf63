//! The two stamps that the driver puts on a line of its log, as this thread would get them now.

#[cfg(windows)]
#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetCurrentThreadId() -> u32;
    safe fn GetSystemTimePreciseAsFileTime(hundreds_of_nanoseconds: &mut u64);
}

#[cfg(windows)]
pub(super) fn thread() -> u64 {
    GetCurrentThreadId().into()
}

/// Milliseconds since some midnight in UTC.
#[cfg(windows)]
pub(super) fn now() -> u64 {
    let mut time = 0;
    GetSystemTimePreciseAsFileTime(&mut time);
    time / 10_000
}

#[cfg(unix)]
pub(super) fn thread() -> u64 {
    // SAFETY: `pthread_self` has no precondition.
    unsafe { libc::pthread_self() as usize as u64 }
}

/// Milliseconds since some midnight in UTC.
#[cfg(unix)]
pub(super) fn now() -> u64 {
    // SAFETY: a `timespec` is all integers, and the call writes one.
    let time = unsafe {
        let mut time: libc::timespec = core::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_REALTIME, &mut time);
        time
    };
    (time.tv_sec as u64)
        .wrapping_mul(1000)
        .wrapping_add(time.tv_nsec as u64 / 1_000_000)
}

//! A monotonic clock that needs no `std`.

/// Milliseconds since some fixed moment.
pub(crate) type Milliseconds = u64;

#[cfg(unix)]
pub(crate) fn now() -> Milliseconds {
    // SAFETY: zero is a valid time, and the call only writes to it. This clock always exists.
    let time = unsafe {
        let mut time: libc::timespec = core::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        time
    };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

#[cfg(windows)]
pub(crate) fn now() -> Milliseconds {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetTickCount64() -> u64;
    }
    GetTickCount64()
}

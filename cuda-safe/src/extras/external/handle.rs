//! Passing the system's handle to an import, so that it is closed exactly once.

use crate::Result;

/// What the other API exports: a file descriptor, or on Windows a shared NT handle. An import consumes it.
#[cfg(unix)]
pub type SystemHandle = std::os::fd::OwnedFd;
/// What the other API exports: a file descriptor, or on Windows a shared NT handle. An import consumes it.
#[cfg(windows)]
pub type SystemHandle = std::os::windows::io::OwnedHandle;

/// The place for this system's handle in the description of an import.
macro_rules! field {
    ($description:ident) => {{
        #[cfg(unix)]
        let place = &mut $description.handle.fd;
        #[cfg(windows)]
        let place = &mut $description.handle.win32.handle;
        place
    }};
}
pub(super) use field;

/// Runs an import, after which the handle is still ours to close.
#[cfg(windows)]
pub(super) fn import<T>(
    handle: SystemHandle,
    call: impl FnOnce(std::os::windows::io::RawHandle) -> Result<T>,
) -> Result<T> {
    call(std::os::windows::io::AsRawHandle::as_raw_handle(&handle))
}

/// Runs an import, which takes over the descriptor if it succeeds. The driver also closes that in some
/// failures, so it gets a duplicate, which can be compared with the original afterwards.
#[cfg(unix)]
pub(super) fn import<T>(handle: SystemHandle, call: impl FnOnce(i32) -> Result<T>) -> Result<T> {
    use std::os::fd::{AsRawFd, IntoRawFd};

    let duplicate = handle.try_clone().map_err(|cause| {
        let error = crate::Error::new(crate::Kind::Io, &"the file descriptor cannot be duplicated");
        error.detailed(format_args!("{}", cause.kind()))
    })?;
    let duplicate = duplicate.into_raw_fd();
    call(duplicate).inspect_err(|error| {
        // A constructor can also fail in a later call, and has then destroyed what it imported.
        let is_refused = error
            .entry_point()
            .is_some_and(|it| it.starts_with("cuImport"));
        if is_refused && is_duplicate(duplicate, handle.as_raw_fd()) {
            // SAFETY: the driver has neither taken nor closed it, so it is still ours.
            unsafe { libc::close(duplicate) };
        }
    })
}

/// Whether a number is still a duplicate of `original`, and has not been closed or given to another file.
/// Only a duplicate shares the original's status flags.
#[cfg(unix)]
fn is_duplicate(number: i32, original: i32) -> bool {
    // Another thread's change must not be taken for this one's.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    // SAFETY: these calls only read the flags of `number`, and put back those of `original`, which is ours.
    unsafe {
        let flags = libc::fcntl(original, libc::F_GETFL);
        [flags ^ libc::O_APPEND, flags].map(|flags| {
            libc::fcntl(original, libc::F_SETFL, flags) == 0
                && libc::fcntl(number, libc::F_GETFL) == flags
        }) == [true; 2]
    }
}

//! The driver's log, which says why a call failed and which faults other code has seen.
//!
//! The driver keeps the newest hundred lines of all threads. A failed driver call writes any reasons
//! and then one line with its status:
//!
//! ```text
//! [17:02:15.666][139987434377216][CUDA][E] Grid Dimension X must be nonzero
//! [17:02:15.666][139987434377216][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel
//! ```
//!
//! A line of any other form is ignored, so a driver that changes the form only loses the reasons.

mod reason;
mod system;

use core::{
    mem::MaybeUninit,
    slice,
    sync::atomic::{AtomicU32, Ordering},
};

use cuda_sys::{
    Library,
    driver::{CUlogIterator, cuLogsDumpToMemory},
};
pub(crate) use reason::reason;

use crate::{Class, failure::Verdict, generated::statuses};

/// The most that the driver's log can hold, and room for its notices about lost lines.
///
/// No smaller buffer will do. When the driver has to leave lines out, it writes past the end.
const WHOLE_LOG: usize = 25_600 + 512;

type Buffer = MaybeUninit<[u8; WHOLE_LOG]>;

/// One line that reports an error.
struct Line<'a> {
    /// The local time, in milliseconds from midnight.
    time: u64,
    thread: u64,
    message: &'a [u8],
}

impl<'a> Line<'a> {
    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let mut time = 0;
        for (before, unit) in [(b'[', 3_600_000), (b':', 60_000), (b':', 1000), (b'.', 1)] {
            time = take_number(&mut rest, &[before])?
                .wrapping_mul(unit)
                .wrapping_add(time);
        }
        Some(Self {
            time,
            thread: take_number(&mut rest, b"][")?,
            message: rest.strip_prefix(b"][CUDA][E] ")?,
        })
    }

    /// The status and the function, if this line ends a driver call.
    fn returned(&self) -> Option<(i32, &'a [u8])> {
        let mut rest = self.message;
        let code = take_number(&mut rest, b"Returning ")?;
        Some((code as i32, rest.rsplit(|byte| *byte == b' ').next()?))
    }
}

/// Takes `prefix` and the digits after it off the start of `text`.
#[inline(never)]
fn take_number(text: &mut &[u8], prefix: &[u8]) -> Option<u64> {
    *text = text.strip_prefix(prefix)?;
    let mut number = 0_u64;
    while let [digit @ b'0'..=b'9', rest @ ..] = *text {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        *text = rest;
    }
    Some(number)
}

/// The errors from `position` on, which then moves past them.
fn read<'a>(
    position: &mut CUlogIterator,
    buffer: &'a mut Buffer,
) -> impl Iterator<Item = Line<'a>> + use<'a> {
    let (start, mut size) = (buffer.as_mut_ptr(), WHOLE_LOG);
    // SAFETY: the buffer has `size` bytes. On success `size` is the number that were written.
    let text = unsafe {
        let status = cuLogsDumpToMemory(position, start.cast(), &mut size, 0);
        let written = if status.0 == 0 { size } else { 0 };
        slice::from_raw_parts(start.cast::<u8>(), written.min(WHOLE_LOG))
    };
    text.split(|byte| *byte == b'\n').filter_map(Line::parse)
}

/// A fatal code that the driver has returned to any thread, if the log still has it.
pub(crate) fn fault() -> Option<i32> {
    /// No line before this position has a fault. Zero is the start of the log.
    static CLEAN_UNTIL: AtomicU32 = AtomicU32::new(0);

    let mut position = CLEAN_UNTIL.load(Ordering::Relaxed);
    let mut buffer = Buffer::uninit();
    for (code, function) in read(&mut position, &mut buffer).filter_map(|line| line.returned()) {
        let is_fatal = statuses::verdict(Library::Driver, code) == Some(Verdict::Is(Class::Sticky));
        // The polls of an EGL stream report an ordinary timeout with a fatal code.
        if is_fatal && !function.starts_with(b"cuEGLStream") {
            return Some(code);
        }
    }
    CLEAN_UNTIL.store(position, Ordering::Relaxed);
    None
}

//! Picks the lines of the log that belong to the call that has just failed.
//!
//! Marking the log before each call would slow down those that succeed. So the lines are judged
//! afterwards, and a reason that may be another call's is left out. It has to be this thread's, new,
//! not seen by an earlier failure, and followed by nothing but the status of the failed call.

use core::sync::atomic::{AtomicU32, Ordering};

use cuda_sys::{
    Library, Symbol,
    driver::{CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_INVALID_DEVICE, CUDA_ERROR_NOT_INITIALIZED},
};

use super::{Buffer, read, system};
use crate::detail::{Text, Ticket};

/// A line that is more milliseconds old than this belongs to an earlier call.
const OLDEST: u64 = 100;
/// The log has local time, which differs from UTC by a multiple of these milliseconds.
const ZONE_STEP: u64 = 15 * 60_000;

/// How far each thread has read. Threads that share a place can only hide a reason from each other.
static READ_UNTIL: [AtomicU32; 1021] = [const { AtomicU32::new(0) }; 1021];

/// The driver's reason for the failure of `entry` with `code`, if it gave one.
#[cold]
#[inline(never)]
pub(crate) fn reason(entry: &Symbol, code: i32) -> Ticket {
    // The interop libraries are named after the library that they are a part of.
    let library = entry.library().name();
    let is_runtime = library.starts_with("runtime");
    // These codes are never logged, and in a forked child the log's lock may be held for good.
    let is_down = [CUDA_ERROR_NOT_INITIALIZED.0, CUDA_ERROR_DEINITIALIZED.0].contains(&code);
    if is_down || code < 0 || !(is_runtime || library.starts_with(Library::Driver.name())) {
        return Ticket::NONE;
    }

    let thread = system::thread();
    let read_until = &READ_UNTIL[(thread % READ_UNTIL.len() as u64) as usize];
    let mut position = read_until.load(Ordering::Relaxed);
    let mut buffer = Buffer::uninit();
    let lines = read(&mut position, &mut buffer);
    read_until.store(position, Ordering::Relaxed);
    let now = system::now();

    // `ended` is set once `text` is all that one call wrote, and says whether that call may be ours.
    let (mut text, mut ended) = (Text::new(), None);
    for line in lines {
        if line.thread != thread || now.wrapping_sub(line.time) % ZONE_STEP > OLDEST {
            continue;
        }
        if ended.take().is_some() {
            text.clear();
        }
        if let Some((returned, function)) = line.returned() {
            ended = Some(returned == code && may_call(entry.name(), function, is_runtime));
            continue;
        }
        if is_from_runtime(line.message) {
            text.clear();
            // The others have a code that the runtime also returns without writing a line.
            let is_ours = code == CUDA_ERROR_INVALID_DEVICE.0 && is_runtime;
            ended = Some(is_ours && line.message.starts_with(BAD_DEVICE));
        }
        text.start_clause();
        text.push(line.message);
    }
    match ended {
        Some(true) if !text.is_empty() => Ticket::store(&text),
        _ => Ticket::NONE,
    }
}

/// Whether the entry point `name` may have failed in the driver's `function`.
///
/// A driver function is logged under its name and a suffix. The runtime's functions are not, but
/// share a word with those that they call, as `cudaMalloc` does with `cuMemAlloc_v2`. Any of them
/// may start the driver.
fn may_call(name: &str, function: &[u8], is_runtime: bool) -> bool {
    /// One more than the words that say nothing, such as `Get` and `Mem`.
    const WORD: usize = 4;

    let name = name.as_bytes();
    if !is_runtime {
        return matches!(function.strip_prefix(name), Some([] | [b'_', ..]));
    }
    function == b"cuInit"
        || (name.windows(WORD)).any(|word| function.windows(WORD).any(|other| other == word))
}

const BAD_DEVICE: &[u8] = b"Invalid device number";

/// Whether the runtime wrote this, on refusing a call by itself. No line with a status follows
/// then, so only the wording keeps it apart from the lines of the next call.
fn is_from_runtime(message: &[u8]) -> bool {
    /// How its lines start in CUDA 13.0 to 13.5, apart from those about a null pointer.
    const STARTS: &[u8] = b"Invalid device n|Value of f|Value of d|Invalid value for flags p|\
        flags must be 0|Cannot use this f|CUDA Graph Node m|Driver is newer|External engine|\
        Invalid ctx s|Module has m|Duplicate entry";

    let parameter = message.strip_suffix(b" cannot be NULL");
    parameter.is_some_and(|parameter| parameter.iter().all(|byte| *byte != b' '))
        || (STARTS.split(|byte| *byte == b'|')).any(|start| message.starts_with(start))
}

//! The log of calls, and of what was asked for that the mock does not model.

use std::collections::BTreeSet;

use cuda_sys::Library;
use cuda_sys::driver::{CUDA_ERROR_NOT_SUPPORTED, CUresult};

use crate::state::{Session, State, Thread};

/// One call of an entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The documented name: `cuMemAlloc`, not `cuMemAlloc_v2`.
    pub name: &'static str,
    /// Who called.
    pub thread: Thread,
    /// The device whose context was current when the call began.
    pub device: Option<usize>,
    /// What it returned, or `None` while it is blocked.
    pub status: Option<i32>,
}

#[derive(Default)]
pub(crate) struct Log {
    calls: Vec<Call>,
    /// Calls cleared so far, so that a position outlasts [`clear_calls`].
    cleared: usize,
    stalls: Vec<Call>,
    unmodelled: BTreeSet<&'static str>,
}

impl State {
    fn call_in_progress(&mut self) -> Call {
        Call {
            name: self.thread().call,
            thread: Thread::current(),
            device: self.current_device(),
            status: None,
        }
    }

    pub(crate) fn log_stall(&mut self) {
        let call = self.call_in_progress();
        self.log.stalls.push(call);
    }

    pub(crate) fn log_call(&mut self) -> usize {
        let call = self.call_in_progress();
        self.log.calls.push(call);
        self.log.cleared + self.log.calls.len() - 1
    }

    pub(crate) fn log_status(&mut self, position: usize, status: i32) {
        if let Some(index) = position.checked_sub(self.log.cleared) {
            self.log.calls[index].status = Some(status);
        }
    }

    /// Says that `what` is beyond the mock, and gives the status to fail with.
    pub(crate) fn not_modelled(&mut self, what: &'static str) -> CUresult {
        if self.log.unmodelled.insert(what) {
            eprintln!("cuda-mock does not model {what}, so the call fails");
        }
        CUDA_ERROR_NOT_SUPPORTED
    }
}

/// A misspelt name would make a count of zero, or a failure that never comes, look like a result.
#[track_caller]
pub(crate) fn documented_name(name: &str) -> &'static str {
    let symbols = [Library::Driver, Library::Runtime]
        .into_iter()
        .flat_map(|each| each.symbols());
    match symbols
        .map(|symbol| symbol.name())
        .find(|known| *known == name)
    {
        Some(known) => known,
        None => panic!("{name} is not the documented name of a driver or runtime function"),
    }
}

/// Every thread's calls since [`clear_calls`], in the order they began.
pub fn calls() -> Vec<Call> {
    Session::begin().log.calls.clone()
}

/// Empties the log, for every thread.
pub fn clear_calls() {
    let log = &mut Session::begin().log;
    log.cleared += std::mem::take(&mut log.calls).len();
}

/// The calls of any thread that waited for a whole device or context while a [`Hold`](crate::Hold)
/// kept some of its work back. Each is entered before it blocks, and so has no status.
pub fn stalls() -> Vec<Call> {
    Session::begin().log.stalls.clone()
}

/// Like [`stalls`], and forgets them.
pub fn take_stalls() -> Vec<Call> {
    std::mem::take(&mut Session::begin().log.stalls)
}

/// How often this thread has called `name` since [`clear_calls`].
///
/// # Panics
/// If CUDA has no function of that name.
#[track_caller]
pub fn call_count(name: &str) -> usize {
    let key = (documented_name(name), Thread::current());
    Session::begin()
        .log
        .calls
        .iter()
        .filter(|call| (call.name, call.thread) == key)
        .count()
}

/// Runs `work`, and returns its result with the names of the calls that this thread made in it.
///
/// # Panics
/// If [`clear_calls`] removed some of them meanwhile.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<&'static str>) {
    let start = {
        let log = &Session::begin().log;
        log.cleared + log.calls.len()
    };
    let result = work();
    let log = &Session::begin().log;
    let start = start
        .checked_sub(log.cleared)
        .expect("the log was cleared during `record`");
    let own = log.calls[start..]
        .iter()
        .filter(|call| call.thread == Thread::current());
    (result, own.map(|call| call.name).collect())
}

/// The entry points and features that were asked for and that the mock does not model.
pub fn unmodelled() -> Vec<&'static str> {
    Session::begin().log.unmodelled.iter().copied().collect()
}

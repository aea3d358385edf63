//! The helper threads take every job, and let go of one that is borrowed.

use loom::cell::UnsafeCell;

use crate::execution::{check, join_helpers, require};
use crate::owned::base::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::owned::base::helpers::{Background, in_parallel};

#[test]
fn a_job_is_not_lost_while_a_helper_goes_idle_or_ends() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    static JOB: Background = Background::new(|| _ = RUNS.fetch_add(1, Relaxed));
    check(4, || {
        require(JOB.start() && JOB.start(), "the job is refused");
        join_helpers();
        require(RUNS.load(Relaxed) == 2, "the job does not run twice");
    });
}

#[test]
fn a_parallel_job_has_ended_on_every_thread_when_the_call_returns() {
    struct Outputs([UnsafeCell<()>; 3]);
    // SAFETY: loom checks every access to the cells.
    unsafe impl Sync for Outputs {}
    check(3, || {
        let outputs = &Outputs([(); 3].map(UnsafeCell::new));
        let next = AtomicUsize::new(0);
        let write = |outputs: &Outputs, index: usize| outputs.0[index].with_mut(|_| ());
        let job = || write(outputs, next.fetch_add(1, Relaxed));
        in_parallel(2, &job);
        (0..3).for_each(|index| write(outputs, index));
        join_helpers();
    });
}

//! The helper threads. They start on demand, take any job, and end after a moment without one.
//!
//! Large copies, the watcher of futures and housekeeping all run here.

use core::{ffi::CStr, mem, ptr, time::Duration};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, PoisonError},
};

use super::atomic::{AtomicUsize, Ordering};
use super::{Backoff, Lock, keep_code_loaded};
use crate::spawn;

/// Starting a thread takes as long as copying a megabyte, so an idle one stays for this long.
const LINGER: Duration = Duration::from_millis(200);

/// Work for a helper.
pub(crate) type Job<'a> = &'a (dyn Fn() + Sync);

/// A job that is waiting for a thread, and the count of the threads that are running it.
#[derive(Clone, Copy)]
struct Task {
    job: *const (dyn Fn() + Sync),
    running: *const AtomicUsize,
}

// SAFETY: both point to values that are `Sync`.
unsafe impl Send for Task {}

struct Helpers {
    tasks: [Option<Task>; 64],
    idle_threads: usize,
}

static HELPERS: Lock<Helpers> = Lock::new(Helpers {
    tasks: [None; 64],
    idle_threads: 0,
});
static POSTED: Semaphore = Semaphore::new();

/// Lets a helper sleep until another thread has something for it.
pub(crate) struct Semaphore(Mutex<usize>, Condvar);

impl Semaphore {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(0), Condvar::new())
    }

    pub(crate) fn post(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.1.notify_one();
    }

    /// Takes one post, or returns false if none comes in time.
    pub(crate) fn wait(&self, limit: Duration) -> bool {
        let posts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.1.wait_timeout_while(posts, limit, |posts| *posts == 0);
        let mut posts = waited.unwrap_or_else(PoisonError::into_inner).0;
        posts.checked_sub(1).map(|left| *posts = left).is_some()
    }
}

/// Runs users' code on a helper. Its panic has been printed, and must not end the helper's job.
pub(crate) fn contained<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}

impl spawn::Service for Helpers {
    const NAME: &CStr = c"cuda-safe";

    fn serve(_: usize) {
        let (mut helpers, mut is_wanted) = (HELPERS.lock(), true);
        loop {
            if let Some(task) = helpers.tasks.iter_mut().find_map(Option::take) {
                // SAFETY: `post` keeps both alive while the task is listed or counted as running.
                // It is counted before the lock is released, and not touched after that ends.
                (helpers, _) = unsafe {
                    (*task.running).fetch_add(1, Ordering::Relaxed);
                    helpers.unlocked(|| {
                        contained(&*task.job);
                        (*task.running).fetch_sub(1, Ordering::Release)
                    })
                };
                is_wanted = true;
            } else if is_wanted {
                helpers.idle_threads += 1;
                (helpers, is_wanted) = helpers.unlocked(|| POSTED.wait(LINGER));
                helpers.idle_threads -= 1;
            } else {
                return;
            }
        }
    }
}

/// Lists a task, and wakes or starts a thread for it. Returns whether it has a thread, or `None` if
/// the list is full.
///
/// # Safety
///
/// What the task points to must live until it is neither listed nor counted as running.
unsafe fn post(task: Task) -> Option<bool> {
    let mut helpers = HELPERS.lock();
    *helpers.tasks.iter_mut().find(|it| it.is_none())? = Some(task);
    let has_thread = helpers.tasks.iter().flatten().count() <= helpers.idle_threads;
    drop(helpers);
    if has_thread {
        POSTED.post();
        return Some(true);
    }
    keep_code_loaded();
    Some(
        spawn::start::<Helpers>(0)
            .map(spawn::Thread::detach)
            .is_some(),
    )
}

/// Takes a task off the list however often it is there, and returns whether it was.
fn withdraw(task: Task) -> bool {
    let is_same =
        |it: &mut Task| ptr::addr_eq(it.job, task.job) && ptr::eq(it.running, task.running);
    let mut helpers = HELPERS.lock();
    let found = helpers
        .tasks
        .iter_mut()
        .filter_map(|it| it.take_if(is_same));
    found.count() > 0
}

/// A job that runs by itself until it has nothing left to do.
pub(crate) struct Background {
    job: fn(),
    running: AtomicUsize,
}

impl Background {
    pub(crate) const fn new(job: fn()) -> Self {
        let running = AtomicUsize::new(0);
        Self { job, running }
    }

    /// Has a helper run the job once, or returns false if no thread can be started.
    pub(crate) fn start(&'static self) -> bool {
        let (job, running): (Job<'static>, _) = (&self.job, &self.running);
        let task = Task { job, running };
        // SAFETY: both live for good. If the task is gone from the list, a thread has taken it.
        unsafe { post(task) }.is_some_and(|has_thread| has_thread || !withdraw(task))
    }
}

/// Runs `job` on this thread and on up to `helpers` others, which may come late or not at all. It
/// returns when no thread is running the job.
pub(crate) fn in_parallel(helpers: usize, job: Job<'_>) {
    struct Scope<'a>(Task, &'a AtomicUsize);
    impl Drop for Scope<'_> {
        fn drop(&mut self) {
            withdraw(self.0);
            let mut backoff = Backoff::default();
            while self.1.load(Ordering::Acquire) > 0 {
                backoff.pause();
            }
        }
    }
    let running = &AtomicUsize::new(0);
    // SAFETY: dropping the scope, which also happens in a panic, ends every use of the task.
    unsafe {
        let lasting = mem::transmute::<Job<'_>, Job<'static>>(job);
        let scope = Scope(
            Task {
                job: lasting,
                running,
            },
            running,
        );
        (0..helpers).all(|_| post(scope.0) == Some(true));
        job();
    }
}

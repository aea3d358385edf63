//! The helper threads. There is one set for the process, and each sleeps while it has no job.
//!
//! A *sleeper* blocks in the driver on one event, which costs nothing until that is reached. The
//! *watcher* takes every other wait, and asks about each stream between naps. The *releaser* frees
//! what finished work was using, since a free can block and so must hold up no wait.
//!
//! The driver takes longer to wake a sleeper than the watcher's shortest nap. So around the time
//! when a sleeper's work is expected to end, the watcher also keeps a *lookout* for it.

use alloc::vec::Vec;
use core::{
    ffi::CStr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
    time::Instant,
};

use super::{
    lanes::{Lanes, Place},
    pace::Pace,
    protocol::{Inbox, Signal},
    target::{Ending, Target},
};
use crate::{
    Error, Kind, Result,
    fallible::{Shared, host_out_of_memory},
    owned::{context::Relaxed, lock::Lock, or_report, order::release},
    report, spawn,
};

/// This also bounds the blocking events in flight. With some fifty of those behind unfinished work
/// in one hardware queue, recording another blocks.
const SLEEPERS: usize = 6;
const THREADS: usize = SLEEPERS + 2;

/// The watcher naps for this fraction of the time since anything happened, within the two limits.
const NAP_DIVISOR: u32 = 32;
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A lookout starts this long before the expected end, and gives up as long after it.
const LEEWAY: Duration = Duration::from_micros(500);

/// How a wait ended, and when a helper saw that.
pub(super) type Report = (Result<Ending>, Instant);

#[derive(Clone)]
struct Job {
    /// Only a sleeper and its lookout share one.
    target: Shared<Target>,
    signal: Shared<Signal<Report>>,
}

/// What the watcher is asked to do.
enum Duty {
    Watch(Job),
    /// Until the sleeper is done with the job, or this expected end is well past.
    Lookout(Job, Instant),
    /// Notice that a lookout's sleeper is done, so as not to wake for it later.
    Review,
}

struct Sleeper {
    claimed: AtomicBool,
    inbox: Inbox<Job>,
}

struct Helpers {
    sleepers: [Sleeper; SLEEPERS],
    watcher: Inbox<Duty>,
    releaser: Inbox<()>,
}

static HELPERS: LazyLock<Helpers> = LazyLock::new(|| Helpers {
    sleepers: core::array::from_fn(|_| Sleeper {
        claimed: AtomicBool::new(false),
        inbox: Inbox::new(),
    }),
    watcher: Inbox::new(),
    releaser: Inbox::new(),
});

impl spawn::Service for Helpers {
    const NAME: &CStr = c"cuda-safe-await";

    fn serve(index: usize) {
        match HELPERS.sleepers.get(index) {
            Some(sleeper) => sleeper.serve(),
            None if index == SLEEPERS => watch(&HELPERS.watcher),
            None => release_on_request(&HELPERS.releaser),
        }
    }
}

/// Starts the threads that are not running yet. All start with the first future, so that no poll or
/// drop has to. This must not be a forked child.
pub(super) fn start() -> Result<()> {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static STARTING: Lock<()> = Lock::new(());

    if STARTED.load(Ordering::Acquire) == THREADS {
        return Ok(());
    }
    let _starting = STARTING.lock();
    for index in STARTED.load(Ordering::Acquire)..THREADS {
        if spawn::start::<Helpers>(index).is_none() {
            return Err(Error::refused(
                Kind::HostOutOfMemory,
                &"a helper thread for futures could not be started: check the limits on threads and memory",
            ));
        }
        STARTED.store(index + 1, Ordering::Release);
    }
    Ok(())
}

/// Gives a target to the watcher.
pub(super) fn have_watched(target: Target) -> Result<Shared<Signal<Report>>> {
    let job = Job::new(target)?;
    let signal = job.signal.clone();
    let pushed = HELPERS.watcher.push(Duty::Watch(job));
    pushed.map(|()| signal).map_err(|_| host_out_of_memory())
}

/// Gives the target that `make` returns to a sleeper, if one is free.
pub(super) fn have_slept_on(
    pace: &Pace,
    make: impl FnOnce() -> Result<Target>,
) -> Option<Result<Shared<Signal<Report>>>> {
    let claim = |sleeper: &&Sleeper| !sleeper.claimed.swap(true, Ordering::AcqRel);
    let sleeper = HELPERS.sleepers.iter().find(claim)?;
    let signal = make().and_then(Job::new).and_then(|job| {
        let signal = job.signal.clone();
        let lookout =
            (pace.expected()).map(|wait| Duty::Lookout(job.clone(), Instant::now() + wait));
        sleeper.inbox.push(job).map_err(|_| host_out_of_memory())?;
        // Without memory for the lookout, the sleeper is enough.
        let _ = lookout.map(|lookout| HELPERS.watcher.push(lookout));
        Ok(signal)
    });
    if signal.is_err() {
        sleeper.claimed.store(false, Ordering::Release);
    }
    Some(signal)
}

/// How many waits have ended.
static ENDINGS: AtomicUsize = AtomicUsize::new(0);

/// Notes the end of a wait, and has the releaser look at what was dropped while in use.
pub(super) fn release_finished() {
    ENDINGS.fetch_add(1, Ordering::SeqCst);
    if release::is_anything_waiting() {
        call_releaser();
    }
}

fn call_releaser() {
    // A list of `()` takes no memory, so this cannot fail.
    let _ = HELPERS.releaser.push(());
}

/// Spans the time from finding a thing in use to putting it aside. A wait that ends in between sees
/// nothing to release, so the duty to call the releaser falls to this side.
pub(crate) struct PuttingAside(usize);

impl PuttingAside {
    pub(crate) fn begin() -> Self {
        Self(ENDINGS.load(Ordering::SeqCst))
    }

    pub(crate) fn end(self) {
        if ENDINGS.load(Ordering::SeqCst) != self.0 {
            call_releaser();
        }
    }
}

/// Runs users' code: a waker, a `Drop` or the error hook. Its panic must not end a thread that other
/// futures rely on, and has been printed by then.
fn contained<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}

impl Job {
    fn new(target: Target) -> Result<Self> {
        Ok(Self {
            target: Shared::new(target)?,
            signal: Shared::new(Signal::new())?,
        })
    }

    /// Takes the result of a [`contained`] wait.
    fn finish(self, result: Option<Result<Ending>>) {
        let Self { target, signal } = self;
        let result = result.unwrap_or(Err(Error::refused(
            Kind::InvalidArgument,
            &"the error hook panicked on a helper thread, so this wait was given up",
        )));
        contained(|| {
            if result.is_err_and(|error| error.is_sticky()) {
                release_finished();
            }
            if let Some((Err(error), _)) = signal.finish((result, Instant::now())) {
                report(error);
            }
        });
        contained(|| drop(target));
    }
}

impl Sleeper {
    fn serve(&self) {
        let mut jobs = Vec::new();
        loop {
            self.inbox.take(&mut jobs, None);
            for job in jobs.drain(..) {
                let result = contained(|| job.target.sleep());
                // The task that is about to wake should find this thread free for its next wait.
                self.claimed.store(false, Ordering::Release);
                let has_lookout = !Shared::is_unique(&job.target);
                job.finish(result);
                if has_lookout {
                    // Without memory for this, the lookout ends at its own time.
                    let _ = HELPERS.watcher.push(Duty::Review);
                }
            }
        }
    }
}

impl Duty {
    /// Returns the duty if it goes on, with the time until it needs attention again.
    fn attend(self, now: Instant, nap: Duration) -> Option<(Self, Duration)> {
        match self {
            Self::Watch(job) => match contained(|| job.target.look(None).transpose()) {
                Some(None) => return Some((Self::Watch(job), nap)),
                ended => job.finish(ended.flatten()),
            },
            Self::Lookout(ref job, _) if Shared::is_unique(&job.target) => {}
            Self::Lookout(_, end) if now + LEEWAY < end => {
                return Some((self, end.duration_since(now + LEEWAY)));
            }
            Self::Lookout(job, end) => match job.target.look(None) {
                Ok(None) if now < end + LEEWAY => {
                    return Some((Self::Lookout(job, end), SHORTEST_NAP));
                }
                Ok(Some(ending)) => job.finish(Some(Ok(ending))),
                Err(error) if !error.is_sticky() => report(error),
                // The sleeper has the last word.
                _ => {}
            },
            Self::Review => {}
        }
        None
    }
}

fn watch(inbox: &Inbox<Duty>) {
    let (mut arrivals, mut lanes) = (Vec::new(), Lanes::new());
    let (mut last_news, mut due) = (Instant::now(), None::<Instant>);
    loop {
        let limit = due.map(|due| due.saturating_duration_since(Instant::now()));
        inbox.take(&mut arrivals, limit);
        let now = Instant::now();
        for duty in arrivals.drain(..) {
            let (place, soon) = match &duty {
                Duty::Watch(job) => (job.target.place, now + SHORTEST_NAP),
                _ => (Place::apart(), now),
            };
            (last_news, due) = (now, Some(due.map_or(soon, |due| due.min(soon))));
            if let Err(Duty::Watch(job)) = lanes.insert(place, duty) {
                job.finish(Some(Err(host_out_of_memory())));
            }
        }
        if due.is_some_and(|due| now < due) {
            continue;
        }
        let mut rest = None::<Duration>;
        lanes.sweep(|duty| {
            let nap =
                (now.duration_since(last_news) / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP);
            let Some((duty, wait)) = contained(|| duty.attend(now, nap)).flatten() else {
                last_news = now;
                return None;
            };
            rest = Some(rest.map_or(wait, |rest| rest.min(wait)));
            Some(duty)
        });
        due = rest.map(|rest| Instant::now() + rest);
    }
}

fn release_on_request(inbox: &Inbox<()>) {
    let mut requests = Vec::new();
    loop {
        inbox.take(&mut requests, None);
        requests.clear();
        contained(|| {
            // A user's `Drop` may free memory without a thought for other threads' captures.
            let _relaxed = or_report(Relaxed::enter());
            release::collect();
        });
    }
}

//! The threads that move a large copy's bytes. They sleep between copies, since starting them takes
//! as long as copying several megabytes.

use core::{ffi::CStr, mem, ptr};
use std::sync::{Condvar, PoisonError};

use crate::{
    Result,
    fallible::Shared,
    owned::lock::{Lock, Patience},
    spawn::{self, Service, Thread},
};

pub(super) const MOST_THREADS: usize = 16;

type Job<'a> = &'a (dyn Fn() + Sync);

/// Dropping it ends the threads, and waits for that.
pub(super) struct Crew {
    board: Shared<Board>,
    threads: [Option<Thread>; MOST_THREADS],
}

struct Board {
    notice: Lock<Notice>,
    posted: Condvar,
}

#[derive(Default)]
struct Notice {
    job: Option<Job<'static>>,
    /// How many more threads the job wants.
    vacancies: usize,
    working: usize,
    dismissed: bool,
}

impl Service for Board {
    const NAME: &CStr = c"cuda-safe-copy";

    fn serve(address: usize) {
        // SAFETY: only `hire` starts this, with its board, which outlives the threads.
        let board = unsafe { &*ptr::with_exposed_provenance::<Self>(address) };
        let mut notice = board.notice.lock();
        while !notice.dismissed {
            let Some(job) = notice.job.filter(|_| notice.vacancies > 0) else {
                notice = (board.posted.wait(notice)).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            notice.vacancies -= 1;
            notice.working += 1;
            drop(notice);
            job();
            notice = board.notice.lock();
            notice.working -= 1;
        }
    }
}

impl Crew {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            board: Shared::new(Board {
                notice: Lock::new(Notice::default()),
                posted: Condvar::new(),
            })?,
            threads: [const { None }; MOST_THREADS],
        })
    }

    pub(super) fn size(&self) -> usize {
        self.threads.iter().flatten().count()
    }

    /// Grows to this many threads, as far as the system has room for them.
    pub(super) fn hire(&mut self, threads: usize) {
        let address = ptr::from_ref::<Board>(&self.board).expose_provenance();
        for thread in self.threads.iter_mut().take(threads) {
            if thread.is_none() {
                *thread = spawn::start::<Board>(address);
            }
        }
    }

    /// Runs `lead` on this thread, and `job` on up to `threads` others, any of which may come too
    /// late for it. If `lead` waits for one, the crew must not be empty.
    ///
    /// # Safety
    ///
    /// Neither may unwind.
    pub(super) unsafe fn assist(&mut self, threads: usize, job: Job<'_>, lead: &mut dyn FnMut()) {
        let mut notice = self.board.notice.lock();
        // SAFETY: the job is withdrawn below, and this returns only when no thread is in it.
        notice.job = Some(unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) });
        notice.vacancies = threads;
        drop(notice);
        self.board.posted.notify_all();
        lead();
        self.board.notice.lock().job = None;
        let mut patience = Patience::default();
        while self.board.notice.lock().working > 0 {
            patience.pause();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.notice.lock().dismissed = true;
        self.board.posted.notify_all();
        let threads = self.threads.iter_mut().filter_map(Option::take);
        threads.for_each(Thread::join);
    }
}

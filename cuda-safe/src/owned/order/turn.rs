//! Keeping apart threads that queue conflicting work at the same moment.
//!
//! A use is noted before its work is queued, so a second thread that came in between would be
//! ordered after too little. Borrows rule that out, except for what a graph keeps, a module with
//! globals, and a [`Retained`](crate::owned::Retained) value. Work on those takes a turn.

use core::{
    ptr::NonNull,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use super::submit::{Access, Accesses};
use crate::{
    Result,
    owned::{
        context::is_forked,
        lock::{Patience, Spin},
        thread::Flag,
    },
};

/// One thing's part.
pub(crate) struct Turns {
    needed: AtomicBool,
    /// How many reads and writes are being queued. They change only under `TAKING`.
    reads: AtomicUsize,
    writes: AtomicUsize,
}

/// Lets a turn be taken for all of its things at once.
static TAKING: Spin<Taking> = Spin::new(Taking {
    has_turn: None,
    turns: 0,
    uncounted: None,
});

struct Taking {
    has_turn: Option<Flag>,
    /// How many there are, on all threads.
    turns: usize,
    /// The accesses of a turn that has been the only one so far. They are counted when a second turn
    /// is wanted, so that a graph with many buffers usually pays nothing for each.
    uncounted: Option<NonNull<Accesses<'static>>>,
}

// SAFETY: accesses are shared references to what any thread may use.
unsafe impl Send for Taking {}

impl Taking {
    fn count(&mut self, accesses: &Accesses<'_>, change: isize) {
        accesses.for_each(|access| {
            let Some((turns, write)) = access.turns() else {
                return;
            };
            let count = if write { &turns.writes } else { &turns.reads };
            let changed = count.load(Ordering::Relaxed).wrapping_add_signed(change);
            count.store(changed, Ordering::Relaxed);
        });
    }
}

impl Turns {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            needed: AtomicBool::new(false),
            reads: AtomicUsize::new(0),
            writes: AtomicUsize::new(0),
        }
    }

    /// From now on, the thing can be used without a borrow that keeps other threads off.
    pub(crate) fn require(&self) {
        self.needed.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn are_needed(&self) -> bool {
        self.needed.load(Ordering::Relaxed)
    }

    fn is_free(&self, write: bool) -> bool {
        self.writes.load(Ordering::Relaxed) == 0
            && (!write || self.reads.load(Ordering::Relaxed) == 0)
    }
}

/// While this lives, no other thread queues work that conflicts with these accesses.
pub(super) struct Turn<'a> {
    accesses: &'a Accesses<'a>,
    /// It is absent if the thread had a turn already.
    raised: Option<Flag>,
}

impl<'a> Turn<'a> {
    pub(super) fn take_if_needed(accesses: &'a Accesses<'a>) -> Result<Option<Self>> {
        let is_free = |it: Access<'_>| it.turns().is_none_or(|(turns, write)| turns.is_free(write));
        if accesses.all(|it| !it.needs_turn()) {
            return Ok(None);
        }
        let mut patience = Patience::default();
        loop {
            let mut taking = TAKING.lock();
            if let Some(sole) = taking.uncounted.take() {
                // SAFETY: their turn borrows them, is never forgotten, and needs the lock to end.
                taking.count(unsafe { sole.as_ref() }, 1);
            }
            let has_turn = taking.has_turn.map_or_else(Flag::new, Ok)?;
            taking.has_turn = Some(has_turn);
            // A thread that has a turn never waits for another, so none can deadlock.
            let raised = if taking.turns > 0 && has_turn.is_raised() {
                None
            } else if taking.turns == 0 || accesses.all(is_free) {
                has_turn.raise()?;
                Some(has_turn)
            } else {
                drop(taking);
                patience.pause();
                continue;
            };
            taking.turns += 1;
            match taking.turns {
                1 => taking.uncounted = Some(NonNull::from(accesses).cast()),
                _ => taking.count(accesses, 1),
            }
            return Ok(Some(Self { accesses, raised }));
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !is_forked() {
            let mut taking = TAKING.lock();
            taking.turns -= 1;
            if taking.uncounted.take().is_none() {
                taking.count(self.accesses, -1);
            }
        }
        if let Some(has_turn) = self.raised {
            has_turn.lower();
        }
    }
}

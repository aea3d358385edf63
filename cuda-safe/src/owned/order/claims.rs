//! Keeps threads apart while they queue conflicting work.
//!
//! A use is noted only after its work has been queued, so a second thread that came in between would
//! be ordered after too little. Borrows do not always rule that out: graphs, modules and retained
//! values are shared. So each submission first claims all that it uses.
//!
//! Conflicting claims are granted in the order of their arrival, so readers cannot starve a writer.
//! A reader that has queued for long goes ahead, since the reader in front may be waiting for it.
//! A thread that holds a claim already waits only for granted ones, and never for its own. If such
//! threads would wait for each other in a circle, the claim that closes the circle is refused.

use alloc::vec::Vec;
use core::ptr;

use super::{Accesses, Guarded, Locked, Order, Queue, Recording};
use crate::owned::base::{Backoff, ThreadId, clock, invalid};
use crate::{Result, fallible};

const LONGEST_QUEUE: clock::Milliseconds = 2000;

/// A submission in progress, or the host as it takes a guard.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    thread: ThreadId,
    /// This also identifies the claim.
    accesses: *const Accesses<'static>,
    /// It is null for the host.
    queue: *const Queue,
    is_granted: bool,
}

// SAFETY: both pointers are shared borrows of values that any thread may use.
unsafe impl Send for Claim {}

/// In the order of their arrival.
static CLAIMS: Guarded<Vec<Claim>> = Guarded::new(Vec::new());

impl Claim {
    /// What the claim is for. The caller must hold the lock, or be on the claim's thread.
    pub(super) fn parts(&self) -> (&Accesses<'_>, Option<&Queue>) {
        // SAFETY: a claim is removed before these are dropped, on its own thread and under the lock.
        unsafe { (&*self.accesses, self.queue.as_ref()) }
    }

    fn is_for(&self, accesses: &Accesses<'_>) -> bool {
        ptr::addr_eq(self.accesses, accesses)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.parts().0.conflicts_with(other.parts().0)
    }

    /// The granted claims of other threads that this one has to wait for.
    fn blockers<'a>(&'a self, claims: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        let is_rival = |it: &&Self| it.is_granted && it.thread != self.thread;
        (claims.iter().filter(is_rival)).filter(|it| it.conflicts_with(self))
    }

    /// Whether this waits for `thread`, directly or through at most `depth` other threads.
    fn waits_for(&self, thread: ThreadId, claims: &[Self], depth: usize) -> bool {
        self.blockers(claims).any(|blocker| {
            let is_its_wait = |it: &&Self| it.thread == blocker.thread && !it.is_granted;
            let onward = claims.iter().find(is_its_wait).filter(|_| depth > 0);
            blocker.thread == thread
                || onward.is_some_and(|it| it.waits_for(thread, claims, depth - 1))
        })
    }
}

/// Lists a claim, which is not granted yet. The caller then counts it in each of its resources.
///
/// # Safety
///
/// The same thread must call [`remove`] before either reference ends. No other claim may have these
/// `accesses`.
#[inline]
pub(super) unsafe fn add(
    order: &mut Order,
    accesses: &Accesses<'_>,
    queue: Option<&Queue>,
) -> Result<()> {
    let claim = Claim {
        thread: ThreadId::current(),
        accesses: ptr::from_ref(accesses).cast(),
        queue: queue.map_or(ptr::null(), ptr::from_ref),
        is_granted: false,
    };
    fallible::push(CLAIMS.write(order), claim)
}

/// Grants the claim that was just added, whose resources no other claim names in conflict.
#[inline]
pub(super) fn grant_newest(order: &mut Order) {
    if let Some(claim) = CLAIMS.write(order).last_mut() {
        claim.is_granted = true;
    }
}

/// Waits until a claim can be granted, and grants it.
#[cold]
pub(super) fn wait_for_grant(mut order: Locked, accesses: &Accesses<'_>) -> Result<Locked> {
    let (mut backoff, deadline) = (Backoff::default(), clock::now() + LONGEST_QUEUE);
    loop {
        let claims = CLAIMS.write(&mut order);
        let Some(index) = claims.iter().position(|it| it.is_for(accesses)) else {
            return Ok(order);
        };
        let (earlier, claim) = (&claims[..index], claims[index]);
        let is_nested = earlier.iter().any(|it| it.thread == claim.thread);
        let is_queued = !is_nested
            && clock::now() < deadline
            && earlier.iter().any(|it| it.conflicts_with(&claim));
        if !is_queued && claim.blockers(claims).next().is_none() {
            claims[index].is_granted = true;
            return Ok(order);
        }
        if is_nested && claim.waits_for(claim.thread, claims, claims.len()) {
            // The other threads of the circle must not find it, and give up too.
            claims.remove(index);
            return Err(invalid(
                &"this work is inside a submit, and needs what another thread's submit holds while \
                  that waits for this one: declare everything in the outer submit",
            ));
        }
        (order, ()) = order.unlocked(|| backoff.pause());
    }
}

#[inline]
pub(super) fn remove(order: &mut Order, accesses: &Accesses<'_>) {
    let claims = CLAIMS.write(order);
    if claims.last().is_some_and(|it| it.is_for(accesses)) {
        claims.pop();
    } else {
        claims.retain(|it| !it.is_for(accesses));
    }
}

/// The `nth` of this thread's other claims that conflict with `accesses`. The thread is inside those
/// submissions.
pub(super) fn enclosing(order: &Order, accesses: &Accesses<'_>, nth: usize) -> Option<Claim> {
    let thread = ThreadId::current();
    let own = (CLAIMS.read(order).iter()).filter(|it| it.thread == thread && !it.is_for(accesses));
    own.filter(|it| it.parts().0.conflicts_with(accesses))
        .nth(nth)
        .copied()
}

/// Whether some thread is in the middle of adding work to a recording.
pub(super) fn is_recording_into(order: &Order, recording: &Recording) -> bool {
    CLAIMS.read(order).iter().any(|claim| {
        let theirs = claim.parts().1.and_then(|queue| queue.recording.as_deref());
        claim.is_granted && theirs.is_some_and(|theirs| ptr::eq(theirs, recording))
    })
}

//! How the watcher hands a result to a future. No waker is cloned, woken or dropped under the lock.

use core::{
    mem,
    task::{Poll, Waker},
};

use crate::owned::base::Lock;

/// One result on its way from the watcher to a future. Exactly one of them ends up with it.
pub(crate) struct Signal<T>(Lock<Delivery<T>>);

enum Delivery<T> {
    Waiting(Option<Waker>),
    Finished(T),
    /// The future has taken the result, or was dropped.
    Closed,
}

impl<T> Signal<T> {
    pub(crate) fn new() -> Self {
        Self(Lock::new(Delivery::Waiting(None)))
    }

    /// Takes the result, or has `waker` woken when there is one. It must not be called again once
    /// it is ready.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<T> {
        let waiting = Delivery::Waiting(Some(waker.clone()));
        let mut delivery = self.0.lock();
        let next = match *delivery {
            Delivery::Waiting(_) => waiting,
            _ => Delivery::Closed,
        };
        let before = mem::replace(&mut *delivery, next);
        drop(delivery);
        match before {
            Delivery::Finished(result) => Poll::Ready(result),
            _ => Poll::Pending,
        }
    }

    /// Stores the result and wakes the future. If that is gone, the result comes back.
    pub(crate) fn finish(&self, result: T) -> Option<T> {
        let mut delivery = self.0.lock();
        if !matches!(*delivery, Delivery::Waiting(_)) {
            return Some(result);
        }
        let before = mem::replace(&mut *delivery, Delivery::Finished(result));
        drop(delivery);
        if let Delivery::Waiting(Some(waker)) = before {
            waker.wake();
        }
        None
    }

    /// Lets go of the waker, and returns a result that was never taken.
    pub(crate) fn close(&self) -> Option<T> {
        let before = mem::replace(&mut *self.0.lock(), Delivery::Closed);
        match before {
            Delivery::Finished(result) => Some(result),
            _ => None,
        }
    }
}

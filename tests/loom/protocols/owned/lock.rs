//! The library's lock as loom's mutex. A static has its first value again in each execution.

use core::{
    cell::{Cell, UnsafeCell},
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
};

use loom::sync::{Mutex, MutexGuard};

use super::atomic::{AtomicBool, Ordering::Relaxed};
use crate::execution::{self, Ticket};

pub(crate) struct Lock<T> {
    ticket: Ticket,
    /// It orders nothing. It has loom try `try_lock` while a holder is about to let go.
    probe: AtomicBool,
    value: UnsafeCell<T>,
    /// The bytes of the value before its first use.
    first: Cell<Option<ManuallyDrop<T>>>,
}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    _held: MutexGuard<'a, ()>,
}

// SAFETY: all threads of a model are one real thread, and the mutex keeps their borrows apart.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            ticket: Ticket::new(),
            probe: AtomicBool::new(false),
            value: UnsafeCell::new(value),
            first: Cell::new(None),
        }
    }

    fn mutex(&self) -> &Mutex<()> {
        if !self.ticket.is_current() {
            // SAFETY: this execution has no guard yet. Only a static meets a second execution, and
            // its first value is a constant, which may be copied. What it held last is leaked.
            unsafe {
                let value = self.value.get();
                let first = self.first.take();
                let first = first.unwrap_or_else(|| ManuallyDrop::new(value.read()));
                value.copy_from(&*first, 1);
                self.first.set(Some(first));
            }
        }
        // SAFETY: the supply lasts until the next execution begins, and no guard does.
        unsafe { &*core::ptr::from_ref(execution::current().mutexes.get(&self.ticket)) }
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.guard(self.mutex().lock().unwrap())
    }

    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.probe.store(false, Relaxed);
        Some(self.guard(self.mutex().try_lock().ok()?))
    }

    fn guard<'a>(&'a self, _held: MutexGuard<'a, ()>) -> Guard<'a, T> {
        Guard { lock: self, _held }
    }
}

impl<T> Guard<'_, T> {
    pub(crate) fn unlocked<R>(self, work: impl FnOnce() -> R) -> (Self, R) {
        let lock = self.lock;
        drop(self);
        let result = work();
        (lock.lock(), result)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: loom's mutex is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: loom's mutex is held, and the guard is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.lock.probe.store(false, Relaxed);
    }
}

//! The one lock over all uses and claims.
//!
//! A submission holds it for some nanoseconds before it queues its work and again afterwards. With
//! one lock, a submission sees and changes all of its resources at once.

use core::cell::UnsafeCell;

use crate::owned::base::{Guard, Lock};

/// Proof that the lock is held.
pub(crate) struct Order(());

/// The lock while it is held.
pub(crate) type Locked = Guard<'static, Order>;

#[inline]
pub(crate) fn lock() -> Locked {
    static ORDER: Lock<Order> = Lock::new(Order(()));
    ORDER.lock()
}

/// A value that is reached only under the lock, or through an exclusive borrow.
pub(crate) struct Guarded<T>(UnsafeCell<T>);

// SAFETY: there is one `Order`, so its borrows are borrows of every guarded value.
unsafe impl<T: Send> Sync for Guarded<T> {}
// Nothing that can panic runs under the lock, so a value is never left half updated.
impl<T> core::panic::RefUnwindSafe for Guarded<T> {}

impl<T> Guarded<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn read<'a>(&'a self, _: &'a Order) -> &'a T {
        // SAFETY: writing needs the `Order` exclusively.
        unsafe { &*self.0.get() }
    }

    #[inline]
    pub(crate) fn write<'a>(&'a self, _: &'a mut Order) -> &'a mut T {
        // SAFETY: the one `Order` is borrowed exclusively for as long.
        unsafe { &mut *self.0.get() }
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

//! A mutex that needs neither `std` nor an allocation.
//!
//! A forked child may inherit a held lock, so every path checks for a fork before it takes one.

#[cfg(feature = "std")]
pub(crate) use sleeping::Lock;
#[cfg(not(feature = "std"))]
pub(crate) use spinning::Lock;
/// For the paths that queue work, where it is seldom contended. It costs one atomic write, not two.
pub(crate) use spinning::Lock as Spin;

/// One thread's wait for another, which is expected to be short.
#[derive(Default)]
pub(crate) struct Patience(u8);

impl Patience {
    /// Yields at first, and then naps: a long wait must not hold a core, and yielding never lets a
    /// thread of lower priority run.
    #[cold]
    pub(crate) fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        #[cfg(feature = "std")]
        match self.0 {
            u8::MAX => std::thread::sleep(core::time::Duration::from_micros(50)),
            _ => std::thread::yield_now(),
        }
        #[cfg(all(not(feature = "std"), unix))]
        // SAFETY: neither has a precondition.
        unsafe {
            match self.0 {
                u8::MAX => libc::usleep(50),
                _ => libc::sched_yield(),
            }
        };
        core::hint::spin_loop();
    }
}

#[cfg(feature = "std")]
mod sleeping {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    pub(crate) struct Lock<T>(Mutex<T>);

    impl<T> Lock<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        /// Ignores poison: only a user's error hook can panic under a lock, between whole updates.
        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }
}

mod spinning {
    use core::{
        cell::UnsafeCell,
        marker::PhantomData,
        ops::{Deref, DerefMut},
        sync::atomic::{AtomicBool, Ordering},
    };

    pub(crate) struct Lock<T> {
        held: AtomicBool,
        value: UnsafeCell<T>,
    }

    pub(crate) struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

    // SAFETY: `held` lets one thread at a time reach the value.
    unsafe impl<T: Send> Sync for Lock<T> {}

    impl<T> Lock<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self {
                held: AtomicBool::new(false),
                value: UnsafeCell::new(value),
            }
        }

        pub(crate) fn lock(&self) -> Guard<'_, T> {
            let mut patience = super::Patience::default();
            while self.held.swap(true, Ordering::Acquire) {
                patience.pause();
            }
            Guard(self, PhantomData)
        }

        pub(crate) fn get_mut(&mut self) -> &mut T {
            self.value.get_mut()
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: this guard holds the lock.
            unsafe { &*self.0.value.get() }
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: this guard holds the lock, and is borrowed exclusively.
            unsafe { &mut *self.0.value.get() }
        }
    }

    impl<T> Drop for Guard<'_, T> {
        fn drop(&mut self) {
            self.0.held.store(false, Ordering::Release);
        }
    }
}

//! What the real files use of `std`, `libc` and the library's `spawn`, on loom's threads.

pub(crate) use real_std::panic;

/// No model exits, so the handler never runs.
pub(crate) unsafe fn atexit(_: extern "C" fn()) {}

pub(crate) mod thread {
    use crate::{execution, owned::base::pause};

    /// The first sleep may be over before any other thread has moved. Later ones let them move, or
    /// a loop that sleeps would never end.
    pub(crate) fn sleep(_: core::time::Duration) {
        let sleeps = &execution::current().sleeps;
        if sleeps.replace(sleeps.get() + 1) > 0 {
            pause(sleeps.get());
        }
    }
}

pub(crate) mod sync {
    use core::time::Duration;
    use real_std::sync::LockResult;
    pub(crate) use real_std::sync::PoisonError;

    use crate::owned::base::{Guard, Lock};

    pub(crate) struct Mutex<T>(Lock<T>);

    impl<T> Mutex<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self(Lock::new(value))
        }

        pub(crate) fn lock(&self) -> LockResult<Guard<'_, T>> {
            Ok(self.0.lock())
        }
    }

    /// Its waits time out at whichever moment loom runs the thread again.
    pub(crate) struct Condvar;

    impl Condvar {
        pub(crate) const fn new() -> Self {
            Self
        }

        pub(crate) fn notify_one(&self) {}

        pub(crate) fn wait_timeout_while<'a, T>(
            &self,
            mut guard: Guard<'a, T>,
            _: Duration,
            must_wait: impl FnOnce(&mut T) -> bool,
        ) -> LockResult<(Guard<'a, T>, ())> {
            Ok(match must_wait(&mut guard) {
                true => guard.unlocked(|| ()),
                false => (guard, ()),
            })
        }
    }
}

pub(crate) mod spawn {
    use crate::execution;

    pub(crate) trait Service {
        #[expect(dead_code, reason = "loom's threads need no names")]
        const NAME: &core::ffi::CStr;

        fn serve(argument: usize);
    }

    pub(crate) struct Thread;

    impl Thread {
        pub(crate) fn detach(self) {}
    }

    pub(crate) fn start<S: Service + 'static>(argument: usize) -> Option<Thread> {
        let helper = execution::spawn(move || S::serve(argument));
        execution::current().helpers.borrow_mut().push(helper);
        Some(Thread)
    }
}

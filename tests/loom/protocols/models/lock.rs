//! The real lock. loom's cell reports any two accesses that it leaves unordered.

use loom::cell::Cell;

use super::{race, shared};
use crate::execution::check;
use crate::owned::base::spin_lock::Lock;

#[test]
fn the_lock_lets_one_thread_at_a_time_see_what_the_last_one_wrote() {
    check(4, || {
        let (lock, other) = shared(Lock::new(Cell::new(0)));
        let add = |count: &Cell<usize>| count.set(count.get() + 1);
        let twice = move || {
            let guard = other.lock();
            add(&guard);
            add(&guard.unlocked(|| ()).0);
        };
        let ((), tried) = race(twice, || {
            add(&lock.lock());
            lock.try_lock().map(|guard| add(&guard))
        });
        assert_eq!(lock.lock().get(), 3 + usize::from(tried.is_some()));
    });
}

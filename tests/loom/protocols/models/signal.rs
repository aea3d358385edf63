//! A future's result. A lost wake-up leaves a thread blocked for good, which loom calls a deadlock.

use alloc::{sync::Arc, task::Wake};
use core::task::{Poll, Waker};

use loom::{sync, thread};

use crate::execution::check;
use crate::owned::signal::Signal;

/// A task that never wakes without a reason, unlike a parked thread.
#[derive(Default)]
struct Task(sync::Mutex<bool>, sync::Condvar);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

/// Polls once, and after that only when woken, which must mean that the result is there.
fn block_on<T>(signal: &Signal<T>) -> T {
    let task = Arc::new(Task::default());
    let waker = Waker::from(task.clone());
    if let Poll::Ready(result) = signal.poll(&waker) {
        return result;
    }
    let mut woken = task.0.lock().unwrap();
    while !*woken {
        woken = task.1.wait(woken).unwrap();
    }
    drop(woken);
    match signal.poll(&waker) {
        Poll::Ready(result) => result,
        Poll::Pending => panic!("the wake came before the result"),
    }
}

/// A signal, and a helper that finishes it with 7.
fn being_finished() -> (Arc<Signal<u8>>, thread::JoinHandle<Option<u8>>) {
    let signal = Arc::new(Signal::new());
    let helpers = signal.clone();
    (signal, thread::spawn(move || helpers.finish(7)))
}

#[test]
fn a_result_wakes_the_future_whenever_it_comes() {
    check(4, || {
        let (signal, helper) = being_finished();
        assert_eq!(block_on(&signal), 7);
        assert_eq!((helper.join().unwrap(), signal.close()), (None, None));
    });
}

#[test]
fn a_future_that_moves_to_another_task_is_woken_there() {
    check(4, || {
        let (signal, helper) = being_finished();
        if (signal.poll(&Waker::from(Arc::new(Task::default())))).is_pending() {
            assert_eq!(block_on(&signal), 7);
        }
        assert_eq!(helper.join().unwrap(), None);
    });
}

#[test]
fn a_dropped_future_frees_its_waker_and_exactly_one_side_gets_the_result() {
    check(4, || {
        let ((signal, helper), task) = (being_finished(), Arc::new(Task::default()));
        let ours = match signal.poll(&Waker::from(task.clone())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => signal.close(),
        };
        assert_eq!(ours.xor(helper.join().unwrap()), Some(7));
        assert_eq!(Arc::strong_count(&task), 1);
    });
}

#[test]
fn of_two_results_the_future_gets_one_and_the_other_comes_back() {
    check(4, || {
        let (signal, helper) = being_finished();
        let theirs = signal.clone();
        let rival = thread::spawn(move || theirs.finish(8));
        let first = block_on(&signal);
        let second = helper.join().unwrap().xor(rival.join().unwrap());
        assert_eq!(second, Some(7 + 8 - first));
    });
}

#[test]
fn a_waker_may_drop_its_own_future() {
    struct Cancels(Arc<Signal<u8>>);
    impl Wake for Cancels {
        fn wake(self: Arc<Self>) {
            assert_eq!(self.0.close(), Some(7));
        }
    }
    check(4, || {
        let (signal, helper) = being_finished();
        let _ = signal.poll(&Waker::from(Arc::new(Cancels(signal.clone()))));
        assert_eq!((helper.join().unwrap(), signal.close()), (None, None));
    });
}

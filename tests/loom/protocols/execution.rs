//! Runs a model, and owns what each of its executions begins afresh.
//!
//! The library keeps atomics and locks in statics, but loom's cannot be made in a constant, and last
//! for one execution. So each execution makes a supply before any thread starts, and a stand-in
//! takes one from there when it is first used.

use alloc::{rc::Rc, string::String, vec::Vec};
use core::cell::{Cell, RefCell};
use real_std::sync::{Mutex, PoisonError};

use loom::{sync::atomic::AtomicU64, thread::JoinHandle};

const ATOMICS: usize = 64;
const MUTEXES: usize = 12;
/// In words. An unoptimised build outgrows loom's default when it panics.
const STACK: usize = 0x4000;

/// loom runs all threads of a model on one real thread, so plain cells are enough here.
pub(crate) struct Execution {
    number: u64,
    pub(crate) atomics: Supply<AtomicU64>,
    pub(crate) mutexes: Supply<loom::sync::Mutex<()>>,
    /// The helper threads that the library has started.
    pub(crate) helpers: RefCell<Vec<JoinHandle<()>>>,
    pub(crate) sleeps: Cell<usize>,
    pub(crate) device: RefCell<crate::device::State>,
    violations: RefCell<Vec<String>>,
}

real_std::thread_local!(static CURRENT: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) });

pub(crate) fn current() -> Rc<Execution> {
    CURRENT.with_borrow(|it| it.clone().expect("a model is running"))
}

/// Fails the execution when it ends. A panic in the library's `Drop`s would abort all the tests.
pub(crate) fn require(holds: bool, violation: &str) {
    if !holds {
        current().violations.borrow_mut().push(violation.into());
    }
}

pub(crate) struct Supply<T> {
    items: Vec<T>,
    taken: Cell<usize>,
}

/// The execution in which a stand-in was last used, and its place in that one's supply.
pub(crate) struct Ticket(Cell<(u64, usize)>);

// SAFETY: one model runs at a time, and all its threads are one real thread.
unsafe impl Sync for Ticket {}

impl Ticket {
    pub(crate) const fn new() -> Self {
        Self(Cell::new((0, 0)))
    }

    pub(crate) fn is_current(&self) -> bool {
        self.0.get().0 == current().number
    }
}

impl<T> Supply<T> {
    fn new(count: usize, make: fn() -> T) -> Self {
        let (items, taken) = ((0..count).map(|_| make()).collect(), Cell::new(0));
        Self { items, taken }
    }

    pub(crate) fn get(&self, ticket: &Ticket) -> &T {
        if !ticket.is_current() {
            let index = self.taken.replace(self.taken.get() + 1);
            ticket.0.set((current().number, index));
        }
        (self.items.get(ticket.0.get().1)).expect("the model needs a larger supply")
    }
}

pub(crate) fn spawn<T: 'static + Send>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(STACK);
    builder.spawn(run).unwrap()
}

/// Waits until every helper thread has ended by itself.
pub(crate) fn join_helpers() {
    let next = || current().helpers.borrow_mut().pop();
    while let Some(helper) = next() {
        helper.join().unwrap();
    }
}

/// Runs `model` in every interleaving with at most this many preemptions. `LOOM_MAX_PREEMPTIONS`
/// replaces the number.
pub(crate) fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    // The models share the library's statics.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    static EXECUTIONS: Mutex<u64> = Mutex::new(0);
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (first, mut builder) = (*EXECUTIONS.lock().unwrap(), loom::model::Builder::new());
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5000;
    builder.check(move || {
        *EXECUTIONS.lock().unwrap() += 1;
        CURRENT.set(Some(Rc::new(Execution {
            number: *EXECUTIONS.lock().unwrap(),
            atomics: Supply::new(ATOMICS, || AtomicU64::new(0)),
            mutexes: Supply::new(MUTEXES, || loom::sync::Mutex::new(())),
            helpers: RefCell::default(),
            sleeps: Cell::new(0),
            device: RefCell::default(),
            violations: RefCell::default(),
        })));
        model();
        join_helpers();
        let violations = current().violations.take();
        assert!(violations.is_empty(), "{violations:?}");
    });
    real_std::println!("{} executions", *EXECUTIONS.lock().unwrap() - first);
}

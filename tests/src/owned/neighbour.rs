//! Something that goes on beside an operation, and that steps aside for the few calls which are
//! documented to disturb it.

use std::cell::RefCell;

/// How a call disturbs the rest of the device. Each includes the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Disturbance {
    /// It waits for all work on the device.
    Stall,
    /// It also cannot be made during any capture.
    Synchronize,
}

/// Starts the neighbour, and returns what ends it and checks that it came to no harm.
pub type Start = Box<dyn Fn() -> Box<dyn FnOnce()>>;

struct Neighbour {
    avoids: Disturbance,
    start: Start,
    end: Box<dyn FnOnce()>,
}

thread_local! {
    static NEIGHBOUR: RefCell<Option<Neighbour>> = const { RefCell::new(None) };
}

fn begin(avoids: Disturbance, start: Start) {
    let end = start();
    NEIGHBOUR.set(Some(Neighbour { avoids, start, end }));
}

/// Runs `work` beside a neighbour that steps aside for disturbances from `avoids` on.
pub fn beside<T>(avoids: Disturbance, start: Start, work: impl FnOnce() -> T) -> T {
    begin(avoids, start);
    let result = work();
    (NEIGHBOUR.take().expect("it was started above").end)();
    result
}

/// Makes a call that is documented to disturb the device, with any neighbour out of the way.
pub fn disturbing<T>(disturbance: Disturbance, call: impl FnOnce() -> T) -> T {
    let neighbour = NEIGHBOUR.with_borrow_mut(|it| it.take_if(|it| disturbance >= it.avoids));
    let Some(Neighbour { avoids, start, end }) = neighbour else {
        return call();
    };
    end();
    let result = call();
    begin(avoids, start);
    result
}

/// [`disturbing`] for a call that stalls the device, such as loading a module.
pub fn stalling<T>(call: impl FnOnce() -> T) -> T {
    disturbing(Disturbance::Stall, call)
}

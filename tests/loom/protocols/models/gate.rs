//! No capture overlaps a wait for the whole device, and neither kind is kept out for good.

use super::race;
use crate::Kind;
use crate::execution::{check, require, spawn};
use crate::owned::base::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::owned::base::capture_gate::{begin_capture, begin_device_wait, try_begin_device_wait};

/// Counts captures in its low byte, and waits above that.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
const CAPTURE: usize = 1;
const WAIT: usize = 256;

fn pass_as<Pass>(kind: usize, _pass: Pass) {
    let inside = INSIDE.fetch_add(kind, Relaxed) + kind;
    require(
        inside < WAIT || inside % WAIT == 0,
        "a capture overlaps a wait",
    );
    INSIDE.fetch_sub(kind, Relaxed);
}

fn capture() {
    pass_as(CAPTURE, begin_capture(false).unwrap());
}

fn wait() {
    pass_as(WAIT, begin_device_wait().unwrap());
}

#[test]
fn captures_and_device_waits_all_pass_and_never_together() {
    for third in [capture, wait] {
        check(3, move || {
            let third = spawn(third);
            race(capture, wait);
            third.join().unwrap();
        });
    }
}

#[test]
fn a_capture_that_another_needs_goes_ahead_of_a_queued_wait() {
    check(3, || {
        race(wait, || {
            let outer = begin_capture(false).unwrap();
            capture();
            race(|| pass_as(CAPTURE, begin_capture(true).unwrap()), || ());
            pass_as(CAPTURE, outer);
        });
    });
}

#[test]
fn a_wait_that_is_refused_leaves_the_gate_open() {
    check(3, || {
        let try_wait = || try_begin_device_wait().map(|pass| pass_as(WAIT, pass));
        race(try_wait, || {
            let outer = begin_capture(false).unwrap();
            let refusal = begin_device_wait().err().map(|it| it.kind());
            require(
                refusal == Some(Kind::Capturing),
                "a wait begins inside a capture",
            );
            pass_as(CAPTURE, outer);
        });
        capture();
        wait();
    });
}

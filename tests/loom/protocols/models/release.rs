//! A dropped resource is released once, after its work, and without further help from the program.
//!
//! A block reports an early release itself, and `check` one that never happens.

use super::*;
use crate::owned::order::{Releasing, release};

/// A buffer with unfinished work on each of the streams.
fn used_on(streams: &[&Stream], cost: Cost) -> Buffer {
    let buffer = Buffer::of(Block::new(1), Place::Device, cost);
    (streams.iter()).for_each(|stream| buffer.submit(stream, READ).unwrap());
    buffer
}

#[test]
fn the_last_of_two_owners_releases_behind_the_work_of_both() {
    check(3, || {
        keep_device_busy();
        let (streams, other) = shared([Stream::new(), Stream::new()]);
        let (ours, stream) = (Buffer::new(), &streams[1]);
        let theirs = ours.clone();
        race(
            move || theirs.submit(&other[0], READ).unwrap(),
            move || {
                ours.submit(stream, READ).unwrap();
                drop(ours);
                stream.synchronize().unwrap();
            },
        );
    });
}

#[test]
fn a_drop_may_race_a_wait_for_one_of_its_streams() {
    for cost in [Cost::Cheap, Cost::Callback, Cost::Stall] {
        check(3, move || {
            keep_device_busy();
            let (first, second) = (Stream::new(), Stream::new());
            let buffer = used_on(&[&first, &second], cost);
            race(move || drop(buffer), || first.synchronize().unwrap());
        });
    }
}

#[test]
fn two_threads_may_collect_while_a_resource_is_dropped() {
    check(3, || {
        let stream = Stream::new();
        drop(used_on(&[&stream], Cost::Cheap));
        let buffer = used_on(&[&stream], Cost::Cheap);
        race(
            || release::collect_cheap(Device),
            || {
                drop(buffer);
                release::collect_cheap(Device);
            },
        );
    });
}

#[test]
fn a_drop_may_race_the_end_of_its_stream() {
    for (cost, is_busy) in [
        (Cost::Cheap, false),
        (Cost::Callback, false),
        (Cost::Callback, true),
    ] {
        check(3, move || {
            device::with(|state| state.is_busy = is_busy);
            let stream = Stream::new();
            let buffer = used_on(&[&stream], cost);
            race(move || drop(buffer), || drop(stream));
        });
    }
}

#[test]
fn a_drop_may_race_the_sweep_that_retires_its_stream() {
    check(3, || {
        keep_device_busy();
        let buffer = used_on(&[&Stream::new()], Cost::Cheap);
        device::with(|state| state.is_busy = false);
        race(
            move || drop(buffer),
            || housekeeping::sweep(Device, 0, Releasing::begin().as_ref()),
        );
    });
}

#[test]
fn work_follows_a_stream_that_is_ending_without_a_wait_of_the_host() {
    for is_busy in [false, true] {
        check(3, move || {
            device::with(|state| state.is_busy = is_busy);
            let (first, second) = (Stream::new(), Stream::new());
            let buffer = used_on(&[&first], Cost::Cheap);
            race(
                move || drop(first),
                || buffer.submit(&second, WRITE).unwrap(),
            );
            let is_finished = device::with(|state| state.is_finished(state.streams[0].clock));
            require(!(is_busy && is_finished), "the host waits");
        });
    }
}

#[test]
fn finishing_leaves_nothing_that_was_dropped_before() {
    check(2, || {
        let (first, second) = (Stream::new(), Stream::new());
        drop(used_on(&[&first, &second], Cost::Cheap));
        race(
            || housekeeping::round(Device),
            || {
                release::finish(Device).unwrap();
                require(live_blocks() == 0, "memory is still pending");
            },
        );
    });
}

/// Checks that the housekeeping thread alone releases what `model` drops, once the device has
/// finished. The stream outlives that thread, since its end would ask for another round.
fn check_housekeeping(preemptions: usize, model: fn(&Stream)) {
    execution::check(preemptions, move || {
        let stream = Stream::new();
        model(&stream);
        device::with(|state| state.is_busy = false);
        execution::join_helpers();
        require(live_blocks() == 0, "no round comes for a pending resource");
    });
}

#[test]
fn a_request_is_not_lost_while_the_housekeeping_thread_stops() {
    check_housekeeping(3, |stream| {
        for _ in 0..2 {
            drop(used_on(&[stream], Cost::Cheap));
        }
    });
}

#[test]
fn a_request_is_not_lost_to_a_round_on_another_thread() {
    check_housekeeping(3, |stream| {
        keep_device_busy();
        let buffer = used_on(&[stream], Cost::Cheap);
        race(|| housekeeping::catch_up(Device), || drop(buffer));
    });
}

#[test]
fn a_closed_stream_is_retired_although_a_round_meets_a_wait() {
    check(3, || {
        keep_device_busy();
        let timeline = {
            let stream = Stream::new();
            stream.run(&[], |raw| driver::launch(raw, vec![])).unwrap();
            stream.timeline().clone()
        };
        let wait = move || _ = timeline.mark().unwrap();
        race(wait, || housekeeping::round(Device));
        device::with(|state| state.is_busy = false);
        housekeeping::catch_up(Device);
        require_nothing_left();
    });
}

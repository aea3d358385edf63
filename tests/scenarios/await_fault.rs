//! A fault wakes every waiting future with the sticky error, and nothing runs afterwards.

use std::task::Poll;

use cuda_safe::{Error, Event, Graph, Module, Result, Stream, sys::driver as sys};
use cuda_tests::owned::footprint::assert_helpers_end;
use cuda_tests::{
    on_mock,
    owned::{
        Busy, Outcome, Rig,
        awaiting::{Asleep, Gate, SEVERAL, Task, block_on, make_slow},
    },
};

const TRAP: &str = ".version 8.0
.target sm_75
.address_size 64
.visible .entry die() { trap; }";

#[track_caller]
fn assert_trap(result: Result<()>) {
    let error: Error = result.expect_err("the device has trapped");
    assert!(error.is_sticky(), "{error}");
    assert_eq!(error.fault(), Some(sys::CUDA_ERROR_LAUNCH_FAILED.0));
}

/// Queues about a millisecond of memsets and a trap, and awaits them. `meanwhile` runs first, once
/// nothing is left to load or allocate, and what it returns is kept.
fn trap<T>(rig: &Rig, stream: &Stream, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    let die = Module::load(rig.device, TRAP).expect("the PTX is valid");
    let die = die.function::<()>("die")?;
    let mut buffer = stream.zeros::<u8>(if on_mock() { 256 } else { 256 << 20 })?;
    stream.fill(&mut buffer, 1)?;
    stream.synchronize()?;
    let kept = meanwhile()?;

    // The future must be asleep before the trap, however slow this thread is.
    let gate = Gate::on(stream)?;
    (0..12).try_for_each(|value| stream.fill(&mut buffer, value))?;
    // SAFETY: the kernel touches no memory.
    unsafe { die.launch(stream, cuda_safe::LaunchConfig::new(1, 1), ()) }?;
    let future = Asleep::new(stream.completion());
    drop(gate);
    assert_trap(future.resume());
    Ok(kept)
}

fn trap_and_fail_fast(rig: &Rig, stream: &Stream) -> Outcome {
    let (idle, used) = (rig.stream()?, rig.stream()?);
    let (unrecorded, finished) = (Event::new(rig.device)?, Event::new(rig.device)?);
    let (source, mut destination) = (used.zeros::<u32>(0)?, used.zeros::<u32>(0)?);
    let mut filled = used.zeros::<u32>(4)?;
    let graph = Graph::capture(rig.device, |stream| stream.fill(&mut filled, 1))?;
    make_slow(&used)?;
    used.record(&finished)?;
    block_on(&finished)?;

    trap(rig, stream, || Ok(()))?;

    for mut future in [
        stream.completion(),
        idle.completion(),
        used.completion(),
        unrecorded.completion(),
        finished.completion(),
        used.copy_async(&source, &mut destination),
        graph.launch_async(&used),
    ] {
        let Poll::Ready(result) = Task::default().poll(&mut future) else {
            panic!("a future on a dead device was pending");
        };
        assert_trap(result);
    }
    assert_trap(idle.synchronize());
    assert_trap(finished.synchronize());
    assert_trap(rig.device.synchronize());
    assert_helpers_end();
    Ok(())
}

fn a_trap_wakes_the_first_future_of_a_stream(rig: &Rig) -> Outcome {
    trap_and_fail_fast(rig, &rig.stream()?)
}

fn a_trap_wakes_a_future_that_expected_a_long_wait(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    make_slow(&stream)?;
    trap_and_fail_fast(rig, &stream)
}

fn a_trap_wakes_the_futures_of_every_other_stream_and_event(rig: &Rig) -> Outcome {
    let (stream, mut others) = (rig.stream()?, Vec::new());
    // Few enough that none shares a hardware queue with the trap.
    for _ in 0..4 {
        others.push((rig.stream()?, Event::new(rig.device)?));
    }
    let (_gates, futures) = trap(rig, &stream, || {
        let (mut gates, mut futures) = (Vec::new(), Vec::new());
        for (other, event) in &others {
            gates.push(Gate::on(other)?);
            other.record(event)?;
            futures.push(Asleep::new(event.completion()));
            futures.extend([(); SEVERAL].map(|()| Asleep::new(other.completion())));
        }
        Ok((gates, futures))
    })?;
    for future in futures {
        assert_trap(future.resume());
    }
    assert_helpers_end();
    Ok(())
}

fn a_future_of_another_device_goes_on_waiting(rig: &Rig) -> Outcome {
    let other = Stream::new(rig.other)?;
    let busy = Busy::on(&other)?;
    let futures = [(); SEVERAL].map(|()| Asleep::new(other.completion()));
    trap(rig, &rig.stream()?, || Ok(()))?;
    drop(busy);
    Ok(futures.into_iter().try_for_each(Asleep::resume)?)
}

fn main() -> std::process::ExitCode {
    let scenarios = cuda_tests::owned_scenarios![
        anywhere unchecked:
            a_trap_wakes_the_first_future_of_a_stream,
            a_trap_wakes_a_future_that_expected_a_long_wait,
            a_trap_wakes_the_futures_of_every_other_stream_and_event;
        mock unchecked:
            a_future_of_another_device_goes_on_waiting;
    ];
    let scenarios = scenarios.into_iter().map(cuda_tests::Scenario::unsanitized);
    cuda_tests::run(&Vec::from_iter(scenarios))
}

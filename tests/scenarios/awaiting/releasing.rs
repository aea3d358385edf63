//! Futures that are dropped or forgotten, and what their work was using.

use std::{
    mem,
    sync::{Arc, Mutex, OnceLock},
    thread,
};

use cuda_safe::{Completion, Event, HostBuffer, owned::Retained};
use cuda_tests::owned::footprint::assert_helpers_end;
use cuda_tests::owned::on_drop::{OnDrop, drop_in_use};
use cuda_tests::{
    Scenario,
    owned::{
        INJECTED, Outcome, Rig,
        awaiting::{Asleep, Gate, SEVERAL, Task, eventually},
        reports,
    },
};

use crate::waiting::on_each_path;

/// Checks that a value is released by a helper, after the work and with no further call from here.
fn released_after(rig: &Rig, dispose: fn(Completion)) -> Outcome {
    on_each_path(rig, |stream| {
        let (gate, releaser) = (Gate::on(stream)?, Arc::new(OnceLock::new()));
        let noted = releaser.clone();
        drop_in_use(stream, move || _ = noted.set(thread::current().id()))?;
        // The gate is still closed, so a drop that waited would never return.
        dispose(stream.completion());
        assert!(releaser.get().is_none() && !stream.is_done()?);
        drop(gate);
        eventually("the value was released", || releaser.get().is_some());
        assert_ne!(releaser.get(), Some(&thread::current().id()));
        Ok(())
    })
}

fn dropping_a_future_that_was_never_polled_still_releases(rig: &Rig) -> Outcome {
    released_after(rig, |future| drop(future))
}

fn dropping_a_sleeping_future_still_releases(rig: &Rig) -> Outcome {
    released_after(rig, |future| drop(Asleep::new(future)))?;
    assert_helpers_end();
    Ok(())
}

fn forgetting_a_sleeping_future_still_releases(rig: &Rig) -> Outcome {
    released_after(rig, |future| mem::forget(Asleep::new(future)))
}

fn an_abandoned_copy_keeps_its_buffers_until_it_has_run(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let source = HostBuffer::pinned_from(rig.device, &[3_u32; 64])?;
        let (mut destination, gate) = (stream.zeros(64)?, Gate::on(stream)?);
        drop(stream.copy_async(&source, &mut destination));
        drop((source, gate));
        assert_eq!(stream.download(&destination)?, [3; 64]);
        Ok(())
    })
}

fn an_event_may_be_dropped_after_its_future_was_forgotten(rig: &Rig) -> Outcome {
    let (stream, event) = (rig.stream()?, Event::new(rig.device)?);
    let _gate = Gate::on(&stream)?;
    stream.record(&event)?;
    mem::forget(Asleep::new(event.completion()));
    drop(event);
    // The mock would report a query of the destroyed event.
    assert_helpers_end();
    Ok(())
}

fn a_future_outlives_its_stream(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let gate = Gate::on(&stream)?;
    let futures = [(); SEVERAL].map(|()| stream.completion());
    drop(stream);
    let futures = futures.map(Asleep::new);
    drop(gate);
    Ok(futures.into_iter().try_for_each(Asleep::resume)?)
}

fn a_release_that_blocks_delays_no_future(rig: &Rig) -> Outcome {
    static OBSTACLE: Mutex<()> = Mutex::new(());
    static BEGUN: OnceLock<()> = OnceLock::new();
    let (obstacle, stream) = (OBSTACLE.lock()?, rig.stream()?);
    for round in 0..2 {
        let gate = Gate::on(&stream)?;
        if round == 0 {
            drop_in_use(&stream, || drop((BEGUN.set(()), OBSTACLE.lock())))?;
        }
        let futures = [(); SEVERAL].map(|()| Asleep::new(stream.completion()));
        drop(gate);
        futures.into_iter().try_for_each(Asleep::resume)?;
        eventually("the release began", || BEGUN.get().is_some());
    }
    drop(obstacle);
    Ok(())
}

/// The error hook runs after the drop has found the value in use, and before it is put aside.
fn a_value_is_released_when_its_wait_ends_during_the_drop(rig: &Rig) -> Outcome {
    static WAIT: Mutex<Option<(Gate, Asleep)>> = Mutex::new(None);
    static RELEASED: OnceLock<()> = OnceLock::new();
    let stream = rig.stream()?;
    let gate = Gate::on(&stream)?;
    let value = Retained::new(rig.device, OnDrop(|| _ = RELEASED.set(())))?;
    stream.submit(&[value.access()], |_| Ok(()))?;
    *WAIT.lock()? = Some((gate, Asleep::new(stream.completion())));
    cuda_safe::set_error_hook(|_| {
        let (gate, future) = WAIT.lock().unwrap().take().expect("there is one error");
        drop(gate);
        future.resume().unwrap();
    });
    let failure = cuda_mock::fail_nth("cuEventQuery", 1, INJECTED);
    drop(value);
    assert!(failure.fired());
    eventually("the value was released", || RELEASED.get().is_some());
    Ok(())
}

fn an_error_that_no_future_returns_goes_to_the_hook(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let failure = cuda_mock::fail_nth("cuEventRecord", 1, INJECTED);
    drop((stream.completion(), failure));
    assert_eq!(reports::take_calls(), ["cuEventRecord"]);

    let (_gate, event) = (Gate::on(&stream)?, Event::new(rig.device)?);
    stream.record(&event)?;
    let mut future = event.completion();
    assert!(Task::default().run_until_asleep(&mut future).is_pending());
    drop(future);
    let failure = cuda_mock::Failure::of("cuEventQuery", INJECTED);
    let _armed = failure.on_any_thread().arm();
    eventually("the hook was called", || {
        reports::take_calls() == ["cuEventQuery"]
    });
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    cuda_tests::owned_scenarios![
        anywhere drained:
            dropping_a_future_that_was_never_polled_still_releases,
            dropping_a_sleeping_future_still_releases,
            an_abandoned_copy_keeps_its_buffers_until_it_has_run,
            an_event_may_be_dropped_after_its_future_was_forgotten,
            a_future_outlives_its_stream,
            a_release_that_blocks_delays_no_future;
        anywhere unchecked:
            forgetting_a_sleeping_future_still_releases;
        mock drained:
            a_value_is_released_when_its_wait_ends_during_the_drop,
            an_error_that_no_future_returns_goes_to_the_hook;
    ]
}

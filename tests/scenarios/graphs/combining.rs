//! Pools, updates, conditionals, events and callbacks in one graph.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use cuda_safe::{
    DeviceBuffer, Error, Event, Function, GraphPool, LaunchConfig, Result, Stream, owned::Limits,
};
use cuda_tests::{
    Scenario,
    owned::{Busy, Kernels, Outcome, Rig, random, unsanitized},
};

type Add = Function<(*const u32, *const u32, *mut u32, u32)>;
type Increment = Function<(*mut u32, u32)>;

fn a_launch_that_is_given_its_pooled_output_again_still_writes_it(rig: &Rig) -> Outcome {
    let (stream, pool) = (rig.stream()?, GraphPool::new(rig.device)?);
    let increment: Increment = Kernels::load(rig.device)?.module.function("increment")?;
    // SAFETY: the buffer has one element.
    let (mut graph, (mut launch, mut output)) = stream.capture_in(&pool, |_| unsafe {
        let mut output = stream.upload(&[10_u32])?;
        let launch = increment.record(&stream, LaunchConfig::new(1, 1), (&mut output, 1))?;
        Ok::<_, Error>((launch, output))
    })?;
    // SAFETY: it is the same buffer. A refusal changes nothing.
    let _ = unsafe { graph.set_buffer(&mut launch, 0, &mut output) };
    graph.launch(&stream)?;
    assert_eq!(stream.download(&output)?, [11]);
    Ok(())
}

fn an_output_that_is_fed_back_is_not_overwritten_by_a_temporary(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let add: Add = Kernels::load(rig.device)?.module.function("add")?;
    let one = stream.upload(&[1_u32])?;
    // SAFETY: every buffer has one element.
    let (mut graph, (mut launch, output)) = stream.capture(|_| unsafe {
        let mut sum = stream.zeros(1)?;
        let launch = add.record(&stream, LaunchConfig::new(1, 1), (&one, &one, &mut sum, 1))?;
        let hidden = stream.upload(&sum)?;
        drop(sum);
        Ok::<_, Error>((launch, stream.upload(&hidden)?))
    })?;
    graph.launch(&stream)?;
    // SAFETY: this buffer has one element too.
    if unsafe { graph.set_buffer(&mut launch, 0, &output) }.is_ok() {
        graph.launch(&stream)?;
        assert_eq!(stream.download(&output)?, [3]);
    }
    Ok(())
}

fn the_output_of_a_skipped_body_shows_no_other_graphs_bytes(rig: &Rig) -> Outcome {
    let (stream, pool) = (rig.stream()?, GraphPool::new(rig.device)?);
    let (never, mut output) = (stream.zeros::<u32>(1)?, None);
    let (first, ()) = stream.capture_in(&pool, |_| stream.upload(&[77_u32; 4]).map(drop))?;
    let body = |_: &_| stream.zeros::<u32>(4).map(|it| output = Some(it));
    let (second, ()) = stream.capture_in(&pool, |_| stream.run_if(&never, body))?;
    first.launch(&stream)?;
    second.launch(&stream)?;
    assert_eq!(stream.download(&output.expect("it was recorded"))?, [0; 4]);
    Ok(())
}

/// `step` makes a recorded launch, a plain one and one more node. The first then gets the second's buffer.
fn assert_a_changed_buffer_is_ordered(
    rig: &Rig,
    step: impl FnOnce(
        &Stream,
        &mut dyn FnMut(&Stream) -> Result<()>,
        &mut dyn FnMut(&Stream) -> Result<()>,
    ) -> Result<()>,
) -> Outcome {
    let (stream, kernels, length) = (rig.stream()?, Kernels::load(rig.device)?, random::length());
    let increment: Increment = kernels.module.function("increment")?;
    let (mut first, mut second) = (stream.zeros(length)?, stream.zeros(length)?);
    let (config, mut launch) = (LaunchConfig::for_elements(length), None);
    // SAFETY: both buffers have this length.
    let mut recorded = |stream: &Stream| unsafe {
        (increment.record(stream, config, (&mut first, length as u32))).map(|it| launch = Some(it))
    };
    let mut plain = |branch: &Stream| kernels.increment(branch, &mut second);
    let (mut graph, ()) = stream.capture(|_| step(&stream, &mut recorded, &mut plain))?;
    // SAFETY: as above.
    unsafe { graph.set_buffer(&mut launch.expect("it was recorded"), 0, &mut second) }?;
    // The mock runs nodes in a row, so there only the edges show the race.
    if cuda_tests::on_mock() {
        let file = tempfile::NamedTempFile::new()?;
        graph.write_dot(file.path())?;
        let drawing = std::fs::read_to_string(file.path())?;
        assert!(drawing.matches("->").count() >= 2, "{drawing}");
    }
    (0..100).try_for_each(|_| graph.launch(&stream))?;
    assert!(stream.download(&second)? == vec![200; length]);
    Ok(())
}

fn a_changed_buffer_in_a_body_is_ordered_with_outer_branches(rig: &Rig) -> Outcome {
    let always = rig.stream()?.upload(&[1_u32])?;
    assert_a_changed_buffer_is_ordered(rig, |stream, recorded, plain| {
        plain(&stream.branch()?)?;
        stream.run_if(&always, recorded)
    })
}

fn a_changed_buffer_is_ordered_with_a_stream_that_joins_by_an_earlier_event(rig: &Rig) -> Outcome {
    let (other, event) = (rig.stream()?, Event::new(rig.device)?);
    assert_a_changed_buffer_is_ordered(rig, |stream, recorded, plain| {
        stream.record(&event)?;
        recorded(stream)?;
        other.wait(&event)?;
        plain(&other)
    })
}

fn conditionals_events_and_callbacks_follow_a_recapture(rig: &Rig) -> Outcome {
    let (stream, kernels) = (rig.stream()?, Kernels::load(rig.device)?);
    let (sender, receiver) = std::sync::mpsc::channel();
    let step = |round: u32| {
        let (mut left, event) = (stream.upload(&[round])?, Event::new(rig.device)?);
        let (mut count, sender) = (stream.zeros::<u32>(2)?, sender.clone());
        let (parity, minus_one) = (stream.upload(&[round % 2])?, stream.upload(&[u32::MAX])?);
        stream.run_while(&mut left, |_, mut left| {
            kernels.add(&stream, &stream.upload(&left)?, &minus_one, &mut left)?;
            kernels.increment(&stream, count.slice_mut(..1)?)
        })?;
        stream.run_if_else(&parity, |_, is_odd| {
            stream.fill(count.slice_mut(1..)?, 10 + u32::from(is_odd))
        })?;
        stream.callback(&[], move || sender.send(round).unwrap())?;
        stream.record(&event).map(|()| (count, event))
    };
    let (mut graph, _) = stream.capture(|_| step(0))?;
    for round in 1..6 {
        let (count, event) = graph.recapture(&stream, |_| step(round))?;
        // The first launch destroys the nodes of the capture before.
        for _ in 0..2 {
            graph.launch(&stream)?;
            event.synchronize()?;
            assert_eq!(receiver.try_recv()?, round);
            assert_eq!(stream.download(&count)?, [round, 10 + round % 2]);
        }
    }
    Ok(())
}

fn a_panic_in_a_nested_body_leaves_every_stream_usable(rig: &Rig) -> Outcome {
    let (stream, other, pool) = (rig.stream()?, rig.stream()?, GraphPool::new(rig.device)?);
    let (flag, mut count) = (stream.upload(&[1_u32])?, stream.zeros::<u32>(1)?);
    let panicking = |_: &Stream| {
        let kernels = Kernels::load(rig.device)?;
        stream.run_if(&flag, |_| {
            other.wait_for(&stream)?;
            kernels.increment(&other, &mut stream.upload(&flag)?)?;
            stream.run_if(&flag, |_| -> Result<()> { resume_unwind(Box::new(())) })
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture_in(&pool, panicking))).is_err());
    // Here the capture goes on, with a body whose module and buffers have been dropped.
    let (graph, ()) = stream.capture(|_| {
        assert!(catch_unwind(AssertUnwindSafe(|| panicking(&stream))).is_err());
        stream.fill(&mut count, 5)
    })?;
    rig.settle();
    graph.launch(&other)?;
    assert_eq!(stream.download(&count)?, [5]);
    Ok(())
}

/// The body's nodes stay in the graph, and the driver crashes on a kernel whose module has been unloaded.
fn a_graph_keeps_what_a_body_used_before_it_panicked(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let flag = stream.upload(&[1_u32])?;
    let [mut first, mut second] = [stream.zeros::<u32>(1)?, stream.zeros(1)?];
    let mut body = |_: &Stream, is_second: bool| -> Result<()> {
        if !is_second {
            return stream.fill(&mut first, 1);
        }
        stream.run_if(&flag, |_| {
            stream.fill(&mut second, 2)?;
            resume_unwind(Box::new(()))
        })
    };
    let (graph, ()) = stream.capture(|_| {
        assert!(catch_unwind(AssertUnwindSafe(|| stream.run_if_else(&flag, &mut body))).is_err());
        Result::<()>::Ok(())
    })?;
    assert!(first.is_used_by_a_graph() && second.is_used_by_a_graph());
    graph.launch(&stream)?;
    assert_eq!(
        [stream.download(&first)?, stream.download(&second)?],
        [[0], [0]]
    );
    Ok(())
}

fn an_event_of_a_failed_capture_keeps_its_earlier_record(rig: &Rig) -> Outcome {
    let (stream, event) = (rig.stream()?, Event::new(rig.device)?);
    let busy = Busy::on(&stream)?;
    stream.record(&event)?;
    let failing = |_: &_| stream.record(&event).and_then(|()| stream.synchronize());
    assert!(stream.capture(failing).is_err());
    assert!(!event.is_done()?);
    drop(busy);
    rig.stream()?.wait(&event)?;
    Ok(event.synchronize()?)
}

fn a_callback_may_drop_the_graph_and_the_pool_that_are_running(rig: &Rig) -> Outcome {
    let (stream, pool) = (rig.stream()?, GraphPool::new(rig.device)?);
    let slot = Arc::new(std::sync::Mutex::new(None));
    let own = slot.clone();
    let (graph, output) = stream.capture_in(&pool, |_| {
        stream.callback(&[], move || drop(own.lock().unwrap().take()))?;
        stream.upload(&[3_u32])
    })?;
    let busy = Busy::on(&stream)?;
    (0..2).try_for_each(|_| graph.launch(&stream))?;
    *slot.lock().unwrap() = Some((graph, pool, output.into_shared()?));
    let output = slot.lock().unwrap().as_ref().map(|it| it.2.clone());
    drop(busy);
    assert_eq!(stream.download(&output.expect("it was set"))?, [3]);
    Ok(())
}

fn a_temporary_cannot_be_split_and_the_refusal_names_what_can(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let forward = |_: &Stream| -> Result<DeviceBuffer<u32>> {
        let fused = stream.upload(&[1_u32, 2, 3])?;
        stream.upload(&fused.split(&[1, 1, 1])?[1])
    };
    assert_eq!(stream.download(&forward(&stream)?)?, [2]);
    cuda_tests::owned::assert_invalid(stream.capture(forward), "slice a SharedBuffer");
    Ok(())
}

fn no_step_waits_for_a_busy_stream(rig: &Rig) -> Outcome {
    let (stream, pool) = (rig.stream()?, GraphPool::new(rig.device)?);
    let increment: Increment = Kernels::load(rig.device)?.module.function("increment")?;
    let (flag, count) = (
        stream.upload(&[1_u32])?,
        stream.zeros::<u32>(1)?.into_shared()?,
    );
    let step = |stream: &Stream| {
        stream.run_if(&flag, |_| stream.upload(&[1_u32; 4]).map(drop))?;
        let arguments = (count.view_mut_shared(), 1);
        // SAFETY: the buffer has one element.
        unsafe { increment.record(stream, LaunchConfig::new(1, 1), arguments) }
    };
    drop(stream.capture(step)?);
    let busy = Busy::on(&stream)?;
    let is_busy_after = |what: &str| stream.is_done().map(|it| assert!(!it, "{what} waited"));
    let (mut graph, mut launch) = stream.capture_in(&pool, step)?;
    is_busy_after("the capture")?;
    graph.upload(&stream)?;
    graph.launch(&stream)?;
    is_busy_after("the first launch")?;
    for _ in 0..2 {
        // SAFETY: the count is the same.
        unsafe { graph.set_value(&mut launch, 1, 1_u32) }?;
        graph.launch(&stream)?;
        is_busy_after("a change")?;
        launch = graph.recapture(&stream, step)?;
        graph.launch(&stream)?;
        is_busy_after("a recapture")?;
    }
    drop((graph, pool));
    is_busy_after("the drop")?;
    let discarded = stream.capture(|_| step(&stream).and_then(|_| stream.synchronize()));
    assert!(discarded.is_err());
    is_busy_after("a failed capture")?;
    stream.run_if(&flag, |stream| step(stream).map(drop))?;
    is_busy_after("a conditional outside a capture")?;
    drop(busy);
    assert_eq!(stream.download(&count)?, [6]);
    Ok(())
}

fn a_fault_during_a_capture_fails_it_and_all_that_follows(rig: &Rig) -> Outcome {
    let (stream, other, kernels) = (rig.stream()?, rig.stream()?, Kernels::load(rig.device)?);
    let (flag, mut count) = (stream.upload(&[1_u32])?, stream.zeros::<u32>(1)?);
    let (mut graph, ()) = stream.capture(|_| kernels.increment(&stream, &mut count))?;
    kernels.module.untyped_function("die")?;
    let recaptured = graph.recapture(&stream, |_| {
        stream.run_if(&flag, |_| {
            kernels.increment(&stream.branch()?, &mut count)?;
            std::thread::scope(|scope| scope.spawn(|| kernels.run(&other, "die")).join().unwrap())?;
            assert!(other.synchronize().is_err());
            Ok::<_, Error>(())
        })
    });
    let nothing = |_: &Stream| Ok::<_, Error>(());
    for result in [
        recaptured,
        graph.launch(&stream),
        graph.upload(&stream),
        graph.recapture(&stream, nothing),
        stream.capture(nothing).map(drop),
        stream.run_if(&flag, nothing),
        stream.callback(&[], || {}),
        stream.synchronize(),
    ] {
        assert!(result.is_err_and(|it| it.is_sticky()), "{result:?}");
    }
    Ok(())
}

fn a_fault_drops_closures_when_there_is_no_helper_thread(rig: &Rig) -> Outcome {
    rig.device.set_limits(Limits::NONE)?;
    let (stream, kernels, owner) = (rig.stream()?, Kernels::load(rig.device)?, Arc::new(()));
    kernels.module.untyped_function("die")?;
    let (busy, held) = (Busy::on(&stream)?, owner.clone());
    kernels.run(&stream, "die")?;
    stream.callback_once(&[], move || drop(held))?;
    drop(busy);
    assert!(stream.synchronize().is_err() && rig.device.synchronize().is_err());
    let after_waits = Arc::strong_count(&owner);
    let _ = rig.device.trim();
    assert_eq!((after_waits, Arc::strong_count(&owner)), (1, 1));
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let living = cuda_tests::owned_scenarios![
        anywhere checked:
            a_launch_that_is_given_its_pooled_output_again_still_writes_it,
            an_output_that_is_fed_back_is_not_overwritten_by_a_temporary,
            no_step_waits_for_a_busy_stream,
            the_output_of_a_skipped_body_shows_no_other_graphs_bytes,
            a_changed_buffer_in_a_body_is_ordered_with_outer_branches,
            a_changed_buffer_is_ordered_with_a_stream_that_joins_by_an_earlier_event,
            conditionals_events_and_callbacks_follow_a_recapture,
            a_panic_in_a_nested_body_leaves_every_stream_usable,
            a_graph_keeps_what_a_body_used_before_it_panicked,
            an_event_of_a_failed_capture_keeps_its_earlier_record,
            a_callback_may_drop_the_graph_and_the_pool_that_are_running,
            a_temporary_cannot_be_split_and_the_refusal_names_what_can;
    ];
    let failing = cuda_tests::owned_scenarios![
        anywhere unchecked:
            a_fault_during_a_capture_fails_it_and_all_that_follows,
            a_fault_drops_closures_when_there_is_no_helper_thread;
    ];
    [living, unsanitized(failing)].concat()
}

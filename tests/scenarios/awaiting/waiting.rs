//! What a future waits for, and what it leaves alone.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread,
    time::{Duration, Instant},
};

use cuda_safe::{
    Completion, DefaultStream, Event, Graph, HostBuffer, Kind, Result, Stream, driver,
    sys::driver as sys,
};
use cuda_tests::owned::footprint::{assert_helpers_end, helper_threads};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig, assert_fails, assert_invalid,
        awaiting::{Asleep, Gate, SEVERAL, Task, block_on, eventually, make_slow},
    },
};

/// Runs `check` for a new stream and for one whose last wait was long.
pub fn on_each_path(rig: &Rig, check: impl Fn(&Stream) -> Outcome) -> Outcome {
    check(&rig.stream()?)?;
    let slow = rig.stream()?;
    make_slow(&slow)?;
    check(&slow)
}

/// The element, read without any of the waiting that a guard would do.
fn peek(host: &HostBuffer<u32>) -> u32 {
    if on_mock() {
        cuda_mock::host_reads(host.as_host_ptr(), 1);
    }
    // SAFETY: the callers' buffers have an element, and the work that writes it was awaited.
    unsafe { host.as_host_ptr().read_volatile() }
}

fn streams_events_graphs_and_copies_are_ready_after_their_work(rig: &Rig) -> Outcome {
    let kernels = Kernels::load(rig.device)?;
    let check = |stream: &Stream| {
        let (mut host, event) = (HostBuffer::pinned(rig.device, 1)?, Event::new(rig.device)?);
        let graph = Graph::capture(rig.device, |it| kernels.increment(it, &mut host))?;
        // The first launch of a kernel loads it, which may wait for a gate.
        kernels.increment(stream, &mut stream.zeros(1)?)?;
        let nine = stream.upload(&[9])?;
        for (way, expected) in [1, 2, 3, 9].into_iter().enumerate() {
            let gate = Gate::on(stream)?;
            if way < 2 {
                kernels.increment(stream, &mut host)?;
                stream.record(&event)?;
            }
            let future = Asleep::new(match way {
                0 => stream.completion(),
                1 => event.completion(),
                2 => graph.launch_async(stream),
                _ => stream.copy_async(&nine, &mut host),
            });
            drop(gate);
            future.resume()?;
            assert_eq!(peek(&host), expected);
        }
        Ok(())
    };
    on_each_path(rig, check)?;
    check(&Stream::default_of(rig.device, DefaultStream::Legacy)?)?;
    check(&Stream::default_of(rig.device, DefaultStream::PerThread)?)?;
    assert_helpers_end();
    Ok(())
}

fn a_future_without_work_is_ready_at_its_first_poll(rig: &Rig) -> Outcome {
    let event = Event::new(rig.device)?;
    for mut future in [rig.stream()?.completion(), event.completion()] {
        for _ in 0..2 {
            assert_eq!(Task::default().poll(&mut future), Poll::Ready(Ok(())));
        }
    }
    Ok(())
}

fn a_host_buffer_is_read_without_a_call_after_its_copy(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let (source, mut host) = (stream.upload(&[5])?, HostBuffer::pinned(rig.device, 1)?);
        block_on(stream.copy_async(&source, &mut host))?;
        let (value, calls) = cuda_mock::record(|| host.read().map(|it| it[0]));
        assert_eq!((value?, calls), (5, vec![]));
        Ok(())
    })
}

fn a_copy_that_is_refused_fails_its_future(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let (short, mut long) = (stream.zeros::<u8>(1)?, stream.zeros(2)?);
    assert_invalid(block_on(stream.copy_async(&short, &mut long)), "length");
    Ok(block_on(&stream)?)
}

fn a_future_does_not_wait_for_later_work(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let first = Gate::on(stream)?;
        let earlier = [(); SEVERAL].map(|()| stream.completion());
        let second = Gate::on(stream)?;
        // This one reaches the helpers first.
        let later = Asleep::new(stream.completion());
        let earlier = earlier.map(Asleep::new);
        drop(first);
        earlier.into_iter().try_for_each(Asleep::resume)?;
        assert!(!stream.is_done()?);
        drop(second);
        Ok(later.resume()?)
    })
}

/// Awaits other streams while `slow` is held, with several futures on it.
fn overtake(rig: &Rig, hold: impl Fn(&Stream) -> Result<Box<dyn Send>>) -> Outcome {
    let (slow, used, new) = (rig.stream()?, rig.stream()?, rig.stream()?);
    make_slow(&used)?;
    let (obstacle, mut waiting) = (hold(&slow)?, Vec::new());
    for stream in [&new, &used, &new] {
        waiting.extend([(); SEVERAL / 2].map(|()| Asleep::new(slow.completion())));
        let gate = Gate::on(stream)?;
        let future = Asleep::new(stream.completion());
        drop(gate);
        future.resume()?;
        assert!(!slow.is_done()?);
    }
    drop(obstacle);
    Ok(waiting.into_iter().try_for_each(Asleep::resume)?)
}

fn a_slow_kernel_does_not_delay_other_streams(rig: &Rig) -> Outcome {
    overtake(rig, |stream| Ok(Box::new(Gate::on(stream)?)))
}

fn a_slow_host_function_does_not_delay_other_streams(rig: &Rig) -> Outcome {
    overtake(rig, |stream| Ok(Box::new(Busy::on(stream)?)))
}

fn an_event_that_is_recorded_again_does_not_hold_up_its_old_stream(rig: &Rig) -> Outcome {
    let (old, new) = (rig.stream()?, rig.stream()?);
    let (moved, behind) = (Event::new(rig.device)?, Event::new(rig.device)?);
    let (old_gate, new_gate) = (Gate::on(&old)?, Gate::on(&new)?);
    old.record(&moved)?;
    old.record(&behind)?;
    let (mut future, task) = (moved.completion(), Task::default());
    assert!(task.run_until_asleep(&mut future).is_pending());
    let other = Asleep::new(behind.completion());
    new.record(&moved)?;
    drop(old_gate);
    other.resume()?;
    assert!(task.run_until_asleep(&mut future).is_pending());
    drop(new_gate);
    Ok(task.resume(&mut future)?)
}

/// An event whose last wait was long, recorded behind a gate.
fn slow_event(stream: &Stream) -> Result<(Event, Gate)> {
    let (event, gate) = (Event::new(stream.device())?, Gate::on(stream)?);
    stream.record(&event)?;
    let future = Asleep::new(event.completion());
    drop(gate);
    future.resume()?;
    let gate = Gate::on(stream)?;
    stream.record(&event)?;
    Ok((event, gate))
}

/// Has the stream wait for so long.
fn wait_for(stream: &Stream, time: Duration) -> Result<()> {
    let gate = Gate::on(stream)?;
    let future = Asleep::new(stream.completion());
    thread::sleep(time);
    drop(gate);
    future.resume()
}

fn a_wait_that_ends_earlier_than_expected_leaves_no_thread_behind(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    wait_for(&stream, Duration::from_millis(200))?;
    wait_for(&stream, Duration::ZERO)?;
    assert_helpers_end();
    Ok(())
}

/// The event queries of all threads since the mock's log was cleared.
fn looks() -> usize {
    let calls = cuda_mock::calls();
    calls.iter().filter(|it| it.name == "cuEventQuery").count()
}

fn the_watcher_asks_seldom_during_a_long_wait(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let gate = Gate::on(&stream)?;
    let future = Asleep::new(stream.completion());
    thread::sleep(Duration::from_millis(60));
    let start = Instant::now();
    cuda_mock::clear_calls();
    thread::sleep(Duration::from_millis(40));
    let looks = looks();
    assert!(
        looks as u128 <= start.elapsed().as_millis() / 4 + 3,
        "{looks} looks"
    );
    drop(gate);
    Ok(future.resume()?)
}

fn a_record_through_the_raw_handle_is_waited_for(rig: &Rig) -> Outcome {
    let (old, new) = (rig.stream()?, rig.stream()?);
    let ((event, old_gate), new_gate) = (slow_event(&old)?, Gate::on(&new)?);
    // SAFETY: both handles are valid while their owners live.
    new.submit(&[], |raw| unsafe {
        driver::event_record(event.as_raw(), raw)
    })?;
    drop(old_gate);
    old.synchronize()?;
    let future = Asleep::new(event.completion());
    drop(new_gate);
    Ok(future.resume()?)
}

fn only_the_latest_waker_is_needed_on_any_thread(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let (gate, mut future) = (Gate::on(stream)?, stream.completion());
        assert!(Task::default().run_until_asleep(&mut future).is_pending());
        let elsewhere = thread::spawn(|| {
            let future = Asleep::new(future);
            drop(gate);
            future.resume()
        });
        Ok(elsewhere.join().unwrap()?)
    })
}

fn a_waker_that_panics_harms_no_other_future(rig: &Rig) -> Outcome {
    /// A future that wants to be polled again at once wakes it on the polling thread.
    struct Hostile(thread::ThreadId);
    impl Wake for Hostile {
        fn wake(self: Arc<Self>) {
            assert_eq!(
                thread::current().id(),
                self.0,
                "this waker panics on purpose"
            );
        }
    }
    let (stream, waker) = (
        rig.stream()?,
        Waker::from(Arc::new(Hostile(thread::current().id()))),
    );
    let gate = Gate::on(&stream)?;
    let mut futures = [(); SEVERAL].map(|()| stream.completion());
    for future in &mut futures {
        assert!(Task::default().run_until_asleep(future).is_pending());
        let state = Pin::new(future).poll(&mut Context::from_waker(&waker));
        assert!(state.is_pending());
    }
    drop(gate);
    let gate = Gate::on(&stream)?;
    let later = [(); SEVERAL].map(|()| Asleep::new(stream.completion()));
    drop(gate);
    Ok(later.into_iter().try_for_each(Asleep::resume)?)
}

/// Runs `meanwhile` during a capture of `stream` in the strictest mode, which must survive.
fn during_capture(rig: &Rig, stream: &Stream, meanwhile: impl FnOnce() -> Outcome) -> Outcome {
    let _current = rig.device.make_current()?;
    // SAFETY: nothing that uses memory is captured, and the graph is never launched.
    unsafe {
        driver::stream_begin_capture(stream.as_raw(), sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        meanwhile()?;
        driver::graph_destroy(driver::stream_end_capture(stream.as_raw())?)?;
    }
    Ok(())
}

fn awaiting_leaves_another_threads_capture_whole(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let (event, gate) = (Event::new(rig.device)?, Gate::on(stream)?);
        let wait = || {
            stream.record(&event)?;
            let mut futures = vec![Asleep::new(event.completion())];
            futures.extend([(); SEVERAL].map(|()| Asleep::new(stream.completion())));
            drop(gate);
            futures.into_iter().try_for_each(Asleep::resume)?;
            block_on(stream)
        };
        during_capture(rig, &rig.stream()?, || {
            Ok(thread::scope(|scope| scope.spawn(wait).join().unwrap())?)
        })
    })
}

fn earlier_futures_finish_while_their_own_stream_is_captured(rig: &Rig) -> Outcome {
    on_each_path(rig, |stream| {
        let gate = Gate::on(stream)?;
        let futures = [(); SEVERAL].map(|()| stream.completion());
        during_capture(rig, stream, || {
            let futures = futures.map(Asleep::new);
            drop(gate);
            Ok(futures.into_iter().try_for_each(Asleep::resume)?)
        })
    })
}

fn awaiting_what_is_being_captured_is_an_error(rig: &Rig) -> Outcome {
    let refused = |future: Completion| _ = assert_fails(block_on(future), Kind::Capturing, "await");
    let (stream, event) = (rig.stream()?, Event::new(rig.device)?);
    let (ones, mut zeros) = (stream.upload(&[1_u32])?, stream.zeros(1)?);
    let graph = Graph::capture(rig.device, |recording| {
        refused(recording.completion());
        refused(recording.copy_async(&ones, &mut zeros));
        Ok(())
    })?;
    block_on(graph.launch_async(&stream))?;
    assert_eq!(stream.download(&zeros)?, [0]);
    during_capture(rig, &stream, || {
        stream.record(&event)?;
        refused(stream.completion());
        refused(event.completion());
        refused(graph.launch_async(&stream));
        Ok(())
    })?;
    stream.record(&event)?;
    Ok(block_on(&event)?)
}

/// Has `count` futures pending over `streams` at once, and completes them. Every other one is an
/// event's.
fn crowd(rig: &Rig, streams: &[Stream], count: usize) -> Outcome {
    let events = (0..count / 2).map(|_| Event::new(rig.device));
    let events = events.collect::<Result<Vec<_>>>()?;
    let gate = Gate::on(&streams[0])?;
    for stream in &streams[1..] {
        stream.wait_for(&streams[0])?;
    }
    let (start, mut futures) = (Instant::now(), Vec::new());
    for (event, stream) in events.iter().zip(streams.iter().cycle()) {
        stream.record(event)?;
        futures.extend([event.completion(), stream.completion()]);
    }
    let tasks = Vec::from_iter((0..count).map(|_| Task::default()));
    for (task, future) in tasks.iter().zip(&mut futures) {
        assert!(task.poll(future).is_pending());
    }
    for (task, future) in tasks.iter().zip(&mut futures) {
        assert!(task.run_until_asleep(future).is_pending());
    }
    // There are the watcher, and perhaps one thread for housekeeping.
    assert!(helper_threads() <= 2);
    drop(gate);
    for (task, future) in tasks.iter().zip(&mut futures) {
        task.resume(future)?;
    }
    println!(
        "{count} futures took {:.1?} each",
        start.elapsed() / count as u32
    );
    Ok(())
}

fn ten_thousand_futures_over_64_streams_need_no_more_threads(rig: &Rig) -> Outcome {
    let streams = (0..64).map(|_| rig.stream()).collect::<Result<Vec<_>>>()?;
    for count in [1000, 10_000] {
        crowd(rig, &streams, count)?;
    }
    assert_helpers_end();
    Ok(())
}

fn the_watcher_asks_about_one_future_of_each_stream(rig: &Rig) -> Outcome {
    let (stream, events) = (rig.stream()?, [(); 200].map(|()| Event::new(rig.device)));
    let (gate, mut futures) = (Gate::on(&stream)?, Vec::new());
    for event in events.iter().flatten() {
        stream.record(event)?;
        futures.extend([event.completion(), stream.completion()].map(Asleep::new));
    }
    let start = Instant::now();
    cuda_mock::clear_calls();
    thread::sleep(Duration::from_millis(20));
    eventually("the watcher looked", || looks() > 0);
    let queries = looks();
    // It naps for at least 50 µs between rounds.
    let rounds = start.elapsed().as_micros() as usize / 50 + 2;
    assert!(queries <= rounds, "{queries} queries in {rounds} rounds");
    drop(gate);
    Ok(futures.into_iter().try_for_each(Asleep::resume)?)
}

pub fn scenarios() -> Vec<Scenario> {
    cuda_tests::owned_scenarios![
        anywhere drained:
            streams_events_graphs_and_copies_are_ready_after_their_work,
            a_future_without_work_is_ready_at_its_first_poll,
            a_copy_that_is_refused_fails_its_future,
            a_future_does_not_wait_for_later_work,
            a_slow_kernel_does_not_delay_other_streams,
            a_slow_host_function_does_not_delay_other_streams,
            an_event_that_is_recorded_again_does_not_hold_up_its_old_stream,
            a_wait_that_ends_earlier_than_expected_leaves_no_thread_behind,
            a_record_through_the_raw_handle_is_waited_for,
            only_the_latest_waker_is_needed_on_any_thread,
            a_waker_that_panics_harms_no_other_future,
            awaiting_leaves_another_threads_capture_whole,
            earlier_futures_finish_while_their_own_stream_is_captured,
            awaiting_what_is_being_captured_is_an_error,
            ten_thousand_futures_over_64_streams_need_no_more_threads;
        mock drained:
            a_host_buffer_is_read_without_a_call_after_its_copy,
            the_watcher_asks_seldom_during_a_long_wait,
            the_watcher_asks_about_one_future_of_each_stream;
    ]
}

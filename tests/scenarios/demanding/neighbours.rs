//! Other code in the process: its streams, its resets, and its call to `exit`.

use std::{thread, time::Duration};

use cuda_safe::sys::driver as sys;
use cuda_safe::{
    DefaultStream, DeviceBuffer, Graph, HostBuffer, Ownership, Result, Stream, driver,
    owned::{Limits, Pool},
    runtime,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Outcome, Rig,
        awaiting::{Asleep, Gate},
        footprint::{MIB, unwritten},
        foreign_capture, reports,
    },
    owned_scenarios,
};

use crate::{measuring, release_after};

/// Long enough for several rounds of housekeeping.
const ROUNDS: Duration = Duration::from_millis(200);

fn raw_stream(rig: &Rig) -> Result<sys::CUstream> {
    let _current = rig.device.make_current()?;
    driver::stream_create(sys::CU_STREAM_NON_BLOCKING)
}

/// Lends a stream for one buffer, and destroys it as soon as `Stream::from_raw` allows.
fn lend_a_stream(rig: &Rig, allocate: impl FnOnce(&Stream) -> Result<DeviceBuffer<u8>>) -> Outcome {
    let (raw, other) = (raw_stream(rig)?, rig.stream()?);
    // SAFETY: the handle is destroyed only after the wrapper and its buffer are gone.
    unsafe {
        let stream = Stream::from_raw(raw, Ownership::Borrowed)?;
        let (mut buffer, busy) = (allocate(&stream)?, Busy::on(&other)?);
        other.fill(&mut buffer, 1)?;
        drop((buffer, stream));
        driver::stream_destroy(raw)?;
        drop(busy);
    }
    other.synchronize()?;
    thread::sleep(ROUNDS);
    Ok(())
}

fn a_borrowed_stream_may_be_destroyed_once_its_buffers_are_dropped(rig: &Rig) -> Outcome {
    lend_a_stream(rig, |stream| stream.zeros(16))
}

fn a_borrowed_stream_may_be_destroyed_once_its_pool_buffers_are_dropped(rig: &Rig) -> Outcome {
    lend_a_stream(rig, |it| it.zeros_in(16, Pool::new(rig.device, 0)?))
}

fn a_borrowed_stream_may_be_destroyed_while_a_graph_keeps_its_buffer(rig: &Rig) -> Outcome {
    let raw = raw_stream(rig)?;
    // SAFETY: the stream is ours, and outlives its wrapper and that wrapper's buffer.
    let graph = unsafe {
        let mut buffer = Stream::from_raw(raw, Ownership::Borrowed)?.zeros::<u8>(16)?;
        let graph = Graph::capture(rig.device, |stream| stream.fill(&mut buffer, 1))?;
        drop(buffer);
        driver::stream_destroy(raw)?;
        graph
    };
    graph.launch(&rig.stream()?)?;
    Ok(rig.device.synchronize()?)
}

/// This is how a C function that takes a pointer and a stream would free memory.
fn a_free_that_is_handed_over_in_a_capture_waits_for_earlier_work(rig: &Rig) -> Outcome {
    let (theirs, pool) = (rig.stream()?, Pool::new(rig.device, 0)?);
    let pointer = theirs.zeros_in::<u8>(16, pool.clone())?.into_raw()?;
    let busy = Busy::on(&theirs)?;
    // SAFETY: the memory is the pool's and is given up here, and the stream outlives its wrapper.
    let hand_over = || unsafe {
        let stream = Stream::from_raw(theirs.as_raw(), Ownership::Borrowed)?;
        DeviceBuffer::from_raw(pointer, 16, &stream, pool.clone()).map(drop)
    };
    foreign_capture(&theirs, hand_over)?.0?;
    thread::sleep(ROUNDS);
    assert_eq!(pool.used_bytes()?, 16);
    drop(busy);
    Ok(())
}

fn an_allocation_does_not_wait_for_room_in_another_streams_queue(rig: &Rig) -> Outcome {
    let (theirs, ours) = (rig.stream()?, rig.stream()?);
    let (target, gate) = (theirs.zeros::<u8>(4)?, Gate::on(&theirs)?);
    drop(theirs.zeros::<u8>(4)?);
    let address = target.as_ptr() as u64;
    release_after(2000, gate);
    thread::scope(|scope| {
        let other_code = scope.spawn(|| {
            let _current = rig.device.make_current()?;
            // SAFETY: the buffer outlives the wait below, and nothing else uses it.
            let set = |_| unsafe { driver::memset_d8_async(address, 1, 4, theirs.as_raw()) };
            (0..20_000).try_for_each(set)?;
            theirs.synchronize()
        });
        thread::sleep(ROUNDS);
        let start = std::time::Instant::now();
        let _buffer = unwritten(&ours, 64 * MIB)?;
        let waited = start.elapsed();
        other_code.join().expect("it does not panic")?;
        assert!(waited < Duration::from_secs(1), "it took {waited:?}");
        Ok(())
    })
}

/// Uploads on this thread's default stream, in a piece that helpers share.
fn upload_on_the_per_thread_stream(rig: &Rig) -> Result<()> {
    let stream = Stream::default_of(rig.device, DefaultStream::PerThread)?;
    stream.upload(&vec![1_u8; 32 * MIB]).map(drop)
}

/// A stream of the kind that `cudaStreamCreate` makes, which the legacy stream is ordered with.
/// This also allows copy threads, which a small machine would not have.
fn blocking_stream(rig: &Rig) -> Result<Stream> {
    rig.device.set_limits(Limits {
        copy_threads: 2,
        ..rig.device.limits()
    })?;
    let _current = rig.device.make_current()?;
    // SAFETY: the stream is new.
    unsafe { Stream::from_raw(driver::stream_create(Default::default())?, Ownership::Owned) }
}

fn a_large_copy_on_a_per_thread_stream_waits_for_no_other_stream(rig: &Rig) -> Outcome {
    let other = blocking_stream(rig)?;
    release_after(1500, Gate::on(&other)?);
    upload_on_the_per_thread_stream(rig)?;
    assert!(!other.is_done()?, "it waited for an unrelated stream");
    Ok(())
}

fn a_large_copy_on_a_per_thread_stream_ruins_no_capture(rig: &Rig) -> Outcome {
    let other = blocking_stream(rig)?;
    let (uploaded, _graph) = foreign_capture(&other, || upload_on_the_per_thread_stream(rig))?;
    Ok(uploaded?)
}

/// Many programs end with a reset, and none knows when a helper's next round is.
fn a_reset_may_follow_the_last_drop_at_once(rig: &Rig) -> Outcome {
    let (rounds, count) = if on_mock() { (3, 16) } else { (12, 200) };
    for round in 0..rounds {
        let streams = (0..count).map(|_| rig.stream());
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let busy = Busy::on(&streams[0])?;
        for stream in &streams {
            stream.wait_for(&streams[0])?;
            stream.upload(&[1_u8; 4096])?;
            drop(stream.completion());
        }
        drop(unwritten(&streams[0], 1024 * MIB)?);
        drop((HostBuffer::<u8>::managed(rig.device, 4)?, streams, busy));
        thread::sleep(Duration::from_micros(round * round * 300));
        runtime::set_device(0)?;
        // SAFETY: the program uses nothing from before.
        unsafe { runtime::device_reset() }?;
        thread::sleep(ROUNDS / 4);
        runtime::set_device(0)?;
    }
    assert_eq!(reports::take(), []);
    assert!(!on_mock() || cuda_mock::violations().is_empty());
    Ok(())
}

fn the_process_may_exit_while_every_helper_is_busy(rig: &Rig) -> Outcome {
    let streams = (0..32).map(|_| rig.stream()).collect::<Result<Vec<_>>>()?;
    let (gate, bytes) = (Gate::on(&streams[0])?, vec![1_u8; 8 * MIB]);
    rig.stream()?.upload(&bytes)?;
    for stream in &streams {
        stream.wait_for(&streams[0])?;
        stream.upload(&bytes[..4096])?;
        std::mem::forget(Asleep::new(stream.completion()));
    }
    release_after(50, gate);
    thread::sleep(Duration::from_millis(39));
    std::process::exit(0)
}

pub fn scenarios() -> Vec<Scenario> {
    measuring(owned_scenarios![
        anywhere checked:
            a_large_copy_on_a_per_thread_stream_waits_for_no_other_stream,
            a_large_copy_on_a_per_thread_stream_ruins_no_capture,
            a_free_that_is_handed_over_in_a_capture_waits_for_earlier_work,
            a_borrowed_stream_may_be_destroyed_while_a_graph_keeps_its_buffer,
            a_borrowed_stream_may_be_destroyed_once_its_buffers_are_dropped,
            a_borrowed_stream_may_be_destroyed_once_its_pool_buffers_are_dropped;
        anywhere unchecked:
            a_reset_may_follow_the_last_drop_at_once,
            the_process_may_exit_while_every_helper_is_busy;
        gpu checked: an_allocation_does_not_wait_for_room_in_another_streams_queue;
    ])
}

//! Order: safe code gets no race, torn read or crash, on any number of threads, nested or not.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cuda_safe::{
    DeviceBuffer, Graph, HostBuffer, Kind, Result, Stream, driver,
    owned::{Rectangle, Retained},
    runtime,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig, assert_fails, assert_invalid, footprint::MIB,
        reusing::allow_copy_threads,
    },
    owned_scenarios,
};

use crate::sweep;

/// Runs `work` on several threads at once, each with its number.
fn on_threads(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads = Vec::from_iter((0..count).map(spawn));
        threads
            .into_iter()
            .try_for_each(|it| it.join().expect("it does not panic"))
    })
}

/// Runs `work` inside a submission of something unrelated, if `is_nested`.
fn maybe_nested(stream: &Stream, is_nested: bool, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if !is_nested {
        return work();
    }
    stream.submit(
        &[Retained::new(stream.device(), ())?.exclusive_access()],
        |_| work(),
    )
}

fn every_operation_runs_on_four_threads_at_once_nested_or_not(rig: &Rig) -> Outcome {
    // A held stream and a call that stalls the device would wait for each other's threads.
    for (name, operation) in cuda_tests::owned::operations::OPERATIONS {
        let run = |index| {
            (0..3).try_for_each(|_| maybe_nested(&rig.stream()?, index % 2 == 1, || operation(rig)))
        };
        on_threads(4, run).map_err(|error| format!("{name}: {error}"))?;
    }
    sweep(rig, |run| maybe_nested(&rig.stream()?, true, run));
    Ok(())
}

/// Every way to read a whole buffer, which two graphs keep rewriting from other threads.
fn no_way_of_reading_sees_a_graphs_write_half_done(rig: &Rig) -> Outcome {
    type Read = fn(&Stream, &Kernels, &DeviceBuffer<u32>) -> Result<Vec<u32>>;
    let readers: [Read; 5] = [
        |stream, _, buffer| stream.download(buffer),
        |stream, _, buffer| stream.download(&stream.upload(buffer)?),
        |stream, kernels, buffer| {
            let (buffer, mut sum) = (
                buffer.slice(..buffer.len().min(1 << 12))?,
                stream.zeros(buffer.len().min(1 << 12))?,
            );
            kernels.add(stream, buffer, buffer, &mut sum)?;
            stream.download(&sum)
        },
        |stream, _, buffer| {
            let mut host = HostBuffer::pinned(stream.device(), buffer.len())?;
            stream.copy(buffer, &mut host)?;
            Ok(host.into_vec()?)
        },
        |stream, _, buffer| {
            let (width, mut elements) = (buffer.len() / 2, vec![0; buffer.len()]);
            let shape = Rectangle {
                width,
                height: 2,
                source_pitch: width,
                destination_pitch: width,
            };
            stream
                .copy_2d(buffer, &mut elements, shape)
                .map(|()| elements)
        },
    ];
    let (home, kernels) = (rig.stream()?, Kernels::load(rig.device)?);
    allow_copy_threads(rig.device, 2)?;
    for (length, rounds) in [(8, 200), (if on_mock() { MIB / 2 } else { 16 * MIB }, 4)] {
        let mut buffer = home.zeros::<u32>(length)?;
        let mut capture = |value| {
            Graph::capture(rig.device, |stream| {
                stream.fill(buffer.slice_mut(..1)?, value)?;
                stream.fill(buffer.slice_mut(1..)?, value)
            })
        };
        let graphs = [capture(1)?, capture(2)?];
        for (read, is_nested) in readers
            .iter()
            .flat_map(|read| [(read, false), (read, true)])
        {
            on_threads(4, |index| {
                // Two of the threads share a stream.
                let stream = if index % 2 == 0 {
                    home.clone()
                } else {
                    rig.stream()?
                };
                let step = || match graphs.get(index) {
                    Some(graph) => graph.launch(&stream).and_then(|()| stream.synchronize()),
                    None => read(&stream, &kernels, &buffer)
                        .map(|it| assert!(it[1..] == it[..it.len() - 1])),
                };
                (0..rounds).try_for_each(|_| maybe_nested(&stream, is_nested, step))
            })?;
        }
    }
    Ok(())
}

fn nested_work_is_ordered_between_the_halves_of_the_outer_work(rig: &Rig) -> Outcome {
    let (outer, inner) = (rig.stream()?, rig.stream()?);
    let (mut buffer, mut seen) = (outer.zeros::<u32>(1)?, outer.zeros::<u32>(1)?);
    let graph = Graph::capture(rig.device, |stream| stream.copy(&buffer, &mut seen))?;
    for slow in [&outer, &inner] {
        let (view, busy) = (buffer.view_mut(), Busy::on(slow)?);
        // SAFETY: the view has a word, and is declared.
        let set = |value, raw| unsafe {
            driver::memset_d32_async(view.as_mut_ptr() as u64, value, 1, raw)
        };
        outer.submit(&[view.access()], |raw| {
            set(1, raw)?;
            graph.launch(&inner)?;
            set(2, raw)
        })?;
        assert!(!outer.is_done()? && !inner.is_done()?);
        drop(busy);
        assert_eq!(
            (inner.download(&seen)?, inner.download(&buffer)?),
            (vec![1], vec![2])
        );
    }
    Ok(())
}

fn of_two_threads_that_would_wait_for_each_other_one_is_refused(rig: &Rig) -> Outcome {
    let plans = [
        Retained::new(rig.device, ())?,
        Retained::new(rig.device, ())?,
    ];
    let (both_inside, refusals) = (Barrier::new(2), std::sync::Mutex::new(0));
    on_threads(2, |index| {
        let stream = rig.stream()?;
        stream.submit(&[plans[index].exclusive_access()], |_| {
            both_inside.wait();
            let inner = stream.submit(&[plans[1 - index].exclusive_access()], |_| Ok(()));
            if inner.is_err() {
                assert_invalid(inner, "declare everything in the outer submit");
                *refusals.lock().unwrap() += 1;
            }
            Ok(())
        })
    })?;
    assert_eq!(refusals.into_inner()?, 1);
    Ok(())
}

fn two_handles_to_one_variable_cannot_copy_over_each_other(rig: &Rig) -> Outcome {
    let (stream, module) = (rig.stream()?, Kernels::load(rig.device)?.module);
    let (from, mut to) = (
        module.global::<u32>("counters")?,
        module.global::<u32>("counters")?,
    );
    stream.copy(&[1, 2, 3, 4], &mut to)?;
    assert_invalid(stream.copy(from.slice(..3)?, to.slice_mut(1..)?), "overlap");
    let shape = Rectangle {
        width: 1,
        height: 2,
        source_pitch: 2,
        destination_pitch: 1,
    };
    assert_invalid(stream.copy_2d(&from, to.slice_mut(1..)?, shape), "overlap");
    stream.copy(from.slice(..2)?, to.slice_mut(2..)?)?;
    assert_eq!(stream.download(&from)?, [1, 2, 1, 2]);
    Ok(())
}

/// Every safe way to wait for a whole device.
fn device_waits(rig: &Rig) -> Result<[Result<()>; 3]> {
    let _current = rig.device.make_current()?;
    Ok([
        rig.device.synchronize(),
        driver::ctx_synchronize(),
        runtime::device_synchronize(),
    ])
}

fn device_waits_and_captures_take_turns(rig: &Rig) -> Outcome {
    let (stream, is_done) = (rig.stream()?, AtomicBool::new(false));
    let source = stream.zeros::<u8>(99)?;
    on_threads(4, |index| {
        if index == 0 {
            let waited = (0..200).try_for_each(|_| device_waits(rig)?.into_iter().collect());
            is_done.store(true, SeqCst);
            return waited;
        }
        while !is_done.load(SeqCst) {
            Graph::capture(rig.device, |stream| stream.upload(&source).map(drop))?;
        }
        Ok(())
    })?;
    Graph::capture(rig.device, |_| {
        for waited in device_waits(rig)? {
            assert_fails(waited, Kind::Capturing, "inside a capture");
        }
        Ok(())
    })?;
    Ok(())
}

fn a_capture_does_not_wait_for_a_device_synchronize_to_end(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let (mut buffer, busy) = (stream.zeros::<u8>(1)?, Busy::on(&stream)?);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.device.synchronize());
        thread::sleep(Duration::from_millis(50));
        Graph::capture(rig.device, |stream| stream.fill(&mut buffer, 1))?;
        assert!(!waiter.is_finished());
        drop(busy);
        Ok(waiter.join().expect("it does not panic")?)
    })
}

pub fn scenarios() -> Vec<Scenario> {
    cuda_tests::owned::unsanitized(owned_scenarios![
        anywhere checked:
            every_operation_runs_on_four_threads_at_once_nested_or_not,
            no_way_of_reading_sees_a_graphs_write_half_done,
            nested_work_is_ordered_between_the_halves_of_the_outer_work,
            of_two_threads_that_would_wait_for_each_other_one_is_refused,
            two_handles_to_one_variable_cannot_copy_over_each_other,
            device_waits_and_captures_take_turns,
            a_capture_does_not_wait_for_a_device_synchronize_to_end;
    ])
}

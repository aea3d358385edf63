//! No unrelated waits: a call waits only for the work that it is about.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cuda_safe::{
    Graph, HostBuffer, Result, Stream,
    owned::{Direct, Limits, Rectangle, Retained},
};
use cuda_tests::{
    Scenario, eventually, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig,
        awaiting::Gate,
        footprint::MIB,
        leaks,
        neighbour::{Disturbance, beside},
    },
    owned_scenarios,
};

use crate::{load_gate, sweep};

/// Runs `work` while a kernel on a stream of its own runs until it is told to stop. A call that waits
/// for it hangs on the mock, and on a GPU makes the kernel give up, which is noticed here.
fn beside_a_busy_stream<T>(rig: &Rig, work: impl FnOnce() -> T) -> Result<T> {
    let stream = rig.stream()?;
    let start = move || -> Box<dyn FnOnce()> {
        let (stream, gate) = (stream.clone(), Gate::on(&stream).unwrap());
        Box::new(move || {
            assert!(
                !stream.is_done().unwrap(),
                "something waited for the other stream"
            );
            assert!(!on_mock() || cuda_mock::take_stalls().is_empty());
            drop(gate);
            stream.synchronize().unwrap();
        })
    };
    Ok(beside(Disturbance::Stall, Box::new(start), work))
}

fn no_operation_waits_for_an_unrelated_stream(rig: &Rig) -> Outcome {
    load_gate(rig)?;
    for limits in [Limits::default(), Limits::NONE] {
        rig.device.set_limits(limits)?;
        sweep(rig, |run| {
            beside_a_busy_stream(rig, || {
                run()?;
                // This is the next caller, on whom a free that was put off used to fall.
                let stream = rig.stream()?;
                stream.download(&stream.zeros::<u8>(4)?)?;
                stream.synchronize()
            })?
        });
    }
    Ok(())
}

/// Whatever it costs the device to free, it is freed once the device is idle, with no further call.
fn drops_stall_nobody_and_are_released_when_the_device_is_idle(rig: &Rig) -> Outcome {
    load_gate(rig)?;
    rig.device.set_limits(Limits {
        device_bytes: 1,
        pinned_bytes: 1,
        copy_threads: 0,
    })?;
    let (stream, kernels) = (rig.stream()?, Kernels::load(rig.device)?);
    let mut direct = stream.zeros_in::<u32>(4, Direct)?;
    kernels.increment(&stream, &mut direct)?;
    let host = [
        HostBuffer::pinned(rig.device, MIB)?,
        HostBuffer::managed(rig.device, 4)?,
        HostBuffer::register(rig.device, vec![0_u32; 4])?,
    ];
    beside_a_busy_stream(rig, || {
        drop((kernels, direct, host));
        // By then housekeeping has forgotten the peak, and wants to give everything back.
        thread::sleep(Duration::from_millis(900));
        stream.download(&stream.zeros::<u8>(4)?)
    })??;
    drop(stream);
    eventually("all was released", || !on_mock() || leaks().is_empty());
    Ok(())
}

fn copies_and_fills_of_pinned_memory_are_only_queued(rig: &Rig) -> Outcome {
    // The longer one takes several parts.
    for length in [6, 3 * MIB] {
        let stream = rig.stream()?;
        let mut from = HostBuffer::register(rig.device, vec![[0_u16; 3]; length])?;
        let mut to = HostBuffer::pinned(rig.device, length)?;
        let (width, pitch) = (length / 3 - 1, length / 3);
        let shape = Rectangle {
            width,
            height: 3,
            source_pitch: width,
            destination_pitch: pitch,
        };
        let busy = Busy::on(&stream)?;
        stream.fill(&mut from, [1, 2, 3])?;
        stream.copy(&from, &mut to)?;
        stream.fill(&mut from, [4, 5, 6])?;
        stream.copy_2d(&from, &mut to, shape)?;
        assert!(!stream.is_done()?);
        drop(busy);
        let expected = [vec![[4, 5, 6]; width], vec![[1, 2, 3]]].concat().repeat(3);
        assert!(to.read()?.as_flattened() == expected.as_flattened());
    }
    Ok(())
}

fn a_writer_goes_ahead_of_readers_that_came_later(rig: &Rig) -> Outcome {
    let (plan, turns) = (Retained::new(rig.device, ())?, Mutex::new(Vec::new()));
    let take_turn = |name, access| {
        rig.stream()?.submit(&[access], |_| {
            turns.lock().unwrap().push(name);
            Ok(())
        })
    };
    thread::scope(|scope| {
        rig.stream()?.submit(&[plan.access()], |_| {
            for (name, access) in [
                ("writer", plan.exclusive_access()),
                ("reader", plan.access()),
            ] {
                scope.spawn(move || take_turn(name, access).unwrap());
                thread::sleep(Duration::from_millis(200));
            }
            Ok(())
        })
    })?;
    assert_eq!(turns.into_inner()?, ["writer", "reader"]);
    Ok(())
}

fn a_launch_does_not_wait_behind_a_download_that_waits_for_its_stream(rig: &Rig) -> Outcome {
    let (slow, quick) = (rig.stream()?, rig.stream()?);
    for length in [4, 4 * MIB] {
        let mut buffer = quick.zeros::<u8>(length)?;
        let graph = Graph::capture(rig.device, |stream| stream.fill(&mut buffer, 1))?;
        let busy = Busy::on(&slow)?;
        thread::scope(|scope| {
            let download = scope.spawn(|| slow.download(&buffer));
            thread::sleep(Duration::from_millis(50));
            graph.launch(&quick)?;
            assert!(!download.is_finished());
            drop(busy);
            download.join().expect("it does not panic")
        })?;
    }
    Ok(())
}

fn a_slow_drop_does_not_fall_on_an_unrelated_call(rig: &Rig) -> Outcome {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    struct NotesItsThread(thread::ThreadId);
    impl Drop for NotesItsThread {
        fn drop(&mut self) {
            HAS_RUN.store(thread::current().id() != self.0, SeqCst);
        }
    }
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let (value, busy) = (
        Retained::new(rig.device, NotesItsThread(thread::current().id()))?,
        Busy::on(&stream)?,
    );
    stream.submit(&[value.access()], |_| Ok(()))?;
    drop((value, busy));
    eventually("a helper dropped the value", || {
        other.download(&other.upload(&[1_u8]).unwrap()).unwrap();
        other.synchronize().is_ok() && HAS_RUN.load(SeqCst)
    });
    Ok(())
}

fn a_wait_makes_no_call_for_each_pending_free(rig: &Rig) -> Outcome {
    let (idle, stream) = (rig.stream()?, rig.stream()?);
    let calls = |idle: &Stream| cuda_mock::record(|| idle.synchronize()).1.len();
    for limits in [Limits::default(), Limits::NONE] {
        rig.device.set_limits(limits)?;
        let _busy = Busy::on(&stream)?;
        for _ in 0..2000 {
            stream.submit(&[Retained::new(rig.device, 0_u8)?.access()], |_| Ok(()))?;
        }
        assert!(calls(&idle) < 20 && cuda_mock::live_resources().len() < 20);
    }
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    cuda_tests::owned::unsanitized(owned_scenarios![
        anywhere checked:
            no_operation_waits_for_an_unrelated_stream,
            drops_stall_nobody_and_are_released_when_the_device_is_idle,
            copies_and_fills_of_pinned_memory_are_only_queued,
            a_writer_goes_ahead_of_readers_that_came_later,
            a_launch_does_not_wait_behind_a_download_that_waits_for_its_stream,
            a_slow_drop_does_not_fall_on_an_unrelated_call;
        mock checked:
            a_wait_makes_no_call_for_each_pending_free;
    ])
}

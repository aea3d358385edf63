//! What is put aside when it is dropped does not pile up, and releasing it cannot hang.

use std::{
    panic,
    sync::{Arc, OnceLock},
    time::Duration,
};

use cuda_safe::{
    Device, DeviceBuffer, HostBuffer, Ownership, Result, Stream, driver,
    owned::{Direct, Retained},
    sys::driver as sys,
};
use cuda_tests::owned::{Busy, INJECTED, Kernels, Outcome, Rig, leaks};

/// Drops what `make` returns under running work, in a program that waits only by reading results.
fn drop_in_flight<T>(rig: &Rig, make: impl Fn(&Stream) -> Result<T>) -> Outcome {
    let (stream, mut result) = (rig.stream()?, HostBuffer::<u32>::pinned(rig.device, 1)?);
    for round in 0..60 {
        drop((make(&stream)?, Busy::on(&stream)?));
        stream.fill(&mut result, round)?;
        assert_eq!(*result.read()?, [round]);
    }
    cuda_tests::eventually("what was dropped has been released", || {
        let live = leaks().into_iter();
        live.filter(|it| it.kind != cuda_mock::ResourceKind::Event)
            .count()
            < 10
    });
    Ok(())
}

fn modules_do_not_pile_up(rig: &Rig) -> Outcome {
    drop_in_flight(rig, |stream| {
        let kernels = Kernels::load(rig.device)?;
        kernels.run(stream, "count").map(|()| kernels)
    })
}

fn adopted_buffers_do_not_pile_up(rig: &Rig) -> Outcome {
    let _current = rig.device.make_current()?;
    drop_in_flight(rig, |stream| {
        // SAFETY: the memory is new, is `Direct`'s kind, and is never read.
        unsafe { DeviceBuffer::from_raw(driver::mem_alloc(4)? as *mut u32, 1, stream, Direct) }
    })
}

/// A hook may well ask whether the device still works, and that wait releases what was put aside.
fn the_hook_may_wait_for_the_device_while_a_stream_is_dropped(rig: &Rig) -> Outcome {
    static ANSWER: OnceLock<Result<()>> = OnceLock::new();

    let (stream, witness) = (rig.stream()?, Arc::new(()));
    let (busy, value) = (
        Busy::on(&stream)?,
        Retained::new(rig.device, witness.clone())?,
    );
    stream.submit(&[value.access()], |_| Ok(()))?;
    drop((value, busy));
    cuda_safe::set_error_hook(|_| _ = ANSWER.set(Device::new(0).and_then(Device::synchronize)));
    let _failure = cuda_mock::fail_nth("cuEventQuery", 1, INJECTED);
    drop(stream);
    assert_eq!(ANSWER.get(), Some(&Ok(())));
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}

/// The hook should not panic, but a test's often does, and that is safe code.
fn a_hook_that_panics_leaves_no_destroyed_stream_in_use(rig: &Rig) -> Outcome {
    let home = rig.stream()?;
    let mut buffer = home.zeros::<u32>(1)?;
    for nth in 1.. {
        let stream = rig.stream()?;
        stream.fill(&mut buffer, nth as u32)?;
        let hook = cuda_safe::set_error_hook(|_| panic::resume_unwind(Box::new("on purpose")));
        let failure = cuda_mock::fail_nth("cuCtxGetCurrent", nth, INJECTED);
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| drop(stream)));
        let fired = failure.fired();
        drop(failure);
        cuda_safe::set_error_hook(hook);
        assert_eq!(home.download(&buffer)?, [nth as u32]);
        assert_eq!(cuda_mock::violations(), []);
        if !fired {
            assert!(nth > 2);
            break;
        }
    }
    Ok(())
}

/// An error that does not settle its own meaning is called sticky if any device is dead.
fn another_devices_fault_does_not_free_what_is_still_in_use(rig: &Rig) -> Outcome {
    let (stream, _doomed) = (rig.stream()?, Stream::new(rig.other)?);
    let witness = Arc::new(());
    let value = Retained::new(rig.device, witness.clone())?;
    let busy = Busy::on(&stream)?;
    stream.submit(&[value.access()], |_| Ok(()))?;
    cuda_mock::fault(1, sys::CUDA_ERROR_ILLEGAL_ADDRESS.0);
    let failure = cuda_mock::fail_nth("cuEventQuery", 1, sys::CUDA_ERROR_UNKNOWN.0);
    drop(value);
    assert!(failure.fired());
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(busy);
    stream.synchronize()?;
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}

/// Runs `meanwhile` inside a capture that other code makes of `stream`, and discards the graph.
fn in_foreign_capture<T>(stream: &Stream, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the stream is live, and the graph is never launched.
    unsafe {
        driver::stream_begin_capture(stream.as_raw(), sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let result = meanwhile();
        driver::graph_destroy(driver::stream_end_capture(stream.as_raw())?)?;
        result
    }
}

fn a_stream_adopted_in_a_capture_has_no_real_work_only_until_that_ends(rig: &Rig) -> Outcome {
    let (owner, witness) = (rig.stream()?, Arc::new(()));
    let _current = rig.device.make_current()?;
    // SAFETY: the owner outlives each borrower.
    let borrow = || unsafe { Stream::from_raw(owner.as_raw(), Ownership::Borrowed) };
    let use_and_drop = |stream: &Stream| {
        let value = Retained::new(rig.device, witness.clone())?;
        stream.submit(&[value.access()], |_| Ok(()))
    };
    in_foreign_capture(&owner, || use_and_drop(&borrow()?))?;
    cuda_tests::eventually("it was released", || Arc::strong_count(&witness) == 1);

    let borrowed = in_foreign_capture(&owner, borrow)?;
    let busy = Busy::on(&borrowed)?;
    use_and_drop(&borrowed)?;
    in_foreign_capture(&owner, || {
        drop(borrowed);
        Ok(())
    })?;
    rig.stream()?.synchronize()?;
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(busy);
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    let scenarios = cuda_tests::owned_scenarios![
        mock checked:
            modules_do_not_pile_up,
            adopted_buffers_do_not_pile_up,
            a_stream_adopted_in_a_capture_has_no_real_work_only_until_that_ends,
            the_hook_may_wait_for_the_device_while_a_stream_is_dropped;
        mock unchecked:
            a_hook_that_panics_leaves_no_destroyed_stream_in_use,
            another_devices_fault_does_not_free_what_is_still_in_use;
    ];
    let limited = |scenario: cuda_tests::Scenario| scenario.limit(Duration::from_secs(30));
    scenarios.into_iter().map(limited).collect()
}

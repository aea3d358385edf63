//! When a device cannot be selected the error says so, and no work is done on any other.

use cuda_mock::{fail_always, fail_nth};
use cuda_safe::{
    Device, DeviceBuffer, HostBuffer, Kind, Result, Stream, driver,
    owned::{Direct, Pool},
    sys::driver as sys,
};
use cuda_tests::{
    on_mock,
    owned::{
        INJECTED, Outcome, Rig, assert_fails, assert_invalid, current_context, leaks, reports,
    },
};

#[track_caller]
fn assert_cannot_select<T>(result: Result<T>) {
    assert_fails(result, Kind::CannotSelectDevice, "cannot select device");
}

/// Asserts that `attempt` does nothing on the mock but ask about devices and contexts.
fn assert_no_work(attempt: impl FnOnce()) {
    if !on_mock() {
        return attempt();
    }
    let ((), mut calls) = cuda_mock::record(attempt);
    calls.retain(|call| !call.starts_with("cuCtx") && !call.starts_with("cuDevice"));
    assert_eq!(calls, [""; 0]);
}

fn has_context(device: Device) -> Result<bool> {
    Ok(driver::device_primary_ctx_get_state(device.as_raw())?.1)
}

/// Allocation and both directions of copy fail, and leave the host's memory alone.
fn assert_nothing_works(stream: &Stream, buffer: &mut DeviceBuffer<u32>) {
    let mut host = [9; 4];
    assert_no_work(|| {
        assert_cannot_select(stream.zeros::<u32>(4));
        assert_cannot_select(stream.zeros_in::<u32>(4, Direct));
        assert_cannot_select(HostBuffer::<u32>::pinned(stream.device(), 4));
        assert_cannot_select(stream.copy(&host, &mut *buffer));
        assert_cannot_select(stream.copy(&*buffer, &mut host));
    });
    assert_eq!(host, [9; 4]);
}

fn ordinals_out_of_range_fail_and_do_not_wrap(rig: &Rig) -> Outcome {
    for ordinal in [
        Device::count()?,
        128,
        256,
        65_536,
        -1,
        -256,
        i32::MIN,
        i32::MAX,
    ] {
        let stream = || Stream::new(Device::new(ordinal)?);
        assert_no_work(|| {
            assert_cannot_select(stream().and_then(|stream| stream.zeros::<u32>(4)));
            assert_cannot_select(stream().and_then(|stream| stream.upload(&[1_u32])));
            assert_cannot_select(Device::from_raw(ordinal));
        });
    }
    assert!(!has_context(rig.device)?, "nothing fell back to device 0");
    Ok(())
}

fn a_missing_device_fails_while_another_is_current(rig: &Rig) -> Outcome {
    let _current = rig.device.make_current()?;
    let (stream, mut host) = (rig.stream()?, [9_u32; 4]);
    let mut buffer = stream.upload(&[1; 4])?;
    let count = Device::count()?;
    let missing = || Stream::new(Device::new(count)?);
    assert_no_work(|| {
        assert_cannot_select(missing().and_then(|stream| stream.zeros::<u32>(4)));
        assert_cannot_select(missing().and_then(|stream| stream.copy(&host, &mut buffer)));
        assert_cannot_select(missing().and_then(|stream| stream.copy(&buffer, &mut host)));
    });
    assert_eq!((host, Device::current()?), ([9; 4], rig.device));
    assert_eq!(stream.download(&buffer)?, [1; 4]);
    Ok(())
}

fn a_failure_to_read_or_set_the_context_stops_the_work(rig: &Rig) -> Outcome {
    let stream = Stream::new(rig.other)?;
    let mut buffer = stream.upload(&[1; 4])?;
    let _wrong_device = rig.device.make_current()?;
    for call in ["cuCtxGetCurrent", "cuCtxSetCurrent"] {
        for code in [
            INJECTED,
            sys::CUDA_ERROR_OUT_OF_MEMORY.0,
            sys::CUDA_ERROR_INVALID_VALUE.0,
        ] {
            let _failure = fail_always(call, code);
            assert_nothing_works(&stream, &mut buffer);
        }
    }
    assert_eq!(stream.download(&buffer)?, [1; 4]);
    Ok(())
}

fn an_unavailable_device_fails_until_it_is_available(rig: &Rig) -> Outcome {
    let _wrong_device = rig.device.make_current()?;
    cuda_mock::set_available(1, false);
    assert!(!rig.other.name()?.is_empty());
    assert_no_work(|| {
        assert_cannot_select(rig.other.make_current());
        assert_cannot_select(Stream::new(rig.other));
        assert_cannot_select(Stream::default_of(
            rig.other,
            cuda_safe::DefaultStream::Legacy,
        ));
        assert_cannot_select(HostBuffer::<u32>::managed(rig.other, 4));
    });
    cuda_mock::set_available(1, true);
    let _buffer = Stream::new(rig.other)?.zeros::<u32>(4)?;
    assert!(leaks().iter().all(|resource| resource.device != Some(0)));
    Ok(())
}

fn a_context_that_does_not_fit_is_not_called_out_of_memory(rig: &Rig) -> Outcome {
    let _failure = fail_always("cuDevicePrimaryCtxRetain", sys::CUDA_ERROR_OUT_OF_MEMORY.0);
    assert_cannot_select(rig.stream());
    Ok(())
}

fn a_free_whose_switch_fails_is_reported_and_still_frees(rig: &Rig) -> Outcome {
    let stream = Stream::new(rig.other)?;
    let _wrong_device = rig.device.make_current()?;
    for call in ["cuCtxGetCurrent", "cuCtxSetCurrent"] {
        let (buffer, pool) = (stream.zeros_in::<u32>(4, Direct)?, Pool::new(rig.other, 0)?);
        let pooled = stream.zeros_in::<u32>(4, pool.clone())?;
        let registered = HostBuffer::register(rig.other, vec![0_u32; 4])?;
        stream.synchronize()?;
        let failure = fail_always(call, INJECTED);
        drop((buffer, pooled, registered));
        drop(failure);
        cuda_tests::eventually("all three were freed", || {
            use cuda_mock::ResourceKind::{DeviceMemory, PoolMemory, RegisteredMemory};
            let live = cuda_mock::live_resources();
            !(live.iter()).any(|it| matches!(it.kind, DeviceMemory | PoolMemory | RegisteredMemory))
        });
        let reported = reports::take();
        assert!(!reported.is_empty());
        assert!(
            reported
                .iter()
                .all(|error| error.kind() == Kind::CannotSelectDevice)
        );
    }
    Ok(())
}

fn a_free_on_a_default_stream_never_goes_to_the_wrong_device(rig: &Rig) -> Outcome {
    let stream = Stream::default_of(rig.other, cuda_safe::DefaultStream::Legacy)?;
    let buffer = stream.zeros_in::<u32>(4, Pool::new(rig.other, 0)?)?;
    let _wrong_device = rig.device.make_current()?;
    let failure = fail_always("cuCtxSetCurrent", INJECTED);
    let ((), calls) = cuda_mock::record(|| drop(buffer));
    drop(failure);
    assert!(!calls.contains(&"cuMemFreeAsync"));
    let reported = reports::take_calls();
    assert!(!reported.is_empty() && reported.iter().all(|&it| it == "cuCtxSetCurrent"));
    Ok(())
}

fn a_failed_restore_goes_to_the_hook(rig: &Rig) -> Outcome {
    let _outer = rig.device.make_current()?;
    let _failure = fail_nth("cuCtxSetCurrent", 2, INJECTED);
    assert!(rig.other.memory_info()?.total > 0);
    assert_eq!(reports::take_calls(), ["cuCtxSetCurrent"]);
    Ok(())
}

fn the_guard_restores_no_context_and_creates_none_on_device_0(rig: &Rig) -> Outcome {
    assert!(rig.device.compute_capability()?.0 > 0 && !has_context(rig.device)?);
    let guard = rig.other.make_current()?;
    assert_eq!(current_context(), rig.other.context()?);
    drop(guard);
    assert!(current_context().is_null());
    assert_cannot_select(Device::current());
    assert_eq!(has_context(rig.device)?, rig.other == rig.device);
    Ok(())
}

fn a_context_of_the_callers_own_is_restored_and_not_adopted(rig: &Rig) -> Outcome {
    // SAFETY: the context is destroyed below, after its last use.
    let own = unsafe { driver::ctx_create(None, sys::CUctx_flags::empty(), rig.device.as_raw()) }?;
    assert_invalid(Device::current(), "primary context");
    assert!(!has_context(rig.device)?);
    let stream = rig.stream()?;
    assert_eq!(stream.download(&stream.upload(&[7_u32])?)?, [7]);
    drop(stream);
    assert_eq!(current_context(), own);
    // SAFETY: nothing was made in it.
    Ok(unsafe { driver::ctx_destroy(own) }?)
}

fn the_guard_undoes_a_switch_made_inside_it(rig: &Rig) -> Outcome {
    let _outer = rig.device.make_current()?;
    let inner = rig.device.make_current()?;
    cuda_safe::runtime::set_device(rig.other.ordinal())?;
    drop(inner);
    assert_eq!(Device::current()?, rig.device);
    Ok(())
}

fn main() -> std::process::ExitCode {
    let scenarios = cuda_tests::owned_scenarios![
        anywhere checked:
            ordinals_out_of_range_fail_and_do_not_wrap,
            a_missing_device_fails_while_another_is_current,
            the_guard_restores_no_context_and_creates_none_on_device_0,
            a_context_of_the_callers_own_is_restored_and_not_adopted;
        mock checked:
            a_failure_to_read_or_set_the_context_stops_the_work,
            an_unavailable_device_fails_until_it_is_available,
            a_context_that_does_not_fit_is_not_called_out_of_memory,
            a_free_whose_switch_fails_is_reported_and_still_frees,
            a_free_on_a_default_stream_never_goes_to_the_wrong_device,
            a_failed_restore_goes_to_the_hook,
            the_guard_undoes_a_switch_made_inside_it;
    ];
    cuda_tests::run(&scenarios)
}

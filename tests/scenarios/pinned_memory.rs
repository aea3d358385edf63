//! A failed pin, registration, look-up or free of host memory harms nothing that comes after it.

use cuda_mock::{ResourceKind, fail_always, fail_nth};
use cuda_safe::{HostBuffer, Kind, Ownership, driver, runtime, sys::driver as sys};
use cuda_tests::owned::{Busy, INJECTED, Kernels, Outcome, Rig, assert_fails, leaks, reports};

/// The next user of the runtime finds no stale error, and pinned memory still works.
fn assert_unharmed(rig: &Rig) -> Outcome {
    assert_eq!(runtime::peek_at_last_error(), Ok(()));
    let (stream, mut buffer) = (rig.stream()?, HostBuffer::pinned_from(rig.device, &[1, 2])?);
    Kernels::load(rig.device)?.increment(&stream, &mut buffer)?;
    assert_eq!(*buffer.read()?, [2, 3]);
    Ok(())
}

fn a_failed_pin_leaves_the_next_call_unharmed(rig: &Rig) -> Outcome {
    // More than a process can address, so that no machine tries to find the pages.
    let error = HostBuffer::<u8>::pinned(rig.device, 1 << 60).expect_err("it is an exabyte");
    assert_eq!(error.entry_point(), Some("cuMemHostAlloc"));
    assert!(!error.is_sticky());
    assert_unharmed(rig)
}

fn a_failed_registration_returns_the_vector_and_leaves_the_next_call_unharmed(
    rig: &Rig,
) -> Outcome {
    let mut data = vec![7_u32; 1024];
    let (pointer, flags) = (
        data.as_mut_ptr().cast(),
        sys::CUmemHostRegister_flags::empty(),
    );
    let _current = rig.device.make_current()?;
    // SAFETY: the vector lives until it is unregistered below.
    unsafe { driver::mem_host_register(pointer, 4096, flags) }?;
    let rejected = HostBuffer::register(rig.device, data).expect_err("it is registered already");
    assert_eq!(
        rejected.error.code(),
        Some(sys::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED.0)
    );
    assert_eq!(rejected.value, [7; 1024]);
    // SAFETY: it was registered above, and the failure must have left that registration alone.
    unsafe { driver::mem_host_unregister(pointer) }?;
    assert_eq!(
        HostBuffer::register(rig.device, rejected.value)?.into_vec()?,
        [7; 1024]
    );
    assert_unharmed(rig)
}

fn memory_that_is_not_pinned_cannot_be_adopted_and_the_next_call_is_unharmed(rig: &Rig) -> Outcome {
    let mut data = [0_u32; 4];
    // SAFETY: the adoption must fail, so nothing uses the array.
    let adopted =
        unsafe { HostBuffer::from_raw(rig.device, data.as_mut_ptr(), 4, Ownership::Owned) };
    assert_fails(adopted, Kind::Cuda, "CUDA_ERROR_INVALID_VALUE");
    assert_unharmed(rig)
}

fn a_failed_look_up_undoes_the_pin_or_registration(rig: &Rig) -> Outcome {
    cuda_mock::set_attribute(0, sys::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 0);
    let failure = fail_always("cuMemHostGetDevicePointer", INJECTED);
    assert_fails(
        HostBuffer::<u32>::pinned(rig.device, 4),
        Kind::Cuda,
        "cuMemHostGetDevicePointer",
    );
    let rejected = HostBuffer::register(rig.device, vec![7_u32; 4]).expect_err("the look-up fails");
    assert_eq!(rejected.value, [7; 4]);
    drop(failure);
    rig.settle();
    assert_eq!(leaks(), []);
    assert_unharmed(rig)
}

fn failed_attribute_queries_fall_back_to_the_translation_and_raise_nothing(rig: &Rig) -> Outcome {
    let register = || cuda_mock::record(|| HostBuffer::register(rig.device, vec![1_u32; 4]));
    let (buffer, calls) = register();
    assert_eq!(buffer?.into_vec()?, [1; 4]);
    assert!(
        !calls.contains(&"cuMemHostGetDevicePointer"),
        "the addresses coincide"
    );
    for nth in 1..=2 {
        let failure = fail_nth("cuDeviceGetAttribute", nth, INJECTED);
        let (buffer, calls) = register();
        assert!(failure.fired() && calls.contains(&"cuMemHostGetDevicePointer"));
        let mut buffer = buffer?;
        Kernels::load(rig.device)?.increment(&rig.stream()?, &mut buffer)?;
        assert_eq!(*buffer.read()?, [2; 4]);
    }
    assert_unharmed(rig)
}

fn kernels_get_the_translated_address_where_the_host_one_does_not_work(rig: &Rig) -> Outcome {
    cuda_mock::set_attribute(
        0,
        sys::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        0,
    );
    let (stream, mut buffer) = (
        rig.stream()?,
        HostBuffer::register(rig.device, vec![1_u32; 4])?,
    );
    assert_ne!(buffer.as_ptr(), buffer.as_host_ptr());
    Kernels::load(rig.device)?.increment(&stream, buffer.slice_mut(2..)?)?;
    assert_eq!(stream.download(&stream.upload(&buffer)?)?, [1, 1, 2, 2]);
    Ok(())
}

fn a_free_that_fails_in_drop_goes_to_the_hook(rig: &Rig) -> Outcome {
    let pinned = HostBuffer::<u32>::pinned(rig.device, 4)?;
    let registered = HostBuffer::register(rig.device, vec![0_u32; 4])?;
    let failures = ["cuMemFreeHost", "cuMemHostUnregister"].map(|call| fail_always(call, INJECTED));
    drop((registered, pinned));
    rig.settle();
    drop(failures);
    assert_eq!(
        reports::take_calls(),
        ["cuMemHostUnregister", "cuMemFreeHost"]
    );
    assert_unharmed(rig)
}

fn a_free_that_fails_after_a_fault_goes_to_the_hook(rig: &Rig) -> Outcome {
    let (stream, kernels) = (rig.stream()?, Kernels::load(rig.device)?);
    let registered = HostBuffer::register(rig.device, vec![0_u32; 4])?;
    kernels.run(&stream, "die")?;
    assert!(stream.synchronize().is_err_and(|error| error.is_sticky()));
    drop(registered);
    let mut reported = Vec::new();
    cuda_tests::eventually("the free was tried", || {
        reported.extend(reports::take_calls());
        reported.contains(&"cuMemHostUnregister")
    });
    Ok(())
}

fn the_host_cannot_change_memory_while_a_copy_reads_it(rig: &Rig) -> Outcome {
    let (stream, mut source) = (
        rig.stream()?,
        HostBuffer::pinned_from(rig.device, &[1_u32; 4])?,
    );
    let mut buffer = stream.zeros(4)?;
    let busy = Busy::on(&stream)?;
    stream.copy(&source, &mut buffer)?;
    assert_eq!(
        *source.read()?,
        [1; 4],
        "reading does not wait for a reader"
    );
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| source.write().map(|mut elements| elements.fill(2)));
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!writer.is_finished());
        drop(busy);
        writer.join().expect("the writer does not panic")
    })?;
    assert_eq!(stream.download(&buffer)?, [1; 4]);
    Ok(())
}

fn memory_dropped_during_a_copy_is_freed_after_it_without_blocking(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let mut buffer = stream.zeros(8)?;
    let pinned = HostBuffer::pinned_from(rig.device, &[1_u32; 4])?;
    let registered = HostBuffer::register(rig.device, vec![2_u32; 4])?;
    let busy = Busy::on(&stream)?;
    stream.copy(&pinned, buffer.slice_mut(..4)?)?;
    stream.copy(&registered, buffer.slice_mut(4..)?)?;
    drop((pinned, registered));
    assert!(!stream.is_done()?);
    let is_registered = || {
        leaks()
            .iter()
            .any(|it| it.kind == ResourceKind::RegisteredMemory)
    };
    assert!(!cuda_tests::on_mock() || is_registered());
    drop(busy);
    assert_eq!(stream.download(&buffer)?, [1, 1, 1, 1, 2, 2, 2, 2]);
    cuda_tests::eventually("it was freed", || {
        !cuda_tests::on_mock() || !is_registered()
    });
    Ok(())
}

fn a_slice_that_is_pinned_is_no_longer_in_use_when_its_copy_returns(rig: &Rig) -> Outcome {
    let (stream, mut pinned) = (
        rig.stream()?,
        HostBuffer::<u32>::pinned(rig.device, 1 << 16)?,
    );
    let mut elements = pinned.write()?;
    elements.fill(1);
    let buffer = stream.upload(&elements[..])?;
    elements.fill(2);
    stream.copy(&buffer, &mut elements[..])?;
    assert!(elements.iter().all(|&element| element == 1));
    Ok(())
}

fn a_forgotten_guard_does_not_let_the_host_skip_a_wait(rig: &Rig) -> Outcome {
    let (stream, mut buffer) = (rig.stream()?, HostBuffer::<u32>::pinned(rig.device, 4)?);
    let zeros = stream.zeros(4)?;
    std::mem::forget(buffer.write()?);
    stream.copy(&stream.upload(&[7; 4])?, &mut buffer)?;
    assert_eq!(*buffer.read()?, [7; 4]);
    std::mem::forget(buffer.read()?);
    stream.copy(&zeros, &mut buffer)?;
    assert_eq!(*buffer.write()?, [0; 4]);
    Ok(())
}

fn main() -> std::process::ExitCode {
    let scenarios = [
        cuda_tests::owned_scenarios![
            anywhere checked:
                a_failed_pin_leaves_the_next_call_unharmed,
                a_failed_registration_returns_the_vector_and_leaves_the_next_call_unharmed,
                memory_that_is_not_pinned_cannot_be_adopted_and_the_next_call_is_unharmed,
                the_host_cannot_change_memory_while_a_copy_reads_it,
                memory_dropped_during_a_copy_is_freed_after_it_without_blocking,
                a_slice_that_is_pinned_is_no_longer_in_use_when_its_copy_returns,
                a_forgotten_guard_does_not_let_the_host_skip_a_wait;
            mock checked:
                a_failed_look_up_undoes_the_pin_or_registration,
                failed_attribute_queries_fall_back_to_the_translation_and_raise_nothing,
                kernels_get_the_translated_address_where_the_host_one_does_not_work;
            mock unchecked:
                a_free_that_fails_in_drop_goes_to_the_hook;
        ],
        cuda_tests::owned::unsanitized(cuda_tests::owned_scenarios![
            anywhere unchecked:
                a_free_that_fails_after_a_fault_goes_to_the_hook;
        ]),
    ];
    cuda_tests::run(&scenarios.concat())
}

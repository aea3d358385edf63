//! `check_alive` finds a fault from anywhere, and disturbs nothing.

use std::ptr::null_mut;
use std::thread;
use std::time::Instant;

use cuda_safe::{Class, Kind, Result, check_alive, driver, first_fault, runtime};
use cuda_sys::runtime::{cudaDeviceReset, cudaStreamCaptureModeGlobal};

use crate::fails;
use crate::kernels::{Kernel, fault_unseen};

fn from_a_thread_without_a_context() -> Result<()> {
    let ask = || {
        let answer = check_alive();
        assert!(driver::ctx_get_current().unwrap().is_null());
        answer
    };
    thread::spawn(ask).join().unwrap()
}

pub fn asking_creates_no_context() {
    fails(check_alive(), Class::Unavailable, 3);
    driver::init().unwrap();
    let error = from_a_thread_without_a_context().unwrap_err();
    assert_eq!(
        (error.class(), error.kind()),
        (Class::Unavailable, Kind::NoContext)
    );
    let (mut flags, mut active) = (0, 1);
    let status =
        unsafe { cuda_sys::driver::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) };
    assert_eq!((status.0, active), (0, 0));
}

pub fn asking_leaves_a_global_capture_intact() {
    let kernel = Kernel::load(c"nothing");
    kernel.launch(1, 1).unwrap();
    unsafe { runtime::stream_begin_capture(kernel.stream, cudaStreamCaptureModeGlobal) }.unwrap();
    kernel.launch(1, 1).unwrap();
    check_alive().unwrap();
    from_a_thread_without_a_context().unwrap();
    assert!(
        !unsafe { runtime::stream_end_capture(kernel.stream) }
            .unwrap()
            .is_null()
    );
}

pub fn a_fault_is_found_without_a_context_or_a_wait() {
    let kernel = Kernel::load(c"trapping");
    from_a_thread_without_a_context().unwrap();
    kernel.launch(1, 1).unwrap();
    cuda_tests::eventually("the trap is seen", || {
        from_a_thread_without_a_context().is_err()
    });
    assert_eq!(
        Some(fails(check_alive(), Class::Sticky, 719)),
        first_fault()
    );
}

pub fn a_fault_once_found_outlasts_a_foreign_reset() {
    fault_unseen();
    let fault = fails(check_alive(), Class::Sticky, 719);
    assert_eq!(unsafe { cudaDeviceReset() }.0, 0);
    assert_eq!(from_a_thread_without_a_context(), Err(fault));
}

pub fn a_fault_that_a_foreign_reset_hid_is_not_taken_for_health() {
    fault_unseen();
    assert_eq!(unsafe { cudaDeviceReset() }.0, 0);
    // Only the driver's log still has the fault, and CUDA 12.8 and the mock may have none.
    let has_log = crate::reasons::has_log() && !cuda_tests::on_mock();
    assert!(check_alive().unwrap_err().is_sticky() || !has_log);
    fails(runtime::malloc(64), Class::Unavailable, 46);
    assert!(check_alive().is_err() && from_a_thread_without_a_context().is_err());
}

pub fn a_reset_of_a_healthy_device_is_not_taken_for_a_fault() {
    runtime::malloc(64).unwrap();
    assert_eq!(unsafe { cudaDeviceReset() }.0, 0);
    assert_eq!(check_alive().unwrap_err().kind(), Kind::NoContext);
    runtime::malloc(64).unwrap();
    assert_eq!((check_alive(), first_fault()), (Ok(()), None));
}

pub fn a_fault_on_another_device_is_found() {
    runtime::set_device(1)
        .and_then(|()| runtime::set_device(0))
        .unwrap();
    cuda_mock::fault(1, 700);
    fails(check_alive(), Class::Sticky, 700);
    assert_eq!(
        (cuda_mock::current_device(), cuda_mock::primary_retains(1)),
        (Some(0), 1)
    );
}

/// Kills device 0 while device 1 lives, and has other code hide that with `reset`.
fn hide_a_fault_beside_a_live_device(reset: fn() -> i32) {
    (runtime::set_device(1).and_then(|()| runtime::set_device(0))).unwrap();
    check_alive().unwrap();
    fault_unseen();
    assert_eq!(reset(), 0);
    runtime::set_device(1).unwrap();
}

pub fn a_reset_hides_no_fault_beside_a_live_device() {
    hide_a_fault_beside_a_live_device(|| unsafe { cuda_sys::driver::cuDevicePrimaryCtxReset(0) }.0);
    assert_eq!(
        Some(fails(check_alive(), Class::Sticky, 719)),
        first_fault()
    );
}

/// No earlier check has seen the device. The thread's stale context names it.
pub fn a_first_check_finds_the_fault_behind_its_threads_reset() {
    runtime::set_device(1).unwrap();
    fault_unseen();
    assert_eq!(unsafe { cuda_sys::driver::cuDevicePrimaryCtxReset(0) }.0, 0);
    fails(check_alive(), Class::Sticky, 719);
}

pub fn a_stale_context_has_a_healthy_device_asked_only_once() {
    (runtime::set_device(1).and_then(|()| runtime::set_device(0))).unwrap();
    assert_eq!(unsafe { cudaDeviceReset() }.0, 0);
    let creates = || {
        let (answer, calls) = cuda_mock::record(check_alive);
        answer.unwrap();
        calls.iter().filter(|it| **it == "cuCtxCreate").count()
    };
    assert_eq!([creates(), creates(), creates()], [1, 0, 0]);
}

pub fn a_device_that_was_given_up_and_taken_by_another_process_is_no_fault() {
    (runtime::set_device(1).and_then(|()| runtime::set_device(0))).unwrap();
    check_alive().unwrap();
    assert_eq!(unsafe { cudaDeviceReset() }.0, 0);
    runtime::set_device(1).unwrap();
    let mode = cuda_sys::driver::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE;
    cuda_mock::set_attribute(
        0,
        mode,
        cuda_sys::driver::CU_COMPUTEMODE_EXCLUSIVE_PROCESS.0,
    );
    cuda_mock::set_available(0, false);
    assert_eq!((check_alive(), check_alive()), (Ok(()), Ok(())));
}

pub fn the_runtimes_reset_hides_no_fault_beside_a_live_device() {
    hide_a_fault_beside_a_live_device(|| unsafe { cudaDeviceReset() }.0);
    assert!(check_alive().is_err() && from_a_thread_without_a_context().is_err());
}

/// The check has to create a context to learn that the device is well. That must ruin no capture.
pub fn a_healthy_device_that_lost_its_context_is_left_without_one() {
    use cuda_sys::driver::{self as raw, CU_STREAM_CAPTURE_MODE_GLOBAL};

    driver::init().unwrap();
    let (mut context, mut stream, mut active) = (null_mut(), null_mut(), 1);
    unsafe {
        assert_eq!(raw::cuDevicePrimaryCtxRetain(&mut context, 0).0, 0);
        assert_eq!(raw::cuCtxCreate(&mut context, null_mut(), 0, 0).0, 0);
        check_alive().unwrap();
        assert_eq!(raw::cuDevicePrimaryCtxRelease(0).0, 0);

        assert_eq!(raw::cuStreamCreate(&mut stream, 1).0, 0);
        driver::stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        for attempt in ["first", "second"] {
            let start = Instant::now();
            check_alive().unwrap();
            println!("the {attempt} check took {:?}", start.elapsed());
        }
        driver::stream_end_capture(stream).unwrap();
        assert_eq!(raw::cuDevicePrimaryCtxGetState(0, &mut 0, &mut active).0, 0);
    }
    assert_eq!((active, driver::ctx_get_current()), (0, Ok(context)));
}

#[cfg(unix)]
pub fn a_forked_child_is_told_that_cuda_is_unavailable() {
    runtime::set_device(0).unwrap();
    let names_the_fork = cuda_tests::owned::in_child(|| {
        let message = fails(check_alive(), Class::Unavailable, 3).to_string();
        message.contains("fork")
    });
    assert!(names_the_fork);
    check_alive().unwrap();
}

pub fn cost() {
    const CALLS: u32 = 100_000;
    let measure = |place: &str| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| check_alive().unwrap());
        println!("check_alive {place}: {:?} a call", start.elapsed() / CALLS);
    };
    runtime::set_device(0).unwrap();
    measure("with the context current");
    thread::spawn(move || measure("on a thread without a context"))
        .join()
        .unwrap();
}

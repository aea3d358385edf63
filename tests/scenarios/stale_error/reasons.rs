//! An error gives the driver's reason, and never that of another call.

use std::{ptr::null_mut, thread};

use cuda_safe::{Class, Error, check_alive, driver, first_fault, runtime};
use cuda_sys::runtime::{self as raw, cudaMemcpyKind};

use crate::{
    fails,
    fake_log::{self, log, log_aged},
    kernels::{Kernel, fault_unseen},
};

const NO_REASON: &str = "(1): only this call failed";

/// Whether the message goes from the status straight to the advice.
fn has_no_reason(error: Error) -> bool {
    let message = error.to_string();
    let detailed = error.detailed(format_args!("MARK")).to_string();
    detailed.replace("): MARK; ", "): ") == message
}

fn returning(code: i32, function: &str) -> String {
    format!("Returning {code} (CUDA_ERROR_SOMETHING) from {function}")
}

/// Fails `cuMemAlloc` with 1, once the log has these lines.
fn driver_failure(lines: &[&str]) -> Error {
    log(lines);
    let _failure = cuda_mock::fail_nth("cuMemAlloc", 1, 1);
    fails(driver::mem_alloc(64), Class::Recoverable, 1)
}

fn runtime_failure(code: i32, lines: &[&str]) -> Error {
    log(lines);
    let _failure = cuda_mock::fail_nth("cudaMalloc", 1, code);
    fails(runtime::malloc(64), Class::Recoverable, code)
}

pub fn the_lines_before_the_status_are_the_reason() {
    fake_log::install();
    let status = &returning(1, "cuMemAlloc_v2");
    let error = driver_failure(&["First", "Value of parameter p cannot be NULL", status]);
    let expected = "cuMemAlloc failed with CUDA_ERROR_INVALID_VALUE (1): First; \
        Value of parameter p cannot be NULL; only this call failed, and later ones are not affected";
    assert_eq!(error.to_string(), expected);
    assert!(!has_no_reason(error));
    let message = runtime_failure(1, &["Second", status]).to_string();
    assert!(message.contains("(1): Second; "), "{message}");
    let message = runtime_failure(101, &["Invalid device number 9"]).to_string();
    assert!(
        message.contains("(101): Invalid device number 9; "),
        "{message}"
    );

    // Printing and succeeding read nothing, and the first error still has its own text.
    let reads = fake_log::reads();
    runtime::malloc(64).unwrap();
    assert_eq!(
        (error.to_string(), fake_log::reads()),
        (expected.into(), reads)
    );
}

pub fn the_lines_of_an_earlier_call_are_not() {
    fake_log::install();
    let (status, other) = (
        &*returning(1, "cuMemAlloc_v2"),
        &*returning(1, "cuLaunchKernel"),
    );
    let cases: &[&[&str]] = &[
        // This call wrote only its status.
        &["Theirs", status, status],
        &["Theirs", other, status],
        &["devPtr cannot be NULL", status],
        &["Invalid device number 9", status],
        &["Value of flags is not valid", status],
        // This call wrote nothing.
        &["Theirs", other],
        &["Theirs", &returning(2, "cuMemAlloc_v2")],
        &["Theirs"],
        &["count cannot be NULL"],
        &["Invalid device number 9"],
    ];
    for lines in cases {
        assert!(has_no_reason(driver_failure(lines)), "{lines:?}");
        assert!(has_no_reason(runtime_failure(1, lines)), "{lines:?}");
    }
    let longer_name = returning(1, "cuMemAllocHost_v2");
    assert!(has_no_reason(driver_failure(&["Theirs", &longer_name])));

    // Lines that an earlier error took, and lines that are old.
    assert!(!has_no_reason(runtime_failure(1, &["Taken", status])));
    assert!(has_no_reason(runtime_failure(1, &[])));
    log_aged(500, &["Old", status]);
    assert!(has_no_reason(runtime_failure(1, &[])));
    log_aged(60_000, &["Old"]);
    assert!(has_no_reason(driver_failure(&[status])));

    let error = driver_failure(&["Theirs", other, "count cannot be NULL", "Ours", status]);
    assert!(error.to_string().contains("(1): Ours; only"), "{error}");
}

pub fn the_lines_of_another_thread_are_not() {
    fake_log::install();
    let status = &*returning(1, "cuMemAlloc_v2");
    let elsewhere = || thread::scope(|scope| _ = scope.spawn(|| log(&["Theirs", status])));
    elsewhere();
    assert!(driver_failure(&[]).to_string().contains(NO_REASON));
    log(&["Ours"]);
    elsewhere();
    log(&[status]);
    elsewhere();
    let error = driver_failure(&[]);
    assert!(error.to_string().contains("(1): Ours; only"), "{error}");
}

pub fn no_text_in_the_log_breaks_an_error() {
    fake_log::install();
    let status = returning(1, "cuMemAlloc_v2");
    let digits = "9".repeat(30);
    let pieces = [
        "[",
        "]",
        ":",
        ".",
        "\n",
        " ",
        "é",
        "Returning ",
        "][CUDA][E] ",
        &digits,
    ];
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..500 {
        let count = random.usize(..300);
        let noise = String::from_iter((0..count).filter_map(|_| random.choice(pieces)));
        let message = driver_failure(&[&noise, &status]).to_string();
        assert!(
            message.len() < 700 && message.ends_with("not affected"),
            "{message}"
        );
    }
}

/// Another thread may have held the log's lock at the fork.
pub fn a_forked_child_leaves_the_log_alone() {
    fake_log::install();
    assert!(cuda_tests::owned::in_child(|| {
        fails(runtime::malloc(64), Class::Unavailable, 3);
        fails(check_alive(), Class::Unavailable, 3);
        fake_log::reads() == 0
    }));
}

pub fn the_first_fault_keeps_its_reason() {
    fake_log::install();
    log(&["The cause", &returning(719, "cuMemAlloc_v2")]);
    cuda_mock::fault(0, 719);
    let fault = fails(driver::mem_alloc(64), Class::Sticky, 719);
    (0..1000).for_each(|number| _ = fault.detailed(format_args!("{number}")));
    let message = first_fault().unwrap().to_string();
    assert!(message.contains("(719): The cause; "), "{message}");
}

/// No call of ours has seen device 0 in use, so only the log knows.
pub fn a_fault_in_the_log_fails_the_health_check() {
    fake_log::install();
    runtime::set_device(1).unwrap();
    log(&[&returning(1, "cuMemAlloc_v2")]);
    log(&[&returning(702, "cuEGLStreamConsumerAcquireFrame")]);
    check_alive().unwrap();

    let neighbour = || {
        fault_unseen();
        log_aged(5000, &[&returning(719, "cuCtxSynchronize_v2")]);
        assert_eq!(unsafe { raw::cudaDeviceReset() }.0, 0);
    };
    thread::spawn(neighbour).join().unwrap();
    assert_eq!(
        Some(fails(check_alive(), Class::Sticky, 719)),
        first_fault()
    );
}

pub fn a_driver_without_a_log_gets_no_further_call() {
    runtime::set_device(0).unwrap();
    let (error, calls) = cuda_mock::record(|| driver::mem_alloc(0).unwrap_err());
    assert!(error.to_string().contains(NO_REASON), "{error}");
    assert_eq!((calls.len(), cuda_mock::unmodelled().len()), (1, 0));
}

#[track_caller]
fn says(error: Error, words: &str) {
    println!("{error}");
    assert!(error.to_string().contains(words), "{error}");
}

pub fn has_log() -> bool {
    cuda_sys::driver::symbols::cuLogsDumpToMemory
        .resolve()
        .is_ok()
}

fn require_log() {
    if !has_log() {
        cuda_tests::skip("the driver has no log before CUDA 12.9");
    }
}

pub fn the_real_driver_gives_its_reasons() {
    require_log();
    let kernel = Kernel::load(c"nothing");
    // More lines than the log holds.
    (0..200).for_each(|_| kernel.launch_unchecked(4096));
    says(kernel.launch(1, 2048).unwrap_err(), "(2048,1,1)");
    says(kernel.launch(0, 1).unwrap_err(), "nonzero");
    says(driver::mem_alloc(0).unwrap_err(), "0 byte");
    says(runtime::set_device(99).unwrap_err(), "number 99");
    let pooled = unsafe { runtime::malloc_async(64, kernel.stream) }.unwrap();
    says(
        runtime::ipc_get_mem_handle(pooled).unwrap_err(),
        "not created from malloc",
    );

    // The first writes only its status, and the second nothing.
    let too_large = || runtime::malloc(1 << 42).unwrap_err();
    let silent = || unsafe { runtime::memcpy(pooled, pooled, 1, cudaMemcpyKind(9)) }.unwrap_err();
    let raw_failures: [&dyn Fn(); 3] = [
        &|| kernel.launch_unchecked(4096),
        &|| _ = crate::leave_stale_error(),
        &|| _ = unsafe { raw::cudaMalloc(null_mut(), 64) },
    ];
    for raw_failure in raw_failures {
        for failure in [&too_large as &dyn Fn() -> Error, &silent] {
            raw_failure();
            let error = failure();
            assert!(has_no_reason(error), "{error}");
        }
    }
}

pub fn real_threads_each_get_their_own_reason() {
    require_log();
    const ROUNDS: usize = 2000;
    let work = |threads: u32| {
        let kernel = Kernel::load(c"nothing");
        let started = std::time::Instant::now();
        let messages = (0..ROUNDS).map(|_| kernel.launch(1, threads).unwrap_err().to_string());
        let reasons = Vec::from_iter(messages.filter(|message| message.contains("dimensions")));
        let each = started.elapsed() / ROUNDS as u32;
        println!(
            "{} of {ROUNDS} have a reason; {each:?} a failure",
            reasons.len()
        );
        let is_own = |it: &String| it.contains(&format!("({threads},1,1)")) && it.len() < 300;
        assert!(reasons.len() > ROUNDS / 2 && reasons.iter().all(is_own));
    };
    work(2000);
    thread::scope(|scope| (2001..2009).for_each(|size| _ = scope.spawn(move || work(size))));
}

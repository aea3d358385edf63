//! A handled error never poisons a later call, and a dead device is never taken for a live one.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each handle is made beside its use"
)]

mod absent;
#[cfg(target_os = "linux")]
mod fake_log;
mod faults;
mod foreign;
#[cfg(unix)]
mod hook;
mod kernels;
mod latch;
mod liveness;
#[cfg(target_os = "linux")]
mod reasons;

use cuda_safe::{Class, Error, Result};
use cuda_tests::{Scenario, scenarios};

/// Reads and clears the latch, as a neighbour's next check would.
fn take_latch() -> i32 {
    unsafe { cuda_sys::runtime::cudaGetLastError() }.0
}

/// Leaves 101 in the latch, as a neighbour that ignores its errors would.
fn leave_stale_error() -> i32 {
    assert_eq!(unsafe { cuda_sys::runtime::cudaSetDevice(-1) }.0, 101);
    101
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T>, class: Class, code: i32) -> Error {
    let error = result.unwrap_err();
    assert_eq!(
        (error.class(), error.code()),
        (class, Some(code)),
        "{error}"
    );
    error
}

fn main() -> std::process::ExitCode {
    let mut all = Vec::from(scenarios![
        anywhere:
            latch::ordinary_failures_are_recoverable_and_leave_the_latch_clear,
            latch::a_raw_failure_stays_in_the_latch,
            latch::a_stored_error_survives_successes,
            latch::a_stored_error_survives_not_ready,
            latch::a_stored_error_survives_driver_failures_and_other_threads,
            foreign::classifying_leaves_the_latch_and_the_first_fault_alone,
            foreign::checking_drains_failures_only,
            foreign::a_launch_is_not_blamed_for_a_stale_error,
            liveness::asking_creates_no_context,
            liveness::a_reset_of_a_healthy_device_is_not_taken_for_a_fault,
            liveness::asking_leaves_a_global_capture_intact,
            liveness::a_healthy_device_that_lost_its_context_is_left_without_one,
            absent::a_newer_function_fails_alone_and_names_its_release;
        mock:
            faults::an_unsettled_code_is_recoverable_on_a_live_device,
            faults::an_unsettled_code_is_sticky_on_a_dead_device,
            faults::an_unknown_code_keeps_its_number,
            liveness::a_fault_on_another_device_is_found,
            liveness::a_reset_hides_no_fault_beside_a_live_device,
            liveness::a_first_check_finds_the_fault_behind_its_threads_reset,
            liveness::a_stale_context_has_a_healthy_device_asked_only_once,
            liveness::a_device_that_was_given_up_and_taken_by_another_process_is_no_fault,
            liveness::the_runtimes_reset_hides_no_fault_beside_a_live_device,
            absent::without_a_driver_calls_are_unavailable,
            absent::without_a_device_calls_are_unavailable,
            absent::a_device_that_is_taken_leaves_the_others_usable;
        host: absent::a_program_that_aborts_on_panic_survives_without_a_driver;
    ]);
    all.extend(
        scenarios![
            anywhere:
                faults::a_trap_is_sticky,
                faults::a_null_store_is_sticky,
                faults::a_stack_overflow_is_sticky,
                faults::a_misaligned_store_is_sticky,
                faults::a_failed_assertion_is_sticky,
                faults::a_jump_to_a_bad_address_is_sticky,
                foreign::a_foreign_fault_becomes_the_first_fault,
                liveness::a_fault_is_found_without_a_context_or_a_wait,
                liveness::a_fault_that_a_foreign_reset_hid_is_not_taken_for_health,
                liveness::a_fault_once_found_outlasts_a_foreign_reset;
            gpu: liveness::cost;
        ]
        .map(Scenario::unsanitized),
    );
    #[cfg(unix)]
    all.extend(
        scenarios![anywhere:
            liveness::a_forked_child_is_told_that_cuda_is_unavailable,
            hook::the_default_writes_one_line,
            hook::the_default_shows_a_fault_once_and_not_its_echoes,
            hook::the_default_is_silent_at_shutdown,
            hook::a_replacement_gets_the_error_instead,
        ]
        .map(Scenario::unsanitized),
    );
    #[cfg(target_os = "linux")]
    all.extend(
        scenarios![
            host:
                reasons::the_lines_before_the_status_are_the_reason,
                reasons::the_lines_of_an_earlier_call_are_not,
                reasons::the_lines_of_another_thread_are_not,
                reasons::no_text_in_the_log_breaks_an_error,
                reasons::a_forked_child_leaves_the_log_alone,
                reasons::the_first_fault_keeps_its_reason,
                reasons::a_fault_in_the_log_fails_the_health_check;
            mock: reasons::a_driver_without_a_log_gets_no_further_call;
            gpu:
                reasons::the_real_driver_gives_its_reasons,
                reasons::real_threads_each_get_their_own_reason;
        ]
        .map(Scenario::unsanitized),
    );
    cuda_tests::run(&all)
}

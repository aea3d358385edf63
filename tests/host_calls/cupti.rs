//! CUPTI's real library, which records nothing without a driver.

use std::{ptr, sync::Barrier, thread};

use cuda_safe::{Class, Library, Result, cupti, sys::cupti as sys};

use crate::{in_child, open};

#[test]
fn names_are_told_and_the_end_of_the_records_is_no_error() -> Result<()> {
    if !open(Library::Cupti, "13.0") {
        return Ok(());
    }
    // This is `CUPTI_API_VERSION` in the header of the pinned library, which is older than the bindings.
    assert_eq!(cupti::get_version()?, 130001);

    let domain = sys::CUPTI_CB_DOMAIN_DRIVER_API;
    let launch = sys::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel.0 as u32;
    assert_eq!(cupti::get_callback_name(domain, launch)?, c"cuLaunchKernel");
    let error = cupti::get_callback_name(domain, u32::MAX).unwrap_err();
    assert_eq!(error.code(), Some(sys::CUPTI_ERROR_INVALID_PARAMETER.0));
    assert_eq!(error.class(), Class::Recoverable);

    let (mut buffer, mut record) = ([0_u64; 8], ptr::null_mut());
    let empty = buffer.as_mut_ptr().cast();
    assert!(!unsafe { cupti::activity_get_next_record(empty, 0, &mut record) }?);
    Ok(())
}

/// Without a guard, about one process in ten deadlocks inside CUPTI.
#[test]
fn threads_may_ask_for_their_first_timestamps_at_once() {
    for _ in 0..40 {
        in_child(&[], || {
            if !open(Library::Cupti, "13.0") {
                return;
            }
            // SAFETY: it ends this child if a call hangs.
            unsafe { libc::alarm(20) };
            let start = Barrier::new(4);
            let ask = || (start.wait(), cupti::get_timestamp().is_ok()).1;
            let answers = thread::scope(|scope| {
                [(); 4]
                    .map(|()| scope.spawn(ask))
                    .map(|it| it.join().unwrap())
            });
            assert_eq!(answers, [answers[0]; 4]);
        });
    }
}

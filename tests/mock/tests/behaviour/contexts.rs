//! The identity of a context, and events that stand for all of its work.

use std::ptr::null_mut;

use cuda_mock::isolated;
use cuda_sys::driver::*;

use crate::{capture, found, ok, resources, start};

#[test]
fn a_reset_context_has_no_id_and_then_a_new_one() {
    isolated(|| unsafe {
        start();
        let (mut context, mut ids) = (null_mut(), [0; 3]);
        ok(cuCtxGetCurrent(&mut context));
        ok(cuCtxGetId(context, &mut ids[0]));
        ok(cuDevicePrimaryCtxReset(0));
        assert_eq!(cuCtxGetId(context, &mut 0).0, 709);
        start();
        ok(cuCtxGetId(context, &mut ids[1]));
        cuda_mock::fault(0, 719);
        ok(cuCtxGetId(context, &mut ids[2]));
        assert!(ids[0] != ids[1] && ids[1] == ids[2], "{ids:?}");
    });
}

#[test]
fn a_context_event_covers_the_earlier_work_of_every_stream() {
    isolated(|| unsafe {
        let ([first, second], event, memory, _) = resources();
        let earlier = cuda_mock::hold(first);
        ok(cuMemsetD8Async(memory, 1, 64, first));
        ok(cuCtxRecordEvent(null_mut(), event));
        let _later = cuda_mock::hold(first);
        assert_eq!(cuEventQuery(event).0, 600);
        ok(cuStreamWaitEvent(second, event, 0));
        ok(cuMemsetD8Async(memory, 2, 64, second));
        earlier.release();
        ok(cuEventQuery(event));
        assert_eq!(found(), []);
        let record = || assert_eq!(cuCtxRecordEvent(null_mut(), event).0, 900);
        assert_eq!(capture(second, CU_STREAM_CAPTURE_MODE_RELAXED, record), 901);
    });
}

#[test]
fn a_captured_event_is_invalid_once_its_capture_has_ended() {
    isolated(|| unsafe {
        let ([first, second], event, ..) = resources();
        let end = capture(first, CU_STREAM_CAPTURE_MODE_RELAXED, || {
            ok(cuEventRecord(event, first));
            assert_eq!(cuEventQuery(event).0, 907);
        });
        assert_eq!(end, 901);
        assert_eq!(cuEventQuery(event).0, 1);
        assert_eq!(cuEventSynchronize(event).0, 1);
        assert_eq!(cuStreamWaitEvent(second, event, 0).0, 1);
    });
}

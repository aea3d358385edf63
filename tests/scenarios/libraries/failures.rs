//! What a library's failure says of the device, and what it does to the runtime's latch.

use cuda_safe::{
    Class, DevicePtrMut, Result, Scalar, Stream, cublas, cusolver, cusparse, driver, first_fault,
    sys::{self, Library, cublas::*},
};
use cuda_tests::owned::{Kernels, Outcome, Rig};

use crate::{blas::Product, handles::ON_DEVICE, start};

const LAUNCH_FAILED: i32 = 719;

/// What cuBLAS says when it cannot queue work. Which one depends on the algorithm.
const VAGUE: [Option<i32>; 2] = [
    Some(CUBLAS_STATUS_EXECUTION_FAILED.0),
    Some(CUBLAS_STATUS_INTERNAL_ERROR.0),
];

/// Kills the device and returns the fault's code. The wait is raw, so the wrappers have not seen it.
pub fn trap(rig: &Rig, stream: &Stream) -> Result<i32> {
    let kernels = Box::leak(Box::new(Kernels::load(rig.device)?));
    kernels.run(stream, "die")?;
    let status = unsafe { sys::driver::cuStreamSynchronize(stream.as_raw()) };
    assert_eq!((status.0, first_fault()), (LAUNCH_FAILED, None));
    Ok(LAUNCH_FAILED)
}

/// Runs `work` with a neighbour's error in the latch, and checks that it is still there afterwards.
fn beside_a_stale_error<T>(work: impl FnOnce() -> T) -> T {
    assert_eq!(unsafe { sys::runtime::cudaSetDevice(-1) }.0, 101);
    let result = work();
    assert_eq!(unsafe { sys::runtime::cudaGetLastError() }.0, 101);
    result
}

pub fn a_bad_argument_is_recoverable_and_leaves_the_latch_alone(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let (blas, mut product) = (cublas::Handle::new()?, Product::new(&stream)?);
    let (one, nothing) = (Scalar::host(&1.0), DevicePtrMut::NULL);
    #[rustfmt::skip]
    let error = beside_a_stale_error(|| unsafe {
        cublas::sgemm(
            blas.as_raw(), CUBLAS_OP_N, CUBLAS_OP_N, -1, 1, 1,
            one, nothing.into(), 1, nothing.into(), 1, one, nothing, 1,
        )
    });
    let error = error.unwrap_err();
    assert_eq!(error.class(), Class::Recoverable);
    assert!(error.to_string().contains("CUBLAS_STATUS_INVALID_VALUE"));
    beside_a_stale_error(|| product.queue(&blas, &stream))?;
    product.check(&stream)
}

/// A ruined capture gives the same status as a dead device.
pub fn a_failed_launch_on_a_live_device_is_recoverable(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let (blas, mut product) = (cublas::Handle::new()?, Product::new(&stream)?);
    let mut lost = Product::new(&stream)?;
    lost.queue(&blas, &stream)?;
    stream.synchronize()?;
    let mode = sys::driver::CU_STREAM_CAPTURE_MODE_GLOBAL;
    unsafe { driver::stream_begin_capture(stream.as_raw(), mode) }?;
    unsafe { driver::stream_query(stream.as_raw()) }.unwrap_err();
    let error = beside_a_stale_error(|| lost.queue(&blas, &stream)).unwrap_err();
    unsafe { driver::stream_end_capture(stream.as_raw()) }.unwrap_err();

    assert!(VAGUE.contains(&error.code()), "{error}");
    assert_eq!(error.class(), Class::Recoverable);
    product.queue(&blas, &stream)?;
    product.check(&stream)
}

pub fn a_multiplication_after_a_trap_is_sticky_with_the_real_fault(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let (blas, mut product) = (cublas::Handle::new()?, Product::new(&stream)?);
    product.queue(&blas, &stream)?;
    product.check(&stream)?;
    let fault = trap(rig, &stream)?;

    let error = product.queue(&blas, &stream).unwrap_err();
    assert_eq!(error.entry_point(), Some("cublasSgemm"));
    assert!(VAGUE.contains(&error.code()), "{error}");
    assert_eq!((error.class(), error.fault()), (Class::Sticky, Some(fault)));
    // A helper thread may have met the fault first.
    assert_eq!(first_fault().and_then(|first| first.fault()), Some(fault));
    assert!(
        error.to_string().contains("CUDA_ERROR_LAUNCH_FAILED"),
        "{error}"
    );
    Ok(())
}

pub fn every_library_tells_of_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let fault = trap(rig, &stream)?;
    for (name, make) in ON_DEVICE {
        let error = beside_a_stale_error(make).expect_err(name);
        let found = (error.class(), error.fault());
        assert_eq!(found, (Class::Sticky, Some(fault)), "{name}: {error}");
    }
    Ok(())
}

/// Both libraries return success for these calls, whether or not the kernel was launched.
pub fn cusolver_and_cusparse_do_not_succeed_on_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let (solver, sparse) = (cusolver::Handle::new()?, cusparse::Handle::new()?);
    let (mut numbers, mut integers) = (stream.zeros::<f64>(1 << 20)?, stream.zeros::<i32>(64)?);
    stream.synchronize()?;
    let matrix = numbers.view_mut().device_ptr_mut();
    let indices = integers.view_mut().device_ptr_mut();
    let (scratch, status) = (matrix.wrapping_add(64), indices.wrapping_add(8));
    let base = sys::cusparse::CUSPARSE_INDEX_BASE_ZERO;
    let queue = || unsafe {
        let rows = indices.wrapping_add(16);
        [
            cusolver::dgetrf(solver.as_raw(), 8, 8, matrix, 8, scratch, indices, status),
            cusparse::xcoo2csr(
                sparse.as_raw(),
                rows.into(),
                4,
                4,
                rows.wrapping_add(8),
                base,
            ),
        ]
    };
    assert_eq!(queue(), [Ok(()), Ok(())]);
    // They hold a runtime of their own, so watching ours would only load it for nothing.
    assert!(sys::load::report(Library::Runtime).is_none());
    driver::ctx_synchronize()?;

    let fault = trap(rig, &stream)?;
    for error in beside_a_stale_error(queue).map(Result::unwrap_err) {
        assert_eq!(
            (error.class(), error.fault()),
            (Class::Sticky, Some(fault)),
            "{error}"
        );
    }
    Ok(())
}

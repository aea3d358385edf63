//! cuTENSOR.

use cuda_safe::{
    Library,
    cutensor::{self, OperationDescriptor, Plan, PlanPreference, TensorDescriptor},
    sys::{cutensor::*, runtime::CUDA_R_32F},
};
use cuda_tests::{
    owned::{Outcome, Rig},
    require,
};

use crate::{assert_close, random, start};

/// Computes `C[m, n] = A[m, h, k] B[k, n, h]`, where each tensor's first mode varies fastest.
#[rustfmt::skip]
pub fn cutensor_contracts_two_tensors(rig: &Rig) -> Outcome {
    const M: usize = 24;
    const N: usize = 20;
    const H: usize = 6;
    const K: usize = 10;
    require(Library::Cutensor);
    let (left, right) = (random(1, M * H * K), random(2, K * N * H));
    let expected = Vec::from_iter((0..M * N).map(|at| {
        let term = |inner: usize| f64::from(left[at % M + M * inner]) * f64::from(right[inner / H + K * (at / M + N * (inner % H))]);
        (0..H * K).map(term).sum()
    }));

    let (stream, _current) = start(rig)?;
    let handle = cutensor::Handle::new()?;
    let (handle, plain) = (handle.as_raw(), CUTENSOR_OP_IDENTITY);
    let describe = |extents: &[usize]| {
        let extents = Vec::from_iter(extents.iter().map(|it| *it as i64));
        unsafe { TensorDescriptor::new(handle, &extents, None, CUDA_R_32F, 16) }
    };
    let (a, b, c) = (describe(&[M, H, K])?, describe(&[K, N, H])?, describe(&[M, N])?);
    let [m, n, h, k] = [0, 1, 2, 3];
    let (of_a, of_b, of_c) = ([m, h, k], [k, n, h], [m, n]);
    let operation = unsafe {
        OperationDescriptor::contraction(
            handle, a.as_raw(), of_a.as_ptr(), plain, b.as_raw(), of_b.as_ptr(), plain,
            c.as_raw(), of_c.as_ptr(), plain, c.as_raw(), of_c.as_ptr(), cutensor::compute_desc_32f()?,
        )
    }?;
    let preference = unsafe { PlanPreference::new(handle, CUTENSOR_ALGO_DEFAULT, CUTENSOR_JIT_MODE_NONE) }?;
    let bytes = unsafe { cutensor::estimate_workspace_size(handle, operation.as_raw(), preference.as_raw(), CUTENSOR_WORKSPACE_DEFAULT) }?;
    let plan = unsafe { Plan::new(handle, operation.as_raw(), preference.as_raw(), bytes) }?;

    let (left, right, mut output) = (stream.upload(&left)?, stream.upload(&right)?, stream.zeros::<f32>(M * N)?);
    let mut workspace = stream.zeros::<u8>(bytes.max(256) as usize)?;
    let (a, b, c, room) = (left.view(), right.view(), output.view_mut(), workspace.view_mut());
    let (one, zero) = (1.0_f32, 0.0_f32);
    stream.submit(&[a.access(), b.access(), c.access(), room.access()], |raw| unsafe {
        let (one, zero, c) = ((&raw const one).cast(), (&raw const zero).cast(), c.device_ptr_mut().cast());
        let (a, b, room) = (a.device_ptr().cast(), b.device_ptr().cast(), room.device_ptr_mut().cast());
        cutensor::contract(handle, plan.as_raw(), one, a, b, zero, c.into(), c, room, bytes, raw)
    })?;
    assert_close(&stream.download(&output)?, &expected, 1e-4);
    Ok(())
}

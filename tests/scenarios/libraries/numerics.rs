//! cuRAND, cuFFT, cuSPARSE and cuSOLVER.

use std::f64::consts::TAU;

use cuda_safe::{
    Result, Scalar, Stream, cufft, curand, cusolver,
    cusparse::{self, ConstDenseVector, ConstSparseMatrix, DenseVector},
    sys::{cublas::CUBLAS_OP_N, cufft::*, curand::*, cusparse::*, runtime::CUDA_R_32F},
};
use cuda_tests::owned::{Outcome, Rig};

use crate::{assert_close, random, start};

/// The mean, the variance, and the third and fourth standardised moments.
fn moments(sample: &[f32]) -> [f64; 4] {
    let average = |term: &dyn Fn(f64) -> f64| {
        sample.iter().map(|&it| term(it.into())).sum::<f64>() / sample.len() as f64
    };
    let mean = average(&|it| it);
    let variance = average(&|it| (it - mean).powi(2));
    let standardised = |power| average(&|it| ((it - mean) / variance.sqrt()).powi(power));
    [mean, variance, standardised(3), standardised(4)]
}

pub fn curand_draws_numbers_with_the_right_moments(rig: &Rig) -> Outcome {
    const COUNT: usize = 1 << 20;
    let (stream, _current) = start(rig)?;
    let generator = curand::Generator::new(CURAND_RNG_PSEUDO_PHILOX4_32_10)?;
    let (mut uniform, mut normal) = (stream.zeros(COUNT)?, stream.zeros(COUNT)?);
    let (first, second) = (uniform.view_mut(), normal.view_mut());
    stream.submit(&[first.access(), second.access()], |raw| unsafe {
        let generator = generator.as_raw();
        curand::set_stream(generator, raw)?;
        curand::set_pseudo_random_generator_seed(generator, 7)?;
        curand::generate_uniform(generator, first.device_ptr_mut(), COUNT)?;
        curand::generate_normal(generator, second.device_ptr_mut(), COUNT, 3.0, 2.0)
    })?;
    // Each tolerance is about five standard errors of the least certain moment.
    let (uniform, normal) = (stream.download(&uniform)?, stream.download(&normal)?);
    assert_close(&moments(&uniform), &[0.5, 1.0 / 12.0, 0.0, 1.8], 0.008);
    assert_close(&moments(&normal), &[3.0, 4.0, 0.0, 3.0], 0.03);
    Ok(())
}

pub fn cufft_transforms_there_and_back(rig: &Rig) -> Outcome {
    const LENGTH: usize = 360;
    let (stream, _current) = start(rig)?;
    let signal = random(4, 2 * LENGTH);
    let bin = |frequency: usize| {
        let mut sum = [0.0; 2];
        for (time, sample) in signal.chunks(2).enumerate() {
            let (real, imaginary) = (f64::from(sample[0]), f64::from(sample[1]));
            let (sine, cosine) = (-TAU * (frequency * time) as f64 / LENGTH as f64).sin_cos();
            sum[0] += real * cosine - imaginary * sine;
            sum[1] += real * sine + imaginary * cosine;
        }
        sum
    };

    let plan = cufft::Plan::new_1d(LENGTH as i32, CUFFT_C2C, 1)?;
    let mut data = stream.upload(&signal)?;
    let mut transform = |direction| {
        let view = data.view_mut();
        stream.submit(&[view.access()], |raw| unsafe {
            let data = view.device_ptr_mut().cast();
            cufft::set_stream(plan.as_raw(), raw)?;
            cufft::exec_c2c(plan.as_raw(), data, data, direction)
        })?;
        stream.download(&data)
    };
    let spectrum = Vec::from_iter((0..LENGTH).flat_map(bin));
    assert_close(&transform(CUFFT_FORWARD)?, &spectrum, 1e-3);
    let scaled = Vec::from_iter(signal.iter().map(|&it| f64::from(it) * LENGTH as f64));
    assert_close(&transform(CUFFT_INVERSE)?, &scaled, 1e-2);
    Ok(())
}

pub fn cufft_plans_inside_a_capture(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let (mut data, mut kept) = (stream.upload(&[1.0_f32; 128])?, None);
    let graph = cuda_safe::Graph::capture(rig.device, |captured| {
        let plan = kept.insert(cufft::Plan::new_1d(64, CUFFT_C2C, 1)?);
        let view = data.view_mut();
        captured.submit(&[view.access()], |raw| unsafe {
            let data = view.device_ptr_mut().cast();
            cufft::set_stream(plan.as_raw(), raw)?;
            cufft::exec_c2c(plan.as_raw(), data, data, CUFFT_FORWARD)
        })
    })?;
    graph.launch(&stream)?;
    assert_close(&stream.download(&data)?[..4], &[64.0, 64.0, 0.0, 0.0], 1e-3);
    Ok(())
}

#[rustfmt::skip]
pub fn cusparse_multiplies_a_matrix_and_a_vector(rig: &Rig) -> Outcome {
    const ROWS: usize = 70;
    const COLUMNS: usize = 50;
    let (stream, _current) = start(rig)?;
    let sparse = cusparse::Handle::new()?;
    let (dense, vector) = (random(5, ROWS * COLUMNS), random(6, COLUMNS));
    let (mut offsets, mut indices, mut values, mut expected) = (vec![0], vec![], vec![], vec![]);
    for row in dense.chunks(COLUMNS) {
        let mut sum = 0.0;
        for (column, &value) in row.iter().enumerate().filter(|(_, it)| it.abs() > 0.9) {
            indices.push(column as i32);
            values.push(value);
            sum += f64::from(value) * f64::from(vector[column]);
        }
        offsets.push(values.len() as i32);
        expected.push(2.0 * sum);
    }

    let (offsets, indices) = (stream.upload(&offsets)?, stream.upload(&indices)?);
    let (values, vector) = (stream.upload(&values)?, stream.upload(&vector)?);
    let mut result = stream.zeros::<f32>(ROWS)?;
    let (offsets, indices, values) = (offsets.view(), indices.view(), values.view());
    let (input, output) = (vector.view(), result.view_mut());
    let (matrix, x, y) = unsafe {(
        ConstSparseMatrix::csr(
            ROWS as i64, COLUMNS as i64, values.len() as i64,
            offsets.device_ptr().cast(), indices.device_ptr().cast(), values.device_ptr().cast(),
            CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F,
        )?,
        ConstDenseVector::new(COLUMNS as i64, input.device_ptr().cast(), CUDA_R_32F)?,
        DenseVector::new(ROWS as i64, output.device_ptr_mut().cast(), CUDA_R_32F)?,
    )};
    let (handle, matrix, x, y) = (sparse.as_raw(), matrix.as_raw(), x.as_raw(), y.as_raw());
    let (alpha, beta) = (Scalar::host(&2.0_f32).untyped(), Scalar::host(&0.0_f32).untyped());
    let (plain, method) = (CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_SPMV_ALG_DEFAULT);
    let mut scratch = stream.zeros::<u8>(unsafe {
        cusparse::spmv_buffer_size(handle, plain, alpha, matrix, x, beta, y, CUDA_R_32F, method)
    }?)?;
    let scratch = scratch.view_mut();
    let accesses = [
        offsets.access(), indices.access(), values.access(), input.access(), output.access(), scratch.access(),
    ];
    stream.submit(&accesses, |raw| unsafe {
        let scratch = scratch.device_ptr_mut().cast();
        cusparse::set_stream(handle, raw)?;
        cusparse::spmv(handle, plain, alpha, matrix, x, beta, y, CUDA_R_32F, method, scratch)
    })?;
    assert_close(&stream.download(&result)?, &expected, 1e-5);
    Ok(())
}

const ORDER: i32 = 64;

/// Returns the solution, and the statuses that factorising and solving left on the device.
#[rustfmt::skip]
fn solve(solver: &cusolver::Handle, stream: &Stream, matrix: &[f64], right: &[f64]) -> Result<(Vec<f64>, Vec<i32>)> {
    let (mut matrix, mut right) = (stream.upload(matrix)?, stream.upload(right)?);
    let (mut pivots, mut statuses) = (stream.zeros(ORDER as usize)?, stream.upload(&[-9, -9])?);
    let (a, b, pivots, status) = (matrix.view_mut(), right.view_mut(), pivots.view_mut(), statuses.view_mut());
    let handle = solver.as_raw();
    let size = unsafe { cusolver::dgetrf_buffer_size(handle, ORDER, ORDER, a.view().device_ptr(), ORDER) }?;
    let mut scratch = stream.zeros(size as usize)?;
    let scratch = scratch.view_mut();
    let accesses = [a.access(), b.access(), pivots.access(), status.access(), scratch.access()];
    stream.submit(&accesses, |raw| unsafe {
        let (a, pivots, status) = (a.device_ptr_mut(), pivots.device_ptr_mut(), status.device_ptr_mut());
        cusolver::set_stream(handle, raw)?;
        cusolver::dgetrf(handle, ORDER, ORDER, a, ORDER, scratch.device_ptr_mut(), pivots, status)?;
        cusolver::dgetrs(
            handle, CUBLAS_OP_N, ORDER, 1, a.into(), ORDER, pivots.into(),
            b.device_ptr_mut(), ORDER, status.wrapping_add(1),
        )
    })?;
    Ok((stream.download(&right)?, stream.download(&statuses)?))
}

pub fn cusolver_solves_by_lu(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let order = ORDER as usize;
    let wide = |seed, count| Vec::from_iter(random(seed, count).into_iter().map(f64::from));
    let (matrix, expected) = (wide(7, order * order), wide(8, order));
    let row = |row| {
        (0..order)
            .map(|k| matrix[k * order + row] * expected[k])
            .sum()
    };
    let right = Vec::from_iter((0..order).map(row));

    let solver = cusolver::Handle::new()?;
    let (solution, statuses) = solve(&solver, &stream, &matrix, &right)?;
    assert_eq!(statuses, [0, 0]);
    assert_close(&solution, &expected, 1e-9);
    // A singular matrix is no error of the call: the status on the device names the zero pivot.
    let (_, statuses) = solve(&solver, &stream, &vec![0.0; order * order], &right)?;
    assert_eq!(statuses[0], 1);
    Ok(())
}

//! cuSOLVERMg.
#![allow(deprecated, reason = "NVIDIA has deprecated the whole library")]

use std::ffi::c_void;

use cuda_safe::{
    Library,
    cusolvermg::{self as mg, Grid, MatrixDescriptor},
    sys::{cublas::CUBLAS_OP_N, cusolvermg::CUDALIBMG_GRID_MAPPING_COL_MAJOR, runtime::CUDA_R_64F},
};
use cuda_tests::{
    owned::{Outcome, Rig},
    require,
};

use crate::{assert_close, random, start};

#[rustfmt::skip]
pub fn cusolvermg_solves_by_lu_on_one_device(rig: &Rig) -> Outcome {
    const SIDE: usize = 96;
    const TILE: usize = 32;
    require(Library::Cusolvermg);
    let widened = |numbers: Vec<f32>| Vec::from_iter(numbers.into_iter().map(f64::from));
    let (mut matrix, solution) = (widened(random(1, SIDE * SIDE)), widened(random(2, SIDE)));
    // Each column's large element lies off the diagonal, so the solver has to pivot.
    (0..SIDE).for_each(|column| matrix[column * SIDE + (column + 1) % SIDE] += SIDE as f64);
    let row = |row: usize| (0..SIDE).map(|column| matrix[column * SIDE + row] * solution[column]).sum();
    let mut right: Vec<f64> = (0..SIDE).map(row).collect();
    // A device holds whole tiles of columns.
    right.resize(SIDE * TILE, 0.0);

    let (stream, _current) = start(rig)?;
    let (handle, devices) = (mg::Handle::new()?, [rig.device.as_raw()]);
    let (handle, side, double) = (handle.as_raw(), SIDE as i32, CUDA_R_64F);
    unsafe { mg::device_select(handle, &devices) }?;
    let grid = unsafe { Grid::new(1, &devices, CUDALIBMG_GRID_MAPPING_COL_MAJOR) }?;
    let describe = |columns| unsafe { MatrixDescriptor::new(side.into(), columns, side.into(), TILE as i64, double, grid.as_raw()) };
    let (square, column) = (describe(side.into())?, describe(1)?);
    let (square, column) = (square.as_raw(), column.as_raw());

    let (mut matrix, mut right, mut pivots) = (stream.upload(&matrix)?, stream.upload(&right)?, stream.zeros::<i32>(SIDE)?);
    let mut a: *mut c_void = matrix.view_mut().device_ptr_mut().cast().as_raw();
    let mut b: *mut c_void = right.view_mut().device_ptr_mut().cast().as_raw();
    let mut order = pivots.view_mut().device_ptr_mut().as_raw();
    let length = unsafe {
        let factoring = mg::getrf_buffer_size(handle, side, side, &mut a, 1, 1, square, &mut order, double)?;
        factoring.max(mg::getrs_buffer_size(handle, CUBLAS_OP_N, side, 1, &mut a, 1, 1, square, &mut order, &mut b, 1, 1, column, double)?)
    };
    let mut workspace = stream.zeros::<f64>(length as usize)?;
    let mut room: *mut c_void = workspace.view_mut().device_ptr_mut().cast().as_raw();

    // The solvers take no stream, so only waits order them with the buffers' other work.
    rig.device.synchronize()?;
    let factored = unsafe { mg::getrf(handle, side, side, &mut a, 1, 1, square, &mut order, double, &mut room, length) };
    rig.device.synchronize()?;
    assert_eq!(factored?, 0);
    let solved = unsafe { mg::getrs(handle, CUBLAS_OP_N, side, 1, &mut a, 1, 1, square, &mut order, &mut b, 1, 1, column, double, &mut room, length) };
    rig.device.synchronize()?;
    assert_eq!(solved?, 0);
    assert_close(&stream.download(&right)?[..SIDE], &solution, 1e-10);
    Ok(())
}

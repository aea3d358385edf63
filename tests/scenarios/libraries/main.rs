//! NVIDIA's libraries on our buffers and streams, against results from the CPU.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each handle and buffer is made beside its use"
)]

mod blas;
mod contraction;
mod dead_device;
mod failures;
mod handles;
mod images;
mod management;
mod multi_gpu;
mod neural;
mod numerics;
mod postponed;
mod sparsity;
mod storage;
mod tracing;

use cuda_safe::{Result, Stream, owned::DeviceGuard};
use cuda_tests::{
    owned::{Rig, unsanitized},
    owned_scenarios, scenarios,
};
use half::f16;

/// A stream, with its device current so that handles are created there.
fn start(rig: &Rig) -> Result<(Stream, DeviceGuard)> {
    Ok((rig.stream()?, rig.device.make_current()?))
}

/// Numbers between -1 and 1.
fn random(seed: u64, count: usize) -> Vec<f32> {
    let mut source = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| source.f32() * 2.0 - 1.0).collect()
}

fn random_halves(seed: u64, count: usize) -> Vec<f16> {
    random(seed, count).into_iter().map(f16::from_f32).collect()
}

#[track_caller]
fn assert_close<T: Copy + Into<f64>>(found: &[T], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        let found: f64 = found.into();
        let is_close = (found - expected).abs() <= tolerance;
        assert!(is_close, "element {index} is {found}, not {expected}");
    }
}

fn main() -> std::process::ExitCode {
    use self::{
        blas::*, contraction::*, dead_device::*, failures::*, handles::*, images::*, management::*,
        multi_gpu::*, neural::*, numerics::*, sparsity::*, storage::*, tracing::*,
    };

    let mut all = owned_scenarios![gpu checked:
        cublas_multiplies_matrices,
        cublaslt_multiplies_matrices,
        cublaslt_takes_descriptors_of_the_newest_size,
        scalars_follow_the_pointer_mode,
        a_multiplication_replays_in_a_graph,
        curand_draws_numbers_with_the_right_moments,
        cufft_transforms_there_and_back,
        cufft_plans_inside_a_capture,
        cusparse_multiplies_a_matrix_and_a_vector,
        cusolver_solves_by_lu,
        cusolvermg_solves_by_lu_on_one_device,
        cutensor_contracts_two_tensors,
        cudnn_convolves,
        cudnn_attends_through_its_graph_api,
        cusparselt_multiplies_by_a_structured_matrix,
        nvjpeg_encodes_and_decodes,
        cufile_reads_into_a_buffer_or_says_why_not,
        nvvm_compiles_a_kernel_that_runs,
        nccl_reduces_over_one_rank,
        nccl_takes_the_newest_configuration,
        nvml_names_the_device_as_the_driver_does,
        nvml_counts_the_gpus_that_it_lists,
        nvml_takes_a_metrics_request_of_the_newest_size,
        the_profiler_starts_and_stops,
        dropping_handles_leaves_a_capture_intact,
        handles_that_do_not_synchronize_spare_other_codes_captures,
        a_bad_argument_is_recoverable_and_leaves_the_latch_alone,
    ];
    all.extend(unsanitized(owned_scenarios![gpu unchecked:
        cupti_sees_a_kernel_and_a_range,
        a_failed_launch_on_a_live_device_is_recoverable,
        a_multiplication_after_a_trap_is_sticky_with_the_real_fault,
        cusolver_and_cusparse_do_not_succeed_on_a_dead_device,
        every_library_tells_of_a_dead_device,
        cudnn_tells_of_a_dead_device,
        nvjpeg_tells_of_a_dead_device,
        cusparselt_tells_of_a_dead_device,
        dropping_handles_after_a_fault_reports_only_the_fault,
    ]));
    all.extend(scenarios![host:
        postponed::a_synchronizing_destroy_waits_for_the_last_capture,
        postponed::only_calls_that_always_ruin_a_capture_are_refused_inside_one,
    ]);
    cuda_tests::run(&all)
}

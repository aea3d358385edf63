//! The safe methods of typed handles, and typed attributes.
//!
//! On a GPU nothing here sets anything of the driver's or NVML's. Setters meet only fakes and the
//! mock, apart from those of objects that a scenario makes for itself, such as descriptors.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each handle and buffer is made beside its use"
)]

mod attributes;
mod case;
mod fakes;
#[rustfmt::skip]
#[allow(deprecated, unused, clippy::all, reason = "one form of code serves every case")]
mod generated;
mod objects;
mod reads;
mod results;
mod subjects;

use cuda_tests::scenarios;

fn main() -> std::process::ExitCode {
    cuda_tests::run(&scenarios![
        gpu:
            reads::nvml_methods_take_any_values_and_stay_in_their_buffers,
            reads::getters_take_any_values_and_stay_in_their_buffers,
            reads::getters_do_not_wait_for_a_busy_device,
            reads::getters_ruin_no_capture,
            attributes::the_driver_writes_the_sizes_in_the_table,
            attributes::the_runtime_writes_the_sizes_in_the_table,
            attributes::cublaslt_takes_the_sizes_in_the_table,
            attributes::cusparse_takes_the_sizes_in_the_table,
            objects::a_cupti_subscriber_takes_any_values_in_any_order,
            results::nvml_agrees_with_the_driver,
            results::getters_tell_what_the_owners_were_made_with,
            results::attributes_describe_the_memory,
            results::buffers_hold_vectors_and_tensor_maps;
        mock:
            attributes::a_pool_keeps_what_is_set;
        host:
            reads::no_function_that_changes_anything_is_swept,
            objects::cudnn_descriptors_take_any_values_in_any_order,
            objects::an_nvvm_program_stays_in_its_buffers,
            attributes::the_canary_finds_a_wrong_size,
            fakes::every_setter_passes_its_values_on,
            fakes::typed_setters_pass_the_bytes_that_c_takes,
            fakes::nvml_is_started_once_and_never_stopped,
            fakes::a_list_that_grows_is_asked_for_again,
    ])
}

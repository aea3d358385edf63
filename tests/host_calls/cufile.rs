//! cuFile's real library, whose statuses are structs of two codes.

use cuda_safe::{Class, Device, Library, cufile, sys::cufile::*};

use crate::{in_child, open};

#[test]
fn a_setting_comes_back_and_an_unknown_one_is_refused() {
    in_child(&[], || {
        if !open(Library::Cufile, "13.5") {
            return;
        }
        assert_eq!(cufile::get_version(), Ok(1200));
        let threads = CUFILE_PARAM_EXECUTION_MAX_IO_THREADS;
        unsafe { cufile::set_parameter_size_t(threads, 3) }.unwrap();
        assert_eq!(unsafe { cufile::get_parameter_size_t(threads) }, Ok(3));

        let unknown = CUFileSizeTConfigParameter_t(9999);
        let error = unsafe { cufile::get_parameter_size_t(unknown) }.unwrap_err();
        assert_eq!(error.code(), Some(CU_FILE_INVALID_VALUE.0));
        assert_eq!(error.class(), Class::Recoverable);
    });
}

/// Later releases start without a GPU, for transfers to the host.
#[test]
fn the_oldest_release_does_not_start_without_a_gpu() {
    in_child(&[("CUDA_VISIBLE_DEVICES", "".as_ref())], || {
        if !open(Library::Cufile, "13.0") {
            return;
        }
        assert!(Device::new(0).is_err());
        let error = cufile::driver_open().unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains("cuFileDriverOpen failed with CU_FILE_"),
            "{message}"
        );
        assert_eq!(error.class(), Class::Unavailable, "{message}");
    });
}

#[test]
fn a_release_that_would_hang_without_the_kernels_modules_is_not_started() {
    in_child(&[], || {
        if std::path::Path::new("/proc/modules").exists() {
            return eprintln!("skipped: this kernel lists its modules");
        } else if !open(Library::Cufile, "13.5") {
            return;
        }
        // SAFETY: it ends this child if the call hangs.
        unsafe { libc::alarm(20) };
        let message = cufile::driver_open().unwrap_err().to_string();
        assert!(message.contains("/proc/modules"), "{message}");
    });
}

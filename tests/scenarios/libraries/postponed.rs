//! When a handle whose destruction waits for the device is destroyed, with a stand-in for cuBLAS,
//! and what becomes of such calls inside a capture.

use std::{
    ffi::{CStr, c_void},
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use cuda_safe::{
    Device, Graph, Kind, Library, Stream, cublas, cufft, curand, driver, runtime,
    sys::{self, Resolution},
};
use cuda_tests::owned::reports;

static DESTROYED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn create(handle: &mut usize) -> i32 {
    *handle = 0x1000;
    0
}

extern "C" fn destroy(handle: usize) -> i32 {
    assert_eq!(handle, 0x1000);
    DESTROYED.fetch_add(1, SeqCst);
    unsafe { sys::driver::cuCtxSynchronize() }.0
}

extern "C" fn estimate(_length: i32, _kind: i32, _batch: i32, size: &mut usize) -> i32 {
    *size = 512;
    0
}

fn resolve(library: Library, name: &CStr) -> Resolution {
    let function = match name.to_bytes() {
        b"cublasCreate_v2" => create as *mut c_void,
        b"cublasDestroy_v2" => destroy as _,
        b"cufftEstimate1d" => estimate as _,
        _ => return cuda_mock::resolve(library, name),
    };
    Resolution::Found(NonNull::new(function).unwrap())
}

pub fn only_calls_that_always_ruin_a_capture_are_refused_inside_one() {
    unsafe { sys::set_resolver(resolve) }.unwrap();
    let device = Device::new(0).unwrap();
    let _current = device.make_current().unwrap();
    let record = |_: &Stream| {
        let (results, calls) = cuda_mock::record(|| {
            [
                runtime::device_synchronize(),
                driver::ctx_synchronize(),
                unsafe { driver::ctx_synchronize_v2(std::ptr::null_mut()) },
                unsafe { curand::generate_seeds(std::ptr::null_mut()) },
            ]
        });
        let kinds = results.map(|result| result.unwrap_err().kind());
        assert_eq!((kinds, calls), ([Kind::Capturing; 4], vec![]));
        assert_eq!(cufft::estimate_1d(64, sys::cufft::CUFFT_C2C, 1)?, 512);
        runtime::device_set_limit(sys::runtime::cudaLimitStackSize, 2048)?;
        driver::ctx_set_limit(sys::driver::CU_LIMIT_STACK_SIZE, 4096)
    };
    Graph::capture(device, record).unwrap();
    runtime::device_synchronize().unwrap();
}

pub fn a_synchronizing_destroy_waits_for_the_last_capture() {
    unsafe { sys::set_resolver(resolve) }.unwrap();
    reports::collect();
    let device = Device::new(0).unwrap();
    let _current = device.make_current().unwrap();
    let new = || cublas::Handle::new().unwrap();
    drop(new());
    assert_eq!(DESTROYED.swap(0, SeqCst), 1);

    let outer = |_: &Stream| {
        Graph::capture(device, |_| new().destroy())?;
        drop(new());
        assert_eq!(DESTROYED.load(SeqCst), 0);
        Ok(())
    };
    Graph::capture(device, outer).unwrap();
    assert_eq!(DESTROYED.swap(0, SeqCst), 2);

    let failing = |_: &Stream| {
        drop(new());
        driver::device_get(-1).map(drop)
    };
    Graph::capture(device, failing).unwrap_err();
    assert_eq!((DESTROYED.load(SeqCst), reports::take()), (1, vec![]));
}

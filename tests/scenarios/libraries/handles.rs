//! Dropping the generated handles at the worst moments.

use std::{any::Any, thread};

use cuda_safe::{
    DevicePtrMut, Graph, Result, cublas, cublaslt, cufft, curand, cusolver, cusparse, driver,
    sys::{
        cublas::CUBLAS_COMPUTE_32F, cufft::CUFFT_C2C, curand::CURAND_RNG_PSEUDO_DEFAULT,
        driver::CU_STREAM_CAPTURE_MODE_GLOBAL, runtime::CUDA_R_32F,
    },
};
use cuda_tests::owned::{Outcome, Rig, reports};

use crate::{failures::trap, management::lone_rank, start};

type Handle = Box<dyn Any + Send>;

macro_rules! makers {
    ($($make:expr),* $(,)?) => { &[$((stringify!($make), || Ok(Box::new($make?)))),*] };
}

/// How to make one handle, with the text of that call.
pub type Maker = (&'static str, fn() -> Result<Handle>);

/// The handles that hold something on the device, so that making one fails on a dead device.
pub const ON_DEVICE: &[Maker] = makers![
    cublas::Handle::new(),
    cublaslt::Handle::new(),
    cufft::Plan::new_1d(100_003, CUFFT_C2C, 1),
    seeded_generator(),
    curand::DiscreteDistribution::poisson(4.0),
    cusolver::Handle::new(),
    cusparse::Handle::new(),
    lone_rank(),
];

const OTHERS: &[Maker] = makers![
    spanning_devices(),
    cublaslt::MatrixLayout::new(CUDA_R_32F, 4, 4, 4),
    cublaslt::MatmulDescriptor::new(CUBLAS_COMPUTE_32F, CUDA_R_32F),
    cublaslt::MatmulPreference::new(),
    cublaslt::MatrixTransformDescriptor::new(CUDA_R_32F),
    curand::Generator::on_host(CURAND_RNG_PSEUDO_DEFAULT),
    cusolver::Params::new(),
    cusolver::SyevjInfo::new(),
    cusolver::GesvdjInfo::new(),
    cusolver::RefinementParams::new(),
    cusolver::RefinementInfos::new(),
    cusparse::MatrixDescriptor::new(),
    cusparse::SpsvDescriptor::new(),
    cusparse::SpsmDescriptor::new(),
    cusparse::SpgemmDescriptor::new(),
    unsafe { cusparse::DenseVector::new(0, DevicePtrMut::NULL, CUDA_R_32F) },
];

fn seeded_generator() -> Result<curand::Generator> {
    let generator = curand::Generator::new(CURAND_RNG_PSEUDO_DEFAULT)?;
    unsafe { curand::generate_seeds(generator.as_raw()) }.map(|()| generator)
}

fn spanning_devices() -> Result<cublas::XtHandle> {
    let handle = cublas::XtHandle::new()?;
    unsafe { cublas::xt_device_select(handle.as_raw(), &[0]) }.map(|()| handle)
}

pub fn dropping_handles_leaves_a_capture_intact(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    for (name, make) in ON_DEVICE.iter().chain(OTHERS) {
        let mut buffer = stream.zeros::<u32>(1)?;
        let (here, elsewhere) = (make().expect(name), make().expect(name));
        let graph = Graph::capture(rig.device, |stream| {
            drop(here);
            thread::spawn(move || drop(elsewhere)).join().unwrap();
            stream.fill(&mut buffer, 7)
        });
        graph.expect(name).launch(&stream)?;
        assert_eq!(stream.download(&buffer)?, [7], "{name}");
        assert_eq!(reports::take(), [], "{name}");
    }
    Ok(())
}

pub fn handles_that_do_not_synchronize_spare_other_codes_captures(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    for (name, make) in ON_DEVICE.iter().chain(OTHERS) {
        let handle = make().expect(name);
        if handle.is::<cublas::Handle>()
            || handle.is::<cublas::XtHandle>()
            || handle.is::<cublaslt::Handle>()
            || handle.is::<cusolver::Handle>()
        {
            continue;
        }
        unsafe {
            driver::stream_begin_capture(stream.as_raw(), CU_STREAM_CAPTURE_MODE_GLOBAL)?;
            drop(handle);
            driver::graph_destroy(driver::stream_end_capture(stream.as_raw()).expect(name))?;
        }
    }
    Ok(())
}

pub fn dropping_handles_after_a_fault_reports_only_the_fault(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let makers = ON_DEVICE.iter().chain(OTHERS);
    let handles = Vec::from_iter(makers.map(|(name, make)| (name, make().expect(name))));
    let fault = trap(rig, &stream)?;
    for (name, handle) in handles {
        reports::take();
        drop(handle);
        // This releases the handles that wait for an idle device, and fails with the fault itself.
        let _ = rig.device.trim();
        let mut faults = Vec::from_iter(reports::take().iter().map(cuda_safe::Error::fault));
        faults.dedup();
        assert_eq!(faults, [Some(fault)], "{name}");
    }
    Ok(())
}

//! NCCL, NVML and the profiler's switches.

use std::{ffi::CString, thread::sleep, time::Duration};

use cuda_safe::{
    Result, Stream, driver_profiler,
    nccl::{self, Communicator},
    nvml, runtime_profiler,
    sys::{nccl::*, nvml::*},
};
use cuda_tests::{
    eventually,
    owned::{Outcome, Rig},
    skip,
};

use crate::{random, start};

pub fn lone_rank() -> Result<Communicator> {
    unsafe { Communicator::new(1, nccl::get_unique_id()?, 0) }
}

#[rustfmt::skip]
fn reduce(communicator: &Communicator, stream: &Stream) -> Outcome {
    let numbers = random(9, 1000);
    let (input, mut sum) = (stream.upload(&numbers)?, stream.zeros::<f32>(1000)?);
    let (from, to) = (input.view(), sum.view_mut());
    let is_queued = stream.submit(&[from.access(), to.access()], |raw| unsafe {
        let (from, to) = (from.device_ptr().cast(), to.device_ptr_mut().cast());
        let is_queued = nccl::all_reduce(from, to, 1000, ncclFloat32, ncclSum, communicator.as_raw(), raw)?;
        Ok(is_queued || has_settled(communicator))
    })?;
    assert!(is_queued);
    assert_eq!(stream.download(&sum)?, numbers);
    Ok(())
}

fn has_settled(communicator: &Communicator) -> bool {
    let status = || unsafe { nccl::comm_get_async_error(communicator.as_raw()) }.unwrap();
    eventually("NCCL is ready", || status() != ncclInProgress);
    status() == ncclSuccess
}

pub fn nccl_reduces_over_one_rank(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    reduce(&lone_rank()?, &stream)
}

/// The struct has grown with most releases, and an older library must read the part that it knows.
pub fn nccl_takes_the_newest_configuration(rig: &Rig) -> Outcome {
    let (stream, _current) = start(rig)?;
    let join = |config: ncclConfig_t| unsafe {
        let mut raw = std::ptr::null_mut();
        nccl::comm_init_rank_config(&mut raw, 1, nccl::get_unique_id()?, 0, Some(&config))?;
        Result::<_>::Ok(Communicator::from_raw(raw))
    };
    let with_blocking = |blocking| ncclConfig_t {
        blocking,
        ..NCCL_CONFIG_INITIALIZER
    };
    for refused in [ncclConfig_t::default(), with_blocking(2)] {
        assert_eq!(
            join(refused).unwrap_err().code(),
            Some(ncclInvalidArgument.0)
        );
    }
    for config in [NCCL_CONFIG_INITIALIZER, with_blocking(0)] {
        let communicator = join(config)?;
        assert!(has_settled(&communicator));
        reduce(&communicator, &stream)?;
    }
    Ok(())
}

/// NVML numbers devices in its own way, so this finds it by its UUID.
fn in_nvml(rig: &Rig) -> Result<nvmlDevice_t> {
    let mut name = "GPU".to_owned();
    for (index, byte) in rig.device.uuid()?.into_iter().enumerate() {
        let dash = if [0, 4, 6, 8, 10].contains(&index) {
            "-"
        } else {
            ""
        };
        name += &format!("{dash}{byte:02x}");
    }
    nvml::init()?;
    nvml::device_get_handle_by_uuid(&CString::new(name).unwrap())
}

pub fn nvml_names_the_device_as_the_driver_does(rig: &Rig) -> Outcome {
    let early = nvml::device_get_count().unwrap_err();
    assert_eq!(early.code(), Some(NVML_ERROR_UNINITIALIZED.0));
    let mut buffer = [0; NVML_DEVICE_NAME_V2_BUFFER_SIZE as usize];
    let name = unsafe { nvml::device_get_name(in_nvml(rig)?, &mut buffer) }?;
    assert_eq!(name.to_str()?, rig.device.name()?);
    Ok(unsafe { nvml::shutdown() }?)
}

/// NVML leaves the count as it is when there is room to spare.
pub fn nvml_counts_the_gpus_that_it_lists(_: &Rig) -> Outcome {
    nvml::init()?;
    let mut devices = [std::ptr::null_mut(); 100];
    let listed = nvml::system_get_topology_gpu_set(0, &mut devices)?;
    assert_eq!(listed, nvml::system_get_topology_gpu_set(0, &mut [])?);
    assert_eq!(listed, devices.iter().filter(|it| !it.is_null()).count());
    Ok(())
}

/// Its array has grown since CUDA 13.0 while its version has stayed the same.
pub fn nvml_takes_a_metrics_request_of_the_newest_size(rig: &Rig) -> Outcome {
    let device = in_nvml(rig)?;
    let sample = || {
        let sample = nvml::gpm_sample_alloc().unwrap();
        if let Err(error) = unsafe { nvml::gpm_sample_get(device, sample) } {
            skip(&format!("this GPU gives no samples: {error}"));
        }
        sleep(Duration::from_millis(150));
        sample
    };
    let mut request = nvmlGpmMetricsGet_t {
        numMetrics: 1,
        sample1: sample(),
        sample2: sample(),
        ..Default::default()
    };
    for metric in &mut request.metrics {
        (metric.metricId, metric.value) = (NVML_GPM_METRIC_SM_UTIL.0 as u32, -1.0);
    }
    unsafe { nvml::gpm_metrics_get(&mut request) }?;
    assert!((0.0..=100.0).contains(&request.metrics[0].value));
    assert_eq!(request.metrics[1].value, -1.0);

    // A library that knows fewer must fill them all or refuse, and not stop short in silence.
    request.numMetrics = request.metrics.len() as u32;
    match unsafe { nvml::gpm_metrics_get(&mut request) } {
        Ok(()) => assert!(request.metrics.iter().all(|metric| metric.value >= 0.0)),
        Err(error) => assert_eq!(error.code(), Some(NVML_ERROR_INVALID_ARGUMENT.0)),
    }
    Ok(())
}

pub fn the_profiler_starts_and_stops(rig: &Rig) -> Outcome {
    // The driver's switch is a context's, so this shows that the call reaches the driver.
    let early = driver_profiler::profiler_start().unwrap_err();
    assert_eq!(early.code(), Some(201));
    let _current = rig.device.make_current()?;
    driver_profiler::profiler_start()?;
    driver_profiler::profiler_stop()?;
    runtime_profiler::profiler_start()?;
    Ok(runtime_profiler::profiler_stop()?)
}

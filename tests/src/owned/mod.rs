//! What the owned layer's scenarios share: a rig, kernels, and the checks that end each of them.

pub mod awaiting;
mod busy;
mod capture;
pub mod footprint;
#[cfg(unix)]
mod fork;
mod kernels;
pub mod neighbour;
pub mod on_drop;
pub mod operations;
pub mod random;
pub mod reports;
pub mod reusing;
pub mod serving;
pub mod sharing;

use cuda_mock::{Resource, ResourceKind};
use cuda_safe::{Device, Error, Kind, Result, Stream, driver, owned::Pool, sys::driver as sys};

pub use awaiting::drained;
pub use busy::Busy;
pub use capture::foreign_capture;
#[cfg(unix)]
pub use fork::in_child;
pub use kernels::{Kernels, PTX};

use crate::{Scenario, on_mock};

/// What a scenario of the owned layer returns.
pub type Outcome = std::result::Result<(), Box<dyn std::error::Error>>;

/// A recoverable code that the library gives no meaning to, for injected failures.
pub const INJECTED: i32 = sys::CUDA_ERROR_NOT_SUPPORTED.0;

/// The devices that a scenario works with.
#[derive(Clone, Copy)]
pub struct Rig {
    /// The first device.
    pub device: Device,
    /// The second device, or the first again on a machine with one.
    pub other: Device,
}

impl Rig {
    /// Finds the devices, and starts to collect what goes to the error hook.
    pub fn new() -> Result<Self> {
        reports::collect();
        if on_mock() {
            kernels::teach_the_mock();
        }
        Ok(Self {
            device: Device::new(0)?,
            other: Device::new(1.min(Device::count()? - 1))?,
        })
    }

    /// A new stream on the first device.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self.device)
    }

    /// Makes a raw call as a good neighbour would, so that it ruins no capture.
    pub fn relaxed<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        let relaxed = driver::thread_exchange_stream_capture_mode(&mut mode);
        let result = call();
        let restored =
            relaxed.and_then(|()| driver::thread_exchange_stream_capture_mode(&mut mode));
        restored.unwrap_or_else(cuda_safe::report);
        result
    }

    /// Lets all work finish, and has everything that was dropped or kept for reuse freed.
    ///
    /// # Panics
    /// If that fails.
    pub fn settle(&self) {
        // One device's work may use the other's memory.
        for step in [Device::synchronize, Device::trim] {
            step(self.device)
                .and(step(self.other))
                .expect("the device is alive");
        }
    }
}

/// A pool as other code would make it, which the caller must destroy.
pub fn raw_pool(device: Device) -> Result<sys::CUmemoryPool> {
    let mut properties = sys::CUmemPoolProps {
        allocType: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
        ..Default::default()
    };
    properties.location.type_ = sys::CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device.ordinal();
    let _current = device.make_current()?;
    // SAFETY: there are no security attributes.
    unsafe { driver::mem_pool_create(&properties) }
}

/// What is alive on the mock, apart from the green contexts and the pools that wait to be used again.
pub fn in_use() -> Vec<Resource> {
    let mut live = cuda_mock::live_resources();
    live.retain(|it| it.kind != ResourceKind::GreenContext);
    let _no_new_ones = cuda_mock::fail_always("cuMemPoolCreate", INJECTED);
    let pools = live.iter().filter(|it| it.kind == ResourceKind::Pool);
    let spares: Vec<Pool> = pools
        .filter_map(|pool| Pool::new(Device::new(pool.device? as i32).ok()?, 0).ok())
        .collect();
    live.retain(|it| !spares.iter().any(|pool| pool.as_raw().addr() == it.handle));
    live
}

/// [`in_use`], apart from each device's first pool, which may be the library's own.
pub fn leaks() -> Vec<Resource> {
    let (mut pooled, mut live) = (Vec::new(), in_use());
    live.retain(|resource| {
        let is_first_pool =
            resource.kind == ResourceKind::Pool && !pooled.contains(&resource.device);
        pooled.extend(is_first_pool.then_some(resource.device));
        !is_first_pool
    });
    live
}

/// Like [`scenarios!`](crate::scenarios), for functions that take a [`Rig`] and are run by
/// [`checked`] or [`unchecked`]: `owned_scenarios![anywhere checked: a, b; mock unchecked: c]`.
#[macro_export]
macro_rules! owned_scenarios {
    ($($place:ident $run:ident: $($body:ident),+ $(,)?);+ $(;)?) => {
        Vec::from([$($($crate::Scenario::$place(stringify!($body), || $crate::owned::$run($body))),+),+])
    };
}

/// Marks scenarios as skipped under compute-sanitizer.
pub fn unsanitized(scenarios: Vec<Scenario>) -> Vec<Scenario> {
    scenarios.into_iter().map(Scenario::unsanitized).collect()
}

/// Runs a scenario, and then checks that it left the context as it was and nothing in the error
/// hook, and on the mock that nothing leaked, raced or was freed twice.
///
/// # Panics
/// If the scenario or a check fails.
pub fn checked(scenario: fn(&Rig) -> Outcome) {
    let rig = Rig::new().expect("there is a device");
    let context = current_context();
    scenario(&rig).expect("the scenario succeeds");
    assert_eq!(current_context(), context, "the current context changed");
    rig.settle();
    assert_eq!(reports::take(), []);
    if on_mock() {
        assert_eq!(cuda_mock::violations(), []);
        // The watcher lets go of a wait just after it has answered.
        for _ in (0..100).take_while(|_| !leaks().is_empty()) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_eq!(leaks(), []);
    }
}

/// Runs a scenario that kills a device, or makes its own checks.
///
/// # Panics
/// If the scenario fails.
pub fn unchecked(scenario: fn(&Rig) -> Outcome) {
    scenario(&Rig::new().expect("there is a device")).expect("the scenario succeeds");
}

/// The thread's context, or null.
///
/// # Panics
/// If CUDA is not initialised.
pub fn current_context() -> sys::CUcontext {
    driver::ctx_get_current().expect("CUDA is initialised")
}

/// Asserts that a call failed with this kind, and a message that contains `words`.
#[track_caller]
pub fn assert_fails<T, E: Into<Error>>(result: Result<T, E>, kind: Kind, words: &str) -> Error {
    let Err(error) = result.map_err(Into::into) else {
        panic!("the call succeeded, where it should have failed with {words:?}");
    };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "{error:?} lacks {words:?}"
    );
    error
}

/// [`assert_fails`] for an argument that the library refuses.
#[track_caller]
pub fn assert_invalid<T, E: Into<Error>>(result: Result<T, E>, words: &str) {
    assert_fails(result, Kind::InvalidArgument, words);
}

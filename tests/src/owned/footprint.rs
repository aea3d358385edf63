//! What the process holds, as the driver and the system count it.

use std::fs;

use cuda_mock::ResourceKind;
use cuda_safe::{Device, DeviceBuffer, Result, Stream};

/// A mebibyte.
pub const MIB: usize = 1 << 20;

/// A buffer that no scenario reads.
pub fn unwritten(stream: &Stream, bytes: usize) -> Result<DeviceBuffer<u8>> {
    // SAFETY: it is never read.
    unsafe { stream.uninitialized(bytes) }
}

/// Tells how much more of a device's memory is in use than when this was made. On a GPU, only a
/// scenario that runs alone can rely on it.
pub struct Meter(Device, usize);

impl Meter {
    /// Starts from what is in use now.
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self(device, device.memory_info()?.free))
    }

    /// The bytes that have been added.
    ///
    /// # Panics
    /// If the device is dead.
    pub fn held(&self) -> usize {
        self.1
            .saturating_sub(self.0.memory_info().expect("the device is alive").free)
    }
}

/// The size of all of the mock's live resources of one kind.
pub fn live_bytes(kind: ResourceKind) -> usize {
    let live = cuda_mock::live_resources().into_iter();
    live.filter(|it| it.kind == kind).map(|it| it.bytes).sum()
}

/// How many of the library's helper threads there are. It is zero on any system but Linux.
pub fn helper_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten();
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    tasks
        .filter_map(name)
        .filter(|name| name == "cuda-safe\n")
        .count()
}

/// Asserts that all helper threads end by themselves.
#[track_caller]
pub fn assert_helpers_end() {
    // A thread names itself only once it runs.
    std::thread::sleep(std::time::Duration::from_millis(10));
    crate::eventually("the helper threads have ended", || helper_threads() == 0);
}

//! Memory and semaphores that Vulkan or Direct3D exported.
//!
//! They must be of the same GPU. Find that by comparing [`Device::uuid`] with the other API's.

mod handle;

pub use self::handle::SystemHandle;

use core::fmt;

use super::support::{Held, invalid, refuse_capture};
use crate::owned::{Access, Retained};
use crate::sys::driver::{self as sys, CUexternalSemaphore, CUstream};
use crate::{Device, DeviceBuffer, Result, Stream, driver, fallible};

/// What kind of object exported memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// A `VkDeviceMemory`.
    Vulkan,
    /// A `VkDeviceMemory` that is dedicated to one buffer or image.
    VulkanDedicated,
    /// An `ID3D12Heap`.
    #[cfg(windows)]
    D3d12Heap,
    /// A committed `ID3D12Resource`.
    #[cfg(windows)]
    D3d12Resource,
    /// An `ID3D11Resource`.
    #[cfg(windows)]
    D3d11Resource,
}

impl MemoryKind {
    /// CUDA's name for it, and whether it is dedicated.
    fn describe(self) -> (sys::CUexternalMemoryHandleType, bool) {
        let opaque = match cfg!(windows) {
            true => sys::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32,
            false => sys::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
        };
        match self {
            Self::Vulkan => (opaque, false),
            Self::VulkanDedicated => (opaque, true),
            #[cfg(windows)]
            Self::D3d12Heap => (sys::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, false),
            #[cfg(windows)]
            Self::D3d12Resource => (sys::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, true),
            #[cfg(windows)]
            Self::D3d11Resource => (sys::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D11_RESOURCE, true),
        }
    }
}

/// Maps all of an exported allocation as a buffer of the stream's device. Cut it up with
/// [`split`](DeviceBuffer::split) and [`cast`](DeviceBuffer::cast).
///
/// # Safety
///
/// The handle must be memory of this kind and GPU, whose allocation has exactly `bytes`. Each element must be written
/// before it is read. The other API's use of it must be ordered with the buffer's work, as by a [`Semaphore`].
pub unsafe fn import_memory(
    stream: &Stream,
    handle: SystemHandle,
    kind: MemoryKind,
    bytes: usize,
) -> Result<DeviceBuffer<u8>> {
    if bytes == 0 {
        return Err(invalid(&"external memory cannot be empty"));
    }
    let (device, size, (type_, is_dedicated)) = (stream.device(), bytes as u64, kind.describe());
    let mut description = sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
        type_,
        size,
        flags: u32::from(is_dedicated) * sys::CUDA_EXTERNAL_MEMORY_DEDICATED as u32,
        ..Default::default()
    };
    let whole = sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC {
        size,
        ..Default::default()
    };
    let _entered = device.make_current_relaxed()?;
    // SAFETY: the caller vouches for the handle and its size. The mapping is freed before the memory.
    unsafe {
        let memory = handle::import(handle, |raw| {
            *handle::field!(description) = raw;
            driver::ExternalMemory::import(&description)
        })?;
        let mapping = device.allocate_raw(bytes, || {
            driver::ExternalMapping::new(memory.as_raw(), &whole)
        })?;
        let start = mapping.as_raw() as *mut u8;
        DeviceBuffer::from_owner(start, bytes, stream, Held::new((mapping, memory)))
    }
}

/// What kind of object an exported semaphore is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SemaphoreKind {
    /// A binary `VkSemaphore`. It has no value, and each signal ends one wait, which must be queued after it.
    VulkanBinary,
    /// A timeline `VkSemaphore`.
    VulkanTimeline,
    /// An `ID3D12Fence`.
    #[cfg(windows)]
    D3d12Fence,
    /// An `ID3D11Fence`.
    #[cfg(windows)]
    D3d11Fence,
}

impl SemaphoreKind {
    fn describe(self) -> sys::CUexternalSemaphoreHandleType {
        match (self, cfg!(windows)) {
            (Self::VulkanBinary, false) => sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD,
            (Self::VulkanBinary, true) => sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32,
            (Self::VulkanTimeline, false) => {
                sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD
            }
            (Self::VulkanTimeline, true) => {
                sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_WIN32
            }
            #[cfg(windows)]
            (Self::D3d12Fence, _) => sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D12_FENCE,
            #[cfg(windows)]
            (Self::D3d11Fence, _) => sys::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_FENCE,
        }
    }
}

/// Another API's semaphore or fence, which streams signal and wait for. It lives on until they have.
#[derive(Clone)]
pub struct Semaphore {
    owner: Retained<Held<driver::ExternalSemaphore>>,
    /// Each signal writes this, so that they keep their order on any streams. Waits must not hold them up.
    signals: Retained<()>,
    raw: usize,
}

impl Semaphore {
    /// Opens an exported semaphore.
    ///
    /// # Safety
    ///
    /// The handle must be a semaphore of this kind and GPU. The program must keep the other API's rules for it: a
    /// timeline's values only rise, and every wait gets its signal. That signal must not depend on a later call of
    /// CUDA's or this crate's, since some of those wait for the whole device.
    pub unsafe fn import(
        device: Device,
        handle: SystemHandle,
        kind: SemaphoreKind,
    ) -> Result<Self> {
        let _entered = device.make_current_relaxed()?;
        let mut description = sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
            type_: kind.describe(),
            ..Default::default()
        };
        // SAFETY: the caller vouches for the handle.
        let semaphore = handle::import(handle, |raw| unsafe {
            *handle::field!(description) = raw;
            driver::ExternalSemaphore::import(&description)
        })?;
        Ok(Self {
            raw: semaphore.as_raw() as usize,
            owner: Retained::new(device, Held::new(semaphore))?,
            signals: Retained::new(device, ())?,
        })
    }

    /// Makes the stream wait until the semaphore has reached `value`. Declare the buffers that the other API has
    /// been using as written, and all later work on them waits as well, on any stream.
    pub fn wait(&self, stream: &Stream, value: u64, accesses: &[Access<'_>]) -> Result<()> {
        let mut parameters = sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS::default();
        parameters.params.fence.value = value;
        // SAFETY: the semaphore is declared, and so outlives the wait.
        self.queue(stream, accesses, Access::NONE, &|raw| unsafe {
            driver::wait_external_semaphores_async(&[self.as_raw()], &[parameters], raw)
        })
    }

    /// Sets the semaphore to `value` after the stream's work so far, and after all work that `accesses` would
    /// follow. Declare the buffers that the other API is going to use. It also follows all earlier signals.
    pub fn signal(&self, stream: &Stream, value: u64, accesses: &[Access<'_>]) -> Result<()> {
        let mut parameters = sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS::default();
        parameters.params.fence.value = value;
        // SAFETY: the semaphore is declared, and so outlives the signal.
        self.queue(
            stream,
            accesses,
            self.signals.exclusive_access(),
            &|raw| unsafe {
                driver::signal_external_semaphores_async(&[self.as_raw()], &[parameters], raw)
            },
        )
    }

    fn queue(
        &self,
        stream: &Stream,
        accesses: &[Access<'_>],
        turn: Access<'_>,
        call: &dyn Fn(CUstream) -> Result<()>,
    ) -> Result<()> {
        refuse_capture(
            stream,
            &"a semaphore cannot be used in a capture: wait and signal around the graph's launch",
        )?;
        let mut all = fallible::with_capacity(accesses.len() + 2)?;
        all.extend(accesses.iter().copied().chain([self.owner.access(), turn]));
        stream.submit(&all, call)
    }

    /// The raw handle, valid while this lives.
    pub fn as_raw(&self) -> CUexternalSemaphore {
        self.raw as CUexternalSemaphore
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Semaphore({:p}, {:?})",
            self.as_raw(),
            self.owner.device()
        )
    }
}

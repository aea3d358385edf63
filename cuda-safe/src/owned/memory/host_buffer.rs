//! Buffers that both the host and the devices can use: pinned, registered and managed.

use alloc::vec::Vec;
use core::{
    alloc::Layout,
    fmt,
    mem::{self, ManuallyDrop},
    ptr::NonNull,
};

use bytemuck::Pod;

use super::{
    check_address,
    guard::{ReadGuard, WriteGuard},
    host_memory::{HostMemory, HostSource, device_address},
    layout_of,
    view::{View, buffer_methods},
};
use crate::{
    Error, Result, driver,
    fallible::{self, Shared},
    owned::{
        Device, Ownership, Retained, Stream, invalid, or_report,
        order::{history::History, tracked::Place},
    },
    sys::driver as sys,
};

/// An array that the host can read and write, and that copies and kernels can use directly.
///
/// The host reaches it through [`Self::read`] and [`Self::write`], which first wait for the work
/// that conflicts. Dropping it does not wait for work: the memory is freed when that has finished.
pub struct HostBuffer<T> {
    memory: Retained<HostMemory>,
    pointer: NonNull<T>,
    length: usize,
}

// SAFETY: the buffer owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for HostBuffer<T> {}
// SAFETY: a shared borrow only reads them.
unsafe impl<T: Sync> Sync for HostBuffer<T> {}

/// An error that hands back the value which the call would have consumed.
pub struct Rejected<V> {
    /// Why the call failed.
    pub error: Error,
    /// The value, unchanged.
    pub value: V,
}

impl<T: Pod> HostBuffer<T> {
    /// Zeroed page-locked memory, which copies use at full speed and without blocking. It is also
    /// mapped, so kernels can use it over the bus.
    pub fn pinned(device: Device, length: usize) -> Result<Self> {
        Self::zeroed(device, length, HostSource::Pinned)
    }

    /// [`Self::pinned`], holding a copy of `data`.
    pub fn pinned_from(device: Device, data: &[T]) -> Result<Self> {
        let buffer = Self::allocate(device, data.len(), HostSource::Pinned)?;
        // SAFETY: the memory is new, and has room for `data`.
        unsafe { (buffer.pointer.as_ptr()).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(buffer)
    }

    /// [`Self::pinned`], with whatever bytes were there.
    ///
    /// # Safety
    ///
    /// Each element must be written before it is read.
    pub unsafe fn pinned_uninitialized(device: Device, length: usize) -> Result<Self> {
        Self::allocate(device, length, HostSource::Pinned)
    }

    /// Zeroed managed memory, which migrates to whichever processor uses it.
    ///
    /// It is refused on devices without concurrent managed access, as on Windows.
    pub fn managed(device: Device, length: usize) -> Result<Self> {
        Self::zeroed(device, length, HostSource::Managed)
    }

    fn zeroed(device: Device, length: usize, source: HostSource) -> Result<Self> {
        let buffer = Self::allocate(device, length, source)?;
        // SAFETY: the memory is new, and has room for `length` elements.
        unsafe { buffer.pointer.write_bytes(0, length) };
        Ok(buffer)
    }

    fn allocate(device: Device, length: usize, source: HostSource) -> Result<Self> {
        Self::track(
            HostMemory::allocate(device, layout_of::<T>(length)?, source)?,
            length,
        )
    }

    fn track(memory: HostMemory, length: usize) -> Result<Self> {
        let (device, pointer) = (memory.handle.device(), memory.handle.raw());
        // A translated address is good for one device only.
        let portable = memory.address == pointer as u64;
        Ok(Self {
            memory: Retained::placed(device, Place::Host { portable }, memory)?,
            pointer: NonNull::new(pointer.cast()).unwrap_or(NonNull::dangling()),
            length,
        })
    }

    /// Pins and maps a vector where it is. [`Self::into_vec`] gives it back.
    pub fn register(device: Device, data: Vec<T>) -> core::result::Result<Self, Rejected<Vec<T>>> {
        let mut data = ManuallyDrop::new(data);
        Self::register_in_place(device, &mut data).map_err(|error| Rejected {
            error,
            value: ManuallyDrop::into_inner(data),
        })
    }

    /// On success the buffer owns the vector's block.
    fn register_in_place(device: Device, data: &mut Vec<T>) -> Result<Self> {
        let (bytes, length) = (size_of_val(data.as_slice()), data.len());
        if bytes == 0 {
            let empty = Self::pinned(device, length)?;
            drop(mem::take(data));
            return Ok(empty);
        }
        let source = HostSource::Registered(layout_of::<T>(data.capacity())?);
        let pointer = data.as_mut_ptr().cast();
        let _current = device.enter()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the block is the vector's, and is not freed until it is unregistered.
        let register = || unsafe { driver::mem_host_register(pointer, bytes, flags) };
        device.allocate_with_retry(register)?;
        // SAFETY: the block is registered, and is made owned only once nothing can fail.
        let adopted = device_address(device, pointer, true).and_then(|address| unsafe {
            let mut memory = HostMemory::borrowed(device, pointer, source);
            memory.address = address;
            let buffer = Self::track(memory, length)?;
            buffer.memory.handle.set_ownership(Ownership::Owned);
            Ok(buffer)
        });
        // SAFETY: it was registered just now, and no work uses it.
        let undo = || or_report(unsafe { driver::mem_host_unregister(pointer) });
        if adopted.is_err() && undo().is_none() {
            // The caller would free a block that is still pinned, so it gets a copy.
            if let Ok(copy) = fallible::to_vec(data) {
                mem::forget(mem::replace(data, copy));
            }
        }
        adopted
    }

    /// Waits for the work that uses the buffer, and returns its elements. A registered vector is
    /// unpinned and returned without a copy, unless a graph still uses it.
    pub fn into_vec(mut self) -> core::result::Result<Vec<T>, Rejected<Self>> {
        match self.memory.source {
            HostSource::Registered(block) if Shared::is_unique(self.memory.tracked()) => {
                self.unregister(block)
            }
            _ => self.read().and_then(|elements| fallible::to_vec(&elements)),
        }
        .map_err(|error| Rejected { error, value: self })
    }

    /// On success the buffer no longer owns its memory, and must only be dropped.
    fn unregister(&mut self, block: Layout) -> Result<Vec<T>> {
        drop(self.write()?);
        let _current = self.device().enter()?;
        // SAFETY: we registered it, its work has finished, and no graph can queue more.
        unsafe { driver::mem_host_unregister(self.memory.handle.raw()) }?;
        self.memory.handle.disown();
        let capacity = block.size() / size_of::<T>();
        // SAFETY: these are the parts of the vector that was registered.
        Ok(unsafe { Vec::from_raw_parts(self.pointer.as_ptr(), self.length, capacity) })
    }

    /// Wraps memory that other code pinned, registered or allocated as managed.
    ///
    /// # Safety
    ///
    /// `pointer` must be `length` initialised elements that every device in use can reach. They
    /// must stay valid, and nothing else may use them, until the buffer is dropped and the work and
    /// graphs that use it are done. If they are owned, they must start a pinned or managed
    /// allocation that nothing else frees.
    pub unsafe fn from_raw(
        device: Device,
        pointer: *mut T,
        length: usize,
        ownership: Ownership,
    ) -> Result<Self> {
        check_address(pointer as u64, layout_of::<T>(length)?)?;
        if pointer.is_null() {
            return Self::pinned(device, length);
        }
        let buffer = Self::track(HostMemory::identify(device, pointer.cast())?, length)?;
        // SAFETY: the caller vouches for who owns it.
        unsafe { buffer.memory.handle.set_ownership(ownership) };
        Ok(buffer)
    }

    /// Waits for the work that uses the buffer, and gives up the memory as it is: to be freed with
    /// `cuMemFreeHost` if pinned and `cuMemFree` if managed. It is null if the buffer is empty. A
    /// graph that uses the buffer goes on borrowing the memory.
    pub fn into_raw(mut self) -> core::result::Result<*mut T, Rejected<Self>> {
        match self.write().map(drop) {
            Ok(()) => Ok(self.memory.handle.disown().cast()),
            Err(error) => Err(Rejected { error, value: self }),
        }
    }

    /// The host's address, which may differ from the device's [`Self::as_ptr`]. Using it waits for
    /// nothing.
    pub fn as_host_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    /// All elements, for work that reads them.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the buffer owns these elements, and `write` needs an exclusive borrow.
        unsafe { View::new(self.memory.tracked(), self.memory.address, self.length) }
    }

    pub(super) fn history(&self) -> &History {
        &self.memory.tracked().history
    }

    /// Waits for the work that writes the buffer, and lends its elements to the host.
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        let elements = NonNull::slice_from_raw_parts(self.pointer, self.length);
        // SAFETY: the elements are this buffer's, which is borrowed for as long.
        unsafe { ReadGuard::new(self.history(), elements) }
    }

    /// Waits for all work that uses the buffer, and lends its elements to the host to change.
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        let elements = NonNull::slice_from_raw_parts(self.pointer, self.length);
        // SAFETY: the elements are this buffer's, which is borrowed exclusively for as long.
        unsafe { WriteGuard::new(self.history(), elements) }
    }
}

buffer_methods!(HostBuffer<T>);

impl Stream {
    /// Queues the migration of a managed buffer to this stream's device, ahead of its use.
    pub fn prefetch<T: Pod>(&self, buffer: &HostBuffer<T>) -> Result<()> {
        if buffer.memory.source != HostSource::Managed {
            return Err(invalid(&"only managed memory can be prefetched"));
        }
        self.refuse_recording(&"a prefetch cannot be captured")?;
        let span = buffer.view().span();
        self.queue(&[span.access(false)], |raw| match span.bytes {
            0 => Ok(()),
            // SAFETY: the range is the buffer's, and is declared above.
            bytes => unsafe {
                driver::mem_prefetch_async(span.address, bytes, self.device().location(), raw)
            },
        })
    }
}

impl<V> From<Rejected<V>> for Error {
    fn from(rejected: Rejected<V>) -> Self {
        rejected.error
    }
}

impl<V> fmt::Debug for Rejected<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, formatter)
    }
}

impl<V> fmt::Display for Rejected<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, formatter)
    }
}

impl<V> core::error::Error for Rejected<V> {}

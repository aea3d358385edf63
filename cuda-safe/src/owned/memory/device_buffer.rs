//! Owned device memory: allocating it, adopting it, and choosing the stream that frees it.

use core::{
    alloc::Layout,
    marker::PhantomData,
    mem::{self, ManuallyDrop},
};

use bytemuck::Pod;

use super::{
    check_address, layout_of,
    resource::{Allocation, MemoryResource, Origin},
    shelf,
    view::{View, buffer_methods},
};
use crate::{
    Result,
    fallible::{self, Shared},
    owned::{
        Access, IntoStream, Stream,
        context::refuse_fork,
        invalid,
        order::{
            release::{self, Owner},
            timeline::NEVER,
            tracked::{Place, Tracked},
        },
    },
    sys::driver::CUdeviceptr,
};

/// An array in one device's memory. [`Stream::zeros`] and [`Stream::upload`] make one.
///
/// Any stream of that device may use it, and conflicting work is ordered. Dropping it does not
/// wait: it is freed on its deallocation stream, after all work that uses it.
pub struct DeviceBuffer<T> {
    memory: Memory,
    length: usize,
    elements: PhantomData<T>,
}

/// The part of a buffer that does not depend on its element type.
struct Memory {
    /// Its owner is always `Owner::Memory`.
    tracked: ManuallyDrop<Shared<Tracked>>,
    address: CUdeviceptr,
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the field's last use.
        shelf::offer(unsafe { ManuallyDrop::take(&mut self.tracked) });
    }
}

impl Memory {
    #[inline]
    fn new(tracked: Shared<Tracked>, address: CUdeviceptr) -> Self {
        let tracked = ManuallyDrop::new(tracked);
        Self { tracked, address }
    }

    /// Memory that nobody frees yet. It is made first, so that nothing can fail once there is
    /// something to lose.
    fn unowned(stream: &Stream, address: CUdeviceptr, layout: Layout) -> Result<Self> {
        refuse_fork()?;
        let allocation = Allocation {
            address,
            layout,
            origin: Origin::None,
            stream: stream.clone(),
            dropped_in: NEVER,
        };
        let tracked = Tracked::new(stream.device(), Place::Device, Owner::Memory(allocation))?;
        Ok(Self::new(tracked, address))
    }

    /// Takes the memory over, with all work on `stream` so far as its last write.
    fn start(&mut self, stream: &Stream, address: CUdeviceptr, origin: Origin) -> Result<()> {
        self.address = address;
        if let Some(allocation) = self.allocation_mut() {
            allocation.address = address;
            allocation.origin = origin;
        }
        // The first use needs no wait and no allocation, so this does not fail.
        let history = &self.tracked.history;
        history.order(stream.timeline(), true).map(drop)
    }

    /// Allocates from the stream's shelf, or else from the default resource.
    fn allocate_default(stream: &Stream, layout: Layout) -> Result<Self> {
        let (stream, timeline) = (stream.running(), stream.running().timeline());
        if !shelf::suits(stream.device(), layout.size()) {
            return Self::allocate(stream, layout, Origin::Default);
        }
        refuse_fork()?;
        // On each path that does not return it, dropping this puts the block back.
        let reused = timeline.shelf.take(stream, layout)?;
        let reused = reused.map(|(tracked, address)| Self::new(tracked, address));
        let needs_context = reused.is_none() || timeline.is_default();
        let _current = needs_context.then(|| stream.device().enter()).transpose()?;
        // What other code captures belongs to its graph. Asking also finds a dead device.
        if timeline.is_capturing()? {
            return Self::allocate(stream, layout, Origin::Default);
        }
        let Some(memory) = reused else {
            return Self::allocate(stream, layout, Origin::Reusable);
        };
        release::collect_some();
        Ok(memory)
    }

    fn allocate(stream: &Stream, layout: Layout, origin: Origin) -> Result<Self> {
        let stream = stream.running();
        let _current = stream.device().enter()?;
        let mut memory = Self::unowned(stream, 0, layout)?;
        if let Some(resource) = origin.resource(stream).filter(|_| layout.size() > 0) {
            let allocate = || resource.allocate(layout, stream);
            let address = stream.device().allocate_with_retry(allocate)?;
            memory.start(stream, address, origin)?;
        }
        Ok(memory)
    }

    fn adopt(
        stream: &Stream,
        address: CUdeviceptr,
        layout: Layout,
        origin: Origin,
    ) -> Result<Self> {
        check_address(address, layout)?;
        release::collect_some();
        let stream = stream.running();
        let mut memory = Self::unowned(stream, address, layout)?;
        let origin = if address == 0 { Origin::None } else { origin };
        memory.start(stream, address, origin)?;
        Ok(memory)
    }

    fn allocation(&self) -> Option<&Allocation> {
        // SAFETY: this is the one public object, and writing needs its exclusive borrow.
        match unsafe { &*self.tracked.owner.get() } {
            Owner::Memory(allocation) => Some(allocation),
            _ => None,
        }
    }

    fn allocation_mut(&mut self) -> Option<&mut Allocation> {
        // SAFETY: this is the one public object, and it is borrowed exclusively.
        match unsafe { &mut *self.tracked.owner.get() } {
            Owner::Memory(allocation) => Some(allocation),
            _ => None,
        }
    }

    fn stream(&self) -> &Stream {
        // SAFETY: `unowned` made the owner `Owner::Memory`, and only a drop replaces it.
        unsafe { &self.allocation().unwrap_unchecked().stream }
    }

    fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        refuse_fork()?;
        if stream.device() != self.tracked.device {
            return Err(invalid(&"the stream is on another device than the buffer"));
        }
        // Raw work on the old stream was relying on the free being behind it.
        self.tracked.history.add(self.stream().timeline(), false)?;
        if let Some(allocation) = self.allocation_mut() {
            drop(mem::replace(
                &mut allocation.stream,
                stream.running().clone(),
            ));
        }
        Ok(())
    }

    fn disown(&mut self) -> Result<CUdeviceptr> {
        let access = Access::new(&self.tracked, true);
        self.stream().queue(&[access], |_| Ok(()))?;
        if let Some(allocation) = self.allocation_mut() {
            if matches!(allocation.origin, Origin::Default | Origin::Reusable) {
                let device = allocation.stream.device();
                device.default_resource().forget(device, allocation.layout);
            }
            // The memory may not outlive its resource, so that is given up with it.
            mem::forget(mem::replace(&mut allocation.origin, Origin::None));
        }
        Ok(self.address)
    }
}

impl<T: Pod> DeviceBuffer<T> {
    fn new(memory: Memory, length: usize) -> Self {
        Self {
            memory,
            length,
            elements: PhantomData,
        }
    }

    /// Adopts memory that `resource` will free, on `stream`. On failure it is still the caller's.
    ///
    /// # Safety
    ///
    /// As for [`Self::borrow_raw`], and `resource` must be able to free the memory with the layout
    /// of `length` elements. Nothing else may free it.
    pub unsafe fn from_raw(
        pointer: *mut T,
        length: usize,
        stream: impl IntoStream,
        resource: impl MemoryResource,
    ) -> Result<Self> {
        let origin = Origin::Custom(fallible::boxed(resource)?);
        Self::adopt(pointer, length, &stream.into_stream()?, origin)
    }

    /// Wraps memory that stays the caller's. When the buffer is dropped, `stream` is ordered after
    /// all work that used it, so the caller can go on there.
    ///
    /// # Safety
    ///
    /// `pointer` must be `length` initialised elements in the memory of the stream's device, that
    /// stay valid until the work and graphs that use the buffer are done. Other code's work on
    /// them must be on `stream` before this call, or after the drop of the buffer and of every
    /// graph that uses it, or go through [`Stream::submit`].
    pub unsafe fn borrow_raw(
        pointer: *mut T,
        length: usize,
        stream: impl IntoStream,
    ) -> Result<Self> {
        Self::adopt(pointer, length, &stream.into_stream()?, Origin::None)
    }

    fn adopt(pointer: *mut T, length: usize, stream: &Stream, origin: Origin) -> Result<Self> {
        let memory = Memory::adopt(stream, pointer as u64, layout_of::<T>(length)?, origin)?;
        Ok(Self::new(memory, length))
    }

    /// Gives up the memory, with the deallocation stream ordered after all work that used it.
    ///
    /// The caller frees it with its resource: for the default one, with `cuMemFreeAsync`, or
    /// `cuMemFree` on a device without pools. It is null if the buffer is empty. A graph that uses
    /// the buffer goes on borrowing the memory, and must not be launched once that is freed.
    pub fn into_raw(mut self) -> Result<*mut T> {
        Ok(self.memory.disown()? as *mut T)
    }

    /// All elements, for work that reads them.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the buffer owns these elements, and the host cannot reach them.
        unsafe { View::new(&self.memory.tracked, self.memory.address, self.length) }
    }

    /// The stream that the buffer will be freed on: at first, the one that allocated it.
    pub fn deallocation_stream(&self) -> &Stream {
        self.memory.stream()
    }

    /// Changes the stream that the buffer will be freed on. On failure nothing changes.
    ///
    /// A [`DefaultStream`](crate::DefaultStream) binds to the context that is current now.
    pub fn set_deallocation_stream(&mut self, stream: impl IntoStream) -> Result<()> {
        self.memory.set_stream(&stream.into_stream()?)
    }
}

buffer_methods!(DeviceBuffer<T>);

impl Stream {
    /// Allocates `length` elements whose bytes are zero.
    pub fn zeros<T: Pod>(&self, length: usize) -> Result<DeviceBuffer<T>> {
        // SAFETY: `zeroed` writes every element, or drops the buffer.
        self.zeroed(unsafe { self.uninitialized(length) }?)
    }

    /// [`Self::zeros`] from the given resource.
    pub fn zeros_in<T: Pod>(
        &self,
        length: usize,
        resource: impl MemoryResource,
    ) -> Result<DeviceBuffer<T>> {
        // SAFETY: `zeroed` writes every element, or drops the buffer.
        self.zeroed(unsafe { self.uninitialized_in(length, resource) }?)
    }

    fn zeroed<T: Pod>(&self, mut buffer: DeviceBuffer<T>) -> Result<DeviceBuffer<T>> {
        // In a capture the buffer can be read before any launch, and each launch starts from zero.
        if self.recording().is_some() {
            self.running().fill_zeros(&mut buffer)?;
        }
        self.fill_zeros(&mut buffer)?;
        Ok(buffer)
    }

    /// Allocates `length` elements and leaves whatever bytes were there.
    ///
    /// # Safety
    ///
    /// Each element must be written before it is read.
    #[inline]
    pub unsafe fn uninitialized<T: Pod>(&self, length: usize) -> Result<DeviceBuffer<T>> {
        let memory = Memory::allocate_default(self, layout_of::<T>(length)?)?;
        Ok(DeviceBuffer::new(memory, length))
    }

    /// [`Self::uninitialized`] from the given resource.
    ///
    /// # Safety
    ///
    /// Each element must be written before it is read.
    pub unsafe fn uninitialized_in<T: Pod>(
        &self,
        length: usize,
        resource: impl MemoryResource,
    ) -> Result<DeviceBuffer<T>> {
        let origin = Origin::Custom(fallible::boxed(resource)?);
        let memory = Memory::allocate(self, layout_of::<T>(length)?, origin)?;
        Ok(DeviceBuffer::new(memory, length))
    }
}

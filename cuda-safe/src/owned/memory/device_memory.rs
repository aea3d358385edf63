//! One device buffer's memory, and where it comes from.

use alloc::boxed::Box;
use core::{alloc::Layout, mem, mem::ManuallyDrop};

use super::allocation::{Allocation, Origin, Reuse};
use super::allocator::{Allocator, Block};
use super::parts::{Divisible, Whole};
use super::tenant::{Temporary, Tenant};
use super::{
    check_address, default_resource, foreign_capture, layout_of, pool::Exact,
    resource::MemoryResource,
};
use crate::fallible::{self, Shared};
use crate::owned::base::{callback, check_thread, invalid, is_forked, same_device};
use crate::owned::order::{
    Access, Epoch, Place, Resource, Room, Timeline, Tracked, Uses, housekeeping,
};
use crate::owned::stream::{Stream, capture::ended};
use crate::{Error, Result, driver, sys::driver::CUdeviceptr};

/// The error for memory that would have to move while a graph has its address.
pub(super) fn used_by_a_graph() -> Error {
    invalid(&"into_raw has to move this buffer, and a graph uses it: drop the graph first")
}

/// The part of a device buffer that does not depend on its element type.
pub(super) struct DeviceMemory {
    tracked: ManuallyDrop<Tracked<Allocation>>,
    address: CUdeviceptr,
    /// The deallocation stream. The drop moves it into the allocation.
    stream: ManuallyDrop<Stream>,
    /// It is dropped after `tracked`, which may give its uses to the whole.
    owner: Option<Owner>,
}

/// What the memory belongs to, where that is not the allocation.
enum Owner {
    Whole(Shared<Whole<DeviceMemory>>),
    Pool(Shared<Temporary>),
}

/// A block, and the last epoch in which `owner` may still be using it.
#[inline(always)]
fn block_for(owner: &Shared<Timeline>, size: usize) -> Result<(Block, Epoch)> {
    let allocator = Allocator::for_device(owner.device());
    match allocator.reuse(size, owner.id()) {
        Some(found) => Ok(found),
        None => (owner.device()).allocate_with_retry(|| allocator.allocate(size, Some(owner))),
    }
}

impl DeviceMemory {
    /// A record that owns nothing yet. It is made first, so that nothing can fail once there is
    /// something to lose.
    fn empty(stream: &Stream, layout: Layout) -> Result<Self> {
        Self::empty_in(Place::Device, stream, layout)
    }

    fn empty_in(place: Place, stream: &Stream, layout: Layout) -> Result<Self> {
        let allocation = Allocation::empty(layout);
        let tracked = Tracked::new(stream.device(), place, Uses::default(), allocation)?;
        Ok(Self::new(tracked, 0, stream.home()))
    }

    #[inline(always)]
    fn new(tracked: Tracked<Allocation>, address: CUdeviceptr, stream: &Stream) -> Self {
        Self {
            tracked: ManuallyDrop::new(tracked),
            address,
            stream: ManuallyDrop::new(stream.clone()),
            owner: None,
        }
    }

    #[inline]
    fn allocation(&mut self) -> &mut Allocation {
        // SAFETY: this never clones its `Tracked`.
        unsafe { self.tracked.value_mut() }
    }

    /// Takes over a block of a graph with this life.
    fn take_block(&mut self, life: &Shared<Timeline>, reuse: Reuse) -> Result<()> {
        let (block, _) = block_for(life, self.allocation().layout.size())?;
        self.address = block.address;
        (self.allocation().origin, self.allocation().reuse) = (Origin::Allocator(block), reuse);
        Ok(())
    }

    /// Counts all work on a timeline so far as a write. The first use cannot fail.
    fn start_after(&self, timeline: &Shared<Timeline>) -> Result<()> {
        self.resource().add_use(timeline, true)
    }

    /// Allocates from this crate's allocator, or from the device's default resource.
    pub(super) fn allocate(stream: &Stream, layout: Layout) -> Result<Self> {
        let stream = stream.active();
        let (_current, timeline) = (stream.enter()?, stream.own_timeline());
        // On a dead device this question fails, which a block that is kept would not show.
        if timeline.is_capturing()? || !timeline.is_running() {
            return Self::allocate_in_capture(stream, layout);
        }
        if let Some(resource) = default_resource::of(stream.device())? {
            return Self::allocate_from(stream, layout, resource);
        }
        if layout.size() == 0 {
            return Self::empty(stream, layout);
        }
        let room = Room::new()?;
        let (block, mut epoch) = block_for(timeline, layout.size())?;
        if timeline.is_exposed() {
            // Other code may be about to write it through the raw stream.
            epoch = timeline.latest();
        }
        let (address, uses) = (block.address, Uses::written_in(timeline, epoch));
        let allocation = Allocation::of_stream(block, layout);
        let tracked = room.fill(timeline.device(), Place::Device, uses, allocation);
        Ok(Self::new(tracked, address, stream))
    }

    /// Allocates clean memory, or that of an earlier temporary of the same capture.
    #[cold]
    fn allocate_in_capture(stream: &Stream, layout: Layout) -> Result<Self> {
        if layout.size() == 0 {
            return Self::empty(stream, layout);
        }
        let Some(recording) = stream.recording() else {
            let mut memory = Self::empty(stream, layout)?;
            let life = foreign_capture::graph_life(stream)?;
            memory.take_block(&life, Reuse::Stream)?;
            memory.allocation().foreign_graph = Some(life);
            return Ok(memory);
        };
        let (capture, timeline) = (recording.capture_id(), stream.timeline());
        let tenant = Tenant::of(capture).ok_or_else(ended)?;
        let pool = tenant.pool_for(recording);
        let place = pool.map_or(Place::Device, |_| Place::Pooled { capture });
        let mut memory = Self::empty_in(place, stream, layout)?;
        // Each launch may write the memory as an earlier temporary, even if it never uses this buffer.
        let resource = memory.resource().clone();
        resource.set_output_of(capture);
        let accesses = [
            Access::new(&resource, true),
            pool.map_or(Access::NONE, |it| Access::new(it, false)),
        ];
        stream.run(&accesses, |_| {
            let (life, reuse) = (
                tenant.life_of(recording, timeline)?,
                Reuse::Recording(recording.clone()),
            );
            if pool.is_some() {
                let temporary = tenant.allocate(&life, layout.size())?;
                memory.allocation().reuse = reuse;
                (memory.address, memory.owner) = (temporary.address, Some(Owner::Pool(temporary)));
                return Ok(());
            }
            memory.take_block(&life, reuse)?;
            // That temporary may still be being zeroed.
            memory.start_after(recording.side())
        })?;
        Ok(memory)
    }

    /// Allocates from a resource.
    pub(super) fn allocate_from(
        stream: &Stream,
        layout: Layout,
        resource: Box<dyn MemoryResource>,
    ) -> Result<Self> {
        let _entered = stream.device().enter_relaxed()?;
        let mut memory = Self::empty(stream, layout)?;
        let (device, stream) = (stream.device(), stream.running());
        if layout.size() == 0 {
            return Ok(memory);
        }
        if !resource.is_stream_ordered() {
            housekeeping::before_creation(device, layout.size());
        }
        // An allocation that other code captured would be repeated at each launch, and never freed.
        let mut side = None;
        if stream.timeline().is_captured_by_others()? {
            memory.allocation().foreign_graph = Some(foreign_capture::graph_life(stream)?);
            side = Some(Stream::new(device)?);
        }
        // The submission keeps another thread from beginning to capture the stream meanwhile.
        let allocate = || {
            stream.run(&[], |_| {
                resource.allocate(layout, side.as_ref().unwrap_or(stream))
            })
        };
        memory.address = device.allocate_with_retry(allocate)?;
        memory.allocation().origin = Origin::Resource(resource, memory.address);
        side.map_or_else(
            || memory.start_after(stream.timeline()),
            |side| side.synchronize(),
        )?;
        Ok(memory)
    }

    /// Wraps other code's memory, which `resource` will free if there is one. Freeing `stalling_bytes` of it
    /// may stall the device.
    pub(super) fn adopt(
        stream: &Stream,
        address: CUdeviceptr,
        layout: Layout,
        resource: Option<Box<dyn MemoryResource>>,
        stalling_bytes: usize,
    ) -> Result<Self> {
        check_thread()?;
        check_address(address, layout)?;
        if resource.as_ref().is_some_and(|it| !it.is_stream_ordered()) {
            housekeeping::before_creation(stream.device(), stalling_bytes);
        }
        let mut memory = Self::empty(stream, layout)?;
        memory.start_after(memory.stream().own_timeline())?;
        memory.address = address;
        if let Some(resource) = resource.filter(|_| address != 0) {
            memory.allocation().origin = Origin::Resource(resource, address);
            memory.stream().stand_for_earlier_work();
        }
        Ok(memory)
    }

    /// The resource that tracks the elements now, and their address.
    #[inline]
    pub(super) fn locate(&self) -> (&Resource, CUdeviceptr) {
        if let Some(Owner::Pool(temporary)) = &self.owner {
            if let Some(span) = temporary.successor() {
                return (span.resource, span.address);
            }
        }
        (self.tracked.resource(), self.address)
    }

    pub(super) fn bytes(&self) -> usize {
        self.tracked.value().layout.size()
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        check_thread()?;
        let message = &"the stream is on another device than the buffer";
        same_device(message, stream.device(), self.resource().device())?;
        let stream = stream.home();
        if !Shared::same(stream.own_timeline(), self.stream().own_timeline()) {
            stream.stand_for_earlier_work();
            // Undeclared work on the old stream was relying on the free being behind it.
            self.resource()
                .add_use(self.stream().own_timeline(), false)?;
            (*self.stream, self.allocation().reuse) = (stream.clone(), Reuse::Nobody);
        }
        Ok(())
    }

    /// Hands the elements to the caller, at an address that the documented call can free.
    pub(super) fn give_up(&mut self) -> Result<CUdeviceptr> {
        let (stream, layout) = (self.stream().clone(), self.tracked.value().layout);
        stream
            .refuse_recording(&"into_raw cannot give up a buffer on a stream that is capturing")?;
        if layout.size() == 0 && self.owner.is_some() {
            return Ok(0);
        } else if self.owner.is_some()
            || matches!(self.tracked.value().origin, Origin::Allocator(_))
        {
            if self.resource().owner_count() > 1 {
                return Err(used_by_a_graph());
            }
            let _current = stream.enter()?;
            stream
                .refuse_capture(&"into_raw cannot move a buffer on a stream that is capturing")?;
            let mut copy = Self::allocate_from(
                &stream,
                layout,
                fallible::boxed(Exact::of(stream.device())?)?,
            )?;
            let accesses = [
                Access::new(self.resource(), false),
                Access::new(copy.resource(), true),
            ];
            // SAFETY: both are declared, and have this size.
            stream.run(&accesses, |raw| unsafe {
                driver::memcpy_async(copy.address, self.locate().1, layout.size(), raw)
            })?;
            copy.allocation().origin = Origin::None;
            return Ok(copy.address);
        }
        stream.run(&[Access::new(self.resource(), true)], |_| Ok(()))?;
        // The memory may not outlive its resource, so that is given up with it.
        mem::forget(mem::replace(&mut self.allocation().origin, Origin::None));
        Ok(self.address)
    }

    /// Lets the capture that allocated this temporary use its memory again.
    #[cold]
    fn offer_to_recording(&mut self) {
        let (Reuse::Recording(recording), resource) =
            (&self.tracked.value().reuse, self.tracked.resource())
        else {
            return;
        };
        let offer = || {
            let (timeline, epoch) = (!is_forked()).then(|| recording.last_use(resource))??;
            let life = Tenant::of(recording.capture_id())?
                .life_of(recording, &timeline)
                .ok()?;
            recording.give_up(resource).then_some((life, epoch))
        };
        match (offer(), &self.owner) {
            (Some((life, epoch)), Some(Owner::Pool(temporary))) => temporary.free_for(&life, epoch),
            (Some((life, epoch)), _) => self.allocation().reuse = Reuse::Graph(life, epoch),
            (None, _) => {}
        }
    }
}

impl Divisible for DeviceMemory {
    #[inline]
    fn resource(&self) -> &Resource {
        self.locate().0
    }

    fn part(whole: &Shared<Whole<Self>>, offset: usize, bytes: usize) -> Result<Self> {
        let (resource, address) = whole.memory.locate();
        let mut part = Self::empty_in(
            resource.place(),
            whole.memory.stream(),
            layout_of::<u8>(bytes)?,
        )?;
        part.tracked.resource().add_peers_of(resource);
        part.allocation().origin = Origin::Whole(resource.clone());
        (part.address, part.owner) = (address + offset as u64, Some(Owner::Whole(whole.clone())));
        Ok(part)
    }

    fn whole(&self) -> Option<&Shared<Whole<Self>>> {
        match &self.owner {
            Some(Owner::Whole(whole)) => Some(whole),
            _ => None,
        }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if matches!(self.tracked.value().reuse, Reuse::Recording(..)) {
            self.offer_to_recording();
        }
        // SAFETY: this is the last use of both fields.
        let (tracked, stream) = unsafe {
            let tracked = ManuallyDrop::take(&mut self.tracked);
            (tracked, ManuallyDrop::take(&mut self.stream))
        };
        let home = stream.own_timeline();
        if let Err(tracked) = tracked.try_end(|it, uses| it.free_if_local(home, uses)) {
            release(tracked, stream);
        }
    }
}

/// Leaves a buffer's memory to its last owner, which frees it after its work.
#[inline(never)]
fn release(mut tracked: Tracked<Allocation>, stream: Stream) {
    let is_released_later = tracked.resource().owner_count() > 1 || callback::is_inside();
    // SAFETY: a buffer never clones its `Tracked`.
    unsafe { tracked.value_mut() }.leave(stream, is_released_later);
}

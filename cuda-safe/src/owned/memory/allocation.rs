//! One device buffer's memory: where it comes from, and how it goes back.

use alloc::boxed::Box;
use core::{alloc::Layout, mem};

use super::allocator::{Allocator, Block};
use super::{check_address, foreign_capture, pool::Exact, resource::MemoryResource};
use crate::fallible::{self, Shared};
use crate::owned::base::{invalid, is_forked, optional, or_report, refuse_fork};
use crate::owned::order::{
    Access, Cost, Epoch, GraphLife, NEVER, Place, Queue, Release, Resource, Timeline, Tracked,
    Uses, housekeeping,
};
use crate::owned::stream::Stream;
use crate::{Error, Result, driver, sys::driver::CUdeviceptr};

/// Who gets the memory back.
enum Origin {
    /// Nobody: the buffer is empty or borrowed.
    None,
    Allocator(Block),
    Resource(Box<dyn MemoryResource>, CUdeviceptr),
}

/// Who may use an allocator's block again before its work has finished.
enum Reuse {
    Nobody,
    /// The deallocation stream, which also allocated it.
    Stream,
    /// This branch of our capture, which allocated it, if the recording lets go of it.
    Recording(Queue, Shared<Timeline>),
    /// The graph with this life, whose recording has let go of it.
    Graph(Shared<Timeline>),
}

struct Allocation {
    origin: Origin,
    layout: Layout,
    stream: Stream,
    reuse: Reuse,
    /// The life of other code's graph, if the buffer was allocated in its capture.
    foreign_graph: Option<Shared<Timeline>>,
    /// The free is after all that `stream` had queued by this epoch, declared or not.
    dropped_in: Epoch,
}

impl Allocation {
    /// Orders the deallocation stream after all uses, and returns whether that was possible now.
    fn follow(&self, uses: &Uses) -> bool {
        let home = self.stream.timeline();
        let follow_all = || {
            let _current = self.stream.enter()?;
            // A free on a capturing stream would fail, or become part of the graph.
            let mut is_ordered = !home.is_captured_by_others()?;
            for other in uses.iter().filter(|it| !Shared::same(&it.timeline, home)) {
                is_ordered = is_ordered && home.try_follow(&other.timeline, other.used)?;
            }
            Ok(is_ordered)
        };
        !home.context().was_reset() && optional(follow_all()) == Some(true)
    }

    /// Frees a resource's memory, whose uses have finished or are before the stream's end.
    fn free_to_resource(&mut self) {
        let home = self.stream.timeline();
        if home.context().was_reset() {
            self.origin = Origin::None;
            return;
        }
        // Without its device, a default stream's token would name some other stream.
        let entered = or_report(home.device().enter_relaxed());
        if entered.is_some() || !home.is_default() {
            if let Origin::Resource(resource, address) =
                mem::replace(&mut self.origin, Origin::None)
            {
                or_report(self.deallocate(&*resource, address));
            }
        }
    }

    fn deallocate(&self, resource: &dyn MemoryResource, address: CUdeviceptr) -> Result<()> {
        let home = self.stream.timeline();
        // The stream has been captured since the drop, so the uses have finished, and any will do.
        let is_captured =
            resource.is_stream_ordered() && or_report(home.is_captured_by_others()) == Some(true);
        let other = is_captured
            .then(|| Stream::new(home.device()))
            .transpose()?;
        // SAFETY: the memory is this resource's, and `release` has seen to its uses.
        unsafe { resource.deallocate(address, self.layout, other.as_ref().unwrap_or(&self.stream)) }
    }
}

impl Release for Allocation {
    fn cost(&self) -> Cost {
        match self.origin {
            Origin::Resource(..) => Cost::Callback,
            Origin::None | Origin::Allocator(_) => Cost::Cheap,
        }
    }

    fn release_in_stream_order(&mut self, uses: &Uses) -> bool {
        let home = self.stream.timeline();
        self.dropped_in = home.latest();
        match (&mut self.origin, &self.reuse, &self.foreign_graph) {
            (Origin::Allocator(block), Reuse::Stream, None) => {
                uses.is_left_to(home) && block.free_for(home, self.dropped_in)
            }
            (Origin::Allocator(block), Reuse::Stream, Some(life)) => {
                uses.is_left_to(home)
                    && foreign_capture::is_current(&self.stream, life)
                    && block.free_for(life, GraphLife::END)
            }
            (Origin::Allocator(block), Reuse::Graph(life), _) => {
                // If this fails, the block still has to wait for the graph.
                self.foreign_graph = Some(life.clone());
                block.free_for(life, GraphLife::END)
            }
            (Origin::Resource(resource, _), _, None) => {
                if resource.is_stream_ordered() && self.follow(uses) {
                    // The record stays pending, so that a trim waits until the free has happened.
                    self.free_to_resource();
                    self.dropped_in = self.stream.timeline().latest();
                }
                false
            }
            // Borrowed memory goes back to its owner in the stream's order.
            (Origin::None, ..) => uses.is_left_to(home) || self.follow(uses),
            _ => false,
        }
    }

    fn other_use(&self) -> Option<(&Shared<Timeline>, Epoch)> {
        let graph = self
            .foreign_graph
            .as_ref()
            .filter(|it| !it.has_ended(GraphLife::END));
        Some(
            graph.map_or((self.stream.timeline(), self.dropped_in), |life| {
                (life, GraphLife::END)
            }),
        )
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.origin, Origin::Resource(..)) {
            self.free_to_resource();
        }
    }
}

/// The error for memory that would have to move while a graph has its address.
pub(super) fn used_by_a_graph() -> Error {
    invalid(&"into_raw has to move this buffer, and a graph uses it: drop the graph first")
}

/// The part of a device buffer that does not depend on its element type.
pub(super) struct DeviceMemory {
    tracked: Tracked<Allocation>,
    address: CUdeviceptr,
}

impl DeviceMemory {
    /// A record that owns nothing yet. It is made first, so that nothing can fail once there is
    /// something to lose.
    #[inline(always)]
    fn empty(stream: &Stream, layout: Layout) -> Result<Self> {
        let allocation = Allocation {
            origin: Origin::None,
            layout,
            stream: stream.running().clone(),
            reuse: Reuse::Nobody,
            foreign_graph: None,
            dropped_in: NEVER,
        };
        let tracked = Tracked::new(stream.device(), Place::Device, Uses::default(), allocation)?;
        Ok(Self {
            tracked,
            address: 0,
        })
    }

    #[inline]
    fn allocation(&mut self) -> &mut Allocation {
        // SAFETY: this never clones its `Tracked`.
        unsafe { self.tracked.value_mut() }
    }

    /// Takes over a block, and returns the last epoch in which `owner` may still be using that.
    #[inline(always)]
    fn take_block(&mut self, owner: &Timeline, reuse: Reuse) -> Result<Epoch> {
        let (device, size) = (owner.device(), self.allocation().layout.size());
        let allocate = || Allocator::for_device(device).allocate(size, Some(owner));
        let (block, epoch) = device.allocate_with_retry(allocate)?;
        self.address = block.address;
        (self.allocation().origin, self.allocation().reuse) = (Origin::Allocator(block), reuse);
        Ok(epoch)
    }

    /// Counts all work on the deallocation stream so far as a write. The first use cannot fail.
    fn start_after_stream(&self) -> Result<()> {
        self.resource().add_use(self.stream().timeline(), true)
    }

    /// Allocates from this crate's allocator.
    pub(super) fn allocate(stream: &Stream, layout: Layout) -> Result<Self> {
        let (_current, timeline) = (stream.enter()?, stream.timeline());
        // On a dead device this question fails, which a block that is kept would not show.
        if timeline.is_capturing()? || stream.recording().is_some() {
            return Self::allocate_in_capture(stream, layout);
        }
        if Allocator::for_device(stream.device()).limit() == 0 {
            return Self::allocate_from(
                stream,
                layout,
                fallible::boxed(Exact::of(stream.device())?)?,
            );
        }
        let mut memory = Self::empty(stream, layout)?;
        if layout.size() > 0 {
            let epoch = memory.take_block(timeline, Reuse::Stream)?;
            // Other code may be about to write it through the raw stream.
            let epoch = if timeline.is_exposed() {
                timeline.latest()
            } else {
                epoch
            };
            // SAFETY: the record is new.
            *unsafe { memory.tracked.first_uses() } = Uses::written_in(timeline, epoch);
        }
        Ok(memory)
    }

    /// Allocates clean memory, or that of an earlier temporary of the same capture.
    #[cold]
    fn allocate_in_capture(stream: &Stream, layout: Layout) -> Result<Self> {
        let mut memory = Self::empty(stream, layout)?;
        if layout.size() == 0 {
            return Ok(memory);
        }
        let Some(recording) = stream.recording() else {
            let life = foreign_capture::graph_life(stream)?;
            memory.take_block(&life, Reuse::Stream)?;
            memory.allocation().foreign_graph = Some(life);
            return Ok(memory);
        };
        // Each launch may write the memory as an earlier temporary, even if it never uses this buffer.
        let resource = memory.resource().clone();
        stream.run(&[Access::new(&resource, true)], |_| {
            let life = recording.life_of(stream.timeline())?;
            memory.take_block(
                &life,
                Reuse::Recording(stream.queue().clone(), life.clone()),
            )
        })?;
        // That temporary may still be being zeroed.
        memory.start_after_stream()?;
        Ok(memory)
    }

    /// Allocates from a resource.
    pub(super) fn allocate_from(
        stream: &Stream,
        layout: Layout,
        resource: Box<dyn MemoryResource>,
    ) -> Result<Self> {
        let (device, stream) = (stream.device(), stream.running());
        let _entered = device.enter_relaxed()?;
        let mut memory = Self::empty(stream, layout)?;
        if layout.size() == 0 {
            return Ok(memory);
        }
        housekeeping::before_creation(device);
        // An allocation that other code captured would be repeated at each launch, and never freed.
        let mut side = None;
        if stream.timeline().is_captured_by_others()? {
            memory.allocation().foreign_graph = Some(foreign_capture::graph_life(stream)?);
            side = Some(Stream::new(device)?);
        }
        let allocate = || resource.allocate(layout, side.as_ref().unwrap_or(stream));
        memory.address = device.allocate_with_retry(allocate)?;
        memory.allocation().origin = Origin::Resource(resource, memory.address);
        side.map_or_else(|| memory.start_after_stream(), |side| side.synchronize())?;
        Ok(memory)
    }

    /// Wraps other code's memory, which `resource` will free if there is one.
    pub(super) fn adopt(
        stream: &Stream,
        address: CUdeviceptr,
        layout: Layout,
        resource: Option<Box<dyn MemoryResource>>,
    ) -> Result<Self> {
        refuse_fork()?;
        check_address(address, layout)?;
        housekeeping::before_creation(stream.device());
        let mut memory = Self::empty(stream, layout)?;
        memory.start_after_stream()?;
        memory.address = address;
        if let Some(resource) = resource.filter(|_| address != 0) {
            memory.allocation().origin = Origin::Resource(resource, address);
        }
        Ok(memory)
    }

    #[inline]
    pub(super) fn resource(&self) -> &Resource {
        self.tracked.resource()
    }

    #[inline]
    pub(super) fn address(&self) -> CUdeviceptr {
        self.address
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.tracked.value().stream
    }

    pub(super) fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        refuse_fork()?;
        if stream.device() != self.resource().device() {
            return Err(invalid(&"the stream is on another device than the buffer"));
        }
        if !Shared::same(stream.timeline(), self.stream().timeline()) {
            // Undeclared work on the old stream was relying on the free being behind it.
            self.resource().add_use(self.stream().timeline(), false)?;
            (self.allocation().stream, self.allocation().reuse) =
                (stream.running().clone(), Reuse::Nobody);
        }
        Ok(())
    }

    /// Hands the elements to the caller, at an address that the documented call can free.
    pub(super) fn give_up(&mut self) -> Result<CUdeviceptr> {
        let (stream, layout) = (self.stream().clone(), self.tracked.value().layout);
        if matches!(self.tracked.value().origin, Origin::Allocator(_)) {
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
                driver::memcpy_async(copy.address, self.address, layout.size(), raw)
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
        let Reuse::Recording(
            Queue {
                timeline,
                recording: Some(recording),
            },
            life,
        ) = &self.tracked.value().reuse
        else {
            return;
        };
        if !is_forked() && recording.give_up(self.resource(), timeline, self.stream().timeline()) {
            self.allocation().reuse = Reuse::Graph(life.clone());
        }
    }
}

impl Drop for DeviceMemory {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.tracked.value().reuse, Reuse::Recording(..)) {
            self.offer_to_recording();
        }
    }
}

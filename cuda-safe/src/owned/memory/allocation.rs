//! How a device buffer's memory goes back when its last owner has gone.

use alloc::boxed::Box;
use core::{alloc::Layout, mem};

use super::allocator::{Allocator, Block};
use super::{foreign_capture, resource::MemoryResource};
use crate::fallible::Shared;
use crate::owned::base::atomic::AtomicUsize;
use crate::owned::base::{MOST_DEVICES, PerDevice, Share, optional, or_report};
use crate::owned::order::{Cost, Epoch, GraphLife, Recording, Release, Resource, Timeline, Uses};
use crate::owned::stream::Stream;
use crate::sys::driver::CUdeviceptr;

/// The bytes of the blocks that are waiting for other streams than their own.
static DEFERRED: PerDevice<AtomicUsize> = PerDevice([const { AtomicUsize::new(0) }; MOST_DEVICES]);

/// Who gets the memory back.
pub(super) enum Origin {
    /// Nobody: the buffer is empty or borrowed.
    None,
    Allocator(Block),
    Resource(Box<dyn MemoryResource>, CUdeviceptr),
    /// The buffer that this is a part of.
    Whole(Resource),
}

/// Who may use an allocator's block again before its work has finished.
pub(super) enum Reuse {
    Nobody,
    /// The deallocation stream, which also allocated it.
    Stream,
    /// Our capture, which allocated it, if the recording lets go of it.
    Recording(Shared<Recording>),
    /// The graph with this life, whose recording has let go of it after this epoch.
    Graph(Shared<Timeline>, Epoch),
}

pub(super) struct Allocation {
    pub(super) origin: Origin,
    pub(super) layout: Layout,
    pub(super) reuse: Reuse,
    /// The life of other code's graph, if the buffer was allocated in its capture.
    pub(super) foreign_graph: Option<Shared<Timeline>>,
    /// The deallocation stream, which the buffer leaves here when it is dropped.
    stream: Option<Stream>,
    /// A pending free is after all that this stream had queued by this epoch, declared or not.
    dropped_on: Option<(Shared<Timeline>, Epoch)>,
    deferred: Option<Share>,
}

/// Orders a stream after all uses, and returns whether that was possible now.
fn follow(stream: &Stream, uses: &Uses) -> bool {
    let home = stream.own_timeline();
    let follow_all = || {
        let _current = stream.enter()?;
        // A free on a capturing stream would fail, or become part of the graph.
        let mut is_ordered = home.hold().is_some() && !home.is_captured_by_others()?;
        for other in uses.iter().filter(|it| !Shared::same(&it.timeline, home)) {
            is_ordered = is_ordered && home.try_follow(&other.timeline, other.used)?;
        }
        Ok(is_ordered)
    };
    !home.context().was_reset() && optional(follow_all()) == Some(true)
}

impl Allocation {
    #[inline]
    pub(super) fn empty(layout: Layout) -> Self {
        Self::new(Origin::None, layout, Reuse::Nobody)
    }

    #[inline(always)]
    fn new(origin: Origin, layout: Layout, reuse: Reuse) -> Self {
        Self {
            origin,
            layout,
            reuse,
            foreign_graph: None,
            stream: None,
            dropped_on: None,
            deferred: None,
        }
    }

    /// A block that `Reuse::Stream` applies to.
    #[inline(always)]
    pub(super) fn of_stream(block: Block, layout: Layout) -> Self {
        Self::new(Origin::Allocator(block), layout, Reuse::Stream)
    }

    /// Frees a block that only the stream which allocated it has used, as most are. If that succeeds,
    /// this owns nothing any more.
    #[inline(always)]
    pub(super) fn free_if_local(&mut self, home: &Shared<Timeline>, uses: &Uses) -> bool {
        match (&mut self.origin, &self.reuse, &self.foreign_graph) {
            (Origin::Allocator(block), Reuse::Stream, None) => {
                uses.is_only(home) && block.free_for(home, home.latest())
            }
            _ => false,
        }
    }

    /// Takes the deallocation stream from a buffer that is being dropped.
    pub(super) fn leave(&mut self, stream: Stream, is_released_later: bool) {
        if is_released_later && stream.is_borrowed() && !matches!(self.origin, Origin::None) {
            return self.postpone(stream);
        }
        self.stream = Some(stream);
    }

    /// Prepares for a free that happens later.
    fn postpone(&mut self, stream: Stream) {
        self.dropped_on = Some((
            stream.own_timeline().clone(),
            stream.own_timeline().latest(),
        ));
        // The owner of a borrowed stream may destroy it as soon as its buffers have been dropped.
        if matches!(self.origin, Origin::Resource(..)) && !stream.is_borrowed() {
            self.stream = Some(stream);
        }
    }

    /// Frees the memory in the order of its stream, and returns whether nothing is left to do.
    fn release_on(&mut self, stream: &Stream, uses: &Uses) -> bool {
        let home = stream.own_timeline();
        match (&mut self.origin, &self.reuse, &self.foreign_graph) {
            (Origin::Allocator(block), Reuse::Stream, None) => {
                // Leaving a block to its other streams lets the stages of a pipeline overlap. Once a
                // few are waiting, this stream waits instead, or it would take new memory for ever.
                if !uses.is_left_to(home) {
                    let (device, size) = (home.device(), self.layout.size());
                    let limit = size.max(Allocator::for_device(device).limit() / 2);
                    self.deferred = Share::whole(DEFERRED.of(device), size, limit);
                    if self.deferred.is_some() || !follow(stream, uses) {
                        return false;
                    }
                }
                block.free_for(home, home.latest())
            }
            (Origin::Allocator(block), Reuse::Stream, Some(life)) => {
                uses.is_left_to(home)
                    && foreign_capture::is_current(stream, life)
                    && block.free_for(life, GraphLife::END)
            }
            (Origin::Allocator(block), Reuse::Graph(life, epoch), _) => {
                // If this fails, the block still has to wait for the graph.
                self.foreign_graph = Some(life.clone());
                block.free_for(life, *epoch)
            }
            (Origin::Resource(resource, _), _, None) => {
                if resource.is_stream_ordered() && follow(stream, uses) {
                    self.free_to_resource(home, Some(stream), false);
                }
                // The record stays pending, so that a trim waits until the free has happened.
                false
            }
            (Origin::Whole(whole), ..) => whole.add_uses(uses).is_ok(),
            // Borrowed memory goes back to its owner in the stream's order.
            (Origin::None, ..) => uses.is_left_to(home) || follow(stream, uses),
            _ => false,
        }
    }

    /// Frees a resource's memory, whose uses are before the end of `stream` unless they `have_ended`.
    fn free_to_resource(&mut self, home: &Timeline, stream: Option<&Stream>, have_ended: bool) {
        if home.context().was_reset() {
            self.origin = Origin::None;
            return;
        }
        // Without its device, a default stream's token would name some other stream.
        let entered = or_report(home.device().enter_relaxed());
        let is_ordered = matches!(&self.origin, Origin::Resource(it, _) if it.is_stream_ordered());
        let is_captured = || or_report(home.is_captured_by_others()) == Some(true);
        let hold = home.hold();
        let usable = stream.filter(|_| hold.is_some() && !(is_ordered && is_captured()));
        // If the stream is gone or has been captured, any other will do once the uses have ended.
        if (entered.is_none() && home.is_default()) || (usable.is_none() && !have_ended) {
            return;
        }
        let Origin::Resource(resource, address) = mem::replace(&mut self.origin, Origin::None)
        else {
            return;
        };
        let stream = usable
            .cloned()
            .map_or_else(|| Stream::new(home.device()), Ok);
        if let Some(stream) = stream.as_ref().ok().filter(|_| is_ordered) {
            stream.own_timeline().note_free();
        }
        // SAFETY: the memory is this resource's, and the caller has seen to its uses.
        or_report(stream.and_then(|it| unsafe { resource.deallocate(address, self.layout, &it) }));
    }
}

impl Release for Allocation {
    fn cost(&self) -> Cost {
        match self.origin {
            // A part may be the last owner of any kind of whole.
            Origin::Resource(..) | Origin::Whole(_) => Cost::Callback,
            Origin::None | Origin::Allocator(_) => Cost::Cheap,
        }
    }

    fn release_in_stream_order(&mut self, uses: &Uses) -> bool {
        let Some(stream) = self.stream.take() else {
            return false;
        };
        let is_released = self.release_on(&stream, uses);
        if !is_released {
            self.postpone(stream);
        }
        is_released
    }

    fn other_use(&self) -> Option<(&Shared<Timeline>, Epoch)> {
        match &self.foreign_graph {
            Some(life) if !life.has_ended(GraphLife::END) => Some((life, GraphLife::END)),
            _ => self.dropped_on.as_ref().map(|it| (&it.0, it.1)),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let (Origin::Resource(..), Some((home, _))) = (&self.origin, self.dropped_on.take()) {
            let stream = self.stream.take();
            self.free_to_resource(&home, stream.as_ref(), true);
        }
    }
}

//! The end of a stream. Its timeline lives on in the uses of whatever it used, and must be able to
//! answer for its work without it.

use core::mem::ManuallyDrop;

use super::capture_of;
use crate::owned::base::atomic::{AtomicBool, Ordering::Relaxed};
use crate::owned::base::{Handle, callback, is_forked, or_report};
use crate::owned::order::{
    Cost, Dropped, Epoch, Place, StreamKind, Timeline, Tracked, Uses, housekeeping, release,
};
use crate::{Result, fallible::Shared, sys::driver::CUstream_st};

/// A raw stream, which is closed when this is dropped, or after a capture that other code is making.
pub(super) struct RawStream(ManuallyDrop<Open>);

/// Its fields are dropped in this order, so the timeline lets go of the handle before that goes.
struct Open {
    timeline: Sealing,
    handle: Handle<CUstream_st>,
    /// The id of the capture that other code was making when the stream was adopted.
    adopted_in: Option<u64>,
    /// A free relies on being after work that was queued before the adoption.
    stands_for_earlier_work: AtomicBool,
}

/// Seals the timeline even if the error hook panics while the stream is being closed.
struct Sealing(Shared<Timeline>);

impl RawStream {
    pub(super) fn open(
        handle: Handle<CUstream_st>,
        kind: StreamKind,
        adopted_in: Option<u64>,
    ) -> Result<Self> {
        // SAFETY: `Open` seals the timeline before it drops the handle.
        let timeline = unsafe { Timeline::new(handle.context(), handle.raw(), kind) };
        let timeline = Sealing(release::register(timeline)?);
        Ok(Self(ManuallyDrop::new(Open {
            timeline,
            handle,
            adopted_in,
            stands_for_earlier_work: AtomicBool::new(false),
        })))
    }

    pub(super) fn stand_for_earlier_work(&self) {
        self.0.stands_for_earlier_work.store(true, Relaxed);
    }

    pub(super) fn handle(&self) -> &Handle<CUstream_st> {
        &self.0.handle
    }

    pub(super) fn timeline(&self) -> &Shared<Timeline> {
        &self.0.timeline.0
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if is_forked() {
            return;
        }
        // SAFETY: this is the field's last use.
        let open = unsafe { ManuallyDrop::take(&mut self.0) };
        if callback::is_inside() && open.handle.is_owned() {
            return callback::postpone(Self(ManuallyDrop::new(open)));
        }
        let timeline = &open.timeline.0;
        // Destroying the stream would end a capture that other code began on it.
        if open.handle.is_owned() && or_report(timeline.is_open_and_captured()) == Some(true) {
            let (device, uses) = (
                timeline.device(),
                Uses::written_in(timeline, timeline.latest()),
            );
            or_report(Tracked::new(
                device,
                Place::Device,
                uses,
                Dropped(open, Cost::Callback),
            ));
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let timeline = &self.timeline.0;
        let is_all_recorded =
            self.adopted_in.is_some() && !self.stands_for_earlier_work.load(Relaxed);
        if is_all_recorded && !timeline.context().was_reset() {
            // SAFETY: the stream is valid until this returns.
            let capture = or_report(unsafe { capture_of(self.handle.raw()) }).flatten();
            if capture.map(|it| it.0) == self.adopted_in {
                // All of its work went into that capture, and none to the device.
                timeline.note_finished(Epoch::MAX);
            }
        }
        timeline.mark_end();
    }
}

impl Drop for Sealing {
    fn drop(&mut self) {
        self.0.seal();
        if !release::retire(&self.0) {
            housekeeping::request(self.0.device());
        }
    }
}

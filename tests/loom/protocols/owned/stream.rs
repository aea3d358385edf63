//! A created stream, with the library's own waits and its own end.

#[path = "../../../../cuda-safe/src/owned/stream/closing.rs"]
mod closing;
#[path = "../../../../cuda-safe/src/owned/stream/waiting.rs"]
mod waiting;

use super::base::{Device, DeviceGuard, Handle};
use super::order::{Access, Accesses, Queue, StreamKind, Timeline};
use crate::sys::driver::{CUgraph, CUstream};
use crate::{Result, driver, fallible::Shared};

pub(crate) struct Stream {
    pub(crate) queue: Queue,
    _raw: closing::RawStream,
}

impl Stream {
    pub(crate) fn new() -> Self {
        // SAFETY: the stream is new, and one with pending work may be destroyed.
        let handle =
            unsafe { Handle::create(Device, driver::stream_create, driver::stream_destroy) };
        let _raw = closing::RawStream::open(handle.unwrap(), StreamKind::Created, None).unwrap();
        let (timeline, recording) = (_raw.timeline().clone(), None);
        let queue = Queue {
            timeline,
            recording,
        };
        Self { queue, _raw }
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(crate) fn timeline(&self) -> &Shared<Timeline> {
        &self.queue.timeline
    }

    pub(crate) fn device(&self) -> Device {
        Device
    }

    pub(crate) fn run<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        (self.queue).submit(&Accesses::of(accesses), || work(self.timeline().raw()))
    }

    fn enter(&self) -> Result<DeviceGuard> {
        Device.enter()
    }

    fn refuse_capture(&self, _: &'static &'static str) -> Result<()> {
        Ok(())
    }
}

/// No stream of a model is captured.
unsafe fn capture_of(_: CUstream) -> Result<Option<(u64, CUgraph)>> {
    Ok(None)
}

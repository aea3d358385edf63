//! Graphs: capturing work once and replaying it.

use alloc::vec::Vec;
use core::{fmt, mem};

use crate::owned::base::{
    Cleanup, Device, Handle, Ownership, capture_gate, invalid, optional, same_device,
};
use crate::owned::order::{
    Access, Accesses, Cost, Kept, Place, Temporaries, Tracked, Uses, housekeeping, recording,
};
use crate::owned::stream::Stream;
use crate::sys::driver::{self as sys, CUgraphExec};
use crate::{Result, driver};

/// Recorded work that one call launches. It keeps alive the buffers and modules that it uses.
pub struct Graph {
    executable: Handle<sys::CUgraphExec_st>,
    kept: Vec<Kept>,
    /// Every launch writes this. That also keeps two threads from launching the graph at once,
    /// which CUDA does not allow.
    temporaries: Tracked<Temporaries>,
}

fn no_temporaries(device: Device) -> Result<Tracked<Temporaries>> {
    Tracked::new(
        device,
        Place::Device,
        Uses::default(),
        Temporaries::default(),
    )
}

impl Graph {
    /// Records the work that `record` queues on the stream it is given, without running it.
    ///
    /// That stream exists only for the capture, so the program's other streams and threads go on
    /// as usual. Buffers can be allocated on it; they are real at once, and one that is dropped again
    /// leaves its memory to later ones. Waiting for the stream, and copies that involve plain slices,
    /// are errors: use a [`HostBuffer`](crate::HostBuffer).
    ///
    /// It is an error if `record` queues work on other streams and none on this one.
    pub fn capture(device: Device, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        let capture = Capture::begin(device)?;
        let (result, has_strayed) = recording::noticing_strays(|| record(&capture.stream))?;
        let graph = result.and_then(|()| capture.instantiate(has_strayed));
        // These could not be destroyed during the capture.
        housekeeping::release_stalling(device, Cost::Synchronize, false);
        graph
    }

    /// Wraps an executable graph that other code made.
    ///
    /// # Safety
    ///
    /// `raw` must be of the device's primary context, stay valid while this lives, and not be used
    /// during a launch. If it is owned, nothing else may destroy it. Launching it must be sound at
    /// any time: what its work uses is neither kept alive nor ordered.
    pub unsafe fn from_raw(device: Device, raw: CUgraphExec, ownership: Ownership) -> Result<Self> {
        let executable = Handle::borrow(device, raw, driver::graph_exec_destroy)?;
        let (kept, temporaries) = (Vec::new(), no_temporaries(device)?);
        // SAFETY: the caller vouches for the handle, and a running graph may be destroyed.
        unsafe { executable.set_ownership(ownership) };
        Ok(Self {
            executable,
            kept,
            temporaries,
        })
    }

    /// The raw handle, valid while this lives.
    pub fn as_raw(&self) -> CUgraphExec {
        self.executable.raw()
    }

    /// Gives up the handle. What the graph uses is never freed, since it may run at any time.
    pub fn into_raw(self) -> CUgraphExec {
        self.kept.into_iter().for_each(mem::forget);
        if !self.temporaries.value().is_empty() {
            mem::forget(self.temporaries);
        }
        self.executable.disown()
    }

    /// The device that the graph runs on.
    pub fn device(&self) -> Device {
        self.executable.device()
    }

    /// Queues the recorded work, in order with all other use of its buffers.
    ///
    /// It is an error while the host holds a guard on a [`HostBuffer`](crate::HostBuffer) that
    /// conflicts with the graph's use of it.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let message = &"the graph is on another device than the stream";
        same_device(message, self.device(), stream.device())?;
        let _current = self.device().enter()?;
        stream.refuse_capture(&"a graph cannot be launched inside a capture")?;
        let accesses = Accesses {
            code: Access::new(self.temporaries.resource(), true),
            listed: &[],
            kept: &self.kept,
        };
        // SAFETY: the submission has the graph to itself. The memory that the work uses is kept
        // alive, ordered and free of the host's guards. The kernels were vouched for when recorded.
        stream.queue().submit(&accesses, || unsafe {
            driver::graph_launch(self.as_raw(), stream.timeline().raw())
        })
    }
}

/// A capture in progress. Dropping it ends the capture and discards the work.
struct Capture {
    stream: Stream,
    temporaries: Tracked<Temporaries>,
    /// It is gone once the capture has ended.
    pass: Option<capture_gate::CapturePass>,
}

impl Capture {
    fn begin(device: Device) -> Result<Self> {
        let _current = device.enter()?;
        let (stream, temporaries) = (Stream::for_capture(device)?, no_temporaries(device)?);
        let pass = Some(capture_gate::begin_capture(false)?);
        // In the stricter modes CUDA would fail unrelated calls, on other threads too.
        let mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is new and knows that it records, and the pass keeps device waits off.
        unsafe { driver::stream_begin_capture(stream.timeline().raw(), mode) }?;
        Ok(Self {
            stream,
            temporaries,
            pass,
        })
    }

    /// Returns the captured graph and what it uses. The device must be current.
    fn end(&mut self) -> Result<(Handle<sys::CUgraph_st>, Vec<Kept>)> {
        let (_pass, origin) = (self.pass.take(), self.stream.timeline());
        let (kept, temporaries) = self
            .stream
            .recording()
            .map(|it| it.end())
            .unwrap_or_default();
        // SAFETY: a capture clones this only after its end.
        *unsafe { self.temporaries.value_mut() } = temporaries;
        // The side stream may still be zeroing them. A first use cannot fail.
        let noted = (self.temporaries.resource()).add_use(self.stream.running().timeline(), true);
        let branches = self.stream.take_branches();
        let joined = (branches.iter())
            .try_for_each(|it| origin.follow(it.timeline(), it.timeline().latest()));
        // SAFETY: `self` keeps the stream alive, and the graph that it returns is ours.
        let graph = unsafe {
            let raw = driver::stream_end_capture(origin.raw());
            raw.and_then(|raw| Handle::borrow_in(origin.context(), raw, driver::graph_destroy))
                .inspect(|graph| graph.set_ownership(Ownership::Owned))
        };
        noted.and(joined)?;
        Ok((graph?, kept))
    }

    fn instantiate(mut self, has_strayed: bool) -> Result<Graph> {
        let device = self.stream.device();
        let _entered = device.enter_relaxed()?;
        let (template, kept) = self.end()?;
        // SAFETY: the template is valid, and no other thread knows it.
        if has_strayed && unsafe { driver::graph_get_nodes(template.raw(), &mut []) }? == 0 {
            return Err(invalid(
                &"the capture is empty, and its closure ran work on another stream: use the stream that the closure is given",
            ));
        }
        let flags = sys::CUgraphInstantiate_flags::empty();
        // SAFETY: no other thread knows the template, and `launch` honours what is kept.
        let executable = unsafe {
            let instantiate = || driver::graph_instantiate_with_flags(template.raw(), flags);
            Handle::create(
                device,
                || device.allocate_with_retry(instantiate),
                driver::graph_exec_destroy,
            )
        }?;
        let temporaries = self.temporaries.clone();
        Ok(Graph {
            executable,
            kept,
            temporaries,
        })
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if self.pass.is_some() {
            if let Some(_cleanup) = Cleanup::enter(self.stream.device()) {
                optional(self.end());
            }
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Graph({:p}, {:?})", self.as_raw(), self.device())
    }
}

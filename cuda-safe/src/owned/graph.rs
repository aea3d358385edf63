//! Graphs: capturing work once and replaying it.

use alloc::vec::Vec;
use core::{fmt, mem};

use super::{
    Device, Ownership, Stream,
    captures::Counted,
    context::Cleanup,
    handle::{Handle, non_null},
    invalid,
    lock::Spin,
    or_report,
    order::{
        recording::{Kept, Recording},
        submit::Accesses,
    },
};
use crate::{
    Result, driver,
    fallible::Shared,
    sys::driver::{self as sys, CUgraphExec},
};

/// Recorded work that one call launches. It keeps alive the buffers and modules that it uses.
pub struct Graph {
    executable: Handle<sys::CUgraphExec_st>,
    kept: Vec<Kept>,
    /// How many of those are host buffers. They come first.
    on_host: usize,
    /// CUDA does not synchronise the use of one graph from several threads.
    launching: Spin<()>,
}

impl Graph {
    /// Records the work that `record` queues on the stream it is given, without running it.
    ///
    /// That stream exists only for the capture, so the program's other streams and threads go on
    /// as usual. Buffers can be allocated on it; they are real at once. Waiting for it, and copies
    /// that involve plain slices, are errors: use a [`HostBuffer`](crate::HostBuffer).
    pub fn capture(device: Device, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        let capture = Capture::begin(device)?;
        record(&capture.stream)?;
        capture.instantiate()
    }

    /// Wraps an executable graph that other code made.
    ///
    /// # Safety
    ///
    /// `raw` must be of the device's primary context, stay valid while this lives, and not be used
    /// during a launch. If it is owned, nothing else may destroy it. Launching it must be sound at
    /// any time: what its work uses is neither kept alive nor ordered.
    pub unsafe fn from_raw(device: Device, raw: CUgraphExec, ownership: Ownership) -> Result<Self> {
        let raw = non_null(raw)?;
        Ok(Self {
            // SAFETY: the caller vouches for the handle, and a running graph may be destroyed.
            executable: unsafe { Handle::new(device, raw, ownership, driver::graph_exec_destroy) },
            kept: Vec::new(),
            on_host: 0,
            launching: Spin::new(()),
        })
    }

    /// The raw handle, valid while this lives.
    pub fn as_raw(&self) -> CUgraphExec {
        self.executable.raw()
    }

    /// Gives up the handle. What the graph uses is never freed, since it may run at any time.
    pub fn into_raw(self) -> CUgraphExec {
        mem::forget(self.kept);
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
        stream.refuse_recording(&"a graph cannot be launched inside a capture")?;
        if stream.device() != self.device() {
            return Err(invalid(&"the graph is on another device than the stream"));
        }
        let _current = self.device().enter()?;
        let mut claims = Claims {
            kept: &self.kept,
            count: 0,
        };
        let accesses = Accesses {
            kept: &self.kept,
            ..Accesses::of(&[])
        };
        stream.run(&accesses, |raw| {
            // Not before now: `run` may have waited for a thread that needs either of these.
            for kept in self.kept.iter().take(self.on_host) {
                kept.claim_from_host()?;
                claims.count += 1;
            }
            let _launching = self.launching.lock();
            // SAFETY: the lock is held. The memory that the work uses is kept alive, ordered by
            // `run` and claimed from the host. The kernels were vouched for when recorded.
            unsafe { driver::graph_launch(self.as_raw(), raw) }
        })
    }
}

/// Holds the host off the first `count` things that a graph keeps, until the launch is on record.
struct Claims<'a> {
    kept: &'a [Kept],
    count: usize,
}

impl Drop for Claims<'_> {
    fn drop(&mut self) {
        let claimed = self.kept.iter().take(self.count);
        claimed.for_each(Kept::return_to_host);
    }
}

/// A capture in progress. Dropping it ends the capture and discards the work.
struct Capture {
    stream: Stream,
    recording: Shared<Recording>,
    ended: bool,
    /// Last, so that the capture is over when this is dropped.
    _counted: Counted,
}

impl Capture {
    fn begin(device: Device) -> Result<Self> {
        let _current = device.enter()?;
        let recording = Shared::new(Recording::new(Stream::new(device)?))?;
        let stream = Stream::create(device, 0, Some(recording.clone()))?;
        let counted = Counted::new();
        // In the stricter modes CUDA would fail unrelated calls, on other threads too.
        let mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is new and knows that it records, so none of its work counts as done.
        unsafe { driver::stream_begin_capture(stream.as_raw(), mode) }?;
        Ok(Self {
            stream,
            recording,
            ended: false,
            _counted: counted,
        })
    }

    fn end(&mut self) -> Result<(Handle<sys::CUgraph_st>, Vec<Kept>)> {
        self.ended = true;
        let (kept, branches) = self.recording.finish();
        let origin = self.stream.timeline();
        let joined = branches.iter().try_for_each(|branch| {
            let branch = branch.timeline();
            origin.follow(branch, branch.epoch()).map(drop)
        });
        // SAFETY: `self` keeps the stream alive, and the graph that it returns is ours.
        let graph = unsafe {
            driver::stream_end_capture(self.stream.as_raw()).map(|raw| {
                Handle::new(
                    origin.device(),
                    raw,
                    Ownership::Owned,
                    driver::graph_destroy,
                )
            })
        };
        joined?;
        Ok((graph?, kept))
    }

    fn instantiate(mut self) -> Result<Graph> {
        let device = self.stream.device();
        let _current = device.enter()?;
        let (template, mut kept) = self.end()?;
        let flags = sys::CUgraphInstantiate_flags::empty();
        // SAFETY: no other thread knows the template, and `launch` honours what is kept.
        let mut graph = unsafe {
            let raw = driver::graph_instantiate_with_flags(template.raw(), flags)?;
            Graph::from_raw(device, raw, Ownership::Owned)?
        };
        for index in 0..kept.len() {
            if kept[index].is_on_host() {
                kept.swap(graph.on_host, index);
                graph.on_host += 1;
            }
        }
        graph.kept = kept;
        Ok(graph)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        if let Some(_cleanup) = Cleanup::enter(self.stream.device()) {
            or_report(self.end());
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Graph({:p}, {:?})", self.as_raw(), self.device())
    }
}

//! The streams of this crate's captures: beginning one, drawing other streams in, and ending it.

use alloc::vec::Vec;
use core::{marker::PhantomData, ptr, slice};

use super::closing::RawStream;
use super::stand_in::StandIn;
use super::{Recorder, Stream};
use crate::fallible::{self, Shared};
use crate::owned::base::capture_gate::{self, CapturePass};
use crate::owned::base::{
    Cleanup, Handle, Lock, Ownership, ThreadId, capturing, invalid, is_forked, optional,
};
use crate::owned::order::{
    Accesses, Epoch, Features, Recorded, Recording, StreamKind, Suspension, Timeline, closures,
    guarded,
};
use crate::sys::driver::{self as sys, CUgraph, CUgraphNode};
use crate::{Error, Kind, Result, driver};

/// In the stricter modes CUDA would fail unrelated calls, on other threads too.
const MODE: sys::CUstreamCaptureMode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;

/// A stream of a capture in progress. The driver crashes if one is destroyed before the capture is over.
struct Member {
    /// Its address does not change.
    stream: Shared<Stream>,
    /// The thread that began the capture, which alone may draw the program's streams into it.
    thread: ThreadId,
    /// What this stream took from one that existed before. The fields are dropped in this order.
    _loan: Loan,
}

#[derive(Default)]
struct Loan {
    _stand_in: Option<StandIn>,
    _suspension: Option<Suspension>,
}

/// Sorted by the ids of their timelines.
static MEMBERS: Lock<Vec<Member>> = Lock::new(Vec::new());

fn enlist(stream: &Stream, thread: ThreadId, loan: Loan) -> Result<()> {
    let stream = Shared::new(stream.clone())?;
    // It is declared first, so that on failure it is dropped after the lock.
    let member = Member {
        stream,
        thread,
        _loan: loan,
    };
    let mut members = MEMBERS.lock();
    fallible::reserved(members.try_reserve(1))?;
    let index = members
        .partition_point(|it| it.stream.own_timeline().id() < member.stream.own_timeline().id());
    members.insert(index, member);
    Ok(())
}

/// Takes the newest member that matches off the list.
fn dismiss(matches: impl Fn(&Stream) -> bool) -> Option<Member> {
    let mut members = MEMBERS.lock();
    let index = members.iter().rposition(|it| matches(&it.stream))?;
    Some(members.remove(index))
}

/// The recording stream that has this timeline, and its capture's thread, unless that capture has ended.
pub(super) fn member_with(timeline: &Timeline) -> Option<(Stream, ThreadId)> {
    let members = MEMBERS.lock();
    let found = members
        .iter()
        .find(|it| it.stream.own_timeline().id() == timeline.id())?;
    Some((Stream::clone(&found.stream), found.thread))
}

/// The stream of this thread's capture that has the same raw stream as `wrapper`.
pub(super) fn stand_in_for_wrapper(wrapper: &Stream) -> Option<&Stream> {
    (wrapper.own_timeline().is_exposed() && !is_forked()).then_some(())?;
    let (timeline, members) = (wrapper.own_timeline(), MEMBERS.lock());
    let is_same = |it: &Timeline| it.raw() == timeline.raw() && it.device() == timeline.device();
    let found = members
        .iter()
        .find(|it| it.thread == ThreadId::current() && is_same(it.stream.own_timeline()));
    let found = ptr::from_ref::<Stream>(&found?.stream);
    // SAFETY: the member is of this thread's capture, and so lives until that has ended.
    Some(unsafe { &*found })
}

pub(crate) fn ended() -> Error {
    capturing(&"this stream belongs to a capture that has ended")
}

impl Stream {
    fn recorder(&self) -> Option<Recorder> {
        self.active().0.recorder.clone()
    }

    fn records_with(&self, other: &Self) -> bool {
        self.0.queue.is_in_capture_with(&other.0.queue)
    }

    /// A recording stream on this stream's raw handle, which stands in for it. The device must be current.
    fn lend(&self, side: Stream, recording: Shared<Recording>) -> Result<Self> {
        let timeline = self.own_timeline();
        if timeline.raw() == sys::CU_STREAM_LEGACY {
            return Err(capturing(
                &"CUDA cannot capture the legacy default stream, or another thread's default stream",
            ));
        }
        if timeline.is_default() {
            recording.bind_to_this_thread();
        }
        let _suspension = Some(Suspension::begin(timeline)?);
        let handle = Handle::borrow_in(timeline.context(), timeline.raw(), driver::stream_destroy)?;
        let recorder = Recorder {
            recording,
            owner: self.clone(),
            side,
        };
        let stream = Self::assemble(
            RawStream::open(handle, StreamKind::Recording, None)?,
            Some(recorder),
            None,
        )?;
        // SAFETY: the capture's end drops the member on this thread. The suspension shows that the thread
        // is inside no submission to the stream, and a capture ends outside the calls of its closure.
        let _stand_in = Some(unsafe { StandIn::new(self, &stream) }?);
        enlist(
            &stream,
            ThreadId::current(),
            Loan {
                _stand_in,
                _suspension,
            },
        )?;
        Ok(stream)
    }

    /// Orders this stream after `epoch` of a recording stream. As in CUDA, a stream that is not recording
    /// joins that capture.
    pub(super) fn follow_recording(&self, other: &Timeline, epoch: Epoch) -> Result<()> {
        let (_current, (member, thread)) = (
            self.device().enter()?,
            member_with(other).ok_or_else(ended)?,
        );
        let follow = |stream: &Self| {
            let follow = || stream.0.queue.timeline.follow(other, epoch);
            stream.0.queue.submit(&Accesses::of(&[]), follow)
        };
        let may_join = self.recording().is_none()
            && thread == ThreadId::current()
            && self.device() == member.device();
        match member.0.recorder.clone() {
            _ if self.active().records_with(&member) => follow(self.active()),
            Some(Recorder {
                side, recording, ..
            }) if may_join => {
                let joined = self.lend(side, recording)?;
                follow(&joined).inspect_err(|_| drop(dismiss(|it| Shared::same(&it.0, &joined.0))))
            }
            _ => Err(capturing(&"the two streams are not in the same capture")),
        }
    }

    /// A new stream that starts after the work queued so far. In a capture it records a parallel branch
    /// of the same graph. It is in this stream's green context, if there is one.
    pub fn branch(&self) -> Result<Self> {
        let branch = Self::create(self.device(), 0, self.recorder(), self.green())?;
        // Being inside a submission keeps the capture from ending between these steps.
        self.run(&[], |_| {
            if self.recording().is_some() {
                let thread = member_with(self.timeline()).ok_or_else(ended)?.1;
                enlist(&branch, thread, Loan::default())?;
            }
            let joined = branch.wait_for(self);
            let joined = joined.map(|()| {
                let (own, parent) = (branch.timeline(), self.timeline());
                own.inherit_order(&mut guarded::lock(), parent)
            });
            joined.inspect_err(|_| drop(dismiss(|it| Shared::same(&it.0, &branch.0))))
        })?;
        Ok(branch)
    }

    /// The timelines of the other streams in this one's capture. No lock is held between them.
    fn branches(&self) -> impl Iterator<Item = Shared<Timeline>> {
        let (own, mut last_id) = (self.active(), 0);
        core::iter::from_fn(move || {
            let members = MEMBERS.lock();
            let later =
                &members[members.partition_point(|it| it.stream.own_timeline().id() <= last_id)..];
            let is_other = |it: &&Member| {
                it.stream.records_with(own) && !Shared::same(&(*it.stream).0, &own.0)
            };
            let timeline = later.iter().find(is_other)?.stream.own_timeline().clone();
            last_id = timeline.id();
            Some(timeline)
        })
    }

    /// Orders this recording stream after all that its capture has recorded.
    pub(crate) fn join_branches(&self) -> Result<()> {
        self.branches()
            .try_for_each(|it| self.timeline().follow(&it, it.latest()))
    }

    /// Records work that no other branch of the graph runs beside.
    pub(crate) fn record_alone(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (recording, timeline) = (self.recording().ok_or_else(ended)?, self.timeline());
        self.run(&[], |_| {
            recording.admit(Features::BARRIERS)?;
            let joined = recording.barrier(&guarded::lock()).map_or(0, |it| it.1);
            let mut unjoined = self.branches().filter(|it| it.last_used() > joined);
            unjoined.try_for_each(|it| timeline.follow(&it, it.latest()))?;
            work().map(|()| recording.set_barrier(timeline))
        })
    }

    /// Calls `inspect` with the graph that is being captured, and the nodes that the next one will follow.
    ///
    /// # Safety
    ///
    /// The caller must be inside a submission to this recording stream, and `inspect` must not read the
    /// nodes after it has called CUDA.
    pub(crate) unsafe fn with_capture_state<R>(
        &self,
        inspect: impl FnOnce(CUgraph, &[CUgraphNode]) -> Result<R>,
    ) -> Result<R> {
        let (mut graph, mut nodes, mut edges, mut count) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the stream is open, and the list is valid until the next call on it.
        unsafe {
            let (raw, graph_out) = (self.timeline().raw(), Some(&mut graph));
            let status = driver::stream_get_capture_info(
                raw,
                None,
                graph_out,
                Some(&mut nodes),
                Some(&mut edges),
                Some(&mut count),
            )?;
            if status != sys::CU_STREAM_CAPTURE_STATUS_ACTIVE {
                return Err(capturing(
                    &"an earlier call that CUDA cannot capture has ruined this capture",
                ));
            }
            inspect(
                graph,
                if count == 0 {
                    &[]
                } else {
                    slice::from_raw_parts(nodes, count)
                },
            )
        }
    }

    /// Makes this recording stream's next node follow `node` alone.
    ///
    /// # Safety
    ///
    /// The caller must be inside a submission to the stream, and the node must follow all its work.
    pub(crate) unsafe fn continue_after(&self, node: CUgraphNode) -> Result<()> {
        let (raw, flags) = (
            self.timeline().raw(),
            sys::CU_STREAM_SET_CAPTURE_DEPENDENCIES,
        );
        // SAFETY: the stream is capturing the node's graph.
        unsafe { driver::stream_update_capture_dependencies(raw, &[node], None, flags) }
    }

    /// The stream that does this stream's real work during its captures.
    fn side(&self) -> Result<Self> {
        if let Some(side) = self.0.side.lock().clone() {
            return Ok(side);
        }
        let side = Self::new(self.device())?;
        Ok(self
            .0
            .side
            .lock()
            .get_or_insert_with(|| side.clone())
            .clone())
    }
}

/// A capture in progress. Dropping it ends the capture and discards the work.
pub(crate) struct Capture {
    stream: Stream,
    recording: Shared<Recording>,
    /// It is there from the driver's beginning of the capture to its end.
    pass: Option<CapturePass>,
    /// The closure submitted work to a stream that is not recording.
    has_strayed: bool,
    thread_bound: PhantomData<*const ()>,
}

impl Capture {
    fn new(stream: Stream, recording: Shared<Recording>) -> Self {
        Self {
            stream,
            recording,
            pass: None,
            has_strayed: false,
            thread_bound: PhantomData,
        }
    }

    /// Begins to record this thread's work on `stream`.
    pub(crate) fn begin(stream: &Stream) -> Result<Self> {
        let _current = stream.device().enter()?;
        stream.refuse_recording(&"this stream is in a capture already")?;
        let side = stream.side()?;
        let recording = Shared::new(Recording::new(side.timeline(), None)?)?;
        let mut capture = Self::new(stream.lend(side, recording.clone())?, recording);
        let pass = capture_gate::begin_capture(false)?;
        // SAFETY: the stream's timeline is suspended, and the pass keeps device waits off.
        unsafe { driver::stream_begin_capture(capture.stream.timeline().raw(), MODE) }?;
        capture.pass = Some(pass);
        Ok(capture)
    }

    /// Begins to record this thread's work on `parent` into the body of a conditional node.
    ///
    /// # Safety
    ///
    /// `body` must belong to the graph that `parent` records, and the caller must stay inside a submission
    /// to `parent` until the result is gone.
    pub(crate) unsafe fn begin_body(parent: &Stream, body: CUgraph) -> Result<Self> {
        let (parent, outer) = (parent.active(), parent.recorder().ok_or_else(ended)?);
        let recording = Shared::new(Recording::new(
            outer.side.timeline(),
            Some(&outer.recording),
        )?)?;
        let branch = outer.recording.branch_of(parent.own_timeline());
        let stream = Stream::create(
            parent.device(),
            0,
            Some(Recorder {
                recording: recording.clone(),
                ..outer
            }),
            parent.green(),
        )?;
        // SAFETY: the capture's end drops the member on this thread, outside the calls of its closure.
        let _stand_in = Some(unsafe { StandIn::new(parent, &stream) }?);
        enlist(
            &stream,
            ThreadId::current(),
            Loan {
                _stand_in,
                _suspension: None,
            },
        )?;
        recording.continue_branch(stream.timeline(), branch);
        let mut capture = Self::new(stream, recording);
        let pass = capture_gate::begin_capture(true)?;
        // SAFETY: the stream is new and knows that it records, and the caller vouches for the graph.
        unsafe {
            driver::stream_begin_capture_to_graph(
                capture.stream.timeline().raw(),
                body,
                &[],
                None,
                MODE,
            )
        }?;
        capture.pass = Some(pass);
        Ok(capture)
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) fn id(&self) -> u64 {
        self.recording.capture_id()
    }

    /// Runs the user's closure. Unless it `is_lenient`, its work on other streams is refused.
    pub(crate) fn record<R, E: From<Error>>(
        &mut self,
        is_lenient: bool,
        closure: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<R, E> {
        let result;
        (result, self.has_strayed) =
            closures::run(&self.recording, is_lenient, || closure(&self.stream))?;
        result
    }

    /// Ends the capture, and returns its graph and what that uses. The graph of a body stays its
    /// parent's. The device must be current.
    pub(crate) fn end(&mut self) -> (Result<Handle<sys::CUgraph_st>>, Recorded) {
        let (_pass, origin, recorded) = (
            self.pass.take(),
            self.stream.timeline(),
            self.recording.end(),
        );
        let joined = self.stream.join_branches();
        // SAFETY: `self` keeps the stream alive, and no other thread knows the graph.
        let graph = unsafe {
            let ended = driver::stream_end_capture(origin.raw());
            if ended.is_err() && self.recording.is_body() {
                self.recording.note_lost_body();
            }
            ended.and_then(|raw| {
                // The driver would follow the pointer to that body, so the graph is not even destroyed.
                if self.recording.has_lost_a_body() {
                    return Err(capturing(&"a call that CUDA cannot capture has ruined a conditional's body, and so this capture"));
                }
                let graph = Handle::borrow_in(origin.context(), raw, driver::graph_destroy)?;
                if !self.recording.is_body() {
                    graph.set_ownership(Ownership::Owned);
                }
                if self.has_strayed && driver::graph_get_nodes(raw, &mut [])? == 0 {
                    return Err(invalid(
                        &"the capture is empty, and its closure ran work on another stream: use the stream that the closure is given",
                    ));
                }
                Ok(graph)
            })
        };
        (joined.and(graph), recorded)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if is_forked() {
            return;
        }
        if self.pass.is_some() {
            let _cleanup = Cleanup::enter(self.stream.device());
            self.has_strayed = false;
            // A capture that a failed call has ruined ends with an error, which its caller has seen.
            let ruined = Some(sys::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED.0);
            let is_news = |error: &Error| error.code() != ruined && error.kind() != Kind::Capturing;
            optional(self.end().0.err().filter(is_news).map_or(Ok(()), Err));
        }
        while dismiss(|it| it.records_with(&self.stream)).is_some() {}
    }
}

//! Futures for streams, events, graph launches and copies, on any executor.
//!
//! Waking a thread takes longer than a short kernel does. So where the last wait was short, a future
//! asks the driver itself for a while, yielding to its executor in between. All other waiting is
//! done by [`helpers`], which a future reaches through [`protocol`].

mod helpers;
mod lanes;
mod pace;
mod protocol;
mod target;

use core::{
    fmt,
    future::{Future, IntoFuture},
    mem,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};
use std::{sync, time::Instant};

use bytemuck::Pod;

pub(crate) use self::{
    helpers::PuttingAside,
    target::{EventWaits, StreamWaits},
};
use self::{
    helpers::Report,
    pace::{Pace, SPIN},
    protocol::Signal,
    target::{Ending, Target},
};
use super::{
    Event, Graph, Stream, View, ViewMut, capturing,
    context::{Relaxed, is_forked, refuse_fork},
    or_report,
    order::timeline::Timeline,
};
use crate::{Result, fallible::Shared, report};

/// How much of the [`SPIN`] one poll may take.
const SLICE: Duration = Duration::from_micros(10);

/// A future that is ready when some work on a device has finished, or the device has faulted.
///
/// The work runs whether or not this is polled. Dropping this neither waits for the work nor cancels
/// it, and sends an error that nobody has seen to the [error hook](crate::set_error_hook). Only a
/// future for an [`Event`] borrows anything.
///
/// ```no_run
/// # use cuda_safe::{DeviceBuffer, HostBuffer, Stream};
/// # async fn f(stream: &Stream, sums: &DeviceBuffer<f32>) -> cuda_safe::Result<()> {
/// let mut host = HostBuffer::pinned(stream.device(), sums.len())?;
/// stream.copy_async(sums, &mut host).await?;
/// println!("{:?}", host.read()?);
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing waits for the work, or learns of its failure, unless this is awaited"]
pub struct Completion<'a> {
    origin: Origin<'a>,
    stage: Stage,
    first_poll: Option<Instant>,
}

enum Origin<'a> {
    Stream(Shared<Timeline>),
    Event(&'a Event),
}

enum Stage {
    /// No helper knows of it yet.
    Asking(Target),
    HandedOver(Shared<Signal<Report>>),
    /// Known without a wait, and not returned yet.
    Settled(Result<()>),
    Returned(Result<()>),
}

impl<'a> Completion<'a> {
    fn new(origin: Origin<'a>, stage: Result<Stage>) -> Self {
        Self {
            origin,
            stage: stage.unwrap_or_else(|error| Stage::Settled(Err(error))),
            first_poll: None,
        }
    }

    fn pace(&self) -> &Pace {
        match &self.origin {
            Origin::Stream(timeline) => &timeline.waits.pace,
            Origin::Event(event) => &event.waits.pace,
        }
    }

    /// On failure the caller replaces the stage.
    fn advance(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let now = Instant::now();
        let began = *self.first_poll.get_or_insert(now);
        let (ending, seen) = match &self.stage {
            Stage::Settled(result) | Stage::Returned(result) => return Poll::Ready(*result),
            Stage::HandedOver(signal) => {
                refuse_fork()?;
                core::task::ready!(signal.poll(waker))
            }
            Stage::Asking(target) => {
                let spin = now < began + SPIN && !self.pace().is_long();
                match target.look(spin.then(|| now + SLICE))? {
                    Some(ending) => (Ok(ending), now),
                    None if spin => {
                        waker.wake_by_ref();
                        return Poll::Pending;
                    }
                    None => {
                        if let Stage::Asking(target) = self.take_stage() {
                            self.stage = Stage::HandedOver(helpers::have_watched(target)?);
                        }
                        return self.advance(waker);
                    }
                }
            }
        };
        if let (Ending::LookAgain, Origin::Event(event)) = (ending?, &self.origin) {
            self.stage = Stage::Asking(Target::of_event(event)?);
            waker.wake_by_ref();
            return Poll::Pending;
        }
        self.pace().note(seen.saturating_duration_since(began));
        Poll::Ready(Ok(()))
    }

    fn take_stage(&mut self) -> Stage {
        mem::replace(&mut self.stage, Stage::Returned(Ok(())))
    }
}

impl Future for Completion<'_> {
    type Output = Result<()>;

    /// Once it is ready, it gives the same result at every poll.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let result = core::task::ready!(self.advance(context.waker()));
        let before = mem::replace(&mut self.stage, Stage::Returned(result));
        if is_forked() {
            mem::forget(before);
        }
        Poll::Ready(result)
    }
}

impl Drop for Completion<'_> {
    fn drop(&mut self) {
        let signal = match self.take_stage() {
            stage if is_forked() => return mem::forget(stage),
            Stage::Settled(Err(error)) => return report(error),
            Stage::Settled(_) | Stage::Returned(_) => return,
            Stage::HandedOver(signal) => Some(signal),
            // Someone must notice the end of the work, to release what it uses.
            Stage::Asking(target) => or_report(helpers::have_watched(target)),
        };
        if let Some((Err(error), _)) = signal.and_then(|signal| signal.close()) {
            report(error);
        }
    }
}

impl fmt::Debug for Completion<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stage {
            Stage::Settled(result) | Stage::Returned(result) => {
                write!(formatter, "Completion({result:?})")
            }
            _ => formatter.write_str("Completion(pending)"),
        }
    }
}

impl Stream {
    /// A future for the work queued so far, and none that is queued later. `(&stream).await` is the
    /// same. A capturing stream gives [`Kind::Capturing`](crate::Kind), and its capture is unharmed.
    pub fn completion(&self) -> Completion<'static> {
        self.completion_of(&mut || Ok(()))
    }

    /// [`Self::copy`] between buffers, and a future for it. A [`HostBuffer`](crate::HostBuffer) can
    /// then be read without blocking.
    ///
    /// It takes no plain slices: a forgotten future would leave the device using their memory.
    pub fn copy_async<'a, 'b, T: Pod>(
        &self,
        source: impl Into<View<'a, T>>,
        destination: impl Into<ViewMut<'b, T>>,
    ) -> Completion<'static> {
        let mut ends = Some((source.into(), destination.into()));
        self.completion_of(&mut || {
            ends.take()
                .map_or(Ok(()), |(from, to)| self.copy::<T>(from, to))
        })
    }

    /// Calls `queue` once, unless its work could not be awaited.
    fn completion_of(&self, queue: &mut dyn FnMut() -> Result<()>) -> Completion<'static> {
        let origin = Origin::Stream(self.timeline().clone());
        Completion::new(origin, self.begin_wait(queue))
    }

    fn begin_wait(&self, queue: &mut dyn FnMut() -> Result<()>) -> Result<Stage> {
        let _current = self.device().enter()?;
        // On a dead device this question fails with the fault.
        if self.recording().is_some() || self.timeline().is_capturing()? {
            return Err(capturing(
                &"a capturing stream cannot be awaited: launch the graph",
            ));
        }
        helpers::start()?;
        queue()?;
        let pace = &self.timeline().waits.pace;
        if pace.is_long() {
            let _relaxed = Relaxed::enter()?;
            if self.timeline().query()? {
                helpers::release_finished();
                return Ok(Stage::Settled(Ok(())));
            }
            // An event to sleep on costs the stream a microsecond, and cannot be added later.
            if let Some(signal) = helpers::have_slept_on(pace, || Target::end_of(self, true)) {
                return signal.map(Stage::HandedOver);
            }
        }
        Target::end_of(self, false).map(Stage::Asking)
    }
}

impl Event {
    /// A future for the work before the event. `(&event).await` is the same.
    ///
    /// If the event is recorded again before the future is ready, it may wait for that too.
    pub fn completion(&self) -> Completion<'_> {
        let stage = Target::of_event(self).and_then(|target| {
            helpers::start()?;
            let stand_in = self.waits.take_stand_in();
            Ok(stand_in.map_or(Stage::Asking(target), Stage::HandedOver))
        });
        Completion::new(Origin::Event(self), stage)
    }
}

impl Graph {
    /// [`Self::launch`], and a future for it.
    pub fn launch_async(&self, stream: &Stream) -> Completion<'static> {
        stream.completion_of(&mut || self.launch(stream))
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Completion<'static>;

    fn into_future(self) -> Completion<'static> {
        self.completion()
    }
}

impl<'a> IntoFuture for &'a Event {
    type Output = Result<()>;
    type IntoFuture = Completion<'a>;

    fn into_future(self) -> Completion<'a> {
        self.completion()
    }
}

static_assertions::assert_impl_all!(Completion<'static>: Send, Sync, Unpin);

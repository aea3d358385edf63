//! The one path by which work that uses tracked things reaches a stream.

use core::fmt;

use super::{
    recording::{InProgress, Kept},
    timeline::{Epoch, NEVER},
    tracked::{Place, Tracked},
    turn::{Turn, Turns},
};
use crate::{
    Result,
    fallible::Shared,
    owned::{Stream, context::is_forked, invalid, or_report},
    sys::driver::CUstream,
};

/// A declaration that some work reads or writes a buffer, for [`Stream::submit`].
#[derive(Clone, Copy)]
pub struct Access<'a> {
    tracked: Option<&'a Shared<Tracked>>,
    write: bool,
    any_device: bool,
    awaited: bool,
}

impl<'a> Access<'a> {
    /// Declares nothing. It stands in for an optional buffer that is absent.
    pub const NONE: Self = Self {
        tracked: None,
        write: false,
        any_device: false,
        awaited: false,
    };

    #[inline]
    pub(crate) fn new(tracked: &'a Shared<Tracked>, write: bool) -> Self {
        Self {
            tracked: Some(tracked),
            write,
            ..Self::NONE
        }
    }

    /// For work that can reach other devices' memory, such as a peer copy.
    pub(crate) fn on_any_device(self) -> Self {
        Self {
            any_device: true,
            ..self
        }
    }

    /// For host memory that needs no mark, since the caller waits for the whole stream next.
    pub(crate) fn awaited(self) -> Self {
        Self {
            awaited: true,
            ..self
        }
    }

    /// Whether [`Submission::order`] would have nothing to do for this, outside a capture.
    #[inline]
    fn is_in_order(self, stream: &Stream, epoch: Epoch) -> bool {
        self.tracked.is_none_or(|tracked| {
            tracked.history.is_ready(epoch, self.write)
                && tracked.device == stream.device()
                && !tracked.is_on_host()
        })
    }

    #[inline]
    pub(super) fn needs_turn(self) -> bool {
        self.turns().is_some_and(|(turns, _)| turns.are_needed())
    }

    #[inline]
    pub(super) fn turns(self) -> Option<(&'a Turns, bool)> {
        Some((&self.tracked?.history.turns, self.write))
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match (self.tracked, self.write) {
            (None, _) => "Access(none)",
            (_, false) => "Access(read)",
            (_, true) => "Access(write)",
        })
    }
}

impl Stream {
    /// Queues other code's work on this stream, in order with all other use of the same buffers.
    ///
    /// `work` runs at once, with the device current, and is given the raw stream. What it queues
    /// there may use the declared buffers' pointers: it runs after conflicting work on any stream,
    /// and before later conflicting work and the free. In a capture the graph keeps them alive.
    /// Another thread that queues conflicting work meanwhile waits until `work` has returned.
    ///
    /// ```no_run
    /// # use cuda_safe::{DeviceBuffer, Stream, driver};
    /// # fn f(stream: &Stream, from: &DeviceBuffer<u8>, to: &mut DeviceBuffer<u8>) -> cuda_safe::Result<()> {
    /// let (from, to) = (from.slice(..64)?, to.slice_mut(..64)?);
    /// stream.submit(&[from.access(), to.access()], |raw| {
    ///     // SAFETY: both views are 64 bytes long, and are declared above.
    ///     unsafe { driver::memcpy_async(to.as_mut_ptr() as u64, from.as_ptr() as u64, 64, raw) }
    /// })
    /// # }
    /// ```
    #[inline]
    pub fn submit<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        self.timeline().expose();
        self.queue(accesses, work)
    }

    /// [`Self::submit`] for this crate's own work.
    #[inline]
    pub(crate) fn queue<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let _current = self.device().enter()?;
        self.run(&Accesses::of(accesses), work)
    }

    /// [`Self::queue`] for any list of accesses. The device must be current.
    #[inline]
    pub(crate) fn run<R>(
        &self,
        accesses: &Accesses<'_>,
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let mut submission = Submission {
            stream: self,
            accesses,
            began_in: self.timeline().epoch(),
            wants_mark: false,
            is_noted_late: false,
            recording: None,
            turn: None,
        };
        let is_routine =
            |it: Access<'_>| it.is_in_order(self, submission.began_in) && !it.needs_turn();
        if self.recording().is_some() || !accesses.all(is_routine) {
            submission.prepare()?;
        }
        work(self.timeline().raw())
    }
}

/// All that one piece of work uses. One type for every kind of work is compiled only once.
#[derive(Clone, Copy)]
pub(crate) struct Accesses<'a> {
    pub(crate) module: Access<'a>,
    pub(crate) listed: &'a [Access<'a>],
    pub(crate) kept: &'a [Kept],
}

impl<'a> Accesses<'a> {
    #[inline]
    pub(crate) fn of(listed: &'a [Access<'a>]) -> Self {
        let (module, kept) = (Access::NONE, &[]);
        Self {
            module,
            listed,
            kept,
        }
    }

    fn is_graph(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Visits each until one gives false.
    #[inline]
    pub(super) fn all(&self, mut visit: impl FnMut(Access<'a>) -> bool) -> bool {
        visit(self.module)
            && self.listed.iter().all(|access| visit(*access))
            && self.kept.iter().all(|kept| visit(kept.access()))
    }

    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(Access<'a>)) {
        self.all(|access| {
            visit(access);
            true
        });
    }
}

/// Work being queued. Its end is in `Drop`, since work that fails or panics may be partly queued.
struct Submission<'a> {
    stream: &'a Stream,
    accesses: &'a Accesses<'a>,
    /// It is `NEVER` if the work was refused.
    began_in: Epoch,
    /// Someone else is likely to wait for just this work: it is part of an exchange between
    /// streams, or with the host. Without a mark they would wait for later work as well.
    wants_mark: bool,
    is_noted_late: bool,
    recording: Option<InProgress<'a>>,
    turn: Option<Turn<'a>>,
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        let timeline = self.stream.timeline();
        timeline.note_caller();
        if self.wants_mark || self.is_noted_late || timeline.epoch() != self.began_in {
            self.finish();
        }
    }
}

impl Submission<'_> {
    /// Orders the stream after all work that conflicts.
    fn prepare(&mut self) -> Result<()> {
        self.began_in = NEVER;
        self.turn = Turn::take_if_needed(self.accesses)?;
        self.recording = self.stream.recording().map(|it| it.enter()).transpose()?;
        let epoch = self.stream.timeline().epoch();
        if self.recording.is_some() || !self.accesses.all(|it| it.is_in_order(self.stream, epoch)) {
            let mut result = Ok(());
            self.accesses.all(|access| {
                result = self.order(access, epoch);
                result.is_ok()
            });
            result?;
        }
        self.began_in = epoch;
        Ok(())
    }

    fn finish(&self) {
        if self.began_in == NEVER || is_forked() {
            return;
        }
        let timeline = self.stream.timeline();
        if self.is_noted_late || timeline.epoch() != self.began_in {
            self.accesses.for_each(|it| self.note_again(it));
        }
        if self.wants_mark {
            or_report(timeline.mark());
        }
    }

    #[inline]
    fn order(&mut self, access: Access<'_>, epoch: Epoch) -> Result<()> {
        let Some(tracked) = access.tracked else {
            return Ok(());
        };
        if tracked.device != self.stream.device()
            && !access.any_device
            && tracked.place != (Place::Host { portable: true })
        {
            return Err(invalid(
                &"a buffer or module is on another device than the stream",
            ));
        }
        let timeline = self.stream.timeline();
        if let Some(recording) = &self.recording {
            self.wants_mark |= recording.keep(tracked, timeline, access.write, false)?;
            return Ok(());
        }
        self.wants_mark |= tracked.is_on_host() && !access.awaited;
        if tracked.history.is_ready(epoch, access.write) {
            return Ok(());
        }
        // A graph may have hundreds of buffers. Those that only need their record brought up to
        // date get that while it runs. Its turn keeps all others off until then.
        if self.accesses.is_graph()
            && !tracked.is_on_host()
            && tracked.history.was_ready(epoch, access.write)
        {
            self.is_noted_late = true;
            return Ok(());
        }
        self.wants_mark |= tracked.history.order(timeline, access.write)?;
        Ok(())
    }

    /// Moves the use to the epoch that is current now, after the work was queued.
    fn note_again(&self, access: Access<'_>) {
        let Some(tracked) = access.tracked else {
            return;
        };
        let timeline = self.stream.timeline();
        if let Some(recording) = &self.recording {
            or_report(recording.keep(tracked, timeline, access.write, true));
        } else if tracked.history.add(timeline, access.write).is_err() {
            // Work that has finished needs no record.
            or_report(timeline.synchronize());
        }
    }
}

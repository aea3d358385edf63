//! What a future waits for, and what streams and events remember for their futures.

use std::time::Instant;

use super::{
    helpers::{self, Report},
    lanes::Place,
    pace::Pace,
    protocol::Signal,
};
use crate::{
    Result, driver,
    fallible::Shared,
    owned::{
        Device, Event, Stream, capturing,
        context::{Relaxed, is_forked},
        lock::{Lock, Spin},
        order::timeline::{Epoch, Timeline},
    },
    report,
    sys::{
        Flags,
        driver::{self as sys, CUevent},
    },
};

/// A stream's part.
pub(crate) struct StreamWaits {
    /// Held across a record, so that places are in the stream's order on any thread.
    last: Spin<Place>,
    pub(super) pace: Pace,
}

impl StreamWaits {
    pub(crate) fn new() -> Self {
        Self {
            last: Spin::new(Place::apart()),
            pace: Pace::long(),
        }
    }
}

/// The stream must have been entered, and its device be the event's.
#[inline]
fn record_in_order(stream: &Stream, event: &Event) -> Result<Place> {
    let mut last = stream.timeline().waits.last.lock();
    // SAFETY: both handles are valid while their owners live.
    unsafe { driver::event_record(event.as_raw(), stream.timeline().raw()) }?;
    Ok(last.advance())
}

/// An event's part.
pub(crate) struct EventWaits {
    record: Spin<Record>,
    pub(super) pace: Pace,
}

/// The last [`Stream::record`].
#[derive(Default)]
struct Record {
    place: Option<Place>,
    /// Querying the event would ruin the capture that it is part of.
    captured: bool,
    loan: Option<Shared<Loan>>,
    /// A sleeper's wait for the same point, for the first future to take. A thread cannot sleep on
    /// the user's own event.
    stand_in: Option<Shared<Signal<Report>>>,
}

/// A user's event, for as long as it lives and keeps its place. A future's borrow cannot ensure
/// that, since the future may be forgotten.
pub(super) struct Loan(Lock<Option<CUevent>>);

// SAFETY: an event may be queried on any thread.
unsafe impl Send for Loan {}
// SAFETY: the handle is under a lock.
unsafe impl Sync for Loan {}

impl Record {
    #[inline]
    fn end_loan(&mut self) {
        if let Some(loan) = self.loan.take().filter(|_| !is_forked()) {
            *loan.0.lock() = None;
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.end_loan();
    }
}

impl EventWaits {
    pub(crate) fn new() -> Self {
        Self {
            record: Spin::new(Record::default()),
            pace: Pace::short(),
        }
    }

    /// Records `event`, whose part this is. The stream must have been entered, and be of its device.
    #[inline]
    pub(crate) fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        let captured = stream.timeline().is_captured_by_others()?;
        // Declared first, so that a failed restore is reported after the lock is released.
        let current;
        let mut record = self.record.lock();
        // The last record was awaited, and for long, so this one is likely to be.
        let deserves_sleeper = record.loan.is_some() && self.pace.is_long();
        record.end_loan();
        record.stand_in = None;
        record.place = Some(record_in_order(stream, event)?);
        record.captured = captured;
        if deserves_sleeper && !captured {
            current = stream.device().enter();
            let entered = current.as_ref().map_err(|error| *error);
            match entered.and_then(|_| self.new_stand_in(stream)) {
                Ok(signal) => record.stand_in = signal,
                Err(error) => {
                    drop(record);
                    report(error);
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn new_stand_in(&self, stream: &Stream) -> Result<Option<Shared<Signal<Report>>>> {
        let stand_in = helpers::have_slept_on(&self.pace, || {
            // Other code may record the raw handle again without our knowing.
            let ending = Ending::LookAgain;
            Target::end_of(stream, true).map(|target| Target { ending, ..target })
        });
        stand_in.transpose()
    }

    pub(super) fn take_stand_in(&self) -> Option<Shared<Signal<Report>>> {
        self.record.lock().stand_in.take()
    }
}

/// A point in a stream's work.
pub(super) struct Target {
    device: Device,
    pub(super) place: Place,
    marker: Marker,
    /// What it means to get there.
    ending: Ending,
}

enum Marker {
    /// An event of our own, and the last epoch that it covers.
    Own(Event, Shared<Timeline>, Epoch),
    Lent(Shared<Loan>),
}

/// Why a target needs no more watching.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Reached,
    /// The user's event may have been recorded again, or was dropped.
    LookAgain,
}

impl Target {
    /// The work queued so far. The device must be current, and the stream not capturing.
    pub(super) fn end_of(stream: &Stream, can_sleep: bool) -> Result<Self> {
        let mut flags = sys::CU_EVENT_DISABLE_TIMING;
        flags.set(sys::CU_EVENT_BLOCKING_SYNC, can_sleep);
        let event = Event::with_flags(stream.device(), flags)?;
        let epoch = stream.timeline().end_epoch();
        Ok(Self {
            device: stream.device(),
            place: record_in_order(stream, &event)?,
            marker: Marker::Own(event, stream.timeline().clone(), epoch),
            ending: Ending::Reached,
        })
    }

    /// The event's last record.
    pub(super) fn of_event(event: &Event) -> Result<Self> {
        let _current = event.device().enter()?;
        // An event without work need not show that its device is dead.
        driver::ctx_get_limit(sys::CU_LIMIT_STACK_SIZE)?;
        let mut record = event.waits.record.lock();
        if record.captured {
            return Err(capturing(
                &"an event that was recorded in a capture cannot be awaited",
            ));
        }
        let loan = match &record.loan {
            Some(loan) => loan.clone(),
            None => Shared::new(Loan(Lock::new(Some(event.as_raw()))))?,
        };
        record.loan = Some(loan.clone());
        Ok(Self {
            device: event.device(),
            place: *record.place.get_or_insert_with(Place::apart),
            marker: Marker::Lent(loan),
            ending: Ending::Reached,
        })
    }

    /// Asks the driver, once and then again until `until`.
    pub(super) fn look(&self, until: Option<Instant>) -> Result<Option<Ending>> {
        let _current = self.device.enter()?;
        let _relaxed = Relaxed::enter()?;
        loop {
            let done = match &self.marker {
                // SAFETY: the event is ours.
                Marker::Own(event, ..) => unsafe { driver::event_query(event.as_raw()) }?,
                Marker::Lent(loan) => match *loan.0.lock() {
                    // SAFETY: the event ends the loan before it goes, and the lock is still held.
                    Some(event) => unsafe { driver::event_query(event) }?,
                    None => return Ok(Some(Ending::LookAgain)),
                },
            };
            if done {
                return Ok(Some(self.reached()));
            }
            if until.is_none_or(|until| Instant::now() >= until) {
                return Ok(None);
            }
        }
    }

    /// Blocks on a target that was made with `can_sleep`. A fault ends the wait too.
    pub(super) fn sleep(&self) -> Result<Ending> {
        let Marker::Own(event, ..) = &self.marker else {
            return Ok(Ending::LookAgain);
        };
        let _current = self.device.enter()?;
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the event is ours.
        unsafe { driver::event_synchronize(event.as_raw()) }?;
        Ok(self.reached())
    }

    fn reached(&self) -> Ending {
        if let Marker::Own(_, timeline, epoch) = &self.marker {
            timeline.note_finished(*epoch);
        }
        helpers::release_finished();
        self.ending
    }
}

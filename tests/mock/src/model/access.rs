//! Ranges of memory, and the check of each access against the earlier ones.

use std::ops::Range;

use super::clock::Clock;
use super::memory::Allocation;
use crate::ledger::ViolationKind;
use crate::state::{Handle, State};

/// `rows` runs of `width` bytes, `pitch` apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) width: usize,
    pub(crate) pitch: usize,
    pub(crate) rows: usize,
}

impl Span {
    pub(crate) fn line(start: usize, width: usize) -> Self {
        Self {
            start,
            width,
            pitch: width,
            rows: 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.width == 0 || self.rows == 0
    }

    /// One past its last byte, unless that overflows.
    pub(crate) fn end(&self) -> Option<usize> {
        let last_row = self.pitch.checked_mul(self.rows.saturating_sub(1))?;
        self.start.checked_add(last_row)?.checked_add(self.width)
    }

    /// From its first byte to its last. Only for the span of a [`Region`], which cannot overflow.
    pub(crate) fn bounds(&self) -> Range<usize> {
        self.start..self.end().expect("a region's end was checked")
    }

    pub(crate) fn row_starts(&self) -> impl Iterator<Item = usize> {
        (0..self.rows).map(|row| self.start + row * self.pitch)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (mut own, mut others) = (self.row_starts().peekable(), other.row_starts().peekable());
        while let (Some(&left), Some(&right)) = (own.peek(), others.peek()) {
            if left + self.width <= right {
                own.next();
            } else if right + other.width <= left {
                others.next();
            } else {
                return true;
            }
        }
        false
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self == other || (self.rows == 1 && self.start <= other.start && other.end() <= self.end())
    }

    /// # Safety
    /// The span may be read.
    pub(crate) unsafe fn read(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.width * self.rows);
        for row in self.row_starts() {
            // SAFETY: by this function's contract.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(row as _, self.width) });
        }
        bytes
    }

    /// # Safety
    /// The span may be written, and is not empty.
    pub(crate) unsafe fn write(&self, bytes: &[u8]) {
        for (row, bytes) in self.row_starts().zip(bytes.chunks(self.width)) {
            // SAFETY: by this function's contract; a chunk is no wider than a row.
            unsafe { (row as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    /// # Safety
    /// As for [`Span::write`].
    pub(crate) unsafe fn fill(&self, pattern: &[u8]) {
        // SAFETY: by this function's contract.
        unsafe { self.write(&pattern.repeat(self.width / pattern.len() * self.rows)) };
    }
}

/// A span, and the allocation that it lay in when it was named. For mapped memory that is the
/// reservation, and pageable memory has none.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) span: Span,
    pub(crate) allocation: Option<Handle>,
}

/// An operation that is running.
#[derive(Clone, Copy)]
pub(crate) struct Actor<'a> {
    pub(crate) stream: usize,
    pub(crate) count: u64,
    pub(crate) clock: &'a Clock,
    pub(crate) call: &'a str,
    /// The newest handle when the operation was queued.
    pub(crate) queued_after: Handle,
}

fn race(first: &str, second: &str, span: &Span) -> String {
    format!(
        "{first} and {second} use {:#x} with no order between them",
        span.start
    )
}

impl State {
    pub(crate) fn report_late_use(&mut self, actor: &Actor, address: usize) {
        let description = format!("{} ran on {address:#x} after it was freed", actor.call);
        self.ledger.report(ViolationKind::UseAfterFree, description);
    }

    pub(crate) fn report_host_change(&mut self, actor: &Actor, address: usize) {
        let description = format!(
            "the host changed {address:#x} while {} was using it",
            actor.call
        );
        self.ledger.report(ViolationKind::Race, description);
    }

    /// Records an access, and says whether the memory is still there.
    pub(crate) fn access(&mut self, actor: &Actor, region: &Region, writes: bool) -> bool {
        let span = region.span;
        if region.allocation.is_none() {
            return true;
        }
        // A chunk that was mapped after the work was queued is not the one that the work meant.
        let is_meant =
            |part: &&Allocation| part.chunk.is_none() || part.handle <= actor.queued_after;
        let parts = self.memory.live_parts(region);
        let Some(parts) = parts.filter(|parts| parts.iter().all(is_meant)) else {
            self.report_late_use(actor, span.start);
            return false;
        };
        let racing = parts
            .iter()
            .find_map(|part| part.history.racing(&span, writes, actor.clock));
        if let Some(call) = racing {
            self.ledger
                .report(ViolationKind::Race, race(call, actor.call, &span));
        }
        for start in parts.iter().map(|part| part.start).collect::<Vec<_>>() {
            let part = self.memory.at(start);
            part.writes += u64::from(writes);
            part.history.record(actor, span, writes);
            part.scribble_untouched(&span);
        }
        true
    }

    pub(crate) fn host_access(&mut self, address: usize, bytes: usize, writes: bool) {
        let span = Span::line(address, bytes);
        let Some(region) = self.memory.region(span).filter(|_| bytes > 0) else {
            return;
        };
        // Kernels declare their accesses by running. The host's clock learns nothing from that.
        self.advance_all();
        let Some(parts) = self.memory.live_parts(&region) else {
            let description = format!("the host used {address:#x} after it was freed");
            return self.ledger.report(ViolationKind::UseAfterFree, description);
        };
        let finished = parts
            .iter()
            .find_map(|part| part.history.racing(&span, writes, &self.host_clock));
        let held = self
            .streams
            .iter()
            .flat_map(|stream| &stream.queue)
            .find(|operation| {
                let accesses = operation.work.accesses();
                accesses
                    .iter()
                    .any(|(other, wrote)| (writes || *wrote) && other.span.overlaps(&span))
            });
        if let Some(call) = finished.or(held.map(|operation| operation.call)) {
            self.ledger
                .report(ViolationKind::Race, race(call, "the host", &span));
        }
    }
}

//! The earlier accesses to an allocation, indexed by address so that one buffer's accesses neither
//! slow down nor push out those of another buffer in the same allocation.

use std::collections::BTreeMap;
use std::ops::Range;

use super::access::{Actor, Span};
use super::clock::{Clock, Point};

/// How many accesses of about one size are remembered at one place. This bounds the cost of a check.
const DEPTH: usize = 256;

struct Access {
    span: Span,
    writes: bool,
    point: Point,
    call: String,
}

/// Where an access starts, and how many were recorded before it.
type Key = (usize, u64);

#[derive(Default)]
pub(crate) struct History {
    /// Each access is filed under the power of two that its extent rounds up to.
    by_extent: BTreeMap<usize, BTreeMap<Key, Access>>,
    recorded: u64,
}

/// The keys of the accesses, no longer than `extent`, that could overlap `span`.
fn near(span: &Span, extent: usize) -> Range<Key> {
    let bounds = span.bounds();
    (bounds.start.saturating_sub(extent - 1), 0)..(bounds.end, 0)
}

impl History {
    /// The call behind an earlier access that conflicts with this one and that `clock` lacks.
    pub(crate) fn racing(&self, span: &Span, writes: bool, clock: &Clock) -> Option<&str> {
        self.by_extent
            .iter()
            .flat_map(|(extent, accesses)| accesses.range(near(span, *extent)))
            .map(|(_, old)| old)
            .find(|old| {
                (writes || old.writes) && !clock.includes(old.point) && old.span.overlaps(span)
            })
            .map(|old| &*old.call)
    }

    pub(crate) fn record(&mut self, actor: &Actor, span: Span, writes: bool) {
        // Whatever would race with such an access races with the new one too.
        let superseded = |old: &Access| {
            actor.clock.includes(old.point) && (writes || !old.writes) && span.covers(&old.span)
        };
        for (extent, accesses) in &mut self.by_extent {
            let nearby = accesses.range(near(&span, *extent));
            let keys = nearby
                .filter(|(_, old)| superseded(old))
                .map(|(key, _)| *key);
            for key in keys.collect::<Vec<_>>() {
                accesses.remove(&key);
            }
        }
        let extent = span.bounds().len().next_power_of_two();
        let accesses = self.by_extent.entry(extent).or_default();
        let nearby = accesses.range(near(&span, extent)).map(|(key, _)| *key);
        if nearby.clone().count() >= DEPTH {
            let oldest = nearby.min_by_key(|(_, age)| *age);
            accesses.remove(&oldest.expect("`DEPTH` is not zero"));
        }
        self.recorded += 1;
        let point = Point {
            stream: actor.stream,
            count: actor.count,
        };
        let call = actor.call.to_owned();
        accesses.insert(
            (span.start, self.recorded),
            Access {
                span,
                writes,
                point,
                call,
            },
        );
    }
}

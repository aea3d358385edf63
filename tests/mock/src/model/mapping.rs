//! Virtual memory management: reserved address ranges, physical memory, and the chunks that map one
//! to the other. Each chunk is an [`Allocation`] whose bytes are its reservation's pages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use cuda_sys::driver::*;

use super::access::Span;
use super::memory::{Allocation, FRESH_BYTE, NO_CONTEXT};
use super::pages::Pages;
use crate::entry::{Outcome, require, valid};
use crate::ledger::{ResourceKind, ViolationKind};
use crate::state::{Handle, State};

pub(crate) const GRANULARITY: usize = 2 << 20;
/// How many freed ranges are kept, so that a stale pointer is recognised instead of reused.
const QUARANTINED_RANGES: usize = 16;
/// A chunk is scribbled in pieces of this size, each when the device first touches it.
const SCRIBBLED_PIECE: usize = 16 << 10;

pub(crate) struct Reservation {
    pub(crate) handle: Handle,
    range: Range<usize>,
    pages: Pages,
}

/// Memory from `cuMemCreate`. It lives while its handle does or while it is mapped.
struct Physical {
    device: usize,
    bytes: usize,
    holders: usize,
    was_mapped: bool,
}

/// What a mapped allocation has that others lack.
pub(crate) struct Chunk {
    physical: Handle,
    /// The devices that were given access.
    pub(crate) devices: BTreeSet<usize>,
    scribbled: Vec<bool>,
}

#[derive(Default)]
pub(crate) struct Mappings {
    reservations: BTreeMap<usize, Reservation>,
    quarantine: VecDeque<usize>,
    physical: BTreeMap<Handle, Physical>,
}

impl Mappings {
    /// The reservation around an address, freed or not.
    pub(crate) fn around(&self, address: usize) -> Option<&Reservation> {
        let (_, found) = self.reservations.range(..=address).next_back()?;
        found.range.contains(&address).then_some(found)
    }

    fn physical(&mut self, handle: Handle) -> &mut Physical {
        self.physical
            .get_mut(&handle)
            .expect("the memory has a holder")
    }
}

impl Allocation {
    /// Scribbles what the device has not touched before of a mapped chunk's part of `span`.
    pub(crate) fn scribble_untouched(&mut self, span: &Span) {
        let Some(chunk) = &mut self.chunk else {
            return;
        };
        let Range { start, end } = span.bounds();
        let (first, end) = (
            start.saturating_sub(self.start),
            self.bytes.min(end - self.start),
        );
        for piece in first / SCRIBBLED_PIECE..end.div_ceil(SCRIBBLED_PIECE) {
            if !std::mem::replace(&mut chunk.scribbled[piece], true) {
                let address = (self.start + piece * SCRIBBLED_PIECE) as *mut u8;
                // SAFETY: an allocation has a `Chunk` only while its pages are committed.
                unsafe { address.write_bytes(FRESH_BYTE, SCRIBBLED_PIECE) };
            }
        }
    }
}

impl State {
    pub(crate) fn reserve_range(&mut self, bytes: usize, alignment: usize) -> Outcome<usize> {
        let pages = bytes.checked_add(alignment).and_then(Pages::reserve);
        let pages = pages.ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        self.memory.address_space.take(bytes)?;
        let start = pages.start.next_multiple_of(alignment);
        let handle = self.open(ResourceKind::AddressRange, None);
        let resource = self.resource(handle);
        (resource.handle, resource.bytes) = (start, bytes);
        let range = start..start + bytes;
        let reservation = Reservation {
            handle,
            range,
            pages,
        };
        self.memory.mappings.reservations.insert(start, reservation);
        Ok(start)
    }

    pub(crate) fn free_range(&mut self, range: Range<usize>) -> Outcome {
        let found = self
            .memory
            .mappings
            .around(range.start)
            .filter(|found| found.range == range);
        let handle = found.ok_or(CUDA_ERROR_INVALID_VALUE)?.handle;
        self.destroyable(handle, ResourceKind::AddressRange)
            .or(Err(CUDA_ERROR_INVALID_VALUE))?;
        valid(
            self.memory
                .within(range.clone())
                .all(|chunk| chunk.released),
        )?;
        self.ledger.close(handle);
        self.memory.address_space.give_back(range.len());
        let mappings = &mut self.memory.mappings;
        mappings.quarantine.push_back(range.start);
        if mappings.quarantine.len() > QUARANTINED_RANGES {
            let oldest = mappings.quarantine.pop_front();
            let oldest = oldest.and_then(|start| mappings.reservations.remove(&start));
            self.memory
                .forget(oldest.expect("ranges are in quarantine").range);
        }
        Ok(())
    }

    pub(crate) fn create_physical(&mut self, device: usize, bytes: usize) -> Outcome<Handle> {
        self.take_device_memory(device, bytes)?;
        let handle = self.open(ResourceKind::PhysicalMemory, None);
        let resource = self.resource(handle);
        (resource.bytes, resource.device) = (bytes, Some(device));
        let physical = Physical {
            device,
            bytes,
            holders: 1,
            was_mapped: false,
        };
        self.memory.mappings.physical.insert(handle, physical);
        Ok(handle)
    }

    pub(crate) fn release_physical(&mut self, handle: Handle) -> Outcome {
        self.destroyable(handle, ResourceKind::PhysicalMemory)
            .or(Err(CUDA_ERROR_INVALID_VALUE))?;
        self.healthy(self.memory.mappings.physical[&handle].device)?;
        self.ledger.close(handle);
        self.drop_holder(handle);
        Ok(())
    }

    fn drop_holder(&mut self, handle: Handle) {
        let physical = self.memory.mappings.physical(handle);
        physical.holders -= 1;
        if physical.holders == 0 {
            self.devices[physical.device].used_bytes -= physical.bytes;
            self.memory.mappings.physical.remove(&handle);
        }
    }

    pub(crate) fn map(&mut self, range: Range<usize>, handle: Handle) -> Outcome {
        self.live(handle, ResourceKind::PhysicalMemory)
            .or(Err(CUDA_ERROR_INVALID_VALUE))?;
        let Physical {
            device,
            bytes,
            was_mapped,
            ..
        } = self.memory.mappings.physical[&handle];
        self.healthy(device)?;
        let reservation = self.memory.mappings.around(range.start);
        let reservation = reservation
            .filter(|found| range.end <= found.range.end && self.ledger.is_live(found.handle))
            .ok_or(CUDA_ERROR_INVALID_VALUE)?;
        valid(
            self.memory
                .within(range.clone())
                .all(|chunk| chunk.released),
        )?;
        if was_mapped || range.len() != bytes {
            return Err(self.not_modelled("mapping memory twice or in part"));
        }
        let committed = reservation.pages.set_committed(range.start, bytes, true);
        require(committed, CUDA_ERROR_OUT_OF_MEMORY)?;
        let physical = self.memory.mappings.physical(handle);
        (physical.holders, physical.was_mapped) = (physical.holders + 1, true);
        let span = Span::line(range.start, bytes);
        self.memory.forget(range);
        self.track(ResourceKind::MappedMemory, NO_CONTEXT, device, span)
            .chunk = Some(Chunk {
            physical: handle,
            devices: BTreeSet::new(),
            scribbled: vec![false; bytes / SCRIBBLED_PIECE],
        });
        Ok(())
    }

    /// The starts of the chunks that make up exactly this range. A chunk that was unmapped before is
    /// reported as `misuse`.
    pub(crate) fn whole_chunks(
        &mut self,
        range: Range<usize>,
        misuse: ViolationKind,
    ) -> Outcome<Vec<usize>> {
        let (mut starts, mut next) = (Vec::new(), range.start);
        while next < range.end {
            let chunk = self.memory.around(next);
            let chunk = chunk
                .filter(|found| found.kind == ResourceKind::MappedMemory && found.start == next)
                .ok_or(CUDA_ERROR_INVALID_VALUE)?;
            if chunk.released {
                self.misuse(misuse, format_args!("the unmapped address {next:#x}"));
                return Err(CUDA_ERROR_INVALID_VALUE);
            }
            starts.push(next);
            next += chunk.bytes;
        }
        valid(next == range.end)?;
        Ok(starts)
    }

    pub(crate) fn unmap(&mut self, range: Range<usize>) -> Outcome {
        let starts = self.whole_chunks(range.clone(), ViolationKind::DoubleFree)?;
        // Unmapping waits for nothing, so it is ordered like a write by the host.
        self.host_access(range.start, range.len(), true);
        for start in starts {
            let allocation = self.memory.at(start);
            let (handle, bytes, chunk) =
                (allocation.handle, allocation.bytes, allocation.chunk.take());
            allocation.mark_discarded();
            self.ledger.close(handle);
            self.drop_holder(chunk.expect("the chunk is mapped").physical);
            let reservation = self
                .memory
                .mappings
                .around(start)
                .expect("the chunk is mapped");
            // Pages that the system refuses to take back are merely wasted.
            reservation.pages.set_committed(start, bytes, false);
        }
        Ok(())
    }
}

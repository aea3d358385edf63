//! Memory that tells the device when it is freed.

use alloc::vec::Vec;
use core::ops::Range;

use super::base::Device;
use super::order::{Access, Resource};
use crate::Result;
use crate::device::{self, Use};

/// Zeroed bytes, which both the host and the device can reach.
pub(crate) struct Block {
    pub(crate) address: u64,
    bytes: Vec<u8>,
}

impl Block {
    pub(crate) fn new(length: usize) -> Self {
        let mut bytes = vec![0; length];
        let address = bytes.as_mut_ptr() as u64;
        let block = Self { address, bytes };
        device::with(|state| {
            state.live_blocks += 1;
            state.open(&block.addresses());
        });
        block
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.address as usize..self.address as usize + self.bytes.len()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        device::with(|state| {
            state.live_blocks -= 1;
            state.close(
                Use(self.addresses(), true),
                "memory is freed under its work",
            );
        });
    }
}

pub(crate) struct Allocator(Device);

impl Allocator {
    pub(crate) fn for_pinned(device: Device) -> Self {
        Self(device)
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.limits().pinned_bytes
    }

    pub(crate) fn allocate(&self, bytes: usize, _: Option<()>) -> Result<(Block, ())> {
        Ok((Block::new(bytes), ()))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) resource: &'a Resource,
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

impl<'a> Span<'a> {
    pub(crate) fn access(&self, write: bool) -> Access<'a> {
        Access::new(self.resource, write)
    }
}

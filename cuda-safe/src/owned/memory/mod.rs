//! Memory: buffers and views of them, where it comes from, and copying and filling it.

pub(crate) mod copy;
#[cfg(feature = "std")]
mod crew;
pub(crate) mod default_resource;
pub(crate) mod device_buffer;
mod fill;
pub(crate) mod guard;
pub(crate) mod host_buffer;
pub(crate) mod host_memory;
pub(crate) mod outbox;
mod pageable;
#[cfg(feature = "std")]
mod pipeline;
pub(crate) mod pool;
mod relay;
pub(crate) mod resource;
pub(crate) mod reuse;
pub(crate) mod shelf;
#[cfg(feature = "std")]
mod staging;
pub(crate) mod view;

use core::alloc::Layout;

use super::invalid;
use crate::Result;

/// What CUDA's allocators guarantee.
const ALIGNMENT: usize = 256;

#[inline]
fn check_alignment(alignment: usize) -> Result<()> {
    if alignment > ALIGNMENT {
        return Err(invalid(
            &"CUDA cannot align elements to more than 256 bytes",
        ));
    }
    Ok(())
}

/// The layout of `length` elements.
fn layout_of<T>(length: usize) -> Result<Layout> {
    check_alignment(align_of::<T>())?;
    Layout::array::<T>(length).map_err(|_| invalid(&"the buffer's size in bytes overflows"))
}

/// Refuses a raw pointer that cannot be the start of `layout`.
fn check_address(address: u64, layout: Layout) -> Result<()> {
    if address == 0 && layout.size() > 0 {
        return Err(invalid(&"the pointer is null"));
    }
    if address % layout.align() as u64 != 0 {
        return Err(invalid(&"the pointer is not aligned for the element type"));
    }
    match address.checked_add(layout.size() as u64) {
        Some(_) => Ok(()),
        None => Err(invalid(
            &"the buffer runs past the end of the address space",
        )),
    }
}

//! Setting every element of a buffer to one value.

use bytemuck::Pod;

use super::view::{Span, ViewMut};
use crate::{
    Result, driver,
    owned::Stream,
    sys::driver::{CUdeviceptr, CUstream},
};

impl Stream {
    /// Queues setting every element to `value`.
    pub fn fill<'a, T: Pod>(&self, destination: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        self.fill_span(destination.into().into_span(), bytemuck::bytes_of(&value))
    }

    /// Queues setting every byte to zero.
    pub fn fill_zeros<'a, T: Pod>(&self, destination: impl Into<ViewMut<'a, T>>) -> Result<()> {
        self.fill_span(destination.into().into_span(), &[0])
    }

    fn fill_span(&self, span: Span<'_>, pattern: &[u8]) -> Result<()> {
        self.queue(&[span.access(true)], |raw| match span.bytes {
            0 => Ok(()),
            // SAFETY: the span is declared as written, and is a whole number of patterns.
            bytes => unsafe { repeat(pattern, span.address, bytes, raw) },
        })
    }
}

/// Fills a range without reading host memory later, so that it can be captured and never blocks.
///
/// # Safety
///
/// The range must be writable by `stream`, and a whole number (not zero) of patterns long.
unsafe fn repeat(pattern: &[u8], start: CUdeviceptr, bytes: usize, stream: CUstream) -> Result<()> {
    let word = [4, 2]
        .into_iter()
        .find(|&size| pattern.len() % size == 0 && start % size as u64 == 0)
        .unwrap_or(1);
    let set = |value: &[u8], at, bytes: usize| {
        // SAFETY: each use below is within the range, and aligned for a value of this size.
        unsafe {
            match *value {
                [a, b, c, d] => driver::memset_d32_async(
                    at,
                    u32::from_ne_bytes([a, b, c, d]),
                    bytes / 4,
                    stream,
                ),
                [a, b] => {
                    driver::memset_d16_async(at, u16::from_ne_bytes([a, b]), bytes / 2, stream)
                }
                [a, ..] => driver::memset_d8_async(at, a, bytes, stream),
                [] => Ok(()),
            }
        }
    };
    for size in [1, word] {
        let mut values = pattern.chunks(size);
        let first = values.next().unwrap_or_default();
        if values.all(|value| value == first) {
            return set(first, start, bytes);
        }
    }
    // The driver has no wider memset: write one element, and double what is written.
    for (index, value) in pattern.chunks(word).enumerate() {
        set(value, start + (index * word) as u64, word)?;
    }
    let mut written = pattern.len();
    while written < bytes {
        let next = written.min(bytes - written);
        // SAFETY: both parts are within the range, and the first ends before the second starts.
        unsafe { driver::memcpy_async(start + written as u64, start, next, stream) }?;
        written += next;
    }
    Ok(())
}

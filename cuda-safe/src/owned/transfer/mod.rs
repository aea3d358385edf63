//! Copies and fills, and the buffers that start with one.

pub(crate) mod copy;
mod create;
mod fill;
pub(crate) mod rectangle;
mod staging;

/// The driver blocks on a copy from pinned memory to pinned memory, so such work goes through a
/// temporary on the device, in parts of about this size.
const BOUNCE_BYTES: usize = 16 << 20;

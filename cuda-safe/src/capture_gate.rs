//! What a wrapper calls before it waits, or may wait, for a whole device.

#[cfg(feature = "alloc")]
pub(crate) use crate::owned::{begin_device_wait, begin_possible_device_wait};

#[cfg(not(feature = "alloc"))]
pub(crate) use self::{no_gate as begin_device_wait, no_gate as begin_possible_device_wait};

/// Without the owned layer this crate begins no capture, so there is none to wait for.
#[cfg(not(feature = "alloc"))]
#[inline]
pub(crate) fn no_gate() -> crate::Result<impl Sized> {
    Ok(())
}

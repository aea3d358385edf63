//! What a wrapper calls before it waits, or may wait, for a whole device, and before it resets one.

#[cfg(feature = "alloc")]
pub(crate) use crate::owned::{begin_device_wait, begin_possible_device_wait, begin_reset};

#[cfg(not(feature = "alloc"))]
pub(crate) use self::{
    no_gate as begin_device_wait, no_gate as begin_possible_device_wait, no_gate as begin_reset,
};

/// Without the owned layer this crate has no capture and no helper thread to wait for.
#[cfg(not(feature = "alloc"))]
#[inline]
pub(crate) fn no_gate() -> crate::Result<impl Sized> {
    Ok(())
}

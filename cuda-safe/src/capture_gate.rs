//! What a wrapper calls before it waits for a whole device.

#[cfg(feature = "alloc")]
pub(crate) use crate::owned::begin_device_wait;

/// Without the owned layer this crate begins no capture, so there is none to wait for.
#[cfg(not(feature = "alloc"))]
#[inline]
pub(crate) fn begin_device_wait() -> crate::Result<impl Sized> {
    Ok(())
}

/// For a call that waits for the device only with some arguments. Where the gate would refuse it, as
/// inside a capture, it goes ahead: it usually works there, and otherwise fails by itself.
#[inline]
pub(crate) fn begin_possible_device_wait() -> impl Sized {
    begin_device_wait().ok()
}

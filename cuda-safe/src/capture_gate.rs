//! Keeps calls that wait for a whole device apart from stream captures.

use crate::Result;

/// Held for as long as a call waits for a whole device.
pub(crate) struct DeviceWait;

pub(crate) fn begin_device_wait() -> Result<DeviceWait> {
    Ok(DeviceWait)
}

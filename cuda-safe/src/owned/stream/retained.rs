//! Users' own values, kept alive for the work that uses them.

use core::{fmt, ops::Deref};

use crate::Result;
use crate::owned::base::Device;
use crate::owned::order::{Access, Cost, Dropped, Place, Tracked, Uses, housekeeping};

/// A value that is dropped only when the work and the graphs that use it are done with it.
///
/// It is for resources that this crate does not know, such as a library's plan or handle. Pass
/// [`Self::access`] to [`Stream::submit`](crate::Stream::submit) with each use. Dropping this never
/// waits. If work is pending, the value is dropped later, by a wait for that work's stream or by a
/// helper thread. Its `Drop` may use this crate.
pub struct Retained<T>(Tracked<Dropped<T>>);

impl<T: Send + Sync + 'static> Retained<T> {
    /// Takes charge of a value that work on `device` will use. On failure it is dropped.
    pub fn new(device: Device, value: T) -> Result<Self> {
        housekeeping::catch_up(device);
        let value = Dropped(value, Cost::Callback);
        Tracked::new(device, Place::Device, Uses::default(), value).map(Self)
    }
}

impl<T> Retained<T> {
    /// A use that may overlap with other such uses, like a read.
    pub fn access(&self) -> Access<'_> {
        Access::new(self.0.resource(), false)
    }

    /// A use that is ordered with all others, like a write.
    pub fn exclusive_access(&self) -> Access<'_> {
        Access::new(self.0.resource(), true)
    }

    /// The device whose work may use the value.
    pub fn device(&self) -> Device {
        self.0.resource().device()
    }
}

impl<T> Clone for Retained<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Retained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value().0
    }
}

impl<T: fmt::Debug> fmt::Debug for Retained<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Retained").field(&**self).finish()
    }
}

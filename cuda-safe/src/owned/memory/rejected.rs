//! The error of a call that would have consumed a value.

use core::fmt;

use crate::Error;

/// An error that hands back the value which the call would have consumed.
pub struct Rejected<V> {
    /// Why the call failed.
    pub error: Error,
    /// The value, unchanged.
    pub value: V,
}

impl<V> From<Rejected<V>> for Error {
    fn from(rejected: Rejected<V>) -> Self {
        rejected.error
    }
}

impl<V> fmt::Debug for Rejected<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, formatter)
    }
}

impl<V> fmt::Display for Rejected<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, formatter)
    }
}

impl<V> core::error::Error for Rejected<V> {}

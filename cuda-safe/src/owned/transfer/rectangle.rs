//! The shape of a copy.

use crate::Result;
use crate::owned::base::invalid;

/// The shape of a 2D copy, in elements. To start elsewhere than the first element, slice first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    /// The elements to copy from each row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The distance between the starts of the source's rows.
    pub source_pitch: usize,
    /// The distance between the starts of the destination's rows.
    pub destination_pitch: usize,
}

impl Rectangle {
    /// Rows that follow each other without a gap at both ends.
    pub(super) fn packed(width: usize, height: usize) -> Self {
        Self {
            width,
            height,
            source_pitch: width,
            destination_pitch: width,
        }
    }

    pub(super) fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }

    /// The distance from the first element to just past the last, at an end with this pitch.
    pub(super) fn extent(self, pitch: usize) -> Option<usize> {
        if self.is_empty() {
            return Some(0);
        }
        pitch.checked_mul(self.height - 1)?.checked_add(self.width)
    }

    /// Checks the shape against the lengths of both ends, and converts it to bytes.
    pub(super) fn in_bytes(
        self,
        source: usize,
        destination: usize,
        element: usize,
    ) -> Result<Self> {
        let Self { width, height, .. } = self;
        let pitch_in_bytes = |pitch: usize, length: usize| {
            let error = match self.extent(pitch) {
                _ if pitch < width => invalid(&"a pitch is less than the rectangle's width"),
                // A single row's pitch is never stepped over, and may be any size.
                Some(extent) if extent <= length => return Ok(pitch.min(extent) * element),
                _ => invalid(&"the rectangle is out of a buffer's range"),
            };
            Err(error.detailed(format_args!(
                "{height} rows of {width}, {pitch} apart, in {length} elements"
            )))
        };
        Ok(Self {
            source_pitch: pitch_in_bytes(self.source_pitch, source)?,
            destination_pitch: pitch_in_bytes(self.destination_pitch, destination)?,
            width: width.saturating_mul(element),
            height,
        })
    }
}

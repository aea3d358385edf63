//! Byte strings that need no allocator: a buffer to build them in, and a view to print them.

use core::{ffi::CStr, fmt};

/// A path, or a message from the operating system: raw bytes on Unix, UTF-8 on Windows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Text<'a>(pub(super) &'a [u8]);

impl<'a> Text<'a> {
    /// The bytes, without a terminator.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            f.write_str(chunk.valid())?;
            if !chunk.invalid().is_empty() {
                f.write_str("\u{fffd}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Prints a number. A program that prints none itself is then spared `core`'s code for padding and
/// for each type of integer, which is over a kilobyte.
#[doc(hidden)]
pub struct Decimal(pub i64);

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tens, digit) = (self.0 / 10, (self.0 % 10).unsigned_abs() as u8);
        match tens {
            0 if self.0 < 0 => f.write_str("-")?,
            0 => {}
            _ => Self(tens).fmt(f)?,
        }
        Text(&[b'0' + digit]).fmt(f)
    }
}

/// Linux's `PATH_MAX`.
pub(super) const CAPACITY: usize = 4096;

/// A string of bounded length. All zeroes is the empty one.
#[derive(PartialEq)]
pub(super) struct Buffer {
    length: usize,
    /// Zero from `length` on, which terminates the string.
    bytes: [u8; CAPACITY],
}

impl Buffer {
    pub fn new() -> Self {
        Self {
            length: 0,
            bytes: [0; CAPACITY],
        }
    }

    pub fn of(parts: &[&[u8]]) -> Self {
        let mut buffer = Self::new();
        parts.iter().for_each(|part| buffer.push(part));
        buffer
    }

    /// Appends as much as fits.
    #[inline(never)]
    pub fn push(&mut self, part: &[u8]) {
        for &byte in part {
            match self.bytes.get_mut(self.length..) {
                Some([free, _terminator, ..]) => *free = byte,
                _ => return,
            }
            self.length += 1;
        }
    }

    /// Appends `pattern`, with each `#` replaced by the next of `numbers`.
    pub fn push_pattern(&mut self, pattern: &str, numbers: &[u32]) {
        let mut numbers = numbers.iter();
        for byte in pattern.bytes() {
            match (byte == b'#').then(|| numbers.next()).flatten() {
                Some(&number) => self.push_number(number),
                None => self.push(&[byte]),
            }
        }
    }

    fn push_number(&mut self, number: u32) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8]);
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// `None` if the buffer is full. The string may have been cut short, here or in a buffer that it
    /// was copied from, and would then name another file.
    pub fn as_c_str(&self) -> Option<&CStr> {
        // SAFETY: `push` never writes the last byte, so the string is terminated.
        let whole = unsafe { CStr::from_ptr(self.bytes.as_ptr().cast()) };
        (self.length < CAPACITY - 1).then_some(whole)
    }
}

/// Where `needle` last starts in `text`.
pub(super) fn find_last(text: &[u8], needle: &[u8]) -> Option<usize> {
    (0..text.len()).rfind(|&at| text.get(at..).is_some_and(|rest| rest.starts_with(needle)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_prints_as_core_prints_it() {
        extern crate std;
        use std::string::ToString;

        for number in (-1100..1100).chain([i64::MIN, i64::MAX]) {
            assert_eq!(Decimal(number).to_string(), number.to_string());
        }
    }

    #[test]
    fn a_pattern_takes_its_numbers_in_order() {
        let mut buffer = Buffer::of(&[b"/a#/"]);
        buffer.push_pattern("lib.so.#.#", &[13, 0]);
        assert_eq!(buffer.as_c_str(), Some(c"/a#/lib.so.13.0"));
    }

    #[test]
    fn a_path_that_does_not_fit_is_never_used_cut_short() {
        let mut buffer = Buffer::of(&[&[b'a'; CAPACITY - 2]]);
        assert_eq!(buffer.as_c_str().map(CStr::count_bytes), Some(CAPACITY - 2));
        buffer.push(b"bcd");
        assert_eq!(buffer.as_c_str(), None);
        assert_eq!(Buffer::of(&[buffer.as_bytes()]).as_c_str(), None);
    }
}

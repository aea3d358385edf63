//! The names of the driver's and the runtime's statuses, packed for printing.
//!
//! Every program that prints an error holds all of these names. Storing only what each adds to the
//! start of the one before it takes about half of the room.
#![allow(unused, unreachable_patterns, reason = "depends on the libraries")]

use cuda_sys::Library;

use crate::generated::statuses;

/// An entry is a status in two bytes, the number of bytes kept of the previous name, the number of
/// new bytes, and those bytes.
const HEADER: usize = 4;
/// The room for a name. A longer one fails to compile.
pub(crate) const LONGEST: usize = 96;

/// Packs a status type's `MEMBERS` into `SIZE` bytes, and returns them with the size that it needs.
const fn pack<const SIZE: usize>((codes, names): (&[i32], &str)) -> ([u8; SIZE], usize) {
    let (names, mut packed) = (names.as_bytes(), [0; SIZE]);
    let (mut index, mut size, mut previous, mut start) = (0, 0, 0, 0);
    while index < codes.len() {
        let (mut kept, mut length) = (0, 0);
        while names[start + length] != b' ' {
            if index > 0 && kept == length && names[previous + kept] == names[start + kept] {
                kept += 1;
            } else if SIZE > 0 {
                packed[size + HEADER + length - kept] = names[start + length];
            }
            length += 1;
        }
        assert!(length <= LONGEST && codes[index] == codes[index] as u16 as i32);
        if SIZE > 0 {
            [packed[size], packed[size + 1]] = (codes[index] as u16).to_le_bytes();
            [packed[size + 2], packed[size + 3]] = [kept as u8, (length - kept) as u8];
        }
        (index, size) = (index + 1, size + HEADER + length - kept);
        (previous, start) = (start, start + length + 1);
    }
    (packed, size)
}

macro_rules! packed {
    ($status:ty) => {
        &const { pack::<{ pack::<0>(<$status>::MEMBERS).1 }>(<$status>::MEMBERS).0 }
    };
}

/// The name of a status, which may be put together in `buffer`.
pub(crate) fn name(library: Library, code: i32, buffer: &mut [u8; LONGEST]) -> Option<&str> {
    match library {
        #[cfg(feature = "driver")]
        Library::Driver => unpack(packed!(cuda_sys::driver::CUresult), code, buffer),
        #[cfg(feature = "runtime")]
        Library::Runtime => unpack(packed!(cuda_sys::runtime::cudaError_t), code, buffer),
        _ => statuses::name(library, code),
    }
}

fn unpack<'a>(mut packed: &[u8], code: i32, name: &'a mut [u8; LONGEST]) -> Option<&'a str> {
    loop {
        let (&[low, high, kept, new], rest) = packed.split_first_chunk::<HEADER>()?;
        let (kept, new) = (usize::from(kept), usize::from(new));
        let added;
        (added, packed) = rest.split_at_checked(new)?;
        for (place, byte) in name.get_mut(kept..)?.iter_mut().zip(added) {
            *place = *byte;
        }
        if i32::from(u16::from_le_bytes([low, high])) == code {
            return Some(name.get(..kept + new)?.utf8_chunks().next()?.valid());
        }
    }
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::*;

    #[test]
    fn every_status_unpacks_to_its_name() {
        for library in [Library::Driver, Library::Runtime] {
            for code in (-1..11_000).chain([1 << 16, i32::MIN]) {
                assert_eq!(
                    name(library, code, &mut [0; LONGEST]),
                    statuses::name(library, code)
                );
            }
        }
    }
}

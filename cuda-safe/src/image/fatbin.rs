//! Checks every offset in a fatbin's headers, and each cubin in it that is not compressed.

use super::{cubin, elf, field, part};
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();

const HEADER_BYTES: u64 = 16;
const ENTRY_HEADER_BYTES: u64 = 64;
/// The kinds of entry that the driver compiles: PTX and link-time IR.
const COMPILED: [u64; 2] = [1, 8];

pub(super) fn check(image: &[u8]) -> Result<()> {
    const CUT: Error = damaged!("fatbin", "an entry ends outside the file");

    let header = part(image, 0, HEADER_BYTES).ok_or(CUT)?;
    let start = Some(field(header, 6, 2)).filter(|&size| size >= HEADER_BYTES);
    let mut rest = part(image, start.ok_or(CUT)?, field(header, 8, 8)).ok_or(CUT)?;
    while !rest.is_empty() {
        let size = Some(field(rest, 4, 4)).filter(|&size| size >= ENTRY_HEADER_BYTES);
        let header = part(rest, 0, size.ok_or(CUT)?).ok_or(CUT)?;
        let code = part(rest, header.len() as u64, field(header, 8, 8)).ok_or(CUT)?;
        check_header(header, code).ok_or(damaged!(
            "fatbin",
            "an entry's name, options or compressed code end outside it"
        ))?;
        is_possible(header).then_some(()).ok_or(damaged!(
            "fatbin",
            "an entry's kind or compression is impossible"
        ))?;
        if code.starts_with(elf::MAGIC) {
            cubin::check(code)?;
        }
        rest = rest.get(header.len() + code.len()..).unwrap_or_default();
    }
    Ok(())
}

fn is_possible(header: &[u8]) -> bool {
    /// A flag for each method of compression.
    const COMPRESSIONS: u64 = 0xf000;
    /// The form of code that starts with `sm_100`.
    const MERCURY: u64 = 0x10;

    (field(header, 40, 8) & COMPRESSIONS).count_ones() <= 1
        && (field(header, 0, 2) != MERCURY || field(header, 28, 4) >= 100)
}

fn check_header(header: &[u8], code: &[u8]) -> Option<()> {
    // A string is an offset from the header's start, and then a length.
    let string = |at| {
        let place = part(header, at, 8)?;
        part(header, field(place, 0, 4), field(place, 4, 4))
    };
    let (compressed_size, options_at) = (field(header, 16, 4), field(header, 20, 4));
    part(code, 0, compressed_size)?;
    string(32)?;
    // The driver reads the options of what it compiles even if their offset is zero.
    let has_options = options_at != 0 || COMPILED.contains(&field(header, 0, 2));
    (!has_options || string(options_at).is_some()).then_some(())
}

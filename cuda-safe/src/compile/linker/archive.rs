//! Splitting a static library, so that its members' symbols can be compared.

use alloc::vec::Vec;

use crate::{Result, compile::path, fallible};

pub(super) const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;

/// The whole of a file that is an archive, and at most the start of any other.
pub(super) fn read(file: &[u8]) -> Result<Vec<u8>> {
    let mut room = 4096;
    loop {
        let mut bytes = fallible::filled(0, room)?;
        let count = path::read_start(file, &mut bytes)?.unwrap_or(0);
        bytes.truncate(count);
        if count < room || !bytes.starts_with(MAGIC) {
            return Ok(bytes);
        }
        room = room.saturating_mul(4);
    }
}

/// Each member that is not an index, with its header.
pub(super) fn members(archive: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = archive.strip_prefix(MAGIC).unwrap_or_default();
    let all = core::iter::from_fn(move || {
        let size = core::str::from_utf8(rest.get(48..58)?).ok()?.trim_ascii();
        let length = HEADER_BYTES.checked_add(size.parse().ok()?)?;
        let member = rest.get(..length)?;
        rest = rest.get(length.next_multiple_of(2)..).unwrap_or_default();
        Some(member)
    });
    // A slash and a number stand for a long name.
    all.filter(|member| !matches!(member, [b'/', next, ..] if !next.is_ascii_digit()))
}

/// An archive of this member alone. Its name is replaced, since a long one is kept elsewhere.
pub(super) fn of(member: &[u8]) -> Result<Vec<u8>> {
    const NAME: &[u8; 16] = b"member.o/       ";
    let rest = member.get(NAME.len()..).unwrap_or_default();
    let padding: &[u8] = if member.len() % 2 == 1 { b"\n" } else { b"" };
    crate::compile::text::concat(&[MAGIC, NAME, rest, padding])
}

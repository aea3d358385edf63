//! Checks a module image before the driver sees it.
//!
//! The driver takes a pointer and no length. It reads text up to a NUL, and a binary as far as the
//! binary's own headers say.

use alloc::vec::Vec;

use crate::{Result, fallible, owned::invalid};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// A copy of a complete image that is aligned for its headers and ends in a NUL.
pub(super) fn prepare(image: &[u8]) -> Result<Vec<u64>> {
    let image = match crate::image::check(image) {
        Some(checked) => checked.map(|()| image)?,
        None => text_of(image)?,
    };
    let mut words = fallible::filled(0_u64, image.len() / 8 + 1)?;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    bytes
        .iter_mut()
        .zip(image)
        .for_each(|(to, from)| *to = *from);
    Ok(words)
}

fn text_of(image: &[u8]) -> Result<&[u8]> {
    if image.starts_with(b"\xff\xfe") || image.starts_with(b"\xfe\xff") {
        return Err(invalid(&"the PTX is UTF-16: save it as UTF-8"));
    }
    let mut text = image.strip_prefix(UTF8_BOM).unwrap_or(image);
    while let [rest @ .., 0] = text {
        text = rest;
    }
    // The driver knows more binary formats than we can check, and each starts with a byte that is
    // not text, or has a NUL in its header.
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    match text.first() {
        None => Err(invalid(&"the module image is empty")),
        Some(first) if is_text(first) && !text.contains(&0) => Ok(text),
        Some(_) => Err(invalid(
            &"the module image is not a cubin, a fatbin, or PTX text without a NUL inside",
        )),
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn text_of_any_length_ends_in_a_nul() {
        for length in 1..=17 {
            let words = prepare(&vec![b'/'; length]).unwrap();
            let bytes: &[u8] = bytemuck::cast_slice(&words);
            assert_eq!(bytes.iter().position(|&byte| byte == 0), Some(length));
        }
    }
}

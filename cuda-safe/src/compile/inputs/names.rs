//! The header names in a text.
//!
//! No macro can produce a directive's keyword, so each use of a file has its keyword in the text
//! once the lines are spliced. Every such keyword must be followed by a literal name. Comments,
//! strings and conditions are not told apart, which can only find too much.
//!
//! A macro can paste together the name of a test for a file, or of the time. The first piece is then
//! a word of the text, so no word may be the start of such a name.

use alloc::vec::Vec;

use super::Uncertain;
use crate::{Result, compile::path, fallible};

/// The operand of an `#include`, or of a test for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Name<'a> {
    Quoted(&'a [u8]),
    Bracketed(&'a [u8]),
}

type Visit<'a> = &'a mut dyn FnMut(Name<'_>) -> Result<(), Uncertain>;

const NOT_LITERAL: Uncertain = Uncertain::Because("a header's name is not written out");

const VARYING: [&str; 4] = ["__DATE__", "__TIME__", "__TIMESTAMP__", "__BASE_FILE__"];
/// The compiler's tests for a file, and the toolkit's macro for one.
const TESTS: [&str; 3] = ["__has_include_next", "__has_embed", "_CCCL_HAS_INCLUDE"];

fn starts_one_of(names: &[&str], word: &[u8]) -> bool {
    !word.is_empty() && names.iter().any(|name| name.as_bytes().starts_with(word))
}

/// Visits every name, unless the text can depend on something that has no literal name.
pub(super) fn for_each(text: &[u8], visit: Visit<'_>) -> Result<(), Uncertain> {
    let text = spliced(text)?;
    let (mut rest, mut previous) = (text.as_slice(), &[][..]);
    while !rest.is_empty() {
        let (gap, word);
        (gap, rest) = split_while(rest, |byte| !is_in_word(byte));
        (word, rest) = split_while(rest, is_in_word);
        if gap.windows(3).any(|part| matches!(part, b"??=" | b"??/")) {
            return Err(Uncertain::Because("the text has a trigraph"));
        }
        // A comment may stand between the `#`, or its digraph, and the keyword.
        let may_be_directive = || {
            let mut visible = gap.iter().rev().skip_while(|&&byte| byte <= b' ');
            let last_two = (visible.next(), visible.next());
            matches!(
                last_two,
                (Some(b'#'), _) | (Some(b':'), Some(b'%')) | (Some(b'/'), Some(b'*'))
            )
        };
        match word {
            b"include" | b"import" | b"embed" if may_be_directive() => visit(literal(rest)?)?,
            b"define" if may_be_directive() => {
                check_macro(split_while(rest, |byte| byte != b'\n').0)?;
            }
            b"include_next" | b"include_alias" | b"__has_include_next" => {
                return Err(Uncertain::Because(
                    "a directive changes where headers are found",
                ));
            }
            _ if starts_one_of(&VARYING, word) => {
                return Err(Uncertain::Because(
                    "the text uses the time or the source's name, or a word that they start with",
                ));
            }
            _ if is_test(word) => {
                let is_adjacent = gap.iter().all(|byte| b" \t(".contains(byte));
                if !(is_adjacent && matches!(previous, b"ifdef" | b"ifndef" | b"defined")) {
                    let operand = rest.trim_ascii_start().strip_prefix(b"(");
                    visit(literal(operand.ok_or(NOT_LITERAL)?)?)?;
                }
            }
            _ if starts_one_of(&TESTS, word) => {
                return Err(Uncertain::Because(
                    "a word may be pasted into __has_include",
                ));
            }
            _ => {}
        }
        previous = word;
    }
    Ok(())
}

/// Whether the name leads to a file under any folder that it is looked up in.
pub(super) fn stays_inside(name: &[u8]) -> bool {
    let mut parts = name.split(|byte| b"/\\".contains(byte));
    !path::is_absolute(name) && parts.all(|part| part != b"..")
}

/// Refuses a macro with a path that leads anywhere, since a library's header may include it.
pub(super) fn check_macro(definition: &[u8]) -> Result<(), Uncertain> {
    let starts_path = |part: &[u8]| match *part {
        [b'.', b'.', separator] => path::is_separator(&separator),
        [before, separator, after] => {
            path::is_separator(&separator)
                && b"\"<=:(, \t".contains(&before)
                && (is_in_word(after) || after == b'.')
        }
        _ => false,
    };
    match definition.windows(3).any(starts_path) {
        true => Err(Uncertain::Because("a macro holds a path")),
        false => Ok(()),
    }
}

/// `__has_include` and `__has_embed`, and the macros that libraries wrap them in.
fn is_test(word: &[u8]) -> bool {
    [&b"_has_include"[..], b"_has_embed"].iter().any(|end| {
        let tail = word.get(word.len().wrapping_sub(end.len())..);
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(end))
    })
}

fn literal(operand: &[u8]) -> Result<Name<'_>, Uncertain> {
    let (rest, close, kind): (_, _, fn(_) -> _) = match operand.trim_ascii_start() {
        [b'"', rest @ ..] => (rest, b'"', Name::Quoted),
        [b'<', rest @ ..] => (rest, b'>', Name::Bracketed),
        _ => return Err(NOT_LITERAL),
    };
    // The compiler may read blanks, escapes and comments in a name in a way of its own.
    let is_ordinary = |byte| byte > b' ' && !b"\"<>\\*".contains(&byte);
    match split_while(rest, is_ordinary) {
        (name, [end, ..]) if *end == close => Ok(kind(name)),
        _ => Err(NOT_LITERAL),
    }
}

/// The text without line splices, and without the NULs that UTF-16 puts between letters.
fn spliced(text: &[u8]) -> Result<Vec<u8>> {
    let mut spliced: Vec<u8> = fallible::with_capacity(text.len())?;
    let mut backslash = None;
    for &byte in text {
        match (byte, backslash) {
            (0, _) => continue,
            (b'\n' | b'\r', Some(at)) => {
                spliced.truncate(at);
                // The line feed of a CRLF belongs to the same splice.
                backslash = (byte == b'\r').then_some(at);
                continue;
            }
            (b'\\', _) => backslash = Some(spliced.len()),
            (b'!'.., _) => backslash = None,
            _ => {}
        }
        spliced.push(byte);
    }
    Ok(spliced)
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn split_while(text: &[u8], keep: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    let end = text.iter().position(|&byte| !keep(byte));
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use std::{format, string::String, vec::Vec};

    use super::*;

    fn names(text: &str) -> Option<String> {
        let mut found = Vec::new();
        let mut visit = |name: Name<'_>| {
            found.push(match name {
                Name::Quoted(name) => format!("'{}'", name.escape_ascii()),
                Name::Bracketed(name) => format!("<{}>", name.escape_ascii()),
            });
            Ok(())
        };
        for_each(text.as_bytes(), &mut visit).ok()?;
        Some(found.concat())
    }

    #[test]
    fn every_spelling_of_a_directive_is_found() {
        let text = "\u{feff}#include<a>\r\n%: include \"b\"\n#/**/\x0bimport <c>\n#inc\\\r\nlude \\ \n<d>\n\
                    #if defined(__has_include) && _CCCL_HAS_INCLUDE (<e>)\n#\0i\0nclude <f>\n\
                    // include this first\n#define HALF (1 / 2) // a/b\nint included;";
        assert_eq!(names(text).unwrap(), "<a>'b'<c><d><e><f>");
    }

    #[test]
    fn whatever_hides_a_name_is_uncertain() {
        for text in [
            "#include A",
            "#include /**/ <a>",
            "#include < /a>",
            "#include_next <a>",
            "??=include <a>",
            "#define TEST __has_include",
            "#if __has_include(A)",
            "#define CONFIG \"/etc/a.h\"",
            "#define CONFIG <../a.h>",
            "auto when = __TIME__;",
            "auto when = JOIN(__TI, ME__);",
            "#if JOIN(__has_, include)(<a>)",
            "#define TEST _ ## _has_inc ## lude",
            "#define TEST /* defined */ __has_include",
        ] {
            assert_eq!(names(text), None, "{text}");
        }
    }
}

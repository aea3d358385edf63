//! The starts of a source that can be precompiled: its leading directives, up to each include.

use alloc::vec::Vec;
use core::hash::BuildHasher;

use crate::{
    Result,
    compile::{
        inputs::{self, Inputs, Uncertain},
        program::{Part, Unit},
        text::Strings,
    },
    fallible,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Prefix {
    /// Equal for sources whose directives and inputs are the same, whatever their comments.
    pub(super) fingerprint: u64,
    /// Where its macros are defined. A warning that cites one is right only if this is equal too.
    pub(super) origin: u64,
    length: usize,
    header_count: usize,
}

pub(super) struct Prefixes<'a> {
    unit: &'a Unit<'a>,
    /// The folder that the caller chose for automatic headers, each of which has its own.
    folder: Option<&'a [u8]>,
    inputs: Option<Inputs<'a>>,
    /// Shortest first, starting with the one that has no directives.
    pub(super) all: Vec<Prefix>,
    /// Why they end before the leading directives do.
    pub(super) obstacle: Option<&'static str>,
}

impl<'a> Prefixes<'a> {
    pub(super) fn of(unit: &'a Unit<'a>, folder: Option<&'a [u8]>) -> Result<Self> {
        let mut prefixes = Self {
            unit,
            folder,
            inputs: None,
            all: Vec::new(),
            obstacle: None,
        };
        match prefixes.collect() {
            Ok(()) => {}
            Err(Uncertain::Because(reason)) => prefixes.obstacle = Some(reason),
            Err(Uncertain::Failed(error)) => return Err(error),
        }
        Ok(prefixes)
    }

    fn collect(&mut self) -> Result<(), Uncertain> {
        let inputs = self.inputs.insert(Inputs::new(self.unit)?);
        inputs.add(self.folder);
        let source = self.unit.text.first().to_bytes();
        let mut end_prefix = |inputs: &Inputs<'_>, length, origin| {
            let prefix = Prefix {
                fingerprint: inputs.fingerprint(),
                origin,
                length,
                header_count: inputs.header_count(),
            };
            fallible::push(&mut self.all, prefix)
        };
        end_prefix(inputs, 0, 0)?;
        let (mut depth, mut has_new_include, mut origin) = (0_usize, false, 0);
        for (directive, end) in leading(source) {
            let line = || {
                source
                    .iter()
                    .take(end)
                    .filter(|&&byte| byte == b'\n')
                    .count()
            };
            let rest = directive.get(1..).unwrap_or_default().trim_ascii_start();
            let letters = rest.iter().take_while(|byte| byte.is_ascii_alphabetic());
            let (keyword, operand) = rest.split_at(letters.count());
            match keyword {
                b"include" => has_new_include = true,
                b"if" | b"ifdef" | b"ifndef" => depth += 1,
                b"endif" if depth > 0 => depth -= 1,
                b"define" | b"undef" | b"else" | b"elif" | b"error" => {}
                // NVIDIA's own pragmas can end or forbid precompilation.
                b"pragma" if !operand.trim_ascii().starts_with(b"nv_") => {}
                _ => break,
            }
            match keyword {
                // The condition may use `__LINE__`.
                b"if" | b"elif" => inputs.add(line()),
                b"define" | b"pragma" => {
                    origin = inputs::keys().hash_one((origin, &self.unit.name, line()));
                }
                _ => {}
            }
            inputs.add_source(directive)?;
            if has_new_include && depth == 0 {
                has_new_include = false;
                end_prefix(inputs, end, origin)?;
            }
        }
        Ok(())
    }

    /// Those that include something.
    pub(super) fn worthwhile(&self) -> &[Prefix] {
        let has_pre_includes = self.inputs.as_ref().is_some_and(|it| it.has_pre_includes);
        let rest = self.all.get(usize::from(!has_pre_includes)..);
        rest.unwrap_or_default()
    }

    /// What to compile to make the prefix's header.
    pub(super) fn part(&self, prefix: &Prefix) -> Result<Part> {
        let directives = self.unit.text.first().to_bytes().get(..prefix.length);
        let mut text = Strings::default();
        text.push(&[directives.unwrap_or_default(), b"\n#pragma nv_hdrstop\n"])?;
        let header_texts = match &self.inputs {
            Some(inputs) => inputs.header_texts(prefix.header_count)?,
            None => Strings::default(),
        };
        Ok(Part { text, header_texts })
    }

    /// Whether no input was written to since these were found. The compiler may have read one that
    /// was in either version.
    pub(super) fn are_current(&self) -> Result<bool> {
        let now = Self::of(self.unit, self.folder)?;
        let times = |of: &Self| of.inputs.as_ref().map(|inputs| inputs.times);
        Ok(now.all == self.all && times(&now) == times(self))
    }
}

/// The directives before a source's first token of C++, each with the offset of its end.
///
/// It stops early at anything that it is not sure of.
fn leading(source: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let mut rest = source;
    core::iter::from_fn(move || {
        loop {
            rest = rest.trim_ascii_start();
            let is_comment = rest.starts_with(b"/*");
            let length = match is_comment {
                true => rest.len() - after(rest.get(2..)?, b"*/")?.len(),
                false => {
                    let is_end = |pair: &[u8]| matches!(pair, [last, b'\n'] if *last != b'\\');
                    rest.windows(2).position(is_end)? + 1
                }
            };
            let piece;
            (piece, rest) = rest.split_at_checked(length)?;
            // A splice can end a comment early, and a trigraph or a blank can hide a splice.
            let has_splice = is_comment && after(piece, b"*\\").is_some();
            if has_splice
                || piece.trim_ascii_end().ends_with(b"\\")
                || after(piece, b"??/").is_some()
            {
                return None;
            }
            match piece {
                [b'/', b'/' | b'*', ..] => {}
                [b'#', ..] if !ends_in_comment(piece) => {
                    return Some((piece, source.len() - rest.len()));
                }
                _ => return None,
            }
        }
    })
}

fn after<'a>(text: &'a [u8], needle: &[u8]) -> Option<&'a [u8]> {
    let start = text.windows(needle.len()).position(|part| part == needle)?;
    text.get(start + needle.len()..)
}

fn ends_in_comment(mut line: &[u8]) -> bool {
    while let Some(comment) = after(line, b"/*") {
        match after(comment, b"*/") {
            Some(rest) => line = rest,
            None => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(source: &str) -> Vec<&str> {
        let text = |(line, end): (&[u8], usize)| &source[end - line.len()..end];
        leading(source.as_bytes()).map(text).collect()
    }

    #[test]
    fn leading_directives_skip_comments_and_end_at_code() {
        let source = "// a \\\n#no\n/* b\n#no */ #include <x>\n\n#define A \\\n 1\nint i;\n#no\n";
        assert_eq!(lines(source), ["#include <x>", "#define A \\\n 1"]);
    }

    #[test]
    fn they_end_where_the_end_of_a_comment_is_in_doubt() {
        for doubt in [
            "#c /* d\n*/ e",
            "/* *\\\n/ #c\n/* */",
            "// \\ \n#c",
            "// ??/",
        ] {
            let source = std::format!("#a /* b */\n{doubt}\n#f\n");
            assert_eq!(lines(&source), ["#a /* b */"], "{doubt}");
        }
    }
}

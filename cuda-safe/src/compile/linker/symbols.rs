//! Finding a symbol that two inputs define. nvJitLink only mentions that on stderr, picks one of
//! the definitions and reports success.

use alloc::vec::Vec;

use super::session::Input;
use crate::{
    compile::{
        CompileError, Format,
        error::{Outcome, invalid},
        text::Lossy,
    },
    fallible, image,
};

/// Looks at the inputs that are PTX or cubins.
pub(super) fn check(inputs: &[Input<'_>]) -> Outcome<()> {
    let mut defined = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        let add = |name| fallible::push(&mut defined, (name, position, input.name));
        match input.code {
            Some((Format::Ptx, ptx)) => in_ptx(ptx).try_for_each(add)?,
            Some((Format::Cubin, cubin)) => image::defined_symbols(cubin).try_for_each(add)?,
            _ => {}
        }
    }
    defined.sort_unstable();
    defined.windows(2).try_for_each(|pair| match *pair {
        [(name, one, first), (same, other, second)] if name == same && one != other => {
            let [name, first, second] = [name, first.to_bytes(), second.to_bytes()].map(Lossy);
            Err(CompileError::detailed(
                invalid(&"a symbol is defined twice"),
                format_args!("{name} is in {first} and in {second}"),
            ))
        }
        _ => Ok(()),
    })
}

/// The names declared `.visible`. Templates and inline functions are `.weak` instead.
fn in_ptx(ptx: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_comment = false;
    let lines = ptx.split(|&byte| byte == b'\n');
    let lines = lines.filter(move |line| {
        let was_comment = is_comment;
        let last_mark = line.windows(2).rfind(|pair| matches!(*pair, b"/*" | b"*/"));
        is_comment = last_mark.map_or(was_comment, |mark| mark == b"/*");
        !was_comment
    });
    lines.filter_map(|line| {
        let declaration = line.trim_ascii_start().strip_prefix(b".visible")?;
        // Whatever else comes before the name is a directive, a number, or in parentheses.
        let mut depth = 0;
        let mut words = declaration.split_inclusive(|byte| b" \t()[;=,".contains(byte));
        words.find_map(|word| {
            let outside = depth == 0;
            depth += i32::from(word.ends_with(b"(")) - i32::from(word.ends_with(b")"));
            let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%".contains(byte);
            let name = word.split(|byte| !in_name(byte)).next()?;
            (outside && !name.first()?.is_ascii_digit()).then_some(name)
        })
    })
}

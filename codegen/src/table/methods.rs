//! The entries of `[methods]`: which calls a typed handle makes safe.

use super::{family, section::Entry};
use crate::{
    diagnostics::{Diagnostics, Place},
    identifier,
};

/// An entry of `[methods]`, whose key is the Rust type.
#[derive(Clone, Debug)]
pub struct MethodsEntry {
    /// The C type that it stands for.
    pub handle: String,
    /// What it is, if the entry declares the type.
    pub doc: Option<String>,
    /// For a declared type, the function that starts its library.
    pub start: Option<String>,
    /// Whether the owned layer's type has a type parameter.
    pub generic: bool,
    /// The words that a method's name drops from its wrapper's.
    pub drops: Vec<String>,
    /// What each method's name starts with.
    pub prefix: String,
    /// Each method's name where it is not the derived one, with its function.
    pub names: Vec<(String, String)>,
    /// The functions that only read, each with its line.
    pub reads: Vec<(Place, String)>,
    /// The functions that change nothing but an object that the caller owns.
    pub sets: Vec<(Place, String)>,
    /// The functions that change something else.
    pub changes: Vec<(Place, String)>,
    /// The functions that would ruin a capture of their stream.
    pub not_in_capture: Vec<(Place, String)>,
    /// The functions that, on the legacy stream, would ruin a capture of any blocking stream.
    pub not_on_legacy: Vec<(Place, String)>,
}

fn functions(entry: &Entry<'_>) -> Result<Vec<(Place, String)>, String> {
    let mut names = Vec::new();
    for (place, key) in entry.places().into_iter().zip(entry.texts()?) {
        names.extend(
            family::members(&key)?
                .into_iter()
                .map(|it| (place.clone(), it)),
        );
    }
    Ok(names)
}

pub(super) fn read(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<MethodsEntry> {
    if !identifier::is_valid(entry.key) || !entry.key.starts_with(char::is_uppercase) {
        found.report(&entry.place, format!("{:?} cannot name a type", entry.key));
        return None;
    }
    let names = |entry: &Entry<'_>| {
        let name = |it: &Entry<'_>| Ok((it.key.to_owned(), it.identifier()?));
        entry.section()?.rest().iter().map(name).collect()
    };
    let mut section = found.check(&entry.place, entry.section())?;
    let (methods, clean) = found.watch(|found| {
        let handle = section.required("handle", Entry::identifier, found);
        let methods = MethodsEntry {
            handle: handle.unwrap_or_default(),
            doc: section.optional("doc", Entry::text, found),
            start: section.optional("start", Entry::identifier, found),
            generic: section.optional("generic", Entry::flag, found) == Some(true),
            drops: section
                .optional("drops", Entry::texts, found)
                .unwrap_or_default(),
            prefix: section
                .optional("prefix", Entry::identifier, found)
                .unwrap_or_default(),
            names: section.optional("names", names, found).unwrap_or_default(),
            reads: section
                .optional("reads", functions, found)
                .unwrap_or_default(),
            sets: section
                .optional("sets", functions, found)
                .unwrap_or_default(),
            changes: section
                .optional("changes", functions, found)
                .unwrap_or_default(),
            not_in_capture: section
                .optional("not_in_capture", functions, found)
                .unwrap_or_default(),
            not_on_legacy: section
                .optional("not_on_legacy", functions, found)
                .unwrap_or_default(),
        };
        section.finish(found);
        methods
    });
    if clean && methods.doc.is_some() != methods.start.is_some() {
        found.report(&entry.place, "a new type needs both `doc` and `start`");
        return None;
    }
    clean.then_some(methods)
}

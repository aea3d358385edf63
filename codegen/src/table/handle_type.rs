//! The entries of `[type]`: what every call that takes a handle of one type requires.

use super::section::{Entry, one_of};
use crate::diagnostics::Diagnostics;

/// How many threads may use a handle at once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Threads {
    /// One at a time.
    #[default]
    One,
    /// Any number, while none of them changes it.
    Readers,
    /// Any number.
    Any,
}

/// Which device the calls that take a handle work on. It is always the handle's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    /// The caller must have made it current.
    Current,
    /// The library selects it.
    Selected,
}

/// A line of `[type]`. The default is what holds for a type that has none.
#[derive(Clone, Debug, Default)]
pub struct TypeEntry {
    /// How many threads may use it at once.
    pub threads: Threads,
    /// What it is a part of, if `threads` is about that whole.
    pub part_of: Option<String>,
    /// Whether its calls work on a device.
    pub device: Option<Device>,
    /// What its calls accept in place of a live handle.
    pub special: Option<String>,
}

pub(super) fn read(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<TypeEntry> {
    let threads = one_of([
        ("one", Threads::One),
        ("readers", Threads::Readers),
        ("any", Threads::Any),
    ]);
    let device = one_of([("current", Device::Current), ("selected", Device::Selected)]);
    let mut section = found.check(&entry.place, entry.section())?;
    let threads = section.required("threads", threads, found);
    let part_of = section.optional("part_of", Entry::text, found);
    let device = section.optional("device", device, found);
    let special = section.optional("special", Entry::text, found);
    section.finish(found);
    Some(TypeEntry {
        threads: threads?,
        part_of,
        device,
        special,
    })
}

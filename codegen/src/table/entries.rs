//! The entries of `[function]`, `[error]` and `[flags]`, as written. `plan` checks them against C.

use super::{
    role::Annotation,
    section::{Entry, Section, one_of},
};
use crate::{
    diagnostics::{Diagnostics, Place, unknown},
    identifier,
};

/// A class of status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// The call failed and the context is fine.
    Recoverable,
    /// The device is lost to the process.
    Sticky,
    /// No usable library, driver or device.
    Unavailable,
    /// The process is exiting.
    ShuttingDown,
    /// Only the driver can tell.
    AskDriver,
    /// An answer.
    NotReady,
    /// Nothing can tell what it means for the device, or the table lacks the code.
    Unknown,
}

impl Class {
    /// The classes that a code can be given.
    pub const OF_CODES: [Self; 7] = [
        Self::Recoverable,
        Self::Sticky,
        Self::Unavailable,
        Self::ShuttingDown,
        Self::AskDriver,
        Self::NotReady,
        Self::Unknown,
    ];

    /// The classes that an error can have once the driver has been asked.
    pub const OF_ERRORS: [Self; 5] = [
        Self::Recoverable,
        Self::Sticky,
        Self::Unavailable,
        Self::ShuttingDown,
        Self::Unknown,
    ];

    /// How the table spells it.
    pub fn keyword(self) -> String {
        identifier::snake_case(&format!("{self:?}"), &[]).replace('_', "-")
    }

    pub(super) fn parse(text: &str, among: &[Self]) -> Result<Self, String> {
        let mut classes = among.iter().copied();
        let keywords = among.iter().map(|class| class.keyword());
        classes
            .find(|class| class.keyword() == text)
            .ok_or_else(|| unknown(text, "a class", keywords))
    }
}

/// A line of `[error]`.
#[derive(Clone, Debug)]
pub struct ErrorEntry {
    /// Its class.
    pub class: Class,
    /// Why it has that class.
    pub why: Option<String>,
    /// What the caller can do.
    pub advice: Option<String>,
    /// Whether it means that memory ran out.
    pub out_of_memory: bool,
    /// Whether a count-then-fill call returns it with the count when it is given no room.
    pub gives_count: bool,
    /// The fingerprints of the wordings in the header that the class was chosen for.
    pub texts: Vec<String>,
}

/// A line of `[flags]`.
#[derive(Clone, Debug)]
pub enum FlagsEntry {
    /// The C enum of the same name.
    Enum,
    /// The macros that start with this.
    Prefix(String),
    /// These macros.
    Members(Vec<String>),
}

/// An entry of `[handle]`.
#[derive(Clone, Debug)]
pub struct HandleEntry {
    /// What the object is.
    pub doc: String,
    /// Each constructor's name, with the function that it calls.
    pub create: Vec<(String, String)>,
    /// The function that destroys it.
    pub destroy: String,
    /// What that function waits for.
    pub wait: Option<Wait>,
    /// The feature of `cuda-safe` that the type is behind, besides its library's.
    pub feature: Option<String>,
}

/// How destroying a handle waits for the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// It frees device memory, which waits for the device but spares a capture in relaxed mode.
    Stalls,
    /// It synchronises the device, which ruins every capture on it.
    Synchronizes,
}

/// A key of a function's entry that is no option, and so must be a parameter.
#[derive(Clone, Debug)]
pub struct ParameterEntry {
    /// The key.
    pub name: String,
    /// Where it stands.
    pub place: Place,
    /// Its role, or what is wrong with it. Which matters depends on whether the key is right.
    pub annotation: Result<Annotation, String>,
}

/// The values of the option `returns`.
#[derive(Clone, Copy, Debug)]
pub enum Returns {
    /// A string that lives as long as the process.
    StaticStr,
    /// A count, or -1 with `errno` set, or a negated status code.
    Count,
}

impl Returns {
    const ALL: [(&str, Self); 2] = [("static-str", Self::StaticStr), ("count", Self::Count)];
}

/// A line of `[function]`. `docs/annotations.md` describes each option.
#[derive(Clone, Debug, Default)]
pub struct FunctionEntry {
    /// The roles.
    pub parameters: Vec<ParameterEntry>,
    /// The set in `[roles]` that supplies the roles which the entry leaves out.
    pub roles: Option<String>,
    /// What the function does.
    pub doc: Option<String>,
    /// Whether the wrapper is claimed to be safe.
    pub safe: bool,
    /// The `unsafe` option: a safety term of the whole call.
    pub hazard: Option<String>,
    /// The code that means "not yet".
    pub pending: Option<String>,
    /// The codes that are the function's result.
    pub answers: Option<Vec<String>>,
    /// What it returns in place of a status, if that is more than a plain value.
    pub returns: Option<Returns>,
    /// Why its failures leave the latch alone, if they do.
    pub never_drains: Option<String>,
    /// Whether it waits for a whole context or device.
    pub synchronizes: bool,
    /// Whether it does so only for some arguments, and otherwise works inside a capture.
    pub may_synchronize: bool,
    /// It destroys all that a primary context holds.
    pub resets: bool,
    /// Whether it works on a device, although it takes no handle that says so.
    pub uses_device: bool,
    /// The function of `cuda-safe`'s module `guards` that works around a fault of the library.
    pub guard: Option<String>,
    /// The wrapper's name.
    pub rust_name: Option<String>,
    /// Whether a mistake in the options has been reported, so that some may be missing here.
    pub faulty: bool,
}

impl FunctionEntry {
    /// The keys that are never taken for a parameter's name.
    pub const OPTIONS: [&str; 15] = [
        "roles",
        "answers",
        "doc",
        "drain",
        "guard",
        "may_synchronize",
        "resets",
        "pending",
        "returns",
        "rust_name",
        "safe",
        "synchronizes",
        "unsafe",
        "uses_device",
        "why",
    ];
}

fn only(keyword: &'static str) -> impl Fn(&Entry<'_>) -> Result<(), String> {
    one_of([(keyword, ())])
}

pub(super) fn read_function(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<FunctionEntry> {
    let section = found.check(&entry.place, entry.section())?;
    let (mut function, clean) = found.watch(|found| read_options(section, found));
    function.faulty = !clean;
    Some(function)
}

fn read_options(mut section: Section<'_>, found: &mut Diagnostics) -> FunctionEntry {
    let never_drains = section.optional("drain", only("never"), found).is_some();
    let why = section.optional("why", Entry::text, found);
    let parameter = |entry: Entry<'_>| read_parameter(entry.key, &entry);
    FunctionEntry {
        doc: section.optional("doc", Entry::text, found),
        safe: section.optional("safe", Entry::flag, found) == Some(true),
        hazard: section.optional("unsafe", Entry::text, found),
        pending: section.optional("pending", Entry::text, found),
        answers: section.optional("answers", Entry::texts, found),
        returns: section.optional("returns", one_of(Returns::ALL), found),
        never_drains: never_drains.then(|| why.unwrap_or_default()),
        synchronizes: section.optional("synchronizes", Entry::flag, found) == Some(true),
        resets: section.optional("resets", Entry::flag, found) == Some(true),
        may_synchronize: section.optional("may_synchronize", Entry::flag, found) == Some(true),
        uses_device: section.optional("uses_device", Entry::flag, found) == Some(true),
        guard: section.optional("guard", Entry::identifier, found),
        rust_name: section.optional("rust_name", Entry::identifier, found),
        roles: section.optional("roles", Entry::text, found),
        parameters: section.rest().into_iter().map(parameter).collect(),
        faulty: false,
    }
}

fn read_parameter(name: &str, entry: &Entry<'_>) -> ParameterEntry {
    ParameterEntry {
        name: name.to_owned(),
        annotation: entry.text().and_then(|text| text.parse()),
        place: entry.place.clone(),
    }
}

/// Reads one set of `[roles]`, in which a key may name several parameters.
pub(super) fn read_roles(
    entry: &Entry<'_>,
    found: &mut Diagnostics,
) -> Option<Vec<ParameterEntry>> {
    let mut roles: Vec<ParameterEntry> = Vec::new();
    for entry in found.check(&entry.place, entry.section())?.rest() {
        for name in entry.key.split_whitespace() {
            if roles.iter().any(|other| other.name == name) {
                let name = name.escape_debug();
                found.report(
                    &entry.place,
                    format!("`{name}` already has a role in this set"),
                );
            }
            roles.push(read_parameter(name, &entry));
        }
    }
    Some(roles)
}

pub(super) fn read_handle(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<HandleEntry> {
    if !identifier::is_valid(entry.key) || !entry.key.starts_with(char::is_uppercase) {
        found.report(&entry.place, format!("{:?} cannot name a type", entry.key));
        return None;
    }
    let constructors = |entry: &Entry<'_>| {
        let constructor = |entry: &Entry<'_>| match identifier::is_valid(entry.key) {
            true => Ok((entry.key.to_owned(), entry.identifier()?)),
            false => Err(format!("{:?} cannot name a constructor", entry.key)),
        };
        entry.section()?.rest().iter().map(constructor).collect()
    };
    let mut section = found.check(&entry.place, entry.section())?;
    let doc = section.required("doc", Entry::text, found);
    let create = section.required("create", constructors, found);
    let destroy = section.required("destroy", Entry::identifier, found);
    let synchronizes = section.optional("synchronizes", Entry::flag, found);
    let stalls = section.optional("stalls", Entry::flag, found);
    let feature = section.optional("feature", Entry::identifier, found);
    section.finish(found);
    let wait = match (synchronizes == Some(true), stalls == Some(true)) {
        (true, true) => Err("`synchronizes` includes `stalls`; keep one of them".to_owned()),
        (true, false) => Ok(Some(Wait::Synchronizes)),
        (false, stalls) => Ok(stalls.then_some(Wait::Stalls)),
    };
    let wait = found.check(&entry.place, wait);
    Some(HandleEntry {
        doc: doc?,
        create: create?,
        destroy: destroy?,
        wait: wait?,
        feature,
    })
}

fn read_fingerprints(entry: &Entry<'_>) -> Result<Vec<String>, String> {
    let texts = entry
        .texts()
        .or_else(|_| entry.text().map(|text| vec![text]))?;
    let is_fingerprint =
        |text: &String| text.len() == 8 && text.chars().all(|c| c.is_ascii_hexdigit());
    if !texts.iter().all(is_fingerprint) {
        return Err("`text` takes fingerprints of eight hexadecimal digits; `cargo xtask explain` prints a code's".into());
    }
    Ok(texts.iter().map(|text| text.to_lowercase()).collect())
}

pub(super) fn read_error(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<ErrorEntry> {
    let read_class = |entry: &Entry<'_>| Class::parse(&entry.text()?, &Class::OF_CODES);
    let (mut why, mut advice, mut out_of_memory, mut texts) = (None, None, None, None);
    let mut gives_count = None;
    let (class, clean) = found.watch(|found| match entry.section() {
        Err(_) => found.check(&entry.place, read_class(entry)),
        Ok(mut section) => {
            let class = section.required("class", read_class, found);
            why = section.optional("why", Entry::text, found);
            advice = section.optional("advice", Entry::text, found);
            out_of_memory = section.optional("out_of_memory", Entry::flag, found);
            gives_count = section.optional("gives_count", Entry::flag, found);
            texts = section.optional("text", read_fingerprints, found);
            section.finish(found);
            class
        }
    });
    let class = class.filter(|_| clean)?;
    if class == Class::AskDriver && why.is_none() {
        found.report(&entry.place, "the class `ask-driver` needs a `why`");
    }
    Some(ErrorEntry {
        class,
        why,
        advice,
        out_of_memory: out_of_memory == Some(true),
        gives_count: gives_count == Some(true),
        texts: texts.unwrap_or_default(),
    })
}

pub(super) fn read_flags(entry: &Entry<'_>, found: &mut Diagnostics) -> Option<FlagsEntry> {
    if !identifier::is_valid(entry.key) {
        found.report(&entry.place, format!("{:?} cannot name a type", entry.key));
        return None;
    }
    let Ok(mut section) = entry.section() else {
        found.check(&entry.place, only("enum")(entry))?;
        return Some(FlagsEntry::Enum);
    };
    let (keys, clean) = found.watch(|found| {
        let prefix = section.optional("prefix", Entry::text, found);
        let members = section.optional("members", Entry::texts, found);
        section.finish(found);
        (prefix, members)
    });
    let flags = match keys {
        _ if !clean => return None,
        (Some(prefix), None) => Ok(FlagsEntry::Prefix(prefix)),
        (None, Some(members)) => Ok(FlagsEntry::Members(members)),
        _ => Err(format!(
            "`{}` needs either `prefix` or `members`",
            entry.key
        )),
    };
    found.check(&entry.place, flags)
}

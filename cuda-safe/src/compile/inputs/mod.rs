//! A fingerprint of everything that a compile can read. Whatever is reused must be keyed by it.
//!
//! NVRTC does not report what it read, or what it looked for and missed. So this does not work out
//! which files an include reaches. It covers all that is within the compiler's reach:
//!
//! - The toolkit's folders and the fixed include paths count by identity, since they do not change.
//! - Every other include path counts with all of its files, whether or not anything includes them.
//! - In-memory headers all count by name, and by text if the text so far names them. The compiler
//!   itself proves that the others go unread: see [`Inputs::header_texts`].
//!
//! It then checks that no option and none of that text can name a file elsewhere. If it cannot be
//! sure, there is no fingerprint, and the source has to be compiled plainly.

mod folders;
mod names;
mod options;

use alloc::vec::Vec;
use core::hash::{BuildHasher, Hash, Hasher};
use std::{
    fs,
    hash::{DefaultHasher, RandomState},
    sync::OnceLock,
};

use self::{folders::Contents, names::Name, options::Reach};
use super::{
    path::{self, native},
    program::Unit,
    text::Strings,
};
use crate::{Error, Result, fallible};

/// Why there is no fingerprint.
#[derive(Debug, PartialEq)]
pub(super) enum Uncertain {
    /// The compile may depend on something else. The text says what, for a log.
    Because(&'static str),
    /// The host is out of memory.
    Failed(Error),
}

impl From<Error> for Uncertain {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The keys are random, so that nobody can write two headers with one fingerprint.
pub(super) fn keys() -> &'static RandomState {
    static KEYS: OnceLock<RandomState> = OnceLock::new();
    KEYS.get_or_init(RandomState::new)
}

/// Tells a file or folder from all others, if it exists.
pub(super) fn identity(path: &[u8]) -> Option<u64> {
    let path = native(if path.is_empty() { b"." } else { path });
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
    };
    #[cfg(not(unix))]
    let identity = fs::canonicalize(path);
    Some(keys().hash_one(identity.ok()?))
}

/// What a unit's settings, and as much of its source as was added, can make the compiler read.
pub(super) struct Inputs<'a> {
    unit: &'a Unit<'a>,
    hasher: DefaultHasher,
    /// The identities of the folders whose files are all in the fingerprint.
    folders: Vec<u64>,
    /// The in-memory headers whose text is in the fingerprint, by position, in the order found.
    headers: Vec<usize>,
    /// How many of `headers` have had their own includes checked.
    checked: usize,
    /// Whether an option includes a header before the source's first line.
    pub(super) has_pre_includes: bool,
    /// Differs after a file was written to, even if its text is the same again.
    pub(super) times: u64,
}

impl<'a> Inputs<'a> {
    /// Covers the unit's options, include paths and pre-includes, but none of its source.
    pub(super) fn new(unit: &'a Unit<'a>) -> Result<Self, Uncertain> {
        let reach = Reach::of(&unit.compiler.options)?;
        let mut hasher = keys().build_hasher();
        (&unit.options, &unit.compiler.header_names).hash(&mut hasher);
        // Relative paths start there, and debug information records it.
        identity(b"").hash(&mut hasher);

        let mut fixed = Vec::new();
        for folder in unit.toolkit.bytes().chain(unit.compiler.fixed.bytes()) {
            fallible::push(&mut fixed, identity(folder))?;
        }
        fixed.hash(&mut hasher);
        let mut contents = Contents::default();
        for folder in reach.folders {
            let own = identity(folder);
            // Many callers name the toolkit's folder themselves.
            fixed.iter().position(|of| *of == own).hash(&mut hasher);
            if !fixed.contains(&own) {
                contents.list(folder)?;
            }
        }

        let mut inputs = Self {
            unit,
            hasher,
            folders: core::mem::take(&mut contents.folders),
            headers: Vec::new(),
            checked: 0,
            has_pre_includes: !reach.pre_includes.is_empty(),
            times: contents.times,
        };
        for file in &contents.files {
            let text = file.read()?;
            (&file.path, &text).hash(&mut inputs.hasher);
            inputs.check(&text, &file.path)?;
        }
        for name in reach.pre_includes {
            for includer in [&[], unit.name.first().to_bytes()] {
                inputs.check_name(Name::Quoted(name), includer)?;
            }
        }
        inputs.check_headers()?;
        Ok(inputs)
    }

    /// Covers the next piece of the source, which starts and ends with a line.
    pub(super) fn add_source(&mut self, text: &[u8]) -> Result<(), Uncertain> {
        text.hash(&mut self.hasher);
        self.check(text, self.unit.name.first().to_bytes())?;
        self.check_headers()
    }

    /// Covers a fact that only the caller knows to matter.
    pub(super) fn add(&mut self, fact: impl Hash) {
        fact.hash(&mut self.hasher);
    }

    /// It holds within this process, and leaves out the source's name.
    pub(super) fn fingerprint(&self) -> u64 {
        self.hasher.finish()
    }

    /// How many in-memory headers the fingerprint covers the text of.
    pub(super) fn header_count(&self) -> usize {
        self.headers.len()
    }

    /// The in-memory headers for a compile whose result is to be reused, with `count` from the
    /// time of its fingerprint. Those that it does not cover make the compile fail if it reads them,
    /// as a header of the toolkit may.
    pub(super) fn header_texts(&self, count: usize) -> Result<Strings> {
        let mut texts = Strings::default();
        for (index, text) in self.unit.compiler.header_texts.bytes().enumerate() {
            let is_covered = self.headers.iter().take(count).any(|&own| own == index);
            texts.push(&[if is_covered { text } else { b"#error\n" }])?;
        }
        Ok(texts)
    }

    /// Covers the headers that were named since the last call, and those that they name in turn.
    fn check_headers(&mut self) -> Result<(), Uncertain> {
        let compiler = self.unit.compiler;
        while let Some(&index) = self.headers.get(self.checked) {
            self.checked += 1;
            let name = compiler.header_names.bytes().nth(index).unwrap_or_default();
            let text = compiler.header_texts.bytes().nth(index).unwrap_or_default();
            (index, text).hash(&mut self.hasher);
            self.check(text, name)?;
        }
        Ok(())
    }

    fn check(&mut self, text: &[u8], includer: &[u8]) -> Result<(), Uncertain> {
        names::for_each(text, &mut |name| self.check_name(name, includer))
    }

    /// Passes if the fingerprint covers every place where the compiler may look for this name.
    fn check_name(&mut self, name: Name<'_>, includer: &[u8]) -> Result<(), Uncertain> {
        const OUTSIDE: Uncertain =
            Uncertain::Because("a header is included from outside the include paths");

        let (Name::Quoted(text) | Name::Bracketed(text)) = name;
        let mut in_memory = self.unit.compiler.header_names.bytes();
        if let Some(index) = in_memory.position(|given| given == text) {
            if !self.headers.contains(&index) {
                fallible::push(&mut self.headers, index)?;
            }
            return Ok(());
        }
        if matches!(name, Name::Quoted(_)) || path::is_absolute(text) {
            let first = path::join(path::split(includer).0, text)?;
            if fs::metadata(native(&first)).is_ok_and(|found| !found.is_dir()) {
                let folder = identity(path::split(&first).0);
                let position = self.folders.iter().position(|&own| Some(own) == folder);
                (position.ok_or(OUTSIDE)?, &first).hash(&mut self.hasher);
                return Ok(());
            }
        }
        names::stays_inside(text).then_some(()).ok_or(OUTSIDE)
    }
}

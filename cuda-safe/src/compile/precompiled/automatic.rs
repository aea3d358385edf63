//! The default mode: precompiles the leading includes that sources turn out to share.
//!
//! A header is made the second time that its includes are met, so a lone compile pays nothing. It
//! is made from those includes alone, and so serves every source that starts with them.

use alloc::vec::Vec;

use super::{
    heap::{self, Heap},
    prefix::{Prefix, Prefixes},
    storage::{self, Folder, Stored},
};
use crate::{
    Result,
    compile::{
        CompileError, Image, PchStatus,
        error::{Outcome, invalid},
        program::Unit,
        text::Lossy,
    },
    fallible,
};

/// Each header holds a descriptor, and from 7 MB to well over 100 MB of what may be a RAM disk.
const HEADERS_KEPT: usize = 8;
const BYTES_KEPT: u64 = 512 << 20;
const PREFIXES_REMEMBERED: usize = 1024;

/// What the process has met. Both lists have the most recently used entry last.
pub(super) struct Cache {
    met: Vec<Met>,
    headers: Vec<(Prefix, Stored)>,
    pub(super) disabled: bool,
}

struct Met {
    fingerprint: u64,
    /// Precompiling it failed, or NVRTC rejected the result, and would again.
    hopeless: bool,
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self {
            met: Vec::new(),
            headers: Vec::new(),
            disabled: false,
        }
    }

    pub(super) fn forget_headers(&mut self) {
        self.headers.clear();
    }

    fn has_header(&self, prefix: &Prefix) -> bool {
        self.headers
            .iter()
            .any(|(of, _)| of.fingerprint == prefix.fingerprint)
    }

    fn is_due(&self, prefix: &Prefix) -> bool {
        let due = |met: &Met| met.fingerprint == prefix.fingerprint && !met.hopeless;
        !self.disabled && self.met.iter().any(due)
    }

    fn meet(&mut self, prefix: &Prefix, hopeless: bool) -> Result<()> {
        let fingerprint = prefix.fingerprint;
        let known = self
            .met
            .iter()
            .position(|met| met.fingerprint == fingerprint);
        let hopeless = known.is_some_and(|index| self.met.remove(index).hopeless) || hopeless;
        if self.met.len() == PREFIXES_REMEMBERED {
            self.met.remove(0);
        }
        let met = Met {
            fingerprint,
            hopeless,
        };
        fallible::push(&mut self.met, met)
    }

    fn take(&mut self, prefix: &Prefix) -> Option<(Prefix, Stored)> {
        let mut fingerprints = self.headers.iter().map(|(of, _)| of.fingerprint);
        let index = fingerprints.position(|of| of == prefix.fingerprint)?;
        Some(self.headers.remove(index))
    }

    fn keep(&mut self, prefix: &Prefix, header: Stored) -> Result<()> {
        let is_full = |kept: &[(Prefix, Stored)]| {
            let bytes: u64 = kept.iter().map(|(_, other)| other.bytes).sum();
            kept.len() == HEADERS_KEPT || (!kept.is_empty() && bytes + header.bytes > BYTES_KEPT)
        };
        while is_full(&self.headers) {
            // It has to be met twice again, so that many prefixes in turn do not each pay for one.
            let (oldest, _) = self.headers.remove(0);
            self.met.retain(|met| met.fingerprint != oldest.fingerprint);
        }
        fallible::push(&mut self.headers, (*prefix, header))
    }
}

pub(super) fn compile(unit: &Unit<'_>, folder: Option<&[u8]>) -> Outcome<Option<Image>> {
    // A bad choice fails the first compile, not whichever one is the first to need the folder.
    if let Some(chosen) = folder {
        Folder::create(chosen)?.map_err(|reason| {
            CompileError::detailed(
                invalid(&"the folder for precompiled headers cannot be written"),
                format_args!("{}: {reason}", Lossy(chosen)),
            )
        })?;
    }
    if folder.is_none() && !storage::is_harmless()? {
        return Ok(None);
    }
    let prefixes = Prefixes::of(unit, folder)?;
    if prefixes.worthwhile().is_empty() {
        return Ok(None);
    }
    // Compiles on the heap take turns. Going without keeps every thread busy.
    let Some(mut heap) = heap::if_free()? else {
        return Ok(None);
    };
    let usable = |prefix: &&Prefix| heap.cache.has_header(prefix) || heap.cache.is_due(prefix);
    let longest = prefixes.worthwhile().iter().rfind(usable);
    for prefix in prefixes.worthwhile() {
        heap.cache.meet(prefix, false)?;
    }
    let Some(prefix) = longest else {
        return Ok(None);
    };

    let (header, status) = match heap.cache.take(prefix) {
        Some(header) => (Some(header), PchStatus::NotAttempted),
        None => precompile(&mut heap, unit, &prefixes, prefix, folder)?,
    };
    let (mut program, mut same_origin) = (None, false);
    if let Some((made_from, header)) = header {
        program = heap.start_from(unit, header.path())?;
        same_origin = made_from.origin == prefix.origin;
        if program.is_some() {
            heap.cache.keep(&made_from, header)?;
        }
    }
    heap.cache.meet(prefix, program.is_none())?;
    drop(heap);

    let mut image = super::finish(unit, program, same_origin)?;
    image.pch_status = status;
    Ok(Some(image))
}

fn precompile(
    heap: &mut Heap,
    unit: &Unit<'_>,
    prefixes: &Prefixes<'_>,
    prefix: &Prefix,
    chosen: Option<&[u8]>,
) -> Result<(Option<(Prefix, Stored)>, PchStatus)> {
    let temporary = storage::temporary_folder()?;
    let Ok(folder) = Folder::create(chosen.unwrap_or(&temporary))? else {
        return Ok((None, PchStatus::Failed));
    };
    let (status, _) = heap.create(unit, prefixes, prefix, folder.file())?;
    if status != PchStatus::Created {
        return Ok((None, status));
    }
    let header = folder.into_stored()?.map(|header| (*prefix, header));
    let status = header.as_ref().map_or(PchStatus::Failed, |_| status);
    Ok((header, status))
}

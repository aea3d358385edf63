//! Precompiled headers in files that the caller names.

use core::hash::BuildHasher;
use std::{fs, io};

use super::{
    heap::{self, Held},
    prefix::{Prefix, Prefixes},
};
use crate::{
    compile::{
        CompileError, Image, PchStatus,
        error::{Outcome, invalid},
        inputs::{identity, keys},
        path::native,
        program::Unit,
        text::{self, Lossy},
    },
    fallible,
};

/// A file that was written on the current heap.
pub(super) struct Written {
    identity: u64,
    version: u64,
    prefix: Prefix,
}

/// Tells a file from its own later versions.
fn version(file: &[u8]) -> Option<u64> {
    let metadata = fs::metadata(native(file)).ok()?;
    Some(keys().hash_one((metadata.len(), metadata.modified().ok()?)))
}

/// Fails before a long compile would, and keeps NVRTC from deleting a device or a socket.
fn check_writable(file: &[u8]) -> Result<(), io::ErrorKind> {
    let file = native(file);
    let writable = match fs::metadata(file) {
        Ok(metadata) if metadata.is_file() => fs::File::options().write(true).open(file).map(drop),
        Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory),
        Ok(_) => return Err(io::ErrorKind::Unsupported),
        Err(_) => fs::File::create_new(file)
            .map(drop)
            .and_then(|()| fs::remove_file(file)),
    };
    writable.map_err(|error| error.kind())
}

pub(super) fn create(unit: &Unit<'_>, file: &[u8]) -> Outcome<Image> {
    let prefixes = Prefixes::of(unit, None)?;
    let mut heap = heap::wait()?;
    check_writable(file).map_err(|reason| {
        CompileError::detailed(
            invalid(&"the precompiled header cannot be written"),
            format_args!("{}: {reason}", Lossy(file)),
        )
    })?;
    let forget = |heap: &mut Held| {
        let identity = identity(file);
        heap.files.retain(|old| Some(old.identity) != identity);
    };
    forget(&mut heap);
    let (status, reason) = match prefixes.all.last() {
        Some(prefix) => heap.create(unit, &prefixes, prefix, file)?,
        None => (PchStatus::NotAttempted, prefixes.obstacle.unwrap_or("")),
    };
    let made = (
        status,
        prefixes.all.last(),
        identity(file).zip(version(file)),
    );
    let (PchStatus::Created, Some(&prefix), Some((identity, version))) = made else {
        drop(heap);
        let mut image = noted(unit.compile()?, file, "was not written", reason)?;
        image.pch_status = status;
        return Ok(image);
    };
    // The new file may have the number of one that was deleted.
    forget(&mut heap);
    let written = Written {
        identity,
        version,
        prefix,
    };
    fallible::push(&mut heap.files, written)?;
    let program = heap.start_from(unit, file)?;
    drop(heap);
    let mut image = super::finish(unit, program, true)?;
    image.pch_status = status;
    match prefixes.obstacle {
        Some(reason) => noted(image, file, "lacks some of the leading includes", reason),
        None => Ok(image),
    }
}

pub(super) fn reuse(unit: &Unit<'_>, file: &[u8]) -> Outcome<Image> {
    let prefixes = Prefixes::of(unit, None)?;
    let mut heap = heap::wait()?;
    let reason = match origins(&heap, &prefixes, file) {
        Ok([made, own]) => match heap.start_from(unit, file)? {
            None => "NVRTC rejected it",
            program => {
                drop(heap);
                return super::finish(unit, program, made == own);
            }
        },
        Err(reason) => reason,
    };
    drop(heap);
    noted(unit.compile()?, file, "was not used", reason)
}

/// The origins of the file's prefix and of the source's equal one, or why there is no such pair.
fn origins(heap: &Held, prefixes: &Prefixes<'_>, file: &[u8]) -> Result<[u64; 2], &'static str> {
    let stamp = identity(file).zip(version(file));
    let stamp = stamp.ok_or("it does not exist")?;
    let mut files = heap.files.iter();
    let written = files.find(|written| (written.identity, written.version) == stamp);
    let made = written
        .ok_or("this process did not write it, or has resized NVRTC's heap since")?
        .prefix;
    let mut all = prefixes.all.iter();
    let own = all.find(|own| own.fingerprint == made.fingerprint);
    let changed = "a leading directive, a header or an option has changed since it was written";
    let own = own.ok_or(prefixes.obstacle.unwrap_or(changed))?;
    Ok([made.origin, own.origin])
}

fn noted(mut image: Image, file: &[u8], what: &str, reason: &str) -> Outcome<Image> {
    let file = Lossy(file);
    let note = text::format(format_args!(
        "note: the precompiled header {file} {what}: {reason}"
    ))?;
    text::append(&mut image.log, &note)?;
    Ok(image)
}

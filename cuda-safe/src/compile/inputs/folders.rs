//! Every file under the include paths.

use alloc::vec::Vec;
use core::hash::BuildHasher;
use std::{
    fs,
    io::{ErrorKind, Read},
};

use super::{Uncertain, identity, keys};
use crate::{
    compile::{
        path::{self, native},
        text,
    },
    fallible,
};

/// Beyond these, reading everything takes a good part of the time that reuse would save.
const MOST_ENTRIES: usize = 1024;
const MOST_BYTES: u64 = 2 << 20;

const TOO_LARGE: Uncertain = Uncertain::Because(
    "the include paths hold more than 1,024 files or 2 MiB; see Compiler::fixed_include_path",
);
const UNREADABLE: Uncertain =
    Uncertain::Because("something under an include path cannot be read as a file");

#[derive(Default)]
pub(super) struct Contents {
    pub(super) files: Vec<File>,
    /// The identity of each folder that was listed.
    pub(super) folders: Vec<u64>,
    /// A hash of the times when the files were last written.
    pub(super) times: u64,
    entries: usize,
    bytes: u64,
}

pub(super) struct File {
    pub(super) path: Vec<u8>,
    length: u64,
}

impl Contents {
    /// Adds what is under `root`. It follows links, and the limits end a loop among them.
    pub(super) fn list(&mut self, root: &[u8]) -> Result<(), Uncertain> {
        let mut pending = Vec::new();
        fallible::push(&mut pending, text::concat(&[root])?)?;
        while let Some(path) = pending.pop() {
            let metadata = match fs::metadata(native(&path)) {
                Ok(metadata) => metadata,
                // The compiler finds nothing there either.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => return Err(UNREADABLE),
            };
            if metadata.is_dir() {
                fallible::push(&mut self.folders, identity(&path).ok_or(UNREADABLE)?)?;
                for_each_entry(&path, &mut |name| {
                    self.entries += 1;
                    (self.entries <= MOST_ENTRIES)
                        .then_some(())
                        .ok_or(TOO_LARGE)?;
                    Ok(fallible::push(&mut pending, path::join(&path, name)?)?)
                })?;
            } else if metadata.is_file() {
                let length = metadata.len();
                self.bytes = self.bytes.saturating_add(length);
                (self.bytes <= MOST_BYTES).then_some(()).ok_or(TOO_LARGE)?;
                self.times = keys().hash_one((self.times, metadata.modified().ok()));
                fallible::push(&mut self.files, File { path, length })?;
            } else {
                // Opening a pipe could block, and reading it would take its text from the compiler.
                return Err(UNREADABLE);
            }
        }
        Ok(())
    }
}

impl File {
    pub(super) fn read(&self) -> Result<Vec<u8>, Uncertain> {
        let mut text = fallible::filled(0, self.length as usize)?;
        let mut file = fs::File::open(native(&self.path)).map_err(|_| UNREADABLE)?;
        let is_whole = file.read_exact(&mut text).is_ok() && matches!(file.read(&mut [0]), Ok(0));
        is_whole.then_some(text).ok_or(UNREADABLE)
    }
}

type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Uncertain>;

/// `fs::read_dir` would abort for lack of memory.
#[cfg(target_os = "linux")]
fn for_each_entry(folder: &[u8], visit: Visit<'_>) -> Result<(), Uncertain> {
    let folder = fallible::nul_terminated(folder)?;
    // SAFETY: the path ends in a NUL. The listing is open until the end, each entry has a C string
    // that is used before the next is read, and `errno` is this thread's own.
    unsafe {
        let listing = libc::opendir(folder.as_ptr().cast());
        if listing.is_null() {
            return Err(UNREADABLE);
        }
        let mut result = Ok(());
        while result.is_ok() {
            *libc::__errno_location() = 0;
            let entry = libc::readdir(listing);
            if entry.is_null() {
                result = (*libc::__errno_location() == 0)
                    .then_some(())
                    .ok_or(UNREADABLE);
                break;
            }
            match core::ffi::CStr::from_ptr((&raw const (*entry).d_name).cast()).to_bytes() {
                b"." | b".." => {}
                name => result = visit(name),
            }
        }
        libc::closedir(listing);
        result
    }
}

#[cfg(not(target_os = "linux"))]
fn for_each_entry(folder: &[u8], visit: Visit<'_>) -> Result<(), Uncertain> {
    for entry in fs::read_dir(native(folder)).map_err(|_| UNREADABLE)? {
        let name = entry.map_err(|_| UNREADABLE)?.file_name();
        visit(name.to_str().ok_or(UNREADABLE)?.as_bytes())?;
    }
    Ok(())
}

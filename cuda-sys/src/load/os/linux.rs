//! What only Linux can tell: facts about ELF files and about the running program.

use core::{
    ffi::{c_char, c_int, c_void},
    ptr::{self, NonNull},
    slice,
};

use super::File;
use crate::{elf, load::Outcome};

// Before glibc 2.34 `dlopen` has a library of its own, which only `std` would otherwise link.
#[cfg_attr(
    all(target_env = "gnu", not(target_feature = "crt-static")),
    link(name = "dl")
)]
unsafe extern "C" {}

/// Whether the program is setuid or setgid, or has file capabilities.
pub(in crate::load) fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no precondition.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Whether the executable names no dynamic loader. The target feature would miss a `staticlib` that
/// a C build links with `-static`.
pub(in crate::load) fn is_static_program() -> bool {
    /// Answers for the first object, which is the executable, and so ends the iteration.
    unsafe extern "C" fn judge(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: libc passes a valid record, which points to that many program headers.
        let headers =
            unsafe { slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()) };
        let is_dynamic = headers.iter().any(|it| it.p_type == libc::PT_INTERP);
        if is_dynamic { 1 } else { -1 }
    }
    // The second test keeps `dl_iterate_phdr`, whose lock a fork can leave held, off the usual path.
    // SAFETY: neither call has a precondition, and `judge` ignores the data pointer.
    unsafe {
        libc::getauxval(libc::AT_BASE) == 0
            && libc::dl_iterate_phdr(Some(judge), ptr::null_mut()) < 0
    }
}

/// The path that a library was loaded from, or null.
pub(super) fn library_name(handle: NonNull<c_void>) -> *const c_char {
    /// The start of `struct link_map`, which is the same in glibc and musl.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let mut map = ptr::null::<LinkMap>();
    // SAFETY: the handle is open, and this request writes one pointer to the library's record.
    unsafe {
        libc::dlinfo(
            handle.as_ptr(),
            libc::RTLD_DI_LINKMAP,
            (&raw mut map).cast(),
        );
        map.as_ref().map_or(ptr::null(), |map| map.name)
    }
}

/// Whether the last failure on this thread was for want of a file descriptor.
pub(super) fn lacked_descriptors() -> bool {
    // SAFETY: the location is this thread's own, and always valid.
    let code = unsafe { *libc::__errno_location() };
    code == libc::EMFILE || code == libc::ENFILE
}

/// glibc dies of `SIGBUS` on a truncated library, and calls a foreign one "No such file".
pub(super) fn inspect_contents(file: &File, size: u64) -> Result<(), Outcome> {
    let start = read::<{ elf::HEADER_BYTES as usize }>(file, 0);
    let Some(header) = start.as_ref().and_then(|start| elf::Header::new(start)) else {
        return Ok(());
    };
    let machine = header.machine();
    let is_foreign = (cfg!(target_arch = "x86_64") && machine != libc::EM_X86_64.into())
        || (cfg!(target_arch = "aarch64") && machine != libc::EM_AARCH64.into());
    if is_foreign {
        return Err(Outcome::WrongArchitecture);
    }
    let entry = |at| read::<{ elf::SEGMENT_BYTES as usize }>(file, at);
    let mut entries = header.segment_entries().map(entry);
    let is_whole = entries.all(|entry| entry.is_some_and(|it| elf::segment_end(&it) <= size));
    is_whole.then_some(()).ok_or(Outcome::Truncated)
}

fn read<const SIZE: usize>(file: &File, offset: u64) -> Option<[u8; SIZE]> {
    let (mut bytes, offset) = ([0; SIZE], offset.try_into().ok()?);
    // SAFETY: the buffer has the length given.
    let count = unsafe { libc::pread(file.0, bytes.as_mut_ptr().cast(), SIZE, offset) };
    (count as usize == SIZE).then_some(bytes)
}

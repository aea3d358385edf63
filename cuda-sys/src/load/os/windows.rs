//! Loading on Windows, through kernel32. Paths are UTF-8 everywhere else in the loader.

use core::{
    ffi::{CStr, c_char, c_void},
    ops::ControlFlow::{self, Continue},
    ptr::{self, NonNull},
    slice,
};

use super::Kind;
use crate::load::{
    Outcome,
    text::{Buffer, CAPACITY},
};

#[link(name = "kernel32")]
unsafe extern "system" {
    fn LoadLibraryExW(name: *const u16, reserved: *mut c_void, flags: u32) -> *mut c_void;
    fn GetModuleHandleExW(flags: u32, name: *const u16, module: *mut *mut c_void) -> i32;
    fn GetModuleFileNameW(module: *mut c_void, path: *mut u16, capacity: u32) -> u32;
    fn GetProcAddress(module: *mut c_void, name: *const c_char) -> *mut c_void;
    fn FreeLibrary(module: *mut c_void) -> i32;
    fn SetThreadErrorMode(mode: u32, previous: *mut u32) -> i32;
    fn GetFileAttributesW(path: *const u16) -> u32;
    fn GetFullPathNameW(path: *const u16, capacity: u32, full: *mut u16, name: *mut c_void) -> u32;
    fn GetEnvironmentVariableW(name: *const u16, value: *mut u16, capacity: u32) -> u32;
    fn HeapAlloc(heap: *mut c_void, flags: u32, size: usize) -> *mut c_void;
    fn HeapFree(heap: *mut c_void, flags: u32, block: *mut c_void) -> i32;
    fn VirtualAlloc(at: *mut c_void, size: usize, kind: u32, protection: u32) -> *mut c_void;
    fn VirtualFree(at: *mut c_void, size: usize, kind: u32) -> i32;
    safe fn GetProcessHeap() -> *mut c_void;
    safe fn GetLastError() -> u32;
}

const LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR: u32 = 0x100;
const LOAD_LIBRARY_SEARCH_SYSTEM32: u32 = 0x800;
/// The program's folder, System32, and what `AddDllDirectory` added. Not the current directory.
const LOAD_LIBRARY_SEARCH_DEFAULT_DIRS: u32 = 0x1000;
const GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT: u32 = 2;
const GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS: u32 = 4;
const SEM_FAILCRITICALERRORS: u32 = 1;
const INVALID_FILE_ATTRIBUTES: u32 = u32::MAX;
const FILE_ATTRIBUTE_DIRECTORY: u32 = 0x10;
const HEAP_ZERO_MEMORY: u32 = 8;
const MEM_RESERVE: u32 = 0x2000;
const MEM_RELEASE: u32 = 0x8000;
const PAGE_NOACCESS: u32 = 1;
const ERROR_MOD_NOT_FOUND: u32 = 126;
const ERROR_BAD_EXE_FORMAT: u32 = 193;
/// The longest value of an environment variable, with its terminator.
const LONGEST_VARIABLE: usize = 32768;

pub(in crate::load) const SEPARATOR: &[u8] = b"\\";
/// The flags that keep the current directory out of the search keep `PATH` out as well.
pub(in crate::load) const LOADER_READS_SEARCH_PATH: bool = false;

type Wide = [u16; CAPACITY];

/// Terminated UTF-16, with the backslashes that `LoadLibraryExW` insists on.
fn widen(text: &[u8]) -> Option<Wide> {
    let text = core::str::from_utf8(text)
        .ok()
        .filter(|it| it.len() < CAPACITY)?;
    let mut wide = [0; CAPACITY];
    for (free, unit) in wide.iter_mut().zip(text.encode_utf16()) {
        *free = if unit == b'/'.into() {
            b'\\'.into()
        } else {
            unit
        };
    }
    Some(wide)
}

fn narrow(wide: &[u16], text: &mut Buffer) {
    for character in char::decode_utf16(wide.iter().copied()) {
        let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
        text.push(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// Appends what a function writes, given a buffer and its capacity. It returns the length.
fn narrow_output(text: &mut Buffer, write: impl FnOnce(*mut u16, u32) -> u32) {
    let mut wide: Wide = [0; CAPACITY];
    let length = write(wide.as_mut_ptr(), CAPACITY as u32);
    match wide.get(..length as usize) {
        Some(written) => narrow(written, text),
        // A full buffer stands for a path that is too long.
        None => (0..CAPACITY).for_each(|_| text.push(b".")),
    }
}

/// A counted reference to a loaded library.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::load) struct Handle(NonNull<c_void>);

// SAFETY: a module handle is the module's address, which is the same for every thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Loads a path or a bare name. A refusal's reason goes into `message`.
    pub fn open(name: &Buffer, is_driver: bool, message: &mut Buffer) -> Result<Self, Outcome> {
        let file = name.as_c_str().and_then(|name| widen(name.to_bytes()));
        let file = file.ok_or(Outcome::PathTooLong)?;
        let is_path = is_absolute(name.as_bytes());
        let flags = match (is_path, is_driver) {
            (true, _) => LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS,
            (false, true) => LOAD_LIBRARY_SEARCH_SYSTEM32,
            (false, false) => LOAD_LIBRARY_SEARCH_DEFAULT_DIRS,
        };
        let mut mode = 0;
        // The error mode keeps a damaged file from opening a dialog that nobody will close.
        // SAFETY: the string is terminated. The file is where the program or its user keeps CUDA.
        let (module, code) = unsafe {
            SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mut mode);
            let result = (
                LoadLibraryExW(file.as_ptr(), ptr::null_mut(), flags),
                GetLastError(),
            );
            SetThreadErrorMode(mode, ptr::null_mut());
            result
        };
        let reason = match (NonNull::new(module), code) {
            (Some(module), _) => return Ok(Self(module)),
            (None, ERROR_MOD_NOT_FOUND) if !is_path => return Err(Outcome::Absent),
            (None, ERROR_MOD_NOT_FOUND) => "a DLL that it needs is missing (error #)",
            (None, ERROR_BAD_EXE_FORMAT) => "it is not a DLL for this processor (error #)",
            (None, _) => "Windows error #",
        };
        message.push_pattern(reason, &[code]);
        Err(Outcome::Refused)
    }

    /// The copy that the process already has under this name.
    pub fn existing(name: &CStr) -> Option<Self> {
        let mut module = ptr::null_mut();
        // SAFETY: the string is terminated, and the output is writable.
        unsafe { GetModuleHandleExW(0, widen(name.to_bytes())?.as_ptr(), &mut module) };
        NonNull::new(module).map(Self)
    }

    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and the string is terminated.
        NonNull::new(unsafe { GetProcAddress(self.0.as_ptr(), name.as_ptr()) })
    }

    pub fn path(self, path: &mut Buffer) {
        // SAFETY: the handle is open, and the buffer has that capacity.
        narrow_output(path, |wide, capacity| unsafe {
            GetModuleFileNameW(self.0.as_ptr(), wide, capacity)
        });
    }

    /// # Safety
    ///
    /// Nothing reached through this handle may be used afterwards.
    pub unsafe fn close(self) {
        // SAFETY: the handle is open, and the caller is done with it.
        unsafe { FreeLibrary(self.0.as_ptr()) };
    }
}

/// Whether the system's loader is known to find this name, which Windows tells only by loading it.
pub(in crate::load) fn loader_finds(_: &CStr) -> bool {
    false
}

/// The path of the executable or DLL that holds this crate.
pub(in crate::load) fn own_module_path(path: &mut Buffer) {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = ptr::null_mut();
    // SAFETY: with these flags the name is any address in the module, and the output is writable.
    unsafe { GetModuleHandleExW(flags, own_module_path as *const u16, &mut module) };
    if let Some(module) = NonNull::new(module) {
        Handle(module).path(path);
    }
}

/// `C:\x` and `\\server\x` are. `C:x` and `\x` depend on the current directory or drive.
pub(in crate::load) fn is_absolute(path: &[u8]) -> bool {
    matches!(
        path,
        [_, b':', b'\\' | b'/', ..] | [b'\\' | b'/', b'\\' | b'/', ..]
    )
}

/// The path in the one spelling that Windows gives it.
pub(in crate::load) fn real_path(path: &Buffer) -> Buffer {
    let mut real = Buffer::new();
    if let Some(path) = widen(path.as_bytes()) {
        // SAFETY: the string is terminated, and the buffer has that capacity.
        narrow_output(&mut real, |wide, capacity| unsafe {
            GetFullPathNameW(path.as_ptr(), capacity, wide, ptr::null_mut())
        });
    }
    real
}

pub(super) fn kind_of(path: &CStr) -> Kind {
    // SAFETY: the string is terminated.
    match widen(path.to_bytes()).map(|path| unsafe { GetFileAttributesW(path.as_ptr()) }) {
        None | Some(INVALID_FILE_ATTRIBUTES) => Kind::Absent,
        Some(attributes) if attributes & FILE_ATTRIBUTE_DIRECTORY != 0 => Kind::Folder,
        Some(_) => Kind::Other,
    }
}

/// Windows checks a DLL's contents by itself.
pub(in crate::load) fn inspect(path: &CStr) -> Result<(), Outcome> {
    match kind_of(path) {
        Kind::Absent => Err(Outcome::Absent),
        Kind::Folder => Err(Outcome::NotAFile),
        Kind::Other => Ok(()),
    }
}

/// Appends a variable's value, less the white space and quotes that `set` leaves around it.
pub(in crate::load) fn read_variable(name: &str, value: &mut Buffer) {
    let mut raw = Buffer::new();
    if let Some(name) = widen(name.as_bytes()) {
        // SAFETY: the string is terminated, and the buffer has that capacity.
        narrow_output(&mut raw, |wide, capacity| unsafe {
            GetEnvironmentVariableW(name.as_ptr(), wide, capacity)
        });
    }
    value.push(unquoted(raw.as_bytes()));
}

fn unquoted(path: &[u8]) -> &[u8] {
    match path.trim_ascii() {
        [b'"', inner @ .., b'"'] | inner => inner,
    }
}

/// Visits the entries of `PATH`.
pub(in crate::load) fn each_search_folder(
    visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
) -> ControlFlow<()> {
    const NAME: [u16; 5] = [b'P' as u16, b'A' as u16, b'T' as u16, b'H' as u16, 0];
    let Some(block) = allocate_zeroed(size_of::<[u16; LONGEST_VARIABLE]>()) else {
        return Continue(());
    };
    let wide = block.cast::<u16>().as_ptr();
    // SAFETY: the name is terminated, and the block holds that many initialised units.
    let list = unsafe {
        let length = GetEnvironmentVariableW(NAME.as_ptr(), wide, LONGEST_VARIABLE as u32);
        slice::from_raw_parts(wide, LONGEST_VARIABLE.min(length as usize))
    };
    let flow = list
        .split(|&unit| unit == b';'.into())
        .try_for_each(|entry| {
            let mut folder = Buffer::new();
            narrow(entry, &mut folder);
            visit(unquoted(folder.as_bytes()))
        });
    // SAFETY: the block was allocated above, and `list` is not used again.
    unsafe { free(block) };
    flow
}

/// Windows has no setuid: an elevated program gets its environment from an elevated parent.
pub(in crate::load) fn is_privileged() -> bool {
    false
}

/// A static C runtime does not keep a Windows program from loading DLLs.
pub(in crate::load) fn is_static_program() -> bool {
    false
}

pub(in crate::load) fn allocate_zeroed(size: usize) -> Option<NonNull<c_void>> {
    // SAFETY: the process's heap is always valid, and these flags make failure a null result.
    NonNull::new(unsafe { HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, size) })
}

/// # Safety
///
/// The block must come from [`allocate_zeroed`], and must not be used again.
pub(in crate::load) unsafe fn free(block: NonNull<c_void>) {
    // SAFETY: the caller vouches for the block.
    unsafe { HeapFree(GetProcessHeap(), 0, block.as_ptr()) };
}

/// Windows has no limit on handles that a program meets.
pub(super) fn is_out_of_descriptors() -> bool {
    false
}

pub(super) fn can_reserve(size: usize) -> bool {
    // SAFETY: the system picks a free range, which is given back untouched.
    unsafe {
        let range = VirtualAlloc(ptr::null_mut(), size, MEM_RESERVE, PAGE_NOACCESS);
        !range.is_null() && VirtualFree(range, 0, MEM_RELEASE) != 0
    }
}

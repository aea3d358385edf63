//! Turns Rust functions into C entry points, and does what every call has in common.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use cuda_sys::driver::{CUDA_ERROR_INVALID_VALUE, CUresult};

use crate::state::Session;

pub(crate) type Outcome<T = ()> = Result<T, CUresult>;

/// The address of the function with this documented name, or of its per-thread-stream variant.
pub(crate) type Finder = fn(name: &str, per_thread_stream: bool) -> Option<*mut c_void>;

/// Defines entry points of `cuda_sys::$library`, and a [`Finder`] called `find`.
///
/// Each becomes a Rust function that returns an [`Outcome`], which other entry points can call, and
/// a C function around it. Its first parameter is the `&mut Session`.
macro_rules! entry_points {
    ($library:ident, $(fn $name:ident($cuda:ident: _ $(, $argument:ident: $type:ty)* $(,)?) $body:block $(,)?)*) => {
        $(
            #[allow(non_snake_case, unused_unsafe, clippy::too_many_arguments)]
            pub(crate) unsafe fn $name(
                $cuda: &mut $crate::state::Session $(, $argument: $type)*
            ) -> $crate::entry::Outcome {
                // SAFETY: the caller keeps the contract of the C function with this name, and the
                // body uses its pointers only as that function does.
                unsafe { $body }
            }
        )*

        #[allow(deprecated)]
        pub(crate) fn find(name: &str, per_thread_stream: bool) -> Option<*mut std::ffi::c_void> {
            $(if name == stringify!($name) {
                use $crate::$library::{Status, dispatch};
                // Compiles only if the signature is the one in the headers.
                const _: unsafe fn($($type),*) -> Status = cuda_sys::$library::$name;
                unsafe extern "C" fn entry<const PER_THREAD: bool>($($argument: $type),*) -> Status {
                    // SAFETY: this function's contract is the one that the body relies on.
                    dispatch(stringify!($name), PER_THREAD, &mut |cuda| unsafe {
                        $name(cuda $(, $argument)*)
                    })
                }
                return Some(if per_thread_stream { entry::<true> as _ } else { entry::<false> as _ });
            })*
            None
        }
    };
}

pub(crate) type Body<'a> = &'a mut dyn FnMut(&mut Session) -> Outcome;

/// Logs a call, and runs it unless a test has made it fail.
pub(crate) fn call(
    cuda: &mut Session,
    name: &'static str,
    per_thread_stream: bool,
    body: Body,
) -> i32 {
    let thread = cuda.thread();
    (thread.call, thread.per_thread_stream) = (name, per_thread_stream);
    let position = cuda.log_call();
    let status = match cuda.injected_failure(name) {
        Some(code) => code,
        None => body(cuda).err().map_or(0, |code| code.0),
    };
    cuda.log_status(position, status);
    status
}

pub(crate) fn require(condition: bool, otherwise: CUresult) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn valid(condition: bool) -> Outcome {
    require(condition, CUDA_ERROR_INVALID_VALUE)
}

/// Checks an output before the call creates what goes into it.
///
/// # Safety
/// `pointer` is null or may be written for `'a`.
pub(crate) unsafe fn output<'a, T>(pointer: *mut T) -> Outcome<&'a mut MaybeUninit<T>> {
    // SAFETY: by this function's contract.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or(CUDA_ERROR_INVALID_VALUE)
}

/// Writes an output that must not be null.
///
/// # Safety
/// `pointer` is null or may be written.
pub(crate) unsafe fn put<T>(pointer: *mut T, value: T) -> Outcome {
    // SAFETY: by this function's contract.
    unsafe { output(pointer) }?.write(value);
    Ok(())
}

/// Writes an output that may be null.
///
/// # Safety
/// As for [`put`].
pub(crate) unsafe fn put_optional<T>(pointer: *mut T, value: T) {
    // SAFETY: by this function's contract.
    let _ = unsafe { put(pointer, value) };
}

/// Writes as much of `text` as fits before a NUL, and returns how much that was.
///
/// # Safety
/// `buffer` is null or has room for `capacity` bytes.
pub(crate) unsafe fn put_text(buffer: *mut c_char, capacity: usize, text: &str) -> Outcome<usize> {
    valid(!buffer.is_null() && capacity > 0)?;
    let length = text.len().min(capacity - 1);
    // SAFETY: `length` is less than `capacity`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    Ok(length)
}

/// # Safety
/// `pointer` is null or may be read for `'a`.
pub(crate) unsafe fn input<'a, T>(pointer: *const T) -> Outcome<&'a T> {
    // SAFETY: by this function's contract.
    unsafe { pointer.as_ref() }.ok_or(CUDA_ERROR_INVALID_VALUE)
}

/// # Safety
/// `pointer` is null or `count` values there may be read for `'a`.
pub(crate) unsafe fn inputs<'a, T>(pointer: *const T, count: usize) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    valid(!pointer.is_null())?;
    // SAFETY: by this function's contract.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// `pointer` is null or a C string that lives for `'a`.
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Outcome<&'a CStr> {
    valid(!pointer.is_null())?;
    // SAFETY: by this function's contract.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

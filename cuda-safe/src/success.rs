//! What wrappers add for the libraries whose success does not mean that all is well.
//!
//! Some launch their kernels without looking at the result. They then report success on a dead
//! device, and if they share our runtime they leave a code in its latch.

use cuda_sys::{Library, Symbol, driver as sys, load};

use crate::{Class, foreign, generated::statuses};

/// Whether the current context has faulted. This waits for nothing, and leaves a capture intact.
#[inline]
pub(crate) fn device_is_dead() -> bool {
    // SAFETY: it writes one value to a live temporary.
    let status = unsafe { sys::cuCtxGetLimit(&mut 0, sys::CU_LIMIT_STACK_SIZE) }.0;
    status != 0 && foreign::classify(Library::Driver, status) == Some(Class::Sticky)
}

/// Drains, when it is dropped, what was stored in a latch that was clear when it was made.
pub(crate) struct LatchWatch {
    peek: fn() -> i32,
    read: fn() -> i32,
}

/// Watches the latch during a call of `entry`, if that call can reach it.
///
/// A latch that holds a code already is left alone. That error is someone else's, who must still
/// find a failure there even if the call replaces its code.
pub(crate) fn watch_latch(entry: &'static Symbol) -> Option<LatchWatch> {
    let library = entry.library();
    let (latch, peek) = (statuses::latch(library)?, statuses::peek(library)?);
    // Where the library came from is known only once it has been used.
    entry.resolve().ok()?;
    // A resolver leaves no report, and may hand out functions that were linked statically.
    let is_private = |owner| {
        load::report(library).is_some_and(|it| it.loaded().is_some())
            && !load::shares_copy(library, owner)
    };
    if latch.owner.is_some_and(is_private) || peek() != 0 {
        return None;
    }
    let read = latch.read;
    Some(LatchWatch { peek, read })
}

impl Drop for LatchWatch {
    fn drop(&mut self) {
        if (self.peek)() != 0 {
            (self.read)();
        }
    }
}

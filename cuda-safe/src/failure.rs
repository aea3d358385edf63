//! The failure path that all wrappers share: find the reason, classify the status, drain the latch,
//! note a fault.

use core::num::NonZeroU16;

use cuda_sys::{Library, MISSING_LIBRARY, MISSING_SYMBOL, Symbol};

use crate::{
    Class, Error, Kind, Result,
    detail::Ticket,
    entry::EntryId,
    error::{Cause, Packed},
    fault,
    generated::statuses,
};

/// What the table says of a code.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// The number settles it.
    Is(Class),
    /// It is recoverable if the context is alive, and sticky if not.
    AskDriver,
    /// It is an answer, which the runtime does not latch.
    NotReady,
}

/// A library's stored last error.
pub(crate) struct Latch {
    /// Returns the stored status and clears it.
    pub(crate) read: fn() -> i32,
    /// The classes of failure after which it is read.
    pub(crate) drains: &'static [Class],
    /// The library that it belongs to, if that is another.
    pub(crate) owner: Option<Library>,
}

impl Latch {
    /// Whether the failure of `library` with `code` can have set it. If not, whatever is in it
    /// belongs to someone else.
    fn is_set_by(&self, library: Library, code: i32) -> bool {
        match (statuses::verdict(library, code), self.owner) {
            _ if is_reserved(code) => false,
            (Some(Verdict::NotReady), _) => false,
            (_, None) => true,
            // A code that settles its own class, such as a bad argument, comes from no CUDA call.
            (Some(Verdict::Is(_)), Some(_)) => false,
            (_, Some(owner)) => cuda_sys::load::shares_copy(library, owner),
        }
    }
}

/// Whose call failed.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Ours(&'static Symbol),
    Foreign(Library),
}

/// The error for a call of ours that returned `code`.
#[inline]
pub(crate) fn failed(code: i32, entry: &'static Symbol) -> Error {
    #[cold]
    fn drained(code: i32, entry: &'static Symbol) -> Error {
        handle(code, Origin::Ours(entry), true)
    }
    let error = drained(code, entry);
    // SAFETY: `handle` gives no other cause. Without knowing it, the optimiser thinks
    // that these bytes might read as `Ok`, and sends a success's outputs through memory too.
    unsafe {
        core::hint::assert_unchecked(matches!(
            error.0,
            Cause::Call { .. } | Cause::Foreign { .. }
        ))
    };
    error
}

/// The same, for a function that the table exempts from draining.
#[cold]
pub(crate) fn undrained(code: i32, entry: &'static Symbol) -> Error {
    handle(code, Origin::Ours(entry), false)
}

/// Fails unless `entry` can be called. A function without a status cannot say so itself.
pub(crate) fn require(entry: &'static Symbol) -> Result<()> {
    entry
        .resolve()
        .map_err(|missing| failed(missing.status(), entry))
}

/// For a function that reports an ordinary timeout with a fatal code: whether the device is fine.
/// If it is, the call has been answered, and its code is drained.
#[cfg(feature = "driver")]
#[cold]
pub(crate) fn was_only_a_timeout(entry: &'static Symbol) -> bool {
    let alive = !crate::check_alive().is_err_and(|error| error.is_sticky());
    if let Some(latch) = statuses::latch(entry.library()).filter(|_| alive) {
        (latch.read)();
    }
    alive
}

/// Turns a status into an error, and if `drain` is set takes it out of the latch.
#[cold]
pub(crate) fn handle(code: i32, origin: Origin, drain: bool) -> Error {
    let (library, entry) = match origin {
        Origin::Ours(entry) => (entry.library(), EntryId::of(entry)),
        Origin::Foreign(library) => (library, None),
    };
    // This comes first, since the calls that classify the code may write to the log too.
    let reason = match origin {
        #[cfg(feature = "driver")]
        Origin::Ours(entry) => crate::log::reason(entry, code),
        _ => Ticket::NONE,
    };
    let (class, fault) = classify(library, code);
    let kind = match code {
        MISSING_LIBRARY => Kind::MissingLibrary,
        MISSING_SYMBOL => Kind::MissingEntryPoint,
        _ => statuses::kind(library, code).unwrap_or(Kind::Cuda),
    };

    // One read is all, as some codes never clear.
    if let Some(latch) = statuses::latch(library) {
        if drain && latch.is_set_by(library, code) && latch.drains.contains(&class) {
            (latch.read)();
        }
    }

    let fault = fault.and_then(|fault| NonZeroU16::new(fault.try_into().ok()?));
    let (code, fault) = (Packed(code), Packed(fault));
    let cause = match entry {
        Some(entry) => Cause::Call {
            entry,
            code,
            fault,
            class,
            kind,
        },
        None => Cause::Foreign {
            library,
            code,
            fault,
            class,
            kind,
        },
    };
    let error = Error(cause, reason);
    if class == Class::Sticky {
        fault::record(error);
    }
    error
}

fn is_reserved(code: i32) -> bool {
    matches!(code, MISSING_LIBRARY | MISSING_SYMBOL)
}

/// A failure code's class and, if that is sticky, the driver's code for the fault.
pub(crate) fn classify(library: Library, code: i32) -> (Class, Option<i32>) {
    match statuses::verdict(library, code) {
        _ if is_reserved(code) => (Class::Unavailable, None),
        // The driver and the runtime give each fatal code the same number.
        Some(Verdict::Is(Class::Sticky)) => (Class::Sticky, Some(code)),
        Some(Verdict::Is(class)) => (class, None),
        Some(Verdict::NotReady) => (Class::Recoverable, None),
        #[cfg(feature = "driver")]
        verdict if statuses::uses_device(library) => ask_driver(verdict.is_some()),
        _ => (Class::Unknown, None),
    }
}

#[cfg(feature = "driver")]
fn ask_driver(known: bool) -> (Class, Option<i32>) {
    use crate::liveness::{Liveness, probe};

    match (probe(), crate::first_fault()) {
        (Liveness::Dead(fault, _), _) => (Class::Sticky, Some(fault)),
        (Liveness::Alive, _) if known => (Class::Recoverable, None),
        // A reset removes the dead context, but does not bring the device back.
        (Liveness::NoContext | Liveness::Unclear(..), Some(first)) => {
            (Class::Sticky, first.fault())
        }
        // A driver that is missing, cannot start or is going away explains a known failure.
        (Liveness::Unclear(code, _), None) if known => match classify(Library::Driver, code).0 {
            class @ (Class::Unavailable | Class::ShuttingDown) => (class, None),
            _ => (Class::Unknown, None),
        },
        _ => (Class::Unknown, None),
    }
}

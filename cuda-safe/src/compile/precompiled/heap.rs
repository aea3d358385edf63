//! NVRTC's process-wide heap for precompiled headers: the lock on it, its growth, and the two kinds
//! of compile that need it.

use alloc::vec::Vec;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::{
    automatic::Cache,
    explicit::Written,
    prefix::{Prefix, Prefixes},
};
use crate::{
    Result,
    compile::{
        PchStatus,
        program::{Program, Unit},
        text::{self, Strings},
    },
    nvrtc,
    sys::nvrtc as sys,
};

/// Whoever has this may use the heap or resize it. It lists the headers made on the current heap.
pub(super) struct Heap {
    size: usize,
    pub(super) cache: Cache,
    pub(super) files: Vec<Written>,
}

static HEAP: Mutex<Heap> = Mutex::new(Heap {
    size: 0,
    cache: Cache::new(),
    files: Vec::new(),
});

pub(super) type Held = MutexGuard<'static, Heap>;

/// Ignores poison: only a user's error hook can panic under the lock, between whole updates.
pub(super) fn wait() -> Result<Held> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    heap.notice_resize()?;
    Ok(heap)
}

/// The heap, unless another thread has it.
pub(super) fn if_free() -> Result<Option<Held>> {
    let mut heap = match HEAP.try_lock() {
        Ok(heap) => heap,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return Ok(None),
    };
    heap.notice_resize()?;
    Ok(Some(heap))
}

impl Heap {
    /// Forgets every header if the heap was resized, by us or by other code in the process.
    fn notice_resize(&mut self) -> Result<()> {
        let size = nvrtc::get_pch_heap_size()?;
        if size != self.size {
            self.size = size;
            self.cache.forget_headers();
            self.files.clear();
        }
        Ok(())
    }

    fn grow(&mut self, size: usize) -> Result<()> {
        self.notice_resize()?;
        if size > self.size {
            // SAFETY: every compile of ours that uses the heap borrows `self`.
            unsafe { nvrtc::set_pch_heap_size(size) }?;
        }
        self.notice_resize()
    }

    /// Writes the prefix's precompiled header to `file`. The text says why not, if it did not.
    pub(super) fn create(
        &mut self,
        unit: &Unit<'_>,
        prefixes: &Prefixes<'_>,
        prefix: &Prefix,
        file: &[u8],
    ) -> Result<(PchStatus, &'static str)> {
        let (part, mut option) = (prefixes.part(prefix)?, Strings::default());
        option.push(&[b"--create-pch=", file])?;
        let attempt = |_: &mut Self| {
            // SAFETY: the heap is held, and the program is live.
            unsafe {
                let program = unit.run(Some(&part), Some(option.first()))?;
                let status = nvrtc::get_pch_create_status(program.raw)?;
                Ok::<_, crate::Error>((program, status))
            }
        };
        // With no heap at all NVRTC makes no attempt, and so never says how much it needs.
        self.grow(1)?;
        let (mut program, mut status) = attempt(self)?;
        if program.result.is_ok() && status == sys::NVRTC_ERROR_PCH_CREATE_HEAP_EXHAUSTED {
            // SAFETY: the program is live.
            self.grow(unsafe { nvrtc::get_pch_heap_size_required(program.raw) }?)?;
            (program, status) = attempt(self)?;
        }
        // What comes before this message would be missing from the log of every later compile.
        let first_line = program.log.lines().next().unwrap_or_default();
        let is_quiet = first_line.contains("\": creating precompiled header file \"");
        let failed = |reason| (PchStatus::Failed, reason);
        Ok(match status {
            // NVRTC reports success after some failed compiles.
            _ if program.result.is_err() => failed("the leading includes do not compile alone"),
            _ if program.log.contains("NVRTC_DISABLE_PCH was set") => {
                self.cache.disabled = true;
                (PchStatus::NotAttempted, "NVRTC_DISABLE_PCH is set")
            }
            sys::NVRTC_SUCCESS if !is_quiet => failed("the leading includes cause a warning"),
            sys::NVRTC_SUCCESS if !prefixes.are_current()? => failed("a header changed meanwhile"),
            sys::NVRTC_SUCCESS => (PchStatus::Created, ""),
            _ => failed("NVRTC could not make it"),
        })
    }

    /// Compiles the unit from the header in `file`, unless NVRTC rejects that.
    pub(super) fn start_from(&mut self, unit: &Unit<'_>, file: &[u8]) -> Result<Option<Program>> {
        let mut option = Strings::default();
        option.push(&[b"--use-pch=", file])?;
        // SAFETY: the heap is held.
        let mut program = unsafe { unit.run(None, Some(option.first())) }?;
        // The status is the same for a header that was used and one that was rejected.
        let (first_line, rest) = program.log.split_once('\n').unwrap_or((&program.log, ""));
        if !first_line.contains("\": using precompiled header file \"") {
            return Ok(None);
        }
        program.log = text::log(rest.as_bytes())?;
        Ok(Some(program))
    }
}

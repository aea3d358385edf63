//! One run of nvJitLink.

use alloc::{string::String, vec::Vec};
use core::{
    ffi::CStr,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    Result,
    compile::{
        Format,
        error::invalid,
        stack,
        text::{self, Strings},
    },
    nvjitlink, report,
    sys::nvjitlink as sys,
};

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// What the log calls it, which for a file is its path.
    pub(super) name: &'a CStr,
    /// The image, unless it is a file. PTX ends in a NUL, and an archive counts as a fatbin.
    pub(super) code: Option<(Format, &'a [u8])>,
}

/// What a run made or why it failed, and its errors and other messages.
pub(super) struct Linked {
    pub(super) bytes: Result<Vec<u8>>,
    pub(super) log: String,
}

/// When nvJitLink rejects a cubin it keeps a global lock, on which every later link would hang.
static STUCK: AtomicBool = AtomicBool::new(false);

/// Whether nvJitLink is of no more use to this process.
pub(super) fn is_stuck() -> bool {
    STUCK.load(Ordering::Relaxed)
}

/// Links the inputs into PTX or a cubin.
///
/// # Safety
///
/// Every input must be well formed.
pub(super) unsafe fn link(inputs: &[Input<'_>], options: &Strings, to: Format) -> Result<Linked> {
    if is_stuck() {
        return Err(invalid(
            &"nvJitLink rejected a cubin earlier, and cannot link again in this process",
        ));
    }
    let options = options.pointers()?;
    let mut session = Session(ptr::null_mut());
    let mut link = || {
        nvjitlink::create(&mut session.0, &options)?;
        // SAFETY: the handle is live and only this thread uses it, the caller vouches for the
        // inputs, and the names, which the linker keeps, outlive the session.
        unsafe {
            for &Input { name, code } in inputs {
                match code {
                    Some((format, bytes)) => {
                        nvjitlink::add_data(
                            session.0,
                            input_type(format, bytes),
                            bytes,
                            Some(name),
                        )?;
                    }
                    None => nvjitlink::add_file(session.0, sys::NVJITLINK_INPUT_ANY, name)?,
                }
            }
            nvjitlink::complete(session.0)
        }
    };
    let mut result = Ok(());
    // SAFETY: nothing that `link` captures is tied to a thread.
    unsafe { stack::run_on_new_thread(&mut || result = link()) }?;
    let mut log = session.log()?;
    if log.contains("ERROR 4: bad input") {
        STUCK.store(true, Ordering::Relaxed);
        let note = "note: the cubin is for another architecture, or from a later release than \
                    nvJitLink, which cannot link again in this process";
        text::append(&mut log, note)?;
    }
    Ok(Linked {
        bytes: match result {
            Ok(()) => Ok(session.output(to)?),
            Err(error) => Err(error),
        },
        log,
    })
}

fn input_type(format: Format, bytes: &[u8]) -> sys::nvJitLinkInputType {
    match format {
        Format::Ptx => sys::NVJITLINK_INPUT_PTX,
        Format::Cubin => sys::NVJITLINK_INPUT_CUBIN,
        Format::LtoIr => sys::NVJITLINK_INPUT_LTOIR,
        Format::Fatbin if bytes.starts_with(super::archive::MAGIC) => sys::NVJITLINK_INPUT_LIBRARY,
        Format::Fatbin => sys::NVJITLINK_INPUT_FATBIN,
    }
}

/// A linker's handle, or null. A failed creation leaves one too, with the reason in its log.
struct Session(sys::nvJitLinkHandle);

impl Session {
    fn output(&self, format: Format) -> Result<Vec<u8>> {
        let raw = self.0;
        // SAFETY: the link has succeeded, so the handle is live, and only this thread has it.
        unsafe {
            if format == Format::Ptx {
                let size = nvjitlink::get_linked_ptx_size(raw)?;
                text::read(size, |to| nvjitlink::get_linked_ptx(raw, to))
            } else {
                let size = nvjitlink::get_linked_cubin_size(raw)?;
                text::read(size, |to| nvjitlink::get_linked_cubin(raw, to))
            }
        }
    }

    /// The errors, then the other messages.
    fn log(&self) -> Result<String> {
        let raw = self.0;
        if raw.is_null() {
            return Ok(String::new());
        }
        // SAFETY: the handle is live, and only this thread has it.
        let (errors, others) = unsafe {
            let errors = nvjitlink::get_error_log_size(raw)?;
            let others = nvjitlink::get_info_log_size(raw)?;
            (
                text::read(errors, |to| nvjitlink::get_error_log(raw, to))?,
                text::read(others, |to| nvjitlink::get_info_log(raw, to))?,
            )
        };
        let mut log = text::log(&errors)?;
        text::append(&mut log, &text::log(&others)?)?;
        Ok(log)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this is the handle's only owner.
            unsafe { nvjitlink::destroy(&mut self.0) }.unwrap_or_else(report);
        }
    }
}

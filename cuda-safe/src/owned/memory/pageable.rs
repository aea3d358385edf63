//! Every copy to or from a plain slice. The slice is only borrowed, so each ends with a wait,
//! apart from an upload whose bytes the [`relay`] or the [`outbox`] sets aside.

use super::{host_buffer::HostBuffer, outbox, relay, view::Span};
use crate::{
    Kind, Result, driver,
    owned::{
        Access, Device, Stream,
        context::{DeviceGuard, Relaxed},
        or_report,
        order::{release, submit::Accesses},
    },
    sys::driver::{self as sys, CUstream},
};

/// Copies a slice to the span if `upload`, and otherwise the span to the slice.
///
/// # Safety
///
/// The slice must have the span's size, which is not zero. For a download it must be writable, and
/// may be uninitialised.
pub(super) unsafe fn copy(
    stream: &Stream,
    span: Span<'_>,
    slice: *mut u8,
    upload: bool,
) -> Result<()> {
    let Span { address, bytes, .. } = span;
    let _entered = enter(stream)?;
    // SAFETY: the contract is the same.
    if !span.tracked.is_on_host() && unsafe { copy_indirectly(stream, span, slice, upload) }? {
        return Ok(());
    }
    // SAFETY: the span is declared, and the slice is borrowed until the copy has finished.
    let mut in_one_call = |raw| unsafe {
        match (upload, span.tracked.is_on_host()) {
            (true, true) => driver::memcpy_async(address, slice as u64, bytes, raw),
            (true, false) => driver::memcpy_htod_async(address, slice.cast(), bytes, raw),
            (false, true) => driver::memcpy_async(slice as u64, address, bytes, raw),
            (false, false) => driver::memcpy_dtoh_async(slice.cast(), address, bytes, raw),
        }
    };
    borrowing_host(stream, &[span.access(upload)], &mut in_one_call)
}

/// [`copy`] through memory of ours, or false if the driver is to do it. The span is device memory.
///
/// # Safety
///
/// As for that.
unsafe fn copy_indirectly(
    stream: &Stream,
    span: Span<'_>,
    slice: *mut u8,
    upload: bool,
) -> Result<bool> {
    // SAFETY: the contracts are the same, and the outbox's limit is checked.
    unsafe {
        if relay::copy(stream, span, slice, upload)? {
            return Ok(true);
        }
        if upload && span.bytes <= outbox::LARGEST_UPLOAD {
            return outbox::upload(stream, slice, span).map(|()| true);
        }
        #[cfg(feature = "std")]
        if super::staging::copy(stream, span, slice, upload)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Pinned and managed memory is copied at full speed as it is.
pub(super) fn is_pageable(slice: *mut u8) -> Result<bool> {
    let (mut kind, attribute) = (0_u32, sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    // SAFETY: the attribute has four bytes. It is zero for an address that CUDA does not know.
    unsafe {
        driver::pointer_get_attributes(&[attribute], &[(&raw mut kind).cast()], slice as u64)
    }?;
    Ok(kind == 0)
}

/// Pinned memory for a copy that can do without. Only what was written to it may be read.
pub(super) fn pin_if_possible(device: Device, bytes: usize) -> Result<Option<HostBuffer<u8>>> {
    // SAFETY: the copies reach it through its pointer alone, and write each part before they read it.
    match unsafe { HostBuffer::pinned_uninitialized(device, bytes) } {
        Err(error)
            if error.kind() == Kind::OutOfMemory
                && error.entry_point() == Some("cuMemHostAlloc") =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Sets the thread up for a copy with a slice, which may wait, and so must stay out of any capture.
pub(super) fn enter(stream: &Stream) -> Result<(Relaxed, DeviceGuard)> {
    let current = stream.device().enter()?;
    stream.refuse_capture(&"a copy to or from a slice cannot be captured: use a HostBuffer")?;
    Ok((Relaxed::enter()?, current))
}

/// Queues work that uses borrowed host memory, and returns only when it no longer does. It
/// needs [`enter`].
///
/// The driver may finish with pageable memory before it returns, but does not promise to, and a
/// slice may well be pinned.
pub(super) fn borrowing_host(
    stream: &Stream,
    accesses: &[Access<'_>],
    work: &mut dyn FnMut(CUstream) -> Result<()>,
) -> Result<()> {
    let last_resort = WaitForDevice;
    let queued = stream.run(&Accesses::of(accesses), work);
    let result = queued.and_then(|()| stream.timeline().synchronize());
    match result {
        Err(error) if queued.is_ok() && !release::is_stopped_by(error) => drop(last_resort),
        _ => core::mem::forget(last_resort),
    }
    release::collect();
    result
}

/// Keeps a borrow from ending under a running copy if the stream's wait fails, or the user's error
/// hook panics before it.
struct WaitForDevice;

impl Drop for WaitForDevice {
    fn drop(&mut self) {
        or_report(driver::ctx_synchronize());
    }
}

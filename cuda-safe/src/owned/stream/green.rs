//! Streams of green contexts, which run on a share of a device's multiprocessors.
//!
//! A green context has its primary context's memory, modules and events, so its streams are ordinary
//! streams of that [`Device`]. Only their creation differs.

use super::Stream;
use crate::owned::base::{Device, Lock, non_null};
use crate::sys::driver::{self as sys, CUcontext, CUgreenCtx, CUstream};
use crate::{Result, driver};

/// A stream's green context.
#[derive(Clone, Copy)]
pub(super) struct Green(CUgreenCtx);

// SAFETY: the handle is only used to create streams, which any thread may do.
unsafe impl Send for Green {}
// SAFETY: the handle never changes.
unsafe impl Sync for Green {}

impl Green {
    /// The context of a stream that other code made, if it is green.
    pub(super) fn borrowed(raw: CUgreenCtx) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw))
    }

    pub(super) fn create_stream(self, priority: i32) -> Result<CUstream> {
        // Before CUDA 13.5, the reference allows only one thread at a time in a green context's calls.
        static TURN: Lock<()> = Lock::new(());
        let _turn = TURN.lock();
        // SAFETY: the context outlives its streams, one of which has this value.
        unsafe { driver::green_ctx_stream_create(self.0, sys::CU_STREAM_NON_BLOCKING, priority) }
    }
}

impl Stream {
    /// A new stream in a green context. Its [branches](Self::branch) are in that context too.
    ///
    /// # Safety
    ///
    /// `context` must be a green context of this device. It must outlive the stream, its branches, their work and
    /// the graphs that are captured from them.
    pub unsafe fn in_green_context(
        device: Device,
        context: CUgreenCtx,
        priority: i32,
    ) -> Result<Self> {
        Self::create(device, priority, None, Some(Green(non_null(context)?)))
    }

    /// The context that this stream's kernels run in.
    pub(crate) fn context(&self) -> Result<CUcontext> {
        match self.green() {
            // SAFETY: the context outlives its streams.
            Some(green) => unsafe { driver::ctx_from_green_ctx(green.0) },
            None => self.device().context(),
        }
    }

    pub(crate) fn is_green(&self) -> bool {
        self.green().is_some()
    }

    /// The green context that this stream's work runs in.
    pub(super) fn green(&self) -> Option<Green> {
        self.0.green.or(self.home().0.green)
    }
}

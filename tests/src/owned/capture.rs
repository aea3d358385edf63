//! Captures as other code makes them, with raw calls.

use cuda_safe::{Graph, Ownership, Result, Stream, driver, sys::driver as sys};

/// Captures `stream` in the strictest mode, which PyTorch uses, while `work` runs.
pub fn foreign_capture<T>(stream: &Stream, work: impl FnOnce() -> T) -> Result<(T, Graph)> {
    let _current = stream.device().make_current()?;
    // SAFETY: the stream is live. The callers keep alive what their graphs use.
    unsafe {
        driver::stream_begin_capture(stream.as_raw(), sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let result = work();
        let template = driver::stream_end_capture(stream.as_raw())?;
        let raw = driver::graph_instantiate_with_flags(template, Default::default())?;
        driver::graph_destroy(template)?;
        Ok((
            result,
            Graph::from_raw(stream.device(), raw, Ownership::Owned)?,
        ))
    }
}

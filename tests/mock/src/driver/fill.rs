//! Memsets, and values that a stream writes.

use std::ptr::null_mut;

use cuda_sys::driver::*;

use crate::entry::{Outcome, valid};
use crate::model::access::Span;
use crate::model::work::Work;
use crate::state::Session;

impl Session {
    fn fill(
        &mut self,
        to: CUdeviceptr,
        pattern: &[u8],
        count: usize,
        stream: Option<CUstream>,
    ) -> Outcome {
        self.fill_rows(to, 0, pattern, count, 1, stream)
    }

    /// Without a stream it still waits only when the host can see the memory.
    fn fill_rows(
        &mut self,
        to: CUdeviceptr,
        pitch: usize,
        pattern: &[u8],
        count: usize,
        rows: usize,
        stream: Option<CUstream>,
    ) -> Outcome {
        let (synchronous, stream) = (stream.is_none(), self.stream(stream.unwrap_or(null_mut()))?);
        let width = count
            .checked_mul(pattern.len())
            .ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let span = Span {
            start: to as usize,
            width,
            pitch,
            rows,
        };
        if span.is_empty() {
            return Ok(());
        }
        valid(span.start % pattern.len() == 0)?;
        valid(rows == 1 || (width <= pitch && pitch % pattern.len() == 0))?;
        let target = self.known_region(span)?;
        if synchronous {
            self.forbid_on_capturing(stream)?;
        }
        self.submit(
            stream,
            Work::Fill {
                pattern: pattern.to_vec(),
                target,
            },
        )?;
        if synchronous && !self.is_on_device(&target) {
            self.wait_for_stream(stream)?;
        }
        Ok(())
    }

    fn signal(&mut self, stream: CUstream, to: CUdeviceptr, bytes: &[u8]) -> Outcome {
        let stream = self.stream(stream)?;
        valid(to as usize % bytes.len() == 0)?;
        let target = self.known_region(Span::line(to as usize, bytes.len()))?;
        let bytes = bytes.to_vec();
        let work = if self.is_on_device(&target) {
            Work::Upload {
                bytes,
                late: None,
                target,
            }
        } else {
            Work::Signal { bytes, target }
        };
        self.submit(stream, work)
    }
}

entry_points!(
    driver,
    fn cuMemsetD8(cuda: _, to: CUdeviceptr, value: u8, count: usize) {
        cuda.fill(to, &value.to_ne_bytes(), count, None)
    },
    fn cuMemsetD8Async(cuda: _, to: CUdeviceptr, value: u8, count: usize, stream: CUstream) {
        cuda.fill(to, &value.to_ne_bytes(), count, Some(stream))
    },
    fn cuMemsetD2D8(cuda: _, to: CUdeviceptr, pitch: usize, value: u8, count: usize, rows: usize) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, None)
    },
    fn cuMemsetD2D8Async(
        cuda: _,
        to: CUdeviceptr,
        pitch: usize,
        value: u8,
        count: usize,
        rows: usize,
        stream: CUstream,
    ) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, Some(stream))
    },
    fn cuMemsetD16(cuda: _, to: CUdeviceptr, value: u16, count: usize) {
        cuda.fill(to, &value.to_ne_bytes(), count, None)
    },
    fn cuMemsetD16Async(cuda: _, to: CUdeviceptr, value: u16, count: usize, stream: CUstream) {
        cuda.fill(to, &value.to_ne_bytes(), count, Some(stream))
    },
    fn cuMemsetD2D16(
        cuda: _,
        to: CUdeviceptr,
        pitch: usize,
        value: u16,
        count: usize,
        rows: usize,
    ) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, None)
    },
    fn cuMemsetD2D16Async(
        cuda: _,
        to: CUdeviceptr,
        pitch: usize,
        value: u16,
        count: usize,
        rows: usize,
        stream: CUstream,
    ) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, Some(stream))
    },
    fn cuMemsetD32(cuda: _, to: CUdeviceptr, value: u32, count: usize) {
        cuda.fill(to, &value.to_ne_bytes(), count, None)
    },
    fn cuMemsetD32Async(cuda: _, to: CUdeviceptr, value: u32, count: usize, stream: CUstream) {
        cuda.fill(to, &value.to_ne_bytes(), count, Some(stream))
    },
    fn cuMemsetD2D32(
        cuda: _,
        to: CUdeviceptr,
        pitch: usize,
        value: u32,
        count: usize,
        rows: usize,
    ) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, None)
    },
    fn cuMemsetD2D32Async(
        cuda: _,
        to: CUdeviceptr,
        pitch: usize,
        value: u32,
        count: usize,
        rows: usize,
        stream: CUstream,
    ) {
        cuda.fill_rows(to, pitch, &value.to_ne_bytes(), count, rows, Some(stream))
    },
    fn cuStreamWriteValue32(cuda: _, stream: CUstream, to: CUdeviceptr, value: u32, _flags: u32) {
        cuda.signal(stream, to, &value.to_ne_bytes())
    },
    fn cuStreamWriteValue64(cuda: _, stream: CUstream, to: CUdeviceptr, value: u64, _flags: u32) {
        cuda.signal(stream, to, &value.to_ne_bytes())
    }
);

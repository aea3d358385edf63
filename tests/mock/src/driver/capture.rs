//! Beginning, inspecting and ending a stream capture.

use std::collections::BTreeSet;
use std::ptr::null;

use cuda_sys::driver::*;

use crate::entry::{Outcome, input, put, put_optional, require, valid};
use crate::ledger::{ResourceKind, ViolationKind};
use crate::model::capture::{Capture, Position};
use crate::model::graph::Graph;
use crate::state::{Handle, State, Thread};

fn check_mode(mode: CUstreamCaptureMode) -> Outcome {
    valid((CU_STREAM_CAPTURE_MODE_GLOBAL.0..=CU_STREAM_CAPTURE_MODE_RELAXED.0).contains(&mode.0))
}

impl State {
    fn report_context_wait(&mut self) {
        if self.context_waits > 0 {
            let call = self.thread().call;
            let description =
                format!("{call} was called while another thread waited for a context");
            self.ledger
                .report(ViolationKind::CaptureDuringContextWait, description);
        }
    }

    /// Asking ruins nothing.
    fn capture_status(
        &mut self,
        stream: CUstream,
    ) -> Outcome<(CUstreamCaptureStatus, Option<Handle>)> {
        let stream = self.stream(stream)?;
        require(
            self.implicit_captures(stream).is_empty(),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        )?;
        Ok(match self.intact_capture(stream) {
            Ok(None) => (CU_STREAM_CAPTURE_STATUS_NONE, None),
            Ok(capture) => (CU_STREAM_CAPTURE_STATUS_ACTIVE, capture),
            Err(_) => (CU_STREAM_CAPTURE_STATUS_INVALIDATED, None),
        })
    }
}

entry_points!(
    driver,
    fn cuThreadExchangeStreamCaptureMode(cuda: _, mode: *mut CUstreamCaptureMode) {
        let new = *input(mode)?;
        check_mode(new)?;
        put(
            mode,
            std::mem::replace(&mut cuda.thread().capture_mode, new),
        )
    },
    fn cuStreamBeginCapture(cuda: _, stream: CUstream, mode: CUstreamCaptureMode) {
        let origin = cuda.stream(stream)?;
        check_mode(mode)?;
        require(
            !cuda.streams[origin].legacy,
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        )?;
        require(cuda.capture_of(origin).is_none(), CUDA_ERROR_ILLEGAL_STATE)?;
        cuda.report_context_wait();
        let capture = cuda.open(ResourceKind::Graph, None);
        cuda.graphs.all.insert(capture, Graph::default());
        cuda.captures.insert(
            capture,
            Capture {
                origin,
                mode,
                thread: Thread::current(),
                invalidated: false,
            },
        );
        cuda.streams[origin].capture = Some(Position {
            capture,
            after: BTreeSet::new(),
        });
        Ok(())
    },
    fn cuStreamEndCapture(cuda: _, stream: CUstream, graph: *mut CUgraph) {
        let stream = cuda.stream(stream)?;
        let position = cuda.streams[stream]
            .capture
            .clone()
            .ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        cuda.report_context_wait();
        let handle = position.capture;
        let Capture {
            origin,
            mode,
            thread,
            invalidated,
        } = cuda.captures[&handle];
        put_optional(graph, std::ptr::null_mut());
        if origin != stream {
            return cuda.ruin([handle], CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        let own_thread = mode == CU_STREAM_CAPTURE_MODE_RELAXED || thread == Thread::current();
        let joined = position.after.len() == cuda.graphs.graph(handle).nodes.len();
        let outcome = require(own_thread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
            .and(require(!invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED))
            .and(require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED))
            .and_then(|()| put(graph, handle as CUgraph));
        match outcome {
            Ok(()) => cuda.end_capture(handle),
            Err(_) => cuda.abandon_capture(handle),
        }
        outcome
    },
    fn cuStreamIsCapturing(cuda: _, stream: CUstream, status: *mut CUstreamCaptureStatus) {
        put(status, cuda.capture_status(stream)?.0)
    },
    fn cuStreamGetCaptureInfo(
        cuda: _,
        stream: CUstream,
        status: *mut CUstreamCaptureStatus,
        id: *mut u64,
        graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode,
        edges: *mut *const CUgraphEdgeData,
        count: *mut usize,
    ) {
        let (found, capture) = cuda.capture_status(stream)?;
        if let Some(capture) = capture {
            put_optional(id, capture as u64);
            put_optional(graph, capture as CUgraph);
            // The mock's graphs have no node handles.
            put_optional(nodes, null());
            put_optional(edges, null());
            put_optional(count, 0);
        }
        put(status, found)
    }
);

//! Large asynchronous uploads from pageable memory, whose source is read only when they run.

use super::access::{Actor, Span};
use crate::state::State;

/// The size from which a source is read late.
pub(crate) const LATE_BYTES: usize = 200_000;

/// A pageable source that the program may have changed or freed since the call.
#[derive(Clone)]
pub(crate) struct LateSource {
    span: Span,
    /// [`Callbacks::activity`](super::callbacks::Callbacks::activity) at the call.
    callbacks: Option<u64>,
}

#[cfg_attr(
    any(not(target_os = "linux"), miri),
    allow(dead_code, reason = "only Linux reads late")
)]
enum Reading {
    Bytes(Vec<u8>),
    Unmapped,
    Unsupported,
}

/// The kernel does the reading, so that a freed source is an error and not a crash.
#[cfg(all(target_os = "linux", not(miri)))]
fn read_through_system(span: &Span) -> Reading {
    let mut bytes = vec![0_u8; span.width * span.rows];
    for (start, row) in span.row_starts().zip(bytes.chunks_mut(span.width)) {
        let vector = |iov_base| libc::iovec {
            iov_base,
            iov_len: span.width,
        };
        let (local, remote) = (vector(row.as_mut_ptr().cast()), vector(start as _));
        // SAFETY: it writes only to `row`, and checks the addresses that it reads.
        let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        if read < 0 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
            return Reading::Unsupported;
        }
        if read != span.width as isize {
            return Reading::Unmapped;
        }
    }
    Reading::Bytes(bytes)
}

#[cfg(any(not(target_os = "linux"), miri))]
fn read_through_system(_: &Span) -> Reading {
    Reading::Unsupported
}

impl State {
    pub(crate) fn late_source(&self, span: Span) -> LateSource {
        LateSource {
            span,
            callbacks: self.callbacks.activity(),
        }
    }

    /// The source's bytes now, if they can be had. `original` is what they were at the call.
    pub(crate) fn read_late(
        &mut self,
        actor: &Actor,
        source: &LateSource,
        original: &[u8],
    ) -> Option<Vec<u8>> {
        match read_through_system(&source.span) {
            Reading::Bytes(bytes) => {
                // A host function ahead of the copy may write to the source.
                let now = self.callbacks.activity();
                if now.is_some() && now == source.callbacks && bytes != original {
                    self.report_host_change(actor, source.span.start);
                }
                Some(bytes)
            }
            Reading::Unmapped => {
                self.report_late_use(actor, source.span.start);
                None
            }
            Reading::Unsupported => None,
        }
    }
}

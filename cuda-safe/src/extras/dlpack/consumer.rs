//! The protocol's numbers for streams, and what an export knows about its consumer's stream.

use super::invalid;
use crate::{DefaultStream, Device, Ownership, Result, Stream, driver};

/// The `stream` argument of `__dlpack__`, with which a producer makes its tensor ready on this stream.
pub fn stream_number(stream: &Stream) -> i64 {
    // CUDA's tokens for the default streams are the protocol's numbers for them.
    stream.as_raw() as i64
}

/// The default stream that a consumer on this thread means. Each context has its own.
fn default_stream(device: Device, which: DefaultStream) -> Result<Stream> {
    let (stream, current) = (
        Stream::default_of(device, which)?,
        driver::ctx_get_current()?,
    );
    if !current.is_null()
        && current != device.context()?
        && driver::ctx_get_device()? == device.as_raw()
    {
        return Err(invalid(
            &"the consumer's default stream belongs to a green context or another context than the tensor's: \
              have it use a created stream",
        ));
    }
    Ok(stream)
}

/// Where the receiver of an [export](super::Tensor::export) works: a `&Stream`, or the protocol's number.
///
/// With a `&Stream`, the free follows that stream's work, and nothing ever waits on the host.
#[derive(Debug)]
pub struct Consumer {
    /// The stream that has to wait for the tensor.
    pub(super) stream: Option<Stream>,
    /// Whether that can still be used when the deleter is called.
    pub(super) is_lasting: bool,
}

impl From<&Stream> for Consumer {
    fn from(stream: &Stream) -> Self {
        Self {
            stream: Some(stream.clone()),
            is_lasting: true,
        }
    }
}

impl Consumer {
    /// The `stream` argument that a consumer gave to `__dlpack__`, where -1 asks for no ordering.
    ///
    /// The protocol lets a consumer destroy its stream before it lets go of the tensor, and CuPy does. So unless
    /// this is the legacy stream, the memory is freed behind a [`Fence`](crate::owned::Fence). PyTorch's streams
    /// last: to spare the fence, adopt one with [`Stream::from_raw`] and export to that.
    ///
    /// # Safety
    ///
    /// A number above 2 must be a stream that is valid until the result has been exported to or dropped. A fence
    /// orders only the free. So the program must order the consumer's work before its own next use of the storage,
    /// as by importing the consumer's tensor, even if that has been deleted.
    pub unsafe fn from_number(device: Device, number: Option<i64>) -> Result<Self> {
        let stream = match number {
            Some(-1) => None,
            None | Some(1) => Some(default_stream(device, DefaultStream::Legacy)?),
            Some(2) => Some(default_stream(device, DefaultStream::PerThread)?),
            // SAFETY: the caller vouches for the stream.
            Some(raw @ 3..) => Some(unsafe { Stream::from_raw(raw as _, Ownership::Borrowed) }?),
            Some(other) => {
                let error =
                    invalid(&"DLPack has no such stream: the legacy stream is 1, and -1 is none");
                return Err(error.detailed(format_args!("{other}")));
            }
        };
        let is_lasting = matches!(number, None | Some(1));
        Ok(Self { stream, is_lasting })
    }
}

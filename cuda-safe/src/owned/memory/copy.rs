//! Copies between any two of: device buffers, host buffers and plain slices.

use alloc::vec::Vec;
use core::marker::PhantomData;

use bytemuck::Pod;

use super::{
    device_buffer::DeviceBuffer,
    pageable,
    view::{Span, View, ViewMut},
};
use crate::{
    Result, driver, fallible,
    owned::{Access, Device, Stream, invalid},
    sys::driver::{self as sys, CUstream},
};

/// What a copy can read: a borrowed buffer, view, slice, array or vector.
pub struct Source<'a, T>(End<'a>, usize, PhantomData<&'a [T]>);

/// What a copy can write: a mutably borrowed buffer, view, slice, array or vector.
pub struct Destination<'a, T>(End<'a>, usize, PhantomData<&'a mut [T]>);

/// The shape of a 2D copy, in elements. To start elsewhere than the first element, slice first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    /// The elements to copy from each row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The distance between the starts of the source's rows.
    pub source_pitch: usize,
    /// The distance between the starts of the destination's rows.
    pub destination_pitch: usize,
}

/// One side of a copy.
#[derive(Clone, Copy)]
enum End<'a> {
    Buffer(Span<'a>),
    Slice(*mut u8),
}

impl<'a, T: Pod, V: Into<View<'a, T>>> From<V> for Source<'a, T> {
    fn from(view: V) -> Self {
        let view = view.into();
        Self(End::Buffer(view.span()), view.len(), PhantomData)
    }
}

impl<'a, T: Pod, V: Into<ViewMut<'a, T>>> From<V> for Destination<'a, T> {
    fn from(view: V) -> Self {
        let view = view.into();
        let length = view.len();
        Self(End::Buffer(view.into_span()), length, PhantomData)
    }
}

macro_rules! slice_ends {
    ($slice:ty $(, $length:ident)?) => {
        impl<'a, T: Pod $(, const $length: usize)?> From<&'a $slice> for Source<'a, T> {
            fn from(slice: &'a $slice) -> Self {
                Self(End::Slice(slice.as_ptr().cast_mut().cast()), slice.len(), PhantomData)
            }
        }

        impl<'a, T: Pod $(, const $length: usize)?> From<&'a mut $slice> for Destination<'a, T> {
            fn from(slice: &'a mut $slice) -> Self {
                let length = slice.len();
                Self(End::Slice(slice.as_mut_ptr().cast()), length, PhantomData)
            }
        }
    };
}
slice_ends!([T]);
slice_ends!(Vec<T>);
slice_ends!([T; N], N);

impl<'a> End<'a> {
    fn address(self) -> u64 {
        match self {
            Self::Buffer(span) => span.address,
            Self::Slice(pointer) => pointer as u64,
        }
    }

    /// The device, if this is its own memory.
    fn device(self) -> Option<Device> {
        match self {
            Self::Buffer(span) if !span.tracked.is_on_host() => Some(span.tracked.device),
            _ => None,
        }
    }

    fn access(self, write: bool) -> Access<'a> {
        match self {
            Self::Buffer(span) => span.access(write),
            Self::Slice(_) => Access::NONE,
        }
    }
}

/// Both ends of a copy, with their borrows.
#[derive(Clone, Copy)]
struct Route<'a> {
    from: End<'a>,
    to: End<'a>,
}

impl Route<'_> {
    /// The source's and the destination's context, if both are device memory and the stream's
    /// device is not the owner of both. Only the peer calls reach other devices' pools.
    fn peers(self, stream: &Stream) -> Result<Option<(sys::CUcontext, sys::CUcontext)>> {
        match (self.from.device(), self.to.device()) {
            (Some(from), Some(to)) if from != to || to != stream.device() => {
                Ok(Some((from.context()?, to.context()?)))
            }
            _ => Ok(None),
        }
    }

    /// Queues `work`, and waits for it if an end is a slice.
    fn run(self, stream: &Stream, work: &dyn Fn(CUstream) -> Result<()>) -> Result<()> {
        let mut accesses = [self.from.access(false), self.to.access(true)];
        if self.from.device().and(self.to.device()).is_some() {
            accesses = accesses.map(Access::on_any_device);
        }
        match (self.from, self.to) {
            (End::Buffer(_), End::Buffer(_)) => stream.queue(&accesses, work),
            _ => {
                let _entered = pageable::enter(stream)?;
                pageable::borrowing_host(stream, &accesses, &mut |raw| work(raw))
            }
        }
    }

    /// # Safety
    ///
    /// Both ends must be `bytes` long.
    unsafe fn copy(self, stream: &Stream, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return self.run(stream, &|_| Ok(()));
        }
        let (from, to) = (self.from.address(), self.to.address());
        let peers = self.peers(stream)?;
        // SAFETY: the ends are this long, `run` orders them, and their borrows keep them apart.
        unsafe {
            match (self.from, self.to) {
                (End::Slice(from), End::Buffer(to)) => pageable::copy(stream, to, from, true),
                (End::Buffer(from), End::Slice(to)) => pageable::copy(stream, from, to, false),
                _ => self.run(stream, &|raw| match peers {
                    Some((source, destination)) => {
                        driver::memcpy_peer_async(to, destination, from, source, bytes, raw)
                    }
                    None => driver::memcpy_async(to, from, bytes, raw),
                }),
            }
        }
    }

    /// # Safety
    ///
    /// `shape` is in bytes, and must be within both ends.
    unsafe fn copy_2d(self, stream: &Stream, shape: Rectangle) -> Result<()> {
        macro_rules! description {
            ($record:ident { $($field:ident: $value:expr),* }) => {{
                let kind = |end| match end {
                    End::Slice(_) => sys::CU_MEMORYTYPE_HOST,
                    End::Buffer(_) if end.device().is_some() => sys::CU_MEMORYTYPE_DEVICE,
                    End::Buffer(_) => sys::CU_MEMORYTYPE_UNIFIED,
                };
                // The kind says which of the two addresses the driver reads.
                sys::$record {
                    srcMemoryType: kind(self.from),
                    srcHost: self.from.address() as _,
                    srcDevice: self.from.address(),
                    srcPitch: shape.source_pitch,
                    dstMemoryType: kind(self.to),
                    dstHost: self.to.address() as _,
                    dstDevice: self.to.address(),
                    dstPitch: shape.destination_pitch,
                    WidthInBytes: shape.width,
                    Height: shape.height,
                    $($field: $value,)*
                    ..Default::default()
                }
            }};
        }
        let peers = self.peers(stream)?;
        // SAFETY: the shape is within the ends, `run` orders them, and their borrows keep them apart.
        self.run(stream, &|raw| unsafe {
            match peers {
                _ if shape.width == 0 || shape.height == 0 => Ok(()),
                Some((source, destination)) => {
                    let copy = description!(CUDA_MEMCPY3D_PEER {
                        srcContext: source,
                        srcHeight: shape.height,
                        dstContext: destination,
                        dstHeight: shape.height,
                        Depth: 1
                    });
                    driver::memcpy_3d_peer_async(&copy, raw)
                }
                None => driver::memcpy_2d_async(&description!(CUDA_MEMCPY2D {}), raw),
            }
        })
    }
}

impl Rectangle {
    /// Checks the shape against the lengths of both ends, and converts it to bytes.
    fn in_bytes(self, source: usize, destination: usize, element: usize) -> Result<Self> {
        let pitch_in_bytes = |pitch: usize, length: usize| {
            if pitch < self.width {
                return Err(invalid(&"a pitch is less than the rectangle's width"));
            }
            if self.width == 0 || self.height == 0 {
                return Ok(0);
            }
            let last_row = pitch.checked_mul(self.height - 1);
            match last_row.and_then(|start| start.checked_add(self.width)) {
                // A single row's pitch is never stepped over, and may be any size.
                Some(end) if end <= length => Ok(pitch.min(end) * element),
                _ => Err(invalid(&"the rectangle is out of a buffer's range")),
            }
        };
        Ok(Self {
            source_pitch: pitch_in_bytes(self.source_pitch, source)?,
            destination_pitch: pitch_in_bytes(self.destination_pitch, destination)?,
            width: self.width.saturating_mul(element),
            height: self.height,
        })
    }
}

impl Stream {
    /// Copies all elements. The lengths must be equal.
    ///
    /// Between buffers, on one device or two, the copy is queued. If an end is a plain slice, array
    /// or vector, this returns when the copy has finished. An upload of up to 1 MiB may return
    /// sooner, with the slice's bytes set aside.
    pub fn copy<'a, 'b, T: Pod>(
        &self,
        source: impl Into<Source<'a, T>>,
        destination: impl Into<Destination<'b, T>>,
    ) -> Result<()> {
        let (Source(from, length, _), Destination(to, room, _)) =
            (source.into(), destination.into());
        if length != room {
            return Err(invalid(&"the source and the destination differ in length"));
        }
        // SAFETY: both ends have this many elements.
        unsafe { Route { from, to }.copy(self, length * size_of::<T>()) }
    }

    /// Copies a rectangle between two row-major arrays, and otherwise behaves like [`Self::copy`].
    pub fn copy_2d<'a, 'b, T: Pod>(
        &self,
        source: impl Into<Source<'a, T>>,
        destination: impl Into<Destination<'b, T>>,
        shape: Rectangle,
    ) -> Result<()> {
        let (Source(from, length, _), Destination(to, room, _)) =
            (source.into(), destination.into());
        let shape = shape.in_bytes(length, room, size_of::<T>())?;
        // SAFETY: `in_bytes` has checked the shape against both ends.
        unsafe { Route { from, to }.copy_2d(self, shape) }
    }

    /// A new buffer on this stream's device with a copy of `source`: a slice, or any buffer.
    pub fn upload<'a, T: Pod>(&self, source: impl Into<Source<'a, T>>) -> Result<DeviceBuffer<T>> {
        let source: Source<'a, T> = source.into();
        let mut buffer = match self.recording() {
            // The copy is only recorded, and the buffer can be read before any launch.
            Some(_) => self.running().zeros(source.1)?,
            // SAFETY: the copy writes every element, or the buffer is dropped.
            None => unsafe { self.uninitialized(source.1) }?,
        };
        self.copy::<T>(source, &mut buffer)?;
        Ok(buffer)
    }

    /// Waits for the work that writes `source`, and returns its elements.
    pub fn download<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut elements = fallible::with_capacity::<T>(source.len())?;
        #[cfg(feature = "std")]
        super::staging::prefer_huge_pages(elements.as_mut_ptr().cast(), source.span().bytes);
        let route = Route {
            from: End::Buffer(source.span()),
            to: End::Slice(elements.as_mut_ptr().cast()),
        };
        // SAFETY: the vector has room for the view, and a copy that succeeds has written all of it.
        unsafe {
            route.copy(self, source.span().bytes)?;
            elements.set_len(source.len());
        }
        Ok(elements)
    }
}

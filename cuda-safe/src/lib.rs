//! Checked wrappers for every CUDA 13 entry point.
//!
//! A wrapper returns its outputs or an [`Error`], whose [`Class`] tells a failed call from a dead
//! device. After a runtime call fails, its wrapper clears the runtime's last error, so that a
//! handled failure cannot break someone else's next call. Nothing here panics, and the wrappers
//! need neither `std` nor an allocator.
//!
//! ```
//! # #[cfg(feature = "runtime")] {
//! use cuda_safe::{Class, runtime};
//!
//! match runtime::set_device(1) {
//!     Ok(()) => println!("using the second GPU"),
//!     Err(error) if error.class() == Class::Recoverable => println!("staying on the first"),
//!     Err(error) => println!("{error}"),
//! }
//! # }
//! ```
//!
//! Each library is a module behind a feature of the same name. A wrapper's name is the C name in
//! snake case without its prefix, and a search of these docs for the C name finds it.
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[allow(dead_code, reason = "which helpers are used depends on the libraries")]
mod arguments;
#[cfg(feature = "attributes")]
#[allow(dead_code, reason = "which forms are used depends on the libraries")]
pub mod attribute;
#[cfg(feature = "alloc")]
mod c_strings;
#[cfg(feature = "driver")]
mod capture_gate;
#[cfg(all(
    feature = "alloc",
    any(feature = "nvrtc", feature = "nvjitlink", feature = "nvfatbin")
))]
pub mod compile;
#[cfg(all(feature = "std", any(feature = "driver", feature = "nvrtc")))]
mod cores;
mod detail;
mod entry;
mod error;
#[cfg(all(feature = "alloc", feature = "driver"))]
mod extras;
#[allow(dead_code, reason = "which paths are used depends on the libraries")]
mod failure;
#[cfg(feature = "alloc")]
mod fallible;
mod fault;
pub mod foreign;
#[cfg(all(
    feature = "alloc",
    any(
        feature = "cublas",
        feature = "cudnn",
        feature = "cufft",
        feature = "curand",
        feature = "cusparse",
        feature = "nccl",
        feature = "nvjpeg"
    )
))]
pub mod forms;
#[rustfmt::skip]
#[allow(
// The arities are C's, and an `address` is never dereferenced.
    clippy::too_many_arguments,
    clippy::type_complexity,
    clippy::not_unsafe_ptr_arg_deref,
// One form of code serves every function and every set of features.
    clippy::field_reassign_with_default,
    clippy::let_unit_value,
    clippy::needless_lifetimes,
    clippy::needless_option_as_deref,
    clippy::needless_question_mark,
    clippy::unnecessary_cast,
    clippy::doc_lazy_continuation,
    clippy::match_single_binding,
    clippy::match_like_matches_macro,
    dead_code,
    deprecated,
    unused_imports,
    unused_variables
)]
mod generated;
#[cfg(any(feature = "cufile", feature = "cupti"))]
mod guards;
mod hook;
#[cfg(all(feature = "alloc", any(feature = "driver", feature = "nvjitlink")))]
mod image;
#[cfg(feature = "driver")]
mod liveness;
#[cfg(feature = "driver")]
mod log;
mod message;
#[cfg(feature = "alloc")]
#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "only optional features have methods"
)]
mod methods;
mod names;
#[cfg(all(feature = "alloc", feature = "driver", target_os = "linux", not(miri)))]
mod numa;
#[cfg(all(feature = "alloc", feature = "driver"))]
pub mod owned;
mod pointer;
#[cfg(all(feature = "attributes", feature = "driver"))]
mod relaxed;
#[cfg(feature = "driver")]
#[allow(dead_code, reason = "which results occur depends on the libraries")]
mod result_decoding;
#[cfg(any(
    all(feature = "std", feature = "driver"),
    all(feature = "alloc", any(feature = "nvrtc", feature = "nvjitlink"))
))]
mod spawn;
#[cfg(feature = "driver")]
#[allow(dead_code, reason = "which checks are used depends on the libraries")]
mod success;
#[cfg(feature = "nvtx")]
pub mod trace;

pub use arguments::CStrPtr;
#[cfg(feature = "alloc")]
pub use arguments::collect;
#[cfg(feature = "alloc")]
pub use c_strings::CStrings;
pub use cuda_sys::{self as sys, Library};
pub use error::{Class, Error, Kind, Result};
#[cfg(all(feature = "alloc", feature = "driver"))]
#[allow(unused_imports, reason = "empty when no extra is enabled")]
pub use extras::*;
pub use fault::first_fault;
#[allow(unused_imports, reason = "empty when no library is enabled")]
pub use generated::*;
pub use hook::{default_error_hook, report, set_error_hook};
#[cfg(feature = "driver")]
pub use liveness::check_alive;
#[cfg(all(feature = "std", feature = "driver"))]
pub use owned::Completion;
#[cfg(all(feature = "alloc", feature = "driver"))]
pub use owned::{
    DefaultStream, Device, DeviceBuffer, Event, Function, Graph, GraphPool, HostBuffer,
    LaunchConfig, Module, Ownership, Pod, SharedBuffer, Stream, View, ViewMut,
};
pub use pointer::{DevicePtr, DevicePtrMut, Scalar, ScalarMut};

//! The owned layer's protocols, compiled from the library's own source and run under loom.
//!
//! This crate takes the place of `cuda-safe`: [`owned`] includes the real files, and the other
//! modules stand in for what those import. [`models`] has the tests.

// The real files name `std` and `libc`. Without the usual `std`, both names can lead to this crate,
// and so to what `system` has under the same paths.
#![no_std]

#[macro_use]
extern crate alloc;
extern crate self as libc;
extern crate self as std;
extern crate std as real_std;

mod device;
mod driver;
mod error;
mod execution;
#[path = "../../../cuda-safe/src/fallible.rs"]
mod fallible;
mod models;
#[allow(
    dead_code,
    unused_imports,
    reason = "the floors that use the rest are not included"
)]
mod owned;
mod system;

use cuda_sys as sys;

use self::{error::*, system::*};

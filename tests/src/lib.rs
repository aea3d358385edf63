//! What the tests share: the scenario harness, and the real libraries' whereabouts.
//!
//! A scenario target is a program whose `main` hands its scenarios to [`run`]:
//!
//! ```no_run
//! fn a_zero_byte_allocation_succeeds() {
//!     cuda_safe::runtime::malloc(0).unwrap();
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cuda_tests::run(&cuda_tests::scenarios![anywhere: a_zero_byte_allocation_succeeds])
//! }
//! ```

pub mod compiling;
mod hiding;
#[cfg(feature = "libraries")]
pub mod ir;
pub mod owned;
mod pace;
#[cfg(unix)]
mod process;
mod runner;
mod scenario;
mod toolkits;

pub use hiding::HIDE_AFTER;
pub use pace::{Busy, eventually, keep_busy};
#[cfg(unix)]
pub use process::{at_exit, stderr_of};
pub use runner::{is_wrapped, run};
pub use scenario::{Scenario, on_mock, require, skip};
pub use toolkits::{older_driver, toolkit};

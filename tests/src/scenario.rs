//! One scenario: where it can run, and what happens in its own process.

use std::{env, ffi::OsString, process, sync::LazyLock, time::Duration};

use cuda_safe::Library;

/// The exit status of a scenario that skipped itself.
pub(crate) const SKIPPED: i32 = 77;

/// What a scenario needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Needs {
    Either,
    Mock,
    Gpu,
    Nothing,
}

/// A test that runs in a process of its own, because faults and symbols are process-wide.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) needs: Needs,
    pub(crate) body: fn(),
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) limit: Duration,
    pub(crate) alone: bool,
    pub(crate) wrapped: bool,
}

/// An array of scenarios named after their functions: `scenarios![anywhere: a, b; mock: c]`.
#[macro_export]
macro_rules! scenarios {
    ($($place:ident: $($body:path),+ $(,)?);+ $(;)?) => {
        [$($($crate::Scenario::$place(stringify!($body), $body)),+),+]
    };
}

impl Scenario {
    fn new(name: &str, needs: Needs, body: fn()) -> Self {
        Self {
            name: name.to_owned(),
            needs,
            body,
            variables: Vec::new(),
            limit: Duration::from_secs(120),
            alone: false,
            wrapped: true,
        }
    }

    /// Runs on the mock and on a GPU. Before its first call it may install another mock machine.
    pub fn anywhere(name: &str, body: fn()) -> Self {
        Self::new(name, Needs::Either, body)
    }

    /// Runs on the mock alone.
    pub fn mock(name: &str, body: fn()) -> Self {
        Self::new(name, Needs::Mock, body)
    }

    /// Runs on a GPU alone.
    pub fn gpu(name: &str, body: fn()) -> Self {
        Self::new(name, Needs::Gpu, body)
    }

    /// Needs no device, and always runs without the mock.
    pub fn host(name: &str, body: fn()) -> Self {
        Self::new(name, Needs::Nothing, body)
    }

    /// Sets a variable in its process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Replaces the two minutes after which it counts as hung.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs while no other scenario of the target does.
    pub fn alone(self) -> Self {
        Self {
            alone: true,
            ..self
        }
    }

    /// Is skipped under `CUDA_TESTS_WRAPPER`, since it does on purpose what a sanitizer reports.
    pub fn unsanitized(self) -> Self {
        Self {
            wrapped: false,
            ..self
        }
    }

    pub(crate) fn run_here(&self) {
        match (self.needs, on_mock()) {
            (Needs::Nothing, _) => {}
            (_, true) => cuda_mock::install(),
            (_, false) => crate::hiding::hide_newer_symbols(),
        }
        (self.body)();
    }
}

/// Whether scenarios run on the mock, as they do unless `CUDA_TESTS_BACKEND` is `gpu`.
pub fn on_mock() -> bool {
    static MOCK: LazyLock<bool> =
        LazyLock::new(|| match env::var("CUDA_TESTS_BACKEND").as_deref() {
            Ok("gpu") => false,
            Ok("mock") | Err(env::VarError::NotPresent) => true,
            other => panic!("CUDA_TESTS_BACKEND must be `mock` or `gpu`, not {other:?}"),
        });
    *MOCK
}

/// Ends the scenario as skipped unless `library` is installed.
pub fn require(library: Library) {
    if !library.is_present() {
        skip(&format!("{} is not installed", library.name()));
    }
}

/// Ends the scenario as skipped.
pub fn skip(reason: &str) -> ! {
    println!("{reason}");
    process::exit(SKIPPED)
}

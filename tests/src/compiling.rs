//! What the tests of run-time compilation share.

use std::{env, ffi::OsStr};

use cuda_safe::{
    Kind,
    compile::{Architecture, CompileError, Compiler, Image, Target},
};

use crate::{Scenario, on_mock, skip, toolkit};

/// Tells a scenario's process which release to load.
pub const RELEASE: &str = "CUDA_TESTS_RELEASE";

/// The oldest and the newest release of CUDA 12 and of CUDA 13.
pub const RELEASES: [&str; 4] = ["12.8", "12.9", "13.0", "13.5"];

/// Scenarios for functions that return an [`Outcome`] and need the real compilers but no GPU.
/// One that takes long can start with `from "13.0":` to leave out the earlier releases.
#[macro_export]
macro_rules! on_each_release {
    (from $first:literal: $($body:path),+ $(,)?) => {
        [$($crate::compiling::each_release($first, stringify!($body), || {
            $crate::compiling::prepared($body)
        })),+].concat()
    };
    ($($body:path),+ $(,)?) => {
        $crate::on_each_release![from "12.8": $($body),+]
    };
}

/// The same, for scenarios in which the release plays no part.
#[macro_export]
macro_rules! on_newest_release {
    ($($body:path),+ $(,)?) => {
        Vec::from([$($crate::on_each_release![$body].pop().unwrap()),+])
    };
}

/// A scenario for each of the [`RELEASES`] from `first` on or, on a GPU machine, for the installed one.
pub fn each_release(first: &str, name: &str, body: fn()) -> Vec<Scenario> {
    if !on_mock() {
        return vec![Scenario::host(name, body)];
    }
    let on = |release| Scenario::host(&format!("{name} ({release})"), body).env(RELEASE, release);
    let releases = RELEASES.into_iter().skip_while(|it| *it != first);
    releases.map(on).collect()
}

/// The place of this scenario's release among the [`RELEASES`], or zero for the installed one.
pub fn release_index() -> usize {
    let release = env::var(RELEASE).unwrap_or_default();
    RELEASES.iter().position(|it| *it == release).unwrap_or(0)
}

/// Runs a scenario's body with its release's libraries and a private temporary folder.
pub fn prepared(body: fn() -> Outcome) {
    if let Ok(release) = env::var(RELEASE) {
        let Some(toolkit) = toolkit(&release) else {
            skip("it needs the libraries that `cargo xtask fetch` downloads");
        };
        set_variable("CUDA_SYS_NVRTC_PATH", toolkit.join("lib"));
        // The other two are never older than CUDA 13.
        let linkers = toolkit.with_file_name(release.as_str().max("13.0"));
        for library in ["NVJITLINK", "NVFATBIN"] {
            set_variable(&format!("CUDA_SYS_{library}_PATH"), linkers.join("lib"));
        }
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let temporary = builder.prefix("compiling").tempdir().unwrap();
    set_variable("TMPDIR", temporary.path());
    body().unwrap();
}

/// What a scenario returns.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// An architecture that every release compiles for.
pub const HOPPER: Architecture = Architecture::new(9, 0);

/// A kernel that stores the constant `VALUE`, which [`stored`] reads back from its PTX.
pub const STORE: &str = "extern \"C\" __global__ void store(int* out) { *out = VALUE; }\n";

/// A compiler that makes PTX.
pub fn compiler() -> Compiler {
    Compiler::new(Target::ptx(HOPPER))
}

/// The first constant that the PTX moves into a register or stores.
#[track_caller]
pub fn stored(image: &Image) -> usize {
    let ptx = image.ptx().expect("the image is PTX");
    let constant = |line: &str| line.rsplit_once(", ")?.1.strip_suffix(';')?.parse().ok();
    let mut constants = ptx.lines().filter_map(constant);
    constants
        .next()
        .unwrap_or_else(|| panic!("no constant in {ptx}"))
}

/// Checks that the input was turned away with a message that contains `cause`.
#[track_caller]
pub fn assert_refused(result: Result<Image, CompileError>, cause: &str) {
    let failure = result.expect_err(cause);
    assert!(failure.to_string().contains(cause), "{cause}: {failure}");
    assert_eq!(failure.error().kind(), Kind::InvalidArgument, "{failure}");
}

/// Sets an environment variable, for a scenario that has started no thread.
pub fn set_variable(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: a scenario has its process to itself, so no other thread reads the environment.
    unsafe { env::set_var(name, value) };
}

//! Type-checks one consumer program for every target, with the oldest supported Rust.

use anyhow::Result;
use codegen::target::Target;

use crate::{conda::OldestRust, steps::execute, test::Tests};

const MANIFEST: &str = "tests/consumers/portable/Cargo.toml";

/// Runs the program on this host, and checks it for each target. The step `msrv` checks the libraries that it leaves out.
pub fn check(tests: &Tests) -> Result<()> {
    let mut run = tests.cargo("run");
    run.args(["--quiet", "--manifest-path", MANIFEST]);
    execute(run.args(["--target-dir", "target/outside"]))?;

    let Some(rust) = OldestRust::install(&tests.project, "checking the other targets")? else {
        return Ok(());
    };
    let mut check = rust.cargo("check");
    check.args(["--manifest-path", MANIFEST]);
    let targets = Target::ALL.map(|target| format!("--target={}", target.triple()));
    execute(check.args(targets))
}

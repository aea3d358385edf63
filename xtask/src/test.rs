//! `cargo xtask test`: fetches what the tests need, and runs all of them.

use std::{env, path::PathBuf, process};

use anyhow::Result;
use codegen::toolkit::libclang;
use lexopt::Parser;

use crate::{
    Command, Project,
    conda::DRIVERS,
    fetch,
    gpu_bundle::{PACKAGE, scenario_targets},
    steps::{self, Step},
    workspace::Workspace,
};

pub const COMMAND: Command = Command {
    name: "test",
    help: "Fetches the headers and libraries that the tests need, and runs every test.

Usage: cargo xtask test [STEP...]

  workspace        cargo test, on every package with all features
  older-driver     The scenarios again, on a mock of CUDA 12.8
  abi              The Rust declarations against each release's headers and libraries
  releases         Regenerating against 13.0, and from there against 13.5
  portable         A consumer program, type-checked for each target
  pinned-libclang  regen --check, with the system's libclang and with the pinned one
  msrv             The published crates with all features, on the oldest Rust and for each target

A test that needs a real library fails if it is absent, where under `cargo test` it would skip.",
    run,
};

/// A check that `cargo test` cannot express gets a line here.
const STEPS: &[Step<Tests>] = &[
    Step {
        name: "workspace",
        run: workspace,
    },
    Step {
        name: "older-driver",
        run: older_driver,
    },
    Step {
        name: "abi",
        run: crate::abi::check,
    },
    Step {
        name: "releases",
        run: releases,
    },
    Step {
        name: "portable",
        run: crate::portable::check,
    },
    Step {
        name: "pinned-libclang",
        run: pinned_libclang,
    },
    Step {
        name: "msrv",
        run: crate::msrv::check,
    },
];

/// What the steps work with.
pub struct Tests {
    pub project: Project,
    /// The real libraries, as `<release>/{include,lib,bin}`, on a host that can run them.
    pub toolkits: Option<PathBuf>,
    /// This program's file. Its path is read early, because the tests may replace the file.
    xtask: PathBuf,
}

impl Tests {
    /// A cargo command whose tests find the real libraries, and may not skip for lack of them.
    pub fn cargo(&self, subcommand: &str) -> process::Command {
        let mut command = self.project.cargo(subcommand);
        if let Some(toolkits) = &self.toolkits {
            command
                .env("CUDA_TESTS_TOOLKITS", toolkits)
                .env("CUDA_TESTS_REQUIRE", "1");
        }
        command
    }
}

fn run(project: &Project, arguments: &mut Parser) -> Result<()> {
    let steps = steps::select(STEPS, arguments)?;
    let toolkits = fetch::fetch(project)?;
    // SAFETY: this program has started no thread yet.
    unsafe { libclang::ensure(&project.cache(), &project.pins()?) }?;
    steps::run_all(
        &steps,
        &Tests {
            project: project.clone(),
            toolkits,
            xtask: env::current_exe()?,
        },
    )
}

/// The generator's tests on NVIDIA's own headers, which plain `cargo test` leaves out.
fn releases(tests: &Tests) -> Result<()> {
    // With the packages and features of the `workspace` step, nothing is built a second time.
    let mut cargo = tests.cargo("test");
    cargo.args(["--workspace", "--all-features", "--test", "generator"]);
    steps::execute(cargo.args(["--", "--ignored"]))
}

fn workspace(tests: &Tests) -> Result<()> {
    let [(_, older), ..] = DRIVERS;
    older.install(&tests.project, "loading a real driver of CUDA 12")?;
    steps::execute(
        tests
            .cargo("test")
            .args(["--workspace", "--all-features", "--no-fail-fast"]),
    )
}

fn older_driver(tests: &Tests) -> Result<()> {
    let workspace = Workspace::load(&tests.project)?;
    let targets = scenario_targets(workspace.package(PACKAGE)?)?;
    // With the packages and features of the `workspace` step, nothing is built a second time.
    let mut cargo = tests.cargo("test");
    cargo.args(["--workspace", "--all-features", "--no-fail-fast"]);
    cargo.args(targets.iter().flat_map(|name| ["--test", name]));
    // A scenario that is named after a release chooses its own libraries, and has run already.
    cargo.args(["--", "--skip", "(12.", "--skip", "(13."]);
    steps::execute(cargo.env("CUDA_MOCK_RELEASE", "12.8"))
}

/// The committed code must not depend on which libclang read the headers. Reading all of them again
/// takes minutes, so this reads the two main libraries and one whose headers are C++.
fn pinned_libclang(tests: &Tests) -> Result<()> {
    for library in ["driver", "runtime", "cublas"] {
        // Cargo would build bindgen again each time that `LIBCLANG_PATH` changes.
        let mut regen = process::Command::new(&tests.xtask);
        regen.arg("--root").arg(&tests.project.root);
        regen.args(["regen", "--check", "--library", library]);
        steps::execute(&mut regen)?;
        // clang-sys looks nowhere else once this is set, and this folder holds no library.
        steps::execute(regen.env("LIBCLANG_PATH", tests.project.root.join("docs")))?;
    }
    Ok(())
}

//! `cargo xtask lint`: formatting, Clippy, feature sets and documentation, with warnings as errors.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use lexopt::Parser;

use crate::{
    Command, Project, fetch,
    project::progress,
    steps::{self, Step, execute},
    workspace::{Features, Workspace},
};

pub const COMMAND: Command = Command {
    name: "lint",
    help: "Checks formatting, Clippy's lints, feature sets and documentation.

Usage: cargo xtask lint [STEP...]

  format    rustfmt, on the workspace and on the crates outside it under tests/
  clippy    Clippy on every target of the workspace
  outside   Clippy on the crates outside the workspace, the code in the manual among them
  features  cargo check on cuda-sys and cuda-safe with each feature alone, and in the usual combinations
  docs      rustdoc",
    run,
};

const STEPS: &[Step<Project>] = &[
    Step {
        name: "format",
        run: format,
    },
    Step {
        name: "clippy",
        run: clippy,
    },
    Step {
        name: "outside",
        run: outside,
    },
    Step {
        name: "features",
        run: features,
    },
    Step {
        name: "docs",
        run: docs,
    },
];

const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

fn run(project: &Project, arguments: &mut Parser) -> Result<()> {
    steps::run_all(&steps::select(STEPS, arguments)?, project)
}

fn format(project: &Project) -> Result<()> {
    let outside = outside_manifests(project)?.into_iter().map(|manifest| {
        execute(
            project
                .cargo("fmt")
                .arg("--check")
                .arg("--manifest-path")
                .arg(manifest),
        )
    });
    let workspace = execute(project.cargo("fmt").args(["--all", "--check"]));
    all([workspace].into_iter().chain(outside))
}

fn clippy(project: &Project) -> Result<()> {
    let everything = [
        "--workspace",
        "--all-targets",
        "--all-features",
        "--keep-going",
    ];
    execute(project.cargo("clippy").args(everything).args(DENY_WARNINGS))
}

fn outside(project: &Project) -> Result<()> {
    // One folder for all of them, so that they share the builds of cuda-sys and cuda-safe.
    let target = Workspace::load(project)?.target_dir()?.join("outside");
    all(outside_manifests(project)?.into_iter().map(|manifest| {
        let mut clippy = project.cargo("clippy");
        // A build script may compile CUDA C++.
        if manifest.with_file_name("build.rs").exists() {
            let toolkit = fetch::toolkit_with_nvcc(project)?;
            clippy.envs(toolkit.map(|toolkit| ("CUDA_HOME", toolkit)));
        }
        clippy
            .arg("--manifest-path")
            .arg(manifest)
            .arg("--target-dir")
            .arg(&target);
        execute(clippy.args(DENY_WARNINGS))
    }))
}

fn features(project: &Project) -> Result<()> {
    let workspace = Workspace::load(project)?;
    let libraries = workspace.features("cuda-sys")?;
    all(["cuda-sys", "cuda-safe"].map(|package| {
        let sets = feature_sets(&workspace.features(package)?, &libraries);
        all(sets.into_iter().map(|set| {
            let set = Vec::from_iter(set).join(",");
            progress(&format!("{package} with [{set}]"));
            let mut check = project.cargo("check");
            check.args([
                "--quiet",
                "--package",
                package,
                "--no-default-features",
                "--features",
                &set,
            ]);
            execute(check.env("RUSTFLAGS", "--deny warnings"))
        }))
    }))
}

fn docs(project: &Project) -> Result<()> {
    let mut doc = project.cargo("doc");
    doc.args(["--workspace", "--all-features", "--no-deps", "--keep-going"]);
    execute(doc.env("RUSTDOCFLAGS", "--deny warnings"))
}

/// Takes every result, so that one failure does not hide the next.
fn all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let errors: Vec<String> = errors.map(|error| format!("{error:#}")).collect();
    if !errors.is_empty() {
        bail!("{}", errors.join("\n"));
    }
    Ok(())
}

/// The sets of `features` worth compiling: none, each alone, the default libraries together, and
/// each default library with each feature that neither is nor needs one of the `libraries`, such as `alloc`.
/// Every subset would be thousands of builds, and the `clippy` step has them all together.
fn feature_sets(features: &Features, libraries: &Features) -> BTreeSet<BTreeSet<String>> {
    let usual = libraries.get("default").cloned().unwrap_or_default();
    let mut sets = vec![Vec::new(), usual.clone()];
    for (feature, implied) in features {
        sets.push(vec![feature.clone()]);
        if !implied
            .iter()
            .chain([feature])
            .any(|it| libraries.contains_key(it))
        {
            sets.extend(
                usual
                    .iter()
                    .map(|library| vec![feature.clone(), library.clone()]),
            );
        }
    }
    // With what they imply spelled out, sets that come to the same build are equal.
    let expand = |mut pending: Vec<String>| {
        let mut set = BTreeSet::new();
        while let Some(feature) = pending.pop() {
            match features.get(&feature) {
                Some(implied) if set.insert(feature) => pending.extend_from_slice(implied),
                _ => {}
            }
        }
        set.remove("default");
        set
    };
    sets.into_iter().map(expand).collect()
}

/// The manifests under `tests/` that are not members of the workspace.
fn outside_manifests(project: &Project) -> Result<Vec<PathBuf>> {
    let members = Workspace::load(project)?.manifests()?;
    let mut manifests = Vec::new();
    find_manifests(&project.root.join("tests"), &mut manifests)?;
    manifests.retain(|manifest| !members.contains(manifest));
    manifests.sort();
    Ok(manifests)
}

fn find_manifests(folder: &Path, manifests: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name() == "Cargo.toml" {
            manifests.push(entry.path().canonicalize()?);
        } else if entry.file_type()?.is_dir() && entry.file_name() != "target" {
            find_manifests(&entry.path(), manifests)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(features: &[(&str, &[&str])]) -> Features {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        features
            .iter()
            .map(|&(name, implied)| (name.to_owned(), owned(implied)))
            .collect()
    }

    #[test]
    fn feature_sets_pair_default_libraries_with_other_features_and_repeat_no_build() {
        let libraries = manifest(&[
            ("default", &["driver", "nvrtc"]),
            ("driver", &[]),
            ("nvrtc", &[]),
            ("blas", &["driver"]),
        ]);
        let features = manifest(&[
            ("default", &["std", "driver", "nvrtc"]),
            ("driver", &["cuda-sys/driver"]),
            ("nvrtc", &[]),
            ("blas", &["driver"]),
            ("std", &[]),
            ("files", &["std", "driver"]),
        ]);
        let sets = feature_sets(&features, &libraries).into_iter();
        let sets: Vec<String> = sets.map(|set| Vec::from_iter(set).join(" ")).collect();
        let expected = [
            "",
            "blas driver",
            "driver",
            "driver files std",
            "driver nvrtc",
            "driver nvrtc std",
            "driver std",
            "nvrtc",
            "nvrtc std",
            "std",
        ];
        assert_eq!(sets, expected);
    }
}

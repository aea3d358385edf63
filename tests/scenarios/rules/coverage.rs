//! A new public function of the owned layer cannot be left out of the sweeps.

use std::{collections::BTreeSet, fs, path::Path};

use cuda_tests::Scenario;

/// Library handles have a sweep of their own.
const EXEMPT_FILE: &str = "library_handle.rs";

const SWEPT: &[&str] = &[
    include_str!("../../src/owned/operations.rs"),
    include_str!("../../src/owned/reusing.rs"),
    include_str!("../../src/owned/serving.rs"),
    include_str!("../../src/owned/sharing.rs"),
    include_str!("../../src/owned/awaiting.rs"),
    include_str!("../../src/owned/kernels.rs"),
    include_str!("../../src/owned/footprint.rs"),
];

/// The text of every file under a folder of `cuda-safe/src`.
fn sources(folder: &Path) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../cuda-safe/src")
        .join(folder);
    match path.is_dir() {
        true => fs::read_dir(path)
            .unwrap()
            .map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        false if path.ends_with(EXEMPT_FILE) => String::new(),
        false => fs::read_to_string(path).unwrap(),
    }
}

/// The public functions of `source` that `callers` has no call of. It goes by names alone, so two types'
/// methods of one name count as one.
fn uncalled<'a>(source: &'a str, callers: &str) -> BTreeSet<&'a str> {
    let is_called = |name: &str| {
        let calls =
            [".", "::"].map(|before| ["(", "::<"].map(|after| format!("{before}{name}{after}")));
        calls
            .as_flattened()
            .iter()
            .any(|call| callers.contains(call))
    };
    let declarations = source.lines().filter(|it| it.trim().starts_with("pub "));
    let names = declarations.filter_map(|line| line.split_once("fn ")?.1.split(['(', '<']).next());
    names.filter(|name| !is_called(name)).collect()
}

/// The optional parts are swept, and so is all of the core that they call.
fn every_public_function_is_called_by_some_operation() {
    let [core, extras] = ["owned", "extras"].map(|folder| sources(folder.as_ref()));
    assert!(uncalled(&core, "").len() > 80 && uncalled(&extras, "").contains("resize"));
    let swept = SWEPT.concat();
    // Like a reset, that one needs the device to itself, so only the `sharing` scenarios call it.
    assert_eq!(Vec::from_iter(uncalled(&extras, &swept)), ["destroy_all"]);
    assert_eq!(uncalled(&core, &(swept + &extras)), BTreeSet::new());
}

pub fn scenarios() -> Vec<Scenario> {
    cuda_tests::scenarios![mock: every_public_function_is_called_by_some_operation].to_vec()
}

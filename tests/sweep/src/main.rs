//! Drives every wrapper through success, a recoverable error, a sticky one, an unknown code and a
//! missing symbol. It checks where each argument arrives, the outputs, and the reads of the latch.
//!
//! `cargo test -p cuda-sweep -- cuMem` runs the cases whose names contain `cuMem`.

#[macro_use]
mod case;
mod expected;
mod fake;
#[rustfmt::skip]
#[allow(deprecated, unused_imports, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated;
mod terms;
mod values;

use std::process::ExitCode;

fn cases() -> impl Iterator<Item = &'static case::Case> {
    generated::MODULES
        .iter()
        .flat_map(|(_, groups)| groups.iter().copied().flatten())
}

/// Whether `test` passes in a process of its own.
fn passes(test: &dyn Fn()) -> bool {
    // SAFETY: this program has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "{}", std::io::Error::last_os_error());
    if child == 0 {
        test();
        std::process::exit(0);
    }
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { libc::waitpid(child, &mut status, 0) == child && status == 0 }
}

fn main() -> ExitCode {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    let (mut passed, mut failed) = (0, 0);
    let mut run = |name: &str, test: &dyn Fn()| {
        if !name.contains(filter.as_deref().unwrap_or_default()) {
        } else if passes(test) {
            passed += 1;
        } else {
            println!("{name} failed");
            failed += 1;
        }
    };
    run(
        "every_code_has_its_class",
        &expected::every_code_has_its_class,
    );
    run(
        "every_entry_point_has_a_case",
        &expected::every_entry_point_has_a_case,
    );
    run(
        "every_wrapper_states_its_handles_terms",
        &terms::every_wrapper_states_its_handles_terms,
    );
    run(
        "waits_for_the_device_pass_the_gate",
        &terms::waits_for_the_device_pass_the_gate,
    );
    for case in cases() {
        run(&format!("{:?}", case.symbol), &|| case.run());
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0))
}

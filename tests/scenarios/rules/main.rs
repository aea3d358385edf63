//! The owned layer's five rules. Each has a sweep over all operations, and scenarios of its own.

mod callbacks;
mod coverage;
mod memory;
mod neighbours;
mod order;
mod waits;

use cuda_safe::Result;
use cuda_tests::owned::{
    Rig,
    awaiting::{Gate, Task, WAITS},
    operations::OPERATIONS,
};

/// One operation, ready to run.
type Run<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// Has `around` run each operation, futures included.
///
/// # Panics
/// If it fails.
fn sweep(rig: &Rig, around: impl Fn(Run) -> Result<()>) {
    let visit = |name: &str, run: Run| {
        // It is shown only if the scenario fails or hangs.
        eprintln!("{name}");
        around(run).unwrap_or_else(|error| panic!("{name}: {error}"));
    };
    for (name, operation) in OPERATIONS {
        visit(name, &|| operation(rig));
    }
    for (name, wait) in WAITS {
        visit(name, &|| wait(rig, &Task::default()));
    }
}

/// Loads the kernel of a [`Gate`], which would otherwise stall the device in the middle of a sweep.
fn load_gate(rig: &Rig) -> Result<()> {
    let stream = rig.stream()?;
    drop(Gate::on(&stream)?);
    stream.synchronize()
}

fn main() -> std::process::ExitCode {
    let scenarios = [
        coverage::scenarios(),
        order::scenarios(),
        waits::scenarios(),
        memory::scenarios(),
        neighbours::scenarios(),
        callbacks::scenarios(),
    ];
    cuda_tests::run(&scenarios.concat())
}

//! The owned layer as a demanding user meets it: busy, large, and beside other code.

mod crowds;
mod memory;
mod messages;
mod neighbours;
#[cfg(target_os = "linux")]
mod plugin;

use std::{thread, time::Duration};

use cuda_tests::Scenario;

/// Drops an obstacle after a while, on another thread.
fn release_after(milliseconds: u64, obstacle: impl Send + 'static) {
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(milliseconds));
        drop(obstacle);
    });
}

/// Has scenarios that measure or use up a real device's memory run one at a time.
fn measuring(scenarios: Vec<Scenario>) -> Vec<Scenario> {
    let alone = |it: Scenario| match cuda_tests::on_mock() {
        true => it,
        false => it.alone().unsanitized(),
    };
    scenarios.into_iter().map(alone).collect()
}

fn main() -> std::process::ExitCode {
    let scenarios = [
        crowds::scenarios(),
        memory::scenarios(),
        messages::scenarios(),
        neighbours::scenarios(),
        #[cfg(target_os = "linux")]
        plugin::scenarios(),
    ];
    cuda_tests::run(&scenarios.concat())
}

//! Times cuda-safe, its peers and the bare C calls side by side. `docs/performance.md` has the
//! results. The arguments name the suites to run, and without any it runs them all.

mod allocation;
mod batches;
mod compile;
mod copies;
mod futures;
mod gemm;
mod graphs;
mod kernels;
mod launches;
#[cfg(target_os = "linux")]
mod loading;
mod measure;
mod ranges;
mod rig;
mod startup;
mod threads;
mod traces;

use std::process::ExitCode;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

type Suite = (&'static str, fn() -> Outcome);

const SUITES: &[Suite] = &[
    // First, so that this process has no context to share the device with yet.
    ("startup", startup::run),
    ("kernels", kernels::run),
    #[cfg(target_os = "linux")]
    ("loading", loading::run),
    #[cfg(target_os = "linux")]
    ("cold", loading::run_cold),
    ("launches", launches::run),
    ("gemm", gemm::run),
    ("ranges", ranges::run),
    ("graphs", graphs::run),
    ("allocation", allocation::run),
    ("traces", traces::run),
    ("small", copies::run_small),
    ("batches", batches::run),
    ("large", copies::run_large),
    ("largest", copies::run_largest),
    ("threads", threads::run),
    ("futures", futures::run),
    ("compile", compile::run),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let known: Vec<&str> = SUITES.iter().map(|suite| suite.0).collect();
    if let Some(name) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!(
            "error: there is no {name:?}: choose from {}",
            known.join(", ")
        );
        return ExitCode::FAILURE;
    }
    println!("Medians, ± half the interquartile range. A ratio is that side's time over ours.");
    let mut status = ExitCode::SUCCESS;
    for (name, run) in SUITES {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n== {name}");
            if let Err(error) = run() {
                eprintln!("error: {name}: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

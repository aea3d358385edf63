//! The owned layer at work: memory, ordering, kernels and graphs.

mod allocator;
mod graphs;
mod images;
mod kernels;
mod memory;
mod ordering;
mod pools;
mod random;
mod releasing;
mod staging;
mod threads;

fn main() -> std::process::ExitCode {
    let scenarios = [
        graphs::scenarios(),
        images::scenarios(),
        kernels::scenarios(),
        memory::scenarios(),
        ordering::scenarios(),
        pools::scenarios(),
        random::scenarios(),
        releasing::scenarios(),
        threads::scenarios(),
        allocator::scenarios(),
        staging::scenarios(),
    ];
    cuda_tests::run(&scenarios.concat())
}

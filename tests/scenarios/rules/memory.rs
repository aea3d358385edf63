//! Bounded memory, as the driver and the system count it.

use std::{thread, time::Duration};

use cuda_mock::ResourceKind;
use cuda_safe::{
    Graph, HostBuffer, Result, Stream,
    owned::{Direct, Limits, Pool},
    sys::driver as sys,
};
use cuda_tests::{
    Scenario, eventually, on_mock,
    owned::{
        Busy, Outcome, Rig,
        footprint::{MIB, Meter, assert_helpers_end, helper_threads, live_bytes, unwritten},
        leaks,
        operations::OPERATIONS,
    },
    owned_scenarios,
};

use crate::{load_gate, sweep};

/// Runs everything once, since the driver keeps some memory after the first use of a feature.
fn warmed_meter(rig: &Rig) -> Result<Meter> {
    load_gate(rig)?;
    sweep(rig, |run| run());
    rig.settle();
    Meter::new(rig.device)
}

#[track_caller]
fn assert_holds_nothing(meter: &Meter) {
    assert_eq!(meter.held(), 0);
    if on_mock() {
        assert_eq!(leaks(), []);
    }
}

fn trim_gives_back_all_that_any_operation_leaves(rig: &Rig) -> Outcome {
    let meter = warmed_meter(rig)?;
    sweep(rig, |run| {
        run()?;
        // The watcher lets go of a wait just after it has answered.
        thread::sleep(Duration::from_millis(5));
        [rig.device, rig.other, rig.device]
            .into_iter()
            .try_for_each(|it| it.trim())?;
        eventually("nothing was left", || {
            meter.held() == 0 && (!on_mock() || leaks().is_empty())
        });
        Ok(())
    });
    Ok(())
}

fn without_limits_no_operation_keeps_anything_or_starts_a_thread(rig: &Rig) -> Outcome {
    let meter = warmed_meter(rig)?;
    [rig.device, rig.other]
        .into_iter()
        .try_for_each(|it| it.set_limits(Limits::NONE))?;
    assert_helpers_end();
    for (name, operation) in OPERATIONS {
        eprintln!("{name}");
        operation(rig)?;
        [rig.device, rig.other, rig.device]
            .into_iter()
            .try_for_each(|it| it.synchronize())?;
        assert_holds_nothing(&meter);
        assert_eq!(helper_threads(), 0);
    }
    let stream = rig.stream()?;
    drop(unwritten(&stream, 64 * MIB)?);
    assert_eq!(meter.held(), 0);
    let _exact = unwritten(&stream, 1001)?;
    assert!(!on_mock() || live_bytes(ResourceKind::PoolMemory) == 1001);
    Ok(())
}

fn an_idle_program_comes_back_under_its_limits_by_itself(rig: &Rig) -> Outcome {
    let meter = warmed_meter(rig)?;
    let streams = (0..16).map(|_| rig.stream()).collect::<Result<Vec<_>>>()?;
    let (limits, of_streams) = (rig.device.limits(), meter.held());
    sweep(rig, |run| run());
    let pair = |(index, stream)| {
        Ok((
            unwritten(stream, 20 * MIB + 4096 * (index % 7))?,
            stream.zeros::<u8>(256)?,
        ))
    };
    let pairs = streams
        .iter()
        .cycle()
        .take(160)
        .enumerate()
        .map(pair)
        .collect::<Result<Vec<_>>>()?;
    // SAFETY: it is never read.
    drop(unsafe { HostBuffer::<u8>::pinned_uninitialized(rig.device, 300 * MIB) }?);
    // The small buffers stay, and must not keep the large ones' pages.
    let _small = Vec::from_iter(pairs.into_iter().map(|pair| pair.1));
    assert!(meter.held() > 3000 * MIB);
    eventually("it came back under the limits", || {
        meter.held() <= limits.device_bytes + of_streams + 2 * MIB
            && (!on_mock() || live_bytes(ResourceKind::PinnedMemory) <= limits.pinned_bytes)
    });
    assert_helpers_end();
    Ok(())
}

/// Only the limits that forbid threads leave the housekeeping to the waits, as a build without `std` does.
fn without_a_helper_the_next_wait_gives_back_a_graphs_memory(rig: &Rig) -> Outcome {
    rig.device.set_limits(Limits::NONE)?;
    let (meter, stream) = (warmed_meter(rig)?, rig.stream()?);
    drop(Graph::capture(rig.device, |stream| {
        stream.zeros::<u8>(512 * MIB).map(drop)
    })?);
    rig.device.synchronize()?;
    stream.synchronize()?;
    assert!(meter.held() <= 2 * MIB, "{}", meter.held());
    Ok(())
}

fn trim_gives_back_a_buffer_that_was_just_dropped(rig: &Rig) -> Outcome {
    let (meter, stream) = (warmed_meter(rig)?, rig.stream()?);
    let (mut buffer, busy) = (unwritten(&stream, 4 << 30)?, Busy::on(&stream)?);
    stream.fill(buffer.slice_mut(..4)?, 1)?;
    drop(buffer);
    release_soon(busy);
    rig.device.trim()?;
    assert!(meter.held() <= 2 * MIB, "{}", meter.held());
    Ok(())
}

fn release_soon(busy: Busy) {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(50));
        drop(busy);
    });
}

fn an_allocation_waits_for_pending_frees_before_it_fails(rig: &Rig) -> Outcome {
    let (home, other, third) = (rig.stream()?, rig.stream()?, rig.stream()?);
    let (most, pool) = (
        rig.device.memory_info()?.free / 8 * 5,
        Pool::new(rig.device, 0)?,
    );
    // SAFETY: none of them is read.
    let allocate = |kind, stream: &Stream| unsafe {
        match kind {
            0 => stream.uninitialized::<u8>(most),
            1 => stream.uninitialized_in(most, Direct),
            _ => stream.uninitialized_in(most, pool.clone()),
        }
    };
    for (old, new, user) in [
        (0, 0, &home),
        (0, 0, &other),
        (0, 1, &home),
        (1, 0, &other),
        (0, 2, &other),
        (2, 0, &home),
        (2, 1, &other),
    ] {
        eprintln!("{old}, then {new}");
        let (mut buffer, busy) = (allocate(old, &home)?, Busy::on(user)?);
        user.fill(buffer.slice_mut(..1)?, 1)?;
        drop(buffer);
        release_soon(busy);
        allocate(new, &third)?;
    }
    Ok(())
}

fn a_transformers_trace_reserves_little_more_than_its_peak(rig: &Rig) -> Outcome {
    let (meter, stream) = (warmed_meter(rig)?, rig.stream()?);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut peak, mut most_held) = (0, 0);
    for _ in 0..150 {
        let row = random.usize(1..=4096) * 4096 * 2;
        let mut state = unwritten(&stream, row)?;
        for _ in 0..2 {
            for widths in [[1, 3, 1], [1, 4, 4]] {
                let temporaries = widths.map(|width| unwritten(&stream, width * row));
                let mut next = unwritten(&stream, row)?;
                stream.fill(next.slice_mut(..1)?, 1)?;
                peak = peak.max((2 + widths.iter().sum::<usize>()) * row);
                drop((std::mem::replace(&mut state, next), temporaries));
            }
        }
        most_held = most_held.max(meter.held());
        stream.synchronize()?;
    }
    println!("{:.3} times the live peak", most_held as f64 / peak as f64);
    assert!(most_held <= peak + peak / 4);
    Ok(())
}

fn a_graph_takes_no_more_than_its_eager_pass_and_gives_that_back(rig: &Rig) -> Outcome {
    let (meter, stream) = (warmed_meter(rig)?, rig.stream()?);
    let bytes = if on_mock() { 16 * MIB } else { 256 * MIB };
    let mut state = stream.zeros::<u8>(bytes)?;
    stream.fill(&mut state, 7)?;
    let mut layer = |stream: &Stream| stream.copy(&stream.upload(&state)?, &mut state);
    let graph = Graph::capture(rig.device, |stream| (0..12).try_for_each(|_| layer(stream)))?;
    graph.launch(&stream)?;
    assert_eq!(stream.download(state.slice(bytes - 1..)?)?, [7]);
    assert!(meter.held() <= 2 * bytes + 8 * MIB, "{}", meter.held());
    drop((graph, state));
    rig.device.trim()?;
    assert!(meter.held() <= 4 * MIB, "{}", meter.held());
    Ok(())
}

#[cfg(target_os = "linux")]
fn streams_keep_no_host_memory_for_their_uploads(rig: &Rig) -> Outcome {
    let resident = || {
        // SAFETY: it only gives free pages back.
        unsafe { libc::malloc_trim(0) };
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
    };
    let streams = (0..200).map(|_| rig.stream()).collect::<Result<Vec<_>>>()?;
    let (bytes, mut buffer) = (vec![1_u8; 30_000], streams[0].zeros(30_000)?);
    let before = resident();
    for stream in &streams {
        (0..20).try_for_each(|_| stream.copy(&bytes, &mut buffer))?;
    }
    rig.device.synchronize()?;
    rig.device.set_limits(Limits::NONE)?;
    // The mock remembers calls and freed memory, so only its own count tells there.
    match on_mock() {
        true => assert_eq!(live_bytes(ResourceKind::PinnedMemory), 0),
        false => assert!(resident() < before + 32 * MIB),
    }
    Ok(())
}

fn allocations_work_in_a_limited_address_space(rig: &Rig) -> Outcome {
    if on_mock() {
        cuda_mock::set_address_space(3 << 30);
    } else {
        #[cfg(unix)]
        // SAFETY: it reads one live record, and limits only this process.
        unsafe {
            let limit = libc::rlimit {
                rlim_cur: 100 << 30,
                rlim_max: 100 << 30,
            };
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
        }
    }
    let stream = rig.stream()?;
    let _buffers = [unwritten(&stream, 16)?, unwritten(&stream, 1 << 30)?];
    rig.device.set_limits(Limits::NONE)?;
    assert_eq!(stream.download(&stream.zeros::<u8>(16)?)?, [0; 16]);
    Ok(())
}

fn every_device_gives_back_pinned_memory_before_it_runs_out(rig: &Rig) -> Outcome {
    drop(HostBuffer::<u8>::pinned(rig.other, 4 * MIB)?);
    let _failures = [1, 2]
        .map(|nth| cuda_mock::fail_nth("cuMemHostAlloc", nth, sys::CUDA_ERROR_OUT_OF_MEMORY.0));
    let _buffer = HostBuffer::<u8>::pinned(rig.device, 2 * MIB)?;
    assert_eq!(live_bytes(ResourceKind::PinnedMemory), 2 * MIB);
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    // These read how much of the device's memory is free.
    let measuring = owned_scenarios![
        anywhere checked:
            trim_gives_back_all_that_any_operation_leaves,
            without_limits_no_operation_keeps_anything_or_starts_a_thread,
            an_idle_program_comes_back_under_its_limits_by_itself,
            without_a_helper_the_next_wait_gives_back_a_graphs_memory,
            trim_gives_back_a_buffer_that_was_just_dropped,
            an_allocation_waits_for_pending_frees_before_it_fails,
            a_transformers_trace_reserves_little_more_than_its_peak,
            a_graph_takes_no_more_than_its_eager_pass_and_gives_that_back;
    ];
    let alone = |it: Scenario| if on_mock() { it } else { it.alone() };
    let scenarios = [
        measuring.into_iter().map(alone).collect(),
        owned_scenarios![
            anywhere checked: allocations_work_in_a_limited_address_space;
            mock checked: every_device_gives_back_pinned_memory_before_it_runs_out;
        ],
        #[cfg(target_os = "linux")]
        owned_scenarios![anywhere checked: streams_keep_no_host_memory_for_their_uploads],
    ];
    cuda_tests::owned::unsanitized(scenarios.concat())
}

//! The allocator: reusing memory changes nothing but speed, and no two buffers ever share it.

use std::thread;

use cuda_safe::{
    DefaultStream, DeviceBuffer, Graph, HostBuffer, Result, Stream, driver, runtime,
    sys::driver as sys,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig, assert_invalid,
        footprint::{MIB, unwritten},
        reports,
    },
    owned_scenarios,
};

fn a_reused_block_costs_one_question_and_shows_no_old_bytes(rig: &Rig) -> Outcome {
    let default = |which| Stream::default_of(rig.device, which);
    for stream in [
        rig.stream()?,
        default(DefaultStream::Legacy)?,
        default(DefaultStream::PerThread)?,
    ] {
        let address = stream.upload(&[7_u32; 64])?.as_ptr();
        let buffer = stream.zeros::<u32>(64)?;
        assert_eq!(buffer.as_ptr(), address);
        assert_eq!(stream.download(&buffer)?, [0; 64]);
    }
    let stream = rig.stream()?;
    for bytes in [1, 4096, 20 * MIB + 3, 1 << 30]
        .into_iter()
        .filter(|_| on_mock())
    {
        unwritten(&stream, bytes)?;
        let (result, calls) = cuda_mock::record(|| unwritten(&stream, bytes).map(drop));
        assert_eq!((result, calls), (Ok(()), vec!["cuStreamIsCapturing"]));
    }
    Ok(())
}

fn a_block_is_reused_only_after_its_last_user_on_any_stream(rig: &Rig) -> Outcome {
    let (home, other) = (rig.stream()?, rig.stream()?);
    let mut copy = home.zeros::<u32>(4)?;
    for (reader, allocator, writer) in [
        (&home, &home, &other),
        (&other, &home, &home),
        (&home, &other, &other),
    ] {
        let old = home.upload(&[1_u32; 4])?;
        let busy = Busy::on(reader)?;
        reader.copy(&old, &mut copy)?;
        drop(old);
        // SAFETY: it is filled at once.
        let mut new = unsafe { allocator.uninitialized::<u32>(4) }?;
        writer.fill(&mut new, 2)?;
        writer.is_done()?;
        drop(busy);
        assert_eq!(writer.download(&new)?, [2; 4]);
        assert_eq!(home.download(&copy)?, [1; 4]);
    }
    Ok(())
}

fn another_stream_gets_a_block_once_its_work_has_finished(rig: &Rig) -> Outcome {
    let (first, second) = (rig.stream()?, rig.stream()?);
    for is_exposed in [false, true] {
        let buffer = first.zeros::<u8>(32 * MIB)?;
        let address = buffer.as_ptr();
        first.download(buffer.slice(..1)?)?;
        drop(buffer);
        // Other code may have queued work that uses the buffer, which only a later wait covers.
        if is_exposed {
            first.synchronize()?;
        }
        assert_eq!(unwritten(&second, 32 * MIB)?.as_ptr(), address);
        first.as_raw();
    }
    Ok(())
}

/// Each buffer is marked at both ends when it is made, and checked when it is dropped.
fn seeded_traces_never_give_two_buffers_the_same_memory(rig: &Rig) -> Outcome {
    let streams = [rig.stream()?, rig.stream()?, rig.stream()?];
    let ends = |length: usize| [0..1, length - 1..length];
    for seed in 0..6 {
        let (mut random, mut live) = (
            fastrand::Rng::with_seed(seed),
            Vec::<(DeviceBuffer<u32>, u32)>::new(),
        );
        for step in 0..600 {
            let stream = &streams[random.usize(..=seed as usize % 3)];
            if random.usize(..40) < live.len() {
                let (buffer, mark) = live.swap_remove(random.usize(..live.len()));
                for end in ends(buffer.len()).into_iter().filter(|_| random.bool()) {
                    assert_eq!(stream.download(buffer.slice(end)?)?, [mark], "seed {seed}");
                }
                continue;
            }
            let length = 1 + (random.usize(..16 * MIB) >> random.u8(..24));
            // SAFETY: only the two elements that are written here are ever read.
            let mut buffer = unsafe { stream.uninitialized::<u32>(length) }?;
            let range =
                |it: &DeviceBuffer<u32>| it.as_ptr().addr()..it.as_ptr().addr() + 4 * it.len();
            let new = range(&buffer);
            assert!(
                live.iter()
                    .map(|it| range(&it.0))
                    .all(|old| old.end <= new.start || new.end <= old.start)
            );
            assert_eq!(new.start % 256, 0);
            ends(length)
                .into_iter()
                .try_for_each(|end| stream.fill(buffer.slice_mut(end)?, step))?;
            live.push((buffer, step));
            if random.u8(..100) == 0 {
                rig.device.trim()?;
            }
        }
    }
    Ok(())
}

fn the_same_holds_on_a_device_without_mappings(rig: &Rig) -> Outcome {
    cuda_mock::set_attribute(
        0,
        sys::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        0,
    );
    seeded_traces_never_give_two_buffers_the_same_memory(rig)?;
    assert!(cuda_mock::call_count("cuMemAlloc") > 0 && cuda_mock::call_count("cuMemMap") == 0);
    Ok(())
}

fn a_graph_keeps_its_blocks_from_reuse(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let mut scratch = stream.zeros::<u32>(4)?;
    let graph = Graph::capture(rig.device, |stream| {
        stream.fill(&mut stream.zeros::<u32>(4)?, 7)?;
        stream.fill(&mut scratch, 7)
    })?;
    drop(scratch);
    rig.settle();
    let buffers = [(); 4].map(|()| stream.zeros::<u32>(4));
    graph.launch(&stream)?;
    for buffer in buffers {
        assert_eq!(stream.download(&buffer?)?, [0; 4]);
    }
    Ok(())
}

fn into_raw_gives_memory_that_the_documented_call_frees(rig: &Rig) -> Outcome {
    let (stream, _current) = (rig.stream()?, rig.device.make_current()?);
    let (mut device, mut host) = (
        stream.upload(&[1_u32, 2])?,
        HostBuffer::pinned_from(rig.device, &[3_u32, 4])?,
    );
    let graph = Graph::capture(rig.device, |stream| {
        stream.fill(&mut device, 5).and(stream.fill(&mut host, 6))
    })?;
    let (device, host) = (device.into_raw().unwrap_err(), host.into_raw().unwrap_err());
    assert_invalid(Err::<(), _>(device.error), "drop the graph");
    drop(graph);
    let (device, host) = (device.value.into_raw()?, host.value.into_raw()?);
    // SAFETY: both hold two elements, and are ours until they are freed.
    unsafe {
        assert_eq!(
            stream.download(&DeviceBuffer::borrow_raw(device, 2, &stream)?)?,
            [1, 2]
        );
        assert_eq!(*host.cast::<[u32; 2]>(), [3, 4]);
        driver::mem_free_async(device as u64, stream.as_raw())?;
        driver::mem_free_host(host.cast())?;
    }
    Ok(())
}

fn reused_pinned_memory_shows_no_old_bytes_and_waits_for_its_work(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let pinned = |length| HostBuffer::<u8>::pinned(rig.device, length);
    let (mut copy, old) = (
        stream.zeros(2 * MIB)?,
        HostBuffer::pinned_from(rig.device, &vec![7_u8; 2 * MIB])?,
    );
    let (pointer, busy) = (old.as_host_ptr(), Busy::on(&stream)?);
    stream.copy(&old, &mut copy)?;
    drop(old);
    let meanwhile = pinned(2 * MIB)?;
    assert_ne!(meanwhile.as_host_ptr(), pointer);
    drop(busy);
    assert!(stream.download(&copy)? == vec![7; 2 * MIB]);
    let new = pinned(2 * MIB)?;
    assert!(new.as_host_ptr() == pointer && *new.read()? == vec![0; 2 * MIB]);
    Ok(())
}

fn threads_may_share_a_stream_while_it_is_trimmed(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let work = |value: u32| -> Result<()> {
        (0..100).try_for_each(|round| {
            let buffer = stream.upload(&[value; 1000])?;
            if round % 16 == value {
                rig.device.trim()?;
            }
            assert_eq!(stream.download(&buffer)?, [value; 1000]);
            Ok(())
        })
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|value| scope.spawn(move || work(value)));
        (threads.into_iter()).try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(())
}

/// The program drops everything, but the library still has blocks, events and frees to come.
fn nothing_from_before_a_reset_is_used_after_it(rig: &Rig) -> Outcome {
    for _ in 0..2 {
        // A green context rules out a reset.
        let operations = cuda_tests::owned::operations::OPERATIONS.iter();
        for (name, operation) in operations.filter(|it| !it.0.ends_with("run_on_a_share")) {
            operation(rig).map_err(|error| format!("{name}: {error}"))?;
        }
        // A reset must not overlap with a helper's call, which only an idle program can promise.
        cuda_tests::owned::footprint::assert_helpers_end();
        let stream = rig.stream()?;
        let kernels = Kernels::load(rig.device)?;
        kernels.increment(
            &stream,
            &mut stream.upload(&HostBuffer::pinned(rig.device, 4)?)?,
        )?;
        drop((kernels, stream));
        runtime::set_device(0)?;
        // SAFETY: the program uses nothing from before.
        unsafe { runtime::device_reset() }?;
        runtime::set_device(0)?;
    }
    let stream = rig.stream()?;
    assert!(
        stream.download(&stream.upload(&HostBuffer::<u8>::pinned(rig.device, MIB)?)?)?
            == vec![0; MIB]
    );
    rig.settle();
    assert_eq!(reports::take(), []);
    assert!(
        !on_mock() || cuda_mock::violations().is_empty(),
        "{:?}",
        cuda_mock::violations()
    );
    Ok(())
}

fn kept_memory_does_not_hide_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, victim) = (rig.stream()?, rig.stream()?);
    drop((
        unwritten(&stream, 16)?,
        HostBuffer::<u8>::pinned(rig.device, 64)?,
    ));
    Kernels::load(rig.device)?.run(&victim, "die")?;
    let errors = [
        victim.synchronize().err(),
        unwritten(&stream, 16).err(),
        HostBuffer::<u8>::pinned(rig.device, 64).err(),
        stream.synchronize().err(),
    ];
    let is_sticky = |error: &Option<cuda_safe::Error>| error.is_some_and(|it| it.is_sticky());
    assert!(errors.iter().all(is_sticky), "{errors:?}");
    drop(stream);
    assert!(reports::take().iter().all(|error| error.is_sticky()));
    Ok(())
}

#[cfg(unix)]
fn a_forked_child_neither_takes_nor_frees_kept_memory(rig: &Rig) -> Outcome {
    use cuda_safe::Kind::Forked;
    use cuda_tests::owned::{assert_fails, in_child};

    let stream = rig.stream()?;
    let (address, mut stream) = (unwritten(&stream, 16)?.as_ptr(), Some(stream));
    drop(HostBuffer::<u8>::pinned(rig.device, 64)?);
    assert!(in_child(|| {
        let stream = stream.take().expect("it was just made");
        assert_fails(unwritten(&stream, 16), Forked, "forked");
        assert_fails(HostBuffer::<u8>::pinned(rig.device, 64), Forked, "forked");
        assert_fails(rig.device.trim(), Forked, "forked");
        drop(stream);
        reports::take().is_empty()
    }));
    let stream = stream.expect("only the child took it");
    assert_eq!(unwritten(&stream, 16)?.as_ptr(), address);
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = owned_scenarios![
        anywhere checked:
            a_reused_block_costs_one_question_and_shows_no_old_bytes,
            a_block_is_reused_only_after_its_last_user_on_any_stream,
            another_stream_gets_a_block_once_its_work_has_finished,
            seeded_traces_never_give_two_buffers_the_same_memory,
            a_graph_keeps_its_blocks_from_reuse,
            into_raw_gives_memory_that_the_documented_call_frees,
            reused_pinned_memory_shows_no_old_bytes_and_waits_for_its_work,
            threads_may_share_a_stream_while_it_is_trimmed;
        mock checked:
            the_same_holds_on_a_device_without_mappings;
    ];
    let drastic = owned_scenarios![
        anywhere unchecked: kept_memory_does_not_hide_a_dead_device, nothing_from_before_a_reset_is_used_after_it
    ];
    scenarios.extend(drastic.into_iter().map(Scenario::unsanitized));
    #[cfg(unix)]
    scenarios.extend(owned_scenarios![
        anywhere checked: a_forked_child_neither_takes_nor_frees_kept_memory
    ]);
    scenarios
}

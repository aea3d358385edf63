//! Memory that is kept for reuse: it is bounded, is given back, and changes nothing but speed.

use std::thread;

use cuda_mock::ResourceKind;
use cuda_safe::{
    DefaultStream, DeviceBuffer, Graph, HostBuffer, Result, Stream, driver,
    owned::{Direct, Limits},
    sys::driver as sys,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{Busy, Kernels, Outcome, Rig, fast_paths::shelve, reports},
    owned_scenarios,
};

const MIB: usize = 1 << 20;

fn unwritten(stream: &Stream, bytes: usize) -> Result<DeviceBuffer<u8>> {
    // SAFETY: no scenario reads these.
    unsafe { stream.uninitialized(bytes) }
}

pub fn live_bytes(kind: ResourceKind) -> usize {
    let live = cuda_mock::live_resources().into_iter();
    live.filter(|it| it.kind == kind).map(|it| it.bytes).sum()
}

/// Streams that have each dropped more than they may keep.
fn fill_shelves(rig: &Rig, count: usize) -> Result<Vec<Stream>> {
    let fill = |_| {
        let stream = rig.stream()?;
        let buffers = (0..40).map(|_| unwritten(&stream, MIB));
        drop(buffers.collect::<Result<Vec<_>>>()?);
        stream.synchronize().map(|()| stream)
    };
    (0..count).map(fill).collect()
}

/// How much more device memory is in use after `work`, while its result lives.
fn growth<T>(rig: &Rig, work: impl FnOnce() -> Result<T>) -> Result<usize> {
    let before = rig.device.memory_info()?.free;
    let _result = work()?;
    rig.device.synchronize()?;
    Ok(before.saturating_sub(rig.device.memory_info()?.free))
}

fn is_pinned(rig: &Rig, pointer: *mut u8) -> bool {
    let _current = rig.device.make_current().expect("the device is alive");
    driver::mem_host_get_device_pointer(pointer.cast()).is_ok()
}

fn a_reused_block_costs_one_question_and_shows_no_old_bytes(rig: &Rig) -> Outcome {
    let default = |which| Stream::default_of(rig.device, which);
    let (legacy, per_thread) = (DefaultStream::Legacy, DefaultStream::PerThread);
    for stream in [rig.stream()?, default(legacy)?, default(per_thread)?] {
        let address = shelve(&stream, 64)?;
        stream.fill(&mut stream.zeros::<u32>(64)?, 7)?;
        let buffer = stream.zeros::<u32>(64)?;
        assert_eq!(buffer.as_ptr(), address);
        assert_eq!(stream.download(&buffer)?, [0; 64]);
    }
    if on_mock() {
        let stream = rig.stream()?;
        shelve(&stream, 64)?;
        let (result, calls) = cuda_mock::record(|| unwritten(&stream, 256).map(drop));
        assert_eq!((result, calls), (Ok(()), vec!["cuStreamIsCapturing"]));
    }
    Ok(())
}

fn a_reused_block_waits_for_its_last_user_on_any_stream(rig: &Rig) -> Outcome {
    let (home, other) = (rig.stream()?, rig.stream()?);
    let mut copy = home.zeros::<u32>(4)?;
    for (reader, writer) in [(&home, &other), (&other, &home)] {
        shelve(&home, 4)?;
        let old = home.upload(&[1_u32; 4])?;
        let busy = Busy::on(reader)?;
        reader.copy(&old, &mut copy)?;
        drop(old);
        // SAFETY: it is filled at once.
        let mut new = unsafe { home.uninitialized::<u32>(4) }?;
        writer.fill(&mut new, 2)?;
        assert!(!writer.is_done()?);
        drop(busy);
        assert_eq!(writer.download(&new)?, [2; 4]);
        assert_eq!(home.download(&copy)?, [1; 4]);
    }
    Ok(())
}

fn a_graph_keeps_its_blocks_from_reuse(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    shelve(&stream, 4)?;
    let mut scratch = stream.zeros::<u32>(4)?;
    let graph = Graph::capture(rig.device, |stream| stream.fill(&mut scratch, 7))?;
    drop(scratch);
    let buffer = stream.zeros::<u32>(4)?;
    graph.launch(&stream)?;
    assert_eq!(stream.download(&buffer)?, [0; 4]);
    Ok(())
}

fn a_capture_by_other_code_neither_takes_nor_leaves_a_block(rig: &Rig) -> Outcome {
    let (stream, _current) = (rig.stream()?, rig.device.make_current()?);
    let (address, raw) = (shelve(&stream, 4)?, stream.as_raw());
    // SAFETY: the capture is ended, and its graph has run before the buffer is dropped.
    let captured = unsafe {
        driver::stream_begin_capture(raw, sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let captured = stream.zeros::<u32>(4)?;
        let template = driver::stream_end_capture(raw)?;
        let graph = driver::graph_instantiate_with_flags(template, Default::default())?;
        driver::graph_launch(graph, raw)?;
        stream.synchronize()?;
        driver::graph_exec_destroy(graph)?;
        driver::graph_destroy(template)?;
        captured
    };
    assert_ne!(captured.as_ptr(), address);
    drop(captured);
    assert_eq!(stream.zeros::<u32>(4)?.as_ptr(), address);
    Ok(())
}

fn giving_blocks_back_leaves_a_capture_intact(rig: &Rig) -> Outcome {
    let (captured, dropped) = (rig.stream()?, rig.stream()?);
    shelve(&captured, 4)?;
    shelve(&dropped, 4)?;
    drop(HostBuffer::<u8>::pinned(rig.device, 64)?);
    let (raw, _current) = (captured.as_raw(), rig.device.make_current()?);
    // SAFETY: the capture is ended, and its graph is never launched.
    unsafe {
        driver::stream_begin_capture(raw, sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        drop(dropped);
        rig.device.trim()?;
        driver::graph_destroy(driver::stream_end_capture(raw)?)?;
    }
    Ok(())
}

fn a_shelf_of_stale_blocks_makes_way_for_new_sizes(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let is_reused = |bytes| {
        let (result, calls) = cuda_mock::record(|| unwritten(&stream, bytes).map(drop));
        result.is_ok() && calls.len() == 1
    };
    for bytes in (1..50)
        .chain([16 * MIB, 15 * MIB, 14 * MIB])
        .chain(MIB - 50..MIB)
    {
        assert!(
            !is_reused(bytes) && (is_reused(bytes) || bytes < 5),
            "{bytes}"
        );
    }
    assert!((0..32).any(|_| is_reused(16 * MIB)));
    Ok(())
}

fn dropping_a_stream_frees_its_blocks_after_their_work_and_does_not_wait(rig: &Rig) -> Outcome {
    let (stream, idle, observer) = (rig.stream()?, rig.stream()?, rig.stream()?);
    shelve(&stream, 4)?;
    shelve(&idle, 4)?;
    idle.synchronize()?;
    let (mut copy, source) = (observer.zeros::<u32>(4)?, stream.upload(&[7_u32; 4])?);
    let busy = Busy::on(&stream)?;
    stream.copy(&source, &mut copy)?;
    observer.wait_for(&stream)?;
    drop((source, stream, idle));
    // compute-sanitizer makes `cuStreamDestroy` itself wait.
    assert!(cuda_tests::is_wrapped() || !observer.is_done()?);
    drop(busy);
    assert_eq!(observer.download(&copy)?, [7; 4]);
    if on_mock() {
        assert_eq!(live_bytes(ResourceKind::PoolMemory), 16);
    }
    Ok(())
}

fn kept_device_memory_is_bounded_and_can_be_trimmed(rig: &Rig) -> Outcome {
    let limit = rig.device.limits().device_bytes;
    let streams = std::cell::OnceCell::new();
    let kept = growth(rig, || {
        let streams = streams.get_or_init(|| fill_shelves(rig, 24));
        streams.as_ref().map_err(|error| *error)?;
        unwritten(&rig.stream()?, 1 << 30).map(drop)
    })?;
    // On a GPU the streams take some memory themselves.
    assert!((limit / 4..=limit + 64 * MIB).contains(&kept), "{kept}");
    let before = rig.device.memory_info()?.free;
    rig.device.trim()?;
    assert!(rig.device.memory_info()?.free >= before + limit / 4);
    if on_mock() {
        assert_eq!((kept, live_bytes(ResourceKind::PoolMemory)), (limit / 4, 0));
    }
    Ok(())
}

fn the_pool_keeps_its_share_however_much_is_in_use(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let _in_use = unwritten(&stream, 1 << 30)?;
    let kept = growth(rig, || unwritten(&stream, 64 * MIB).map(drop))?;
    assert!(kept >= 64 * MIB, "{kept}");
    let more = growth(rig, || unwritten(&stream, 1 << 30).map(drop))?;
    assert!(kept + more <= rig.device.limits().device_bytes, "{more}");
    Ok(())
}

fn kept_device_memory_is_given_back_before_memory_runs_out(rig: &Rig) -> Outcome {
    let streams = fill_shelves(rig, 8)?;
    let bytes = rig.device.memory_info()?.free + 16 * MIB;
    // SAFETY: it is never read.
    unsafe { streams[0].uninitialized_in::<u8>(bytes, Direct) }?;
    Ok(())
}

fn reuse_can_be_turned_off(rig: &Rig) -> Outcome {
    let streams = fill_shelves(rig, 1)?;
    rig.device.set_limits(Limits::NONE)?;
    assert_eq!(rig.device.limits(), Limits::NONE);
    let work = || (0..16).try_for_each(|_| unwritten(&streams[0], MIB).map(drop));
    assert_eq!(growth(rig, work)?, 0);
    let pointer = HostBuffer::pinned(rig.device, 64)?.as_host_ptr();
    assert!(!is_pinned(rig, pointer));
    Ok(())
}

fn reused_pinned_memory_shows_no_old_bytes_and_waits_for_its_work(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let pinned = |length| HostBuffer::<u8>::pinned(rig.device, length);
    let (mut copy, spare) = (stream.zeros(9000)?, pinned(9000)?);
    let old = HostBuffer::pinned_from(rig.device, &[7_u8; 9000])?;
    let pointer = old.as_host_ptr();
    drop(spare);
    let busy = Busy::on(&stream)?;
    stream.copy(&old, &mut copy)?;
    drop(old);
    let meanwhile = pinned(9000)?;
    assert_ne!(meanwhile.as_host_ptr(), pointer);
    drop(busy);
    assert_eq!(stream.download(&copy)?, [7; 9000]);

    let new = pinned(8001)?;
    assert_eq!(new.as_host_ptr(), pointer);
    assert_eq!(*new.read()?, [0; 8001]);
    Ok(())
}

fn kept_pinned_memory_is_bounded_and_can_be_trimmed(rig: &Rig) -> Outcome {
    rig.device.set_limits(Limits {
        pinned_bytes: 2 * MIB,
        ..Limits::default()
    })?;
    let buffers = [1, 1, 1, 3].map(|size| HostBuffer::<u8>::pinned(rig.device, size * MIB));
    let buffers = buffers.into_iter().collect::<Result<Vec<_>>>()?;
    let pointers = [0, 1, 2, 3].map(|index| buffers[index].as_host_ptr());
    drop(buffers);
    let kept = || pointers.map(|pointer| is_pinned(rig, pointer));
    assert_eq!(kept(), [false, true, true, false]);
    rig.device.trim()?;
    assert_eq!(kept(), [false; 4]);
    Ok(())
}

fn every_device_gives_back_pinned_memory_before_it_runs_out(rig: &Rig) -> Outcome {
    for device in [rig.device, rig.other] {
        drop(HostBuffer::<u8>::pinned(device, MIB)?);
    }
    let _failure = cuda_mock::fail_nth("cuMemHostAlloc", 1, sys::CUDA_ERROR_OUT_OF_MEMORY.0);
    let _buffer = HostBuffer::<u8>::pinned(rig.device, 64)?;
    assert_eq!(live_bytes(ResourceKind::PinnedMemory), 64);
    Ok(())
}

fn threads_may_share_a_shelf_while_it_is_trimmed(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let work = |value: u32| -> Result<()> {
        (0..100).try_for_each(|round| {
            let buffer = stream.upload(&[value; 4])?;
            if round % 16 == value {
                rig.device.trim()?;
            }
            assert_eq!(stream.download(&buffer)?, [value; 4]);
            Ok(())
        })
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|value| scope.spawn(move || work(value)));
        (threads.into_iter()).try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(())
}

fn kept_memory_does_not_hide_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, victim) = (rig.stream()?, rig.stream()?);
    shelve(&stream, 4)?;
    drop(HostBuffer::<u8>::pinned(rig.device, 64)?);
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

    let mut stream = Some(rig.stream()?);
    let address = shelve(stream.as_ref().expect("it was just made"), 4)?;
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
    assert_eq!(stream.zeros::<u32>(4)?.as_ptr(), address);
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = owned_scenarios![
        anywhere checked:
            a_reused_block_costs_one_question_and_shows_no_old_bytes,
            a_reused_block_waits_for_its_last_user_on_any_stream,
            a_graph_keeps_its_blocks_from_reuse,
            a_capture_by_other_code_neither_takes_nor_leaves_a_block,
            giving_blocks_back_leaves_a_capture_intact,
            dropping_a_stream_frees_its_blocks_after_their_work_and_does_not_wait,
            reused_pinned_memory_shows_no_old_bytes_and_waits_for_its_work,
            kept_pinned_memory_is_bounded_and_can_be_trimmed,
            threads_may_share_a_shelf_while_it_is_trimmed;
        mock checked:
            a_shelf_of_stale_blocks_makes_way_for_new_sizes,
            every_device_gives_back_pinned_memory_before_it_runs_out;
    ];
    // These read how much of the device's memory is free.
    let measuring = owned_scenarios![
        anywhere checked:
            kept_device_memory_is_bounded_and_can_be_trimmed,
            kept_device_memory_is_given_back_before_memory_runs_out,
            reuse_can_be_turned_off;
        gpu checked:
            the_pool_keeps_its_share_however_much_is_in_use;
    ];
    scenarios.extend(measuring.into_iter().map(|it| it.alone().unsanitized()));
    let fatal = owned_scenarios![anywhere unchecked: kept_memory_does_not_hide_a_dead_device];
    scenarios.extend(fatal.into_iter().map(Scenario::unsanitized));
    #[cfg(unix)]
    scenarios.extend(owned_scenarios![
        anywhere checked: a_forked_child_neither_takes_nor_frees_kept_memory
    ]);
    scenarios
}

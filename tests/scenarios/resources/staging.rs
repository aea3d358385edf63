//! Copies of slices that go through memory of ours: small uploads, and large copies on threads.

use std::{thread, time::Duration};

use cuda_safe::{
    DefaultStream, HostBuffer, Kind, Result, Stream, driver, owned::Limits, sys::driver as sys,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig, assert_fails,
        fast_paths::{STAGED_BYTES, stage_copies},
    },
    owned_scenarios,
};

/// Bytes whose period divides no chunk's size.
pub fn pattern(seed: u64, bytes: usize) -> Vec<u8> {
    let mut period = vec![0; 65_521];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut data = period.repeat(bytes.div_ceil(period.len()));
    data.truncate(bytes);
    data
}

/// Only the mock can tell: a staged copy is many transfers.
fn is_staged(copy: impl FnOnce() -> Result<()>) -> Result<bool> {
    let (result, calls) = cuda_mock::record(copy);
    result.map(|()| calls.iter().filter(|it| it.starts_with("cuMemcpy")).count() > 1)
}

fn a_small_upload_does_not_wait_and_its_slice_may_change_at_once(rig: &Rig) -> Outcome {
    let (stream, observer) = (rig.stream()?, rig.stream()?);
    let mut slice = HostBuffer::pinned_from(rig.device, &[1_u8; 100])?;
    let mut buffer = stream.zeros(200)?;
    let busy = Busy::on(&stream)?;
    for part in [0..100, 100..200] {
        stream.copy(&*slice.read()?, buffer.slice_mut(part)?)?;
        slice.write()?.iter_mut().for_each(|byte| *byte += 1);
    }
    assert!(!stream.is_done()?);
    drop((stream, busy));
    assert_eq!(observer.download(&buffer)?, [[1; 100], [2; 100]].concat());
    Ok(())
}

fn a_long_series_of_small_uploads_arrives(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, pattern(1, 3 << 20));
    let (mut buffer, mut random) = (stream.zeros(data.len())?, fastrand::Rng::with_seed(1));
    let mut start = 0;
    while start < data.len() {
        let end = data.len().min(start + random.usize(1..70_000));
        stream.copy(&data[start..end], buffer.slice_mut(start..end)?)?;
        start = end;
    }
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

fn every_byte_arrives_and_no_other_changes(rig: &Rig) -> Outcome {
    let per_thread = Stream::default_of(rig.device, DefaultStream::PerThread)?;
    let streams = [rig.stream()?, per_thread];
    let largest = if on_mock() { 35_000_001 } else { 300_000_007 };
    let cases = [
        (1, STAGED_BYTES),
        (7, (2 << 20) + 1),
        (3, 9_000_001),
        (8, largest),
        (usize::MAX, 33 << 20),
    ];
    for ((threads, bytes), stream) in cases.into_iter().zip(streams.iter().cycle()) {
        stage_copies(rig.device, threads)?;
        let (data, mut back) = (pattern(bytes as u64, bytes + 1), vec![9; bytes + 4]);
        let mut buffer = stream.zeros(bytes + 6)?;
        stream.copy(&data[1..], buffer.slice_mut(3..bytes + 3)?)?;
        stream.copy(buffer.slice(2..bytes + 4)?, &mut back[1..bytes + 3])?;
        assert!(back == [&[9, 0], &data[1..], &[0, 9]].concat());

        // A mistake that both directions made would cancel out above.
        let mut pinned = HostBuffer::pinned(rig.device, bytes + 6)?;
        stream.copy(&buffer, &mut pinned)?;
        assert!(pinned.read()?[3..bytes + 3] == data[1..]);
        assert!(stream.download(&buffer)? == *pinned.read()?);
    }
    Ok(())
}

fn a_staged_copy_is_ordered_with_other_streams(rig: &Rig) -> Outcome {
    let (stream, other) = (rig.stream()?, rig.stream()?);
    let mut buffer = stream.zeros::<u8>(STAGED_BYTES)?;
    stage_copies(rig.device, 4)?;
    for upload in [false, true] {
        let busy = Busy::on(&other)?;
        other.fill(&mut buffer, 1)?;
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(50));
            drop(busy);
        });
        if upload {
            stream.copy(&vec![2; STAGED_BYTES], &mut buffer)?;
        }
        assert!(stream.download(&buffer)? == vec![1 + u8::from(upload); STAGED_BYTES]);
    }
    Ok(())
}

fn threads_may_copy_at_once(rig: &Rig) -> Outcome {
    stage_copies(rig.device, 2)?;
    let round_trip = |seed| -> Result<bool> {
        let (stream, data) = (rig.stream()?, pattern(seed, STAGED_BYTES));
        Ok(stream.download(&stream.upload(&data)?)? == data)
    };
    thread::scope(|scope| {
        for thread in [1, 2, 3, 4].map(|seed| scope.spawn(move || round_trip(seed))) {
            assert_eq!(thread.join().expect("it does not panic"), Ok(true));
        }
    });
    Ok(())
}

fn only_large_pageable_copies_are_staged_and_only_when_that_pays(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, vec![7_u8; STAGED_BYTES]);
    let pinned = HostBuffer::pinned_from(rig.device, &data)?;
    let mut buffer = stream.zeros(STAGED_BYTES)?;
    let mut upload = |data: &[u8]| is_staged(|| stream.copy(data, buffer.slice_mut(..data.len())?));
    let limit = |copy_threads, pinned_bytes| {
        rig.device.set_limits(Limits {
            copy_threads,
            pinned_bytes,
            ..Limits::default()
        })
    };
    let worth_a_ring = (128_usize << 20).div_ceil(STAGED_BYTES);
    for (threads, pinned_bytes) in [(0, usize::MAX), (2, 0)] {
        limit(threads, pinned_bytes)?;
        (0..worth_a_ring).for_each(|_| assert_eq!(upload(&data), Ok(false)));
    }
    limit(2, usize::MAX)?;
    (1..worth_a_ring).for_each(|_| assert_eq!(upload(&data), Ok(false)));
    assert!(upload(&data)? && upload(&data)?);
    assert!(!upload(&data[1..])? && !upload(&pinned.read()?)?);

    // With no memory to pin, the driver's own copy still works.
    limit(2, usize::MAX)?;
    let failure = cuda_mock::fail_always("cuMemHostAlloc", sys::CUDA_ERROR_OUT_OF_MEMORY.0);
    (0..worth_a_ring).for_each(|_| assert_eq!(upload(&data), Ok(false)));
    assert!(failure.fired());
    Ok(())
}

#[cfg(target_os = "linux")]
fn copy_threads_are_capped_and_end_with_a_trim(rig: &Rig) -> Outcome {
    let expect = |count| {
        let is_ours = |task: &std::fs::DirEntry| {
            let name = std::fs::read_to_string(task.path().join("comm"));
            name.is_ok_and(|name| name == "cuda-safe-copy\n")
        };
        let tasks = || std::fs::read_dir("/proc/self/task").expect("this is Linux");
        cuda_tests::eventually(&format!("there are {count} copy threads"), || {
            tasks().flatten().filter(is_ours).count() == count
        });
    };
    let (stream, data) = (rig.stream()?, vec![7_u8; 32 << 20]);
    let mut buffer = stream.zeros(data.len())?;
    for threads in [5, 3] {
        stage_copies(rig.device, threads)?;
        expect(0);
        (0..3).try_for_each(|_| stream.copy(&data, &mut buffer))?;
        expect(threads);
    }
    rig.device.trim()?;
    expect(0);
    Ok(())
}

fn a_copy_is_not_held_up_by_one_that_waits_for_its_stream(rig: &Rig) -> Outcome {
    let (held, free, data) = (rig.stream()?, rig.stream()?, pattern(1, STAGED_BYTES));
    let (mut first, mut second) = (held.zeros(data.len())?, free.zeros(data.len())?);
    stage_copies(rig.device, 2)?;
    let busy = Busy::on(&held)?;
    thread::scope(|scope| -> Outcome {
        let waiting = scope.spawn(|| held.copy(&data, &mut first));
        thread::sleep(Duration::from_millis(50));
        let mut copy = || free.copy(&data, &mut second);
        assert!(if on_mock() {
            is_staged(copy)?
        } else {
            copy().is_ok()
        });
        assert!(!waiting.is_finished());
        drop(busy);
        Ok(waiting.join().expect("it does not panic")?)
    })?;
    assert!(held.download(&first)? == data && free.download(&second)? == data);
    Ok(())
}

fn a_staged_copy_is_refused_in_a_capture_and_leaves_others_intact(rig: &Rig) -> Outcome {
    let (captured, stream, data) = (rig.stream()?, rig.stream()?, pattern(1, STAGED_BYTES));
    let mut buffer = stream.zeros(STAGED_BYTES)?;
    stage_copies(rig.device, 2)?;
    let (raw, _current) = (captured.as_raw(), rig.device.make_current()?);
    // SAFETY: the capture is ended, and its graph is never launched.
    unsafe {
        driver::stream_begin_capture(raw, sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        assert_fails(captured.copy(&data, &mut buffer), Kind::Capturing, "slice");
        stream.copy(&data, &mut buffer)?;
        driver::graph_destroy(driver::stream_end_capture(raw)?)?;
    }
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

fn a_staged_copy_reports_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, vec![7_u8; STAGED_BYTES]);
    stage_copies(rig.device, 2)?;
    let mut buffer = stream.upload(&data)?;
    Kernels::load(rig.device)?.run(&stream, "die")?;
    assert!(stream.download(&buffer).is_err_and(|it| it.is_sticky()));
    assert!((stream.copy(&data, &mut buffer)).is_err_and(|it| it.is_sticky()));
    Ok(())
}

#[cfg(unix)]
fn a_forked_child_is_refused_and_its_parent_goes_on(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, pattern(1, STAGED_BYTES));
    stage_copies(rig.device, 2)?;
    let buffer = stream.upload(&data)?;
    assert!(cuda_tests::owned::in_child(|| {
        (stream.download(&buffer)).is_err_and(|error| error.kind() == Kind::Forked)
    }));
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = owned_scenarios![
        anywhere checked:
            a_small_upload_does_not_wait_and_its_slice_may_change_at_once,
            a_long_series_of_small_uploads_arrives,
            every_byte_arrives_and_no_other_changes,
            a_staged_copy_is_ordered_with_other_streams,
            threads_may_copy_at_once,
            a_copy_is_not_held_up_by_one_that_waits_for_its_stream,
            a_staged_copy_is_refused_in_a_capture_and_leaves_others_intact;
        mock checked:
            only_large_pageable_copies_are_staged_and_only_when_that_pays;
    ];
    let fatal = owned_scenarios![anywhere unchecked: a_staged_copy_reports_a_dead_device];
    scenarios.extend(fatal.into_iter().map(Scenario::unsanitized));
    #[cfg(target_os = "linux")]
    scenarios.extend(owned_scenarios![
        anywhere checked: copy_threads_are_capped_and_end_with_a_trim
    ]);
    #[cfg(unix)]
    scenarios.extend(owned_scenarios![
        anywhere checked: a_forked_child_is_refused_and_its_parent_goes_on
    ]);
    scenarios
}

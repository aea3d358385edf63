//! Copies between a slice and the device, which go through staging memory.

use std::{thread, time::Duration};

use cuda_mock::ResourceKind;
use cuda_safe::{
    DefaultStream, HostBuffer, Kind, Result, Stream, owned::Limits, sys::driver as sys,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, Kernels, Outcome, Rig, assert_fails,
        footprint::{MIB, live_bytes},
        foreign_capture,
        reusing::{LARGE_COPY, allow_copy_threads},
    },
    owned_scenarios,
};

/// Bytes whose period divides no chunk's size.
fn pattern(seed: u64, bytes: usize) -> Vec<u8> {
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
    let (default, none) = (Limits::default(), Limits::NONE);
    for (limits, bytes) in [
        (default, 100),
        (default, 60_000),
        (default, MIB),
        (none, 60_000),
    ] {
        rig.device.set_limits(limits)?;
        let (stream, observer) = (rig.stream()?, rig.stream()?);
        let mut slice = HostBuffer::pinned_from(rig.device, &vec![1_u8; bytes])?;
        let mut buffer = stream.zeros(2 * bytes)?;
        let busy = Busy::on(&stream)?;
        for part in [0..bytes, bytes..2 * bytes] {
            stream.copy(&*slice.read()?, buffer.slice_mut(part)?)?;
            slice.write()?.fill(2);
        }
        assert!(!stream.is_done()?);
        drop((stream, busy));
        assert!(observer.download(&buffer)? == [vec![1; bytes], vec![2; bytes]].concat());
    }
    Ok(())
}

fn queued_uploads_stay_within_the_limit_and_then_wait(rig: &Rig) -> Outcome {
    rig.device.set_limits(Limits {
        pinned_bytes: 4 * MIB,
        ..Limits::default()
    })?;
    let (stream, data) = (rig.stream()?, pattern(1, 8 * MIB));
    let (mut buffer, busy) = (stream.zeros(data.len())?, Busy::on(&stream)?);
    thread::scope(|scope| {
        let uploads = scope.spawn(|| {
            let mut parts = (0..8).map(|index| index * MIB..(index + 1) * MIB);
            parts.try_for_each(|part| stream.copy(&data[part.clone()], buffer.slice_mut(part)?))
        });
        cuda_tests::eventually("an upload waits", || cuda_mock::blocked_threads() == 1);
        assert_eq!(live_bytes(ResourceKind::PinnedMemory), 4 * MIB);
        drop(busy);
        uploads.join().expect("it does not panic")
    })?;
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

fn copies_of_any_size_arrive_on_several_threads(rig: &Rig) -> Outcome {
    allow_copy_threads(rig.device, 3)?;
    let series = |seed| -> Result<()> {
        let stream = match seed {
            0 => Stream::default_of(rig.device, DefaultStream::PerThread)?,
            _ => rig.stream()?,
        };
        let (data, mut random) = (pattern(seed, 16 * MIB), fastrand::Rng::with_seed(seed));
        let mut parts = Vec::from_iter([0..MIB, MIB..2 * MIB + 1]);
        while let Some(start) = parts.last().map(|it| it.end).filter(|&it| it < data.len()) {
            parts.push(
                start
                    ..data
                        .len()
                        .min(start + (random.usize(..4 * MIB) >> random.u8(..14))),
            );
        }
        let (mut buffer, mut back) = (stream.zeros(data.len())?, vec![0; data.len()]);
        random.shuffle(&mut parts);
        for part in &parts {
            stream.copy(&data[part.clone()], buffer.slice_mut(part.clone())?)?;
        }
        for part in &parts {
            stream.copy(buffer.slice(part.clone())?, &mut back[part.clone()])?;
        }
        assert!(back == data && stream.download(&buffer)? == data);
        Ok(())
    };
    thread::scope(|scope| {
        for thread in [0, 1, 2].map(|seed| scope.spawn(move || series(seed))) {
            assert_eq!(thread.join().expect("it does not panic"), Ok(()));
        }
    });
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
        (0, LARGE_COPY + 1),
        (1, LARGE_COPY),
        (7, (2 << 20) + 1),
        (3, 9_000_001),
        (8, largest),
        (usize::MAX, 33 << 20),
    ];
    for ((threads, bytes), stream) in cases.into_iter().zip(streams.iter().cycle()) {
        allow_copy_threads(rig.device, threads)?;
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
    let mut buffer = stream.zeros::<u8>(LARGE_COPY)?;
    allow_copy_threads(rig.device, 4)?;
    for upload in [false, true] {
        let busy = Busy::on(&other)?;
        other.fill(&mut buffer, 1)?;
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(50));
            drop(busy);
        });
        if upload {
            stream.copy(&vec![2; LARGE_COPY], &mut buffer)?;
        }
        assert!(stream.download(&buffer)? == vec![1 + u8::from(upload); LARGE_COPY]);
    }
    Ok(())
}

fn pinned_slices_go_to_the_driver_and_so_do_others_without_memory_to_pin(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, pattern(1, LARGE_COPY));
    let (pinned, mut buffer) = (
        HostBuffer::pinned_from(rig.device, &data)?,
        stream.zeros(LARGE_COPY)?,
    );
    allow_copy_threads(rig.device, 0)?;
    assert!(!is_staged(|| stream.copy(&*pinned.read()?, &mut buffer))?);
    let failure = cuda_mock::fail_always("cuMemHostAlloc", sys::CUDA_ERROR_OUT_OF_MEMORY.0);
    assert!(!is_staged(|| stream.copy(&data, &mut buffer))? && failure.fired());
    drop(failure);
    assert!(is_staged(|| stream.copy(&data, &mut buffer))? && stream.download(&buffer)? == data);
    Ok(())
}

#[cfg(target_os = "linux")]
fn copy_threads_are_capped_and_end_by_themselves(rig: &Rig) -> Outcome {
    use cuda_tests::owned::footprint::{assert_helpers_end, helper_threads};

    let (stream, data) = (rig.stream()?, vec![7_u8; 32 * MIB]);
    let mut buffer = stream.zeros(data.len())?;
    for threads in [5, 3] {
        allow_copy_threads(rig.device, threads)?;
        assert_helpers_end();
        stream.copy(&data, &mut buffer)?;
        // One more may be doing the housekeeping.
        assert!((1..=threads + 1).contains(&helper_threads()));
    }
    assert_helpers_end();
    Ok(())
}

fn a_copy_is_not_held_up_by_one_that_waits_for_its_stream(rig: &Rig) -> Outcome {
    let (held, free, data) = (rig.stream()?, rig.stream()?, pattern(1, LARGE_COPY));
    let (mut first, mut second) = (held.zeros(data.len())?, free.zeros(data.len())?);
    allow_copy_threads(rig.device, 2)?;
    let busy = Busy::on(&held)?;
    thread::scope(|scope| -> Outcome {
        let waiting = scope.spawn(|| held.copy(&data, &mut first));
        thread::sleep(Duration::from_millis(50));
        free.copy(&data, &mut second)?;
        assert!(!waiting.is_finished());
        drop(busy);
        Ok(waiting.join().expect("it does not panic")?)
    })?;
    assert!(held.download(&first)? == data && free.download(&second)? == data);
    Ok(())
}

fn a_staged_copy_is_refused_in_a_capture_and_leaves_others_intact(rig: &Rig) -> Outcome {
    let (captured, stream, data) = (rig.stream()?, rig.stream()?, pattern(1, LARGE_COPY));
    let mut buffer = stream.zeros(LARGE_COPY)?;
    allow_copy_threads(rig.device, 2)?;
    let copies = || {
        assert_fails(captured.copy(&data, &mut buffer), Kind::Capturing, "slice");
        stream.copy(&data, &mut buffer)
    };
    foreign_capture(&captured, copies)?.0?;
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

fn a_staged_copy_reports_a_dead_device(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, vec![7_u8; LARGE_COPY]);
    allow_copy_threads(rig.device, 2)?;
    let mut buffer = stream.upload(&data)?;
    Kernels::load(rig.device)?.run(&stream, "die")?;
    for bytes in [MIB, LARGE_COPY] {
        let mut slice = vec![9; bytes];
        assert!((stream.copy(buffer.slice(..bytes)?, &mut slice)).is_err_and(|it| it.is_sticky()));
        assert!(slice == vec![9; bytes]);
    }
    assert!((stream.copy(&data, &mut buffer)).is_err_and(|it| it.is_sticky()));
    Ok(())
}

#[cfg(unix)]
fn a_forked_child_is_refused_and_its_parent_goes_on(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, pattern(1, LARGE_COPY));
    allow_copy_threads(rig.device, 2)?;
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
            copies_of_any_size_arrive_on_several_threads,
            a_copy_is_not_held_up_by_one_that_waits_for_its_stream,
            a_staged_copy_is_refused_in_a_capture_and_leaves_others_intact;
        mock checked:
            queued_uploads_stay_within_the_limit_and_then_wait,
            pinned_slices_go_to_the_driver_and_so_do_others_without_memory_to_pin;
    ];
    let fatal = owned_scenarios![anywhere unchecked: a_staged_copy_reports_a_dead_device];
    scenarios.extend(fatal.into_iter().map(Scenario::unsanitized));
    #[cfg(target_os = "linux")]
    scenarios.extend(owned_scenarios![
        anywhere checked: copy_threads_are_capped_and_end_by_themselves
    ]);
    #[cfg(unix)]
    scenarios.extend(owned_scenarios![
        anywhere checked: a_forked_child_is_refused_and_its_parent_goes_on
    ]);
    scenarios
}

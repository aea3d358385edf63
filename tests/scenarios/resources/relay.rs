//! Copies of slices that go through a device's pinned blocks.

use std::thread;

use cuda_mock::ResourceKind;
use cuda_safe::{DefaultStream, Kind, Result, Stream, driver, owned::Limits, sys::driver as sys};
use cuda_tests::{
    Scenario,
    owned::{Busy, Kernels, Outcome, Rig, assert_fails, fast_paths::relay_copies},
    owned_scenarios,
};

use crate::{reuse::live_bytes, staging::pattern};

const BLOCK: usize = 1 << 20;

fn a_relayed_upload_does_not_wait_and_keeps_its_block(rig: &Rig) -> Outcome {
    let (stream, other) = (rig.stream()?, rig.stream()?);
    relay_copies(&stream)?;
    let (mut data, mut held, mut free) =
        (vec![1_u8; BLOCK], stream.zeros(BLOCK)?, other.zeros(BLOCK)?);
    let busy = Busy::on(&stream)?;
    stream.copy(&data, &mut held)?;
    data.fill(2);
    other.copy(&data, &mut free)?;
    assert!(other.download(&free)? == data && !stream.is_done()?);
    drop((stream, busy));
    rig.device.trim()?;
    assert!(other.download(&held)? == vec![1; BLOCK]);
    Ok(())
}

fn relayed_copies_of_any_size_arrive_on_several_threads(rig: &Rig) -> Outcome {
    let series = |seed| -> Result<()> {
        let stream = match seed {
            0 => Stream::default_of(rig.device, DefaultStream::PerThread)?,
            _ => rig.stream()?,
        };
        relay_copies(&stream)?;
        let (data, mut random) = (pattern(seed, 12 * BLOCK), fastrand::Rng::with_seed(seed));
        let mut parts = Vec::from_iter([0..BLOCK, BLOCK..2 * BLOCK + 1]);
        while let Some(start) = parts.last().map(|it| it.end).filter(|&it| it < data.len()) {
            let bytes = random.usize(..BLOCK) >> random.u8(..8);
            parts.push(start..data.len().min(start + bytes));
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

/// That could ruin a capture which its owner is just beginning.
fn looking_for_a_block_does_not_touch_the_stream_that_uses_it(rig: &Rig) -> Outcome {
    let (stream, other, data) = (rig.stream()?, rig.stream()?, vec![7_u8; BLOCK]);
    relay_copies(&stream)?;
    let (mut held, mut free) = (stream.zeros(BLOCK)?, other.zeros(BLOCK)?);
    let _busy = Busy::on(&stream)?;
    stream.copy(&data, &mut held)?;
    let (result, calls) = cuda_mock::record(|| other.copy(&data, &mut free));
    assert!(calls.contains(&"cuEventQuery") && !calls.contains(&"cuStreamQuery"));
    Ok(result?)
}

fn blocks_are_pinned_on_demand_and_within_the_limit(rig: &Rig) -> Outcome {
    let (stream, data) = (rig.stream()?, vec![7_u8; BLOCK]);
    let mut buffer = stream.zeros(BLOCK)?;
    (0..15).try_for_each(|_| stream.copy(&data, &mut buffer))?;
    assert_eq!(live_bytes(ResourceKind::PinnedMemory), 0);
    for (pinned_bytes, most) in [(usize::MAX, 8), (32 << 20, 2), (0, 0)] {
        rig.device.set_limits(Limits {
            pinned_bytes,
            ..Limits::default()
        })?;
        // Each of these holds on to a block, if it gets one.
        let mut waiting = Vec::new();
        for _ in 0..10 {
            relay_copies(&stream)?;
            let own = rig.stream()?;
            let busy = Busy::on(&own)?;
            // One that finds no block would wait for its stream.
            if waiting.len() < most {
                waiting.push((own.upload(&data[..100_000])?, busy));
            }
        }
        assert_eq!(live_bytes(ResourceKind::PinnedMemory), most * BLOCK);
    }
    Ok(())
}

fn a_relayed_copy_is_refused_in_a_capture_and_leaves_others_intact(rig: &Rig) -> Outcome {
    let (captured, stream, data) = (rig.stream()?, rig.stream()?, pattern(1, BLOCK));
    let (mut buffer, _current) = (stream.zeros(BLOCK)?, rig.device.make_current()?);
    // SAFETY: the capture is ended, and its graph is never launched.
    unsafe {
        driver::stream_begin_capture(captured.as_raw(), sys::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        // These pin a block, use it and ask whether it is free again.
        (0..20).try_for_each(|_| stream.copy(&data, &mut buffer))?;
        assert_fails(captured.copy(&data, &mut buffer), Kind::Capturing, "slice");
        driver::graph_destroy(driver::stream_end_capture(captured.as_raw())?)?;
    }
    assert!(stream.download(&buffer)? == data);
    Ok(())
}

fn a_relayed_copy_reports_a_dead_device_and_leaves_the_slice_alone(rig: &Rig) -> Outcome {
    let (stream, mut slice) = (rig.stream()?, vec![7_u8; BLOCK]);
    relay_copies(&stream)?;
    let mut buffer = stream.zeros(BLOCK)?;
    Kernels::load(rig.device)?.run(&stream, "die")?;
    assert!((stream.copy(&buffer, &mut slice)).is_err_and(|it| it.is_sticky()));
    assert!(slice == vec![7; BLOCK]);
    assert!((stream.copy(&slice, &mut buffer)).is_err_and(|it| it.is_sticky()));
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = owned_scenarios![
        anywhere checked:
            a_relayed_upload_does_not_wait_and_keeps_its_block,
            relayed_copies_of_any_size_arrive_on_several_threads,
            a_relayed_copy_is_refused_in_a_capture_and_leaves_others_intact;
        mock checked:
            looking_for_a_block_does_not_touch_the_stream_that_uses_it,
            blocks_are_pinned_on_demand_and_within_the_limit;
    ];
    scenarios.extend(cuda_tests::owned::unsanitized(owned_scenarios![
        anywhere unchecked: a_relayed_copy_reports_a_dead_device_and_leaves_the_slice_alone
    ]));
    scenarios
}

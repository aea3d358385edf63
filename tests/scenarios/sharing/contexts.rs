//! Green contexts, and contexts that other code created.

use std::collections::BTreeSet;

use cuda_safe::{
    DefaultStream, Device, Function, GraphPool, HostBuffer, Kind, LaunchConfig, Ownership, Result,
    Stream, dlpack::Consumer, driver, green::GreenContext, owned::Direct, sys::driver as sys,
};
use cuda_tests::{
    Scenario, on_mock,
    owned::{
        Busy, INJECTED, Kernels, Outcome, Rig, assert_invalid, footprint::Meter, leaks,
        operations::OPERATIONS, reports,
    },
    owned_scenarios,
};

use crate::kernels;

/// The multiprocessors on which a large grid runs when `queue` is given its launch.
fn visited(
    visit: &Function<(*mut u32,)>,
    stream: &Stream,
    queue: impl FnOnce(&mut dyn FnMut(&Stream) -> Result<()>) -> Result<()>,
) -> Result<BTreeSet<usize>> {
    let mut flags = stream.zeros::<u32>(1024)?;
    // SAFETY: no device has that many multiprocessors.
    queue(&mut |on| unsafe { visit.launch(on, LaunchConfig::new(1024, 1024), (&mut flags,)) })?;
    let flags = stream.download(&flags)?;
    Ok((0..flags.len()).filter(|&it| flags[it] == 1).collect())
}

fn two_green_contexts_run_side_by_side(rig: &Rig) -> Outcome {
    let visit = kernels::load(rig.device)?.function("visit")?;
    let shares = GreenContext::split(rig.device, &[16, GreenContext::REST])?;
    let (first, second) = (shares[0].stream()?, shares[1].stream()?);
    let on_first = visited(&visit, &first, |launch| launch(&first))?;
    let busy = Busy::on(&first)?;
    let on_second = visited(&visit, &second, |launch| launch(&second))?;
    assert!(!first.is_done()?, "the second share waited for the first");
    drop(busy);
    let counts = [0, 1].map(|it| shares[it].multiprocessor_count() as usize);
    assert_eq!([on_first.len(), on_second.len()], counts);
    assert!(on_first.is_disjoint(&on_second) && counts[0] >= 16);
    assert_eq!(
        counts[0] + counts[1],
        rig.device.multiprocessor_count()? as usize
    );
    assert_invalid(
        GreenContext::split(rig.device, &[16, 10_000]),
        "too few multiprocessors",
    );
    Ok(())
}

fn branches_and_graphs_stay_on_their_share(rig: &Rig) -> Outcome {
    let (visit, plain) = (kernels::load(rig.device)?.function("visit")?, rig.stream()?);
    let stream = GreenContext::split(rig.device, &[8])?[0].stream()?;
    let share = visited(&visit, &plain, |launch| launch(&stream))?;
    assert_eq!(
        visited(&visit, &plain, |launch| launch(&stream.branch()?))?,
        share
    );
    let by_a_graph = visited(&visit, &plain, |launch| {
        let (graph, ()) = stream.capture(|stream| launch(&stream.branch()?))?;
        drop(stream);
        rig.settle();
        graph.launch(&plain)
    })?;
    assert_eq!(by_a_graph, share);
    Ok(())
}

/// The driver keeps memory for each green context that has ever been created.
fn splitting_again_and_again_takes_no_more_memory(rig: &Rig) -> Outcome {
    let total = rig.device.multiprocessor_count()?;
    let split_every_way = || -> Result<Vec<usize>> {
        let mut contexts = Vec::new();
        for count in (8..total - 8).step_by(8) {
            for share in GreenContext::split(rig.device, &[count, GreenContext::REST])? {
                let stream = share.stream()?;
                assert_eq!(stream.download(&stream.zeros::<u8>(1)?)?, [0]);
                contexts.push(share.as_raw().addr());
            }
        }
        rig.device.trim().map(|()| contexts)
    };
    let (contexts, meter) = (split_every_way()?, Meter::new(rig.device)?);
    assert_eq!(BTreeSet::from_iter(&contexts).len(), contexts.len());
    assert_eq!((split_every_way()?, meter.held()), (contexts, 0));
    Ok(())
}

fn a_share_is_made_anew_after_a_reset(rig: &Rig) -> Outcome {
    for _ in 0..2 {
        let stream = GreenContext::split(rig.device, &[8])?[0].stream()?;
        let visit = kernels::load(rig.device)?.function("visit")?;
        assert_eq!(visited(&visit, &stream, |launch| launch(&stream))?.len(), 8);
        drop((visit, stream));
        // SAFETY: nothing of the context is left.
        unsafe {
            let refused = driver::device_primary_ctx_reset(rig.device.as_raw());
            assert!(refused.is_err_and(|it| it.to_string().contains("green context")));
            GreenContext::destroy_all(rig.device)?;
            driver::device_primary_ctx_reset(rig.device.as_raw())?;
            driver::device_primary_ctx_retain(rig.device.as_raw())?;
        }
    }
    Ok(())
}

fn other_codes_green_stream_is_adopted(rig: &Rig) -> Outcome {
    let visit = kernels::load(rig.device)?.function("visit")?;
    let share = GreenContext::split(rig.device, &[8])?.remove(0);
    // SAFETY: the context outlives the stream, which has one owner.
    let stream = unsafe {
        let raw = driver::green_ctx_stream_create(share.as_raw(), sys::CU_STREAM_NON_BLOCKING, 0)?;
        Stream::from_raw(raw, Ownership::Owned)?
    };
    assert_eq!(stream.device(), rig.device);
    let on_branch = visited(&visit, &rig.stream()?, |launch| launch(&stream.branch()?))?;
    assert_eq!(on_branch.len(), share.multiprocessor_count() as usize);
    drop(stream);
    rig.settle();
    Ok(())
}

/// Gives `work` a stream of a context from `cuCtxCreate`, which is not current.
fn in_a_created_context(device: Device, work: impl FnOnce(sys::CUstream) -> Outcome) -> Outcome {
    // SAFETY: `work` drops and trims all that it makes.
    unsafe {
        let context = driver::ctx_create(None, Default::default(), device.as_raw())?;
        let raw = driver::stream_create(sys::CU_STREAM_NON_BLOCKING)?;
        driver::ctx_pop_current()?;
        work(raw)?;
        driver::stream_destroy(raw)?;
        Ok(driver::ctx_destroy(context)?)
    }
}

fn every_operation_works_in_a_context_that_other_code_created(rig: &Rig) -> Outcome {
    in_a_created_context(rig.device, |raw| {
        // SAFETY: the stream outlives this.
        let device = unsafe { Stream::from_raw(raw, Ownership::Borrowed) }?.device();
        assert!(device != rig.device && device.ordinal() == rig.device.ordinal());
        let (there, before) = (Rig { device, ..*rig }, cuda_mock::live_resources());
        for (name, operation) in OPERATIONS {
            operation(&there).map_err(|error| format!("{name}: {error}"))?;
        }
        // Green contexts are always a part of the primary one.
        [there, *rig].iter().for_each(Rig::settle);
        if on_mock() {
            let mut made = leaks();
            // Pools belong to no context, and the library keeps their handles.
            made.retain(|it| it.kind != cuda_mock::ResourceKind::Pool && !before.contains(it));
            assert_eq!((made, cuda_mock::violations()), (vec![], vec![]));
        }
        assert_eq!(reports::take(), []);
        Ok(())
    })
}

fn contexts_come_and_go_and_exchange_buffers_by_copies(rig: &Rig) -> Outcome {
    let ours = rig.stream()?;
    let mut buffer = ours.zeros::<u32>(4)?;
    for round in 1..=3 {
        in_a_created_context(rig.device, |raw| {
            // SAFETY: the stream outlives this.
            let theirs = unsafe { Stream::from_raw(raw, Ownership::Borrowed) }?;
            let (device, mut copy) = (theirs.device(), theirs.zeros(4)?);
            let kernels = Kernels::load(device)?;
            assert_invalid(kernels.increment(&theirs, &mut buffer), "another device");
            assert_invalid(
                ours.zeros_in::<u8>(1, Direct)?.share_with(device),
                "same GPU",
            );
            theirs.copy(&buffer, &mut copy)?;
            kernels.increment(&theirs, &mut copy)?;
            theirs.copy(&copy, &mut buffer)?;
            drop((kernels, copy, theirs));
            Ok(device.trim()?)
        })?;
        assert_eq!(ours.download(&buffer)?, [round; 4]);
    }
    Ok(())
}

fn an_allocation_reclaims_what_an_adopted_context_keeps(rig: &Rig) -> Outcome {
    let ours = rig.stream()?;
    let most = rig.device.memory_info()?.free - (64 << 20);
    in_a_created_context(rig.device, |raw| {
        // SAFETY: the stream outlives this, and the buffer is never read.
        unsafe {
            let theirs = Stream::from_raw(raw, Ownership::Borrowed)?;
            drop(theirs.uninitialized::<u8>(200 << 20)?);
            assert!(rig.device.memory_info()?.free < most);
            drop(ours.uninitialized::<u8>(most)?);
            let device = theirs.device();
            drop(theirs);
            Ok(device.trim()?)
        }
    })?;
    // The next shortage finds that context gone.
    let refused = ours.zeros::<u8>(most + (128 << 20));
    assert!(refused.is_err_and(|it| it.kind() == Kind::OutOfMemory));
    Ok(())
}

/// The number 1 names the legacy stream of whichever context is current.
fn an_export_to_the_default_stream_of_another_context_is_refused(rig: &Rig) -> Outcome {
    // SAFETY: these numbers name no stream that could end, and nothing is made in the context.
    unsafe {
        let context = driver::ctx_create(None, Default::default(), rig.device.as_raw())?;
        for number in [None, Some(1), Some(2)] {
            assert_invalid(Consumer::from_number(rig.device, number), "created stream");
        }
        driver::ctx_pop_current()?;
        driver::ctx_destroy(context)?;
        Consumer::from_number(rig.device, Some(1))?;
    }
    Ok(())
}

fn a_thread_waits_for_its_default_stream_in_an_adopted_context(rig: &Rig) -> Outcome {
    in_a_created_context(rig.device, |raw| {
        // SAFETY: the stream outlives this.
        let device = unsafe { Stream::from_raw(raw, Ownership::Borrowed) }?.device();
        let mut flag = HostBuffer::<u8>::pinned(device, 1)?;
        let address = flag.view().as_ptr();
        let fill = || Stream::default_of(device, DefaultStream::PerThread)?.fill(&mut flag, 1);
        std::thread::scope(|scope| scope.spawn(fill).join().unwrap())?;
        // SAFETY: the buffer is alive, and its work has finished.
        assert_eq!(unsafe { *address }, 1);
        drop(flag);
        Ok(device.trim()?)
    })
}

fn each_call_of_an_adoption_may_fail(rig: &Rig) -> Outcome {
    for nth in 1.. {
        let mut has_failed = false;
        in_a_created_context(rig.device, |raw| {
            // SAFETY: the stream outlives each result.
            let adopt = || unsafe { Stream::from_raw(raw, Ownership::Borrowed) };
            let failure = cuda_mock::fail_nth_call(nth, INJECTED);
            let result = adopt();
            has_failed = failure.fired();
            assert!(
                result
                    .as_ref()
                    .err()
                    .is_none_or(|it| it.entry_point() == failure.failed_call())
            );
            drop((failure, result, reports::take()));
            // SAFETY: no context was current before a restore that may have failed.
            unsafe { driver::ctx_set_current(std::ptr::null_mut()) }?;
            let stream = adopt()?;
            let device = stream.device();
            assert_eq!(stream.download(&stream.upload(&[7_u8])?)?, [7]);
            drop(stream);
            Ok(device.trim()?)
        })?;
        if !has_failed {
            assert!(nth > 4);
            break;
        }
    }
    Ok(())
}

fn a_launch_on_a_share_is_changed_by_capturing_it_again(rig: &Rig) -> Outcome {
    let visit = kernels::load(rig.device)?.function::<(*mut u32,)>("visit")?;
    let share = GreenContext::split(rig.device, &[8])?.remove(0);
    let (stream, mut first) = (share.stream()?, rig.stream()?.zeros::<u32>(1024)?);
    let config = LaunchConfig::new(1024, 1024);
    // SAFETY: no device has that many multiprocessors.
    let (mut graph, ()) = stream.capture(|_| unsafe {
        assert_invalid(
            visit.record(&stream, config, (&mut first,)),
            "use recapture",
        );
        visit.launch(&stream, config, (&mut first,))
    })?;
    let used = visited(&visit, &stream, |launch| {
        graph.recapture(&stream, launch)?;
        graph.launch(&rig.stream()?)
    })?;
    assert_eq!(used.len(), share.multiprocessor_count() as usize);
    Ok(())
}

/// CUDA wants a conditional node to have the context of its kernels.
fn conditional_work_and_futures_run_on_a_share(rig: &Rig) -> Outcome {
    let visit = kernels::load(rig.device)?.function("visit")?;
    let share = GreenContext::split(rig.device, &[8])?.remove(0);
    let stream = share.stream()?;
    let flag = stream.upload(&[1_u32])?;
    let used = visited(&visit, &stream, |launch| stream.run_if(&flag, launch))?;
    assert_eq!(used.len(), share.multiprocessor_count() as usize);
    cuda_tests::owned::awaiting::block_on(stream.completion())?;
    Ok(())
}

fn a_graph_runs_on_each_share_that_joined_its_capture(rig: &Rig) -> Outcome {
    let (visit, plain) = (kernels::load(rig.device)?.function("visit")?, rig.stream()?);
    let shares = GreenContext::split(rig.device, &[8, 16])?;
    let count: u32 = shares.iter().map(|it| it.multiprocessor_count()).sum();
    let used = visited(&visit, &plain, |launch| {
        let streams = [shares[0].stream()?, shares[1].stream()?];
        let (inner, ()) = plain.capture_in(&GraphPool::new(rig.device)?, |_| {
            streams
                .iter()
                .try_for_each(|it| it.wait_for(&plain).and_then(|()| launch(it)))
        })?;
        let (outer, ()) = plain.capture(|_| inner.launch(&plain))?;
        drop((streams, shares, inner));
        rig.settle();
        outer.launch(&plain)
    })?;
    assert_eq!(used.len(), count as usize);
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let measuring =
        owned_scenarios![anywhere checked: splitting_again_and_again_takes_no_more_memory];
    let mut all = owned_scenarios![
        anywhere checked:
            a_launch_on_a_share_is_changed_by_capturing_it_again,
            conditional_work_and_futures_run_on_a_share,
            a_graph_runs_on_each_share_that_joined_its_capture,
            two_green_contexts_run_side_by_side,
            branches_and_graphs_stay_on_their_share,
            other_codes_green_stream_is_adopted,
            an_export_to_the_default_stream_of_another_context_is_refused,
            a_thread_waits_for_its_default_stream_in_an_adopted_context,
            contexts_come_and_go_and_exchange_buffers_by_copies;
        anywhere unchecked:
            a_share_is_made_anew_after_a_reset,
            every_operation_works_in_a_context_that_other_code_created;
        mock checked:
            an_allocation_reclaims_what_an_adopted_context_keeps,
            each_call_of_an_adoption_may_fail;
    ];
    all.extend(measuring.into_iter().map(Scenario::alone));
    cuda_tests::owned::unsanitized(all)
}

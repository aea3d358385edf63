//! The owned layer's `unsafe` host code on the mock, in cases that are small enough for Miri.

use std::{
    sync::{Arc, LazyLock},
    thread,
};

use cuda_safe::{Device, Graph, HostBuffer, Result, Stream, owned::Limits, owned::Retained};
use cuda_tests::owned::{Busy, Kernels, Rig, awaiting::Asleep};

fn stream() -> Result<Stream> {
    static RIG: LazyLock<Result<Device>> = LazyLock::new(|| {
        cuda_mock::install();
        let device = Rig::new()?.device;
        // A large copy gets a second lane, however few cores there are.
        let limits = Limits {
            copy_threads: 1,
            ..device.limits()
        };
        device.set_limits(limits).map(|()| device)
    });
    Stream::new((*RIG)?)
}

#[test]
fn slices_arrive_inline_through_one_lane_and_through_two() -> Result<()> {
    let (stream, period) = (stream()?, Vec::from_iter(1..=251_u8));
    for repeats in [1, 1100, 8400] {
        let data = period.repeat(repeats);
        assert!(stream.download(&stream.upload(&data[..])?)? == data);
    }
    Ok(())
}

#[test]
fn views_and_fills_reach_just_their_part() -> Result<()> {
    let stream = stream()?;
    let mut buffer = stream.zeros::<u16>(8)?;
    let (front, back) = buffer.view_mut().split_at(2)?;
    stream.copy(&[1, 2], front)?;
    stream.fill(back.cast::<[u16; 3]>()?, [3, 4, 5])?;
    assert_eq!(stream.download(buffer.slice(1..)?)?, [2, 3, 4, 5, 3, 4, 5]);
    Ok(())
}

#[test]
fn every_kind_of_host_buffer_is_reached_by_its_guards_and_by_the_device() -> Result<()> {
    let stream = stream()?;
    let device = stream.device();
    let registered = HostBuffer::register(device, vec![0_u32; 3]);
    let mut buffers = [
        HostBuffer::pinned(device, 3)?,
        HostBuffer::managed(device, 3)?,
        registered?,
    ];
    for buffer in &mut buffers {
        buffer.write()?.copy_from_slice(&[1, 2, 3]);
        let copy = stream.upload(&*buffer)?;
        stream.copy(copy.slice(1..)?, buffer.slice_mut(..2)?)?;
        assert_eq!(*buffer.read()?, [2, 3, 3]);
    }
    let [.., registered] = buffers;
    assert_eq!(registered.into_vec()?, [2, 3, 3]);
    Ok(())
}

#[test]
fn a_graph_outlives_its_kernel_and_is_launched_from_two_threads() -> Result<()> {
    let (first, second) = (stream()?, stream()?);
    let (kernels, mut buffer) = (Kernels::load(first.device())?, first.zeros::<u32>(2)?);
    let graph = Graph::capture(first.device(), |stream| {
        let mut temporary = stream.upload(&buffer)?;
        kernels.increment(stream, &mut temporary)?;
        stream.copy(&temporary, &mut buffer)
    })?;
    drop(kernels);
    thread::scope(|scope| {
        let other = scope.spawn(|| graph.launch(&second));
        graph.launch(&first).and(other.join().unwrap())
    })?;
    assert_eq!(first.download(&buffer)?, [2, 2]);
    Ok(())
}

#[test]
fn a_value_that_two_threads_claim_in_nested_submissions_is_dropped_once() -> Result<()> {
    let (streams, witness) = ([stream()?, stream()?], Arc::new(()));
    let retained = Retained::new(streams[0].device(), witness.clone())?;
    let nest = |outer: &Stream, inner: &Stream| {
        outer.submit(&[retained.exclusive_access()], |_| {
            inner.submit(&[retained.access()], |_| Ok(()))
        })
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| nest(&streams[0], &streams[1]));
        nest(&streams[1], &streams[0]).and(other.join().unwrap())
    })?;
    drop((retained, streams));
    // Nothing waits, so it is the drop or the housekeeping thread that lets go.
    cuda_tests::eventually("the value is dropped", || Arc::strong_count(&witness) == 1);
    Ok(())
}

#[test]
fn the_watcher_wakes_a_future() -> Result<()> {
    let stream = stream()?;
    let (buffer, mut host) = (
        stream.upload(&[7_u32])?,
        HostBuffer::pinned(stream.device(), 1)?,
    );
    let busy = Busy::on(&stream)?;
    stream.copy(&buffer, &mut host)?;
    let future = Asleep::new(stream.completion());
    drop(busy);
    future.resume()?;
    assert_eq!(*host.read()?, [7]);
    Ok(())
}

//! Queueing work and waiting for it: kernels, graphs, events and streams.

use std::{ptr, time::Instant};

use cuda_safe::{Event, Graph, Stream, sys::driver as sys};
use cudarc::driver::sys as their_sys;

use crate::{
    Outcome,
    rig::{BARE, OURS, Rig, check, wait_if},
};

/// Few enough that the driver's queue never fills.
const LAUNCHES: u32 = 200;

pub fn run() -> Outcome {
    let rig = Rig::new()?;
    kernels(&rig)?;
    graphs(&rig)?;
    streams(&rig)
}

fn kernels(rig: &Rig) -> Outcome {
    let (ours, stream) = (&rig.ours, &rig.ours.stream);
    let (mut sum, mut unbound_sum, bare_sum) = (ours.output()?, ours.output()?, ours.output()?);
    // SAFETY: each address below is freed in stream order, after its launch.
    let [bare_add, extended_add] = [false, true].map(|it| unsafe { ours.bare_add(it) });
    let address = bare_sum.as_ptr() as u64;
    let context = stream.device().context()?;

    let row = (rig.row("launch with 3 buffers", LAUNCHES).closely())
        .side(OURS, || Ok(ours.add(stream, &mut sum)?))
        .side(BARE, || bare_add(address))
        .side("cuLaunchKernelEx", || extended_add(address))
        .timing_itself("ours, none current", || {
            // SAFETY: no context is always a valid one, and the primary one is never released.
            let bind = |context| check(unsafe { sys::cuCtxSetCurrent(context) });
            bind(ptr::null_mut())?;
            ours.add(stream, &mut unbound_sum)?;
            let start = Instant::now();
            (0..LAUNCHES).try_for_each(|_| ours.add(stream, &mut unbound_sum))?;
            let taken = start.elapsed();
            bind(context).map(|()| taken)
        });
    rig.against_peers(row, |peer| {
        let mut sum = peer.output()?;
        Ok(move || peer.add(&mut sum))
    })?;
    for sum in [&sum, &unbound_sum, &bare_sum] {
        assert_eq!(stream.download(sum.slice(..1)?)?, [3]);
    }

    let raw = stream.as_raw();
    let row = (rig.row("allocate 4 KiB, launch, drop", LAUNCHES).closely())
        .side(OURS, || Ok(ours.add(stream, &mut ours.output()?)?))
        .side("bare launch alone", || bare_add(address))
        .side("cuLaunchKernelEx", || extended_add(address))
        .side(BARE, || {
            let mut address = 0;
            // SAFETY: the output is a local, and the stream is alive.
            check(unsafe { sys::cuMemAllocAsync(&mut address, 4096, raw) })?;
            bare_add(address)?;
            // SAFETY: it was allocated above.
            check(unsafe { sys::cuMemFreeAsync(address, raw) })
        });
    rig.against_peers(row, |peer| Ok(|| peer.add(&mut peer.output()?)))?;

    let row = rig.row("launch and wait", 100).side(OURS, || {
        ours.add(stream, &mut sum)?;
        Ok(stream.synchronize()?)
    });
    rig.against_peers(row, |peer| {
        let mut sum = peer.output()?;
        Ok(move || {
            peer.add(&mut sum)?;
            Ok(peer.stream.synchronize()?)
        })
    })
}

/// cudarc can capture only with its event tracking off.
fn graphs(rig: &Rig) -> Outcome {
    let (ours, stream, peer) = (&rig.ours, &rig.ours.stream, &rig.peers[1]);
    for (kernels, outputs, wait) in [
        (1, 1, false),
        (100, 1, false),
        (1, 1, true),
        (300, 300, true),
    ] {
        let (mut sums, mut their_sums) = (Vec::new(), Vec::new());
        for _ in 0..outputs {
            sums.push(ours.output()?);
            their_sums.push(peer.output()?);
        }
        let graph = Graph::capture(stream.device(), |stream| {
            (0..kernels).try_for_each(|index| ours.add(stream, &mut sums[index % outputs]))
        })?;
        let mode = their_sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        peer.stream.begin_capture(mode)?;
        (0..kernels).try_for_each(|index| peer.add(&mut their_sums[index % outputs]))?;
        // It has no way to say "no flags", and this one changes nothing for a graph of kernels.
        let flags =
            their_sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let theirs = peer.stream.end_capture(flags)?.ok_or("no graph")?;
        let (executable, raw) = (graph.as_raw(), stream.as_raw());
        let then = if wait { ", wait" } else { "" };
        let title = format!("replay a graph of {kernels} with {outputs} outputs{then}");
        rig.row(title, if outputs == 1 { 50 } else { 5 })
            .side(OURS, || {
                graph.launch(stream)?;
                Ok(wait_if(wait, || stream.synchronize())?)
            })
            // SAFETY: both handles outlive the row.
            .side(BARE, || unsafe {
                check(sys::cuGraphLaunch(executable, raw))?;
                wait_if(wait, || check(sys::cuStreamSynchronize(raw)))
            })
            .side(peer.name, || {
                theirs.launch()?;
                Ok(wait_if(wait, || peer.stream.synchronize())?)
            })
            .run()?;
    }
    Ok(())
}

fn streams(rig: &Rig) -> Outcome {
    // A stream whose handle was given out must be asked about captures, and a new one need not.
    let (ours, exposed) = (&rig.ours, &rig.ours.stream);
    let device = exposed.device();
    let (stream, event) = (&Stream::new(device)?, Event::new(device)?);
    // The driver has short cuts for a stream that has never had work.
    stream.fill_zeros(&mut ours.output()?)?;

    let row = (rig.row("wait for an idle stream", 500)).side(OURS, || Ok(stream.synchronize()?));
    rig.against_peers(row, |peer| Ok(|| Ok(peer.stream.synchronize()?)))?;

    let (raw_event, raw) = (event.as_raw(), exposed.as_raw());
    let row = (rig.row("record an event", 500))
        .side(OURS, || Ok(stream.record(&event)?))
        .side("ours, handle out", || Ok(exposed.record(&event)?))
        // SAFETY: both handles outlive the row.
        .side(BARE, || {
            check(unsafe { sys::cuEventRecord(raw_event, raw) })
        });
    rig.against_peers(row, |peer| {
        let event = peer.stream.context().new_event(None)?;
        Ok(move || Ok(event.record(&peer.stream)?))
    })?;

    let row = rig.row("create and drop a stream", 50);
    let row = row.side(OURS, || Ok(Stream::new(device).map(drop)?));
    rig.against_peers(row, |peer| {
        Ok(|| Ok(peer.stream.context().new_stream().map(drop)?))
    })?;

    // Without its tracking, cudarc would not order these.
    let (peer, other) = (&rig.peers[0], Stream::new(device)?);
    let their_other = peer.stream.context().new_stream()?;
    let (mut buffer, mut theirs) = (ours.output()?, peer.output()?);
    rig.row("zero a buffer on each of two streams", 100)
        .side(OURS, || {
            stream.fill_zeros(&mut buffer)?;
            Ok(other.fill_zeros(&mut buffer)?)
        })
        .side(peer.name, || {
            peer.stream.memset_zeros(&mut theirs)?;
            Ok(their_other.memset_zeros(&mut theirs)?)
        })
        .run()
}

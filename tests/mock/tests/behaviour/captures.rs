//! What ruins a capture, and what keeps a graph from being launched.

use std::ptr::null_mut;

use cuda_mock::{ViolationKind, isolated};
use cuda_sys::driver::*;

use crate::{blocks, capture, create_pool, found, launch, load_poke, ok, resources, start};

const GLOBAL: CUstreamCaptureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: CUstreamCaptureMode = CU_STREAM_CAPTURE_MODE_RELAXED;

#[test]
fn a_refused_launch_or_a_peer_copy_ruins_the_capture_of_its_stream() {
    isolated(|| unsafe {
        let ([stream, other], _, memory, _) = resources();
        let (poke, own) = (load_poke().1, null_mut());
        let calls: [(&dyn Fn() -> _, _); 5] = [
            (&|| launch(poke, 1, stream, memory), (0, 0)),
            (&|| launch(poke, 4096, other, memory), (1, 0)),
            (&|| launch(poke, 4096, stream, memory), (1, 901)),
            (
                &|| cuMemcpyPeerAsync(memory, own, memory + 8, own, 8, stream),
                (900, 901),
            ),
            (
                &|| cuMemcpy3DPeerAsync(&Default::default(), stream),
                (900, 901),
            ),
        ];
        for (call, expected) in calls {
            let mut status = 0;
            let end = capture(stream, RELAXED, || status = call().0);
            assert_eq!((status, end), expected);
        }
    });
}

#[test]
fn only_a_relaxed_thread_may_create_a_pool_or_wait_beside_a_global_capture() {
    isolated(|| {
        let ([stream, _], ..) = resources();
        let calls: [fn() -> i32; 2] = [
            || create_pool(0).err().unwrap_or(0),
            || unsafe { cuStreamSynchronize(CU_STREAM_PER_THREAD) }.0,
        ];
        for call in calls {
            for (mut mode, expected) in [(GLOBAL, (900, 901)), (RELAXED, (0, 0))] {
                let mut status = 0;
                let neighbour = move || {
                    start();
                    ok(unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) });
                    call()
                };
                let end = capture(stream, GLOBAL, || {
                    status = std::thread::spawn(neighbour).join().unwrap()
                });
                assert_eq!((status, end), expected);
            }
        }
    });
}

#[test]
fn a_capture_beside_a_context_wait_is_a_violation() {
    isolated(|| unsafe {
        let ([stream, other], ..) = resources();
        let empty_capture = || assert_eq!(capture(stream, RELAXED, || ()), 0);
        assert!(blocks(other, &|| cuCtxSynchronize(), empty_capture));
        assert_eq!(found(), [ViolationKind::CaptureDuringContextWait; 2]);
        assert!(blocks(other, &|| cuStreamSynchronize(other), empty_capture));
        assert_eq!(found(), []);
    });
}

#[test]
fn a_graph_that_leaves_memory_allocated_cannot_be_launched_again() {
    isolated(|| unsafe {
        let ([stream, _], ..) = resources();
        let auto_free = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
            .bits()
            .into();
        for (frees, flags, expected) in [(false, 0, 1), (true, 0, 0), (false, auto_free, 0)] {
            let (mut memory, mut graph, mut executable) = (0, null_mut(), null_mut());
            ok(cuStreamBeginCapture(stream, GLOBAL));
            ok(cuMemAllocAsync(&mut memory, 64, stream));
            if frees {
                ok(cuMemFreeAsync(memory, stream));
            }
            ok(cuStreamEndCapture(stream, &mut graph));
            ok(cuGraphInstantiateWithFlags(&mut executable, graph, flags));
            ok(cuGraphLaunch(executable, stream));
            assert_eq!(cuGraphLaunch(executable, stream).0, expected);
        }
    });
}

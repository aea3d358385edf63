//! Which calls wait, for what, and when a pageable source is read.

use std::ptr::null_mut;

use cuda_mock::isolated;
use cuda_sys::driver::*;

use crate::{blocks, found, load_poke, ok, resources};

#[test]
fn frees_loads_unloads_and_context_waits_stall() {
    isolated(|| unsafe {
        let ([stream, other], _, memory, pinned) = resources();
        let (module, registered) = (load_poke().0, vec![0_u8; 64].leak().as_mut_ptr().cast());
        let (ptx, none) = (c".version 8.0\n.target sm_75\n".as_ptr().cast(), null_mut());
        let library = &raw mut *Box::leak(Box::new(null_mut()));
        let load = || cuLibraryLoadData(library, ptx, null_mut(), none, 0, null_mut(), none, 0);
        assert!(!blocks(
            stream,
            &|| cuMemHostRegister(registered, 64, 0),
            || ()
        ));
        assert!(!blocks(stream, &|| cuMemAlloc(&mut 0, 64), || ()));
        assert!(!blocks(stream, &|| cuStreamSynchronize(other), || ()));
        assert!(blocks(stream, &|| cuStreamSynchronize(stream), || ()));
        ok(cuCtxSynchronize());
        assert_eq!(cuda_mock::stalls(), []);
        let stalling: [(_, &dyn Fn() -> _); 8] = [
            ("cuMemFree", &|| cuMemFree(memory)),
            ("cuMemFreeHost", &|| cuMemFreeHost(pinned.cast())),
            ("cuMemHostUnregister", &|| cuMemHostUnregister(registered)),
            ("cuModuleLoadData", &|| {
                cuModuleLoadData(&mut null_mut(), ptx)
            }),
            ("cuModuleUnload", &|| cuModuleUnload(module)),
            ("cuLibraryLoadData", &load),
            ("cuLibraryUnload", &|| cuLibraryUnload(*library)),
            ("cuCtxSynchronize", &|| cuCtxSynchronize()),
        ];
        for (name, call) in stalling {
            let mut stalls = Vec::new();
            blocks(stream, call, || stalls = cuda_mock::take_stalls());
            assert_eq!(
                stalls.iter().map(|call| call.name).collect::<Vec<_>>(),
                [name]
            );
        }
    });
}

#[test]
fn a_copy_blocks_if_both_ends_are_pinned() {
    isolated(|| unsafe {
        let ([stream, _], _, memory, pinned) = resources();
        let (pinned, registered, mut managed) =
            (pinned as u64, vec![0_u8; 64].leak().as_mut_ptr(), 0);
        ok(cuMemHostRegister(registered.cast(), 64, 0));
        ok(cuMemAllocManaged(&mut managed, 64, 1));
        for (to, from, expected) in [
            (pinned, pinned + 32, true),
            (registered as u64, pinned, true),
            (managed, pinned, false),
            (pinned, managed, false),
            (memory, pinned, false),
        ] {
            let rows = CUDA_MEMCPY2D {
                srcMemoryType: CU_MEMORYTYPE_UNIFIED,
                srcDevice: from,
                srcPitch: 16,
                dstMemoryType: CU_MEMORYTYPE_UNIFIED,
                dstDevice: to,
                dstPitch: 16,
                WidthInBytes: 8,
                Height: 2,
                ..Default::default()
            };
            assert_eq!(
                blocks(stream, &|| cuMemcpyAsync(to, from, 32, stream), || ()),
                expected
            );
            ok(cuStreamSynchronize(stream));
            assert_eq!(
                blocks(stream, &|| cuMemcpy2DAsync(&rows, stream), || ()),
                expected
            );
            ok(cuStreamSynchronize(stream));
        }
        assert_eq!((cuda_mock::stalls(), found()), (vec![], vec![]));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_pageable_source_is_read_late() {
    use cuda_mock::ViolationKind::{Race, UseAfterFree};

    isolated(|| unsafe {
        let ([stream, _], _, mut memory, _) = resources();
        ok(cuMemAlloc(&mut memory, 200_000));
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANON,
        );
        let source = libc::mmap(null_mut(), 200_000, access, flags, -1, 0).cast::<u8>();
        for (bytes, later, expected) in [
            (199_999, 2, (1, vec![])),
            (200_000, 1, (1, vec![])),
            (200_000, 2, (2, vec![Race])),
        ] {
            *source = 1;
            let hold = cuda_mock::hold(stream);
            ok(cuMemcpyHtoDAsync(memory, source.cast(), bytes, stream));
            *source = later;
            hold.release();
            let mut arrived = 0_u8;
            ok(cuMemcpyDtoHAsync(
                (&raw mut arrived).cast(),
                memory,
                1,
                stream,
            ));
            assert_eq!((arrived, found()), expected);
        }
        ok(cuMemcpyHtoDAsync(memory, source.cast(), 200_000, stream));
        // Unlike unmapping, this keeps the mock's own allocations from taking the addresses.
        assert_eq!(libc::mprotect(source.cast(), 200_000, libc::PROT_NONE), 0);
        assert_eq!(found(), [UseAfterFree]);
    });
}

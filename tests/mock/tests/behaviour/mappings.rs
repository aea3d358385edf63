//! Reserved address ranges, and the chunks that are mapped into them.

use cuda_mock::ViolationKind::{DoubleFree, Race, UseAfterFree};
use cuda_mock::{ResourceKind, isolated};
use cuda_sys::driver::*;

use crate::{MIB, capture, found, launch, load_poke, location, ok, resources, start, taken};

const CHUNK: usize = 2 * MIB;
const RANGE: usize = 64 << 30;

fn create(bytes: usize) -> Result<u64, i32> {
    let properties = CUmemAllocationProp {
        type_: CU_MEM_ALLOCATION_TYPE_PINNED,
        location: location(0),
        ..Default::default()
    };
    let mut handle = 0;
    match unsafe { cuMemCreate(&mut handle, bytes, &properties, 0) } {
        CUDA_SUCCESS => Ok(handle),
        CUresult(code) => Err(code),
    }
}

fn reserve() -> CUdeviceptr {
    let mut base = 0;
    ok(unsafe { cuMemAddressReserve(&mut base, RANGE, 0, 0, 0) });
    base
}

fn map_without_access(at: CUdeviceptr) {
    let handle = create(CHUNK).unwrap();
    ok(unsafe { cuMemMap(at, CHUNK, 0, handle, 0) });
    ok(unsafe { cuMemRelease(handle) });
}

fn map(base: CUdeviceptr, chunks: usize) {
    (0..chunks).for_each(|index| map_without_access(base + (index * CHUNK) as u64));
    let grant = CUmemAccessDesc {
        location: location(0),
        flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    ok(unsafe { cuMemSetAccess(base, chunks * CHUNK, &grant, 1) });
}

#[test]
fn adjacent_chunks_act_as_one_memory_until_they_are_unmapped() {
    isolated(|| unsafe {
        start();
        let base = reserve();
        map(base, 2);
        let live = cuda_mock::live_resources();
        let live = live
            .iter()
            .map(|it| (it.kind, it.handle - base as usize, it.bytes));
        let chunk = |offset| (ResourceKind::MappedMemory, offset, CHUNK);
        let range = (ResourceKind::AddressRange, 0, RANGE);
        assert_eq!(live.collect::<Vec<_>>(), [range, chunk(0), chunk(CHUNK)]);
        assert_eq!((taken(), create(8 << 30)), (2 * CHUNK, Err(2)));
        assert_eq!(
            (cuMemFree(base).0, cuMemFreeAsync(base, CU_STREAM_LEGACY).0),
            (1, 1)
        );

        let (seam, mut bytes) = (base + CHUNK as u64, [0_u8; 4]);
        ok(cuMemsetD8(seam - 1, 7, 2));
        ok(cuDevicePrimaryCtxReset(0));
        start();
        ok(cuMemcpyDtoH(bytes.as_mut_ptr().cast(), seam - 2, 4));
        assert_eq!(bytes, [0xcd, 7, 7, 0xcd]);

        assert_eq!(
            (
                cuMemUnmap(base, 3 * CHUNK).0,
                cuMemAddressFree(base, RANGE).0
            ),
            (1, 1)
        );
        ok(cuMemUnmap(base, 2 * CHUNK));
        assert_eq!((cuMemUnmap(base, CHUNK).0, found()), (1, vec![DoubleFree]));
        assert_eq!((cuMemsetD8(base, 0, 1).0, found()), (1, vec![UseAfterFree]));
        ok(cuMemAddressFree(base, RANGE));
        assert_eq!(taken(), 0);
        cuda_mock::assert_clean();
    });
}

fn assert_that_the_second_chunk_is_out_of_reach(mapped: bool) {
    isolated(|| unsafe {
        let ([stream, _], _, memory, _) = resources();
        let base = reserve();
        let beyond = base + CHUNK as u64;
        map(base, 1);
        if mapped {
            map_without_access(beyond);
        }
        assert_eq!(cuMemsetD8Async(beyond - 1, 0, 2, stream).0, 1);
        assert_eq!(cuMemcpyAsync(memory, beyond, 1, stream).0, 1);
        let (_, poke) = load_poke();
        for (at, status) in [(beyond - 1, 0), (beyond, 700)] {
            ok(launch(poke, 1, stream, at));
            assert_eq!(cuStreamSynchronize(stream).0, status);
        }
    });
}

#[test]
fn unmapped_memory_cannot_be_touched() {
    assert_that_the_second_chunk_is_out_of_reach(false);
}

#[test]
fn memory_without_access_cannot_be_touched() {
    assert_that_the_second_chunk_is_out_of_reach(true);
}

#[test]
fn unmapping_under_work_that_the_host_has_not_waited_for_is_a_violation() {
    isolated(|| unsafe {
        let ([stream, _], ..) = resources();
        let (base, (_, poke)) = (reserve(), load_poke());
        for (waits, expected) in [(true, vec![]), (false, vec![Race])] {
            map(base, 2);
            ok(launch(poke, 1, stream, base + CHUNK as u64));
            if waits {
                ok(cuStreamSynchronize(stream));
            }
            ok(cuMemUnmap(base, 2 * CHUNK));
            assert_eq!(found(), expected);
        }
        map(base, 1);
        let hold = cuda_mock::hold(stream);
        ok(launch(poke, 1, stream, base));
        ok(cuMemUnmap(base, CHUNK));
        map(base, 1);
        hold.release();
        assert_eq!(found(), [UseAfterFree]);
    });
}

#[test]
fn a_race_is_found_among_thousands_of_buffers_in_one_chunk() {
    isolated(|| unsafe {
        let ([first, second], ..) = resources();
        let base = reserve();
        map(base, 1);
        for index in 0..4096 {
            let stream = [first, second][index as usize % 2];
            ok(cuMemsetD8Async(base + index * 512, 0, 512, stream));
        }
        assert_eq!(found(), []);
        ok(cuMemsetD8Async(base + 511, 0, 1, second));
        assert_eq!(found(), [Race]);
    });
}

#[test]
fn mapping_neither_waits_nor_harms_a_capture() {
    isolated(|| unsafe {
        let ([first, second], ..) = resources();
        let _busy = cuda_mock::hold(second);
        let end = capture(first, CU_STREAM_CAPTURE_MODE_GLOBAL, || {
            let base = reserve();
            map(base, 1);
            ok(cuMemUnmap(base, CHUNK));
            ok(cuMemAddressFree(base, RANGE));
        });
        assert_eq!(end, 0);
    });
}

#[test]
fn devices_without_the_attribute_refuse_mappings() {
    isolated(|| {
        start();
        let attribute = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        cuda_mock::set_attribute(0, attribute, 0);
        assert_eq!(create(CHUNK), Err(801));
        assert_eq!(
            unsafe { cuMemAddressReserve(&mut 0, CHUNK, 0, 0, 0) }.0,
            801
        );
    });
}

//! What a pool takes from the device and from the address space, and when it gives that back.

use cuda_mock::isolated;
use cuda_sys::driver::*;

use crate::{MIB, create_pool, ok, start, taken};

const STREAM: CUstream = CU_STREAM_PER_THREAD;
const CHUNK: usize = 32 * MIB;
const GIB: usize = 1 << 30;

fn pool_keeping(mut threshold: usize) -> CUmemoryPool {
    start();
    let (pool, attribute) = (create_pool(0).unwrap(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    ok(unsafe { cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()) });
    pool
}

fn allocate(pool: CUmemoryPool, bytes: usize) -> CUdeviceptr {
    let mut address = 0;
    ok(unsafe { cuMemAllocFromPoolAsync(&mut address, bytes, pool, STREAM) });
    address
}

fn free_and_wait(address: CUdeviceptr) {
    ok(unsafe { cuMemFreeAsync(address, STREAM) });
    ok(unsafe { cuStreamSynchronize(STREAM) });
}

/// The pool is the only user of the device, so the device's figure must agree.
#[track_caller]
fn reserved(pool: CUmemoryPool) -> usize {
    let (mut bytes, attribute) = (0, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    ok(unsafe { cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()) });
    assert_eq!(bytes, taken());
    bytes
}

#[test]
fn one_live_block_keeps_its_chunk() {
    isolated(|| {
        let pool = pool_keeping(0);
        let blocks = [CHUNK - 512, 1, CHUNK - 512, 1].map(|bytes| allocate(pool, bytes));
        for (index, chunks_left) in [(0, 2), (2, 2), (1, 1), (3, 0)] {
            free_and_wait(blocks[index]);
            assert_eq!(reserved(pool), chunks_left * CHUNK);
        }
    });
}

#[test]
fn freed_memory_goes_back_after_a_wait_down_to_the_threshold_and_by_trimming() {
    isolated(|| unsafe {
        let pool = pool_keeping(3 * CHUNK);
        ok(cuMemFreeAsync(allocate(pool, 5 * CHUNK), STREAM));
        cuda_mock::run_pending();
        ok(cuMemPoolTrimTo(pool, 0));
        assert_eq!(reserved(pool), 5 * CHUNK);
        ok(cuStreamSynchronize(STREAM));
        assert_eq!(reserved(pool), 3 * CHUNK);
        ok(cuMemPoolTrimTo(pool, CHUNK + 1));
        assert_eq!(reserved(pool), 2 * CHUNK);
        ok(cuMemPoolDestroy(pool));
        assert_eq!(taken(), 0);
    });
}

#[test]
fn kept_memory_goes_to_an_allocation_that_runs_short() {
    isolated(|| unsafe {
        let pool = pool_keeping(usize::MAX);
        free_and_wait(allocate(pool, 5 * GIB));
        let larger = allocate(pool, 6 * GIB);
        assert_eq!(cuMemAlloc(&mut 0, 4 * GIB).0, 2);
        free_and_wait(larger);
        assert_eq!(reserved(pool), 6 * GIB);
        ok(cuMemAlloc(&mut 0, 4 * GIB));
        assert_eq!(taken(), 4 * GIB);
    });
}

#[test]
fn a_seeded_trace_never_loses_or_invents_memory() {
    isolated(|| {
        let (pool, mut random) = (pool_keeping(2 * CHUNK), fastrand::Rng::with_seed(1));
        let mut live = Vec::new();
        for _ in 0..1000 {
            if live.len() < random.usize(1..40) {
                let bytes = random.usize(1..100) << random.u32(0..=20);
                live.push((allocate(pool, bytes), bytes));
            } else {
                free_and_wait(live.swap_remove(random.usize(..live.len())).0);
            }
            assert!(reserved(pool) >= live.iter().map(|(_, bytes)| bytes).sum());
        }
        live.into_iter().for_each(|(block, _)| free_and_wait(block));
        assert_eq!(reserved(pool), 2 * CHUNK);
    });
}

#[test]
fn pools_and_reservations_share_a_limited_address_space() {
    isolated(|| unsafe {
        start();
        cuda_mock::set_address_space(16 * GIB);
        let (pool, mut range) = (create_pool(0).unwrap(), 0);
        assert_eq!(cuMemAddressReserve(&mut range, 2 * MIB, 0, 0, 0).0, 2);
        ok(cuMemPoolDestroy(pool));
        ok(cuMemAddressReserve(&mut range, 8 * GIB, 0, 0, 0));
        assert_eq!(create_pool(0), Err(2));
        assert_eq!(cuMemAllocAsync(&mut 0, 16, STREAM).0, 2);
        ok(cuMemPoolDestroy(create_pool(8 * GIB).unwrap()));
        ok(cuMemAddressFree(range, 8 * GIB));
        ok(cuMemAllocAsync(&mut 0, 16, STREAM));
    });
}

//! Uses the helper threads, for the scenario that then unloads this library. A panic aborts.

use std::{pin::pin, task::Context, task::Waker, thread, time::Duration};

use cuda_safe::{Device, Result, Stream, owned::Limits, sys};

/// Sends this library's CUDA calls to the host's mock.
///
/// # Safety
///
/// The resolver must be sound, and come from the same compiler and the same `cuda-sys`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn use_resolver(resolver: &sys::Resolver) {
    // SAFETY: the caller vouches for it.
    unsafe { sys::set_resolver(*resolver) }.unwrap();
}

/// Makes two large copies and awaits a future.
#[unsafe(no_mangle)]
pub extern "C" fn work() {
    copy_and_await().unwrap();
}

fn copy_and_await() -> Result<()> {
    let device = Device::new(0)?;
    // A small machine would otherwise copy without helpers.
    device.set_limits(Limits {
        copy_threads: 2,
        ..device.limits()
    })?;
    let (stream, bytes) = (Stream::new(device)?, vec![7_u8; 8 << 20]);
    assert!(stream.download(&stream.upload(&bytes)?)? == bytes);
    // A future that is dropped goes to the watcher, however soon its work ends.
    drop(stream.completion());
    // Parking would give this thread a destructor in the library, which keeps that loaded.
    let mut future = pin!(stream.completion());
    loop {
        match (future.as_mut()).poll(&mut Context::from_waker(Waker::noop())) {
            std::task::Poll::Ready(result) => return result,
            std::task::Poll::Pending => thread::sleep(Duration::from_millis(1)),
        }
    }
}

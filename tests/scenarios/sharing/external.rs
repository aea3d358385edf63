//! Another API's memory and semaphores. On a GPU they need Vulkan, which `tests/consumers/vulkan` has.

use std::{io::Read, os::unix::net::UnixStream, thread};

use cuda_safe::{
    Kind, Result,
    external::{self, MemoryKind, Semaphore, SemaphoreKind},
};
use cuda_tests::{
    Scenario,
    owned::{Busy, INJECTED, Outcome, Rig, assert_fails, assert_invalid, sharing::exported_file},
    owned_scenarios,
};

fn timeline(rig: &Rig) -> Result<Semaphore> {
    // SAFETY: the mock takes any file.
    unsafe { Semaphore::import(rig.device, exported_file(), SemaphoreKind::VulkanTimeline) }
}

fn a_semaphore_orders_a_buffer_with_the_other_api_on_every_stream(rig: &Rig) -> Outcome {
    let (stream, worker, semaphore) = (rig.stream()?, rig.stream()?, timeline(rig)?);
    // SAFETY: the file has four bytes.
    let mut buffer = unsafe {
        external::import_memory(&stream, exported_file(), MemoryKind::VulkanDedicated, 4)
    }?;
    let (raw, mut copy) = (semaphore.as_raw(), worker.zeros(4)?);
    semaphore.wait(&stream, 5, &[buffer.view_mut().access()])?;
    worker.copy(&buffer, &mut copy)?;
    cuda_mock::signal_semaphore(raw, 4);
    assert!(!worker.is_done()?);
    cuda_mock::signal_semaphore(raw, 5);
    assert_eq!(worker.download(&copy)?, [0, 1, 2, 3]);

    let busy = Busy::on(&worker)?;
    worker.fill(&mut buffer, 9)?;
    semaphore.signal(&stream, 6, &[buffer.view().access()])?;
    drop((semaphore, buffer));
    assert_eq!(cuda_mock::semaphore_value(raw), Some(5));
    drop(busy);
    assert_eq!(cuda_mock::semaphore_value(raw), Some(6));
    Ok(())
}

fn an_import_that_fails_closes_its_handle(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let _failure = cuda_mock::fail_always("cuImportExternalMemory", INJECTED);
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    // SAFETY: both are refused.
    unsafe {
        assert_fails(
            external::import_memory(&stream, theirs.into(), MemoryKind::Vulkan, 4),
            Kind::Cuda,
            "cuImport",
        );
        assert_invalid(
            external::import_memory(&stream, exported_file(), MemoryKind::Vulkan, 0),
            "empty",
        );
    }
    assert_eq!(ours.read(&mut [0])?, 0);
    let semaphore = timeline(rig)?;
    assert_fails(
        stream.capture(|_| semaphore.wait(&stream, 1, &[])),
        Kind::Capturing,
        "around the graph",
    );
    Ok(())
}

/// The driver closes the descriptor of such a file. Closing it again would abort a debug build, and otherwise
/// close whichever file another thread has opened meanwhile.
fn a_file_that_is_no_export_is_refused_and_closed_once(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let import = || -> Outcome {
        for _ in 0..100 {
            let ((ours, memory), (_, semaphore)) = (UnixStream::pair()?, UnixStream::pair()?);
            // SAFETY: both are refused.
            let errors = unsafe {
                let memory = external::import_memory(&stream, memory.into(), MemoryKind::Vulkan, 4);
                let kind = SemaphoreKind::VulkanTimeline;
                [
                    memory.err(),
                    Semaphore::import(rig.device, semaphore.into(), kind).err(),
                ]
            };
            assert!(
                errors.iter().all(|it| it.is_some_and(|it| !it.is_sticky())),
                "{errors:?}"
            );
            ours.set_nonblocking(true)?;
            assert_eq!((&ours).read(&mut [0])?, 0);
        }
        Ok(())
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| import().unwrap()))));
    Ok(())
}

/// The other API takes the value 2 to mean that the work before the value 1 is done as well.
fn signals_of_a_timeline_keep_their_order_across_streams(rig: &Rig) -> Outcome {
    let (first, second, semaphore) = (rig.stream()?, rig.stream()?, timeline(rig)?);
    let (waiter, busy) = (rig.stream()?, Busy::on(&first)?);
    semaphore.wait(&waiter, 2, &[])?;
    semaphore.signal(&first, 1, &[])?;
    semaphore.signal(&second, 2, &[])?;
    assert_eq!(cuda_mock::semaphore_value(semaphore.as_raw()), Some(0));
    drop(busy);
    Ok(waiter.synchronize()?)
}

pub fn scenarios() -> Vec<Scenario> {
    owned_scenarios![
        anywhere checked: a_file_that_is_no_export_is_refused_and_closed_once;
        mock checked:
            signals_of_a_timeline_keep_their_order_across_streams,
            a_semaphore_orders_a_buffer_with_the_other_api_on_every_stream,
            an_import_that_fails_closes_its_handle;
    ]
}

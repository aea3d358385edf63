//! Futures and the life of the process: its threads, a fork, and its exit.

#[cfg(unix)]
use std::{sync::Mutex, task::Poll};

#[cfg(unix)]
use cuda_safe::{Class, Completion, Kind, Stream};
#[cfg(unix)]
use cuda_tests::owned::footprint::assert_helpers_end;
#[cfg(unix)]
use cuda_tests::owned::{
    assert_fails,
    awaiting::{Task, block_on},
    in_child, reports, unchecked,
};
use cuda_tests::{
    Scenario,
    owned::{
        Outcome, Rig,
        awaiting::{Asleep, Gate, SEVERAL},
    },
};

#[cfg(unix)]
fn a_forked_child_gets_errors_and_the_parent_goes_on(rig: &Rig) -> Outcome {
    let (stream, event) = (rig.stream()?, cuda_safe::Event::new(rig.device)?);
    let gate = Gate::on(&stream)?;
    stream.record(&event)?;
    let mut futures = vec![event.completion(), event.completion()];
    futures.extend([(); SEVERAL].map(|()| stream.completion()));
    assert!(
        Task::default()
            .run_until_asleep(&mut futures[0])
            .is_pending()
    );
    for poll_first in [true, false] {
        assert!(in_child(|| {
            futures.extend([stream.completion(), event.completion()]);
            for future in futures.iter_mut().filter(|_| poll_first) {
                let Poll::Ready(result) = Task::default().poll(future) else {
                    panic!("nothing in this child could wake the future");
                };
                assert_fails(result, Kind::Forked, "forked");
            }
            futures.clear();
            reports::take().is_empty()
        }));
    }
    drop(gate);
    Ok(futures.into_iter().try_for_each(block_on)?)
}

/// The scenario passes if its process ends, and with status 0.
fn the_process_exits_while_futures_wait(rig: &Rig) -> Outcome {
    let stream = rig.stream()?;
    let _gate = Gate::on(&stream)?;
    let _futures = [(); SEVERAL].map(|()| Asleep::new(stream.completion()));
    std::process::exit(0)
}

#[cfg(unix)]
fn a_future_after_the_driver_has_shut_down_fails() {
    static SURVIVORS: Mutex<Option<(Stream, Completion)>> = Mutex::new(None);
    extern "C" fn at_exit() {
        let (stream, pending) = SURVIVORS.lock().unwrap().take().unwrap();
        for future in [pending, stream.completion()] {
            assert_eq!(block_on(future).unwrap_err().class(), Class::ShuttingDown);
        }
    }
    // SAFETY: it is a plain function. Being older than CUDA's handler, it runs after that.
    assert_eq!(unsafe { libc::atexit(at_exit) }, 0);
    unchecked(|rig| {
        let stream = rig.stream()?;
        std::mem::forget(Gate::on(&stream)?);
        drop([(); SEVERAL].map(|()| stream.completion()));
        let mut pending = stream.completion();
        assert!(Task::default().run_until_asleep(&mut pending).is_pending());
        *SURVIVORS.lock()? = Some((stream, pending));
        Ok(())
    });
}

/// Each thread's stack takes this much address space in the scenario below.
#[cfg(target_os = "linux")]
const STACK: u64 = 1 << 30;

#[cfg(target_os = "linux")]
fn a_helper_that_cannot_start_is_an_error_and_starts_later(rig: &Rig) -> Outcome {
    use cuda_tests::owned::reusing::{LARGE_COPY, allow_copy_threads};

    let stream = rig.stream()?;
    allow_copy_threads(rig.device, 2)?;
    unsafe extern "C" {
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> i32;
    }
    // SAFETY: the attributes are initialised first, and only this process is affected.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK as usize);
        assert_eq!(pthread_setattr_default_np(&attributes), 0);
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmSize:");
    let used = 1024 * words.nth(1).ok_or("no VmSize")?.parse::<u64>()?;
    let limit = |rlim_cur| {
        let rlim_max = libc::RLIM_INFINITY;
        // SAFETY: it reads one live record, and lowers only this process's soft limit.
        let status =
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur, rlim_max }) };
        assert_eq!(status, 0);
    };
    let gate = Gate::on(&stream)?;
    limit(used + STACK * 3 / 4);
    assert_fails(block_on(&stream), Kind::HostOutOfMemory, "helper thread");
    // A large copy does without its helpers, and a wait does the housekeeping.
    let (other, data) = (rig.stream()?, vec![7_u8; LARGE_COPY]);
    assert!(other.download(&other.upload(&data)?)? == data);
    limit(libc::RLIM_INFINITY);
    let futures = [(); SEVERAL].map(|()| Asleep::new(stream.completion()));
    drop(gate);
    futures.into_iter().try_for_each(Asleep::resume)?;
    assert_helpers_end();
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let groups = [
        cuda_tests::owned_scenarios![anywhere unchecked: the_process_exits_while_futures_wait],
        #[cfg(unix)]
        cuda_tests::owned_scenarios![anywhere drained: a_forked_child_gets_errors_and_the_parent_goes_on],
        #[cfg(unix)]
        cuda_tests::scenarios![anywhere: a_future_after_the_driver_has_shut_down_fails].to_vec(),
        #[cfg(target_os = "linux")]
        cuda_tests::owned_scenarios![mock drained: a_helper_that_cannot_start_is_an_error_and_starts_later],
    ];
    groups.concat()
}

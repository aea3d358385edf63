//! The life of the process as CUDA sees it: initialisation, fork and exit.

use std::ffi::c_int;

use cuda_sys::driver::*;

use crate::entry::{Outcome, require};
use crate::model::callbacks::on_callback_thread;
use crate::state::{Session, State};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Life {
    #[default]
    Fresh,
    Initialized,
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix forks"))]
    Forked,
    Exiting,
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

impl State {
    pub(crate) fn initialize(&mut self) -> Outcome {
        extern "C" fn exiting() {
            let mut cuda = Session::begin();
            if cuda.life == Life::Initialized {
                cuda.life = Life::Exiting;
            }
        }
        require(!self.devices.is_empty(), CUDA_ERROR_NO_DEVICE)?;
        if self.life == Life::Fresh {
            // As with the real driver, handlers registered before this one run after it.
            require(cfg!(miri) || atexit(exiting) == 0, CUDA_ERROR_OUT_OF_MEMORY)?;
            self.life = Life::Initialized;
        }
        self.usable()
    }

    /// Whether this thread may call CUDA at all.
    pub(crate) fn usable(&self) -> Outcome {
        match self.life {
            Life::Fresh | Life::Forked => Err(CUDA_ERROR_NOT_INITIALIZED),
            Life::Exiting => Err(CUDA_ERROR_DEINITIALIZED),
            Life::Initialized => require(!on_callback_thread(), CUDA_ERROR_NOT_PERMITTED),
        }
    }
}

/// Holds the lock across `fork`, so that a child never inherits it from a thread that it lacks.
#[cfg(unix)]
pub(crate) fn watch_for_forks() {
    use std::cell::Cell;
    use std::mem::ManuallyDrop;

    type Handler = extern "C" fn();
    unsafe extern "C" {
        safe fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }
    thread_local! {
        static HELD: Cell<Option<ManuallyDrop<Session>>> = const { Cell::new(None) };
    }
    extern "C" fn prepare() {
        HELD.set(Some(ManuallyDrop::new(Session::begin())));
    }
    extern "C" fn parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn child() {
        let held = HELD.take().map(ManuallyDrop::into_inner);
        if let Some(mut cuda) = held.filter(|cuda| cuda.life != Life::Fresh) {
            cuda.life = Life::Forked;
        }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| assert_eq!(pthread_atfork(prepare, parent, child), 0, "pthread_atfork"));
}

#[cfg(not(unix))]
pub(crate) fn watch_for_forks() {}

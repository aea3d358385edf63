//! What the layer needs of threads without `std`: identity, thread-local values and backing off.

use core::ffi::c_void;

use super::Lock;
use super::atomic::{AtomicUsize, Ordering};
use crate::{Result, fallible::host_out_of_memory};

/// Tells living threads apart. The system may give it to a new thread once its own has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadId(usize);

impl ThreadId {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(system::thread_id())
    }

    /// It is never zero.
    #[inline]
    pub(crate) fn number(self) -> usize {
        self.0
    }
}

/// Names a thread, and is never given to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadNumber(usize);

static NUMBER: ThreadLocal = ThreadLocal::new();

impl ThreadNumber {
    pub(crate) fn current() -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        if NUMBER.get() == 0 {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            NUMBER.set(number).ok_or_else(host_out_of_memory)?;
        }
        Ok(Self(NUMBER.get()))
    }

    pub(crate) fn is_current(self) -> bool {
        NUMBER.get() == self.0
    }
}

/// A number of which each thread has its own, at first zero.
///
/// The field is one more than the system's key, or zero before any thread has set a value.
pub(crate) struct ThreadLocal(AtomicUsize);

/// While this lives, [`ThreadLocal::enter`] fails on this thread.
pub(crate) struct Entered(&'static ThreadLocal);

impl ThreadLocal {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    fn key(&self) -> Option<system::Key> {
        Some(self.0.load(Ordering::Acquire).checked_sub(1)? as system::Key)
    }

    fn get(&self) -> usize {
        self.key().map_or(0, system::get)
    }

    /// Fails only if the system has no room for the key, or for this thread's first value.
    fn set(&self, value: usize) -> Option<()> {
        static CREATING: Lock<()> = Lock::new(());
        if self.key().is_none() {
            let _creating = CREATING.lock();
            if self.key().is_none() {
                (self.0).store(system::create()? as usize + 1, Ordering::Release);
            }
        }
        system::set(self.key()?, value)
    }

    pub(crate) fn is_entered(&self) -> bool {
        self.get() != 0
    }

    /// Marks this thread as inside some section of code, unless it is inside already.
    pub(crate) fn enter(&'static self) -> Option<Entered> {
        (self.get() == 0).then(|| {
            self.set(1);
            Entered(self)
        })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

/// One thread's wait for another. It spins at first, then yields, and then naps, so that a long wait
/// holds no core and lets threads of lower priority run.
#[derive(Default)]
pub(crate) struct Backoff(u16);

impl Backoff {
    #[cold]
    pub(crate) fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            ..64 => core::hint::spin_loop(),
            64..320 => system::yield_now(),
            _ => system::nap(),
        }
    }
}

/// Keeps the shared library that holds this code loaded for good. It is called before the code is
/// handed to a thread or a callback, which would crash if a plugin's host unloaded it meanwhile.
pub(crate) fn keep_code_loaded() {
    static KEPT: AtomicUsize = AtomicUsize::new(0);
    if KEPT.swap(1, Ordering::Relaxed) == 0 && !cfg!(miri) {
        system::pin_library(keep_code_loaded as *const c_void);
    }
}

#[cfg(unix)]
mod system {
    use core::ffi::c_void;

    pub(super) type Key = libc::pthread_key_t;

    #[inline]
    pub(super) fn thread_id() -> usize {
        // SAFETY: it has no precondition.
        unsafe { libc::pthread_self() as usize }
    }

    pub(super) fn create() -> Option<Key> {
        let mut key = 0;
        // SAFETY: the output is a local.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    }

    pub(super) fn get(key: Key) -> usize {
        // SAFETY: keys come from `create`, and are never deleted.
        unsafe { libc::pthread_getspecific(key) }.addr()
    }

    pub(super) fn set(key: Key, value: usize) -> Option<()> {
        let value = core::ptr::without_provenance(value);
        // SAFETY: the key exists, and has no destructor to take the value for a pointer.
        (unsafe { libc::pthread_setspecific(key, value) } == 0).then_some(())
    }

    pub(super) fn yield_now() {
        // SAFETY: it has no precondition.
        unsafe { libc::sched_yield() };
    }

    pub(super) fn nap() {
        let (tv_sec, tv_nsec) = (0, 50_000);
        // SAFETY: the time is valid, and what is left of it is not asked for.
        unsafe { libc::nanosleep(&libc::timespec { tv_sec, tv_nsec }, core::ptr::null_mut()) };
    }

    pub(super) fn pin_library(code: *const c_void) {
        // SAFETY: the record is plain data, and its file name is used only if `dladdr` set it.
        // Nothing new is loaded. For the main program the call fails, and none is needed.
        unsafe {
            let mut found: libc::Dl_info = core::mem::zeroed();
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            if libc::dladdr(code, &mut found) != 0 && libc::dlopen(found.dli_fname, flags).is_null()
            {
                libc::dlerror();
            }
        }
    }
}

#[cfg(windows)]
mod system {
    use core::ffi::c_void;

    pub(super) type Key = u32;

    // The safe ones check their index, and never take a value for a pointer.
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentThreadId() -> u32;
        safe fn TlsAlloc() -> Key;
        safe fn TlsGetValue(key: Key) -> usize;
        fn TlsSetValue(key: Key, value: usize) -> i32;
        safe fn SwitchToThread() -> i32;
        safe fn Sleep(milliseconds: u32);
        fn GetModuleHandleExW(flags: u32, name: *const c_void, module: *mut usize) -> i32;
    }

    #[inline]
    pub(super) fn thread_id() -> usize {
        GetCurrentThreadId() as usize
    }

    pub(super) fn create() -> Option<Key> {
        Some(TlsAlloc()).filter(|&key| key != Key::MAX)
    }

    pub(super) fn get(key: Key) -> usize {
        TlsGetValue(key)
    }

    pub(super) fn set(key: Key, value: usize) -> Option<()> {
        // SAFETY: the key came from `create`, so it is ours to write.
        (unsafe { TlsSetValue(key, value) } != 0).then_some(())
    }

    pub(super) fn yield_now() {
        SwitchToThread();
    }

    pub(super) fn nap() {
        Sleep(1);
    }

    pub(super) fn pin_library(code: *const c_void) {
        const PIN: u32 = 1;
        const FROM_ADDRESS: u32 = 4;
        // SAFETY: with these flags the name is an address inside the module.
        unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, code, &mut 0) };
    }
}

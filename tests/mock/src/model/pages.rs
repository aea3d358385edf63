//! Ranges of the host's address space, which cost memory only where they are committed and touched.

/// A range that nothing else in the process can be given until this is dropped.
pub(crate) struct Pages {
    pub(crate) start: usize,
    bytes: usize,
}

impl Pages {
    pub(crate) fn reserve(bytes: usize) -> Option<Self> {
        system::reserve(bytes).map(|start| Self { start, bytes })
    }

    /// Makes whole pages of the range usable, or takes them and their contents away again. It says
    /// whether the system agreed.
    pub(crate) fn set_committed(&self, start: usize, bytes: usize, committed: bool) -> bool {
        assert!(self.start <= start && start + bytes <= self.start + self.bytes);
        // SAFETY: the pages are this range's own, and the mock keeps no reference into them.
        unsafe { system::set_committed(start, bytes, committed) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `reserve` returned this range, and nothing else releases it.
        unsafe { system::release(self.start, self.bytes) };
    }
}

/// Miri cannot change a mapping, so there a range is usable from the start.
#[cfg(miri)]
mod system {
    use std::alloc::{Layout, alloc_zeroed, dealloc};

    pub(super) fn reserve(bytes: usize) -> Option<usize> {
        let layout = Layout::array::<u8>(bytes.max(1)).ok()?;
        // SAFETY: the size is not zero.
        Some(unsafe { alloc_zeroed(layout) } as usize).filter(|&start| start != 0)
    }

    pub(super) unsafe fn set_committed(_start: usize, _bytes: usize, _committed: bool) -> bool {
        true
    }

    pub(super) unsafe fn release(start: usize, bytes: usize) {
        // SAFETY: `reserve` allocated the range with this layout, and the caller is done with it.
        unsafe {
            dealloc(
                start as _,
                Layout::from_size_align_unchecked(bytes.max(1), 1),
            )
        };
    }
}

#[cfg(all(unix, not(miri)))]
mod system {
    use libc::{MAP_ANON, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE};
    use libc::{PROT_NONE, PROT_READ, PROT_WRITE, c_int, mmap, munmap};

    const LAZY: c_int = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;

    pub(super) fn reserve(bytes: usize) -> Option<usize> {
        // SAFETY: without `MAP_FIXED` the system picks addresses that nothing uses.
        let start = unsafe { mmap(std::ptr::null_mut(), bytes, PROT_NONE, LAZY, -1, 0) };
        (start != MAP_FAILED).then_some(start as usize)
    }

    pub(super) unsafe fn set_committed(start: usize, bytes: usize, committed: bool) -> bool {
        let protection = if committed {
            PROT_READ | PROT_WRITE
        } else {
            PROT_NONE
        };
        // SAFETY: the caller owns the pages that this replaces.
        unsafe { mmap(start as _, bytes, protection, LAZY | MAP_FIXED, -1, 0) != MAP_FAILED }
    }

    pub(super) unsafe fn release(start: usize, bytes: usize) {
        // SAFETY: the caller owns the range and is done with it.
        unsafe { munmap(start as _, bytes) };
    }
}

#[cfg(all(windows, not(miri)))]
mod system {
    const MEM_COMMIT: u32 = 0x1000;
    const MEM_RESERVE: u32 = 0x2000;
    const MEM_DECOMMIT: u32 = 0x4000;
    const MEM_RELEASE: u32 = 0x8000;
    const PAGE_READWRITE: u32 = 4;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualAlloc(start: *mut u8, bytes: usize, kind: u32, protection: u32) -> *mut u8;
        fn VirtualFree(start: *mut u8, bytes: usize, kind: u32) -> i32;
    }

    pub(super) fn reserve(bytes: usize) -> Option<usize> {
        // SAFETY: given no address, the system picks one that nothing uses.
        let start =
            unsafe { VirtualAlloc(std::ptr::null_mut(), bytes, MEM_RESERVE, PAGE_READWRITE) };
        (!start.is_null()).then_some(start as usize)
    }

    pub(super) unsafe fn set_committed(start: usize, bytes: usize, committed: bool) -> bool {
        // SAFETY: the caller owns the pages.
        unsafe {
            if committed {
                !VirtualAlloc(start as _, bytes, MEM_COMMIT, PAGE_READWRITE).is_null()
            } else {
                VirtualFree(start as _, bytes, MEM_DECOMMIT) != 0
            }
        }
    }

    pub(super) unsafe fn release(start: usize, _bytes: usize) {
        // SAFETY: the caller owns the range and is done with it.
        unsafe { VirtualFree(start as _, 0, MEM_RELEASE) };
    }
}

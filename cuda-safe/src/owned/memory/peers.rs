//! Lets one GPU's work reach another GPU's memory, over the link between them.
//!
//! CUDA has a call for each kind of memory, so the driver is asked which kind an address has. That serves
//! this crate's allocator, pools and other code's memory alike.

use core::ffi::c_void;

use bytemuck::Pod;

use super::{DeviceBuffer, SharedBuffer, Span, backing::full_access};
use crate::owned::base::{Device, capturing, check_thread, invalid};
use crate::owned::order::Place;
use crate::sys::driver::{self as sys, CUdeviceptr, CUmemoryPool};
use crate::{Result, driver};

/// The call that memory came from.
enum MemoryKind {
    Plain,
    Pool(CUmemoryPool),
    Mapped,
}

/// The memory's device must be current.
fn kind_of(address: CUdeviceptr) -> Result<MemoryKind> {
    let (mut pool, mut is_plain): (CUmemoryPool, u32) = (core::ptr::null_mut(), 0);
    let attributes = [
        sys::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        sys::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    ];
    let answers: [*mut c_void; 2] = [(&raw mut pool).cast(), (&raw mut is_plain).cast()];
    // SAFETY: the first attribute is a pool's handle, and the second a boolean of at most four bytes.
    unsafe { driver::pointer_get_attributes(&attributes, &answers, address) }?;
    Ok(match (pool.is_null(), is_plain) {
        (false, _) => MemoryKind::Pool(pool),
        (true, 0) => MemoryKind::Mapped,
        (true, _) => MemoryKind::Plain,
    })
}

/// Gives `peer` access to each mapping under the span. A mapping keeps that until it is unmapped, so a page
/// that the allocator reuses is only asked about.
fn open_mappings(span: Span<'_>, peer: Device) -> Result<()> {
    let (access, mut address) = (full_access(peer), span.address);
    while address < span.address + span.bytes as u64 {
        let (start, bytes) = driver::mem_get_address_range(address)?;
        if driver::mem_get_access(&access.location, address)? != access.flags {
            // SAFETY: the span keeps the mapping alive, and this takes access from nobody.
            unsafe { driver::mem_set_access(start, bytes, &[access]) }?;
        }
        address = (start + bytes as u64).max(address + 1);
    }
    Ok(())
}

/// Lets `peer` reach every plain allocation of `owner`.
fn open_context(owner: Device, peer: Device) -> Result<()> {
    if owner.as_raw() == peer.as_raw() {
        return Err(invalid(
            &"another context of the same GPU cannot use a plain allocation: copy it, or use an ordinary buffer",
        ));
    }
    let (context, _current) = (owner.context()?, peer.enter()?);
    // SAFETY: a device's context is valid, and this takes access from nobody.
    match unsafe { driver::ctx_enable_peer_access(context) } {
        Err(error) if error.code() == Some(sys::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.0) => Ok(()),
        enabled => enabled,
    }
}

/// Whether a copy on `device` can use the span directly. Mappings are opened to it on the way. Pools and
/// contexts are not, since other code shares their settings.
pub(crate) fn reach_for_copy(span: Span<'_>, device: Device) -> Result<bool> {
    let owner = span.resource.device();
    if owner == device || span.resource.has_peer(device) {
        return Ok(true);
    } else if span.resource.place() != Place::Device
        || span.bytes == 0
        || !device.can_access(owner)?
    {
        return Ok(false);
    }
    let _entered = owner.enter_relaxed()?;
    match kind_of(span.address)? {
        MemoryKind::Plain => return Ok(false),
        MemoryKind::Pool(pool) => {
            let wanted = full_access(device);
            // SAFETY: the span keeps its pool alive.
            return Ok(
                unsafe { driver::mem_pool_get_access(pool, &wanted.location) }? == wanted.flags,
            );
        }
        MemoryKind::Mapped => {}
    }
    // The copy can still go through the host if this is no mapping after all, or the link is used up.
    let refusals = [
        sys::CUDA_ERROR_INVALID_VALUE,
        sys::CUDA_ERROR_INVALID_DEVICE,
        sys::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
        sys::CUDA_ERROR_TOO_MANY_PEERS,
    ];
    match open_mappings(span, device) {
        Err(error) if refusals.iter().any(|it| error.code() == Some(it.0)) => Ok(false),
        opened => opened.map(|()| true),
    }
}

/// The span must be a whole allocation.
fn share(span: Span<'_>, peer: Device) -> Result<()> {
    let owner = span.resource.device();
    if owner == peer || span.resource.has_peer(peer) {
        return Ok(());
    } else if span.resource.place() != Place::Device {
        return Err(capturing(
            &"a buffer from a graph pool cannot be shared until its capture has ended",
        ));
    } else if !peer.can_access(owner)? {
        let error = invalid(&"there is no direct link between the devices: copy the buffer");
        return Err(error.detailed(format_args!("{peer:?} cannot reach {owner:?}")));
    }
    if span.bytes > 0 {
        let _entered = owner.enter_relaxed()?;
        match kind_of(span.address)? {
            MemoryKind::Plain => open_context(owner, peer),
            // SAFETY: the buffer keeps its pool alive, and this takes access from nobody.
            MemoryKind::Pool(pool) => unsafe {
                driver::mem_pool_set_access(pool, &[full_access(peer)])
            },
            MemoryKind::Mapped => open_mappings(span, peer),
        }?;
    }
    span.resource.add_peer(peer);
    Ok(())
}

impl Device {
    /// Whether this device's work can use the memory of `owner` directly.
    pub fn can_access(self, owner: Self) -> Result<bool> {
        check_thread()?;
        let (ours, theirs) = (self.as_raw(), owner.as_raw());
        Ok(ours == theirs || driver::device_can_access_peer(ours, theirs)?)
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Lets the streams of `peer` use this buffer in kernels, fills and copies, in order with all its other
    /// uses. It is an error if the devices have [no link](Device::can_access).
    ///
    /// CUDA cannot open less than a whole pool, or all plain allocations of a device. So for a buffer of a
    /// [`Pool`](crate::owned::Pool) or of [`Direct`](crate::owned::Direct), those stay open to `peer`.
    pub fn share_with(&self, peer: Device) -> Result<()> {
        share(self.view().span(), peer)
    }
}

impl<T: Pod> SharedBuffer<T> {
    /// [`DeviceBuffer::share_with`] for the whole allocation, and so for every clone and slice.
    pub fn share_with(&self, peer: Device) -> Result<()> {
        share(self.allocation(), peer)
    }
}

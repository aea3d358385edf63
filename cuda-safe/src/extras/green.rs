//! Green contexts, which give streams a share of a device's multiprocessors.
//!
//! Their streams use the device's ordinary buffers, modules and events.
//!
//! Driver 580 never gives back the 4 MiB of device memory that each green context takes. So a context is kept,
//! and serves every later share that has the same multiprocessors.

use alloc::vec::Vec;
use core::{fmt, ops::Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::support::invalid;
use crate::sys::driver::{self as sys, CUdevResource, CUgreenCtx};
use crate::{Device, Result, Stream, driver, fallible};

/// A share of a device's multiprocessors. Its streams and their graphs may outlive it.
#[derive(Clone)]
pub struct GreenContext {
    device: Device,
    raw: usize,
    multiprocessor_count: u32,
}

/// The id of a primary context, which a reset changes, and a run of its device's groups of multiprocessors.
type Place = (u64, Range<usize>);

static CREATED: Mutex<Vec<(Place, GreenContext)>> = Mutex::new(Vec::new());

fn created() -> MutexGuard<'static, Vec<(Place, GreenContext)>> {
    CREATED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn multiprocessors(resources: &[CUdevResource]) -> u32 {
    // SAFETY: every member of the union is plain integers, and these resources are multiprocessors or zeroed.
    resources.iter().map(|it| unsafe { it.sm.smCount }).sum()
}

impl GreenContext {
    /// As the last count of a [split](Self::split), it stands for all that the others leave.
    pub const REST: u32 = u32::MAX;

    /// One context for each count, with at least that many multiprocessors, and none in common.
    ///
    /// The device gives them out in groups, such as 8 on an H100. Contexts from different calls may overlap, and
    /// so does every ordinary stream with all of them. Like loading a module, this may wait for the device.
    pub fn split(device: Device, counts: &[u32]) -> Result<Vec<Self>> {
        // A green context is always a part of the primary one, even if `device` was adopted from another.
        let device = Device::new(device.ordinal())?;
        let _entered = device.make_current_relaxed()?;
        let whole = driver::device_get_dev_resource(device.as_raw(), sys::CU_DEV_RESOURCE_TYPE_SM)?;
        let total = multiprocessors(&[whole]);
        let mut groups = fallible::filled(CUdevResource::default(), total as usize + 1)?;
        let (mut remainder, flags) = (CUdevResource::default(), Default::default());
        // SAFETY: the input is the driver's own.
        let count = unsafe {
            let room = &mut groups[..total as usize];
            driver::dev_sm_resource_split_by_count(room, &whole, Some(&mut remainder), flags, 1)
        }?;
        groups.truncate(count);
        let group_size = multiprocessors(groups.get(..1).unwrap_or_default());
        if multiprocessors(&[remainder]) > 0 {
            fallible::push(&mut groups, remainder)?;
        }
        let (mut contexts, mut left) = (fallible::with_capacity(counts.len())?, &groups[..]);
        for &wanted in counts {
            let is_enough = |taken: &usize| match wanted {
                Self::REST => *taken == left.len(),
                _ => multiprocessors(&left[..*taken]) >= wanted,
            };
            let taken = (1..=left.len()).find(is_enough).ok_or_else(|| {
                invalid(&"the device has too few multiprocessors for these shares").detailed(
                    format_args!("{counts:?} of {total}, which come in groups of {group_size}"),
                )
            })?;
            let first = groups.len() - left.len();
            let share;
            (share, left) = left.split_at(taken);
            contexts.push(Self::find_or_create(device, first, share)?);
        }
        Ok(contexts)
    }

    /// The context for the groups of `share`, which begin at the device's group `first`.
    fn find_or_create(device: Device, first: usize, share: &[CUdevResource]) -> Result<Self> {
        // SAFETY: a device's context is always valid.
        let place = (
            unsafe { driver::ctx_get_id(device.context()?) }?,
            first..first + share.len(),
        );
        if let Some((_, known)) = created().iter().find(|it| it.0 == place) {
            return Ok(known.clone());
        }
        // SAFETY: the resources are from one split of this device.
        let raw = unsafe {
            let description = driver::dev_resource_generate_desc(share)?;
            let flags = sys::CU_GREEN_CTX_DEFAULT_STREAM;
            driver::green_ctx_create(description, device.as_raw(), flags)
        }?;
        let context = Self {
            device,
            raw: raw as usize,
            multiprocessor_count: multiprocessors(share),
        };
        fallible::push(&mut created(), (place, context.clone()))?;
        Ok(context)
    }

    /// Destroys the contexts of all shares that a device has had. The driver refuses to reset a device until then.
    ///
    /// # Safety
    ///
    /// The shares must not be used again. Their streams and graphs must have been dropped, and no other thread
    /// may split the device meanwhile.
    pub unsafe fn destroy_all(device: Device) -> Result<()> {
        device.synchronize()?;
        device.trim()?;
        let _entered = device.make_current_relaxed()?;
        let take_next = || {
            let mut created = created();
            let index = created.iter().position(|it| it.1.device == device)?;
            Some(created.swap_remove(index).1)
        };
        // SAFETY: the caller vouches that nothing uses the context, and its work has finished.
        core::iter::from_fn(take_next)
            .try_for_each(|it| unsafe { driver::green_ctx_destroy(it.as_raw()) })
    }

    /// A new stream whose kernels run on this share.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(0)
    }

    /// [`Self::stream`] with a [priority](Stream::with_priority).
    pub fn stream_with_priority(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the context is this device's, and only `destroy_all` ends it.
        unsafe { Stream::in_green_context(self.device, self.as_raw(), priority) }
    }

    /// The number of multiprocessors in this share.
    pub fn multiprocessor_count(&self) -> u32 {
        self.multiprocessor_count
    }

    /// The device that this is a share of.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The raw handle, which other shares with the same multiprocessors may have too. Do not destroy it.
    pub fn as_raw(&self) -> CUgreenCtx {
        self.raw as CUgreenCtx
    }
}

impl fmt::Debug for GreenContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, device) = (self.multiprocessor_count, self.device());
        write!(
            formatter,
            "GreenContext({count} multiprocessors of {device:?})"
        )
    }
}

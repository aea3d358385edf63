//! Devices and their properties.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::{
    fmt, ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

use super::{Lock, cannot_select, check_thread, invalid, or_report, watch_for_forks};
use crate::sys::driver::{self as sys, CUcontext, CUdevice, CUdevice_attribute};
use crate::{Error, Kind, Result, driver, fallible};

/// A GPU, used through its primary context.
///
/// Reading its properties creates no context. The first other use retains the primary context for
/// the rest of the process, as the CUDA runtime does.
///
/// A stream that is [adopted](crate::Stream::from_raw) from a context of other code's making has a `Device`
/// of its own. That stands for the GPU in that context, and does not equal the one with the same ordinal.
#[derive(Clone, Copy)]
pub struct Device(&'static State);

struct State {
    /// Its place in every [`PerDevice`]. For a primary context that is the ordinal.
    slot: usize,
    ordinal: i32,
    raw: CUdevice,
    context: AtomicPtr<sys::CUctx_st>,
}

/// More than any system has.
pub(crate) const MOST_DEVICES: usize = 64;

/// What a higher floor keeps for each device.
pub(crate) struct PerDevice<T>(pub(crate) [T; MOST_DEVICES]);

impl<T> PerDevice<T> {
    #[inline]
    pub(crate) fn of(&self, device: Device) -> &T {
        &self.0[device.slot()]
    }
}

/// A device's memory in bytes, counting every process that uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// What is not allocated.
    pub free: usize,
    /// What the device has.
    pub total: usize,
}

/// Every device. The driver fixes the list when it is initialised.
fn all_states() -> Result<&'static [State]> {
    static STATES: Lock<Option<&'static [State]>> = Lock::new(None);

    check_thread()?;
    if let Some(states) = *STATES.lock() {
        return Ok(states);
    }
    driver::init()?;
    let count = driver::device_get_count()?.min(MOST_DEVICES as i32);
    let mut found = fallible::with_capacity(count as usize)?;
    for ordinal in 0..count {
        found.push(State {
            slot: ordinal as usize,
            ordinal,
            raw: driver::device_get(ordinal)?,
            context: AtomicPtr::new(ptr::null_mut()),
        });
    }
    watch_for_forks()?;
    Ok(STATES.lock().get_or_insert_with(|| found.leak()))
}

/// The contexts that other code created, in the order of their slots.
static ADOPTED: Lock<Vec<&'static State>> = Lock::new(Vec::new());

impl Device {
    /// The number of devices, of which at most 64 are used. No driver, or no device, is an error that says which.
    pub fn count() -> Result<i32> {
        Ok(all_states()?.len() as i32)
    }

    /// Every device, by ordinal.
    pub fn all() -> Result<impl ExactSizeIterator<Item = Self>> {
        Ok(all_states()?.iter().map(Self))
    }

    /// The device with this ordinal, or [`Kind::CannotSelectDevice`].
    pub fn new(ordinal: i32) -> Result<Self> {
        Self::find(|state| state.ordinal == ordinal)?.ok_or_else(|| {
            Error::new(
                Kind::CannotSelectDevice,
                &"no device has this ordinal: check Device::count and CUDA_VISIBLE_DEVICES",
            )
        })
    }

    /// The device that a raw handle names.
    pub fn from_raw(raw: CUdevice) -> Result<Self> {
        Self::find(|state| state.raw == raw)?
            .ok_or_else(|| Error::new(Kind::CannotSelectDevice, &"no device has this handle"))
    }

    fn find(matches: impl Fn(&State) -> bool) -> Result<Option<Self>> {
        let states = all_states().map_err(cannot_select)?;
        Ok(states.iter().find(|state| matches(state)).map(Self))
    }

    /// The device whose context is current on this thread. It is an error if that is neither a primary
    /// context nor that of an adopted stream.
    pub fn current() -> Result<Self> {
        all_states().map_err(cannot_select)?;
        let context = driver::ctx_get_current().map_err(cannot_select)?;
        if context.is_null() {
            return Err(Error::new(
                Kind::CannotSelectDevice,
                &"no context is current on this thread: name a device, or call Device::make_current",
            ));
        }
        let device = Self::from_raw(driver::ctx_get_device().map_err(cannot_select)?)?;
        if device.is_primary(context)? {
            return Ok(device);
        }
        (device.find_adopted(&ADOPTED.lock(), context))
            .ok_or_else(|| invalid(&"the context is not its device's primary context"))
    }

    /// Whether this is the device's primary context. It does not create that.
    fn is_primary(self, context: CUcontext) -> Result<bool> {
        let active = self.is_in_use() || driver::device_primary_ctx_get_state(self.0.raw)?.1;
        Ok(active && self.context()? == context)
    }

    fn find_adopted(self, adopted: &[&'static State], context: CUcontext) -> Option<Self> {
        let mut devices = adopted.iter().copied().map(Self);
        devices.find(|it| it.0.raw == self.0.raw && it.has_context(context))
    }

    /// This GPU in one of its contexts. A later context with the same handle gets the same `Device`, and
    /// counts as a reset of the earlier one.
    pub(super) fn in_context(self, context: CUcontext) -> Result<Self> {
        if self.is_primary(context)? {
            return Ok(self);
        }
        let (first_slot, mut adopted) = (all_states()?.len(), ADOPTED.lock());
        if let Some(known) = self.find_adopted(&adopted, context) {
            return Ok(known);
        }
        let slot = first_slot + adopted.len();
        if slot >= MOST_DEVICES {
            return Err(invalid(
                &"a process can use at most 64 devices and contexts of other code's making",
            ));
        }
        fallible::reserved(adopted.try_reserve(1))?;
        let context = AtomicPtr::new(context);
        let state = Box::leak(fallible::boxed(State {
            slot,
            context,
            ..*self.0
        })?);
        adopted.push(state);
        Ok(Self(state))
    }

    /// Every device, and then every context that has been adopted.
    pub(crate) fn all_with_adopted() -> impl Iterator<Item = Self> {
        let adopted = (0..).map_while(|nth| ADOPTED.lock().get(nth).copied().map(Self));
        Self::all().into_iter().flatten().chain(adopted)
    }

    /// Whether this stands for a context that other code created.
    pub(crate) fn is_adopted(self) -> bool {
        self.0.slot != self.0.ordinal as usize
    }

    /// A number below [`MOST_DEVICES`] that no other `Device` has.
    #[inline]
    pub(crate) fn slot(self) -> usize {
        self.0.slot % MOST_DEVICES
    }

    /// The number that [`Self::new`] takes.
    pub fn ordinal(self) -> i32 {
        self.0.ordinal
    }

    /// The driver's handle for the device.
    pub fn as_raw(self) -> CUdevice {
        self.0.raw
    }

    /// The primary context, which is created if need be. Do not release it.
    #[inline]
    pub fn context(self) -> Result<CUcontext> {
        let context = self.0.context.load(Ordering::Acquire);
        if context.is_null() {
            return self.retain_context();
        }
        Ok(context)
    }

    /// Whether this is the primary context, and is retained.
    #[inline]
    pub(super) fn has_context(self, context: CUcontext) -> bool {
        !context.is_null() && context == self.0.context.load(Ordering::Acquire)
    }

    #[cold]
    fn retain_context(self) -> Result<CUcontext> {
        check_thread()?;
        let context = driver::device_primary_ctx_retain(self.0.raw).map_err(cannot_select)?;
        if !self.0.context.swap(context, Ordering::AcqRel).is_null() {
            // SAFETY: another thread retained it too, and that reference is kept for good.
            or_report(unsafe { driver::device_primary_ctx_release(self.0.raw) });
        }
        Ok(context)
    }

    /// Whether this crate has used the device's context.
    pub(crate) fn is_in_use(self) -> bool {
        !self.0.context.load(Ordering::Acquire).is_null()
    }

    /// Any of the driver's `CU_DEVICE_ATTRIBUTE_*` properties.
    pub fn attribute(self, attribute: CUdevice_attribute) -> Result<i32> {
        check_thread()?;
        driver::device_get_attribute(attribute, self.0.raw)
    }

    /// The product name, such as "NVIDIA H100 80GB HBM3".
    pub fn name(self) -> Result<String> {
        check_thread()?;
        let mut buffer = [0; 256];
        fallible::lossy_string(driver::device_get_name(&mut buffer, self.0.raw)?.to_bytes())
    }

    /// The identifier that stays the same across processes, unlike the ordinal.
    pub fn uuid(self) -> Result<[u8; 16]> {
        check_thread()?;
        Ok(bytemuck::cast(driver::device_get_uuid(self.0.raw)?.bytes))
    }

    /// The major and minor version of the architecture: `(9, 0)` for `sm_90`.
    pub fn compute_capability(self) -> Result<(u32, u32)> {
        let major = self.attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((major as u32, minor as u32))
    }

    /// The number of streaming multiprocessors.
    pub fn multiprocessor_count(self) -> Result<u32> {
        Ok(self.attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32)
    }

    /// The size of the device's memory in bytes.
    pub fn total_memory(self) -> Result<usize> {
        check_thread()?;
        driver::device_total_mem(self.0.raw)
    }

    /// How much memory is free. What is kept for reuse counts as used until [`Self::trim`].
    pub fn memory_info(self) -> Result<MemoryInfo> {
        let _current = self.enter()?;
        let (free, total) = driver::mem_get_info()?;
        Ok(MemoryInfo { free, total })
    }

    /// The least and the greatest stream priority. A lower number is a greater priority.
    pub fn stream_priorities(self) -> Result<(i32, i32)> {
        let _current = self.enter()?;
        driver::ctx_get_stream_priority_range()
    }

    pub(crate) fn location(self) -> sys::CUmemLocation {
        let fields = [sys::CU_MEM_LOCATION_TYPE_DEVICE.0, self.0.ordinal];
        // SAFETY: the record is these two integers in every release. Its field names are not the
        // same in all: 13.2 moved the second into an anonymous union.
        unsafe { core::mem::transmute::<[i32; 2], sys::CUmemLocation>(fields) }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl core::hash::Hash for Device {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.0.ordinal.hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.ordinal, self.0.context.load(Ordering::Relaxed)) {
            (ordinal, _) if ordinal as usize == self.0.slot => {
                write!(formatter, "Device({ordinal})")
            }
            (ordinal, context) => write!(formatter, "Device({ordinal}, context {context:p})"),
        }
    }
}

//! A kernel of a module: checking its signature, launching it, and asking how to.

use core::{
    cmp::Ordering,
    ffi::{CStr, c_void},
    fmt,
    marker::PhantomData,
    ptr,
};

use super::arguments::{Arguments, Parameters};
use super::rehearsal::{Accepted, rehearse};
use super::{config::LaunchConfig, module::Module};
use crate::owned::base::{invalid, non_null};
use crate::owned::order::{Access, Accesses};
use crate::owned::stream::Stream;
use crate::sys::driver::{self as sys, CUfunction, CUfunction_attribute, CUstream};
use crate::{Result, driver};

/// A kernel whose parameters are the tuple `P`. It keeps its module loaded.
pub struct Function<P> {
    kernel: Kernel,
    parameters: PhantomData<fn(P)>,
}

/// Stands for the parameters of a [`Function`] that are known only at run time.
#[derive(Debug)]
pub enum Untyped {}

/// The part of a function that does not depend on its parameters.
struct Kernel {
    module: Module,
    raw: CUfunction,
    accepted: Accepted,
}

// SAFETY: a function handle may be used from any thread.
unsafe impl Send for Kernel {}
// SAFETY: the handle never changes, and the other fields are `Sync`.
unsafe impl Sync for Kernel {}

impl Kernel {
    fn new(module: &Module, raw: CUfunction) -> Self {
        let (module, accepted) = (module.clone(), Accepted::default());
        Self {
            module,
            raw,
            accepted,
        }
    }

    fn parameter_size(&self, index: usize) -> Result<Option<usize>> {
        let _current = self.module.device().enter()?;
        // SAFETY: the module keeps the function valid.
        match unsafe { driver::func_get_param_info(self.raw, index) } {
            Ok((_offset, size)) => Ok(Some(size)),
            // CUDA 13.0 has no other way to tell the number of parameters.
            Err(error) if error.code() == Some(sys::CUDA_ERROR_INVALID_VALUE.0) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The name for a message, which can do without it.
    fn name(&self) -> &str {
        // SAFETY: the module keeps the function valid, and with it the name.
        let name: Option<&CStr> = unsafe { driver::func_get_name(self.raw) }.ok();
        name.and_then(|name| name.to_str().ok())
            .unwrap_or("the kernel")
    }

    fn check_parameters(&self, sizes: &[usize]) -> Result<()> {
        let mut count = 0;
        while let Some(size) = self.parameter_size(count)? {
            if let Some(given) = sizes.get(count).filter(|&&given| given != size) {
                let (error, name) = (
                    invalid(&"a parameter's size differs from the kernel's"),
                    self.name(),
                );
                return Err(error.detailed(format_args!(
                    "parameter {count} (from 0) of {name} has {size} bytes, and the tuple's has {given}"
                )));
            }
            count += 1;
        }
        let error = match count.cmp(&sizes.len()) {
            Ordering::Equal => return Ok(()),
            Ordering::Less => invalid(&"the kernel has fewer parameters than the tuple"),
            Ordering::Greater => invalid(&"the kernel has more parameters than the tuple"),
        };
        let (name, given) = (self.name(), sizes.len());
        Err(error.detailed(format_args!(
            "{name} has {count}, and the tuple has {given}"
        )))
    }

    /// # Safety
    ///
    /// The terms are those of [`Function::launch_raw`].
    unsafe fn launch(
        &self,
        stream: &Stream,
        config: &LaunchConfig,
        parameters: &[*mut c_void],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let _current = stream.device().enter()?;
        let (timeline, fingerprint) = (stream.timeline(), config.fingerprint());
        let (code, listed, kept) = (self.module.access(), accesses, &[]);
        // SAFETY: the module and the buffers are declared, and the caller vouches for the rest.
        let launch = |raw| unsafe { self.queue(raw, config, parameters) };
        stream.queue().submit(&Accesses { code, listed, kept }, || {
            if self.accepted.contains(fingerprint) {
                return launch(timeline.raw());
            }
            if stream.recording().is_some() || timeline.is_captured_by_others()? {
                rehearse(stream.device(), &launch)?;
            }
            launch(timeline.raw()).map(|()| self.accepted.insert(fingerprint))
        })
    }

    /// # Safety
    ///
    /// The terms are those of [`driver::launch_kernel_ex`].
    #[inline]
    unsafe fn queue(
        &self,
        stream: CUstream,
        config: &LaunchConfig,
        parameters: &[*mut c_void],
    ) -> Result<()> {
        let grid = config.grid;
        if grid.x == 0 || grid.y == 0 || grid.z == 0 {
            return Ok(());
        }
        let parameters = match parameters {
            [] => ptr::null_mut(),
            _ => parameters.as_ptr().cast_mut(),
        };
        // SAFETY: the caller's promise. The driver only reads the list of parameters.
        config.with_raw(stream, |raw| unsafe {
            driver::launch_kernel_ex(raw, self.raw, parameters, ptr::null_mut())
        })
    }
}

impl Function<Untyped> {
    /// Wraps a kernel that other code looked up.
    ///
    /// # Safety
    ///
    /// `raw` must be a function of `module`.
    pub unsafe fn from_raw(module: &Module, raw: CUfunction) -> Result<Self> {
        Ok(Self::new(Kernel::new(module, non_null(raw)?)))
    }

    /// Checks the number and sizes of the kernel's parameters against the tuple `P`.
    pub fn typed<P: Parameters>(self) -> Result<Function<P>> {
        self.kernel.check_parameters(P::SIZES)?;
        Ok(Function::new(self.kernel))
    }
}

impl<P> Function<P> {
    fn new(kernel: Kernel) -> Self {
        let parameters = PhantomData;
        Self { kernel, parameters }
    }

    /// Queues the kernel, in order with all other use of the buffers among its arguments.
    ///
    /// # Safety
    ///
    /// The kernel's parameters must really have the types `P`, of which only the sizes are checked.
    /// With this configuration it must stay within its buffers, write only those passed mutably,
    /// and be free of data races. Any other memory that it uses must be valid while it runs. In a
    /// capture, all this must hold for every launch of the graph.
    #[inline]
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        config: LaunchConfig,
        arguments: impl Arguments<P>,
    ) -> Result<()> {
        // SAFETY: the pointers are to values of the checked sizes. The caller vouches for the rest.
        arguments.with_parameters(|parameters, accesses| unsafe {
            self.kernel.launch(stream, &config, parameters, accesses)
        })
    }

    /// [`Self::launch`] with arguments that are assembled at run time.
    ///
    /// # Safety
    ///
    /// The terms of [`Self::launch`] apply. `parameters` must point to a value for each of the kernel's
    /// parameters, and `accesses` must declare the buffers among them.
    pub unsafe fn launch_raw(
        &self,
        stream: &Stream,
        config: LaunchConfig,
        parameters: &[*mut c_void],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.kernel.launch(stream, &config, parameters, accesses) }
    }

    /// The raw handle, valid while the module lives.
    pub fn as_raw(&self) -> CUfunction {
        self.kernel.raw
    }

    /// The module that the kernel is in.
    pub fn module(&self) -> &Module {
        &self.kernel.module
    }

    /// The size in bytes of the parameter at `index`, or `None` past the last one.
    pub fn parameter_size(&self, index: usize) -> Result<Option<usize>> {
        self.kernel.parameter_size(index)
    }

    /// Any of the driver's `CU_FUNC_ATTRIBUTE_*` properties.
    pub fn attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let _current = self.module().device().enter()?;
        // SAFETY: the module keeps the function valid.
        unsafe { driver::func_get_attribute(attribute, self.as_raw()) }
    }

    /// Changes one of the properties that can be set.
    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        let _current = self.module().device().enter()?;
        self.kernel.accepted.clear();
        // SAFETY: the module keeps the function valid.
        unsafe { driver::func_set_attribute(self.as_raw(), attribute, value) }
    }

    /// Lets launches ask for up to `bytes` of dynamic shared memory, beyond the usual 48 KiB.
    pub fn allow_shared_memory(&self, bytes: usize) -> Result<()> {
        let bytes =
            i32::try_from(bytes).map_err(|_| invalid(&"the shared memory size overflows"))?;
        self.set_attribute(sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes)
    }

    /// How many blocks of this size, with this much dynamic shared memory, one multiprocessor can
    /// run at once.
    pub fn max_active_blocks(&self, threads: u32, shared_memory: usize) -> Result<u32> {
        let threads = i32::try_from(threads).map_err(|_| invalid(&"the block size overflows"))?;
        let _current = self.module().device().enter()?;
        let raw = self.as_raw();
        // SAFETY: the module keeps the function valid.
        let blocks = unsafe {
            driver::occupancy_max_active_blocks_per_multiprocessor(raw, threads, shared_memory)
        };
        Ok(blocks? as u32)
    }

    /// The block size with the best occupancy, in the smallest grid that fills the device.
    pub fn best_occupancy(&self, shared_memory: usize) -> Result<LaunchConfig> {
        let _current = self.module().device().enter()?;
        let raw = self.as_raw();
        // SAFETY: the module keeps the function valid, and there is no callback.
        let (grid, block) =
            unsafe { driver::occupancy_max_potential_block_size(raw, None, shared_memory, 0) }?;
        Ok(LaunchConfig::new(grid as u32, block as u32).with_shared_memory(shared_memory))
    }

    /// How many clusters of this configuration the device can run at once.
    pub fn max_active_clusters(&self, config: LaunchConfig) -> Result<u32> {
        let _current = self.module().device().enter()?;
        // SAFETY: the module keeps the function valid, and `with_raw` keeps the attributes so.
        let ask = |raw: &_| unsafe { driver::occupancy_max_active_clusters(self.as_raw(), raw) };
        Ok(config.with_raw(ptr::null_mut(), ask)? as u32)
    }
}

impl<P> Clone for Function<P> {
    fn clone(&self) -> Self {
        Self::new(Kernel::new(self.module(), self.as_raw()))
    }
}

impl<P> fmt::Debug for Function<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = core::any::type_name::<P>();
        write!(formatter, "Function<{parameters}>({:p})", self.as_raw())
    }
}

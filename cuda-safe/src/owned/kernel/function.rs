//! A kernel of a module: checking its signature, launching it, and asking how to.

use core::{ffi::c_void, fmt, marker::PhantomData, ptr};

use super::arguments::{Arguments, Parameters};
use super::config::{LaunchConfig, LaunchOptions};
use super::{module::Module, rehearsal::rehearse, signature::Signature};
use crate::owned::base::{invalid, non_null};
use crate::owned::order::{Access, Accesses, Features, Queue};
use crate::owned::stream::Stream;
use crate::sys::driver::{self as sys, CUfunction, CUfunction_attribute, CUstream};
use crate::{Result, driver, fallible::Shared};

/// A kernel whose parameters are the tuple `P`. It keeps its module loaded.
pub struct Function<P> {
    kernel: Kernel,
    parameters: PhantomData<fn(P)>,
}

/// Stands for the parameters of a [`Function`] that are known only at run time.
#[derive(Debug)]
pub enum Untyped {}

/// The part of a function that does not depend on its parameters.
#[derive(Clone)]
pub(crate) struct Kernel {
    module: Module,
    signature: Shared<Signature>,
}

/// A list of parameters as the driver takes it. It only reads the list.
#[inline]
pub(crate) fn raw_list(parameters: &[*mut c_void]) -> *mut *mut c_void {
    match parameters {
        [] => ptr::null_mut(),
        _ => parameters.as_ptr().cast_mut(),
    }
}

impl Kernel {
    #[inline]
    pub(crate) fn signature(&self) -> &Signature {
        &self.signature
    }

    /// # Safety
    ///
    /// The terms are those of [`Function::launch_raw`].
    pub(crate) unsafe fn launch(
        &self,
        stream: &Stream,
        options: &LaunchOptions<'_>,
        parameters: &[*mut c_void],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let (_current, queue) = (stream.device().enter_inline()?, stream.queue());
        let (code, listed, kept) = (self.module.access(), accesses, &[]);
        queue.submit(&Accesses { code, listed, kept }, || {
            if let Some(recording) = queue.recording.as_ref().filter(|_| options.has_priority()) {
                recording.admit(Features::PRIORITIES)?;
            }
            // SAFETY: the module and the buffers are declared, and the caller vouches for the rest.
            unsafe {
                if queue.recording.is_some() || queue.timeline.is_exposed() {
                    let fingerprint = options.fingerprint();
                    if !fingerprint.is_some_and(|it| self.signature.accepted.contains(it)) {
                        return self.launch_untried(queue, options, parameters, fingerprint);
                    }
                }
                self.queue(queue.timeline.raw(), options, parameters)
            }
        })
    }

    /// Launches a new configuration on a stream that may be capturing, where a refusal by the driver would do harm.
    ///
    /// # Safety
    ///
    /// The terms are those of [`driver::launch_kernel_ex`].
    #[inline(never)]
    unsafe fn launch_untried(
        &self,
        queue: &Queue,
        options: &LaunchOptions<'_>,
        parameters: &[*mut c_void],
        fingerprint: Option<u64>,
    ) -> Result<()> {
        let (timeline, accepted) = (&queue.timeline, &self.signature.accepted);
        // SAFETY: the terms are the same.
        let launch: &dyn Fn(_) -> _ = &|raw| unsafe { self.queue(raw, options, parameters) };
        if queue.recording.is_some() || timeline.is_captured_by_others()? {
            rehearse(timeline.device(), launch)?;
        }
        launch(timeline.raw()).map(|()| fingerprint.map_or((), |it| accepted.insert(it)))
    }

    /// # Safety
    ///
    /// The terms are those of [`driver::launch_kernel_ex`].
    #[inline(always)]
    pub(crate) unsafe fn queue(
        &self,
        stream: CUstream,
        options: &LaunchOptions<'_>,
        parameters: &[*mut c_void],
    ) -> Result<()> {
        if options.config.is_empty() {
            return Ok(());
        }
        // SAFETY: the terms are the same.
        options.with_raw(stream, |raw| unsafe {
            driver::launch_kernel_ex(
                raw,
                self.signature.raw,
                raw_list(parameters),
                ptr::null_mut(),
            )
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
        // SAFETY: the caller vouches for the function.
        let signature = unsafe { module.signature_of(non_null(raw)?) }?;
        Ok(Self::new(Kernel {
            module: module.clone(),
            signature,
        }))
    }

    /// Checks the number and sizes of the kernel's parameters against the tuple `P`.
    pub fn typed<P: Parameters>(self) -> Result<Function<P>> {
        self.kernel.signature.check_tuple(P::SIZES)?;
        Ok(Function::new(self.kernel))
    }
}

impl<P> Function<P> {
    fn new(kernel: Kernel) -> Self {
        let parameters = PhantomData;
        Self { kernel, parameters }
    }

    #[inline]
    pub(crate) fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Queues the kernel, in order with all other use of the buffers among its arguments.
    ///
    /// # Safety
    ///
    /// The kernel's parameters must really have the types `P`, of which only the sizes are checked.
    /// With this configuration it must stay within its buffers, write only those passed mutably,
    /// and be free of data races. Any other memory that it uses must be valid while it runs. In a
    /// capture, all this must hold for every launch of the graph. A
    /// [programmatic](LaunchConfig::programmatic) launch must wait for the kernel before it, before it touches
    /// a buffer that earlier work may be using, and before it ends. Raw attributes must be valid.
    #[inline]
    pub unsafe fn launch<'c>(
        &self,
        stream: &Stream,
        config: impl Into<LaunchOptions<'c>>,
        arguments: impl Arguments<P>,
    ) -> Result<()> {
        // SAFETY: the pointers are to values of the checked sizes. The caller vouches for the rest.
        arguments.with_parameters(|parameters, accesses| unsafe {
            self.kernel
                .launch(stream, &config.into(), parameters, accesses)
        })
    }

    /// [`Self::launch`] with raw arguments. [`Self::builder`] checks them.
    ///
    /// # Safety
    ///
    /// The terms of [`Self::launch`] apply. `parameters` must point to a value for each of the kernel's
    /// parameters, and `accesses` must declare the buffers among them.
    pub unsafe fn launch_raw<'c>(
        &self,
        stream: &Stream,
        config: impl Into<LaunchOptions<'c>>,
        parameters: &[*mut c_void],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.kernel
                .launch(stream, &config.into(), parameters, accesses)
        }
    }

    /// The raw handle, valid while the module lives.
    pub fn as_raw(&self) -> CUfunction {
        self.kernel.signature.raw
    }

    /// The module that the kernel is in.
    pub fn module(&self) -> &Module {
        &self.kernel.module
    }

    /// The size in bytes of the parameter at `index`, or `None` past the last one.
    pub fn parameter_size(&self, index: usize) -> Result<Option<usize>> {
        Ok(self
            .kernel
            .signature
            .parameters
            .get(index)
            .map(|it| it.size))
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
        self.kernel.signature.accepted.clear();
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
        Ok(LaunchOptions::from(config).with_raw(ptr::null_mut(), ask)? as u32)
    }
}

impl<P> Clone for Function<P> {
    fn clone(&self) -> Self {
        Self::new(self.kernel.clone())
    }
}

impl<P> fmt::Debug for Function<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = core::any::type_name::<P>();
        write!(formatter, "Function<{parameters}>({:p})", self.as_raw())
    }
}

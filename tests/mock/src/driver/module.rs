//! Loading PTX as a module or a library, and what its functions say about themselves.

use std::ffi::{c_char, c_void};

use cuda_sys::driver::*;

use crate::entry::{Outcome, output, put, put_optional, put_text, text, valid};
use crate::ledger::ResourceKind;
use crate::model::ptx::{self, Ptx};
use crate::state::{Handle, State};

/// How a cubin and a fatbin begin.
const BINARY_MAGIC: [&[u8]; 2] = [b"\x7fELF", &[0x50, 0xed, 0x55, 0xba]];

/// The parallel arrays that a load takes.
struct JitOptions {
    count: u32,
    keys: *const CUjit_option,
    values: *mut *mut c_void,
}

impl JitOptions {
    const NONE: Self = Self {
        count: 0,
        keys: std::ptr::null(),
        values: std::ptr::null_mut(),
    };

    /// # Safety
    /// Both arrays have `count` elements, and the log buffer has the size that they give.
    unsafe fn write_log(&self, buffer: CUjit_option, size: CUjit_option, log: &str) {
        // SAFETY: by this function's contract.
        unsafe {
            let value = |key| {
                let index = (0..self.count as usize).find(|index| *self.keys.add(*index) == key);
                index.map(|index| self.values.add(index))
            };
            if let Some((buffer, size)) = value(buffer).zip(value(size)) {
                *size = put_text((*buffer).cast(), *size as u32 as usize, log).unwrap_or(0) as _;
            }
        }
    }
}

impl State {
    /// # Safety
    /// `image` and `options` are as `cuModuleLoadDataEx` requires.
    unsafe fn compile(&mut self, image: *const c_void, options: &JitOptions) -> Outcome<Ptx> {
        valid(options.count == 0 || !(options.keys.is_null() || options.values.is_null()))?;
        // SAFETY: PTX is a C string, and the header of either binary format has a zero byte.
        let image = unsafe { text(image.cast()) }?.to_bytes();
        if BINARY_MAGIC.iter().any(|magic| image.starts_with(magic)) {
            return Err(self.not_modelled("cubin and fatbin images"));
        }
        let image = String::from_utf8_lossy(image);
        if !image.contains(".version") {
            return Err(CUDA_ERROR_INVALID_IMAGE);
        }
        let parsed = ptx::parse(&image);
        let log = parsed.as_ref().err().map_or("", String::as_str);
        // SAFETY: by this function's contract.
        unsafe {
            options.write_log(
                CU_JIT_INFO_LOG_BUFFER,
                CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                "",
            );
            options.write_log(
                CU_JIT_ERROR_LOG_BUFFER,
                CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                log,
            );
        }
        parsed.or(Err(CUDA_ERROR_INVALID_PTX))
    }

    pub(crate) fn function_attribute(
        &mut self,
        function: CUfunction,
        attribute: CUfunction_attribute,
    ) -> Outcome<i32> {
        let function = self.function(function)?;
        let shared = function.entry.shared_bytes as i32;
        if let Some(value) = function.attributes.get(&attribute.0) {
            return Ok(*value);
        }
        Ok(match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => 1024,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => shared,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => (49_152 - shared).max(0),
            CU_FUNC_ATTRIBUTE_NUM_REGS => 16,
            CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => 90,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1,
            _ => valid((0..CU_FUNC_ATTRIBUTE_MAX.0).contains(&attribute.0)).map(|()| 0)?,
        })
    }
}

entry_points!(
    driver,
    fn cuModuleLoadData(cuda: _, module: *mut CUmodule, image: *const c_void) {
        let JitOptions {
            count,
            keys,
            values,
        } = JitOptions::NONE;
        cuModuleLoadDataEx(cuda, module, image, count, keys.cast_mut(), values)
    },
    fn cuModuleLoadDataEx(
        cuda: _,
        module: *mut CUmodule,
        image: *const c_void,
        count: u32,
        keys: *mut CUjit_option,
        values: *mut *mut c_void,
    ) {
        let (module, context) = (output(module)?, cuda.current()?);
        let ptx = cuda.compile(
            image,
            &JitOptions {
                count,
                keys,
                values,
            },
        )?;
        cuda.wait_for_module_users(Some(context))?;
        // Another thread may have destroyed the context during the wait.
        cuda.current()?;
        module.write(cuda.load_module(Some(context), ptx)? as CUmodule);
        Ok(())
    },
    fn cuModuleUnload(cuda: _, module: CUmodule) {
        let handle = module as Handle;
        cuda.destroyable(handle, ResourceKind::Module)?;
        let only = cuda.module(handle)?.context;
        cuda.wait_for_module_users(only)?;
        cuda.unload_module(handle);
        Ok(())
    },
    fn cuModuleGetFunction(
        cuda: _,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) {
        let found = cuda
            .module(module as Handle)?
            .functions
            .get(&*text(name)?.to_string_lossy());
        put(function, *found.ok_or(CUDA_ERROR_NOT_FOUND)? as CUfunction)
    },
    fn cuModuleGetFunctionCount(cuda: _, count: *mut u32, module: CUmodule) {
        put(count, cuda.module(module as Handle)?.functions.len() as u32)
    },
    fn cuModuleGetGlobal(
        cuda: _,
        address: *mut CUdeviceptr,
        bytes: *mut usize,
        module: CUmodule,
        name: *const c_char,
    ) {
        let found = cuda
            .module(module as Handle)?
            .globals
            .get(&*text(name)?.to_string_lossy());
        let (start, size) = *found.ok_or(CUDA_ERROR_NOT_FOUND)?;
        put_optional(address, start as CUdeviceptr);
        put_optional(bytes, size);
        Ok(())
    },
    fn cuLibraryLoadData(
        cuda: _,
        library: *mut CUlibrary,
        image: *const c_void,
        keys: *mut CUjit_option,
        values: *mut *mut c_void,
        count: u32,
        _library_keys: *mut CUlibraryOption,
        _library_values: *mut *mut c_void,
        _library_count: u32,
    ) {
        let (library, ptx) = (
            output(library)?,
            cuda.compile(
                image,
                &JitOptions {
                    count,
                    keys,
                    values,
                },
            )?,
        );
        // A library belongs to no device, so a dead one does not keep it from loading.
        let _ = cuda.wait_for_module_users(None);
        library.write(cuda.load_module(None, ptx)? as CUlibrary);
        Ok(())
    },
    fn cuLibraryUnload(cuda: _, library: CUlibrary) {
        cuModuleUnload(cuda, library.cast())
    },
    fn cuLibraryGetKernel(cuda: _, kernel: *mut CUkernel, library: CUlibrary, name: *const c_char) {
        cuModuleGetFunction(cuda, kernel.cast(), library.cast(), name)
    },
    fn cuKernelGetFunction(cuda: _, function: *mut CUfunction, kernel: CUkernel) {
        cuda.current()?;
        cuda.function(kernel.cast())?;
        put(function, kernel.cast())
    },
    fn cuKernelGetParamInfo(
        cuda: _,
        kernel: CUkernel,
        index: usize,
        offset: *mut usize,
        bytes: *mut usize,
    ) {
        cuFuncGetParamInfo(cuda, kernel.cast(), index, offset, bytes)
    },
    fn cuFuncGetParamInfo(
        cuda: _,
        function: CUfunction,
        index: usize,
        offset: *mut usize,
        bytes: *mut usize,
    ) {
        let parameter = cuda.function(function)?.entry.parameters.get(index);
        let (start, size) = *parameter.ok_or(CUDA_ERROR_INVALID_VALUE)?;
        put_optional(bytes, size);
        put(offset, start)
    },
    fn cuFuncGetName(cuda: _, name: *mut *const c_char, function: CUfunction) {
        put(name, cuda.function(function)?.name.as_ptr())
    },
    fn cuFuncGetModule(cuda: _, module: *mut CUmodule, function: CUfunction) {
        put(module, cuda.function(function)?.module as CUmodule)
    },
    // Functions are never loaded lazily, so there is nothing left to do.
    fn cuFuncLoad(cuda: _, function: CUfunction) {
        cuda.function(function).map(drop)
    },
    fn cuFuncGetAttribute(
        cuda: _,
        value: *mut i32,
        attribute: CUfunction_attribute,
        function: CUfunction,
    ) {
        put(value, cuda.function_attribute(function, attribute)?)
    },
    fn cuFuncSetAttribute(
        cuda: _,
        function: CUfunction,
        attribute: CUfunction_attribute,
        value: i32,
    ) {
        let shared = cuda.function(function)?.entry.shared_bytes as u64;
        let first_writable = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        valid((first_writable.0..CU_FUNC_ATTRIBUTE_MAX.0).contains(&attribute.0))?;
        if attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES {
            let device = cuda.device_of(function)?;
            let limit = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
            valid(u64::try_from(value).is_ok_and(|dynamic| dynamic + shared <= limit))?;
        }
        cuda.function(function)?
            .attributes
            .insert(attribute.0, value);
        Ok(())
    }
);

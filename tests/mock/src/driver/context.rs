//! Primary and created contexts, and each thread's stack of them.

use cuda_sys::driver::*;

use crate::entry::{output, put, put_optional, require, valid};
use crate::ledger::{ResourceKind, ViolationKind};
use crate::model::context::Context;
use crate::state::Handle;

/// The least and the greatest stream priority.
pub(crate) const PRIORITIES: (i32, i32) = (0, -5);

const LIMITS: [(CUlimit, usize); 3] = [
    (CU_LIMIT_STACK_SIZE, 1024),
    (CU_LIMIT_PRINTF_FIFO_SIZE, 8_650_752),
    (CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20),
];

entry_points!(
    driver,
    fn cuDevicePrimaryCtxRetain(cuda: _, context: *mut CUcontext, device: CUdevice) {
        let (context, device) = (output(context)?, cuda.device(device)?);
        context.write(cuda.activate_primary(device)? as CUcontext);
        cuda.devices[device].retains += 1;
        Ok(())
    },
    fn cuDevicePrimaryCtxRelease(cuda: _, device: CUdevice) {
        let device = cuda.device(device)?;
        let Some(retains) = cuda.devices[device].retains.checked_sub(1) else {
            cuda.misuse(
                ViolationKind::DoubleFree,
                format_args!("device {device}, whose primary context has no reference"),
            );
            return Err(CUDA_ERROR_INVALID_CONTEXT);
        };
        cuda.devices[device].retains = retains;
        if retains == 0 {
            cuDevicePrimaryCtxReset(cuda, device as CUdevice)?;
        }
        Ok(())
    },
    fn cuDevicePrimaryCtxReset(cuda: _, device: CUdevice) {
        let primary = cuda.devices[cuda.device(device)?].primary;
        let owned = cuda.ledger.owned_by(primary);
        let is_green = |&handle: &Handle| cuda.resource(handle).kind == ResourceKind::GreenContext;
        require(!owned.iter().any(is_green), CUDA_ERROR_NOT_PERMITTED)?;
        cuda.destroy_context(primary);
        Ok(())
    },
    fn cuDevicePrimaryCtxGetState(cuda: _, device: CUdevice, flags: *mut u32, active: *mut i32) {
        let primary = &cuda.contexts[&cuda.devices[cuda.device(device)?].primary];
        put(flags, primary.flags)?;
        put(active, i32::from(primary.active))
    },
    fn cuDevicePrimaryCtxSetFlags(cuda: _, device: CUdevice, flags: u32) {
        let primary = cuda.devices[cuda.device(device)?].primary;
        cuda.context(primary).flags = flags;
        Ok(())
    },
    fn cuCtxCreate(
        cuda: _,
        context: *mut CUcontext,
        _parameters: *mut CUctxCreateParams,
        flags: u32,
        device: CUdevice,
    ) {
        let (context, device) = (output(context)?, cuda.device(device)?);
        cuda.can_create_context(device)?;
        let handle = cuda.open(ResourceKind::Context, None);
        cuda.resource(handle).device = Some(device);
        cuda.contexts.insert(
            handle,
            Context {
                device,
                flags,
                active: true,
                id: handle as u64,
                ..Context::default()
            },
        );
        cuda.thread().contexts.push(handle);
        context.write(handle as CUcontext);
        Ok(())
    },
    fn cuCtxDestroy(cuda: _, context: CUcontext) {
        let handle = context as Handle;
        valid(handle != 0)?;
        cuda.destroyable(handle, ResourceKind::Context)
            .or(Err(CUDA_ERROR_INVALID_CONTEXT))?;
        cuda.destroy_context(handle);
        cuda.ledger.close(handle);
        if cuda.current_handle() == Some(handle) {
            cuda.set_current(None);
        }
        Ok(())
    },
    fn cuCtxGetCurrent(cuda: _, context: *mut CUcontext) {
        put(context, cuda.current_handle().unwrap_or(0) as CUcontext)
    },
    fn cuCtxSetCurrent(cuda: _, context: CUcontext) {
        let context = (!context.is_null())
            .then(|| cuda.context_or_current(context))
            .transpose()?;
        cuda.set_current(context);
        Ok(())
    },
    fn cuCtxPushCurrent(cuda: _, context: CUcontext) {
        valid(!context.is_null())?;
        let context = cuda.context_or_current(context)?;
        cuda.thread().contexts.push(context);
        Ok(())
    },
    fn cuCtxPopCurrent(cuda: _, context: *mut CUcontext) {
        let popped = cuda
            .thread()
            .contexts
            .pop()
            .ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        put_optional(context, popped as CUcontext);
        Ok(())
    },
    fn cuCtxGetDevice(cuda: _, device: *mut CUdevice) {
        cuCtxGetDevice_v2(cuda, device, std::ptr::null_mut())
    },
    fn cuCtxGetDevice_v2(cuda: _, device: *mut CUdevice, context: CUcontext) {
        let context = cuda.context_or_current(context)?;
        put(device, cuda.contexts[&context].device as CUdevice)
    },
    fn cuCtxGetFlags(cuda: _, flags: *mut u32) {
        let context = cuda.current()?;
        put(flags, cuda.contexts[&context].flags)
    },
    fn cuCtxGetId(cuda: _, context: CUcontext, id: *mut u64) {
        let context = cuda.context_or_current(context)?;
        let context = &cuda.contexts[&context];
        require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED)?;
        put(id, context.id)
    },
    fn cuCtxGetLimit(cuda: _, value: *mut usize, limit: CUlimit) {
        let context = cuda.current()?;
        let default = LIMITS
            .iter()
            .find(|(known, _)| *known == limit)
            .map(|(_, value)| value);
        match cuda.contexts[&context].limits.get(&limit.0).or(default) {
            Some(found) => put(value, *found),
            None => {
                valid((0..CU_LIMIT_MAX.0).contains(&limit.0))?;
                Err(cuda.not_modelled("the default of this context limit"))
            }
        }
    },
    fn cuCtxSetLimit(cuda: _, limit: CUlimit, value: usize) {
        let context = cuda.current()?;
        valid((0..CU_LIMIT_MAX.0).contains(&limit.0))?;
        cuda.context(context).limits.insert(limit.0, value);
        Ok(())
    },
    fn cuCtxGetStreamPriorityRange(cuda: _, least: *mut i32, greatest: *mut i32) {
        cuda.current()?;
        put_optional(least, PRIORITIES.0);
        put_optional(greatest, PRIORITIES.1);
        Ok(())
    },
    fn cuCtxSynchronize(cuda: _) {
        cuCtxSynchronize_v2(cuda, std::ptr::null_mut())
    },
    fn cuCtxSynchronize_v2(cuda: _, context: CUcontext) {
        let context = cuda.working_context(context)?;
        let captures = cuda.captures_in(context);
        cuda.ruin(captures, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        cuda.context_waits += 1;
        let outcome = cuda.wait_for_context(context);
        cuda.context_waits -= 1;
        outcome
    },
    fn cuCtxEnablePeerAccess(cuda: _, peer: CUcontext, flags: u32) {
        valid(flags == 0)?;
        let (own, peer) = (cuda.current()?, cuda.working_context(peer)?);
        let linked = cuda.are_linked(cuda.contexts[&own].device, cuda.contexts[&peer].device);
        require(linked, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)?;
        require(
            cuda.context(own).peers.insert(peer),
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        )
    },
    fn cuCtxDisablePeerAccess(cuda: _, peer: CUcontext) {
        let (own, peer) = (cuda.current()?, cuda.working_context(peer)?);
        require(
            cuda.context(own).peers.remove(&peer),
            CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
        )
    }
);

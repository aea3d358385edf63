//! Memory and semaphores of another API, for which any file stands in.
//!
//! A mapping starts as a copy of its file. Every semaphore is a timeline, which a test moves with
//! [`signal_semaphore`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};

use cuda_sys::driver::*;

use crate::entry::{Outcome, input, inputs, output, valid};
use crate::ledger::ResourceKind::{self, ExternalMemory, ExternalSemaphore, MappedExternalMemory};
use crate::model::access::Actor;
use crate::model::work::Work;
use crate::state::{Handle, Session, State, notify};

#[derive(Default)]
pub(crate) struct External {
    contents: BTreeMap<Handle, Vec<u8>>,
    values: BTreeMap<Handle, u64>,
    /// The gate of each wait that is not over, with its semaphore and value.
    waits: Vec<(Handle, Handle, u64)>,
}

/// Sets an imported semaphore, as the other API would. Streams that wait for that value go on.
pub fn signal_semaphore(semaphore: CUexternalSemaphore, value: u64) {
    Session::begin().set_semaphore(semaphore as Handle, value);
}

/// An imported semaphore's value, after all work that can run has.
pub fn semaphore_value(semaphore: CUexternalSemaphore) -> Option<u64> {
    let mut cuda = Session::begin();
    cuda.advance_all();
    cuda.external.values.get(&(semaphore as Handle)).copied()
}

impl State {
    fn set_semaphore(&mut self, semaphore: Handle, value: u64) {
        self.external.values.insert(semaphore, value);
        self.external.waits.retain(|&(gate, own, wanted)| {
            let is_over = own == semaphore && wanted <= value;
            is_over.then(|| self.holds.remove(&gate));
            !is_over
        });
        notify();
    }

    /// Runs a signal, or without a value the end of a wait.
    pub(crate) fn use_semaphore(&mut self, actor: &Actor, semaphore: Handle, value: Option<u64>) {
        if !self.ledger.is_live(semaphore) {
            self.report_late_use(actor, semaphore);
        } else if let Some(value) = value {
            self.set_semaphore(semaphore, value);
        }
    }

    /// The stream for a wait or a signal.
    fn semaphore_stream(&mut self, semaphore: Handle, stream: CUstream) -> Outcome<usize> {
        self.live(semaphore, ExternalSemaphore)?;
        let stream = self.stream(stream)?;
        match self.capture_of(stream) {
            Some(_) => Err(self.not_modelled("semaphores in a capture")),
            None => Ok(stream),
        }
    }

    /// Reads a file and closes it, unless its length is another than `bytes`. As the driver does, it also
    /// closes a file that is no export, which here is any but a regular one.
    ///
    /// # Safety
    /// `descriptor` is open, and the caller's to give up.
    unsafe fn consume(&mut self, descriptor: i32, bytes: Option<u64>) -> Outcome<Vec<u8>> {
        #[cfg(unix)]
        // SAFETY: by this function's contract.
        let file = Some(unsafe { <File as std::os::fd::FromRawFd>::from_raw_fd(descriptor) });
        #[cfg(not(unix))]
        let file = (descriptor, None::<File>).1;
        let file = file.ok_or_else(|| self.not_modelled("the handles of this system"))?;
        if !file.metadata().is_ok_and(|it| it.is_file()) {
            return Err(CUDA_ERROR_UNKNOWN);
        }
        let (mut file, mut contents) = (std::mem::ManuallyDrop::new(file), Vec::new());
        let read = file.rewind().and_then(|()| file.read_to_end(&mut contents));
        valid(read.is_ok_and(|read| bytes.is_none_or(|bytes| bytes == read as u64)))?;
        drop(std::mem::ManuallyDrop::into_inner(file));
        Ok(contents)
    }

    fn destroy_import(&mut self, handle: Handle, kind: ResourceKind) -> Outcome {
        self.allocating_context()?;
        self.destroyable(handle, kind)?;
        self.external.contents.remove(&handle);
        self.ledger.close(handle);
        Ok(())
    }
}

entry_points!(
    driver,
    fn cuImportExternalMemory(
        cuda: _,
        memory: *mut CUexternalMemory,
        description: *const CUDA_EXTERNAL_MEMORY_HANDLE_DESC,
    ) {
        let (memory, given) = (output(memory)?, input(description)?);
        let context = cuda.allocating_context()?;
        let contents = cuda.consume(given.handle.fd, Some(given.size))?;
        let handle = cuda.open(ExternalMemory, Some(context));
        cuda.external.contents.insert(handle, contents);
        memory.write(handle as CUexternalMemory);
        Ok(())
    },
    fn cuExternalMemoryGetMappedBuffer(
        cuda: _,
        address: *mut CUdeviceptr,
        memory: CUexternalMemory,
        description: *const CUDA_EXTERNAL_MEMORY_BUFFER_DESC,
    ) {
        let (address, given) = (output(address)?, input(description)?);
        let context = cuda.allocating_context()?;
        cuda.live(memory as Handle, ExternalMemory)?;
        let range = given.offset as usize..given.offset.saturating_add(given.size) as usize;
        let bytes = cuda.external.contents[&(memory as Handle)].get(range);
        let bytes = bytes.ok_or(CUDA_ERROR_INVALID_VALUE)?.to_vec();
        let start = cuda.allocate(MappedExternalMemory, context, bytes.len())?;
        (start as *mut u8).copy_from(bytes.as_ptr(), bytes.len());
        address.write(start as CUdeviceptr);
        Ok(())
    },
    fn cuDestroyExternalMemory(cuda: _, memory: CUexternalMemory) {
        cuda.destroy_import(memory as Handle, ExternalMemory)
    },
    fn cuImportExternalSemaphore(
        cuda: _,
        semaphore: *mut CUexternalSemaphore,
        description: *const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC,
    ) {
        let (semaphore, context) = (output(semaphore)?, cuda.allocating_context()?);
        cuda.consume(input(description)?.handle.fd, None)?;
        let handle = cuda.open(ExternalSemaphore, Some(context));
        cuda.external.values.insert(handle, 0);
        semaphore.write(handle as CUexternalSemaphore);
        Ok(())
    },
    fn cuDestroyExternalSemaphore(cuda: _, semaphore: CUexternalSemaphore) {
        cuda.destroy_import(semaphore as Handle, ExternalSemaphore)
    },
    fn cuSignalExternalSemaphoresAsync(
        cuda: _,
        semaphores: *const CUexternalSemaphore,
        parameters: *const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS,
        count: u32,
        stream: CUstream,
    ) {
        let parameters = inputs(parameters, count as usize)?;
        for (&semaphore, given) in inputs(semaphores, count as usize)?.iter().zip(parameters) {
            let (semaphore, value) = (semaphore as Handle, given.params.fence.value);
            let stream = cuda.semaphore_stream(semaphore, stream)?;
            cuda.submit(stream, Work::Semaphore(semaphore, Some(value)))?;
        }
        Ok(())
    },
    fn cuWaitExternalSemaphoresAsync(
        cuda: _,
        semaphores: *const CUexternalSemaphore,
        parameters: *const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS,
        count: u32,
        stream: CUstream,
    ) {
        let parameters = inputs(parameters, count as usize)?;
        for (&semaphore, given) in inputs(semaphores, count as usize)?.iter().zip(parameters) {
            let (semaphore, value) = (semaphore as Handle, given.params.fence.value);
            let stream = cuda.semaphore_stream(semaphore, stream)?;
            if cuda.external.values[&semaphore] < value {
                let gate = cuda.close_gate(stream)?;
                cuda.external.waits.push((gate, semaphore, value));
            }
            cuda.submit(stream, Work::Semaphore(semaphore, None))?;
        }
        Ok(())
    }
);

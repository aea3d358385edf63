//! As little Vulkan as it takes to export memory and semaphores. Nothing here is ever destroyed.

use std::{
    os::fd::{FromRawFd, OwnedFd},
    slice,
};

use ash::{
    khr::{external_memory_fd, external_semaphore_fd},
    vk,
};

use crate::Outcome;

/// One queue of the GPU that CUDA uses too.
pub struct Vulkan {
    instance: ash::Instance,
    gpu: vk::PhysicalDevice,
    device: ash::Device,
    queue: vk::Queue,
    commands: vk::CommandPool,
}

pub struct Buffer {
    raw: vk::Buffer,
    memory: vk::DeviceMemory,
    /// The size of the allocation, which may exceed that of the buffer.
    pub allocated: usize,
}

/// A semaphore, and the value to wait for or to signal.
pub type Point = (vk::Semaphore, u64);

impl Vulkan {
    pub fn open(uuid: [u8; 16]) -> Outcome<Self> {
        // SAFETY: each description outlives its call, and the loader is never unloaded.
        unsafe {
            let entry = Box::leak(Box::new(ash::Entry::load()?));
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let settings = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&settings, None)?;
            let is_ours = |gpu: &vk::PhysicalDevice| {
                let mut id = vk::PhysicalDeviceIDProperties::default();
                let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut id);
                instance.get_physical_device_properties2(*gpu, &mut properties);
                id.device_uuid == uuid
            };
            let gpu = (instance.enumerate_physical_devices()?.into_iter()).find(is_ours);
            let gpu = gpu.ok_or("Vulkan does not list CUDA's first device")?;

            // On NVIDIA's GPUs the first family of queues can do everything.
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [external_memory_fd::NAME, external_semaphore_fd::NAME];
            let extensions = extensions.map(|name| name.as_ptr());
            let mut features =
                vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
            let settings = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            let device = instance.create_device(gpu, &settings, None)?;
            Ok(Self {
                queue: device.get_device_queue(0, 0),
                commands: device.create_command_pool(&Default::default(), None)?,
                instance,
                gpu,
                device,
            })
        }
    }

    fn buffer(
        &self,
        bytes: usize,
        place: vk::MemoryPropertyFlags,
        is_dedicated: bool,
    ) -> Outcome<Buffer> {
        let kind = match place.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL) {
            true => vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD,
            false => vk::ExternalMemoryHandleTypeFlags::empty(),
        };
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind);
        let settings = vk::BufferCreateInfo::default()
            .size(bytes as u64)
            .usage(vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST)
            .push_next(&mut external);
        // SAFETY: each description outlives its call, and the memory is what the buffer asks for.
        unsafe {
            let raw = self.device.create_buffer(&settings, None)?;
            let needs = self.device.get_buffer_memory_requirements(raw);
            let kinds = self
                .instance
                .get_physical_device_memory_properties(self.gpu)
                .memory_types;
            let fits = |&index: &u32| {
                needs.memory_type_bits >> index & 1 == 1
                    && kinds[index as usize].property_flags.contains(place)
            };
            let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(kind);
            let owner = if is_dedicated {
                raw
            } else {
                vk::Buffer::null()
            };
            let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(owner);
            let settings = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index((0..32).find(fits).ok_or("no kind of memory fits")?)
                .push_next(&mut export)
                .push_next(&mut dedicated);
            let memory = self.device.allocate_memory(&settings, None)?;
            self.device.bind_buffer_memory(raw, memory, 0)?;
            let allocated = needs.size as usize;
            Ok(Buffer {
                raw,
                memory,
                allocated,
            })
        }
    }

    pub fn export_buffer(&self, bytes: usize, is_dedicated: bool) -> Outcome<(Buffer, OwnedFd)> {
        let buffer = self.buffer(bytes, vk::MemoryPropertyFlags::DEVICE_LOCAL, is_dedicated)?;
        let request = vk::MemoryGetFdInfoKHR::default()
            .memory(buffer.memory)
            .handle_type(vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD);
        let exporter = external_memory_fd::Device::new(&self.instance, &self.device);
        // SAFETY: the memory was made for export, and each export is a new descriptor.
        Ok((buffer, unsafe {
            OwnedFd::from_raw_fd(exporter.get_memory_fd(&request)?)
        }))
    }

    pub fn export_semaphore(&self, kind: vk::SemaphoreType) -> Outcome<(vk::Semaphore, OwnedFd)> {
        let opaque = vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD;
        let mut export = vk::ExportSemaphoreCreateInfo::default().handle_types(opaque);
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(kind);
        let settings = vk::SemaphoreCreateInfo::default()
            .push_next(&mut export)
            .push_next(&mut kind);
        let exporter = external_semaphore_fd::Device::new(&self.instance, &self.device);
        // SAFETY: the semaphore is made for export, and each export is a new descriptor.
        unsafe {
            let raw = self.device.create_semaphore(&settings, None)?;
            let request = vk::SemaphoreGetFdInfoKHR::default()
                .semaphore(raw)
                .handle_type(opaque);
            Ok((
                raw,
                OwnedFd::from_raw_fd(exporter.get_semaphore_fd(&request)?),
            ))
        }
    }

    /// Queues what `record` records, between a wait and a signal.
    fn submit(
        &self,
        wait: Option<Point>,
        signal: Option<Point>,
        record: impl FnOnce(vk::CommandBuffer),
    ) -> Outcome {
        let (waits, waited): (Vec<_>, Vec<_>) = wait.into_iter().unzip();
        let (signals, signalled): (Vec<_>, Vec<_>) = signal.into_iter().unzip();
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&waited)
            .signal_semaphore_values(&signalled);
        let request = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.commands)
            .command_buffer_count(1);
        // SAFETY: one thread uses the queue and the pool, and what is recorded is never destroyed.
        unsafe {
            let commands = self.device.allocate_command_buffers(&request)?;
            self.device
                .begin_command_buffer(commands[0], &Default::default())?;
            record(commands[0]);
            self.device.end_command_buffer(commands[0])?;
            let work = vk::SubmitInfo::default()
                .wait_dst_stage_mask(&[vk::PipelineStageFlags::TRANSFER])
                .wait_semaphores(&waits)
                .command_buffers(&commands)
                .signal_semaphores(&signals)
                .push_next(&mut values);
            Ok(self
                .device
                .queue_submit(self.queue, &[work], vk::Fence::null())?)
        }
    }

    pub fn fill(&self, buffer: &Buffer, word: u32, signal: Point) -> Outcome {
        // SAFETY: the command buffer is being recorded, and the buffer may be a destination.
        self.submit(None, Some(signal), |commands| unsafe {
            self.device
                .cmd_fill_buffer(commands, buffer.raw, 0, vk::WHOLE_SIZE, word);
        })
    }

    /// Queues a copy of the buffer's first words to the host. The result waits for it, and returns them.
    pub fn read(
        &self,
        buffer: &Buffer,
        words: usize,
        wait: Point,
    ) -> Outcome<impl FnOnce() -> Outcome<Vec<u32>>> {
        let visible = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_CACHED;
        let copy = self.buffer(
            4 * words,
            visible | vk::MemoryPropertyFlags::HOST_COHERENT,
            false,
        )?;
        let region = vk::BufferCopy::default().size(4 * words as u64);
        // SAFETY: the command buffer is being recorded, and both buffers are that long.
        self.submit(Some(wait), None, |commands| unsafe {
            self.device
                .cmd_copy_buffer(commands, buffer.raw, copy.raw, &[region]);
        })?;
        // SAFETY: the queue has written the words before they are read.
        Ok(move || unsafe {
            self.device.queue_wait_idle(self.queue)?;
            let start =
                self.device
                    .map_memory(copy.memory, 0, vk::WHOLE_SIZE, Default::default())?;
            Ok(slice::from_raw_parts(start.cast(), words).to_vec())
        })
    }
}

//! Seeded random programs over several streams and devices. Each buffer must hold what running the
//! steps one at a time would give, and the mock must see no race and no use after free.

use std::{cell::Cell, rc::Rc};

use cuda_safe::{
    DefaultStream, Device, DeviceBuffer, Graph, HostBuffer,
    Ownership::Owned,
    Result, Stream, View, ViewMut,
    owned::{Direct, Pool},
};
use cuda_tests::{
    on_mock,
    owned::{Kernels, Outcome, Rig, raw_pool},
};
use fastrand::Rng;

const STEPS: usize = 250;

/// On a GPU, buffers are long enough for a missing wait to show.
fn length() -> usize {
    if on_mock() { 8 } else { 1 << 18 }
}

/// Unlike the library's own pools, this one is destroyed.
fn adopted_pool(device: Device) -> Result<Pool> {
    // SAFETY: the pool is new.
    unsafe { Pool::from_raw(device, raw_pool(device)?, Owned) }
}

enum Memory {
    Device(DeviceBuffer<u32>),
    Host(HostBuffer<u32>),
}

/// A buffer whose elements should all be `expected`. Graphs share the cell.
struct Slot {
    memory: Memory,
    expected: Rc<Cell<u32>>,
}

impl Slot {
    fn view(&self) -> View<'_, u32> {
        match &self.memory {
            Memory::Device(buffer) => buffer.view(),
            Memory::Host(buffer) => buffer.view(),
        }
    }

    fn view_mut(&mut self) -> ViewMut<'_, u32> {
        match &mut self.memory {
            Memory::Device(buffer) => buffer.view_mut(),
            Memory::Host(buffer) => buffer.view_mut(),
        }
    }

    fn device(&self) -> Device {
        self.view().device()
    }

    fn is_for(&self, device: Device) -> bool {
        self.device() == device || matches!(self.memory, Memory::Host(_))
    }
}

/// A graph that copies its first buffer to its second, and increments that.
struct Replay(Graph, Rc<Cell<u32>>, Rc<Cell<u32>>);

struct Program<'a> {
    rig: &'a Rig,
    kernels: &'a [Kernels; 2],
    random: Rng,
    streams: Vec<Stream>,
    slots: Vec<Slot>,
    replays: Vec<Replay>,
}

impl<'a> Program<'a> {
    fn kernels(&self, device: Device) -> &'a Kernels {
        &self.kernels[usize::from(device != self.rig.device)]
    }

    fn new_stream(&mut self, device: Device) -> Result<Stream> {
        match self.random.u8(..8) {
            0 => Stream::default_of(device, DefaultStream::Legacy),
            1 => Stream::default_of(device, DefaultStream::PerThread),
            _ => Stream::new(device),
        }
    }

    fn stream_on(&mut self, device: Device) -> Stream {
        let fitting: Vec<_> = self
            .streams
            .iter()
            .filter(|it| it.device() == device)
            .collect();
        fitting[self.random.usize(..fitting.len())].clone()
    }

    fn new_slot(&mut self, stream: &Stream) -> Result<Slot> {
        let device = stream.device();
        let memory = match self.random.u8(..9) {
            0 => Memory::Host(HostBuffer::pinned(device, length())?),
            1 => Memory::Host(HostBuffer::register(device, vec![0; length()])?),
            2 => Memory::Device(stream.zeros_in(length(), Direct)?),
            3 => Memory::Device(stream.zeros_in(length(), Pool::new(device, 0)?)?),
            4 => Memory::Device(stream.zeros_in(length(), adopted_pool(device)?)?),
            _ => Memory::Device(stream.zeros(length())?),
        };
        Ok(Slot {
            memory,
            expected: Rc::default(),
        })
    }

    fn check(slot: &Slot, stream: &Stream) -> Result<()> {
        let elements = match &slot.memory {
            Memory::Device(buffer) => stream.download(buffer)?,
            Memory::Host(buffer) => {
                let elements = buffer.read()?;
                if on_mock() {
                    cuda_mock::host_reads(elements.as_ptr(), elements.len());
                }
                elements.to_vec()
            }
        };
        assert!(
            elements == vec![slot.expected.get(); length()],
            "{} is wrong",
            elements[0]
        );
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let mut target = self
            .slots
            .swap_remove(self.random.usize(..self.slots.len()));
        let (device, value) = (target.device(), self.random.u32(..));
        let (stream, kernels) = (self.stream_on(device), self.kernels(device));
        let choice = self.random.u8(..24);
        let sources = [(); 2].map(|()| self.random.usize(..self.slots.len()));
        let [first, second] = sources.map(|index| &self.slots[index]);
        let expected = target.expected.clone();
        match (choice, &mut target.memory) {
            (0..=1, _) => {
                stream.fill(target.view_mut(), value)?;
                expected.set(value);
            }
            (2..=4, _) => {
                kernels.increment(&stream, target.view_mut())?;
                expected.set(expected.get().wrapping_add(1));
            }
            (5..=8, _) if first.is_for(device) && second.is_for(device) => {
                kernels.add(&stream, first.view(), second.view(), target.view_mut())?;
                expected.set(first.expected.get().wrapping_add(second.expected.get()));
            }
            (9..=12, _) => {
                // A copy to the host needs the source's device. One between devices may use either.
                let on_source =
                    !first.is_for(device) && (value % 2 == 0 || target.is_for(first.device()));
                let stream = match on_source {
                    true => self
                        .streams
                        .iter()
                        .find(|it| it.device() == first.device())
                        .unwrap_or(&stream),
                    false => &stream,
                };
                stream.copy(first.view(), target.view_mut())?;
                expected.set(first.expected.get());
            }
            (13, Memory::Device(buffer)) => buffer.set_deallocation_stream(&stream)?,
            (13..=14, Memory::Host(buffer)) => {
                let mut elements = buffer.write()?;
                if on_mock() {
                    cuda_mock::host_writes(elements.as_ptr(), elements.len());
                }
                elements.fill(value);
                expected.set(value);
            }
            (15, _) => Self::check(&target, &stream)?,
            (16..=17, _) => target = self.new_slot(&stream)?,
            (18, _) => {
                let index = self.random.usize(..self.streams.len());
                self.streams[index] = self.new_stream(self.streams[index].device())?;
            }
            (19, _) if first.is_for(device) => {
                let graph = Graph::capture(device, |stream| {
                    let branch = stream.branch()?;
                    let temporary = branch.upload(&stream.upload(first.view())?)?;
                    stream.copy(&temporary, target.view_mut())?;
                    drop(temporary);
                    branch.zeros::<u32>(length())?;
                    kernels.increment(&branch, target.view_mut())
                })?;
                self.replays
                    .insert(0, Replay(graph, first.expected.clone(), expected));
                self.replays.truncate(3);
            }
            (20..=21, _) if !self.replays.is_empty() => {
                let index = self.random.usize(..self.replays.len());
                let stream = self.stream_on(self.replays[index].0.device());
                let Replay(graph, from, to) = &self.replays[index];
                graph.launch(&stream)?;
                to.set(from.get().wrapping_add(1));
            }
            (22, _) if value % 2 == 0 => stream.synchronize()?,
            (22, _) if value % 8 == 1 => device.trim()?,
            (23, _) => _ = stream.is_done()?,
            _ => {}
        }
        self.slots.push(target);
        Ok(())
    }

    fn run(rig: &'a Rig, kernels: &'a [Kernels; 2], seed: u64) -> Result<()> {
        let (streams, slots, replays) = Default::default();
        let mut program = Self {
            rig,
            kernels,
            random: Rng::with_seed(seed),
            streams,
            slots,
            replays,
        };
        for device in [
            rig.device, rig.other, rig.device, rig.other, rig.device, rig.device,
        ] {
            let stream = program.new_stream(device)?;
            let slot = program.new_slot(&stream)?;
            program.slots.push(slot);
            program.streams.push(stream);
        }
        (0..STEPS).try_for_each(|_| program.step())?;
        while let Some(slot) = program.slots.pop() {
            Self::check(&slot, &program.stream_on(slot.device()))?;
        }
        Ok(())
    }
}

fn random_programs_give_the_sequential_result(rig: &Rig) -> Outcome {
    let kernels = [Kernels::load(rig.device)?, Kernels::load(rig.other)?];
    for seed in 0..24 {
        eprintln!("seed {seed}");
        Program::run(rig, &kernels, seed)?;
        if on_mock() {
            assert_eq!(cuda_mock::violations(), []);
        }
    }
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    cuda_tests::owned_scenarios![anywhere checked: random_programs_give_the_sequential_result]
}

//! The data stays right when many threads, streams and graphs share the allocator.

use std::{sync::Mutex, thread};

use cuda_safe::{DeviceBuffer, Graph, HostBuffer, Result, Stream, owned::Rectangle};
use cuda_tests::{
    Scenario, on_mock,
    owned::{Kernels, Outcome, Rig, awaiting::block_on, footprint::MIB},
    owned_scenarios,
};
use fastrand::Rng;

/// A buffer, and the value that all its elements have once its work has run.
type Known = (DeviceBuffer<u32>, u32);

/// Buffers that the threads pass to each other, and the streams that they all use.
struct Market {
    buffers: Mutex<Vec<Known>>,
    streams: Vec<Stream>,
    kernels: Kernels,
}

impl Market {
    /// Doubles a buffer in a graph, by way of temporaries, and launches that twice.
    fn double(&self, stream: &Stream, buffer: &DeviceBuffer<u32>) -> Result<DeviceBuffer<u32>> {
        let mut result = None;
        let graph = Graph::capture(stream.device(), |stream| {
            let branch = stream.branch()?;
            let copy = branch.upload(&stream.upload(&stream.upload(buffer)?)?)?;
            let sum = result.insert(stream.zeros(buffer.len())?);
            self.kernels.add(stream, &copy, buffer, sum)
        })?;
        graph.launch(stream)?;
        graph.launch(&self.streams[0])?;
        Ok(result.expect("the closure has run"))
    }

    fn trade(&self, random: &mut Rng) -> Result<()> {
        let stream = match self.streams.get(random.usize(..=self.streams.len())) {
            Some(shared) => shared.clone(),
            None => Stream::new(self.streams[0].device())?,
        };
        let mut buffers = self.buffers.lock().unwrap();
        let index = random.usize(..24);
        let taken = (index < buffers.len()).then(|| buffers.swap_remove(index));
        drop(buffers);
        let Some((mut buffer, mut value)) = taken else {
            let bits = random.u32(1..=if on_mock() { 12 } else { 22 });
            let (length, value) = (random.usize(1..1 << bits), random.u32(..));
            let buffer = stream.upload(&vec![value; length])?;
            self.buffers.lock().unwrap().push((buffer, value));
            return Ok(());
        };
        let check = |all: &[u32]| assert!(all.iter().all(|it| *it == value), "wrong elements");
        match random.u8(..16) {
            0..2 => return stream.download(&buffer).map(|it| check(&it)),
            2 => {
                let mut host = HostBuffer::pinned(stream.device(), buffer.len())?;
                let future = stream.copy_async(&buffer, &mut host);
                drop(buffer);
                block_on(future)?;
                return host.read().map(|it| check(&it));
            }
            3 => (buffer, value) = (self.double(&stream, &buffer)?, value.wrapping_mul(2)),
            4 => buffer.set_deallocation_stream(&stream)?,
            5 if random.u8(..16) == 0 => stream.device().trim()?,
            5..11 => buffer = stream.upload(&buffer)?,
            _ => {
                self.kernels.increment(&stream, &mut buffer)?;
                value = value.wrapping_add(1);
            }
        }
        self.buffers.lock().unwrap().push((buffer, value));
        Ok(())
    }
}

fn buffers_that_pass_between_threads_streams_and_graphs_stay_intact(rig: &Rig) -> Outcome {
    let market = &Market {
        buffers: Mutex::default(),
        streams: (0..4).map(|_| rig.stream()).collect::<Result<_>>()?,
        kernels: Kernels::load(rig.device)?,
    };
    let steps = if on_mock() { 400 } else { 4000 };
    thread::scope(|scope| {
        let trader = |mut random| move || (0..steps).try_for_each(|_| market.trade(&mut random));
        let threads = [1, 2, 3, 4, 5, 6].map(|seed| scope.spawn(trader(Rng::with_seed(seed))));
        (threads.into_iter()).try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(())
}

/// Each page of a large buffer is an allocation of its own to the driver.
fn rectangles_and_wide_fills_reach_across_pages(rig: &Rig) -> Outcome {
    let (stream, pitch, height) = (rig.stream()?, MIB / 2 + 3, 9);
    let shape = Rectangle {
        width: 5,
        height,
        source_pitch: pitch,
        destination_pitch: pitch,
    };
    let [mut from, mut to] = [
        stream.zeros::<u64>(pitch * height)?,
        stream.zeros(pitch * height)?,
    ];
    let mut work = |stream: &Stream, value| {
        stream.fill(&mut from, value)?;
        stream.copy_2d(&from, &mut to, shape)
    };
    work(&stream, 1 << 40)?;
    let graph = Graph::capture(rig.device, |it| work(it, 3 << 40))?;
    for value in [1 << 40, 3 << 40] {
        let mut rows = vec![0; 5 * height];
        let packed = Rectangle {
            destination_pitch: 5,
            ..shape
        };
        stream.copy_2d(&to, &mut rows, packed)?;
        assert_eq!(rows, vec![value; 5 * height]);
        graph.launch(&stream)?;
    }
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    owned_scenarios![
        anywhere drained: buffers_that_pass_between_threads_streams_and_graphs_stay_intact;
        anywhere checked: rectangles_and_wide_fills_reach_across_pages;
    ]
}

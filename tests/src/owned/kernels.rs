//! The test kernels, as PTX for a GPU and as closures for the mock.

use cuda_safe::{Device, Function, LaunchConfig, Module, Result, Stream, View, ViewMut};

/// The module's text.
pub const PTX: &str = include_str!("kernels.ptx");

/// The module on one device, with safe launchers for its two array kernels.
pub struct Kernels {
    /// For the other kernels, and the global `counters`.
    pub module: Module,
    add: Function<(*const u32, *const u32, *mut u32, u32)>,
    increment: Function<(*mut u32, u32)>,
}

impl Kernels {
    /// Loads the module.
    pub fn load(device: Device) -> Result<Self> {
        super::neighbour::stalling(|| {
            let module = Module::load(device, PTX)?;
            // The driver loads a kernel when it is first looked up.
            module.untyped_function("count")?;
            Ok(Self {
                add: module.function("add")?,
                increment: module.function("increment")?,
                module,
            })
        })
    }

    /// Queues `sum[i] = left[i] + right[i]`, wrapping.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn add<'a>(
        &self,
        stream: &Stream,
        left: impl Into<View<'a, u32>>,
        right: impl Into<View<'a, u32>>,
        sum: impl Into<ViewMut<'a, u32>>,
    ) -> Result<()> {
        let (left, right, sum) = (left.into(), right.into(), sum.into());
        let count = sum.len();
        assert_eq!((left.len(), right.len()), (count, count));
        let config = LaunchConfig::for_elements(count);
        // SAFETY: the kernel touches `count` elements of each, and writes only `sum`.
        unsafe {
            self.add
                .launch(stream, config, (left, right, sum, count as u32))
        }
    }

    /// Queues `data[i] += 1`, wrapping.
    pub fn increment<'a>(&self, stream: &Stream, data: impl Into<ViewMut<'a, u32>>) -> Result<()> {
        let data = data.into();
        let (config, count) = (LaunchConfig::for_elements(data.len()), data.len() as u32);
        // SAFETY: the kernel touches `count` elements.
        unsafe { self.increment.launch(stream, config, (data, count)) }
    }

    /// Queues a kernel without parameters, on one thread: `count`, or `die`, which traps.
    pub fn run(&self, stream: &Stream, name: &str) -> Result<()> {
        let function = self.module.function::<()>(name)?;
        // SAFETY: neither kernel touches anything but the module's own global.
        unsafe { function.launch(stream, LaunchConfig::new(1, 1), ()) }
    }
}

/// Tells the mock what the kernels do.
pub(super) fn teach_the_mock() {
    cuda_mock::on_kernel("add", |launch| {
        let count = launch.argument::<u32>(3) as usize;
        let left = launch.read::<u32>(launch.argument(0), count)?;
        let right = launch.read::<u32>(launch.argument(1), count)?;
        let sum: Vec<u32> = left
            .iter()
            .zip(right)
            .map(|(a, b)| a.wrapping_add(b))
            .collect();
        launch.write(launch.argument(2), &sum)
    });
    let increment = |launch: &mut cuda_mock::Launch, address, count| {
        let data = launch.read::<u32>(address, count)?;
        let data: Vec<u32> = data.iter().map(|value| value.wrapping_add(1)).collect();
        launch.write(address, &data)
    };
    cuda_mock::on_kernel("increment", move |launch| {
        increment(
            launch,
            launch.argument(0),
            launch.argument::<u32>(1) as usize,
        )
    });
    cuda_mock::on_kernel("count", move |launch| {
        increment(
            launch,
            launch.global("counters").expect("the PTX declares it"),
            1,
        )
    });
    cuda_mock::on_kernel("shape", |launch| {
        let shape = [
            &launch.grid()[..],
            &launch.block(),
            &[launch.shared_bytes()],
        ]
        .concat();
        launch.write(launch.argument(0), &shape)
    });
    cuda_mock::on_kernel("mixed", |launch| {
        let sum = u32::from(launch.argument::<u8>(0)) + launch.argument::<[u32; 3]>(1)[2];
        launch.write(launch.argument(2), &[sum])
    });
}

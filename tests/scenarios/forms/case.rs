//! One form of the sweep, and the arguments that a trial gives it.

use std::{
    any::{Any, type_name},
    cell::RefCell,
    collections::HashMap,
    fmt::Debug,
};

use cuda_safe::{
    Device, Pod, Result, Stream, View, ViewMut, cublas, cublaslt, cudnn, curand, cusolver,
    cusparse,
    forms::{Answer, Factor},
    nccl, nvjpeg,
    owned::bytemuck::{bytes_of, cast_slice},
    sys::{cublas::*, curand::*},
};
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};

use crate::{
    regions::{MARGIN, Placed},
    trial::Trial,
};

/// What the table says that a function waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Waits {
    Never,
    Stream,
    Device,
    Unordered,
}

pub struct Case {
    pub name: &'static str,
    pub waits: Waits,
    pub call: fn(&mut Arguments<'_>) -> Result<()>,
}

impl Case {
    pub const fn new(
        name: &'static str,
        waits: Waits,
        call: fn(&mut Arguments<'_>) -> Result<()>,
    ) -> Self {
        Self { name, waits, call }
    }
}

/// A type that buffers hold.
pub trait Sample: Pod {
    /// The element at `index`. Integers are pivots that swap nothing, and the others are `value`.
    fn of(value: f64, index: usize) -> Self;
}

macro_rules! samples {
    ($($($element:ty),*: $make:expr;)*) => {$($(
        impl Sample for $element {
            fn of(value: f64, index: usize) -> Self {
                let make: fn(f64, usize) -> Self = $make;
                make(value, index)
            }
        }
    )*)*};
}

samples! {
    f32, f64: |value, _| value as _;
    f16, bf16: |value, _| Self::from_f64(value);
    Complex32, Complex64: |value, index| Self::new(value as _, (value * (index % 3) as f64) as _);
    i8, u8, i32, u32, i64, u64: |_, index| (index + 1) as _;
    [f32; 5], [f64; 5]: |value, _| [-1.0, value as _, 0.5, 0.25, 2.0];
}

/// A handle that cases take.
pub trait Fixture: Sized + 'static {
    /// How many kinds of it the trials go through.
    const KINDS: usize = 1;

    fn make(device: Device, kind: usize) -> Result<Self>;
}

macro_rules! fixtures {
    ($($($handle:ty),*: $make:expr;)*) => {$($(
        impl Fixture for $handle {
            fn make(device: Device, _: usize) -> Result<Self> {
                $make(device)
            }
        }
    )*)*};
}

fixtures! {
    cublaslt::Handle, cusolver::Handle, cusparse::Handle: Self::for_device;
    cudnn::Handle, nvjpeg::Handle: Self::for_device;
    cusolver::Params, cusolver::SyevjInfo, cusolver::GesvdjInfo: |_| Self::new();
    nccl::Communicator: |device| unsafe { Self::for_device(device, 1, nccl::get_unique_id()?, 0) };
}

/// The second kind allows what safe settings can, since those choose other kernels.
impl Fixture for cublas::Handle {
    const KINDS: usize = 2;

    fn make(device: Device, kind: usize) -> Result<Self> {
        let handle = Self::for_device(device)?;
        if kind == 1 {
            handle.set_math_mode(CUBLAS_TF32_TENSOR_OP_MATH)?;
            handle.set_atomics_mode(CUBLAS_ATOMICS_ALLOWED)?;
            handle.set_sm_count_target(7)?;
        }
        Ok(handle)
    }
}

const GENERATORS: [curandRngType_t; 9] = [
    CURAND_RNG_PSEUDO_XORWOW,
    CURAND_RNG_PSEUDO_MRG32K3A,
    CURAND_RNG_PSEUDO_MTGP32,
    CURAND_RNG_PSEUDO_MT19937,
    CURAND_RNG_PSEUDO_PHILOX4_32_10,
    CURAND_RNG_QUASI_SOBOL32,
    CURAND_RNG_QUASI_SCRAMBLED_SOBOL32,
    CURAND_RNG_QUASI_SOBOL64,
    CURAND_RNG_QUASI_SCRAMBLED_SOBOL64,
];

impl Fixture for curand::Generator {
    const KINDS: usize = GENERATORS.len();

    fn make(device: Device, kind: usize) -> Result<Self> {
        Self::for_device(device, GENERATORS[kind])
    }
}

/// The value that `make` gave for this key and type, which lives for the rest of the process.
pub fn cached<T: Any>(key: impl Debug, make: impl FnOnce() -> Result<T>) -> Result<&'static T> {
    thread_local!(static ALL: RefCell<HashMap<String, &'static dyn Any>> = RefCell::default());
    let key = format!("{} {key:?}", type_name::<T>());
    let value = match ALL.with_borrow(|all| all.get(&key).copied()) {
        Some(value) => value,
        None => Box::leak(Box::new(make()?)),
    };
    ALL.with_borrow_mut(|all| all.insert(key, value));
    Ok(value.downcast_ref().unwrap())
}

/// Hands a case its arguments, as one trial has them.
pub struct Arguments<'a> {
    /// The stream for the call.
    pub stream: &'a Stream,
    /// A stream that is never captured, for making other things.
    pub running: &'a Stream,
    pub trial: &'a mut Trial,
    pub regions: std::vec::IntoIter<ViewMut<'a, u8>>,
    /// The buffers so far, if they are to be filled.
    pub placed: Option<&'a mut Vec<Placed>>,
}

impl<'a> Arguments<'a> {
    pub fn handle<T: Fixture>(&mut self) -> &'static T {
        let (device, kind) = (self.stream.device(), self.trial.pick(T::KINDS));
        cached(kind, || T::make(device, kind)).unwrap()
    }

    /// A handle whose settings no case that queues work relies on.
    pub fn fresh<T: Fixture>(&mut self) -> &'static T {
        let (device, kind) = (self.stream.device(), self.trial.pick(T::KINDS));
        cached(("settings", kind), || T::make(device, kind)).unwrap()
    }

    pub fn choice<N: TryFrom<i64, Error: Debug>>(&mut self, _name: &str, values: &[i64]) -> N {
        values[self.trial.pick(values.len())].try_into().unwrap()
    }

    pub fn size<N: TryFrom<i64, Error: Debug>>(&mut self, name: &'static str) -> N {
        self.trial.size(name).try_into().unwrap()
    }

    pub fn leading<N: TryFrom<i64, Error: Debug>>(&mut self, name: &'static str) -> N {
        self.trial.step(name, 0).try_into().unwrap()
    }

    pub fn stride<N: TryFrom<i64, Error: Debug>>(&mut self, name: &'static str) -> N {
        self.trial.step(name, self.trial.stride).try_into().unwrap()
    }

    pub fn increment<N: TryFrom<i64, Error: Debug>>(&mut self, name: &'static str) -> N {
        self.trial.increment(name).try_into().unwrap()
    }

    /// The lower end of a range of eigenvalues is below the upper one, and the others are positive.
    pub fn value<T: Sample>(&mut self, name: &str) -> T {
        T::of(
            if name == "vl" {
                -1e4
            } else if name == "vu" {
                1e4
            } else {
                1.5
            },
            0,
        )
    }

    pub fn factor<T: Sample>(&mut self, name: &'static str) -> Factor<'a, T> {
        match self.trial.has_device_scalars {
            true => self.input::<T>(name, "").into(),
            false => T::of(
                if name == "beta" {
                    self.trial.beta
                } else {
                    0.75
                },
                0,
            )
            .into(),
        }
    }

    pub fn answer<T: Sample>(&mut self, name: &'static str) -> Answer<'a, T> {
        match self.trial.has_device_scalars {
            true => self.output::<T>(name, "").into(),
            false => Box::leak(Box::new(T::of(0.75, 0))).into(),
        }
    }

    pub fn input<T: Sample>(&mut self, name: &'static str, leading: &str) -> View<'a, T> {
        Box::leak(Box::new(self.place::<T>(name, leading, false))).view()
    }

    pub fn output<T: Sample>(&mut self, name: &'static str, leading: &str) -> ViewMut<'a, T> {
        self.place(name, leading, true)
    }

    /// A buffer with an unmapped page at one end and a margin at the other.
    fn place<T: Sample>(
        &mut self,
        name: &'static str,
        leading: &str,
        is_written: bool,
    ) -> ViewMut<'a, T> {
        let mut region = self
            .regions
            .next()
            .expect("there is a region for each buffer");
        let (bytes, room) = (self.trial.length(name) * size_of::<T>(), region.len());
        let (with_margin, start) = match self.trial.ends_at_page {
            true => (room - bytes - MARGIN..room, room - bytes),
            false => (0..bytes + MARGIN, 0),
        };
        if let Some(placed) = &mut self.placed {
            let leading = self.trial.steps.get(leading).map(|it| *it as usize);
            let mut contents = vec![0xa5; with_margin.len()];
            let own = start - with_margin.start..start - with_margin.start + bytes;
            fill::<T>(&mut contents[own.clone()], leading, self.trial.has_nan);
            let target = region.slice_mut(with_margin.clone()).unwrap();
            self.running.copy(&contents[..], target).unwrap();
            let written = if is_written { own } else { 0..0 };
            placed.push(Placed {
                name,
                range: with_margin,
                contents,
                written,
            });
        }
        region
            .into_slice(start..start + bytes)
            .unwrap()
            .cast()
            .unwrap()
    }
}

/// Small numbers. A matrix gets a heavy diagonal, so that factorisations run to their end.
fn fill<T: Sample>(bytes: &mut [u8], leading: Option<usize>, has_nan: bool) {
    let make = || {
        let mut source = fastrand::Rng::with_seed(1);
        Ok(Vec::from_iter(
            (0..8191).map(|index| T::of(source.f64() - 0.5, index)),
        ))
    };
    let pool: &[u8] = cast_slice(cached((), make).unwrap());
    for chunk in bytes.chunks_mut(pool.len()) {
        chunk.copy_from_slice(&pool[..chunk.len()]);
    }
    let size = size_of::<T>();
    let mut set = |step: usize, value: f64| {
        for (index, place) in bytes.chunks_mut(size).enumerate().step_by(step) {
            place.copy_from_slice(bytes_of(&T::of(
                value,
                if value.is_nan() { index } else { 0 },
            )));
        }
    };
    if let Some(leading) = leading {
        set(leading + 1, 2.0 * leading as f64);
    }
    if has_nan {
        set(5, f64::NAN);
    }
}

//! What the generated cases are made of.

use std::{
    cell::RefCell,
    ffi::{CStr, c_void},
    fmt::Debug,
    mem::MaybeUninit,
};

use cuda_safe::Result;

use crate::subjects::Subjects;

/// The room that methods give to a string.
pub const TEXT_ROOM: usize = 256;
/// The room that cases give to an attribute's list.
pub const LIST_ROOM: usize = 1024;

/// The cases of one library.
pub struct Cases {
    pub reads: &'static [Read],
    /// The methods that change only their own object, which are called as those that read are.
    pub sets: &'static [Read],
    pub changes: &'static [Change],
    pub attributes: &'static [AttributeCase],
}

/// A method that only reads.
pub struct Read {
    pub name: &'static str,
    /// The type that it is a method of.
    pub subject: &'static str,
    pub safe: fn(&Subjects, &Sample) -> Result<()>,
    /// Calls the C function with each buffer in `Room`, and gives its status.
    pub raw: fn(&Subjects, &Sample, &mut Room) -> i32,
}

/// A method that changes something.
pub struct Change {
    pub symbol: &'static CStr,
    pub fake: fn() -> *mut c_void,
    pub call: fn(&Subjects) -> Result<()>,
    /// The low word of each argument that the fake should get.
    pub expected: fn(&Subjects) -> Vec<u32>,
}

/// One attribute, with one of the calls that get it.
pub struct AttributeCase {
    pub name: &'static str,
    pub size: usize,
    /// Whether it is a list or a string.
    pub is_open_ended: bool,
    /// Whether the oldest release lacks it.
    pub is_new: bool,
    /// Whether the typed form is a safe `fn`.
    pub is_safe: bool,
    pub untyped: fn(&Subjects, &mut Canary) -> Result<()>,
    pub typed: fn(&Subjects) -> Result<String>,
    pub set_again: Option<fn(&Subjects) -> Result<()>>,
}

pub fn show(value: impl Debug) -> String {
    format!("{value:?}")
}

/// A `T` with `word` in its low word, or in every word if it is a record or `word` is all ones.
///
/// The cases ask only for numbers, enums, handles and records of those.
pub fn filled<T>(word: u32) -> T {
    let mut value = MaybeUninit::<T>::zeroed();
    let is_everywhere = size_of::<T>() > 8 || word == u32::MAX;
    let length = if is_everywhere {
        size_of::<T>()
    } else {
        size_of::<T>().min(4)
    };
    for (index, byte) in word.to_le_bytes().iter().cycle().take(length).enumerate() {
        unsafe { value.as_mut_ptr().cast::<u8>().add(index).write(*byte) };
    }
    unsafe { value.assume_init() }
}

pub fn low_word<T>(value: T) -> u32 {
    assert!(size_of::<T>() >= 4);
    unsafe { std::mem::transmute_copy(&value) }
}

thread_local! {
    /// What the last fake was called with.
    pub static ARRIVED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

pub fn arrived(words: &[u32]) -> i32 {
    ARRIVED.set(words.to_vec());
    0
}

/// Values that most parameters accept, and values far beyond any index or enum.
const WORDS: [u32; 7] = [0, 1, 2, 3, 64, 1_000_003, u32::MAX];

/// One choice of a value for each argument that a case asks about.
#[derive(Default)]
pub struct Sample {
    number: usize,
    /// The greatest value.
    limit: u32,
    /// The positions that have been asked about. Each is a digit of `number`.
    asked: RefCell<Vec<usize>>,
}

impl Sample {
    /// Calls `case` with every combination of values for the arguments that it asks about.
    pub fn each(read: &Read, mut case: impl FnMut(&Self)) {
        // The argument of a wait is how long it takes.
        let limit = if read.name.ends_with("Wait") {
            3
        } else {
            u32::MAX
        };
        let mut sample = Self {
            limit,
            ..Self::default()
        };
        while sample.number < WORDS.len().pow(sample.asked.borrow().len() as u32) {
            case(&sample);
            sample.number += 1;
        }
    }

    /// One combination at random, for functions that have too many to try them all.
    pub fn random(source: &mut fastrand::Rng) -> Self {
        Self {
            number: source.usize(..),
            limit: u32::MAX,
            ..Self::default()
        }
    }

    fn word(&self, position: usize) -> u32 {
        let mut asked = self.asked.borrow_mut();
        if !asked.contains(&position) {
            asked.push(position);
        }
        let digit = asked.iter().position(|it| *it == position).unwrap();
        WORDS[self.number / WORDS.len().pow(digit as u32) % WORDS.len()].min(self.limit)
    }

    pub fn value<T>(&self, position: usize) -> T {
        filled(self.word(position))
    }

    pub fn length(&self, position: usize) -> usize {
        self.word(position).min(300) as usize
    }

    pub fn items<T>(&self, position: usize) -> Vec<T> {
        Vec::from_iter((0..self.length(position)).map(|_| self.value(position)))
    }

    pub fn text(&self, position: usize) -> &'static CStr {
        [c"", c"GPU-0", c"0:0:0.0"][self.length(position) % 3]
    }
}

/// Some bytes that a call may write, in front of many that it must not.
pub struct Canary {
    words: Vec<u128>,
    size: usize,
    pattern: u8,
}

impl Canary {
    pub fn new(size: usize, pattern: u8) -> Self {
        let words = vec![u128::from_ne_bytes([pattern; 16]); size.div_ceil(16) + 512];
        Self {
            words,
            size,
            pattern,
        }
    }

    pub fn pointer(&mut self) -> *mut c_void {
        self.words.as_mut_ptr().cast()
    }

    fn whole(&mut self) -> &mut [u8] {
        cuda_safe::owned::bytemuck::cast_slice_mut(&mut self.words)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let size = self.size;
        &mut self.whole()[..size]
    }

    /// How far from the start bytes have changed.
    pub fn reach(&mut self) -> usize {
        let pattern = self.pattern;
        let last = self.whole().iter().rposition(|byte| *byte != pattern);
        last.map_or(0, |last| last + 1)
    }
}

/// The buffers of one raw call.
#[derive(Default)]
pub struct Room(Vec<Canary>);

impl Room {
    pub fn one<T>(&mut self, value: T) -> *mut T {
        let pointer = self.many::<T>(1);
        unsafe { pointer.write(value) };
        pointer
    }

    /// Zeroed elements, or null for none, as wrappers pass an empty slice.
    pub fn many<T>(&mut self, length: usize) -> *mut T {
        if length == 0 {
            return std::ptr::null_mut();
        }
        let mut canary = Canary::new(length * size_of::<T>(), 0xa5);
        canary.bytes().fill(0);
        self.0.push(canary);
        self.0.last_mut().unwrap().pointer().cast()
    }

    /// The size of a buffer that the call wrote past, and how far it wrote.
    pub fn overrun(mut self) -> Option<(usize, usize)> {
        let mut all = self.0.iter_mut().map(|it| (it.size, it.reach()));
        all.find(|(size, reach)| reach > size)
    }
}

//! The one way that everything here is timed and printed.
//!
//! The sides of a row take turns, round after round, so that a change in the machine's load or
//! clocks hits them all. Their order is shuffled, since a turn also depends on the one before it. A
//! ratio is taken within each round.

use std::time::{Duration, Instant};

use crate::Outcome;

/// A row stops once it has had this many rounds and has taken this long, for any of these.
const ENOUGH: [(usize, Duration); 3] = [
    (3, Duration::from_secs(3)),
    (5, Duration::from_millis(500)),
    (1001, Duration::ZERO),
];

type Turn<'a> = Box<dyn FnMut() -> Outcome<Duration> + 'a>;

/// One piece of work, done in several ways. The first side is ours.
pub struct Row<'a> {
    title: String,
    repeats: u32,
    bytes: Option<usize>,
    patience: u32,
    settle: Box<dyn Fn() -> Outcome + 'a>,
    sides: Vec<(&'static str, Turn<'a>)>,
}

impl<'a> Row<'a> {
    /// Each turn of a side does its work `repeats` times, and the figures are for one of those.
    pub fn new(title: impl Into<String>, repeats: u32) -> Self {
        Self {
            title: title.into(),
            repeats,
            bytes: None,
            patience: 1,
            settle: Box::new(|| Ok(())),
            sides: Vec::new(),
        }
    }

    /// Shows a rate beside each time.
    pub fn moving(self, bytes: usize) -> Self {
        let bytes = Some(bytes);
        Self { bytes, ..self }
    }

    /// Measures for longer, where a per cent matters.
    pub fn closely(self) -> Self {
        Self {
            patience: 5,
            ..self
        }
    }

    /// Runs after each turn, and is not timed.
    pub fn settling(self, settle: impl Fn() -> Outcome + 'a) -> Self {
        let settle = Box::new(settle);
        Self { settle, ..self }
    }

    /// Adds a side whose work is timed on the host's clock.
    pub fn side(self, name: &'static str, mut work: impl FnMut() -> Outcome + 'a) -> Self {
        let repeats = self.repeats;
        self.timing_itself(name, move || {
            // Otherwise a side pays for waking its stream unless the one before it used the same.
            if repeats > 1 {
                work()?;
            }
            let start = Instant::now();
            for _ in 0..repeats {
                work()?;
            }
            Ok(start.elapsed())
        })
    }

    /// Adds a side that does a whole turn, with all its repeats, and says how long that took.
    pub fn timing_itself(
        mut self,
        name: &'static str,
        turn: impl FnMut() -> Outcome<Duration> + 'a,
    ) -> Self {
        self.sides.push((name, Box::new(turn)));
        self
    }

    /// Each side's seconds for one repeat, in an order that `seed` picks.
    fn round(&mut self, seed: usize) -> Outcome<Vec<f64>> {
        let count = self.sides.len();
        let mut seconds = vec![0.0; count];
        let mut order = Vec::from_iter(0..count);
        fastrand::Rng::with_seed(seed as u64).shuffle(&mut order);
        for index in order {
            let (name, turn) = &mut self.sides[index];
            let taken = turn().map_err(|error| format!("{}, {name}: {error}", self.title))?;
            seconds[index] = taken.as_secs_f64() / f64::from(self.repeats);
            (self.settle)()?;
        }
        Ok(seconds)
    }

    /// Measures after one round to warm up, and prints a line for each side.
    pub fn run(mut self) -> Outcome {
        self.round(0)?;
        let (start, mut rounds) = (Instant::now(), Vec::new());
        while !(ENOUGH.iter())
            .any(|&(count, time)| rounds.len() >= count && start.elapsed() >= time * self.patience)
        {
            rounds.push(self.round(rounds.len())?);
        }
        println!("{} ({} rounds)", self.title, rounds.len());
        for (index, (name, _)) in self.sides.iter().enumerate() {
            let [low, median, high] = quartiles(rounds.iter().map(|round| round[index]));
            let spread = 50.0 * (high - low) / median;
            print!("  {name:<20}{:>11} ±{spread:>4.1}%", time(median));
            if let Some(bytes) = self.bytes {
                print!("{:>7.1} GB/s", bytes as f64 / median / 1e9);
            }
            if index > 0 {
                let ratios = rounds.iter().map(|round| round[index] / round[0]);
                let [low, median, high] = quartiles(ratios);
                print!("{median:>9.3}x ({low:.2} to {high:.2})");
            }
            println!();
        }
        Ok(())
    }
}

/// The lower quartile, the median and the upper quartile of at least one value.
pub fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{:.1} ns", seconds * 1e9),
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        _ => format!("{:.2} ms", seconds * 1e3),
    }
}

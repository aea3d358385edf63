//! Calls every safe form with buffers that are exactly as long as it asks, beside unmapped pages.
//!
//! A fault ends a process, so each part of the sweep has a worker process, which is started again
//! after the case that killed it.

use std::{
    env,
    process::{self, Command, Stdio},
    sync::mpsc::channel,
    thread,
    time::{Duration, Instant},
};

use cuda_safe::{DefaultStream, Error, Graph, Kind, Library, Result, Stream};
use cuda_tests::{
    Scenario,
    owned::{Busy, Outcome, Rig, foreign_capture, reports},
    require,
};

use crate::{
    case::{Arguments, Case, Waits},
    generated::GROUPS,
    regions::{Placed, Regions},
    stand_in,
    trial::{LARGE, ROUND, Sizes, TALL, Trial, WIDE},
    written,
};

/// Names the part that a scenario runs.
const PART: &str = "CUDA_TESTS_SWEEP_PART";
/// Makes a process a worker, and says at which case it starts.
const FIRST: &str = "CUDA_TESTS_SWEEP_FIRST";
/// Starts the lines in which a worker says what it is about to do.
const PROGRESS: &str = "> ";

const CASES_IN_A_PART: usize = 48;

fn groups() -> impl Iterator<Item = &'static (&'static str, &'static [Case])> {
    GROUPS.iter().copied().flatten().chain(written::GROUPS)
}

fn parts() -> impl Iterator<Item = (String, &'static [Case])> {
    groups().flat_map(|(group, cases)| {
        let chunks = cases.chunks(CASES_IN_A_PART).enumerate();
        chunks.map(move |(index, cases)| (format!("extents_of_{group}_{}", index + 1), cases))
    })
}

pub fn scenarios() -> Vec<Scenario> {
    let part = |(name, _): (String, _)| Scenario::gpu(&name, run_part).env(PART, &name);
    let mut all = Vec::from_iter(parts().map(part));
    all.push(Scenario::host(
        "every_form_refuses_one_element_fewer",
        run_with_stand_ins,
    ));
    all
}

fn run_with_stand_ins() {
    let mut sweep = Sweep::new(&stand_in::install(), 1, 0).unwrap();
    for case in groups().flat_map(|(_, cases)| *cases) {
        let checked = sweep.refusals(case).and_then(|mut trial| match case.waits {
            Waits::Device | Waits::Unordered => Ok(()),
            _ => sweep.beside_a_capture(case, &mut trial),
        });
        checked.unwrap_or_else(|cause| panic!("{}: {cause}", case.name));
    }
    assert_eq!(cuda_mock::violations(), []);
    assert_eq!(reports::take(), []);
}

fn run_part() {
    let wanted = env::var(PART).unwrap();
    let (_, cases) = parts().find(|(name, _)| *name == wanted).unwrap();
    let is_its = |it: &&Library| wanted.starts_with(&format!("extents_of_{}_", it.name()));
    Library::ALL
        .iter()
        .filter(is_its)
        .copied()
        .for_each(require);
    if let Ok(first) = env::var(FIRST) {
        return work(cases, first.parse().unwrap());
    }
    let (mut first, mut passed, mut calls) = (0, 0, 0);
    while first < cases.len() {
        let mut worker = Command::new(env::current_exe().unwrap());
        let output = worker
            .env(FIRST, first.to_string())
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        let (text, mut last) = (String::from_utf8_lossy(&output.stdout), "it did not start");
        for line in text.lines() {
            match (line.split_once(": "), line.strip_prefix(PROGRESS)) {
                (Some(("passed", count)), _) => {
                    (first, passed, calls) = (
                        first + 1,
                        passed + 1,
                        calls + count.parse::<usize>().unwrap(),
                    );
                }
                (Some(("failed", cause)), _) => {
                    println!("{}: {cause}", cases[first].name);
                    first += 1;
                }
                (_, Some(step)) => last = step,
                _ => {}
            }
        }
        if !output.status.success() && first < cases.len() {
            println!("{}: {} in {last}", cases[first].name, output.status);
            first += 1;
        }
    }
    println!("{passed} of {} forms passed, in {calls} calls", cases.len());
    assert_eq!(passed, cases.len());
}

fn work(cases: &[Case], first: usize) {
    let mut sweep = Sweep::new(&Rig::new().unwrap(), 16, 0).unwrap();
    for case in &cases[first..] {
        match sweep.extents(case) {
            Ok(calls) => println!("passed: {calls}"),
            Err(cause) => println!("failed: {cause}"),
        }
        if cuda_safe::check_alive().is_err() {
            process::exit(0);
        }
    }
}

/// Tells a worker's parent what it does next, and ends the worker if that hangs.
fn announce(step: &str) {
    if env::var_os(FIRST).is_some() {
        println!("{PROGRESS}{step}");
        #[cfg(unix)]
        let _ = unsafe { libc::alarm(20) };
    }
}

type Verdict<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Sweep {
    stream: Stream,
    other: Stream,
    /// A stream whose capture has ended, on which a form checks its arguments and runs nothing.
    ended: Stream,
    regions: Regions,
}

impl Sweep {
    fn new(rig: &Rig, pages: usize, overhang: usize) -> Result<Self> {
        let (stream, mut ended) = (rig.stream()?, None);
        Graph::capture(rig.device, |captured| {
            ended = Some(captured.clone());
            Ok(())
        })?;
        Ok(Self {
            regions: Regions::new(&stream, pages, overhang)?,
            other: rig.stream()?,
            ended: ended.unwrap(),
            stream,
        })
    }

    fn call(
        &mut self,
        case: &Case,
        trial: &mut Trial,
        stream: &Stream,
        placed: Option<&mut Vec<Placed>>,
    ) -> Result<()> {
        trial.combinations = 1;
        let regions =
            Vec::from_iter(self.regions.all.iter_mut().map(|it| it.view_mut())).into_iter();
        (case.call)(&mut Arguments {
            stream,
            running: &self.stream,
            trial,
            regions,
            placed,
        })
    }

    /// Gives the trial the lengths and steps that the form asks for.
    fn fit(&mut self, case: &Case, trial: &mut Trial) {
        let ended = self.ended.clone();
        while (self.call(case, trial, &ended, None))
            .is_err_and(|error| trial.learn(&error.to_string()))
        {}
    }

    /// Returns the error if the form or its library has declined the arguments.
    fn run(&mut self, case: &Case, trial: &mut Trial) -> Verdict<Option<Error>> {
        announce(&described(trial));
        let (stream, mut placed) = (self.stream.clone(), Vec::new());
        let declined = self.call(case, trial, &stream, Some(&mut placed)).err();
        let cause = match (self.regions.damage(&stream, &placed), declined) {
            (Err(fault), _) => format!("{:?}", fault.code_name()),
            (Ok(Some(name)), _) => format!("`{name}` or its margin was changed"),
            (_, Some(error)) if error.kind() == Kind::MissingEntryPoint => error.to_string(),
            _ => return Ok(declined),
        };
        Err(format!("{cause}, in {}", described(trial)).into())
    }

    /// The first trial of these sizes that runs, with its scalars on the device.
    fn working(
        &mut self,
        case: &Case,
        shapes: &[[i64; 3]],
    ) -> Verdict<std::result::Result<Trial, Error>> {
        let mut last = None;
        for &sizes in shapes {
            for combination in 0.. {
                let mut trial = Trial::new(Sizes::Given(sizes), combination, 3);
                self.fit(case, &mut trial);
                last = self.run(case, &mut trial)?;
                if last.is_none() {
                    return Ok(Ok(trial));
                } else if combination + 1 >= trial.combinations {
                    break;
                }
            }
        }
        Ok(Err(last.unwrap()))
    }

    /// Checks what needs no real library, and returns a trial that runs.
    fn refusals(&mut self, case: &Case) -> Verdict<Trial> {
        let (mut trial, stream) = (
            self.working(case, &[TALL, WIDE, ROUND])??,
            self.stream.clone(),
        );
        let mut expect = |mut wrong: Trial, words: String| match self
            .call(case, &mut wrong, &stream, None)
        {
            Err(error)
                if error.kind() == Kind::InvalidArgument && error.to_string().contains(&words) =>
            {
                Ok(())
            }
            other => Err(format!("{other:?} does not say {words}")),
        };
        for (&name, &length) in trial.lengths.iter().filter(|it| *it.1 > 0) {
            let mut short = trial.clone();
            short.lengths.insert(name, length - 1);
            expect(
                short,
                format!("`{name}` has {} elements, and needs {length}", length - 1),
            )?;
        }
        if !trial.lengths.is_empty() {
            announce("a capture");
            let captured = Graph::capture(stream.device(), |captured| {
                self.call(case, &mut trial, captured, None)
            });
            match (captured, case.waits) {
                (Ok(graph), Waits::Never) => {
                    graph.launch(&stream).and_then(|()| stream.synchronize())?
                }
                (Err(error), Waits::Stream | Waits::Device | Waits::Unordered)
                    if error.kind() == Kind::Capturing => {}
                (other, _) => return Err(format!("a capture gave {other:?}").into()),
            }
        }
        Ok(trial)
    }

    fn beside_a_capture(&mut self, case: &Case, trial: &mut Trial) -> Verdict<()> {
        let (stream, other) = (self.stream.clone(), self.other.clone());
        announce("other code's capture");
        let beside = foreign_capture(&other, || self.call(case, trial, &stream, None));
        Ok((beside.and_then(|it| it.0)).map_err(|error| format!("beside a capture, {error}"))?)
    }

    /// Checks that the form ruins no capture, waits for no unrelated stream, and ends with its own.
    fn neighbours(&mut self, case: &Case, trial: &mut Trial) -> Verdict<()> {
        const PATIENCE: Duration = Duration::from_secs(3);
        self.beside_a_capture(case, trial)?;
        let stream = self.stream.clone();
        // A library that forgets its handle's stream uses the legacy one.
        announce("a busy device");
        let (legacy, mut placed) = (
            Stream::default_of(stream.device(), DefaultStream::Legacy)?,
            Vec::new(),
        );
        let (busy, (done, finished), start) = (Busy::on(&legacy)?, channel::<()>(), Instant::now());
        let early = thread::scope(|scope| {
            scope.spawn(move || (finished.recv_timeout(PATIENCE), drop(busy)));
            let result = self.call(case, trial, &stream, Some(&mut placed));
            let contents = result.and_then(|()| self.regions.contents(&stream, &placed));
            drop(done);
            contents
        })?;
        if start.elapsed() >= PATIENCE {
            return Err("it waits for an unrelated stream".into());
        }
        stream.device().synchronize()?;
        if self.regions.contents(&stream, &placed)? != early {
            return Err("it writes after its stream has finished".into());
        }
        Ok(())
    }

    /// Runs every trial of a case, and returns how many calls the library took.
    fn extents(&mut self, case: &Case) -> Verdict<usize> {
        let base = self.refusals(case)?;
        let (count, mut trials) = (base.combinations, Vec::new());
        for combination in 0..count {
            for (index, sizes) in [TALL, WIDE].into_iter().enumerate() {
                trials.push(Trial::new(
                    Sizes::Given(sizes),
                    combination,
                    combination * 7 + index * 5,
                ));
            }
        }
        if !base.lengths.is_empty() {
            let mut source = fastrand::Rng::with_seed(7);
            let given = [
                [ROUND; 4],
                [[1; 3], [1; 3], [2; 3], [3; 3]],
                [LARGE[0], LARGE[1], LARGE[0], LARGE[1]],
            ];
            let sizes = given.as_flattened().iter().copied().map(Sizes::Given);
            for (variation, sizes) in sizes.chain((0..16).map(Sizes::Drawn)).enumerate() {
                trials.push(Trial::new(sizes, source.usize(..count), variation));
            }
            for (variation, &name) in base.numbers.keys().enumerate() {
                let empty = |combination| Trial {
                    empty: Some(name),
                    ..Trial::new(base.sizes, combination, variation + combination)
                };
                trials.extend((0..count).step_by(count.div_ceil(24) | 1).map(empty));
            }
            let nan = |combination| Trial {
                has_nan: true,
                ..Trial::new(base.sizes, combination, 0)
            };
            trials.extend([base.combination, count - 1].map(nan));
        }
        let mut calls = 0;
        for mut trial in trials {
            self.fit(case, &mut trial);
            calls += usize::from(self.run(case, &mut trial)?.is_none());
        }
        if base.lengths.is_empty() || matches!(case.waits, Waits::Device | Waits::Unordered) {
            return Ok(calls);
        }
        // A library may wait only in its algorithm for large problems.
        for shapes in [&[TALL, WIDE, ROUND][..], &LARGE] {
            let Ok(mut trial) = self.working(case, shapes)? else {
                continue;
            };
            self.neighbours(case, &mut trial)
                .map_err(|cause| format!("{cause}, in {}", described(&trial)))?;
            if case.waits == Waits::Never {
                let device = self.stream.device();
                Graph::capture(device, |captured| {
                    self.call(case, &mut trial, captured, None)
                })?;
            }
        }
        Ok(calls)
    }
}

fn described(trial: &Trial) -> String {
    let Trial {
        numbers,
        steps,
        increments,
        combination,
        ends_at_page,
        has_device_scalars,
        has_nan,
        ..
    } = trial;
    let flags = [
        (ends_at_page, " at the end"),
        (has_device_scalars, " with device scalars"),
        (has_nan, " with NaN"),
    ];
    let flags: String = flags.iter().filter(|it| *it.0).map(|it| it.1).collect();
    format!("combination {combination} {numbers:?} {steps:?} {increments:?}{flags}")
}

/// Runs `sgemm` as if the table gave one of its buffers one element too few.
fn plant_short_extent(rig: &Rig, region: usize) -> Outcome {
    let mut cases = groups().flat_map(|(_, cases)| *cases);
    let (case, mut sweep) = (
        cases.find(|it| it.name == "sgemm").unwrap(),
        Sweep::new(rig, 1, 0)?,
    );
    let mut trial = Trial::new(Sizes::Given(TALL), 0, 0);
    sweep.fit(case, &mut trial);
    assert_eq!(sweep.run(case, &mut trial)?, None);

    let stream = sweep.stream.clone();
    sweep.regions.all[region] = Regions::new(&stream, 1, size_of::<f32>())?.all.remove(0);
    // The buffers are not filled, so only the library can be what passes the end.
    let called = sweep.call(case, &mut trial, &stream, None);
    assert!(
        called
            .and_then(|()| stream.synchronize())
            .unwrap_err()
            .is_sticky()
    );
    Ok(())
}

pub fn a_short_extent_of_an_input_fails_the_sweep(rig: &Rig) -> Outcome {
    plant_short_extent(rig, 1)
}

pub fn a_short_extent_of_an_output_fails_the_sweep(rig: &Rig) -> Outcome {
    plant_short_extent(rig, 2)
}

//! Whatever is edited between compiles, the result is that of a plain compile.

use std::{env, fs, path::Path};

use cuda_safe::compile::{Compiler, Source, Target};
use cuda_tests::compiling::{HOPPER, Outcome};
use fastrand::Rng;

const EDITS: u64 = 40;

/// Where a header may be: on an include path, under one, beside a source, or elsewhere.
const FOLDERS: [&str; 6] = ["first", "second", "second/sub", ".", "sources", "aside"];
const NAMES: [&str; 4] = ["k.cu", "other.cu", "sources/k.cu", "second/k.cu"];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Some way to include `name`, which may find nothing. Half are the usual ones.
fn directive(random: &mut Rng, name: &str) -> String {
    let root = env::current_dir().unwrap();
    let root = root.display();
    match random.usize(..20) {
        0 => format!("#include <{root}/aside/{name}>"),
        1 => format!("#include \"{root}/second/{name}\""),
        2 => format!("#include <../aside/{name}>"),
        3 => format!("#include \"../second/{name}\""),
        4 => format!("#undef H\n#define H <../aside/{name}>\n#include H"),
        5 => format!("#/**/ inc\\\nlude \"../aside/{name}\""),
        6 => format!("%:include <../aside/{name}>"),
        7 => format!("#if __has_include(<sub/{name}>)\n#include <sub/{name}>\n#endif"),
        8 => format!("#if __has_include(\"{name}\") && __LINE__ < 3\n#include <{name}>\n#endif"),
        9 => format!("#define MARK 1\n#include <{name}>"),
        10..15 => format!("#include \"{name}\""),
        _ => format!("#include <{name}>"),
    }
}

/// `outer.h` includes `inner.h`. Each leaves its value and its path in the kernel, and may warn.
fn header(random: &mut Rng, name: &str) -> String {
    let (stem, value) = (name.trim_end_matches(".h"), random.u16(..));
    let mut text = format!(
        "#undef {stem}\n#define {stem} {stem}_{value}()\n\
         static __device__ int {stem}_{value}() {{ return {value} + sizeof(__FILE__); }}\n"
    );
    if name == "outer.h" {
        text += &directive(random, "inner.h");
    }
    text + pick(
        random,
        &["\n", "\n", "\n", "\n", "\n", "\r\n", "\n#warning edited\n"],
    )
}

fn write(random: &mut Rng, folder: &str, name: &str) -> Outcome {
    let path = Path::new(folder).join(name);
    fs::write(&path, header(random, name))?;
    let file = fs::File::options().write(true).open(path)?;
    Ok(file.set_modified(std::time::UNIX_EPOCH)?)
}

#[derive(Debug, Default)]
struct Settings {
    start: String,
    option: usize,
    in_memory: Option<(&'static str, String)>,
}

impl Settings {
    fn edit(&mut self, random: &mut Rng) -> Outcome {
        let name = pick(random, &["outer.h", "inner.h"]);
        // These two always have both headers, so that most compiles succeed.
        let always = pick(random, &["second", "aside"]);
        let anywhere = pick(random, &FOLDERS);
        match random.usize(..10) {
            0..4 => write(random, always, name)?,
            4 => write(random, anywhere, name)?,
            5 => {
                for folder in ["first", "second/sub", ".", "sources"] {
                    _ = fs::remove_file(Path::new(folder).join(name));
                }
            }
            6 => self.in_memory = random.bool().then(|| (name, header(random, name))),
            7 => self.option = random.usize(..6),
            _ => self.start = directive(random, "outer.h"),
        }
        Ok(())
    }

    fn compiler(&self) -> Compiler {
        let target = if self.option == 1 {
            Target::cubin
        } else {
            Target::ptx
        };
        let compiler = Compiler::new(target(HOPPER))
            .include_path("first")
            .option("-Isecond");
        let compiler = match self.option {
            2 => compiler.line_info(),
            3 => compiler.debug(),
            4 => compiler.pre_include("inner.h"),
            5 => compiler.option("--no-source-include"),
            _ => compiler,
        };
        match &self.in_memory {
            Some((name, text)) => compiler.header(name, text),
            None => compiler,
        }
    }
}

fn seeded_edits_give_what_a_plain_compile_gives() -> Outcome {
    let root = tempfile::tempdir()?;
    let file = root.path().join("named.pch");
    env::set_current_dir(&root)?;
    let seed = env::var("CUDA_TESTS_SEED").map_or(Ok(14), |seed| seed.parse())?;
    let random = &mut Rng::with_seed(seed);
    FOLDERS.iter().try_for_each(fs::create_dir_all)?;
    for folder in ["second", "aside"] {
        fs::write(
            Path::new(folder).join("outer.h"),
            "#include <inner.h>\n#define outer 1\n",
        )?;
        write(random, folder, "inner.h")?;
    }
    let mut settings = Settings {
        start: "#include <outer.h>".into(),
        ..Settings::default()
    };
    let mut reused = 0;
    for edit in 0..EDITS {
        // The first meets what the edit left behind, and the second can precompile the new state.
        for turn in 0..2 {
            let text = format!(
                "{}{}\n#ifndef inner\n#define inner 0\n#endif\n#ifndef outer\n#define outer 0\n#endif\n\
                 __device__ int external = 1;\n{}\
                 __global__ void k(int* p) {{ p[0] = outer; p[1] = inner; p[2] = __LINE__; }}",
                pick(random, &["", "", "", "// a comment\n\n"]),
                settings.start,
                pick(random, &["", "", "#define MARK 2\n"]),
            );
            let name = pick(random, &NAMES);
            let compile = |compiler: Compiler| compiler.compile(Source::new(&text).name(name));
            let plain = compile(settings.compiler().without_pch());
            let fast = compile(match (edit % 8, turn) {
                (0, 1) => settings.compiler().create_pch(&file),
                (1, _) => settings.compiler().use_pch(&file),
                _ => settings.compiler(),
            });
            let context = format!("edit {edit}, {name}: {settings:?}\n{text}");
            match (plain, fast) {
                (Ok(plain), Ok(fast)) => {
                    reused += u64::from(fast.used_pch());
                    assert_eq!(fast.ptx(), plain.ptx(), "{context}");
                    assert!(fast.as_bytes() == plain.as_bytes(), "{context}");
                    let log = fast.log().split("note: the precompiled header").next();
                    assert_eq!(log.map(str::trim_end), Some(plain.log()), "{context}");
                }
                (plain, fast) => assert_eq!(format!("{fast:?}"), format!("{plain:?}"), "{context}"),
            }
        }
        settings.edit(random)?;
    }
    println!("{reused} compiles started from a precompiled header");
    assert!(
        reused >= EDITS / 8,
        "only {reused} compiles reused anything"
    );
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    cuda_tests::on_each_release![seeded_edits_give_what_a_plain_compile_gives]
}

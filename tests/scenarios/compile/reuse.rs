//! Whatever is edited between compiles, the result is that of a plain compile.

use std::{env, fs, path::Path};

use cuda_safe::compile::{Cache, Compiler, Source, Target};
use cuda_tests::compiling::{HOPPER, Outcome, release_index};
use fastrand::Rng;

/// Ways to include `inner.h`, where `ROOT` stands for the current folder.
const SPELLINGS: [&str; 19] = [
    "#include <inner.h>",
    "#include \"inner.h\"",
    "#define MARK 1\n#include <inner.h>",
    "#include <ROOT/aside/inner.h>",
    "#include \"ROOT/second/inner.h\"",
    "#include <../aside/inner.h>",
    "#include \"../second/inner.h\"",
    "#include \"aside/inner.h\"",
    "#define H <../aside/inner.h>\n#include H",
    "#/**/ inc\\\nlude \"../aside/inner.h\"",
    "%:include <../aside/inner.h>",
    "#if __has_include(<sub/inner.h>)\n#include <sub/inner.h>\n#endif",
    "#if __has_include(\"../sources/inner.h\")\n#include <inner.h>\n#endif",
    "#define J(a, b) a##b\n#if !J(__has_, include)(<../aside/late.h>)\n#include <inner.h>\n#endif",
    "#if !/* defined */__has_include(<../aside/late.h>)\n#include <inner.h>\n#endif",
    "/* a\n*/ # /*\n*/ include /*\n*/ \"inner.h\"",
    "#if 0\n#elif 1 /*\n*/ && !__has_\\\ninclude(\"late.h\")\n#include <inner.h>\n#endif",
    "#include <inner.h>\n#line 7 \"aside/x.h\"\n#include \"inner.h\"",
    "#if __LINE__ < 3\n#include <inner.h>\n#endif",
];
/// Where a header may be: on an include path, under one, beside a source, or elsewhere.
const FOLDERS: [&str; 6] = ["second", "aside", "first", "second/sub", ".", "sources"];
const NAMES: [&str; 4] = ["k.cu", "other.cu", "sources/k.cu", "second/k.cu"];
/// `late.h` comes after all that can be precompiled.
const KERNEL: &str = "__device__ int external = 1;\n#include \"late.h\"\n\
                      #ifndef inner\n#define inner 0\n#endif\n\
                      __global__ void k(int* p) { p[0] = inner; p[1] = late; p[2] = __LINE__; }\n";

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// A header that leaves a new value and its own path in the kernel, and now and then warns.
fn header(random: &mut Rng, stem: &str) -> String {
    let value = random.u16(10_000..);
    let warning = if random.u8(..12) == 0 {
        "#warning edited"
    } else {
        ""
    };
    format!(
        "#pragma once\n#undef {stem}\n#define {stem} {stem}_{value}()\n{warning}\n\
         static __device__ int {stem}_{value}() {{ return {value} + sizeof(__FILE__); }}\n"
    )
}

/// Neither the size nor the time gives the edit away.
fn write(random: &mut Rng, folder: &str, stem: &str) -> Outcome {
    let path = Path::new(folder).join(stem).with_extension("h");
    fs::write(&path, header(random, stem))?;
    let file = fs::File::options().write(true).open(path)?;
    Ok(file.set_modified(std::time::UNIX_EPOCH)?)
}

#[derive(Debug, Default)]
struct Project {
    start: String,
    gap: &'static str,
    end: &'static str,
    option: usize,
    in_memory: Vec<(&'static str, String)>,
    reused: usize,
    hits: usize,
}

impl Project {
    fn compiler(&self) -> Compiler {
        let target = if self.option == 0 {
            Target::cubin
        } else {
            Target::ptx
        };
        let compiler = Compiler::new(target(HOPPER))
            .include_path("first")
            .option("-Isecond");
        let compiler = match self.option {
            1 => compiler.line_info(),
            2 => compiler.debug(),
            3 => compiler.pre_include("inner.h"),
            4 => compiler.option("--no-source-include"),
            _ => compiler,
        };
        let headers = self.in_memory.iter();
        headers.fold(compiler, |compiler, (name, text)| {
            compiler.header(name, text)
        })
    }

    /// Compiles in this mode and plainly, with a gap before the source and a warning after it or not.
    fn compare(&mut self, random: &mut Rng, name: &str, mode: impl Fn(Compiler) -> Compiler) {
        if random.u8(..3) == 0 {
            self.gap = pick(random, &["", "// a comment\n\n"]);
            self.end = pick(random, &["", "#define MARK 2"]);
        }
        let (gap, end) = (self.gap, self.end);
        let text = format!("{gap}{}\n{KERNEL}{end}", self.start);
        let compile = |compiler: Compiler| compiler.compile(Source::new(&text).name(name));
        let context = format!("{name}: {self:?}\n{text}");
        let plain = compile(self.compiler().without_pch());
        // The last of these finds what the one before it stored, or else both find an older entry.
        let cache = Cache::at(env::temp_dir().join("cache")).unwrap();
        let cached = || self.compiler().cache(&cache);
        for compiler in [mode(self.compiler()), cached(), cached()] {
            match (&plain, compile(compiler)) {
                (Ok(plain), Ok(fast)) => {
                    self.reused += usize::from(fast.used_pch());
                    self.hits += usize::from(fast.was_cached());
                    assert_eq!(fast.ptx(), plain.ptx(), "{context}");
                    assert!(fast.as_bytes() == plain.as_bytes(), "{context}");
                    let log = fast.log().split("note: the precompiled header").next();
                    assert_eq!(log.map(str::trim_end), Some(plain.log()), "{context}");
                }
                (plain, fast) => assert_eq!(format!("{fast:?}"), format!("{plain:?}"), "{context}"),
            }
        }
    }

    /// Precompiles whatever can be, and then compares after each of a few edits.
    fn exercise(&mut self, random: &mut Rng, file: &Path) -> Outcome {
        let (is_named, name) = (random.u8(..4) == 0, pick(random, &NAMES));
        let mode = |compiler: Compiler| {
            if is_named {
                compiler.use_pch(file)
            } else {
                compiler
            }
        };
        let first = if is_named {
            self.compiler().create_pch(file)
        } else {
            self.compiler()
        };
        // A failure is as good a start as any, and the next compile compares it.
        _ = first.compile(Source::new(&format!("{}\n", self.start)).name(name));
        self.compare(random, name, mode);

        // These edits are outside the include paths, and so leave the most to be reused.
        write(random, "aside", "inner")?;
        write(random, "aside", "late")?;
        let beside_a_source = pick(random, &[".", "sources"]);
        write(random, beside_a_source, "late")?;
        if let [_, (_, text)] = &mut self.in_memory[..] {
            *text = header(random, "inner");
        }
        let other_name = [name, pick(random, &NAMES)][random.usize(..2)];
        self.compare(random, other_name, mode);

        let (folder, stem) = (pick(random, &FOLDERS), "inner");
        match random.u8(..5) {
            0 => self.option = random.usize(..10),
            1 => write(random, "second", stem)?,
            _ => write(random, folder, stem)?,
        }
        self.compare(random, name, mode);
        Ok(())
    }
}

fn seeded_edits_give_what_a_plain_compile_gives() -> Outcome {
    let seed = env::var("CUDA_TESTS_SEED").map_or(Ok(14), |seed| seed.parse())?;
    let (random, mut reused, mut hits) = (&mut Rng::with_seed(seed), 0, 0);
    // The directive is in the source, in a header on disk, or in one in memory. Each release meets every
    // spelling in one of those places, and any three releases together meet it in all.
    for (spelling, place) in SPELLINGS.iter().zip((0..3).cycle().skip(release_index())) {
        let root = tempfile::tempdir()?;
        env::set_current_dir(&root)?;
        FOLDERS.iter().try_for_each(fs::create_dir_all)?;
        for (folder, stem) in [("second", "inner"), ("aside", "inner"), ("second", "late")] {
            write(random, folder, stem)?;
        }
        let directive = spelling.replace("ROOT", root.path().to_str().unwrap());
        let mut project = Project {
            start: "#include <outer.h>".into(),
            option: random.usize(..10),
            ..Project::default()
        };
        match place {
            0 => project.start = directive,
            1 => fs::write("second/outer.h", directive)?,
            _ => project.in_memory.push(("outer.h", directive)),
        }
        if place == 2 && random.bool() {
            project.in_memory.push(("inner.h", header(random, "inner")));
        }
        project.exercise(random, &root.path().join("named.pch"))?;
        reused += project.reused;
        hits += project.hits;
    }
    println!("{reused} compiles started from a precompiled header, and {hits} were cached");
    assert!(
        reused.min(hits) >= 4 * SPELLINGS.len() / 3,
        "too little was reused"
    );
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    cuda_tests::on_each_release![seeded_edits_give_what_a_plain_compile_gives]
}

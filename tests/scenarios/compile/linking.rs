//! Linking with nvJitLink, and packing with nvFatbin.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use cuda_safe::compile::{
    Architecture, CompileError, Compiler, Fatbin, Format, Image, Linker, Source, Target,
};
use cuda_tests::compiling::{HOPPER, Outcome, assert_refused, stored};

const CALLER: &str = "__device__ int answer();
                      template <class T> __global__ void store(T* out) { *out = answer() + 2; }";
const CALLEE: &str = "__device__ int answer() { return 40; }";
const KERNEL: &str = "store<int>";

const PTX: Target = Target::ptx(HOPPER);
const CUBIN: Target = Target::cubin(HOPPER);
const IR: Target = Target::lto_ir(HOPPER);

fn units(target: Target) -> Outcome<[Image; 2]> {
    let compiler = Compiler::new(target).relocatable();
    let caller = compiler.compile(Source::new(CALLER).expression(KERNEL))?;
    Ok([caller, compiler.compile(CALLEE)?])
}

fn mentions(image: &Image, text: &str) -> bool {
    let mut parts = image.as_bytes().windows(text.len());
    parts.any(|part| part == text.as_bytes())
}

fn every_pair_of_formats_links_to_a_cubin() -> Outcome {
    let all = [units(PTX)?, units(CUBIN)?, units(IR)?];
    for [caller, _] in &all {
        for [_, callee] in &all {
            let linked = Linker::new(CUBIN).input(caller).input(callee).link()?;
            assert!(linked.as_bytes().starts_with(b"\x7fELF"));
            let code = format!(".text.{}", linked.lowered_name(KERNEL)?);
            assert!(mentions(&linked, &code), "{caller:?} with {callee:?}");
        }
    }
    Ok(())
}

fn link_time_optimisation_folds_a_call_between_units() -> Outcome {
    let [caller, callee] = units(IR)?;
    assert_eq!(
        stored(&Linker::new(PTX).input(&caller).input(&callee).link()?),
        42
    );
    let packed = Fatbin::new().input(&callee).pack()?;
    let with_packed = |target| Linker::new(target).input(&caller).input(&packed).link();
    assert_eq!(stored(&with_packed(PTX)?), 42);
    assert!(!mentions(&with_packed(CUBIN)?, ".text._Z6answerv"));
    let verbose = Linker::new(CUBIN).option("-verbose");
    assert!(
        verbose
            .input(&caller)
            .input(&callee)
            .link()?
            .log()
            .contains("registers")
    );
    Ok(())
}

fn inputs_may_come_from_text_bytes_files_and_fatbins() -> Outcome {
    let ([_, ptx], [caller, cubin]) = (units(PTX)?, units(CUBIN)?);
    let saved = format!("\u{feff}{}", ptx.ptx().unwrap().replace('\n', "\r\n"));
    let from_text = Image::from_ptx(saved)?;
    assert_eq!(
        (from_text.ptx(), from_text.architecture()),
        (ptx.ptx(), Some(HOPPER))
    );
    // SAFETY: NVRTC made these bytes.
    let from_bytes = unsafe { Image::from_bytes(Format::Cubin, None, cubin.as_bytes()) }?;
    let packed = Fatbin::new().input(&cubin).pack()?;
    for callee in [&from_text, &from_bytes, &packed] {
        let linked = Linker::new(CUBIN).input(&caller).input(callee).link()?;
        assert!(mentions(&linked, ".text._Z6answerv"));
    }

    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, &cubin)?;
    // SAFETY: the file holds a cubin that NVRTC made.
    let linked = unsafe { Linker::new(CUBIN).input(&caller).file(file.path()) }.link()?;
    assert!(mentions(&linked, ".text._Z6answerv"));
    Ok(())
}

fn a_failed_link_says_why() -> Outcome {
    let [caller, callee] = units(CUBIN)?;
    let [ir_caller, _] = units(IR)?;
    let garbage = Image::from_ptx(".version 8.0\n.target sm_90\nnonsense")?;
    let both = |target| Linker::new(target).input(&caller).input(&callee);
    for (linker, cause) in [
        (Linker::new(CUBIN).input(&caller), "_Z6answerv"),
        (Linker::new(CUBIN).input(&ir_caller), "_Z6answerv"),
        (both(CUBIN).option("-bogus"), "-bogus"),
        (both(CUBIN).input(&garbage), "nonsense"),
        (
            both(Target::cubin(Architecture::new(8, 0))),
            "input 1 is a cubin for sm_90, not sm_80",
        ),
        (both(Target::cubin(Architecture::new(9, 9))), "arch"),
    ] {
        let message = linker.link().expect_err(cause).to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }
    assert_refused(Linker::new(CUBIN).link(), "at least one input");
    assert_refused(both(PTX).link(), "link-time IR");
    let packed = Fatbin::new().input(&callee).pack()?;
    assert!(
        Linker::new(PTX)
            .input(&ir_caller)
            .input(&packed)
            .link()
            .is_err()
    );
    assert_refused(both(CUBIN).option("-arch=sm_80").link(), "Target");
    assert_refused(both(CUBIN).option("a\0b").link(), "NUL");
    Ok(())
}

/// One unit in every form that a link takes.
struct Forms {
    images: Vec<Image>,
    files: Vec<tempfile::NamedTempFile>,
}

impl Forms {
    /// Three formats, each of them in a fatbin, and a file with a cubin, with IR and with packed IR.
    const COUNT: usize = 9;

    fn of(name: &str, text: &str) -> Outcome<Self> {
        let compile = |target| {
            Compiler::new(target)
                .relocatable()
                .define("NAME", name)
                .compile(text)
        };
        let mut images = vec![compile(PTX)?, compile(CUBIN)?, compile(IR)?];
        for index in 0..3 {
            images.push(Fatbin::new().input(&images[index]).pack()?);
        }
        let mut files = Vec::new();
        for index in [1, 2, 5] {
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, &images[index])?;
            files.push(file);
        }
        Ok(Self { images, files })
    }

    fn add<'a>(&'a self, form: usize, linker: Linker<'a>) -> Linker<'a> {
        match self.images.get(form) {
            Some(image) => linker.input(image),
            // SAFETY: NVRTC or nvFatbin made what is in the file.
            None => unsafe { linker.file(self.files[form - self.images.len()].path()) },
        }
    }
}

/// Links each form of one unit with a cubin, with IR, and with the same form of the other.
fn link_forms(
    first: &str,
    second: &str,
    check: impl Fn(Result<Image, CompileError>, &str),
) -> Outcome {
    let (first, second) = (Forms::of("a", first)?, Forms::of("b", second)?);
    for form in 0..Forms::COUNT {
        for other in BTreeSet::from([1, 2, form]) {
            let linker = second.add(form, first.add(other, Linker::new(CUBIN)));
            check(linker.link(), &format!("forms {other} and {form}"));
        }
    }
    Ok(())
}

fn a_function_is_found_in_every_form_of_input() -> Outcome {
    // With a kernel beside it, the optimiser takes IR for the whole program.
    let callee = format!("{CALLEE} __global__ void own() {{}}");
    let caller = format!("{CALLER} template __global__ void store(int*);");
    link_forms(&caller, &callee, |linked, forms| {
        let linked = linked.unwrap_or_else(|failure| panic!("{forms}: {failure}"));
        assert!(mentions(&linked, ".text._Z5storeIiEvPT_"), "{forms}");
    })
}

fn a_symbol_defined_twice_is_an_error_unless_the_language_allows_it() -> Outcome {
    let shared = r#"
        template <class T> __device__ __noinline__ T half(T x) { return x / T(3); }
        template <class T> __global__ void same(T* p) { *p = half(*p); printf("%d", 1); }
        template __global__ void same(double*);
        inline __device__ __noinline__ int one() { static int calls; return ++calls; }
        static __device__ int own;
        extern __shared__ int dynamic[];
        __global__ void NAME(int* p) { *p = one() + own++ + dynamic[*p]; }"#;
    link_forms(shared, shared, |linked, forms| {
        linked.unwrap_or_else(|failure| panic!("{forms}: {failure}"));
    })?;
    for (text, symbol) in [
        (CALLEE, "_Z6answerv"),
        ("extern \"C\" __global__ void kernel(int) {}", "kernel"),
        ("__device__ int table[2] = {1, 2};", "table"),
    ] {
        let text = format!("{text} __global__ void NAME() {{}}");
        link_forms(&text, &text, |linked, forms| {
            let failure = linked.expect_err(forms);
            assert!(failure.log().contains(symbol), "{forms}: {failure}");
        })?;
    }
    Ok(())
}

/// Builds a static library whose objects hold these units as nvcc's do, and one with no device code.
fn archive(folder: &Path, target: Target, texts: &[&str]) -> Outcome<PathBuf> {
    let run = |command: &str| {
        let mut shell = Command::new("sh");
        let status = shell.args(["-c", command]).current_dir(folder).status();
        assert!(status.unwrap().success(), "{command}");
    };
    run("rm -f lib.a && cc -c -x c /dev/null -o host.o && ar rc lib.a host.o");
    for (number, text) in texts.iter().enumerate() {
        let image = Compiler::new(target).relocatable().compile(*text)?;
        std::fs::write(folder.join("unit"), Fatbin::new().input(&image).pack()?)?;
        let assembly = format!(
            ".section __nv_module_id, \"a\"\n.asciz \"unit{number}\"\n\
             .section .nvFatBinSegment, \"aw\"\n.quad 0x1466243b1, 0, 0\n\
             .section __nv_relfatbin, \"a\"\n.balign 8\n.incbin \"unit\"\n"
        );
        std::fs::write(folder.join("unit.s"), assembly)?;
        let object = format!("an_object_with_a_long_name_{number}.o");
        run(&format!("cc -c unit.s -o {object} && ar r lib.a {object}"));
    }
    Ok(folder.join("lib.a"))
}

fn a_symbol_defined_twice_in_one_archive_is_an_error() -> Outcome {
    if !cuda_tests::on_mock() || !cfg!(target_os = "linux") {
        cuda_tests::skip("it needs Linux and a C compiler, which a GPU's machine may lack");
    }
    let (folder, [caller, _]) = (tempfile::tempdir()?, units(CUBIN)?);
    let other = "__device__ int other() { return 1; }";
    for target in [CUBIN, IR] {
        let link = |texts: &[&str]| -> Outcome<_> {
            let file = archive(folder.path(), target, texts)?;
            // SAFETY: `ar` made the file, from what nvFatbin made.
            Ok(unsafe { Linker::new(CUBIN).input(&caller).file(&file) }.link())
        };
        link(&[other, CALLEE])??;
        let failure = link(&[CALLEE, other, CALLEE])?.unwrap_err();
        assert!(failure.log().contains("_Z6answerv"), "{failure}");
        assert!(failure.log().contains("member 4 of"), "{failure}");
    }
    Ok(())
}

fn a_complaint_after_link_time_optimisation_does_not_crash() -> Outcome {
    let ([ir_caller, ir_callee], [caller, _]) = (units(IR)?, units(CUBIN)?);
    Linker::new(CUBIN)
        .input(&ir_caller)
        .input(&ir_callee)
        .link()?;
    let other = Compiler::new(Target::cubin(Architecture::new(8, 0)));
    let other = Fatbin::new()
        .input(&other.relocatable().compile(CALLEE)?)
        .pack()?;
    let alone = || Linker::new(CUBIN).input(&caller);
    assert!(alone().link().is_err() && alone().input(&other).link().is_err());
    Ok(())
}

fn a_cubin_for_another_architecture_never_hangs_a_later_link() -> Outcome {
    let [caller, callee] = units(CUBIN)?;
    let link = || Linker::new(CUBIN).input(&caller).input(&callee).link();
    let file = tempfile::NamedTempFile::new()?;
    for (own, wanted) in [("80", "90"), ("86", "80"), ("100a", "103")] {
        let [_, other] = units(Target::cubin(own.parse()?))?;
        let linker = Linker::new(Target::cubin(wanted.parse()?));
        let cause = format!("is a cubin for sm_{own}, not sm_{wanted}");
        assert_refused(linker.input(&other).link(), &cause);
        link()?;
    }
    let [_, older] = units(Target::cubin(Architecture::new(8, 0)))?;
    Linker::new(Target::cubin(Architecture::new(8, 6)))
        .input(&older)
        .link()?;
    std::fs::write(&file, &older)?;
    // SAFETY: the file holds a cubin that NVRTC made.
    assert_refused(
        unsafe { Linker::new(CUBIN).file(file.path()) }.link(),
        "sm_80",
    );
    link()?;

    // A fatbin whose entry has the wrong label gets as far as nvJitLink.
    let mut bytes = Fatbin::new().input(&older).pack()?.as_bytes().to_vec();
    assert_eq!(std::mem::replace(&mut bytes[44], 90), 80);
    // SAFETY: no offset has changed.
    let mislabelled = unsafe { Image::from_bytes(Format::Fatbin, None, &bytes) }?;
    let failure = Linker::new(CUBIN).input(&mislabelled).link().unwrap_err();
    assert!(failure.log().contains("another architecture"), "{failure}");
    assert_refused(link(), "cannot link again");
    Ok(())
}

fn a_fatbin_holds_every_input() -> Outcome {
    let targets = [
        PTX,
        Target::cubin(Architecture::new(8, 0)),
        Target::cubin(HOPPER.specific()),
    ];
    let mut images = Vec::new();
    for target in targets.into_iter().chain([IR]) {
        let [caller, _] = units(target)?;
        images.push(caller);
    }
    let plain = Fatbin::new().option("-compress=false");
    let packed = images.iter().fold(plain, Fatbin::input).pack()?;
    assert!(
        packed
            .as_bytes()
            .starts_with(&0xba55_ed50_u32.to_le_bytes())
    );
    assert!((1..=4).all(|number| mentions(&packed, &format!("input{number}"))));
    assert!(mentions(&packed, ".target sm_90"));
    assert_eq!(packed.lowered_name(KERNEL), images[0].lowered_name(KERNEL));

    assert_refused(Fatbin::new().pack(), "at least one input");
    assert_refused(
        Fatbin::new().input(&images[0]).input(&packed).pack(),
        "in input 2",
    );
    let unknown = Fatbin::new().option("-bogus").input(&images[0]).pack();
    assert!(unknown.unwrap_err().log().contains("-bogus"));
    Ok(())
}

pub fn scenarios() -> Vec<cuda_tests::Scenario> {
    cuda_tests::on_each_release![
        every_pair_of_formats_links_to_a_cubin,
        link_time_optimisation_folds_a_call_between_units,
        inputs_may_come_from_text_bytes_files_and_fatbins,
        a_function_is_found_in_every_form_of_input,
        a_failed_link_says_why,
        a_symbol_defined_twice_is_an_error_unless_the_language_allows_it,
        a_symbol_defined_twice_in_one_archive_is_an_error,
        a_complaint_after_link_time_optimisation_does_not_crash,
        a_cubin_for_another_architecture_never_hangs_a_later_link,
        a_fatbin_holds_every_input,
    ]
}

//! Does what its arguments say, in order, and prints one result for each.

use std::{
    env,
    ffi::CString,
    fs, ptr,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use cuda_safe::{Library, Result, driver, nvrtc, runtime, sys::load};

fn main() {
    let mut arguments = env::args().skip(1);
    while let Some(command) = arguments.next() {
        let mut next = || arguments.next().expect("an argument is missing");
        match command.as_str() {
            "search" => show(load::search(library(&next()))),
            "again" => show(load::search_again(library(&next()))),
            "report" => println!("{:?}", load::report(library(&next()))),
            "present" => println!("present: {}", library(&next()).is_present()),
            // SAFETY: the tests pass CUDA's libraries and their own fixture.
            "open" => println!("{:?}", unsafe {
                load::open(library(&next()), &text(next()))
            }),
            "neighbour" => neighbour(text(next())),
            "rename" => fs::rename(next(), next()).unwrap(),
            "mapped" => {
                let (maps, name) = (fs::read_to_string("/proc/self/maps").unwrap(), next());
                println!("mapped: {}", maps.contains(&name));
            }
            "init" => println!("{:?}", driver::init()),
            "devices" => println!("{:?}", runtime::get_device_count()),
            "version" => println!("{:?}", runtime::runtime_get_version()),
            "newer-driver" => println!("{:?}", newer_driver()),
            "newer-runtime" => println!("{:?}", newer_runtime()),
            "compile" => println!("{:?}", compile()),
            #[cfg(feature = "curand")]
            "fail-curand" => fail_curand(next().parse().unwrap()),
            "threads" => threads(library(&next())),
            "fork" => fork_during_search(&next()),
            "without-descriptors" => without_descriptors(),
            "privileged" => {
                // SAFETY: `getauxval` has no precondition.
                println!("privileged: {}", unsafe {
                    libc::getauxval(libc::AT_SECURE)
                });
            }
            other => panic!("no such command: {other}"),
        }
    }
}

fn library(name: &str) -> Library {
    *Library::ALL.iter().find(|it| it.name() == name).unwrap()
}

fn text(text: String) -> CString {
    CString::new(text).unwrap()
}

fn show(report: load::Report) {
    println!("{report}");
    report.attempts().for_each(|it| println!("  tried {it}"));
}

/// Loads a library as another framework in the process would.
fn neighbour(path: CString) {
    // SAFETY: the tests pass CUDA's libraries and their own fixture.
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
}

/// A function that is new in 13.5.
fn newer_driver() -> cuda_safe::sys::driver::CUresult {
    let null = ptr::null_mut();
    // SAFETY: a driver that has the function refuses null pointers.
    unsafe {
        cuda_safe::sys::driver::cuTensorMapSetAllocationClass(null, Default::default(), null.cast())
    }
}

/// The newest function of the 13.5 runtime.
fn newer_runtime() -> Result<()> {
    // SAFETY: a runtime that has the function refuses null pointers.
    unsafe { runtime::mem_get_location_info(ptr::null_mut(), 0, 0, 0, ptr::null_mut()) }
}

/// Whether a kernel compiles to some PTX.
fn compile() -> Result<bool> {
    let source = c"__global__ void kernel(float *x) { *x = sinf(*x); }";
    let program = nvrtc::create_program(source, None, &[], &[])?;
    // SAFETY: the program is live.
    unsafe {
        nvrtc::compile_program(program, &[])?;
        Ok(nvrtc::get_ptx_size(program)? > 100)
    }
}

/// Has the stand-in for cuRAND fail with `status` beside a neighbour's error, and shows the latch.
#[cfg(feature = "curand")]
fn fail_curand(status: i32) {
    use cuda_safe::{curand, sys};

    // SAFETY: it takes no pointer.
    unsafe { sys::runtime::cudaSetDevice(-1) };
    let error = curand::create_generator(sys::curand::curandRngType_t(status)).unwrap_err();
    // SAFETY: it takes no arguments.
    let latch = unsafe { sys::runtime::cudaGetLastError() }.0;
    println!("{:?} leaves {latch}.", error.code());
}

fn threads(library: Library) {
    const COUNT: usize = 32;
    let start = Barrier::new(COUNT);
    let first_use = || {
        start.wait();
        let all = library.symbols().iter();
        let count = all.filter(|symbol| symbol.is_available()).count();
        (count, load::search(library).loaded())
    };
    let mut answers: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..COUNT).map(|_| scope.spawn(first_use)).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    answers.dedup();
    println!("answers: {}, {}", answers.len(), load::search(library));
}

/// Forks while another thread is inside the driver's constructor, which creates `signal`.
fn fork_during_search(signal: &str) {
    let searcher = thread::spawn(|| Library::Driver.is_present());
    let deadline = Instant::now() + Duration::from_secs(30);
    while !fs::exists(signal).unwrap() {
        assert!(Instant::now() < deadline, "the constructor never ran");
        thread::sleep(Duration::from_millis(1));
    }
    let mut status = 0;
    // SAFETY: the child only uses the loader, which is what is tested, and exits.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(30);
                libc::_exit(i32::from(!Library::Driver.is_present()));
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    fs::remove_file(signal).unwrap();
    println!("child: {status}, parent: {}", searcher.join().unwrap());
}

/// Calls the driver while the process can open no file.
fn without_descriptors() {
    let mut usual = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each call gets a valid record.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut usual);
        let none = libc::rlimit {
            rlim_cur: 0,
            ..usual
        };
        libc::setrlimit(libc::RLIMIT_NOFILE, &none);
        println!("{:?}", driver::init());
        libc::setrlimit(libc::RLIMIT_NOFILE, &usual);
    }
}

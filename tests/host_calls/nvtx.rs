//! NVTX's real library, with a profiler of our own, without one, and missing.

use std::{ffi::CStr, path::Path, process::Command, thread};

use cuda_safe::{
    Device, Kind, Library, Stream, nvtx,
    sys::{self, Resolution},
    trace::{self, Range, Span},
};
use cuda_tests::toolkit;

use crate::in_child;

/// Runs in a process of its own, since NVTX looks for a profiler only once.
fn annotate() {
    fn resolve(library: Library, name: &CStr) -> Resolution {
        match library {
            Library::Nvtx => Resolution::Default,
            _ => cuda_mock::resolve(library, name),
        }
    }
    unsafe { sys::set_resolver(resolve) }.unwrap();
    let stream = Stream::new(Device::new(0).unwrap()).unwrap();
    let outer = Range::new(c"outer");
    let span = Span::new(c"moved");
    drop(Range::new(c"inner"));
    trace::mark(c"here");
    thread::spawn(|| drop(span)).join().unwrap();
    drop(outer);
    trace::name_stream(&stream, c"copies");
    println!("the stream is {:p}.", stream.as_raw());

    let wide = ['h' as _, 'i' as _, 0];
    let marked = unsafe { nvtx::mark_w(wide.as_ptr()) }.map_err(|error| error.kind());
    println!("{marked:?} {:?}", nvtx::range_push_a(c"raw").ok());
}

#[test]
fn a_profiler_sees_ranges_marks_and_names_in_order() {
    for toolkit in ["13.0", "13.5"].into_iter().filter_map(toolkit) {
        let folder = tempfile::tempdir().unwrap();
        let profiler = folder.path().join("profiler.so");
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-I"])
            .arg(toolkit.join("include"))
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("host_calls/profiler.c"));
        let built = compiler.arg("-o").arg(&profiler).status().unwrap();
        assert!(built.success());

        let library = ("CUDA_SYS_NVTX_PATH", &*toolkit.join("lib"));
        let unseen = in_child(&[library], annotate);
        assert!(unseen.contains("Ok(()) Some(-2)"), "{unseen}");
        let attached = ("NVTX_INJECTION64_PATH", &*profiler);
        let seen = in_child(&[library, attached], annotate);
        let stream = seen.split("the stream is ").nth(1).unwrap();
        let stream = stream.split('.').next().unwrap();
        let expected = format!(
            "[push outer][start moved][push inner][pop][mark here][end 77][pop][stream {stream} copies]"
        );
        assert!(seen.contains(&expected), "{seen}");
        assert!(seen.contains("[wide hi][push raw]Ok(()) Some(3)"), "{seen}");
    }
}

#[test]
fn without_the_library_the_guards_do_nothing_and_the_wrappers_say_why() {
    let nowhere = ("CUDA_SYS_NVTX_PATH", Path::new("/nowhere"));
    let text = in_child(&[nowhere], annotate);
    let expected = format!("Err({:?}) None", Kind::MissingLibrary);
    assert!(text.contains(&expected), "{text}");
}

//! A host that unloads a plugin.

use std::{
    env,
    ffi::{CStr, CString, c_void},
    mem::transmute,
    os::unix::ffi::OsStringExt,
    path::Path,
    process::Command,
};

use cuda_sys::Resolver;
use cuda_tests::{
    Scenario, on_mock,
    owned::footprint::{assert_helpers_end, helper_threads},
    scenarios,
};

/// The plugin that a GPU bundle has beside this program, or else one that is built now.
fn plugin() -> CString {
    let mut path = env::current_exe().unwrap().with_file_name("libplugin.so");
    if !path.exists() {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers");
        let status = Command::new(env!("CARGO"))
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("consumers/plugin"))
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_INCREMENTAL", "0")
            .arg("build")
            .status();
        assert!(status.unwrap().success());
        path = target.join("debug/libplugin.so");
    }
    CString::new(path.into_os_string().into_vec()).unwrap()
}

fn a_host_survives_unloading_a_plugin_that_used_helpers() {
    let path = plugin();
    // SAFETY: the library is our own, its two functions have these types, and neither is called after
    // it is closed.
    unsafe {
        let open = |flags| libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags);
        // This shows that nothing else keeps the library loaded, which would hide a fault.
        assert_eq!(libc::dlclose(open(0)), 0);
        assert!(open(libc::RTLD_NOLOAD).is_null());

        let library = open(0);
        let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
        if on_mock() {
            let resolver: Resolver = cuda_mock::resolve;
            transmute::<*mut c_void, extern "C" fn(&Resolver)>(find(c"use_resolver"))(&resolver);
        }
        transmute::<*mut c_void, extern "C" fn()>(find(c"work"))();
        assert!(helper_threads() > 0);
        assert_eq!(libc::dlclose(library), 0);
    }
    assert_helpers_end();
}

pub fn scenarios() -> Vec<Scenario> {
    scenarios![anywhere: a_host_survives_unloading_a_plugin_that_used_helpers].into()
}

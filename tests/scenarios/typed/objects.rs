//! Calls the methods of objects that a program owns, with the real library.

use std::collections::BTreeSet;

use cuda_safe::{CStrPtr, Kind, Library, nvvm};
use cuda_tests::{ir::ANSWER, require};

use crate::{
    case::{Cases, Room, Sample},
    generated,
    subjects::{Device, Subjects},
};

/// Calls the methods in a random order, since what one does depends on what was set before. Returns
/// those that never succeeded.
fn sweep(cases: &Cases, subjects: &Subjects, calls: usize) -> BTreeSet<&'static str> {
    let all = Vec::from_iter(cases.reads.iter().chain(cases.sets));
    let mut refused = BTreeSet::from_iter(all.iter().map(|case| case.name));
    let mut source = fastrand::Rng::with_seed(1);
    for _ in 0..calls {
        let (case, sample) = (all[source.usize(..all.len())], Sample::random(&mut source));
        match (case.safe)(subjects, &sample) {
            Ok(()) => _ = refused.remove(case.name),
            Err(error) if error.kind() == Kind::MissingEntryPoint => continue,
            Err(error) => assert!(!error.is_sticky(), "{error}"),
        }
        let mut room = Room::default();
        (case.raw)(subjects, &sample, &mut room);
        assert_eq!(room.overrun(), None, "{}", case.name);
    }
    refused
}

/// The samples' real numbers are all tiny or NaN, which a local normalisation may refuse.
pub fn cudnn_descriptors_take_any_values_in_any_order() {
    require(Library::Cudnn);
    let mut refused = sweep(&generated::cudnn::CASES, &Subjects::default(), 30_000);
    refused.remove("cudnnSetLRNDescriptor");
    assert!(refused.is_empty(), "{refused:?}");
}

pub fn a_cupti_subscriber_takes_any_values_in_any_order() {
    require(Library::Cupti);
    let subjects = Subjects::default();
    let _current = subjects.get::<Device>().make_current().unwrap();
    let refused = sweep(&generated::cupti::CASES, &subjects, 2_000);
    assert!(refused.is_empty(), "{refused:?}");
}

pub fn an_nvvm_program_stays_in_its_buffers() {
    require(Library::Nvvm);
    for ir in [ANSWER, "no IR at all"] {
        let subjects = Subjects::default();
        let check = || assert_eq!(sweep(&generated::nvvm::CASES, &subjects, 50), [].into());
        check();
        let program = subjects.get::<nvvm::Program>().as_raw();
        unsafe { nvvm::add_module_to_program(program, ir.as_bytes(), None) }.unwrap();
        let options = [CStrPtr::from(c"-arch=compute_80")];
        let compiled = unsafe { nvvm::compile_program(program, &options) };
        assert_eq!(compiled.is_ok(), ir == ANSWER);
        check();
    }
}

//! NVVM's real compiler.

use cuda_safe::{Class, Library, Result, nvvm};
use cuda_tests::ir::{ANSWER, compile};

use crate::open;

#[test]
fn ir_is_compiled_to_ptx() -> Result<()> {
    if open(Library::Nvvm, "13.0") {
        assert_eq!(nvvm::ir_version()?.0, 2);
        let ptx = compile(ANSWER)?.0?;
        for part in [".target sm_80", ".entry answer(", "42;"] {
            assert!(ptx.contains(part), "{ptx}");
        }
    }
    Ok(())
}

#[test]
fn wrong_ir_is_a_recoverable_error_with_a_log() -> Result<()> {
    if open(Library::Nvvm, "13.0") {
        let (ptx, log) = compile(&ANSWER.replace("store i32", "stir i32"))?;
        assert_eq!(ptx.unwrap_err().class(), Class::Recoverable);
        assert!(log.contains("answer.ll"), "{log}");
    }
    Ok(())
}

#[test]
fn a_program_that_was_never_compiled_has_no_text() -> Result<()> {
    if open(Library::Nvvm, "13.0") {
        let program = nvvm::Program::new()?;
        assert_eq!((program.log()?, program.log_size()?), (vec![0], 1));
        assert_eq!(program.compiled_result()?, [0]);
        program.destroy()?;
    }
    Ok(())
}

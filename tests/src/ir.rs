//! Compiling LLVM's IR with NVVM.

use std::ffi::CStr;

use cuda_safe::{CStrPtr, Result, nvvm};

/// A kernel that stores 42.
pub const ANSWER: &str = r#"
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"

define void @answer(i32* %place) {
  store i32 42, i32* %place
  ret void
}

!nvvm.annotations = !{!0}
!0 = !{void (i32*)* @answer, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
"#;

/// Compiles `ir`, and returns the PTX or the error, with the log.
pub fn compile(ir: &str) -> Result<(Result<String>, String)> {
    let text = |bytes: Vec<u8>| {
        let text = CStr::from_bytes_with_nul(&bytes).unwrap();
        text.to_string_lossy().into_owned()
    };
    let (program, options) = (nvvm::Program::new()?, [CStrPtr::from(c"-arch=compute_80")]);
    let raw = program.as_raw();
    // SAFETY: the program is live, the option is documented, and the tests' metadata is well formed.
    let compiled = unsafe {
        nvvm::add_module_to_program(raw, ir.as_bytes(), Some(c"answer.ll"))?;
        nvvm::verify_program(raw, &options).and_then(|()| nvvm::compile_program(raw, &options))
    };
    let ptx = compiled.and_then(|()| program.compiled_result());
    Ok((ptx.map(text), text(program.log()?)))
}

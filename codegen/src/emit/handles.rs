//! The types of `cuda-safe` that own a library's handles.

use super::{
    docs,
    text::{list, markdown, wrap},
    wrappers::{inputs, spell},
};
use crate::{
    plan::{Handle, Passing, Plan, Wrapper},
    table::Wait,
};

/// What the owned layer needs, on which these types are built.
pub const CONDITION: &str = r#"#[cfg(all(feature = "alloc", feature = "driver"))]"#;

const STALLS: &str =
    "Destroying it waits for the device, so a drop leaves that until the device is idle.";

const SYNCHRONIZES: &str = "Destroying it waits for all work on the device, which ruins any capture. \
    A drop does that at once only if the device is idle and no \
    [`Graph::capture`](crate::Graph::capture) is in progress, and otherwise leaves it to a later \
    [`Device::synchronize`](crate::Device::synchronize) or to such a drop. A capture that other code \
    began cannot be seen: keep the handle until it has ended.";

pub fn file(plan: &Plan) -> String {
    let mut text = format!(
        "use core::ffi::*;

use cuda_sys::{} as sys;

use crate::{{CStrPtr, Result, owned::library_handle::*, pointer::*}};\n",
        plan.table.name
    );
    for handle in &plan.handles {
        let gate = handle.feature.as_ref();
        let gate = gate.map_or_else(String::new, |it| format!("#[cfg(feature = {it:?})]\n"));
        text += &format!("\n{gate}{}", definition(plan, handle));
        let constructors = handle.constructors.iter();
        let constructors =
            constructors.map(|(name, index)| constructor(plan, name, &plan.wrappers[*index]));
        let constructors = Vec::from_iter(constructors).join("\n");
        text += &format!("\n{gate}impl {} {{\n{constructors}}}\n", handle.name);
    }
    text
}

fn definition(plan: &Plan, handle: &Handle) -> String {
    let mut doc = wrap("    ///", "    ///", &markdown(&handle.doc));
    let (reach, note) = match handle.wait {
        Some(Wait::Synchronizes) => ("WholeDevice", Some(SYNCHRONIZES)),
        Some(Wait::Stalls) => ("Stalling", Some(STALLS)),
        None if plan.table.library.uses_device => ("Device", None),
        None => ("Host", None),
    };
    if let Some(note) = note {
        doc += &format!("    ///\n{}", wrap("    ///", "    ///", note));
    }
    let destroy = &plan.wrappers[handle.destroy];
    let borrow = match destroy.arguments[0].passing {
        Passing::Reference { .. } => "(&mut)",
        _ => "",
    };
    format!(
        "library_handle! {{\n{doc}    {}({}), destroy {}{borrow}, reach {reach}\n}}\n",
        handle.name,
        spell(&handle.raw),
        destroy.name,
    )
}

fn constructor(plan: &Plan, name: &str, wrapper: &Wrapper) -> String {
    let inputs = inputs(plan, wrapper);
    let names = inputs.iter().filter_map(|input| input.split(':').next());
    let names: Vec<_> = names.map(str::to_owned).collect();
    let mut text = docs::wrapper(plan, wrapper, wrapper.since);
    if wrapper.function.deprecated {
        text += &format!("{}\n", docs::DEPRECATED);
    }
    let call = format!("super::{}(", wrapper.name);
    let is_safe = wrapper.safety.is_empty();
    let head = format!("pub {}fn {name}(", if is_safe { "" } else { "unsafe " });
    text += &list("", &head, &inputs, ") -> Result<Self> {");
    let (open, close) = if is_safe {
        ("", ")?;")
    } else {
        text += "    // SAFETY: it gets the same arguments, under the same terms.\n";
        ("unsafe { ", ") }?;")
    };
    text += &list("    ", &format!("let raw = {open}{call}"), &names, close);
    text += "    // SAFETY: the handle was just created, and nothing else has it.\n";
    text += super::forms::adoption(plan, wrapper);
    text.lines().map(|line| format!("    {line}\n")).collect()
}

//! The safe methods of typed handles.

use std::collections::BTreeMap;

use super::{
    Files, attributes,
    call::codes,
    docs, handles,
    text::{indented, list, markdown, tuple, wrap},
    wrappers::{Parts, spell, spell_element, zero},
};
use crate::{
    identifier::snake_case,
    model::Type,
    plan::{Element, Method, Origin, Passing, Plan, Typed},
};

const REFUSES_CAPTURE: &str = "The call would ruin a capture of this stream, so during one it is \
    refused with [`Kind::Capturing`](crate::Kind::Capturing).";
const REFUSES_LEGACY: &str = "The legacy stream is refused, since there the call would ruin a \
    capture of any blocking stream.";

/// What a type's methods need, beside their library.
fn condition(origin: Origin) -> &'static str {
    match origin {
        Origin::Declared => r#"#[cfg(feature = "alloc")]"#,
        Origin::Handle => handles::CONDITION,
        Origin::Owned => r#"#[cfg(feature = "getters")]"#,
    }
}

/// The lines of the library's module that bring the methods in.
pub fn declarations(plan: &Plan) -> String {
    let mut text = String::new();
    if !plan.typed.is_empty() {
        text += "\nmod methods;\n";
    }
    for typed in plan.typed.iter().filter(|it| it.origin == Origin::Declared) {
        text += &format!(
            "{}\npub use methods::{};\n",
            condition(typed.origin),
            typed.name
        );
    }
    text
}

/// Adds the folder `methods`. A type has a file, and a declared one a file for each topic.
pub fn add(files: &mut Files, plan: &Plan, folder: &str) {
    if plan.typed.is_empty() {
        return;
    }
    let import = format!("use cuda_sys::{} as sys;\n", plan.table.name);
    let (mut modules, mut types) = (String::new(), String::new());
    for typed in &plan.typed {
        let (stem, condition) = (snake_case(&typed.name, &[]), condition(typed.origin));
        let (name, parameter) = (&typed.name, if typed.entry.generic { "<P>" } else { "" });
        let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for method in &typed.methods {
            let file = match typed.origin {
                Origin::Declared => format!("{stem}_{}", method.wrapper.group),
                _ => format!("{stem}_methods"),
            };
            let text = indented(&function(plan, typed, method));
            by_file.entry(file).or_default().push(text);
        }
        for (file, functions) in by_file {
            let path = if typed.origin == Origin::Owned {
                "crate::owned"
            } else {
                "checked"
            };
            let text = format!(
                "use alloc::{{string::String, vec::Vec}};\nuse core::ffi::*;\n\n{import}
use crate::{{Result, methods::*, {} as checked}};

impl{parameter} {path}::{name}{parameter} {{\n{}}}\n",
                plan.table.name,
                functions.join("\n")
            );
            files.add(format!("{folder}/methods/{file}.rs"), &text);
            modules += &format!("{condition}\nmod {file};\n");
        }
        if let Some((doc, start)) = typed.entry.doc.as_ref().zip(typed.start.as_ref()) {
            types += &format!(
                "\n{condition}\ncrate::methods::lasting_handle! {{\n{}    {name}({}), start super::{start}\n}}\n",
                wrap("    ///", "    ///", &markdown(doc)),
                spell(&Type::Named(typed.entry.handle.clone())),
            );
        }
    }
    files.add(
        format!("{folder}/methods/mod.rs"),
        &format!("{modules}\n{import}{types}"),
    );
}

/// The attribute for a method that takes a type which needs more features than its own.
pub(super) fn further_condition(plan: &Plan, typed: &Typed, method: &Method) -> String {
    let mut origins = method
        .typed
        .iter()
        .flatten()
        .map(|it| plan.typed[*it].origin);
    let other = origins.find(|origin| *origin != typed.origin && *origin != Origin::Declared);
    other
        .map(|it| format!("{}\n", condition(it)))
        .unwrap_or_default()
}

/// The pieces that a method's arguments contribute.
#[derive(Default)]
struct Pieces {
    inputs: Vec<String>,
    before: String,
    passed: Vec<String>,
    /// The name of each of the wrapper's outputs.
    bound: Vec<String>,
    /// The type and the expression of each of the method's.
    outputs: Vec<(String, String)>,
    /// The slice that the call fills, its count, and the value that it starts with.
    filled: Option<(String, String, String)>,
    /// The slice whose length another function tells, and the value that it starts with.
    sized: Option<(String, String)>,
}

/// Whether the argument at `index` is a slice that the method makes and returns.
pub(super) fn is_filled(method: &Method, index: usize) -> bool {
    let arguments = &method.wrapper.arguments;
    match arguments[index].passing {
        Passing::Slice { count, .. } => matches!(arguments[count].passing, Passing::Count(..)),
        Passing::OutSized { .. } => true,
        _ => false,
    }
}

/// The type of a filled slice's items, and the value that they start with.
fn items(plan: &Plan, slice: &Passing) -> (String, String) {
    match slice {
        Passing::Slice {
            element: element @ Element::Same(ty),
            ..
        }
        | Passing::OutSized {
            element: element @ Element::Same(ty),
            ..
        } => (spell_element(element), zero(plan.api(), ty)),
        _ => ("u8".to_owned(), "0".to_owned()),
    }
}

fn pieces(plan: &Plan, method: &Method) -> Pieces {
    let (mut pieces, arguments) = (Pieces::default(), &method.wrapper.arguments);
    let parts = Parts::of(plan, &method.wrapper);
    let typed_inputs = method.attribute_call.as_ref();
    let typed_inputs = typed_inputs.map(|call| attributes::signature(plan, call, false).1);
    let mut output_types = parts.outputs.iter().map(|(ty, _)| ty.replace("'a ", ""));
    let typed_at = |index: usize| method.typed[index].map(|it| &plan.typed[it]);
    for (index, argument) in arguments.iter().enumerate() {
        let name = &argument.name;
        let input = match &typed_inputs {
            Some(inputs) => inputs[index].as_ref(),
            None => parts.input_of(argument),
        };
        match (&argument.passing, typed_at(index), input) {
            (.., None) => {}
            _ if method.receiver == Some(index) => pieces.passed.push("raw".to_owned()),
            (Passing::Unchanged, Some(typed), _) => {
                let borrow = if typed.origin == Origin::Declared {
                    ""
                } else {
                    "&"
                };
                pieces
                    .inputs
                    .push(format!("{name}: {borrow}checked::{}", typed.name));
                pieces.passed.push(format!("{name}.as_raw()"));
            }
            (Passing::OutStr { .. }, ..) => {
                pieces.before += &format!("    let mut {name} = [0; TEXT_ROOM];\n");
                pieces.passed.push(format!("&mut {name}"));
            }
            _ if is_filled(method, index) => pieces.passed.push(name.clone()),
            (.., Some(input)) => {
                pieces.inputs.push(input.clone());
                pieces.passed.push(name.clone());
            }
        }
        if !argument.passing.is_output() {
            continue;
        }
        let ty = output_types.next().unwrap_or_default();
        pieces.bound.push(name.clone());
        pieces
            .outputs
            .push(match (&argument.passing, typed_at(index)) {
                (Passing::OutStr { .. }, _) => ("String".to_owned(), format!("text({name})?")),
                (sized @ Passing::OutSized { .. }, _) => {
                    let (element, blank) = items(plan, sized);
                    pieces.sized = Some((name.clone(), blank));
                    (format!("Vec<{element}>"), name.clone())
                }
                (Passing::Count(slices, _), _) => {
                    let slice = &arguments[slices[0]];
                    let (element, blank) = items(plan, &slice.passing);
                    pieces.filled = Some((slice.name.clone(), name.clone(), blank));
                    match typed_at(slices[0]).map(|typed| &typed.name) {
                        Some(typed) => (
                            format!("Vec<checked::{typed}>"),
                            format!("wrapped({}, checked::{typed})?", slice.name),
                        ),
                        None => (format!("Vec<{element}>"), slice.name.clone()),
                    }
                }
                (_, Some(typed)) => {
                    let typed = format!("checked::{}", typed.name);
                    (typed.clone(), format!("{typed}({name})"))
                }
                _ => (ty, name.clone()),
            });
    }
    pieces
}

fn comment(plan: &Plan, method: &Method, pieces: &Pieces) -> String {
    let wrapper = &method.wrapper;
    let names = Vec::from_iter(pieces.bound.iter().map(|name| match &pieces.filled {
        Some((slice, count, _)) if count == name => format!("`{slice}`"),
        _ => format!("`{name}`"),
    }));
    let origin = format!(
        "It is the safe form of [`{0}`](checked::{0}). Calls {1}",
        wrapper.name,
        docs::origin(plan, wrapper, wrapper.since)
    );
    let paragraphs = [
        wrapper.doc.as_deref().map(markdown),
        Some(origin),
        (names.len() > 1).then(|| format!("Returns {}.", tuple(&names))),
        method.refuses_capture.then(|| REFUSES_CAPTURE.to_owned()),
        method.refuses_legacy.then(|| REFUSES_LEGACY.to_owned()),
    ];
    docs::comment(&paragraphs, &[]) + &docs::attributes(wrapper, &wrapper.function.symbol)
}

fn function(plan: &Plan, typed: &Typed, method: &Method) -> String {
    let (wrapper, mut pieces) = (&method.wrapper, pieces(plan, method));
    let mut text = comment(plan, method, &pieces) + &further_condition(plan, typed, method);
    let (receiver, prepare) = match (method.receiver, typed.origin) {
        (None, _) => (None, "Self::start()?;"),
        (_, Origin::Declared) => (Some("self"), "let raw = self.as_raw();"),
        (_, Origin::Handle) => (Some("&self"), "let raw = self.as_raw();"),
        (_, Origin::Owned) => (
            Some(if method.exclusive {
                "&mut self"
            } else {
                "&self"
            }),
            "let (raw, _state) = Owner::prepare(self)?;",
        ),
    };
    pieces.inputs.splice(0..0, receiver.map(str::to_owned));
    let (types, values): (Vec<_>, Vec<_>) = pieces.outputs.iter().cloned().unzip();
    let is_converted = values != pieces.bound || pieces.sized.is_some();
    let (generics, result, module) = match &method.attribute_call {
        Some(call) => {
            let (generics, _, result) = attributes::signature(plan, call, false);
            (generics, result.to_owned(), "attributes::")
        }
        None if is_converted => (String::new(), tuple(&types), ""),
        None => (
            String::new(),
            Parts::of(plan, wrapper).result(wrapper).replace("'a ", ""),
            "",
        ),
    };
    let head = format!("#[inline]\npub fn {}{generics}(", method.name);
    text += &list(
        "",
        &head,
        &pieces.inputs,
        &format!(") -> Result<{result}> {{"),
    );
    text += &format!("    {prepare}\n{}", pieces.before);
    if method.refuses_legacy {
        text += "    refuse_legacy(raw)?;\n";
    }
    if method.refuses_capture {
        text += "    refuse_capture(self)?;\n";
    }

    let outputs = tuple(&pieces.bound);
    let call = |indent: &str, before: &str, after: &str| {
        let (open, close, why) = match wrapper.safety.is_empty() {
            true => ("", "", String::new()),
            false => (
                "unsafe { ",
                " }",
                format!("{indent}// SAFETY: the typed handles meet all of its terms.\n"),
            ),
        };
        let head = format!("{before}{open}checked::{module}{}(", wrapper.name);
        why + &list(indent, &head, &pieces.passed, &format!("){close}{after}"))
    };
    if let Some((slice, blank)) = &pieces.sized {
        let call = call("        ", "", "");
        return format!("{text}    crate::collect({blank}, |{slice}| {{\n{call}    }})\n}}\n");
    }
    let binding = format!("let {outputs} = ");
    text += &match &pieces.filled {
        _ if !is_converted => return text + &call("    ", "", "") + "}\n",
        None => call("    ", &binding, "?;"),
        Some((slice, count, blank)) => {
            let codes = codes(plan, |entry| entry.gives_count).map(|it| format!("sys::{it}.0"));
            format!(
                "    let too_short = &[{}];
    let ({slice}, {outputs}) = list({blank}, too_short, |{slice}| {{\n{}        Ok(({count}, {outputs}))\n    }})?;\n",
                Vec::from_iter(codes).join(", "),
                call("        ", &binding, "?;"),
            )
        }
    };
    format!("{text}    Ok({})\n}}\n", tuple(&values))
}

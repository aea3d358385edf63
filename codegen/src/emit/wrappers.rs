//! The checked wrappers of `cuda-safe`.

use super::{Group, docs, text};
use crate::{
    model::{Api, Type},
    plan::{Argument, Element, Location, Outcome, Passing, Plan, Wrapper},
    table::{Access, Carried, Class, ErrorEntry},
};

pub fn file(plan: &Plan, group: &Group<'_>) -> String {
    let module = if group.per_thread { "per_thread::" } else { "" };
    let name = &plan.table.name;
    let mut text = format!(
        "{}use core::ffi::*;

use cuda_sys::{name}::{{self as sys, {module}symbols}};

use crate::{{CStrPtr, Result, arguments, failure, pointer::*}};\n",
        docs::group(group)
    );
    for wrapper in &group.wrappers {
        let (symbol, since) = group.symbol(wrapper);
        text += &format!("\n{}", docs::wrapper(plan, wrapper, since));
        let mut aliases = vec![
            format!("{:?}", wrapper.function.name),
            format!("{symbol:?}"),
        ];
        aliases.dedup();
        text += &format!("#[doc(alias({}))]\n", aliases.join(", "));
        if wrapper.function.deprecated {
            text += &format!("{}\n", docs::DEPRECATED);
        }
        let parts = Parts::of(plan, wrapper);
        text += &format!("#[inline]\n{}", parts.signature(wrapper, " {"));
        text += &parts.body(plan, wrapper, module);
        text += "}\n";
    }
    text
}

/// The wrapper's signature, as it is generated.
pub fn signature(plan: &Plan, wrapper: &Wrapper) -> String {
    Parts::of(plan, wrapper).signature(wrapper, "")
}

/// The wrapper's parameters, each as `name: Type`.
pub(super) fn inputs(plan: &Plan, wrapper: &Wrapper) -> Vec<String> {
    Parts::of(plan, wrapper).inputs
}

/// The pieces that a wrapper's arguments contribute.
#[derive(Default)]
struct Parts {
    /// `name: Type`, for the signature.
    inputs: Vec<String>,
    /// Statements before the call.
    before: String,
    /// The C arguments.
    passed: Vec<String>,
    /// The type of each output, and the expression that gives it after success.
    outputs: Vec<(String, String)>,
    /// Statements after success, before the outputs are returned.
    after: String,
}

/// How a wrapper spells a C type.
pub(super) fn spell(ty: &Type) -> String {
    text::rust_type(ty, "sys::")
}

/// How a wrapper spells a slice's element.
pub(super) fn spell_element(element: &Element) -> String {
    match element {
        Element::Same(ty) => spell(ty),
        Element::Byte => "u8".to_owned(),
        Element::Str => "CStrPtr<'_>".to_owned(),
    }
}

/// How a wrapper spells the type that an integer carries.
pub(super) fn spell_carried(carried: &Carried) -> String {
    match carried {
        Carried::Flags(name) | Carried::Enum(name) => format!("sys::{name}"),
        Carried::Bool => "bool".to_owned(),
    }
}

/// How a wrapper spells a typed pointer. What device memory points to is device memory too.
pub(super) fn spell_located(location: Location, to: &Type, mutable: bool) -> String {
    let suffix = if mutable { "Mut" } else { "" };
    match (location, to) {
        (Location::PointerMode, _) => format!("Scalar{suffix}<'_, {}>", spell(to)),
        (Location::Device, Type::Pointer { to, mutable }) => {
            format!(
                "DevicePtr{suffix}<{}>",
                spell_located(location, to, *mutable)
            )
        }
        (Location::Device, _) => format!("DevicePtr{suffix}<{}>", spell(to)),
    }
}

fn zero(api: &Api, ty: &Type) -> String {
    match api.resolve(ty) {
        Type::Pointer { mutable: true, .. } => "core::ptr::null_mut()".to_owned(),
        Type::Pointer { .. } => "core::ptr::null()".to_owned(),
        Type::Array(element, length) => format!("[{}; {length}]", zero(api, element)),
        Type::Callback(_) => "None".to_owned(),
        integer if integer.is_integer() => "0".to_owned(),
        _ => format!("{}::default()", spell(ty)),
    }
}

fn optional(ty: String, nullable: bool) -> String {
    if nullable {
        format!("Option<{ty}>")
    } else {
        ty
    }
}

impl Parts {
    fn of(plan: &Plan, wrapper: &Wrapper) -> Self {
        let mut parts = Self::default();
        for argument in &wrapper.arguments {
            let passed = parts.add(plan, wrapper, argument);
            parts.passed.push(passed);
        }
        for (index, version) in &wrapper.versions {
            let name = &wrapper.arguments[*index].name;
            parts.statement(&format!("{name}.version = sys::{version} as _;"));
        }
        parts
    }

    fn input(&mut self, name: &str, ty: &str) {
        self.inputs.push(format!("{name}: {ty}"));
    }

    fn statement(&mut self, statement: &str) {
        self.before
            .extend(statement.lines().map(|line| format!("    {line}\n")));
    }

    /// Declares a zeroed local for CUDA to write to, and returns the pointer to it.
    fn local(&mut self, api: &Api, name: &str, ty: &Type) -> String {
        self.statement(&format!(
            "let mut {name}: {} = {};",
            spell(ty),
            zero(api, ty)
        ));
        match ty {
            Type::Array(..) => format!("{name}.as_mut_ptr().cast()"),
            _ => format!("&raw mut {name}"),
        }
    }

    /// Adds what `argument` needs, and returns the expression that is passed to C.
    fn add(&mut self, plan: &Plan, wrapper: &Wrapper, argument: &Argument) -> String {
        let api = plan.api();
        let Argument {
            name, ty, passing, ..
        } = argument;
        let entry = format!("&symbols::{}", wrapper.function.name);
        let by_access = |access: &Access| match access {
            Access::Read => ("&", ""),
            Access::Write | Access::Update => ("&mut ", "_mut"),
        };
        match passing {
            Passing::Unchanged => {
                self.input(name, &spell(ty));
                name.clone()
            }
            Passing::Carried(carried) => {
                self.input(name, &spell_carried(carried));
                match carried {
                    Carried::Flags(_) => format!("{name}.bits() as _"),
                    Carried::Enum(_) => format!("{name}.0 as _"),
                    Carried::Bool => format!("{name}.into()"),
                }
            }
            Passing::Zero => zero(api, ty),
            Passing::Reference {
                to,
                access,
                nullable,
            } => {
                let (reference, suffix) = by_access(access);
                self.input(
                    name,
                    &optional(format!("{reference}{}", spell(to)), *nullable),
                );
                let cast = if matches!(to, Type::Array(..)) {
                    ".cast()"
                } else {
                    ""
                };
                match (nullable, access, api.resolve(ty), cast) {
                    (true, ..) => format!("arguments::optional{suffix}({name}){cast}"),
                    (_, Access::Read, Type::Pointer { mutable: false, .. }, "") => name.clone(),
                    (_, Access::Read, ..) => format!("arguments::optional(Some({name})){cast}"),
                    _ => name.clone(),
                }
            }
            Passing::Slice {
                element,
                access,
                nullable,
                ..
            } => {
                let (reference, suffix) = by_access(access);
                let slice = format!("{reference}[{}]", spell_element(element));
                self.input(name, &optional(slice, *nullable));
                let present = if *nullable {
                    ".unwrap_or_default()"
                } else {
                    ""
                };
                let cast = if matches!(element, Element::Same(_)) {
                    ""
                } else {
                    ".cast()"
                };
                format!("arguments::items{suffix}({name}{present}){cast}")
            }
            Passing::Located {
                location,
                to,
                mutable,
            } => {
                self.input(name, &spell_located(*location, to, *mutable));
                format!("{name}.as_raw() as _")
            }
            Passing::Str { nullable } => {
                self.input(name, &optional("&CStr".to_owned(), *nullable));
                match (nullable, api.resolve(ty)) {
                    (true, _) => format!("arguments::optional_str({name})"),
                    (_, Type::Pointer { mutable: true, .. }) => {
                        format!("{name}.as_ptr().cast_mut()")
                    }
                    _ => format!("{name}.as_ptr()"),
                }
            }
            Passing::OutStr { .. } => {
                self.input(name, "&'a mut [u8]");
                self.outputs
                    .push(("&'a CStr".into(), format!("arguments::written_str({name})")));
                format!("arguments::items_mut({name}).cast()")
            }
            Passing::OutSized { element, size } => {
                self.input(name, &format!("&mut [{}]", spell_element(element)));
                self.sized(plan, size, &format!("{name}.len(), {entry}"));
                format!("{name}.as_mut_ptr().cast()")
            }
            Passing::Length(slices) => {
                self.statement(&format!(
                    "let {name} = {};",
                    length(api, wrapper, slices, ty, &entry)
                ));
                name.clone()
            }
            Passing::Count(slices, to) => {
                let length = length(api, wrapper, slices, to, &entry);
                self.statement(&format!("let mut {name}: {} = {length};", spell(to)));
                self.outputs
                    .push(("usize".into(), format!("{name} as usize")));
                format!("&raw mut {name}")
            }
            Passing::Out(to) => {
                self.outputs.push((spell(to), name.clone()));
                self.local(api, name, to)
            }
            Passing::OutCarried(to, carried) => {
                let ty = spell_carried(carried);
                let value = match carried {
                    Carried::Flags(_) => format!("{ty}::from_bits_retain({name} as _)"),
                    Carried::Enum(_) => format!("{ty}({name} as _)"),
                    Carried::Bool => format!("{name} != 0"),
                };
                self.outputs.push((ty, value));
                self.local(api, name, to)
            }
            Passing::OutStrPointer { owner } => {
                let lifetime = if owner.is_some() { "'a" } else { "'static" };
                self.outputs
                    .push((format!("&{lifetime} CStr"), name.clone()));
                self.after += &returned_str(name);
                self.statement(&format!("let mut {name} = core::ptr::null::<c_char>();"));
                format!("(&raw mut {name}).cast()")
            }
        }
    }

    /// Asks the function `size` for the length, and checks the buffer against it.
    fn sized(&mut self, plan: &Plan, size: &str, check: &str) {
        for sizer in plan
            .wrappers
            .iter()
            .filter(|other| other.function.name == size)
        {
            let mut call = format!("super::{}({})", sizer.name, self.passed.join(", "));
            if !sizer.safety.is_empty() {
                self.statement("// SAFETY: it gets the same arguments, under the same terms.");
                call = format!("unsafe {{ {call} }}");
            }
            self.statement(&format!(
                "let needed = {call}? as usize;
if needed == 0 {{\n    return Ok(0);\n}}
arguments::check_room(needed, {check})?;"
            ));
        }
        self.outputs.push(("usize".into(), "needed".into()));
    }

    /// The outputs' types or expressions: one as it is, several as a tuple.
    fn joined(&self, part: fn(&(String, String)) -> &str) -> String {
        match &self.outputs[..] {
            [only] => part(only).to_owned(),
            all => format!("({})", all.iter().map(part).collect::<Vec<_>>().join(", ")),
        }
    }

    fn signature(&self, wrapper: &Wrapper, tail: &str) -> String {
        let outputs = self.joined(|(ty, _)| ty);
        let result = match (&wrapper.outcome, &wrapper.function.signature.returns) {
            (Outcome::Pending(_), _) if self.outputs.is_empty() => "bool".to_owned(),
            (Outcome::Pending(_), _) => format!("Option<{outputs}>"),
            (Outcome::StaticStr, _) => "&'static CStr".to_owned(),
            (Outcome::Status, _) | (_, Type::Void) => outputs,
            (Outcome::Answers(_) | Outcome::Value, returns) => spell(returns),
        };
        let safety = if wrapper.safety.is_empty() {
            ""
        } else {
            "unsafe "
        };
        let lifetime = if result.contains("'a") { "<'a>" } else { "" };
        let head = format!("pub {safety}fn {}{lifetime}(", wrapper.name);
        text::list(
            "",
            &head,
            &self.inputs,
            &format!(") -> Result<{result}>{tail}"),
        )
    }

    fn body(&self, plan: &Plan, wrapper: &Wrapper, module: &str) -> String {
        let name = &wrapper.function.name;
        let mut text = String::new();
        if wrapper.synchronizes {
            text += "    let _gate = crate::capture_gate::begin_device_wait()?;\n";
        }
        text += &self.before;
        if !wrapper.outcome.is_status() {
            text += &format!("    failure::require(&symbols::{name})?;\n");
        }
        text += if wrapper.safety.is_empty() {
            "    // SAFETY: by the roles in the table, the argument types allow all that CUDA does.\n"
        } else {
            "    // SAFETY: the caller meets the terms above; the argument types cover the other roles.\n"
        };
        let binding = if wrapper.outcome.is_status() {
            "status"
        } else {
            "returned"
        };
        let call = format!("sys::{module}{name}(");
        let line = format!(
            "    let {binding} = unsafe {{ {call}{}) }};\n",
            self.passed.join(", ")
        );
        text += &if line.len() <= 101 {
            line
        } else {
            let call = text::list("        ", &call, &self.passed, ")");
            format!("    let {binding} = unsafe {{\n{call}    }};\n")
        };

        let (outputs, none) = (self.joined(|(_, value)| value), self.outputs.is_empty());
        let early = |condition: String, result: &str| {
            format!("    if {condition} {{\n        return {result};\n    }}\n")
        };
        let mut failed = "status.0 != 0".to_owned();
        if let Some(slice) = filled_slice(wrapper) {
            for code in codes(plan, |entry| entry.gives_count) {
                failed += &format!(" && (status != sys::{code} || !{slice}.is_empty())");
            }
        }
        let success = match &wrapper.outcome {
            Outcome::StaticStr => return text + &returned_str("returned") + "    Ok(returned)\n",
            Outcome::Value => return text + "    Ok(returned)\n",
            Outcome::Status => outputs,
            Outcome::Pending(code) => {
                let not_yet = if none { "Ok(false)" } else { "Ok(None)" };
                let mut condition = format!("status == sys::{code}");
                if codes(plan, |entry| entry.class == Class::Sticky).any(|fatal| fatal == code) {
                    condition +=
                        &format!("\n        && failure::was_only_a_timeout(&symbols::{name})");
                }
                text += &early(condition, not_yet);
                if none {
                    "true".to_owned()
                } else {
                    format!("Some({outputs})")
                }
            }
            Outcome::Answers(codes) => {
                failed.extend(
                    codes
                        .iter()
                        .map(|code| format!("\n        && status != sys::{code}")),
                );
                "status".to_owned()
            }
        };
        let latched = plan.table.library.latch.is_some();
        let path = if latched && wrapper.never_drains.is_some() {
            "undrained"
        } else {
            "failed"
        };
        text += &early(
            failed,
            &format!("Err(failure::{path}(status.0, &symbols::{name}))"),
        );
        format!("{text}{}    Ok({success})\n", self.after)
    }
}

/// The names of the status codes whose entries are `wanted`.
fn codes(plan: &Plan, wanted: fn(&ErrorEntry) -> bool) -> impl Iterator<Item = &String> {
    let errors = plan.table.errors.iter();
    errors
        .filter(move |(_, (_, entry))| wanted(entry))
        .map(|(name, _)| name)
}

/// The first slice of a count-then-fill call that is not optional.
fn filled_slice(wrapper: &Wrapper) -> Option<&String> {
    let filled = |argument: &&Argument| {
        matches!(argument.passing, Passing::Slice { nullable: false, count, .. }
            if matches!(wrapper.arguments[count].passing, Passing::Count(..)))
    };
    wrapper
        .arguments
        .iter()
        .find(filled)
        .map(|slice| &slice.name)
}

fn returned_str(name: &str) -> String {
    format!(
        "    // SAFETY: the table says that this is a C string that lives that long, or null.
    let {name} = unsafe {{ arguments::returned_str({name}) }};\n"
    )
}

/// The expression for the common length of `slices`, as a `ty`.
fn length(api: &Api, wrapper: &Wrapper, slices: &[usize], ty: &Type, entry: &str) -> String {
    let slices = slices.iter().map(|index| &wrapper.arguments[*index]);
    let is_optional =
        |slice: &Argument| matches!(slice.passing, Passing::Slice { nullable: true, .. });
    match slices.collect::<Vec<_>>()[..] {
        [only] if !is_optional(only) && api.resolve(ty).is_scalar("usize") => {
            format!("{}.len()", only.name)
        }
        ref slices => {
            let lengths = slices.iter().map(|slice| match is_optional(slice) {
                true => format!("{}.as_deref().map(<[_]>::len)", slice.name),
                false => format!("Some({}.len())", slice.name),
            });
            let items = [
                format!("&[{}]", lengths.collect::<Vec<_>>().join(", ")),
                entry.to_owned(),
            ];
            text::list("", "arguments::length(", &items, ")?")
                .trim_end()
                .to_owned()
        }
    }
}

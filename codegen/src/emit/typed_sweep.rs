//! A test case for every safe method and every typed attribute, which `tests/scenarios/typed` runs.

use super::{
    Files, attributes,
    methods::is_filled,
    text::list,
    wrappers::{spell, spell_element},
};
use crate::plan::{Attribute, AttributeCall, Effect, Method, Origin, Passing, Plan, Typed};

pub const FOLDER: &str = "tests/scenarios/typed/generated";

pub fn add(files: &mut Files, plans: &[Plan]) {
    let has_cases = |plan: &&Plan| !plan.typed.is_empty() || !plan.attribute_calls.is_empty();
    let (mut modules, mut all) = (String::new(), Vec::new());
    for plan in plans.iter().filter(has_cases) {
        let name = &plan.table.name;
        modules += &format!("pub mod {name};\n");
        all.push(format!("&{name}::CASES"));
        let [mut reads, mut sets, mut changes, mut attributes] = [const { String::new() }; 4];
        for typed in &plan.typed {
            for method in &typed.methods {
                match method.effect {
                    Effect::Reads => reads += &read(plan, typed, method),
                    Effect::Sets => sets += &read(plan, typed, method),
                    Effect::Changes => changes += &change(plan, typed, method),
                }
            }
        }
        for call in plan
            .attribute_calls
            .iter()
            .filter(|it| !it.sets && !it.several)
        {
            for attribute in plan.attributes.iter().filter(|it| it.tag == call.tag) {
                attributes += &attribute_case(plan, call, attribute);
            }
        }
        let text = format!(
            "use core::ffi::*;

use cuda_safe::{name} as checked;
use cuda_sys::{name} as sys;

use crate::{{case::*, subjects::*}};

pub const CASES: Cases = Cases {{ reads: READS, sets: SETS, changes: CHANGES, attributes: ATTRIBUTES }};

const READS: &[Read] = &[\n{reads}];

const SETS: &[Read] = &[\n{sets}];

const CHANGES: &[Change] = &[\n{changes}];

const ATTRIBUTES: &[AttributeCase] = &[\n{attributes}];\n"
        );
        files.add(format!("{FOLDER}/{name}/mod.rs"), &text);
    }
    if !all.is_empty() {
        let all = list("", "pub const ALL: &[&crate::case::Cases] = &[", &all, "];");
        files.add(format!("{FOLDER}/mod.rs"), &format!("{modules}\n{all}"));
    }
}

/// The path of the type in a case. The sweep has its own names for the owned layer's.
fn path(typed: &Typed) -> String {
    let module = if typed.origin == Origin::Owned {
        ""
    } else {
        "checked::"
    };
    format!("{module}{}", typed.name)
}

/// The first of the slices that share a count with the one at `index`. All take its length.
fn leader(method: &Method, index: usize) -> usize {
    let mut arguments = method.wrapper.arguments.iter();
    let first = arguments.find_map(|it| match &it.passing {
        Passing::Length(slices) if slices.contains(&index) => Some(slices[0]),
        _ => None,
    });
    first.unwrap_or(index)
}

/// A call of the method on the subjects `s`, where `value` gives the plain argument at a position.
fn invocation(plan: &Plan, typed: &Typed, method: &Method, value: fn(usize) -> String) -> String {
    let mut passed = Vec::new();
    for (index, argument) in method.wrapper.arguments.iter().enumerate() {
        let call = method.attribute_call.as_ref();
        passed.push(
            match (
                &argument.passing,
                method.typed[index].map(|it| &plan.typed[it]),
            ) {
                _ if method.receiver == Some(index) || is_filled(method, index) => continue,
                _ if call.is_some_and(|call| call.value == index) => continue,
                _ if call.is_some_and(|call| call.id == index) => {
                    let is_its = |it: &&Attribute| call.is_some_and(|call| call.tag == it.tag);
                    let mut names = plan.attributes.iter().filter(is_its).map(|it| &*it.name);
                    // A release has the attributes of the oldest pin.
                    let name = names.find(|name| !plan.types.since.contains_key(*name));
                    format!("checked::attributes::{}", name.unwrap_or_default())
                }
                (Passing::Unchanged, Some(it)) if it.origin == Origin::Declared => {
                    "*s.get()".into()
                }
                (Passing::Unchanged, Some(_)) => "s.get()".to_owned(),
                (Passing::Unchanged | Passing::Carried(_), _) => value(index),
                (Passing::Reference { nullable: true, .. }, _) => {
                    format!("Some(&mut {})", value(index))
                }
                (Passing::Reference { .. }, _) => format!("&mut {}", value(index)),
                (Passing::Slice { .. }, _) => format!("&mut n.items({})", leader(method, index)),
                (Passing::Str { .. }, _) => format!("n.text({index})"),
                _ => continue,
            },
        );
    }
    let subject = match (method.receiver, method.exclusive) {
        (None, _) => format!("{}::", path(typed)),
        (_, true) => format!("s.get_mut::<{}>().", path(typed)),
        (_, false) => format!("s.get::<{}>().", path(typed)),
    };
    format!("{subject}{}({})", method.name, passed.join(", "))
}

/// The method, and the C function with a canary behind each of its buffers.
fn read(plan: &Plan, typed: &Typed, method: &Method) -> String {
    let wrapper = &method.wrapper;
    let safe = invocation(plan, typed, method, |index| format!("n.value({index})"));
    let (mut statements, mut passed) = (String::new(), Vec::new());
    for (index, argument) in wrapper.arguments.iter().enumerate() {
        let length = |slice: usize| match wrapper.arguments[slice].passing {
            Passing::OutStr { .. } => "TEXT_ROOM".to_owned(),
            _ => format!("n.length({})", leader(method, slice)),
        };
        let value = match (&argument.passing, method.typed[index]) {
            (Passing::Unchanged, Some(it)) => format!("s.raw::<{}>() as _", path(&plan.typed[it])),
            (Passing::Unchanged, _)
                if method
                    .attribute_call
                    .as_ref()
                    .is_some_and(|it| it.value == index) =>
            {
                "room.one([0_u64; 1]).cast()".to_owned()
            }
            (Passing::Zero, _) => "filled(0)".to_owned(),
            (Passing::Out(to) | Passing::OutCarried(to, _), _) => {
                format!("room.one::<{}>(filled(0))", spell(to))
            }
            (Passing::OutStrPointer { .. }, _) => "room.one(0_usize)".to_owned(),
            (Passing::Reference { to, .. }, _) => {
                format!("room.one::<{}>(n.value({index}))", spell(to))
            }
            (Passing::Slice { element, .. }, _) => {
                format!("room.many::<{}>({})", spell_element(element), length(index))
            }
            (Passing::OutSized { element, .. }, _) => format!(
                "room.many::<{}>({safe}.map_or(0, |it| it.len()).max(1))",
                spell_element(element)
            ),
            (Passing::OutStr { .. }, _) => format!("room.many::<u8>({})", length(index)),
            (Passing::Str { .. }, _) => format!("n.text({index}).as_ptr()"),
            (Passing::Length(slices), _) => format!("{} as _", length(slices[0])),
            (Passing::Count(slices, to), _) => {
                format!("room.one({} as {})", length(slices[0]), spell(to))
            }
            (Passing::Room(text, to), _) => format!("room.one({} as {})", length(*text), spell(to)),
            _ => format!("n.value({index})"),
        };
        statements += &format!("            let p{index} = {value};\n");
        let cast = if value.starts_with("room") {
            " as _"
        } else {
            ""
        };
        passed.push(format!("p{index}{cast}"));
    }
    for (index, version) in &wrapper.versions {
        statements += &format!("            (*p{index}).version = sys::{version} as _;\n");
    }
    let name = &wrapper.function.name;
    format!(
        "    Read {{
        name: {name:?},
        subject: {:?},
        safe: |s, n| {safe}.map(drop),
        raw: |s, n, room| unsafe {{\n{statements}            sys::{name}({}).0\n        }},
    }},\n",
        typed.name,
        passed.join(", "),
    )
}

/// The method, and a fake of the C function that notes what arrives.
fn change(plan: &Plan, typed: &Typed, method: &Method) -> String {
    let function = &method.wrapper.function;
    let (mut parameters, mut seen, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (index, argument) in method.wrapper.arguments.iter().enumerate() {
        parameters.push(format!("p{index}: {}", spell(&argument.ty)));
        seen.push(format!("low_word(p{index})"));
        expected.push(match (&argument.passing, method.typed[index]) {
            (_, Some(it)) => format!("low_word(s.raw::<{}>())", path(&plan.typed[it])),
            (Passing::Zero, _) => "0".to_owned(),
            _ => (101 + index).to_string(),
        });
    }
    format!(
        "    Change {{
        symbol: c{:?},
        fake: || {{
            extern \"C\" fn fake({}) -> i32 {{
                arrived(&[{}])
            }}
            fake as _
        }},
        call: |s| {},
        expected: |s| vec![{}],
    }},\n",
        function.symbol,
        parameters.join(", "),
        seen.join(", "),
        invocation(plan, typed, method, |index| format!(
            "filled({})",
            101 + index
        )),
        expected.join(", "),
    )
}

/// The wrapper with a canary for its value, the typed form, and the typed form that sets it again.
fn attribute_case(plan: &Plan, call: &AttributeCall, attribute: &Attribute) -> String {
    let Attribute {
        name, size, entry, ..
    } = attribute;
    if entry.list && !attributes::has_list_form(plan, call) {
        return String::new();
    }
    let typed = |call: &AttributeCall, value: &str| {
        let inputs = attributes::signature(plan, call, entry.list).1.into_iter();
        let passed = inputs.enumerate().filter(|(_, input)| input.is_some());
        let passed = passed.map(|(index, _)| match index {
            _ if index == call.id => format!("checked::attributes::{name}"),
            _ if index == call.value => value.to_owned(),
            _ => "s.given()".to_owned(),
        });
        let (suffix, passed) = (
            if entry.list { "_list" } else { "" },
            Vec::from_iter(passed),
        );
        format!(
            "checked::attributes::{}{suffix}({})",
            call.wrapper.name,
            passed.join(", ")
        )
    };
    let get = typed(call, "&mut [filled(0); LIST_ROOM]");
    let sets = |it: &&AttributeCall| it.sets && it.tag == call.tag && !entry.read_only;
    let set_again = match plan.attribute_calls.iter().find(sets) {
        Some(setter) => format!(
            "Some(|s| unsafe {{\n            let value = {get}?;\n            {}\n        }})",
            typed(setter, "value")
        ),
        None => "None".to_owned(),
    };
    let passed = attributes::passed(plan, call, &format!("sys::{name}"), |_| "s.given()".into());
    format!(
        "    AttributeCase {{
        name: {name:?},
        size: {size},
        is_open_ended: {},
        is_new: {},
        is_safe: {},
        untyped: |s, slot| unsafe {{
            let mut written = slot.bytes().len();
            checked::{}({}).map(drop)
        }},
        typed: |s| unsafe {{ {get} }}.map(show),
        set_again: {set_again},
    }},\n",
        entry.list || attribute.value == crate::plan::Value::Text,
        plan.types.since.contains_key(name),
        call.wrapper.safety.is_empty(),
        call.wrapper.name,
        passed.join(", "),
    )
}

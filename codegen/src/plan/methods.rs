//! Turns the calls whose only terms are live handles into safe methods of typed handles.

use super::{
    Argument, AttributeCall, Context, Element, Outcome, Outdated, Passing, Shape, Wrapper,
    function::function_names, safety,
};
use crate::{
    diagnostics::{Diagnostics, Place, unknown},
    identifier,
    model::Type,
    table::{Filling, MethodsEntry, Threads},
};

/// Who defines a typed handle, and so what keeps its raw handle live.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// Its entry. The library is started for good, and its handles last as long as it does.
    Declared,
    /// An entry of `[handle]`. One thread has it at a time.
    Handle,
    /// The owned layer. Its device is made current for each call.
    Owned,
}

/// What a method does, which decides what the sweep may call it on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It only reads, so the sweep may call it on a real device.
    Reads,
    /// It changes only objects that the caller owns, so the sweep may call it on its own.
    Sets,
    /// It changes something that others see, so the sweep calls it only on a fake.
    Changes,
}

/// A Rust type that stands for a C handle.
#[derive(Clone, Debug)]
pub struct Typed {
    /// Its name.
    pub name: String,
    /// Its entry.
    pub entry: MethodsEntry,
    /// Who defines it.
    pub origin: Origin,
    /// The name of the wrapper that starts the library.
    pub start: Option<String>,
    /// Its safe forms.
    pub methods: Vec<Method>,
}

/// A safe form.
#[derive(Clone, Debug)]
pub struct Method {
    /// Its name.
    pub name: String,
    /// The wrapper that it calls.
    pub wrapper: Wrapper,
    /// The typed form that it calls in the wrapper's place.
    pub attribute_call: Option<AttributeCall>,
    /// The argument that is `self`. A function that finds a handle has none.
    pub receiver: Option<usize>,
    /// Whether it borrows `self` exclusively, to keep other threads from the handle.
    pub exclusive: bool,
    /// For each argument, the position of the typed handle that it takes or gives.
    pub typed: Vec<Option<usize>>,
    /// What it does.
    pub effect: Effect,
    /// Whether it refuses a stream that is being captured.
    pub refuses_capture: bool,
    /// Whether it refuses the legacy stream.
    pub refuses_legacy: bool,
}

pub(super) fn plan(
    context: &Context<'_>,
    wrappers: &[Wrapper],
    attribute_calls: &[AttributeCall],
    outdated: &mut Vec<Outdated>,
    found: &mut Diagnostics,
) -> Vec<Typed> {
    let table = context.table;
    // A wrapper whose entry has a mistake would only repeat it here.
    let is_clean = found.mistakes().is_empty();
    let reviewed = |name: &String| {
        let is_reviewed = |it: &&Wrapper| !it.safety.iter().any(|it| it == safety::UNREVIEWED);
        let wrapper = wrappers.iter().find(|it| it.function.name == *name);
        wrapper.filter(|it| is_clean && is_reviewed(it))
    };
    let mut all = Vec::new();
    for (name, (place, entry)) in &table.methods {
        context.check_known(
            (&entry.handle, "a type"),
            |it| it.types.keys(),
            place,
            found,
        );
        if let Some(start) = &entry.start {
            context.check_known((start, "a function"), function_names, place, found);
        }
        let start = entry.start.as_ref().and_then(reviewed);
        if start.is_some_and(|it| !it.safety.is_empty() || !it.arguments.is_empty()) {
            found.report(place, "`start` must be safe, and take no arguments");
        }
        let origin = match (&entry.start, table.handles.contains_key(name)) {
            (Some(_), _) => Origin::Declared,
            (None, true) => Origin::Handle,
            (None, false) => Origin::Owned,
        };
        let rule = context.handle_type(&Type::Named(entry.handle.clone()));
        match rule.map(|it| it.threads) {
            _ if !is_clean || !context.api.types.contains_key(&entry.handle) => {}
            None => found.report(place, format!("`{}` is no handle", entry.handle)),
            Some(threads) if origin == Origin::Declared && threads != Threads::Any => {
                found.report(
                    place,
                    "a new type is `Copy`, so its handle needs `threads = \"any\"`",
                );
            }
            Some(_) => {}
        }
        all.push(Typed {
            name: name.clone(),
            entry: entry.clone(),
            origin,
            start: start.map(|it| it.name.clone()),
            methods: Vec::new(),
        });
    }
    for (index, (place, entry)) in table.methods.values().enumerate() {
        let lists = [
            (&entry.reads, Effect::Reads),
            (&entry.sets, Effect::Sets),
            (&entry.changes, Effect::Changes),
        ];
        let listed = lists
            .into_iter()
            .flat_map(|(list, effect)| list.iter().map(move |listed| (listed, effect)));
        let mut methods: Vec<Method> = Vec::new();
        for ((place, name), effect) in listed.clone() {
            context.check_known((name, "a function"), function_names, place, found);
            let Some(wrapper) = reviewed(name) else {
                continue;
            };
            let call = attribute_calls
                .iter()
                .find(|it| it.wrapper.function.name == *name);
            let method = method(context, (&all, index), wrapper, call, effect);
            let method = method.map_err(|cause| format!("`{name}` has no safe form: {cause}"));
            if let Some(method) = context.fitted((place, method), outdated, found) {
                check_name(&method, &methods, place, found);
                methods.push(method);
            }
        }
        let listed = listed.map(|((_, name), _)| name);
        let refused = entry.not_in_capture.iter().chain(&entry.not_on_legacy);
        let named = entry.names.iter().map(|(_, name)| (place, name));
        for (place, name) in named.chain(refused.map(|(place, name)| (place, name))) {
            if listed.clone().all(|known| known != name) {
                found.report(
                    place,
                    unknown(name, "in `reads`, `sets` or `changes`", listed.clone()),
                );
            }
        }
        all[index].methods = methods;
    }
    all
}

fn check_name(method: &Method, others: &[Method], place: &Place, found: &mut Diagnostics) {
    let name = &method.name;
    if !identifier::is_valid(name) || others.iter().any(|other| other.name == *name) {
        let (name, function) = (name.escape_debug(), &method.wrapper.function.name);
        let cause = format!("`{name}` is taken or no name; give `{function}` another in `names`");
        found.report(place, cause);
    }
}

fn name(entry: &MethodsEntry, wrapper: &Wrapper) -> String {
    let mut names = entry.names.iter();
    if let Some((name, _)) = names.find(|(_, function)| *function == wrapper.function.name) {
        return name.clone();
    }
    // Each is dropped once, since a word may come again with a meaning of its own.
    let mut words = Vec::from_iter(wrapper.name.split('_'));
    for dropped in &entry.drops {
        if let Some(index) = words.iter().position(|word| word == dropped) {
            words.remove(index);
        }
    }
    entry.prefix.clone() + &words.join("_")
}

fn method(
    context: &Context<'_>,
    (all, own): (&[Typed], usize),
    wrapper: &Wrapper,
    attribute_call: Option<&AttributeCall>,
    effect: Effect,
) -> Result<Method, String> {
    let wrapper = attribute_call.map_or(wrapper, |call| &call.wrapper);
    let (arguments, origin) = (&wrapper.arguments, all[own].origin);
    let stands_for = |typed: &Typed, ty: &Type| {
        let handle = Type::Named(typed.entry.handle.clone());
        context.api.aliases(ty).any(|alias| *alias == handle)
    };
    let is_receiver =
        |it: &Argument| it.passing == Passing::Unchanged && stands_for(&all[own], &it.ty);
    let receiver = arguments.iter().position(is_receiver);
    let among = |origins: &[Origin], ty| {
        let fits = |it: &Typed| origins.contains(&it.origin) && stands_for(it, ty);
        all.iter().position(fits)
    };
    let typed = arguments
        .iter()
        .enumerate()
        .map(|(index, it)| match &it.passing {
            _ if receiver == Some(index) => Some(own),
            Passing::Unchanged => among(&[Origin::Declared, Origin::Handle], &it.ty),
            Passing::Out(ty) => among(&[Origin::Declared], ty),
            Passing::Slice {
                element: Element::Same(ty),
                count,
                ..
            } if matches!(arguments[*count].passing, Passing::Count(..)) => {
                among(&[Origin::Declared], ty)
            }
            _ => None,
        });
    let typed = Vec::from_iter(typed);
    if receiver.is_none() && origin != Origin::Declared {
        return Err(format!("it takes no `{}`", all[own].entry.handle));
    }
    if effect == Effect::Sets && origin != Origin::Handle {
        return Err("only a type of [handle] has `sets`".to_owned());
    }

    // Only a handle that has an owner can have a term about threads, and its borrow is exclusive.
    let is_met = |term: &&String| {
        let mut handles = arguments
            .iter()
            .zip(&typed)
            .filter(|(_, typed)| typed.is_some());
        safety::is_about_threads(term) || handles.any(|(it, _)| safety::is_met_by_borrow(term, it))
    };
    if let Some(term) = wrapper.safety.iter().find(|term| !is_met(term)) {
        return Err(term.clone());
    }
    check_shape(wrapper, attribute_call, &typed, effect)?;
    let has_threads = wrapper.safety.iter().any(|it| safety::is_about_threads(it));
    let is_in = |list: &[(Place, String)]| list.iter().any(|it| it.1 == wrapper.function.name);
    Ok(Method {
        refuses_capture: is_in(&all[own].entry.not_in_capture),
        refuses_legacy: is_in(&all[own].entry.not_on_legacy),
        name: name(&all[own].entry, wrapper),
        wrapper: wrapper.clone(),
        attribute_call: attribute_call.cloned(),
        receiver,
        exclusive: origin == Origin::Owned && has_threads,
        typed,
        effect,
    })
}

/// Checks that the emitter can write the method, and that the sweeps can vouch for it.
fn check_shape(
    wrapper: &Wrapper,
    attribute_call: Option<&AttributeCall>,
    typed: &[Option<usize>],
    effect: Effect,
) -> Result<(), String> {
    let passings = || wrapper.arguments.iter().map(|argument| &argument.passing);
    let is_converted = |(passing, typed): (&Passing, &Option<usize>)| match passing {
        Passing::Out(_) => typed.is_some(),
        _ => matches!(
            passing,
            Passing::OutStr { .. } | Passing::OutSized { .. } | Passing::Count(..)
        ),
    };
    let is_value = |it: &Argument| match it.passing {
        Passing::Unchanged => it.shape != Shape::Pointer,
        _ => matches!(it.passing, Passing::Carried(_) | Passing::Zero),
    };
    let is_odd = |passing: &Passing| match passing {
        Passing::Count(slices, _) => slices.len() > 1 || wrapper.filling == Filling::Uncounted,
        Passing::Slice { nullable, .. } | Passing::Str { nullable } => *nullable,
        Passing::OutSized { .. } => passings().filter(|it| it.is_output()).count() > 1,
        _ => false,
    };
    let cause = if wrapper.synchronizes || wrapper.may_synchronize || wrapper.resets {
        "it can wait for the whole device"
    } else if effect == Effect::Changes && !wrapper.arguments.iter().all(is_value) {
        "no sweep may change a real device, so such a call must take nothing but values"
    } else if passings().any(is_odd) || attribute_call.is_some_and(|call| call.several) {
        "its buffers have a form that methods do not support"
    } else if wrapper.outcome != Outcome::Status && passings().zip(typed).any(is_converted) {
        "it returns text, a list or a handle, and so needs a plain status"
    } else {
        return Ok(());
    };
    Err(cause.to_owned())
}

//! Checks each create and destroy pair, from which an owning type is generated.

use super::{Context, Outcome, Passing, Wrapper};
use crate::{
    diagnostics::Diagnostics,
    model::Type,
    table::{Access, HandleEntry, Wait},
};

/// What every generated type has besides its constructors.
const METHODS: [&str; 4] = ["as_raw", "destroy", "from_raw", "into_raw"];

/// A type that owns a handle. Indices are those of the plan's wrappers.
#[derive(Clone, Debug)]
pub struct Handle {
    /// The type's name.
    pub name: String,
    /// What the object is.
    pub doc: String,
    /// The C handle.
    pub raw: Type,
    /// Each constructor's name and wrapper.
    pub constructors: Vec<(String, usize)>,
    /// The wrapper that destroys it.
    pub destroy: usize,
    /// What that waits for.
    pub wait: Option<Wait>,
    /// The feature that it is behind.
    pub feature: Option<String>,
}

/// The types whose functions the bound release has.
pub(super) fn plan(
    context: &Context<'_>,
    wrappers: &[Wrapper],
    found: &mut Diagnostics,
) -> Vec<Handle> {
    let mut handles = Vec::new();
    for (name, (place, entry)) in &context.table.handles {
        let functions = entry.create.iter().map(|(_, function)| function);
        for function in functions.chain([&entry.destroy]) {
            context.check_known(
                (function, "a function"),
                super::function::function_names,
                place,
                found,
            );
        }
        // After a mistake in the functions' entries, their wrappers are not what was meant.
        if found.mistakes().is_empty() {
            handles.extend(
                found
                    .check(place, one(context, name, entry, wrappers))
                    .flatten(),
            );
        }
    }
    handles
}

fn one(
    context: &Context<'_>,
    name: &str,
    entry: &HandleEntry,
    wrappers: &[Wrapper],
) -> Result<Option<Handle>, String> {
    let api = context.api;
    if entry.wait.is_some() && !context.table.library.uses_device {
        return Err("only a library with `uses_device` can wait for a device".to_owned());
    }
    // An entry that a candidate toolkit has outdated is in the table, but was not applied.
    let find = |name: &String| {
        let is_outdated =
            |it: &Wrapper| it.place.is_none() && context.table.functions.contains_key(name);
        wrappers
            .iter()
            .position(|it| it.function.name == *name && !is_outdated(it))
    };
    let (mut raw, mut constructors) = (None, Vec::new());
    for (method, function) in &entry.create {
        if METHODS.contains(&method.as_str()) {
            return Err(format!("every handle has a method `{method}` already"));
        }
        let Some(index) = find(function) else {
            continue;
        };
        let created = created(&wrappers[index]).ok_or_else(|| {
            format!("`{function}` needs an entry whose only output is the `out` handle")
        })?;
        if api.resolve(raw.get_or_insert(created)) != api.resolve(created) {
            return Err(format!(
                "`{function}` creates another type than the first constructor"
            ));
        }
        constructors.push((method.clone(), index));
    }
    let (Some(raw), Some(destroy)) = (raw, find(&entry.destroy)) else {
        return Ok(None);
    };

    let accepts = |ty| match (api.resolve(ty), api.resolve(raw)) {
        (Type::Pointer { to, mutable: false }, Type::Pointer { to: ours, .. }) => {
            api.resolve(to) == api.resolve(ours)
        }
        (theirs, ours) => theirs == ours,
    };
    let wrapper = &wrappers[destroy];
    let takes_handle = matches!(&wrapper.arguments[..], [only] if match &only.passing {
        Passing::Unchanged => accepts(&only.ty),
        Passing::Reference { to, access: Access::Update, nullable: false } => accepts(to),
        _ => false,
    });
    if !takes_handle || wrapper.outcome != Outcome::Status || wrapper.safety.is_empty() {
        return Err(format!(
            "`{}` must return a status, and take nothing but a `destroyed` `{}` or an `inout` pointer to one",
            entry.destroy,
            raw.declare("")
        ));
    }
    Ok(Some(Handle {
        name: name.to_owned(),
        doc: entry.doc.clone(),
        raw: raw.clone(),
        constructors,
        destroy,
        wait: entry.wait,
        feature: entry.feature.clone(),
    }))
}

/// The one thing that `wrapper` returns.
fn created(wrapper: &Wrapper) -> Option<&Type> {
    let passings = wrapper.arguments.iter().map(|argument| &argument.passing);
    match Vec::from_iter(passings.filter(|passing| passing.is_output()))[..] {
        [Passing::Out(to)] if wrapper.outcome == Outcome::Status => Some(to),
        _ => None,
    }
}

//! Finds the role of each parameter, in the function's entry or in the set that the entry names.

use super::{
    Context,
    argument::{Argument, Fitter, Passing},
};
use crate::{
    diagnostics::{Diagnostics, Place, unknown},
    model::Type,
    table::{FunctionEntry, ParameterEntry, Role},
};

/// Whether some release gives one of `functions` a parameter called `name`.
fn any_takes<'a>(
    context: &Context<'_>,
    mut functions: impl Iterator<Item = &'a String>,
    name: &str,
) -> bool {
    functions.any(|function| {
        let versions = context
            .history
            .all()
            .filter_map(|api| api.function(function));
        let mut parameters = versions.flat_map(|function| &function.signature.parameters);
        parameters.any(|parameter| parameter.name == name)
    })
}

/// Reports the sets that are named and do not exist, and the roles that no function can take.
pub(super) fn check_sets(context: &Context<'_>, found: &mut Diagnostics) {
    let table = context.table;
    for (place, entry) in table.functions.values() {
        if let Some(set) = &entry.roles
            && !table.roles.contains_key(set)
            && !table.may_have(set)
        {
            found.report(place, unknown(set, "in [roles]", table.roles.keys()));
        }
    }
    // An entry that is lost to a mistake may have been the only one to use a role.
    let is_lost = |(name, (_, entry)): (&String, &(Place, FunctionEntry))| {
        entry.roles.iter().any(|set| {
            !table.roles.contains_key(set)
                || context
                    .history
                    .all()
                    .all(|api| api.function(name).is_none())
        })
    };
    if !table.is_whole() || table.functions.iter().any(is_lost) {
        return;
    }
    for (set, (_, roles)) in &table.roles {
        for role in unused(context, set, roles) {
            let users = users(context, set).filter_map(|name| context.api.function(name));
            let names = users
                .flat_map(|function| &function.signature.parameters)
                .map(|it| &it.name);
            let what = format!(
                "a parameter of a function with `roles = \"{}\"`",
                set.escape_debug()
            );
            found.report(&role.place, unknown(&role.name, &what, names));
        }
    }
}

fn users<'a>(context: &Context<'a>, set: &'a String) -> impl Iterator<Item = &'a String> {
    let entries = context.table.functions.iter();
    let users = entries.filter(move |(_, (_, entry))| entry.roles.as_ref() == Some(set));
    users.map(|(name, _)| name)
}

/// The roles in a set that none of its functions has a parameter for.
fn unused<'a>(
    context: &'a Context<'a>,
    set: &'a String,
    roles: &'a [ParameterEntry],
) -> impl Iterator<Item = &'a ParameterEntry> {
    roles
        .iter()
        .filter(move |role| !any_takes(context, users(context, set), &role.name))
}

/// The keys that apply to the function: its entry's, then its set's for what still needs a role.
fn keys<'a>(
    fitter: &Fitter<'a>,
    entry: &'a FunctionEntry,
    place: &Place,
) -> Option<Vec<&'a ParameterEntry>> {
    let (context, function) = (fitter.context, fitter.function);
    let position = |key: &ParameterEntry| context.position(function, &key.name);
    // Members of a family need not all have the same parameters.
    let for_sibling = |key: &ParameterEntry| {
        position(key).is_none() && any_takes(context, context.table.family(place), &key.name)
    };
    let mut keys = Vec::from_iter(entry.parameters.iter().filter(|key| !for_sibling(key)));
    if let Some(set) = &entry.roles {
        let given: Vec<_> = keys.iter().filter_map(|key| position(key)).collect();
        let (_, roles) = context.table.roles.get(set)?;
        for (index, parameter) in function.signature.parameters.iter().enumerate() {
            if !given.contains(&index) && context.shape(&parameter.ty).needs_role(&parameter.name) {
                let by_name = roles.iter().find(|role| role.name == parameter.name);
                keys.extend(
                    by_name.or_else(|| roles.iter().find(|it| position(it) == Some(index))),
                );
            }
        }
    }
    Some(keys)
}

/// Sets each argument's passing, and returns the roles by position if all are right.
pub(super) fn apply<'a>(
    arguments: &mut [Argument],
    fitter: &Fitter<'a>,
    entry: &'a FunctionEntry,
    place: &Place,
    found: &mut Diagnostics,
) -> Option<Vec<Option<&'a Role>>> {
    let (context, function) = (fitter.context, fitter.function);
    let parameters = &function.signature.parameters;
    let mut roles = vec![None; parameters.len()];
    let mut complete = true;
    for key in keys(fitter, entry, place)? {
        let mut apply = || {
            let index = context.position(function, &key.name).ok_or_else(|| {
                let names = parameters.iter().map(|parameter| parameter.name.as_str());
                let what = format!("an option or a parameter of `{}`", function.name);
                unknown(&key.name, &what, names.chain(FunctionEntry::OPTIONS))
            })?;
            let annotation = key.annotation.as_ref()?;
            if context.table.doubtful {
                return Ok(());
            }
            arguments[index].passing = fitter.fit(index, annotation).map_err(|cause| {
                let (name, ty) = (&key.name, &parameters[index].ty);
                format!(
                    "the role does not fit `{}` in `{}`: {cause}",
                    ty.declare(name),
                    function.name
                )
            })?;
            roles[index] = Some(&annotation.role);
            Ok(())
        };
        complete &= found.check(&key.place, apply()).is_some();
    }
    if !complete || entry.faulty || context.table.doubtful {
        return None;
    }

    for (index, parameter) in parameters.iter().enumerate() {
        let counted = |slice: &usize| match arguments[*slice].passing {
            Passing::Slice { count, .. } | Passing::OutStr { count } => count == index,
            _ => false,
        };
        let slices: Vec<_> = (0..parameters.len()).filter(counted).collect();
        // The name that is misspelled in the set may be this one.
        let set_is_faulty = |set| {
            let mut roles = context.table.roles.get(set).into_iter();
            roles.any(|(_, roles)| unused(context, set, roles).next().is_some())
        };
        let mistake = match (slices.is_empty(), roles[index]) {
            (true, None) if arguments[index].shape.needs_role(&parameter.name) => {
                if entry.roles.as_ref().is_some_and(set_is_faulty) {
                    return None;
                }
                "needs a role"
            }
            (true, _) => continue,
            (false, Some(_)) => "is a slice's length and cannot have a role too",
            (false, None) => {
                let is_text =
                    |slice: &usize| matches!(arguments[*slice].passing, Passing::OutStr { .. });
                arguments[index].passing = match context.api.resolve(&parameter.ty) {
                    Type::Pointer { to, .. } if slices.len() == 1 && is_text(&slices[0]) => {
                        Passing::Room(slices[0], (**to).clone())
                    }
                    Type::Pointer { to, .. } => Passing::Count(slices, (**to).clone()),
                    _ => Passing::Length(slices),
                };
                continue;
            }
        };
        let declaration = parameter.ty.declare(&parameter.name);
        found.report(
            place,
            format!("`{declaration}` in `{}` {mistake}", function.name),
        );
        complete = false;
    }
    complete.then_some(roles)
}

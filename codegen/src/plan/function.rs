//! One plan per function: its name, its arguments, what its status means and why it is `unsafe`.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Context, Flags, Outdated,
    argument::{Argument, Fitter, Passing, Shape},
    files, roles, safety, status, success,
};
use crate::{
    diagnostics::{Diagnostics, Place, unknown},
    identifier::{self, snake_case},
    model::{Api, Function, Type},
    release::Release,
    table::{Filling, FunctionEntry, Latch, Returns, Role},
};

/// The plan of one checked wrapper.
#[derive(Clone, Debug)]
pub struct Wrapper {
    /// The entry point.
    pub function: Function,
    /// The wrapper's name.
    pub name: String,
    /// The file that it is written to, without extension.
    pub group: String,
    /// The first release that has it.
    pub since: Release,
    /// The first release that has its per-thread-stream variant.
    pub per_thread_since: Release,
    /// Its line in the table, unless it awaits review.
    pub place: Option<Place>,
    /// What it does.
    pub doc: Option<String>,
    /// One for each C parameter.
    pub arguments: Vec<Argument>,
    /// The arguments whose field `version` it sets, each with the macro to set it to.
    pub versions: Vec<(usize, String)>,
    /// The arrays that it takes as slices, each with the argument that counts it and by how much
    /// that count exceeds the elements that CUDA reads.
    pub padded: Vec<(usize, usize, u64)>,
    /// How it treats the count of the buffers that it fills, if it has any.
    pub filling: Filling,
    /// What the C result means.
    pub outcome: Outcome,
    /// Why its failures leave the latch alone, if they do.
    pub never_drains: Option<String>,
    /// Whether it waits for a whole context or device, and so must keep clear of captures.
    pub synchronizes: bool,
    /// Whether it seldom does, and so keeps clear of captures where it can and is never refused.
    pub may_synchronize: bool,
    /// It destroys all that a primary context holds.
    pub resets: bool,
    /// The function that it calls first, and whose result it holds until it returns.
    pub guard: Option<String>,
    /// Whether it drains what the call leaves in a clear latch, whatever the call returns.
    pub watches_latch: bool,
    /// The code that it fails with if the call succeeds and the device is dead.
    pub probe: Option<String>,
    /// What the caller must guarantee. It is a safe `fn` if there is nothing.
    pub safety: Vec<String>,
}

/// What a function's result means.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Success or an error.
    Status,
    /// Success, "not yet" under this code's name, or an error.
    Pending(String),
    /// Success and these codes are the result; the others are errors.
    Answers(Vec<String>),
    /// A string that lives as long as the process.
    StaticStr,
    /// A count, or -1 with `errno` set, or a negated status code.
    Count,
    /// A plain value, or nothing.
    Value,
}

impl Outcome {
    /// Whether the C function returns its library's status.
    pub fn is_status(&self) -> bool {
        !matches!(self, Self::StaticStr | Self::Count | Self::Value)
    }
}

pub(super) fn function_names(api: &Api) -> impl Iterator<Item = &String> {
    api.functions.iter().map(|function| &function.name)
}

pub(super) fn plan_all(
    context: &Context<'_>,
    flags: &BTreeMap<String, Flags>,
    outdated: &mut Vec<Outdated>,
    found: &mut Diagnostics,
) -> Vec<Wrapper> {
    let table = context.table;
    for (name, (place, _)) in &table.functions {
        // A slip in a family's key misspells all of its members.
        if !found.blames(place) || table.family(place).count() == 1 {
            context.check_known((name, "a function"), function_names, place, found);
        }
    }
    for (name, (place, _)) in &table.unexported {
        if !found.blames(place) {
            context.check_known((name, "a function"), function_names, place, found);
        }
    }
    if let Some(latch) = &table.library.latch
        && !table.doubtful
    {
        found.check(table.library.place_of("latch"), check_latch(context, latch));
    }
    roles::check_sets(context, found);

    let mut wrappers: Vec<Wrapper> = Vec::new();
    let mut taken = BTreeSet::new();
    // A line that many functions share is reported for the first that it is wrong for.
    let mut blamed = BTreeMap::new();
    for function in &context.api.functions {
        let mut own = Diagnostics::default();
        let mut wrapper = plan_one(context, flags, function, &mut own);
        match own.mistakes() {
            [(place, cause), ..] if fits_newest_pin(context, flags, function) => {
                let name = &function.name;
                let cause = format!(
                    "the entry of `{name}` no longer fits, so its wrapper is the conservative one: {cause}"
                );
                outdated.push(Outdated {
                    place: place.clone(),
                    cause,
                });
                wrapper = conservative(context, function);
            }
            mistakes => {
                for (place, cause) in mistakes {
                    if *blamed.entry(place.clone()).or_insert(&function.name) == &function.name {
                        found.report(place, cause);
                    }
                }
            }
        }
        while !taken.insert(wrapper.name.clone()) {
            if let Some(place) = &wrapper.place {
                let cause = format!(
                    "another wrapper is called `{}`; set `rust_name`",
                    wrapper.name
                );
                found.report(place, cause);
            }
            wrapper.name.push('_');
        }
        wrappers.push(wrapper);
    }
    for wrapper in &wrappers {
        if let Some(place) = &wrapper.place {
            found.check(place, check_sized(context, wrapper, &wrappers, found));
        }
    }
    files::assign(context, &mut wrappers, found);
    wrappers
}

fn check_latch(context: &Context<'_>, latch: &Latch) -> Result<(), String> {
    let mut owner = context.clone();
    if let Some(name) = &latch.of {
        let plan = context.used.iter().find(|plan| plan.table.name == *name);
        let plan = plan.ok_or_else(|| unknown(name, "in `uses`", &context.table.library.uses))?;
        (owner.table, owner.api) = (&plan.table, plan.api());
    }
    let reads = |f: &&Function| f.signature.parameters.is_empty() && has_status(&owner, f);
    let readers = owner.api.functions.iter().filter(reads).map(|f| &f.name);
    let is_reader = |name: &&String| readers.clone().any(|reader| reader == *name);
    match [&latch.read]
        .into_iter()
        .chain(&latch.peek)
        .find(|name| !is_reader(name))
    {
        None => Ok(()),
        Some(name) => Err(unknown(name, "a function that can read a latch", readers)),
    }
}

fn plan_one(
    context: &Context<'_>,
    flags: &BTreeMap<String, Flags>,
    function: &Function,
    found: &mut Diagnostics,
) -> Wrapper {
    let mut wrapper = conservative(context, function);
    if let Some((place, entry)) = context.table.functions.get(&function.name) {
        let fitter = Fitter {
            context,
            flags,
            function,
        };
        annotate(&mut wrapper, &fitter, entry, place, found);
    }
    wrapper
}

/// Whether an entry is right for the newest pin, so that only the candidate toolkit is at odds with it.
fn fits_newest_pin(
    context: &Context<'_>,
    flags: &BTreeMap<String, Flags>,
    function: &Function,
) -> bool {
    let newest = context.history.pinned.last();
    let Some((api, function)) = newest.and_then(|api| Some((api, api.function(&function.name)?)))
    else {
        return false;
    };
    let mut found = Diagnostics::default();
    plan_one(
        &Context {
            api,
            ..context.clone()
        },
        flags,
        function,
        &mut found,
    );
    found.mistakes().is_empty()
}

fn has_status(context: &Context<'_>, function: &Function) -> bool {
    let (library, api) = (&context.table.library, context.api);
    let records = library.status_record.iter().map(|record| &record.ty);
    let is_returned = |name: &String| {
        api.resolve(&function.signature.returns) == api.resolve(&Type::Named(name.clone()))
    };
    !function.variable && records.chain([&library.status]).any(is_returned)
}

/// The wrapper that is right for any function: `unsafe`, with the C signature.
fn conservative(context: &Context<'_>, function: &Function) -> Wrapper {
    let library = &context.table.library;
    let bare = match function.variable {
        true => (function.name).strip_prefix(&(library.prefix.to_uppercase() + "_")),
        false => function.name.strip_prefix(&library.prefix),
    };
    let bare = bare.filter(|bare| bare.starts_with(char::is_alphabetic));
    let group = function.group.as_ref().zip(library.group_prefix.as_ref());
    let group = group.and_then(|(group, prefix)| group.strip_prefix(prefix));
    let group = group.map(|group| snake_case(group, &[]));
    // This goes by symbol, since CUDA 13 gave names such as `cuCtxCreate` to other entry points.
    let since = |has: fn(&Function) -> bool| {
        let is_it = |other: &Function| other.symbol == function.symbol && has(other);
        context.history.since(|api| api.functions.iter().any(is_it))
    };
    let mut wrapper = Wrapper {
        function: function.clone(),
        name: identifier::escape(&snake_case(bare.unwrap_or(&function.name), &library.words)),
        group: group
            .filter(|group| identifier::is_valid(group))
            .unwrap_or("functions".into()),
        since: since(|_| true),
        per_thread_since: since(|function| function.per_thread.is_some()),
        place: None,
        doc: None,
        arguments: arguments(context, function),
        versions: Vec::new(),
        padded: Vec::new(),
        filling: Filling::default(),
        outcome: if has_status(context, function) {
            Outcome::Status
        } else {
            Outcome::Value
        },
        never_drains: None,
        synchronizes: false,
        may_synchronize: false,
        resets: false,
        guard: None,
        watches_latch: false,
        probe: None,
        safety: vec![safety::UNREVIEWED.to_owned()],
    };
    success::plan(&mut wrapper, context, &FunctionEntry::default(), &[]);
    wrapper
}

/// Every parameter unchanged, in snake case and without a Hungarian prefix where that is unique.
fn arguments(context: &Context<'_>, function: &Function) -> Vec<Argument> {
    let words = &context.table.library.words;
    let mut taken = BTreeSet::from(["status".to_owned()]);
    let parameters = function.signature.parameters.iter();
    parameters
        .map(|parameter| {
            let full = snake_case(&parameter.name, words);
            let prefixes = ["p_", "pp_", "h_", "ph_"].into_iter().filter(|prefix| {
                // On anything but a handle or pointer, `h` may mean height or host.
                *prefix != "h_" || matches!(parameter.ty, Type::Named(_))
            });
            let short = prefixes.filter_map(|prefix| full.strip_prefix(prefix));
            let mut short = short.filter(|short| identifier::is_valid(short));
            let short = short.find(|short| !taken.contains(*short));
            let mut name = identifier::escape(short.unwrap_or(&full));
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            let ty = parameter.ty.clone();
            Argument {
                name,
                shape: context.shape(&ty),
                ty,
                passing: Passing::Unchanged,
            }
        })
        .collect()
}

fn annotate(
    wrapper: &mut Wrapper,
    fitter: &Fitter<'_>,
    entry: &FunctionEntry,
    place: &Place,
    found: &mut Diagnostics,
) {
    let (context, name) = (fitter.context, &fitter.function.name);
    wrapper.place = Some(place.clone());
    wrapper.doc.clone_from(&entry.doc);
    wrapper.never_drains.clone_from(&entry.never_drains);
    if let Some(name) = &entry.rust_name {
        wrapper.name.clone_from(name);
    }
    let doubtful = context.table.doubtful;
    if entry.never_drains.is_some() && context.table.library.latch.is_none() && !doubtful {
        found.report(
            place,
            "`drain` means nothing in a library without a `latch`",
        );
    }
    wrapper.synchronizes = entry.synchronizes;
    wrapper.may_synchronize = entry.may_synchronize;
    wrapper.resets = entry.resets;
    wrapper.guard.clone_from(&entry.guard);
    if entry.synchronizes && entry.may_synchronize {
        found.report(
            place,
            "`synchronizes` includes `may_synchronize`; keep one of them",
        );
    }
    for (key, is_set) in [
        ("synchronizes", entry.synchronizes),
        ("may_synchronize", entry.may_synchronize),
        ("resets", entry.resets),
        ("uses_device", entry.uses_device),
    ] {
        if is_set && !context.table.library.uses_device && !doubtful {
            found.report(
                place,
                format!("`{key}` means nothing in a library without `uses_device`"),
            );
        }
    }
    if !doubtful && let Some(outcome) = found.check(place, outcome(context, fitter.function, entry))
    {
        wrapper.outcome = outcome;
    }

    // Later checks would only repeat a mistake in the roles.
    let Some(roles) = roles::apply(&mut wrapper.arguments, fitter, entry, place, found) else {
        return;
    };
    if entry.never_drains.as_deref() == Some("") {
        found.report(place, "`drain = \"never\"` needs a `why`");
    }
    for (index, role) in roles.iter().enumerate() {
        match role {
            Some(Role::Versioned(_, version)) => wrapper.versions.push((index, version.clone())),
            Some(Role::Padded { count, less, .. }) => {
                let count = context.position(fitter.function, count);
                wrapper.padded.extend(count.map(|it| (index, it, *less)));
            }
            Some(Role::Fill(filling, _)) if *filling != Filling::Counts => {
                wrapper.filling = *filling
            }
            _ => {}
        }
    }
    if wrapper.filling == Filling::Exact {
        found.check(place, check_exact(wrapper));
    }
    success::plan(wrapper, context, entry, &roles);
    wrapper.safety = safety::terms(context, &wrapper.arguments, &roles);
    wrapper.safety.extend(entry.hazard.clone());
    match (entry.safe, wrapper.safety.first()) {
        (true, Some(term)) => found.report(place, format!("`{name}` cannot be `safe`: {term}")),
        (false, None) => found.report(
            place,
            format!("no argument makes `{name}` unsafe; add `safe = true`, or say why in `unsafe`"),
        ),
        _ => {}
    }
    let plain = matches!(wrapper.outcome, Outcome::Status | Outcome::Pending(_))
        || wrapper.function.signature.returns == Type::Void;
    if !plain
        && wrapper
            .arguments
            .iter()
            .any(|argument| argument.passing.is_output())
    {
        found.report(
            place,
            format!("`{name}` has a result of its own; use `out ref` for outputs"),
        );
    }
}

/// Checks that a wrapper with `fill exact` can call itself to ask for the total.
fn check_exact(wrapper: &Wrapper) -> Result<(), String> {
    let passings = wrapper.arguments.iter().map(|argument| &argument.passing);
    match Vec::from_iter(passings.filter(|passing| **passing != Passing::Unchanged))[..] {
        [Passing::Slice { nullable: false, .. }, Passing::Count(..)]
        | [Passing::Count(..), Passing::Slice { nullable: false, .. }]
            if wrapper.outcome == Outcome::Status => Ok(()),
        _ => Err("`fill exact` cannot be `nullable`, and needs a plain status and plain arguments beside it".to_owned()),
    }
}

fn outcome(
    context: &Context<'_>,
    function: &Function,
    entry: &FunctionEntry,
) -> Result<Outcome, String> {
    let codes = |api| status::codes(api, &context.table.library.status).map(|code| &code.name);
    // A code that only other releases have is left out.
    let bound = |name: &String| {
        let known = || context.history.all().flat_map(codes);
        if !known().any(|code| code == name) {
            return Err(unknown(name, "a failure code", known()));
        }
        Ok(codes(context.api).find(|code| *code == name).cloned())
    };
    let returns = &function.signature.returns;
    let returns_text = matches!(returns, Type::Pointer { to, .. } if to.is_scalar("c_char"));
    let options = (&entry.pending, &entry.answers, entry.returns);
    let library = &context.table.library;
    let can_count = context.api.resolve(returns).is_scalar("isize") && !library.status.is_empty();
    if entry.answers.is_some() && context.api.record(returns).is_some() {
        return Err("a status that is a struct cannot have `answers`".to_owned());
    }
    match (has_status(context, function), options) {
        (true, (None, None, None)) => Ok(Outcome::Status),
        (true, (Some(code), None, None)) => {
            Ok(bound(code)?.map_or(Outcome::Status, Outcome::Pending))
        }
        (true, (None, Some(answers), None)) => {
            let answers = answers.iter().filter_map(|code| bound(code).transpose());
            answers.collect::<Result<_, _>>().map(Outcome::Answers)
        }
        (false, (None, None, Some(Returns::StaticStr))) if returns_text => Ok(Outcome::StaticStr),
        (false, (None, None, Some(Returns::Count))) if can_count => Ok(Outcome::Count),
        (false, (None, None, None)) => Ok(Outcome::Value),
        _ => Err(format!(
            "`{}` takes one of `pending` and `answers` if that is a status, or `returns` if it is text or an `ssize_t`",
            returns.declare(&function.name)
        )),
    }
}

/// Checks that the function behind `out sized` takes the leading arguments and returns a length.
fn check_sized(
    context: &Context<'_>,
    wrapper: &Wrapper,
    all: &[Wrapper],
    found: &Diagnostics,
) -> Result<(), String> {
    let is_suspect = |wrapper: &Wrapper| match &wrapper.place {
        Some(place) => found.blames(place),
        // Its entry may be the one that is misspelled or malformed.
        None => !found.mistakes().is_empty(),
    };
    for (index, argument) in wrapper.arguments.iter().enumerate() {
        let Passing::OutSized { size, .. } = &argument.passing else {
            continue;
        };
        let sizer = all.iter().find(|other| other.function.name == *size);
        let sizer =
            sizer.ok_or_else(|| unknown(size, "a function", function_names(context.api)))?;
        let same = |(ours, theirs): (&Argument, &Argument)| {
            ours.ty == theirs.ty
                && [ours, theirs]
                    .iter()
                    .all(|a| a.passing == Passing::Unchanged)
        };
        let fits = index + 1 == wrapper.arguments.len()
            && index + 1 == sizer.arguments.len()
            && wrapper
                .arguments
                .iter()
                .zip(&sizer.arguments)
                .take(index)
                .all(same)
            && matches!(&sizer.arguments[index].passing, Passing::Out(to) if context.shape(to) == Shape::Integer)
            && [wrapper, sizer]
                .iter()
                .all(|w| w.outcome == Outcome::Status)
            && (sizer.safety.is_empty() || !wrapper.safety.is_empty());
        if !fits && !is_suspect(wrapper) && !is_suspect(sizer) {
            return Err(format!(
                "`out sized({size})` must be the last parameter, and `{size}` must take the same \
                 plain arguments before an integer `out`"
            ));
        }
    }
    Ok(())
}

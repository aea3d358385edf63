//! Applies the table to the model, and checks it. The emitters only write out what is decided here.

mod argument;
mod attributes;
mod files;
mod flags;
pub mod forms;
mod function;
mod handle_types;
mod handles;
mod loading;
mod methods;
mod records;
mod roles;
mod safety;
mod status;
mod success;
mod types;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{
    argument::{Argument, Element, Location, Passing, Shape},
    attributes::{Attribute, AttributeCall, Value},
    flags::Flags,
    function::{Outcome, Wrapper},
    handles::Handle,
    methods::{Effect, Method, Origin, Typed},
    status::Status,
    types::{Flattened, Types},
};
use crate::{
    diagnostics::{Diagnostics, Place, unknown},
    history::History,
    model::{Api, Function, Type},
    table::{RecordEntry, StatusRecord, Table},
};

/// Everything that is generated for one library.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its annotations.
    pub table: Table,
    /// Its APIs.
    pub history: History,
    /// What becomes of its types and constants.
    pub types: Types,
    /// Its `bitflags` types, by the name that the table gives them.
    pub flags: BTreeMap<String, Flags>,
    /// What the table adds to its structs, by tag.
    pub records: BTreeMap<String, RecordEntry>,
    /// Its status codes, without success.
    pub statuses: Vec<Status>,
    /// Its entry points, in the headers' order.
    pub wrappers: Vec<Wrapper>,
    /// The types that own its handles.
    pub handles: Vec<Handle>,
    /// The safe forms, which are methods of those types.
    pub forms: forms::Forms,
    /// The attributes that have a type.
    pub attributes: Vec<Attribute>,
    /// The typed forms of the calls that take them.
    pub attribute_calls: Vec<AttributeCall>,
    /// The typed handles, with their safe methods.
    pub typed: Vec<Typed>,
    /// The entries that were written for other headers than the bound ones.
    pub outdated: Vec<Outdated>,
}

/// An entry that needs another look, since the headers have changed under it.
#[derive(Clone, Debug)]
pub struct Outdated {
    /// Its line in the table.
    pub place: Place,
    /// What has changed, and what to do.
    pub cause: String,
}

impl Plan {
    /// The API that is bound, on x86-64 Linux.
    pub fn api(&self) -> &Api {
        self.history.api()
    }

    /// Whether its functions are exported by another library's file, and so are that library's.
    pub fn is_extension(&self) -> bool {
        self.table.library.extends.is_some()
    }

    /// Whether its latch is another library's, which it reaches only when linked statically.
    pub fn borrows_latch(&self) -> bool {
        let mut latch = self.table.library.latch.iter();
        !self.is_extension() && latch.any(|latch| latch.of.is_some())
    }

    /// Whether a typed handle or a typed attribute lets safe code call this entry point.
    pub fn has_safe_typed_form(&self, function: &str) -> bool {
        let methods = self.typed.iter().flat_map(|typed| &typed.methods);
        let calls = self.attribute_calls.iter().map(|call| &call.wrapper);
        let safe_calls = calls.filter(|wrapper| wrapper.safety.is_empty());
        let mut all = methods.map(|method| &method.wrapper).chain(safe_calls);
        all.any(|wrapper| wrapper.function.name == function)
    }

    /// The struct that `function` returns its status in, with that struct's two fields.
    pub fn status_record(&self, function: &Function) -> Option<(&StatusRecord, [&str; 2])> {
        let (api, record) = (self.api(), self.table.library.status_record.as_ref()?);
        let (ty, returns) = (Type::Named(record.ty.clone()), &function.signature.returns);
        match &api.record(returns)?.fields[..] {
            [own, driver] if api.resolve(returns) == api.resolve(&ty) => {
                Some((record, [&own.name, &driver.name]))
            }
            _ => None,
        }
    }

    /// The tag of its status enum.
    pub fn status_tag(&self) -> &str {
        let status = &self.table.library.status;
        self.api()
            .enumeration(status)
            .map_or(status, |(tag, _)| tag)
    }
}

/// What planning one library looks things up in.
#[derive(Clone)]
struct Context<'a> {
    table: &'a Table,
    history: &'a History,
    api: &'a Api,
    /// The plans of the libraries that it uses.
    used: Vec<&'a Plan>,
}

impl Context<'_> {
    /// The plan of a typed form. One that does not fit is a mistake for a pinned release, and for
    /// another toolkit is left out until it has been reviewed.
    fn fitted<T>(
        &self,
        (place, form): (&Place, Result<T, String>),
        outdated: &mut Vec<Outdated>,
        found: &mut Diagnostics,
    ) -> Option<T> {
        match form {
            Err(cause) if self.history.pinned.iter().all(|api| api != self.api) => {
                let place = place.clone();
                outdated.push(Outdated { place, cause });
                None
            }
            form => found.check(place, form),
        }
    }

    /// Reports `name` unless some release has it. `names` lists what one release has.
    fn check_known<'a, I: Iterator<Item = &'a String>>(
        &'a self,
        (name, what): (&str, &str),
        names: impl Fn(&'a Api) -> I,
        place: &Place,
        found: &mut Diagnostics,
    ) {
        let all = || self.history.all().flat_map(&names);
        if !all().any(|known| known == name) {
            found.report(place, unknown(name, what, all().collect::<BTreeSet<_>>()));
        }
    }
}

/// Plans every library, each after those that it uses. Extensions come last in the result.
pub fn all(mut waiting: Vec<(Table, History)>, found: &mut Diagnostics) -> Vec<Plan> {
    let names: Vec<_> = waiting
        .iter()
        .map(|(table, _)| table.name.clone())
        .collect();
    let mut plans: Vec<Plan> = Vec::new();
    while !waiting.is_empty() {
        let planned = |name: &String| plans.iter().any(|plan| plan.table.name == *name);
        let ready = |(table, _): &(Table, _)| table.library.uses.iter().all(planned);
        let (mut table, history) = waiting.remove(waiting.iter().position(ready).unwrap_or(0));
        for name in table.library.uses.iter().filter(|name| !planned(name)) {
            let cause = if names.contains(name) {
                format!("`{name}` and `{}` cannot use each other", table.name)
            } else {
                unknown(name, "a library", &names)
            };
            found.report(table.library.place_of("uses"), cause);
            table.doubtful = true;
        }
        let used = |plan: &&Plan| table.library.uses.contains(&plan.table.name);
        let inherited = plans.iter().filter(used).any(|plan| plan.table.doubtful);
        let ((), clean) = found.watch(|found| check_library(&table, &history, found));
        table.doubtful |= inherited || !clean;
        let plan = one(table, history, &plans, found);
        plans.push(plan);
    }
    plans.sort_by_key(Plan::is_extension);
    plans
}

/// Checks the names in `[library]` against the headers.
fn check_library(table: &Table, history: &History, found: &mut Diagnostics) {
    let (library, api) = (&table.library, history.api());
    let context = Context {
        table,
        history,
        api,
        used: Vec::new(),
    };
    for (key, names) in [
        ("handles", &library.handles),
        ("device_pointers", &library.device_pointers),
    ] {
        for name in names {
            context.check_known(
                (name, "a type"),
                |api| api.types.keys(),
                library.place_of(key),
                found,
            );
        }
    }
    if !library.status.is_empty() && api.enumeration(&library.status).is_none() {
        let cause = unknown(&library.status, "an enum", api.enum_names());
        found.report(library.place_of("status"), cause);
    } else if let Some(record) = &library.status_record {
        let checked = status::check_record(api, &library.status, record);
        found.check(library.place_of("status_record"), checked);
    }
    let mut functions = history.all().flat_map(|api| &api.functions);
    if let Some(name) = &library.per_thread
        && library.extends.is_none()
        && functions.all(|function| function.per_thread.is_none())
    {
        let cause = format!("defining `{name}` changes no function's symbol");
        found.report(library.place_of("per_thread"), cause);
    }
}

fn one(table: Table, history: History, others: &[Plan], found: &mut Diagnostics) -> Plan {
    let library = &table.library;
    let used = others
        .iter()
        .filter(|plan| library.uses.contains(&plan.table.name));
    let context = Context {
        table: &table,
        history: &history,
        api: history.api(),
        used: used.collect(),
    };
    let flags = flags::plan(&context, found);
    let mut outdated = Vec::new();
    let mut statuses = Vec::new();
    if library.extends.is_none() {
        loading::check(&context, found);
        statuses = status::plan(&context, &mut outdated, found);
    }
    handle_types::check(&context, found);
    let wrappers = function::plan_all(&context, &flags, &mut outdated, found);
    let handles = handles::plan(&context, &wrappers, found);
    let (attributes, attribute_calls) = attributes::plan(&context, &wrappers, &mut outdated, found);
    Plan {
        typed: methods::plan(&context, &wrappers, &attribute_calls, &mut outdated, found),
        attributes,
        attribute_calls,
        types: types::plan(&context),
        records: records::plan(&context, &flags, found),
        forms: forms::plan(&context, &wrappers, &handles, &mut outdated, found),
        handles,
        table,
        history,
        flags,
        statuses,
        wrappers,
        outdated,
    }
}

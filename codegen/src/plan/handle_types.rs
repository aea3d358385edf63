//! Finds the entry of `[type]` that a C type has, in its own library or in one that it uses.

use super::{Context, Shape};
use crate::{
    diagnostics::Diagnostics,
    model::{Api, Type},
    table::TypeEntry,
};

/// The struct that a handle points to. Handles that share it are one type under several names.
fn target<'a>(api: &'a Api, ty: &'a Type) -> Option<&'a Type> {
    match api.resolve(ty) {
        Type::Pointer { to, .. } => Some(api.resolve(to)).filter(|to| **to != Type::Void),
        _ => None,
    }
}

impl Context<'_> {
    /// What holds for `ty`, if it is a handle.
    pub(super) fn handle_type(&self, ty: &Type) -> Option<TypeEntry> {
        if self.shape(ty) != Shape::Handle {
            return None;
        }
        let used = self.used.iter().map(|plan| (&plan.table, plan.api()));
        for (table, api) in [(self.table, self.api)].into_iter().chain(used) {
            for (name, (_, entry)) in &table.types {
                let named = Type::Named(name.clone());
                let shares_target = |ours| target(api, &named) == Some(ours);
                if self.api.aliases(ty).any(|alias| *alias == named)
                    || target(self.api, ty).is_some_and(shares_target)
                {
                    return Some(entry.clone());
                }
            }
        }
        Some(TypeEntry::default())
    }

    /// What holds for the handle that a parameter of type `ty` is, or points to.
    pub(super) fn handle_in(&self, ty: &Type) -> Option<TypeEntry> {
        self.handle_type(ty).or_else(|| match self.api.resolve(ty) {
            Type::Pointer { to, .. } => self.handle_type(to),
            _ => None,
        })
    }
}

/// Reports the keys of `[type]` that name no handle type.
pub(super) fn check(context: &Context<'_>, found: &mut Diagnostics) {
    let table = context.table;
    for (name, (place, entry)) in &table.types {
        context.check_known((name, "a type"), |api| api.types.keys(), place, found);
        if table.doubtful || !context.api.types.contains_key(name) {
            continue;
        }
        if context.shape(&Type::Named(name.clone())) != Shape::Handle {
            let cause = "is no handle: it points to no opaque struct, and is not under `handles`";
            found.report(place, format!("`{name}` {cause}"));
        } else if entry.device.is_some() && !table.library.uses_device {
            let cause = "`device` means nothing in a library without `uses_device`";
            found.report(place, cause);
        }
    }
}

//! Decides what a wrapper checks although its call has succeeded.

use super::{Context, Wrapper};
use crate::table::{FunctionEntry, Role};

/// Applies the library's `probe` and `peek` to a call that works on a device.
pub(super) fn plan(
    wrapper: &mut Wrapper,
    context: &Context<'_>,
    entry: &FunctionEntry,
    roles: &[Option<&Role>],
) {
    let library = &context.table.library;
    // Both checks initialise CUDA, which a call that stays on the host must not.
    let mut handles = wrapper
        .arguments
        .iter()
        .filter_map(|it| context.handle_in(&it.ty));
    if !entry.uses_device && handles.all(|handle| handle.device.is_none()) {
        return;
    }
    let peeks = library.latch.iter().any(|latch| latch.peek.is_some());
    wrapper.watches_latch = peeks && wrapper.never_drains.is_none();
    // A handle that has been destroyed is gone, whatever has become of its device.
    let probes = wrapper.outcome.is_status() && !roles.contains(&Some(&Role::Destroyed));
    wrapper.probe = library.probe.clone().filter(|_| probes);
}

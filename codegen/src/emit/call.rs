//! The body of a checked wrapper: the call, and what is made of its result.

use super::{
    text,
    wrappers::{Parts, returned_str},
};
use crate::{
    plan::{Argument, Outcome, Passing, Plan, Wrapper},
    table::{Class, ErrorEntry, Filling},
};

/// The statements of a wrapper.
pub(super) fn body(parts: &Parts, plan: &Plan, wrapper: &Wrapper, module: &str) -> String {
    let name = &wrapper.function.name;
    let mut text = String::new();
    if let Some(guard) = &wrapper.guard {
        text += &format!("    let _guard = crate::guards::{guard}(&symbols::{name})?;\n");
    }
    if wrapper.synchronizes {
        text += "    let _gate = crate::capture_gate::begin_device_wait()?;\n";
    }
    if wrapper.resets {
        text += "    let _reset = crate::capture_gate::begin_reset();\n";
    }
    if wrapper.may_synchronize {
        text += "    let _gate = crate::capture_gate::begin_possible_device_wait()?;\n";
    }
    text += &parts.before;
    if !wrapper.outcome.is_status() {
        text += &format!("    failure::require(&symbols::{name})?;\n");
    }
    if wrapper.watches_latch {
        text += &format!("    let _watch = crate::success::watch_latch(&symbols::{name});\n");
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
        parts.passed.join(", ")
    );
    text += &if line.len() <= 101 {
        line
    } else {
        let call = text::list("        ", &call, &parts.passed, ")");
        format!("    let {binding} = unsafe {{\n{call}    }};\n")
    };

    let record = plan.status_record(&wrapper.function);
    if let Some((record, [own, driver])) = record {
        let code = &record.driver_code_with;
        text += &format!(
            "    let cause = (status.{own} == sys::{code}).then_some(status.{driver}.0);
    let status = status.{own};\n"
        );
    }

    let (outputs, none) = (parts.joined(|(_, value)| value), parts.outputs.is_empty());
    let early = |condition: String, result: &str| {
        format!("    if {condition} {{\n        return {result};\n    }}\n")
    };
    let mut failed = "status.0 != 0".to_owned();
    if let Some(slice) = filled_slice(wrapper).filter(|_| wrapper.filling != Filling::Uncounted) {
        for code in codes(plan, |entry| entry.gives_count) {
            failed += &format!(" && (status != sys::{code} || !{slice}.is_empty())");
        }
    }
    let success = match &wrapper.outcome {
        Outcome::StaticStr => return text + &returned_str("returned") + "    Ok(returned)\n",
        Outcome::Count => {
            return text
                + &format!("    crate::result_decoding::count(returned, &symbols::{name})\n");
        }
        Outcome::Value if none => return text + "    Ok(returned)\n",
        Outcome::Value => return format!("{text}{}    Ok({outputs})\n", parts.after),
        Outcome::Status => outputs,
        Outcome::Pending(code) => {
            let not_yet = if none { "Ok(false)" } else { "Ok(None)" };
            let mut condition = format!("status == sys::{code}");
            if codes(plan, |entry| entry.class == Class::Sticky).any(|fatal| fatal == code) {
                condition += &format!("\n        && failure::was_only_a_timeout(&symbols::{name})");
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
    let mut error = format!("failure::{path}(status.0, &symbols::{name})");
    if record.is_some() {
        error = format!("crate::result_decoding::caused({error}, cause)");
    }
    text += &early(failed, &format!("Err({error})"));
    if let Some(code) = &wrapper.probe {
        // The call did not fail, so only the watch can tell whose code is in the latch.
        let error = format!("Err(failure::undrained(sys::{code}.0, &symbols::{name}))");
        text += &early("crate::success::device_is_dead()".to_owned(), &error);
    }
    format!("{text}{}    Ok({success})\n", parts.after)
}

/// The names of the status codes whose entries are `wanted`.
pub(super) fn codes(plan: &Plan, wanted: fn(&ErrorEntry) -> bool) -> impl Iterator<Item = &String> {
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

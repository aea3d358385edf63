//! Says what was generated for one function or status code, and from which line of the table.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};

use crate::{
    diagnostics::{Place, unknown},
    emit,
    plan::{Plan, Status, Wrapper},
    report::{self, Review},
    table::Class,
};

/// Explains all that `query` names: a function by any of its names, or a code by name or number.
pub fn explain(root: &Path, plans: &[Plan], query: &str) -> Result<String> {
    let number = match query.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => query.parse().ok(),
    };
    let mut parts = Vec::new();
    let mut known = Vec::new();
    for plan in plans {
        for wrapper in &plan.wrappers {
            let names = names(plan, wrapper);
            if names.iter().any(|name| name == query) {
                parts.push(function(root, plan, wrapper)?);
            }
            known.extend(names);
        }
        let codes = plan
            .api()
            .variants()
            .filter(|(tag, _)| *tag == plan.status_tag());
        for (_, code) in codes {
            known.push(code.name.clone());
            if code.name == query || Some(code.value) == number {
                parts.push(
                    match plan.statuses.iter().find(|status| status.name == code.name) {
                        Some(found) => status(root, plan, found)?,
                        None => format!(
                            "{} = 0 ({}) is success.\n",
                            code.name, plan.table.library.title
                        ),
                    },
                );
            }
        }
    }
    match number {
        _ if !parts.is_empty() => Ok(parts.join("\n")),
        Some(number) => {
            bail!("no library has the code {number}, so an error with it has the class `Unknown`")
        }
        None => bail!(unknown(query, "a function or a status code", known)),
    }
}

fn names(plan: &Plan, wrapper: &Wrapper) -> Vec<String> {
    let function = &wrapper.function;
    let aliases = plan.api().function_aliases.iter();
    let aliases = aliases.filter(|(_, name)| **name == function.name);
    let path = format!("{}::{}", plan.table.name, wrapper.name);
    let names = [&function.name, &function.symbol, &wrapper.name, &path].into_iter();
    let names = names
        .chain(&function.per_thread)
        .chain(aliases.map(|(alias, _)| alias));
    names.cloned().collect()
}

fn row(label: &str, text: &str) -> String {
    format!(
        "  {label:<9}{}\n",
        text.trim_end().replace('\n', "\n           ")
    )
}

fn function(root: &Path, plan: &Plan, wrapper: &Wrapper) -> Result<String> {
    let function = &wrapper.function;
    let deprecated = if function.deprecated {
        ", deprecated"
    } else {
        ""
    };
    let mut text = format!(
        "{} ({}, in CUDA {} and later{deprecated})\n",
        function.name, plan.table.library.title, wrapper.since
    );
    text += &row("C", &function.declaration());
    let per_thread = function.per_thread.iter();
    let per_thread: String = per_thread
        .map(|symbol| format!(", or {symbol} under `per_thread`"))
        .collect();
    text += &row("Symbol", &format!("{}{per_thread}", function.symbol));
    text += &row(
        "Wrapper",
        &format!("cuda_safe::{}::{}", plan.table.name, wrapper.name),
    );
    text += &row("Rust", &emit::signature(plan, wrapper));
    if !wrapper.safety.is_empty() {
        text += &row("Safety", &wrapper.safety.join("\n"));
    }
    text += &row("Drain", &emit::drain_rule(plan, wrapper));
    Ok(text
        + &table_line(
            root,
            wrapper.place.as_ref(),
            report::of_function(plan, wrapper),
        )?)
}

fn status(root: &Path, plan: &Plan, status: &Status) -> Result<String> {
    let library = &plan.table.library;
    let (place, entry) = status
        .entry
        .as_ref()
        .map(|(place, entry)| (place, entry))
        .unzip();
    let class = entry.map_or(Class::Unknown, |entry| entry.class);
    let meaning = match class {
        Class::Recoverable => "the call failed and the context is fine",
        Class::Sticky => "the device is lost to the process",
        Class::Unavailable => "there is no usable library, driver or device",
        Class::ShuttingDown => "the process is exiting",
        Class::AskDriver => "the failure path asks the driver whether the context is alive",
        Class::NotReady => "an answer, and no failure",
        Class::Unknown if entry.is_some() => "nothing can tell what it means for the device",
        Class::Unknown => "the table does not have it yet",
    };
    let drains = |class| {
        library
            .latch
            .iter()
            .any(|latch| latch.drains.contains(&class))
    };
    let drain = match class {
        _ if library.latch.is_none() => "The library has no latch.",
        Class::AskDriver | Class::Unknown if plan.borrows_latch() => {
            "It drains the latch if the library is linked statically."
        }
        _ if plan.borrows_latch() => "It never drains the latch.",
        Class::AskDriver if drains(Class::Sticky) != drains(Class::Recoverable) => {
            "That depends on the driver's answer."
        }
        Class::AskDriver if drains(Class::Sticky) => "It drains the latch once.",
        _ if drains(class) => "It drains the latch once.",
        _ => "It never drains the latch.",
    };
    let fatal = if status.reads_as_fatal {
        "reads"
    } else {
        "does not read"
    };
    let mut text = format!("{} = {} ({})\n", status.name, status.value, library.title);
    text += &row("Class", &format!("{}: {meaning}", class.keyword()));
    text += &row("Drain", drain);
    text += &row(
        "Text",
        &format!("fingerprint {}; {fatal} as fatal", status.fingerprint),
    );
    Ok(text + &table_line(root, place, report::of_status(plan, status))?)
}

fn table_line(root: &Path, place: Option<&Place>, review: Option<Review>) -> Result<String> {
    let text = match (place, review) {
        (Some(place), _) => {
            let text = fs::read_to_string(root.join(&place.file));
            let text = text.with_context(|| format!("cannot read {}", place.file))?;
            format!(
                "{place}\n{}",
                text.lines().nth(place.line - 1).unwrap_or_default().trim()
            )
        }
        (None, Some(Review::New { file, line, .. })) => {
            format!("no line yet; a draft for {file}:\n{line}")
        }
        (None, _) => "its line no longer fits; `cargo xtask regen` says why".to_owned(),
    };
    Ok(row("Table", &text))
}

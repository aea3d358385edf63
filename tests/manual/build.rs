//! Turns each page of the manual into a Rust file that has every block on the line where the page
//! has it, so that an error at `errors.md.rs:70` is one at `errors.md:70`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use toml::Table;

fn main() -> Result<()> {
    let output = PathBuf::from(env::var("OUT_DIR")?);
    // A block may include the kernels of the examples.
    for file in files("../../cuda-safe/examples")? {
        fs::write(output.join(name(&file)), fs::read(&file)?)?;
    }
    let given: Table = read(Path::new("given.toml"))?.parse()?;

    let mut pages = files("../../docs")?;
    pages.retain(|page| name(page).ends_with(".md"));
    pages.extend(["../../README.md", "../../CONTRIBUTING.md"].map(PathBuf::from));
    let mut modules = String::new();
    for (index, page) in pages.iter().enumerate() {
        let name = name(page);
        let code = translate(&read(page)?, &parameters(&given, &name)?).context(name.clone())?;
        let file = output.join(name + ".rs");
        fs::write(&file, code)?;
        modules += &format!("#[path = {file:?}] mod page_{index};\n");
    }
    Ok(fs::write(output.join("pages.rs"), modules)?)
}

fn name(file: &Path) -> String {
    file.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn read(file: &Path) -> Result<String> {
    println!("cargo::rerun-if-changed={}", file.display());
    let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn files(folder: &str) -> Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={folder}");
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let paths: Vec<PathBuf> = paths.collect::<Result<_>>()?;
    Ok(paths.into_iter().filter(|path| path.is_file()).collect())
}

/// The variables that the blocks of a page may use, as the parameters of a function.
fn parameters(given: &Table, page: &str) -> Result<String> {
    let mut variables = Table::new();
    for section in ["all", page].iter().filter_map(|name| given.get(*name)) {
        variables.extend(section.as_table().context("a page needs a table")?.clone());
    }
    let parameter = |(name, ty): (&String, &toml::Value)| {
        let ty = ty
            .as_str()
            .with_context(|| format!("the type of `{name}` must be a string"))?;
        Ok(format!("mut {name}: {ty}, "))
    };
    variables.iter().map(parameter).collect()
}

fn translate(page: &str, parameters: &str) -> Result<String> {
    let mut code = String::new();
    let mut events = Parser::new(page).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let Event::Start(Tag::CodeBlock(kind)) = event else {
            continue;
        };
        let line = page[..range.start].matches('\n').count() + 1;
        let language = match &kind {
            CodeBlockKind::Fenced(info) => info.split([',', ' ']).next().unwrap_or_default(),
            CodeBlockKind::Indented => "",
        };
        match &*language.to_lowercase() {
            "rust" | "rs" => {}
            "" => bail!("the block at line {line} must name its language"),
            _ => continue,
        }
        let mut block = String::new();
        while let Some((Event::Text(text), _)) = events.next() {
            // The compiler would leave a test out unread.
            block += &text.replace("#[test]", "");
        }

        code += &"\n".repeat(line - 1 - code.matches('\n').count());
        code += &match block.contains("fn main(") {
            true => format!("mod line_{line} {{\n{block}}}"),
            false => format!(
                "mod line_{line} {{ use crate::scope::*; async fn block({parameters}) -> Outcome {{ {{\n\
                 {block}}}; Ok(()) }} }}"
            ),
        };
    }
    Ok(code)
}

//! Finds the installation to link against, and each library's files in it.

use std::{env, fs::File, io, path::Path};

use crate::{
    archive,
    places::{LAYOUTS, Layout, NUMBERS, Place, Platform},
    setting::{Mode, Request},
    variable,
};

/// The machine that the program is built for.
pub struct Target {
    pub is_windows: bool,
    /// Its `e_machine` in ELF files.
    machine: u16,
    platform: &'static Platform,
}

impl Target {
    pub fn from_cargo() -> Result<Self, String> {
        let setting = |name| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
        let (is_windows, machine) = match (&*setting("OS"), &*setting("ARCH")) {
            ("linux", "x86_64") => (false, 62),
            ("linux", "aarch64") => (false, 183),
            ("windows", "x86_64") if setting("ENV") == "msvc" => (true, 0),
            _ => {
                return Err("NVIDIA has no libraries to link for this target: \
                    unset CUDA_SYS_LINK to load them at run time"
                    .to_owned());
            }
        };
        if !is_windows && setting("FEATURE").contains("crt-static") {
            return Err(
                "CUDA cannot be linked with a fully static libc: the driver is a shared \
                library, and loading it would crash the program\n\
                Build for a -gnu target without `-C target-feature=+crt-static`."
                    .to_owned(),
            );
        }
        Ok(Self {
            is_windows,
            machine,
            platform: Platform::of(is_windows, machine == 183),
        })
    }
}

/// A library's files.
pub struct Located {
    pub request: Request,
    pub folder: String,
    /// The library's own file, then those that it needs.
    pub files: Vec<String>,
    /// The entry points that the linker can bind. `None` if they are looked up at run time.
    pub symbols: Option<Vec<String>>,
}

/// The root of an installation.
struct Root {
    path: String,
    layout: Layout,
}

/// The first library picks the installation, and the rest come from the same one or not at all.
///
/// Any dependency may turn a library's feature on, and wheels ship most libraries without an
/// archive. So one that the setting does not name is left to the loader when its files are absent.
pub fn all(wanted: &[Request], target: &Target) -> Result<Vec<Located>, String> {
    let mut tried = String::new();
    let mut roots = roots(target, &mut tried)?;
    let mut located = Vec::new();
    for &request in wanted {
        let mut found = None;
        for (index, root) in roots.iter().enumerate() {
            if let Some(library) = in_root(request, root, target, &mut tried) {
                found = Some((index, library));
                break;
            }
        }
        let (name, file) = (request.library.name, &file_names(request, target)[0]);
        match found {
            Some((index, library)) => {
                roots = vec![roots.swap_remove(index)];
                located.push(library);
            }
            None if request.is_named || located.is_empty() => {
                return Err(format!(
                    "CUDA_SYS_LINK needs CUDA 13's {file}, and there is no usable one. Tried:\n\
                     {tried}Set CUDA_HOME to a CUDA 13 toolkit that has it, or add `,{name}=load` \
                     to CUDA_SYS_LINK."
                ));
            }
            None => println!(
                "cargo::warning={name} will be loaded at run time: {} has no usable {file}",
                roots[0].path
            ),
        }
        tried.clear();
    }
    Ok(located)
}

/// The installations that exist, best first. A toolkit that the environment names is the only one.
fn roots(target: &Target, tried: &mut String) -> Result<Vec<Root>, String> {
    let mut roots = Vec::new();
    for place in LAYOUTS
        .iter()
        .flat_map(|&layout| target.platform.places(layout))
    {
        let Place { path, layout, .. } = place;
        let base = match place.variable {
            "" => String::new(),
            name => match variable(name)? {
                Some(base) if Path::new(&base).is_absolute() => base,
                Some(base) => return Err(format!("{name} must be an absolute path, not {base}")),
                None => {
                    let line = format!("  {name}: not set\n");
                    if !tried.contains(&line) {
                        *tried += &line;
                    }
                    continue;
                }
            },
        };
        let before = roots.len();
        for number in if path.contains('#') { NUMBERS } else { 0..1 }.rev() {
            let path = format!("{base}{}", path.replace('#', &number.to_string()));
            if Path::new(&path).is_dir() {
                roots.push(Root { path, layout });
            }
        }
        if roots.len() == before {
            *tried += &format!("  {base}{}: no such folder\n", path.replace('#', "*"));
        }
        if layout == Layout::Toolkit && path.is_empty() {
            *tried += &format!("  only {base}, because {} is set\n", place.variable);
            break;
        }
    }
    Ok(roots)
}

fn file_names(request: Request, target: &Target) -> Vec<String> {
    let library = request.library;
    let mut names = Vec::new();
    match (request.mode, target.is_windows) {
        (Mode::Shared, false) => names.push(library.soname.to_owned()),
        (Mode::Shared, true) => names.push(format!("{}.lib", library.import)),
        (Mode::Static, is_windows) => {
            let (prefix, extension) = if is_windows {
                ("", "lib")
            } else {
                ("lib", "a")
            };
            for archive in library.archives {
                names.push(format!("{prefix}{archive}.{extension}"));
            }
        }
    }
    names
}

fn in_root(request: Request, root: &Root, target: &Target, tried: &mut String) -> Option<Located> {
    let package = match root.layout {
        Layout::Wheel => format!("{}/{}", root.path, request.library.wheel_folder),
        _ => root.path.clone(),
    };
    for folder in target.platform.folders(root.layout) {
        let (folder, files) = (format!("{package}{folder}"), file_names(request, target));
        match examine(request, &folder, &files, target) {
            Ok(symbols) => {
                return Some(Located {
                    request,
                    folder,
                    files,
                    symbols,
                });
            }
            Err(error) => *tried += &format!("  {folder}/{}: {error}\n", files[0]),
        }
    }
    None
}

/// Judges a library's files, and returns the entry points that the linker can bind.
fn examine(
    request: Request,
    folder: &str,
    files: &[String],
    target: &Target,
) -> io::Result<Option<Vec<String>>> {
    let (library, folder) = (request.library, Path::new(folder));
    let refuse = |reason: String| Err(io::Error::other(reason));
    if !folder.join(&files[0]).is_file() {
        return refuse("no such file".to_owned());
    }
    let file = File::open(folder.join(&files[0]))?;
    // Windows links through an archive in either mode.
    let index = match request.mode == Mode::Static || target.is_windows {
        true => Some(archive::index(&file, library.prefix)?),
        false => None,
    };
    let object = index.as_ref().map_or(0, |index| index.first_object);
    if !target.is_windows && archive::machine(&file, object)? != target.machine {
        return refuse("it is built for another processor".to_owned());
    }
    for needed in &files[1..] {
        if !folder.join(needed).is_file() {
            return refuse(format!("it needs {needed} beside it"));
        }
    }
    let Some(index) = index else {
        return Ok(None);
    };
    let version = library.version_function;
    for symbol in [version, library.marker.unwrap_or(version)] {
        if !index.symbols.iter().any(|name| name == symbol) {
            return refuse(format!("it lacks {symbol}, so it is not CUDA 13's"));
        }
    }
    Ok(Some(index.symbols))
}

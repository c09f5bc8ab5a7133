//! Which files a build makes again. Only those go unrecorded, and stay behind in an isolated copy.

use std::fs::File;
use std::path::Path;

use super::name::Name;
use super::tree::Stamp;

/// Marks a folder whose content its tool can check and make again, such as cargo's `target`.
pub const CACHE_TAG: &str = "CACHEDIR.TAG";
pub const PYTHON_ENVIRONMENT: &str = "pyvenv.cfg";

/// No person gives a folder of their own one of these names.
const FOLDERS: &[&str] = &[
    ".angular",
    ".dart_tool",
    ".gradle",
    ".hypothesis",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nuxt",
    ".nyc_output",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".stack-work",
    ".svelte-kit",
    ".tox",
    ".turbo",
    ".venv",
    ".vite",
    ".zig-cache",
    "__pycache__",
    "bower_components",
    "node_modules",
];
/// These are caches only where the project ignores them.
const IGNORED_FOLDERS: &[&str] = &[
    ".build",
    ".cache",
    "DerivedData",
    "Pods",
    "_build",
    "deps",
    "dist-newstyle",
    "vendor",
    "venv",
];
/// And so is a folder that holds one of these.
const IGNORED_MARKS: &[&str] =
    &[PYTHON_ENVIRONMENT, "CMakeCache.txt", "conda-meta", "maven-status", "meson-private"];
const FILE_ENDINGS: &[&str] =
    &[".DS_Store", ".eslintcache", ".pyc", ".pyo", ".swo", ".swp", ".tsbuildinfo"];

#[derive(PartialEq)]
pub enum Likeness {
    Cache,
    CacheIfIgnored,
    Other,
}

/// What `path` looks like, which is in the folder `above`. `added` is the setting `undo.caches`.
pub fn likeness(above: &File, path: &Name, is_folder: bool, added: &[String]) -> Likeness {
    let name = path.file_name();
    if path.is_git() {
        return Likeness::Other;
    }
    if added.iter().any(|given| is_named(path, given)) {
        return Likeness::Cache;
    }
    if !is_folder {
        let is_cache = FILE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        return if is_cache { Likeness::Cache } else { Likeness::Other };
    }
    let holds = |mark: &str| Stamp::at(above, &path.split().1.path().join(mark)).is_ok();
    if is_cache_name(name)
        || holds(CACHE_TAG)
        || (name.contains("env") && holds(PYTHON_ENVIRONMENT))
    {
        Likeness::Cache
    } else if IGNORED_FOLDERS.contains(&name) || IGNORED_MARKS.iter().any(|mark| holds(mark)) {
        Likeness::CacheIfIgnored
    } else {
        Likeness::Other
    }
}

pub fn is_cache_name(folder: &str) -> bool {
    FOLDERS.contains(&folder)
}

/// A setting gives a name, which counts at any depth, or a path from the project's root.
pub fn is_named(path: &Name, given: &str) -> bool {
    path.path() == Path::new(given) || path.file_name() == given.trim_end_matches('/')
}

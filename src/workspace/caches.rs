//! Which files a build makes again. Only those go unrecorded, and stay behind in an isolated copy.

use std::path::Path;

use super::name::ProjectPath;
use reyn_host::config::folder::Folder;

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
/// These are caches where the project ignores them, and one of those files lies beside them.
const INSTALLED: &[(&str, &[&str])] = &[
    (".build", &["Package.swift"]),
    (".cache", &["."]),
    ("DerivedData", &["."]),
    ("Pods", &["Podfile"]),
    ("_build", &["dune-project", "mix.exs", "rebar.config"]),
    ("deps", &["mix.exs", "rebar.config"]),
    ("dist-newstyle", &["."]),
    ("vendor", &["Cargo.toml", "Gemfile", "composer.json", "go.mod"]),
];
/// So is an ignored folder that holds one of these, and no source.
const BUILD_MARKS: &[&str] = &["CMakeCache.txt", "conda-meta", "maven-status", "meson-private"];
const SOURCE_ENDINGS: &[&str] =
    &[".c", ".cc", ".cpp", ".ipynb", ".py", "CMakeLists.txt", "meson.build"];
/// A folder with anything else in it is more than an environment.
const IN_PYTHON_ENVIRONMENT: &[&str] = &[
    ".gitignore",
    ".lock",
    CACHE_TAG,
    PYTHON_ENVIRONMENT,
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "man",
    "share",
];
const FILE_ENDINGS: &[&str] = &[".DS_Store", ".eslintcache", ".pyc", ".pyo", ".tsbuildinfo"];

#[derive(PartialEq)]
pub enum Likeness {
    /// The settings say so.
    Declared,
    Cache,
    CacheIfIgnored,
    Other,
}

/// What `path` looks like, which is in the folder `above`. `added` is the setting `undo.caches`.
pub fn likeness(above: &Folder, path: &ProjectPath, is_folder: bool, added: &[String]) -> Likeness {
    let name = path.file_name();
    if path.is_git() {
        return Likeness::Other;
    }
    if added.iter().any(|given| is_named(path, given)) {
        return Likeness::Declared;
    }
    if !is_folder {
        let is_cache = FILE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        return if is_cache { Likeness::Cache } else { Likeness::Other };
    }
    if is_cache_name(name) {
        return Likeness::Cache;
    }
    let own = path.split().1;
    let holds = |mark: &str| above.identity_of(&own.path().join(mark)).is_some();
    let holds_any = |is_one: &dyn Fn(&str) -> bool| {
        let names = above.list(own.path()).unwrap_or_default();
        names.iter().any(|(name, _)| is_one(&name.to_string_lossy()))
    };
    if holds(PYTHON_ENVIRONMENT) {
        let has_more = holds_any(&|name| !IN_PYTHON_ENVIRONMENT.contains(&name));
        return if has_more { Likeness::Other } else { Likeness::Cache };
    }
    if holds(CACHE_TAG) {
        return Likeness::Cache;
    }
    let is_beside = |file: &&str| above.identity_of(file.as_ref()).is_some();
    let is_installed =
        INSTALLED.iter().any(|(folder, files)| *folder == name && files.iter().any(is_beside));
    let is_built = BUILD_MARKS.iter().any(|mark| holds(mark))
        && !holds_any(&|name| SOURCE_ENDINGS.iter().any(|ending| name.ends_with(ending)));
    if is_installed || is_built { Likeness::CacheIfIgnored } else { Likeness::Other }
}

pub fn is_cache_name(folder: &str) -> bool {
    FOLDERS.contains(&folder)
}

/// A setting gives a name, which counts at any depth, or a path from the project's root.
pub fn is_named(path: &ProjectPath, given: &str) -> bool {
    path.path() == Path::new(given) || path.file_name() == given.trim_end_matches('/')
}

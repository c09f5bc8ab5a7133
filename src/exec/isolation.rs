//! A copy of the project in which one step or item works, and how that work sees its paths.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Bubblewrap;
use super::places::GitFolders;
use reyn_host::config::Project;

/// In a copy's git folder: the user's, whose objects it reads and never writes.
pub const BORROWED: &str = "borrowed";
/// Where tools keep their own scratch files in `node_modules`.
pub const SCRATCH_IN_DEPENDENCIES: [&str; 5] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest"];
/// Each would lead git back to the user's repository.
const GIT_VARIABLES: [&str; 5] =
    ["GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"];

#[derive(Debug)]
pub struct Isolation {
    pub project: Project,
    pub copy: Project,
    /// The files and folders that stay the project's own, read-only, from its root.
    pub shared: Vec<PathBuf>,
    /// Those of them that are installed dependencies. What a command writes there lasts until it ends.
    pub dependencies: Vec<PathBuf>,
    /// The git folders of repositories inside the project.
    pub repositories: Vec<PathBuf>,
    pub git: Option<OwnGit>,
    /// It shows commands the copy at the project's path.
    pub bubblewrap: Option<Bubblewrap>,
    /// Without that, this folder has Python import the copy's files in place of the project's.
    pub python_hook: PathBuf,
}

#[derive(Debug)]
pub struct OwnGit {
    pub folder: PathBuf,
    /// The user's.
    pub original: GitFolders,
}

impl Isolation {
    /// Where the work finds what it calls `seen`.
    pub fn physical(&self, seen: &Path) -> PathBuf {
        match seen.strip_prefix(self.project.root()) {
            Ok(inside) if !self.is_shared(inside) => {
                self.copy.root().iter().chain(inside).collect()
            }
            _ => seen.to_owned(),
        }
    }

    /// What the work calls a path in its copy.
    pub fn seen(&self, physical: &Path) -> PathBuf {
        match physical.strip_prefix(self.copy.root()) {
            Ok(inside) => self.project.root().iter().chain(inside).collect(),
            Err(_) => physical.to_owned(),
        }
    }

    pub fn is_shared(&self, inside: &Path) -> bool {
        inside.starts_with(".reyn") || self.shared.iter().any(|folder| inside.starts_with(folder))
    }

    /// Without mounts, a path that would reach the project itself, and not the copy: in `line`, or in
    /// a script that it names.
    pub fn way_out(&self, line: &str) -> Option<String> {
        const LONGEST_SCRIPT: u64 = 1 << 20;
        if self.bubblewrap.is_some() {
            return None;
        }
        let mut texts = vec![line.to_owned()];
        for word in line.split(|c: char| c.is_whitespace() || "\"';|&()".contains(c)) {
            let name = Path::new(if word == "make" { "Makefile" } else { word });
            let inside = name.strip_prefix(".").unwrap_or(name);
            let file = self.copy.root().join(inside);
            let is_script = |found: Metadata| {
                let is_run = word == "make"
                    || found.mode() & 0o100 != 0
                    || name.extension() == Some("sh".as_ref());
                found.is_file() && found.len() < LONGEST_SCRIPT && is_run
            };
            let is_shared = self.is_shared(inside) || name.starts_with(self.project.root());
            if !is_shared && file.metadata().is_ok_and(is_script) {
                texts.extend(fs::read_to_string(file));
            }
        }
        texts.iter().find_map(|text| self.paths_of_project_in(text).into_iter().next())
    }

    pub(super) fn paths_of_project_in(&self, line: &str) -> Vec<String> {
        let root = self.project.root();
        let root = &*root.to_string_lossy();
        let mut paths = Vec::new();
        let ends_path = |c: char| c.is_whitespace() || "\"'`;:|&<>),]}".contains(c);
        for (at, _) in line.match_indices(root) {
            let is_whole =
                !line[..at].ends_with(|c: char| c.is_alphanumeric() || "._-".contains(c));
            let rest = line[at + root.len()..].split(ends_path).next().unwrap_or_default();
            let path = PathBuf::from(format!("{root}{rest}"));
            if is_whole && !path.starts_with(self.copy.root()) && self.physical(&path) != path {
                paths.push(path.display().to_string());
            }
        }
        paths
    }

    /// A command's variables, such that none leads it out of the copy.
    pub(super) fn environment<'a>(
        &self,
        given: impl Iterator<Item = (&'a OsStr, &'a OsStr)>,
    ) -> BTreeMap<OsString, OsString> {
        let mut variables: BTreeMap<_, _> =
            given.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        variables.retain(|name, _| !GIT_VARIABLES.iter().any(|git| name == git));
        if self.bubblewrap.is_some() {
            return variables;
        }
        let copy = self.copy.root();
        for (name, value) in &mut variables {
            let in_copy =
                |path: PathBuf| if path.starts_with(&copy) { path } else { self.physical(&path) };
            if name != "HOME"
                && name != "TMPDIR"
                && let Ok(moved) = env::join_paths(env::split_paths(value).map(in_copy))
            {
                *value = moved;
            }
        }
        let mut python_path = OsString::from(&self.python_hook);
        if let Some(others) = variables.get(OsStr::new("PYTHONPATH")).filter(|it| !it.is_empty()) {
            python_path.push(":");
            python_path.push(others);
        }
        variables.insert("PYTHONPATH".into(), python_path);
        variables.insert("REYN_PROJECT".into(), self.project.root().into());
        variables.insert("REYN_COPY".into(), copy.into());
        variables
    }

    /// Where bubblewrap puts the copy's git folder.
    pub fn git_place(&self, git: &OwnGit) -> PathBuf {
        let root = self.project.root();
        if git.original.entry.starts_with(&root) {
            root.join(".git")
        } else {
            git.original.own.clone()
        }
    }
}

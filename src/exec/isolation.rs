//! A copy of the project in which one step or item works, and how that work sees its paths.

use std::path::{Path, PathBuf};

use super::Bubblewrap;
use super::places::Git;
use crate::config::Project;

/// In a copy's git folder: the user's objects, which it reads and never writes.
pub const BORROWED: &str = "borrowed";

#[derive(Debug)]
pub struct Isolation {
    pub project: Project,
    pub copy: Project,
    /// The folders that stay the project's own, read-only, from its root.
    pub shared: Vec<PathBuf>,
    pub git: Option<OwnGit>,
    /// It shows commands the copy at the project's path.
    pub bubblewrap: Option<Bubblewrap>,
}

#[derive(Debug)]
pub struct OwnGit {
    pub folder: PathBuf,
    /// The user's.
    pub original: Git,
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

    /// Where bubblewrap puts the copy's git folder.
    pub(super) fn git_place(&self, git: &OwnGit) -> PathBuf {
        let root = self.project.root();
        if git.original.entry.starts_with(&root) {
            root.join(".git")
        } else {
            git.original.own.clone()
        }
    }
}

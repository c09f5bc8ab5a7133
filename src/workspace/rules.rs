//! Which files are ignored, by git's rules, in a repository or not.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use ignore::gitignore::{self, Gitignore, GitignoreBuilder};

use super::name::Name;
use super::tree::{self, Stamp};
use crate::config::Project;
use crate::exec::places::Git;
use crate::protocol::text;

pub const FILE_NAME: &str = ".gitignore";
const LARGEST: usize = 1 << 20;

/// Keeps what it has compiled, which costs more than the rest of a scan.
#[derive(Default)]
pub struct Rules {
    /// Those of the project's own folders.
    inner: HashMap<Name, (Stamp, Option<Gitignore>)>,
    /// Those from outside, strongest first. Absent before the first scan.
    outer: Option<Vec<Outer>>,
}

struct Outer {
    file: PathBuf,
    stamp: Option<Stamp>,
    /// The project, from the folder that these rules start at.
    project: PathBuf,
    rules: Option<Gitignore>,
}

impl Rules {
    /// Gives whether those from outside may have changed since the last scan.
    pub fn refresh(&mut self, project: &Project, home: &Path) -> bool {
        let root = project.folder().as_file();
        let is_current = |outer: &Outer| Stamp::at(root, &outer.file).ok() == outer.stamp;
        if self.outer.as_ref().is_some_and(|outer| outer.iter().all(is_current)) {
            return false;
        }
        let load = |(file, project): (PathBuf, PathBuf)| Outer {
            stamp: Stamp::at(root, &file).ok(),
            rules: file.canonicalize().ok().and_then(|real| compile(root, &real)),
            file,
            project,
        };
        let mut outer: Vec<_> = outer_files(&project.root(), home).into_iter().map(load).collect();
        // A repository that ignores the whole project is not the project's.
        let hides = |Outer { project, rules, .. }: &Outer| {
            let verdict =
                |rules: &Gitignore| rules.matched_path_or_any_parents(project, true).is_ignore();
            !project.as_os_str().is_empty() && rules.as_ref().is_some_and(verdict)
        };
        if outer.iter().any(hides) {
            outer.iter_mut().for_each(|outer| outer.rules = None);
        }
        self.outer = Some(outer);
        true
    }

    /// Those of `folder` and of the folders above it, innermost first.
    pub fn within(&mut self, root: &File, folder: &Name) -> Vec<Name> {
        let mut folders: Vec<_> = [folder.clone()].into_iter().chain(folder.folders()).collect();
        folders.extend((!folder.is_root()).then(Name::default));
        folders.retain(|folder| {
            let file = folder.path().join(FILE_NAME);
            let Ok(stamp) = Stamp::at(root, &file) else { return false };
            if self.inner.get(folder).is_none_or(|(known, _)| *known != stamp) {
                self.inner.insert(folder.clone(), (stamp, compile(root, &file)));
            }
            true
        });
        folders
    }

    /// It may have changed within one tick of the clock, and so have kept its stamp.
    pub fn distrust(&mut self, folder: &Name) {
        self.inner.remove(folder);
    }

    /// `within` is what [`Self::within`] gave for the folder of `path`.
    pub fn ignore(&self, within: &[Name], path: &Name, is_folder: bool) -> bool {
        let inner = within.iter().filter_map(|folder| {
            let from_there = path.path().strip_prefix(folder.path()).ok()?;
            Some(self.inner.get(folder)?.1.as_ref()?.matched(from_there, is_folder))
        });
        let outer = self.outer.iter().flatten().filter_map(|outer| {
            Some(outer.rules.as_ref()?.matched(outer.project.join(path.path()), is_folder))
        });
        inner.chain(outer).find(|verdict| !verdict.is_none()).is_some_and(|it| it.is_ignore())
    }
}

/// Each file, and the project's path from where that file's rules start.
fn outer_files(root: &Path, home: &Path) -> Vec<(PathBuf, PathBuf)> {
    let Some(Git { entry, common, .. }) = Git::find(root, home) else { return Vec::new() };
    let top = entry.parent().unwrap_or(root);
    let from = |start: &Path| root.strip_prefix(start).unwrap_or(root).to_owned();
    let above = root.ancestors().skip(1).take_while(|above| above.starts_with(top));
    let general = [Some(common.join("info/exclude")), gitignore::gitconfig_excludes_path()];
    let general = general.into_iter().flatten().map(|file| (file, from(top)));
    above.map(|above| (above.join(FILE_NAME), from(above))).chain(general).collect()
}

fn compile(root: &File, file: &Path) -> Option<Gitignore> {
    let lines = text::read_limited(tree::open(root, file).ok()?, LARGEST).ok()?;
    let mut rules = GitignoreBuilder::new(".");
    // As in git, a line that is not valid matches nothing.
    lines.lines().for_each(|line| drop(rules.add_line(None, line)));
    rules.build().ok()
}

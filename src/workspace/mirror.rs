//! Makes a copy the same as the project, by writing only what differs between their indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::caches::{self, CACHE_TAG, PYTHON_ENVIRONMENT};
use super::copy::{CopyLayout, ProjectCopy};
use super::index::{FolderIndex, IndexEntry};
use super::limits::TrackingLimits;
use super::name::ProjectPath;
use super::pack::Pack;
use super::rules::ScanRules;
use super::sharing::Sharing;
use super::tree::Stamp;
use super::unkept;
use super::version::StoredVersion;
use reyn_exec::Bubblewrap;
use reyn_host::config::{Project, cannot, remove};

pub struct Mirror<'a> {
    pub project: &'a Project,
    pub rules: &'a mut ScanRules,
    pub wanted: &'a FolderIndex,
    pub copy: &'a ProjectCopy,
    pub pack: &'a mut Pack,
    pub terms: &'a CopySettings,
    /// The same work goes on, so the caches that it has made stay.
    pub goes_on: bool,
}

/// A folder to make the same.
struct Todo {
    folder: ProjectPath,
    /// The copy's index still tells what it holds.
    was_there: bool,
}

#[derive(Default)]
struct Progress {
    todo: Vec<Todo>,
    /// The new files, each with the time of its original.
    written: Vec<(i64, PathBuf)>,
    /// What is too large to keep. Where that is ignored, it is also too large to copy for each item.
    unkept: BTreeSet<ProjectPath>,
    layout: CopyLayout,
}

impl Mirror<'_> {
    /// It leaves the git folders to the caller.
    pub fn make(mut self) -> io::Result<CopyLayout> {
        let mut progress = Progress {
            todo: vec![Todo { folder: ProjectPath::default(), was_there: true }],
            unkept: unkept::covering(&self.wanted.unkept).unwrap_or_default(),
            layout: CopyLayout {
                is_mounted: self.terms.bubblewrap.is_some(),
                ..CopyLayout::default()
            },
            ..Progress::default()
        };
        let root = self.copy.tree.project.root();
        let none = BTreeMap::new();
        while let Some(Todo { folder, was_there }) = progress.todo.pop() {
            let wanted = self.wanted.folders.get(&folder).map_or(&none, |it| &it.entries);
            let mut present = &none;
            if was_there && let Some(listing) = self.copy.index.folders.get(&folder) {
                present = &listing.entries;
            }
            for (name, entry) in present.iter().filter(|(name, _)| !wanted.contains_key(name)) {
                self.drop_leftover(&root.join(folder.join(name).path()), *entry)?;
            }
            for (name, &entry) in wanted {
                let had = present.get(name).copied();
                if !self.is_same(entry, had) && self.copy.tree.counts(&folder, name) {
                    let path = folder.join(name);
                    let made =
                        self.make_one(&path, &root.join(path.path()), entry, had, &mut progress);
                    made.map_err(cannot("copy", path.path()))?;
                }
            }
        }
        order_times(progress.written)?;
        Ok(progress.layout)
    }

    /// Without mounts a link may have to lead elsewhere than its original does.
    fn is_same(&self, entry: IndexEntry, had: Option<IndexEntry>) -> bool {
        let (IndexEntry::File(_, Some(is)), Some(IndexEntry::File(_, Some(was)))) = (entry, had)
        else {
            return false;
        };
        is == was && (self.terms.bubblewrap.is_some() || !is.mode.is_link())
    }

    fn make_one(
        &mut self,
        path: &ProjectPath,
        target: &Path,
        entry: IndexEntry,
        had: Option<IndexEntry>,
        progress: &mut Progress,
    ) -> io::Result<()> {
        if path.is_git() {
            return self.make_git(path, target, entry, &mut progress.layout);
        }
        if self.is_shared(path, entry, &progress.unkept) {
            progress.layout.shared.push(path.clone());
            if matches!(entry, IndexEntry::Cache { .. }) {
                progress.layout.dependencies.push(path.clone());
            }
            let (project, copy) = (&self.project.root(), &self.copy.tree.project.root());
            let sharing = Sharing { project, copy, is_mounted: progress.layout.is_mounted };
            return sharing.share(path.path(), entry.is_folder());
        }
        match entry {
            IndexEntry::Folder => {
                let listed = self.copy.index.folders.get(path);
                let is_writable = |it: Stamp| it.mode.permissions() & 0o700 == 0o700;
                let was_there = had == Some(IndexEntry::Folder)
                    && listed.is_some_and(|it| it.head.stamp.is_some_and(is_writable));
                progress.todo.push(Todo { folder: path.clone(), was_there });
                if was_there {
                    Ok(())
                } else {
                    remove(target).and_then(|()| fs::create_dir(target))
                }
            }
            IndexEntry::File(stamp, Some(version)) => {
                if version.mode.is_file() {
                    progress.written.push((stamp.modified, target.to_owned()));
                }
                self.write(target, version)
            }
            IndexEntry::File(_, None) => self.copy_over(path, target),
            IndexEntry::Cache { .. } | IndexEntry::Crowded => {
                had.map_or(Ok(()), |had| self.drop_leftover(target, had))
            }
        }
    }

    /// `path` is the `.git` of a repository inside the project.
    fn make_git(
        &mut self,
        path: &ProjectPath,
        target: &Path,
        entry: IndexEntry,
        layout: &mut CopyLayout,
    ) -> io::Result<()> {
        let IndexEntry::File(_, Some(version)) = entry else {
            if self.original(path).join("HEAD").is_file() {
                layout.repositories.push(path.clone());
            }
            return if self.goes_on && target.is_dir() { Ok(()) } else { remove(target) };
        };
        // That of a submodule leads to the copy's own git folder. Any other would lead out of the copy.
        let content = self.pack.get(version.hash)?;
        let named = String::from_utf8_lossy(&content);
        let way = named.trim_start_matches("gitdir:").trim();
        let is_own = way.trim_start_matches("../").starts_with(".git/modules/")
            || (layout.is_mounted && way.contains("/modules/"));
        if is_own { self.write(target, version) } else { remove(target) }
    }

    /// A cache that its tool checks by itself saves the next item a whole build.
    fn drop_leftover(&self, target: &Path, entry: IndexEntry) -> io::Result<()> {
        let is_cache = matches!(entry, IndexEntry::Cache { .. });
        let is_checked = || !target.is_symlink() && target.join(CACHE_TAG).is_file();
        if is_cache && (self.goes_on || is_checked()) { Ok(()) } else { remove(target) }
    }

    fn is_shared(
        &mut self,
        path: &ProjectPath,
        entry: IndexEntry,
        unkept: &BTreeSet<ProjectPath>,
    ) -> bool {
        let is_named =
            entry.is_folder() && self.terms.share.iter().any(|given| caches::is_named(path, given));
        match entry {
            IndexEntry::Crowded => true,
            IndexEntry::Cache { .. } => {
                is_named || self.original(path).join(PYTHON_ENVIRONMENT).is_file()
            }
            _ => {
                // A link would let a command write to the original, so only a mount spares a copy.
                (is_named || (self.terms.bubblewrap.is_some() && unkept.contains(path)))
                    && self.rules.is_ignored(
                        self.project.folder().as_file(),
                        path,
                        entry.is_folder(),
                    )
            }
        }
    }

    fn original(&self, path: &ProjectPath) -> PathBuf {
        self.project.root().join(path.path())
    }

    /// It gets the time of now, so that no build tool takes it for the file that was there.
    fn write(&mut self, target: &Path, version: StoredVersion) -> io::Result<()> {
        let content = self.pack.get(version.hash)?;
        remove(target)?;
        if version.mode.is_link() {
            let named = Path::new(OsStr::from_bytes(&content));
            return match named.strip_prefix(self.project.root()) {
                // It would lead a check to the original.
                Ok(inside) if self.terms.bubblewrap.is_none() => {
                    symlink(self.copy.tree.project.root().join(inside), target)
                }
                _ => symlink(named, target),
            };
        }
        let mut file = File::create_new(target)?;
        file.write_all(&content)?;
        file.set_permissions(Permissions::from_mode(version.mode.permissions()))
    }

    /// For a file of which no version is kept. One that cannot be read, or is a pipe, is left out.
    fn copy_over(&self, path: &ProjectPath, target: &Path) -> io::Result<()> {
        let stamp = |of: &Project| Stamp::at(of.folder().as_file(), path.path()).ok();
        let (wanted, original) = (stamp(self.project), self.original(path));
        if wanted.zip(stamp(&self.copy.tree.project)).is_some_and(|(is, was)| !is.differs_from(was))
        {
            return Ok(());
        }
        remove(target)?;
        if let Ok(link) = fs::read_link(&original) {
            return symlink(link, target);
        }
        if !wanted.is_some_and(|it| it.mode.is_file()) {
            return Ok(());
        }
        let Ok(source) = File::open(&original) else { return Ok(()) };
        // It shares the original's blocks, where the file system can.
        fs::copy(&original, target)?;
        File::open(target)?.set_modified(source.metadata()?.modified()?)
    }
}

/// Gives new files the order of their originals' times, from which `make` tells what is out of date.
fn order_times(mut files: Vec<(i64, PathBuf)>) -> io::Result<()> {
    let Some((_, first)) = files.first().filter(|_| files.len() > 1) else { return Ok(()) };
    let mut time = first.metadata()?.modified()?;
    files.sort_unstable();
    for alike in files.chunk_by(|a, b| a.0 == b.0) {
        alike.iter().try_for_each(|(_, path)| File::open(path)?.set_modified(time))?;
        time += Duration::from_nanos(1);
    }
    Ok(())
}

/// The settings of the work that a copy is for.
#[derive(Clone)]
pub struct CopySettings {
    pub limits: TrackingLimits,
    /// `isolate.share`
    pub share: Vec<String>,
    pub bubblewrap: Option<Bubblewrap>,
    /// `$GIT_DIR`, which names the repository of a project that has no `.git`.
    pub git_dir: Option<PathBuf>,
}

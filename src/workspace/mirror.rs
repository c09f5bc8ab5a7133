//! Makes a copy the same as the project, by writing only what differs between their indexes.

use super::scan::Limits;
use crate::exec::Bubblewrap;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::copy::Copy;
use super::index::{Entry, Index};
use super::name::Name;
use super::pack::Pack;
use super::tree::Stamp;
use super::version::Version;
use crate::config::{Project, cannot, remove};

/// Marks a folder whose content its tool can check and make again, such as cargo's `target`.
const CACHE_TAG: &str = "CACHEDIR.TAG";

pub struct Mirror<'a> {
    pub project: &'a Project,
    pub wanted: &'a Index,
    pub copy: &'a Copy,
    pub pack: &'a mut Pack,
    pub terms: &'a Terms,
    /// The same work goes on, so the ignored files that it has made stay.
    pub goes_on: bool,
}

type Entries = BTreeMap<Name, Entry>;

impl Mirror<'_> {
    /// Gives the folders that are shared, and not copied.
    pub fn make(mut self) -> io::Result<Vec<Name>> {
        let (root, none, mut shared) = (self.copy.folder.root(), Entries::new(), Vec::new());
        let (mut todo, mut written) = (vec![(Name::default(), true)], Vec::new());
        while let Some((folder, was_there)) = todo.pop() {
            let wanted = self.wanted.folders.get(&folder).map_or(&none, |it| &it.entries);
            let present = self.copy.index.folders.get(&folder).filter(|_| was_there);
            let present = present.map_or(&none, |it| &it.entries);
            for (name, entry) in present.iter().filter(|(name, _)| !wanted.contains_key(name)) {
                self.drop_leftover(&root.join(folder.join(name).path()), *entry)?;
            }
            for (name, &entry) in wanted {
                let had = present.get(name).copied();
                if matches!((entry, had), (Entry::File(_, is @ Some(_)), Some(Entry::File(_, was))) if is == was)
                {
                    continue;
                }
                let path = folder.join(name);
                let target = root.join(path.path());
                let made = match entry {
                    _ if self.is_shared(&path, entry) => {
                        shared.push(path.clone());
                        self.share(&path, &target)
                    }
                    Entry::Folder => {
                        let listed = self.copy.index.folders.get(&path);
                        let is_writable = |it: Stamp| it.mode.permissions() & 0o700 == 0o700;
                        let stays = had == Some(Entry::Folder)
                            && listed.is_some_and(|it| it.head.stamp.is_some_and(is_writable));
                        todo.push((path.clone(), stays));
                        if stays {
                            Ok(())
                        } else {
                            remove(&target).and_then(|()| fs::create_dir(&target))
                        }
                    }
                    Entry::File(stamp, Some(version)) => {
                        written.extend(
                            version.mode.is_file().then(|| (stamp.modified, target.clone())),
                        );
                        self.write(&target, version)
                    }
                    Entry::File(_, None) => self.copy_over(&path, &target, u64::MAX),
                    Entry::Ignored { is_folder: false } if self.goes_on && had == Some(entry) => {
                        Ok(())
                    }
                    Entry::Ignored { is_folder: false } => {
                        self.copy_over(&path, &target, self.terms.limits.file_bytes)
                    }
                    Entry::Ignored { is_folder: true } => {
                        had.map_or(Ok(()), |had| self.drop_leftover(&target, had))
                    }
                };
                made.map_err(cannot("copy", path.path()))?;
            }
        }
        order_times(written)?;
        Ok(shared)
    }

    fn drop_leftover(&self, target: &Path, entry: Entry) -> io::Result<()> {
        let is_ignored = matches!(entry, Entry::Ignored { .. });
        let is_cache = || !target.is_symlink() && target.join(CACHE_TAG).is_file();
        if is_ignored && (self.goes_on || is_cache()) { Ok(()) } else { remove(target) }
    }

    /// A folder may be ignored from outside, or ignore all that it holds.
    fn is_shared(&self, path: &Name, entry: Entry) -> bool {
        let is_ignored = |entry: &Entry| matches!(entry, Entry::Ignored { .. });
        let ignores_itself = || {
            let inside = self.wanted.folders.get(path).map(|it| &it.entries);
            inside.is_some_and(|it| !it.is_empty() && it.values().all(is_ignored))
        };
        let is_named = |given: &String| {
            path.path() == Path::new(given) || path.path().file_name() == Some(given.as_ref())
        };
        entry.is_folder()
            && (is_ignored(&entry) || ignores_itself())
            && (self.terms.share.iter().any(is_named)
                || self.original(path).join("pyvenv.cfg").is_file())
    }

    fn original(&self, path: &Name) -> PathBuf {
        self.project.root().join(path.path())
    }

    /// An empty folder for bubblewrap to mount it on, or else a link.
    fn share(&self, path: &Name, target: &Path) -> io::Result<()> {
        remove(target)?;
        match self.terms.bubblewrap {
            Some(_) => fs::create_dir(target),
            None => symlink(self.original(path), target),
        }
    }

    /// It gets the time of now, so that no build tool takes it for the file that was there.
    fn write(&mut self, target: &Path, version: Version) -> io::Result<()> {
        let content = self.pack.get(version.hash)?;
        remove(target)?;
        if version.mode.is_link() {
            return symlink(OsStr::from_bytes(&content), target);
        }
        let mut file = File::create_new(target)?;
        file.write_all(&content)?;
        file.set_permissions(Permissions::from_mode(version.mode.permissions()))
    }

    /// For a file of which no version is kept. One that cannot be read, or is a pipe, is left out.
    fn copy_over(&self, path: &Name, target: &Path, most: u64) -> io::Result<()> {
        let stamp = |of: &Project| Stamp::at(of.folder().as_file(), path.path()).ok();
        let (wanted, original) = (stamp(self.project), self.original(path));
        if wanted.zip(stamp(&self.copy.folder)).is_some_and(|(is, was)| !is.differs_from(was)) {
            return Ok(());
        }
        remove(target)?;
        if let Ok(link) = fs::read_link(&original) {
            return symlink(link, target);
        }
        let fits = wanted.is_some_and(|it| it.mode.is_file() && it.size <= most);
        let Some(Ok(mut source)) = fits.then(|| File::open(&original)) else { return Ok(()) };
        let (found, mut file) = (source.metadata()?, File::create_new(target)?);
        io::copy(&mut source, &mut file)?;
        file.set_permissions(found.permissions())?;
        file.set_modified(found.modified()?)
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
pub struct Terms {
    pub limits: Limits,
    /// `isolate.share`
    pub share: Vec<String>,
    pub bubblewrap: Option<Bubblewrap>,
}

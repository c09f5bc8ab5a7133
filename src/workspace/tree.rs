//! Reads the project's own files. No link is followed, in any part of a path.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use super::name::{OUTER_GIT, ProjectPath};
use super::version::{FileMode, StoredVersion};
use reyn_exec::places::GitFolders;
use reyn_host::config::folder::Folder;
use reyn_host::config::{Project, cannot};

/// Of a file that is read because a tool or an undo names it.
const LARGEST: u64 = 1 << 30;
pub const SECOND: i64 = 1_000_000_000;

/// What `stat` says of a file. While that stays the same, so does the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub mode: FileMode,
    /// Its `ctime`, which no program can set back. Times are nanoseconds by the disk's own clock.
    pub changed: i64,
    pub modified: i64,
}

impl Stamp {
    pub fn at(folder: &File, path: &Path) -> io::Result<Self> {
        Ok(Self::with_links(folder, path)?.0)
    }

    /// Also gives whether it has other hard links.
    #[allow(clippy::unnecessary_cast, clippy::cast_lossless, reason = "the types differ by system")]
    pub fn with_links(folder: &File, path: &Path) -> io::Result<(Self, bool)> {
        let found = fs::statat(folder, path, AtFlags::SYMLINK_NOFOLLOW)?;
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(SECOND).saturating_add(nanos);
        let stamp = Self {
            inode: found.st_ino as u64,
            size: found.st_size as u64,
            mode: FileMode(found.st_mode as u32),
            changed: time(found.st_ctime as i64, found.st_ctime_nsec as i64),
            modified: time(found.st_mtime as i64, found.st_mtime_nsec as i64),
        };
        Ok((stamp, found.st_nlink > 1 && stamp.mode.is_file()))
    }

    /// In what it holds, as far as a copy's stamp can tell.
    pub fn differs_from(self, other: Self) -> bool {
        (self.size, self.mode, self.modified) != (other.size, other.mode, other.modified)
    }

    /// A file that changed in the clock's present tick can change again and keep its stamp. So it
    /// gets one that matches nothing.
    pub fn trusted_at(self, now: i64) -> Self {
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { 0 };
        if self.changed < now - tick { self } else { Self { changed: 0, ..self } }
    }
}

/// The time of the disk that holds `file`, which can differ from this machine's.
pub fn clock(file: &File) -> io::Result<i64> {
    file.set_modified(SystemTime::now())?;
    let touched = file.metadata()?;
    Ok(touched.ctime() * SECOND + touched.ctime_nsec())
}

/// Opens a file for reading, and never waits for a pipe or a device.
pub fn open(folder: &File, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(fs::openat(folder, path, flags, fs::Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// A file's content, or a link's target.
pub fn content(folder: &File, name: &Path, stamp: Stamp, most: u64) -> io::Result<Vec<u8>> {
    if stamp.mode.is_link() {
        return Ok(fs::readlinkat(folder, name, Vec::new())?.into_bytes());
    }
    if !stamp.mode.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::with_capacity(stamp.size.min(most) as usize + 1);
    if stamp.size <= most {
        open(folder, name)?.take(most.saturating_add(1)).read_to_end(&mut bytes)?;
    }
    let fits = stamp.size.max(bytes.len() as u64) <= most;
    if fits { Ok(bytes) } else { Err(io::ErrorKind::FileTooLarge.into()) }
}

/// `None` if no real folder is there.
pub fn enter(root: &Folder, path: &Path) -> io::Result<Option<Folder>> {
    match root.enter(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::Other) => {
            Ok(None)
        }
        entered => entered.map(Some),
    }
}

/// The files of a project, or of a copy of one.
#[derive(Clone)]
pub struct FileTree {
    pub project: Project,
    /// Commands can write there, so it counts as the folder [`OUTER_GIT`].
    outer_git: Option<Arc<Folder>>,
    /// Its own git folder is then none of its files.
    pub is_copy: bool,
}

impl FileTree {
    pub fn of(project: &Project, home: &Path) -> Self {
        let root = project.root();
        let outside = GitFolders::find(&root, home).filter(|git| !git.common.starts_with(&root));
        let outer_git = outside.and_then(|git| Folder::open(&git.common).ok()).map(Arc::new);
        Self { project: project.clone(), outer_git, is_copy: false }
    }

    pub fn of_copy(copy: &Project) -> Self {
        Self { project: copy.clone(), outer_git: None, is_copy: true }
    }

    pub fn root(&self) -> &File {
        self.project.folder().as_file()
    }

    /// The open folder that `path` starts from, and the way from there.
    pub fn route<'a>(&self, path: &'a ProjectPath) -> (&Folder, &'a Path) {
        match (&self.outer_git, path.path().strip_prefix(OUTER_GIT)) {
            (Some(git), Ok(inside)) => (git, inside),
            _ => (self.project.folder(), path.path()),
        }
    }

    pub fn absolute(&self, path: &ProjectPath) -> io::Result<PathBuf> {
        let (start, way) = self.route(path);
        Ok(start.path()?.iter().chain(way).collect())
    }

    /// `None` if no real folder is there.
    pub fn enter(&self, folder: &ProjectPath) -> io::Result<Option<Folder>> {
        let (start, way) = self.route(folder);
        enter(start, way)
    }

    /// The names in `opened`, which is `folder`, each with whether it is a folder itself.
    pub fn list(
        &self,
        opened: &Folder,
        folder: &ProjectPath,
    ) -> io::Result<BTreeMap<ProjectPath, bool>> {
        let mut names = BTreeMap::new();
        for (name, is_folder) in opened.list(".".as_ref())? {
            if let Some(name) = ProjectPath::new(name).filter(|name| self.counts(folder, name)) {
                names.insert(name, is_folder);
            }
        }
        if folder.is_root() && self.outer_git.is_some() {
            names.insert(folder.child(OUTER_GIT), true);
        }
        Ok(names)
    }

    pub fn counts(&self, folder: &ProjectPath, name: &ProjectPath) -> bool {
        !(self.is_copy && folder.is_root() && name.is_git())
    }

    /// What is at `path` now, and its content.
    pub fn read(&self, path: &ProjectPath) -> io::Result<Option<(StoredVersion, Vec<u8>)>> {
        let read = || {
            let (above, name) = path.split();
            if self.outer_git.is_some() && path.path() == OUTER_GIT {
                return Ok(Some((StoredVersion::NEW_FOLDER, Vec::new())));
            }
            match self.enter(&above)? {
                Some(above) => read_in(above.as_file(), name.path()),
                None => Ok(None),
            }
        };
        read().map_err(cannot("read", path.path()))
    }

    pub fn version(&self, path: &ProjectPath) -> io::Result<Option<StoredVersion>> {
        Ok(self.read(path)?.map(|(version, _)| version))
    }

    pub fn stamp(&self, path: &ProjectPath) -> Option<Stamp> {
        let (start, way) = self.route(path);
        Stamp::at(start.as_file(), way).ok()
    }
}

pub fn read_in(folder: &File, name: &Path) -> io::Result<Option<(StoredVersion, Vec<u8>)>> {
    let read = || {
        let stamp = Stamp::at(folder, name)?;
        if stamp.mode.is_folder() {
            return Ok((StoredVersion::folder(stamp.mode), Vec::new()));
        }
        let bytes = content(folder, name, stamp, LARGEST)?;
        io::Result::Ok((StoredVersion::of(stamp.mode, &bytes), bytes))
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

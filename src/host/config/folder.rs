//! An open folder. Paths start at it, so it can be renamed at any moment, and is never made again.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

/// Tells a file or folder from its copies: its device and inode.
pub type FileIdentity = (u64, u64);

pub fn identity(found: &Metadata) -> FileIdentity {
    (found.dev(), found.ino())
}

/// What changes files follows no link: a cloned project could aim one at any file of the user's.
/// What it creates is private.
#[derive(Debug)]
pub struct Folder(File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub fn as_file(&self) -> &File {
        &self.0
    }

    #[cfg(target_os = "linux")]
    pub fn path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.0)))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn path(&self) -> io::Result<PathBuf> {
        Ok(OsStr::from_bytes(fs::getpath(&self.0)?.as_bytes()).into())
    }

    pub fn read(&self, path: &Path) -> io::Result<File> {
        plain(self.open_at(path, OFlags::RDONLY | OFlags::NONBLOCK)?)
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub fn identity_of(&self, path: &Path) -> Option<FileIdentity> {
        let found = fs::statat(&self.0, path, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some((found.st_dev as u64, found.st_ino as u64))
    }

    /// The names in the folder at `path`, each with whether it is a folder itself.
    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, bool)>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open_at(path, OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => self.kind_of(&path.join(name)).unwrap_or(FileType::Unknown),
                kind => kind,
            };
            if name != "." && name != ".." {
                names.push((name.to_owned(), kind.is_dir()));
            }
        }
        Ok(names)
    }

    pub fn enter(&self, path: &Path) -> io::Result<Self> {
        self.walk(path, |_, _| Err(Errno::NOENT.into()))
    }

    /// Enters `path`, creating what is missing. `grown` is told each folder that gains a name, which
    /// is not durable until that folder is synced.
    pub fn create(
        &self,
        path: &Path,
        mut grown: impl FnMut(&Self, &Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        self.walk(path, |parent, missing| {
            match fs::mkdirat(&parent.0, name_of(missing)?, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => grown(parent, missing.parent().unwrap_or(missing)),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn walk(
        &self,
        path: &Path,
        mut on_missing: impl FnMut(&Self, &Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (mut folder, mut walked) = (None, PathBuf::new());
        for name in path {
            walked.push(name);
            let parent = folder.as_ref().unwrap_or(self);
            let open = || parent.open_at(name.as_ref(), OFlags::DIRECTORY | OFlags::NOFOLLOW);
            folder = Some(Self(match open() {
                Err(Errno::NOENT) => on_missing(parent, &walked).and_then(|()| Ok(open()?))?,
                Err(Errno::LOOP | Errno::NOTDIR) => {
                    let message = format!("{} is a link or a file, not a folder", walked.display());
                    return Err(io::Error::other(message));
                }
                opened => opened?,
            }));
        }
        folder.map_or_else(|| self.read(".".as_ref()).map(Self), Ok)
    }

    /// Opens a file of this folder for reading and appending, with `flags` besides.
    pub fn file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        plain(self.open_at(name.as_ref(), flags)?)
    }

    /// Puts what `fill` writes in the place of `name`, atomically and durably, and gives the new
    /// file. A crash can leave `temporary` behind.
    pub fn replace(
        &self,
        name: &OsStr,
        temporary: &OsStr,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut file = self.file(temporary, OFlags::CREATE | OFlags::TRUNC)?;
        let replaced = fill(&mut file)
            .and_then(|()| file.sync_all())
            .and_then(|()| Ok(fs::renameat(&self.0, temporary, &self.0, name)?));
        if replaced.is_err() {
            let _ = self.remove(temporary);
        }
        replaced.and_then(|()| self.sync()).map(|()| file)
    }

    /// Removes a file, or a folder with all that is in it. It may be gone already.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        let remove = || {
            if !self.kind_of(name.as_ref())?.is_dir() {
                return Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?);
            }
            let inner = self.enter(name.as_ref())?;
            inner.list(".".as_ref())?.iter().try_for_each(|(name, _)| inner.remove(name))?;
            io::Result::Ok(fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
        };
        remove().or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    fn kind_of(&self, path: &Path) -> Result<FileType, Errno> {
        Ok(FileType::from_raw_mode(fs::statat(&self.0, path, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
    }

    fn open_at(&self, path: &Path, flags: OFlags) -> Result<File, Errno> {
        fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR).map(File::from)
    }
}

/// Opens a file for reading. A FIFO would make that wait for ever, and a device may never end.
pub fn open_plain(path: &Path) -> io::Result<File> {
    plain(
        fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into(),
    )
}

pub fn read_plain(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_plain(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

fn plain(file: File) -> io::Result<File> {
    let kind = file.metadata()?.file_type();
    let refusal = || io::Error::other("it is a pipe or a device, and not a regular file");
    (kind.is_file() || kind.is_dir()).then_some(file).ok_or_else(refusal)
}

/// The folder of `path`, and its name there.
pub fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    Ok((path.parent().unwrap_or(path), name_of(path)?))
}

fn name_of(path: &Path) -> io::Result<&OsStr> {
    path.file_name().ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

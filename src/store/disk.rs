//! The few ways in which the store changes files. Tests put a failing disk in their place.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use rustix::fs::OFlags;

pub trait Disk {
    /// Creates the file if need be. The bytes can be lost until [`Self::sync`].
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self, path: &Path) -> io::Result<()>;
    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()>;
    /// Atomic, and durable on return.
    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    fn remove_dir(&mut self, path: &Path) -> io::Result<()>;
}

/// Follows no link below `root`: a cloned project could point one at any file of the user's.
pub struct RealDisk {
    root: PathBuf,
    open: HashMap<PathBuf, File>,
}

impl RealDisk {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), open: HashMap::new() }
    }

    /// Opens `path` for appending, and makes its name durable if it is new.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let dir = self.parent_dir(path)?;
        let is_new = !path.exists();
        let no_links = OFlags::NOFOLLOW.bits() as i32;
        let mut options = File::options();
        let file =
            options.append(true).create(true).mode(0o600).custom_flags(no_links).open(path)?;
        if is_new {
            File::open(dir)?.sync_all()?;
        }
        Ok(file)
    }

    fn file(&mut self, path: &Path) -> io::Result<&File> {
        if !self.open.contains_key(path) {
            self.open.insert(path.to_owned(), self.open(path)?);
        }
        Ok(&self.open[path])
    }

    /// Creates the folders on the way to `path`.
    fn parent_dir<'a>(&self, path: &'a Path) -> io::Result<&'a Path> {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        if dir == self.root {
            return Ok(dir);
        }
        let parent = self.parent_dir(dir)?;
        match fs::symlink_metadata(dir) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                let message = format!("{} is a link or a file, not a folder", dir.display());
                return Err(io::Error::other(message));
            }
            Err(_) => {
                DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
                File::open(parent)?.sync_all()?;
            }
        }
        Ok(dir)
    }
}

impl Disk for RealDisk {
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.file(path)?.write_all(bytes)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        self.file(path)?.sync_data()
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        self.file(path)?.set_len(length)
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.parent_dir(path)?;
        self.open.remove(path);
        let mut file = AtomicWriteFile::options().mode(0o600).open(path)?;
        file.write_all(bytes)?;
        file.commit()
    }

    fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path).is_err() {
            return Ok(());
        }
        self.parent_dir(path)?;
        fs::remove_dir_all(path)
    }
}

//! Reads and writes the project's own files. No link is followed, in any part of a path.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use super::name::Name;
use super::version::{FileChange, Mode, Version, is_folder};
use crate::config::folder::{self, Folder};

/// Holds a file's next content until that takes its place.
const TEMPORARY: &str = ".reyn-undo.tmp";
/// Of a file that is read because a tool or an undo names it.
const LARGEST: u64 = 1 << 30;
pub const SECOND: i64 = 1_000_000_000;

/// What `stat` says of a file. While that stays the same, so does the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub mode: Mode,
    /// Its `ctime`, which no program can set back. Times are nanoseconds by the disk's own clock.
    pub changed: i64,
    pub modified: i64,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, clippy::cast_lossless, reason = "the types differ by system")]
    pub fn at(folder: &File, path: &Path) -> io::Result<Self> {
        let found = fs::statat(folder, path, AtFlags::SYMLINK_NOFOLLOW)?;
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(SECOND).saturating_add(nanos);
        Ok(Self {
            inode: found.st_ino as u64,
            size: found.st_size as u64,
            mode: Mode(found.st_mode as u32),
            changed: time(found.st_ctime as i64, found.st_ctime_nsec as i64),
            modified: time(found.st_mtime as i64, found.st_mtime_nsec as i64),
        })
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

/// What is at `path` now, and its content.
pub fn read(root: &Folder, path: &Name) -> io::Result<Option<(Version, Vec<u8>)>> {
    let read = || {
        let (above, name) = folder::split(path.path())?;
        let Some(above) = enter(root, above)? else { return Ok(None) };
        let stamp = Stamp::at(above.as_file(), name.as_ref())?;
        if stamp.mode.is_folder() {
            return Ok(Some((Version::folder(stamp.mode), Vec::new())));
        }
        let bytes = content(above.as_file(), name.as_ref(), stamp, LARGEST)?;
        io::Result::Ok(Some((Version::of(stamp.mode, &bytes), bytes)))
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map_err(crate::config::cannot("read", path.path())),
    }
}

pub fn version(root: &Folder, path: &Name) -> io::Result<Option<Version>> {
    Ok(read(root, path)?.map(|(version, _)| version))
}

/// Atomic and durable. It makes or removes a folder, but puts nothing else in the place of one.
pub fn write(root: &Folder, change: &FileChange, content: &[u8]) -> io::Result<()> {
    #[cfg(test)]
    super::tests::fault()?;
    let (above, name) = folder::split(change.path.path())?;
    let above = root.enter(above)?;
    let at = above.as_file();
    match change.after {
        None if is_folder(change.before) => fs::unlinkat(at, name, AtFlags::REMOVEDIR)?,
        None => fs::unlinkat(at, name, AtFlags::empty())?,
        Some(Version { mode, .. }) if mode.is_folder() => {
            fs::mkdirat(at, name, fs::Mode::RWXU)?;
            let made = above.enter(name.as_ref())?;
            hand_over(made.as_file(), at, mode.permissions() | 0o700)?;
        }
        Some(Version { mode, .. }) => {
            stage(&above, name, mode, content)?;
            #[cfg(test)]
            super::tests::fault()?;
            fs::renameat(at, TEMPORARY, at, name)?;
        }
    }
    above.sync()
}

fn stage(above: &Folder, name: &OsStr, mode: Mode, content: &[u8]) -> io::Result<()> {
    if mode.is_link() {
        return Ok(fs::symlinkat(content, above.as_file(), TEMPORARY)?);
    }
    let mut file = above.file(TEMPORARY.as_ref(), OFlags::CREATE | OFlags::EXCL)?;
    file.write_all(content)?;
    let old = open(above.as_file(), name.as_ref()).ok();
    hand_over(&file, old.as_ref().unwrap_or(above.as_file()), mode.permissions())?;
    file.sync_all()
}

/// Gives `new` the owner of `like`, which only root can do, and has to.
fn hand_over(new: &File, like: &File, permissions: u32) -> io::Result<()> {
    let owner = like.metadata()?;
    let _ = fchown(new, Some(owner.uid()), Some(owner.gid()));
    new.set_permissions(Permissions::from_mode(permissions))
}

/// Removes what a write to `path` that was cut short may have left.
pub fn clean_up(root: &Folder, path: &Name) {
    if let Ok(above) = folder::split(path.path()).and_then(|(above, _)| root.enter(above)) {
        let _ = fs::unlinkat(above.as_file(), TEMPORARY, AtFlags::empty());
    }
}

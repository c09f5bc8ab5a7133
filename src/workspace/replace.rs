//! One write to the project, which never overwrites a save that came while it was being prepared.
//!
//! No system call replaces a file only if it is unchanged. So the old file and the new one swap
//! names, and the old one is then read again. If it is not what was expected, it goes back.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::name::ProjectPath;
use super::removed::Removed;
use super::tree::{self, FileTree};
use super::version::{FileChange, FileMode, StoredVersion, is_folder};
use reyn_host::config::folder::Folder;
use reyn_protocol::text;

/// How long a program has to finish a save.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum WriteOutcome {
    Done,
    /// The path no longer holds what the change starts from, and nothing was changed.
    Overtaken,
}

/// Atomic and durable. It makes or removes a folder, but puts nothing else in the place of one.
pub fn write(tree: &FileTree, change: &FileChange, content: &[u8]) -> io::Result<WriteOutcome> {
    #[cfg(test)]
    super::tests::fault()?;
    let Some(spot) = Spot::of(tree, &change.path)? else { return Ok(WriteOutcome::Overtaken) };
    let written = match change.after {
        None if is_folder(change.before) => {
            fs::unlinkat(spot.at(), spot.name(), AtFlags::REMOVEDIR)
                .map(|()| WriteOutcome::Done)
                .map_err(Into::into)
        }
        Some(after) if after.mode.is_folder() => spot.make_folder(after.mode),
        _ => spot.replace(change, content),
    };
    match written {
        Ok(WriteOutcome::Done) => spot.folder.sync().map(|()| WriteOutcome::Done),
        Err(error) if is_raced(&error) => {
            spot.recover(change, content).map(|()| WriteOutcome::Overtaken)
        }
        other => other,
    }
}

fn is_raced(error: &io::Error) -> bool {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory, NotFound};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory | NotFound)
}

/// Clears up after a write of `change`, or of its reverse, that was cut short. `contents` are those
/// before and after it.
pub fn clean_up(tree: &FileTree, change: &FileChange, contents: [&[u8]; 2]) -> io::Result<()> {
    let Ok(Some(spot)) = Spot::of(tree, &change.path) else { return Ok(()) };
    // The name that every write had up to 0.2.0, in which it held only new content.
    _ = fs::unlinkat(spot.at(), ".reyn-undo.tmp", AtFlags::empty());
    match tree::read_in(spot.at(), spot.temporary.as_ref())? {
        Some((_, found)) if contents[0].starts_with(&found) => spot.discard(),
        _ => spot.recover(change, contents[1]),
    }
}

/// A path, in its open folder.
struct Spot<'a> {
    tree: &'a FileTree,
    path: &'a ProjectPath,
    folder: Folder,
    /// Holds the new content before the swap, and the old one after it.
    temporary: String,
}

impl<'a> Spot<'a> {
    fn of(tree: &'a FileTree, path: &'a ProjectPath) -> io::Result<Option<Self>> {
        let temporary = format!(".reyn-{:.12}.tmp", text::fingerprint(path.bytes()));
        Ok(tree.enter(&path.split().0)?.map(|folder| Self { tree, path, folder, temporary }))
    }

    fn at(&self) -> &File {
        self.folder.as_file()
    }

    fn name(&self) -> &OsStr {
        self.path.path().file_name().unwrap_or_default()
    }

    fn make_folder(&self, mode: FileMode) -> io::Result<WriteOutcome> {
        fs::mkdirat(self.at(), self.name(), fs::Mode::RWXU)?;
        let made = self.folder.enter(self.name().as_ref())?;
        hand_over(made.as_file(), self.at(), mode.permissions() | 0o700)?;
        Ok(WriteOutcome::Done)
    }

    fn replace(&self, change: &FileChange, content: &[u8]) -> io::Result<WriteOutcome> {
        if let Some(after) = change.after {
            self.stage(after.mode, content)?;
        }
        let Some(before) = change.before else {
            #[cfg(test)]
            super::tests::fault()?;
            self.rename(self.temporary.as_ref(), self.name(), RenameFlags::NOREPLACE)?;
            return Ok(WriteOutcome::Done);
        };
        self.wait_for_writers()?;
        if !self.holds(self.name(), before)? {
            self.discard()?;
            return Ok(WriteOutcome::Overtaken);
        }
        #[cfg(test)]
        super::tests::fault()?;
        if change.after.is_none() {
            fs::renameat(self.at(), self.name(), self.at(), &self.temporary)?;
        } else if !self.rename(self.temporary.as_ref(), self.name(), RenameFlags::EXCHANGE)? {
            return Ok(WriteOutcome::Done);
        }
        #[cfg(test)]
        super::tests::fault()?;
        if self.holds(self.temporary.as_ref(), before)? {
            // A program that had found the old file, and not yet opened it, has done so by now.
            self.folder.sync()?;
            if self.holds(self.temporary.as_ref(), before)? {
                self.discard()?;
                return Ok(WriteOutcome::Done);
            }
        }
        self.put_back(change.after)
    }

    fn stage(&self, mode: FileMode, content: &[u8]) -> io::Result<()> {
        if mode.is_link() {
            return Ok(fs::symlinkat(content, self.at(), &self.temporary)?);
        }
        let mut file = self.folder.file(self.temporary.as_ref(), OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(content)?;
        let old = tree::open(self.at(), self.name().as_ref()).ok();
        hand_over(&file, old.as_ref().unwrap_or(self.at()), mode.permissions())?;
        file.sync_all()
    }

    /// What a program writes to a file that has been replaced is lost.
    fn wait_for_writers(&self) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while has_writer(self.at(), self.name()) {
            if Instant::now() > deadline {
                return Err(io::Error::other("another program has it open for writing"));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    fn holds(&self, name: &OsStr, version: StoredVersion) -> io::Result<bool> {
        // In this order, since the content is final once its last writer has gone.
        Ok(!has_writer(self.at(), name)
            && tree::read_in(self.at(), name.as_ref())?.is_some_and(|(now, _)| now == version))
    }

    /// Gives `false` if the file system lacks `flags`, as NFS does, and a plain rename was made.
    fn rename(&self, from: &OsStr, to: &OsStr, flags: RenameFlags) -> io::Result<bool> {
        match fs::renameat_with(self.at(), from, self.at(), to, flags) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                if flags == RenameFlags::NOREPLACE && self.folder.identity_of(to.as_ref()).is_some()
                {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                fs::renameat(self.at(), from, self.at(), to)?;
                Ok(false)
            }
            renamed => Ok(renamed.map(|()| true)?),
        }
    }

    /// The temporary name holds a save, and the real one was given `written`.
    fn put_back(&self, written: Option<StoredVersion>) -> io::Result<WriteOutcome> {
        let is_untouched = match written {
            Some(written) => self.holds(self.name(), written)?,
            None => self.folder.identity_of(self.name().as_ref()).is_none(),
        };
        if is_untouched {
            let flags = written.map_or(RenameFlags::NOREPLACE, |_| RenameFlags::EXCHANGE);
            _ = self.rename(self.temporary.as_ref(), self.name(), flags);
        }
        // Where the file has been saved twice, the other save is set aside.
        if let Some((found, content)) = tree::read_in(self.at(), self.temporary.as_ref())?
            && Some(found) != written
        {
            Removed::new(&self.tree.project).keep(self.path, found.mode, &content)?;
        }
        self.discard()?;
        self.folder.sync()?;
        // A later save has built on what was written.
        Ok(if is_untouched { WriteOutcome::Overtaken } else { WriteOutcome::Done })
    }

    /// The temporary name may hold some of the new `content`, the old file, or a save.
    fn recover(&self, change: &FileChange, content: &[u8]) -> io::Result<()> {
        match tree::read_in(self.at(), self.temporary.as_ref())? {
            None => Ok(()),
            Some((_, found)) if content.starts_with(&found) => self.discard(),
            Some(_) => self.put_back(change.after).map(drop),
        }
    }

    fn discard(&self) -> io::Result<()> {
        match fs::unlinkat(self.at(), &self.temporary, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}

/// Gives `new` the owner of `like`, which only root can do, and has to.
fn hand_over(new: &File, like: &File, permissions: u32) -> io::Result<()> {
    let owner = like.metadata()?;
    let _ = fchown(new, Some(owner.uid()), Some(owner.gid()));
    new.set_permissions(Permissions::from_mode(permissions))
}

pub fn is_being_written(tree: &FileTree, path: &ProjectPath) -> bool {
    matches!(Spot::of(tree, path), Ok(Some(spot)) if has_writer(spot.at(), spot.name()))
}

/// Linux grants a read lease only on a file that nobody has open for writing. The lease ends as the
/// file is closed here.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no safe crate wraps file leases")]
fn has_writer(folder: &File, name: &OsStr) -> bool {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    // A network file system refuses a lease for reasons of its own.
    if !super::watch::is_local(folder) {
        return false;
    }
    let Ok(file) = tree::open(folder, name.as_ref()) else { return false };
    // SAFETY: both calls take only numbers, and the descriptor is open. A writer that arrives during
    // the lease raises a signal, which has to be one that is ignored by default.
    let is_refused = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) != 0
    };
    is_refused && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

#[cfg(not(target_os = "linux"))]
fn has_writer(_: &File, _: &OsStr) -> bool {
    false
}

//! `$TMPDIR` for commands. Each is noted in the user's data folder under a lock, so that the next start
//! can tell one that a kill has left from one that is in use.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::config::{Config, User, remove};

const PREFIX: &str = "reyn-";

/// The folder goes first, and then its note.
pub struct Scratch {
    folder: TempDir,
    _note: Option<NamedTempFile>,
}

fn notes(user: &User) -> PathBuf {
    user.data_dir().join("scratch")
}

impl Scratch {
    pub fn new(Config { launch, user, .. }: &Config) -> io::Result<Self> {
        let given = launch.env.get("TMPDIR").filter(|folder| !folder.is_empty());
        let parent = launch.folder().join(given.unwrap_or("/tmp".as_ref()));
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let note = || {
            fs::create_dir_all(notes(user))?;
            let mut note = NamedTempFile::new_in(notes(user))?;
            note.as_file().lock()?;
            note.write_all(folder.path().as_os_str().as_bytes()).map(|()| note)
        };
        Ok(Self { _note: note().ok(), folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = remove(self.folder.path());
    }
}

/// Removes those of processes that have gone. Blocks.
pub fn sweep_scratch(user: &User) {
    for note in fs::read_dir(notes(user)).into_iter().flatten().flatten().map(|entry| entry.path())
    {
        let Some(_lock) = File::open(&note).ok().filter(|file| file.try_lock().is_ok()) else {
            continue;
        };
        let named = fs::read(&note).unwrap_or_default();
        let folder = Path::new(std::ffi::OsStr::from_bytes(&named));
        if folder.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes())) {
            _ = remove(folder);
            _ = fs::remove_file(note);
        }
    }
}

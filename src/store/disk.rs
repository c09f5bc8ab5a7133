//! The few ways in which the store changes files. Tests put a failing disk in their place.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::layout::if_found;
use super::lines::LineFile;
use super::{Layout, StoreError, deletion};
use reyn_host::config::folder::{self, Folder};
use reyn_host::config::{FileIdentity, Project};

const OPEN_CONVERSATIONS: usize = 32;

pub trait Disk {
    /// Creates the file if need be. It and the bytes can be lost until [`Self::sync`].
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Also makes a removal durable.
    fn sync(&mut self, path: &Path) -> io::Result<()>;
    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()>;
    /// Atomic, and durable on return.
    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// A file or a folder, which may be gone already.
    fn remove(&mut self, path: &Path) -> io::Result<()>;
    /// What has been appended to a file.
    fn lines(&mut self, path: &Path) -> io::Result<LineFile>;
}

/// Holds the files that grow open, and so can put them back after someone deletes them. Its paths
/// start at the project's folder.
pub struct RealDisk {
    layout: Layout,
    held: BTreeMap<PathBuf, Held>,
    /// The held ones, oldest first. A project can have any number, so only some are held.
    conversations: VecDeque<PathBuf>,
    /// Folders that have gained or lost a name. Syncing them waits, as no step should.
    unsynced: BTreeSet<PathBuf>,
    /// A folder was deleted in the middle of a write to it.
    was_undermined: bool,
}

/// While it is open, no other file can have its identity.
struct Held {
    file: File,
    identity: FileIdentity,
    is_folder: bool,
}

impl RealDisk {
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            held: BTreeMap::new(),
            conversations: VecDeque::new(),
            unsynced: BTreeSet::new(),
            was_undermined: false,
        }
    }

    /// Creates and holds the folders whose loss is a loss of state.
    pub fn hold_folders(&mut self) -> Result<(), StoreError> {
        self.was_undermined = false;
        for path in [self.layout.agents_dir(), self.layout.blobs_dir()] {
            let within = Project::within(&path);
            let held =
                self.create(within).and_then(|dir| self.hold(within, dir.as_file().try_clone()?));
            held.map_err(StoreError::io(&path))?;
        }
        Ok(())
    }

    /// Quick enough to ask before every commit.
    pub fn has_lost_state(&self) -> bool {
        let vital = [self.layout.log(), self.layout.agents_dir()];
        self.was_undermined || vital.iter().any(|path| self.has_lost(path))
    }

    pub fn has_lost(&self, path: &Path) -> bool {
        let held = self.held.get(Project::within(path));
        held.is_some_and(|held| self.layout.identity(path) != Some(held.identity))
    }

    /// The held files that are no longer where they were.
    pub fn lost_files(&self) -> Vec<PathBuf> {
        let lost = self.held.iter().filter(|(path, held)| !held.is_folder && self.has_lost(path));
        lost.map(|(path, _)| self.layout.project().root().join(path)).collect()
    }

    /// Writes a held file again, if it was lost.
    pub fn put_back(&mut self, path: &Path) -> io::Result<()> {
        let within = Project::within(path);
        let Some(held) = self.held.get(within).filter(|_| self.has_lost(path)) else {
            return Ok(());
        };
        let mut lost = held.file.try_clone()?;
        self.replace_with(within, |new| {
            lost.rewind().and_then(|()| io::copy(&mut lost, new)).map(drop)
        })
    }

    pub fn let_go(&mut self, path: &Path) {
        let within = Project::within(path);
        self.held.remove(within);
        self.conversations.retain(|held| held != within);
    }

    fn hold(&mut self, path: &Path, file: File) -> io::Result<()> {
        let found = file.metadata()?;
        let held = Held { file, identity: folder::identity(&found), is_folder: found.is_dir() };
        if self.held.insert(path.to_owned(), held).is_none() && Layout::is_conversation(path) {
            self.conversations.push_back(path.to_owned());
            if self.conversations.len() > OPEN_CONVERSATIONS {
                self.conversations.pop_front().map(|oldest| self.held.remove(&oldest));
            }
        }
        Ok(())
    }

    fn existing(&mut self, path: &Path) -> io::Result<Option<&File>> {
        if !self.held.contains_key(path) {
            let (dir, name) = folder::split(path)?;
            let opened = self.root().enter(dir).and_then(|dir| dir.file(name, OFlags::empty()));
            if_found(opened)?.map_or(Ok(()), |file| self.hold(path, file))?;
        }
        Ok(self.held.get(path).map(|held| &held.file))
    }

    fn file(&mut self, path: &Path) -> io::Result<&File> {
        let path = Project::within(path);
        if self.existing(path)?.is_none() {
            let (dir, name) = folder::split(path)?;
            let file = self.in_folder(dir, |dir| dir.file(name, OFlags::CREATE))?;
            self.unsynced.insert(dir.to_owned());
            self.hold(path, file)?;
        }
        Ok(&self.held[path].file)
    }

    fn replace_with(
        &mut self,
        path: &Path,
        mut fill: impl FnMut(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let (dir, name) = folder::split(path)?;
        // There is one writer, so the name can be fixed, and what a crash leaves does not pile up.
        let temporary = OsString::from(format!(".{}.tmp", name.display()));
        let file = self.in_folder(dir, |dir| dir.replace(name, &temporary, &mut fill))?;
        self.unsynced.remove(dir);
        if self.held.contains_key(path) {
            self.hold(path, file)?;
        }
        self.sync_folders_of(path)
    }

    /// Creates `dir` and acts in it. If it is deleted meanwhile, that is waited out.
    fn in_folder<T>(
        &mut self,
        dir: &Path,
        mut act: impl FnMut(&Folder) -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some(done) = if_found(self.create(dir).and_then(|dir| act(&dir)))? {
            return Ok(done);
        }
        self.was_undermined = true;
        deletion::wait_out(&self.layout)?;
        act(&self.create(dir)?)
    }

    fn create(&mut self, dir: &Path) -> io::Result<Folder> {
        self.layout.project().folder().create(dir, |_, grown| {
            self.unsynced.insert(grown.to_owned());
            Ok(())
        })
    }

    fn sync_folders_of(&mut self, path: &Path) -> io::Result<()> {
        for dir in path.ancestors() {
            if self.unsynced.remove(dir) {
                if_found(self.root().enter(dir))?.map_or(Ok(()), |dir| dir.sync())?;
            }
        }
        Ok(())
    }

    fn root(&self) -> &Folder {
        self.layout.project().folder()
    }
}

impl Disk for RealDisk {
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.file(path)?.write_all(bytes)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        let path = Project::within(path);
        self.existing(path)?.map_or(Ok(()), File::sync_data)?;
        self.sync_folders_of(path)
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        self.file(path)?.set_len(length)
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.replace_with(Project::within(path), |file| file.write_all(bytes))
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.let_go(path);
        let (dir, name) = folder::split(Project::within(path))?;
        self.unsynced.insert(dir.to_owned());
        if_found(self.root().enter(dir))?.map_or(Ok(()), |dir| dir.remove(name))
    }

    fn lines(&mut self, path: &Path) -> io::Result<LineFile> {
        match self.existing(Project::within(path)) {
            Ok(file) => LineFile::of(file.map(File::try_clone).transpose()?),
            // A link or a read-only file is an error only once it has to be written.
            Err(_) => LineFile::open(&self.layout, path),
        }
    }
}

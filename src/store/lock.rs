//! The lock that makes one process a project's only writer.
//!
//! It is taken on the project's folder, which outlives `.reyn/`, and on `state/lock`, which is all
//! that a reyn of format 1 takes and all that NFS can lock.

use std::fs::{File, TryLockError};
use std::io::{self, Write};

use rustix::fs::OFlags;

use super::{Layout, StoreError};
use reyn_host::config::{FileIdentity, Project, folder};

/// Released when it is dropped, or when its process ends in any way.
pub struct Lock {
    /// Absent if the disk had no room for it.
    file: Option<(File, FileIdentity)>,
    _folder: Option<File>,
}

impl Lock {
    /// `None` while another process holds it. It creates `.reyn/`, but needs no free space.
    pub fn take(layout: &Layout) -> Result<Option<Self>, StoreError> {
        let project = layout.project();
        let folder =
            project.folder().read(".".as_ref()).map_err(StoreError::io(&project.root()))?;
        let folder = match folder.try_lock() {
            Ok(()) => Some(folder),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(_)) => None,
        };
        let file = match lock_file(layout) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) if is_for_want_of_space(&error) && folder.is_some() => None,
            Err(source) => return Err(StoreError::Io { path: layout.lock(), source }),
        };
        Ok(Some(Self { file, _folder: folder }))
    }

    /// The look can make an owner that is just starting try again.
    pub fn is_held(layout: &Layout) -> bool {
        let folder = layout.project().folder().read(".".as_ref());
        folder.is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The process whose writer holds the lock, or held it last.
    pub fn holder(layout: &Layout) -> Option<u32> {
        String::from_utf8(layout.read(&layout.lock()).ok()??).ok()?.trim().parse().ok()
    }

    /// Names this process as the holder, if there is room to. Only messages need the name.
    pub(super) fn sign(&mut self) {
        if let Some((file, _)) = &mut self.file {
            let pid = format!("{}\n", std::process::id());
            let _ = file.set_len(0).and_then(|()| file.write_all(pid.as_bytes()));
        }
    }

    pub(super) fn is_lost(&self, layout: &Layout) -> bool {
        self.file.as_ref().is_some_and(|(_, own)| layout.identity(&layout.lock()) != Some(*own))
    }

    /// Brings back `.reyn/` and the lock's file.
    pub(super) fn renew(&mut self, layout: &Layout) -> Result<(), StoreError> {
        if !self.is_lost(layout) {
            return create_dir(layout).map_err(StoreError::io(&layout.dir()));
        }
        self.file = Some(lock_file(layout).map_err(StoreError::io(&layout.lock()))?);
        self.sign();
        Ok(())
    }
}

fn lock_file(layout: &Layout) -> io::Result<(File, FileIdentity)> {
    create_dir(layout)?;
    let path = layout.lock();
    let (dir, name) = folder::split(Project::within(&path))?;
    let dir = layout.project().folder().create(dir, |grown, _| grown.sync())?;
    let file = dir.file(name, OFlags::CREATE)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::new(io::ErrorKind::WouldBlock, "another reyn has taken this project over")
        }
        TryLockError::Error(error) => error,
    })?;
    let identity = folder::identity(&file.metadata()?);
    Ok((file, identity))
}

/// `.gitignore` can wait until there is room.
fn create_dir(layout: &Layout) -> io::Result<()> {
    let created = layout.project().create_dir();
    created.or_else(|error| if is_for_want_of_space(&error) { Ok(()) } else { Err(error) })
}

fn is_for_want_of_space(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

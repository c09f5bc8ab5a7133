//! The lock that makes one process a project's only writer.

use std::fs::{self, File, TryLockError};
use std::io::Write;

use super::disk::RealDisk;
use super::{Layout, StoreError};

/// Released when it is dropped, or when its process ends in any way.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// `None` while another process holds it.
    pub fn take(layout: &Layout) -> Result<Option<Self>, StoreError> {
        let path = layout.state_dir().join("lock");
        let mut file = RealDisk::new(layout.dir()).open(&path).map_err(StoreError::io(&path))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(source)) => return Err(StoreError::Io { path, source }),
        }
        let pid = format!("{}\n", std::process::id());
        let named = file.set_len(0).and_then(|()| file.write_all(pid.as_bytes()));
        named.map_err(StoreError::io(&path))?;
        Ok(Some(Self { _file: file }))
    }

    /// The process that holds the lock, or held it last.
    pub fn holder(layout: &Layout) -> Option<u32> {
        fs::read_to_string(layout.state_dir().join("lock")).ok()?.trim().parse().ok()
    }
}

//! Files that only their owner may read, and locks between processes.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::project::{cannot, create_private_dir};

/// Replaces a file atomically and durably, creating its folders.
pub fn write_private(path: &Path, content: &str) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    create_private_dir(dir)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(cannot("write", path))
}

/// Blocks until no other process holds the lock at `path`. Closing the file lets go of it.
pub fn hold_lock(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.and_then(|file| file.lock().map(|()| file)).map_err(cannot("lock", path))
}

//! Replacing a file at one stroke, in such a way that a kill leaves nothing beside it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

/// One name serves, as writes take turns. What a kill leaves goes with the next write.
const STAGED: &str = "writing.tmp";
/// A folder with this bit gives its group to new files.
const SET_GROUP: u32 = 0o2000;

/// Keeps the mode and owner of a file that exists. The bytes are first written in one of reyn's
/// `own_folders`, or beside the file if none of them is on its file system.
pub fn replace(path: &Path, bytes: &[u8], own_folders: &[PathBuf]) -> io::Result<()> {
    let folder = fs::metadata(path.parent().unwrap_or(path))?;
    let is_on_same_disk =
        |own: &&PathBuf| fs::metadata(own).is_ok_and(|it| it.dev() == folder.dev());
    for own in own_folders.iter().filter(is_on_same_disk) {
        let staged = own.join(STAGED);
        let moved = stage(&staged, bytes, path, &folder).and_then(|()| fs::rename(&staged, path));
        if moved.is_err() {
            _ = fs::remove_file(&staged);
        }
        match moved {
            // Two mounts of one file system.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
            moved => {
                return moved.and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all());
            }
        }
    }
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(bytes)?;
    file.commit()
}

fn stage(staged: &Path, bytes: &[u8], path: &Path, folder: &fs::Metadata) -> io::Result<()> {
    _ = fs::remove_file(staged);
    let mut file = File::options().write(true).create_new(true).mode(0o666).open(staged)?;
    file.write_all(bytes)?;
    // Only root can give a file away, so a failure leaves it the user's own.
    if let Ok(old) = fs::metadata(path) {
        _ = fchown(&file, None, Some(old.gid()));
        _ = fchown(&file, Some(old.uid()), None);
        file.set_permissions(old.permissions())?;
    } else if folder.mode() & SET_GROUP != 0 {
        _ = fchown(&file, None, Some(folder.gid()));
    }
    file.sync_all()
}

//! The project's socket, and how messages are put on it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::config::Project;

pub const NAME: &str = "owner.sock";

fn folder(project: &Project) -> PathBuf {
    project.dir().join("state")
}

pub fn path(project: &Project) -> PathBuf {
    folder(project).join(NAME)
}

/// Gives `open` a path to the socket. A socket's path may have only about 100 bytes, so it goes
/// through the open folder on Linux, and elsewhere through a link in a private folder.
fn with_address<T>(project: &Project, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(folder(project))?;
    if cfg!(target_os = "linux") {
        return open(format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd()).as_ref());
    }
    through_link(&folder(project), open)
}

fn through_link<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let short =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
    symlink(folder, short.path().join("state"))?;
    open(&short.path().join("state").join(NAME))
}

/// Refuses a link, or another user's socket: a client sends its keys there.
pub fn connect(project: &Project) -> io::Result<UnixStream> {
    let path = path(project);
    project.refuse_links(&path)?;
    if fs::symlink_metadata(path)?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let stream = with_address(project, |path| UnixStream::connect(path))?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

/// Whether a process runs the project now. Trying the lock could make a starting owner fail.
pub fn has_owner(project: &Project) -> bool {
    connect(project).is_ok()
}

/// The caller holds the project's lock, so whatever is there already is stale.
pub fn listen(project: &Project) -> io::Result<UnixListener> {
    remove(project);
    let path = path(project);
    let bind = || {
        let listener = with_address(project, |path| UnixListener::bind(path))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    bind().map_err(crate::config::cannot("listen on", &path))
}

pub fn is_there(project: &Project) -> bool {
    fs::symlink_metadata(path(project)).is_ok_and(|found| found.file_type().is_socket())
}

pub fn remove(project: &Project) {
    let _ = fs::remove_file(path(project));
}

pub fn push_line(bytes: &mut Vec<u8>, message: &impl Serialize) {
    serde_json::to_writer(&mut *bytes, message).expect("messages have only text keys");
    bytes.push(b'\n');
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    push_line(&mut bytes, message);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_in_a_folder_with_a_long_path_is_reached_through_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("long".repeat(40));
        fs::create_dir(&folder).unwrap();
        let _listener = through_link(&folder, |path| UnixListener::bind(path)).unwrap();
        through_link(&folder, |path| UnixStream::connect(path)).unwrap();
        assert!(folder.join(NAME).exists() && UnixStream::connect(folder.join(NAME)).is_err());
    }
}

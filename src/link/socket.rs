//! The project's socket, and how messages are put on it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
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

/// Gives `open` a path to the socket. A socket's path may have only about 100 bytes, so on Linux
/// it goes through the open folder.
fn with_address<T>(project: &Project, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(folder(project))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&dir)));
    open(&if cfg!(target_os = "linux") { short } else { folder(project) }.join(NAME))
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

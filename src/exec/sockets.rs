//! The sockets of other programs. A read-only mount does not close one, and a daemon behind it, such
//! as a container's, acts outside the sandbox.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The real paths of those that are bound now, where `is_seen` holds.
pub(super) fn bound(is_seen: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    // The path is the last column, and no other has a slash.
    let named = table.split(|&byte| byte == b'\n').filter_map(|row| {
        let start = row.windows(2).position(|pair| pair == b" /")? + 1;
        Some(Path::new(OsStr::from_bytes(&row[start..])))
    });
    let named: BTreeSet<_> = named.filter(|path| is_seen(path)).collect();
    let real = named.into_iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| is_seen(path) && path.metadata().is_ok_and(|it| it.file_type().is_socket()))
        .collect()
}

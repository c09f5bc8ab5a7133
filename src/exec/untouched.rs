//! A mount can guard only a file that exists, and not a link to one. So where a sandboxed command
//! has made or replaced such a name, that is taken back when it ends.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// Each path, with where it led if it was a link. It acts at the drop too.
#[derive(Default)]
pub struct Untouched(Vec<(PathBuf, Option<PathBuf>)>);

impl Untouched {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let unmounted = paths.into_iter().filter(|path| path.is_symlink() || !path.exists());
        Self(unmounted.map(|path| (path.clone(), fs::read_link(path).ok())).collect())
    }

    /// Gives the new names of what it has set aside. It deletes nothing, as the user may have
    /// written that file meanwhile.
    pub fn restore(&mut self) -> Vec<PathBuf> {
        let mut aside = Vec::new();
        for (path, link) in self.0.drain(..) {
            if link.is_some() && fs::read_link(&path).ok() == link {
                continue;
            }
            if path.symlink_metadata().is_ok() {
                let unused = unused_name(&path);
                aside.extend(fs::rename(&path, &unused).ok().map(|()| unused));
            }
            _ = link.map(|target| symlink(target, &path));
        }
        aside
    }
}

fn unused_name(path: &Path) -> PathBuf {
    let mut name = path.with_added_extension("blocked");
    while name.symlink_metadata().is_ok() {
        name = path.with_added_extension(format!("{}.blocked", fastrand::u32(..)));
    }
    name
}

impl Drop for Untouched {
    fn drop(&mut self) {
        self.restore();
    }
}

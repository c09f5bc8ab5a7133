//! A mount can guard only a file that exists, and not a link to one. So where a sandboxed command
//! has made or replaced such a name, that is taken back when it ends.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::protocol::lock;

/// Where each path led before the first of the commands that watch it now, and how many those are.
/// A later one would take what an earlier one has made for the user's.
static WATCHED: Mutex<BTreeMap<PathBuf, (Option<PathBuf>, usize)>> = Mutex::new(BTreeMap::new());

/// The paths that one command watches. It acts at the drop too.
#[derive(Default)]
pub struct Untouched(Vec<PathBuf>);

impl Untouched {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let (mut watched, mut own) = (lock(&WATCHED), Vec::new());
        for path in paths {
            if watched.contains_key(&path) || path.is_symlink() || !path.exists() {
                watched.entry(path.clone()).or_insert_with(|| (fs::read_link(&path).ok(), 0)).1 +=
                    1;
                own.push(path);
            }
        }
        Self(own)
    }

    /// Gives the new names of what it has set aside. It deletes nothing, as the user may have
    /// written that file meanwhile.
    pub fn restore(&mut self) -> Vec<PathBuf> {
        let (mut watched, mut aside) = (lock(&WATCHED), Vec::new());
        for path in self.0.drain(..) {
            let Some((link, watchers)) = watched.remove(&path) else { continue };
            watched.extend((watchers > 1).then(|| (path.clone(), (link.clone(), watchers - 1))));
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

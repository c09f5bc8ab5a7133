//! A mount can guard only a file that exists, and not a link to one. So where a sandboxed command
//! has made or replaced such a name, that is taken back when it ends. If reyn is killed first, the next
//! one does it from a note.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use reyn_host::config::{Config, PROJECT_FILES, Project, User};
use reyn_protocol::lock;

/// Where each path led before the first of the commands that watch it now, and how many those are.
/// A later one would take what an earlier one has made for the user's.
static WATCHED: Mutex<BTreeMap<PathBuf, (Option<PathBuf>, usize)>> = Mutex::new(BTreeMap::new());

/// The paths that one command watches. It acts at the drop too.
#[derive(Default)]
pub struct WatchedPaths {
    paths: Vec<PathBuf>,
    note: Option<NamedTempFile>,
}

/// A path, and where it led if it was a link.
type Watch = (PathBuf, Option<PathBuf>);

impl WatchedPaths {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>, config: &Config) -> Self {
        let (mut watched, mut own) = (lock(&WATCHED), Vec::new());
        for path in paths {
            if watched.contains_key(&path) || path.is_symlink() || !path.exists() {
                let (link, watchers) =
                    watched.entry(path.clone()).or_insert_with(|| (fs::read_link(&path).ok(), 0));
                *watchers += 1;
                own.push((path, link.clone()));
            }
        }
        let note = write_note(&own, config).ok();
        Self { paths: own.into_iter().map(|(path, _)| path).collect(), note }
    }

    /// Gives the new names of what it has set aside. It deletes nothing, as the user may have
    /// written that file meanwhile.
    pub fn restore(&mut self) -> Vec<PathBuf> {
        let (mut watched, mut aside) = (lock(&WATCHED), Vec::new());
        for path in self.paths.drain(..) {
            let Some((link, watchers)) = watched.remove(&path) else { continue };
            watched.extend((watchers > 1).then(|| (path.clone(), (link.clone(), watchers - 1))));
            aside.extend(put_back(&path, link));
        }
        self.note = None;
        aside
    }
}

/// Gives the new name of what was in the way.
fn put_back(path: &Path, link: Option<PathBuf>) -> Option<PathBuf> {
    if link.is_some() && fs::read_link(path).ok() == link {
        return None;
    }
    let mut aside = None;
    if path.symlink_metadata().is_ok() {
        let unused = unused_name(path);
        aside = fs::rename(path, &unused).ok().map(|()| unused);
    }
    if let Some(target) = link {
        _ = symlink(target, path);
    }
    aside
}

fn notes(user: &User, project: &Project) -> PathBuf {
    let (device, inode) = project.identity();
    user.data_dir().join(format!("watched/{device}-{inode}"))
}

fn write_note(watches: &[Watch], config: &Config) -> io::Result<NamedTempFile> {
    // New settings need trust anyway, and after a kill they are most likely the user's.
    let is_new_setting = |(path, link): &Watch| {
        link.is_none()
            && (config.files.contains(path)
                || PROJECT_FILES.iter().any(|name| path.ends_with(name)))
    };
    let noted: Vec<_> = watches.iter().filter(|watch| !is_new_setting(watch)).collect();
    let folder = notes(&config.user, &config.project);
    fs::create_dir_all(&folder)?;
    let mut note = NamedTempFile::new_in(folder)?;
    note.write_all(&serde_json::to_vec(&noted)?)?;
    Ok(note)
}

/// For a project's new owner, once the last one's commands have ended. Blocks.
pub fn restore_after_kill(user: &User, project: &Project) {
    let folder = notes(user, project);
    for note in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let noted = fs::read(note.path()).unwrap_or_default();
        for (path, link) in serde_json::from_slice::<Vec<Watch>>(&noted).unwrap_or_default() {
            if let Some(aside) = put_back(&path, link) {
                tracing::warn!("what a sandboxed command left was renamed to {}", aside.display());
            }
        }
        _ = fs::remove_file(note.path());
    }
    _ = fs::remove_dir(folder);
}

fn unused_name(path: &Path) -> PathBuf {
    let mut name = path.with_added_extension("blocked");
    while name.symlink_metadata().is_ok() {
        name = path.with_added_extension(format!("{}.blocked", fastrand::u32(..)));
    }
    name
}

impl Drop for WatchedPaths {
    fn drop(&mut self) {
        self.restore();
    }
}

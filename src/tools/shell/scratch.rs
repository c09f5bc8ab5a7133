//! The temporary folders of one unit or turn.
//!
//! Each is noted in the user's data folder under a lock, so that the next start can tell one that a
//! kill has left from one that is in use. A job that waits, as for an answer, finds its folder again
//! by that note, whose time of change is then set to how long it is to be kept.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use reyn_host::config::{Config, Project, User, remove};
use reyn_host::threads::blocking;
use reyn_protocol::{ChainId, Job, lock, text};

const PREFIX: &str = "reyn-";
/// How long the folder of a waiting job is kept.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Copy)]
pub(super) enum Use {
    /// `$TMPDIR`.
    Variable,
    /// `/tmp`, in isolated work.
    Mount,
}

/// Each folder is made when the first command needs it. Dropping this keeps those that hold anything.
pub struct Scratch {
    config: Arc<Config>,
    /// What the names of its notes start with.
    name: String,
    /// By [`Use`].
    folders: Mutex<[Option<NotedFolder>; 2]>,
}

impl Scratch {
    pub fn new(config: &Arc<Config>, root: &ChainId, job: Option<&Job>) -> Arc<Self> {
        let job = text::fingerprint(&serde_json::to_vec(&job).unwrap_or_default());
        Self::named(config, format!("{}{root}.{job}", project_prefix(&config.project)))
    }

    /// For a command that belongs to no job.
    pub(super) fn unowned(config: &Arc<Config>) -> Arc<Self> {
        Self::named(config, format!("{}.{:x}", project_prefix(&config.project), fastrand::u64(..)))
    }

    fn named(config: &Arc<Config>, name: String) -> Arc<Self> {
        Arc::new(Self { config: Arc::clone(config), name, folders: Mutex::default() })
    }

    pub(super) fn folder(&self, used_as: Use) -> io::Result<PathBuf> {
        let held = &mut lock(&self.folders)[used_as as usize];
        // A command or a cleaner of temporary files may have removed it.
        if let Some(own) = held.take().filter(|own| own.path.is_dir()) {
            return Ok(held.insert(own).path.clone());
        }
        let note = self.note(used_as);
        let folder = match NotedFolder::find(&note) {
            Some(kept) => kept,
            None => NotedFolder::make(&note, &self.config)?,
        };
        Ok(held.insert(folder).path.clone())
    }

    /// A folder inside `$TMPDIR`, which every kind of command can read, and which goes after a kill too.
    pub fn private_folder(&self) -> io::Result<tempfile::TempDir> {
        tempfile::Builder::new().prefix(".reyn-").tempdir_in(self.folder(Use::Variable)?)
    }

    /// Removes the folders, as their job has ended.
    pub async fn remove(&self) {
        for used_as in [Use::Variable, Use::Mount] {
            let held = lock(&self.folders)[used_as as usize].take();
            if let Some(folder) = held.or_else(|| NotedFolder::find(&self.note(used_as)))
                && fs::remove_dir(&folder.path).is_err()
            {
                let path = folder.path.clone();
                _ = blocking(move || remove(&path)).await;
            }
        }
    }

    fn note(&self, used_as: Use) -> PathBuf {
        notes(&self.config.user).join(format!("{}.{}", self.name, used_as as usize))
    }
}

struct NotedFolder {
    path: PathBuf,
    /// Absent where the data folder cannot be written.
    note: Option<(PathBuf, File)>,
}

impl NotedFolder {
    fn make(note: &Path, Config { launch, .. }: &Config) -> io::Result<Self> {
        let given = launch.env.get("TMPDIR").filter(|folder| !folder.is_empty());
        let parent = launch.folder().join(given.unwrap_or("/tmp".as_ref()));
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent);
        let path = made?.keep();
        let write_note = || {
            let file = File::create(note).or_else(|_| {
                fs::create_dir_all(note.parent().unwrap_or(note))?;
                File::create(note)
            })?;
            file.lock_shared()?;
            file.write_all_at(path.as_os_str().as_bytes(), 0)?;
            io::Result::Ok((note.to_owned(), file))
        };
        Ok(Self { note: write_note().ok(), path })
    }

    /// The folder that an earlier worker of the job has kept.
    fn find(note: &Path) -> Option<Self> {
        let file = File::open(note).ok()?;
        file.try_lock_shared().ok()?;
        let path = named_in(&file)?;
        // Once a cleaner has removed it, anyone can make a folder of that name.
        let found = path.symlink_metadata().ok()?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        _ = file.set_modified(SystemTime::now());
        Some(Self { path, note: Some((note.to_owned(), file)) })
    }
}

impl Drop for NotedFolder {
    fn drop(&mut self) {
        let Some((note, file)) = &self.note else {
            _ = remove(&self.path);
            return;
        };
        match fs::remove_dir(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                _ = file.set_modified(SystemTime::now() + KEPT_FOR);
            }
            _ => _ = fs::remove_file(note),
        }
    }
}

fn notes(user: &User) -> PathBuf {
    user.data_dir().join("scratch")
}

fn project_prefix(project: &Project) -> String {
    let (device, inode) = project.identity();
    format!("{device}-{inode}.")
}

fn named_in(mut note: &File) -> Option<PathBuf> {
    let mut named = Vec::new();
    note.read_to_end(&mut named).ok()?;
    let folder = PathBuf::from(OsString::from_vec(named));
    folder.file_name()?.as_bytes().starts_with(PREFIX.as_bytes()).then_some(folder)
}

/// Removes the folders that a kill has left, and those that this project has kept for work that is no
/// longer in one of its `open_chains`. Blocks.
pub fn sweep_scratch(user: &User, project: &Project, open_chains: &[ChainId]) {
    let prefix = project_prefix(project);
    for entry in fs::read_dir(notes(user)).into_iter().flatten().flatten() {
        let Some(note) = File::open(entry.path()).ok().filter(|file| file.try_lock().is_ok())
        else {
            continue;
        };
        let kept_until = note.metadata().and_then(|found| found.modified());
        let is_kept = kept_until.is_ok_and(|until| until > SystemTime::now());
        let may_go_on = match entry.file_name().to_string_lossy().strip_prefix(&prefix) {
            Some(name) => open_chains.iter().any(|root| name.starts_with(&format!("{root}."))),
            None => true,
        };
        if !(is_kept && may_go_on)
            && let Some(folder) = named_in(&note)
        {
            _ = remove(&folder);
            _ = fs::remove_file(entry.path());
        }
    }
}

//! Without mounts, a file that spells out the project's path can lead a check to the original.
//!
//! Only its own commands read a copy, so the access times there tell which of those files a check has
//! used. One that merely mentions the path, and is never opened, does no harm.

use std::collections::HashMap;
use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use super::Isolation;
use reyn_protocol::limits::MIB;
use reyn_protocol::lock;

/// They quote paths, and lead no program anywhere.
const PROSE: [&str; 2] = ["log", "md"];
const HOME_SPELLINGS: [&str; 4] = ["~/", "$HOME/", "${HOME}/", "$(HOME)/"];

/// The files that are known not to spell out the path, as they then were.
#[derive(Default)]
pub struct HarmlessFiles(Mutex<HashMap<PathBuf, Stamp>>);

type Stamp = (u64, u64, i64, i64);

fn stamp(about: &Metadata) -> Stamp {
    (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
}

/// A file of a copy that holds a path in the project itself.
pub struct Tripwire {
    /// From the copy's root.
    pub name: PathBuf,
    pub leads_to: String,
    file: PathBuf,
    /// If not, the file system does not tell when it is read.
    is_set: bool,
}

impl Tripwire {
    /// Blocks.
    pub fn is_tripped(&self) -> bool {
        !self.is_set || !is_unread(&self.file)
    }
}

impl HarmlessFiles {
    /// Marks each of the other files of the copy as unread. Blocks.
    pub fn set_tripwires(&self, isolation: &Isolation, home: &Path) -> Vec<Tripwire> {
        let root = isolation.copy.root();
        let mut tripwires = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                let name = folder.join(entry.file_name());
                let file = entry.path();
                let Ok(about) = entry.metadata() else { continue };
                if name.ends_with(".git") || isolation.is_shared(&name) {
                    continue;
                }
                if about.is_dir() && !file.join("CACHEDIR.TAG").exists() {
                    folders.push(name);
                } else if about.is_file() && lock(&self.0).get(&file) != Some(&stamp(&about)) {
                    if let Some(leads_to) = path_of_project_in(&file, isolation, home) {
                        let is_set = set(&file).unwrap_or(false);
                        tripwires.push(Tripwire { name, leads_to, file, is_set });
                    } else {
                        lock(&self.0).insert(file, stamp(&about));
                    }
                }
            }
        }
        tripwires
    }
}

fn path_of_project_in(file: &Path, isolation: &Isolation, home: &Path) -> Option<String> {
    if file.extension().is_some_and(|ending| PROSE.iter().any(|prose| ending == *prose)) {
        return None;
    }
    let mut start = Vec::new();
    File::open(file).ok()?.take(MIB as u64).read_to_end(&mut start).ok()?;
    // A compiled program names its sources.
    if start.contains(&0) {
        return None;
    }
    let mut text = String::from_utf8_lossy(&start).into_owned();
    for spelling in HOME_SPELLINGS {
        text = text.replace(spelling, &format!("{}/", home.display()));
    }
    // In a project at `/app`, the address `/app/login` is no path.
    let is_real = |path: &String| {
        let fixed = path.split(['$', '*', '{', '%', '\\']).next().unwrap_or_default();
        Path::new(fixed).exists()
            || (fixed != path && Path::new(fixed).parent().is_some_and(Path::exists))
    };
    isolation.paths_of_project_in(&text).into_iter().find(is_real)
}

/// Whether a read will show, which it tries once.
fn set(file: &Path) -> io::Result<bool> {
    let mark_unread = || File::open(file)?.set_times(FileTimes::new().set_accessed(UNIX_EPOCH));
    mark_unread()?;
    File::open(file)?.read_exact(&mut [0])?;
    let shows_reads = !is_unread(file);
    mark_unread()?;
    Ok(shows_reads)
}

fn is_unread(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.atime() == 0)
}

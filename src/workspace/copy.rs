//! One copy of the project. It is a cache: what work changes there is a draft in the project's record,
//! from which any other copy can be made the same. Everything blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::history::Author;
use super::index::{Entry, Index, Updates};
use super::name::Name;
use super::pack::Pack;
use super::rules::Rules;
use super::scan::{Limits, Scan, Scanner};
use super::tree::{self, Stamp};
use crate::config::Project;
use crate::exec::boot_id;

const LOG: &str = "seen.jsonl";
/// The log is written anew at this size.
const LOG_BYTES: u64 = 64 << 20;

/// Nothing in a copy is synced, so its log holds only until the machine stops.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Line {
    boot: Option<String>,
    seen: Updates,
    holder: Option<Holder>,
}

/// The work whose drafts are in a copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    pub author: Author,
    pub limits: Limits,
    /// A tool of its has begun, and what that changed is not on record yet.
    pub is_writing: bool,
}

pub struct Copy {
    /// It stands for the top of the repository, or else for the project.
    pub top: PathBuf,
    pub folder: Project,
    pub index: Index,
    pub holder: Option<Holder>,
    /// Nothing has written there since its last scan.
    pub is_known: bool,
    pub shared: Vec<Name>,
    rules: Rules,
    log: File,
}

impl Copy {
    /// The one in `dir`, which may be new. `within` is the project's path in its repository.
    pub fn open(dir: &Path, within: &Path) -> io::Result<Self> {
        let top = dir.join("tree");
        fs::create_dir_all(top.join(within))?;
        let folder = Project::at(&top.join(within))?;
        let (mut index, mut holder) = (Index::default(), None);
        let logged = fs::read(dir.join(LOG)).unwrap_or_default();
        let lines = serde_json::Deserializer::from_slice(&logged).into_iter::<Line>();
        for line in lines.map_while(Result::ok) {
            if boot_id().is_some() && line.boot.as_deref() == boot_id() {
                index.update(line.seen);
                holder = line.holder;
            }
        }
        let log = File::options().create(true).append(true).open(dir.join(LOG))?;
        let (top, rules, shared) = (top.canonicalize()?, Rules::default(), Vec::new());
        let mut copy = Self { top, folder, index, holder, is_known: false, shared, rules, log };
        copy.rewrite_log().map(|()| copy)
    }

    /// Whether the one in `dir` was left in the middle of a tool, without reading all of its log.
    pub fn was_left_writing(dir: &Path) -> bool {
        let logged = fs::read(dir.join(LOG)).unwrap_or_default();
        let last = logged
            .rsplit(|&byte| byte == b'\n')
            .find_map(|it| serde_json::from_slice::<Line>(it).ok());
        last.and_then(|line| line.holder).is_some_and(|holder| holder.is_writing)
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        self.log.set_len(0)?;
        self.append(self.index.whole()).map(drop)
    }

    fn append(&mut self, seen: Updates) -> io::Result<Updates> {
        let line = Line { boot: boot_id().map(str::to_owned), seen, holder: self.holder.clone() };
        self.log.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
        Ok(line.seen)
    }

    /// Takes in what a scan has seen, and who holds it now.
    pub fn note(&mut self, seen: Updates, holder: Option<Holder>) -> io::Result<()> {
        self.holder = holder;
        if self.log.metadata()?.len() > LOG_BYTES {
            self.rewrite_log()?;
        }
        let seen = self.append(seen)?;
        self.index.update(seen);
        Ok(())
    }

    /// By the rules of `project`, whose copy it is.
    pub fn scan(
        &mut self,
        (project, home): (&Project, &Path),
        limits: Limits,
        pack: Option<&mut Pack>,
    ) -> io::Result<Scan> {
        // Every file would seem to have been deleted by the work.
        if self.folder.is_deleted() {
            return Err(io::Error::other(format!("{} has been deleted", self.top.display())));
        }
        let (now, has_new_rules) = (tree::clock(&self.log)?, self.rules.refresh(project, home));
        let (root, index) = (self.folder.folder(), &self.index);
        let scanner = Scanner { root, index, rules: &mut self.rules, limits, now };
        scanner.scan(pack, has_new_rules).inspect_err(|_| self.rules = Rules::default())
    }

    /// Whether `path` is over `bytes`, or was at the last scan.
    pub fn is_larger(&self, path: &Name, bytes: u64) -> bool {
        let folder = self.index.folders.get(&path.folders().next().unwrap_or_default());
        let name = path.path().file_name().and_then(Name::new).unwrap_or_default();
        let was = folder.and_then(|folder| folder.entries.get(&name));
        matches!(was, Some(Entry::File(was, _)) if was.size > bytes)
            || Stamp::at(self.folder.folder().as_file(), path.path())
                .is_ok_and(|it| it.size > bytes)
    }
}

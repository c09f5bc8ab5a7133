//! One copy of the project. What work changes there is a draft in the project's record, from which
//! another copy can be made the same, apart from its git folder and its caches. Everything blocks.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::findings::ScanFindings;
use super::history::{Author, ChangeSource};
use super::index::{FolderIndex, Updates};
use super::limits::TrackingLimits;
use super::name::ProjectPath;
use super::pack::Pack;
use super::scan::Scanner;
use super::tree::{self, FileTree};
use super::version::{FileChange, StoredVersion};
use super::walk::Scan;
use reyn_exec::boot_id;
use reyn_host::config::Project;

const LOG: &str = "seen.jsonl";
/// The log is written anew at this size.
const LOG_BYTES: u64 = 64 << 20;

/// Nothing in a copy is synced, so what its log has seen holds only until the machine stops.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Line {
    boot: Option<String>,
    seen: Updates,
    holder: Option<CopyHolder>,
}

/// The work whose drafts are in a copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyHolder {
    pub author: Author,
    pub limits: TrackingLimits,
    /// A tool of its has begun, and what that changed is not on record yet.
    pub is_writing: bool,
    /// What kind of tool that is.
    #[serde(default)]
    pub tool: ChangeSource,
    /// When it began, by the disk's clock.
    #[serde(default)]
    pub since: Option<i64>,
    /// A command has run there, and the unit has not ended. The copy may hold what no draft does,
    /// such as a stash, so it goes to no other work.
    #[serde(default)]
    pub owns_it: bool,
    #[serde(default)]
    pub layout: CopyLayout,
    /// What only its last check has changed. That is taken back before its next tool.
    #[serde(default)]
    pub by_products: Vec<FileChange>,
    /// The submodules that it has checked out, and that the project has not.
    #[serde(default)]
    pub checkouts: Vec<ProjectPath>,
}

/// What a copy has other than plain copies of files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CopyLayout {
    /// These are the project's own, read-only.
    pub shared: Vec<ProjectPath>,
    /// Those of them that are installed dependencies, in which a command may scribble.
    pub dependencies: Vec<ProjectPath>,
    /// The git folders of repositories inside the project.
    pub repositories: Vec<ProjectPath>,
    /// Whether bubblewrap shows it at the project's path.
    pub is_mounted: bool,
}

pub struct ProjectCopy {
    /// It stands for the top of the repository, or else for the project.
    pub top: PathBuf,
    pub tree: FileTree,
    pub index: FolderIndex,
    pub holder: Option<CopyHolder>,
    /// Nothing has written there since its last scan.
    pub is_known: bool,
    project: Project,
    home: PathBuf,
    scanner: Scanner,
    log: File,
}

impl ProjectCopy {
    /// The one in `dir`, which may be new. `within` is the project's path in its repository.
    pub fn open(dir: &Path, within: &Path, project: &Project, home: &Path) -> io::Result<Self> {
        let top = dir.join("tree");
        fs::create_dir_all(top.join(within))?;
        let (index, holder) = Self::logged(dir);
        let mut copy = Self {
            tree: FileTree::of_copy(&Project::at(&top.join(within))?),
            top: top.canonicalize()?,
            index,
            holder,
            is_known: false,
            project: project.clone(),
            home: home.to_owned(),
            scanner: Scanner::new(project, home),
            log: File::options().create(true).append(true).open(dir.join(LOG))?,
        };
        // A line that was cut short would hide all that follows it.
        copy.rewrite_log(dir)?;
        Ok(copy)
    }

    pub fn logged(dir: &Path) -> (FolderIndex, Option<CopyHolder>) {
        let mut index = FolderIndex::default();
        let mut holder = None;
        let logged = fs::read(dir.join(LOG)).unwrap_or_default();
        for mut line in
            serde_json::Deserializer::from_slice(&logged).into_iter::<Line>().map_while(Result::ok)
        {
            line.forget_other_boot();
            index.update(line.seen);
            holder = line.holder;
        }
        (index, holder)
    }

    /// Of the one in `dir`, without going through all of its log.
    pub fn holder_in(dir: &Path) -> Option<CopyHolder> {
        let logged = fs::read(dir.join(LOG)).unwrap_or_default();
        let mut lines = logged.rsplit(|&byte| byte == b'\n');
        let mut last = lines.find_map(|it| serde_json::from_slice::<Line>(it).ok())?;
        last.forget_other_boot();
        last.holder
    }

    /// A kill must not leave it without its holder.
    fn rewrite_log(&mut self, dir: &Path) -> io::Result<()> {
        let temporary = dir.join("seen.tmp");
        _ = fs::remove_file(&temporary);
        self.log = File::options().create(true).append(true).open(&temporary)?;
        self.append(self.index.whole())?;
        fs::rename(temporary, dir.join(LOG))
    }

    fn append(&mut self, seen: Updates) -> io::Result<Updates> {
        let line = Line { boot: boot_id().map(str::to_owned), seen, holder: self.holder.clone() };
        self.log.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
        Ok(line.seen)
    }

    /// Takes in what a scan has seen, and who holds it now.
    pub fn note(&mut self, seen: Updates, holder: Option<CopyHolder>) -> io::Result<()> {
        self.holder = holder;
        let seen = self.append(seen).inspect_err(|_| self.forget_scans())?;
        self.index.update(seen);
        if self.log.metadata()?.len() > LOG_BYTES.max(self.index.size as u64 * 1000) {
            self.rewrite_log(&self.top.with_file_name(""))?;
        }
        Ok(())
    }

    pub fn clock(&self) -> io::Result<i64> {
        tree::clock(&self.log)
    }

    /// Unless what it finds is noted, call [`Self::forget_scans`].
    pub fn scan(
        &mut self,
        original: &FolderIndex,
        limits: &TrackingLimits,
        pack: Option<&mut Pack>,
    ) -> io::Result<ScanFindings> {
        // Every file would seem to have been deleted by the work.
        if self.tree.project.is_deleted() {
            return Err(io::Error::other(format!("{} has been deleted", self.top.display())));
        }
        let scan = Scan {
            tree: &self.tree,
            index: &self.index,
            original: Some(original),
            limits,
            now: self.clock()?,
        };
        let scanned = self.scanner.scan(scan, pack);
        scanned.inspect_err(|_| self.forget_scans())
    }

    pub fn forget_scans(&mut self) {
        self.scanner = Scanner::new(&self.project, &self.home);
    }

    /// Makes `path` hold `version`, in place of whatever is there. It needs no care for saves or
    /// crashes. Where the folder above is missing, it does nothing.
    pub fn put(
        &self,
        path: &ProjectPath,
        version: Option<StoredVersion>,
        content: &[u8],
    ) -> io::Result<()> {
        let (above, name) = path.split();
        let Some(above) = self.tree.enter(&above)? else { return Ok(()) };
        let name = name.path().as_os_str();
        above.remove(name)?;
        let Some(StoredVersion { mode, .. }) = version else { return Ok(()) };
        if mode.is_link() {
            return Ok(rustix::fs::symlinkat(content, above.as_file(), name)?);
        }
        if mode.is_folder() {
            let made = above.create(name.as_ref(), |_, _| Ok(()))?;
            return made
                .as_file()
                .set_permissions(Permissions::from_mode(mode.permissions() | 0o700));
        }
        let mut file = above.file(name, OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(mode.permissions()))
    }
}

impl Line {
    fn forget_other_boot(&mut self) {
        if boot_id().is_none() || self.boot.as_deref() != boot_id() {
            self.seen.clear();
            if let Some(holder) = &mut self.holder {
                holder.is_writing = false;
            }
        }
    }
}

//! The files in `.reyn/changes/`, which only the project's owner writes.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::history::{Author, Change, ChangeHistory, HistoryRecord};
use super::index::{FolderIndex, IndexEntry, Update, Updates};
use super::limits::TrackingLimits;
use super::name::ProjectPath;
use super::pack::Pack;
use super::tree::{self, SECOND, Stamp};
use super::version::{FileChange, Hash, StoredVersion, with_content};
use reyn_host::config::folder::{self, Folder};
use reyn_host::config::{Project, User};

const DIR: &str = ".reyn/changes";
const JOURNAL: &str = "journal.jsonl";
pub const VERSIONS: &str = "versions";
/// It exists while an owner may have something unfinished, and is touched while that lives.
const BUSY: &str = "busy";
/// It shows that this user's reyn wrote the record in this project, so that it came with no clone.
const SEAL: &str = "seal";
/// The versions are swept once they have doubled, and grown by this much besides.
const PACK_SLACK: u64 = 256 << 20;
/// The journal is written anew when this much of it is out of date.
const SLACK: u64 = 16 << 20;
/// More than a file of the index takes in the journal.
const ENTRY_BYTES: u64 = 400;

/// One line of the journal, which takes effect whole or not at all.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalLine {
    /// First, so that a reader can pass over the lines without any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryRecord>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub seen: Updates,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub began: BTreeMap<u64, RunningCommand>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<u64>,
    /// It holds until the next line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<WriteIntent>,
}

/// A command whose changes are being tracked.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunningCommand {
    pub author: Author,
    pub limits: TrackingLimits,
    /// By the disk's clock.
    pub since: i64,
}

/// What reyn itself is about to write.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteIntent {
    FileTool { author: Author, before: Vec<(ProjectPath, Option<StoredVersion>)> },
    Apply(Vec<FileChange>),
}

#[derive(Default)]
pub struct Contents {
    pub history: ChangeHistory,
    pub index: FolderIndex,
    pub running: BTreeMap<u64, RunningCommand>,
    pub intent: Option<WriteIntent>,
    /// Of the lines that hold no history.
    scan_bytes: u64,
}

impl Contents {
    fn add(&mut self, line: JournalLine, bytes: usize) {
        self.scan_bytes += if line.history.is_empty() { bytes as u64 } else { 0 };
        for record in line.history {
            self.history.add(record);
        }
        self.index.update(line.seen);
        for id in &line.ended {
            drop(self.running.remove(id));
        }
        self.running.extend(line.began);
        self.intent = line.intent;
    }

    /// Takes in the lines that start with `start`.
    fn read(project: &Project, start: &[u8]) -> io::Result<Self> {
        let (mut contents, mut bytes) = (Self::default(), Vec::new());
        open(project, JOURNAL)?.map(|mut file| file.read_to_end(&mut bytes)).transpose()?;
        for line in bytes.split(|&byte| byte == b'\n').filter(|line| line.starts_with(start)) {
            match serde_json::from_slice(line) {
                Ok(parsed) => contents.add(parsed, line.len()),
                Err(error) if error.is_data() => {
                    return Err(io::Error::other(format!(
                        "{DIR}/{JOURNAL} is damaged, or from a newer reyn: {error}. Upgrade reyn, \
                         or delete {DIR} to give up what it records"
                    )));
                }
                // A crash or a full disk cut it short.
                Err(_) => {}
            }
        }
        Ok(contents)
    }
}

impl ChangeHistory {
    pub fn read(project: &Project) -> io::Result<Self> {
        Ok(Contents::read(project, b"{\"history\"")?.history)
    }
}

pub fn open(project: &Project, name: &str) -> io::Result<Option<File>> {
    let Some(dir) = tree::enter(project.folder(), DIR.as_ref())? else { return Ok(None) };
    match tree::open(dir.as_file(), name.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => {
            opened.map(Some).map_err(reyn_host::config::cannot("read", &Path::new(DIR).join(name)))
        }
    }
}

pub fn exists(project: &Project) -> bool {
    project.folder().identity_of(DIR.as_ref()).is_some()
}

/// Whether an owner is recording changes, or was killed while it did.
pub fn is_unsettled(project: &Project) -> bool {
    project.folder().identity_of(&Path::new(DIR).join(BUSY)).is_some()
}

/// Says that the owner still lives.
pub fn touch(project: &Project) {
    if let Ok(Some(busy)) = open(project, BUSY) {
        let _ = busy.set_modified(SystemTime::now());
    }
}

pub struct Store {
    project: Project,
    user: User,
    journal: File,
    busy: File,
    pub pack: Pack,
    pub contents: Contents,
    /// When the owner before this one last gave a sign of life, by the disk's clock.
    pub last_alive: i64,
    /// The size of the versions when they were opened or last swept.
    swept_bytes: u64,
    /// The journal may name versions that have been deleted.
    is_stale: bool,
    /// The journal may end in part of a line.
    is_torn: bool,
    dropped: Vec<u64>,
}

impl Store {
    pub fn open(project: &Project, user: &User) -> io::Result<Self> {
        let dir = create(project)?;
        let mut contents = Contents::read(project, b"{")?;
        let (journal, versions) = (file(&dir, JOURNAL)?, file(&dir, VERSIONS)?);
        if versions.metadata()?.len() == 0 && contents.index.hashes().next().is_some() {
            contents.index = FolderIndex::default();
            contents.running.clear();
        }
        let is_settled = !is_unsettled(project);
        let busy = file(&dir, BUSY)?;
        dir.sync()?;
        let (alive, length) = (busy.metadata()?, journal.metadata()?.len());
        let mut store = Self {
            project: project.clone(),
            last_alive: alive.mtime().saturating_mul(SECOND),
            user: user.clone(),
            swept_bytes: versions.metadata()?.len(),
            is_stale: false,
            is_torn: length > 0,
            dropped: Vec::new(),
            pack: Pack::of(versions, user),
            journal,
            busy,
            contents,
        };
        if is_settled {
            // The last owner left in good order, though it may not have been able to write so.
            store.drop_commands();
            store.contents.intent = None;
        }
        let mut seal = String::new();
        _ = open(project, SEAL)?.map(|file| file.take(100).read_to_string(&mut seal));
        let is_own = user.has_sealed(project, &seal);
        if !(is_own && is_settled) {
            store.forget_missing_versions()?;
        }
        if !is_own {
            store.adopt(&dir)?;
        }
        Ok(store)
    }

    /// The next scan copies those files again.
    fn forget_missing_versions(&mut self) -> io::Result<()> {
        let mut updates = Updates::new();
        for (folder, listing) in &self.contents.index.folders {
            let mut entries = Vec::new();
            for (name, entry) in &listing.entries {
                if let IndexEntry::File(stamp, Some(version)) = *entry
                    && !self.pack.has(version.hash)?
                {
                    entries.push((
                        name.clone(),
                        Some(IndexEntry::File(Stamp { changed: 0, ..stamp }, None)),
                    ));
                }
            }
            if !entries.is_empty() {
                updates.insert(folder.clone(), Some(Update { head: listing.head, entries }));
            }
        }
        self.is_stale |= !updates.is_empty();
        self.contents.index.update(updates);
        Ok(())
    }

    /// A record that came with a cloned project could else have a hook written into its repository.
    fn adopt(&mut self, dir: &Folder) -> io::Result<()> {
        let Contents { history, intent, .. } = &mut self.contents;
        let names_git = |intent: &mut WriteIntent| match intent {
            WriteIntent::FileTool { before, .. } => before.iter().any(|(path, _)| path.is_git()),
            WriteIntent::Apply(files) => files.iter().any(|file| file.path.is_git()),
        };
        let had_intent = intent.take_if(names_git).is_some();
        if history.forget_git() || had_intent {
            self.rewrite_journal(dir)?;
        }
        // On a full disk it is tried again at the next start.
        if let Err(error) = self.seal(dir) {
            tracing::warn!("{DIR} was not sealed: {error}");
        }
        Ok(())
    }

    fn seal(&self, dir: &Folder) -> io::Result<()> {
        let seal = self.user.seal(&self.project)?;
        dir.replace(SEAL.as_ref(), ".seal.tmp".as_ref(), |file| file.write_all(seal.as_bytes()))
            .map(drop)
    }

    pub fn clock(&self) -> io::Result<i64> {
        tree::clock(&self.busy)
    }

    /// The versions that `line` names are synced before it. It is synced itself unless it only
    /// tells of scans, so that a command that changes nothing waits for no disk.
    pub fn commit(&mut self, mut line: JournalLine) -> io::Result<()> {
        line.ended.extend(&self.dropped);
        let path = Path::new(DIR).join(JOURNAL);
        let held = folder::identity(&self.journal.metadata()?);
        self.pack.sync()?;
        let mut bytes = if self.is_torn { b"\n".to_vec() } else { Vec::new() };
        serde_json::to_writer(&mut bytes, &line)?;
        bytes.push(b'\n');
        if self.project.folder().identity_of(&path) != Some(held) {
            // Someone has deleted it, as `git clean -fdx` does.
            let dir = create(&self.project)?;
            self.seal(&dir)?;
            self.rewrite_journal(&dir)?;
            self.rewrite_versions(&dir, None)?;
        }
        let is_vital =
            !line.history.is_empty() || line.intent.is_some() || self.contents.intent.is_some();
        let length = self.journal.metadata()?.len();
        let appended = self.append(&bytes, is_vital);
        self.is_torn = appended.is_err();
        appended.inspect_err(|_| drop(self.journal.set_len(length)))?;
        self.dropped.clear();
        self.contents.add(line, bytes.len());
        Ok(())
    }

    /// Whether much of it is out of date. It says so once.
    pub fn needs_sweep(&mut self) -> bool {
        let Contents { scan_bytes, index, .. } = &mut self.contents;
        let pack_bytes = self.pack.bytes().unwrap_or_default();
        let is_due = *scan_bytes > SLACK + index.size as u64 * ENTRY_BYTES
            || pack_bytes > PACK_SLACK + 2 * self.swept_bytes.max(index.kept_bytes);
        if is_due {
            *scan_bytes = 0;
            self.swept_bytes = pack_bytes;
        }
        is_due
    }

    fn append(&mut self, bytes: &[u8], is_vital: bool) -> io::Result<()> {
        #[cfg(test)]
        super::tests::fault()?;
        self.journal.write_all(bytes)?;
        #[cfg(test)]
        super::tests::fault()?;
        if is_vital { self.journal.sync_data() } else { Ok(()) }
    }

    /// Writes both files anew, with only what is still needed, and the versions in `wanted`.
    pub fn sweep(&mut self, mut wanted: HashSet<Hash>) -> io::Result<()> {
        let Contents { history, index, intent, .. } = &self.contents;
        let undos = history.undos.iter().filter(|undo| !undo.is_redone);
        let changes = history.changes.iter().chain(&history.drafts).flat_map(Change::all_files);
        let files = changes.chain(undos.flat_map(|undo| &undo.files));
        wanted.extend(files.flat_map(FileChange::hashes).chain(index.hashes()));
        match intent {
            Some(WriteIntent::Apply(files)) => {
                wanted.extend(files.iter().flat_map(FileChange::hashes));
            }
            Some(WriteIntent::FileTool { before, .. }) => {
                wanted.extend(before.iter().filter_map(|it| Some(with_content(it.1)?.hash)));
            }
            None => {}
        }
        let dir = create(&self.project)?;
        // The journal goes first, so that it never names a version that has been swept.
        if let Err(error) = self.rewrite_journal(&dir) {
            if !is_out_of_space(&error) {
                return Err(error);
            }
            self.is_stale = true;
            self.pack.release(&wanted)?;
            self.rewrite_journal(&dir)?;
        }
        match self.rewrite_versions(&dir, Some(&wanted)) {
            Err(error) if is_out_of_space(&error) => self.pack.release(&wanted),
            rewritten => rewritten,
        }
    }

    fn rewrite_journal(&mut self, dir: &Folder) -> io::Result<()> {
        let Contents { history, index, running, intent, .. } = &self.contents;
        let changes = history.changes.iter().cloned().map(HistoryRecord::Change);
        let records = changes.chain(history.undos.iter().cloned().map(HistoryRecord::Undo));
        let records = records.chain(history.drafts.iter().cloned().map(HistoryRecord::Draft));
        let lines =
            records.map(|record| JournalLine { history: vec![record], ..JournalLine::default() });
        let (seen, began, intent) = (index.whole(), running.clone(), intent.clone());
        let last = JournalLine { seen, began, intent, ..JournalLine::default() };
        self.busy = file(dir, BUSY)?;
        self.journal = dir.replace(JOURNAL.as_ref(), ".journal.tmp".as_ref(), |file| {
            let mut file = BufWriter::new(file);
            for line in lines.chain([last]) {
                serde_json::to_writer(&mut file, &line)?;
                file.write_all(b"\n")?;
            }
            file.flush()
        })?;
        self.is_stale = false;
        Ok(())
    }

    /// Keeps the versions in `wanted`, or else all.
    fn rewrite_versions(&mut self, dir: &Folder, wanted: Option<&HashSet<Hash>>) -> io::Result<()> {
        let fill = |file: &mut File| self.pack.copy_to(file, wanted);
        let versions = dir.replace(VERSIONS.as_ref(), ".versions.tmp".as_ref(), fill)?;
        self.pack = Pack::of(versions, &self.user);
        self.swept_bytes = self.pack.bytes()?;
        Ok(())
    }

    /// Ends the running commands even though nothing can be written. The next line says so.
    pub fn drop_commands(&mut self) {
        self.dropped.extend(std::mem::take(&mut self.contents.running).into_keys());
    }

    pub fn is_idle(&self) -> bool {
        self.contents.running.is_empty() && self.contents.intent.is_none()
    }

    /// Says that the next owner has nothing to finish.
    pub fn close(mut self) -> io::Result<()> {
        if self.is_stale {
            self.rewrite_journal(&create(&self.project)?)?;
        }
        self.project.folder().enter(DIR.as_ref())?.remove(BUSY.as_ref())
    }

    pub fn delete(self) -> io::Result<()> {
        let (above, name) = folder::split(DIR.as_ref())?;
        let above = self.project.folder().enter(above)?;
        // First, for the same reason as in `rewrite`.
        above.enter(name.as_ref())?.remove(JOURNAL.as_ref())?;
        above.remove(name).and_then(|()| above.sync())
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

fn create(project: &Project) -> io::Result<Folder> {
    project.create_dir()?;
    project.folder().create(DIR.as_ref(), |grown, _| grown.sync())
}

fn file(dir: &Folder, name: &str) -> io::Result<File> {
    let file = dir.file(name.as_ref(), OFlags::CREATE | OFlags::NONBLOCK)?;
    let refusal = || io::Error::other(format!("{DIR}/{name} is not a file"));
    file.metadata()?.is_file().then_some(file).ok_or_else(refusal)
}

//! Attributes changes to their authors. Everything blocks.
//!
//! The project is scanned whenever a command begins or ends, and what has changed since the last scan
//! belongs to the commands that were running in between. If none was, it is the user's own.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use jiff::Timestamp;

use super::copies::Copies;
use super::findings::{ScanFindings, Window};
use super::history::{Author, Change, ChangeSource, HistoryRecord};
use super::index::FolderIndex;
use super::limits::{self, TrackingLimits};
use super::name::ProjectPath;
use super::pack::Storage;
use super::scan::Scanner;
use super::store::{self, JournalLine, RunningCommand, Store, WriteIntent};
use super::tree::{FileTree, SECOND};
use super::version::{FileChange, StoredVersion, with_content};
use super::walk::Scan;
use super::{apply, git_history, replace, unkept};
use reyn_host::config::{Project, User};
use reyn_protocol::{Job, lock};

/// What changes later than this after an owner's last sign of life is not put down to its commands.
pub const AFTERMATH: i64 = 60 * SECOND;
/// A project that is too large is scanned again after so many times as long as that took to find.
const RESPITE: u32 = 20;

/// The inodes of the files that clients print to, for as long as each client stays.
pub type Outputs = Arc<Mutex<Vec<Weak<Vec<u64>>>>>;

pub struct Start {
    pub id: u64,
    pub author: Author,
    pub limits: TrackingLimits,
}

pub struct Recorder {
    pub project: Project,
    pub user: User,
    pub copies: Copies,
    /// Opened when it is first needed.
    pub store: Option<Store>,
    pub scanner: Scanner,
    pub outputs: Outputs,
    /// Those as of the last scan, as a client's last lines are found after it has left.
    recent_outputs: Vec<u64>,
    tree: Option<FileTree>,
    /// The limits that the project was found to be over, how, and until when that is believed.
    too_large: Option<(TrackingLimits, String, Instant)>,
    /// Those on record as having run a command that was not tracked.
    untracked: BTreeSet<Vec<Job>>,
    notices: BTreeSet<String>,
    untold: Vec<String>,
    is_closed: bool,
}

impl Recorder {
    pub fn new(project: &Project, user: &User) -> Self {
        Self {
            project: project.clone(),
            user: user.clone(),
            copies: Copies::new(user.copies_dir(project)),
            store: None,
            scanner: Scanner::new(project, &user.home),
            outputs: Outputs::default(),
            recent_outputs: Vec::new(),
            tree: None,
            too_large: None,
            untracked: BTreeSet::new(),
            notices: BTreeSet::new(),
            untold: Vec::new(),
            is_closed: false,
        }
    }

    /// Finishes whatever the last owner left.
    pub fn recover(&mut self) {
        if store::is_unsettled(&self.project)
            && let Err(error) = self.recover_copies()
        {
            tracing::error!("the changes of the last run were not settled: {error}");
        }
    }

    /// With no intent standing.
    pub fn store(&mut self) -> io::Result<&mut Store> {
        if self.is_closed {
            return Err(io::Error::other("the engine is leaving"));
        }
        if self.store.is_none() {
            let store = self.store.insert(Store::open(&self.project, &self.user)?);
            if !store.is_idle() {
                let ended = store.contents.running.keys().copied().collect();
                let until = store.last_alive.saturating_add(AFTERMATH);
                let recovered =
                    self.conclude(JournalLine { ended, ..JournalLine::default() }, Some(until));
                recovered.inspect_err(|_| self.store = None)?;
            }
        } else if self.opened()?.contents.intent.is_some() {
            self.conclude(JournalLine::default(), None)?;
        }
        self.opened()
    }

    pub fn tree(&mut self) -> FileTree {
        self.tree.get_or_insert_with(|| FileTree::of(&self.project, &self.user.home)).clone()
    }

    /// With whatever intent stands.
    pub fn opened(&mut self) -> io::Result<&mut Store> {
        self.store.as_mut().ok_or_else(|| io::Error::other("the record of changes is not open"))
    }

    /// Each is given once.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.untold)
    }

    pub fn notify(&mut self, notice: String) {
        if self.notices.insert(notice.clone()) {
            self.untold.push(notice);
        }
    }

    /// One scan serves all the commands that begin or end now.
    pub fn pass(&mut self, starts: Vec<Start>, mut ended: Vec<u64>) {
        let starts: Vec<_> = starts.into_iter().filter(|it| !ended.contains(&it.id)).collect();
        let running = self.store.as_ref().map(|store| &store.contents.running);
        ended.retain(|id| running.is_some_and(|running| running.contains_key(id)));
        if starts.is_empty() && ended.is_empty() {
            return;
        }
        let line = self.store().and_then(|store| store.clock()).map(|since| {
            let begin =
                |Start { id, author, limits }| (id, RunningCommand { author, limits, since });
            JournalLine {
                began: starts.into_iter().map(begin).collect(),
                ended,
                ..JournalLine::default()
            }
        });
        if let Err(error) = line.and_then(|line| self.commit(line, &[], None)) {
            self.give_up(&error);
        }
        self.tidy();
    }

    /// The commands that are running have lost their starting point, so nothing more is theirs.
    fn give_up(&mut self, error: &io::Error) {
        if let Some(store) = &mut self.store {
            store.drop_commands();
        }
        self.notify(format!("changes to files are not being recorded: {error}"));
    }

    /// Call it just before a file tool writes `path`, and [`Self::after_write`] before anything else.
    pub fn before_write(&mut self, author: Author, path: &ProjectPath) {
        let prepare = |this: &mut Self| {
            this.catch_up()?;
            store::touch(&this.project);
            let mut before = Vec::new();
            for path in [path.clone()].into_iter().chain(path.folders()) {
                before.push((path.clone(), this.keep(&path, None)?));
            }
            let intent = Some(WriteIntent::FileTool { author, before });
            this.opened()?.commit(JournalLine { intent, ..JournalLine::default() })
        };
        prepare(self).unwrap_or_else(|error| self.give_up(&error));
    }

    pub fn after_write(&mut self) {
        if self.store.is_some()
            && let Err(error) = self.store().map(drop)
        {
            // Later, the file could hold the user's edits too.
            let intent = self.store.as_mut().map(|store| &mut store.contents.intent);
            intent.map(|intent| intent.take_if(|it| matches!(it, WriteIntent::FileTool { .. })));
            self.give_up(&error);
        }
    }

    /// Gives the running commands what they have changed so far.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if self.store()?.is_idle() {
            Ok(())
        } else {
            self.commit(JournalLine::default(), &[], None)
        }
    }

    fn keep(
        &mut self,
        path: &ProjectPath,
        earlier: Option<StoredVersion>,
    ) -> io::Result<Option<StoredVersion>> {
        let tree = self.tree();
        self.keep_from(&tree, path, earlier)
    }

    /// Stores what `path` holds now, in the project or a copy, and gives its version.
    pub fn keep_from(
        &mut self,
        tree: &FileTree,
        path: &ProjectPath,
        earlier: Option<StoredVersion>,
    ) -> io::Result<Option<StoredVersion>> {
        let Some((version, content)) = tree.read(path)? else { return Ok(None) };
        if !version.mode.is_folder() {
            self.scanner.rules.refresh();
            let is_private = self.scanner.rules.is_private(self.project.folder().as_file(), path);
            let like = with_content(earlier).map(|it| it.hash);
            self.opened()?.pack.put(version.hash, &content, Storage { like, is_private })?;
        }
        Ok(Some(version))
    }

    /// Settles any intent, and commits `line`. `until` is given after a crash.
    fn conclude(&mut self, mut line: JournalLine, until: Option<i64>) -> io::Result<()> {
        let tree = self.tree();
        let mut files = Vec::new();
        match self.opened()?.contents.intent.clone() {
            Some(WriteIntent::Apply(steps)) => {
                apply::roll_back(&tree, &mut self.opened()?.pack, &steps)?;
            }
            Some(WriteIntent::FileTool { author, before }) => {
                for (path, before) in before.into_iter().rev() {
                    let changed = tree.stamp(&path).map(|it| it.changed);
                    if changed.is_some_and(|changed| until.is_none_or(|until| changed <= until)) {
                        files.push(FileChange { after: self.keep(&path, before)?, path, before });
                    }
                }
                files.retain(|file| file.before != file.after);
                let source = until.map_or(ChangeSource::FileTool, |_| ChangeSource::CutShort);
                let ignored = self.ignored_of(&files);
                let change = Change {
                    authors: vec![author],
                    files: files.clone(),
                    ignored,
                    source,
                    ..Change::default()
                };
                self.add(&mut line, change)?;
            }
            None => {}
        }
        self.commit(line, &files, until)
    }

    pub fn ignored_of(&mut self, files: &[FileChange]) -> BTreeSet<ProjectPath> {
        let rules = &mut self.scanner.rules;
        rules.refresh();
        let root = self.project.folder().as_file();
        let paths = files.iter().map(|file| &file.path);
        paths.filter(|path| rules.is_ignored(root, path, false)).cloned().collect()
    }

    fn add(&mut self, line: &mut JournalLine, change: Change) -> io::Result<()> {
        let id = self.opened()?.contents.history.next_id() + line.history.len() as u64;
        if !change.authors.is_empty()
            && (!change.is_empty() || matches!(change.source, ChangeSource::Untracked(_)))
        {
            line.history.push(HistoryRecord::Change(Change { id, at: Timestamp::now(), ..change }));
        }
        Ok(())
    }

    /// Commits `line`, with a scan if any command runs. reyn itself has just written `own`.
    pub fn commit(
        &mut self,
        mut line: JournalLine,
        own: &[FileChange],
        until: Option<i64>,
    ) -> io::Result<()> {
        let running: Vec<_> = self.opened()?.contents.running.clone().into_iter().collect();
        let newest = line.began.values().chain(running.iter().map(|(_, it)| it)).next();
        let Some(limits) = newest.map(|newest| newest.limits.clone()) else {
            return self.opened()?.commit(line);
        };
        let mut authors: Vec<_> = running.iter().map(|(_, it)| it.author.clone()).collect();
        authors.dedup();
        let change = match self.scan(&limits) {
            Ok(findings) => {
                let began = running.iter().map(|(_, it)| it.since).min().unwrap_or_default();
                let source = until.map_or(ChangeSource::Command, |_| ChangeSource::CutShort);
                let mut change = Change::default();
                if !authors.is_empty() {
                    let found = self.change_of_commands(&findings, own, began, until);
                    change = found.inspect_err(|_| self.forget_scans())?;
                }
                line.seen = findings.updates;
                Change { authors, source, ..change }
            }
            Err(reason) => {
                self.notify(format!(
                    "what commands change here is not tracked, and cannot be undone: {reason}"
                ));
                line.ended = running.iter().map(|(id, _)| *id).collect();
                authors.extend(std::mem::take(&mut line.began).into_values().map(|it| it.author));
                authors.retain(|author| self.untracked.insert(author.jobs.clone()));
                if authors.is_empty() && line.ended.is_empty() {
                    return Ok(());
                }
                Change { authors, source: ChangeSource::Untracked(reason), ..Change::default() }
            }
        };
        self.add(&mut line, change)?;
        self.opened()?.commit(line).inspect_err(|_| self.forget_scans())
    }

    /// What a scan has found, less what reyn itself has written.
    fn change_of_commands(
        &mut self,
        findings: &ScanFindings,
        own: &[FileChange],
        began: i64,
        until: Option<i64>,
    ) -> io::Result<Change> {
        let current: Vec<_> = lock(&self.outputs)
            .iter()
            .filter_map(Weak::upgrade)
            .flat_map(|it| it.to_vec())
            .collect();
        let outputs =
            [std::mem::replace(&mut self.recent_outputs, current.clone()), current].concat();
        let ended = until.unwrap_or(i64::MAX);
        let mut change =
            findings.change(Window { began, ended, owns_arrivals: false, outputs: &outputs });
        let written = |path: &ProjectPath| own.binary_search_by(|it| it.path.cmp(path)).ok();
        for file in &mut change.files {
            file.before = written(&file.path).map_or(file.before, |at| own[at].after);
        }
        change.files.retain(|file| file.before != file.after);
        change.displaced.retain(|file| written(&file.path).is_none());
        change.left_out.retain(|path| written(path).is_none());
        change.lost.retain(|path| written(path).is_none());
        let tree = self.tree();
        git_history::keep_only_losses(&mut change, &tree, &mut self.opened()?.pack)?;
        for file in change.files.iter().filter(|file| with_content(file.after).is_some()) {
            if !change.ignored.contains(&file.path) && replace::is_being_written(&tree, &file.path)
            {
                change.in_use.insert(file.path.clone());
            }
        }
        Ok(change)
    }

    /// Brings the index up to date. Within, an error says why that cannot be done.
    pub fn look(&mut self, limits: &TrackingLimits) -> io::Result<Result<(), String>> {
        self.catch_up()?;
        if !self.opened()?.is_idle() {
            return Ok(Ok(()));
        }
        match self.scan(limits) {
            Ok(findings) if findings.updates.is_empty() => Ok(Ok(())),
            Ok(findings) => {
                let line = JournalLine { seen: findings.updates, ..JournalLine::default() };
                self.opened()?.commit(line).inspect_err(|_| self.forget_scans()).map(Ok)
            }
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// What a command could destroy for good. An error says why that may be anything.
    pub fn unkept(&mut self, limits: &TrackingLimits) -> Result<Vec<PathBuf>, String> {
        self.look(limits).map_err(|error| error.to_string())??;
        let tree = self.tree();
        let index = &self.opened().map_err(|error| error.to_string())?.contents.index;
        unkept::places(index, &tree)
    }

    fn scan(&mut self, limits: &TrackingLimits) -> Result<ScanFindings, String> {
        let began = Instant::now();
        if let Some((tried, reason, until)) = &self.too_large
            && (tried == limits && began < *until)
        {
            return Err(reason.clone());
        }
        let tree = self.tree();
        let Self { store: Some(store), scanner, .. } = self else {
            return Ok(ScanFindings::default());
        };
        let scanned = store.clock().and_then(|now| {
            scanner.scan(
                Scan { tree: &tree, index: &store.contents.index, original: None, limits, now },
                Some(&mut store.pack),
            )
        });
        let error = match scanned {
            Ok(findings) => return Ok(findings),
            Err(error) => error,
        };
        self.too_large = None;
        if limits::is_over_limit(&error) {
            // A scan from nothing leaves out an ignored folder that has grown too full.
            let may_fit_anew = store.contents.index.size > 0;
            let seen =
                store.contents.index.folders.keys().map(|folder| (folder.clone(), None)).collect();
            if !(may_fit_anew
                && store.contents.intent.is_none()
                && store.commit(JournalLine { seen, ..JournalLine::default() }).is_ok())
            {
                self.too_large =
                    Some((limits.clone(), error.to_string(), began + began.elapsed() * RESPITE));
            }
        }
        self.forget_scans();
        Err(error.to_string())
    }

    /// For when what a scan has seen does not reach the index.
    fn forget_scans(&mut self) {
        self.scanner = Scanner::new(&self.project, &self.user.home);
    }

    /// Call it only between changes, when every version that is needed is named somewhere.
    pub fn tidy(&mut self) {
        if self.store.as_mut().is_some_and(Store::needs_sweep)
            && let Err(error) = self.sweep()
        {
            tracing::warn!("the record of changes was not tidied: {error}");
        }
    }

    fn sweep(&mut self) -> io::Result<()> {
        let in_use = self.copies.versions_in_use();
        self.opened()?.sweep(in_use)
    }

    /// Deletes the changes of authors that are gone, and every copy that nothing needs.
    pub fn forget(&mut self, is_gone: impl Fn(&Author, Timestamp) -> bool) -> io::Result<()> {
        self.copies.delete_unused(|author| is_gone(author, Timestamp::now()))?;
        if self.store.is_none() && !store::exists(&self.project) {
            return Ok(());
        }
        let has_copies = self.copies.are_in_use();
        let store = self.store()?;
        store.contents.history.forget(is_gone);
        if store.is_idle() && !has_copies {
            store.contents.index = FolderIndex::default();
            if store.contents.history.jobs().next().is_none() {
                return self.store.take().map_or(Ok(()), Store::delete);
            }
        }
        self.sweep()
    }

    /// Records what the commands that were still running have changed, and nothing after that.
    pub fn close(&mut self) {
        let running = self.store.iter().flat_map(|store| store.contents.running.keys());
        self.pass(Vec::new(), running.copied().collect());
        self.take_back(|_| true);
        self.is_closed = true;
        if let Some(Err(error)) = self.store.take().filter(Store::is_idle).map(Store::close) {
            tracing::warn!("changes were left unsettled: {error}");
        }
    }
}

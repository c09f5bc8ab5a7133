//! Attributes changes to their authors. Everything blocks.
//!
//! The project is scanned whenever a command begins or ends, and what has changed since the last scan
//! belongs to the commands that were running in between. If none was, it is the user's own.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use jiff::Timestamp;

use super::apply;
use super::copies::Copies;
use super::history::{Author, Change, Record, Source};
use super::index::Index;
use super::name::Name;
use super::rules::Rules;
use super::scan::{self, Limits, Scanner};
use super::store::{self, Intent, Line, Running, Store};
use super::tree::{SECOND, Stamp};
use super::version::{FileChange, Version};
use crate::config::Project;
use crate::protocol::Job;

/// What changes later than this after an owner's last sign of life is not put down to its commands.
pub const AFTERMATH: i64 = 60 * SECOND;
/// A project that is too large is scanned again after so many times as long as that took to find.
const RESPITE: u32 = 20;

pub struct Start {
    pub id: u64,
    pub author: Author,
    pub limits: Limits,
}

pub struct Recorder {
    pub project: Project,
    pub home: PathBuf,
    pub copies: Copies,
    /// Opened when it is first needed.
    pub store: Option<Store>,
    rules: Rules,
    /// The limits that the project was found to be over, how, and until when that is believed.
    too_large: Option<(Limits, String, Instant)>,
    /// Those on record as having run a command that was not tracked.
    untracked: BTreeSet<Vec<Job>>,
    notices: BTreeSet<String>,
    untold: Vec<String>,
    is_closed: bool,
}

impl Recorder {
    pub fn new(project: &Project, home: PathBuf, copies: PathBuf) -> Self {
        Self {
            project: project.clone(),
            home,
            copies: Copies::new(copies),
            store: None,
            rules: Rules::default(),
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
            let store = self.store.insert(Store::open(&self.project)?);
            if !store.is_idle() {
                let ended = store.contents.running.keys().copied().collect();
                let until = store.last_alive.saturating_add(AFTERMATH);
                let recovered = self.conclude(Line { ended, ..Line::default() }, Some(until));
                recovered.inspect_err(|_| self.store = None)?;
            }
        } else if self.opened()?.contents.intent.is_some() {
            self.conclude(Line::default(), None)?;
        }
        self.opened()
    }

    fn opened(&mut self) -> io::Result<&mut Store> {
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
            let begin = |Start { id, author, limits }| (id, Running { author, limits, since });
            Line { began: starts.into_iter().map(begin).collect(), ended, ..Line::default() }
        });
        if let Err(error) = line.and_then(|line| self.commit(line, &[], None)) {
            self.give_up(&error);
        }
    }

    /// The commands that are running have lost their starting point, so nothing more is theirs.
    fn give_up(&mut self, error: &io::Error) {
        self.store.iter_mut().for_each(Store::drop_commands);
        self.notify(format!("changes to files are not being recorded: {error}"));
    }

    /// Call it just before a file tool writes `path`, and [`Self::after_write`] before anything else.
    pub fn before_write(&mut self, author: Author, path: &Name) {
        let prepare = |this: &mut Self| {
            this.catch_up()?;
            store::touch(&this.project);
            let mut before = Vec::new();
            for path in [path.clone()].into_iter().chain(path.folders()) {
                before.push((path.clone(), this.keep(&path)?));
            }
            let intent = Some(Intent::FileTool { author, before });
            this.opened()?.commit(Line { intent, ..Line::default() })
        };
        prepare(self).unwrap_or_else(|error| self.give_up(&error));
    }

    pub fn after_write(&mut self) {
        if self.store.is_some()
            && let Err(error) = self.store().map(drop)
        {
            // Later, the file could hold the user's edits too.
            let intent = self.store.as_mut().map(|store| &mut store.contents.intent);
            intent.map(|intent| intent.take_if(|it| matches!(it, Intent::FileTool { .. })));
            self.give_up(&error);
        }
    }

    /// Gives the running commands what they have changed so far.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if self.store()?.is_idle() { Ok(()) } else { self.commit(Line::default(), &[], None) }
    }

    fn keep(&mut self, path: &Name) -> io::Result<Option<Version>> {
        let project = self.project.clone();
        self.opened()?.pack.keep(project.folder(), path)
    }

    /// Settles any intent, and commits `line`. `until` is given after a crash.
    fn conclude(&mut self, mut line: Line, until: Option<i64>) -> io::Result<()> {
        let (project, mut files) = (self.project.clone(), Vec::new());
        let root = project.folder();
        match self.opened()?.contents.intent.clone() {
            Some(Intent::Apply(steps)) => apply::roll_back(root, &mut self.opened()?.pack, &steps)?,
            Some(Intent::FileTool { author, before }) => {
                for (path, before) in before.into_iter().rev() {
                    let changed = Stamp::at(root.as_file(), path.path()).map(|it| it.changed);
                    if changed.is_ok_and(|changed| until.is_none_or(|until| changed <= until)) {
                        files.push(FileChange { after: self.keep(&path)?, path, before });
                    }
                }
                files.retain(|file| file.before != file.after);
                let source = until.map_or(Source::FileTool, |_| Source::CutShort);
                let (authors, files) = (vec![author], files.clone());
                self.add(&mut line, Change { authors, files, source, ..Change::default() })?;
            }
            None => {}
        }
        self.commit(line, &files, until)
    }

    fn add(&mut self, line: &mut Line, change: Change) -> io::Result<()> {
        let id = self.opened()?.contents.history.next_id() + line.history.len() as u64;
        let is_empty = change.files.is_empty() && change.left_out.is_empty();
        if !change.authors.is_empty()
            && (!is_empty || matches!(change.source, Source::Untracked(_)))
        {
            line.history.push(Record::Change(Change { id, at: Timestamp::now(), ..change }));
        }
        Ok(())
    }

    /// Commits `line`, with a scan if any command runs. reyn itself has just written `own`.
    pub fn commit(
        &mut self,
        mut line: Line,
        own: &[FileChange],
        until: Option<i64>,
    ) -> io::Result<()> {
        let running: Vec<_> = self.opened()?.contents.running.clone().into_iter().collect();
        let newest = line.began.values().chain(running.iter().map(|(_, it)| it)).next();
        let Some(limits) = newest.map(|newest| newest.limits) else {
            return self.opened()?.commit(line);
        };
        let mut authors: Vec<_> = running.iter().map(|(_, it)| it.author.clone()).collect();
        authors.dedup();
        let change = match self.scan(limits) {
            Ok(scan) => {
                let began = running.iter().map(|(_, it)| it.since).min().unwrap_or_default();
                let (mut files, mut left_out) = scan.changes(began, until.unwrap_or(i64::MAX));
                let written = |path: &Name| own.binary_search_by(|it| it.path.cmp(path)).ok();
                for file in &mut files {
                    file.before = written(&file.path).map_or(file.before, |at| own[at].after);
                }
                files.retain(|file| file.before != file.after);
                left_out.retain(|path| written(path).is_none());
                let mut lost = scan.lost();
                lost.retain(|path| written(path).is_none());
                line.seen = scan.updates;
                let source = until.map_or(Source::Command, |_| Source::CutShort);
                Change { authors, files, left_out, lost, source, ..Change::default() }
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
                Change { authors, source: Source::Untracked(reason), ..Change::default() }
            }
        };
        self.add(&mut line, change)?;
        self.opened()?.commit(line).inspect_err(|_| self.rules = Rules::default())
    }

    /// Brings the index up to date. Within, an error says why that cannot be done.
    pub fn look(&mut self, limits: Limits) -> io::Result<Result<(), String>> {
        self.catch_up()?;
        if !self.opened()?.is_idle() {
            return Ok(Ok(()));
        }
        match self.scan(limits) {
            Ok(scan) if scan.updates.is_empty() => Ok(Ok(())),
            Ok(scan) => {
                self.opened()?.commit(Line { seen: scan.updates, ..Line::default() }).map(Ok)
            }
            Err(reason) => Ok(Err(reason)),
        }
    }

    fn scan(&mut self, limits: Limits) -> Result<scan::Scan, String> {
        let began = Instant::now();
        if let Some((tried, reason, until)) = &self.too_large
            && (*tried == limits && began < *until)
        {
            return Err(reason.clone());
        }
        let Self { project, home, store: Some(store), rules, .. } = self else {
            return Ok(scan::Scan::default());
        };
        let scanned = store.clock().and_then(|now| {
            let (has_new_rules, index) = (rules.refresh(project, home), &store.contents.index);
            let scanner = Scanner { root: project.folder(), index, rules, limits, now };
            scanner.scan(Some(&mut store.pack), has_new_rules)
        });
        scanned.map_err(|error| {
            let until = began + began.elapsed() * RESPITE;
            self.rules = Rules::default();
            self.too_large =
                scan::is_over_limit(&error).then(|| (limits, error.to_string(), until));
            error.to_string()
        })
    }

    /// Deletes the changes of authors that are gone, and every copy that nothing needs.
    pub fn forget(&mut self, is_gone: impl Fn(&Author, Timestamp) -> bool) -> io::Result<()> {
        self.copies.delete_unused()?;
        if self.store.is_none() && !store::exists(&self.project) {
            return Ok(());
        }
        let store = self.store()?;
        store.contents.history.forget(is_gone);
        if store.is_idle() && !store.is_lending {
            store.contents.index = Index::default();
            if store.contents.history.jobs().next().is_none() {
                return self.store.take().map_or(Ok(()), Store::delete);
            }
        }
        store.sweep()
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

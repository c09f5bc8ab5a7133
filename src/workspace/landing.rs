//! Merges the drafts of isolated work into the project. Everything blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use jiff::Timestamp;

use super::copy::ProjectCopy;
use super::history::{Author, Change, ChangeSource, HistoryRecord, WorkSelection};
use super::index::Updates;
use super::merge::VersionCache;
use super::name::ProjectPath;
use super::recorder::Recorder;
use super::removed::Removed;
use super::store::{self, JournalLine};
use super::tree::FileTree;
use super::version::by_path;
use super::writing::Edits;
use super::{by_products, copy_git, databases, shared_edits};
use reyn_protocol::{Job, text};

#[derive(Debug, PartialEq)]
pub enum MergeOutcome {
    Done,
    /// Nothing was changed, as others have changed the same lines of these files.
    Conflict(String),
}

/// What does a unit's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doer {
    /// It can run again for nothing, and what it does may depend on what it finds, as in adding one
    /// to a counter. So an edit that the project has already is a conflict.
    Command,
    Model,
}

fn listed<'a>(paths: impl IntoIterator<Item = &'a ProjectPath>) -> String {
    text::list(paths.into_iter().map(ToString::to_string))
}

/// The paths whose changes are not on record, but for those that were made and deleted again.
fn unlandable(drafts: &[Change], project: &FileTree) -> BTreeSet<ProjectPath> {
    let mut is_gone = BTreeMap::new();
    for draft in drafts {
        for path in &draft.left_out {
            is_gone.insert(path, draft.lost.contains(path));
        }
    }
    is_gone.retain(|path, is_gone| !*is_gone || project.stamp(path).is_some());
    is_gone.into_keys().cloned().collect()
}

impl Recorder {
    fn edits_of(&mut self, drafts: &[Change], doer: Doer) -> io::Result<Edits> {
        let mut files = drafts.iter().flat_map(|draft| draft.files.clone()).collect();
        let tree = self.tree();
        databases::drop_unchanged(
            &mut files,
            &tree,
            &mut VersionCache::new(&mut self.store()?.pack),
        )?;
        Ok(match doer {
            Doer::Command => Edits { files, refuses_repeats: true, ..Edits::default() },
            Doer::Model => {
                let optional = by_products::among(drafts, &mut self.scanner.rules.tracked);
                Edits { files, optional, ..Edits::default() }
            }
        })
    }

    fn drafts_of(&mut self, job: &Job) -> io::Result<Vec<Change>> {
        self.catch_up()?;
        Ok(self.store()?.contents.history.drafts_of(job).cloned().collect())
    }

    pub fn has_drafts(&mut self, selection: &WorkSelection) -> io::Result<bool> {
        if !store::exists(&self.project) {
            return Ok(false);
        }
        let drafts = &self.store()?.contents.history.drafts;
        let mut own =
            drafts.iter().filter(|draft| draft.job().is_some_and(|job| selection.includes(job)));
        Ok(own.any(|draft| !draft.is_empty()))
    }

    /// Makes the drafts of `author`'s job in the project, all or none. They are settled by the line
    /// that records them there, so no crash can merge them twice.
    pub fn merge(&mut self, author: &Author, doer: Doer) -> io::Result<MergeOutcome> {
        let job = &author.jobs[0];
        let drafts = self.drafts_of(job)?;
        let unlandable = unlandable(&drafts, &self.tree());
        if !unlandable.is_empty() {
            return Err(io::Error::other(format!(
                "reyn cannot carry over what it did to {}. A file over undo.max_file, one that cannot \
                 be read, an edit in a submodule that only the copy has checked out, and a repository \
                 that was moved or deleted need a step without isolate",
                listed(&unlandable)
            )));
        }
        let is_own =
            |copy: &&ProjectCopy| copy.holder.as_ref().is_some_and(|it| it.author.jobs[0] == *job);
        if by_path(drafts.iter().flat_map(|draft| draft.files.clone())).is_empty()
            && self
                .copies
                .open
                .values()
                .find(is_own)
                .is_some_and(|copy| copy_git::has_commits_aside(&copy.top.join(".git")))
        {
            return Err(io::Error::other(
                "all of its work is in a stash, or in commits on another branch, and only files are \
                 merged. Leave the changes in the files",
            ));
        }
        if !drafts.is_empty() {
            let conflicts = self.land(author, &drafts, doer)?;
            if !conflicts.is_empty() {
                return Ok(MergeOutcome::Conflict(listed(&conflicts)));
            }
        }
        let mut checkouts = Vec::new();
        for copy in self.copies.open.values_mut() {
            if let Some(holder) =
                copy.holder.take_if(|it| it.author.jobs[0] == *job && !it.is_writing)
            {
                checkouts.extend(holder.checkouts);
                _ = copy.note(Updates::new(), None);
            }
        }
        if !checkouts.is_empty() {
            self.notify(format!(
                "{} was checked out only in an isolated copy; `git submodule update --init` does so in the project",
                listed(&checkouts)
            ));
        }
        self.tidy();
        Ok(MergeOutcome::Done)
    }

    /// Gives the conflicts that kept it from that.
    fn land(
        &mut self,
        author: &Author,
        drafts: &[Change],
        doer: Doer,
    ) -> io::Result<BTreeSet<ProjectPath>> {
        let edits = self.edits_of(drafts, doer)?;
        let ignored = self.ignored_of(&edits.files);
        let runs = by_path(edits.files.clone());
        let mut removed = Removed::new(&self.project);
        let landed = self.apply(edits, &mut removed, |written, store, _| {
            let history = &store.contents.history;
            let mut shelf = VersionCache::new(&mut store.pack);
            let mut shared = Vec::new();
            for run in written.repeats.iter().filter_map(|path| runs.get(path)).flatten() {
                shared.extend(shared_edits::find(history, &mut shelf, run)?);
            }
            let files: Vec<_> = shared.iter().map(|edit| edit.file.clone()).collect();
            shelf.keep(&files, |path| ignored.contains(path))?;
            let change = Change {
                id: history.next_id(),
                at: Timestamp::now(),
                authors: vec![author.clone()],
                files: written.writes.clone(),
                ignored,
                shared,
                source: ChangeSource::Copy,
                ..Change::default()
            };
            let settled = HistoryRecord::Settled(author.jobs[0].clone(), Vec::new());
            Ok(if change.is_empty() {
                vec![settled]
            } else {
                vec![HistoryRecord::Change(change), settled]
            })
        })?;
        if landed.conflicts.is_empty() && !landed.skipped.is_empty() {
            self.notify(format!(
                "isolated work wrote {} in passing, as others did; the project keeps the version that it had",
                listed(&landed.skipped)
            ));
        }
        Ok(landed.conflicts)
    }

    /// Gives up the job's drafts: all of a command's, and those of a model in the files that conflict.
    pub fn give_up_drafts(&mut self, job: &Job, doer: Doer) -> io::Result<()> {
        let drafts = self.drafts_of(job)?;
        let edits = self.edits_of(&drafts, doer)?;
        let tree = self.tree();
        let store = self.store()?;
        let mut paths = Vec::new();
        if doer == Doer::Model {
            let prepared = edits.prepare(&tree, &mut VersionCache::new(&mut store.pack))?;
            paths.extend(prepared.conflicts.into_iter().chain(prepared.skipped));
            if paths.is_empty() {
                return Ok(());
            }
        }
        store.commit(JournalLine {
            history: vec![HistoryRecord::Settled(job.clone(), paths)],
            ..JournalLine::default()
        })
    }
}

//! Carries out a merge, an undo or a redo. A save that comes meanwhile is merged again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::history::HistoryRecord;
use super::merge::VersionCache;
use super::name::ProjectPath;
use super::recorder::Recorder;
use super::removed::Removed;
use super::replace::{self, WriteOutcome};
use super::store::{JournalLine, Store, WriteIntent};
use super::tree::FileTree;
use super::version::{FileChange, by_path, with_content};
use super::{apply, databases};

#[derive(Default)]
pub struct Edits {
    pub files: Vec<FileChange>,
    /// Where one of these conflicts, or another program is writing it, it stays as it is.
    pub optional: BTreeSet<ProjectPath>,
    /// What these hold is put under `.reyn/removed/` before it is replaced.
    pub precious: BTreeSet<ProjectPath>,
    /// Whether it is a conflict that the project has one of the edits already.
    pub refuses_repeats: bool,
}

#[derive(Default)]
pub struct PreparedWrites {
    /// One for each path, in their order.
    pub writes: Vec<FileChange>,
    /// If there is any, nothing is written.
    pub conflicts: BTreeSet<ProjectPath>,
    /// The optional paths that stay as they are.
    pub skipped: BTreeSet<ProjectPath>,
    /// The paths that had some of their edits already.
    pub repeats: BTreeSet<ProjectPath>,
}

impl Edits {
    /// Writes nothing.
    pub fn prepare(&self, tree: &FileTree, shelf: &mut VersionCache) -> io::Result<PreparedWrites> {
        let busy = self.optional.iter().filter(|path| replace::is_being_written(tree, path));
        let mut skipped: BTreeSet<_> = busy.cloned().collect();
        let changed = by_path(self.files.iter().cloned());
        let edited: BTreeSet<_> = changed.keys().collect();
        let databases = databases::among(tree, &edited);
        loop {
            let files = self.files.iter().filter(|file| !skipped.contains(&file.path));
            let apply::Merged { writes, mut conflicts, repeats } =
                apply::merge(tree, shelf, files.cloned())?;
            let count = skipped.len();
            for database in &databases {
                let mut members = database.members();
                members.retain(|member| edited.contains(member));
                let is_torn =
                    members.iter().any(|it| conflicts.contains(it) || skipped.contains(it));
                if !(is_torn || database.is_contended(tree, &edited)) {
                    continue;
                }
                if self.optional.contains(&database.file)
                    || members.iter().all(|it| self.optional.contains(it))
                {
                    skipped.extend(members);
                } else {
                    conflicts.extend(members);
                }
            }
            skipped.extend(conflicts.intersection(&self.optional).cloned());
            if skipped.len() == count {
                if self.refuses_repeats {
                    conflicts.extend(repeats.iter().cloned());
                }
                return Ok(PreparedWrites { writes, conflicts, skipped, repeats });
            }
        }
    }
}

impl Recorder {
    /// Merges `edits` into the project, all or none. `record` gets what it wrote.
    pub fn apply(
        &mut self,
        edits: Edits,
        removed: &mut Removed,
        record: impl FnOnce(&PreparedWrites, &mut Store, &mut Removed) -> io::Result<Vec<HistoryRecord>>,
    ) -> io::Result<PreparedWrites> {
        self.store()?;
        let applied = self.write(edits, removed).and_then(|written| {
            if written.conflicts.is_empty() {
                let history = record(&written, self.opened()?, removed)?;
                self.commit(
                    JournalLine { history, ..JournalLine::default() },
                    &written.writes,
                    None,
                )?;
            }
            Ok(written)
        });
        // Opening the store rolls back whatever no record has made final.
        match (applied, self.store()) {
            (applied, Ok(_)) => applied,
            (Ok(_), Err(error)) => Err(error),
            (Err(error), Err(second)) => Err(io::Error::other(format!(
                "{error}. Files that were written already are put back at the next start, as that \
                 failed too: {second}"
            ))),
        }
    }

    /// Leaves the intent standing.
    fn write(&mut self, mut edits: Edits, removed: &mut Removed) -> io::Result<PreparedWrites> {
        let tree = self.tree();
        let Self { store: Some(store), scanner, .. } = self else {
            return Err(io::Error::other("the record of changes is not open"));
        };
        scanner.rules.refresh();
        let mut taken = Vec::<FileChange>::new();
        let mut repeats = BTreeSet::new();
        for _ in 0..apply::ROUNDS {
            let mut shelf = VersionCache::new(&mut store.pack);
            let prepared = edits.prepare(&tree, &mut shelf)?;
            if !prepared.conflicts.is_empty() {
                if store.contents.intent.is_some() {
                    store.commit(JournalLine {
                        intent: Some(WriteIntent::Apply(taken)),
                        ..JournalLine::default()
                    })?;
                }
                return Ok(PreparedWrites { writes: Vec::new(), ..prepared });
            }
            repeats.extend(prepared.repeats);
            shelf.keep(&prepared.writes, |path| scanner.rules.is_private(tree.root(), path))?;
            for write in prepared.writes.iter().filter(|write| edits.precious.contains(&write.path))
            {
                if let Some(before) = with_content(write.before) {
                    removed.keep(&write.path, before.mode, &shelf.content(Some(before))?)?;
                }
            }

            let steps = apply::in_order(&prepared.writes);
            let intent = WriteIntent::Apply([&taken[..], &steps].concat());
            store.commit(JournalLine { intent: Some(intent), ..JournalLine::default() })?;
            let mut shelf = VersionCache::new(&mut store.pack);
            let mut done = 0;
            while done < steps.len()
                && apply::take(&tree, &mut shelf, &steps[done])? == WriteOutcome::Done
            {
                done += 1;
            }
            taken.extend_from_slice(&steps[..done]);
            if done == steps.len() {
                return Ok(PreparedWrites { writes: net(taken), repeats, ..prepared });
            }
            let left: BTreeSet<_> = steps[done..].iter().map(|step| &step.path).collect();
            let finished: BTreeSet<_> = steps[..done].iter().map(|step| &step.path).collect();
            edits.files.retain(|file| left.contains(&file.path) || !finished.contains(&file.path));
        }
        Err(io::Error::other("another program keeps changing the same files"))
    }
}

/// One change for each path, in their order.
fn net(steps: Vec<FileChange>) -> Vec<FileChange> {
    let mut paths = BTreeMap::<ProjectPath, FileChange>::new();
    for step in steps {
        paths.entry(step.path.clone()).and_modify(|it| it.after = step.after).or_insert(step);
    }
    paths.into_values().collect()
}

//! Undo and redo.

use std::collections::BTreeSet;
use std::io;

use super::git_history;
use super::history::{Author, Change, HistoryRecord, Undo, WorkSelection};
use super::merge::VersionCache;
use super::recorder::Recorder;
use super::removed::Removed;
use super::reversal::{Reversing, UndoError, check, note_of_skipped, paths, shown_path};
use super::version::{FileChange, with_content};
use super::writing::Edits;
use reyn_protocol::{Refusal, text};

/// An undo, and whether it has been taken back.
#[derive(Debug, Clone)]
pub struct Reversal {
    pub id: u64,
    pub is_redone: bool,
    /// Such as `undid plan abc1: a.txt, b.txt`.
    pub summary: String,
    /// Of the changes that it is about.
    pub authors: Vec<Author>,
}

impl Reversal {
    pub(super) fn of(undo: &Undo, authors: Vec<Author>) -> Self {
        let verb = if undo.is_redone { "redid" } else { "undid" };
        let summary = match paths(&undo.files) {
            files if files.is_empty() => format!("{verb} {}; no file had to change", undo.label),
            files => format!("{verb} {}: {}", undo.label, text::list(files)),
        };
        Self { id: undo.id, is_redone: undo.is_redone, summary, authors }
    }
}

impl Recorder {
    pub fn is_running(&mut self, selection: &WorkSelection) -> io::Result<bool> {
        Ok(self.store()?.contents.running.values().any(|it| selection.covers(&it.author)))
    }

    /// The files and folders in `kept` stay as they are.
    pub fn undo(
        &mut self,
        selection: &WorkSelection,
        kept: &[String],
    ) -> Result<Reversal, UndoError> {
        if self.is_running(selection)? {
            return Err(UndoError::Refused(Refusal::busy(format!(
                "a command of {selection} is still running; let it end, or stop it"
            ))));
        }
        self.catch_up()?;
        let tree = self.tree();
        let history = &self.store()?.contents.history;
        let id = history.next_id();
        let reversing = Reversing::of(history, selection, kept, &tree)?;
        let mut notes = reversing.notes(&BTreeSet::new());
        let Reversing { changes, edits, mut displaced, remainders, lost_entries, .. } = reversing;
        let optional = edits.files.iter().filter(|file| edits.optional.contains(&file.path));
        let optional: Vec<_> = optional.map(FileChange::reversed).collect();

        let precious = edits.precious.clone();
        let mut removed = Removed::new(&self.project);
        let applied = self.apply(edits, &mut removed, |written, store, removed| {
            displaced
                .extend(optional.into_iter().filter(|file| written.skipped.contains(&file.path)));
            displaced.retain(|file| {
                written.writes.binary_search_by(|it| it.path.cmp(&file.path)).is_err()
            });
            for file in &displaced {
                if let Some(before) = with_content(file.before) {
                    let content = VersionCache::new(&mut store.pack).content(Some(before))?;
                    removed.keep(&file.path, before.mode, &content)?;
                }
            }
            // Before the record, so that an undo that is killed here can be made again.
            for lost in &lost_entries {
                let repository = shown_path(&lost.repository);
                let note = match lost.restore(&tree) {
                    Ok(()) => format!("What was staged or named in {repository} is back."),
                    Err(error) => format!(
                        "What was staged or named in {repository} is not back: {error}. \
                         `git fsck --lost-found` lists what git still has."
                    ),
                };
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
            let (label, files) = (selection.to_string(), written.writes.clone());
            let mut records =
                vec![HistoryRecord::Undo(Undo { id, label, changes, files, is_redone: false })];
            for (remainder, own) in remainders.into_iter().zip(id + 1..) {
                records.push(HistoryRecord::Change(Change {
                    id: own,
                    left_by: Some(id),
                    ..remainder
                }));
            }
            Ok(records)
        })?;
        check(&applied.conflicts)?;

        notes.extend(note_of_skipped(&applied.skipped));
        if applied
            .writes
            .iter()
            .any(|write| precious.contains(&write.path) && with_content(write.before).is_some())
        {
            notes.extend(note_of_removed(&removed));
        }
        displaced.retain(|file| with_content(file.before).is_some());
        if !displaced.is_empty() {
            let (files, folder) = (text::list(paths(&displaced)), removed.folder.display());
            notes.push(format!("The earlier versions of {files} are in {folder}/."));
        }
        self.reversal(id, notes)
    }

    /// Reverses what the last undo wrote.
    pub fn redo(&mut self) -> Result<Reversal, UndoError> {
        self.catch_up()?;
        let last = self.store()?.contents.history.undos.iter().rfind(|undo| !undo.is_redone);
        let last =
            last.ok_or_else(|| UndoError::Nothing("there is no undo to take back".into()))?;
        let id = last.id;
        let (in_git, files): (Vec<_>, Vec<_>) =
            last.files.iter().cloned().partition(|it| it.path.is_git());
        let repositories = git_history::for_redo(&self.tree(), in_git)?;
        check(&repositories.spared.into_iter().collect())?;
        let mut edits = Edits::default();
        edits.files.extend(files.iter().map(FileChange::reversed));
        edits.precious.extend(repositories.edits.iter().map(|edit| edit.path.clone()));
        edits.files.extend(repositories.edits);
        let mut removed = Removed::new(&self.project);
        check(
            &self
                .apply(edits, &mut removed, |_, _, _| Ok(vec![HistoryRecord::Redo(id)]))?
                .conflicts,
        )?;
        self.reversal(id, note_of_removed(&removed).into_iter().collect())
    }

    fn reversal(&mut self, id: u64, notes: Vec<String>) -> Result<Reversal, UndoError> {
        let history = &self.store()?.contents.history;
        let undo = history.undos.iter().rfind(|undo| undo.id == id);
        let undo = undo.ok_or_else(|| io::Error::other("the undo was not recorded"))?;
        let reversal = Reversal::of(undo, history.authors_of(undo));
        Ok(Reversal {
            summary: [vec![reversal.summary.clone()], notes].concat().join("\n"),
            ..reversal
        })
    }
}

fn note_of_removed(removed: &Removed) -> Option<String> {
    let folder = removed.folder.display();
    removed
        .is_used
        .then(|| format!("What it replaced may hold edits of yours, and is kept in {folder}/."))
}

//! Undo and redo: which changes to reverse, and what to say of it.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::apply::{self, Merged};
use super::history::{Author, Change, Record, Selection, Source, Undo};
use super::merge::Shelf;
use super::name::Name;
use super::recorder::Recorder;
use super::store::Line;
use super::version::{FileChange, by_path, with_content};
use crate::protocol::text;

/// Why nothing was changed.
#[derive(Debug, thiserror::Error)]
pub enum UndoError {
    #[error("{0}")]
    Nothing(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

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

pub fn paths<'a>(files: impl IntoIterator<Item = &'a FileChange>) -> BTreeSet<String> {
    let files = files.into_iter().filter(|file| file.has_content());
    files.map(|file| file.path.to_string()).collect()
}

/// The files of `changes` that others may have changed, and who those are.
pub fn shared(selection: &Selection, changes: &[&Change]) -> Option<(String, String)> {
    let (mut files, mut others) = (BTreeSet::new(), BTreeSet::new());
    for change in changes.iter().filter(|change| change.has_content()) {
        for other in change.authors.iter().filter(|author| !selection.covers(author)) {
            others.insert(other.label());
            files.extend(paths(&change.files));
        }
    }
    (!files.is_empty()).then(|| (text::list(files), text::list(others)))
}

/// Those of `changes`, which `selection` may have made, that undoing it reverses.
pub fn to_reverse<'a>(
    selection: &Selection,
    mut changes: Vec<&'a Change>,
) -> Result<Vec<&'a Change>, UndoError> {
    if let Some((files, others)) = shared(selection, &changes) {
        return Err(UndoError::Refused(format!(
            "{files} changed while commands of {others} ran too, so the change may be theirs. \
             Only an undo that covers them all, such as that of a whole plan, takes it back"
        )));
    }
    changes.retain(|change| change.authors.iter().all(|author| selection.covers(author)));
    if changes.iter().all(|change| change.files.is_empty()) {
        let nothing = format!("{selection} has no changes to undo");
        return Err(UndoError::Nothing([vec![nothing], doubts(&changes)].concat().join(". ")));
    }
    Ok(changes)
}

/// What is not recorded of `changes`, or may not be theirs.
pub fn doubts(changes: &[&Change]) -> Vec<String> {
    let mut notes = BTreeSet::new();
    let left_out = changes.iter().flat_map(|change| &change.left_out).map(ToString::to_string);
    let left_out: BTreeSet<_> = left_out.collect();
    if !left_out.is_empty() {
        notes.insert(format!("Changed, but not recorded: {}.", text::list(left_out)));
    }
    let cut_short = changes.iter().filter(|change| change.source == Source::CutShort);
    let cut_short = paths(cut_short.flat_map(|change| &change.files));
    if !cut_short.is_empty() {
        notes.insert(format!(
            "Found after reyn was killed, so edits of the next minute may be included: {}.",
            text::list(cut_short)
        ));
    }
    let kept = only_copies(changes);
    if !kept.is_empty() {
        let lost = text::list(changes.iter().flat_map(|it| &it.lost).map(ToString::to_string));
        let kept = text::list(kept.iter().map(ToString::to_string));
        notes.insert(format!(
            "No copy of {lost} was kept, so an undo leaves what was made as that went: {kept}."
        ));
    }
    for change in changes {
        if let Source::Untracked(reason) = &change.source {
            notes.insert(format!("Commands were not tracked: {reason}."));
        }
    }
    notes.into_iter().collect()
}

/// The new files that may be all that is left of a lost one, as after `gzip`.
fn only_copies(changes: &[&Change]) -> BTreeSet<Name> {
    let beside_loss = changes.iter().filter(|it| !it.lost.is_empty()).flat_map(|it| &it.files);
    let made: Vec<_> = beside_loss.filter(|it| it.before.is_none() && it.has_content()).collect();
    if made.is_empty() {
        return BTreeSet::new();
    }
    let names: BTreeSet<_> = made.iter().map(|file| &file.path).collect();
    let contents: HashSet<_> = made.iter().flat_map(|file| file.hashes()).collect();
    let all = by_path(changes.iter().flat_map(|change| change.files.clone()));
    // An undo brings these back.
    let known: HashSet<_> = all.values().filter_map(|runs| Some(runs[0].before?.hash)).collect();
    let is_kept = |(path, runs): &(Name, Vec<FileChange>)| {
        let after = runs.last().and_then(|run| with_content(run.after)).map(|it| it.hash);
        let is_only_copy =
            |hash| !known.contains(&hash) && (names.contains(path) || contents.contains(&hash));
        runs[0].before.is_none() && after.is_some_and(is_only_copy)
    };
    all.into_iter().filter(is_kept).map(|(path, _)| path).collect()
}

pub fn reversed(changes: &[&Change]) -> Vec<FileChange> {
    let (kept, files) = (only_copies(changes), changes.iter().rev().flat_map(|it| &it.files));
    files.filter(|file| !kept.contains(&file.path)).map(FileChange::reversed).collect()
}

pub fn check(conflicts: &BTreeSet<Name>) -> Result<(), UndoError> {
    if conflicts.is_empty() {
        return Ok(());
    }
    let files = text::list(conflicts.iter().map(ToString::to_string));
    Err(UndoError::Refused(format!(
        "later edits conflict in {files}. Take those edits back first, or change it by hand"
    )))
}

impl Recorder {
    pub fn is_running(&mut self, selection: &Selection) -> io::Result<bool> {
        Ok(self.store()?.contents.running.values().any(|it| selection.covers(&it.author)))
    }

    pub fn undo(&mut self, selection: &Selection) -> Result<Reversal, UndoError> {
        if self.is_running(selection)? {
            return Err(UndoError::Refused(format!(
                "a command of {selection} is still running; let it end, or stop it"
            )));
        }
        self.catch_up()?;
        let history = &self.store()?.contents.history;
        let chosen = to_reverse(selection, history.standing_of(selection))?;
        let (edits, changes) = (reversed(&chosen), chosen.iter().map(|it| it.id).collect());
        let doubts = doubts(&chosen);
        let (id, label) = (history.next_id(), selection.to_string());
        let undo = |files: &[FileChange]| {
            vec![Record::Undo(Undo { id, label, changes, files: files.to_vec(), is_redone: false })]
        };
        check(&self.apply(edits, undo)?)?;
        let reversal = self.reversal(id)?;
        Ok(Reversal {
            summary: [vec![reversal.summary.clone()], doubts].concat().join("\n"),
            ..reversal
        })
    }

    /// Reverses what the last undo wrote.
    pub fn redo(&mut self) -> Result<Reversal, UndoError> {
        self.catch_up()?;
        let last = self.store()?.contents.history.undos.iter().rfind(|undo| !undo.is_redone);
        let last =
            last.ok_or_else(|| UndoError::Nothing("there is no undo to take back".into()))?;
        let (id, edits) = (last.id, last.files.iter().map(FileChange::reversed).collect());
        check(&self.apply(edits, |_| vec![Record::Redo(id)])?)?;
        self.reversal(id)
    }

    fn reversal(&mut self, id: u64) -> Result<Reversal, UndoError> {
        let history = &self.store()?.contents.history;
        let undo = history.undos.iter().rfind(|undo| undo.id == id);
        let undo = undo.ok_or_else(|| io::Error::other("the undo was not recorded"))?;
        Ok(Reversal::of(undo, history.authors_of(undo)))
    }

    /// Merges `edits` into the project, all or none, and gives the conflicts that kept it from that.
    /// `record` gets what it wrote.
    pub fn apply(
        &mut self,
        edits: Vec<FileChange>,
        record: impl FnOnce(&[FileChange]) -> Vec<Record>,
    ) -> io::Result<BTreeSet<Name>> {
        let project = self.project.clone();
        let (root, store) = (project.folder(), self.store()?);
        let mut shelf = Shelf::new(&mut store.pack);
        let Merged { writes, conflicts } = apply::merge(root, &mut shelf, edits)?;
        if !conflicts.is_empty() {
            return Ok(conflicts);
        }
        shelf.keep(&writes)?;
        let line = Line { history: record(&writes), ..Line::default() };
        let written = apply::write(root, store, &writes);
        let Err(error) = written.and_then(|()| self.commit(line, &writes, None)) else {
            return Ok(conflicts);
        };
        // Opening the store rolls back.
        Err(match self.store() {
            Ok(_) => error,
            Err(second) => io::Error::other(format!(
                "{error}. Files that were written already are put back at the next start, as that \
                 failed too: {second}"
            )),
        })
    }
}

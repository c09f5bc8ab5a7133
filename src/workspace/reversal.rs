//! What undoing some work takes, and what to say of it. Its preview and the undo itself share this.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

use super::git_entries::LostEntries;
use super::history::{Change, ChangeHistory, ChangeSource, WorkSelection};
use super::name::{OUTER_GIT, ProjectPath};
use super::tree::FileTree;
use super::version::{FileChange, by_path, with_content};
use super::writing::Edits;
use super::{databases, git_history, shared_edits};
use reyn_protocol::{Refusal, text};

/// Why nothing was changed.
#[derive(Debug, thiserror::Error)]
pub enum UndoError {
    #[error("{0}")]
    Nothing(String),
    #[error("{0}")]
    Refused(Refusal),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl From<UndoError> for Refusal {
    fn from(error: UndoError) -> Self {
        match error {
            UndoError::Nothing(why) => Self::not_found(why),
            UndoError::Refused(refusal) => refusal,
            UndoError::Io(error) => Self::failed(error.to_string()),
        }
    }
}

pub struct Reversing {
    pub changes: BTreeSet<u64>,
    pub edits: Edits,
    /// The earlier versions of files that cannot be put back in their place.
    pub displaced: Vec<FileChange>,
    /// What stays on record of the changes, as the operator keeps those files.
    pub remainders: Vec<Change>,
    /// Newest first.
    pub lost_entries: Vec<LostEntries>,
    notes: Vec<String>,
}

impl Reversing {
    /// The files and folders in `kept` stay as they are.
    pub fn of(
        history: &ChangeHistory,
        selection: &WorkSelection,
        kept: &[String],
        tree: &FileTree,
    ) -> Result<Self, UndoError> {
        let all = history.standing_of(selection);
        let changes = own_changes(selection, &all)?;
        let mut notes = doubts(&changes);
        if let Some((files, others)) = with_other_authors(selection, &all) {
            notes.push(format!("Left as they are, as commands of {others} ran too: {files}."));
        }

        let only_copies = only_copies(&changes);
        let recorded = || changes.iter().flat_map(|change| &change.files);
        let mut files = Vec::new();
        for file in changes.iter().rev().flat_map(|change| &change.files) {
            if !file.path.is_git() && !only_copies.contains(&file.path) {
                files.push(file.reversed());
            }
        }
        files.extend(shared_edits::after_undoing(history, &changes));
        let in_git = recorded().filter(|file| file.path.is_git()).cloned().collect();
        let repositories = git_history::restoration(tree, in_git)?;
        files.extend(repositories.edits);
        for folder in repositories.spared {
            let is_there = |path: &ProjectPath| tree.stamp(path).is_some();
            let made: BTreeSet<_> =
                recorded().filter(|it| it.before.is_none()).map(|it| &it.path).collect();
            files.retain(|file| {
                !(file.path.is_in(&folder) && made.contains(&file.path) && is_there(&file.path))
            });
            notes.push(format!(
                "The repository {folder} stays whole, as it has changed since it was made."
            ));
        }

        let is_kept = |path: &ProjectPath| kept.iter().any(|given| is_named(path, given));
        let mut left: BTreeSet<_> =
            files.extract_if(.., |file| is_kept(&file.path)).map(|file| file.path).collect();
        // Half of a database is worse than either version.
        for database in databases::among(tree, &left.iter().collect()) {
            let members = database.members();
            left.extend(
                files.extract_if(.., |file| members.contains(&file.path)).map(|file| file.path),
            );
        }
        let mut remainders = Vec::new();
        let mut displaced: Vec<_> =
            changes.iter().flat_map(|change| change.displaced.clone()).collect();
        let mut lost_entries = Vec::new();
        for change in &changes {
            let (still_lost, restored): (Vec<_>, Vec<_>) =
                change.lost_entries.iter().cloned().partition(|lost| is_kept(&lost.repository));
            lost_entries.extend(restored);
            let files: Vec<_> =
                change.files.iter().filter(|file| left.contains(&file.path)).cloned().collect();
            displaced
                .extend(files.iter().filter(|file| change.ignored.contains(&file.path)).cloned());
            if !files.is_empty() || !still_lost.is_empty() {
                let Change { at, authors, ignored, in_use, source, .. } = (*change).clone();
                remainders.push(Change {
                    at,
                    authors,
                    files,
                    ignored,
                    in_use,
                    lost_entries: still_lost,
                    source,
                    ..Change::default()
                });
            }
        }
        // The oldest is written last, and so is the one that stays.
        displaced.reverse();
        lost_entries.reverse();
        if !remainders.is_empty() {
            notes.push(format!("Left out, as you asked: {}.", text::list(kept)));
        }

        let mut precious = unsure(&changes);
        let incidental = changes.iter().flat_map(|it| it.ignored.iter().chain(&it.in_use));
        // Such as the log of a server that goes on running.
        let mut optional: BTreeSet<_> =
            incidental.filter(|path| precious.contains(path)).cloned().collect();
        let edited: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
        optional.retain(|path| edited.contains(path));
        let is_rewritten =
            |path: &&ProjectPath| git_history::is_log(path) || git_history::is_index(path);
        optional.extend(edited.iter().copied().filter(is_rewritten).cloned());
        precious.extend(edited.into_iter().filter(|path| path.is_git()).cloned());
        Ok(Self {
            changes: changes.iter().map(|change| change.id).collect(),
            displaced,
            remainders,
            lost_entries,
            edits: Edits { files, optional, precious, refuses_repeats: false },
            notes,
        })
    }

    /// `skipped` are the optional files that stay as they are.
    pub fn notes(&self, skipped: &BTreeSet<ProjectPath>) -> Vec<String> {
        let mut notes = self.notes.clone();
        notes.extend(note_of_skipped(skipped));
        notes
    }
}

fn is_named(path: &ProjectPath, given: &str) -> bool {
    !given.is_empty()
        && (path.path().starts_with(given.trim_start_matches("./"))
            || Path::new(&shown_path(path)) == Path::new(given))
}

impl ChangeHistory {
    /// Refuses a path to leave out that names nothing, as a typing error would undo the file.
    pub fn check_kept(&self, selection: &WorkSelection, kept: &[String]) -> Result<(), UndoError> {
        let changes = self.standing_of(selection);
        let files = changes.iter().flat_map(|change| change.all_files()).map(|file| &file.path);
        let lost = changes.iter().flat_map(|change| &change.lost_entries);
        let paths: Vec<_> = files.chain(lost.map(|lost| &lost.repository)).collect();
        match kept.iter().find(|given| !paths.iter().any(|path| is_named(path, given))) {
            Some(given) if !paths.is_empty() => {
                Err(UndoError::Refused(Refusal::not_found(format!(
                    "{selection} has no change to {given:?}; give paths from the project's root, as the preview shows them"
                ))))
            }
            _ => Ok(()),
        }
    }
}

pub fn note_of_skipped(skipped: &BTreeSet<ProjectPath>) -> Option<String> {
    let files = text::list(skipped.iter().map(ToString::to_string));
    (!skipped.is_empty())
        .then(|| format!("Left as they are, as they have been written since: {files}."))
}

/// A git folder stands for all that is in it.
pub fn shown_path(path: &ProjectPath) -> String {
    match path.git_folder() {
        Some(folder) if folder.path() == OUTER_GIT => ".git".to_owned(),
        Some(folder) => folder.to_string(),
        None => path.to_string(),
    }
}

pub fn paths<'a>(files: impl IntoIterator<Item = &'a FileChange>) -> BTreeSet<String> {
    let files = files.into_iter().filter(|file| file.has_content());
    files.map(|file| shown_path(&file.path)).collect()
}

pub fn unsure(changes: &[&Change]) -> BTreeSet<ProjectPath> {
    let files = changes.iter().filter(|change| change.is_unsure()).flat_map(|change| &change.files);
    files.filter(|file| file.has_content()).map(|file| file.path.clone()).collect()
}

/// The files of `changes` that others may have changed, and who those are.
pub fn with_other_authors(
    selection: &WorkSelection,
    changes: &[&Change],
) -> Option<(String, String)> {
    let (mut files, mut others) = (BTreeSet::new(), BTreeSet::new());
    for change in changes.iter().filter(|change| change.has_content()) {
        for other in change.authors.iter().filter(|author| !selection.covers(author)) {
            others.insert(other.label());
            files.extend(paths(&change.files));
        }
    }
    (!files.is_empty()).then(|| (text::list(files), text::list(others)))
}

/// Those of `all`, which `selection` may have made, that undoing it reverses.
fn own_changes<'a>(
    selection: &WorkSelection,
    all: &[&'a Change],
) -> Result<Vec<&'a Change>, UndoError> {
    let is_own = |change: &&Change| change.authors.iter().all(|author| selection.covers(author));
    let (own, mut doubtful): (Vec<_>, Vec<_>) = all.iter().copied().partition(is_own);
    let has_work =
        own.iter().any(|it| it.all_files().next().is_some() || !it.lost_entries.is_empty());
    if has_work {
        // What parallel builds leave in ignored files stands in no undo's way.
        doubtful.retain(|it| {
            it.files.iter().any(|file| file.has_content() && !it.is_incidental(&file.path))
        });
    }
    if let Some((files, others)) = with_other_authors(selection, &doubtful) {
        return Err(UndoError::Refused(Refusal::wrong_state(format!(
            "{files} changed while commands of {others} ran too, so the change may be theirs. \
             Only an undo that covers them all, such as that of a whole plan, takes it back"
        ))));
    }
    if !has_work {
        let nothing = format!("{selection} has no changes to undo");
        return Err(UndoError::Nothing([vec![nothing], doubts(&own)].concat().join(". ")));
    }
    Ok(own)
}

/// A diff shows nothing of git's folders.
pub fn note_of_repositories(changes: &[&Change]) -> Option<String> {
    let files = changes.iter().flat_map(|change| &change.files);
    let mut harmed = paths(files.filter(|file| file.path.is_git() && file.before.is_some()));
    let lost = changes.iter().flat_map(|change| &change.lost_entries);
    harmed.extend(lost.map(|lost| shown_path(&lost.repository)));
    let folders = text::list(&harmed);
    (!harmed.is_empty()).then(|| {
        format!("Commands removed staged work or history from {folders}; an undo brings it back.")
    })
}

/// What is not recorded of `changes`, or may not be theirs.
pub fn doubts(changes: &[&Change]) -> Vec<String> {
    let mut notes = BTreeSet::new();
    let left_out: BTreeSet<_> =
        changes.iter().flat_map(|change| &change.left_out).map(shown_path).collect();
    if !left_out.is_empty() {
        notes.insert(format!("Changed, but not recorded: {}.", text::list(left_out)));
    }
    let cut_short = changes.iter().filter(|change| change.source == ChangeSource::CutShort);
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
        if let ChangeSource::Untracked(reason) = &change.source {
            notes.insert(format!("Commands were not tracked: {reason}."));
        }
    }
    notes.into_iter().collect()
}

/// The new files that may be all that is left of a lost one, as after `gzip`.
fn only_copies(changes: &[&Change]) -> BTreeSet<ProjectPath> {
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
    let is_kept = |(path, runs): &(ProjectPath, Vec<FileChange>)| {
        let after = runs.last().and_then(|run| with_content(run.after)).map(|it| it.hash);
        let is_only_copy =
            |hash| !known.contains(&hash) && (names.contains(path) || contents.contains(&hash));
        runs[0].before.is_none() && after.is_some_and(is_only_copy)
    };
    all.into_iter().filter(is_kept).map(|(path, _)| path).collect()
}

pub fn check(conflicts: &BTreeSet<ProjectPath>) -> Result<(), UndoError> {
    if conflicts.is_empty() {
        return Ok(());
    }
    let files = text::list(conflicts.iter().map(ToString::to_string));
    Err(UndoError::Refused(Refusal::wrong_state(format!(
        "later edits conflict in {files}. Take those edits back first, or leave the file out with \
         `undo --keep PATH`"
    ))))
}

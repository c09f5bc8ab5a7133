//! An edit that two models have made lands once, and belongs to both. So it stays while either does.

use std::collections::BTreeSet;
use std::io;

use super::history::{Change, ChangeHistory, SharedEdit};
use super::merge::VersionCache;
use super::version::FileChange;

/// How many earlier changes of one file are compared.
const MOST_COMPARED: usize = 200;

/// The parts of `edit` that changes in `history` have made already.
pub fn find(
    history: &ChangeHistory,
    shelf: &mut VersionCache,
    edit: &FileChange,
) -> io::Result<Vec<SharedEdit>> {
    let earlier = history.standing().rev().filter_map(|change| {
        Some((change.id, change.files.iter().find(|file| file.path == edit.path)?))
    });
    let mut shared = Vec::new();
    for (with, theirs) in earlier.take(MOST_COMPARED) {
        if let Ok(alone) = shelf.merge(edit.before, theirs)?
            && let Some(file) = shelf.common_part(edit, alone.version)?
        {
            shared.push(SharedEdit { with, file });
        }
        if theirs.before == edit.before {
            break;
        }
    }
    Ok(shared)
}

/// What has to follow the reversal of `leaving`: edits that have lost their last owner go, and those
/// that still have one come back.
pub fn after_undoing(history: &ChangeHistory, leaving: &[&Change]) -> Vec<FileChange> {
    let undone = history.undone();
    let ids: BTreeSet<_> = leaving.iter().map(|change| change.id).collect();
    let mut stirred = ids.clone();
    let mut edits = Vec::new();
    for edit in leaving.iter().rev().flat_map(|change| &change.shared) {
        if undone.contains(&edit.with) {
            stirred.insert(edit.with);
            edits.push(edit.file.reversed());
        }
    }
    let staying = history.standing().filter(|change| !ids.contains(&change.id));
    for edit in staying.flat_map(|change| &change.shared) {
        if stirred.contains(&edit.with) {
            edits.push(edit.file.clone());
        }
    }
    edits
}

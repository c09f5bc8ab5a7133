//! What some work did to each file, for telling its own changes from those of others.

use std::path::PathBuf;

use jiff::Timestamp;

use super::history::{ChangeHistory, WorkSelection};
use super::version::with_content;

/// Each side is the SHA-256 of the content, or `None` where there was no file.
pub struct FileEdit {
    /// From the project's root.
    pub path: PathBuf,
    pub before: Option<[u8; 32]>,
    pub after: Option<[u8; 32]>,
}

impl ChangeHistory {
    /// Those that `selection` may have made `since` then and that still stand, oldest first.
    pub fn edits(&self, selection: &WorkSelection, since: Timestamp) -> Vec<FileEdit> {
        let changes = self.standing_of(selection).into_iter().filter(|change| change.at >= since);
        let files = changes.flat_map(|change| &change.files).filter(|file| !file.path.is_git());
        let edits = files.map(|file| FileEdit {
            path: file.path.path().to_owned(),
            before: with_content(file.before).map(|version| version.hash.0),
            after: with_content(file.after).map(|version| version.hash.0),
        });
        edits.collect()
    }
}

//! What a scan has found. Each difference is accounted for: as a change that can be made and taken
//! back, or by name as one that cannot.

use std::collections::{BTreeMap, HashSet};

use super::history::Change;
use super::index::Updates;
use super::name::ProjectPath;
use super::tree::Stamp;
use super::version::{FileChange, StoredVersion, with_content};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Side {
    #[default]
    Absent,
    Known(StoredVersion),
    /// Something is there, of which no copy is kept.
    Unkept,
    /// It was in a folder that scans did not enter, if it was there at all.
    Unseen,
}

impl Side {
    pub fn of(version: Option<StoredVersion>) -> Self {
        version.map_or(Self::Unkept, Self::Known)
    }

    pub fn version(self) -> Option<StoredVersion> {
        if let Self::Known(version) = self { Some(version) } else { None }
    }

    pub fn has_content(self) -> bool {
        with_content(self.version()).is_some()
    }
}

#[derive(Default)]
pub struct FileDifference {
    pub before: Side,
    pub after: Side,
    /// Of the file, or of the folder that it has left.
    pub stamp: Stamp,
    /// When a file that is new at this path was made, where the disk says.
    pub born: Option<i64>,
    pub is_ignored: bool,
}

#[derive(Default)]
pub struct ScanFindings {
    pub updates: Updates,
    pub differences: BTreeMap<ProjectPath, FileDifference>,
    /// The inodes of the known files that have changed or gone, and so may have been renamed.
    pub stirred: HashSet<u64>,
}

/// The time in which some work ran, by the disk's clock.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub began: i64,
    pub ended: i64,
    /// Whether a file that is older than the work, and new at its path, is that work's to take back.
    pub owns_arrivals: bool,
    /// The inodes of the files that reyn itself prints to.
    pub outputs: &'a [u64],
}

impl ScanFindings {
    /// What the work has changed. The caller adds who did it.
    pub fn change(&self, window: Window) -> Change {
        let mut change = Change::default();
        for (path, difference) in &self.differences {
            let FileDifference { before, after, stamp, born, is_ignored } = *difference;
            let is_old = before == Side::Unseen && stamp.changed < window.began;
            let is_same = before == after && before != Side::Unkept;
            if is_old || is_same || window.outputs.contains(&stamp.inode) {
                continue;
            }
            // Deleting it would lose a file that came from outside the project.
            let has_arrived = born.is_some_and(|born| born < window.began)
                && !self.stirred.contains(&stamp.inode)
                && !window.owns_arrivals;
            let path = path.clone();
            match (version_of(before), version_of(after)) {
                (Ok(before), Ok(after)) if !has_arrived && stamp.changed <= window.ended => {
                    if is_ignored {
                        change.ignored.insert(path.clone());
                    }
                    change.files.push(FileChange { path, before, after });
                }
                (known, _) => {
                    if let Ok(before) = known
                        && with_content(before).is_some()
                    {
                        change.displaced.push(FileChange {
                            path: path.clone(),
                            before,
                            after: None,
                        });
                    }
                    if (before, after) == (Side::Unkept, Side::Absent) {
                        change.lost.push(path.clone());
                    }
                    change.left_out.push(path);
                }
            }
        }
        change
    }
}

struct NotKnown;

fn version_of(side: Side) -> Result<Option<StoredVersion>, NotKnown> {
    match side {
        Side::Absent => Ok(None),
        Side::Known(version) => Ok(Some(version)),
        Side::Unkept | Side::Unseen => Err(NotKnown),
    }
}

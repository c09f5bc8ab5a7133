//! What reyn has no copy of, as a few places that a sandbox can make read-only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::index::FolderIndex;
use super::name::{ProjectPath, STATE};
use super::tree::FileTree;

/// Each is a mount, and bubblewrap's time grows with the square of their number.
const MOST_PLACES: usize = 64;

/// An error says why there are too many.
pub fn places(index: &FolderIndex, tree: &FileTree) -> Result<Vec<PathBuf>, String> {
    let (files, projects) = (&index.unkept, &index.inner_projects);
    let covering = covering(files).ok_or_else(|| {
        format!("{} files do not fit undo.max_file and undo.max_total", files.len())
    })?;
    if projects.len() > MOST_PLACES {
        return Err(format!("{} folders in it are projects of their own", projects.len()));
    }
    let absolute = |path| tree.absolute(path).map_err(|error| error.to_string());
    let states = projects.iter().map(|project| Ok(absolute(project)?.join(STATE)));
    covering.iter().map(absolute).chain(states).collect()
}

/// The paths themselves, or else the folders that hold the most of them. `None` if only the whole
/// project would cover them.
pub fn covering(unkept: &BTreeSet<ProjectPath>) -> Option<BTreeSet<ProjectPath>> {
    let mut places = unkept.clone();
    while places.len() > MOST_PLACES {
        let mut counts = BTreeMap::<ProjectPath, usize>::new();
        for folder in places.iter().flat_map(ProjectPath::folders) {
            *counts.entry(folder).or_default() += 1;
        }
        // Of those that do as well, the innermost.
        let rank = |(folder, count): &(ProjectPath, usize)| (*count, folder.bytes().len());
        let (fullest, _) = counts.into_iter().filter(|(_, count)| *count > 1).max_by_key(rank)?;
        places.retain(|place| !place.is_in(&fullest));
        places.insert(fullest);
    }
    Some(places)
}

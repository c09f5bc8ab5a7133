//! An SQLite database is its file together with the log and the index beside it. One of those from
//! another time destroys it, so they are replaced all together or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::merge::VersionCache;
use super::name::ProjectPath;
use super::replace;
use super::tree::FileTree;
use super::version::{FileChange, by_path};

const LOG: &str = "-wal";
const INDEX: &str = "-shm";
const COMPANIONS: [&str; 3] = [LOG, "-journal", INDEX];

pub struct Database {
    pub file: ProjectPath,
}

impl Database {
    fn companion(&self, ending: &str) -> ProjectPath {
        let (folder, name) = self.file.split();
        let name = [name.bytes(), ending.as_bytes()].concat();
        folder.join(&ProjectPath::new(OsStr::from_bytes(&name)).unwrap_or_default())
    }

    pub fn members(&self) -> Vec<ProjectPath> {
        let mut members = vec![self.file.clone()];
        members.extend(COMPANIONS.map(|ending| self.companion(ending)));
        members
    }

    /// Whether it is in use, or has a log that `edited` knows nothing of.
    pub fn is_contended(&self, tree: &FileTree, edited: &BTreeSet<&ProjectPath>) -> bool {
        let has_other_log = |log: &ProjectPath| {
            !edited.contains(log) && tree.stamp(log).is_some_and(|it| it.size > 0)
        };
        [LOG, "-journal"].map(|ending| self.companion(ending)).iter().any(has_other_log)
            || self.members().iter().any(|member| replace::is_being_written(tree, member))
    }
}

/// Those that have a companion, in `tree` or among the `edited` paths, and of which some part is edited.
pub fn among(tree: &FileTree, edited: &BTreeSet<&ProjectPath>) -> Vec<Database> {
    let mut files = BTreeSet::new();
    for &path in edited {
        let main =
            COMPANIONS.iter().find_map(|ending| path.bytes().strip_suffix(ending.as_bytes()));
        let database = Database { file: path.clone() };
        if let Some(main) = main {
            files.extend(
                ProjectPath::new(OsStr::from_bytes(main))
                    .filter(|main| edited.contains(main) || tree.stamp(main).is_some()),
            );
        } else if COMPANIONS.iter().any(|ending| tree.stamp(&database.companion(ending)).is_some())
        {
            files.insert(database.file);
        }
    }
    files.into_iter().map(|file| Database { file }).collect()
}

/// Takes out of `files` each database that was only read. Closing one moves its log into its file,
/// which changes every part and none of its rows.
pub fn drop_unchanged(
    files: &mut Vec<FileChange>,
    tree: &FileTree,
    shelf: &mut VersionCache,
) -> io::Result<()> {
    let runs: BTreeMap<_, _> = by_path(files.iter().cloned());
    for database in among(tree, &runs.keys().collect()) {
        let [file, log] = [database.file.clone(), database.companion(LOG)]
            .map(|path| runs.get(&path).map(Vec::as_slice));
        let mut sides = |runs: Option<&[FileChange]>| match runs {
            Some([run]) => Ok(Some([shelf.content(run.before)?, shelf.content(run.after)?])),
            Some(_) => io::Result::Ok(None),
            None => Ok(Some(Default::default())),
        };
        let (Some([before, after]), Some([log_before, log_after])) = (sides(file)?, sides(log)?)
        else {
            continue;
        };
        let is_same = match file {
            Some(_) => {
                before.starts_with(b"SQLite format 3\0")
                    && with_log(before, &log_before) == with_log(after, &log_after)
            }
            None => log_after.is_empty() || log_after == log_before,
        };
        if is_same && !runs.contains_key(&database.companion("-journal")) {
            let members = database.members();
            files.retain(|file| !members.contains(&file.path));
        }
    }
    Ok(())
}

/// The database once the transactions in its `log` are written to it. <https://sqlite.org/fileformat2.html>
/// describes the log: a header, and then pages, each behind a header that says whether it ends a transaction.
fn with_log(mut database: Vec<u8>, log: &[u8]) -> Vec<u8> {
    const HEADER: usize = 32;
    const FRAME_HEADER: usize = 24;
    /// More than any file that is read.
    const LARGEST: usize = 1 << 30;
    let number =
        |bytes: &[u8]| bytes[..4].iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
    let Some((header, frames)) = log.split_at_checked(HEADER) else { return database };
    let page_bytes = number(&header[8..]);
    let mut pending = Vec::new();
    // A frame with another salt is left over from before the log began anew.
    for frame in frames
        .chunks_exact(FRAME_HEADER + page_bytes)
        .take_while(|frame| frame[8..16] == header[16..24])
    {
        pending.push((number(frame).saturating_sub(1) * page_bytes, &frame[FRAME_HEADER..]));
        let length = number(&frame[4..]) * page_bytes;
        if length > 0 && length < LARGEST {
            database.resize(length, 0);
            for (start, page) in pending.drain(..) {
                if let Some(place) = database.get_mut(start..start + page_bytes) {
                    place.copy_from_slice(page);
                }
            }
        }
    }
    database
}

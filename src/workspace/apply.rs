//! Makes changes to the project as it is now, all or none: merge in memory, record the intent, write.
//! It does not know whether they come from an undo, a redo or an isolated copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::merge::VersionCache;
use super::name::ProjectPath;
use super::pack::Pack;
use super::replace::{self, WriteOutcome};
use super::tree::FileTree;
use super::version::{FileChange, StoredVersion, by_path, is_folder};
use reyn_host::config::cannot;

/// How often a file may be saved again, each time within moments, before a write gives way.
pub const ROUNDS: usize = 50;

/// What making some changes takes.
#[derive(Default)]
pub struct Merged {
    /// One for each path, from what it holds now.
    pub writes: Vec<FileChange>,
    pub conflicts: BTreeSet<ProjectPath>,
    /// The paths that had some of their edits already.
    pub repeats: BTreeSet<ProjectPath>,
}

/// Writes nothing.
pub fn merge(
    tree: &FileTree,
    shelf: &mut VersionCache,
    changes: impl IntoIterator<Item = FileChange>,
) -> io::Result<Merged> {
    let mut writes = BTreeMap::new();
    let mut merged = Merged::default();
    'paths: for (path, runs) in by_path(changes) {
        let mut before = None;
        if let Some((now, content)) = tree.read(&path)? {
            shelf.hold(now.hash, content)?;
            before = Some(now);
        }
        let mut after = before;
        for run in &runs {
            let Ok(outcome) = shelf.merge(after, run)? else {
                merged.conflicts.insert(path);
                continue 'paths;
            };
            after = outcome.version;
            if outcome.is_repeat {
                merged.repeats.insert(path.clone());
            }
        }
        writes.insert(path.clone(), FileChange { path, before, after });
    }
    spare_full_folders(tree, &mut writes, &mut merged.conflicts)?;
    provide_folders(tree, &mut writes, &mut merged.conflicts)?;
    merged.writes = writes.into_values().filter(|write| write.before != write.after).collect();
    Ok(merged)
}

type Writes = BTreeMap<ProjectPath, FileChange>;

/// A folder goes only if all that is in it does.
fn spare_full_folders(
    tree: &FileTree,
    writes: &mut Writes,
    conflicts: &mut BTreeSet<ProjectPath>,
) -> io::Result<()> {
    let doomed = writes.values().filter(|it| is_folder(it.before) && !is_folder(it.after));
    for mut write in doomed.rev().cloned().collect::<Vec<_>>() {
        let goes = |name: ProjectPath| {
            writes.get(&write.path.join(&name)).is_some_and(|it| it.after.is_none())
        };
        let names = names_in(tree, &write.path).map_err(cannot("read", write.path.path()))?;
        if !names.into_iter().all(|name| ProjectPath::new(name).is_some_and(goes)) {
            conflicts.extend(write.after.map(|_| write.path.clone()));
            write.after = write.before;
            writes.insert(write.path.clone(), write);
        }
    }
    Ok(())
}

fn names_in(tree: &FileTree, folder: &ProjectPath) -> io::Result<Vec<std::ffi::OsString>> {
    let Some(opened) = tree.enter(folder)? else { return Ok(Vec::new()) };
    Ok(opened.list(".".as_ref())?.into_iter().map(|(name, _)| name).collect())
}

/// Whatever is made needs its folders.
fn provide_folders(
    tree: &FileTree,
    writes: &mut Writes,
    conflicts: &mut BTreeSet<ProjectPath>,
) -> io::Result<()> {
    let made = writes.values().filter(|write| write.before.is_none() && write.after.is_some());
    for path in made.flat_map(|write| write.path.folders()).collect::<BTreeSet<_>>() {
        let FileChange { before, after, .. } = if let Some(write) = writes.get(&path) {
            write.clone()
        } else {
            let now = tree.version(&path)?;
            FileChange { path: path.clone(), before: now, after: now }
        };
        if after.is_none() {
            writes.insert(
                path.clone(),
                FileChange { path, before, after: Some(StoredVersion::NEW_FOLDER) },
            );
        } else if !is_folder(after) {
            conflicts.insert(path);
        }
    }
    Ok(())
}

/// Removals come first, innermost first. Each is one atomic operation.
pub fn in_order(writes: &[FileChange]) -> Vec<FileChange> {
    let (mut removals, mut others) = (Vec::new(), Vec::new());
    for mut write in writes.iter().cloned() {
        let is_swap = is_folder(write.before) != is_folder(write.after);
        if write.before.is_some() && (write.after.is_none() || is_swap) {
            removals.push(FileChange { after: None, ..write.clone() });
            write.before = None;
        }
        others.extend(write.after.map(|_| write));
    }
    removals.into_iter().rev().chain(others).collect()
}

pub fn take(
    tree: &FileTree,
    shelf: &mut VersionCache,
    step: &FileChange,
) -> io::Result<WriteOutcome> {
    let content = shelf.content(step.after)?;
    replace::write(tree, step, &content).map_err(cannot("write", step.path.path()))
}

/// Takes back those of `steps` that were taken. What someone has changed since stays.
pub fn roll_back(tree: &FileTree, pack: &mut Pack, steps: &[FileChange]) -> io::Result<()> {
    for step in steps.iter().rev() {
        let mut shelf = VersionCache::new(pack);
        replace::clean_up(tree, step, [&shelf.content(step.before)?, &shelf.content(step.after)?])?;
        for _ in 0..ROUNDS {
            if take_back(tree, &mut shelf, step)? == WriteOutcome::Done {
                break;
            }
        }
    }
    Ok(())
}

/// A file that has been saved since loses only the lines of this step.
fn take_back(
    tree: &FileTree,
    shelf: &mut VersionCache,
    step: &FileChange,
) -> io::Result<WriteOutcome> {
    let Ok(found) = tree.read(&step.path) else { return Ok(WriteOutcome::Done) };
    let mut before = None;
    if let Some((version, content)) = found {
        shelf.hold(version.hash, content)?;
        before = Some(version);
    }
    let after = match shelf.merge(before, &step.reversed())? {
        Ok(outcome) => outcome.version,
        Err(_) => without_step(shelf, before, step)?.or(before),
    };
    if after == before {
        return Ok(WriteOutcome::Done);
    }
    take(tree, shelf, &FileChange { path: step.path.clone(), before, after })
}

/// Lines added right beside the step's own are a conflict by line. But if they were only added at an
/// end, it is plain what the step wrote. Left there, it would be written twice.
fn without_step(
    shelf: &mut VersionCache,
    now: Option<StoredVersion>,
    step: &FileChange,
) -> io::Result<Option<StoredVersion>> {
    let is_file = |version: Option<StoredVersion>| version.filter(|it| it.mode.is_file());
    let (Some(now), Some(_), Some(_)) = (is_file(now), is_file(step.before), is_file(step.after))
    else {
        return Ok(None);
    };
    let [found, old, new] =
        [shelf.content(Some(now))?, shelf.content(step.before)?, shelf.content(step.after)?];
    let content = match (found.strip_prefix(&new[..]), found.strip_suffix(&new[..])) {
        // A step that only took lines away may not have been taken.
        _ if new.len() <= old.len() => return Ok(None),
        (Some(added), _) => [&old, added].concat(),
        (_, Some(added)) => [added, &old].concat(),
        _ => return Ok(None),
    };
    let version = StoredVersion::of(now.mode, &content);
    shelf.hold(version.hash, content)?;
    Ok(Some(version))
}

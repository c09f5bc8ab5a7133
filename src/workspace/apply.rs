//! Makes changes to the project as it is now, all or none: merge in memory, record the intent, write.
//! It does not know whether they come from an undo, a redo or an isolated copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::merge::Shelf;
use super::name::Name;
use super::pack::Pack;
use super::store::{Intent, Line, Store};
use super::tree;
use super::version::{FileChange, Version, by_path, is_folder};
use crate::config::cannot;
use crate::config::folder::Folder;

/// What making some changes takes.
#[derive(Default)]
pub struct Merged {
    /// One for each path, from what it holds now.
    pub writes: Vec<FileChange>,
    pub conflicts: BTreeSet<Name>,
}

/// Writes nothing.
pub fn merge(
    root: &Folder,
    shelf: &mut Shelf,
    changes: impl IntoIterator<Item = FileChange>,
) -> io::Result<Merged> {
    let (mut writes, mut conflicts) = (BTreeMap::new(), BTreeSet::new());
    for (path, runs) in by_path(changes) {
        let (before, content) = tree::read(root, &path)?.unzip();
        before.zip(content).map(|(now, content)| shelf.hold(now.hash, content)).transpose()?;
        let mut after = Ok(before);
        for run in &runs {
            let Ok(ours) = after else { break };
            after = shelf.merge(ours, run)?;
        }
        match after {
            Ok(after) => drop(writes.insert(path.clone(), FileChange { path, before, after })),
            Err(_) => drop(conflicts.insert(path)),
        }
    }
    spare_full_folders(root, &mut writes, &mut conflicts)?;
    provide_folders(root, &mut writes, &mut conflicts)?;
    let writes = writes.into_values().filter(|write| write.before != write.after).collect();
    Ok(Merged { writes, conflicts })
}

type Writes = BTreeMap<Name, FileChange>;

/// A folder goes only if all that is in it does.
fn spare_full_folders(
    root: &Folder,
    writes: &mut Writes,
    conflicts: &mut BTreeSet<Name>,
) -> io::Result<()> {
    let doomed = writes.values().filter(|it| is_folder(it.before) && !is_folder(it.after));
    for mut write in doomed.rev().cloned().collect::<Vec<_>>() {
        let goes =
            |name: Name| writes.get(&write.path.join(&name)).is_some_and(|it| it.after.is_none());
        let names = root.list(write.path.path()).map_err(cannot("read", write.path.path()))?;
        if !names.into_iter().all(|(name, _)| Name::new(name).is_some_and(goes)) {
            conflicts.extend(write.after.map(|_| write.path.clone()));
            write.after = write.before;
            writes.insert(write.path.clone(), write);
        }
    }
    Ok(())
}

/// Whatever is made needs its folders.
fn provide_folders(
    root: &Folder,
    writes: &mut Writes,
    conflicts: &mut BTreeSet<Name>,
) -> io::Result<()> {
    let made = writes.values().filter(|write| write.before.is_none() && write.after.is_some());
    for path in made.flat_map(|write| write.path.folders()).collect::<BTreeSet<_>>() {
        let FileChange { before, after, .. } = if let Some(write) = writes.get(&path) {
            write.clone()
        } else {
            let now = tree::version(root, &path)?;
            FileChange { path: path.clone(), before: now, after: now }
        };
        if after.is_none() {
            writes.insert(
                path.clone(),
                FileChange { path, before, after: Some(Version::NEW_FOLDER) },
            );
        } else if !is_folder(after) {
            conflicts.insert(path);
        }
    }
    Ok(())
}

/// Leaves the intent standing. The caller's next line in the journal makes the writes final; without
/// that, [`roll_back`] is due.
pub fn write(root: &Folder, store: &mut Store, writes: &[FileChange]) -> io::Result<()> {
    let steps = in_order(writes);
    store.commit(Line { intent: Some(Intent::Apply(steps.clone())), ..Line::default() })?;
    for step in &steps {
        if tree::version(root, &step.path)? != step.before {
            return Err(io::Error::other(format!("{} has just been changed", step.path)));
        }
        take(root, &mut store.pack, step)?;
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

fn take(root: &Folder, pack: &mut Pack, step: &FileChange) -> io::Result<()> {
    let content = Shelf::new(pack).content(step.after)?;
    tree::write(root, step, &content).map_err(cannot("write", step.path.path()))
}

/// Takes back those of `steps` that were taken. What someone has changed since stays as it is.
pub fn roll_back(root: &Folder, pack: &mut Pack, steps: &[FileChange]) -> io::Result<()> {
    for step in steps.iter().rev() {
        tree::clean_up(root, &step.path);
        let is_taken = tree::version(root, &step.path).is_ok_and(|now| now == step.after);
        let is_in_use = || root.list(step.path.path()).is_ok_and(|names| !names.is_empty());
        let has_folder = || {
            let above = step.path.folders().next();
            above.is_none_or(|above| root.enter(above.path()).is_ok())
        };
        if is_taken && !(is_folder(step.after) && is_in_use()) && has_folder() {
            take(root, pack, &step.reversed())?;
        }
    }
    Ok(())
}

//! Walks through folders, safe from an ignore file that never ends.

use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use super::read_text;

/// It takes the entries that it `wants` and that are not hidden. Where it is to obey ignore files, it
/// leaves out a folder with an endless one, and obeys none if it starts in such a folder.
pub fn walk(
    folder: &Path,
    obeys_ignore_files: bool,
    wants: impl Fn(&DirEntry) -> bool + Send + Sync + 'static,
) -> WalkBuilder {
    let is_safe = || folder.canonicalize().is_ok_and(|it| !it.ancestors().any(has_endless_rules));
    let obeys = obeys_ignore_files && is_safe();
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(obeys).hidden(true);
    walk.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        wants(entry) && !(obeys && is_folder && has_endless_rules(entry.path()))
    });
    walk
}

/// Whether a file that the walk would read there is a pipe or a device.
fn has_endless_rules(folder: &Path) -> bool {
    let own = [".gitignore", ".ignore"].map(|name| folder.join(name));
    let mut found = own.into_iter().chain(git_files(folder)).flat_map(|file| file.metadata());
    found.any(|file| !file.is_file() && !file.is_dir())
}

/// A repository's own rules, and in a worktree the file that leads to them.
fn git_files(folder: &Path) -> Vec<PathBuf> {
    let entry = folder.join(".git");
    let named = |file: &Path, prefix| {
        Some(PathBuf::from(read_text(file).ok()?.lines().next()?.strip_prefix(prefix)?))
    };
    let Some(own) = entry.is_file().then(|| named(&entry, "gitdir: ")).flatten() else {
        return vec![entry.join("info/exclude")];
    };
    let pointer = own.join("commondir");
    let rules = named(&pointer, "").map(|common| own.join(common).join("info/exclude"));
    rules.into_iter().chain([pointer]).collect()
}

//! Going through a folder's files. It follows no link.

use std::path::Path;

use ignore::{DirEntry, WalkBuilder};
use tokio_util::sync::CancellationToken;

use reyn_host::config::{self, Config};

/// Folders that are entered only by name.
pub const CLOSED: [&str; 2] = [".git", ".reyn"];

/// Project files as relative paths, leaving out ignored ones. Blocks.
pub fn project_files(config: &Config, limit: usize) -> Vec<String> {
    relative_files(&config.project.root()).take(limit).collect()
}

/// Project files as the operator would type them: those in the starting folder first, and from
/// there. Blocks.
pub fn typed_names(config: &Config, limit: usize) -> Vec<String> {
    let (root, here) = (config.project.root(), config.launch.folder());
    let Some(below) = here.strip_prefix(&root).ok().filter(|_| here != root) else {
        return project_files(config, limit);
    };
    let up = "../".repeat(below.iter().count());
    let others = relative_files(&root).filter(|path| !Path::new(path).starts_with(below));
    let others =
        others.map(|path| if here.join(&path).exists() { up.clone() + &path } else { path });
    relative_files(here).chain(others).take(limit).collect()
}

fn relative_files(folder: &Path) -> impl Iterator<Item = String> {
    let relative =
        move |entry: DirEntry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.into());
    files(folder, true, CLOSED.into(), CancellationToken::new()).filter_map(relative)
}

/// What is directly inside `folder`, ignored or not.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    walk(folder, CLOSED.into(), false).max_depth(Some(1)).build().flatten().skip(1)
}

pub fn listed(entry: &DirEntry) -> String {
    format!("{}{}", entry.file_name().display(), if entry.path().is_dir() { "/" } else { "" })
}

/// Up to `most` lines, with a note if there were more. `None` if there are none.
pub fn first(mut lines: impl Iterator<Item = String>, most: usize) -> Option<String> {
    let mut shown: Vec<_> = lines.by_ref().take(most).collect();
    if lines.next().is_some() {
        shown.push(only_first(most));
    }
    (!shown.is_empty()).then(|| shown.join("\n"))
}

pub fn only_first(most: usize) -> String {
    format!("[only the first {most} are shown; narrow the search]")
}

/// Whatever is under `folder` and no folder itself, in the order of its names.
pub fn files(
    folder: &Path,
    obeys_ignore_files: bool,
    closed: Vec<&'static str>,
    unwanted: CancellationToken,
) -> impl Iterator<Item = DirEntry> + use<> {
    // In a repository, ignore files above it do not apply. Outside one, `.gitignore` still does.
    let in_repository = folder.ancestors().any(|above| above.join(".git").exists());
    let mut walk = walk(folder, closed, obeys_ignore_files);
    walk.require_git(in_repository);
    let entries = walk.build().flatten().take_while(move |_| !unwanted.is_cancelled());
    entries.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
}

fn walk(folder: &Path, closed: Vec<&'static str>, obeys_ignore_files: bool) -> WalkBuilder {
    let is_open = move |entry: &DirEntry| closed.iter().all(|name| entry.file_name() != *name);
    let mut walk = config::walk(folder, obeys_ignore_files, is_open);
    walk.hidden(false).sort_by_file_name(Ord::cmp);
    walk
}

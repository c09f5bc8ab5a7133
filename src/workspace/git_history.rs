//! What a command has destroyed in a repository, and how an undo brings that back.
//!
//! Scans cover git's folders like any other. But what git does there every day, such as a commit,
//! is never undone, and so is not recorded. Recorded are a repository that comes or goes as a whole,
//! objects that go, staged content that is replaced, and a branch, tag or stash that git itself can
//! no longer bring back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::git_entries::{LostEntries, is_passing_ref};
use super::git_view::{GitView, INDEX, REFTABLE, common_folder};
use super::history::Change;
use super::name::ProjectPath;
use super::pack::{Pack, Storage};
use super::tree::FileTree;
use super::version::{FileChange, FileMode, StoredVersion, with_content};

const PACKED_REFS: &str = "packed-refs";
const TABLES: &str = "tables.list";

/// Takes git's everyday work out of `change`.
pub fn keep_only_losses(change: &mut Change, tree: &FileTree, pack: &mut Pack) -> io::Result<()> {
    change.left_out.retain(|path| !path.is_git() || change.lost.contains(path));
    change.displaced.retain(|file| !file.path.is_git());
    if !change.files.iter().any(|file| file.path.is_git()) {
        return Ok(());
    }
    let (git, mut files): (Vec<_>, Vec<_>) =
        change.files.drain(..).partition(|it| it.path.is_git());
    let mut whole: Vec<_> = git.iter().filter_map(repository_that_came_or_went).collect();
    let gone_tables = git.iter().filter(|it| is_list_of_tables(&it.path) && it.after.is_none());
    whole.extend(gone_tables.map(|list| list.path.split().0));
    let mut with_moved_refs = BTreeSet::new();
    let mut refs = Refs { tree, pack, changes: git.iter().map(|it| (&it.path, it)).collect() };
    for file in &git {
        if is_link_to_repository(file)
            || is_loss(file)
            || whole.iter().any(|it| file.path.is_in(it))
            || refs.is_spoilt(file)?
        {
            files.push(file.clone());
        } else if with_content(file.before).is_some() {
            with_moved_refs.extend(repository_of_ref(&file.path));
            match refs.entries_lost_from(&file.path) {
                Ok(lost) => change.lost_entries.extend(lost),
                Err(_) => change.left_out.push(file.path.clone()),
            }
        }
    }
    for repository in with_moved_refs {
        files.extend(refs.lost_in(&repository)?);
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    change.files = files;
    Ok(())
}

/// git knows its folders by their `HEAD`.
fn repository_that_came_or_went(file: &FileChange) -> Option<ProjectPath> {
    let is_head = file.path.is_git()
        && file.path.file_name() == "HEAD"
        && !file.path.has_part("logs")
        && !file.path.has_part("refs");
    (is_head && file.before.is_some() != file.after.is_some()).then(|| file.path.split().0)
}

/// As a submodule has.
pub fn is_link_to_repository(file: &FileChange) -> bool {
    file.path.file_name() == ".git" && file.has_content()
}

fn is_object(path: &ProjectPath) -> bool {
    let name = path.file_name();
    path.is_git()
        && path.has_part("objects")
        && !path.has_part("refs")
        && !path.has_part("info")
        && !["tmp_", ".tmp", "multi-pack-index", "maintenance"]
            .iter()
            .any(|it| name.starts_with(it))
}

/// Of `HEAD`, a branch or the stash.
pub fn is_log(path: &ProjectPath) -> bool {
    let Some(git) = path.git_folder() else { return false };
    let mut parts = path.path().strip_prefix(git.path()).unwrap_or(path.path()).iter();
    parts.any(|part| part == "logs")
        && !path.has_part("remotes")
        && path.path().extension() != Some("lock".as_ref())
}

pub fn is_index(path: &ProjectPath) -> bool {
    path.is_git() && path.file_name() == INDEX && !path.has_part("refs")
}

fn is_list_of_tables(path: &ProjectPath) -> bool {
    path.file_name() == TABLES && path.split().0.file_name() == REFTABLE
}

fn is_loss(file: &FileChange) -> bool {
    let is_needed = ["attributes", "commondir", "config", "gitdir", "objects", "refs"]
        .contains(&file.path.file_name());
    (is_object(&file.path) && with_content(file.before).is_some())
        || (is_needed && file.after.is_none())
}

/// The git folder in which `path` holds refs.
fn repository_of_ref(path: &ProjectPath) -> Option<ProjectPath> {
    if path.file_name() == PACKED_REFS {
        return Some(path.split().0);
    }
    let refs =
        path.folders().filter(|folder| folder.file_name() == "refs" && folder.is_git()).last()?;
    Some(refs.split().0).filter(|above| above.file_name() != "logs")
}

/// Reads refs as they were before a change, and as they are after it.
struct Refs<'a> {
    tree: &'a FileTree,
    pack: &'a mut Pack,
    changes: BTreeMap<&'a ProjectPath, &'a FileChange>,
}

#[derive(Clone, Copy)]
enum When {
    Before,
    After,
}

impl Refs<'_> {
    fn content(&mut self, path: &ProjectPath, when: When) -> io::Result<Option<Vec<u8>>> {
        Ok(match (self.changes.get(path), when) {
            (Some(change), When::Before) => {
                with_content(change.before).map(|it| self.pack.get(it.hash)).transpose()?
            }
            _ => self
                .tree
                .read(path)?
                .filter(|(it, _)| it.mode.is_file())
                .map(|(_, content)| content),
        })
    }

    fn text(&mut self, path: &ProjectPath, when: When) -> io::Result<Option<String>> {
        let content = self.content(path, when)?;
        Ok(content.map(|content| String::from_utf8_lossy(&content).into_owned()))
    }

    /// What `path` no longer holds, if it is an index or a reftable's list.
    fn entries_lost_from(&mut self, path: &ProjectPath) -> io::Result<Option<LostEntries>> {
        let repository = match path.split().0 {
            folder if is_index(path) => folder,
            folder if is_list_of_tables(path) => folder.split().0,
            _ => return Ok(None),
        };
        let (before, after) =
            (self.view_before(&repository)?, GitView::live(self.tree, &repository)?);
        let mut lost = LostEntries::none(&repository);
        if is_index(path) {
            before.write(INDEX, &self.content(path, When::Before)?.unwrap_or_default())?;
            lost.find_staged(&before, &after)?;
        } else if common_folder(&repository) == repository {
            lost.find_refs(&before, &after)?;
        }
        Ok((!lost.is_empty()).then_some(lost))
    }

    /// With the earlier `HEAD`, and all the earlier refs of a reftable.
    fn view_before(&mut self, repository: &ProjectPath) -> io::Result<GitView> {
        let view = GitView::empty(self.tree, repository)?;
        let common = common_folder(repository);
        let folder = common.child(REFTABLE);
        if let Some(list) = self.text(&folder.child(TABLES), When::Before)? {
            for name in list.lines().chain([TABLES]).filter_map(ProjectPath::new) {
                let table = self.content(&folder.join(&name), When::Before)?.unwrap_or_default();
                view.write(&format!("{REFTABLE}/{}", name.file_name()), &table)?;
            }
            return Ok(view);
        }
        let mut head = self.text(&repository.child("HEAD"), When::Before)?;
        if let Some(branch) = head.as_ref().and_then(|head| head.strip_prefix("ref: ")) {
            let branch = common.join(&ProjectPath::new(branch.trim()).unwrap_or_default());
            head = match self.text(&branch, When::Before)? {
                Some(commit) => Some(commit),
                None => self.packed(&common, When::Before)?.remove(&branch),
            };
        }
        if let Some(commit) = head {
            view.write("HEAD", commit.as_bytes())?;
        }
        Ok(view)
    }

    /// A list that has lost lines, a `HEAD` that names nothing, or an index that git cannot read.
    fn is_spoilt(&mut self, file: &FileChange) -> io::Result<bool> {
        if is_index(&file.path) && with_content(file.before).is_some() {
            let index = self.content(&file.path, When::After)?;
            return Ok(!index.is_some_and(|index| index.starts_with(b"DIRC")));
        }
        let is_list = is_log(&file.path) || file.path.path().ends_with("info/exclude");
        if with_content(file.before).is_none() || !(is_list || file.path.file_name() == "HEAD") {
            return Ok(false);
        }
        let is = self.text(&file.path, When::After)?.unwrap_or_default();
        if is_list {
            return Ok(!is.starts_with(&self.text(&file.path, When::Before)?.unwrap_or_default()));
        }
        let is_id = is.len() >= 40 && is.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
        Ok(!(is_id || is.starts_with("ref: refs/") || file.path.has_part("remotes")))
    }

    fn packed(
        &mut self,
        repository: &ProjectPath,
        when: When,
    ) -> io::Result<BTreeMap<ProjectPath, String>> {
        let text = self.text(&repository.child(PACKED_REFS), when)?.unwrap_or_default();
        let mut refs = BTreeMap::new();
        for (target, name) in text.lines().filter_map(|line| line.split_once(' ')) {
            if let Some(name) =
                ProjectPath::new(name).filter(|name| name.path().starts_with("refs"))
            {
                refs.insert(repository.join(&name), target.to_owned());
            }
        }
        Ok(refs)
    }

    /// Each as a change of its own file, also where git had packed it.
    fn lost_in(&mut self, repository: &ProjectPath) -> io::Result<Vec<FileChange>> {
        let packed_before = self.packed(repository, When::Before)?;
        let packed_after = self.packed(repository, When::After)?;
        let mut moved = BTreeSet::new();
        for (path, target) in &packed_before {
            if packed_after.get(path) != Some(target) {
                moved.insert(path.clone());
            }
        }
        let own = repository.child("refs");
        moved.extend(
            self.changes.keys().filter(|path| path.is_in(&own)).map(|path| (*path).clone()),
        );

        let mut lost = Vec::new();
        for path in moved {
            let inside = path.path().strip_prefix(repository.path()).unwrap_or(path.path());
            let is_users = !is_passing_ref(inside);
            let was = self.text(&path, When::Before)?.or_else(|| packed_before.get(&path).cloned());
            let Some(was) = was.filter(|_| is_users && inside.extension() != Some("lock".as_ref()))
            else {
                continue;
            };
            let is = self.text(&path, When::After)?.or_else(|| packed_after.get(&path).cloned());
            let log = repository.child("logs").join(&ProjectPath::new(inside).unwrap_or_default());
            let logged = self.text(&log, When::After)?.unwrap_or_default();
            if is.is_some_and(|is| is.trim() == was.trim() || logged.contains(was.trim())) {
                continue;
            }
            let content = format!("{}\n", was.trim());
            let before = StoredVersion::of(FileMode::PLAIN_FILE, content.as_bytes());
            self.pack.put(before.hash, content.as_bytes(), Storage::default())?;
            let after = match self.changes.get(&path) {
                Some(change) => change.after,
                None => None,
            };
            lost.push(FileChange { path, before: Some(before), after });
        }
        Ok(lost)
    }
}

/// What an undo does about repositories.
#[derive(Default)]
pub struct Restoration {
    pub edits: Vec<FileChange>,
    /// The folders of repositories that the work made, and that have changed since. Each stays whole.
    pub spared: Vec<ProjectPath>,
}

/// `files` are the recorded changes in git's folders, oldest first.
pub fn restoration(tree: &FileTree, files: Vec<FileChange>) -> io::Result<Restoration> {
    let mut net = BTreeMap::<ProjectPath, FileChange>::new();
    let mut repositories = BTreeSet::new();
    for file in files {
        repositories.extend(repository_that_came_or_went(&file));
        net.entry(file.path.clone()).and_modify(|it| it.after = file.after).or_insert(file);
    }
    let is_new =
        |it: &ProjectPath| net.get(&it.child("HEAD")).is_some_and(|head| head.before.is_none());
    let made: Vec<_> = repositories.into_iter().filter(is_new).collect();

    let mut restoration = Restoration::default();
    for repository in made {
        let (inside, others) = net.into_iter().partition(|(path, _)| path.is_in(&repository));
        net = others;
        let folder = repository.split().0;
        // The project's own repository stays, as does what it keeps for submodules and worktrees.
        if folder.is_root() || folder.is_git() || tree.enter(&repository)?.is_none() {
            continue;
        }
        match removal(tree, &repository, &inside)? {
            Some(edits) => restoration.edits.extend(edits),
            None => restoration.spared.push(folder),
        }
    }
    for file in net.into_values() {
        let mut edit = file.reversed();
        // An object's name says what it holds, so what is there now does not matter.
        if is_object(&edit.path) && edit.after.is_some() {
            edit.before = tree.version(&edit.path)?;
        }
        restoration.edits.push(edit);
    }
    Ok(restoration)
}

/// `files` are what an undo wrote in git's folders. Only a repository inside the project comes or goes
/// again, so no history is destroyed twice.
pub fn for_redo(tree: &FileTree, mut files: Vec<FileChange>) -> io::Result<Restoration> {
    let mut whole: Vec<_> = files.iter().filter_map(repository_that_came_or_went).collect();
    whole.retain(|folder| folder.file_name() == ".git" && !folder.split().0.is_root());
    files.retain(|file| {
        is_link_to_repository(file) || whole.iter().any(|folder| file.path.is_in(folder))
    });
    restoration(tree, files)
}

/// The edits that remove a git folder, unless it holds more than was `recorded`.
fn removal(
    tree: &FileTree,
    repository: &ProjectPath,
    recorded: &BTreeMap<ProjectPath, FileChange>,
) -> io::Result<Option<Vec<FileChange>>> {
    let mut edits = Vec::new();
    let mut todo = vec![repository.clone()];
    while let Some(path) = todo.pop() {
        let before = tree.version(&path).unwrap_or_default();
        if let Some(opened) = tree.enter(&path)? {
            todo.extend(tree.list(&opened, &path)?.keys().map(|name| path.join(name)));
        } else if path.file_name() != INDEX {
            // Even `git status` writes the index.
            if before.is_none() || recorded.get(&path).is_none_or(|file| file.after != before) {
                return Ok(None);
            }
        }
        edits.push(FileChange { path, before, after: None });
    }
    Ok(Some(edits))
}

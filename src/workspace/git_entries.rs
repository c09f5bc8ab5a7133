//! What a command has taken out of git's index or its reftable. Everyday work rewrites those files,
//! so no earlier version of them can be put back. Single entries are, through git.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use super::git_view::GitView;
use super::name::ProjectPath;
use super::tree::FileTree;

const STASH: &str = "refs/stash";
/// git makes and deletes these as it works.
const PASSING_REFS: [&str; 4] = ["refs/bisect", "refs/prefetch", "refs/remotes", "refs/rewritten"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LostEntries {
    pub repository: ProjectPath,
    staged: Vec<Replaced>,
    refs: Vec<Replaced>,
    /// Each is a commit's id and a message, newest first.
    stashes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Replaced {
    name: ProjectPath,
    before: String,
    after: Option<String>,
}

type Entries = BTreeMap<ProjectPath, String>;

/// `name` is from a git folder, as `refs/heads/main`.
pub fn is_passing_ref(name: &std::path::Path) -> bool {
    PASSING_REFS.iter().any(|passing| name.starts_with(passing))
}

impl LostEntries {
    pub fn none(repository: &ProjectPath) -> Self {
        Self { repository: repository.clone(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.staged.is_empty() && self.refs.is_empty() && self.stashes.is_empty()
    }

    pub fn find_staged(&mut self, before: &GitView, after: &GitView) -> io::Result<()> {
        let asked = ["diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z"];
        // Where there is no commit, all of the index is staged.
        let staged = before.run(&[&asked[..], &["HEAD", "--"]].concat()).ok();
        if staged.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let mut entries = index_of(before)?;
        if let Some(staged) = staged {
            let staged: BTreeSet<_> = staged.split(|&byte| byte == 0).collect();
            entries.retain(|path, _| staged.contains(path.bytes()));
        }
        // The others are the sides of a conflict.
        entries.retain(|_, entry| entry.ends_with(" 0"));
        self.staged = replaced(entries, &index_of(after)?);
        Ok(())
    }

    /// The branches, tags and stashes that git itself can no longer bring back.
    pub fn find_refs(&mut self, before: &GitView, after: &GitView) -> io::Result<()> {
        let refs = refs_of(before)?;
        if let Some(newest) = refs.iter().find(|(name, _)| name.path() == STASH).map(|it| it.1) {
            // git reads no log whose commits are gone.
            self.stashes = stashes_of(before);
            if self.stashes.is_empty() {
                self.stashes.push(format!("{newest} restored by an undo"));
            }
            let left = stashes_of(after);
            self.stashes.retain(|stash| !left.contains(stash));
        }
        self.refs = replaced(refs, &refs_of(after)?);
        self.refs.retain(|moved| {
            let name = moved.name.path();
            name != STASH && !is_passing_ref(name) && !moved.is_within_reach(after)
        });
        Ok(())
    }

    /// An entry that has changed again since stays as it is.
    pub fn restore(&self, tree: &FileTree) -> io::Result<()> {
        let git = GitView::live(tree, &self.repository)?;
        if !self.staged.is_empty() {
            let (now, mut lines) = (index_of(&git)?, Vec::new());
            for entry in self.staged.iter().filter(|entry| entry.is_as_left(&now)) {
                lines.extend([entry.before.as_bytes(), b"\t", entry.name.bytes(), b"\0"].concat());
            }
            git.feed(&["update-index", "-z", "--index-info"], &lines)?;
        }
        if self.refs.is_empty() && self.stashes.is_empty() {
            return Ok(());
        }
        let update = |message: &str, name: &str, target: &str| {
            git.run(&["update-ref", "--create-reflog", "-m", message, "--", name, target])
        };
        let now = refs_of(&git)?;
        for entry in self.refs.iter().filter(|entry| entry.is_as_left(&now)) {
            update("restored by an undo", &entry.name.path().to_string_lossy(), &entry.before)?;
        }
        let now = stashes_of(&git);
        for stash in self.stashes.iter().rev().filter(|stash| !now.contains(stash)) {
            if let Some((commit, message)) = stash.split_once(' ') {
                update(message, STASH, commit)?;
            }
        }
        Ok(())
    }
}

impl Replaced {
    fn is_as_left(&self, now: &Entries) -> bool {
        now.get(&self.name) == self.after.as_ref()
    }

    /// Whether the ref has only gained commits, or its log has where it was.
    fn is_within_reach(&self, git: &GitView) -> bool {
        let Some(after) = &self.after else { return false };
        let name = self.name.path().to_string_lossy();
        if name.starts_with("refs/heads/")
            && git.run(&["merge-base", "--is-ancestor", &self.before, after]).is_ok()
        {
            return true;
        }
        let log = git.run(&["log", "-g", "--format=%H", &name, "--"]).unwrap_or_default();
        String::from_utf8_lossy(&log).contains(&self.before)
    }
}

fn replaced(before: Entries, after: &Entries) -> Vec<Replaced> {
    let differing = before.into_iter().filter(|(name, entry)| after.get(name) != Some(entry));
    differing
        .map(|(name, before)| Replaced { after: after.get(&name).cloned(), name, before })
        .collect()
}

/// Each path's mode, object and stage.
fn index_of(git: &GitView) -> io::Result<Entries> {
    Ok(entries(&git.run(&["ls-files", "--stage", "-z"])?, 0))
}

fn refs_of(git: &GitView) -> io::Result<Entries> {
    Ok(entries(&git.run(&["for-each-ref", "--format=%(objectname)%09%(refname)"])?, b'\n'))
}

fn stashes_of(git: &GitView) -> Vec<String> {
    let log = git.run(&["log", "-g", "--format=%H %gs", STASH, "--"]).unwrap_or_default();
    String::from_utf8_lossy(&log).lines().map(str::to_owned).collect()
}

/// Each is a value, a tab and a name.
fn entries(listed: &[u8], separator: u8) -> Entries {
    let mut entries = Entries::new();
    for line in listed.split(|&byte| byte == separator) {
        if let Some(tab) = line.iter().position(|&byte| byte == b'\t')
            && let Some(name) = ProjectPath::new(OsStr::from_bytes(&line[tab + 1..]))
        {
            entries.insert(name, String::from_utf8_lossy(&line[..tab]).into_owned());
        }
    }
    entries
}

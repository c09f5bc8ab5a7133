//! The files through which a sandboxed command could have git run something outside the sandbox:
//! hooks and settings, wherever git's settings put them, and in every repository in the project.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::environment::{self, program};
use super::places::GitFolders;
use reyn_host::clock;
use reyn_host::config::Config;
use reyn_host::threads::blocking;

/// What git runs, or takes its settings from, in one of its folders.
pub(super) const IN_GIT_FOLDER: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];
/// For a `core.hooksPath` that is the project itself, which cannot be read-only as a whole.
const HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit \
    post-index-change post-merge post-rewrite pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase prepare-commit-msg reference-transaction";
/// Git waits for ever if a file of settings is a pipe.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct GitControls {
    /// What the project's own repository names. These may not exist yet.
    pub(super) own: BTreeSet<PathBuf>,
    /// Those of the other repositories inside the project.
    pub(super) nested: BTreeSet<PathBuf>,
}

/// Finding them walks the project, so a result serves for a multiple of the time that it took.
#[derive(Default)]
pub struct RecentGitControls(Mutex<Option<(Instant, Arc<GitControls>)>>);

impl RecentGitControls {
    pub async fn get(&self, config: &Arc<Config>) -> Arc<GitControls> {
        const SERVES_FOR: u32 = 20;
        let mut recent = self.0.lock().await;
        if let Some((expiry, controls)) = &*recent
            && Instant::now() < *expiry
        {
            return Arc::clone(controls);
        }
        let began = Instant::now();
        let controls = Arc::new(GitControls::find(config).await);
        *recent = Some((Instant::now() + began.elapsed() * SERVES_FOR, Arc::clone(&controls)));
        controls
    }
}

impl GitControls {
    async fn find(config: &Arc<Config>) -> Self {
        let (mut controls, root) = (Self::default(), config.project.root());
        if let Some(git) = GitFolders::find(&root, &config.user.home) {
            let top = git.entry.parent().unwrap_or(&root);
            let mut named = named_by_settings(top, config).await;
            named.extend(linked_hooks(&git.common.join("hooks")));
            controls.own = named.iter().filter_map(|path| first_missing(path)).collect();
        }
        for entry in blocking(move || nested_repositories(&root)).await {
            let top =
                if entry.ends_with(".git") { entry.parent().unwrap_or(&entry) } else { &entry };
            controls.nested.extend(named_by_settings(top, config).await);
            if entry.is_dir() {
                controls.nested.extend(in_git_folder(&entry));
                controls.nested.extend(linked_hooks(&entry.join("hooks")));
            } else {
                controls.nested.insert(entry);
            }
        }
        controls
    }
}

/// The controls of a git folder, with those of its worktrees and submodules.
pub(super) fn in_git_folder(common: &Path) -> Vec<PathBuf> {
    let mut folders = vec![common.to_owned()];
    let mut groups = vec![common.join("modules"), common.join("worktrees")];
    while let Some(group) = groups.pop() {
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        for folder in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = folder.path();
            if path.join("HEAD").exists() {
                groups.push(path.join("modules"));
                folders.push(path);
            } else {
                groups.push(path);
            }
        }
    }
    folders.iter().flat_map(|folder| IN_GIT_FOLDER.map(|name| folder.join(name))).collect()
}

/// Each `.git` below the root, and each bare repository. Blocks.
fn nested_repositories(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries: Vec<_> = fs::read_dir(&folder).into_iter().flatten().flatten().collect();
        let names: Vec<_> = entries.iter().map(fs::DirEntry::file_name).collect();
        let has = |name: &str| names.iter().any(|own| own == name);
        if folder != root {
            if has("CACHEDIR.TAG") {
                continue;
            }
            if has("HEAD") && has("objects") && has("refs") {
                found.push(folder);
                continue;
            }
            if has(".git") {
                found.push(folder.join(".git"));
            }
        }
        for (entry, name) in entries.iter().zip(&names) {
            let is_passed_over = [".git", ".reyn", "node_modules"].iter().any(|own| name == own);
            if !is_passed_over && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    found
}

/// The files of settings that git reads or includes for the repository at `top`, and its hooks.
async fn named_by_settings(top: &Path, config: &Config) -> Vec<PathBuf> {
    let listed = list_settings(top, config).await.unwrap_or_default();
    let resolve = |from: &Path, value: &[u8]| {
        let path = Path::new(OsStr::from_bytes(value));
        path.strip_prefix("~").map_or_else(|_| from.join(path), |rest| config.user.home.join(rest))
    };
    let (mut paths, mut origins) = (Vec::new(), BTreeSet::new());
    // Each setting is `file:PATH\0KEY\nVALUE\0`.
    let fields: Vec<_> = listed.split(|&byte| byte == 0).collect();
    for [origin, setting] in fields.as_chunks::<2>().0 {
        let origin = origin.strip_prefix(b"file:").map(|file| top.join(OsStr::from_bytes(file)));
        let mut parts = setting.splitn(2, |&byte| byte == b'\n');
        let (key, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let includes =
            key == b"include.path" || (key.starts_with(b"includeif.") && key.ends_with(b".path"));
        if key == b"core.hookspath" && !value.is_empty() {
            paths.extend(hooks_in(&resolve(top, value), config));
        } else if includes && !value.is_empty() {
            paths.push(resolve(origin.as_deref().and_then(Path::parent).unwrap_or(top), value));
        }
        origins.extend(origin);
    }
    // The user's own settings may be a link into the project.
    paths.extend(origins.iter().filter_map(|origin| origin.canonicalize().ok()));
    paths
}

async fn list_settings(top: &Path, config: &Config) -> Option<Vec<u8>> {
    let mut git = tokio::process::Command::new(program("git", config)?);
    git.args(["config", "--list", "--show-origin", "--null"]).current_dir(top);
    git.env_clear().envs(environment::of_commands(config)).stdin(Stdio::null()).kill_on_drop(true);
    Some(clock::timeout(PATIENCE, git.output()).await?.ok()?.stdout)
}

fn hooks_in(folder: &Path, config: &Config) -> Vec<PathBuf> {
    if folder.canonicalize().is_ok_and(|folder| config.project.root().starts_with(folder)) {
        return HOOKS.split(' ').map(|name| folder.join(name)).collect();
    }
    let mut paths = linked_hooks(folder);
    paths.push(folder.to_owned());
    paths
}

/// Where the hooks that are links lead.
fn linked_hooks(folder: &Path) -> Vec<PathBuf> {
    let hooks = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter_map(|link| link.path().canonicalize().ok()).collect()
}

/// `path`, or the first folder on the way to it that is missing, under its real parent.
fn first_missing(path: &Path) -> Option<PathBuf> {
    path.ancestors()
        .find_map(|part| Some(part.parent()?.canonicalize().ok()?.join(part.file_name()?)))
}

//! What a command sees in the sandbox, and what it may change there.

use super::bubblewrap::{BASE, Bubblewrap};
use super::git_controls::{self, GitControls};
use super::isolation::{BORROWED, Isolation, SCRATCH_IN_DEPENDENCIES};
use super::own_tmp::TMP;
use super::places::{self, GitFolders};
use super::sockets;
use super::untouched::WatchedPaths;
use reyn_host::config::{Config, PROJECT_FILES};
use reyn_host::socket;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

impl Bubblewrap {
    /// The words that confine the command after them, and the watch on what no mount can guard.
    pub(super) fn around(
        &self,
        config: &Config,
        scratch: &Path,
        controls: &GitControls,
        unkept: &[PathBuf],
        copy: Option<&Isolation>,
    ) -> (Vec<OsString>, WatchedPaths) {
        let root = config.project.root();
        let git = GitFolders::find(&root, &config.user.home).filter(|_| copy.is_none());
        let mut writable = places::of_project(config, &root, git.as_ref());
        writable.extend(scratch.canonicalize());
        let is_writable = |path: &Path| writable.iter().any(|place| path.starts_with(place));
        let mut guarded = guarded(config, &root, git.as_ref());
        guarded.extend(controls.own.iter().cloned());
        // A copy's git folder gets mounts of its own, and a file under any mount cannot be replaced.
        let own_git = copy.and_then(|copy| Some(copy.git_place(copy.git.as_ref()?)));
        let may_guard = |path: &Path| {
            is_writable(path) && own_git.as_ref().is_none_or(|git| !path.starts_with(git))
        };
        guarded.retain(|path| may_guard(path));
        let real = |path: &PathBuf| path.canonicalize().ok();
        let fixed: BTreeSet<_> =
            guarded.iter().filter_map(real).filter(|path| is_writable(path)).collect();
        let hidden = config.user.key_places().chain([socket::path(&config.project)]);
        let hidden = hidden.filter_map(|path| real(&path));
        let hidden: BTreeSet<_> =
            hidden.filter(|path| !writable.iter().any(|it| it.starts_with(path))).collect();
        // Moved into a cache, it would be protected no longer. git moves files between its own folders.
        let held = unkept.iter().filter(|path| !path.iter().any(|part| part == ".git"));
        // A folder that is a mount cannot be renamed, and so swapped for another.
        let above = fixed.iter().chain(&hidden).chain(&controls.own).chain(held);
        let above = above.flat_map(|path| path.ancestors().skip(1));
        let above =
            above.filter(|path| is_writable(path) && !fixed.iter().any(|it| path.starts_with(it)));
        let open: BTreeSet<_> = above.chain(writable.iter().map(PathBuf::as_path)).collect();

        let mut mounts = self.mounts(BASE, copy);
        let needed = still_needed(config, &root);
        for path in &needed {
            mounts.add("--ro-bind-try", &[path, path]);
        }
        for path in &open {
            mounts.show("--bind", path);
        }
        for path in &fixed {
            mounts.show("--ro-bind", path);
        }
        // The folders above these stay free, so that a repository can be moved.
        let nested: BTreeSet<_> = controls.nested.iter().filter_map(real).collect();
        for path in nested.iter().filter(|path| may_guard(path) && !root.starts_with(path)) {
            mounts.show("--ro-bind-try", path);
        }
        for path in unkept {
            mounts.show("--ro-bind-try", path);
        }
        guarded = guarded.iter().map(|path| mounts.source(path)).collect();
        // `git submodule init` has to write the copy's `config`, which never reaches the project.
        guarded.extend(mounts.complete_copy(&["commondir", "hooks"]));
        let is_outside_and_seen = |path: &Path| {
            let is_emptied = ["/dev", "/run", TMP].iter().any(|folder| path.starts_with(folder));
            !is_writable(path)
                && !hidden.iter().any(|place| path.starts_with(place))
                && (!is_emptied || needed.iter().any(|place| path.starts_with(place)))
        };
        for path in hidden.iter().chain(&sockets::bound(is_outside_and_seen)) {
            if path.is_dir() {
                mounts.add("--tmpfs", &[path]);
            } else {
                mounts.add("--dev-bind", &["/dev/null".as_ref(), path]);
            }
        }
        mounts.add("--chdir", &[&root]);
        (mounts.words, WatchedPaths::of(guarded, config))
    }

    /// The words that give an approved command its copy, and leave it all else but writing. `tmp` is
    /// the folder that it gets as `/tmp`, and what it still sees of the real one.
    pub(super) fn showing(
        &self,
        copy: &Isolation,
        writable: &[PathBuf],
        tmp: Option<(&Path, BTreeSet<PathBuf>)>,
    ) -> Vec<OsString> {
        let (root, mut mounts) = (copy.project.root(), self.mounts("--ro-bind / /", Some(copy)));
        let mut outside: BTreeSet<_> =
            writable.iter().map(PathBuf::as_path).filter(|path| !path.starts_with(&root)).collect();
        if let Some((own, shown)) = tmp {
            let is_open = outside.remove(Path::new(TMP));
            mounts.add("--bind", &[own, TMP.as_ref()]);
            for path in &shown {
                // A file that all could write would mix their work again.
                let option = if is_open && path.is_dir() { "--bind-try" } else { "--ro-bind-try" };
                mounts.add(option, &[path, path]);
            }
        }
        for path in outside {
            mounts.show("--bind", path);
        }
        mounts.add("--dev-bind", &["/dev".as_ref(); 2]);
        for common in copy.git.iter().map(|git| &git.original.common) {
            mounts.add("--ro-bind", &[common, common]);
        }
        mounts.show("--bind", &root);
        mounts.complete_copy(&[]);
        mounts.add("--chdir", &[&root]);
        mounts.words
    }

    fn mounts<'a>(&'a self, base: &str, copy: Option<&'a Isolation>) -> Mounts<'a> {
        let words =
            [self.program.clone().into()].into_iter().chain(base.split(' ').map(OsString::from));
        Mounts { bubblewrap: self, words: words.collect(), copy }
    }
}

/// Bubblewrap's arguments. A later mount covers an earlier one.
struct Mounts<'a> {
    bubblewrap: &'a Bubblewrap,
    words: Vec<OsString>,
    copy: Option<&'a Isolation>,
}

impl Mounts<'_> {
    fn add(&mut self, option: &str, paths: &[&Path]) {
        self.words.push(option.into());
        self.words.extend(paths.iter().map(OsString::from));
    }

    fn source(&self, seen: &Path) -> PathBuf {
        self.copy.map_or_else(|| seen.to_owned(), |copy| copy.physical(seen))
    }

    /// A copy may lack what the project has.
    fn show(&mut self, option: &str, seen: &Path) {
        let source = self.source(seen);
        if self.copy.is_none() || source.exists() {
            self.add(option, &[&source, seen]);
        }
    }

    /// Tools write there as they run, as vitest does. That lasts for one command, so a check sees
    /// only the dependencies that the project has.
    fn show_dependencies(&mut self, folder: &Path) {
        if !folder.is_dir() {
            return;
        }
        if self.bubblewrap.has_overlays(folder) {
            self.add("--overlay-src", &[folder]);
            self.add("--tmp-overlay", &[folder]);
            return;
        }
        self.show("--ro-bind", folder);
        if folder.ends_with("node_modules") {
            for scratch in SCRATCH_IN_DEPENDENCIES.map(|name| folder.join(name)) {
                // A mount needs a folder to cover.
                _ = fs::create_dir(&scratch);
                if scratch.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    self.add("--tmpfs", &[&scratch]);
                }
            }
        }
    }

    /// Adds what a copy shares with the project, and its git folder, in which `fixed` cannot be
    /// changed. Gives where those are.
    fn complete_copy(&mut self, fixed: &[&str]) -> Vec<PathBuf> {
        let Some(copy) = self.copy else { return Vec::new() };
        let root = copy.project.root();
        for inside in &copy.shared {
            if copy.dependencies.contains(inside) {
                self.show_dependencies(&root.join(inside));
            } else {
                self.show("--ro-bind", &root.join(inside));
            }
        }
        self.show("--ro-bind", &copy.project.dir());
        for inside in &copy.repositories {
            let borrowed = root.join(inside).join(BORROWED);
            if self.source(&borrowed).is_dir() {
                self.add("--ro-bind-try", &[&root.join(inside), &borrowed]);
            }
        }
        let Some(git) = &copy.git else { return Vec::new() };
        let place = copy.git_place(git);
        self.add("--bind", &[&git.folder, &place]);
        self.add("--ro-bind-try", &[&git.original.common, &place.join(BORROWED)]);
        for name in fixed {
            self.add("--ro-bind-try", &[&git.folder.join(name), &place.join(name)]);
        }
        fixed.iter().map(|name| git.folder.join(name)).collect()
    }
}

/// What would let a command loosen reyn's guards, or have git run something outside the sandbox.
fn guarded(config: &Config, root: &Path, git: Option<&GitFolders>) -> BTreeSet<PathBuf> {
    let mut paths: BTreeSet<_> = PROJECT_FILES.iter().map(|name| root.join(name)).collect();
    paths.extend(config.files.iter().cloned().chain([config.project.dir()]));
    let Some(GitFolders { entry, own, common }) = git else { return paths };
    // `git init` makes this one too, and a mount needs it.
    _ = fs::create_dir(common.join("hooks"));
    paths.extend((entry != own).then(|| entry.clone()));
    paths.extend(git_controls::IN_GIT_FOLDER.map(|name| own.join(name)));
    paths.extend(git_controls::in_git_folder(common));
    paths
}

/// What the empty `/tmp` and `/run` would hide of the project, the home folder and the `PATH`.
fn still_needed(config: &Config, root: &Path) -> BTreeSet<PathBuf> {
    let programs = std::env::split_paths(config.launch.env.get("PATH").unwrap_or_default());
    let paths = programs.chain([root.to_owned(), config.user.home.clone()]);
    let needed = |path: PathBuf| match path.iter().count() {
        3.. if path.starts_with("/tmp") => Some(path.iter().take(3).collect()),
        3.. if path.starts_with("/run") => Some(path),
        _ => None,
    };
    paths.filter_map(needed).collect()
}

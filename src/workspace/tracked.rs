//! The files that git tracks. None of them is a cache or ignored, whatever its name.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::name::ProjectPath;
use super::tree::Stamp;
use reyn_exec::places::GitFolders;
use reyn_host::config::Project;

/// git is asked only once something depends on it, and again after its index has changed.
#[derive(Default)]
pub struct TrackedFiles {
    /// From the project's root.
    files: Option<BTreeSet<Vec<u8>>>,
    source: Option<Source>,
}

struct Source {
    project: Project,
    git: GitFolders,
    index: Option<Stamp>,
}

impl TrackedFiles {
    pub fn of(project: &Project, home: &Path) -> Self {
        let git = GitFolders::find(&project.root(), home);
        Self {
            files: None,
            source: git.map(|git| Source { project: project.clone(), git, index: None }),
        }
    }

    /// Gives whether an earlier answer may no longer hold.
    pub fn refresh(&mut self) -> bool {
        let Some(source) = self.source.as_ref().filter(|_| self.files.is_some()) else {
            return false;
        };
        let has_changed = source.index_now() != source.index;
        if has_changed {
            self.files = None;
        }
        has_changed
    }

    /// Whether git tracks `path`, or a file in it.
    pub fn includes(&mut self, path: &ProjectPath) -> bool {
        let Some(source) = &mut self.source else { return false };
        let files = self.files.get_or_insert_with(|| source.list());
        let inside = [path.bytes(), b"/"].concat();
        files.contains(path.bytes())
            || files.range(inside.clone()..).next().is_some_and(|file| file.starts_with(&inside))
    }
}

impl Source {
    fn index_now(&self) -> Option<Stamp> {
        Stamp::at(self.project.folder().as_file(), &self.git.own.join("index")).ok()
    }

    fn list(&mut self) -> BTreeSet<Vec<u8>> {
        self.index = self.index_now();
        if self.index.is_none() {
            return BTreeSet::new();
        }
        let mut git = Command::new("git");
        // The repository's own settings must start no program.
        git.args(["-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "ls-files", "-z"])
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_DIR", &self.git.own)
            .env("GIT_WORK_TREE", self.git.entry.parent().unwrap_or(&self.git.entry))
            .env_remove("GIT_INDEX_FILE")
            .current_dir(self.project.root())
            .stdin(Stdio::null());
        let listed = git.output().map(|output| output.stdout).unwrap_or_default();
        listed.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
    }
}

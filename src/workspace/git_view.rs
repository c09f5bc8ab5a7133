//! Runs git on a repository's index and refs, from a git folder of reyn's own. So no setting or hook
//! that a command has written can start a program.

use std::fs;
use std::io::{self, Seek, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::name::ProjectPath;
use super::tree::FileTree;

pub const INDEX: &str = "index";
pub const REFTABLE: &str = "reftable";

pub struct GitView {
    folder: TempDir,
    objects: PathBuf,
}

/// The git folder with the objects and branches of `repository`, which may be a linked worktree's.
pub fn common_folder(repository: &ProjectPath) -> ProjectPath {
    let above = repository.split().0;
    if above.is_git() && above.file_name() == "worktrees" {
        above.split().0
    } else {
        repository.clone()
    }
}

/// `config` is a repository's file of settings.
pub fn uses_sha256(config: &[u8]) -> bool {
    let config = String::from_utf8_lossy(config).to_lowercase().replace([' ', '\t'], "");
    config.lines().any(|line| line == "objectformat=sha256")
}

impl GitView {
    /// With the objects of `repository`, and so far with no index and no refs.
    pub fn empty(tree: &FileTree, repository: &ProjectPath) -> io::Result<Self> {
        let common = common_folder(repository);
        let view =
            Self { folder: TempDir::new()?, objects: tree.absolute(&common.child("objects"))? };
        let mut config = "[core]\nrepositoryformatversion=1\nsplitIndex=false\n".to_owned();
        if tree.read(&common.child("config"))?.is_some_and(|(_, own)| uses_sha256(&own)) {
            config.push_str("[extensions]\nobjectformat=sha256\n");
        }
        if tree.enter(&common.child(REFTABLE))?.is_some() {
            config.push_str("[extensions]\nrefstorage=reftable\n");
        }
        view.write("config", config.as_bytes())?;
        view.write("HEAD", b"ref: refs/heads/unborn\n")?;
        fs::create_dir(view.path("refs"))?;
        if let Some(opened) = tree.enter(repository)? {
            for name in tree.list(&opened, repository)?.keys() {
                if name.file_name().starts_with("sharedindex.") {
                    symlink(tree.absolute(&repository.join(name))?, view.path(name.file_name()))?;
                }
            }
        }
        Ok(view)
    }

    /// What git writes through this one changes the index and the reftable of `repository` itself.
    pub fn live(tree: &FileTree, repository: &ProjectPath) -> io::Result<Self> {
        let view = Self::empty(tree, repository)?;
        let (index, tables) = (repository.child(INDEX), common_folder(repository).child(REFTABLE));
        if tree.enter(repository)?.is_some()
            && tree.stamp(&index).is_none_or(|found| found.mode.is_file())
        {
            symlink(tree.absolute(&index)?, view.path(INDEX))?;
        }
        if tree.enter(&tables)?.is_some() {
            symlink(tree.absolute(&tables)?, view.path(REFTABLE))?;
        }
        Ok(view)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, content)
    }

    pub fn run(&self, words: &[&str]) -> io::Result<Vec<u8>> {
        self.feed(words, b"")
    }

    pub fn feed(&self, words: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let output = Command::new("git")
            .args(words)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_DIR", self.folder.path())
            .env("GIT_OBJECT_DIRECTORY", &self.objects)
            .current_dir(self.folder.path())
            .stdin(stdin)
            .output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(output.stdout)
    }
}

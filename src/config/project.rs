//! Where the project is, and its `.reyn/` folder.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;

use crate::protocol::AgentName;

/// Holds the project's folder open, and so follows it when it is renamed.
#[derive(Debug, Clone)]
pub struct Project {
    folder: Arc<File>,
    /// Canonical.
    opened_at: PathBuf,
    identity: Identity,
}

/// Tells a folder from its copies: its device and inode.
pub type Identity = (u64, u64);

impl Project {
    /// The nearest folder from `start` upward that holds `reyn.yaml` or `.git`, else `start`.
    pub fn find(start: &Path) -> io::Result<Self> {
        let start = start.canonicalize()?;
        let is_root =
            |dir: &&Path| ["reyn.yaml", ".git"].iter().any(|mark| dir.join(mark).exists());
        Self::at(start.ancestors().find(is_root).unwrap_or(&start))
    }

    pub fn at(root: &Path) -> io::Result<Self> {
        let folder = File::open(root)?;
        let identity = identity(&folder.metadata()?);
        Ok(Self { folder: Arc::new(folder), opened_at: root.canonicalize()?, identity })
    }

    /// Where the folder is now, as a canonical path. Keep it no longer than one operation takes.
    pub fn root(&self) -> PathBuf {
        if self.is_at(&self.opened_at) {
            return self.opened_at.clone();
        }
        path_of(&self.folder).unwrap_or_else(|_| self.opened_at.clone())
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    fn is_at(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|found| identity(&found) == self.identity)
    }

    /// `.reyn/`
    pub fn dir(&self) -> PathBuf {
        self.root().join(".reyn")
    }

    pub fn agent_dir(&self, agent: &AgentName) -> PathBuf {
        self.dir().join("agents").join(agent.as_ref())
    }

    /// Creates `.reyn/`, readable by this user only and ignoring itself in git. Refuses a link.
    pub fn create_dir(&self) -> io::Result<()> {
        use std::os::unix::fs::PermissionsExt;

        let dir = self.dir();
        self.refuse_links(&dir)?;
        create_private_dir(&dir)?;
        // A folder made by hand or by git is open to others.
        if fs::metadata(&dir)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&dir, fs::Permissions::from_mode(0o700))
                .map_err(cannot("restrict", &dir))?;
        }
        let ignore = dir.join(".gitignore");
        match File::create_new(&ignore).and_then(|mut file| file.write_all(b"*\n")) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(cannot("write", &ignore)),
        }
    }

    /// Refuses a path in the project that is or passes through a link, which a cloned project
    /// could aim at any of the user's files.
    pub fn refuse_links(&self, path: &Path) -> io::Result<()> {
        let root = self.root();
        match path.ancestors().take_while(|part| *part != root).find(|part| part.is_symlink()) {
            None => Ok(()),
            Some(link) => Err(io::Error::other(format!(
                "{} is a link, which reyn does not follow there; replace it with the real thing",
                link.display()
            ))),
        }
    }

    /// Replaces a file under `.reyn/` atomically and durably, creating its folders.
    pub fn write(&self, path: &Path, content: &str) -> io::Result<()> {
        self.refuse_links(path)?;
        self.create_dir()?;
        write_durably(path, content)
    }
}

fn identity(found: &Metadata) -> Identity {
    (found.dev(), found.ino())
}

#[cfg(target_os = "linux")]
fn path_of(folder: &File) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(folder)))
}

#[cfg(not(target_os = "linux"))]
fn path_of(folder: &File) -> io::Result<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Ok(std::ffi::OsString::from_vec(rustix::fs::getpath(folder)?.into_bytes()).into())
}

pub(super) fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(cannot("create", dir))
}

pub(super) fn write_durably(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    let write = |mut file: AtomicWriteFile| {
        file.write_all(content.as_bytes())?;
        file.commit()
    };
    AtomicWriteFile::open(path).and_then(write).map_err(cannot("write", path))
}

/// Adds the path that the system's message leaves out.
pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

//! Where the project is, and its `.reyn/` folder.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;
use rustix::fs::OFlags;

use super::folder::{self, FileIdentity, Folder, identity};
use reyn_protocol::AgentName;

const DIR: &str = ".reyn";

/// Holds the project's folder open, and so follows it when it is renamed.
#[derive(Debug, Clone)]
pub struct Project {
    folder: Arc<Folder>,
    /// Canonical.
    opened_at: PathBuf,
    identity: FileIdentity,
}

impl Project {
    /// The nearest folder from `start` upward that holds `reyn.yaml` or `.git`, else `start`.
    pub fn find(start: &Path) -> io::Result<Self> {
        let start = start.canonicalize()?;
        let is_root =
            |dir: &&Path| ["reyn.yaml", ".git"].iter().any(|mark| dir.join(mark).exists());
        Self::at(start.ancestors().find(is_root).unwrap_or(&start))
    }

    pub fn at(root: &Path) -> io::Result<Self> {
        let folder = Folder::open(root)?;
        let identity = identity(&folder.as_file().metadata()?);
        Ok(Self { folder: Arc::new(folder), opened_at: root.canonicalize()?, identity })
    }

    /// Where the folder is now, as a canonical path. Keep it no longer than one operation takes.
    pub fn root(&self) -> PathBuf {
        if self.is_at(&self.opened_at) {
            return self.opened_at.clone();
        }
        self.folder.path().unwrap_or_else(|_| self.opened_at.clone())
    }

    pub fn identity(&self) -> FileIdentity {
        self.identity
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn is_deleted(&self) -> bool {
        self.folder.as_file().metadata().is_ok_and(|found| found.nlink() == 0)
    }

    /// A path in `.reyn/` as it is from [`Self::folder`], wherever the project was when it was made.
    pub fn within(path: &Path) -> &Path {
        let root = path.ancestors().find(|part| part.ends_with(DIR)).and_then(Path::parent);
        root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path)
    }

    fn is_at(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|found| identity(&found) == self.identity)
    }

    /// `.reyn/`
    pub fn dir(&self) -> PathBuf {
        self.root().join(DIR)
    }

    pub fn agent_dir(&self, agent: &AgentName) -> PathBuf {
        self.dir().join("agents").join(agent.as_ref())
    }

    /// Creates `.reyn/`, readable by this user only and ignoring itself in git. Refuses a link.
    pub fn create_dir(&self) -> io::Result<()> {
        let path = self.dir();
        self.refuse_links(&path)?;
        let dir =
            self.folder.create(DIR.as_ref(), |_, _| Ok(())).map_err(cannot("create", &path))?;
        // A folder made by hand or by git is open to others.
        if dir.as_file().metadata()?.permissions().mode() & 0o077 != 0 {
            let private = Permissions::from_mode(0o700);
            dir.as_file().set_permissions(private).map_err(cannot("restrict", &path))?;
        }
        let name = ".gitignore".as_ref();
        let written = match dir.file(name, OFlags::CREATE | OFlags::EXCL) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            // An empty one, from a full disk, would stay and ignore nothing.
            Ok(mut file) => file.write_all(b"*\n").inspect_err(|_| drop(dir.remove(name))),
            Err(error) => Err(error),
        };
        written.map_err(cannot("write", &path.join(name)))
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
    pub fn write(&self, path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
        let (dir, name) = folder::split(Self::within(path))?;
        let path = self.root().join(dir).join(name);
        self.refuse_links(&path)?;
        self.create_dir()?;
        // Other processes write these files too.
        let temporary = format!(".{:016x}.tmp", fastrand::u64(..));
        let fill = |file: &mut fs::File| file.write_all(content.as_ref());
        let dir = self.folder.create(dir, |grown, _| grown.sync());
        let written = dir.and_then(|dir| dir.replace(name, temporary.as_ref(), fill));
        written.map(drop).map_err(cannot("write", &path))
    }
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

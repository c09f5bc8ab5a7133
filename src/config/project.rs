//! Where the project is, and its `.reyn/` folder.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::protocol::AgentName;

#[derive(Debug, Clone)]
pub struct Project {
    /// Canonical.
    pub root: PathBuf,
}

impl Project {
    /// The nearest folder from `start` upward that holds `reyn.yaml` or `.git`, else `start`.
    pub fn find(start: &Path) -> io::Result<Self> {
        let start = start.canonicalize()?;
        let is_root =
            |dir: &&Path| ["reyn.yaml", ".git"].iter().any(|mark| dir.join(mark).exists());
        Ok(Self { root: start.ancestors().find(is_root).unwrap_or(&start).to_owned() })
    }

    /// `.reyn/`
    pub fn dir(&self) -> PathBuf {
        self.root.join(".reyn")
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
        match fs::File::create_new(&ignore).and_then(|mut file| file.write_all(b"*\n")) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(cannot("write", &ignore)),
        }
    }

    /// Refuses a path in the project that is or passes through a link, which a cloned project
    /// could aim at any of the user's files.
    pub fn refuse_links(&self, path: &Path) -> io::Result<()> {
        match path.ancestors().take_while(|part| *part != self.root).find(|part| part.is_symlink())
        {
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

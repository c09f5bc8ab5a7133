//! Checked settings, where the project and the user's files are, and what the user trusts.

mod settings;

use std::io;
use std::path::{Path, PathBuf};

pub use settings::*;

use crate::protocol::{AgentName, ChainId};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// What the command line adds on top of the files.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub model: Option<String>,
    pub api_base: Option<String>,
    pub trust: bool,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    pub project: Project,
    pub user: User,
    /// Whether the user has trusted the project as its files are now.
    pub trusted: bool,
    /// What the project's files ask for and do not get until it is trusted, one line each.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    /// Every file that settings are read from, whether or not it exists.
    pub files: Vec<PathBuf>,
}

impl Config {
    /// Finds the project from the current folder and reads every layer. `flags.trust` saves trust.
    pub fn load(_flags: &Flags) -> Result<Self, ConfigError> {
        todo!()
    }
}

#[derive(Debug, Clone)]
pub struct Project {
    /// Canonical.
    pub root: PathBuf,
}

impl Project {
    /// `.reyn/`
    pub fn dir(&self) -> PathBuf {
        self.root.join(".reyn")
    }

    pub fn agent_dir(&self, agent: &AgentName) -> PathBuf {
        self.dir().join("agents").join(agent.as_ref())
    }

    /// Creates `.reyn/`, readable by this user only and ignoring itself in git. Refuses a link.
    pub fn create_dir(&self) -> io::Result<()> {
        todo!()
    }
}

/// The user's own files, which no project can change.
#[derive(Debug, Clone)]
pub struct User {
    pub home: PathBuf,
}

impl User {
    /// The user's data folder.
    pub fn data_dir(&self) -> &Path {
        todo!()
    }

    /// A chain id that only this user could have made.
    pub fn new_chain(&self) -> io::Result<ChainId> {
        todo!()
    }

    /// Whether `chain` came from this user's [`Self::new_chain`], and not from a cloned folder.
    pub fn started(&self, _chain: &ChainId) -> bool {
        todo!()
    }

    /// Whether the user has answered `always` to this grant in this project.
    pub fn has_granted(&self, _project: &Project, _grant: &str) -> bool {
        todo!()
    }

    pub fn grant(&self, _project: &Project, _grant: &str) -> io::Result<()> {
        todo!()
    }
}

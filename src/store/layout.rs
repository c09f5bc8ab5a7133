//! Where each stored thing is.
//!
//! A path says where the project is at that moment. The store opens it from the project's open
//! folder, so it stays good when the project is renamed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reyn_host::config::{FileIdentity, Project};
use reyn_protocol::{AgentName, ConversationId, PlanId};

#[derive(Debug, Clone)]
pub struct Layout {
    project: Project,
}

impl Layout {
    pub fn new(project: &Project) -> Self {
        Self { project: project.clone() }
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    /// `.reyn/`
    pub fn dir(&self) -> PathBuf {
        self.project.dir()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("state")
    }

    pub fn log(&self) -> PathBuf {
        self.state_dir().join("wal.jsonl")
    }

    pub fn typed(&self) -> PathBuf {
        self.state_dir().join("typed.jsonl")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.state_dir().join("checkpoint.json")
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.state_dir().join("lock")
    }

    pub(super) fn blobs_dir(&self) -> PathBuf {
        self.state_dir().join("blobs")
    }

    pub(super) fn outputs_dir(&self, shelf: &str) -> PathBuf {
        self.dir().join("outputs").join(shelf)
    }

    pub(super) fn agents_dir(&self) -> PathBuf {
        self.dir().join("agents")
    }

    pub fn events(&self, agent: &AgentName) -> PathBuf {
        self.project.agent_dir(agent).join("events.jsonl")
    }

    pub fn history(&self, agent: &AgentName) -> PathBuf {
        self.project.agent_dir(agent).join("history.jsonl")
    }

    pub fn conversation(&self, agent: &AgentName, id: &ConversationId) -> PathBuf {
        self.project.agent_dir(agent).join(format!("conversations/{id}.jsonl"))
    }

    pub(super) fn is_conversation(path: &Path) -> bool {
        Project::within(path).iter().nth(3).is_some_and(|part| part == "conversations")
    }

    pub fn plan_dir(&self, agent: &AgentName, plan: &PlanId) -> PathBuf {
        self.plans_dir(agent).join(plan.as_ref())
    }

    /// The agents that have a folder.
    pub fn agents(&self) -> Vec<AgentName> {
        self.folders_in(&self.agents_dir())
    }

    /// The plans of `agent` that have a folder.
    pub fn plans(&self, agent: &AgentName) -> Vec<PlanId> {
        self.folders_in(&self.plans_dir(agent))
    }

    /// The agent that has a folder for `plan`.
    pub fn agent_of(&self, plan: &PlanId) -> Option<AgentName> {
        self.agents().into_iter().find(|agent| self.exists(&self.plan_dir(agent, plan)))
    }

    /// The folder of every plan. One that cannot be listed is an error, not an empty one.
    pub(super) fn plan_dirs(&self) -> io::Result<Vec<PathBuf>> {
        let mut dirs = Vec::new();
        for agent in folders::<AgentName>(self.list(&self.agents_dir())?) {
            let plans = folders::<PlanId>(self.list(&self.plans_dir(&agent))?);
            dirs.extend(plans.iter().map(|id| self.plan_dir(&agent, id)));
        }
        Ok(dirs)
    }

    fn plans_dir(&self, agent: &AgentName) -> PathBuf {
        self.project.agent_dir(agent).join("state/plans")
    }

    fn folders_in<T: std::str::FromStr>(&self, dir: &Path) -> Vec<T> {
        folders(self.list(dir).unwrap_or_default())
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<Option<File>> {
        if_found(self.project.folder().read(Project::within(path)))
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = self.open(path)? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// Each name, and whether it is a folder. A missing folder is empty.
    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<(OsString, bool)>> {
        Ok(if_found(self.project.folder().list(Project::within(dir)))?.unwrap_or_default())
    }

    pub(super) fn identity(&self, path: &Path) -> Option<FileIdentity> {
        self.project.folder().identity_of(Project::within(path))
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        self.identity(path).is_some()
    }
}

fn folders<T: std::str::FromStr>(names: Vec<(OsString, bool)>) -> Vec<T> {
    let folders = names.into_iter().filter(|(_, is_folder)| *is_folder);
    folders.filter_map(|(name, _)| name.to_str()?.parse().ok()).collect()
}

pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

//! Where each stored thing is.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::Project;
use crate::protocol::{AgentName, PlanId};

#[derive(Debug, Clone)]
pub struct Layout {
    /// `.reyn/`
    dir: PathBuf,
}

impl Layout {
    pub fn new(project: &Project) -> Self {
        Self { dir: project.dir() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("state/wal.jsonl")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.dir.join("state/checkpoint.json")
    }

    pub fn events(&self, agent: &AgentName) -> PathBuf {
        self.agent_dir(agent).join("events.jsonl")
    }

    pub fn history(&self, agent: &AgentName) -> PathBuf {
        self.agent_dir(agent).join("history.jsonl")
    }

    pub fn plan_dir(&self, agent: &AgentName, plan: &PlanId) -> PathBuf {
        self.plans_dir(agent).join(plan.as_ref())
    }

    /// The agents that have a folder.
    pub fn agents(&self) -> Vec<AgentName> {
        names_in(&self.dir.join("agents"))
    }

    /// The plans of `agent` that have a folder.
    pub fn plans(&self, agent: &AgentName) -> Vec<PlanId> {
        names_in(&self.plans_dir(agent))
    }

    /// The agent that has a folder for `plan`.
    pub fn agent_of(&self, plan: &PlanId) -> Option<AgentName> {
        self.agents().into_iter().find(|agent| self.plan_dir(agent, plan).exists())
    }

    fn agent_dir(&self, agent: &AgentName) -> PathBuf {
        self.dir.join("agents").join(agent.as_ref())
    }

    fn plans_dir(&self, agent: &AgentName) -> PathBuf {
        self.agent_dir(agent).join("state/plans")
    }
}

fn names_in<T: std::str::FromStr>(dir: &Path) -> Vec<T> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

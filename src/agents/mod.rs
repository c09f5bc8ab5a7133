//! Agent profiles, and the topologies that say who may write to whom. Everything blocks.

use crate::config::Project;
use crate::protocol::{AgentName, Refusal};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Profile {
    pub name: AgentName,
    pub role: String,
    /// Absent: all skills. Empty: none.
    pub allowed_skills: Option<Vec<String>>,
}

/// The agents and topologies as their files were when it was loaded. `default` is always there.
#[derive(Debug, Clone, Default)]
pub struct Roster {
    pub profiles: Vec<Profile>,
    /// One line for each file that could not be read.
    pub problems: Vec<String>,
}

impl Roster {
    pub fn load(_project: &Project) -> Self {
        todo!()
    }

    /// Refuses an unknown agent, listing the known ones, and one whose profile is broken.
    pub fn get(&self, _name: &str) -> Result<&Profile, Refusal> {
        todo!()
    }

    /// The other agents that `from` may write to.
    pub fn reachable(&self, _from: &AgentName) -> Vec<&Profile> {
        todo!()
    }
}

//! Who may write to whom.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use reyn_protocol::{AgentName, text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The name of its file stands in when the file gives none.
    #[serde(default)]
    pub name: String,
    pub kind: TopologyKind,
    pub members: Vec<AgentName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<AgentName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum TopologyKind {
    /// Any member writes to any other
    Network,
    /// Only to or from the leader
    Team,
    /// Only to the next member
    Pipeline,
}

impl Topology {
    /// The key at fault and the reason, if it is not valid.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        let mut seen = HashSet::new();
        if let Some(member) = self.members.iter().find(|&member| !seen.insert(member)) {
            return Some(("members", format!("{member} is listed twice")));
        }
        let members = text::list(&self.members);
        match (self.kind, &self.leader) {
            _ if self.members.is_empty() => Some(("members", "list at least one agent".into())),
            (TopologyKind::Team, None) => {
                Some(("leader", format!("a team needs one; choose from {members}")))
            }
            (TopologyKind::Team, Some(leader)) if !self.members.contains(leader) => Some((
                "leader",
                format!("{leader} is not among the members ({members}); add it there"),
            )),
            _ => None,
        }
    }

    pub fn permits(&self, from: &AgentName, to: &AgentName) -> bool {
        let position = |agent| self.members.iter().position(|member| member == agent);
        let Some((sender, receiver)) = position(from).zip(position(to)) else { return false };
        match self.kind {
            TopologyKind::Network => sender != receiver,
            TopologyKind::Team => {
                sender != receiver
                    && self.leader.as_ref().is_some_and(|leader| leader == from || leader == to)
            }
            TopologyKind::Pipeline => receiver == sender + 1,
        }
    }
}

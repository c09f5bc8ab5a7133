//! The commands for what users keep as files: skills, agents, topologies and memories.

mod agent;
mod memory;
mod skills;
mod topology;

use std::io;

use clap::Subcommand;
use serde::Serialize;

use super::output::{table, warn};
use super::{Failure, Output};
use reyn_host::config::Config;
use reyn_protocol::AgentName;

#[derive(Debug, Subcommand)]
pub enum Catalogue {
    /// List, show, create or remove skills
    #[command(alias = "skill")]
    Skills {
        #[command(subcommand)]
        action: Option<skills::Action>,
    },
    /// List, show, create or remove agents
    #[command(alias = "agents")]
    Agent {
        #[command(subcommand)]
        action: Option<agent::Action>,
    },
    /// List, show, create or remove the rules for which agent may write to which
    #[command(alias = "topologies")]
    Topology {
        #[command(subcommand)]
        action: Option<topology::Action>,
    },
    /// List, show, write or remove memories
    Memory {
        #[command(subcommand)]
        action: Option<memory::Action>,
    },
}

impl Catalogue {
    pub fn run(self, config: &Config, agent: &AgentName, output: Output) -> Result<(), Failure> {
        match self {
            Self::Skills { action } => action.unwrap_or_default().run(config, agent, output),
            Self::Agent { action } => action.unwrap_or_default().run(config, output),
            Self::Topology { action } => action.unwrap_or_default().run(&config.project, output),
            Self::Memory { action } => {
                action.unwrap_or_default().run(&config.project, agent, output)
            }
        }
    }
}

fn to_yaml(value: &impl Serialize) -> io::Result<String> {
    serde_yaml::to_string(value).map_err(io::Error::other)
}

//! The commands for what users keep as files: skills, agents, topologies and memories.

mod agent;
mod memory;
mod skills;
mod topology;

use std::io;

use clap::Subcommand;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{Failure, Output};
use crate::config::Config;
use crate::protocol::{AgentName, text};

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

fn warn(problems: &[String]) {
    for problem in problems {
        Output::note(&format!("warning: {problem}"));
    }
}

/// One line for each row: its value with `--json`, and otherwise its cells in columns.
fn table<const N: usize>(
    output: Output,
    rows: impl IntoIterator<Item = (impl Serialize, [String; N])>,
    when_empty: &str,
) -> io::Result<()> {
    const WIDEST_COLUMN: usize = 32;
    let rows: Vec<_> = rows
        .into_iter()
        .map(|(value, cells)| (value, cells.map(|cell| text::one_line(&cell, 130))))
        .collect();
    if rows.is_empty() {
        Output::note(when_empty);
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    rows.iter().try_for_each(|(value, cells)| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width())))
        };
        let cells: Vec<_> = cells.iter().zip(widths).map(pad).collect();
        output.item(value, cells.join("  ").trim_end())
    })
}

fn to_yaml(value: &impl Serialize) -> io::Result<String> {
    serde_yaml::to_string(value).map_err(io::Error::other)
}

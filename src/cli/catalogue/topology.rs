//! `reyn topology`

use std::fs;

use clap::Subcommand;
use serde_json::json;

use super::{Failure, Output, table, to_yaml, warn};
use reyn_engine::agents::{Roster, Topology, TopologyKind, topologies_dir, yaml_file};
use reyn_host::config::{Project, cannot};
use reyn_protocol::{AgentName, text};

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the topologies
    #[default]
    #[command(alias = "ls")]
    List,
    /// Show a topology, and who may write to whom in it
    Show { name: String },
    /// Create a topology
    New {
        name: String,
        #[arg(long, value_enum, ignore_case = true, default_value_t = TopologyKind::Network)]
        kind: TopologyKind,
        /// Agents, with commas between; a pipeline runs in this order
        #[arg(long, value_name = "NAMES", value_delimiter = ',', required = true)]
        members: Vec<String>,
        /// The agent that leads a team
        #[arg(long, value_name = "NAME")]
        leader: Option<String>,
    },
    /// Remove a topology; its agents stay
    #[command(alias = "remove")]
    Rm { name: String },
}

impl Action {
    pub fn run(self, project: &Project, output: Output) -> Result<(), Failure> {
        let roster = Roster::load(project);
        match self {
            Self::List => {
                warn(&roster.problems);
                let rows = roster.topologies.iter().map(|topology| (topology, cells(topology)));
                Ok(table(output, rows, "no topologies, so every agent may write to every other")?)
            }
            Self::Show { name } => {
                warn(&roster.problems);
                let topology = roster.topologies.iter().find(|topology| topology.name == name);
                show(topology.ok_or_else(|| unknown(&name, &roster))?, output)
            }
            Self::New { name, kind, members, leader } => {
                let agent =
                    |name: &String| roster.get(name.trim()).map(|profile| profile.name.clone());
                let members = members.iter().map(agent).collect::<Result<_, _>>()?;
                let leader = leader.as_ref().map(agent).transpose()?;
                create(&Topology { name, kind, members, leader }, project, output)
            }
            Self::Rm { name } => {
                let dir = topologies_dir(project);
                let path = yaml_file(&dir, &name).filter(|_| !name.contains('/'));
                let path = path.ok_or_else(|| unknown(&name, &roster))?;
                project.refuse_links(&dir)?;
                fs::remove_file(&path).map_err(cannot("remove", &path))?;
                Ok(output.item(&json!({"name": name}), &format!("removed {}", path.display()))?)
            }
        }
    }
}

fn unknown(name: &str, roster: &Roster) -> Failure {
    let known = text::list(roster.topologies.iter().map(|topology| &topology.name));
    Failure::Usage(format!("no topology {name:?}; the topologies are: {known}"))
}

fn cells(topology: &Topology) -> [String; 3] {
    let members: Vec<&str> = topology.members.iter().map(AsRef::as_ref).collect();
    let (kind, members) = match (topology.kind, &topology.leader) {
        (TopologyKind::Team, Some(leader)) => {
            ("team", format!("{} (led by {leader})", members.join(", ")))
        }
        (TopologyKind::Pipeline, _) => ("pipeline", members.join(" → ")),
        _ => ("network", members.join(", ")),
    };
    [topology.name.clone(), kind.to_owned(), members]
}

fn show(topology: &Topology, output: Output) -> Result<(), Failure> {
    let mut about = json!(topology);
    for from in &topology.members {
        let peers: Vec<_> =
            topology.members.iter().filter(|to| topology.permits(from, to)).collect();
        about["writes_to"][from.as_ref()] = json!(peers);
    }
    Ok(output.item(&about, &to_yaml(&about)?)?)
}

fn create(topology: &Topology, project: &Project, output: Output) -> Result<(), Failure> {
    let (name, dir) = (&topology.name, topologies_dir(project));
    if name.parse::<AgentName>().is_err() {
        let rule = "use 1 to 64 letters, digits, \"_\" or \"-\"";
        return Err(Failure::Usage(format!("{name:?} is not a valid topology name; {rule}")));
    }
    if let Some(path) = yaml_file(&dir, name) {
        return Err(Failure::Usage(format!(
            "the topology {name} exists already; edit {}",
            path.display()
        )));
    }
    if let Some((flag, reason)) = topology.fault() {
        return Err(Failure::Usage(format!("--{flag}: {reason}")));
    }
    let path = dir.join(format!("{name}.yaml"));
    project.write(&path, &to_yaml(topology)?)?;
    let path = path.to_string_lossy();
    Ok(output.item(&json!({"name": name, "path": path}), &format!("created {path}"))?)
}

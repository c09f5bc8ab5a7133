//! `reyn agent`

use std::fs;

use clap::Subcommand;
use serde_json::{Value, json};

use super::{Failure, Output, table, to_yaml, warn};
use reyn_engine::agents::{Profile, Roster, yaml_file};
use reyn_engine::skills::Skills;
use reyn_host::config::{Config, Project, cannot};
use reyn_protocol::{AgentName, text};
use reyn_store::Archive;

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the agents, and whom each may write to
    #[default]
    #[command(alias = "ls")]
    List,
    /// Show an agent's profile
    Show { name: String },
    /// Create an agent
    New {
        name: AgentName,
        /// What it is good at; other agents delegate by this
        #[arg(long, value_name = "TEXT", default_value = "")]
        role: String,
        /// The only skills that it may use, with commas between [default: all; "" for none]
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        allowed_skills: Option<Vec<String>>,
    },
    /// Remove an agent's profile; its history, memories and finished plans stay
    #[command(alias = "remove")]
    Rm { name: AgentName },
}

impl Action {
    pub fn run(self, config: &Config, output: Output) -> Result<(), Failure> {
        let roster = Roster::load(&config.project);
        match self {
            Self::List => {
                warn(&roster.problems);
                let rows = roster.profiles.iter().map(|profile| {
                    let peers = format!("writes to {}", text::list(peers(&roster, profile)));
                    (
                        about(&roster, profile),
                        [profile.name.to_string(), profile.role.clone(), peers],
                    )
                });
                Ok(table(output, rows, "no agent's profile can be read")?)
            }
            Self::Show { name } => {
                let about = about(&roster, roster.get(&name)?);
                warn(&roster.problems);
                Ok(output.item(&about, &to_yaml(&about)?)?)
            }
            Self::New { name, role, allowed_skills } => {
                let named = |names: Vec<String>| {
                    names
                        .iter()
                        .map(|name| name.trim().to_owned())
                        .filter(|name| !name.is_empty())
                        .collect()
                };
                create(
                    &Profile { name, role, allowed_skills: allowed_skills.map(named) },
                    config,
                    output,
                )
            }
            Self::Rm { name } => remove(&name, &roster, &config.project, output),
        }
    }
}

fn peers<'a>(roster: &'a Roster, profile: &Profile) -> Vec<&'a AgentName> {
    roster.reachable(&profile.name).into_iter().map(|peer| &peer.name).collect()
}

fn topologies<'a>(roster: &'a Roster, agent: &AgentName) -> Vec<&'a str> {
    let joined = roster.topologies.iter().filter(|topology| topology.members.contains(agent));
    joined.map(|topology| topology.name.as_str()).collect()
}

fn about(roster: &Roster, profile: &Profile) -> Value {
    json!({
        "name": profile.name,
        "role": profile.role,
        "allowed_skills": profile.allowed_skills,
        "topologies": topologies(roster, &profile.name),
        "writes_to": peers(roster, profile),
    })
}

fn create(profile: &Profile, config: &Config, output: Output) -> Result<(), Failure> {
    let (project, name) = (&config.project, &profile.name);
    let dir = project.agent_dir(name);
    if let Some(path) = yaml_file(&dir, "profile") {
        return Err(Failure::Usage(format!(
            "the agent {name} exists already; edit {}",
            path.display()
        )));
    }
    if let Some(allowed) = &profile.allowed_skills {
        let catalogue = Skills::new(config).catalogue();
        let unknown = allowed.iter().filter(|skill| catalogue.get(skill).is_none());
        warn(&unknown.map(|skill| format!("there is no skill {skill:?} yet")).collect::<Vec<_>>());
    }
    let past = if dir.join("history.jsonl").exists() {
        "; it goes on from its earlier history"
    } else {
        ""
    };
    let path = dir.join("profile.yaml");
    project.write(&path, &to_yaml(profile)?)?;
    let path = path.to_string_lossy();
    Ok(output.item(&json!({"name": name, "path": path}), &format!("created {path}{past}"))?)
}

/// Only the profile goes. The rest of the folder belongs to the store, which may be in use.
fn remove(
    name: &AgentName,
    roster: &Roster,
    project: &Project,
    output: Output,
) -> Result<(), Failure> {
    let refuse = |reason: &str| Err(Failure::Usage(format!("cannot remove {name}: {reason}")));
    if *name == AgentName::default() {
        return refuse("it always exists");
    }
    let dir = project.agent_dir(name);
    let Some(profile) = yaml_file(&dir, "profile") else {
        return Ok(roster.get(name.as_ref()).map(drop)?);
    };
    let joined = topologies(roster, name);
    if !joined.is_empty() {
        return refuse(&format!("take it out of the topology {} first", text::list(joined)));
    }
    let state = Archive::new(project).load()?.state;
    let plans = state.unfinished.values().filter(|plan| plan.agent == *name);
    let turns =
        state.turns.values().filter(|turn| turn.agent == *name).map(|_| "a message".to_owned());
    let work: Vec<_> = plans.map(|plan| format!("plan {}", plan.id)).chain(turns).collect();
    if !work.is_empty() {
        return refuse(&format!(
            "it still works on {}; finish or discard that first",
            text::list(work)
        ));
    }
    project.refuse_links(&dir)?;
    fs::remove_file(&profile).map_err(cannot("remove", &profile))?;
    let kept = fs::remove_dir(&dir).is_err().then(|| dir.to_string_lossy());
    let note = kept
        .as_ref()
        .map(|dir| format!("; its history and memories stay in {dir}"))
        .unwrap_or_default();
    Ok(output.item(&json!({"name": name, "kept": kept}), &format!("removed {name}{note}"))?)
}

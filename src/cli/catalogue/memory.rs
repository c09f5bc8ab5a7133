//! `reyn memory`

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Failure, Output, table, to_yaml, warn};
use reyn_engine::agents::Roster;
use reyn_engine::memory::{self, Memory, MemoryEntry};
use reyn_host::config::Project;
use reyn_protocol::{AgentName, MemoryChange, MemoryKind, MemoryLayer, text};

const LAYERS: [&str; 2] = ["shared", "agent"];
const KINDS: [&str; 4] = ["user", "feedback", "project", "reference"];

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the shared memories and the agent's own
    #[default]
    #[command(alias = "ls")]
    List,
    /// Show a memory
    Show { name: String },
    /// Write a memory, or replace the one of that name
    New {
        name: String,
        text: String,
        /// One line for the index [default: the start of the text]
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[arg(long = "type", value_name = "TYPE", default_value = "user", value_parser = one_of::<MemoryKind>(&KINDS))]
        kind: MemoryKind,
        #[arg(long, default_value = "shared", value_parser = one_of::<MemoryLayer>(&LAYERS))]
        layer: MemoryLayer,
    },
    /// Forget a memory
    #[command(alias = "remove", alias = "forget")]
    Rm {
        name: String,
        /// Needed only if both layers have this name
        #[arg(long, value_parser = one_of::<MemoryLayer>(&LAYERS))]
        layer: Option<MemoryLayer>,
    },
}

fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

impl Action {
    pub fn run(self, project: &Project, agent: &AgentName, output: Output) -> Result<(), Failure> {
        Roster::load(project).get(agent.as_ref())?;
        let mut memory = Memory::load(project, agent);
        memory.entries.sort_by_key(|entry| (entry.layer == MemoryLayer::Agent, entry.name.clone()));
        warn(&memory.problems);
        let change = match self {
            Self::List => {
                let rows = memory.entries.iter().map(|entry| {
                    (
                        entry,
                        [
                            entry.name.clone(),
                            memory::label(entry.layer, agent),
                            entry.description.clone(),
                        ],
                    )
                });
                return Ok(table(
                    output,
                    rows,
                    "no memories yet; tell an agent something to remember",
                )?);
            }
            Self::Show { name } => {
                return find(&memory, &name, None)?
                    .into_iter()
                    .try_for_each(|entry| show(entry, output));
            }
            Self::New { text, .. } if text.trim().is_empty() => {
                return Err(Failure::Usage("the text is empty; give the fact to remember".into()));
            }
            Self::New { name, text, description, kind, layer } => MemoryChange::Write {
                layer,
                name,
                kind,
                description: description.unwrap_or_default(),
                body: text,
            },
            Self::Rm { name, layer } => {
                let found = find(&memory, &name, layer)?;
                if found.iter().any(|entry| entry.layer != found[0].layer) {
                    let advice = "add --layer shared or --layer agent";
                    return Err(Failure::Usage(format!(
                        "both layers have a memory {name:?}; {advice}"
                    )));
                }
                MemoryChange::Forget { layer: found[0].layer, name }
            }
        };
        Ok(output.item(&change, &memory::apply(project, agent, &change)?)?)
    }
}

/// At least one.
fn find<'a>(
    memory: &'a Memory,
    name: &str,
    layer: Option<MemoryLayer>,
) -> Result<Vec<&'a MemoryEntry>, Failure> {
    let entries =
        memory.entries.iter().filter(|entry| layer.is_none_or(|layer| layer == entry.layer));
    let (found, others): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.is_named(name));
    if found.is_empty() {
        let known = text::list(others.iter().map(|entry| &entry.name));
        return Err(Failure::Usage(format!("no memory {name:?}; the memories are: {known}")));
    }
    Ok(found)
}

fn show(entry: &MemoryEntry, output: Output) -> Result<(), Failure> {
    let MemoryEntry { name, layer, kind, description, body, path } = entry;
    let path = path.to_string_lossy();
    let mut about = json!({"name": name, "layer": layer, "type": kind, "description": description, "path": path});
    let page = format!("---\n{}---\n{body}", to_yaml(&about)?);
    about["body"] = json!(body);
    Ok(output.item(&about, &page)?)
}

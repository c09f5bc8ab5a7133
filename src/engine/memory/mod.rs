//! Long-term memory: Markdown files in a shared layer and one for each agent. Everything blocks.

mod layer;

use std::fmt::Write;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use layer::{MemoryFolder, name_key};
use serde::Serialize;

use crate::ranking::Ranking;
use reyn_host::config::Project;
use reyn_protocol::{AgentName, MemoryChange, MemoryKind, MemoryLayer, text};

const LAYERS: [MemoryLayer; 2] = [MemoryLayer::Shared, MemoryLayer::Agent];
/// The index goes into a prompt, so it lists only the newest entries past this size.
const SECTION_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct MemoryEntry {
    pub name: String,
    pub layer: MemoryLayer,
    #[serde(rename = "type")]
    pub kind: MemoryKind,
    pub description: String,
    pub body: String,
    #[serde(skip)]
    pub path: PathBuf,
}

impl MemoryEntry {
    pub fn is_named(&self, name: &str) -> bool {
        name_key(&self.name) == name_key(name)
    }
}

/// One agent's view of both layers, as the files were when it was loaded.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    pub agent: AgentName,
    /// The shared ones, then the agent's; newest first in each.
    pub entries: Vec<MemoryEntry>,
    /// One line for each file that could not be read.
    pub problems: Vec<String>,
}

impl Memory {
    pub fn load(project: &Project, agent: &AgentName) -> Self {
        let mut problems = Vec::new();
        let entries =
            LAYERS.map(|layer| MemoryFolder::new(project, agent, layer).entries(&mut problems));
        Self { agent: agent.clone(), entries: entries.into_iter().flatten().collect(), problems }
    }

    /// The merged index: Markdown, with the sections `(shared)` and `(agent: NAME)`.
    pub fn index(&self) -> String {
        if self.entries.is_empty() {
            return "Nothing is remembered from earlier conversations.".to_owned();
        }
        LAYERS.map(|layer| self.section(layer)).join("\n")
    }

    fn section(&self, layer: MemoryLayer) -> String {
        let mut section = format!("## Memory ({})\n", label(layer, &self.agent));
        let mut entries = self.entries.iter().filter(|entry| entry.layer == layer);
        while section.len() < SECTION_BYTES
            && let Some(entry) = entries.next()
        {
            let _ = writeln!(section, "- {}: {}", entry.name, entry.description);
        }
        match entries.count() {
            0 => section,
            more => format!("{section}(and {more} older ones)\n"),
        }
    }

    /// Every entry, and for those that bear most on `message` a line for a prompt, within `bytes`.
    pub fn recall(&self, message: &str, mut bytes: usize) -> Vec<(&MemoryEntry, Option<String>)> {
        /// What `text::abridge` adds at most, and a line end.
        const NOTE_BYTES: usize = 32;
        let describe =
            |entry: &MemoryEntry| format!("{} {} {}", entry.name, entry.description, entry.body);
        let ranking = Ranking::new(self.entries.iter().map(describe));
        let best = ranking.best(message, &self.entries, usize::MAX).into_iter().enumerate();
        best.map(|(rank, entry)| {
            let line = format!("- {}: {}", entry.name, entry.body);
            let room = bytes.saturating_sub(NOTE_BYTES);
            // Only the best entry is worth showing in part.
            let is_shown = line.len() <= room || (rank == 0 && room > 0);
            let line = is_shown.then(|| text::abridge(&line, room).into_owned());
            bytes = bytes.saturating_sub(line.as_ref().map_or(0, |line| line.len() + 1));
            (entry, line)
        })
        .collect()
    }
}

/// `shared` or `agent: NAME`.
pub fn label(layer: MemoryLayer, agent: &AgentName) -> String {
    match layer {
        MemoryLayer::Shared => "shared".to_owned(),
        MemoryLayer::Agent => format!("agent: {agent}"),
    }
}

/// Carries out `change` durably, rebuilds `MEMORY.md`, and gives the line to show in the chat.
/// Doing so again, as after a crash, changes nothing more.
pub fn apply(project: &Project, agent: &AgentName, change: &MemoryChange) -> io::Result<String> {
    // Agents share a layer, and each change reads it before it writes.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    match change {
        MemoryChange::Write { layer, name, kind, description, body } => {
            MemoryFolder::new(project, agent, *layer).write(name, *kind, description, body)
        }
        MemoryChange::Forget { layer, name } => {
            let (layer, shown) =
                (MemoryFolder::new(project, agent, *layer), text::one_line(name, 80));
            let verb = if layer.forget(name)? { "forgot" } else { "had no memory named" };
            Ok(format!("{verb} {shown} ({})", layer.label))
        }
    }
}

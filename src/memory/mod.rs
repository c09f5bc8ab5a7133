//! Long-term memory: Markdown files in a shared layer and one for each agent. Everything blocks.

use std::io;

use serde::Serialize;

use crate::config::Project;
use crate::protocol::{AgentName, MemoryChange, MemoryKind, MemoryLayer};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    pub name: String,
    pub layer: MemoryLayer,
    #[serde(rename = "type")]
    pub kind: MemoryKind,
    pub description: String,
    pub body: String,
}

/// `memory_index` in a routing request.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Index {
    /// `ok` or `empty`.
    pub status: &'static str,
    /// Markdown, with the sections `(shared)` and `(agent: NAME)`.
    pub content: String,
}

/// One agent's view of both layers, as the files were when it was loaded.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    pub entries: Vec<Entry>,
    /// One line for each file that could not be read.
    pub problems: Vec<String>,
}

impl Memory {
    pub fn load(_project: &Project, _agent: &AgentName) -> Self {
        todo!()
    }

    pub fn index(&self) -> Index {
        todo!()
    }

    /// The bodies of the entries that bear most on `message`, within `bytes`, for a prompt.
    pub fn recall(&self, _message: &str, _bytes: usize) -> String {
        todo!()
    }
}

/// Carries out `change` durably, rebuilds `MEMORY.md`, and gives the line to show in the chat.
pub fn apply(_project: &Project, _agent: &AgentName, _change: &MemoryChange) -> io::Result<String> {
    todo!()
}

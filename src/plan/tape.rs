//! A job's recorded calls, in order. A worker replays them by position and goes on from the end.

use serde::{Deserialize, Serialize};

use crate::protocol::{Answer, Kind, ModelReply, ProcessGroup, Purpose, Text, ToolResult};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    Reply {
        purpose: Purpose,
        #[serde(flatten)]
        reply: Box<ModelReply>,
    },
    /// A tool began. With `side_effects` and nothing after it, its outcome is unknown.
    Intent {
        tool: String,
        action: Text,
        side_effects: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        process: Option<ProcessGroup>,
    },
    Result {
        tool: String,
        #[serde(flatten)]
        result: ToolResult,
        duration_ms: u64,
    },
    /// The operator's answer to a question of this job.
    Answer(Answer),
    /// A plan or a peer's turn that this job started, and what came back.
    Child { name: String, result: Option<ToolResult> },
    /// A line was posted to the chat.
    Posted,
    /// The job failed or was braked here, and the operator told it to go on.
    Revived,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tape(Vec<Entry>);

impl Tape {
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    /// Adds what one of the job's own events records.
    pub fn record(&mut self, kind: &Kind) {
        let entry = match kind {
            Kind::LlmCalled { purpose, reply } => {
                Entry::Reply { purpose: *purpose, reply: reply.clone() }
            }
            Kind::ToolStarted { tool, action, side_effects, process } => Entry::Intent {
                tool: tool.clone(),
                action: action.clone(),
                side_effects: *side_effects,
                process: process.clone(),
            },
            Kind::ToolCompleted { tool, result, duration_ms } => Entry::Result {
                tool: tool.clone(),
                result: result.clone(),
                duration_ms: *duration_ms,
            },
            Kind::AgentMessageSent { to, .. } => {
                Entry::Child { name: format!("agent {to}"), result: None }
            }
            Kind::MemoryChanged { .. } | Kind::AgentMessage { interim: true, .. } => Entry::Posted,
            Kind::ChainTimeout { error } => {
                for slot in 0..self.0.len() {
                    self.fill(slot, &ToolResult::error(error.clone()));
                }
                return;
            }
            _ => return,
        };
        self.0.push(entry);
    }

    /// Takes a child's result, unless it has one already.
    pub fn fill(&mut self, slot: usize, result: &ToolResult) {
        if let Some(Entry::Child { result: open @ None, .. }) = self.0.get_mut(slot) {
            *open = Some(result.clone());
        }
    }

    pub fn is_open(&self, slot: usize) -> bool {
        matches!(self.0.get(slot), Some(Entry::Child { result: None, .. }))
    }

    /// The children that have not answered: `agent NAME` or `plan ID`.
    pub fn awaited(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|entry| match entry {
            Entry::Child { name, result: None } => Some(name.as_str()),
            _ => None,
        })
    }

    /// The tool that has begun and not ended, and its action.
    pub fn current_tool(&self) -> Option<(&str, &str)> {
        match self.0.last() {
            Some(Entry::Intent { tool, action, .. }) => Some((tool, action)),
            _ => None,
        }
    }

    /// The processes of a command that has begun and not ended.
    pub fn current_process(&self) -> Option<&ProcessGroup> {
        match self.0.last() {
            Some(Entry::Intent { process, .. }) => process.as_ref(),
            _ => None,
        }
    }

    /// Drops the last entry's copy of the step's output, which is stored once.
    pub(super) fn shed(&mut self, output: &str) {
        if let Some(Entry::Reply { reply: last, .. }) = self.0.last_mut()
            && *last.text == *output
        {
            last.text = Text::default();
        }
    }
}

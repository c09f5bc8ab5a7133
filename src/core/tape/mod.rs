//! What a job has done, in order, and what follows from that. Nothing here touches tokio, a file or
//! the clock. `docs/architecture.md` gives the grammar.

mod exposure;
mod fold;
mod progress;
mod prompt;
mod repeats;
mod seen_files;
#[cfg(test)]
mod tests;
mod transcript;
mod tries;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use exposure::Exposure;
pub use fold::{CallStage, Fold, Halt, LoopLimits, NextMove};
pub use progress::JobProgress;
pub use prompt::PromptSoFar;
pub use seen_files::SeenFiles;
pub use transcript::{Transcript, aside};
pub use tries::Tries;

use reyn_protocol::{
    AgentName, Answer, EventKind, ExposureRecord, FileVersion, Message, ModelReply, OpenedPrompt,
    PlanId, ProcessGroup, Purpose, StepCommand, Text, ToldMessage, ToolResult,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum TapeEntry {
    Opened(Box<OpenedPrompt>),
    /// The operator's words, which are unread until a `Told` holds them.
    Said {
        text: Text,
    },
    /// Counts as words too. It tells the model that the operator has set its result by hand.
    ResultReplaced {
        text: Text,
    },
    Told(Box<ToldMessage>),
    /// These take the place of every message after the opening.
    Compacted {
        messages: Vec<Message>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        versions: Vec<FileVersion>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exposure: Option<Arc<ExposureRecord>>,
    },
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
    /// Its work did not land, as others have changed the same lines of these files.
    Conflict {
        files: Text,
    },
    /// The operator's answer to a question of this job.
    Answer(Answer),
    /// Work that this job started, and what came back.
    Child {
        child: Child,
        result: Option<ToolResult>,
    },
    /// A line was posted to the chat.
    Posted,
    /// A line on a memory was posted.
    Remembered,
    /// The job failed or was braked here, and the operator told it to go on.
    Revived,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Child {
    Plan(PlanId),
    /// A turn of this peer.
    Agent(AgentName),
}

impl fmt::Display for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plan(id) => write!(f, "plan {id}"),
            Self::Agent(name) => write!(f, "agent {name}"),
        }
    }
}

impl TapeEntry {
    /// What the model is to read as the operator's.
    pub fn words(&self) -> Option<&Text> {
        match self {
            Self::Said { text } | Self::ResultReplaced { text } => Some(text),
            _ => None,
        }
    }

    /// What one of a job's own events adds to its tape.
    pub fn of(kind: &EventKind) -> Option<Self> {
        Some(match kind {
            EventKind::LlmCalled { purpose, reply } => {
                Self::Reply { purpose: *purpose, reply: reply.clone() }
            }
            EventKind::ToolStarted { tool, action, side_effects, process } => Self::Intent {
                tool: tool.clone(),
                action: action.clone(),
                side_effects: *side_effects,
                process: process.clone(),
            },
            EventKind::ToolCompleted { tool, result, duration_ms, shown } => {
                let output = shown.as_ref().unwrap_or(&result.output).clone();
                let result = ToolResult { output, ..result.clone() };
                Self::Result { tool: tool.clone(), result, duration_ms: *duration_ms }
            }
            EventKind::MergeConflicted { files } => Self::Conflict { files: files.clone() },
            EventKind::PromptOpened(opened) => Self::Opened(opened.clone()),
            EventKind::UserMessageJoined { text } => Self::Said { text: text.clone() },
            EventKind::ModelTold(told) => Self::Told(told.clone()),
            EventKind::PromptCompacted { messages, versions, exposure, .. } => Self::Compacted {
                messages: messages.clone(),
                versions: versions.clone(),
                exposure: exposure.clone(),
            },
            EventKind::AgentMessageSent { to, .. } => {
                Self::Child { child: Child::Agent(to.clone()), result: None }
            }
            EventKind::PlanResultAdopted { child, text } => Self::Child {
                child: Child::Plan(child.clone()),
                result: Some(ToolResult::ok(text.clone())),
            },
            EventKind::MemoryChanged { .. } => Self::Remembered,
            EventKind::AgentMessage { interim: true, .. } => Self::Posted,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tape(Vec<TapeEntry>);

impl FromIterator<TapeEntry> for Tape {
    fn from_iter<I: IntoIterator<Item = TapeEntry>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl Tape {
    pub fn entries(&self) -> &[TapeEntry] {
        &self.0
    }

    pub fn entries_mut(&mut self) -> &mut [TapeEntry] {
        &mut self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, entry: TapeEntry) {
        self.0.push(entry);
    }

    /// Takes in one of the job's own events.
    pub fn record(&mut self, kind: &EventKind) {
        self.0.extend(TapeEntry::of(kind));
        if let EventKind::ChainTimeout { error } = kind {
            for slot in 0..self.0.len() {
                self.fill(slot, &ToolResult::error(error.clone()));
            }
        }
    }

    /// Takes a child's result, unless it has one already.
    pub fn fill(&mut self, slot: usize, result: &ToolResult) {
        if let Some(TapeEntry::Child { result: open @ None, .. }) = self.0.get_mut(slot) {
            *open = Some(result.clone());
        }
    }

    pub fn is_open(&self, slot: usize) -> bool {
        matches!(self.0.get(slot), Some(TapeEntry::Child { result: None, .. }))
    }

    /// The children that have not answered.
    pub fn awaited(&self) -> impl Iterator<Item = &Child> {
        self.0.iter().filter_map(|entry| match entry {
            TapeEntry::Child { child, result: None } => Some(child),
            _ => None,
        })
    }

    /// The [`ModelReply::origin`] of each reply.
    pub fn origins(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|entry| match entry {
            TapeEntry::Reply { reply, .. } => Some(&reply.origin),
            _ => None,
        })
    }

    /// The operator can speak at any moment.
    fn last_move(&self) -> Option<&TapeEntry> {
        self.0.iter().rfind(|entry| entry.words().is_none())
    }

    /// What the job's calls begin with now.
    pub fn opened(&self) -> Option<&OpenedPrompt> {
        self.0.iter().rev().find_map(|entry| match entry {
            TapeEntry::Opened(opened) => Some(&**opened),
            _ => None,
        })
    }

    pub fn is_compacted(&self) -> bool {
        self.0.iter().any(|entry| matches!(entry, TapeEntry::Compacted { .. }))
    }

    pub fn has_side_effects(&self) -> bool {
        self.0
            .iter()
            .rev()
            .any(|entry| matches!(entry, TapeEntry::Intent { side_effects: true, .. }))
    }

    pub fn has_called_tools(&self) -> bool {
        self.0.iter().any(|entry| match entry {
            TapeEntry::Reply { reply, .. } => !reply.tool_calls.is_empty(),
            _ => false,
        })
    }

    /// The operator's words, each with whether the model has been given it.
    pub fn said(&self) -> impl Iterator<Item = (&Text, bool)> {
        let heard = self.count_heard();
        self.0
            .iter()
            .filter_map(TapeEntry::words)
            .enumerate()
            .map(move |(at, text)| (text, at < heard))
    }

    /// The entries with words that the model has not been given.
    pub fn unread(&self) -> impl Iterator<Item = &TapeEntry> {
        self.0.iter().filter(|entry| entry.words().is_some()).skip(self.count_heard())
    }

    fn count_heard(&self) -> usize {
        let heard =
            |entry: &TapeEntry| if let TapeEntry::Told(told) = entry { told.heard } else { 0 };
        self.0.iter().map(heard).sum()
    }

    /// The tool that has begun and not ended, and its action.
    pub fn current_tool(&self) -> Option<(&str, &str)> {
        match self.last_move() {
            Some(TapeEntry::Intent { tool, action, .. }) => Some((tool, action)),
            _ => None,
        }
    }

    /// The processes of a command that has begun and not ended.
    pub fn current_process(&self) -> Option<&ProcessGroup> {
        match self.last_move() {
            Some(TapeEntry::Intent { process, .. }) => process.as_ref(),
            _ => None,
        }
    }

    /// The standard output of the step's last `run`, whether or not that has failed.
    pub fn printed(&self) -> Option<&Text> {
        let last = self.0.iter().rev().find_map(|entry| match entry {
            TapeEntry::Result { tool, result, .. } if *tool == StepCommand::Run => Some(result),
            _ => None,
        })?;
        if last.is_error { last.printed.as_ref() } else { Some(&last.output) }
    }

    /// The texts that can be long, which the store keeps in files of their own.
    pub fn texts(&mut self) -> Vec<&mut Text> {
        let mut texts = Vec::new();
        for entry in &mut self.0 {
            match entry {
                TapeEntry::Reply { reply, .. } => texts.extend(reply.texts()),
                TapeEntry::Result { result, .. }
                | TapeEntry::Child { result: Some(result), .. } => {
                    texts.push(&mut result.output);
                    texts.extend(&mut result.printed);
                    texts.extend(result.parts.iter_mut().map(|part| &mut part.data));
                }
                TapeEntry::Said { text } | TapeEntry::ResultReplaced { text } => texts.push(text),
                TapeEntry::Told(told) => {
                    texts.push(&mut told.text);
                    texts.extend(told.parts.iter_mut().map(|part| &mut part.data));
                }
                TapeEntry::Compacted { messages, .. } => {
                    texts.extend(messages.iter_mut().flat_map(Message::texts));
                }
                _ => {}
            }
        }
        texts
    }

    /// The text of the reply that ends the tape. A step's output is usually the same, and the store
    /// keeps only one of the two.
    pub fn last_words(&mut self) -> Option<&mut Text> {
        match self.0.last_mut()? {
            TapeEntry::Reply { reply, .. } => Some(&mut reply.text),
            _ => None,
        }
    }
}

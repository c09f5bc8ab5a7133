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

pub use exposure::{Exposure, is_web_tool, shows_project};
pub use fold::{Fold, GIVE_UP, Halt, Next, Rules, Stage};
pub use progress::JobProgress;
pub use prompt::PromptSoFar;
pub use seen_files::SeenFiles;
pub use transcript::{Transcript, aside};
pub use tries::Tries;

use reyn_protocol::{
    AgentName, Answer, ExposureRecord, FileVersion, Kind, Message, ModelReply, Opened, PlanId,
    ProcessGroup, Purpose, Text, Told, ToolResult,
};

/// In place of a tool, on the entries of a step's own command.
pub const RUN: &str = "run";
/// The tool with which a model starts a skill.
pub const RUN_SKILL: &str = "run_skill";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    Opened(Box<Opened>),
    /// The operator's words, which are unread until a `Told` holds them.
    Said {
        text: Text,
    },
    /// Counts as words too. It tells the model that the operator has set its result by hand.
    ResultReplaced {
        text: Text,
    },
    Told(Box<Told>),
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

impl Entry {
    /// What the model is to read as the operator's.
    pub fn words(&self) -> Option<&Text> {
        match self {
            Self::Said { text } | Self::ResultReplaced { text } => Some(text),
            _ => None,
        }
    }

    /// What one of a job's own events adds to its tape.
    pub fn of(kind: &Kind) -> Option<Self> {
        Some(match kind {
            Kind::LlmCalled { purpose, reply } => {
                Self::Reply { purpose: *purpose, reply: reply.clone() }
            }
            Kind::ToolStarted { tool, action, side_effects, process } => Self::Intent {
                tool: tool.clone(),
                action: action.clone(),
                side_effects: *side_effects,
                process: process.clone(),
            },
            Kind::ToolCompleted { tool, result, duration_ms, shown } => {
                let output = shown.as_ref().unwrap_or(&result.output).clone();
                let result = ToolResult { output, ..result.clone() };
                Self::Result { tool: tool.clone(), result, duration_ms: *duration_ms }
            }
            Kind::MergeConflicted { files } => Self::Conflict { files: files.clone() },
            Kind::PromptOpened(opened) => Self::Opened(opened.clone()),
            Kind::UserMessageJoined { text } => Self::Said { text: text.clone() },
            Kind::ModelTold(told) => Self::Told(told.clone()),
            Kind::PromptCompacted { messages, versions, exposure, .. } => Self::Compacted {
                messages: messages.clone(),
                versions: versions.clone(),
                exposure: exposure.clone(),
            },
            Kind::AgentMessageSent { to, .. } => {
                Self::Child { child: Child::Agent(to.clone()), result: None }
            }
            Kind::PlanResultAdopted { child, text } => Self::Child {
                child: Child::Plan(child.clone()),
                result: Some(ToolResult::ok(text.clone())),
            },
            Kind::MemoryChanged { .. } => Self::Remembered,
            Kind::AgentMessage { interim: true, .. } => Self::Posted,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tape(Vec<Entry>);

impl FromIterator<Entry> for Tape {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl Tape {
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    /// Takes in one of the job's own events.
    pub fn record(&mut self, kind: &Kind) {
        self.0.extend(Entry::of(kind));
        if let Kind::ChainTimeout { error } = kind {
            for slot in 0..self.0.len() {
                self.fill(slot, &ToolResult::error(error.clone()));
            }
        }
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

    /// The children that have not answered.
    pub fn awaited(&self) -> impl Iterator<Item = &Child> {
        self.0.iter().filter_map(|entry| match entry {
            Entry::Child { child, result: None } => Some(child),
            _ => None,
        })
    }

    /// The [`ModelReply::origin`] of each reply.
    pub fn origins(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|entry| match entry {
            Entry::Reply { reply, .. } => Some(&reply.origin),
            _ => None,
        })
    }

    /// The operator can speak at any moment.
    fn last_move(&self) -> Option<&Entry> {
        self.0.iter().rfind(|entry| entry.words().is_none())
    }

    /// What the job's calls begin with now.
    pub fn opened(&self) -> Option<&Opened> {
        self.0.iter().rev().find_map(|entry| match entry {
            Entry::Opened(opened) => Some(&**opened),
            _ => None,
        })
    }

    pub fn is_compacted(&self) -> bool {
        self.0.iter().any(|entry| matches!(entry, Entry::Compacted { .. }))
    }

    pub fn has_side_effects(&self) -> bool {
        self.0.iter().rev().any(|entry| matches!(entry, Entry::Intent { side_effects: true, .. }))
    }

    pub fn has_called_tools(&self) -> bool {
        self.0.iter().any(|entry| match entry {
            Entry::Reply { reply, .. } => !reply.tool_calls.is_empty(),
            _ => false,
        })
    }

    /// The operator's words, each with whether the model has been given it.
    pub fn said(&self) -> impl Iterator<Item = (&Text, bool)> {
        let heard = self.count_heard();
        self.0.iter().filter_map(Entry::words).enumerate().map(move |(at, text)| (text, at < heard))
    }

    /// The entries with words that the model has not been given.
    pub fn unread(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.words().is_some()).skip(self.count_heard())
    }

    fn count_heard(&self) -> usize {
        let heard = |entry: &Entry| if let Entry::Told(told) = entry { told.heard } else { 0 };
        self.0.iter().map(heard).sum()
    }

    /// The tool that has begun and not ended, and its action.
    pub fn current_tool(&self) -> Option<(&str, &str)> {
        match self.last_move() {
            Some(Entry::Intent { tool, action, .. }) => Some((tool, action)),
            _ => None,
        }
    }

    /// The processes of a command that has begun and not ended.
    pub fn current_process(&self) -> Option<&ProcessGroup> {
        match self.last_move() {
            Some(Entry::Intent { process, .. }) => process.as_ref(),
            _ => None,
        }
    }

    /// The standard output of the step's last `run`, whether or not that has failed.
    pub fn printed(&self) -> Option<&Text> {
        let last = self.0.iter().rev().find_map(|entry| match entry {
            Entry::Result { tool, result, .. } if tool == RUN => Some(result),
            _ => None,
        })?;
        if last.is_error { last.printed.as_ref() } else { Some(&last.output) }
    }

    /// The texts that can be long, which the store keeps in files of their own.
    pub fn texts(&mut self) -> Vec<&mut Text> {
        let mut texts = Vec::new();
        for entry in &mut self.0 {
            match entry {
                Entry::Reply { reply, .. } => texts.extend(reply.texts()),
                Entry::Result { result, .. } | Entry::Child { result: Some(result), .. } => {
                    texts.push(&mut result.output);
                    texts.extend(&mut result.printed);
                    texts.extend(result.parts.iter_mut().map(|part| &mut part.data));
                }
                Entry::Said { text } | Entry::ResultReplaced { text } => texts.push(text),
                Entry::Told(told) => {
                    texts.push(&mut told.text);
                    texts.extend(told.parts.iter_mut().map(|part| &mut part.data));
                }
                Entry::Compacted { messages, .. } => {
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
            Entry::Reply { reply, .. } => Some(&mut reply.text),
            _ => None,
        }
    }
}

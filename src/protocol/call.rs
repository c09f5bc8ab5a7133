//! What model calls and tool calls give back.

use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Media, Text, text};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// With those that came from the provider's cache.
    pub input_tokens: u64,
    #[serde(default)]
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// Absent where the model has no price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dollars: Option<f64>,
}

impl Usage {
    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// What counts toward a token limit: cached input costs about a tenth.
    pub fn counted(self) -> u64 {
        let cached = self.cached_tokens.min(self.input_tokens);
        self.tokens() - cached + cached / 10
    }

    /// `$1.20`, where the model has a price.
    pub fn price(self) -> Option<String> {
        let dollars = self.dollars?;
        let decimals = if dollars > 0.0 && dollars < 0.01 { 4 } else { 2 };
        Some(format!("${dollars:.decimals$}"))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.dollars = [self.dollars, other.dollars].into_iter().flatten().reduce(|a, b| a + b);
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total += part;
            total
        })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens", text::count(self.tokens()))?;
        self.price().map_or(Ok(()), |price| write!(f, " · {price}"))
    }
}

/// What a model can be trusted with, which decides how it is prompted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Tier {
    #[default]
    Small,
    Capable,
}

/// The protocol through which a model is reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Responses,
    Messages,
}

impl Tier {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Why a model was called.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Classify,
    Remember,
    Match,
    Plan,
    Reply,
    Step,
    Summary,
    /// A call that gave no reply, and for which the provider counted tokens.
    Failed,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Stop,
    /// The model ran out of output tokens.
    Length,
    /// The provider withheld the rest.
    Filtered,
}

/// One whole reply. A broken stream never becomes one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelReply {
    /// The model that made it, as shown to the operator.
    pub model: String,
    pub text: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub reasoning: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    pub finish: Finish,
    #[serde(flatten)]
    pub usage: Usage,
    /// The part of `usage` that earlier requests of the same call took, such as a broken stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_tokens: Option<u64>,
    pub duration_ms: u64,
    /// Of its conversation, with this reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fullness: Option<Fullness>,
    /// Names the endpoint and model to which `echo` fields may be sent back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub origin: String,
    /// Absent for the built-in model, and in older records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// Provider fields, kept verbatim, that its origin wants back in later requests.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
}

impl ModelReply {
    /// What its own request and its reply came to.
    pub fn own_tokens(&self) -> u64 {
        self.usage.tokens().saturating_sub(self.earlier_tokens.unwrap_or(0))
    }

    /// Counts an earlier request of the same call.
    pub fn add_earlier(&mut self, usage: Usage) {
        self.usage += usage;
        let tokens = self.earlier_tokens.unwrap_or(0).saturating_add(usage.tokens());
        self.earlier_tokens = (tokens > 0).then_some(tokens);
    }

    /// The texts that can be long.
    pub fn texts(&mut self) -> Vec<&mut Text> {
        let arguments = self.tool_calls.iter_mut().map(|call| &mut call.arguments);
        [&mut self.text, &mut self.reasoning].into_iter().chain(arguments).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them: usually, but not always, a JSON object.
    pub arguments: Text,
    /// See [`ModelReply::echo`].
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
}

/// What a tool, a skill or a peer agent gave back. An error is text for the model too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    pub output: Text,
    pub is_error: bool,
    /// The whole standard output of a step's `run` that has failed, whose `output` is the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Media>,
    /// The file that the call read or wrote, as the model now knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<FileVersion>,
    /// The connection to a launcher broke, so the command's outcome is unknown.
    #[serde(skip)]
    pub is_lost: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// From the project's root if it is inside, else absolute.
    pub path: String,
    pub fingerprint: String,
    /// Where only a part of a known file was read again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Box<FilePart>>,
}

/// Each place is a line and a column, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePart {
    pub start: (usize, usize),
    /// Where the rest begins, if there is more.
    pub next: Option<(usize, usize)>,
}

impl FilePart {
    pub const WHOLE: Self = Self { start: (1, 1), next: None };
}

impl ToolResult {
    pub fn ok(output: impl Into<Text>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    pub fn error(output: impl Into<Text>) -> Self {
        Self { is_error: true, ..Self::ok(output) }
    }
}

/// Enough to end a command's processes after a crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessGroup {
    pub id: i32,
    /// Tells this group from a later one that was given the same id.
    pub birth: String,
    /// The device and inode of the project's folder, since a copy of the project has this record
    /// too. Older records lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<(u64, u64)>,
    /// A launcher is asked to end, so that it can take its job out of a queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_launcher: bool,
}

/// Progress inside a call. It is shown and never stored: the call's event holds the whole result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Live {
    Text(String),
    Reasoning(String),
    ToolOutput(String),
    /// The call failed or is held back, and waits until `at` or longer. What it has streamed so far
    /// is void.
    Retry {
        reason: String,
        at: Timestamp,
    },
    /// The built-in model is being set up. `total` is 0 for a stage of unknown length.
    Setup {
        stage: String,
        done: u64,
        total: u64,
    },
}

impl Live {
    /// Whether it holds the call up, and is none of its output.
    pub fn is_delay(&self) -> bool {
        matches!(self, Self::Retry { .. } | Self::Setup { .. })
    }
}

/// How much of a model's context a prompt takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fullness {
    pub tokens: u64,
    pub context: u64,
}

impl Fullness {
    pub fn percent(self) -> u64 {
        (self.tokens * 100).div_ceil(self.context.max(1)).min(100)
    }
}

impl fmt::Display for Fullness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} tokens", text::count(self.tokens), text::count(self.context))
    }
}

/// Where a call reports its progress.
pub type Sink = std::sync::Arc<dyn Fn(Live) + Send + Sync>;

/// How a model call stands.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CallProgress {
    /// The model that was asked last.
    pub model: String,
    /// With an estimate for the request that is out.
    pub spent: Usage,
    /// No request is out, so nothing is lost if the call is stopped now.
    pub is_waiting: bool,
}

/// A tool as a model sees it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema without references.
    pub parameters: serde_json::Value,
}

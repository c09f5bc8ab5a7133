//! The words that every part of reyn shares: ids, commands, events and the values inside them.

pub mod bytes;
mod call;
mod change;
mod chat;
mod command;
mod copies;
mod decision;
pub mod diff;
mod event;
mod ids;
mod item;
mod language;
mod launch;
pub mod limits;
mod media;
pub mod mention;
mod message;
pub mod numbers;
mod phase;
mod plan;
mod prompt;
mod question;
mod refusal;
mod server;
pub mod slash;
mod step;
mod step_keys;
mod subject;
mod summary;
pub mod text;
mod tool;

pub use call::{
    Api, CallProgress, FilePart, FileVersion, Finish, Fullness, Live, ModelReply, ProcessGroup,
    Purpose, Sink, Tier, ToolCall, ToolResult, ToolSpec, Usage,
};
pub use change::{ChangeOwner, Diff, FileDiff, Restored, Tallied, Tallies, Tally, UndoPreview};
pub use chat::{ChatEntry, Role};
pub use command::{Addressee, Command, Prune, Rerun, RerunScope, RoutingMode};
pub use decision::{
    AgentRequest, Decision, Intent, MemoryChange, MemoryKind, MemoryLayer, SkillRun,
};
pub use event::MessageMeta;
pub use event::{Event, EventKind, Narrowed, UndoneUnits};
pub use ids::{
    AgentName, ChainId, ConversationId, Job, PlanId, QuestionId, Seq, StepId, Waiter, as_name,
    by_prefix,
};
pub use item::{Item, Repeat, plain};
pub use language::Language;
pub use launch::{Env, Flags, Launch};
pub use media::Media;
pub use message::Message;
pub use phase::Phase;
pub use plan::{LOCAL_RUNNER, Param, Params, PlanHeader, PlanKeys, PlanSpec, Revision, StepEdit};
pub use prompt::{Background, ExposureRecord, KnownToModel, OpenedPrompt, Opening, ToldMessage};
pub use question::{Answer, Approval, Ask, Choice, Forecast, Limit, Question, WiderGrants};
pub use refusal::{Refusal, RefusalKind};
pub use server::McpStatus;
pub use step::{CommandWork, InvalidStep, ModelWork, StepSpec, Work};
pub use step_keys::StepKeys;
pub use subject::Subject;
pub use text::Text;
pub use tool::{
    BuiltInTool, EngineTool, MCP_PREFIX, MaskedArguments, PermissionKey, Shows, StepCommand, Tool,
    ToolEffect, ToolRules,
};

/// Nothing is left half changed under a lock, so a panic elsewhere does not spoil it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

//! The words that every part of reyn shares: ids, commands, events and the values inside them.

mod call;
mod change;
mod chat;
mod command;
mod copies;
mod decision;
mod event;
mod ids;
mod item;
mod launch;
pub mod limits;
pub mod mention;
mod message;
mod plan;
mod prompt;
mod question;
mod server;
pub mod slash;
mod summary;
pub mod text;

pub use call::{
    Api, FileVersion, Finish, Live, ModelReply, ProcessGroup, Purpose, Tier, ToolCall, ToolResult,
    Usage,
};
pub use change::{Diff, FileDiff, Restored, Tallied, Tallies, Tally, UndoPreview, Whose};
pub use chat::{ChatEntry, Meta, Role};
pub use command::{Addressee, Command, Mode, Prune, Refusal, Rerun, Scope};
pub use decision::{
    AgentRequest, Decision, Intent, MemoryChange, MemoryKind, MemoryLayer, SkillRun,
};
pub use event::{Event, Kind, Narrowed, Subject};
pub use ids::{
    AgentName, ChainId, ConversationId, Job, PlanId, QuestionId, Seq, StepId, Waiter, by_prefix,
};
pub use item::{Item, plain};
pub use launch::{Env, Flags, Launch};
pub use message::{Media, Message};
pub use plan::{Param, Params, PlanHeader, PlanSpec, Revision, StepEdit, StepSpec};
pub use prompt::{Background, Fullness, Known, Opened, Opening, Told};
pub use question::{Answer, Approval, Ask, Choice, Forecast, Limit, Question, Wider};
pub use server::McpStatus;
pub use text::Text;

/// Nothing is left half changed under a lock, so a panic elsewhere does not spoil it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

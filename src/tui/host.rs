//! What the console needs from outside, besides the engine.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use reyn_core::plan::Plan;
use reyn_core::state::{Conversation, EventQuery};
use reyn_protocol::{
    AgentName, ChangeOwner, ChatEntry, ConversationId, Diff, Event, PlanSpec, Refusal, Seq,
    Tallies, UndoPreview,
};

/// One item of a list, such as a skill.
#[derive(Debug, Clone, Default)]
pub struct ListEntry {
    pub name: String,
    pub detail: String,
}

#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub items: Vec<ListEntry>,
    /// One line for each item that could not be read.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct ModelStatus {
    /// Absent until the operator or the settings name one.
    pub name: Option<String>,
    pub is_builtin: bool,
    /// Bytes that must be downloaded before it can answer.
    pub download: Option<u64>,
    /// Of a built-in one, in a word.
    pub languages: &'static str,
}

/// Methods that give no future may block, except for [`Host::model`] and [`Host::builtin_model`].
pub trait Host: Send + Sync {
    /// The last `limit` entries in `range`, oldest first.
    fn chat(
        &self,
        conversation: &Conversation,
        range: Range<Seq>,
        limit: usize,
    ) -> Result<Vec<ChatEntry>, Refusal>;
    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, Refusal>;
    /// Quicker than [`Host::plan`], but only right for a plan that the engine has let go of.
    fn completed_plan(&self, id: &str) -> Option<Plan>;
    /// A stored plan, by id or unique prefix.
    fn plan(&self, prefix: &str) -> Result<Plan, Refusal>;

    fn diff(&self, whose: &ChangeOwner) -> Result<Diff, Refusal>;
    fn preview_undo(&self, whose: &ChangeOwner) -> Result<UndoPreview, Refusal>;
    fn tallies(&self) -> Tallies;

    fn skills(&self, agent: &AgentName) -> Listing;
    fn agents(&self) -> Listing;
    /// The agent of this name, if it exists and its profile is sound.
    fn agent(&self, name: &str) -> Result<AgentName, Refusal>;
    fn memory(&self, agent: &AgentName) -> Listing;

    fn project_files(&self) -> Vec<String>;
    /// Also gives any warnings.
    fn read_plan(&self, path: &str) -> Result<(PlanSpec, Vec<String>), Refusal>;
    fn save_plan(&self, path: &str, spec: &PlanSpec) -> Result<(), Refusal>;
    /// Writes a new file. An existing one is refused.
    fn create_file(&self, path: &str, content: &str) -> Result<(), Refusal>;
    /// What was typed in earlier consoles, oldest first.
    fn typed(&self) -> Vec<String>;
    fn keep_typed(&self, text: &str, conversation_id: ConversationId);

    /// The `--auto` that the console was opened with.
    fn auto(&self) -> Option<bool>;
    fn model(&self) -> ModelStatus;
    /// Absent in a build without it.
    fn builtin_model(&self) -> Option<ModelStatus>;
    /// The models of the providers whose keys are set, or else of the servers on this machine.
    fn list_models(self: Arc<Self>, local: bool) -> BoxFuture<'static, Listing>;
    /// Checks `name`, saves the choice, and reports it from now on.
    fn choose_model(&self, name: &str) -> Result<(), Refusal>;
}

//! A plan as a file or the planner writes it, and the facts fixed when it starts.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AgentName, Background, ChainId, ConversationId, InvalidStep, PlanId, StepKeys, StepSpec, Text,
    Waiter, Work,
};

/// This machine. It exists without being configured.
pub const LOCAL_RUNNER: &str = "local";

/// The values of a plan's parameters.
pub type Params = BTreeMap<String, Value>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanSpec {
    pub goal: Text,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, Option<Param>>,
    pub steps: Vec<StepSpec>,
}

impl PlanSpec {
    pub fn needs_model(&self) -> bool {
        self.steps.iter().any(|step| match step.work {
            Work::Model(_) | Work::Skill(_) | Work::Peer(_) => true,
            Work::Command(_) => false,
        })
    }
}

/// A plan whose steps are yet to be resolved, for a reader that words that mistake itself.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanKeys {
    goal: Text,
    #[serde(default)]
    params: BTreeMap<String, Option<Param>>,
    steps: Vec<StepKeys>,
}

impl PlanKeys {
    pub fn resolve(self) -> Result<PlanSpec, InvalidStep> {
        let steps = StepKeys::resolve_all(self.steps)?;
        Ok(PlanSpec { goal: self.goal, params: self.params, steps })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Param {
    /// Without one, it is required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
}

/// A plan as it is to be from now on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub spec: Arc<PlanSpec>,
    /// Those that were set, and not the defaults.
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub background: Background,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub by_model: bool,
}

/// The parts of a step that an operator may change. Absent parts stay as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StepEdit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// An empty name goes back to the default model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

impl StepEdit {
    pub fn applied_to(&self, step: &StepSpec) -> Result<StepSpec, InvalidStep> {
        let mut step = step.keys();
        step.description = self.description.clone().unwrap_or(step.description);
        step.tools = self.tools.clone().unwrap_or(step.tools);
        step.model = self.model.clone().or(step.model).filter(|model| !model.is_empty());
        step.resolve()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct PlanHeader {
    pub id: PlanId,
    pub agent: AgentName,
    pub chain_id: ChainId,
    /// The chain of the turn or plan that started this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_chain_id: Option<ChainId>,
    /// The chain of the operator's message or command that all of this work serves.
    pub root: ChainId,
    /// The job that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Waiter>,
    /// Whether the result goes to `parent` rather than to the chat.
    pub awaited: bool,
    /// Set when the plan is a run of this skill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// Agent-to-agent hops between the operator and this plan.
    pub hops: u32,
    /// Skills that this plan runs inside.
    pub nesting: u32,
    /// Whether it waits for the operator before it starts.
    pub review: bool,
    pub created: jiff::Timestamp,
    /// Where it answers. Without one, or once that is removed, it answers in the current one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<ConversationId>,
    /// It joins no conversation, and goes on only when it is named.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub unattended: bool,
    /// The folder that its command was started in, from the project's root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub background: Background,
    /// Those that were set, and not the defaults.
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    /// A model wrote its steps.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub by_model: bool,
}

impl PlanHeader {
    /// Of a plan that the operator starts.
    pub fn new(id: PlanId, agent: AgentName, root: ChainId, created: jiff::Timestamp) -> Self {
        Self {
            id,
            agent,
            chain_id: root.clone(),
            parent_chain_id: None,
            root,
            parent: None,
            awaited: false,
            skill: None,
            hops: 0,
            nesting: 0,
            review: false,
            created,
            conversation_id: None,
            unattended: false,
            folder: String::new(),
            background: Background::default(),
            params: Params::new(),
            by_model: false,
        }
    }
}

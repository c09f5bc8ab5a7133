//! A plan as a file or the planner writes it, and the facts fixed when it starts.

use serde::{Deserialize, Serialize};

use super::{AgentName, Background, ChainId, ConversationId, PlanId, StepId, Text, Waiter};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanSpec {
    pub goal: Text,
    pub steps: Vec<StepSpec>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepSpec {
    pub id: StepId,
    pub description: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<StepId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// A class or `provider/name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
}

impl StepSpec {
    pub fn new(id: StepId, description: impl Into<Text>) -> Self {
        Self {
            id,
            description: description.into(),
            depends_on: Vec::new(),
            tools: Vec::new(),
            model: None,
            skill: None,
            agent: None,
        }
    }

    /// Whether a model works on it directly, and not through a skill or an agent.
    pub fn has_model(&self) -> bool {
        self.skill.is_none() && self.agent.is_none()
    }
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
    pub fn applied_to(&self, step: &StepSpec) -> StepSpec {
        let mut step = step.clone();
        step.description = self.description.clone().unwrap_or(step.description);
        step.tools = self.tools.clone().unwrap_or(step.tools);
        step.model = self.model.clone().or(step.model).filter(|model| !model.is_empty());
        step
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unattended: bool,
    /// The folder that its command was started in, from the project's root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub background: Background,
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
        }
    }
}

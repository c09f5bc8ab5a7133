//! The router's output, `routing_decision`.

use serde::{Deserialize, Serialize};

use super::{AgentName, Background, PlanId, PlanSpec, Text, text};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Intent {
    Chitchat,
    MemoryRecall,
    StableKnowledge,
    Clarification,
    Task,
    FreshLookup,
}

impl Intent {
    pub const ALL: [Self; 6] = [
        Self::Chitchat,
        Self::MemoryRecall,
        Self::StableKnowledge,
        Self::Clarification,
        Self::Task,
        Self::FreshLookup,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub intent: Intent,
    pub confidence: f64,
    /// Shown at once in a chain that the user started. A direct reply streams afterwards instead.
    pub reply_text: Option<Text>,
    pub skills_to_run: Vec<SkillRun>,
    pub messages_to_agents: Vec<AgentRequest>,
    pub plan: Option<PlanSpec>,
    /// The earlier plan that `plan` revises.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<PlanId>,
    /// The reply is to be researched on the web.
    #[serde(default)]
    pub web_research: bool,
    #[serde(default)]
    pub memories: Vec<MemoryChange>,
    /// There was something to remember, and the model wrote no valid entry for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memory_failed: bool,
    /// Goes with the plan, skills or messages.
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub background: Background,
}

impl Decision {
    /// A decision to reply directly.
    pub fn new(intent: Intent, confidence: f64) -> Self {
        Self {
            intent,
            confidence,
            reply_text: None,
            skills_to_run: Vec::new(),
            messages_to_agents: Vec::new(),
            plan: None,
            replaces: None,
            web_research: false,
            memories: Vec::new(),
            memory_failed: false,
            background: Background::default(),
        }
    }

    pub fn is_direct(&self) -> bool {
        self.skills_to_run.is_empty() && self.messages_to_agents.is_empty() && self.plan.is_none()
    }

    /// `task → skill review-diff (0.93)`
    pub fn summary(&self) -> String {
        let target = if let Some(plan) = &self.plan {
            format!("plan of {}", text::counted(plan.steps.len(), "step"))
        } else if !self.skills_to_run.is_empty() {
            format!("skill {}", text::list(self.skills_to_run.iter().map(|run| &run.skill)))
        } else if !self.messages_to_agents.is_empty() {
            format!("agent {}", text::list(self.messages_to_agents.iter().map(|ask| &ask.to)))
        } else if self.web_research {
            "web_research".to_owned()
        } else {
            "reply".to_owned()
        };
        format!("{} → {target} ({:.2})", self.intent.name(), self.confidence)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillRun {
    pub skill: String,
    pub input: Text,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentRequest {
    pub to: AgentName,
    pub request: Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryLayer {
    Shared,
    Agent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    User,
    Feedback,
    Project,
    Reference,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum MemoryChange {
    /// Creates the entry, or replaces the one of the same name.
    Write {
        layer: MemoryLayer,
        name: String,
        #[serde(rename = "type")]
        kind: MemoryKind,
        description: String,
        body: String,
    },
    Forget {
        layer: MemoryLayer,
        name: String,
    },
}

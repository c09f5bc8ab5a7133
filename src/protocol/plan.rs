//! A plan as a file or the planner writes it, and the facts fixed when it starts.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentName, Background, ChainId, ConversationId, PlanId, StepId, Text, Waiter};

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
        self.steps.iter().any(|step| step.run.is_none())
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepSpec {
    pub id: StepId,
    #[serde(default, skip_serializing_if = "str::is_empty")]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Text>,
    /// A JSON Schema.
    #[serde(default, rename = "output", skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<Value>>,
    /// A list, or an expression that gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<Arc<Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub allow_failure: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallel: Option<u32>,
    /// In seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub idempotent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<Text>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub isolate: bool,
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
            run: None,
            schema: None,
            for_each: None,
            when: None,
            check: None,
            attempts: None,
            allow_failure: false,
            trial: None,
            parallel: None,
            timeout: None,
            idempotent: false,
            runner: None,
            isolate: false,
        }
    }

    /// Whether a model works on it directly, and not a command, a skill or an agent.
    pub fn has_model(&self) -> bool {
        self.skill.is_none() && self.agent.is_none() && self.run.is_none()
    }

    /// Its description, or for lack of one its command.
    pub fn title(&self) -> &Text {
        self.run
            .as_ref()
            .filter(|_| self.description.trim().is_empty())
            .unwrap_or(&self.description)
    }

    /// How often its `check` or `run` may be tried. A `run` could have its effect twice, so it is
    /// repeated only where the step says that this does no harm.
    pub fn tries(&self) -> usize {
        let may_repeat = self.run.is_none() || self.idempotent || self.isolate;
        self.attempts.unwrap_or(if self.check.is_some() && may_repeat { 3 } else { 1 }) as usize
    }

    /// How it is done, in a few words for each key that it has.
    pub fn notes(&self) -> Vec<String> {
        let note = |key: &str, value: &dyn std::fmt::Display| format!("{key} {value}");
        let list = self.for_each.as_deref().map(|list| match list {
            Value::Array(items) => super::text::counted(items.len(), "item"),
            expression => super::plain(expression),
        });
        let notes = [
            (!self.depends_on.is_empty())
                .then(|| note("after", &super::text::list(&self.depends_on))),
            list.map(|list| note("for each of", &list)),
            self.when.as_ref().map(|when| note("when", when)),
            (!self.tools.is_empty()).then(|| super::text::list(&self.tools)),
            self.skill.as_ref().map(|skill| note("skill", skill)),
            self.agent.as_ref().map(|agent| note("agent", agent)),
            self.model.as_ref().map(|model| note("model", model)),
            self.run.as_ref().filter(|run| *run != self.title()).map(|run| note("run", run)),
            self.check.as_ref().map(|check| note("check", check)),
            self.runner.as_ref().map(|runner| note("runner", runner)),
            self.schema.as_ref().map(|_| "JSON output".to_owned()),
            self.trial.map(|trial| note("trial of", &trial)),
            self.isolate.then(|| "isolated".to_owned()),
            self.allow_failure.then(|| "may fail".to_owned()),
        ];
        notes.into_iter().flatten().collect()
    }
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
    pub fn applied_to(&self, step: &StepSpec) -> StepSpec {
        let mut step = step.clone();
        step.description = self.description.clone().unwrap_or(step.description);
        step.tools = self.tools.clone().unwrap_or(step.tools);
        step.model = self.model.clone().or(step.model).filter(|model| !model.is_empty());
        step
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

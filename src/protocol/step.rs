//! A step whose keys have been checked to make one kind of work.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentName, Refusal, StepId, StepKeys, Text, plain, text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StepKeys", into = "StepKeys")]
pub struct StepSpec {
    pub id: StepId,
    pub description: Text,
    pub depends_on: Vec<StepId>,
    pub work: Work,
    /// A JSON Schema.
    pub schema: Option<Arc<Value>>,
    /// A list, or an expression that gives one.
    pub for_each: Option<Arc<Value>>,
    pub when: Option<Text>,
    pub check: Option<Text>,
    pub attempts: Option<u32>,
    pub allow_failure: bool,
    pub trial: Option<u32>,
    pub parallel: Option<u32>,
    /// In seconds. Like `runner`, it is for the check too, and so for every kind.
    pub timeout: Option<f64>,
    pub runner: Option<Text>,
    pub unused: UnusedKeys,
}

/// A step's kind, with the keys that only that kind has.
#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    Model(ModelWork),
    Command(CommandWork),
    Skill(String),
    /// Another agent.
    Peer(AgentName),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelWork {
    pub tools: Vec<String>,
    /// A class or `provider/name`.
    pub model: Option<String>,
    pub isolate: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CommandWork {
    pub run: Text,
    pub idempotent: bool,
    pub isolate: bool,
}

/// Keys that a plan may write on a kind that has no use for them. They are kept because the step is
/// shown, stored and fingerprinted as it was written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UnusedKeys {
    pub(super) model: Option<String>,
    pub(super) idempotent: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidStep {
    #[error("{0} has an empty description; give it one, or a command to run")]
    NoDescription(StepId),
    #[error("{0} names more than one of tools, skill and agent, or one of them and run; keep one")]
    SeveralKinds(StepId),
    #[error(
        "{0} has isolate, so it cannot use a skill, an agent or an MCP tool, which would act on the project itself"
    )]
    CannotIsolate(StepId),
}

impl From<InvalidStep> for Refusal {
    fn from(invalid: InvalidStep) -> Self {
        Self::invalid(invalid.to_string())
    }
}

impl StepSpec {
    /// For the default model, without tools.
    pub fn new(id: StepId, description: impl Into<Text>) -> Self {
        Self {
            id,
            description: description.into(),
            depends_on: Vec::new(),
            work: Work::Model(ModelWork::default()),
            schema: None,
            for_each: None,
            when: None,
            check: None,
            attempts: None,
            allow_failure: false,
            trial: None,
            parallel: None,
            timeout: None,
            runner: None,
            unused: UnusedKeys::default(),
        }
    }

    pub fn keys(&self) -> StepKeys {
        self.clone().into()
    }

    pub fn tools(&self) -> &[String] {
        match &self.work {
            Work::Model(work) => &work.tools,
            Work::Command(_) | Work::Skill(_) | Work::Peer(_) => &[],
        }
    }

    /// The model that it names, whether or not its kind calls one.
    pub fn model(&self) -> Option<&str> {
        match &self.work {
            Work::Model(work) => work.model.as_deref(),
            Work::Command(_) | Work::Skill(_) | Work::Peer(_) => self.unused.model.as_deref(),
        }
    }

    pub fn forget_model(&mut self) {
        match &mut self.work {
            Work::Model(work) => work.model = None,
            Work::Command(_) | Work::Skill(_) | Work::Peer(_) => self.unused.model = None,
        }
    }

    /// Its `run`.
    pub fn command(&self) -> Option<&Text> {
        match &self.work {
            Work::Command(work) => Some(&work.run),
            Work::Model(_) | Work::Skill(_) | Work::Peer(_) => None,
        }
    }

    pub fn is_isolated(&self) -> bool {
        match &self.work {
            Work::Model(work) => work.isolate,
            Work::Command(work) => work.isolate,
            Work::Skill(_) | Work::Peer(_) => false,
        }
    }

    /// Whether what the operator tells it reaches a model of its own.
    pub fn can_be_told(&self) -> bool {
        match self.work {
            Work::Model(_) => true,
            Work::Command(_) | Work::Skill(_) | Work::Peer(_) => false,
        }
    }

    /// Whether its result is words for a reader, and not data or what a program printed.
    pub fn gives_prose(&self) -> bool {
        match self.work {
            Work::Model(_) | Work::Skill(_) | Work::Peer(_) => self.schema.is_none(),
            Work::Command(_) => false,
        }
    }

    /// Its description, or for lack of one its command.
    pub fn title(&self) -> &Text {
        match self.command() {
            Some(command) if self.description.trim().is_empty() => command,
            _ => &self.description,
        }
    }

    /// How often its work may be tried.
    pub fn tries(&self) -> usize {
        let may_repeat = match &self.work {
            Work::Model(_) => true,
            // It could have its effect twice, unless the step says that this does no harm.
            Work::Command(work) => work.idempotent || work.isolate,
            // It has answered, and cannot be sent back.
            Work::Skill(_) | Work::Peer(_) => return 1,
        };
        self.attempts.unwrap_or(if self.check.is_some() && may_repeat { 3 } else { 1 }) as usize
    }

    /// How it is done, in a few words for each key that it has.
    pub fn notes(&self) -> Vec<String> {
        let note = |key: &str, value: &dyn Display| format!("{key} {value}");
        let list = self.for_each.as_deref().map(|list| match list {
            Value::Array(items) => text::counted(items.len(), "item"),
            expression => plain(expression),
        });
        let helpers = match &self.work {
            Work::Model(work) if !work.tools.is_empty() => Some(text::list(&work.tools)),
            Work::Skill(skill) => Some(note("skill", skill)),
            Work::Peer(agent) => Some(note("agent", agent)),
            Work::Model(_) | Work::Command(_) => None,
        };
        let notes = [
            (!self.depends_on.is_empty()).then(|| note("after", &text::list(&self.depends_on))),
            list.map(|list| note("for each of", &list)),
            self.when.as_ref().map(|when| note("when", when)),
            helpers,
            self.model().map(|model| note("model", &model)),
            self.command().filter(|run| *run != self.title()).map(|run| note("run", run)),
            self.check.as_ref().map(|check| note("check", check)),
            self.runner.as_ref().map(|runner| note("runner", runner)),
            self.schema.as_ref().map(|_| "JSON output".to_owned()),
            self.trial.map(|trial| note("trial of", &trial)),
            self.is_isolated().then(|| "isolated".to_owned()),
            self.allow_failure.then(|| "may fail".to_owned()),
        ];
        notes.into_iter().flatten().collect()
    }
}

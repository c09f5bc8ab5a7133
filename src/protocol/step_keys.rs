//! A step as it is written and stored, and how that resolves into a [`StepSpec`].

use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::step::{CommandWork, InvalidStep, ModelWork, StepSpec, UnusedKeys, Work};
use super::{AgentName, StepId, Text};

/// Fingerprints are hashes of this as JSON. If a key moved, or an absent one were written, stored
/// plans would do their work again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepKeys {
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

impl StepKeys {
    pub fn resolve(self) -> Result<StepSpec, InvalidStep> {
        let Self { id, tools, isolate, .. } = self;
        let mut unused = UnusedKeys { model: self.model, idempotent: self.idempotent };
        let work = match (self.run, self.skill, self.agent) {
            (None, None, None) => {
                Work::Model(ModelWork { tools, model: unused.model.take(), isolate })
            }
            _ if !tools.is_empty() => return Err(InvalidStep::SeveralKinds(id)),
            (Some(run), None, None) => {
                let idempotent = std::mem::take(&mut unused.idempotent);
                Work::Command(CommandWork { run, idempotent, isolate })
            }
            (None, Some(_), None) | (None, None, Some(_)) if isolate => {
                return Err(InvalidStep::CannotIsolate(id));
            }
            (None, Some(skill), None) => Work::Skill(skill),
            (None, None, Some(agent)) => Work::Peer(agent),
            _ => return Err(InvalidStep::SeveralKinds(id)),
        };
        Ok(StepSpec {
            id,
            description: self.description,
            depends_on: self.depends_on,
            work,
            schema: self.schema,
            for_each: self.for_each,
            when: self.when,
            check: self.check,
            attempts: self.attempts,
            allow_failure: self.allow_failure,
            trial: self.trial,
            parallel: self.parallel,
            timeout: self.timeout,
            runner: self.runner,
            unused,
        })
    }

    pub fn resolve_all(steps: Vec<Self>) -> Result<Vec<StepSpec>, InvalidStep> {
        steps.into_iter().map(Self::resolve).collect()
    }
}

impl TryFrom<StepKeys> for StepSpec {
    type Error = InvalidStep;

    fn try_from(keys: StepKeys) -> Result<Self, InvalidStep> {
        keys.resolve()
    }
}

impl From<StepSpec> for StepKeys {
    fn from(step: StepSpec) -> Self {
        let common = Self {
            id: step.id,
            description: step.description,
            depends_on: step.depends_on,
            tools: Vec::new(),
            model: step.unused.model,
            skill: None,
            agent: None,
            run: None,
            schema: step.schema,
            for_each: step.for_each,
            when: step.when,
            check: step.check,
            attempts: step.attempts,
            allow_failure: step.allow_failure,
            trial: step.trial,
            parallel: step.parallel,
            timeout: step.timeout,
            idempotent: step.unused.idempotent,
            runner: step.runner,
            isolate: false,
        };
        match step.work {
            Work::Model(ModelWork { tools, model, isolate }) => {
                Self { tools, model, isolate, ..common }
            }
            Work::Command(CommandWork { run, idempotent, isolate }) => {
                Self { run: Some(run), idempotent, isolate, ..common }
            }
            Work::Skill(skill) => Self { skill: Some(skill), ..common },
            Work::Peer(agent) => Self { agent: Some(agent), ..common },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_each_kind_is_stored_as_it_was_read_with_the_keys_that_it_does_not_use() {
        let common = r#""output":{},"for_each":[1],"when":"w","check":"c","attempts":2,"allow_failure":true,"trial":1,"parallel":3,"timeout":1.5,"idempotent":true,"runner":"r""#;
        for (kind, isolate) in [
            (r#""tools":["t"],"model":"m""#, r#","isolate":true"#),
            (r#""model":"m","run":"true""#, r#","isolate":true"#),
            (r#""model":"m","skill":"s""#, ""),
            (r#""model":"m","agent":"p""#, ""),
        ] {
            let stored = format!(
                r#"{{"id":"a","description":"d","depends_on":["b"],{kind},{common}{isolate}}}"#
            );
            let step: StepSpec = serde_json::from_str(&stored).unwrap();
            assert_eq!(serde_json::to_string(&step).unwrap(), stored);
        }
    }
}

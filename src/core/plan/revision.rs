//! Changing a plan in place: what that leaves of its work, and making it so.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use serde::Serialize;

use super::params::ParamReaders;
use super::step::StepBehindRevision;
use super::{Graph, Plan, Step, StepState, params};
use reyn_protocol::{Params, PlanSpec, Refusal, Revision, StepId, StepSpec, text};

/// Steps match by id.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Comparison {
    pub added: Vec<StepId>,
    pub changed: Vec<StepId>,
    pub removed: Vec<StepId>,
    /// Behind one of those. They wait, and keep their results if their inputs come out equal.
    pub held: Vec<StepId>,
    pub kept: Vec<StepId>,
}

impl Comparison {
    pub fn describe(&self) -> String {
        let rows = [
            ("new", &self.added),
            ("changed, and runs again", &self.changed),
            ("removed", &self.removed),
            ("runs again if its inputs change", &self.held),
            ("kept", &self.kept),
        ];
        let rows = rows.into_iter().filter(|(_, steps)| !steps.is_empty());
        rows.map(|(what, steps)| format!("{what}: {}", text::list(steps)))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// What decides a step's result: all but how long, how often and how many at once.
pub fn essence(step: &StepSpec, params: &ParamReaders) -> (StepSpec, Params) {
    let essence =
        StepSpec { parallel: None, timeout: None, attempts: None, trial: None, ..step.clone() };
    (essence, params.read_by(step))
}

impl Plan {
    /// With the parameters that were `typed`, over those that it has.
    pub fn compare_with(
        &self,
        spec: &PlanSpec,
        typed: &[(String, String)],
    ) -> Result<Comparison, Refusal> {
        self.compare(spec, &params::read(spec, typed, self.given_params())?)
    }

    /// The parameters that stay set under a model's revision. It sets one by changing its default.
    pub fn given_under(&self, spec: &PlanSpec) -> Params {
        let stays = |name: &str| {
            let default = params::default_of(spec, name);
            default.is_none() || default == params::default_of(self.spec(), name)
        };
        let mut given = self.given_params().clone();
        given.retain(|name, _| stays(name));
        given
    }

    pub fn compare(&self, spec: &PlanSpec, given: &Params) -> Result<Comparison, Refusal> {
        let graph = Graph::new(spec).map_err(|invalid| Refusal::invalid(invalid.0))?;
        let params = params::with_defaults(spec, given);
        let mut found = Comparison::default();
        let old =
            |step: &StepSpec| self.graph.position(step.id.as_ref()).map(|at| self.step_spec(at));
        let before = ParamReaders::of(self.spec(), self.params());
        let after = ParamReaders::of(spec, &params);
        let differs = |step: &StepSpec| {
            old(step).is_none_or(|old| essence(old, &before) != essence(step, &after))
        };
        let behind =
            graph.with_dependents((0..spec.steps.len()).filter(|&at| differs(&spec.steps[at])));
        for (at, step) in spec.steps.iter().enumerate() {
            let kind = match behind.binary_search(&at) {
                Err(_) => &mut found.kept,
                Ok(_) if old(step).is_none() => &mut found.added,
                Ok(_) if differs(step) => &mut found.changed,
                Ok(_) => &mut found.held,
            };
            kind.push(step.id.clone());
        }
        let ids = self.steps().iter().map(|step| &step.id);
        found.removed = ids.filter(|id| graph.position(id.as_ref()).is_none()).cloned().collect();
        Ok(found)
    }

    /// A fingerprint of what the step's dependencies have come to.
    pub(super) fn inputs_of(&self, at: usize) -> String {
        let inputs = self.graph.dependencies(at).iter().fold(String::new(), |mut all, &on| {
            let step = &self.steps()[on];
            let output = self.steps()[on].output().map_or("", AsRef::as_ref);
            let _ = writeln!(
                all,
                "{} {} {}",
                step.id,
                step.unit.state.name(),
                text::fingerprint(output.as_bytes())
            );
            all
        });
        text::fingerprint(inputs.as_bytes())
    }

    pub(super) fn revise(
        &mut self,
        revision: &Revision,
        anew: &[StepId],
        held: &[StepId],
        review: bool,
    ) {
        let Ok(graph) = Graph::new(&revision.spec) else { return };
        let known = |ids: &[StepId]| -> Vec<usize> {
            ids.iter().filter_map(|id| self.graph.position(id.as_ref())).collect()
        };
        let changed = known(anew);
        let mut held = known(held);
        held.retain(|&at| {
            self.steps()[at].held.is_none() && self.unit(at).current.started.is_some()
        });
        let holds: Vec<_> = held
            .iter()
            .map(|&at| StepBehindRevision {
                inputs: self.inputs_of(at),
                state: self.unit(at).state,
            })
            .collect();
        for &at in held.iter().chain(&changed) {
            self.halt_items(at);
        }
        let steps = &mut self.progress.steps;
        for (at, hold) in held.into_iter().zip(holds) {
            steps[at].held = Some(hold.into());
            steps[at].unit.state = StepState::Pending;
        }
        for at in changed {
            steps[at].unit.begin_new_attempt();
            steps[at].held = None;
            steps[at].unit.state = StepState::Pending;
        }

        let mut old: HashMap<_, _> = steps.drain(..).map(|step| (step.id.clone(), step)).collect();
        for spec in &revision.spec.steps {
            let first = self.progress.retired.remove(&spec.id).map_or(1, |last| last + 1);
            let mut step =
                old.remove(&spec.id).unwrap_or_else(|| Step::new(spec.id.clone(), first));
            step.edits.clear();
            if spec.for_each.is_none() {
                step.retired_items = step.last_item_attempt();
                step.items = None;
            }
            steps.push(step);
        }
        if !(anew.is_empty() && old.is_empty()) {
            self.reopen();
            self.progress.answered = false;
            self.progress.in_review = self.progress.in_review || review;
        }
        for (id, step) in old {
            self.progress
                .retired
                .insert(id, step.unit.current.number.max(step.last_item_attempt()));
        }
        self.spec = revision.spec.clone();
        self.graph = Arc::new(graph);
        self.progress.revision = Some(revision.clone());
        self.fill_in();
        self.requeue();
    }
}

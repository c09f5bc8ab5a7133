//! What a job has seen and been given before its own tape begins, and what it passes on.

use std::collections::BTreeSet;

use super::Worker;
use crate::engine::own_tools::RUN_SKILL;
use crate::plan::{Place, Plan};
use crate::protocol::{Background, StepSpec, Text, plain};
use crate::tape::{Exposure, is_web_tool, shows_project};
use crate::threads::blocking;

/// What a step or item starts from.
#[derive(Debug, Clone, Default)]
pub struct StepExposure {
    exposure: Exposure,
    /// Whether its item and its `{{ }}` are free of words from a model that had seen the project.
    has_clean_values: bool,
    may_reach_web: bool,
}

impl StepExposure {
    pub fn new(plan: &Plan, place: Place) -> Self {
        let step = plan.step_spec(place.step);
        let may_reach_web = step.skill.is_some()
            || step.agent.is_some()
            || step.tools.iter().any(|tool| is_web_tool(tool) || tool == RUN_SKILL);
        if !may_reach_web {
            return Self::default();
        }
        let background = plan.background();
        let mut exposure = Exposure::default();
        if background.exposure.is_some() || plan.is_by_model() || !background.context.is_empty() {
            exposure.add_record(background.exposure.clone());
        }
        exposure.add_source(background.words.clone());
        // A model that has seen the project cannot give itself an address by writing it into a plan.
        let has_clean_author = !exposure.has_seen_project;
        if has_clean_author {
            exposure.add_source(plan.goal().clone());
            exposure.add_source(step.description.clone());
            for value in plan.params().values() {
                exposure.add_source(plain(value).into());
            }
        }
        let mut has_clean_values = has_clean_author;
        for &dependency in plan.graph().dependencies(place.step) {
            let unit = plan.unit(dependency);
            let earlier = with_ancestors(plan, dependency);
            let has_seen = earlier.iter().any(|step| may_see_project(step));
            if has_seen {
                exposure.has_seen_project = true;
            } else if has_clean_author && let Some(output) = unit.output() {
                exposure.add_source(output.clone());
            }
            // What it found by searching is given to this step too.
            for entry in unit.current.tape.entries() {
                exposure.add(entry);
            }
            has_clean_values &= !has_seen || earlier.iter().all(|step| step.run.is_some());
        }
        Self { exposure, has_clean_values, may_reach_web }
    }
}

fn with_ancestors(plan: &Plan, step: usize) -> Vec<&StepSpec> {
    let mut found = BTreeSet::new();
    let mut waiting = vec![step];
    while let Some(step) = waiting.pop() {
        if found.insert(step) {
            waiting.extend(plan.graph().dependencies(step));
        }
    }
    found.into_iter().map(|step| plan.step_spec(step)).collect()
}

fn may_see_project(step: &StepSpec) -> bool {
    !step.has_model() || step.check.is_some() || step.tools.iter().any(|tool| shows_project(tool))
}

impl Worker {
    /// `description` is filled in, and `skill` is the one that the step's plan is a run of.
    pub(super) async fn expose_step(
        &mut self,
        start: &StepExposure,
        description: &Text,
        skill: Option<String>,
    ) {
        if !start.may_reach_web {
            return;
        }
        let mut exposure = start.exposure.clone();
        if start.has_clean_values {
            exposure.add_source(description.clone());
        }
        let (context, agent) = (self.context.clone(), self.lineage.agent.clone());
        if let Some(name) = skill
            && let Ok(skill) = blocking(move || context.skill(&agent, &name)).await
        {
            exposure.add_source(skill.body.clone());
            for step in &skill.steps {
                exposure.add_source(step.description.clone());
            }
        }
        self.fold.exposure.merge(&exposure);
    }

    /// Work that this job starts is as exposed as the job is, since the job's words go with it.
    pub(super) fn with_exposure(&self, background: Background) -> Background {
        let mut exposure = self.fold.exposure.clone();
        if background.exposure.is_some() {
            exposure.add_record(background.exposure.clone());
        }
        Background { exposure: Some(exposure.record()), ..background }
    }
}

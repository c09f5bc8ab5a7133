//! What a step or item has seen and been given before its own tape begins.

use std::collections::BTreeSet;

use reyn_core::plan::{Plan, UnitPlace};
use reyn_core::tape::Exposure;
use reyn_protocol::{StepSpec, Tool, ToolEffect, Work, plain};

/// What a step or item starts from.
#[derive(Debug, Clone, Default)]
pub struct StepExposure {
    pub exposure: Exposure,
    /// Whether its item and its `{{ }}` are free of words from a model that had seen the project.
    pub has_clean_values: bool,
    pub may_reach_web: bool,
}

impl StepExposure {
    pub fn new(plan: &Plan, place: UnitPlace) -> Self {
        let step = plan.step_spec(place.step);
        let may_reach_web = match &step.work {
            Work::Model(work) => work.tools.iter().any(|tool| {
                Tool::has_effect(tool, ToolEffect::ReachesWeb)
                    || Tool::has_effect(tool, ToolEffect::StartsWork)
            }),
            Work::Command(_) => false,
            Work::Skill(_) | Work::Peer(_) => true,
        };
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
            has_clean_values &=
                !has_seen || earlier.iter().all(|step| matches!(step.work, Work::Command(_)));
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
    match &step.work {
        Work::Model(work) => {
            step.check.is_some() || work.tools.iter().any(|tool| Tool::shows_project(tool))
        }
        Work::Command(_) | Work::Skill(_) | Work::Peer(_) => true,
    }
}

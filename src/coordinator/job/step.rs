//! What the worker of a step or item is given.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Lineage, StepExposure};
use reyn_core::plan::{EarlierList, Items, Plan, StepInputs, UnitPlace};
use reyn_core::tape::Tape;
use reyn_protocol::{Background, OpenedPrompt, StepSpec, Subject, Text};

/// How many undone units a model is told of by name.
const UNDONE_NAMED: usize = 50;

/// All that a worker needs to know about its step.
#[derive(Debug, Clone)]
pub struct StepTask {
    pub lineage: Lineage,
    pub subject: Subject,
    pub tape: Tape,
    pub background: Background,
    /// As on its tape, with its opening.
    pub opened: Option<OpenedPrompt>,
    /// Where its plan was started, from the project's root.
    pub folder: PathBuf,
    /// Of the models that have answered its plan.
    pub origins: BTreeSet<String>,
    pub goal: Text,
    /// The skill that the plan is a run of.
    pub skill: Option<String>,
    pub inputs: StepInputs,
    /// The fingerprint of the approval that its commands have had.
    pub approved: Option<String>,
    pub by_model: bool,
    pub exposure: StepExposure,
    /// Of a step that makes its list again.
    pub earlier_list: Option<EarlierList>,
    /// The names of the plan's units whose changes the operator has taken back.
    pub undone: String,
    /// The first attempt whose changes its model may take to be in the files.
    pub first_known_attempt: u32,
}

impl StepTask {
    pub fn new(plan: &Plan, place: impl Into<UnitPlace>) -> Self {
        let (header, place) = (&plan.header, place.into());
        let attempt = &plan.unit(place).current;
        let tape = &attempt.tape;
        let earlier_list = if place.item.is_none() { plan.items(place.step) } else { None };
        let whole = |opened: &OpenedPrompt| OpenedPrompt {
            opening: plan.progress().openings.get(&opened.key).cloned(),
            ..opened.clone()
        };
        Self {
            lineage: Lineage {
                agent: header.agent.clone(),
                chain_id: header.chain_id.clone(),
                root: header.root.clone(),
                hops: header.hops,
                nesting: header.nesting,
                conversation_id: header.conversation_id.clone(),
                unattended: header.unattended,
            },
            subject: plan.subject(place),
            tape: tape.clone(),
            background: plan.background().clone(),
            opened: tape.opened().map(whole),
            folder: header.folder.as_str().into(),
            origins: plan.progress().origins.clone(),
            goal: plan.goal().clone(),
            skill: header.skill.clone(),
            inputs: StepInputs::new(plan, place),
            approved: plan.steps()[place.step].approved.clone(),
            by_model: plan.is_by_model(),
            exposure: StepExposure::new(plan, place),
            earlier_list: earlier_list.map(Items::as_earlier_list),
            undone: plan.names_of_undone(UNDONE_NAMED),
            // What was undone while this attempt stood concerns it, whichever had made the changes.
            first_known_attempt: match attempt.undos {
                0 => attempt.continues.unwrap_or(attempt.number),
                _ => 0,
            },
        }
    }

    pub fn step(&self) -> &StepSpec {
        self.inputs.step()
    }
}

//! What a key or a command acts on.

use reyn_core::plan::{Plan, UnitPlace};
use reyn_core::state::State;
use reyn_protocol::{Item, PlanId, StepId};

/// A plan, one of its steps, or an item of that: by name, as a revision or a new list moves them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub plan: PlanId,
    pub step: Option<StepId>,
    pub item: Option<Item>,
}

impl Target {
    pub fn of(plan: &Plan, place: Option<UnitPlace>) -> Self {
        let step = place.map(|place| plan.steps()[place.step].id.clone());
        Self {
            plan: plan.header.id.clone(),
            step,
            item: place.and_then(|place| plan.item(place).cloned()),
        }
    }

    /// `None` for a plan's own row.
    pub fn place(&self, plan: &Plan) -> Option<UnitPlace> {
        plan.place(self.step.as_ref()?, self.item.as_ref())
    }

    pub fn exists(&self, state: &State) -> bool {
        state
            .plans
            .get(&self.plan)
            .is_some_and(|plan| self.step.is_none() || self.place(plan).is_some())
    }

    /// As a command takes them.
    pub fn items(&self) -> Vec<String> {
        self.item.iter().map(|item| item.json().to_owned()).collect()
    }
}

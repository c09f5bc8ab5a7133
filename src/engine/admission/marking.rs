//! Tells each plan which of its steps and items an undo or a redo was about.

use std::collections::{BTreeMap, BTreeSet};

use reyn_core::plan::{Plan, StepState, UnitPlace};
use reyn_protocol::{Job, PlanId, StepId, UndoneUnits};
use reyn_workspace::{Reversal, WorkSelection};

/// By plan and step. `selection` is what was asked to be undone, and is absent for a redo.
pub fn units_of(
    reversal: &Reversal,
    selection: Option<&WorkSelection>,
) -> BTreeMap<PlanId, Vec<(StepId, UndoneUnits)>> {
    let mut items_by_step = BTreeMap::<_, BTreeSet<_>>::new();
    for job in reversal.authors.iter().flat_map(|author| &author.jobs) {
        if let Job::Step { plan_id, step_id, item, .. } = job {
            items_by_step.entry((plan_id, step_id)).or_default().insert(item);
        }
    }
    let mut plans = BTreeMap::<_, Vec<_>>::new();
    for ((plan, step), items) in items_by_step {
        let as_a_whole =
            Job::Step { plan_id: plan.clone(), step_id: step.clone(), item: None, attempt: 0 };
        let whole = items.contains(&None)
            || match selection {
                Some(WorkSelection::Turn(_)) | None => true,
                Some(selection) => selection.includes(&as_a_whole),
            };
        let items = items.into_iter().flatten().cloned().collect();
        plans.entry(plan.clone()).or_default().push((step.clone(), UndoneUnits { whole, items }));
    }
    plans
}

/// The completed units of `plan` whose mark is not yet `is_undone`, though `jobs` says so of them.
pub fn missing(
    plan: &Plan,
    jobs: &BTreeMap<Job, bool>,
    is_undone: bool,
) -> Vec<(StepId, UndoneUnits)> {
    let lacks = |place: UnitPlace| {
        let unit = plan.unit(place);
        unit.state == StepState::Completed
            && unit.is_undone() != is_undone
            && jobs.get(&plan.job(place)) == Some(&is_undone)
    };
    let mut steps = Vec::new();
    for (step, own) in plan.steps().iter().enumerate() {
        let mut items = Vec::new();
        for (at, listed) in own.items.iter().flat_map(|items| &items.list).enumerate() {
            if lacks(UnitPlace { step, item: Some(at) }) {
                items.push(listed.item.clone());
            }
        }
        // As in a redo that is not cut short, a step loses its mark with its items.
        let whole = lacks(step.into()) || (!is_undone && !items.is_empty());
        if whole || !items.is_empty() {
            steps.push((own.id.clone(), UndoneUnits { whole, items }));
        }
    }
    steps
}

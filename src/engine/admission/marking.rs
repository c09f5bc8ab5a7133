//! Tells each plan which of its steps and items an undo or a redo was about.

use std::collections::{BTreeMap, BTreeSet};

use crate::protocol::{Job, PlanId, StepId, UndoneUnits};
use crate::workspace::{Reversal, Selection};

/// By plan and step. `selection` is what was asked to be undone, and is absent for a redo.
pub fn units_of(
    reversal: &Reversal,
    selection: Option<&Selection>,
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
                Some(Selection::Turn(_)) | None => true,
                Some(selection) => selection.includes(&as_a_whole),
            };
        let items = items.into_iter().flatten().cloned().collect();
        plans.entry(plan.clone()).or_default().push((step.clone(), UndoneUnits { whole, items }));
    }
    plans
}

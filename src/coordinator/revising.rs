//! Changing a plan in place.

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator};
use reyn_core::plan::{Comparison, PlanOutcome, StepState};
use reyn_protocol::{ChainId, EventKind, PlanId, Refusal, Revision, Subject};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// To give the same revision twice changes nothing, so a turn can do that after a crash.
    pub(super) fn revise(
        &mut self,
        id: &PlanId,
        revision: Revision,
        review: bool,
        by: Option<ChainId>,
    ) -> Result<OrderOutcome, Refusal> {
        let plan = &self.state.plans[id];
        let (whole, root) = (Subject::plan(&plan.header), plan.header.root.clone());
        let comparison = plan.compare(&revision.spec, &revision.params)?;
        let had_stopped = plan.progress().outcome.is_some() || plan.progress().interrupted;
        let is_same = revision.spec == *plan.spec() && revision.params == *plan.given_params();
        let note =
            if is_same { format!("plan {id} is like that already") } else { comparison.describe() };
        if let Some(by) = &by {
            self.follow_too(by, &root);
        }
        if !is_same {
            let Comparison { added, changed, removed, held, .. } = comparison;
            let (revision, steps) = (Box::new(revision), [added, changed].concat());
            self.record(
                whole.clone(),
                EventKind::PlanRevised { revision, steps, held, removed, review, by },
            );
        }
        let (plan, progress) = (&self.state.plans[id], self.state.plans[id].progress());
        if progress.outcome == Some(PlanOutcome::Completed) {
            return Ok(OrderOutcome::saying(note));
        }
        // More attempts or time are no change, and are given so that failures are tried again.
        let has_failures = progress.outcome.is_some() || plan.count_units(StepState::Failed) > 0;
        let revive = has_failures && !progress.paused;
        if revive || progress.interrupted {
            self.record(whole, EventKind::PlanResumed { revive, parent: None });
        }
        if had_stopped {
            self.record_replays(id);
        }
        Ok(OrderOutcome { note, ..OrderOutcome::waking(root) })
    }
}

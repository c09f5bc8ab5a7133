//! A plan's status, which also depends on the skills and peers that it waits for.

use std::fmt::Write;

use serde::Serialize;

use super::{State, TurnState};
use crate::plan::{Plan, PlanOutcome, StepState};
use reyn_protocol::text::one_line;
use reyn_protocol::{Job, Question};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanStatus {
    Running,
    /// For the operator.
    Waiting,
    Paused,
    /// No process runs it.
    Interrupted,
    Failed,
    Completed,
}

impl PlanStatus {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl State {
    pub fn status(&self, plan: &Plan) -> PlanStatus {
        let progress = plan.progress();
        match progress.outcome {
            Some(PlanOutcome::Completed) => PlanStatus::Completed,
            Some(PlanOutcome::Failed) => PlanStatus::Failed,
            None if progress.paused || self.holder(&plan.header.id).is_some() => PlanStatus::Paused,
            None if progress.in_review || self.waits_for_operator(plan) => PlanStatus::Waiting,
            None if progress.interrupted => PlanStatus::Interrupted,
            None => PlanStatus::Running,
        }
    }

    /// How a plan stands, for a model.
    pub fn plan_line(&self, plan: &Plan) -> String {
        let (id, goal) = (&plan.header.id, one_line(plan.goal(), 120));
        let (status, all) = (self.status(plan).name(), plan.steps().len());
        let mut line = format!(
            "- plan {id}, \"{goal}\": {status}, {} of {all} steps done",
            all - plan.unsettled()
        );
        for (step, items) in
            plan.spread().filter_map(|at| Some((&plan.steps()[at].id, plan.items(at)?)))
        {
            let _ =
                write!(line, ", {} of {} items of {step} ended", items.ended(), items.list.len());
        }
        if plan.undone().next().is_some() {
            let _ = write!(line, ", undone: {}", plan.names_of_undone(5));
        }
        match (plan.count_units(StepState::Failed), plan.reason()) {
            (_, Some(reason)) => _ = write!(line, "; {}", one_line(&reason, 200)),
            (0, None) => {}
            (failed, None) => _ = write!(line, ", {failed} failed"),
        }
        line
    }

    fn waits_for_operator(&self, plan: &Plan) -> bool {
        if plan.count_units(StepState::Running) > 0 || plan.could_start() {
            return false;
        }
        if plan.count_units(StepState::Delegated) == 0 {
            let holds_items = |own: &Question| {
                own.ask.holds_items() && own.origin.own_plan() == Some(&plan.header.id)
            };
            return plan.count_units(StepState::Waiting) > 0
                || self.questions.iter().any(holds_items);
        }
        let mut delegated =
            plan.in_flight().filter(|&at| plan.unit(at).state == StepState::Delegated);
        delegated.all(|at| self.children_wait_for_operator(&plan.job(at)))
    }

    /// Whether all the work that `job` waits for is itself held up by the operator.
    pub fn children_wait_for_operator(&self, job: &Job) -> bool {
        let plans = self.unfinished.values().filter(|header| {
            header.awaited && header.parent.as_ref().is_some_and(|parent| parent.job == *job)
        });
        let mut turns = self
            .turns
            .values()
            .filter(|turn| turn.from.as_ref().is_some_and(|(_, waiter)| waiter.job == *job));
        let mut statuses = plans.map(|header| self.plans.get(&header.id).map(|p| self.status(p)));
        statuses.all(|status| matches!(status, Some(PlanStatus::Waiting | PlanStatus::Paused)))
            && turns.all(|turn| match turn.phase {
                TurnState::Waiting => true,
                TurnState::Delegated => self.children_wait_for_operator(&turn.job()),
                TurnState::Queued => self.is_held(&turn.job()),
                TurnState::Running => false,
            })
    }
}

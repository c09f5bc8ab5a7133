//! Who waits for a job. A skill or peer works for the step that asked: it pauses with that step's
//! plan, and its time and spending count there.

use std::iter;

use super::{State, Turn, TurnState};
use crate::plan::Plan;
use reyn_protocol::{ConversationId, Event, Job, PlanId};

impl State {
    fn waiter_of_plan(&self, id: &PlanId) -> Option<&Job> {
        let header = self.unfinished.get(id).filter(|header| header.awaited)?;
        Some(&header.parent.as_ref()?.job)
    }

    fn waiter_of(&self, job: &Job) -> Option<&Job> {
        match job {
            Job::Turn { turn } => Some(&self.turns.get(turn)?.from.as_ref()?.1.job),
            Job::Step { plan_id, .. } => self.waiter_of_plan(plan_id),
        }
    }

    /// `first`, the job that waits for it, and so on. Stored state may be damaged into a ring.
    fn upward<'a>(&'a self, first: Option<&'a Job>) -> impl Iterator<Item = &'a Job> {
        let most = self.unfinished.len() + self.turns.len() + 1;
        iter::successors(first, |job| self.waiter_of(job)).take(most)
    }

    fn plans_of<'a>(&'a self, first: Option<&'a Job>) -> impl Iterator<Item = &'a Plan> {
        self.upward(first).filter_map(|job| self.plans.get(job.plan_id()?))
    }

    /// The jobs that wait for a peer's turn, where that turn is `job` or waits for it.
    pub fn askers<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        let turns = self.upward(Some(job)).filter(|job| matches!(job, Job::Turn { .. }));
        turns.filter_map(|turn| self.waiter_of(turn))
    }

    /// The nearest step that waits for `job`.
    pub fn step_served<'a>(&'a self, job: &Job) -> Option<&'a Job> {
        self.upward(self.waiter_of(job)).find(|job| job.plan_id().is_some())
    }

    /// The outermost plan that `job` works for, which may be its own.
    pub fn payer(&self, job: &Job) -> Option<&Plan> {
        self.plans_of(self.waiter_of(job)).last().or_else(|| self.plans.get(job.plan_id()?))
    }

    /// Whether a plan that waits for `job` is paused.
    pub fn is_held(&self, job: &Job) -> bool {
        self.plans_of(self.waiter_of(job)).any(|plan| plan.progress().paused)
    }

    /// The paused plan that waits for this one.
    pub fn holder(&self, id: &PlanId) -> Option<&Plan> {
        self.plans_of(self.waiter_of_plan(id)).find(|plan| plan.progress().paused)
    }

    /// The turn that the stop key ends. One that a plan waits for is part of that plan.
    pub fn turn_to_stop(&self, conversation: &ConversationId) -> Option<&Turn> {
        let turns = self.turns.values();
        turns
            .filter(|turn| turn.conversation_id.as_ref() == Some(conversation))
            .filter(|turn| self.payer(&turn.job()).is_none())
            .min_by_key(|turn| (turn.phase != TurnState::Running, turn.id))
    }

    pub(super) fn tell_waiters(&mut self, event: &Event) {
        let first = match (event.subject.turn, &event.subject.plan_id) {
            (Some(turn), _) => self.waiter_of(&Job::Turn { turn }),
            (None, plan) => plan.as_ref().and_then(|id| self.waiter_of_plan(id)),
        };
        for job in self.upward(first).cloned().collect::<Vec<_>>() {
            if let Some(plan) = job.plan_id().and_then(|id| self.plan_behind(id)) {
                plan.follow_delegate(&job, event);
            }
        }
    }
}

//! The work that one command started or woke, as the shell that gave it follows it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::state::{PlanStatus, State, TurnState};
use reyn_protocol::{ChainId, Event, EventKind, PlanHeader, PlanId, Question, Seq};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FollowedWork {
    pub roots: BTreeSet<ChainId>,
    /// The turns and plans that answer to the operator, and not to another job.
    pub turns: BTreeSet<Seq>,
    pub plans: BTreeSet<PlanId>,
    /// The chains that its events name.
    chains: BTreeSet<ChainId>,
}

impl FollowedWork {
    pub fn of(state: &State, roots: BTreeSet<ChainId>) -> Self {
        let plans = || state.unfinished.values().filter(|header| roots.contains(&header.root));
        let turns = state.turns.values().filter(|turn| roots.contains(&turn.root));
        Self {
            turns: turns.filter(|turn| turn.from.is_none()).map(|turn| turn.id).collect(),
            plans: plans().filter(|plan| !plan.awaited).map(|plan| plan.id.clone()).collect(),
            chains: plans().map(|plan| &plan.chain_id).chain(&roots).cloned().collect(),
            roots,
        }
    }

    /// One plan, without the others that its message started.
    pub fn of_plan(header: &PlanHeader) -> Self {
        Self {
            roots: [header.root.clone()].into(),
            turns: BTreeSet::new(),
            plans: [header.id.clone()].into(),
            chains: [header.chain_id.clone()].into(),
        }
    }

    /// Gives whether `event` is part of it, and takes in the plans that join it.
    pub fn observe(&mut self, event: &Event) -> bool {
        let is_own =
            |chain: &Option<ChainId>| chain.as_ref().is_some_and(|id| self.chains.contains(id));
        match (&event.kind, &event.subject.plan_id) {
            (EventKind::PlanStarted { header, .. }, _) if is_own(&header.parent_chain_id) => {
                self.chains.insert(header.chain_id.clone());
                self.plans.extend((!header.awaited).then(|| header.id.clone()));
                true
            }
            (EventKind::PlanRevised { by, .. }, Some(id)) if is_own(by) => {
                self.chains.extend(event.subject.chain_id.clone());
                self.plans.insert(id.clone());
                true
            }
            (EventKind::PlanResumed { parent: Some(_), .. }, Some(id)) => {
                self.plans.remove(id);
                is_own(&event.subject.chain_id)
            }
            _ => is_own(&event.subject.chain_id),
        }
    }

    /// Whether the event's own turn or plan answers to the operator.
    pub fn is_top(&self, event: &Event) -> bool {
        let subject = &event.subject;
        subject.turn.is_some_and(|turn| self.turns.contains(&turn))
            || subject.own_plan().is_some_and(|plan| self.plans.contains(plan))
    }
}

/// What is left of work that nothing is running.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitingWork {
    pub questions: Vec<Question>,
    pub paused: Vec<PlanId>,
    /// Some of it could go on, and no process has been asked to.
    pub is_interrupted: bool,
}

impl WaitingWork {
    pub fn of(state: &State, roots: &BTreeSet<ChainId>) -> Self {
        let asked = state.questions.iter().filter(|question| roots.contains(&question.root));
        let questions: Vec<Question> = asked.cloned().collect();
        let is_asked = |id| questions.iter().any(|question| question.origin.own_plan() == Some(id));
        let plans = || state.plans.values().filter(|plan| roots.contains(&plan.header.root));
        let paused = plans().filter(|plan| {
            plan.progress().paused
                && plan.progress().outcome.is_none()
                && !is_asked(&plan.header.id)
        });
        let mut turns = state.turns.values().filter(|turn| roots.contains(&turn.root));
        Self {
            paused: paused.map(|plan| plan.header.id.clone()).collect(),
            is_interrupted: plans().any(|plan| state.status(plan) == PlanStatus::Interrupted)
                || turns.any(|turn| turn.phase == TurnState::Queued && !state.is_held(&turn.job())),
            questions,
        }
    }
}

//! Follows one headless command until the work that it set off has ended or waits.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::protocol::{ChainId, Event, Kind, Live, PlanId, Question, Refusal};
use crate::state::State;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Event {
        event: Arc<Event>,
        /// It is an answer for the operator, and not one between agents.
        is_answer: bool,
    },
    /// Retries and set-up only: a headless command does not show text as it streams.
    Live(Live),
    /// After a refusal, nothing follows.
    Receipt(Result<String, Refusal>),
    Settled(Outcome),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed,
    Waiting {
        questions: Vec<Question>,
        paused: Vec<PlanId>,
    },
    /// The engine has stopped with the work unfinished.
    Halted(String),
}

pub struct Watcher {
    pub progress: mpsc::UnboundedSender<Progress>,
    /// The chains that the command started or woke.
    pub roots: HashSet<ChainId>,
    failed: bool,
}

impl Watcher {
    pub fn new(progress: mpsc::UnboundedSender<Progress>, roots: HashSet<ChainId>) -> Self {
        Self { progress, roots, failed: false }
    }

    /// `is_top` where the event's turn or plan answers to the operator.
    pub fn observe(&mut self, event: &Event, is_top: bool) {
        let is_failure = matches!(
            event.kind,
            Kind::TurnFailed { .. }
                | Kind::TurnStopped { .. }
                | Kind::PlanFailed { .. }
                | Kind::PlanAborted { .. }
        );
        self.failed |= is_top && is_failure;
    }

    pub fn outcome(&self, state: &State) -> Outcome {
        let asked = state.questions.iter().filter(|question| self.roots.contains(&question.root));
        let questions: Vec<Question> = asked.cloned().collect();
        let is_asked =
            |id| questions.iter().any(|question| question.origin.plan_id.as_ref() == Some(id));
        let paused: Vec<PlanId> = state
            .plans
            .iter()
            .filter(|(_, plan)| self.roots.contains(&plan.header.root))
            .filter(|(id, plan)| {
                plan.progress().paused && plan.progress().outcome.is_none() && !is_asked(id)
            })
            .map(|(id, _)| id.clone())
            .collect();
        if !questions.is_empty() || !paused.is_empty() {
            Outcome::Waiting { questions, paused }
        } else if self.failed {
            Outcome::Failed
        } else {
            Outcome::Done
        }
    }
}

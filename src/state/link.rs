//! A front end's connection to the engine.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::State;
use crate::plan::Plan;
use crate::protocol::{Command, Event, Job, Live, PlanId, Refusal, Seq, StepId};

/// The state at the moment of connecting, and all that happens after it.
pub struct Link {
    pub state: State,
    pub requests: mpsc::UnboundedSender<Request>,
    pub updates: mpsc::UnboundedReceiver<Update>,
}

/// A command, and where its receipt goes once what it changed is on disk. The receipt is a line
/// for the operator, empty when the events say it all.
pub struct Request {
    pub command: Command,
    pub receipt: oneshot::Sender<Result<String, Refusal>>,
}

#[derive(Debug, Clone)]
pub enum Update {
    /// On disk already. Give it to [`State::apply`].
    Event(Arc<Event>),
    /// A plan that later events are about. Give it to [`State::insert_plan`].
    Plan(Box<Plan>),
    /// What a running job has streamed since its last event.
    Live(Job, Live),
    /// A write failed, so all work has stopped and every command is refused.
    Halted(String),
}

/// A page of the event log, over all agents.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventQuery {
    /// Take the first matches after this event. Without it, take the last ones.
    pub after: Option<Seq>,
    pub before: Option<Seq>,
    pub limit: usize,
    pub plan: Option<PlanId>,
    pub step: Option<StepId>,
    /// Words that must all be in the event's kind, subject or detail, in any letter case.
    pub words: String,
}

impl EventQuery {
    /// Whether the filters, not the range, accept `event`.
    pub fn matches(&self, event: &Event) -> bool {
        let subject = &event.subject;
        let has_words = || {
            let (kind, label) = (event.kind.name(), subject.label());
            let line =
                format!("{kind} {} {label} {}", subject.agent, event.detail()).to_lowercase();
            self.words.to_lowercase().split_whitespace().all(|word| line.contains(word))
        };
        (self.plan.is_none() || [&subject.plan_id, &subject.parent_plan_id].contains(&&self.plan))
            && (self.step.is_none() || self.step == subject.step_id)
            && (self.words.is_empty() || has_words())
    }
}

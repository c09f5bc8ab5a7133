//! A question put to the event log.

use reyn_protocol::{Event, PlanId, Seq, StepId};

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

//! What each event does to the state.
//!
//! After a crash a plan's snapshot may be ahead of the checkpoint. So nothing outside a plan is
//! derived from a plan's progress, and a plan skips the events that it includes already.

use super::{State, Turn, TurnState};
use crate::plan::Plan;
use crate::tape::{Child, Tape, TapeEntry};
use reyn_protocol::{
    Answer, Ask, ChainId, Choice, Event, EventKind, Job, Limit, PlanHeader, PlanId, Question,
    QuestionId, StepId, Subject, Text, ToolResult, Waiter,
};

pub(super) const RECENT_PLANS: usize = 20;

impl State {
    /// A plan must be in `plans` before the first event about it is applied.
    pub fn apply(&mut self, event: &Event) {
        self.seq = event.seq;
        self.tell_waiters(event);
        if let Some(id) = event.subject.own_plan() {
            if let Some(plan) = self.plan_behind(id) {
                plan.apply(event);
            }
            self.apply_to_plan_index(id, event);
        }
        if let Some(id) = event.subject.turn {
            self.move_view(id, event);
            self.apply_to_turn(id, event);
        }
        if let Some(id) = &event.subject.conversation_id {
            self.apply_to_conversation(id, event);
        }
        self.apply_to_project(event);
        if let (EventKind::PlanResumed { .. } | EventKind::QuestionAnswered { .. }, Some(id)) =
            (&event.kind, event.subject.own_plan())
        {
            self.keep_paused_at_limit(id);
        }
    }

    /// A plan asks once about a limit, so its steps would start and stop at that for ever.
    fn keep_paused_at_limit(&mut self, id: &PlanId) {
        if self.waits_at_limit(id)
            && let Some(plan) = self.plan_behind(id)
        {
            plan.pause();
        }
    }

    pub(super) fn plan_behind(&mut self, id: &PlanId) -> Option<&mut Plan> {
        let plan = self.plans.get_mut(id).filter(|plan| plan.progress().seq < self.seq)?;
        self.changed.insert(id.clone());
        plan.expect(self.seq);
        Some(plan)
    }

    fn apply_to_project(&mut self, event: &Event) {
        let subject = &event.subject;
        match &event.kind {
            EventKind::UserMessageReceived { text, mode } => {
                if let Some(root) = &subject.chain_id {
                    let turn = Turn { mode: mode.clone(), ..new_turn(event, text, root) };
                    self.turns.insert(turn.id, turn);
                }
            }
            EventKind::AgentMessageSent {
                to,
                text,
                reply_to,
                root,
                hops,
                to_conversation_id,
                background,
            } => {
                let from = Some((subject.agent.clone(), reply_to.clone()));
                let turn = Turn {
                    agent: to.clone(),
                    conversation_id: to_conversation_id.clone(),
                    from,
                    background: background.clone(),
                    hops: *hops,
                    ..new_turn(event, text, root)
                };
                self.turns.insert(turn.id, turn);
            }
            EventKind::LlmCalled { purpose, reply } => self.spend.add(event.ts, *purpose, reply),
            EventKind::PlanStepCompleted { memo_replay: true, usage, .. } => {
                self.spend.saved += *usage;
            }
            EventKind::QuestionAsked { question_id, root, ask } => self.questions.push(Question {
                id: question_id.clone(),
                origin: subject.clone(),
                root: root.clone(),
                ask: ask.clone(),
            }),
            EventKind::QuestionAnswered { question_id, answer } => self.answer(question_id, answer),
            _ => {}
        }
    }

    fn apply_to_turn(&mut self, id: u64, event: &Event) {
        if let EventKind::TurnFailed { error } = &event.kind {
            self.remember_failure(event, error);
        }
        let Some(turn) = self.turns.get_mut(&id) else { return };
        turn.tape.record(&event.kind);
        let result = match &event.kind {
            EventKind::AgentMessage { text, interim: false, .. } => ToolResult::ok(text.clone()),
            EventKind::TurnCompleted => ToolResult::default(),
            EventKind::TurnFailed { error } | EventKind::TurnStopped { reason: error } => {
                ToolResult::error(error.clone())
            }
            kind => return advance_turn(turn, kind),
        };
        self.questions.retain(|question| question.origin.turn != Some(id));
        if let Some(Turn { from: Some((_, waiter)), .. }) = self.turns.remove(&id) {
            self.amend(&waiter.job, |tape| tape.fill(waiter.slot, &result));
        }
    }

    fn apply_to_plan_index(&mut self, id: &PlanId, event: &Event) {
        match &event.kind {
            EventKind::PlanStarted { header, .. } => self.add_plan(header),
            EventKind::PlanStepsCleared { steps, narrowed, .. } => {
                self.drop_questions(id, |Question { origin, ask, .. }| {
                    let is_spared = origin.step_id == event.subject.step_id
                        && !narrowed.items.is_empty()
                        && origin.item.as_ref().is_some_and(|item| !narrowed.items.contains(item));
                    is_review(ask) || (is_among(origin, steps) && !is_spared)
                });
                self.reopen_plan(id);
            }
            EventKind::PlanRevised { steps, held, removed, .. } => {
                self.drop_questions(id, |Question { origin, ask, .. }| {
                    is_review(ask) || [steps, held, removed].iter().any(|ids| is_among(origin, ids))
                });
                if !(steps.is_empty() && removed.is_empty()) {
                    self.reopen_plan(id);
                }
            }
            EventKind::PlanTold { steps, .. } => {
                self.drop_questions(id, |own| {
                    own.ask.holds_items() && is_among(&own.origin, steps)
                });
                self.reopen_plan(id);
            }
            EventKind::PlanResumed { parent: None, revive } => {
                // Failed items run again, so a report on them is made anew.
                self.drop_questions(id, |own| *revive && own.ask.holds_items());
                self.reopen_plan(id);
            }
            EventKind::PlanResumed { parent: Some(parent), .. } => {
                self.await_again(id, parent, event);
            }
            EventKind::PlanStepDiscarded => {
                let Subject { step_id, item, .. } = &event.subject;
                self.drop_questions(id, |Question { origin, ask, .. }| {
                    origin.step_id == *step_id
                        && (item.is_none() || origin.item == *item || ask.holds_items())
                });
            }
            EventKind::AgentMessage { .. } => self.completions += 1,
            EventKind::PlanResultReturned { text } => {
                self.hand_back(id, &ToolResult::ok(text.clone()));
            }
            EventKind::PlanFailed { error } => {
                self.hand_back(id, &ToolResult::error(format!("plan {id} failed: {error}")));
            }
            EventKind::PlanCompleted { .. } => {
                self.drop_questions(id, |_| true);
                self.unfinished.remove(id);
                self.recent.push_back(id.clone());
                if self.recent.len() > RECENT_PLANS {
                    self.recent.pop_front();
                }
            }
            EventKind::PlanAborted { reason } => {
                let notice = format!("plan {id} was discarded: {reason}");
                self.hand_back(id, &ToolResult::error(notice));
                self.forget_plan(id);
            }
            EventKind::PlanPruned => self.forget_plan(id),
            // It comes after the discarding, and a replay has read the plan again for it.
            EventKind::QuestionAnswered { answer, .. }
                if answer.choice == Choice::Discard && !self.unfinished.contains_key(id) =>
            {
                self.forget_plan(id);
            }
            _ => {}
        }
    }

    fn add_plan(&mut self, header: &PlanHeader) {
        self.unfinished.insert(header.id.clone(), header.clone());
        if let Some(parent) = &header.parent {
            let result = (!header.awaited).then(ToolResult::default);
            let child = TapeEntry::Child { child: Child::Plan(header.id.clone()), result };
            self.amend(&parent.job, |tape| tape.push(child));
        }
    }

    fn await_again(&mut self, id: &PlanId, parent: &Waiter, event: &Event) {
        // In a replay, a later event may have deleted the folder of a plan that was reopened after the
        // checkpoint. A stand-in for its header takes its result to the step.
        let step = self.subject(&parent.job);
        if let Some(root) = step.and_then(|step| self.root(&step).cloned()) {
            let stand_in =
                || PlanHeader::new(id.clone(), event.subject.agent.clone(), root, event.ts);
            self.unfinished.entry(id.clone()).or_insert_with(stand_in);
        }
        if let Some(header) = self.unfinished.get_mut(id) {
            (header.parent, header.awaited) = (Some(parent.clone()), true);
        }
        let child = TapeEntry::Child { child: Child::Plan(id.clone()), result: None };
        self.amend(&parent.job, |tape| tape.push(child));
    }

    fn reopen_plan(&mut self, id: &PlanId) {
        self.recent.retain(|recent| recent != id);
        if let Some(plan) = self.plans.get(id) {
            let header = || PlanHeader { awaited: false, ..plan.header.clone() };
            self.unfinished.entry(id.clone()).or_insert_with(header);
        }
    }

    fn forget_plan(&mut self, id: &PlanId) {
        self.drop_questions(id, |_| true);
        self.unfinished.remove(id);
        self.plans.remove(id);
        self.recent.retain(|recent| recent != id);
        self.changed.remove(id);
    }

    fn drop_questions(&mut self, plan: &PlanId, is_void: impl Fn(&Question) -> bool) {
        self.questions.retain(|own| own.origin.own_plan() != Some(plan) || !is_void(own));
    }

    /// Gives a plan's result to the job that waits for it. Later runs answer in the chat.
    fn hand_back(&mut self, id: &PlanId, result: &ToolResult) {
        let Some(header) = self.unfinished.get_mut(id) else { return };
        if std::mem::take(&mut header.awaited)
            && let Some(waiter) = header.parent.clone()
        {
            self.amend(&waiter.job, |tape| tape.fill(waiter.slot, result));
        }
    }

    fn answer(&mut self, id: &QuestionId, answer: &Answer) {
        let Some(at) = self.questions.iter().position(|question| question.id == *id) else {
            return;
        };
        let Question { origin, ask, .. } = self.questions.remove(at);
        if !matches!(answer.choice, Choice::Deny | Choice::Discard) {
            if let Ask::Limit { limit: Limit::DaySpend, .. } = ask {
                self.spend.renew_day();
            }
            if let Some(plan) = origin.own_plan().and_then(|id| self.plan_behind(id)) {
                plan.allow(&origin, &ask);
            }
        }
        // Leave to pass a limit is kept apart from answers, so it can never approve a tool.
        let entry = match ask {
            Ask::Limit { .. } => TapeEntry::Revived,
            _ => TapeEntry::Answer(answer.clone()),
        };
        if let Some(job) = origin.job() {
            self.amend(&job, |tape| tape.push(entry));
        }
    }

    fn amend(&mut self, job: &Job, change: impl FnOnce(&mut Tape)) {
        match job {
            Job::Step { plan_id, .. } => {
                if let Some(plan) = self.plan_behind(plan_id) {
                    plan.amend(job, change);
                }
            }
            Job::Turn { turn } => {
                let Some(turn) = self.turns.get_mut(turn) else { return };
                change(&mut turn.tape);
                if matches!(turn.phase, TurnState::Waiting | TurnState::Delegated) {
                    turn.release_worker();
                }
            }
        }
    }
}

/// A review shows the plan as it was, so after a change it is asked anew.
fn is_review(ask: &Ask) -> bool {
    matches!(ask, Ask::Review { .. })
}

fn is_among(origin: &Subject, steps: &[StepId]) -> bool {
    origin.step_id.as_ref().is_some_and(|step| steps.contains(step))
}

fn new_turn(event: &Event, text: &Text, root: &ChainId) -> Turn {
    Turn {
        chain_id: event.subject.chain_id.as_ref().unwrap_or(root).clone(),
        conversation_id: event.subject.conversation_id.clone(),
        ..Turn::new(event.seq, event.subject.agent.clone(), root.clone(), text.clone())
    }
}

fn advance_turn(turn: &mut Turn, kind: &EventKind) {
    match kind {
        EventKind::TurnStarted => turn.phase = TurnState::Running,
        EventKind::TurnSuspended | EventKind::ChainTimeout { .. } => turn.release_worker(),
        EventKind::QuestionAsked { .. } => turn.phase = TurnState::Waiting,
        EventKind::RoutingDecided(decision) => turn.decision = Some((**decision).clone()),
        _ => {}
    }
}

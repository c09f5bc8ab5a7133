//! What has become durable, and what may follow from that.
//!
//! It outlives every crash and keeps its own books on calls, answers and waiters, so that it does not
//! take the word of the tapes that it checks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::phases::CHECK;
use super::report::Totals;
use reyn_core::plan::{Plan, PlanOutcome};
use reyn_core::state::{Commit, State};
use reyn_core::tape::TapeEntry;
use reyn_protocol::{
    Ask, ChainId, Choice, ConversationId, Event, EventKind, Job, Limit, Phase, PlanHeader, PlanId,
    Purpose, Seq, StepId, StepSpec, Text, Waiter,
};

/// Of one turn, or one attempt at a step.
#[derive(Default)]
struct Calls {
    replies: usize,
    /// The tool calls that have no result. `first` is about the first of them.
    open: VecDeque<String>,
    first: ToolCall,
    /// How many more children it may start, other than for a tool call. A step starts with one.
    children: Option<usize>,
    /// Whether its latest result has passed its check, once that has run.
    has_passed: Option<bool>,
    may_land: bool,
    has_landed: bool,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
struct ToolCall {
    is_approved: bool,
    has_intent: bool,
    has_acted: bool,
    may_act_again: bool,
    is_handed_over: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Child {
    Plan(PlanId),
    Turn(Seq),
}

type Listener = (Option<Seq>, Option<PlanId>, Option<StepId>);

#[derive(PartialEq, Debug)]
enum Run {
    Open,
    Answered,
    Completed,
}

#[derive(Default)]
pub struct Ledger {
    /// From every durable event, with no checkpoint and no plan ever let go.
    pub state: State,
    /// The chains that a command has begun.
    pub roots: BTreeSet<ChainId>,
    calls: BTreeMap<Job, Calls>,
    open_turns: BTreeMap<Seq, Option<ConversationId>>,
    runs: BTreeMap<PlanId, Run>,
    waiters: BTreeMap<Child, Waiter>,
    removed: BTreeSet<ConversationId>,
    notified: BTreeSet<Seq>,
    /// How many of the operator's messages each turn or step has yet to give its model.
    unread: BTreeMap<Listener, usize>,
}

impl Ledger {
    pub fn enter(&mut self, commit: &Commit, totals: &mut Totals) {
        for event in &commit.events {
            assert_eq!(event.seq, self.state.seq + 1, "the log skips or repeats an event");
            if let EventKind::PlanStarted { header, .. } = &event.kind {
                let (_, spec) = commit.plans.iter().find(|(own, _)| own.id == header.id).unwrap();
                self.state.insert_plan(Plan::new((**header).clone(), (**spec).clone()).unwrap());
            }
            count(event, totals);
            self.follow_conversations(event);
            self.follow_calls(event);
            self.follow_phases(event);
            self.follow_words(event);
            self.follow_turns(event);
            self.follow_runs(event);
            self.follow_children(event, totals);
            let owed = self.result_owed(event, totals);
            self.state.apply(event);
            if let Some((waiter, result)) = owed {
                self.check_handed_back(&waiter, result.as_ref());
            }
        }
    }

    pub fn check_durable(&self, seq: Seq, what: &str) {
        assert!(seq <= self.state.seq, "{what} tells of event {seq} before it is durable");
    }

    pub fn notify(&mut self, seq: Seq) {
        self.check_durable(seq, "a notification");
        assert!(self.notified.insert(seq), "event {seq} is notified twice");
    }

    /// `earlier` is how many replies the worker knows of.
    pub fn call_model(&mut self, job: &Job, earlier: usize) {
        let replies = self.calls_of(job).replies;
        assert!(earlier >= replies, "model call {earlier} of {job:?} is recorded, and runs again");
        assert!(earlier == replies, "{job:?} builds on a reply before it is durable");
    }

    pub fn call_tool(&mut self, job: &Job, id: &str) {
        let is_next = self.calls_of(job).open.front().is_some_and(|next| next == id);
        assert!(is_next, "tool call {id} of {job:?} runs again, or out of turn");
    }

    /// Gives whether it has acted before.
    pub fn act(&mut self, job: &Job, id: &str, needs_approval: bool) -> bool {
        let call = &mut self.calls_of(job).first;
        assert!(call.has_intent, "{id} of {job:?} acts before its intent is durable");
        assert!(call.is_approved || !needs_approval, "{id} of {job:?} acts with no approval");
        let is_again = std::mem::replace(&mut call.has_acted, true);
        assert!(!is_again || call.may_act_again, "{id} acts twice without a rerun answer");
        (call.has_intent, call.may_act_again) = (false, false);
        self.call_tool(job, id);
        is_again
    }

    pub fn run_check(&mut self, job: &Job) {
        assert_eq!(self.calls_of(job).has_passed, None, "the check of {job:?} runs again");
    }

    pub fn land(&mut self, job: &Job, is_merged: bool) {
        let has_check = self.step_of(job).is_some_and(|step| step.check.is_some());
        let calls = self.calls_of(job);
        assert!(std::mem::take(&mut calls.may_land), "{job:?} lands before that is on record");
        assert!(!has_check || calls.has_passed == Some(true), "{job:?} lands unchecked");
        calls.has_landed = is_merged;
    }

    /// Of a unit that a worker works on, and so not of a step that has items.
    fn step_of(&self, job: &Job) -> Option<&StepSpec> {
        let plan = self.state.plans.get(job.plan_id()?)?;
        let place = plan.current(job)?;
        Some(plan.step_spec(place.step))
            .filter(|own| own.for_each.is_none() || place.item.is_some())
    }

    fn follow_phases(&mut self, event: &Event) {
        let Some(job) = event.subject.job() else { return };
        let step = self.step_of(&job);
        let has_check = step.is_some_and(|step| step.check.is_some());
        let is_isolated = step.is_some_and(StepSpec::is_isolated);
        let calls = self.calls_of(&job);
        match &event.kind {
            EventKind::LlmCalled { purpose: Purpose::Step, .. } => {
                calls.has_passed = None;
                calls.has_landed = false;
            }
            EventKind::ToolCompleted { tool, result, .. } if tool == CHECK => {
                calls.has_passed = Some(!result.is_error);
            }
            // Once it is resumed, its check may pass.
            EventKind::PlanStepFailed { .. } => {
                _ = calls.has_passed.take_if(|has_passed| !*has_passed);
            }
            EventKind::PlanStepAdvanced { phase } => calls.may_land = *phase == Phase::Landing,
            EventKind::PlanStepStarted => calls.may_land = false,
            EventKind::PlanStepCompleted { memo_replay: false, .. } => {
                let is_checked = !has_check || calls.has_passed == Some(true);
                assert!(is_checked && (!is_isolated || calls.has_landed), "{job:?} skips a phase");
            }
            _ => {}
        }
    }

    fn calls_of(&mut self, job: &Job) -> &mut Calls {
        self.calls.entry(job.clone()).or_default()
    }

    fn follow_calls(&mut self, event: &Event) {
        let Some(job) = event.subject.job() else { return };
        let calls = self.calls.entry(job.clone()).or_default();
        match &event.kind {
            EventKind::LlmCalled { reply, .. } => {
                assert!(calls.open.is_empty(), "#{} passes over a tool call", event.seq);
                calls.replies += 1;
                calls.open.extend(reply.tool_calls.iter().map(|call| call.id.clone()));
            }
            EventKind::ToolStarted { tool, .. } | EventKind::ToolCompleted { tool, .. }
                if tool == CHECK => {}
            EventKind::ToolStarted { side_effects, .. } => calls.first.has_intent = *side_effects,
            EventKind::ToolCompleted { .. } => {
                assert!(calls.open.pop_front().is_some(), "#{} is a second result", event.seq);
                calls.first = ToolCall::default();
            }
            EventKind::QuestionAnswered { answer, .. } => {
                calls.first.may_act_again |= answer.choice == Choice::Rerun;
                calls.first.is_approved |=
                    answer.approves.is_some() && answer.choice != Choice::Deny;
            }
            EventKind::RoutingDecided(decision) => {
                let wanted = decision.plan.iter().len()
                    + decision.skills_to_run.len()
                    + decision.messages_to_agents.len();
                assert!(calls.children.replace(wanted).is_none(), "#{} routes again", event.seq);
            }
            EventKind::PlanStepsCleared { told: Some(_), narrowed, .. } => {
                let Job::Step { plan_id, step_id, .. } = &job else { return };
                let (plan, items) = (&self.state.plans[plan_id], narrowed.items.iter().map(Some));
                let told = items.chain(narrowed.items.is_empty().then_some(None));
                for mut job in told
                    .map(|item| plan.job(plan.place(step_id, item).unwrap()))
                    .collect::<Vec<_>>()
                {
                    // One that failed may have a call open, which the new attempt takes up.
                    let old = Calls { children: None, ..std::mem::take(self.calls_of(&job)) };
                    if let Job::Step { attempt, .. } = &mut job {
                        *attempt += 1;
                    }
                    *self.calls_of(&job) = old;
                }
            }
            // An item that is no longer listed is forgotten.
            EventKind::PlanStepListed { items, .. } => {
                self.calls.retain(|own, _| match (own, &job) {
                    (
                        Job::Step { plan_id, step_id, item: Some(item), .. },
                        Job::Step { plan_id: plan, step_id: step, .. },
                    ) => {
                        let was_listed =
                            || self.state.plans[plan].place(step, Some(item)).is_some();
                        (plan_id, step_id) != (plan, step) || (items.contains(item) && was_listed())
                    }
                    _ => true,
                });
            }
            // It may try again once it is resumed.
            EventKind::PlanStepFailed { .. } => calls.children = None,
            _ => {}
        }
    }

    fn follow_words(&mut self, event: &Event) {
        let subject = &event.subject;
        let own = (subject.turn, subject.own_plan().cloned(), subject.step_id.clone());
        let plan = own.1.as_ref().and_then(|id| self.state.plans.get(id));
        let place =
            plan.zip(subject.job()).and_then(|(plan, job)| Some((plan, plan.current(&job)?)));
        match &event.kind {
            EventKind::PlanRevised { removed, .. } => {
                for step in removed {
                    _ = self.unread.remove(&(None, own.1.clone(), Some(step.clone())));
                }
            }
            // Which items were told depends on how each stood then, so their tapes are asked.
            EventKind::PlanStepCompleted { .. }
                if let Some((plan, at)) =
                    place.filter(|(plan, at)| plan.items(at.step).is_some()) =>
            {
                let has_read = plan.unit(at).current.tape.said().all(|(_, is_read)| is_read);
                assert!(
                    has_read || at.item.is_none(),
                    "#{} completes an item with words unread",
                    event.seq
                );
            }
            EventKind::PlanTold { steps, .. } => {
                for step in steps {
                    *self.unread.entry((None, own.1.clone(), Some(step.clone()))).or_default() += 1;
                }
            }
            EventKind::UserMessageJoined { .. }
            | EventKind::PlanStepsCleared { told: Some(_), .. } => {
                *self.unread.entry(own).or_default() += 1;
            }
            EventKind::ModelTold(told) => {
                let unread = self.unread.entry(own).or_default();
                *unread = unread.saturating_sub(told.heard);
            }
            EventKind::PlanStepCompleted { memo_replay: false, .. }
            | EventKind::AgentMessage { interim: false, .. }
            | EventKind::TurnCompleted => {
                let unread = self.unread.get(&own).copied().unwrap_or(0);
                assert_eq!(unread, 0, "#{} completes a job with words unread", event.seq);
            }
            _ => {}
        }
    }

    /// Only the operator's own new work may bring a removed conversation back, by naming it.
    fn follow_conversations(&mut self, event: &Event) {
        let is_command = match &event.kind {
            EventKind::PlanStarted { header, .. } => header.parent.is_none(),
            kind => matches!(kind, EventKind::UserMessageReceived { .. }),
        };
        if is_command {
            self.roots.extend(event.subject.chain_id.clone());
        }
        let Some(id) = &event.subject.conversation_id else { return };
        let was_removed = self.removed.remove(id);
        assert!(!was_removed || is_command, "#{} revives the removed conversation {id}", event.seq);
        if matches!(event.kind, EventKind::ConversationRemoved) {
            self.removed.insert(id.clone());
        }
    }

    fn follow_turns(&mut self, event: &Event) {
        let Event { seq, kind, subject, .. } = event;
        // An answer that discards a turn is recorded after the turn's end.
        if let Some(turn) =
            subject.turn.filter(|_| !matches!(kind, EventKind::QuestionAnswered { .. }))
        {
            let own = self.open_turns.get(&turn);
            let own = own.unwrap_or_else(|| panic!("#{seq} comes after the end of turn {turn}"));
            assert_eq!(*own, subject.conversation_id, "#{seq} is in another conversation");
            if ends_turn(kind) {
                self.open_turns.remove(&turn);
            }
        }
        let conversation = match kind {
            EventKind::UserMessageReceived { .. } => &subject.conversation_id,
            EventKind::AgentMessageSent { to_conversation_id, .. } => to_conversation_id,
            _ => return,
        };
        self.open_turns.insert(*seq, conversation.clone());
    }

    fn follow_runs(&mut self, event: &Event) {
        let Some(id) = event.subject.own_plan() else { return };
        let (from, to) = match &event.kind {
            EventKind::PlanStarted { .. } => (None, Run::Open),
            EventKind::PlanStepsCleared { .. } | EventKind::PlanRevised { .. } => {
                self.runs.insert(id.clone(), Run::Open);
                return;
            }
            EventKind::PlanAborted { .. } | EventKind::PlanPruned => {
                self.runs.remove(id);
                return;
            }
            EventKind::PlanStepStarted | EventKind::PlanFailed { .. } => {
                (Some(Run::Open), Run::Open)
            }
            EventKind::AgentMessage { .. } | EventKind::PlanResultReturned { .. } => {
                self.check_addressee(&self.state.plans[id].header, event);
                (Some(Run::Open), Run::Answered)
            }
            EventKind::PlanCompleted { .. } => (Some(Run::Answered), Run::Completed),
            _ => return,
        };
        let was = self.runs.insert(id.clone(), to);
        assert_eq!(was, from, "a run of plan {id} does not answer once, at #{}", event.seq);
    }

    fn check_addressee(&self, header: &PlanHeader, answer: &Event) {
        let id = &header.id;
        let is_awaited = self.waiters.contains_key(&Child::Plan(id.clone()));
        let is_returned = matches!(answer.kind, EventKind::PlanResultReturned { .. });
        assert_eq!(is_returned, is_awaited, "plan {id} answers the wrong party");
        let own = header.conversation_id.clone().filter(|own| !self.removed.contains(own));
        let expected = (!header.unattended)
            .then(|| own.unwrap_or_else(|| self.state.current_id(&header.agent)));
        assert_eq!(answer.subject.conversation_id, expected, "plan {id} answers elsewhere");
    }

    fn follow_children(&mut self, event: &Event, totals: &mut Totals) {
        let plan = || Child::Plan(event.subject.plan_id.clone().unwrap());
        let (what, waiter, awaited) = match &event.kind {
            EventKind::PlanStarted { header, .. } => {
                let Some(waiter) = &header.parent else { return };
                ("plan", waiter, header.awaited.then(plan))
            }
            EventKind::PlanResumed { parent: Some(waiter), .. } => {
                ("plan awaited again", waiter, Some(plan()))
            }
            EventKind::AgentMessageSent { reply_to, .. } => {
                ("peer", reply_to, Some(Child::Turn(event.seq)))
            }
            _ => return,
        };
        totals.count_in("delegations", what);
        let calls = self.calls_of(&waiter.job);
        let is_repeated = if calls.open.is_empty() {
            let left = calls.children.unwrap_or(1);
            calls.children = Some(left.saturating_sub(1));
            left == 0
        } else {
            std::mem::replace(&mut calls.first.is_handed_over, true)
        };
        assert!(!is_repeated, "#{} hands the same work over again", event.seq);
        let displaced = awaited.and_then(|child| self.waiters.insert(child, waiter.clone()));
        assert_eq!(displaced, None, "#{} takes a child from its waiter", event.seq);
    }

    /// The waiter that this event has a result for, and the text unless it is a failure.
    fn result_owed(
        &mut self,
        event: &Event,
        totals: &mut Totals,
    ) -> Option<(Waiter, Option<Text>)> {
        let child = match (&event.kind, event.subject.turn) {
            (kind, Some(turn)) if ends_turn(kind) => Child::Turn(turn),
            (
                EventKind::PlanResultReturned { .. }
                | EventKind::PlanFailed { .. }
                | EventKind::PlanAborted { .. },
                None,
            ) => Child::Plan(event.subject.plan_id.clone()?),
            _ => return None,
        };
        let waiter = self.waiters.remove(&child)?;
        self.state.tape(&waiter.job).filter(|tape| tape.is_open(waiter.slot))?;
        totals.count("results handed back");
        let parent = waiter.job.plan_id().map(|id| self.state.plans[id].progress().outcome);
        if parent == Some(Some(PlanOutcome::Failed)) {
            totals.count("results handed to a failed plan");
        }
        let text = match &event.kind {
            EventKind::PlanResultReturned { text } | EventKind::AgentMessage { text, .. } => {
                Some(text.clone())
            }
            _ => None,
        };
        Some((waiter, text))
    }

    fn check_handed_back(&self, waiter: &Waiter, text: Option<&Text>) {
        let entry = self.state.tape(&waiter.job).map(|tape| &tape.entries()[waiter.slot]);
        let Some(TapeEntry::Child { result: Some(result), .. }) = entry else {
            panic!("a child's result does not reach {waiter:?}");
        };
        assert_eq!((!result.is_error).then_some(&result.output), text, "{waiter:?} is misinformed");
    }

    pub fn check_all_answered(&self) {
        assert!(self.open_turns.is_empty(), "turns never end: {:?}", self.open_turns);
        assert!(self.waiters.is_empty(), "results never arrive: {:?}", self.waiters);
        assert!(self.runs.values().all(|run| *run == Run::Completed), "plans never answer");
    }
}

pub fn ends_turn(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::AgentMessage { interim: false, .. }
            | EventKind::TurnCompleted
            | EventKind::TurnFailed { .. }
            | EventKind::TurnStopped { .. }
    )
}

fn count(event: &Event, totals: &mut Totals) {
    totals.count_in("event", event.kind.name());
    match &event.kind {
        EventKind::LlmCalled { .. } if event.subject.job().is_none() => {
            totals.count("stopped calls");
        }
        EventKind::QuestionAnswered { answer, .. } => {
            totals.count_in("answer", answer.choice.name());
        }
        EventKind::QuestionAsked { ask, .. } => {
            let what = match ask {
                Ask::Approval(_) => "approval",
                Ask::UnknownOutcome { .. } => "unknown outcome",
                Ask::Conflict { .. } => "conflict",
                Ask::User { .. } => "user",
                Ask::Review { .. } => "review",
                Ask::Trial { .. } => "trial",
                Ask::Limit { limit: Limit::Failures, .. } => "early failures",
                Ask::Limit { limit: Limit::PlanSpend, .. } => "plan spend",
                Ask::Limit { limit: Limit::DaySpend, .. } => "day spend",
                Ask::Limit { limit: Limit::RepeatedCall, .. } => "repeated call",
                Ask::Limit { limit: Limit::Quota, .. } => "quota",
            };
            totals.count_in("question", what);
        }
        _ => {}
    }
}

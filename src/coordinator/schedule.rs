//! Compares the state with what should be happening, and records what is missing.
//!
//! It looks only at the state and never at what led to it, so a log that a crash cut at any event
//! goes on just as a live one does.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::{ChainSettings, Coordinator};
use crate::job::LastPlan;
use crate::job::{JobTask, StepTask, TurnTask};
use reyn_core::plan::{FailureCause, Lane, Plan, StepState, UnitPlace, tally};
use reyn_core::state::{PlanStatus, Turn, TurnState};
use reyn_protocol::{
    Ask, ChainId, EventKind, MessageMeta, PlanHeader, PlanId, StepSpec, Subject, text,
};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn reconcile(&mut self) {
        loop {
            let before = self.state.seq;
            self.review_calls();
            self.give_turn_to_land();
            self.end_abandoned();
            for id in self.open_plans().map(|plan| plan.header.id.clone()).collect::<Vec<_>>() {
                self.advance_plan(&id);
            }
            self.time_out_chains();
            if self.state.seq == before {
                break;
            }
        }
        self.start_turns();
        self.start_steps();
        self.set_stopwatches();
    }

    pub(super) fn open_plans(&self) -> impl Iterator<Item = &Plan> {
        let plans = self.state.unfinished.keys().filter_map(|id| self.state.plans.get(id));
        plans.filter(|plan| plan.progress().outcome.is_none())
    }

    fn advance_plan(&mut self, id: &PlanId) {
        let Some(plan) = self.state.plans.get(id) else { return };
        let (subject, progress) = (Subject::plan(&plan.header), plan.progress());
        if !self.awake.contains_key(&plan.header.root) {
            if self.state.status(plan) == PlanStatus::Running {
                self.record(subject, EventKind::PlanInterrupted);
            }
        } else if progress.interrupted {
            self.record(subject, EventKind::PlanResumed { revive: false, parent: None });
            self.record_replays(id);
        } else if progress.in_review {
            if !self.has_question(id, |ask| matches!(ask, Ask::Review { .. })) {
                let ask = Ask::Review { outline: outline(plan).into() };
                match self.unanswerable(&plan.header.root, &ask) {
                    Some(error) => self.record(subject, EventKind::PlanFailed { error }),
                    None => self.ask(subject, ask),
                }
            }
        } else if plan.unsettled() == 0 {
            self.deliver(id);
        } else if plan.is_stuck() {
            let error = failure(plan, !self.answers_to_operator(&subject)).into();
            self.record(subject, EventKind::PlanFailed { error });
        } else {
            for step in plan.spread().collect::<Vec<_>>() {
                self.advance_items(id, step);
            }
        }
    }

    /// Ends a step whose items have ended, or asks what keeps the rest from starting.
    fn advance_items(&mut self, id: &PlanId, step: usize) {
        let plan = &self.state.plans[id];
        let room = self
            .settings(&plan.header.root)
            .map_or(1, |settings| settings.room(&Lane::of(plan.step_spec(step))));
        let is_asked = || {
            let mut asked = self.state.questions.iter().filter(|own| own.ask.holds_items());
            asked.any(|own| own.origin.job() == Some(plan.job(step)))
        };
        let outcome = match plan.outcome_of_items(step) {
            Some(outcome) => outcome,
            None if is_asked() => return,
            None => {
                let Some(ask) = plan.question_on_items(step, room) else { return };
                match self.unanswerable(&plan.header.root, &ask) {
                    Some(error) => Err(error),
                    None => return self.ask(plan.subject(step), ask),
                }
            }
        };
        match outcome {
            Ok(output) => self.complete_step(id, &plan.job(step), output),
            Err(error) => self.record(plan.subject(step), EventKind::PlanStepFailed { error }),
        }
    }

    /// The answer has an event of its own, so that a crash before the next cannot double it.
    fn deliver(&mut self, id: &PlanId) {
        let plan = &self.state.plans[id];
        let (subject, usage) = (Subject::plan(&plan.header), plan.progress().usage);
        if !plan.progress().answered {
            let text = plan.answer();
            let answer = if self.answers_to_operator(&subject) {
                let meta = MessageMeta {
                    plan_id: Some(id.clone()),
                    from: None,
                    shown: plan.shown_answer(),
                };
                EventKind::AgentMessage { text, meta, interim: false }
            } else {
                EventKind::PlanResultReturned { text }
            };
            self.record(subject.clone(), answer);
        }
        self.record(subject, EventKind::PlanCompleted { usage });
    }

    pub(super) fn record_replays(&mut self, id: &PlanId) {
        let plan = &self.state.plans[id];
        let kept = plan
            .steps()
            .iter()
            .enumerate()
            .filter(|(_, step)| step.unit.state == StepState::Completed);
        let replays: Vec<_> = kept
            .map(|(at, step)| {
                let replay = EventKind::PlanStepCompleted {
                    output: "".into(),
                    duration_ms: 0,
                    memo_replay: true,
                    usage: step.unit.current.usage,
                    last: false,
                    quiet: true,
                };
                (plan.subject(at), replay)
            })
            .collect();
        for (subject, replay) in replays {
            self.record(subject, replay);
        }
    }

    /// Each conversation works on its oldest message. An unattended one waits for no other.
    fn start_turns(&mut self) {
        let turns = || self.state.turns.values();
        let running = turns().filter(|turn| turn.phase == TurnState::Running);
        let mut busy: BTreeSet<_> =
            running.filter_map(|turn| turn.conversation_id.as_ref()).collect();
        let next = turns()
            .filter(|turn| self.is_in_line(turn) && self.awake.contains_key(&turn.root))
            .filter(|turn| turn.conversation_id.as_ref().is_none_or(|id| busy.insert(id)));
        for subject in next.map(Turn::subject).collect::<Vec<_>>() {
            self.record(subject.clone(), EventKind::TurnStarted);
            let Some(turn) = subject.turn.and_then(|id| self.state.turns.get(&id)) else {
                continue;
            };
            let task = self.turn_task(turn.clone());
            self.spawn(subject, JobTask::Turn(Box::new(task)));
        }
    }

    fn turn_task(&self, turn: Turn) -> TurnTask {
        const PLANS_NAMED: usize = 20;
        let state = &self.state;
        let conversation =
            turn.conversation_id.as_ref().map(|id| state.conversation(&turn.agent, id));
        let last_plan =
            conversation.as_ref().and_then(|own| state.plans.get(own.last_plan.as_ref()?));
        let for_plan =
            state.payer(&turn.job()).into_iter().flat_map(|plan| &plan.progress().origins);
        let origins = for_plan.chain(turn.tape.origins()).cloned().collect();
        let own = state
            .unfinished
            .values()
            .filter(|header| header.agent == turn.agent && !header.awaited);
        let mut plans: Vec<_> = own
            .filter(|_| turn.from.is_none())
            .filter_map(|header| state.plans.get(&header.id))
            .collect();
        plans.sort_by_key(|plan| std::cmp::Reverse(plan.header.created));
        let plans = plans.iter().take(PLANS_NAMED).map(|plan| state.plan_line(plan));
        let others = state.turns.values().filter(|other| {
            other.id != turn.id
                && other.from.is_none()
                && turn.from.is_none()
                && other.conversation_id.is_some()
                && other.conversation_id == turn.conversation_id
        });
        let plans = plans.chain(others.filter_map(Turn::line).take(PLANS_NAMED)).collect();
        TurnTask { turn, origins, conversation, last_plan: last_plan.map(LastPlan::of), plans }
    }

    /// A free place goes to the plan with the fewest running steps, so a wide plan starves no other.
    fn start_steps(&mut self) {
        let mut lanes = BTreeMap::<Lane, usize>::new();
        for (lane, running) in self.open_plans().flat_map(Plan::lanes) {
            *lanes.entry(lane.clone()).or_default() += running;
        }
        for (lane, running) in lanes {
            self.fill_lane(&lane, running);
        }
    }

    fn fill_lane(&mut self, lane: &Lane, running: usize) {
        for running in running.. {
            let waiting = self.waiting_by_server();
            let next = self
                .open_plans()
                .filter_map(|plan| {
                    Some((plan, self.next_with_room(plan, lane, running, &waiting)?))
                })
                .min_by_key(|(plan, _)| {
                    (plan.count_units(StepState::Running), plan.header.created)
                });
            let Some((plan, place)) = next else { return };
            let (subject, task) = (plan.subject(place), StepTask::new(plan, place));
            self.record(subject.clone(), EventKind::PlanStepStarted);
            self.spawn(subject, JobTask::Step(Box::new(task)));
        }
    }

    /// Of the `running` units, those that are `waiting` for a server keep their places only from
    /// other work on that server.
    fn next_with_room(
        &self,
        plan: &Plan,
        lane: &Lane,
        running: usize,
        waiting: &BTreeMap<&str, usize>,
    ) -> Option<UnitPlace> {
        let settings = self.settings(&plan.header.root)?;
        let room = settings.room(lane);
        if running < room {
            return self.next_in(plan, lane, |_| true);
        }
        let at_work = running.saturating_sub(waiting.values().sum());
        if *lane != Lane::Models || at_work >= room {
            return None;
        }
        self.next_in(plan, lane, |step| {
            let server = settings.server_of(step.model());
            at_work + waiting.get(server).unwrap_or(&0) < room
        })
    }

    fn next_in(
        &self,
        plan: &Plan,
        lane: &Lane,
        may_start: impl Fn(&StepSpec) -> bool,
    ) -> Option<UnitPlace> {
        let PlanHeader { id, root, .. } = &plan.header;
        let next = plan.next_in(lane, self.settings(root)?.room(lane), may_start);
        next.filter(|_| plan.may_run() && self.state.holder(id).is_none())
    }

    fn is_in_line(&self, turn: &Turn) -> bool {
        turn.phase == TurnState::Queued && !self.state.is_held(&turn.job())
    }

    /// The chains that have a job running, or in line to run.
    pub fn busy_roots(&self) -> BTreeSet<ChainId> {
        let plans = self
            .open_plans()
            .filter(|plan| {
                plan.lanes().any(|(lane, running)| {
                    running > 0 || self.next_in(plan, lane, |_| true).is_some()
                })
            })
            .map(|plan| &plan.header.root);
        let turns = self
            .state
            .turns
            .values()
            .filter(|turn| turn.phase == TurnState::Running || self.is_in_line(turn));
        let roots = plans.chain(turns.map(|turn| &turn.root));
        roots.filter(|&root| self.awake.contains_key(root)).cloned().collect()
    }
}

fn outline(plan: &Plan) -> String {
    let mut outline = plan.goal().to_string();
    for step in &plan.spec().steps {
        let _ = write!(outline, "\n{}: {}", step.id, step.title());
        let notes = step.notes();
        if !notes.is_empty() {
            let _ = write!(outline, " ({})", notes.join(", "));
        }
    }
    outline
}

/// One line for each cause, with the steps that it hit.
fn failure(plan: &Plan, awaited: bool) -> String {
    const CAUSES_NAMED: usize = 5;
    const STEPS_NAMED: usize = 8;
    let (id, causes) = (&plan.header.id, plan.causes());
    let mut lines = Vec::new();
    if causes.len() > 1 {
        let failed: Vec<_> = plan.failures().map(|(place, _)| place).collect();
        lines.push(format!("{}, of {} causes", tally(&failed), causes.len()));
    }
    for FailureCause { error, hits } in causes.iter().take(CAUSES_NAMED) {
        // The model that waits for it has no other way to read the error.
        let error = if awaited { error.to_string() } else { text::one_line(error, 300) };
        lines.push(format!("{}: {error}", plan.names(hits, STEPS_NAMED)));
    }
    if !awaited {
        lines.push(format!("The rest is kept. Go on with `plan resume {id}`"));
    }
    lines.join("\n")
}

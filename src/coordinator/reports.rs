//! The running workers, and the events that their reports become.

use super::calls::OwnCalls;
use super::{ChainSettings, Coordinator, Effect};
use crate::job::{ChildWork, Gate, JobTask, Permit, Stop, WorkerId, WorkerReport};
use reyn_core::plan::{Plan, PlanOutcome, StepState};
use reyn_core::state::{State, TurnState};
use reyn_protocol::{
    Ask, ChainId, EventKind, Job, Limit, Live, MessageMeta, PlanId, Subject, Text, Waiter,
};

/// A job's worker.
pub struct RunningWorker {
    pub serial: u64,
    pub subject: Subject,
    pub root: ChainId,
    /// What holds its call up, if that is the last that it has reported.
    pub delay: Option<Live>,
    /// What the operator has said to the job, and the worker does not know yet.
    pub said: Vec<Text>,
    pub calls: OwnCalls,
    pub awaits_turn_to_land: bool,
}

impl RunningWorker {
    pub fn id(&self, job: Job) -> WorkerId {
        WorkerId { job, serial: self.serial }
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// Why a model call is waiting to be tried again, if one is.
    pub fn delay(&self) -> Option<String> {
        self.running.values().find_map(|running| match &running.delay {
            Some(Live::Retry { reason, .. }) => Some(reason.clone()),
            _ => None,
        })
    }

    /// The worker starts at once, so that it builds its prompt while its start is being synced.
    pub(super) fn spawn(&mut self, subject: Subject, task: JobTask) {
        let root = task.lineage().root;
        let Some((job, context)) = subject.job().zip(self.awake.get(&root)) else { return };
        self.workers_started += 1;
        let running = RunningWorker {
            serial: self.workers_started,
            subject,
            root,
            delay: None,
            said: Vec::new(),
            calls: OwnCalls::default(),
            awaits_turn_to_land: false,
        };
        self.effects.push(Effect::Spawn(running.id(job.clone()), context.clone(), task));
        self.running.insert(job, running);
    }

    pub(super) fn cancel(&mut self, job: &Job) {
        if let Some(running) = self.running.remove(job) {
            self.effects.push(Effect::Cancel(running.id(job.clone())));
            self.leave_landing_line(job);
            self.note_stop(job.clone(), running);
        }
    }

    /// Ends the workers whose jobs an event of this kind has taken away.
    pub(super) fn cancel_ousted(&mut self, kind: &EventKind) {
        let can_oust = matches!(
            kind,
            EventKind::PlanStepsCleared { .. }
                | EventKind::PlanRevised { .. }
                | EventKind::PlanStepDiscarded
                | EventKind::PlanAborted { .. }
                | EventKind::PlanFailed { .. }
                | EventKind::PlanInterrupted
                | EventKind::TurnStopped { .. }
        );
        if can_oust {
            let ousted = self.running.keys().filter(|job| !is_running(&self.state, job));
            for job in ousted.cloned().collect::<Vec<_>>() {
                self.cancel(&job);
            }
        }
    }

    /// A late report of a worker that was ended is dropped.
    pub(super) fn on_report(&mut self, worker: &WorkerId, report: WorkerReport) {
        let job = &worker.job;
        let Some(running) = self.running.get_mut(job).filter(|own| own.serial == worker.serial)
        else {
            return;
        };
        if let WorkerReport::Call(purpose, progress) = report {
            return self.note_progress(job, purpose, progress);
        }
        let delay = if let WorkerReport::Live(live) = &report {
            live.is_delay().then(|| live.clone())
        } else {
            None
        };
        let was_delayed = running.delay.is_some();
        self.is_stale |= was_delayed != delay.is_some();
        running.delay = delay;
        let root = running.root.clone();
        if let WorkerReport::Live(live) = &report {
            // An empty one only says that the call is no longer held up.
            if was_delayed || *live != Live::Text(String::new()) {
                self.show_live(job, &root, live);
            }
            return;
        }
        let subject = running.subject.clone();
        match report {
            WorkerReport::Live(_) | WorkerReport::Call(..) => {}
            WorkerReport::CallFailed(purpose) => self.note_failure(job, subject, purpose),
            WorkerReport::Record(mut kind) => {
                if let (EventKind::PromptOpened(opened), Some(id)) = (&mut kind, job.plan_id()) {
                    let held = &self.state.plans[id].progress().openings;
                    opened.opening.take_if(|_| held.contains_key(&opened.key));
                }
                if let EventKind::LlmCalled { purpose, reply } = &kind {
                    self.note_reply(job, *purpose, reply.usage);
                }
                self.record(subject, kind);
            }
            WorkerReport::Wait(Gate::ModelCall(forecast)) => self.line_up(worker, forecast),
            WorkerReport::Wait(Gate::TurnToLand) => self.line_up_to_land(job),
            WorkerReport::PhaseEnded(end) => self.on_phase_ended(worker, end),
            WorkerReport::Wait(gate) => match self.hold_up(job, &root, gate) {
                None => self.open_gate(worker),
                Some(stop) => self.on_ended(job, subject, &root, Err(stop)),
            },
            WorkerReport::Start(child) => self.start_child(job, subject, root, child),
            WorkerReport::Ended(result) => self.on_ended(job, subject, &root, result),
        }
    }

    pub(super) fn open_gate(&mut self, worker: &WorkerId) {
        let permit = Permit { said: self.take_said(&worker.job), transition: None };
        self.post(Effect::Open(worker.clone(), permit));
    }

    pub(super) fn take_said(&mut self, job: &Job) -> Vec<Text> {
        self.running.get_mut(job).map(|own| std::mem::take(&mut own.said)).unwrap_or_default()
    }

    pub(super) fn hold_up(&mut self, job: &Job, root: &ChainId, gate: Gate) -> Option<Stop> {
        let &ChainSettings { plan_budget, day_budget, unattended, .. } = self.settings(root)?;
        if let Gate::ModelCall(_) = gate
            && let Some(plan) = self.state.payer(job).filter(|plan| plan.may_run())
            && let Some(reason) =
                plan_budget.raised(plan.progress().granted).reached("plan", plan.progress().metered)
        {
            let ask = Ask::Limit { limit: Limit::PlanSpend, reason: reason.into() };
            if unattended {
                return Some(Stop::Ask(ask));
            }
            // The question pauses the plan, and with it all the work that it waits for.
            self.ask(Subject::plan(&plan.header), ask);
        }
        let plan = job.plan_id().and_then(|id| self.state.plans.get(id));
        let is_paused = plan.is_some_and(|plan| !plan.may_run()) || self.state.is_held(job);
        match gate {
            Gate::Action | Gate::TurnToLand | Gate::ModelCall(_) if is_paused => {
                Some(Stop::Suspended)
            }
            Gate::Action | Gate::TurnToLand | Gate::Committed => None,
            Gate::ModelCall(_) => {
                let reason = day_budget.reached("day", self.state.spend.metered(self.now))?;
                Some(Stop::Ask(Ask::Limit { limit: Limit::DaySpend, reason: reason.into() }))
            }
        }
    }

    pub(super) fn on_ended(
        &mut self,
        job: &Job,
        subject: Subject,
        root: &ChainId,
        mut result: Result<Option<Text>, Stop>,
    ) {
        if self.running.get(job).is_some_and(|running| !running.said.is_empty()) {
            result = self.go_on_for_unread(&subject, result);
        }
        self.cancel(job);
        if let Err(Stop::Ask(ask)) = &result {
            if let Ask::UnknownOutcome { tool, action } = ask.clone() {
                let subject = self.with_origin(subject.clone());
                self.record(subject, EventKind::ToolOutcomeUnknown { tool, action });
            }
            if let Some(error) = self.unanswerable(root, ask) {
                result = Err(Stop::Failed(error));
            }
        }
        match (job, result) {
            (_, Err(Stop::Became(kind))) => self.record(subject, *kind),
            (Job::Step { plan_id, .. }, Ok(output)) => {
                self.complete_step(plan_id, job, output.unwrap_or_default());
            }
            (Job::Step { .. }, Err(Stop::Failed(error))) => {
                self.record(subject, EventKind::PlanStepFailed { error });
            }
            (Job::Step { .. }, Err(Stop::Suspended)) => {
                self.record(subject, EventKind::PlanStepSuspended);
            }
            // Its steps reach a spending limit together, and the plan asks once for all of them.
            (Job::Step { plan_id, .. }, Err(Stop::Ask(ask))) if is_spending(&ask) => {
                self.record(subject, EventKind::PlanStepSuspended);
                if !self.has_question(plan_id, is_spending) {
                    self.ask(Subject::plan(&self.state.plans[plan_id].header), ask);
                }
            }
            (_, Err(Stop::Ask(ask))) => self.ask(subject, ask),
            (Job::Turn { .. }, Ok(text)) => {
                let answer = |text| EventKind::AgentMessage {
                    text,
                    meta: MessageMeta::default(),
                    interim: false,
                };
                self.record(subject, text.map_or(EventKind::TurnCompleted, answer));
            }
            (Job::Turn { .. }, Err(Stop::Failed(error))) => {
                self.record(subject, EventKind::TurnFailed { error });
            }
            (Job::Turn { .. }, Err(Stop::Suspended)) => {
                self.record(subject, EventKind::TurnSuspended);
            }
        }
    }

    pub(super) fn complete_step(&mut self, id: &PlanId, job: &Job, output: Text) {
        let plan = &self.state.plans[id];
        let Some(at) = plan.current(job) else { return };
        let unit = plan.unit(at);
        let completed = EventKind::PlanStepCompleted {
            output,
            duration_ms: unit.elapsed_ms(self.now),
            memo_replay: false,
            usage: unit.current.usage,
            last: at.item.is_none() && plan.unsettled() == 1,
            quiet: plan.header.skill.is_some() && plan.steps().len() == 1,
        };
        self.record(plan.subject(at), completed);
    }

    fn start_child(&mut self, job: &Job, subject: Subject, root: ChainId, child: ChildWork) {
        let Some(tape) = self.state.tape(job) else { return };
        let waiter = Waiter { job: job.clone(), slot: tape.entries().len() };
        match child {
            ChildWork::Plan { mut plan, replaces } => {
                if let Some(old) = replaces.and_then(|id| self.state.unfinished.get(&id)) {
                    let reason = format!("replaced by plan {}", plan.header.id).into();
                    self.record(Subject::plan(old), EventKind::PlanAborted { reason });
                }
                plan.header.parent = Some(waiter);
                // The conversation of a plan that had failed may have been removed since.
                plan.header.conversation_id =
                    self.conversation_of(&subject, &EventKind::TurnStarted);
                self.start_plan(*plan);
            }
            ChildWork::Resumed { id, .. }
                if self.state.unfinished.contains_key(&id)
                    && self.state.plans.contains_key(&id) =>
            {
                let plan = &self.state.plans[&id];
                let is_failed = plan.progress().outcome == Some(PlanOutcome::Failed);
                let resumed = EventKind::PlanResumed { revive: is_failed, parent: Some(waiter) };
                self.record(Subject::plan(&plan.header), resumed);
            }
            // The operator has resumed it to its end meanwhile. Its answer has yet to pass the
            // step's schema and check, which the step's next worker sees to.
            ChildWork::Resumed { id, answer } => {
                if let Some(text) = self.state.plans.get(&id).map(Plan::answer).or(answer) {
                    self.record(subject, EventKind::PlanResultAdopted { child: id, text });
                } else {
                    let error = format!("plan {id} cannot be read; use `plan retry`");
                    self.on_ended(job, subject, &root, Err(Stop::failed(error)));
                }
            }
            ChildWork::Message { to, text, background, hops } => {
                let is_attended = self.conversation_of(&subject, &EventKind::TurnStarted).is_some();
                let to_conversation_id = is_attended.then(|| self.state.current_id(&to));
                self.record(
                    subject,
                    EventKind::AgentMessageSent {
                        to_conversation_id,
                        to,
                        text,
                        reply_to: waiter,
                        root,
                        hops,
                        background,
                    },
                );
            }
        }
    }
}

fn is_running(state: &State, job: &Job) -> bool {
    match job {
        Job::Turn { turn } => {
            state.turns.get(turn).is_some_and(|turn| turn.phase == TurnState::Running)
        }
        Job::Step { plan_id, .. } => state.plans.get(plan_id).is_some_and(|plan| {
            plan.current(job).is_some_and(|at| plan.unit(at).state == StepState::Running)
        }),
    }
}

fn is_spending(ask: &Ask) -> bool {
    matches!(ask, Ask::Limit { limit, .. } if !matches!(limit, Limit::RepeatedCall | Limit::Failures))
}

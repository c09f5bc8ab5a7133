//! Turns what workers report into events.

use jiff::Timestamp;

use super::outbox::Post;
use super::{Coordinator, Message};
use crate::engine::worker::{Gate, Handover as Child, Report, Stop, WorkerId};
use crate::engine::{Progress, history};
use crate::plan::Outcome;
use crate::protocol::{
    AgentName, Ask, ChainId, Job, Kind, Limit, Live, Meta, PlanId, Subject, Text, Usage, Waiter,
};
use crate::state::Update;

impl Coordinator {
    pub(super) fn on_report(&mut self, worker: &WorkerId, report: Report) {
        let Some(running) = self.workers.get(worker) else { return };
        let (job, subject, root) =
            (&worker.job, running.subject.clone(), running.lineage.root.clone());
        match report {
            Report::Live(live) => self.show(job, &root, live),
            Report::Record(kind) => {
                if matches!(kind, Kind::RoutingDecided(_)) {
                    self.tell_problems(&subject);
                }
                self.record(subject, kind);
            }
            Report::Wait(gate, open) => {
                if gate == Gate::ModelCall {
                    self.pause_at_plan_limit(job);
                }
                match self.hold_up(job, gate) {
                    None => self.post(Post::Open(open)),
                    Some(stop) => self.on_ended(job, subject, Err(stop)),
                }
            }
            Report::Start(child) => self.start_child(job, subject, root, child),
            Report::Ended(result) => self.on_ended(job, subject, result),
        }
    }

    fn show(&mut self, job: &Job, root: &ChainId, live: Live) {
        if matches!(live, Live::Retry { .. } | Live::Setup { .. }) {
            for watcher in self.watchers.iter().filter(|watcher| watcher.roots.contains(root)) {
                let _ = watcher.progress.send(Progress::Live(live.clone()));
            }
        }
        if self.outbox.has_consoles() {
            self.outbox.publish(&Update::Live(job.clone(), live));
        }
    }

    fn tell_problems(&mut self, subject: &Subject) {
        for problem in self.services.take_problems() {
            self.record(subject.clone(), Kind::Notice { text: problem.into() });
        }
    }

    /// The question pauses the plan, and with it all the work that it waits for.
    fn pause_at_plan_limit(&mut self, job: &Job) {
        let Some(plan) = self.state.payer(job).filter(|plan| plan.may_run()) else { return };
        let (limits, spent) = (&self.services.config.settings.limits, plan.progress().metered);
        if let Some(reason) = reached("plan", spent, limits.plan_tokens, limits.plan_dollars) {
            let ask = Ask::Limit { limit: Limit::PlanSpend, reason: reason.into() };
            self.ask(Subject::plan(&plan.header), ask);
        }
    }

    fn hold_up(&self, job: &Job, gate: Gate) -> Option<Stop> {
        let plan = job.plan_id().and_then(|id| self.state.plans.get(id));
        let is_paused = plan.is_some_and(|plan| !plan.may_run()) || self.state.is_held(job);
        match gate {
            Gate::Action | Gate::ModelCall if is_paused => Some(Stop::Suspended),
            Gate::Action | Gate::Committed => None,
            Gate::ModelCall => {
                let limits = &self.services.config.settings.limits;
                let spent = self.state.spend.metered(Timestamp::now());
                let reason = reached("day", spent, limits.day_tokens, limits.day_dollars)?;
                Some(Stop::Ask(Ask::Limit { limit: Limit::DaySpend, reason: reason.into() }))
            }
        }
    }

    fn on_ended(&mut self, job: &Job, subject: Subject, result: Result<Option<Text>, Stop>) {
        self.workers.end(job);
        match (job, result) {
            (Job::Step { plan_id, .. }, Ok(output)) => {
                self.complete_step(plan_id, job, output.unwrap_or_default());
            }
            (Job::Step { .. }, Err(Stop::Failed(error))) => {
                self.record(subject, Kind::PlanStepFailed { error });
            }
            (Job::Step { .. }, Err(Stop::Suspended)) => {
                self.record(subject, Kind::PlanStepSuspended);
            }
            // Its steps reach a spending limit together, and the plan asks once for all of them.
            (Job::Step { plan_id, .. }, Err(Stop::Ask(ask))) if is_spending(&ask) => {
                self.record(subject, Kind::PlanStepSuspended);
                if !self.has_question(plan_id, is_spending) {
                    self.ask(Subject::plan(&self.state.plans[plan_id].header), ask);
                }
            }
            (_, Err(Stop::Ask(ask))) => {
                if let Ask::UnknownOutcome { tool, action } = ask.clone() {
                    self.record(subject.clone(), Kind::ToolOutcomeUnknown { tool, action });
                }
                self.ask(subject, ask);
            }
            (Job::Turn { .. }, Ok(text)) => {
                let answer =
                    |text| Kind::AgentMessage { text, meta: Meta::default(), interim: false };
                let agent = subject.agent.clone();
                self.record(subject, text.map_or(Kind::TurnCompleted, answer));
                self.summarise(agent);
            }
            (Job::Turn { .. }, Err(Stop::Failed(error))) => {
                self.tell_problems(&subject);
                self.record(subject, Kind::TurnFailed { error });
            }
            (Job::Turn { .. }, Err(Stop::Suspended)) => self.record(subject, Kind::TurnSuspended),
        }
    }

    fn complete_step(&mut self, id: &PlanId, job: &Job, output: Text) {
        let plan = &self.state.plans[id];
        let Some(at) = plan.current(job) else { return };
        let step = &plan.steps()[at];
        let completed = Kind::PlanStepCompleted {
            output,
            duration_ms: step.unit.elapsed_ms(Timestamp::now()),
            memo_replay: false,
            usage: step.unit.current.usage,
            last: plan.unsettled() == 1,
            quiet: plan.header.skill.is_some() && plan.steps().len() == 1,
        };
        self.record(plan.subject(at), completed);
    }

    fn start_child(&mut self, job: &Job, subject: Subject, root: ChainId, child: Child) {
        let Some(tape) = self.state.tape(job) else { return };
        let waiter = Waiter { job: job.clone(), slot: tape.entries().len() };
        match child {
            Child::Plan { mut plan, replaces } => {
                if let Some(old) = replaces.and_then(|id| self.state.unfinished.get(&id)) {
                    let reason = format!("replaced by plan {}", plan.header.id).into();
                    self.record(Subject::plan(old), Kind::PlanAborted { reason });
                }
                plan.header.parent = Some(waiter);
                self.start_plan(plan);
            }
            Child::Resumed(id) => self.await_again(&id, job, subject, waiter),
            Child::Message { to, text, hops } => {
                self.record(
                    subject,
                    Kind::AgentMessageSent {
                        to_conversation_id: Some(self.state.current_id(&to)),
                        to,
                        text,
                        reply_to: waiter,
                        root,
                        hops,
                    },
                );
            }
        }
    }

    fn await_again(&mut self, id: &PlanId, job: &Job, subject: Subject, waiter: Waiter) {
        let unfinished =
            self.state.plans.get(id).filter(|_| self.state.unfinished.contains_key(id));
        if let Some(plan) = unfinished {
            let is_failed = plan.progress().outcome == Some(Outcome::Failed);
            let resumed = Kind::PlanResumed { revive: is_failed, parent: Some(waiter) };
            self.record(Subject::plan(&plan.header), resumed);
            return;
        }
        // The operator has resumed it to its end meanwhile.
        let stored = || self.services.archive.plan(id).ok().flatten().map(|plan| plan.answer());
        let answer = self.state.plans.get(id).map(crate::plan::Plan::answer).or_else(stored);
        let gone = || Stop::Failed(format!("plan {id} cannot be read; use `plan retry`").into());
        self.on_ended(job, subject, answer.map(Some).ok_or_else(gone));
    }

    fn summarise(&mut self, agent: AgentName) {
        if !self.summarising.insert(agent.clone()) {
            return;
        }
        let conversation = self.state.conversation(&agent, &self.state.current_id(&agent));
        let (services, mailbox) = (self.services.clone(), self.mailbox.clone());
        let (open, synced) = tokio::sync::oneshot::channel();
        self.post(Post::Open(open));
        self.workers.spawn(async move {
            if synced.await.is_ok() {
                let kinds = history::summarise(services, conversation).await;
                let _ = mailbox.send(Message::Summarised(agent, kinds));
            }
        });
    }

    pub(super) fn on_summarised(&mut self, agent: &AgentName, kinds: Vec<Kind>) {
        self.summarising.remove(agent);
        for kind in kinds {
            self.record(Subject::agent(agent.clone()), kind);
        }
    }
}

fn is_spending(ask: &Ask) -> bool {
    matches!(ask, Ask::Limit { limit, .. } if *limit != Limit::RepeatedCall)
}

/// Which limit on a `plan` or a `day` has been reached, in words.
fn reached(scope: &str, spent: Usage, tokens: Option<u64>, dollars: Option<f64>) -> Option<String> {
    let of_tokens = tokens.filter(|&limit| spent.tokens() >= limit);
    let of_dollars = dollars.filter(|&limit| spent.dollars.is_some_and(|spent| spent >= limit));
    let limit = of_tokens
        .map(|limit| format!("{limit} tokens (limits.{scope}_tokens)"))
        .or_else(|| of_dollars.map(|limit| format!("${limit} (limits.{scope}_dollars)")))?;
    Some(format!(
        "the {scope} has used {spent}, and its limit is {limit}; allow grants as much again"
    ))
}

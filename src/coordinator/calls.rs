//! The model calls that are under way: what they may yet cost, and which of them only wait.
//!
//! A call's cost is known when it ends, and by then many more could have begun. So each call claims
//! its likely cost as it passes the gate, and the next one waits there while the claims could use up
//! a limit. None of this is stored, as no call outlives its process.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::reports::RunningWorker;
use super::{ChainSettings, Coordinator};
use crate::job::{Gate, Stop, WorkerId};
use reyn_protocol::{
    CallProgress, ChainId, EventKind, Job, ModelReply, PlanId, Purpose, StepId, Subject, Usage,
};

#[derive(Default)]
pub struct CallsUnderWay {
    /// The workers at the gate, in the order of their coming, each with its call's forecast.
    at_gate: VecDeque<(WorkerId, Usage)>,
    /// The jobs whose calls have no request out, as in an outage.
    waiting: BTreeSet<Job>,
    /// What the calls of a step's items have cost, which is the best guide to the next.
    of_items: BTreeMap<PlanId, BTreeMap<StepId, Average>>,
    /// The workers that were ended in a call, until its cost has been recorded.
    stopped: Vec<(Job, RunningWorker)>,
}

/// Of one worker.
#[derive(Default)]
pub struct OwnCalls {
    is_at_gate: bool,
    /// What the call that has passed the gate is likely to cost.
    claim: Usage,
    /// The plan against whose limit it counts.
    payer: Option<PlanId>,
    /// A turn writes its memories beside its reply, so there can be two.
    under_way: BTreeMap<Purpose, CallProgress>,
}

#[derive(Default)]
struct Average {
    total: Usage,
    calls: u64,
}

/// What the calls under way are likely to cost, by the plan that pays and the server that they wait
/// for, if they do.
type Claims = BTreeMap<(Option<PlanId>, Option<String>), Usage>;

impl OwnCalls {
    pub fn is_at_gate(&self) -> bool {
        self.is_at_gate
    }

    fn spent(&self) -> Usage {
        self.under_way.values().map(|call| call.spent).sum()
    }

    fn likely_cost(&self) -> Usage {
        let spent = self.spent();
        if spent.counted() > self.claim.counted() { spent } else { self.claim }
    }
}

impl Average {
    /// An average call, or more for a longer prompt.
    fn correct(&self, forecast: Usage) -> Usage {
        let prompt = Usage { output_tokens: 0, ..forecast }.counted();
        let reply = self.total.output_tokens / self.calls;
        let tokens = (self.total.counted() / self.calls).max(prompt.saturating_add(reply));
        let share = tokens as f64 / self.total.counted().max(1) as f64;
        let dollars = self.total.dollars.map(|dollars| dollars * share);
        Usage { input_tokens: tokens, dollars, ..Usage::default() }
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// A worker is about to call a model.
    pub(super) fn line_up(&mut self, worker: &WorkerId, forecast: Usage) {
        let payer = self.state.payer(&worker.job).map(|plan| plan.header.id.clone());
        let Some(running) = self.running.get_mut(&worker.job) else { return };
        running.calls = OwnCalls { is_at_gate: true, payer, ..OwnCalls::default() };
        self.calls.at_gate.push_back((worker.clone(), forecast));
        self.is_stale = true;
    }

    pub(super) fn note_progress(&mut self, job: &Job, purpose: Purpose, progress: CallProgress) {
        let Some(running) = self.running.get_mut(job) else { return };
        running.calls.under_way.insert(purpose, progress);
        self.note_whether_waiting(job);
    }

    /// Its reply is recorded next, and then counts in place of its claim.
    pub(super) fn note_reply(&mut self, job: &Job, purpose: Purpose, usage: Usage) {
        self.end_call(job, purpose);
        if let Job::Step { plan_id, step_id, item: Some(_), .. } = job {
            let steps = self.calls.of_items.entry(plan_id.clone()).or_default();
            let average = steps.entry(step_id.clone()).or_default();
            average.total += usage;
            average.calls += 1;
        }
    }

    pub(super) fn note_failure(&mut self, job: &Job, subject: Subject, purpose: Purpose) {
        if let Some(call) = self.end_call(job, purpose) {
            self.record_without_reply(subject, call);
        }
        self.is_stale = true;
    }

    /// The worker has been ended, whatever it was doing.
    pub(super) fn note_stop(&mut self, job: Job, running: RunningWorker) {
        self.calls.waiting.remove(&job);
        if running.calls.spent().tokens() > 0 {
            self.calls.stopped.push((job, running));
        }
    }

    /// A worker is ended by an event, so what its call has cost comes after that, when its job may be
    /// gone. It counts for its plan if that is still there, and in any case for the day.
    pub(super) fn record_stopped_calls(&mut self) {
        for (job, running) in std::mem::take(&mut self.calls.stopped) {
            let RunningWorker { subject: own, calls, .. } = running;
            let state = &self.state;
            let mut plans = job.plan_id().into_iter().chain(&calls.payer);
            let plan = plans.find_map(|id| state.unfinished.get(id));
            let subject = plan.map_or_else(
                || Subject {
                    chain_id: own.chain_id,
                    conversation_id: (own.conversation_id)
                        .filter(|id| state.conversations.contains_key(id)),
                    ..Subject::agent(own.agent)
                },
                Subject::plan,
            );
            for call in calls.under_way.into_values() {
                self.record_without_reply(subject.clone(), call);
            }
        }
    }

    /// Ends the calls that may not go on, and lets those begin that may.
    pub(super) fn review_calls(&mut self) {
        self.record_stopped_calls();
        for job in self.calls.waiting.clone() {
            self.stop_if_held_up(&job);
        }
        self.record_stopped_calls();
        self.admit_calls();
        self.calls.of_items.retain(|id, _| self.state.unfinished.contains_key(id));
    }

    /// How many steps and items wait for each server.
    pub(super) fn waiting_by_server(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for job in self.calls.waiting.iter().filter(|job| job.plan_id().is_some()) {
            *counts.entry(self.server_of(job)).or_default() += 1;
        }
        counts
    }

    fn server_of(&self, job: &Job) -> &str {
        let plan = job.plan_id().and_then(|id| self.state.plans.get(id));
        let model = plan.and_then(|plan| plan.step_spec(plan.current(job)?.step).model());
        let settings = self.running.get(job).and_then(|running| self.settings(&running.root));
        settings.map_or("", |settings| settings.server_of(model))
    }

    fn end_call(&mut self, job: &Job, purpose: Purpose) -> Option<CallProgress> {
        let calls = &mut self.running.get_mut(job)?.calls;
        let ended = calls.under_way.remove(&purpose);
        if calls.under_way.is_empty() {
            calls.claim = Usage::default();
        }
        self.note_whether_waiting(job);
        ended
    }

    fn note_whether_waiting(&mut self, job: &Job) {
        let calls = &self.running[job].calls.under_way;
        let is_waiting = !calls.is_empty() && calls.values().all(|call| call.is_waiting);
        if is_waiting {
            self.is_stale |= self.calls.waiting.insert(job.clone());
        } else {
            self.calls.waiting.remove(job);
        }
    }

    fn record_without_reply(&mut self, subject: Subject, call: CallProgress) {
        if call.spent.tokens() > 0 {
            let reply = ModelReply { model: call.model, usage: call.spent, ..Default::default() };
            let reply = Box::new(reply);
            self.record(subject, EventKind::LlmCalled { purpose: Purpose::Failed, reply });
        }
    }

    /// Its next request would be paid for, so it is held to what holds at the gate.
    fn stop_if_held_up(&mut self, job: &Job) {
        let Some(running) = self.running.get(job) else { return };
        let (subject, root) = (running.subject.clone(), running.root.clone());
        // Streams that keep breaking are paid for too. It asks once they are on record.
        let spent = running.calls.spent();
        let has_used_up = self.could_use_up(&root, running.calls.payer.as_ref(), spent, spent);
        let stop = self.hold_up(job, &root, Gate::ModelCall(Usage::default()));
        if let Some(stop) = stop.or(has_used_up.then_some(Stop::Suspended)) {
            self.on_ended(job, subject, &root, Err(stop));
        }
    }

    fn admit_calls(&mut self) {
        if self.calls.at_gate.is_empty() {
            return;
        }
        let mut claims = self.claims();
        // Those behind a call that has to wait would find the same, if they have the same limits.
        let mut crowded = BTreeSet::new();
        for (worker, forecast) in std::mem::take(&mut self.calls.at_gate) {
            let job = &worker.job;
            let Some(running) = self.running.get(job).filter(|own| own.serial == worker.serial)
            else {
                continue;
            };
            let (root, payer) = (running.root.clone(), running.calls.payer.clone());
            if let Some(stop) = self.hold_up(job, &root, Gate::ModelCall(forecast)) {
                self.on_ended(job, self.running[job].subject.clone(), &root, Err(stop));
                continue;
            }
            let limits = (root, payer, self.server_of(job).to_owned());
            if crowded.contains(&limits) || self.is_crowded(job, &claims) {
                crowded.insert(limits);
                self.calls.at_gate.push_back((worker, forecast));
                continue;
            }
            let claim = self.average_of(job).map_or(forecast, |average| average.correct(forecast));
            if let Some(running) = self.running.get_mut(job) {
                running.calls.is_at_gate = false;
                running.calls.claim = claim;
                *claims.entry((running.calls.payer.clone(), None)).or_default() += claim;
            }
            self.open_gate(&worker);
        }
    }

    fn average_of(&self, job: &Job) -> Option<&Average> {
        let Job::Step { plan_id, step_id, .. } = job else { return None };
        self.calls.of_items.get(plan_id)?.get(step_id)
    }

    fn claims(&self) -> Claims {
        let mut claims = Claims::new();
        for (job, RunningWorker { calls, .. }) in &self.running {
            let awaited = self.calls.waiting.contains(job).then(|| self.server_of(job).to_owned());
            *claims.entry((calls.payer.clone(), awaited)).or_default() += calls.likely_cost();
        }
        claims
    }

    /// Whether the calls under way could use up one of this job's limits.
    fn is_crowded(&self, job: &Job, claims: &Claims) -> bool {
        let own = &self.running[job];
        let server = self.server_of(job);
        let mut for_plan = Usage::default();
        let mut for_day = Usage::default();
        for ((payer, awaited), &cost) in claims {
            // An outage can last an hour. If a limit is reached meanwhile, those calls are stopped.
            if awaited.as_ref().is_some_and(|awaited| awaited != server) {
                continue;
            }
            for_day += cost;
            if *payer == own.calls.payer {
                for_plan += cost;
            }
        }
        self.could_use_up(&own.root, own.calls.payer.as_ref(), for_plan, for_day)
    }

    /// Whether it would reach a limit, if so much more were spent.
    fn could_use_up(
        &self,
        root: &ChainId,
        payer: Option<&PlanId>,
        for_plan: Usage,
        for_day: Usage,
    ) -> bool {
        let Some(settings) = self.settings(root) else { return false };
        let plan = payer.and_then(|id| self.state.plans.get(id));
        let uses_up_plan = plan.is_some_and(|plan| {
            let progress = plan.progress();
            settings.plan_budget.raised(progress.granted).is_used_up_by(progress.metered, for_plan)
        });
        uses_up_plan
            || settings.day_budget.is_used_up_by(self.state.spend.metered(self.now), for_day)
    }
}

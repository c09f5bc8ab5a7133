//! Decides what happens next, and does none of it. It reads no file and no clock, so a simulation
//! can drive it through any order of inputs; the engine's runtime carries out its effects.
//!
//! An event changes the state at once, so that the next decision sees it. But nothing outside hears
//! of it, and no worker acts on it, until the writer has synced it: see [`Coordinator::post`].

mod calls;
mod chains;
mod checkpoints;
mod clients;
mod control;
mod conversations;
mod ending;
pub mod job;
mod orders;
mod phases;
mod questions;
mod recovery;
mod reports;
mod revising;
mod schedule;
mod settings;
#[cfg(test)]
mod simulation;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use calls::CallsUnderWay;
use chains::Stopwatches;
use checkpoints::Checkpoints;
use clients::Client;
pub use clients::ClientId;
pub use ending::OwnerLifetime;
pub use orders::{Order, OrderAction, PlanControl, SurveyedPlan};
pub use phases::{PhaseEnd, Transition};
use reports::RunningWorker;
pub use settings::{Budget, ChainSettings};

use job::{JobTask, Permit, WorkerId, WorkerReport};
use reyn_core::link::{ClientRole, Farewell, ToClient};
use reyn_core::plan::Plan;
use reyn_core::state::{Commit, FoundPlan, UnreadablePlan};
use reyn_core::state::{LastSeen, State};
use reyn_protocol::{ChainId, Event, EventKind, Job, PlanId, Refusal, Seq, Subject};

/// `C` is what a chain runs with. The coordinator reads its [`ChainSettings`], and hands the rest on.
pub enum Input<C> {
    /// `idle` is how long the client's settings let an engine stay with nothing to do.
    Attached {
        client: ClientId,
        role: ClientRole,
        idle: Duration,
    },
    Detached(ClientId),
    /// A client's command by its number: checked against the world, or refused by that check.
    Order(ClientId, u64, Result<Order<C>, Refusal>),
    Report(WorkerId, WorkerReport),
    Loaded(PlanId, Result<FoundPlan, Refusal>),
    /// Every event up to `seq` is durable.
    Synced {
        seq: Seq,
        log_bytes: u64,
    },
    Checkpointed {
        bytes: u64,
    },
    /// The project's files were deleted under the engine, which the writer noticed at `since`.
    Vanished {
        since: Timestamp,
    },
    WriteFailed(String),
    Close(Farewell),
    /// Close, if nothing would be cut short.
    Retire,
}

pub enum Effect<C> {
    Commit(Commit),
    /// Of the state as it is now, with these plans; `None` means that every file is written anew.
    Checkpoint(Option<Vec<Plan>>),
    /// Read a plan that is not in memory.
    Load(PlanId),
    Spawn(WorkerId, Arc<C>, JobTask),
    /// Let a worker through the gate that it waits at.
    Open(WorkerId, Permit),
    Cancel(WorkerId),
    Notify(Arc<C>, Arc<Event>),
    Send(ClientId, ToClient),
    /// Nothing more will be sent to this client.
    Dismiss(ClientId),
    MarkSeen(LastSeen),
    /// Call [`Coordinator::handle`] by then, even with no input. It replaces the last one.
    WakeAt(Option<Timestamp>),
    /// The last effect.
    Leave(Farewell),
}

pub struct Coordinator<C> {
    state: State,
    unreadable: BTreeMap<PlanId, UnreadablePlan>,
    now: Timestamp,
    random: Rng,
    effects: Vec<Effect<C>>,
    /// What has not been given to the writer yet.
    commit: Commit,
    synced: Seq,
    /// Effects that wait for an event to be synced.
    outbox: VecDeque<(Seq, Effect<C>)>,
    checkpoints: Checkpoints,
    /// The chains that this process may work on, each with what it runs with. Others are left as
    /// they were found.
    awake: BTreeMap<ChainId, Arc<C>>,
    running: BTreeMap<Job, RunningWorker>,
    workers_started: u64,
    calls: CallsUnderWay,
    /// The running units that want to land. It is the turn of the first.
    landing_line: VecDeque<Job>,
    stopwatches: Stopwatches,
    clients: BTreeMap<ClientId, Client>,
    /// Orders that wait for their plan to be read.
    parked: BTreeMap<PlanId, Vec<(ClientId, u64, Order<C>)>>,
    tenure: OwnerLifetime,
    /// Set by whatever may let work start or end.
    is_stale: bool,
    closing: Option<Farewell>,
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// `state` holds the events up to `checkpointed`, and any later ones from the log. `seed` draws
    /// the ids of questions.
    pub fn new(
        state: State,
        unreadable: BTreeMap<PlanId, UnreadablePlan>,
        checkpointed: Seq,
        tenure: OwnerLifetime,
        (now, seed): (Timestamp, u64),
    ) -> Self {
        let mut coordinator = Self {
            checkpoints: Checkpoints::new(checkpointed, now),
            synced: state.seq,
            state,
            unreadable,
            now,
            random: Rng::with_seed(seed),
            effects: Vec::new(),
            commit: Commit::default(),
            outbox: VecDeque::new(),
            awake: BTreeMap::new(),
            running: BTreeMap::new(),
            workers_started: 0,
            calls: CallsUnderWay::default(),
            landing_line: VecDeque::new(),
            stopwatches: Stopwatches::default(),
            clients: BTreeMap::new(),
            parked: BTreeMap::new(),
            tenure,
            is_stale: false,
            closing: None,
        };
        coordinator.interrupt_all();
        coordinator
    }

    /// Inputs that come together share one sync.
    pub fn handle(
        &mut self,
        now: Timestamp,
        inputs: impl IntoIterator<Item = Input<C>>,
    ) -> Vec<Effect<C>> {
        self.is_stale |= self.stopwatches.advance(self.now, now);
        self.now = now;
        // If the clock has been set back, a wait starts afresh and does not grow by as much.
        self.checkpoints.last_event = self.checkpoints.last_event.min(now);
        self.tenure.note_time(now);
        for input in inputs {
            self.take(input);
        }
        if self.closing.is_none() && self.is_stale {
            self.reconcile();
            self.settle_followers();
            self.let_ended_chains_sleep();
            self.is_stale = false;
        }
        self.close_if_idle();
        if !self.commit.events.is_empty() {
            self.effects.push(Effect::Commit(std::mem::take(&mut self.commit)));
        }
        self.checkpoint_if_due();
        let last = self.leaving().map_or_else(|| Effect::WakeAt(self.alarm()), Effect::Leave);
        self.effects.push(last);
        std::mem::take(&mut self.effects)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn unreadable(&self) -> &BTreeMap<PlanId, UnreadablePlan> {
        &self.unreadable
    }

    /// What a chain runs with, if it is awake.
    pub fn context(&self, root: &ChainId) -> Option<&Arc<C>> {
        self.awake.get(root)
    }

    fn settings(&self, root: &ChainId) -> Option<&ChainSettings> {
        self.awake.get(root).map(|context| (**context).as_ref())
    }

    fn take(&mut self, input: Input<C>) {
        match input {
            Input::Synced { seq, log_bytes } => self.on_synced(seq, log_bytes),
            Input::Checkpointed { bytes } => self.on_checkpointed(bytes),
            Input::Vanished { since } => self.on_vanished(since),
            Input::WriteFailed(error) => self.halt(&error),
            Input::Attached { client, role, idle } => self.attach(client, role, idle),
            Input::Detached(client) => self.detach(client),
            _ if self.closing.is_some() => {}
            Input::Order(client, number, order) => self.on_order(client, number, order),
            Input::Report(worker, report) => self.on_report(&worker, report),
            Input::Loaded(id, found) => self.on_loaded(&id, found),
            Input::Close(farewell) => self.close(farewell),
            Input::Retire if self.is_idle() => self.close(Farewell::Left),
            Input::Retire => {}
        }
    }

    fn alarm(&self) -> Option<Timestamp> {
        // Once its time is up, the engine waits only for the writer.
        let end = self.tenure.end().filter(|&end| end > self.now);
        let alarms = [self.checkpoint_due(), self.stopwatches.alarm(self.now), end];
        alarms.into_iter().flatten().min()
    }

    /// The only way that the state changes.
    fn record(&mut self, mut subject: Subject, kind: EventKind) {
        subject.conversation_id = self.conversation_of(&subject, &kind);
        let is_top = self.answers_to_operator(&subject);
        let root = self.state.root(&subject).cloned();
        let event = Arc::new(Event { seq: self.state.seq + 1, ts: self.now, kind, subject });
        self.state.apply(&event);
        self.is_stale = true;
        self.checkpoints.last_event = self.now;
        self.cancel_ousted(&event.kind);
        let root = root.as_ref().or(self.state.root(&event.subject)).cloned();
        let root = root.as_ref().or(event.subject.chain_id.as_ref());
        self.publish(&event, root);
        let is_news = match event.kind {
            EventKind::PlanCompleted { .. }
            | EventKind::PlanFailed { .. }
            | EventKind::PlanAborted { .. } => is_top,
            EventKind::QuestionAsked { .. } => true,
            _ => false,
        };
        if let Some(context) = root.filter(|_| is_news).and_then(|root| self.awake.get(root)) {
            self.post(Effect::Notify(context.clone(), event.clone()));
        }
        self.commit.events.push(event);
    }

    fn answers_to_operator(&self, subject: &Subject) -> bool {
        let header = subject.own_plan().and_then(|id| self.state.unfinished.get(id));
        header.is_some_and(|header| !header.awaited)
    }

    /// Holds `effect` back until all that has been recorded so far is on disk.
    fn post(&mut self, effect: Effect<C>) {
        if self.state.seq <= self.synced {
            self.effects.push(effect);
        } else {
            self.outbox.push_back((self.state.seq, effect));
        }
    }

    fn on_synced(&mut self, seq: Seq, log_bytes: u64) {
        (self.synced, self.checkpoints.log_bytes) = (seq, log_bytes);
        while let Some((_, effect)) = self.outbox.pop_front_if(|(after, _)| *after <= seq) {
            self.effects.push(effect);
        }
    }

    /// Brings a plan into the state, here and in every console.
    fn admit(&mut self, plan: Plan) {
        self.show_plan(&plan);
        self.state.insert_plan(plan);
    }

    fn start_plan(&mut self, plan: Plan) {
        let (header, spec) = (plan.header.clone(), plan.spec().clone());
        let (goal, steps) = (plan.goal().clone(), spec.steps.len());
        self.admit(plan);
        self.commit.plans.push((header.clone(), spec));
        self.record(
            Subject::plan(&header),
            EventKind::PlanStarted { goal, steps, header: Box::new(header) },
        );
    }
}

//! All that surrounds the coordinator. It stands in for the runtime, and carries out the effects.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::Sabotage;
use super::chance::{ChainContext, Chance};
use super::clients::Client;
use super::disk::{Disk, through_json};
use super::invariants::{check_same, check_same_plan};
use super::ledger::Ledger;
use super::report::{Totals, Trace};
use super::workers::{Surroundings, Worker};
use crate::job::{Gate, JobTask, WorkerId, WorkerReport};
use crate::{ClientId, Coordinator, Effect, Input, Order, OwnerLifetime};
use reyn_core::link::{Farewell, ToClient};
use reyn_core::plan::Plan;
use reyn_core::state::{FoundPlan, State};
use reyn_core::tape::{Tape, TapeEntry};
use reyn_protocol::{ChainId, Job, PlanId};

/// 2026-01-05, shortly before midnight, when the daily limit starts afresh.
const START: Timestamp = Timestamp::constant(1_767_657_595, 0);
/// More starts than this of one job, with nothing done and no command between, would never end.
const FRUITLESS_STARTS: u32 = 3;

/// What tasks of the runtime are busy with. They end in any order.
pub enum Errand {
    Admit(ClientId, u64, Order<ChainContext>),
    Load(PlanId),
}

pub struct World {
    pub chance: Chance,
    pub now: Timestamp,
    pub disk: Disk,
    pub ledger: Ledger,
    /// What each chain last ran with, as the user's saved flags have it.
    pub saved: BTreeMap<ChainId, Arc<ChainContext>>,
    pub totals: Totals,
    pub trace: Trace,
    pub sabotage: Option<Sabotage>,
    /// What an event adds to the log. A large one brings checkpoints into the midst of work.
    event_bytes: u64,
    /// Numbers clients and commands.
    pub serial: u64,
    pub processes: u32,

    // These end with their process.
    pub coordinator: Coordinator<ChainContext>,
    pub inbox: VecDeque<Input<ChainContext>>,
    pub errands: Vec<Errand>,
    pub workers: Vec<Worker>,
    pub clients: BTreeMap<ClientId, Client>,
    pub alarm: Option<Timestamp>,
    pub is_halted: bool,
    /// For each job: the length of its tape at its last start, and how often it has been that.
    starts: BTreeMap<Job, (usize, u32)>,
}

impl World {
    pub fn new(number: u64, sabotage: Option<Sabotage>, totals: Totals) -> Self {
        let mut chance = Chance::new(number);
        let mut disk = Disk::default();
        disk.serialises = chance.percent(3);
        let tenure = OwnerLifetime::new(true);
        Self {
            event_bytes: chance.one_of([300, 300, 200_000, 1_000_000]),
            chance,
            now: START,
            disk,
            ledger: Ledger::default(),
            saved: BTreeMap::new(),
            totals,
            trace: Trace::default(),
            sabotage,
            serial: 0,
            processes: 1,
            coordinator: Coordinator::new(State::default(), [].into(), 0, tenure, (START, number)),
            inbox: VecDeque::new(),
            errands: Vec::new(),
            workers: Vec::new(),
            clients: BTreeMap::new(),
            alarm: None,
            is_halted: false,
            starts: BTreeMap::new(),
        }
    }

    fn sabotages(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub fn live_workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| !worker.is_cancelled)
    }

    /// Gives the coordinator the first `count` inputs that wait for it.
    pub fn deliver(&mut self, count: usize) {
        let inputs: Vec<_> = self.inbox.drain(..count).collect();
        for input in &inputs {
            match input {
                Input::Order(..) => self.starts.clear(),
                Input::WriteFailed(_) => self.is_halted = true,
                Input::Report(id, _) if self.live_workers().all(|worker| worker.id != *id) => {
                    self.totals.count("late reports");
                }
                _ => {}
            }
        }
        let (mut farewell, mut has_changed) = (None, false);
        for effect in self.coordinator.handle(self.now, inputs) {
            assert!(farewell.is_none(), "an effect follows the last");
            has_changed |= matches!(effect, Effect::Commit(_) | Effect::Cancel(_));
            match effect {
                Effect::Leave(last) => farewell = Some(last),
                effect => self.carry_out(effect),
            }
        }
        if has_changed && !self.is_halted {
            self.check_workers();
        }
        if self.inbox.is_empty() && !self.is_halted {
            self.check_calls();
        }
        if let Some(farewell) = farewell {
            self.leave(&farewell);
        }
    }

    fn carry_out(&mut self, effect: Effect<ChainContext>) {
        match effect {
            Effect::Commit(commit) => {
                for event in &commit.events {
                    self.trace.event(event);
                }
                if self.sabotages(Sabotage::AcknowledgeBeforeSync) {
                    let seq = self.coordinator.state().seq;
                    self.inbox.push_back(Input::Synced { seq, log_bytes: 0 });
                }
                self.disk.queue(commit);
            }
            Effect::Checkpoint(plans) => self.begin_checkpoint(plans.expect("no file vanishes")),
            Effect::Load(id) => self.errands.push(Errand::Load(id)),
            Effect::Spawn(id, settings, task) => self.spawn(id, settings, &task),
            Effect::Open(id, permit) => {
                if let Some(worker) = self.workers.iter_mut().find(|worker| worker.id == id) {
                    worker.take_permit(permit);
                }
                self.check_turn_to_land();
            }
            Effect::Cancel(id) => {
                let worker = self.workers.iter_mut().find(|worker| worker.id == id);
                worker.expect("an unknown worker is cancelled").is_cancelled = true;
                self.workers.retain(|worker| worker.id != id || worker.can_run());
            }
            Effect::Notify(_, event) => {
                self.ledger.notify(event.seq);
                self.totals.count("notifications");
            }
            Effect::Send(client, message) => self.send(client, message),
            Effect::Dismiss(client) => {
                self.clients.remove(&client).iter().for_each(Client::check_dismissed);
            }
            Effect::MarkSeen(seen) => self.ledger.check_durable(seen.seq, "the mark of the seen"),
            Effect::WakeAt(at) => {
                assert!(at.is_none_or(|at| at > self.now), "an alarm in the past spins the engine");
                self.alarm = at;
            }
            Effect::Leave(_) => unreachable!(),
        }
    }

    fn send(&mut self, id: ClientId, message: ToClient) {
        let is_doubled =
            self.sabotages(Sabotage::SendEventTwice) && matches!(message, ToClient::Event(_));
        let Some(client) = self.clients.get_mut(&id) else { return };
        // Its events have been through JSON on their way to the log.
        let is_whole = matches!(message, ToClient::State(_) | ToClient::Plan(_));
        let message =
            if self.disk.serialises && is_whole { through_json(&message) } else { message };
        if is_doubled {
            client.receive(message.clone(), &self.ledger, &mut self.totals);
        }
        client.receive(message, &self.ledger, &mut self.totals);
    }

    fn spawn(&mut self, id: WorkerId, settings: Arc<ChainContext>, task: &JobTask) {
        let length = task.tape().entries().len();
        let (last, starts) = self.starts.entry(id.job.clone()).or_default();
        (*last, *starts) = (length, if *last == length { *starts + 1 } else { 1 });
        assert!(*starts <= FRUITLESS_STARTS, "{:?} starts over and over, to no end", id.job);
        let mut worker = Worker::new(id, settings, task, self.coordinator.state());
        if self.sabotages(Sabotage::ForgetTape) && matches!(task, JobTask::Step(_)) {
            let has_children = self.ledger.state.unfinished.values().any(|plan| plan.awaited);
            let is_call = |entry: &TapeEntry| {
                !matches!(entry, TapeEntry::Said { .. } | TapeEntry::Child { .. })
            };
            if !has_children && task.tape().entries().iter().all(is_call) {
                worker.read(&Tape::default());
            }
        }
        self.workers.push(worker);
        self.check_room();
    }

    pub fn run_worker(&mut self, at: usize) {
        let Self { now, chance, disk, ledger, totals, sabotage, .. } = self;
        let mut around =
            Surroundings { now: *now, chance, disk, ledger, totals, sabotage: *sabotage };
        let worker = &mut self.workers[at];
        let mut reports = worker.run(&mut around);
        match sabotage {
            Some(Sabotage::LoseWorkersEnd) => {
                reports.retain(|r| !matches!(r, WorkerReport::Ended(_)));
            }
            Some(Sabotage::OpenGateBeforeSync) => {
                worker.gate.take_if(|gate| *gate == Gate::Committed);
            }
            _ => {}
        }
        self.inbox
            .extend(reports.into_iter().map(|report| Input::Report(worker.id.clone(), report)));
        if worker.is_cancelled {
            self.workers.remove(at);
        }
    }

    pub fn run_errand(&mut self, at: usize) {
        let input = match self.errands.remove(at) {
            Errand::Admit(client, number, order) => Input::Order(client, number, Ok(order)),
            Errand::Load(id) => {
                let found = self.disk.find(&id);
                if let Ok(FoundPlan::Plan(plan)) = &found {
                    let original = self.ledger.state.plans.get(&id);
                    check_same_plan("what is read back", plan, original.expect("it was removed"));
                    self.totals.count("plans read back");
                }
                Input::Loaded(id, found)
            }
        };
        self.inbox.push_back(input);
    }

    fn begin_checkpoint(&mut self, mut plans: Vec<Plan>) {
        let state = self.coordinator.state();
        self.trace.note(format_args!("  a checkpoint begins at #{}", state.seq));
        if self.sabotages(Sabotage::DropChangedPlans) {
            plans.retain(|plan| plan.progress().outcome.is_some());
        }
        if !self.sabotages(Sabotage::LeaveSnapshotsUnstamped) {
            for plan in &mut plans {
                plan.stamp(state.seq);
            }
        }
        self.disk.begin_checkpoint(state, plans);
    }

    /// One round of the writer: all that is queued, and then a piece of the checkpoint.
    pub fn write(&mut self) {
        let commit = self.disk.append(usize::MAX);
        if let Some(last) = commit.events.last() {
            self.trace.note(format_args!("  durable up to #{}", last.seq));
            self.ledger.enter(&commit, &mut self.totals);
            self.disk.project(&commit.events);
            let log_bytes = self.disk.log.len() as u64 * self.event_bytes;
            self.inbox.push_back(Input::Synced { seq: last.seq, log_bytes });
            // The next round finds the same, so that a fault can come between the two.
            if self.chance.percent(50) {
                return;
            }
        }
        if self.disk.advance_checkpoint() {
            self.trace.note(format_args!("  the checkpoint is on disk"));
            self.totals.count("checkpoints");
            if self.chance.percent(70) {
                self.disk.trim();
                self.totals.count("log trims");
            }
            self.inbox.push_back(Input::Checkpointed { bytes: 1000 });
        }
    }

    pub fn fail_write(&mut self) {
        self.trace.note(format_args!("A WRITE FAILS"));
        self.totals.count("failed writes");
        self.disk.fail();
        self.inbox.push_back(Input::WriteFailed("no space left".into()));
    }

    pub fn crash(&mut self) {
        self.totals.count("crashes");
        if self.sabotages(Sabotage::LoseAcknowledgedCommit) {
            self.disk.log.pop();
        }
        let queued = self.disk.queued.events.len();
        let kept = self.chance.random.usize(..=queued);
        if (1..queued).contains(&kept) {
            self.totals.count("crashes that cut a commit");
        }
        self.ledger.enter(&self.disk.append(kept), &mut self.totals);
        self.trace.note(format_args!("CRASH, with the log at #{}", self.ledger.state.seq));
        self.restart();
    }

    fn leave(&mut self, farewell: &Farewell) {
        self.trace.note(format_args!("THE ENGINE LEAVES: {farewell:?}"));
        self.totals.count("farewells");
        assert_eq!(matches!(farewell, Farewell::Halted(_)), self.is_halted, "the wrong farewell");
        assert!(self.live_workers().next().is_none(), "the engine leaves a worker behind");
        assert!(!self.disk.is_busy(), "the engine leaves before its last write");
        for client in self.clients.values() {
            client.check_farewell(&self.ledger);
        }
        self.restart();
    }

    fn restart(&mut self) {
        if self.disk.has_snapshot_ahead() {
            self.totals.count("restarts with a snapshot ahead");
        }
        let loaded = self.disk.open();
        check_same("a restart", &loaded.state, &self.ledger.state);
        for id in loaded.state.plans.keys() {
            assert!(self.ledger.state.plans.contains_key(id), "a restart brings back plan {id}");
        }
        let tenure = OwnerLifetime::new(!self.chance.percent(self.chance.rates.crashes * 8));
        let chance = (self.now, self.chance.random.u64(..));
        self.coordinator =
            Coordinator::new(loaded.state, loaded.unreadable, loaded.checkpointed, tenure, chance);
        self.inbox.clear();
        self.errands.clear();
        self.workers.clear();
        self.clients.clear();
        self.starts.clear();
        self.is_halted = false;
        self.processes += 1;
        self.deliver(0);
        self.check_workers();
    }
}

//! One schedule: a storm in which anything may come next, and then a calm in which all must end.

use jiff::SignedDuration;

use super::chance::Rates;
use super::operator::{DEEDS, Deed};
use super::workers::Worker;
use super::world::World;

/// Bounds on the calm. Work that exceeds one would never end.
const MOVES_TO_REST: usize = 5000;
const ROUNDS_OF_ATTENDING: usize = 20;
const ALARMS_TO_LEAVE: usize = 10;

#[derive(Clone, Copy)]
enum Move {
    Deliver,
    RunWorker,
    RunErrand,
    Write,
    Operate,
    Wait,
    Crash,
    FailWrite,
}

impl World {
    pub fn run(&mut self) {
        self.totals.count("schedules");
        if self.disk.serialises {
            self.totals.count("schedules through serde");
        }
        self.trace.note(format_args!("{:?}", self.chance.rates));
        self.storm();
        self.calm();
        self.desert();
    }

    fn storm(&mut self) {
        let is_needed = |deed| matches!(deed, Deed::Answer | Deed::Resume);
        let deeds =
            DEEDS.into_iter().filter(|(_, deed)| is_needed(*deed) || self.chance.percent(50));
        let deeds: Vec<_> = deeds.collect();
        let first = self.chance.one_of([Deed::Send, Deed::RunPlan]);
        self.operate(first);
        // A slow disk keeps much unacknowledged, and a fast one lets work get far.
        let (disk, operator) = (self.chance.one_of([10, 60, 60]), self.chance.one_of([5, 15]));
        let mut processes = self.processes;
        for _ in 0..self.chance.one_of([15, 30, 30, 50, 120]) {
            let is_idle = self.workers.is_empty() && self.ledger.state.unfinished.is_empty();
            if is_idle && self.chance.percent(5) {
                return;
            }
            let crashes = u32::from(self.chance.rates.crashes);
            let stakes = if self.workers.iter().any(Worker::is_acting) { 10 } else { 1 };
            let mut moves = self.pending_moves(disk).to_vec();
            let is_writing = u32::from(self.disk.is_busy());
            moves.extend([
                (operator, Move::Operate),
                (4, Move::Wait),
                (crashes * stakes, Move::Crash),
                (crashes.div_ceil(2) * is_writing, Move::FailWrite),
            ]);
            let next = self.chance.weighted(&moves);
            self.make(next, &deeds);
            let is_new = std::mem::replace(&mut processes, self.processes) < self.processes;
            if is_new && self.chance.percent(70) {
                self.recover();
            }
        }
    }

    /// What can happen with no fault, no command and no wait. The rest weighs nothing.
    fn pending_moves(&self, disk: u32) -> [(u32, Move); 4] {
        let workers = self.workers.iter().filter(|worker| worker.can_run()).count() as u32;
        [
            (40 * u32::from(!self.inbox.is_empty()), Move::Deliver),
            (30 * workers, Move::RunWorker),
            (20 * self.errands.len() as u32, Move::RunErrand),
            (disk * u32::from(self.disk.is_busy()), Move::Write),
        ]
    }

    fn make(&mut self, next: Move, deeds: &[(u32, Deed)]) {
        self.now += SignedDuration::from_millis(self.chance.random.i64(0..20));
        match next {
            Move::Deliver => {
                let count = self.chance.random.usize(1..=self.inbox.len());
                return self.deliver(count);
            }
            Move::RunWorker => {
                let ready = (0..self.workers.len()).filter(|&at| self.workers[at].can_run());
                let at = self.chance.among(ready).unwrap();
                self.run_worker(at);
            }
            Move::RunErrand => {
                let at = self.chance.random.usize(..self.errands.len());
                self.run_errand(at);
            }
            Move::Write => self.write(),
            Move::Operate => {
                // Many deeds have nothing to be done to.
                let _ = (0..4).find_map(|_| {
                    let deed = self.chance.weighted(deeds);
                    self.operate(deed)
                });
            }
            Move::Wait => self.wait(),
            Move::Crash => self.crash(),
            Move::FailWrite => self.fail_write(),
        }
        let is_due = self.alarm.is_some_and(|alarm| alarm <= self.now);
        if is_due || (!self.inbox.is_empty() && self.chance.percent(75)) {
            self.deliver(self.inbox.len());
        }
    }

    /// Long enough for a checkpoint, for an engine to leave, for another day; or the clock is set back.
    fn wait(&mut self) {
        let millis = self.chance.weighted(&[(12, 400), (2, 11_000), (1, 90_000_000), (1, -2000)]);
        self.trace.note(format_args!("{millis} ms pass"));
        self.now += SignedDuration::from_millis(millis);
        let state = self.coordinator.state();
        if self.clients.values().any(|client| client.compare(state)) {
            self.totals.count("consoles compared");
        }
    }

    fn come_to_rest(&mut self) {
        for _ in 0..MOVES_TO_REST {
            let moves = self.pending_moves(30);
            if moves.iter().any(|(weight, _)| *weight > 0) {
                let next = self.chance.weighted(&moves);
                self.make(next, &[]);
            } else if self.is_halted {
                // It waits a while for the client that started it.
                self.now = self.alarm.expect("a halted engine hangs with no alarm");
                self.deliver(0);
            } else {
                return self.check_at_rest();
            }
        }
        panic!("the work never comes to rest");
    }

    fn calm(&mut self) {
        self.trace.note(format_args!("THE FAULTS STOP"));
        self.chance.rates = Rates::default();
        self.saved.clear();
        for _ in 0..ROUNDS_OF_ATTENDING {
            self.come_to_rest();
            let state = self.coordinator.state();
            if state.unfinished.is_empty() && state.turns.is_empty() {
                assert_eq!(state.questions, [], "questions outlive their work");
                return self.ledger.check_all_answered();
            }
            self.attend();
        }
        let state = self.coordinator.state();
        panic!("work hangs: plans {:?}, turns {:?}", state.unfinished.keys(), state.turns.keys());
    }

    /// With no work and no client the engine leaves, by its own alarms.
    fn desert(&mut self) {
        for client in self.clients.keys().copied().collect::<Vec<_>>() {
            self.hang_up(client);
        }
        let processes = self.processes;
        for _ in 0..ALARMS_TO_LEAVE {
            self.deliver(self.inbox.len());
            while self.disk.is_busy() {
                self.write();
            }
            if self.processes > processes {
                return;
            }
            if self.inbox.is_empty() {
                self.now = self.alarm.expect("an idle engine hangs with no alarm");
            }
        }
        panic!("an idle engine never leaves");
    }
}

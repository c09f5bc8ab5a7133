//! What must hold of a whole state, and of the workers beside it.

use std::collections::BTreeSet;

use super::world::World;
use reyn_core::plan::{Plan, PlanProgress, StepState, UnitPlace};
use reyn_core::state::{PlanStatus, State, TurnState};
use reyn_core::tape::Tape;
use reyn_protocol::{Job, Waiter};

/// `copy` may lack completed plans, or have some that `original` has let go.
pub fn check_same(who: &str, copy: &State, original: &State) {
    macro_rules! same {
        ($($field:ident),*) => {$(
            assert_eq!(copy.$field, original.$field, "{who} differs in {}", stringify!($field));
        )*};
    }
    same!(seq, unfinished, recent, completions, turns, questions, conversations, current, spend);
    for id in original.unfinished.keys() {
        assert!(copy.plans.contains_key(id), "{who} lacks the unfinished plan {id}");
    }
    for (id, plan) in &copy.plans {
        if let Some(other) = original.plans.get(id) {
            check_same_plan(who, plan, other);
        }
    }
}

pub fn check_same_plan(who: &str, copy: &Plan, original: &Plan) {
    // Only a stored copy is stamped.
    let progress = PlanProgress { seq: original.progress().seq, ..copy.progress().clone() };
    let id = &copy.header.id;
    assert_eq!(progress, *original.progress(), "{who} differs in plan {id}");
    assert_eq!(copy.spec(), original.spec(), "{who} differs in the steps of plan {id}");
    assert!(copy.ready().eq(original.ready()), "{who} differs in what plan {id} can start");
}

/// Each job that has not ended, its tape, and whether it waits for an answer.
fn open_jobs(state: &State) -> impl Iterator<Item = (Job, &Tape, bool)> {
    let steps = state.plans.values().flat_map(|plan| {
        let places = (0..plan.steps().len()).flat_map(|step| {
            let items = (0..plan.items(step).map_or(0, |items| items.list.len())).map(Some);
            [None].into_iter().chain(items).map(move |item| UnitPlace { step, item })
        });
        places.filter(|&at| !plan.unit(at).state.is_settled()).map(|at| {
            (plan.job(at), &plan.unit(at).current.tape, plan.unit(at).state == StepState::Waiting)
        })
    });
    let turns = state.turns.values();
    steps.chain(turns.map(|turn| (turn.job(), &turn.tape, turn.phase == TurnState::Waiting)))
}

/// Whatever a job waits for is there, and knows of it.
fn check_waits(state: &State) {
    let plans = state.unfinished.values().filter(|header| header.awaited);
    let peers = state.turns.values().filter_map(|turn| Some(&turn.from.as_ref()?.1));
    let served: Vec<_> = plans.filter_map(|header| header.parent.as_ref()).chain(peers).collect();
    for (job, tape, is_waiting) in open_jobs(state) {
        for slot in (0..tape.entries().len()).filter(|&slot| tape.is_open(slot)) {
            let waiter = Waiter { job: job.clone(), slot };
            assert!(served.contains(&&waiter), "{job:?} hangs: no child works for it");
        }
        let asked = state
            .questions
            .iter()
            .filter(|own| !own.ask.holds_items() && own.origin.job().as_ref() == Some(&job));
        assert_eq!(asked.count(), usize::from(is_waiting), "{job:?} has the wrong questions");
    }
}

impl World {
    /// A job is running exactly while it has a worker.
    pub fn check_workers(&self) {
        let state = self.coordinator.state();
        let steps: usize =
            state.plans.values().map(|plan| plan.count_units(StepState::Running)).sum();
        let turns = state.turns.values().filter(|turn| turn.phase == TurnState::Running).count();
        assert_eq!(steps + turns, self.live_workers().count(), "jobs and workers do not match");
        for job in self.live_workers().map(|worker| &worker.id.job) {
            let is_running = match job {
                Job::Turn { turn } => {
                    state.turns.get(turn).map(|own| own.phase == TurnState::Running)
                }
                Job::Step { plan_id, .. } => state.plans.get(plan_id).and_then(|plan| {
                    Some(plan.unit(plan.current(job)?).state == StepState::Running)
                }),
            };
            assert_eq!(is_running, Some(true), "{job:?} has a worker, and is not running");
        }
    }

    /// Of the worker that has just been started, which is the last.
    pub fn check_room(&mut self) {
        let (new, others) = self.workers.split_last().unwrap();
        let (job, others) = (&new.id.job, || others.iter().filter(|other| !other.is_cancelled));
        assert!(others().all(|other| other.id.job != *job), "{job:?} has two workers");
        if job.plan_id().is_some() {
            let room = new.settings.settings.max_parallel_steps;
            let steps = || others().filter(|other| other.id.job.plan_id().is_some());
            let rivals = steps().filter(|other| other.model == new.model || !other.has_waited);
            assert!(rivals.count() < room, "{job:?} is one step too many");
            if steps().count() >= room {
                self.totals.count("places given to another server");
            }
        } else if let Some(conversation) = &new.lineage.conversation_id {
            let turns = others().filter(|other| other.id.job.plan_id().is_none());
            let busy: BTreeSet<_> = turns.flat_map(|turn| &turn.lineage.conversation_id).collect();
            assert!(!busy.contains(conversation), "two turns run in conversation {conversation}");
        }
    }

    pub fn check_turn_to_land(&mut self) {
        let units = self.live_workers().filter_map(|worker| worker.unit.as_ref());
        let count = units.filter(|unit| unit.has_turn_to_land).count();
        assert!(count <= 1, "two units have the turn to land");
        if self.coordinator.landing_line.len() > 1 {
            self.totals.count("units that wait to land");
        }
    }

    /// Once the coordinator has heard all that there is to hear.
    pub fn check_calls(&mut self) {
        let state = self.coordinator.state();
        for worker in self.workers.iter().filter(|worker| !worker.is_cancelled) {
            let job = &worker.id.job;
            let plan = job.plan_id().map(|id| &state.plans[id]);
            let is_paused = plan.is_some_and(|plan| plan.progress().paused) || state.is_held(job);
            assert!(!(is_paused && worker.is_waiting()), "{job:?} is paused, and waits to retry");
        }
        if self.coordinator.running.values().any(|running| running.calls.is_at_gate()) {
            self.totals.count("calls held for others in flight");
        }
    }

    /// Nothing is under way, so only the operator can make anything happen.
    pub fn check_at_rest(&self) {
        let state = self.coordinator.state();
        if let Some(worker) = self.live_workers().next() {
            panic!("the worker of {:?} hangs", worker.id.job);
        }
        check_same("the coordinator", state, &self.ledger.state);
        check_waits(state);
        for plan in state.plans.values() {
            assert_ne!(state.status(plan), PlanStatus::Running, "plan {} hangs", plan.header.id);
        }
        for turn in state.turns.values().filter(|turn| turn.phase == TurnState::Queued) {
            let is_asleep = self.coordinator.context(&turn.root).is_none();
            assert!(is_asleep || state.is_held(&turn.job()), "turn {} hangs in line", turn.id);
        }
        for (id, client) in &self.clients {
            client.check_served(*id, state);
        }
    }
}

//! Drives the coordinator through seeded schedules of commands, results, crashes and failed writes.
//!
//! A schedule is a function of its number. `REYN_SCHEDULES=100000` sets how many run, and
//! `REYN_SCHEDULE=7` replays one with its trace; `--nocapture` shows the totals.
//!
//! The invariants are assertions, each beside what it watches: [`ledger`] has those about events and
//! calls, [`clients`] those about what is sent, and [`invariants`] those about a whole state.

mod chance;
mod clients;
mod disk;
mod invariants;
mod ledger;
mod operator;
mod phases;
mod report;
mod schedule;
mod workers;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use report::Totals;
use world::World;

const DEFAULT_SCHEDULES: u64 = 4000;

/// What must have happened for a run to prove anything.
const EXPECTED: &[&str] = &[
    "answer: allow",
    "answer: always",
    "answer: deny",
    "answer: discard",
    "answer: done",
    "answer: rerun",
    "answer: text",
    "call: model",
    "call: read-only tool",
    "call: retried",
    "call: side effect",
    "call: side effect, rerun",
    "calls held for others in flight",
    "checkpoints",
    "checks failed",
    "checks replayed",
    "commands refused",
    "consoles compared",
    "crashes",
    "crashes that cut a commit",
    "delegations: peer",
    "delegations: plan",
    "delegations: plan awaited again",
    "event: chain_timeout",
    "event: conversation_removed",
    "event: conversation_resumed",
    "event: history_cleared",
    "event: model_told",
    "event: plan_aborted",
    "event: plan_completed",
    "event: plan_failed",
    "event: plan_paused",
    "event: plan_pruned",
    "event: plan_result_adopted",
    "event: plan_step_discarded",
    "event: plan_steps_cleared",
    "event: plan_told",
    "event: turn_failed",
    "event: turn_stopped",
    "event: user_message_joined",
    "failed writes",
    "late reports",
    "log trims",
    "notifications",
    "places given to another server",
    "plans read back",
    "question: approval",
    "question: conflict",
    "question: day spend",
    "question: plan spend",
    "question: quota",
    "question: repeated call",
    "question: review",
    "question: unknown outcome",
    "question: user",
    "restarts with a snapshot ahead",
    "results handed back",
    "results handed to a failed plan",
    "schedules through serde",
    "shells settled",
    "stopped calls",
    "units landed",
    "units out of tries",
    "units that wait to land",
];

/// A fault that the world commits on purpose, to show that the invariants notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sabotage {
    DropChangedPlans,
    LeaveSnapshotsUnstamped,
    LoseAcknowledgedCommit,
    AcknowledgeBeforeSync,
    OpenGateBeforeSync,
    ForgetTape,
    IgnoreIntent,
    LoseWorkersEnd,
    SendEventTwice,
    SkipPhases,
    LandUnasked,
}

/// Gives the invariant that broke, or the coordinator's own panic.
fn run(world: &mut World) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(|| world.run())).map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().map(ToString::to_string);
        literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default()
    })
}

/// Stops at the first that fails, and gives its number.
fn run_all(
    numbers: impl Iterator<Item = u64>,
    sabotage: Option<Sabotage>,
) -> Result<Totals, (u64, String)> {
    let mut totals = Totals::default();
    for number in numbers {
        let mut world = World::new(number, sabotage, totals);
        run(&mut world).map_err(|broken| (number, broken))?;
        totals = world.totals;
    }
    Ok(totals)
}

fn run_on_all_cores(count: u64) -> Result<Totals, (u64, String)> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let share = |core| scope.spawn(move || run_all((core as u64..count).step_by(cores), None));
        let mut totals = Totals::default();
        for thread in (0..cores).map(share).collect::<Vec<_>>() {
            totals.add(thread.join().unwrap()?);
        }
        Ok(totals)
    })
}

/// Writing a trace is slow, so a schedule runs a second time for it.
fn replay(number: u64) -> (String, Result<(), String>) {
    let mut world = World::new(number, None, Totals::default());
    world.trace.start();
    let outcome = run(&mut world);
    (world.trace.into_text(), outcome)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

#[test]
fn every_schedule_keeps_the_invariants() {
    if let Some(number) = setting("REYN_SCHEDULE") {
        let (trace, outcome) = replay(number);
        println!("{trace}");
        return outcome.unwrap_or_else(|broken| panic!("schedule {number}: {broken}"));
    }
    let count = setting("REYN_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES);
    let totals = run_on_all_cores(count).unwrap_or_else(|(number, broken)| {
        let (trace, _) = replay(number);
        panic!("{trace}\nschedule {number}: {broken}\nReplay it with REYN_SCHEDULE={number}")
    });
    println!("{totals}");
    let missing: Vec<_> = EXPECTED.iter().filter(|what| !totals.has(what)).collect();
    assert!(missing.is_empty() || count < DEFAULT_SCHEDULES, "these never happened: {missing:?}");
}

#[test]
fn words_that_come_while_a_unit_lands_are_read() {
    let (trace, outcome) = replay(11_472);
    let (_, after_landing) = trace.split_once("plan_step_advanced landing").unwrap();
    assert!(after_landing.contains("plan_told"), "this schedule no longer shows that:\n{trace}");
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_schedule_is_a_function_of_its_number() {
    for number in 0..10 {
        assert_eq!(replay(number), replay(number));
    }
}

#[test]
fn deliberate_faults_are_caught() {
    for (sabotage, invariant) in [
        (Sabotage::DropChangedPlans, "a restart"),
        (Sabotage::LeaveSnapshotsUnstamped, "a restart"),
        (Sabotage::LoseAcknowledgedCommit, "a restart"),
        (Sabotage::AcknowledgeBeforeSync, "before it is durable"),
        (Sabotage::OpenGateBeforeSync, "before its intent is durable"),
        (Sabotage::ForgetTape, "runs again"),
        (Sabotage::IgnoreIntent, "without a rerun answer"),
        (Sabotage::LoseWorkersEnd, "hangs"),
        (Sabotage::SendEventTwice, "once and in order"),
        (Sabotage::SkipPhases, "skips a phase"),
        (Sabotage::LandUnasked, "lands before that is on record"),
    ] {
        let Err((number, broken)) = run_all(0..DEFAULT_SCHEDULES, Some(sabotage)) else {
            panic!("{sabotage:?} was not caught");
        };
        println!("{sabotage:?} is caught at schedule {number}: {}", broken.lines().next().unwrap());
        assert!(broken.contains(invariant), "{sabotage:?} broke something else: {broken}");
    }
}

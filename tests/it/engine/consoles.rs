//! Consoles come and go, and so do their engines.

use rustix::process::Signal;

use super::model;
use crate::support::engine::{is_alive, signal};
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::terminal::Console;
use crate::support::{Gate, Model, Project, Reply, wait_for, wait_until};

fn running(project: &Project, steps: &str) -> Console {
    let mut console = project.plan(steps).console(140, 40);
    console.send("/plan run plan.json").wait_for("started: The goal");
    console
}

#[test]
fn a_plan_outlives_its_console_and_two_new_ones_share_its_question() {
    for ending in [Signal::KILL, Signal::HUP] {
        let gate = Gate::new();
        let model = model(&gate);
        let project = Project::new(&model);
        let mut first = running(&project, "held; acts held +shell");
        model.wait_for_step("held");
        first.signal(ending);
        first.wait();
        gate.open();
        project.wait_for_question();

        let mut consoles = [project.console(140, 40), project.console(140, 40)];
        for console in &mut consoles {
            console.wait_for("1 needs you");
            console.press("\x0f").wait_for("Inbox 1 of 1");
        }
        consoles[1].press("y");
        for console in &consoles {
            console.wait_without("Inbox 1 of 1");
            console.wait_for("out-acts");
        }
        assert_eq!(model.steps(), ["held", "acts", "acts"]);
    }
}

#[test]
fn quitting_leaves_the_work_running() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    let mut console = running(&project, "held");
    model.wait_for_step("held");
    console.send("/quit").wait_for("leave it running");
    assert_eq!(console.press("\r").wait(), 0);
    console.wait_for("goes on in the background");
    gate.open();
    wait_until("its end", || project.plans()[0]["status"] == "completed");
    assert_eq!(model.steps(), ["held"]);
}

#[test]
fn consoles_keep_their_drafts_and_recover_when_the_engine_dies() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (mut first, second) = (running(&project, CHAIN), project.console(140, 40));
    first.wait_for("partial words");
    first.press("half a thought").wait_for("half a thought");
    project.kill_engine();
    for console in [&first, &second] {
        console.wait_for("The engine died");
        console.wait_for("out-c");
    }
    assert!(first.text().contains("❯ half a thought"));
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
    project.wait_for_answers(1);
    assert_eq!(project.events_of("agent_message").len(), 1);
}

#[test]
fn an_engine_that_keeps_dying_is_started_only_on_request() {
    let model = Model::start(|request| output(request).stall());
    let project = Project::new(&model);
    let mut console = running(&project, "a");
    for deaths in 0..5 {
        model.wait_for_requests(deaths + 1);
        project.kill_engine();
    }
    console.wait_for("no engine");
    assert_eq!((project.owner(), model.requests().len()), (None, 5));
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    console.send(&format!("/plan resume {id}")).wait_without("no engine");
    model.wait_for_requests(6);
}

#[test]
fn a_console_does_not_undo_a_stop_and_finds_the_next_engine() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let console = running(&project, CHAIN);
    model.wait_for_step("b");
    project.run(&["stop"]).success();
    console.wait_for("engine stopped");
    assert_eq!((project.owner(), &project.plans()[0]["status"]), (None, &"interrupted".into()));
    project.run(&["plan", "resume", "--detach"]).success();
    console.wait_for("out-c");
    console.wait_without("engine stopped");
}

#[test]
fn a_console_attaches_to_a_shells_work_and_carries_on_when_that_leaves() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    let (owner, _) = project.start_plan("held");
    let (shell, mut console) = (owner.pid(), project.console(140, 40));
    console.wait_for("1 running");
    assert_eq!(project.owner(), Some(shell));
    gate.open();
    owner.wait().success();
    console.wait_for("out-held");
    project.plan("next");
    console.send("/plan run plan.json").wait_for("out-next");
    assert!(!console.text().contains("died"));
}

#[test]
fn a_suspended_console_slows_nothing_and_catches_up() {
    let gate = Gate::new();
    let held = gate.clone();
    // Far more than a socket holds.
    let model = Model::start(move |request| match step(request) {
        "last" => output(request),
        _ => Reply::text("word ".repeat(200_000)).after(&held),
    });
    let project = Project::new(&model);
    project.config("engine: {idle_seconds: 0}");
    let console = running(&project, "a; b; last a b +read_file");
    model.wait_for_live(2);
    let engine = project.wait_for_owner();
    console.signal(Signal::STOP);
    gate.open();
    // It leaves only once it has dropped the console.
    wait_until("the engine to leave", || !is_alive(engine));
    assert_eq!(project.answers(), ["out-last"]);
    console.signal(Signal::CONT);
    console.wait_for("out-last");
}

#[test]
fn a_console_that_fell_behind_rejoins_the_same_engine() {
    let (first, second) = (Gate::new(), Gate::new());
    let gates = [first.clone(), second.clone()];
    let model = Model::start(move |request| match step(request) {
        "a" => Reply::text("word ".repeat(400_000)).after(&gates[0]),
        _ => output(request).after(&gates[1]),
    });
    let project = Project::new(&model);
    let console = running(&project, "a; last a +read_file");
    model.wait_for_step("a");
    let engine = project.wait_for_owner();
    console.signal(Signal::STOP);
    first.open();
    wait_for("the console to be dropped", || (project.greeting()?["consoles"] == 0).then_some(()));
    signal(console.pid(), Signal::CONT);
    wait_for("it to be back", || (project.greeting()?["consoles"] == 1).then_some(()));
    second.open();
    assert!(!console.wait_for("out-last").contains("died"));
    assert_eq!(project.owner(), Some(engine));
}

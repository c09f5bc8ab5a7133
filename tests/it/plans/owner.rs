//! One process runs a project, and other shells work through it.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::{Gate, Model, Project};

#[test]
fn plans_from_two_shells_answer_in_the_order_in_which_they_finish() {
    let gates = [Gate::new(), Gate::new()];
    let held = gates.clone();
    let model = Model::start(move |request| match step(request) {
        "owners" => output(request).after(&held[0]),
        "slow" => output(request).after(&held[1]),
        _ => output(request),
    });
    let project = Project::new(&model);
    let (mut owner, _) = project.start_plan("owners");
    let (slow, _) = project.start_plan("slow");
    project.run_plan("quick").0.success();
    gates[0].open();
    owner.wait_for_event("plan_completed");
    assert!(owner.is_running(), "it stays for the other shell's plan");
    gates[1].open();
    slow.wait().success();
    assert_eq!(owner.wait().success().events("agent_message").len(), 1);
    assert_eq!(project.answers(), ["out-quick", "out-owners", "out-slow"]);
}

#[test]
fn the_state_and_the_socket_are_private() {
    let model = stalling_once("a");
    let project = Project::new(&model);
    let _owner = project.start_plan(CHAIN);
    for private in [".reyn", ".reyn/state/owner.sock"] {
        assert_eq!(project.path(private).metadata().unwrap().permissions().mode() & 0o77, 0);
    }
}

#[test]
fn a_signal_leaves_the_plan_interrupted_and_resumable() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (running, _) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    running.signal(Signal::INT);
    running.wait().exits(130).stderr_has("reyn plan resume");
    project.run(&["plan", "resume"]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
}

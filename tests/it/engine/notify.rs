//! `notify.command`

use rustix::process::Signal;
use serde_json::{Value, json};

use super::model;
use crate::support::engine::{is_alive, signal};
use crate::support::plans::{output, step};
use crate::support::{Gate, Model, Project, Reply, wait_for, wait_until};

fn notified(project: &Project) -> Vec<Value> {
    project.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn it_gets_the_event_when_something_waits_and_when_a_plan_ends() {
    let model = Model::start(|request| match (step(request), request.tool_results().len()) {
        ("fails", _) => Reply::error(400, "no"),
        (_, 0) => Reply::tool("shell", &json!({"command": "true"})),
        _ => output(request),
    });
    let project = Project::new(&model).with_env("FILE", "told");
    project.config("notify: {command: 'cat >> $FILE'}");
    let (_, asks) = project.run_plan("asks +shell");
    project.run(&["inbox", "answer", &project.wait_for_question(), "allow"]).success();
    project.config("notify: {command: [tee, -a, told]}");
    let (_, fails) = project.run_plan("fails");
    let told = notified(&project);
    let told: Vec<_> = told.iter().map(|event| json!([event["kind"], event["plan_id"]])).collect();
    let expected =
        json!([["question_asked", asks], ["plan_completed", asks], ["plan_failed", fails]]);
    assert_eq!(json!(told), expected);
}

#[test]
fn it_needs_trust_and_its_failure_fails_no_work() {
    let model = model(&Gate::new());
    let mut project = Project::new(&model);
    project.flags.remove(0);
    project.config("notify: {command: 'cat > told; exit 1'}");
    project.run_plan("a").0.success().stderr_has("notify.command");
    assert!(!project.path("told").exists());
    project.run(&["plan", "run", "plan.json", "--trust"]).success();
    assert_eq!(notified(&project)[0]["kind"], "plan_completed");
}

#[test]
fn a_signal_does_not_wait_for_it() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    project.config("notify: {command: 'echo $$ > began; exec sleep 25'}");
    let (running, _) = project.start_plan("a");
    let began = || std::fs::read_to_string(project.path("began")).ok()?.trim().parse().ok();
    let notifier = wait_for("the command", began);
    wait_until("the project to be free", || project.owner().is_none());
    running.signal(Signal::TERM);
    running.wait();
    assert!(is_alive(notifier));
    signal(notifier, Signal::KILL);
}

//! Delegated work: what its timeout counts, and whom its questions name.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply};

const RUN: [&str; 4] = ["plan", "run", "plan.json", "--json"];

fn with_steps(model: &Model, settings: &str, steps: &[Value]) -> Project {
    let project = Project::new(model);
    project.run(&["agent", "new", "ops"]).success();
    project.config(settings).write("plan.json", json!({"goal": "Go", "steps": steps}).to_string());
    project
}

fn for_ops(id: &str) -> Value {
    json!({"id": id, "description": id, "agent": "ops"})
}

#[test]
fn time_in_a_queue_does_not_count() {
    let slowly = |_: &_| {
        let gate = Gate::new();
        let reply = Reply::text("done").after(&gate);
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(750));
            gate.open();
        });
        reply
    };
    let model = routing::model(|_| Route::chitchat(), slowly);
    let steps: Vec<_> = (1..=8).map(|number| for_ops(&format!("s{number}"))).collect();
    let project = with_steps(&model, "multi_agent: {chain_timeout_seconds: 3}", &steps);
    assert_eq!(project.run(&RUN).success().events("plan_step_completed").len(), 8);
}

#[test]
fn time_suspended_does_not_count() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = routing::model(|_| Route::chitchat(), move |_| Reply::text("done").after(&held));
    let project = with_steps(&model, "multi_agent: {chain_timeout_seconds: 3}", &[for_ops("a")]);
    let running = project.spawn(&RUN);
    model.wait_for(|request| !routing::is_routing(request));
    running.signal(Signal::STOP);
    thread::sleep(Duration::from_secs(4));
    running.signal(Signal::CONT);
    project.wait_for_owner();
    gate.open();
    running.wait().success();
}

#[test]
fn a_question_of_a_peer_or_skill_carries_the_step_and_plan_that_it_serves() {
    let model = routing::model(
        |_| Route::direct(),
        |request| match request.tool_results().len() {
            0 => Reply::tool("shell", &json!({"command": "true"})),
            _ => Reply::text("done"),
        },
    );
    let steps =
        [for_ops("deploy"), json!({"id": "check", "description": "Check", "skill": "checks"})];
    let project = with_steps(&model, "", &steps);
    project.write(
        ".agents/skills/checks/SKILL.md",
        "---\nname: checks\ndescription: Checks\n---\nCheck.",
    );
    let id = project.run(&RUN).exits(3).json()[0]["plan_id"].as_str().unwrap().to_owned();
    let questions = project.questions();
    let of = |agent: &str| questions.iter().find(|question| question["agent"] == agent).unwrap();
    assert_eq!(json!([of("ops")["plan_id"], of("ops")["step_id"]]), json!([id, "deploy"]));
    assert_eq!(of("default")["parent_plan_id"], id);
    let asked = project.run(&["events", "--plan", &id, "--filter", "question_asked", "--json"]);
    assert_eq!(asked.success().json().len(), 2);
    let answer =
        |agent| project.run(&["inbox", "answer", of(agent)["id"].as_str().unwrap(), "allow"]);
    answer("ops").exits(3);
    answer("default").success();
    assert_eq!(project.status_of(&id), "completed");
}

#[test]
fn no_summary_is_paid_for_at_a_spending_limit() {
    let summaries = |limit: u32, shown: &str| {
        let model = routing::model(|_| Route::chitchat(), |_| Reply::text("Noted. ".repeat(99)));
        let project = Project::new(&model);
        let settings = "chat: {compaction: {head_size: 0, tail_size: 0}}";
        project.config(&format!("{settings}\nlimits: {{day_tokens: {limit}}}"));
        for _ in 0..2 {
            project.run(&["run", "hello"]).success();
        }
        project.console(140, 40).send("/compact").wait_for(shown);
        project.events_of("llm_called").iter().filter(|call| call["purpose"] == "summary").count()
    };
    assert_eq!([summaries(1000, "compacted from"), summaries(60, "needs you")], [1, 0]);
}

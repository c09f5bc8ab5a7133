//! The summary on return, failures by cause, and the commands that go with them.

use serde_json::json;

use crate::status::{mixed, two_hundred_failures};
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::terminal::ESC;
use crate::support::{Gate, Model, Project, Reply, wait_until};

#[test]
fn a_console_opens_on_what_happened_since_the_last_one_and_only_once() {
    let model = Model::start(mixed);
    let project = Project::new(&model);
    let mut evening = project.plan("a").console(80, 24);
    assert!(!evening.text().contains("Summary"));
    evening.send("/plan run plan.json").wait_for("plan_completed");
    assert!(!project.console(80, 24).text().contains("Summary"));
    assert_eq!(evening.send("/quit").wait(), 0);
    project.run(&["stop"]).success();

    let (completed, failed) = (project.run_plan("a; b").1, project.run_plan("big1; big2; bad1").1);
    let mut morning = project.console(80, 24);
    let screen = morning.wait_for(&format!("✓ {completed} The goal"));
    let (hits, advice) = (format!("{failed}: big1, big2"), format!("/plan resume {failed}"));
    for part in ["1 completed · 1 failed · 30 tokens", "2× ", &hits, "HTTP 422", &advice] {
        assert!(screen.contains(part), "no {part:?} in\n{screen}");
    }
    assert!(morning.press("/stat").wait_for("❯ /stat").contains("Summary"));
    morning.press("\x15").press(ESC).wait_without("Summary");
    morning.send("/status").wait_for("1 completed · 1 failed");
    assert_eq!(morning.send("/quit").wait(), 0);
    project.run(&["stop"]).success();
    assert!(!project.console(80, 24).text().contains("Summary"));
}

#[test]
fn the_pane_and_the_inspector_group_two_hundred_failures() {
    let model = Model::start(mixed);
    let project = Project::new(&model);
    project.run_plan(&two_hundred_failures()).0.exits(1);
    let mut console = project.console(80, 24);
    let pane = console.press("\t").wait_without("Summary");
    for part in
        ["200 steps failed · 2 causes", "A 150× ", "big0, big1", "B 50× ", "bad3, bad7", "big0   A"]
    {
        assert!(pane.contains(part), "no {part:?} in\n{pane}");
    }
    assert!(console.press("\r").wait_for("150 steps failed").contains("is ␛[2Jforbidden"));
    console.press(ESC).press("\t\t").send("/plan list").wait_for("✗ 2 causes, chiefly");
}

#[test]
fn retry_takes_several_steps_and_prune_its_flags() {
    let model = Model::start(mixed);
    let project = Project::new(&model);
    let id = project.run_plan("big1; big2; big3").1;
    let mut console = project.console(140, 40);
    console.send(&format!("/plan retry {id} big1 big3")).wait_for("running again: big1, big3");
    wait_until("the second failure", || project.events_of("plan_failed").len() == 2);
    let mut again = model.steps().split_off(3);
    again.sort();
    assert_eq!(again, ["big1", "big3"]);
    // The receipt of a later command shows that the earlier ones were carried out.
    console.send("/plan prune").send("/plan prune --failed --older-than 1");
    console.send("/mcp").wait_for("None. Add one");
    assert_eq!(project.plans().len(), 1);
    console.send("/plan prune --older-than=0 --failed").wait_for("No plans yet");
}

#[test]
fn stop_ends_the_engine_and_leaves_the_console_open() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let mut console = project.plan(CHAIN).console(140, 40);
    console.send("/plan run plan.json").wait_for("partial words");
    console.send("/stop").wait_for("engine stopped");
    wait_until("the engine's end", || project.owner().is_none());
    console.send("/status").wait_for("1 interrupted");
    console.send("/stop").wait_for("No engine runs");
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    console.send(&format!("/plan resume {id}")).wait_for("out-c");
}

#[test]
fn the_header_counts_a_long_outage_down_in_minutes() {
    let model = Model::start(|_| Reply::error(503, "overloaded").header("retry-after", "3000"));
    let project = Project::new(&model);
    let mut console = project.plan("a; b; c; d; e; f; g; h").console(80, 24);
    console
        .send("/plan run plan.json")
        .wait_until("the wait", |screen| screen.lines().next().unwrap().contains("retry in 49m"));
}

#[test]
fn the_inbox_counts_a_question_that_arrives_while_it_is_open() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| {
        let question =
            Reply::tool("ask_user", &json!({"question": format!("For {}?", step(request))}));
        match step(request) {
            "a" => question,
            "b" => question.after(&held),
            _ => output(request),
        }
    });
    let project = Project::new(&model);
    let mut console = project.plan("a +ask_user; b +ask_user").console(100, 30);
    console.send("/plan run plan.json").wait_for("1 needs you");
    console.press("\x0fhalf an ans").wait_for("half an ans");
    assert!(console.text().contains("Inbox 1 of 1"));
    gate.open();
    assert!(console.wait_for("Inbox 1 of 2").contains("half an ans"));
}

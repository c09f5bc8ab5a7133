//! A skill or peer works for the plan that waits for it.

use serde_json::json;

use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, Request};

/// The step `a` goes to the skill or agent `helper`, and so does `b` after it.
fn project(model: &Model, delegate: &str) -> Project {
    let project = Project::new(model);
    let steps = json!([
        {"id": "a", "description": "a", delegate: "helper"},
        {"id": "b", "description": "b", delegate: "helper", "depends_on": ["a"]},
    ]);
    project
        .write("plan.json", json!({"goal": "Delegate", "steps": steps}).to_string())
        .write(".agents/skills/helper/SKILL.md", "---\ndescription: Helps\n---\nHelp")
        .write(".reyn/agents/helper/profile.yaml", "role: Helps");
    project
}

fn is_work(request: &Request) -> bool {
    !routing::is_routing(request)
}

#[test]
fn a_pause_holds_their_side_effects_too() {
    for delegate in ["skill", "agent"] {
        let gate = Gate::new();
        let held = gate.clone();
        let model = routing::model(
            |_| Route::direct(),
            move |request| match request.messages().last().unwrap()["role"].as_str() {
                Some("tool") => Reply::text("done"),
                _ => Reply::tool("shell", &json!({"command": "echo ran >> effects"})).after(&held),
            },
        );
        let project = project(&model, delegate);
        project.config("permissions: {shell: allow}");
        let mut running = project.spawn(&["plan", "run", "plan.json", "--json"]);
        let id = running.wait_for_event("plan_started")["plan_id"].as_str().unwrap().to_owned();
        model.wait_for(is_work);
        project.run(&["plan", "pause", &id]).success();
        gate.open();
        running.wait().exits(3);
        project.run(&["plan", "resume"]).exits(3);
        assert!(!project.path("effects").exists(), "{delegate}");
        assert!(project.plans().iter().all(|plan| plan["status"] == "paused"));
        project.run(&["plan", "resume", &id]).success();
        assert_eq!((project.read("effects"), model.count(is_work)), ("ran\nran\n".into(), 4));
    }
}

#[test]
fn their_tokens_count_against_the_plans_limit() {
    for delegate in ["skill", "agent"] {
        let model = routing::model(|_| Route::chitchat(), |_| Reply::text("done").usage(900, 200));
        let project = project(&model, delegate);
        project.config("limits: {plan_tokens: 1000}");
        let run = project.run(&["plan", "run", "plan.json", "--json"]).exits(3);
        let id = run.events("plan_started")[0]["plan_id"].as_str().unwrap().to_owned();
        let [question] = &run.events("question_asked")[..] else { panic!("{}", run.stdout) };
        assert_eq!((&question["plan_id"], model.count(is_work)), (&json!(id), 1), "{delegate}");
        project
            .run(&["inbox", "answer", question["question_id"].as_str().unwrap(), "allow"])
            .success();
        let shown = project.run(&["plan", "show", &id, "--json"]).success().json().remove(0);
        let calls = project.events_of("llm_called");
        let spent: u64 = calls.iter().map(|call| call["input_tokens"].as_u64().unwrap()).sum();
        assert_eq!(shown["delegated_usage"]["input_tokens"], spent);
    }
}

#[test]
fn the_answer_of_a_skill_that_was_resumed_by_itself_is_still_checked() {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let model = routing::model(
        |_| Route::direct(),
        move |_| match calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            0 => Reply::text(""),
            _ => Reply::text("wrong"),
        },
    );
    let project = project(&model, "skill");
    let step = json!({"id": "a", "description": "a", "skill": "helper", "check": "grep -q right \"$OUTPUT\""});
    project.write("plan.json", json!({"goal": "Delegate", "steps": [step]}).to_string());
    project.config("permissions: {shell: allow}");
    let started =
        project.run(&["plan", "run", "plan.json", "--json"]).exits(1).events("plan_started");
    let [outer, skill] = [0, 1].map(|at| started[at]["plan_id"].as_str().unwrap());
    project.run(&["plan", "resume", skill]).success();
    let resumed = project.run(&["plan", "resume", outer, "--json"]).exits(1);
    let error = resumed.events("plan_step_failed")[0]["error"].to_string();
    assert!(error.contains("its check failed"), "{error}");
    assert_eq!(model.count(is_work), 2);
}

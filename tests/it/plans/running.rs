//! How steps are scheduled, what they see, and how they fail.

use serde_json::json;

use crate::support::plans::{CHAIN, folder, output, step};
use crate::support::{Gate, Model, Project, Reply};

#[test]
fn only_the_answer_goes_to_standard_output() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let run = project.plan("a; b a; c a").run(&["plan", "run", "plan.json"]).success();
    assert_eq!(run.stdout, "out-b\n\nout-c\n");
    assert_eq!(run.stderr.matches("completed — delivering result").count(), 1);
    run.stderr_has("] a completed\n");
    assert_eq!(project.answers(), ["out-b\n\nout-c"]);
}

#[test]
fn a_step_sees_the_goal_and_its_direct_dependencies_alone() {
    let model = Model::start(output);
    Project::new(&model).run_plan("first +grep; second first; third second; aside").0.success();
    let third = model.wait_for_step("third");
    assert!(third.contains("The goal") && third.contains("out-second"));
    assert!(!third.contains("first") && !third.contains("aside") && third.tools().is_empty());
    assert_eq!(model.wait_for_step("first").tools(), ["grep"]);
}

#[test]
fn a_step_starts_as_soon_as_its_own_dependencies_are_complete() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| match step(request) {
        "slow" => output(request).after(&held),
        _ => output(request),
    });
    let project = Project::new(&model);
    let (running, _) = project.start_plan("slow; quick; next quick; last slow next");
    model.wait_for_step("next");
    assert!(!model.steps().contains(&"last".to_owned()));
    gate.open();
    running.wait().success();
}

#[test]
fn the_steps_shown_as_running_are_those_with_a_request_within_the_limit() {
    let model = Model::start(|_| Reply::new().stall());
    let project = Project::new(&model);
    project.config("plan: {max_parallel_steps: 3}");
    let (running, _) = project.start_plan("a; b; c; d; e");
    model.wait_for_live(3);
    let plan = project.plans().remove(0);
    assert_eq!(
        (&plan["status"], &plan["active_steps"]),
        (&json!("running"), &json!(["a", "b", "c"]))
    );
    running.kill();
    assert_eq!(project.plans()[0]["status"], "interrupted");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn an_empty_truncated_or_capped_step_fails_and_holds_back_only_its_dependents() {
    for (reply, cause) in [
        (Reply::text(" \n"), "empty"),
        (Reply::text("half").finish("length"), "truncated"),
        (Reply::tool("list_dir", &json!({"path": "."})), "2 turns"),
        (Reply::error(500, "boom"), "boom"),
    ] {
        let model =
            Model::start(
                move |request| if step(request) == "bad" { reply.clone() } else { output(request) },
            );
        let project = Project::new(&model);
        project.config("plan: {step_max_turns: 2}\nlimits: {llm: {max_retries: 0}}");
        let run = project
            .run_plan("bad +list_dir; after bad; other; more other")
            .0
            .exits(1)
            .stderr_has(cause);
        assert_eq!(run.events("plan_step_completed").len(), 2, "{cause}");
        assert!(!model.steps().contains(&"after".to_owned()) && project.answers().is_empty());
        assert_eq!(project.plans()[0]["status"], "failed");
    }
}

#[test]
fn a_retry_repeats_no_side_effect() {
    let model = Model::start(|request| match request.index {
        0 => Reply::tool("shell", &json!({"command": "echo line >> log"})),
        1..=3 => Reply::error(500, "try later").header("retry-after", "0"),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.config("permissions: {shell: allow}").run_plan("a +shell").0.success();
    assert_eq!((project.read("log").as_str(), model.requests().len()), ("line\n", 5));
}

#[test]
fn an_output_over_32_kib_has_a_file_of_its_own_and_reads_back_whole() {
    let text =
        |step: &str| "x".repeat(32 * 1024 - 4) + if step == "a" { "\r\n\x1b!" } else { "語\r\n" };
    let model = Model::start(move |request| Reply::text(text(step(request))));
    let project = Project::new(&model);
    let (run, id) = project.run_plan("a; b a");
    run.success();
    assert!(!project.path(format!("{}/step_results/a.txt", folder(&id))).exists());
    assert_eq!(project.read(format!("{}/step_results/b.txt", folder(&id))), text("b"));
    for step in ["a", "b"] {
        assert_eq!(project.run(&["plan", "result", &id[..3], step]).success().stdout, text(step));
    }
}

#[test]
fn the_event_log_can_be_filtered_read_as_a_file_and_followed() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, first) = project.run_plan(CHAIN);
    let file = [
        "events",
        ".reyn/agents/default/events.jsonl",
        "--filter",
        "plan_step_completed",
        "--json",
    ];
    let completed = project.run(&file).success().json();
    assert_eq!(
        completed.iter().map(|event| event["step_id"].clone()).collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
    assert!(
        completed
            .iter()
            .all(|event| event["memo_replay"] == false && event["duration_ms"].is_u64())
    );

    let mut following = project.spawn(&["events", "--follow", "--json"]);
    let (_, second) = project.run_plan("z");
    following
        .wait_for_json(|event| event["kind"] == "plan_completed" && event["plan_id"] == *second);
    let of_first = project.run(&["events", "--plan", &first, "--json"]).success().json();
    assert!(of_first.len() > 3 && of_first.iter().all(|event| event["plan_id"] == *first));
}

#[test]
fn the_log_does_not_grow_with_history() {
    let model = Model::always(&"word ".repeat(8000));
    let project = Project::new(&model);
    for _ in 0..3 {
        project.run_plan(CHAIN).0.success();
    }
    assert!(project.read(".reyn/state/wal.jsonl").len() < 64 * 1024);
    assert_eq!(project.events_of("plan_step_completed").len(), 9);
}

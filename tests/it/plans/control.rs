//! Re-running, editing, pausing, reviewing and discarding.

use std::fs;

use serde_json::{Value, json};

use crate::support::plans::{CHAIN, folder, output, stalling_once, step};
use crate::support::{Gate, Model, Project, Reply, Run};

fn replayed(run: &Run) -> Vec<Value> {
    let completed = run.events("plan_step_completed").into_iter();
    completed
        .filter(|event| event["memo_replay"] == true)
        .map(|event| event["step_id"].clone())
        .collect()
}

/// The steps that were asked for since the first `earlier` requests, in order of name.
fn since(model: &Model, earlier: usize) -> Vec<String> {
    let mut steps = model.steps().split_off(earlier);
    steps.sort();
    steps
}

#[test]
fn resume_from_clears_later_steps_and_retry_only_dependents() {
    let model = Model::start(|request| Reply::text(format!("{} {}", step(request), request.index)));
    let project = Project::new(&model);
    let (_, id) = project.run_plan("a; b; c; d b");
    let first = project.run(&["plan", "result", &id, "b"]).success().stdout;

    let run = project.run(&["plan", "retry", &id, "b", "--json"]).success();
    assert_eq!(
        (since(&model, 4), replayed(&run)),
        (vec!["b".into(), "d".into()], vec![json!("a"), json!("c")])
    );
    let run = project.run(&["plan", "resume", &id, "--from", "b", "--json"]).success();
    assert_eq!(since(&model, 6), ["b", "c", "d"]);
    assert_eq!(replayed(&run), ["a"]);
    assert_eq!(project.answers().len(), 3);
    assert_eq!(
        project.run(&["plan", "result", &id, "b", "--attempt", "1"]).success().stdout,
        first
    );
}

#[test]
fn a_running_step_is_cancelled_by_its_rerun_and_the_plan_answers_once() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    assert_eq!(project.run(&["plan", "retry", &id, "b"]).success().stdout, "out-c\n");
    running.wait().success();
    model.wait_for_live(0);
    assert_eq!(
        (model.steps(), project.answers()),
        (["a", "b", "b", "c"].map(String::from).into(), vec!["out-c".into()])
    );
}

#[test]
fn a_failed_plan_resumes_at_its_failed_step() {
    let model =
        Model::start(|request| if request.index == 1 { Reply::text("") } else { output(request) });
    let project = Project::new(&model);
    let (run, id) = project.run_plan(CHAIN);
    run.exits(1).stderr_has(&format!("plan resume {id}"));
    project.run(&["plan", "resume"]).success();
    assert_eq!(project.plans()[0]["status"], "failed");
    assert_eq!(project.run(&["plan", "resume", &id]).success().stdout, "out-c\n");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
}

#[test]
fn the_three_refusals_name_their_cause_and_change_nothing() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, id) = project.run_plan(CHAIN);
    let before = project.events();
    project.run(&["plan", "resume", "0000", "--from", "a"]).exits(2).stderr_has("no plan \"0000\"");
    project
        .run(&["plan", "resume", &id, "--from", "z"])
        .exits(2)
        .stderr_has("its steps are a, b, c");
    fs::remove_file(project.path(format!("{}/decomposition.json", folder(&id)))).unwrap();
    project
        .run(&["plan", "retry", &id, "a"])
        .exits(2)
        .stderr_has("decomposition is missing")
        .stderr_has("plan discard");
    assert_eq!((project.events(), model.requests().len()), (before, 3));
}

#[test]
fn an_edited_step_runs_again_and_a_replaced_output_reaches_its_dependents() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, id) = project.run_plan(CHAIN);
    project.run(&["plan", "edit", &id, "b", "--tools", "nope"]).exits(2).stderr_has("nope");
    project.run(&["plan", "edit", &id, "b", "--description", "new", "--tools", "grep"]).success();
    assert_eq!(model.wait_for_step("new").tools(), ["grep"]);

    project.run_with_stdin(&["plan", "edit", &id, "b", "--output", "-"], "by hand").success();
    assert_eq!(model.steps()[3..], ["new", "c", "c"]);
    assert!(model.requests()[5].contains("by hand"));

    project.run(&["plan", "save", &id, "saved.yaml"]).success();
    project.run(&["plan", "save", &id, "saved.yaml"]).exits(2).stderr_has("saved.yaml");
    project.run(&["plan", "run", "saved.yaml"]).success();
    assert_eq!(model.steps()[6..], ["a", "new", "c"]);
}

#[test]
fn discarded_plan_stays_gone_after_restart() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    project.run(&["plan", "discard", &id]).success();
    assert!(!project.path(folder(&id)).exists());
    assert_eq!(running.wait().exits(1).events("plan_aborted").len(), 1);
    project.run(&["plan", "resume"]).success();
    assert!(project.plans().is_empty() && model.steps() == ["a", "b"]);
}

#[test]
fn the_dependents_of_a_discarded_step_are_told_that_it_has_no_result() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    project.run(&["plan", "discard", &id, "b"]).success();
    running.wait().success();
    assert!(model.wait_for_step("c").contains("No result"));
}

#[test]
fn a_pause_keeps_the_call_in_flight_and_lasts_until_the_plan_is_resumed() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Model::start(move |request| output(request).after(&held));
    let project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("a");
    project.run(&["plan", "pause", &id]).success();
    gate.open();
    running.wait().exits(3);
    project.run(&["plan", "resume"]);
    assert_eq!((&project.plans()[0]["status"], model.requests().len()), (&json!("paused"), 1));
    project.run(&["plan", "resume", &id]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "c"]);
}

#[test]
fn a_plan_under_review_starts_only_when_it_is_allowed() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.config("plan: {review: true}").run_plan(CHAIN).0.exits(3);
    assert!(model.requests().is_empty() && project.plans()[0]["status"] == "waiting");
    let question = project.run(&["inbox", "--json"]).success().json().remove(0);
    project
        .run(&["inbox", "answer", question["id"].as_str().unwrap(), "allow"])
        .success()
        .stdout_has("out-c");
}

#[test]
fn prune_removes_completed_plans_and_no_others() {
    let model =
        Model::start(
            |request| if step(request) == "bad" { Reply::text("") } else { output(request) },
        );
    let project = Project::new(&model);
    let ((_, done), (_, failed)) = (project.run_plan("a"), project.run_plan("bad"));
    project.run(&["plan", "prune"]).success();
    assert!(!project.path(folder(&done)).exists());
    assert_eq!(
        project.plans().iter().map(|plan| plan["plan_id"].clone()).collect::<Vec<_>>(),
        [failed]
    );
}

#[test]
fn an_edit_keeps_a_pause_and_renews_a_review() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, id) = project.config("plan: {review: true}").run_plan(CHAIN);
    project.run(&["plan", "pause", &id]).success();
    project.run(&["plan", "edit", &id, "b", "--description", "edited"]).exits(3);
    let [question] = &project.run(&["inbox", "--json"]).success().json()[..] else { panic!() };
    assert!(question["outline"].as_str().unwrap().contains("b: edited"), "{question}");
    project.run(&["inbox", "answer", question["id"].as_str().unwrap(), "allow"]).exits(3);
    assert!(model.requests().is_empty());
    project.run(&["plan", "resume", &id]).success();
    assert_eq!(model.steps(), ["a", "edited", "c"]);
}

fn failing_at_b() -> (Model, Project, String) {
    let model =
        Model::start(|request| if request.index == 1 { Reply::text("") } else { output(request) });
    let project = Project::new(&model);
    let (run, id) = project.run_plan(CHAIN);
    run.exits(1);
    (model, project, id)
}

#[test]
fn the_discard_policy_spares_a_failed_plan_whose_step_was_discarded() {
    let (_model, project, id) = failing_at_b();
    project.config("plan_resume: {default: discard}");
    project.run(&["plan", "discard", &id, "b"]).success();
    project.run(&["plan", "resume"]);
    project.run(&["plan", "resume", &id]).success().stdout_has("out-c");
}

#[test]
fn a_failed_plan_outlives_the_state_folder_and_a_prune() {
    let (model, project, id) = failing_at_b();
    fs::remove_dir_all(project.path(".reyn/state")).unwrap();
    project.run(&["plan", "prune"]).success().stderr_has("removed 0 completed plans");
    project.run(&["plan", "resume", &id]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
    project.run(&["plan", "save", &id, "-"]).success().stdout_has("goal: The goal");
}

#[test]
fn prune_leaves_a_plan_in_a_newer_format_untouched() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, id) = project.run_plan("a");
    let file = format!("{}/snapshot.json", folder(&id));
    let newer = project.read(&file).replacen("\"format\":2", "\"format\":99", 1);
    project.write(&file, &newer).run(&["plan", "prune"]).exits(2).stderr_has("format 99");
    assert_eq!(project.read(&file), newer);
}

#[test]
fn a_plan_is_saved_as_json_if_the_name_says_so() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let (_, id) = project.run_plan("a");
    project.run(&["plan", "save", &id, "saved.JSON"]).success();
    let saved: Value = serde_json::from_str(&project.read("saved.JSON")).unwrap();
    assert_eq!(saved["steps"][0]["id"], "a");
}

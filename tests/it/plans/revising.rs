//! Changing a plan in place.

use serde_json::json;

use crate::support::plans::{output, stalling_once, step};
use crate::support::{Model, Project, Reply};

fn chain(first: &str, more: &str) -> String {
    format!(
        "steps:\n- {{id: a, description: {first}}}\n- {{id: b, description: b, depends_on: [a]}}\n- {{id: c, description: c}}\n{more}"
    )
}

#[test]
fn dependents_keep_their_results_if_their_inputs_come_out_equal() {
    let model = Model::start(|request| {
        if step(request).starts_with("same") { Reply::text("equal") } else { output(request) }
    });
    let project = Project::new(&model);
    project.steps(&chain("same1", "- {id: old, description: old}")).run_steps(&[]).success();
    project.steps(&chain("same2", "- {id: new, description: new, depends_on: [b]}"));
    let preview = project.on_plan("revise", &["plan.yaml", "--preview", "--json"]).success().json();
    assert_eq!(
        preview,
        [
            json!({"added": ["new"], "changed": ["a"], "removed": ["old"], "held": ["b"], "kept": ["c"]})
        ]
    );
    project.on_plan("revise", &["plan.yaml"]).success().stdout_has("out-new");
    assert_eq!(model.steps()[4..], ["same2", "new"]);
    project.steps(&chain("other", "")).on_plan("revise", &["plan.yaml"]).success();
    assert_eq!(model.steps()[6..], ["other", "b"]);
    project.on_plan("revise", &["plan.yaml"]).success().stderr_has("like that already");
    assert_eq!((project.plans().len(), project.answers().len(), model.steps().len()), (1, 3, 8));
}

#[test]
fn a_changed_step_stops_and_the_revision_survives_a_kill() {
    let model = stalling_once("second");
    let project = Project::new(&model);
    project.steps(&chain("first", "")).run_steps(&[]).success();
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let running = project.steps(&chain("second", "")).spawn(&["plan", "revise", &id, "plan.yaml"]);
    model.wait_for_step("second");
    running.kill();
    project.run(&["plan", "resume"]).success().stdout_has("out-b");
    assert_eq!(model.steps()[3..], ["second", "second", "b"]);

    let model = stalling_once("first");
    let project = Project::new(&model);
    let running = project.steps(&chain("first", "")).spawn(&["plan", "run", "plan.yaml"]);
    model.wait_for_step("first");
    project.steps(&chain("mended", "")).on_plan("revise", &["plan.yaml"]).success();
    running.wait().success().stdout_has("out-b");
}

#[test]
fn more_attempts_and_a_longer_list_repeat_no_item() {
    let project = Project::new(&Model::always("no"));
    let plan = |keys: &str| {
        format!(
            "steps: [{{id: a, run: 'echo $ITEM >> ran; test $ITEM != slow -o $(grep -c slow ran) = 3', {keys}}}]"
        )
    };
    project.steps(&plan("for_each: [quick, slow]")).run_steps(&[]).exits(1);
    project
        .steps(&plan("for_each: [quick, slow], attempts: 2"))
        .on_plan("revise", &["plan.yaml"])
        .success();
    project
        .steps(&plan("for_each: [quick, slow, third]"))
        .on_plan("revise", &["plan.yaml"])
        .success();
    assert_eq!(project.sorted("ran"), "quick slow slow slow third");
}

#[test]
fn a_new_parameter_changes_only_the_steps_that_read_it() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project
        .steps(&format!("params: {{who: }}\n{}", chain("'{{ params.who }}'", "")))
        .run_steps(&["--param", "who=x"])
        .success();
    project.on_plan("revise", &["plan.yaml", "--param", "who=y"]).success();
    assert_eq!(model.steps()[3..], ["y", "b"]);
}

#[test]
fn a_longer_list_or_a_new_parameter_repeats_no_command() {
    let project = Project::new(&Model::always("no"));
    let steps = "steps:
  - {id: s, run: echo s >> log}
  - {id: m, for_each: params.l, run: echo $ITEM >> log}";
    project.steps(&format!("params: {{l: {{default: [a, b]}}}}\n{steps}")).run_steps(&[]).success();
    project.steps(&format!("params: {{l: {{default: [a, b, c]}}, n: {{default: z}}}}\n{steps}\n  - {{id: z, run: echo $PARAM_N >> log}}"));
    project.on_plan("revise", &["plan.yaml"]).success();
    assert_eq!(project.sorted("log"), "a b c s z");
}

#[test]
fn a_failed_step_behind_a_changed_one_goes_on() {
    let project = Project::new(&Model::always("no"));
    let behind = "{id: b, depends_on: [a], run: cat ready}, {id: m, depends_on: [a], for_each: [1], run: cat ready}";
    project.steps(&format!("steps: [{{id: a, run: echo x}}, {behind}]")).run_steps(&[]).exits(1);
    project.write("ready", "").steps(&format!("steps: [{{id: a, run: 'echo x; true'}}, {behind}]"));
    project.on_plan("revise", &["plan.yaml"]).success();
}

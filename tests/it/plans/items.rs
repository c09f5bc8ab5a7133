//! Steps with `for_each`.

use serde_json::{Value, json};

use crate::support::plans::{folder, output, step};
use crate::support::{Model, Project, Reply, Run, wait_until};

const OVER_A_FILE: &str = "steps:
  - {id: files, run: cat list}
  - {id: port, depends_on: [files], for_each: steps.files.lines, description: '{{ item }}'}";

fn parsed(run: Run) -> Value {
    serde_json::from_str(&run.success().stdout).unwrap()
}

fn asked(model: &Model) -> String {
    let mut steps = model.steps();
    steps.sort();
    steps.join(" ")
}

/// Items that start with `bad` fail until they are told `HINT`.
fn picky() -> Model {
    Model::start(|request| match step(request) {
        _ if request.contains("HINT") => Reply::text("mended"),
        item if item.starts_with("bad") => Reply::error(400, "too odd"),
        _ => output(request),
    })
}

#[test]
fn items_of_any_kind_are_known_by_value_and_their_results_keep_the_order_of_the_list() {
    let project = Project::new(&Model::always("no"));
    project.steps(r#"steps: [{id: a, for_each: [b, {y: 1, x: null}, "$(touch hacked) 'q'\n", b, {x: null, y: 1}, 7, null], run: 'printf %s "$ITEM"'}]"#);
    let odd = "$(touch hacked) 'q'\n";
    let pairs = [
        (json!("b"), "b"),
        (json!({"x": null, "y": 1}), r#"{"x":null,"y":1}"#),
        (json!(odd), odd),
        (json!("b"), "b"),
        (json!({"x": null, "y": 1}), r#"{"x":null,"y":1}"#),
        (json!(7), "7"),
        (Value::Null, "null"),
    ];
    assert_eq!(
        parsed(project.run_steps(&[])),
        Value::from_iter(pairs.map(|(item, output)| json!({"item": item, "output": output})))
    );
    assert_eq!(
        project.on_plan("result", &["--item", r#"{"y":1,"x":null}"#]).success().stdout,
        r#"{"x":null,"y":1}"#
    );
    project.on_plan("result", &["a", "--item", "c"]).exits(2).stderr_has("has no item \"c\"");
    assert_eq!(
        parsed(project.steps("steps: [{id: a, for_each: [], run: 'false'}]").run_steps(&[])),
        json!([])
    );
    assert!(!project.path("hacked").exists());
}

#[test]
fn a_failed_item_stops_no_other_and_only_it_goes_on() {
    let model = picky();
    let project = Project::new(&model);
    project.steps(OVER_A_FILE).write("list", "one\r\n\r\nbad1\nbad2\nbad3\ntwo\n");
    project.run_steps(&[]).exits(1).stderr_has("port[bad1], port[bad2], port[bad3]: ");
    assert!(model.requests().iter().all(|request| !request.contains("Result of files")));
    assert_eq!(project.plans()[0]["causes"][0]["items"], json!(["bad1", "bad2", "bad3"]));
    project.on_plan("resume", &[]).exits(1);
    assert_eq!(asked(&model), "bad1 bad1 bad2 bad2 bad3 bad3 one two");
    project.on_plan("tell", &["port", "--item", "bad1", "HINT"]).exits(1);
    project.on_plan("discard", &["port", "--item", "bad3"]).success();
    let all = parsed(project.on_plan("tell", &["HINT"]));
    let outputs: Vec<_> =
        all.as_array().unwrap().iter().map(|own| own["output"].as_str().unwrap()).collect();
    assert_eq!(
        (outputs, model.requests().len()),
        (vec!["out-one", "mended", "mended", "out-two"], 10)
    );
    project.on_plan("tell", &["port", "HINT"]).exits(2).stderr_has("--item");
    assert_eq!(parsed(project.on_plan("tell", &["HINT", "--item", "two"]))[3]["output"], "mended");
    assert_eq!(model.requests().pop().unwrap().contents("assistant"), ["out-two"]);
}

#[test]
fn a_new_list_keeps_the_items_that_are_still_in_it() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps(OVER_A_FILE).write("list", "a\nb\n").run_steps(&[]).success();
    let again = parsed(project.write("list", "c\nb\n").on_plan("retry", &["files"]));
    assert_eq!(again, json!([{"item": "c", "output": "out-c"}, {"item": "b", "output": "out-b"}]));
    assert_eq!(asked(&model), "a b c");
    project.on_plan("retry", &["--item", "b"]).success();
    assert_eq!(asked(&model), "a b b c");
    project.on_plan("retry", &["port"]).success();
    project.on_plan("resume", &["--from", "files"]).success();
    assert_eq!(asked(&model), "a b b b b c c c");
}

#[test]
fn items_run_again_when_something_else_that_they_were_given_has_changed() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps("steps: [{id: rules, run: cat rules}, {id: a, depends_on: [rules], for_each: [x, skip], when: item != 'skip', description: '{{ item }}'}]");
    project.write("rules", "old").run_steps(&[]).success();
    project.on_plan("retry", &["rules"]).success();
    assert_eq!(asked(&model), "x");
    project.write("rules", "new").on_plan("retry", &["rules"]).success();
    assert_eq!(asked(&model), "x x");
}

#[test]
fn a_trial_forecasts_the_rest_and_allowing_it_raises_the_limit() {
    let model = Model::start(|request| output(request).usage(90, 10));
    let project = Project::new(&model);
    project
        .steps("steps: [{id: a, for_each: 'range(12)', trial: 2, description: '{{ item }}'}]")
        .config("limits: {plan_tokens: 300}");
    project.run_steps(&[]).exits(3).stderr_has("The other 10 items").stderr_has("✓ 1: out-1");
    assert_eq!(
        project.events_of("question_asked")[0].to_string().matches("\"tokens\":1000").count(),
        1
    );
    assert_eq!((model.requests().len(), &project.plans()[0]["status"]), (2, &json!("waiting")));
    project.answer_only("trial", "allow").success();
    assert_eq!(model.requests().len(), 12);
}

#[test]
fn a_list_that_is_made_again_gets_no_more_items_past_its_trial() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.write("list", "a\nb\nc\nd\n").steps(&OVER_A_FILE.replace("port,", "port, trial: 2,"));
    project.run_steps(&[]).exits(3);
    project
        .write("list", "new\na\nb\nc\nd\n")
        .on_plan("retry", &["files"])
        .exits(3)
        .stderr_has("✓ b");
    assert_eq!(asked(&model), "a b");
    project.run(&["status"]).stdout_has("2/5 items");
    project.answer_only("trial", "allow").success();
    assert_eq!(asked(&model), "a b c d new");
    project.on_plan("retry", &["files"]).success();
    project.on_plan("retry", &["port", "--preview"]).success().stdout_has("75 tokens");
    let status = project.run(&["status", "--json"]).json().remove(0);
    assert_eq!([&status["completed"], &status["plans"][0]["completed_items"]], [1, 5]);
}

#[test]
fn a_long_list_in_a_models_plan_gets_a_trial() {
    let model = Model::start(|request| match (step(request), request.schema()) {
        ("", Some(_)) => Reply::json(&json!({"intent": "task", "confidence": 1.0})),
        ("", None) => Reply::tool(
            "plan",
            &json!({"goal": "G", "steps": [{"id": "a", "for_each": "range(21)", "description": "{{ item }}"}]}),
        ),
        _ => output(request),
    });
    let model = model.capable();
    Project::new(&model).run(&["plan", "new", "Count"]).exits(3).stderr_has("The other 18 items");
}

#[test]
fn a_step_asks_when_its_first_five_items_fail() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, for_each: 'range(9)', parallel: 1, run: 'echo $ITEM >> ran; test $ITEM -gt 4'}]");
    project.run_steps(&[]).exits(3).stderr_has("The first items have all failed");
    assert_eq!(project.sorted("ran"), "0 1 2 3 4");
    project.answer_only("limit", "allow").exits(1).stderr_has("5 of 9 items failed");
    project.run_steps(&["--unattended"]).exits(1).stderr_has("unattended");
}

#[test]
fn one_approval_covers_every_item_and_comes_before_any_model_call() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps("steps: [{id: a, for_each: 'range(6)', description: a, check: 'echo $ITEM >> checked'}]").config("permissions: {shell: ask}");
    project.run_steps(&[]).exits(3).stderr_has("echo $ITEM >> checked");
    project.answer_only("approval", "deny").exits(1).stderr_has("denied");
    project.on_plan("resume", &[]).exits(3);
    assert!(model.requests().is_empty());
    project.answer_only("approval", "allow").success();
    assert_eq!(project.sorted("checked"), "0 1 2 3 4 5");
    assert!(model.requests().iter().all(|request| request.contains("Your item:\n")));
}

#[test]
fn commands_take_slots_and_no_place_of_a_model() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, for_each: 'range(6)', run: 'touch on$ITEM; until test -e go; do sleep 0.02; done'}]");
    project.config(
        "permissions: {shell: allow}\nplan: {max_parallel_steps: 1}\nrunners: {local: {slots: 3}}",
    );
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("three commands", || (0..3).all(|at| project.path(format!("on{at}")).exists()));
    assert_eq!(project.events_of("plan_step_started").len(), 1 + 3);
    project.write("go", "");
    running.wait().success();
}

#[test]
fn a_list_past_the_limit_fails_only_its_step() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, run: seq 100001}, {id: b, depends_on: [a], for_each: steps.a.lines, run: 'true'}]");
    project.run_steps(&[]).exits(1).stderr_has("may have 100000 items");
    project.on_plan("result", &["a"]).success();
}

#[test]
fn many_items_are_stored_in_pages_and_read_back_whole() {
    let model =
        Model::start(|request| Reply::text(format!("{}{}", step(request), "x".repeat(2000))));
    let project = Project::new(&model);
    let first = parsed(
        project
            .steps("steps: [{id: a, for_each: 'range(80)', description: '{{ item }}'}]")
            .run_steps(&[]),
    );
    let pages = project.path(folder(project.plans()[0]["plan_id"].as_str().unwrap())).join("items");
    assert!(pages.read_dir().unwrap().count() > 0);
    assert_eq!(parsed(project.on_plan("retry", &["--item", "7"])), first);
    assert_eq!(
        project.on_plan("show", &["--json"]).json()[0]["steps"][0]["items"][7]["attempt"],
        2
    );
    assert_eq!(model.requests().len(), 81);
}

#[test]
fn the_console_asks_for_parameters_and_works_on_items() {
    let model = picky();
    let project = Project::new(&model);
    project.steps("params: {last: {description: The last item}}\nsteps: [{id: port, for_each: '[\"one\", params.last]', description: '{{ item }}'}]");
    let mut console = project.console(150, 40);
    console.send("/plan run plan.yaml").wait_for("last: The last item");
    console.send("bad1").wait_for("1/2 1✗");
    console.press("\tjl").wait_for("✓ one out-one");
    console.press("jt").wait_for("Tell port[bad1]");
    let screen = console.send("HINT").wait_for("✓ bad1 mended");
    assert!(screen.contains("2/2"), "{screen}");
    console.wait_until("a table", |screen| {
        screen.lines().any(|line| line.contains("item") && line.contains("output"))
    });
}

#[test]
fn a_path_that_only_looks_like_an_input_repeats_no_item() {
    let project = Project::new(&Model::always("no"));
    project.write("list", "a\n").steps(
        "steps:
  - {id: files, run: cat list}
  - {id: each, depends_on: [files], for_each: steps.files.lines, run: 'ls $INPUTS; echo out/files/$ITEM >> log'}",
    );
    project.run_steps(&[]).success();
    project.write("list", "a\nb\n").on_plan("retry", &["files"]).success();
    assert_eq!(project.read("log"), "out/files/a\nout/files/b\n");
}

#[test]
fn a_step_whose_items_have_not_all_run_is_not_tolerated() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, for_each: range(12), allow_failure: true, parallel: 1, run: 'test $ITEM -gt 4'}]");
    project.run_steps(&["--unattended"]).exits(1);
    assert_eq!(project.plans()[0]["status"], "failed");
}

#[test]
fn a_skipped_item_takes_no_place_in_a_trial() {
    let project = Project::new(&Model::always("no"));
    project.steps(
        "steps: [{id: a, for_each: range(30), when: item > 3, trial: 2, run: 'echo $ITEM >> log'}]",
    );
    project.run_steps(&[]).exits(3).stderr_has("The other 24 items");
    assert_eq!(project.sorted("log"), "4 5");
}

#[test]
fn items_behind_a_result_that_was_set_by_hand_take_no_words() {
    let model = Model::always("said");
    let project = Project::new(&model);
    project.steps("steps: [{id: a, for_each: [1], description: d}]").run_steps(&[]).success();
    project.write("none", "[]").on_plan("edit", &["a", "--output", "none"]).success();
    project.on_plan("tell", &["a", "more", "--item", "1"]).exits(2).stderr_has("set by hand");
}

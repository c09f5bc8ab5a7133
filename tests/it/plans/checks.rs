//! Parameters, commands, conditions, checks and schemas.

use serde_json::{Value, json};

use crate::support::plans::output;
use crate::support::{Model, Project, Reply, wait_until};

#[test]
fn values_reach_commands_and_prompts_as_text() {
    const ODD: &str = "a b'\"$(touch hacked)\n{{ params.n }} 日本";
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps(
        r#"params: {odd: {description: Anything}, n: {default: 2}}
steps:
  - {id: a, run: 'printf %s "$PARAM_ODD"; echo noise >&2'}
  - {id: b, depends_on: [a], run: 'cat "$INPUTS/a" > got; echo "{""{ params.n }}"'}
  - {id: c, depends_on: [b], description: '{{ params.odd }} {{ params.n + 1 }} {{ steps.b.lines[0] }}'}"#,
    );
    project.run_steps(&[]).exits(2).stderr_has("needs a value for odd");
    project
        .run_steps(&["--param", "odd=1", "--param", "m=1"])
        .exits(2)
        .stderr_has("no parameter \"m\"");
    project
        .run_steps(&["--param", "odd=1", "--param", "n=x"])
        .exits(2)
        .stderr_has("must be a number");
    assert!(project.plans().is_empty());
    project.run_steps(&["--param", &format!("odd={ODD}")]).success();
    assert_eq!(project.read("got"), ODD);
    assert_eq!(model.steps(), [format!("{ODD} 3 {{{{ params.n }}}}")]);
    assert!(!project.path("hacked").exists());
}

#[test]
fn braces_are_text_in_a_plan_that_has_no_use_for_them() {
    let model = Model::start(output);
    Project::new(&model)
        .steps("steps: [{id: a, description: 'Explain {{ x'}]")
        .run_steps(&[])
        .success();
    assert_eq!(model.steps(), ["Explain {{ x"]);
}

#[test]
fn a_mistake_is_refused_with_its_line_before_anything_starts() {
    let project = Project::new(&Model::always("no"));
    for (key, cause) in [
        ("for_each: steps.typo.lines", "steps.typo.lines is unknown"),
        ("for_each: steps.a.lines | nofilter", "unknown filter"),
        ("when: steps.a.output.high", "has no output schema"),
        ("when: item", "item is known only"),
        ("when: 1 +", "syntax error"),
        ("output: {type: objekt}", "not a JSON Schema"),
        ("attempts: 0", "1 or more"),
        ("for_each: {a: 1}", "expected a list"),
    ] {
        project.steps(&format!("steps:\n- {{id: a, run: touch ran}}\n- id: b\n  description: b\n  depends_on: [a]\n  {key}\n"));
        for verb in ["run", "check"] {
            project
                .run(&["plan", verb, "plan.yaml"])
                .exits(2)
                .stderr_has("plan.yaml:7")
                .stderr_has(cause);
        }
    }
    project
        .steps("steps: [{id: a, run: touch ran, runner: far}]")
        .run_steps(&[])
        .exits(2)
        .stderr_has("unknown runner");
    assert!(!project.path("ran").exists());
}

#[test]
fn a_saved_plan_is_found_by_name_and_drawn() {
    let project = Project::new(&Model::always("no"));
    project.steps("");
    let plan = "\u{feff}goal: G\r\nsteps:\r\n  - id: a\r\n    run: |\r\n      echo one\r\n      echo two\r\n  - {id: b, depends_on: [a], run: 'cat $INPUTS/a'}\r\n";
    project.write_home(".agents/plans/Nightly.yaml", plan);
    project.run(&["plan", "check", "nightly"]).success().stdout_has("○ b").stdout_has("after a");
    assert!(project.plans().is_empty());
    project.run(&["plan", "run", "nightly"]).success().stdout_has("one\ntwo\n");
    project.run(&["plan", "run", "daily"]).exits(2).stderr_has("those are: Nightly");
    let schema: Value =
        serde_json::from_str(&project.run(&["plan", "schema"]).success().stdout).unwrap();
    project.on_plan("save", &["saved.json"]).success();
    let saved = serde_json::from_str(&project.read("saved.json")).unwrap();
    assert!(
        jsonschema::is_valid(&schema, &saved)
            && !jsonschema::is_valid(&schema, &json!({"goal": "G", "steps": [{}]}))
    );
}

#[test]
fn dependents_are_told_of_a_skipped_step_and_of_a_failure_that_is_allowed() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps(
        r#"steps:
  - {id: risk, run: 'echo "{\"high\": false}"', output: {type: object, properties: {high: {type: boolean}}}}
  - {id: notes, depends_on: [risk], when: steps.risk.output.high, description: notes}
  - {id: lint, run: 'echo x >> tries; echo untidy; exit 3', allow_failure: true, attempts: 2}
  - {id: end, depends_on: [notes, lint], when: 'steps.lint.status == "failed"', description: end}"#,
    );
    assert_eq!(project.run_steps(&[]).success().stdout, "out-end\n");
    let [request] = &model.requests()[..] else { panic!("{:?}", model.steps()) };
    assert!(["was skipped", "exit code 3", "untidy"].iter().all(|words| request.contains(words)));
    assert_eq!(project.sorted("tries"), "x x");
}

#[test]
fn a_failed_check_goes_back_to_the_same_conversation_until_no_try_is_left() {
    let model = Model::start(|request| {
        Reply::text(if request.contains("HINT") { "right" } else { "wrong" })
    });
    let project = Project::new(&model);
    project.steps(r#"steps: [{id: a, description: a, check: 'echo x >> checks; echo "it is $(cat "$OUTPUT")"; grep -q right "$OUTPUT"'}]"#);
    project.run_steps(&[]).exits(1).stderr_has("its check failed 3 times: it is wrong");
    let last = model.requests().pop().unwrap();
    assert_eq!(
        (last.contents("assistant"), last.text().matches("it is wrong").count()),
        (vec!["wrong"; 2], 2)
    );
    assert_eq!(project.on_plan("tell", &["HINT"]).success().stdout, "right\n");
    assert_eq!(model.requests().pop().unwrap().text().matches("it is wrong").count(), 3);
    assert_eq!((model.requests().len(), project.sorted("checks").as_str()), (4, "x x x x"));
}

#[test]
fn a_resumed_step_is_checked_before_its_model_is_paid_again() {
    let model = Model::always("done");
    let project = Project::new(&model);
    project
        .steps("steps: [{id: a, description: a, check: test -e mended, attempts: 1}]")
        .run_steps(&[])
        .exits(1);
    project.write("mended", "").on_plan("resume", &[]).success();
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_result_that_does_not_fit_its_schema_is_sent_back_twice() {
    const STEPS: &str = "steps: [{id: a, description: a, output: {type: object, properties: {n: {type: integer}}, required: [n]}}]";
    let model =
        Model::replies(["five", r#"{"n": "5"}"#, "```json\n{\"n\": 5}\n```"].map(Reply::text));
    assert_eq!(Project::new(&model).steps(STEPS).run_steps(&[]).success().stdout, "{\"n\": 5}\n");
    assert!(model.requests()[2].contains("at /n"));
    let model = Model::always("{}");
    Project::new(&model)
        .steps(STEPS)
        .run_steps(&[])
        .exits(1)
        .stderr_has("does not fit the output schema");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_run_and_its_check_are_asked_about_together_and_held_to_the_rules_apart() {
    let project = Project::new(&Model::always("no"));
    project
        .steps("steps: [{id: a, run: touch ran, check: test -e ran}]")
        .config("permissions: {shell: ask}");
    project.run_steps(&[]).exits(3).stderr_has("touch ran").stderr_has("test -e ran");
    project.answer_only("approval", "always").success();
    project.run_steps(&[]).success();
    project.steps(r#"steps: [{id: a, run: "echo '", check: "touch hidden #'"}]"#);
    project
        .config("permissions: {shell: ask, commands: {allow: ['echo *']}}")
        .run_steps(&[])
        .exits(3);
}

#[test]
fn a_commands_colours_stay_in_its_result_and_reach_no_model() {
    let model = Model::always("read");
    let project = Project::new(&model);
    project.steps(
        r#"steps: [{id: a, run: 'printf "\033[31mred\033[0m"'}, {id: b, description: b, depends_on: [a]}]"#,
    );
    let completed = project.run_steps(&["--json"]).success().events("plan_step_completed");
    assert_eq!(completed[0]["output"], "\x1b[31mred\x1b[0m");
    assert!(model.requests()[0].contains("Result of a:\nred\n"));
}

#[test]
fn text_passes_for_no_number_truth_value_or_list() {
    let project = Project::new(&Model::always("no"));
    let run = |keys: &str, param: &str| {
        project.steps(&format!(
            "params: {{p: , most: {{default: 5}}}}\nsteps:\n- {{id: a, run: 'touch began; seq 3'}}\n\
             - {{id: no, run: 'false', allow_failure: true}}\n\
             - {{id: b, run: 'echo $ITEM', depends_on: [a, no], {keys}}}"
        ));
        project.run_steps(&["--param", &format!("p={param}")])
    };
    run("when: params.p", "false").exits(2).stderr_has("any text counts as true");
    run("for_each: range(params.p)", "2").exits(2).stderr_has("b.for_each");
    project
        .run(&["plan", "check", "plan.yaml", "--param", "p=2"])
        .exits(2)
        .stderr_has("b.for_each");
    run("when: steps.a.output > params.most", "").exits(2).stderr_has("compared with a number");
    assert!(!project.path("began").exists());
    run("when: steps.a.lines.0 == params.p and 'v' ~ params.most != params.p and steps.a.lines | length < params.most", "1")
        .success();
    run("for_each: steps.no.lines | sort", "").exits(1).stderr_has("|| true");
    let keys = "for_each: 'steps.a.lines[1:]', when: 'item | int > 2 and 1 < params.p | int'";
    let answer: Value = serde_json::from_str(&run(keys, "2").success().stdout).unwrap();
    assert_eq!(answer, json!([{"item": "3", "output": "3\n"}]));
}

#[test]
fn a_launcher_that_is_timed_out_shows_only_the_commands_words() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, runner: box, timeout: 2, run: 'sleep 600'}]");
    project.config("permissions: {shell: allow}\nrunners: {box: {launcher: [env], slots: 1}}");
    let failed = project.run_steps(&["--json"]).exits(1).events("plan_step_failed");
    assert!(!failed[0]["error"].as_str().unwrap().contains("reyn-"), "{failed:?}");
}

#[test]
fn a_command_is_ended_at_its_timeout() {
    let project = Project::new(&Model::always("no"));
    project
        .steps("steps: [{id: a, run: sleep 600, timeout: 0.2}]")
        .run_steps(&[])
        .exits(1)
        .stderr_has("the step's timeout");
}

#[test]
fn after_a_kill_only_an_idempotent_command_starts_again_unasked() {
    for is_idempotent in [true, false] {
        let project = Project::new(&Model::always("no"));
        project.steps(&format!("steps: [{{id: a, run: 'echo x >> n; test -e go || sleep 600', idempotent: {is_idempotent}}}]"));
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        wait_until("the command", || project.path("n").metadata().is_ok_and(|file| file.len() > 0));
        running.kill();
        let resumed = project.write("go", "").run(&["plan", "resume"]);
        if !is_idempotent {
            assert!(resumed.stderr.contains("outcome is unknown"));
            project.answer_only("unknown_outcome", "done").success();
        }
        assert_eq!(project.plans()[0]["status"], "completed", "{}", resumed.stderr);
        assert_eq!(project.sorted("n"), if is_idempotent { "x x" } else { "x" });
    }
}

#[test]
fn a_mistake_behind_brackets_or_a_short_circuit_is_found_before_the_start() {
    let project = Project::new(&Model::always("no"));
    for (key, cause) in [
        (r#"when: steps["nope"].output"#, "steps.nope.output is unknown"),
        (r#"when: steps["a-b"].outptu"#, "a step has: output, lines, status"),
        (r#"when: params["q"]"#, "params.q is unknown"),
        ("when: params.p == 'y' and params.p is nosuch", "unknown test nosuch"),
        ("when: false and params.p|nofilter", "unknown filter nofilter"),
        (r#"for_each: steps["a-b"].output"#, "is text, and not a list"),
        ("for_each: params.p", "is not a list"),
        ("for_each: steps.nope.lines[:2]", "steps.nope.lines is unknown"),
        (r#"when: steps["a-b"].output > 5"#, "is compared with a number"),
        (r#"when: steps["a-b"].lines[0] | trim > 5"#, "is compared with a number"),
        ("when: 0 == params.p", "is compared with a number"),
        ("when: item > 1\n  for_each: steps['a-b'].lines", "item is text"),
    ] {
        project.steps(&format!("params: {{p: {{default: x}}}}\nsteps:\n- {{id: a-b, run: 'true'}}\n- id: c\n  run: 'true'\n  depends_on: [a-b]\n  {key}\n"));
        project
            .run(&["plan", "check", "plan.yaml"])
            .exits(2)
            .stderr_has("plan.yaml:8")
            .stderr_has(cause);
    }
}

#[test]
fn a_command_that_the_operator_calls_done_never_starts_again_unasked() {
    let project = Project::new(&Model::always("no"));
    project.steps("steps: [{id: a, run: 'echo ran >> log; sleep 600', check: 'false'}]");
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("its run", || project.path("log").exists());
    running.kill();
    project.run(&["plan", "resume"]).exits(3);
    project.answer_only("unknown_outcome", "done").exits(1).stderr_has("its check failed");
    assert_eq!(project.read("log"), "ran\n");
}

#[test]
fn each_command_gets_the_recorded_input_whatever_an_earlier_one_did_to_it() {
    let project = Project::new(&Model::always("no"));
    project.steps(
        "steps:
  - {id: a, run: echo x}
  - {id: b, depends_on: [a], for_each: [1, 2], parallel: 1, run: 'cat $INPUTS/a >> got; sed -i s/x/y/ $INPUTS/a'}",
    );
    project.run_steps(&[]).success();
    assert_eq!(project.read("got"), "x\nx\n");
}

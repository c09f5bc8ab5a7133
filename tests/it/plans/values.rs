//! Values reach each step, and the operator, as they were written.

use serde_json::{Value, json};

use crate::support::plans::{output, step};
use crate::support::{Model, Project, Reply, Run};

const LONG_ID: &str = "1234567890123456789012";

fn commands_only() -> Project {
    Project::new(&Model::always("no"))
}

fn outputs(stdout: &str) -> Vec<Value> {
    let rows: Vec<Value> = serde_json::from_str(stdout).unwrap();
    rows.iter().map(|row| row["output"].clone()).collect()
}

#[test]
fn numbers_in_a_list_keep_their_spelling_in_yaml_and_json() {
    let project = commands_only();
    let list = format!(r#"[3.9, 3.10, 3.1, 3.0, {LONG_ID}, {{"v": 1.50}}]"#);
    let steps = format!(r#"[{{"id": "a", "for_each": {list}, "run": "printf %s \"$ITEM\""}}]"#);
    project.steps(&format!("steps: {steps}"));
    project.write("plan.json", format!(r#"{{"goal": "g", "steps": {steps}}}"#));
    for file in ["plan.yaml", "plan.json"] {
        let run = project.run(&["plan", "run", file]).success();
        assert_eq!(outputs(&run.stdout), ["3.9", "3.10", "3.1", "3.0", LONG_ID, r#"{"v":"1.50"}"#]);
        assert_eq!(project.on_plan("result", &["--item", "3.10"]).success().stdout, "3.10");
    }
}

#[test]
fn a_parameter_keeps_its_spelling() {
    let project = commands_only();
    project.steps(
        "params: {version: {default: 3.9}, oldest: {default: 2.70}}
steps: [{id: a, run: 'echo $PARAM_VERSION $PARAM_OLDEST'}]",
    );
    assert_eq!(project.run_steps(&["--param", "version=3.10"]).success().stdout, "3.10 2.70\n");
}

#[test]
fn a_number_that_could_be_a_version_is_refused_where_an_expression_works_with_it() {
    let project = commands_only();
    project.steps("steps: [{id: a, for_each: [3.9, 3.10], when: item > 3.5, run: 'true'}]");
    project.run_steps(&[]).exits(2).stderr_has("plan.yaml:2").stderr_has("3.10 would become 3.1");
    project.steps("params: {v: {default: 1}}\nsteps: [{id: a, when: params.v > 2, run: 'true'}]");
    project.run_steps(&["--param", "v=3.10"]).exits(2).stderr_has("3.10 would become 3.1");
    project.run_steps(&["--param", "v=3.1"]).success();
}

#[test]
fn numbers_in_a_result_keep_their_digits_in_rows_items_and_prompts() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.write("row", format!("{{\n  \"id\": {LONG_ID},\n  \"versions\": [3.9, 3.10]\n}}"));
    project.steps(
        "steps:
  - {id: rows, for_each: [x], run: cat row, output: {type: object}}
  - {id: ids, depends_on: [rows], for_each: steps.rows.output, description: '{{ item.output.id }}'}
  - {id: versions, depends_on: [rows], for_each: 'steps.rows.output[0].output.versions', description: '{{ item }}'}
  - {id: last, depends_on: [rows], for_each: [1], description: 'v{{ steps.rows.output[0].output.versions[1] }}'}",
    );
    project.run_steps(&[]).success();
    assert_eq!(
        project.on_plan("result", &["rows"]).stdout,
        format!(r#"[{{"item":"x","output":{{"id":{LONG_ID},"versions":[3.9,3.10]}}}}]"#)
    );
    let mut asked = model.steps();
    asked.sort();
    assert_eq!(asked, [LONG_ID, "3.10", "3.9", "v3.10\n\nYour item:\n1"]);
}

#[test]
fn a_long_id_in_a_models_reply_keeps_its_digits() {
    let model = Model::always(&format!(r#"{{"id": {LONG_ID}}}"#));
    let project = Project::new(&model);
    project.steps("steps: [{id: a, for_each: [x], description: d, output: {type: object}}]");
    project.run_steps(&[]).success().stdout_has(&format!(r#"{{"id":{LONG_ID}}}"#));
}

#[test]
fn digits_in_a_field_that_is_text_are_not_compared_with_a_number() {
    let project = commands_only();
    let plan = |when: &str| {
        format!("steps: [{{id: a, for_each: [{{n: '3'}}, {{n: 7}}], when: '{when}', run: 'true'}}]")
    };
    project
        .steps(&plan("item.n > 5"))
        .run_steps(&[])
        .exits(1)
        .stderr_has("the text \"3\" is compared");
    let run = project.steps(&plan("item.n | float > 5")).run_steps(&[]).success();
    assert_eq!(outputs(&run.stdout).len(), 1);
}

#[test]
fn a_script_runs_again_for_a_parameter_that_only_another_step_names() {
    let project = commands_only();
    project.write("build.sh", "echo $PARAM_TARGET > built").steps(
        "params: {target: {default: old}}
steps:
  - {id: build, run: sh build.sh}
  - {id: plain, run: echo once >> log}
  - {id: tell, run: echo $PARAM_TARGET}",
    );
    project.run_steps(&[]).success();
    project.on_plan("revise", &["plan.yaml", "--param", "target=new"]).success();
    assert_eq!([project.read("built"), project.read("log")], ["new\n", "once\n"]);
}

#[test]
fn a_commands_output_has_no_final_line_break_in_an_expression() {
    let project = commands_only();
    project.steps(
        r#"steps:
  - {id: branch, run: echo main}
  - {id: push, depends_on: [branch], when: steps.branch.output != "main", run: touch pushed}
  - {id: copy, depends_on: [branch], run: cp $INPUTS/branch copy}"#,
    );
    project.run_steps(&[]).success();
    assert!(!project.path("pushed").exists());
    assert_eq!(project.read("copy"), "main\n");
}

#[test]
fn text_that_yaml_takes_for_a_comment_is_pointed_out() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps(
        "steps:
  - id: a  # the first
    description: Summarise ticket #123 and its replies
  - id: b
    description: Write to
      the channel #general
  - id: c
    description: 'Summarise ticket #124'
  - id: d
    description: |
      Summarise ticket #125",
    );
    for verb in ["check", "run"] {
        let run = project.run(&["plan", verb, "plan.yaml"]).success();
        let run = run.stderr_has("plan.yaml:4: description: YAML takes \"#123 and its replies\"");
        let run = run.stderr_has("plan.yaml:6: description: YAML takes \"#general\"");
        assert_eq!(run.stderr.matches("YAML takes").count(), 2, "{}", run.stderr);
    }
}

#[test]
fn an_answer_in_a_pipe_keeps_its_direction_marks() {
    let marked = "\u{2067}مرحبا\u{2069} \u{202b}x\u{202c}";
    let project = commands_only();
    project.write("text", marked);
    let run = project.steps("steps: [{id: a, for_each: [1], run: cat text}]").run_steps(&[]);
    assert_eq!(outputs(&run.success().stdout), [marked]);
    let run = project.steps("steps: [{id: a, run: cat text}]").run_steps(&[]);
    assert_eq!(run.success().stdout, format!("{marked}\n"));
}

#[test]
fn the_output_of_a_skipped_step_gives_no_items() {
    let project = commands_only();
    for list in ["steps.a.output", "steps.a.output.files", "steps.a.output.files | sort"] {
        project.steps(&format!(
            "steps:
  - {{id: a, when: 'false', run: 'true', output: {{type: object}}}}
  - {{id: b, depends_on: [a], for_each: '{list}', run: 'false'}}"
        ));
        assert_eq!(project.run_steps(&[]).success().stdout, "[]\n", "{list}");
    }
}

#[test]
fn a_parameter_that_no_command_could_take_is_refused_at_once() {
    let project = commands_only();
    let plan = |bytes: usize| {
        let default = "x".repeat(bytes);
        format!(
            "params: {{big: {{default: {default}}}}}\nsteps: [{{id: a, run: 'echo ${{#PARAM_BIG}}'}}]"
        )
    };
    project.steps(&plan(127 * 1024 + 1));
    project.run(&["plan", "check", "plan.yaml"]).exits(2).stderr_has("127 KiB");
    project.steps(&plan(126 * 1024)).run_steps(&[]).success().stdout_has("129024");
}

#[test]
fn a_row_that_is_too_long_fails_alone() {
    let project = commands_only();
    project.write("list", format!("a\n{}\nb\n", "x".repeat(200_000))).steps(
        "steps:
  - {id: list, run: cat list}
  - {id: each, depends_on: [list], for_each: steps.list.lines, run: 'echo $ITEM >> ran'}",
    );
    project.run_steps(&[]).exits(1).stderr_has("1 of 3 items failed").stderr_has("64 KiB");
    assert_eq!(project.sorted("ran"), "a b");
}

#[test]
fn a_plan_that_a_model_wrote_keeps_its_versions_and_its_trial_when_saved() {
    let arguments = r#"{"goal": "G", "steps": [
        {"id": "few", "for_each": [3.9, 3.10], "description": "{{ item }}"},
        {"id": "many", "depends_on": ["few"], "for_each": "range(21)", "description": "{{ item }}"}]}"#;
    let call = json!({"index": 0, "id": "1", "function": {"name": "plan", "arguments": arguments}});
    let model = Model::start(move |request| match (step(request), request.schema()) {
        ("", Some(_)) => Reply::json(&json!({"intent": "task", "confidence": 1.0})),
        ("", None) => Reply::new().delta(&json!({"tool_calls": [call]})),
        _ => output(request),
    });
    let model = model.capable();
    let project = Project::new(&model);
    project.run(&["plan", "new", "Count"]).exits(3);
    project.on_plan("save", &["saved.yaml"]).success();
    project.run(&["plan", "run", "saved.yaml"]).exits(3).stderr_has("The other 18 items");
    assert_eq!(model.count(|request| step(request) == "3.10"), 2);
}

#[test]
fn entries_of_a_commands_json_stay_as_written_and_apart_or_are_refused() {
    let project = Project::new(&Model::always("no"));
    project.write("rows", r#"[{"py":3.1,"price":9.50},{"py":3.10,"price":9.50},{"py":3,"price":2},{"py":3.0,"price":2}]"#);
    let run = |list: &str, when: &str| {
        let steps = json!([
            {"id": "j", "output": {"type": "array"}, "run": "cat rows"},
            {"id": "a", "depends_on": ["j"], "for_each": list, "when": when, "run": "printf %s \"$ITEM\""},
        ]);
        project.steps(&format!("steps: {steps}")).run_steps(&[])
    };
    let versions = run("steps.j.output | map(attribute='py') | list", "true");
    assert_eq!(outputs(&versions.success().stdout), ["3.1", "3.10", "3", "3.0"]);
    let dear = run("steps.j.output", "item.price > 5");
    assert_eq!(
        outputs(&dear.success().stdout),
        [r#"{"price":9.5,"py":3.1}"#, r#"{"price":9.5,"py":"3.10"}"#]
    );
    let refusal = "3.1 and 3.10 would become one number";
    run("steps.j.output", "item.py > 3").exits(1).stderr_has(refusal);
    run("steps.j.output | map(attribute='py') | unique | list", "true")
        .exits(1)
        .stderr_has(refusal);
}

/// Runs a plan in which `a` has printed 10, `l` three numbers, and `b` does as `keys` say.
fn after_numbers(project: &Project, keys: &str) -> Run {
    project.steps(&format!(
        "steps:
  - {{id: a, run: echo 10}}
  - {{id: l, run: 'echo 9; echo 100; echo 10'}}
  - {{id: each, depends_on: [l], for_each: steps.l.lines, run: 'echo $ITEM'}}
  - {{id: b, depends_on: [a, l, each], run: 'printf %s \"$ITEM\"', {keys}}}"
    ));
    project.run_steps(&[])
}

#[test]
fn text_beside_a_number_fails_however_it_is_compared() {
    let project = commands_only();
    for condition in [
        "true and (steps.a.output) < 11",
        "false or steps.each.output[0].output | lower > 3 * 4",
        "1 < steps.l.lines | length < steps.a.output ~ ''",
        "steps.a.output in [9, 10]",
        "10 not in steps.l.lines",
        "1 in steps.a.output",
        "[steps.a.output] == [10]",
        "steps.l.lines | select('in', [9]) | list",
        "[steps.a.output, 11] | max",
        "[steps.a.output, 11] | min",
        "[steps.a.output, 11] | sort",
    ] {
        let run = after_numbers(&project, &format!("when: {}", json!(condition)));
        run.exits(1).stderr_has("is compared with a number");
    }
}

#[test]
fn texts_that_spell_numbers_are_ordered_as_numbers() {
    let project = commands_only();
    let outputs_of = |filter| format!("steps.each.output | {filter} | map(attribute='output')");
    for (list, expected) in [
        ("steps.l.lines | sort".into(), "9 10 100"),
        ("[steps.l.lines | min, steps.l.lines | max]".into(), "9 100"),
        ("steps.l.lines | select('lt', steps.a.output)".into(), "9"),
        ("['yes' if steps.a.output > steps.l.lines[0] else 'no']".into(), "yes"),
        (outputs_of("sort(attribute='output', reverse=true)"), "100 10 9"),
        (outputs_of("sort(attribute='item,output')"), "9 10 100"),
        ("[(steps.each.output | max(attribute='output')).item]".into(), "100"),
        ("steps.each.output | groupby('output') | map('first')".into(), "9 10 100"),
        ("{'a': '10', 'b': '9'} | dictsort(by='value') | map('first')".into(), "b a"),
        ("(steps.l.lines + ['B', 'a']) | sort".into(), "10 100 9 a B"),
    ] {
        let run = after_numbers(&project, &format!("for_each: {}", json!(list))).success();
        assert_eq!(outputs(&run.stdout), expected.split(' ').collect::<Vec<_>>(), "{list}");
    }
}

#[test]
fn the_lines_of_a_step_with_items_are_those_of_their_outputs() {
    let project = commands_only();
    let run = |list: &str| {
        project.steps(&format!(
            "steps:
  - {{id: a, for_each: {list}, allow_failure: true, run: 'seq $ITEM'}}
  - {{id: b, depends_on: [a], for_each: steps.a.lines, run: 'printf %s $ITEM'}}"
        ));
        project.run_steps(&[])
    };
    assert_eq!(outputs(&run("[2, 0, 3]").success().stdout), ["1", "2", "1", "2", "3"]);
    run("[2, no]").exits(1).stderr_has("may be incomplete");
}

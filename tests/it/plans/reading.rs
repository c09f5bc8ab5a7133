//! What expressions, descriptions and commands make of the names that they read.

use serde_json::json;

use crate::support::plans::output;
use crate::support::{Model, Project};

const COUNTS: &str = "steps:\n  - {id: n, for_each: [2, 4], run: echo $ITEM}";

#[test]
fn the_rows_of_a_command_have_no_final_line_break_in_an_expression() {
    let project = Project::new(&Model::always("no"));
    project.steps(&format!(
        r#"{COUNTS}
  - {{id: one, depends_on: [n], when: 'steps.n.output[1].output == "4"', run: cp $INPUTS/n copy}}
  - id: each
    depends_on: [n]
    for_each: steps.n.output | selectattr('output', 'eq', '4') | map(attribute='item') | list
    run: echo $ITEM >> picked"#
    ));
    project.run_steps(&[]).success();
    assert_eq!(project.read("picked"), "4\n");
    assert_eq!(project.read("copy"), r#"[{"item":2,"output":"2\n"},{"item":4,"output":"4\n"}]"#);
}

#[test]
fn text_is_not_compared_with_a_number_in_a_filter() {
    let project = Project::new(&Model::always("no"));
    let run = |filter: &str| {
        let each = format!("id: each, depends_on: [n], for_each: \"steps.n.output | {filter}\"");
        project.steps(&format!("{COUNTS}\n  - {{{each}, run: echo $ITEM >> ran}}")).run_steps(&[])
    };
    for filter in [
        "selectattr('output', 'gt', 3)",
        "rejectattr('output', '<=', 3)",
        "selectattr('item', 'lessthan', 'many')",
        "selectattr('output', 'eq', 4)",
        "map(attribute='output') | select('ge', 3)",
        "map(attribute='output') | reject('lt', 3)",
    ] {
        run(filter).exits(1).stderr_has("is compared with a number");
    }
    run("map(attribute='output') | map('int') | select('gt', 3)").success();
    assert_eq!(project.read("ran"), "4\n");
}

#[test]
fn a_command_that_reads_a_parameter_or_input_that_it_would_not_get_is_refused() {
    let project = Project::new(&Model::always("no"));
    let run = |command: &str| {
        project.steps(&format!(
            "params: {{dir: {{default: out}}}}
steps:
  - {{id: first, run: touch started}}
  - {{id: other, run: 'true'}}
  - {{id: last, depends_on: [first], run: {}}}",
            json!(command)
        ));
        project.run_steps(&[])
    };
    for command in ["echo $PARAM_DRI/build", "echo ${PARAM_dir}", "echo $PARAM_DRI-old"] {
        run(command).exits(2).stderr_has("plan.yaml:6").stderr_has("are: dir ($PARAM_DIR)");
    }
    for command in ["cat \"$INPUTS/other\" || true", "cat \"${INPUTS}\"/frist"] {
        run(command).exits(2).stderr_has("not in depends_on; the steps there are: first");
    }
    assert!(!project.path("started").exists());
    let fine = r"# $PARAM_OLD
PARAM_A=a; for PARAM_B in b; do cat $INPUTS/first $INPUTS/fi*; done
echo $PARAM_DIR $PARAM_A $PARAM_B ${PARAM_C:-c} \$PARAM_D";
    run(fine).success().stdout_has("out a b c $PARAM_D");
}

#[test]
fn a_description_that_is_no_template_gets_its_dependencies_filled_in() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let run = |description: &str| {
        project.steps(&format!(
            "steps:
  - {{id: files, run: echo a.md}}
  - {{id: other-files, run: 'true'}}
  - {{id: note, depends_on: [files], description: '{description}'}}"
        ));
        project.run_steps(&[])
    };
    for wrong in ["{{ steps[\"other-files\"].output }}", "{{ steps.other-files.output }}"] {
        run(wrong).exits(2).stderr_has("plan.yaml:5").stderr_has("is unknown");
    }
    let text = "{{ name }} {{ steps.build.output }} ${{ steps.files.outputs.x }} {{";
    let filled = "{{ steps.files.output }} ({{ steps.files.lines | length }})";
    run(&format!("{text} {filled} {{{{ \"{{{{\" }}}} steps.files.output }}}}")).success();
    assert_eq!(model.steps(), [format!("{text} a.md (1) {{{{ steps.files.output }}}}")]);
}

#[test]
fn a_skills_request_is_not_filled_in() {
    let model = Model::always("fine");
    let project = Project::new(&model);
    let skill = "---
description: Looks
steps:
  - {id: a, description: first}
  - {id: b, depends_on: [a], description: 'Was {{ steps.a.output }}: $ARGUMENTS'}
---
";
    project.write(".agents/skills/look/SKILL.md", skill);
    let request = "{{ steps.a.output }} {{{ steps.b.output }}}";
    project.run(&["run", "--skill", "look", request]).success();
    let asked = model.requests().pop().unwrap();
    assert!(asked.contains(&format!("Was fine: {request}")), "{}", asked.text());
}

#[test]
fn a_word_is_not_greater_than_a_number() {
    let project = Project::new(&Model::always("no"));
    let steps = "steps: [{id: a, for_each: [{n: none}, {n: 5}], when: 'item.n > 3', run: 'echo $ITEM >>ran'}]";
    project.steps(steps).run_steps(&[]).exits(1).stderr_has("is compared with a number");
    assert_eq!(project.read("ran").lines().count(), 1);
}

//! Bytes that are not UTF-8, between commands and before a model.

use std::fs;

use crate::support::{Model, Project};

/// 表示 and ソース in Shift JIS, whose second bytes include a backslash.
const ROWS: &[u8] = b"\x95\x5c\x8e\xa6\n\x83\x5c\x81\x5b\x83\x58\n";

#[test]
fn they_pass_exactly_between_commands_and_over_a_restart() {
    let project = Project::new(&Model::always("no"));
    project.write("rows", ROWS).steps(
        r#"steps:
  - {id: a, run: cat rows, check: cmp rows "$OUTPUT"}
  - {id: b, depends_on: [a], run: 'test -e go; cp "$INPUTS/a" copied'}
  - {id: c, depends_on: [a], for_each: steps.a.lines, parallel: 1, run: 'test -e go; printf "%s\n" "$ITEM" >> listed'}"#,
    );
    project.run_steps(&[]).exits(1);
    project.write("go", "").on_plan("resume", &[]).success();
    for file in ["copied", "listed"] {
        assert_eq!(fs::read(project.path(file)).unwrap(), ROWS, "{file}");
    }
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    assert_eq!(project.command(&["plan", "result", &id, "a"]).output().unwrap().stdout, ROWS);
}

#[test]
fn a_character_that_arrives_in_two_reads_is_text() {
    let model = Model::always("read");
    Project::new(&model)
        .steps(
            r"steps:
  - {id: a, run: printf '\346\227'; sleep 0.2; printf '\245'}
  - {id: b, depends_on: [a], description: b}",
        )
        .run_steps(&[])
        .success();
    assert!(model.requests()[0].contains("日"));
}

#[test]
fn no_model_is_paid_for_them() {
    let model = Model::always("no");
    let project = Project::new(&model);
    project.write("rows", ROWS);
    for keys in ["description: b", "description: b, for_each: steps.a.lines"] {
        project.steps(&format!(
            "steps: [{{id: a, run: cat rows}}, {{id: b, depends_on: [a], {keys}}}]"
        ));
        project.run_steps(&[]).exits(1).stderr_has("not UTF-8");
    }
    project.run_with_stdin(&["run", "-"], ROWS).exits(2).stderr_has("not UTF-8");
    assert!(model.requests().is_empty());
}

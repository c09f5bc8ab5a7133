//! Plan files and messages that are wrong, odd or too large.

use crate::support::plans::output;
use crate::support::{Model, Project};

#[test]
fn each_kind_of_invalid_plan_is_refused_by_name_and_changes_nothing() {
    let model = Model::start(output);
    let project = Project::new(&model);
    let steps = |steps: &str| format!("goal: g\nsteps: [{steps}]");
    let many: Vec<_> = (0..10_001).map(|at| format!("{{id: s{at}, description: d}}")).collect();
    for (file, cause) in [
        (String::new(), "empty"),
        ("goal: g\nsteps:\n\t- id: a".into(), "plan.yaml:3"),
        ("steps: [{id: a, description: d}]".into(), "\"goal\" is missing"),
        (steps(""), "no steps"),
        (steps("{id: twin, description: d}, {id: twin, description: d}"), "twin"),
        (steps("{id: a, description: d, depends_on: [ghost]}"), "ghost"),
        (
            steps(
                "{id: a, description: d, depends_on: [b]}, {id: b, description: d, depends_on: [a]}",
            ),
            "cycle",
        ),
        (steps("{id: a, description: d, tools: [teleport]}"), "teleport"),
        (steps("{id: a, description: d, skill: juggle}"), "juggle"),
        (steps("{id: a, description: d, agent: nobody}"), "nobody"),
        (steps("{id: ../up, description: d}"), "../up"),
        (steps("{id: a, description: d, depend_on: []}"), "did you mean \"depends_on\""),
        (steps(&many.join(",")), "10000"),
        ("#".repeat(4 * 1024 * 1024 + 1), "4 MiB"),
    ] {
        project
            .write("plan.yaml", file)
            .run(&["plan", "run", "plan.yaml"])
            .exits(2)
            .stderr_has(cause);
    }
    project.run(&["plan", "run", "absent.yaml"]).exits(2).stderr_has("absent.yaml");
    assert!(model.requests().is_empty() && !project.path(".reyn").exists());
}

#[test]
fn a_plan_in_japanese_with_a_bom_and_crlf_runs_as_a_clean_one() {
    let model = Model::start(output);
    let file = "\u{feff}goal: 目標\r\n\r\nsteps:\r\n  - id: 1\r\n    description: |-\r\n      調査\r\n      する\r\n";
    let run = Project::new(&model).run_with_stdin(&["plan", "run", "-"], file).success();
    assert_eq!(run.stdout, "out-調査\nする\n");
}

#[test]
fn an_empty_or_oversized_message_and_a_console_without_a_terminal_are_refused() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.run(&["run", " "]).exits(2).stderr_has("empty");
    project
        .run_with_stdin(&["run", "-"], "x".repeat(4 * 1024 * 1024 + 1))
        .exits(2)
        .stderr_has("4 MiB");
    project.run(&[]).exits(2).stderr_has("needs a terminal").stderr_has("reyn run");
    assert!(model.requests().is_empty());
}

//! Steps and items whose changes the operator has taken back.

use serde_json::{Value, json};

use crate::support::plans::{output, step};
use crate::support::terminal::ESC;
use crate::support::{Model, Project, Reply};

const PORT_THEN_REPORT: &str = "steps:
  - {id: port, for_each: [a, b], parallel: 1, run: 'echo new > $ITEM; printf ported'}
  - {id: gate, depends_on: [port], run: test -e go}
  - {id: report, depends_on: [port, gate], description: report}";

fn id_of(project: &Project) -> String {
    project.plans()[0]["plan_id"].as_str().unwrap().to_owned()
}

fn shown_step(project: &Project, at: usize) -> Value {
    project.on_plan("show", &["--json"]).json()[0]["steps"][at].clone()
}

#[test]
fn an_undone_item_is_marked_and_later_steps_are_told() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.steps(PORT_THEN_REPORT).run_steps(&[]).exits(1);
    project.run(&["undo", &id_of(&project), "port", "--item", "a"]).success();

    let port = shown_step(&project, 0);
    let marks = [&port["undone"], &port["items"][0]["undone"], &port["items"][1]["undone"]];
    assert_eq!(json!(marks), json!([null, true, null]));
    project.on_plan("show", &[]).stdout_has("undone: port[a]").stdout_has("1 undone");
    assert_eq!(project.on_plan("result", &["--item", "a", "--json"]).json()[0]["undone"], true);
    project.on_plan("result", &["--item", "a"]).success().stderr_has("undone");
    assert_eq!(project.run(&["status", "--json"]).json()[0]["plans"][0]["undone"], true);
    project.run(&["status"]).stdout_has("undone");

    project.write("go", "").on_plan("resume", &[]).success();
    let told = model.requests().remove(0);
    assert!(told.contains(r#"{"item":"a","output":"ported","undone":true}"#), "{}", told.text());
    assert!(told.contains("whatever their results say:\nport[a]"), "{}", told.text());
}

/// Runs `command`, and keeps only what it has recorded of the files, as a kill at that point would.
fn without_its_events(project: &Project, command: &[&str]) {
    project.by_hand("cp -a .reyn before");
    project.run(command).success();
    project.by_hand("rm -r before/changes; mv .reyn/changes before; rm -r .reyn; mv before .reyn");
}

#[test]
fn marks_that_a_kill_has_cut_off_are_made_before_work_goes_on() {
    let project = Project::new(&Model::start(output));
    project.steps(PORT_THEN_REPORT).run_steps(&[]).exits(1);
    let marks_after = |command: &[&str]| {
        without_its_events(&project, command);
        project.on_plan("resume", &[]).exits(1);
        let items = &shown_step(&project, 0)["items"];
        json!([items[0]["undone"], items[1]["undone"]])
    };
    let id = id_of(&project);
    assert_eq!(marks_after(&["undo", &id, "port", "--item", "a"]), json!([true, null]));
    assert_eq!(marks_after(&["redo"]), json!([null, null]));
}

#[test]
fn a_redo_or_a_new_attempt_takes_the_mark_away() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.write("go", "").steps(PORT_THEN_REPORT).run_steps(&[]).success();
    let id = id_of(&project);
    project.run(&["undo", &id, "port", "--item", "a"]).success();
    project.run(&["undo", &id]).success();
    assert_eq!(shown_step(&project, 0)["undone"], true);
    assert_eq!(project.on_plan("result", &["--json"]).json()[0]["undone"], true);

    project.run(&["redo"]).success();
    let port = shown_step(&project, 0);
    let marks = [&port["undone"], &port["items"][0]["undone"], &port["items"][1]["undone"]];
    assert_eq!(json!(marks), json!([null, true, null]));
    project.on_plan("retry", &["--item", "a"]).success();
    assert!(!project.on_plan("show", &["--json"]).stdout.contains("\"undone\":true"));
}

#[test]
fn commands_and_expressions_can_tell_that_a_dependency_was_undone() {
    let project = Project::new(&Model::always("no"));
    project.steps(
        "steps:
  - {id: edit, run: echo new > a}
  - {id: gate, depends_on: [edit], run: test -e go}
  - {id: sees, depends_on: [edit, gate], when: steps.edit.undone, run: ls $INPUTS}",
    );
    project.run_steps(&[]).exits(1);
    project.run(&["undo"]).success();
    assert_eq!(shown_step(&project, 0)["undone"], true);
    project.write("go", "").on_plan("resume", &[]).success().stdout_has("edit.undone");
}

#[test]
fn the_console_shows_an_undone_item() {
    let project = Project::new(&Model::start(output));
    project.steps(PORT_THEN_REPORT).run_steps(&[]).exits(1);
    project.run(&["undo", &id_of(&project), "port", "--item", "a"]).success();
    let mut console = project.console(150, 40);
    console.wait_for("undone work");
    console.press(ESC).wait_for("1↶");
}

#[test]
fn retry_with_undo_takes_back_the_items_that_run_again_and_no_others() {
    let project = Project::new(&Model::always("no"));
    project.write("rule", "one\n").steps(
        "steps:
  - {id: rule, run: cat rule}
  - {id: each, depends_on: [rule], for_each: [a, b], run: 'cat $INPUTS/rule >> $ITEM'}",
    );
    project.run_steps(&[]).success();
    project.on_plan("retry", &["rule", "--undo"]).success();
    assert_eq!([project.read("a"), project.read("b")], ["one\n", "one\n"]);
    project.write("rule", "two\n").on_plan("retry", &["rule", "--undo"]).success();
    assert_eq!([project.read("a"), project.read("b")], ["two\n", "two\n"]);
    project.write("rule", "three\n").on_plan("retry", &["rule"]).success();
    assert_eq!(project.read("a"), "two\nthree\n");
}

#[test]
fn only_an_attempt_that_knows_the_old_changes_is_told_that_they_are_gone() {
    let model = Model::start(|request| match request.tool_results().len() {
        0 if step(request) == "write" => {
            Reply::tool("write_file", &json!({"path": "a.txt", "content": "new"}))
        }
        _ => Reply::text("done"),
    });
    let project = Project::new(&model);
    project.steps("steps: [{id: a, description: write, tools: [write_file]}]");
    project.run_steps(&["--auto"]).success();
    let told = || model.count(|request| request.contains("no longer in the files"));
    project.on_plan("retry", &["a", "--undo"]).success();
    assert_eq!((project.read("a.txt").as_str(), told()), ("new", 0));
    project.run(&["undo"]).success();
    project.on_plan("tell", &["a", "go on"]).success();
    assert_eq!(told(), 1);
}

#[test]
fn a_model_is_told_what_many_undos_and_redos_come_to() {
    let model = Model::start(|request| match request.tool_results().len() {
        0 => Reply::tool("write_file", &json!({"path": "a.txt", "content": "new"})),
        _ => Reply::text("done"),
    });
    let project = Project::new(&model);
    project.steps("steps: [{id: a, description: write, tools: [write_file]}]");
    project.run_steps(&["--auto"]).success();
    let told_after = |commands: &[&str]| {
        for &command in commands {
            project.run(&[command]).success();
        }
        project.on_plan("tell", &["a", "go on"]).success();
        let text = model.requests().pop().unwrap().text();
        let verbs = text.split("The operator ").filter_map(|rest| rest.split(' ').next());
        verbs.filter(|verb| ["undid", "redid"].contains(verb)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(told_after(&["undo", "redo", "undo", "redo", "undo"]), "undid");
    assert_eq!(told_after(&["redo", "undo", "redo", "undo"]), "undid redid undid");
    assert_eq!(told_after(&["redo"]), "undid redid undid redid");
}

#[test]
fn one_undone_item_does_not_mark_its_whole_plan() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.write("go", "").steps(PORT_THEN_REPORT).run_steps(&[]).success();
    project.run(&["undo", &id_of(&project), "port", "--item", "a"]).success();
    let mut console = project.console(150, 40);
    console.wait_for("with undone work");
    console.press(ESC).wait_for("✓ 1↶ 3/3");
}

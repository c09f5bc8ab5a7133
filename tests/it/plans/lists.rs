//! The rows of a step with `for_each`, and what becomes of its items when it lists them again.

use std::path::Path;

use serde_json::Value;

use crate::support::plans::{folder, output, step};
use crate::support::{Model, Project, Reply};

/// Each item runs `command`.
fn over_a_list(command: &str, keys: &str) -> Project {
    let project = Project::new(&Model::always("no"));
    project.steps(&format!(
        "steps:
  - {{id: files, run: cat list}}
  - {{id: each, depends_on: [files], for_each: steps.files.lines, run: '{command}', {keys}}}"
    ));
    project
}

fn column(stdout: &str, key: &str) -> Vec<Value> {
    let rows: Vec<Value> = serde_json::from_str(stdout).unwrap();
    rows.iter().map(|row| row[key].clone()).collect()
}

fn bytes_under(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).sum(),
        Err(_) => path.symlink_metadata().unwrap().len(),
    }
}

#[test]
fn equal_entries_each_have_a_row_and_run_once() {
    let project = over_a_list("echo $ITEM >> ran; printf out-$ITEM", "");
    let run = project.write("list", "a\nb\na\na\nc\nb\n").run_steps(&[]).success();
    let expected = ["out-a", "out-b", "out-a", "out-a", "out-c", "out-b"];
    assert_eq!(column(&run.stdout, "output"), expected);
    assert_eq!(project.sorted("ran"), "a b c");
    let again = project.on_plan("retry", &["--item", "a"]).success();
    assert_eq!(column(&again.stdout, "output"), expected);
    let fewer = project.write("list", "c\nc\na\n").on_plan("retry", &["files"]).success();
    assert_eq!(column(&fewer.stdout, "item"), ["c", "c", "a"]);
}

#[test]
fn an_item_runs_again_when_its_file_has_been_rewritten() {
    let project = over_a_list("echo $ITEM >> ran; cat $ITEM", "");
    project.write("list", "a\n./b\n").write("a", "one").write("b", "two").run_steps(&[]).success();
    let again = project.write("b", "new").on_plan("retry", &["files"]).success();
    assert_eq!(column(&again.stdout, "output"), ["one", "new"]);
    project.on_plan("retry", &["files"]).success();
    assert_eq!(project.sorted("ran"), "./b ./b a");
}

#[test]
fn the_plans_own_changes_to_an_items_file_do_not_make_it_run_again() {
    for keys in ["", "isolate: true"] {
        only_the_operators_change_counts(&over_a_list("echo ported >> $ITEM", keys));
    }
}

fn only_the_operators_change_counts(project: &Project) {
    project.write("list", "a\nb\nnew\n").write("a", "old\n").write("b", "old\n");
    project.run_steps(&[]).success();
    // It is as it was when it was listed, and no longer as the plan left it.
    project.write("b", "old\n").on_plan("retry", &["files"]).success();
    project.on_plan("retry", &["files"]).success();
    let files = ["a", "b", "new"].map(|name| project.read(name));
    assert_eq!(files, ["old\nported\n", "old\nported\n", "ported\n"]);
}

#[test]
fn an_item_that_is_new_in_a_list_gets_the_words_that_its_step_was_told() {
    let model = Model::start(|request| match step(request) {
        _ if request.contains("HINT") => Reply::text("told"),
        "bad" => Reply::error(400, "too odd"),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.write("list", "bad\n").steps(
        "steps:
  - {id: files, run: cat list}
  - {id: port, depends_on: [files], for_each: steps.files.lines, description: '{{ item }}'}",
    );
    project.run_steps(&[]).exits(1);
    project.on_plan("tell", &["port", "HINT"]).success();
    let grown = project.write("list", "bad\nnew\n").on_plan("retry", &["files"]).success();
    assert_eq!(column(&grown.stdout, "output"), ["told", "told"]);
    let afresh = project.write("list", "next\n").on_plan("retry", &["port", "files"]).success();
    assert_eq!(column(&afresh.stdout, "output"), ["out-next"]);
}

#[test]
fn an_item_that_comes_back_to_the_list_leaves_its_old_drafts_behind() {
    let project = over_a_list("test -e mended || { rm precious; false; }", "isolate: true");
    project.write("precious", "mine").write("list", "a\n").run_steps(&[]).exits(1);
    project.write("list", "").on_plan("retry", &["files"]).success();
    project.write("list", "a\n").write("mended", "").on_plan("retry", &["files"]).success();
    assert_eq!(project.read("precious"), "mine");
    let shown = project.on_plan("show", &["--json"]).json().remove(0);
    assert_eq!(shown["steps"][1]["items"][0]["attempt"], 2);
}

#[test]
fn a_list_that_grows_by_one_takes_little_more_disk_each_time() {
    let project = Project::new(&Model::always("no"));
    project.steps(
        "steps:
  - {id: files, run: cat list}
  - {id: each, depends_on: [files], for_each: steps.files.lines, run: 'seq $ITEM 2000'}
  - {id: count, depends_on: [each], run: wc -c < $INPUTS/each}",
    );
    let list = |count: usize| (1..=count).map(|at| at.to_string() + "\n").collect::<String>();
    project.write("list", list(50)).run_steps(&[]).success();
    let first = bytes_under(&project.path(".reyn"));
    let mut results = vec![project.on_plan("result", &["each"]).stdout];
    for count in 51..=60 {
        project.write("list", list(count)).on_plan("retry", &["files"]).success();
        results.push(project.on_plan("result", &["each"]).stdout);
    }
    let last = bytes_under(&project.path(".reyn"));
    assert!(last <= 3 * first, "{first} bytes grew to {last}");
    let pages = project.path(folder(project.plans()[0]["plan_id"].as_str().unwrap())).join("items");
    assert_eq!(pages.read_dir().unwrap().count(), 1);
    for attempt in [1, 2, 7, 11] {
        let stored = project.on_plan("result", &["each", "--attempt", &attempt.to_string()]);
        assert!(stored.success().stdout == results[attempt - 1], "attempt {attempt} differs");
    }
}

#[test]
fn a_last_step_whose_list_grows_by_one_takes_little_more_disk_each_time() {
    for bytes in [30, 600, 1300, 13_000] {
        let project = over_a_list(&format!("printf %0{bytes}d $ITEM"), "");
        // Each new item goes to another place in the list.
        let list = |count: usize| {
            let mut items: Vec<_> = (1..=count).collect();
            items.sort_by_key(|item| item * 37 % 61);
            items.iter().map(|item| item.to_string() + "\n").collect::<String>()
        };
        let mut answers = vec![project.write("list", list(50)).run_steps(&[]).success().stdout];
        let first = bytes_under(&project.path(".reyn"));
        for count in 51..=60 {
            project.write("list", list(count)).on_plan("retry", &["files"]).success();
            answers.push(project.on_plan("result", &["each"]).success().stdout);
        }
        let last = bytes_under(&project.path(".reyn"));
        assert!(last <= 3 * first, "{first} bytes grew to {last}, with results of {bytes}");

        let listed = project.run(&["conversation", "list", "--json"]).success().json();
        let id = listed[0]["conversation_id"].as_str().unwrap();
        let chat = project.run(&["conversation", "show", id, "--json"]).success().json();
        let said = chat.iter().filter(|entry| entry["role"] == "agent");
        let said = said.map(|entry| entry["text"].as_str().unwrap());
        assert!(said.eq(answers.iter().map(|answer| answer.trim_end())), "results of {bytes}");
    }
}

/// Each item notes in `ran` that it ran, and then runs `command`.
fn beside_another_input(command: &str) -> Project {
    let project = Project::new(&Model::always("no"));
    project.write("list", "a\n").steps(&format!(
        "steps:
  - {{id: files, run: cat list}}
  - {{id: other, run: echo o}}
  - id: each
    depends_on: [files, other]
    for_each: steps.files.lines
    run: 'echo $ITEM >> ran; {command}'"
    ));
    project
}

fn outputs_once_the_list_has_grown(project: &Project) -> Vec<Value> {
    project.run_steps(&[]).success();
    project.write("list", "a\nb\n").on_plan("retry", &["files"]).success();
    column(&project.on_plan("result", &["each"]).success().stdout, "output")
}

#[test]
fn items_that_read_their_list_without_its_path_run_again_when_it_grows() {
    for command in [
        r#"cd "$INPUTS"; cat files other"#,
        r#"cat "$INPUTS"/*"#,
        r#"for id in files other; do cat "$INPUTS/$id"; done"#,
    ] {
        let outputs = outputs_once_the_list_has_grown(&beside_another_input(command));
        assert_eq!(outputs, ["a\nb\no\n", "a\nb\no\n"], "{command}");
    }
}

#[test]
fn items_that_read_only_another_input_are_kept_when_their_list_grows() {
    for command in [r#"cd "$INPUTS"; cat other"#, "sh read.sh"] {
        let project = beside_another_input(command);
        project.write("read.sh", r#"cat "$INPUTS/other""#);
        assert_eq!(outputs_once_the_list_has_grown(&project), ["o\n", "o\n"], "{command}");
        assert_eq!(project.read("ran"), "a\nb\n", "{command}");
    }
}

#[test]
fn a_script_cannot_read_the_list_unless_its_command_names_it() {
    let script = r#"cat "$INPUTS"/*"#;
    let unnamed = beside_another_input("sh read.sh");
    unnamed.write("read.sh", script).run_steps(&[]).exits(1).stderr_has(r#""$INPUTS/files""#);

    let named = beside_another_input(r#"sh read.sh "$INPUTS/files""#);
    named.write("read.sh", script);
    assert_eq!(outputs_once_the_list_has_grown(&named), ["a\nb\no\n", "a\nb\no\n"]);
}

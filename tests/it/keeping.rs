//! Neither a command that runs unasked nor an undo loses anything of the user's.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use crate::support::project::BINARY;
use crate::support::system::has_bubblewrap;
use crate::support::{Model, Project, wait_until};

fn project(run: &str) -> Project {
    let project = Project::new(&Model::always("no"));
    project.steps(&format!("steps: [{{id: a, run: {run:?}}}]"));
    project
}

/// As [`project`], with the default permissions.
fn unattended(run: &str, settings: &str) -> Project {
    let project = project(run);
    project.config(settings);
    project
}

/// The user saves two files while the plan's command runs.
fn with_saves() -> Project {
    let project = project("echo work >work; until [ -e mine ]; do sleep 0.02; done");
    project.write("notes", "old\n");
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("the command", || project.path("work").exists());
    project.write("notes", "saved\n").by_hand("echo new >.swap; mv .swap mine");
    running.wait().success();
    project
}

#[test]
fn an_undo_from_a_script_keeps_what_may_be_the_users_beyond_a_prune() {
    let project = with_saves();
    let files = project.run(&["diff", "--json"]).success().json();
    assert!(files.len() == 3 && files.iter().all(|file| file["unsure"] == true), "{files:?}");
    project.run(&["diff"]).success().stderr_has("Unsure");
    project.run(&["undo", "--keep", "nope"]).exits(1).stderr_has("no change to \"nope\"");
    project.run(&["undo", "--keep", "work"]).success().stderr_has("is kept in .reyn/removed/");
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    project.run(&["diff", &id]).success().stdout_has("+work");
    project.run(&["undo"]).exits(1).stderr_has("no changes to undo");
    project.run(&["plan", "prune"]).success();
    assert_eq!(
        project.by_hand("cat notes work .reyn/removed/*/notes .reyn/removed/*/mine"),
        "old\nwork\nsaved\nnew\n"
    );
}

#[test]
fn an_undo_at_a_terminal_asks_and_leaves_out_what_it_is_told_to() {
    let project = with_saves();
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    for command in [&["undo"][..], &["plan", "discard", &id, "--undo"]] {
        let mut asked = project.in_terminal(&[&[BINARY, "--trust"], command].concat(), 120, 20);
        asked.wait_for("2  restore  notes");
        assert_eq!(asked.send("n").wait(), 1);
        assert_eq!(project.read("work"), "work\n");
    }
    let mut asked = project.in_terminal(&[BINARY, "--trust", "undo"], 120, 20);
    asked.wait_for("numbers of any to leave out");
    assert_eq!(asked.send("1, 2").wait(), 0);
    assert_eq!(project.by_hand("cat mine notes; ls work 2>&- || true"), "new\nsaved\n");
}

#[test]
fn the_console_leaves_a_file_out_of_an_undo() {
    let project = with_saves();
    let mut console = project.console(120, 30);
    console.send("/undo").wait_for("restore  notes · unsure");
    console.press("l").wait_for("Filter by path");
    console.press("notes").wait_without("mine");
    console.press("\r").wait_for("keep     notes");
    console.press("v").wait_for("│ +saved");
    console.press("u").wait_for("keep     notes");
    console.press("\r").wait_for("undid plan");
    assert!(project.read("notes") == "saved\n" && !project.path("work").exists());
}

#[test]
fn what_a_sandboxed_command_destroys_is_brought_back() {
    for run in [
        "rm -rf .git || true",
        "git clean -fdxq -e plan.yaml -e reyn.yaml || true",
        "gzip large; : >local.db",
        "cp local.db copy; rm local.db",
    ] {
        if !has_bubblewrap() {
            return;
        }
        let project = unattended(run, "{}");
        project.write(".gitignore", "*.db\nlarge*\n").commit_all();
        project.write("local.db", "rows").write("large", vec![7; 17 << 20]);
        let state = || {
            project.by_hand("git log --format=%H; git status -s --ignored | grep -v .reyn; cksum local.db large")
        };
        let before = state();
        project.run_steps(&["--auto"]).success();
        project.by_hand("test ! -s local.db -o ! -e .git/HEAD");
        project.run(&["undo"]).success();
        assert_eq!(state(), before, "{run}");
    }
}

#[test]
fn a_sandboxed_command_cannot_harm_the_state_of_a_project_inside() {
    if !has_bubblewrap() {
        return;
    }
    let project = unattended("mv apps node_modules || rm -rf apps", "{}");
    project.write("apps/sub/.reyn/events.jsonl", "paid for").write("apps/sub/notes", "n");
    project.run_steps(&["--auto"]).exits(1).stderr_has("but not to .reyn/");
    project.run(&["undo"]).success();
    assert_eq!(project.by_hand("cat apps/sub/notes apps/sub/.reyn/*"), "npaid for");
}

#[test]
fn what_was_staged_is_staged_again() {
    let project = project("git reset -q --hard");
    project.write("a", "old\n").commit_all();
    project.by_hand("echo staged | tee a >new; git add a new; echo later >a");
    project.run_steps(&[]).success();
    project.by_hand("git status; echo mine >other; git add other");
    project.run(&["undo"]).success().stderr_has("in .git is back");
    assert_eq!(project.by_hand("git show :a :new :other; cat a"), "staged\nstaged\nmine\nlater\n");
}

#[test]
fn a_log_that_tee_writes_stands_in_no_undos_way() {
    let project = project("echo work >work; touch seen; until [ -s run.log ]; do sleep 0.02; done");
    let mut log = File::create(project.path("run.log")).unwrap();
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("the command", || project.path("seen").exists());
    log.write_all(b"began\n").unwrap();
    running.wait().success();
    log.write_all(b"ended\n").unwrap();
    drop(log);
    project.run(&["undo"]).success().stderr_has("written since: run.log");
    assert!(project.read("run.log") == "began\nended\n" && !project.path("work").exists());
}

#[test]
fn a_retry_asks_about_the_items_that_it_lists_again_and_leaves_out_what_it_is_told_to() {
    let project = Project::new(&Model::always("no"));
    project.write("rule", "one\n").steps(
        "steps:
  - {id: rule, run: cat rule}
  - {id: each, depends_on: [rule], for_each: [a, b], run: 'cat $INPUTS/rule >> $ITEM'}",
    );
    project.run_steps(&[]).success();
    let id = project.write("rule", "two\n").plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let retry = [BINARY, "--trust", "plan", "retry", &id, "rule", "--undo"];
    let mut asked = project.in_terminal(&retry, 120, 20);
    asked.wait_for("2  delete   b");
    assert_eq!(asked.send("2").wait(), 0);
    assert_eq!([project.read("a"), project.read("b")], ["two\n", "one\ntwo\n"]);
}

#[test]
fn a_sandboxed_command_cannot_harm_what_is_too_large_to_keep() {
    if !has_bubblewrap() {
        return;
    }
    let project = unattended(
        "rm notes; echo >large || rm -r data || mv notes large || rm large",
        "undo: {max_file: 1000, max_total: 3000}",
    );
    project
        .write("notes", "n")
        .by_hand("seq 1000 >large; mkdir data; for n in $(seq 100); do seq 100 >data/$n; done");
    let sums = || project.by_hand("cksum large data/*");
    let before = sums();
    project.run_steps(&["--auto"]).exits(1).stderr_has("too large for an undo");
    assert_eq!(sums(), before);
    project.run(&["undo"]).success();
    assert_eq!(project.read("notes"), "n");
}

#[test]
fn where_nothing_can_be_kept_a_sandboxed_command_asks() {
    if !has_bubblewrap() {
        return;
    }
    let project = unattended("rm notes", "undo: {max_files: 2}");
    project
        .write("notes", "n")
        .run_steps(&["--auto"])
        .exits(3)
        .stderr_has("cannot be undone: the project has over 2 files");
    assert!(project.path("notes").exists());
    project.answer_only("approval", "allow").success();
    assert!(!project.path("notes").exists());
}

#[test]
fn a_log_that_reyn_prints_to_beside_an_engine_is_no_change() {
    let project =
        project("echo work >work; until grep -q tool_started run.log; do sleep 0.02; done");
    project
        .write("plan.yaml", project.read("plan.yaml").replace("}]", "}, {id: b, run: sleep 0.1}]"));
    let _console = project.console(80, 24);
    project.wait_for_owner();
    let log = File::create(project.path("run.log")).unwrap();
    let mut run = project.command(&["plan", "run", "plan.yaml", "--json"]);
    assert!(run.stdout(log).stderr(Stdio::null()).status().unwrap().success());
    let printed = project.read("run.log");
    project.run(&["undo"]).success();
    assert!(project.read("run.log") == printed && !project.path("work").exists());
}

#[test]
fn the_consoles_diff_shows_no_secret() {
    let project =
        project("rm .env; echo $DB_PASSWORD >notes").with_env("DB_PASSWORD", "c0rrect-h0rse-9");
    project.write(".env", "OTHER_PASSWORD=battery-staple-77\n").run_steps(&[]).success();
    let screen = project.console(120, 30).send("/diff").wait_for("may hold keys");
    assert!(
        screen.contains("│ +[") && !screen.contains("h0rse") && !screen.contains("staple"),
        "{screen}"
    );
}

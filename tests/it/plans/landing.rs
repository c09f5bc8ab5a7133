//! What passed the check in an isolated copy is what lands.

use serde_json::json;

use super::isolated::{Confined, commands, each_way, project};
use crate::support::system::has;
use crate::support::{Model, Reply, wait_until};

#[test]
fn ignored_files_land_and_what_only_the_check_wrote_does_not() {
    const STEPS: &str = "steps:
  - id: a
    isolate: true
    run: gzip data.csv; echo new >>tracked.log; echo new >>notes.txt; mkdir -p out; echo new >out/made; echo new >>out/old
    check: test -s data.csv.gz; echo >report.xml; echo >out/report; echo >lines";
    for how in each_way() {
        let project = project(&Model::always("no"), how, STEPS);
        project
            .write("data.csv", "rows\n")
            .write("tracked.log", "old\n")
            .write("notes.txt", "old\n")
            .commit_all();
        project.write(".gitignore", "*.gz\n*.log\n*.{txt,md}\nout/\n").write("out/old", "old\n");
        project.run_steps(&[]).success();
        assert_eq!(
            project.by_hand("zcat data.csv.gz; cat tracked.log notes.txt out/* | xargs; ls out *.xml *.csv 2>&- | xargs; wc -l <lines"),
            "rows\nold new old new new old new\nout: made old\n20\n",
            "{how:?}"
        );
        project.run(&["undo"]).success();
        assert_eq!(
            project.by_hand("cat data.csv out/*; git status -s | grep -v '^??' || true"),
            "rows\nold\n"
        );
    }
}

#[test]
fn two_commands_that_each_add_one_add_two() {
    let project = commands(
        "steps:
  - id: a
    for_each: [a, b]
    isolate: true
    run: |
      echo $(($(cat counter) + 1)) >counter; touch $BESIDE/$ITEM
      until [ -e $BESIDE/a -a -e $BESIDE/b ]; do sleep 0.02; done",
    );
    project.write("counter", "0\n").run_steps(&[]).success();
    assert_eq!(project.read("counter"), "2\n");
}

#[test]
fn the_reports_of_checks_cost_no_further_call() {
    let model = Model::start(|request| {
        let item = &request.text().split_once("ITEM-").unwrap().1[..1].to_owned();
        match request.tool_results().len() {
            0 => Reply::tool(
                "shell",
                &json!({"command": format!("echo {item} | tee own-{item} report.xml test.log")}),
            ),
            _ => Reply::text("done"),
        }
    });
    let steps = "steps: [{id: s, for_each: [a, b, c, d], description: 'ITEM-{{ item }}', tools: [shell], isolate: true,
        check: 'sleep 0.02; echo checked $ITEM >report.xml; touch $BESIDE/$ITEM; until [ $(ls $BESIDE | wc -l) = 5 ]; do sleep 0.02; done'}]";
    let project = project(&model, Confined::Approved, steps);
    project
        .write(".gitignore", "*.log\n")
        .run_steps(&[])
        .success()
        .stderr_has("report.xml, test.log in passing");
    assert_eq!(
        (project.by_hand("cat own-* | xargs"), model.requests().len()),
        ("a b c d\n".into(), 8)
    );
}

#[test]
fn a_stash_waits_with_its_item_for_an_answer() {
    let model = Model::start(|request| {
        let item = &request.text().split_once("ITEM-").unwrap().1[..1].to_owned();
        match request.tool_results().len() {
            0 => Reply::tool(
                "shell",
                &json!({"command": format!("echo work >>{item}; git stash -q")}),
            ),
            1 => Reply::tool("ask_user", &json!({"question": "Go on?"})),
            2 => Reply::tool("shell", &json!({"command": "git stash pop"})),
            _ => Reply::text("done"),
        }
    });
    let steps = "steps: [{id: s, for_each: [a, b, c], parallel: 1, description: 'ITEM-{{ item }}', tools: [shell, ask_user], isolate: true}]";
    for how in each_way() {
        let project = project(&model, how, steps);
        project.write("a", "").write("b", "").write("c", "").commit_all().run_steps(&[]).exits(3);
        project.run(&["plan", "prune"]).success();
        for question in project.run(&["inbox", "--json"]).json() {
            project.run(&["inbox", "answer", question["id"].as_str().unwrap(), "yes"]);
        }
        assert_eq!(project.by_hand("cat a b c"), "work\nwork\nwork\n", "{how:?}");
    }
}

#[test]
fn a_result_is_not_given_by_hand_to_work_that_has_not_landed() {
    let project = commands(
        "steps: [{id: a, for_each: [x, y], isolate: true, run: 'test $ITEM = y || echo 21 >>lines; false'}]",
    );
    project.run_steps(&[]).exits(1);
    let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
    let edit = |item| {
        project.run_with_stdin(&["plan", "edit", &id, "a", "--item", item, "--output", "-"], "done")
    };
    edit("x").exits(2).stderr_has("not in the project");
    assert!(!edit("y").stderr.contains("not in the project"));
}

#[test]
fn without_mounts_a_command_that_names_the_project_is_refused() {
    let project = project(&Model::always("no"), Confined::WithoutBubblewrap, "");
    let step = json!({"id": "a", "isolate": true, "run": "echo broken >lines", "check": format!("grep -q 20 {}/lines", project.root.display())});
    project.write("plan.yaml", json!({"goal": "g", "steps": [step]}).to_string());
    project.run_steps(&[]).exits(1).stderr_has("use a relative path");
    assert!(project.read("lines").ends_with("\n20\n"));
}

#[test]
fn a_discarded_unit_gives_up_its_copy() {
    let project = commands(
        "steps: [{id: a, isolate: true, run: 'test -e $BESIDE/ran || { touch $BESIDE/ran; sleep 600; }'}]",
    );
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("its run", || project.path("../beside/ran").exists());
    project.on_plan("discard", &[]).success();
    running.wait().exits(1);
    project.run_steps(&[]).success();
    assert_eq!(project.by_hand("ls $XDG_DATA_HOME/reyn/projects/*/copies"), "0\n");
}

#[test]
fn a_file_tool_replaces_a_file_in_an_ignored_folder_or_a_cache() {
    let model = Model::start(|request| match request.tool_results().len() {
        0 => Reply::tool("read_file", &json!({"path": "out/a"}))
            .and_tool("write_file", &json!({"path": "target/a", "content": "new"})),
        2 => Reply::tool("write_file", &json!({"path": "out/a", "content": "new"})),
        _ => Reply::text("done"),
    });
    let steps = "steps: [{id: s, description: d, tools: [read_file, write_file], isolate: true}]";
    let project = project(&model, Confined::Approved, steps);
    project.write(".gitignore", "out\n").write("out/a", "old");
    project.write("target/a", "old").write("target/CACHEDIR.TAG", "").run_steps(&[]).success();
    assert_eq!(
        (project.by_hand("cat out/a target/a"), model.requests().len()),
        ("newnew".into(), 3)
    );
}

#[test]
fn a_database_with_a_log_lands_whole_or_not_at_all() {
    /// Runs one statement. With `crash`, it leaves its log behind, as a killed server does.
    const SQL: &str = "import os, sqlite3, sys
db = sqlite3.connect('local.db', isolation_level=None)
db.execute('pragma journal_mode=wal')
print(db.execute(sys.argv[1]).fetchall(), flush=True)
os._exit(0) if 'crash' in sys.argv else db.close()";
    if !has("/usr/bin/python3 -c 'import sqlite3'") {
        return;
    }
    for (statement, rows) in
        [("select 1 from t", "[(1,), (2,)]"), ("insert into t values (9)", "[(1,), (2,), (9,)]")]
    {
        let run = format!(
            "/usr/bin/python3 sql '{statement}'; echo 21 >>lines; touch $BESIDE/ran; until [ -e $BESIDE/go ]; do sleep 0.02; done"
        );
        let project = commands(&format!("steps: [{{id: a, isolate: true, run: {run:?}}}]"));
        let sql = |words: &str| project.by_hand(&format!("/usr/bin/python3 sql {words}"));
        project.write("sql", SQL).write(".gitignore", "local.db*\n");
        sql("'create table t (n)'");
        sql("'insert into t values (1)' crash");
        let running = project.spawn(&["plan", "run", "plan.yaml", "--json"]);
        wait_until("its run", || project.path("../beside/ran").exists());
        sql("'insert into t values (2)' crash");
        project.write("../beside/go", "");
        let runs = running.wait().success().events("tool_started").len();
        assert_eq!(
            (sql("'select n from t'").trim(), runs),
            (rows, if statement.starts_with("select") { 1 } else { 2 })
        );
        assert!(project.read("lines").ends_with("20\n21\n"));
    }
}

//! `reyn status`, failures by cause, and what `plan list`, `show` and `result` tell.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::engine::signal;
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::{Model, Project, Reply, Request, wait_until};

/// Steps called `big…` and `bad…` fail, each in words of its own, and `ask` asks.
pub fn mixed(request: &Request) -> Reply {
    match step(request) {
        name if name.starts_with("big") => {
            Reply::error(400, &format!("src/{name}.rs is unreadable (req_{name})"))
        }
        name if name.starts_with("bad") => {
            Reply::error(422, &format!("{name} is \x1b[2Jforbidden"))
        }
        "ask" => Reply::tool("ask_user", &json!({"question": "Which colour?"})),
        _ => output(request),
    }
}

/// A plan of which 150 steps fail of one cause, and 50 of another.
pub fn two_hundred_failures() -> String {
    let name = |at: usize| format!("{}{at}", if at % 4 == 3 { "bad" } else { "big" });
    (0..200).map(name).collect::<Vec<_>>().join(";")
}

fn status(project: &Project) -> Value {
    project.run(&["status", "--json"]).success().json().remove(0)
}

fn counts(status: &Value) -> [u64; 5] {
    ["running", "waiting", "failed", "paused", "interrupted"]
        .map(|key| status[key].as_u64().unwrap())
}

#[test]
fn status_starts_nothing_writes_nothing_and_needs_no_settings() {
    let project = Project::bare();
    let status = status(project.config("models: ["));
    assert_eq!(status["project"], project.root.to_str().unwrap());
    assert_eq!(
        [&status["pid"], &status["version"], &status["consoles"]],
        [&json!(null), &json!(null), &json!(0)]
    );
    assert_eq!(counts(&status), [0; 5]);
    project.run(&["status"]).success().stdout_has("no engine").stdout_has("Nothing is new");
    assert!(!project.path(".reyn").exists());
    let untouched = Project::bare();
    assert_eq!(
        fs::read_dir(&project.home).unwrap().count(),
        fs::read_dir(&untouched.home).unwrap().count()
    );
}

#[test]
fn status_counts_the_work_with_an_engine_and_without() {
    let model = Model::start(|request| match step(request) {
        "" | "slow" => Reply::text("…").stall(),
        _ => mixed(request),
    });
    let project = Project::new(&model);
    project.run_plan("a").0.success();
    project.run_plan("big1; bad1").0.exits(1);
    project.run_plan("ask +ask_user").0.exits(3);
    project.plan("slow").run(&["plan", "run", "plan.json", "--detach"]).success();
    project.run(&["run", "hello", "--detach"]).success();
    model.wait_for_live(2);

    let live = status(&project);
    assert_eq!((counts(&live), &live["completed"]), ([2, 1, 1, 0, 0], &json!(1)));
    assert_eq!((&live["pid"], &live["consoles"]), (&json!(project.owner()), &json!(0)));
    assert_eq!(live["version"], env!("CARGO_PKG_VERSION"));
    let text = project.run(&["status"]).success().stdout_has("ask: Which colour?");
    assert!(!text.stdout_has("HTTP 422").stdout_has("reyn inbox").stdout.contains('\x1b'));

    project.kill_engine();
    let after = status(&project);
    assert_eq!((counts(&after), &after["pid"]), ([0, 1, 1, 0, 2], &Value::Null));
    assert_eq!(project.owner(), None);
}

#[test]
fn a_detached_message_that_fails_is_counted_until_a_console_has_shown_it() {
    let model = Model::start(|_| Reply::error(401, "revoked"));
    let project = Project::new(&model);
    project.run(&["run", "hello", "--detach"]).success();
    wait_until("the failure", || status(&project)["failed"] == 1);
    project.run(&["stop"]).success();
    project.run(&["status"]).success().stdout_has("revoked").stdout_has("a message to default");
    let console = project.console(100, 30);
    console.wait_for("a message to default");
    let watched = status(&project);
    assert_eq!([&watched["failed"], &watched["consoles"]], [0, 1]);
}

#[test]
fn all_skips_a_crashed_engine_and_names_a_silent_one_after_the_others() {
    let model = Model::start(|_| Reply::text("…").stall());
    let first = Project::new(&model);
    let sharing = || Project::new(&model).with_env("XDG_DATA_HOME", &first.env["XDG_DATA_HOME"]);
    let (crashed, silent) = (sharing(), sharing());
    for project in [&first, &crashed, &silent] {
        project.plan("a").run(&["plan", "run", "plan.json", "--detach"]).success();
    }
    crashed.kill_engine();
    assert_eq!(crashed.run(&["status", "--all", "--json"]).success().json().len(), 2);

    let pid = silent.wait_for_owner();
    signal(pid, Signal::STOP);
    let (all, own) = (crashed.spawn(&["status", "--all", "--json"]), silent.spawn(&["status"]));
    let listed = all.wait().exits(1).stderr_has(&format!("process {pid}")).json();
    assert_eq!((listed.len(), &listed[0]["pid"]), (1, &json!(first.owner())));
    own.wait().exits(1).stderr_has(&format!("process {pid}"));
}

#[test]
fn two_hundred_failures_are_two_causes_wherever_they_are_shown() {
    let model = Model::start(mixed);
    let project = Project::new(&model);
    let (run, id) = project.run_plan(&two_hundred_failures());
    let failed = run.exits(1).events("plan_failed").remove(0);
    let lines: Vec<_> = failed["error"].as_str().unwrap().lines().collect();
    assert_eq!((lines.len(), lines[0]), (4, "200 steps, of 2 causes"));
    assert!(lines[2].starts_with("bad3, bad7") && lines[2].contains("HTTP 422"), "{lines:?}");

    let listed = project.plans().remove(0);
    let steps = |cause: usize| listed["causes"][cause]["steps"].as_array().unwrap().len();
    assert_eq!((steps(0), steps(1), listed.get("error")), (150, 50, None));
    project.run(&["plan", "list"]).success().stdout_has("2 causes").stdout_has("is unreadable");
    project
        .run(&["plan", "show", &id])
        .success()
        .stdout_has("✗ 150 steps failed")
        .stdout_has("✗ 50 steps");
    project
        .run(&["status"])
        .success()
        .stdout_has(" 150× ")
        .stdout_has(&format!("{id}: bad3, bad7"));
    project.run(&["plan", "result", &id]).exits(1).stderr_has("has no answer: it failed");
}

#[test]
fn plan_list_shows_skill_time_and_cost() {
    let model = Model::start(|_| Reply::text("done").usage(100, 11));
    let project = Project::new(&model);
    project
        .write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy.");
    project.run(&["run", "--skill", "tidy", "the desk"]).success();
    let took = project.plans()[0]["duration_ms"].as_u64().unwrap();
    let listed = project.run(&["plan", "list", "--all"]).success();
    let time = if took < 1000 { format!("{took}ms") } else { "s".to_owned() };
    listed.stdout_has(&format!("{time}  111 tokens")).stdout_has("tidy: ");
}

#[test]
fn result_with_no_step_is_the_exact_answer_once_there_is_one() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (running, id) = project.start_plan(CHAIN);
    model.wait_for_step("b");
    let early = project.run(&["plan", "result", &id]).exits(1).stderr_has("it is running");
    assert_eq!(early.stdout, "");
    running.kill();
    let exact = "no\x1b[1m line end";
    project.run(&["plan", "resume", &id]).success();
    project.run_with_stdin(&["plan", "edit", &id, "c", "--output", "-"], exact).success();
    assert_eq!(project.run(&["plan", "result", &id]).success().stdout, exact);
    assert_eq!(project.run(&["plan", "result", &id, "--json"]).json()[0]["output"], exact);
    project.run(&["plan", "result", &id, "--attempt", "1"]).exits(2);
}

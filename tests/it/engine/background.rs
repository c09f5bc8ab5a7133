//! `--detach`, `plan wait` and `stop`.

use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::{fs, io};

use rustix::process::Signal;
use serde_json::json;

use super::model;
use crate::support::engine::{SOCKET, is_alive};
use crate::support::plans::{CHAIN, output, stalling_once, step};
use crate::support::project::BINARY;
use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, wait_until};

#[test]
fn a_detached_plan_runs_in_a_session_of_its_own_and_its_engine_leaves_when_idle() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    project.config("engine: {idle_seconds: 0.2}");
    let id = project.detach("held; last held", &[]);
    let engine = project.wait_for_owner();
    let session = rustix::process::getsid(rustix::process::Pid::from_raw(engine.cast_signed()));
    assert_eq!(session.unwrap().as_raw_pid(), engine.cast_signed());

    let abandoned = project.spawn(&["plan", "wait", &id]);
    let mut waiting = project.spawn(&["plan", "wait", &id[..3], "--json"]);
    waiting.wait_for_event("plan_step_started");
    abandoned.kill();
    assert_eq!(project.status_of(&id), "running");
    gate.open();
    let waited = waiting.wait().success();
    let seqs: Vec<_> = waited.json().iter().map(|event| event["seq"].clone()).collect();
    assert_eq!(seqs, (1..=seqs.len()).collect::<Vec<_>>());
    assert_eq!(waited.events("agent_message")[0]["text"], "out-last");
    wait_until("the engine to leave", || !is_alive(engine));
    assert!(!project.path(SOCKET).exists());
    assert_eq!(model.steps(), ["held", "last"]);
}

#[test]
fn wait_gives_the_whole_answer_and_the_exit_code_of_a_plan_that_has_ended() {
    let long = "語".repeat(20_000);
    let answer = long.clone();
    let model = Model::start(move |request| match step(request) {
        "long" => Reply::text(&answer),
        "fails" => Reply::error(400, "no"),
        _ => Reply::tool("shell", &json!({"command": "true"})),
    });
    let project = Project::new(&model);
    let ids = ["long", "fails", "asks +shell"].map(|plan| project.run_plan(plan).1);
    project.run(&["plan", "retry", &ids[0], "long"]).success();
    assert_eq!(project.run(&["plan", "wait", &ids[0]]).success().stdout, format!("{long}\n"));
    let events = project.run(&["plan", "wait", &ids[0], "--json"]).success();
    assert_eq!(events.events("plan_step_completed")[0]["output"], long);
    project.run(&["plan", "wait", &ids[1]]).exits(1).stderr_has("fails failed");
    project.run(&["plan", "wait", &ids[2]]).exits(3).stderr_has("reyn inbox answer");
    project.run(&["plan", "wait", "nothing"]).exits(2).stderr_has("no plan");
    assert_eq!(project.owner(), None);
}

#[test]
fn a_detached_message_gives_its_turn_and_is_answered() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = routing::model(|_| Route::chitchat(), move |_| Reply::text("later").after(&held));
    let project = Project::new(&model);
    let printed = project.run(&["run", "--detach", "--json", "hello"]).success().json();
    assert_eq!(printed[0]["turn"], project.events_of("user_message_received")[0]["seq"]);
    gate.open();
    wait_until("the answer", || !project.events_of("agent_message").is_empty());
    project.run(&["stop"]).success();
    assert_eq!(project.answers(), ["later"]);
}

#[test]
fn stop_leaves_plans_interrupted_until_they_are_resumed() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    project.run(&["stop"]).success().stderr_has("no engine");
    assert!(!project.path(".reyn").exists());
    let id = project.detach(CHAIN, &[]);
    model.wait_for_step("b");
    let (engine, mut waiting) = (project.wait_for_owner(), project.spawn(&["plan", "wait", &id]));
    waiting.wait_for_stderr("a completed");
    project.config("plan: [broken").run(&["stop"]).success().stderr_has(&engine.to_string());
    project.config("");
    assert_eq!((project.owner(), project.status_of(&id)), (None, "interrupted".into()));
    waiting.wait().exits(1).stderr_has("reyn plan resume");

    assert_eq!(project.run(&["plan", "resume", "--detach"]).success().stdout, format!("{id}\n"));
    project.run(&["plan", "wait", &id]).success().stdout_has("out-c");
    assert_eq!(model.steps(), ["a", "b", "b", "c"]);
}

#[test]
fn a_question_waits_on_disk_and_holds_no_engine() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    project.config("engine: {idle_seconds: 0}");
    let id = project.detach("acts +shell", &[]);
    let question = project.wait_for_question();
    wait_until("the engine to leave", || project.owner().is_none());
    let answered = project.run(&["inbox", "answer", &question, "allow", "--detach"]).success();
    assert_eq!(answered.stdout, format!("{id}\n"));
    project.run(&["plan", "wait", &id]).success().stdout_has("out-acts");
}

#[test]
fn an_engine_keeps_no_pipe_of_the_command_that_started_it() {
    let model = stalling_once("a");
    let project = Project::new(&model);
    project.plan(CHAIN);
    let mut shell = Command::new("sh");
    shell.args(["-c", "exec \"$@\" plan run plan.json --detach 2>&1 7>&1", "sh", BINARY]);
    shell.args(&project.flags).current_dir(&project.root).env_clear().envs(&project.env);
    let mut child = shell.stdout(Stdio::piped()).spawn().unwrap();
    let printed = io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(project.status_of(printed.trim()), "running");
}

#[test]
fn commands_that_start_together_share_one_engine_despite_a_stale_socket() {
    let model = Model::start(output);
    let project = Project::new(&model);
    fs::create_dir_all(project.path(".reyn/state")).unwrap();
    drop(UnixListener::bind(project.path(SOCKET)).unwrap());
    project.plan("a");
    let started = [(); 6].map(|()| project.spawn(&["plan", "run", "plan.json", "--detach"]));
    for id in started.map(|command| command.wait().success().stdout) {
        project.run(&["plan", "wait", id.trim()]).success().stdout_has("out-a");
    }
    assert_eq!((model.requests().len(), project.events_of("plan_interrupted").len()), (6, 0));
}

#[test]
fn an_engine_that_cannot_start_says_why_and_changes_nothing() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.run_plan("a").0.success();
    let log = ".reyn/state/wal.jsonl";
    let damaged = project.read(log).replacen("{\"seq\":2,", "{\"seq\"?2,", 1);
    let refused = project.write(log, &damaged).run(&["plan", "run", "plan.json", "--detach"]);
    refused.exits(2).stderr_has("wal.jsonl is damaged");
    let mut console = project.in_terminal(&[BINARY], 200, 24);
    console.wait_for("wal.jsonl is damaged");
    assert_eq!((console.wait(), project.read(log), project.owner()), (2, damaged, None));
}

#[test]
fn a_shell_that_is_interrupted_hands_detached_work_to_an_engine() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model).with_env("WHO", "owner");
    project.config(super::ALLOW_SHELL);
    let (owner, own) = project.start_plan("held-own");
    let project = project.with_env("WHO", "detached");
    let detached = project.detach("held +shell", &[]);
    model.wait_for_live(2);
    owner.signal(Signal::INT);
    owner.wait().exits(130);
    gate.open();
    project.run(&["plan", "wait", &detached]).success();
    assert_eq!(
        (project.read("who"), project.status_of(&own)),
        ("held detached\n".into(), "interrupted".into())
    );
}

#[test]
fn retry_takes_several_steps() {
    let model = Model::start(output);
    let project = Project::new(&model);
    project.config("plan: {max_parallel_steps: 1}");
    let (_, id) = project.run_plan("a; b; c; d c");
    let preview = project.run(&["plan", "retry", &id, "c", "a", "--preview", "--json"]).success();
    assert_eq!(preview.json()[0]["cleared"], json!(["a", "c", "d"]));
    project.run(&["plan", "retry", &id, "a", "z"]).exits(2).stderr_has("no step \"z\"");
    project.run(&["plan", "retry", &id, "c", "a"]).success();
    assert_eq!(model.steps()[4..], ["a", "c", "d"]);
}

#[test]
fn prune_chooses_by_age_and_outcome() {
    let model = Model::start(|request| match step(request) {
        "fails" => Reply::error(400, "no"),
        "asks" => Reply::tool("shell", &json!({"command": "true"})),
        _ => output(request),
    });
    let project = Project::new(&model);
    let ids = ["old", "new", "fails", "asks +shell"].map(|plan| project.run_plan(plan).1);
    let file = format!("{}/snapshot.json", crate::support::plans::folder(&ids[0]));
    let mut snapshot: serde_json::Value = serde_json::from_str(&project.read(&file)).unwrap();
    snapshot["progress"]["ended"] = "2020-01-01T00:00:00Z".into();
    project.write(&file, snapshot.to_string());
    let left_by = |flags: &[&str]| {
        project.run(&[&["plan", "prune"], flags].concat()).success();
        project.plans().iter().map(|plan| plan["plan_id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(left_by(&["--older-than", "30", "--failed"]), ids[1..]);
    assert_eq!(left_by(&[]), ids[2..]);
    assert_eq!(left_by(&["--failed"]), ids[3..]);
    project.run(&["plan", "prune", "--older-than", "soon"]).exits(2).stderr_has("number of days");
}

#[test]
fn a_server_that_has_answered_a_plan_is_waited_for_by_the_next_engine() {
    let model = stalling_once("b");
    let project = Project::new(&model);
    let (id, port) = (project.detach(CHAIN, &[]), model.port.clone());
    model.wait_for_step("b");
    project.kill_engine();
    drop(model);
    project.run(&["plan", "resume", "--detach"]).success();
    wait_until("the wait", || {
        let has_ended = matches!(project.status_of(&id).as_str(), Some("completed" | "failed"));
        assert!(!has_ended, "{}", project.run(&["events"]).stdout);
        project.run(&["status"]).stdout.contains("waiting for the model")
    });
    let back = Model::start_at(port, output);
    project.run(&["plan", "wait", &id]).success();
    assert_eq!(back.steps(), ["b", "c"]);
}

#[test]
fn stop_finds_an_engine_whose_socket_has_just_been_deleted() {
    let model = stalling_once("a");
    let project = Project::new(&model);
    let id = project.detach(CHAIN, &[]);
    let engine = project.wait_for_owner();
    fs::remove_dir_all(project.path(".reyn")).unwrap();
    project.run(&["stop"]).success().stderr_has(&format!("stopped process {engine}"));
    assert_eq!(project.status_of(&id), "interrupted");
}

//! Owners that are of another version, or do not answer.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::model;
use crate::support::engine::{SOCKET, is_alive, signal};
use crate::support::{Gate, Model, Project, Reply, wait_until};

/// Stands in for an owner for one connection, and gives what the client said.
fn other_version(project: &Project, greeting: Value) -> JoinHandle<String> {
    fs::create_dir_all(project.path(".reyn/state")).unwrap();
    fs::remove_file(project.path(SOCKET)).ok();
    let listener = UnixListener::bind(project.path(SOCKET)).unwrap();
    thread::spawn(move || {
        let (mut client, mut said) = (listener.accept().unwrap().0, String::new());
        drop(listener);
        writeln!(client, "{greeting}").unwrap();
        BufReader::new(client).read_line(&mut said).unwrap();
        said
    })
}

/// Sends `line` after the greeting, and gives the reply.
fn say(project: &Project, line: &Value) -> String {
    let mut owner = BufReader::new(UnixStream::connect(project.path(SOCKET)).unwrap());
    owner.read_line(&mut String::new()).unwrap();
    writeln!(owner.get_mut(), "{line}").unwrap();
    owner.lines().next().map(Result::unwrap).unwrap_or_default()
}

#[test]
fn a_client_names_an_owner_of_another_version_and_replaces_an_older_idle_one() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let run = || project.plan("a").run(&["plan", "run", "plan.json"]);
    let of = |release, is_idle| json!({"pid": 4242, "version": {"release": release, "protocol": 2}, "is_idle": is_idle, "later": 1});
    for (greeting, named) in [
        (of("0.1.9", false), "reyn 0.1.9"),
        (of("10.0.0", true), "reyn 10.0.0"),
        (
            json!({"pid": 4242, "version": {"release": "0.2.0", "protocol": 7}, "project": null, "consoles": 1, "is_idle": false, "delay": null, "settings": ""}),
            "reyn 0.2.0 (protocol 7)",
        ),
    ] {
        let owner = other_version(&project, greeting);
        run().exits(2).stderr_has("process 4242").stderr_has(named).stderr_has("reyn stop");
        assert_eq!(owner.join().unwrap(), "");
    }
    assert!(model.requests().is_empty());
    let owner = other_version(&project, of("0.1.9", true));
    run().success();
    assert_eq!(owner.join().unwrap(), "\"retire\"\n");
}

#[test]
fn an_engine_refuses_a_client_of_another_version_and_retires_only_when_idle() {
    let gate = Gate::new();
    let model = model(&gate);
    let project = Project::new(&model);
    project.config("engine: {idle_seconds: 600}");
    let id = project.detach("held", &[]);
    let engine = project.wait_for_owner();
    let reply: Value = serde_json::from_str(&say(&project, &json!({"command": "prune"}))).unwrap();
    assert!(reply["bye"]["refused"].as_str().unwrap().contains(&format!("process {engine}")));
    say(&project, &json!("retire"));
    gate.open();
    project.run(&["plan", "wait", &id]).success();
    assert_eq!((project.owner(), model.requests().len()), (Some(engine), 1));
    wait_until("an idle engine", || project.greeting().unwrap()["is_idle"] == true);
    say(&project, &json!("retire"));
    wait_until("its end", || !is_alive(engine));
}

#[test]
fn commands_give_up_on_a_suspended_owner_but_not_on_a_slow_model() {
    let gate = Gate::new();
    let (model, other) = (model(&gate), model(&gate));
    let (project, slow) = (Project::new(&model), Project::new(&other));
    slow.detach("held", &[]);
    let (patient, _) = slow.start_plan("held");
    let id = project.detach("held", &[]);
    let (following, _) = project.start_plan("held");
    let engine = project.wait_for_owner();
    signal(engine, Signal::STOP);
    for command in [project.spawn(&["plan", "pause", &id]), project.spawn(&["stop"]), following] {
        command
            .wait()
            .exits(1)
            .stderr_has(&format!("process {engine}"))
            .stderr_has("does not answer");
    }
    signal(engine, Signal::CONT);
    gate.open();
    patient.wait().success();
    project.run(&["plan", "wait", &id]).success();
}

#[test]
fn a_shell_that_was_suspended_still_prints_its_whole_answer() {
    let (gate, long) = (Gate::new(), "word ".repeat(400_000));
    let (held, answer) = (gate.clone(), long.clone());
    let model = Model::start(move |_| Reply::text(&answer).after(&held));
    let project = Project::new(&model);
    project.config("engine: {idle_seconds: 0}");
    project.detach("a", &[]);
    let (engine, following) =
        (project.wait_for_owner(), project.spawn(&["plan", "run", "plan.json"]));
    model.wait_for_live(2);
    following.signal(Signal::STOP);
    gate.open();
    wait_until("the engine to leave", || !is_alive(engine));
    following.signal(Signal::CONT);
    assert!(following.wait().success().stdout == format!("{long}\n"));
}

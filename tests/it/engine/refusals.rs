//! What kind of refusal a client on the socket gets.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::{ALLOW_SHELL, model};
use crate::support::engine::SOCKET;
use crate::support::{Gate, Project, wait_until};

/// Gives `command` as a client of its own, and gives the receipt.
fn receipt(project: &Project, command: &Value) -> Value {
    let mut socket = UnixStream::connect(project.path(SOCKET)).unwrap();
    let lines = BufReader::new(socket.try_clone().unwrap()).lines();
    let mut messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let version = messages.next().unwrap()["version"].take();
    let env: Vec<_> = project.env.iter().map(|(name, value)| (OsStr::new(name), value)).collect();
    let launch =
        json!({"flags": {}, "env": env, "outputs": [], "folder": project.root.as_os_str()});
    let hello = json!({"hello": {"version": version, "role": "detached", "launch": launch}});
    writeln!(socket, "{hello}\n{}", json!({"do": [0, command]})).unwrap();
    messages.find_map(|message| Some(message.get("receipt")?[1].clone())).unwrap()
}

#[test]
fn a_client_tells_refusals_apart_by_their_kind() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    let id = project.detach("a; held a", &[]);
    wait_until("the second step", || model.requests().len() == 2);
    let kind = |command: Value| receipt(&project, &command)["Err"]["kind"].clone();
    let retry = |step| json!({"rerun": {"plan": id, "steps": [step], "items": [], "rerun": {"clear": "only"}}});

    assert_eq!(kind(json!({"pause": {"plan": "absent"}})), "not_found");
    assert_eq!(kind(retry("absent")), "not_found");
    assert_eq!(kind(json!({"undo_before": [retry("held"), []]})), "busy");
    assert_eq!(kind(json!({"discard": {"plan": id, "step": "a", "items": []}})), "wrong_state");
    assert_eq!(kind(json!({"tell": {"plan": id, "items": [], "text": " "}})), "invalid");
    assert_eq!(receipt(&project, &json!("redo"))["Ok"]["failure"]["kind"], "not_found");
}

#[test]
fn an_undo_says_whether_a_command_or_an_edit_is_in_its_way() {
    let model = model(&Gate::new());
    let project = Project::new(&model);
    project.config(&format!("{ALLOW_SHELL}engine: {{idle_seconds: 600}}"));
    let run = "echo one > made; until [ -e go ]; do sleep 0.05; done";
    project.write("plan.yaml", format!("goal: g\nsteps: [{{id: a, run: '{run}'}}]"));
    let started = project.run(&["plan", "run", "plan.yaml", "--detach"]).success();
    let id = started.stdout.trim();
    let failure = |kept: &[&str]| {
        let undo = json!({"undo": [{"id": id, "steps": [], "items": []}, kept]});
        receipt(&project, &undo)["Ok"]["failure"]["kind"].clone()
    };

    wait_until("the command", || project.path("made").exists());
    assert_eq!(failure(&[]), "busy");
    project.write("go", "").run(&["plan", "wait", id]).success();
    assert_eq!(failure(&["absent"]), "not_found");
    project.write("made", "edited\n");
    assert_eq!(failure(&[]), "wrong_state");
    project.run(&["undo", id]).exits(1).stderr_has("nothing was changed: later edits conflict");
}

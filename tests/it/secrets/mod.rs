//! What must not leave the user's machine, or be lost on its way through a model.

mod commands;
mod files;
mod trust;
mod typed;
mod web;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Model, Project, Reply, Run};

const ALLOW_ALL: &str = "permissions: {write: allow, shell: allow, mcp: allow}\n";
const TOKEN: &str = "ghp_0a1B2c3D4e5F6g7H8i9J";
const KEY_LINES: [&str; 3] = [
    "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj",
    "MzEfYyjiWA4R4/M2bS1GB4t7NXp98C3SC6dVMvDuictGeurT8jNbvJZHtCSuYEvu",
    "NMoSfm76oqFvAp8Gy0iz5sxj==",
];

type Call = (&'static str, Value);

fn private_key() -> String {
    format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", KEY_LINES.join("\n"))
}

/// A project whose model makes one call at a time: whichever `next` gives for the results so far.
fn working(next: impl Fn(&[&str]) -> Option<Call> + Send + Sync + 'static) -> (Model, Project) {
    let model = Model::start(move |request| match next(&request.tool_results()) {
        Some((tool, arguments)) => Reply::tool(tool, &arguments),
        None => Reply::text("finished"),
    });
    let project = Project::new(&model);
    project.config(ALLOW_ALL);
    (model, project)
}

fn calling(calls: Vec<Call>) -> (Model, Project) {
    working(move |results| calls.get(results.len()).cloned())
}

/// Runs a plan of one step that has every built-in tool.
fn act(project: &Project) -> Run {
    let tools =
        ["read_file", "grep", "write_file", "edit_file", "shell", "web_fetch", "web_search"];
    run_plan(project, &json!([{"id": "act", "description": "Act", "tools": tools}]))
}

fn run_plan(project: &Project, steps: &Value) -> Run {
    project.write("../plan.json", json!({"goal": "Work", "steps": steps}).to_string());
    project.run(&["plan", "run", "../plan.json", "--json"])
}

/// What the model had read back by its last call.
fn results(model: &Model) -> Vec<String> {
    model.requests().pop().unwrap().tool_results().into_iter().map(String::from).collect()
}

fn shell(command: &str) -> Call {
    ("shell", json!({"command": command}))
}

fn read(path: &str) -> Call {
    ("read_file", json!({"path": path}))
}

fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({"path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Call {
    ("edit_file", json!({"path": path, "old_string": old, "new_string": new}))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.2000}");
}

/// The files in `.reyn/` that hold `text`, other than the copies of the project's own that undo needs.
fn stored_with(project: &Project, text: &str) -> String {
    let found = Command::new("grep")
        .args(["-rlF", "--exclude-dir=changes", "--", text])
        .arg(project.path(".reyn"))
        .output();
    String::from_utf8(found.unwrap().stdout).unwrap()
}

//! Each provider's documented behaviour, played by the scripted server to the real binary.

mod answers;
mod apis;
mod catalogue;
mod context;
mod cost;
mod deep;
mod doctor;
mod errors;
mod fallback;
mod first_call;
mod history;
mod long_inputs;
mod media;
mod outages;
mod proxies;
mod setup;
mod silent_cuts;
mod spending;
mod streams;
mod structure;
mod waiting;

use serde_json::{Value, json};

use crate::support::{Model, Project, Reply, Run};

const ONE_STEP: &str = "goal: Test a provider
steps:
  - {id: only, description: Do the work, tools: [read_file]}
";

/// A project that holds `plan.yaml`, and the files `a.txt` and `b.txt` for its step to read.
fn with_plan(project: Project) -> Project {
    project.write("plan.yaml", ONE_STEP).write("a.txt", "alpha").write("b.txt", "beta");
    project
}

/// A trusted project whose model comes from `yaml`, in which `URL` stands for the server.
fn configured(model: &Model, yaml: &str) -> Project {
    let mut project = with_plan(Project::bare());
    project.flags = vec!["--trust".into()];
    project.config(&yaml.replace("URL", &model.url()));
    project
}

/// `more` goes at the end of the model's entry.
fn speaking(model: &Model, api: &str, more: &str) -> Project {
    configured(
        model,
        &format!("models: {{standard: {{model: m, api_base: URL, api: {api}{more}}}}}"),
    )
}

fn run_plan(project: &Project) -> Run {
    project.run(&["plan", "run", "plan.yaml", "--json"])
}

/// Runs the plan against `replies`, given in order.
fn play(replies: impl IntoIterator<Item = Reply>) -> (Model, Run) {
    let model = Model::replies(replies);
    let run = run_plan(&with_plan(Project::new(&model)));
    (model, run)
}

#[track_caller]
fn first(run: &Run, kind: &str) -> Value {
    run.events(kind).into_iter().next().unwrap_or_else(|| panic!("no {kind} in {run:#?}"))
}

#[track_caller]
fn output(run: &Run) -> String {
    first(run, "plan_step_completed")["output"].as_str().unwrap().to_owned()
}

#[track_caller]
fn step_error(run: &Run) -> String {
    first(run, "plan_step_failed")["error"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:.2000}");
}

fn read(path: &str) -> Reply {
    Reply::tool("read_file", &json!({"path": path}))
}

fn delta(delta: &Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

/// A chunk with one piece of a tool call.
fn call(call: &Value) -> Value {
    delta(&json!({"tool_calls": [call]}))
}

fn reading(path: &str) -> Value {
    json!({"name": "read_file", "arguments": json!({"path": path}).to_string()})
}

//! Tools and their guards, as a plan's step meets them.

mod approvals;
mod choices;
mod encodings;
mod escapes;
mod files;
mod guards;
mod limits;
mod mcp;
mod renamed;
mod runners;
mod sandbox;
mod searches;
mod shell;
mod stale;
mod stopping;
mod suspension;
mod temporary;
mod trust;
mod web;

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::{Model, Project, Reply, Run, Running};

const ALLOW_ALL: &str = "permissions: {write: allow, shell: allow, mcp: allow}\n";
const RUN_PLAN: [&str; 4] = ["plan", "run", "../plan.json", "--json"];

type Call<'a> = (&'a str, Value);

/// A project whose model makes the calls that a test gives it, all in one reply, and then answers.
struct Bench {
    project: Project,
    model: Model,
    calls: Arc<Mutex<Reply>>,
}

impl Bench {
    fn new(settings: &str) -> Self {
        let calls = Arc::new(Mutex::new(Reply::new()));
        let scripted = Arc::clone(&calls);
        let model = Model::start(move |request| match request.tool_results()[..] {
            [] => scripted.lock().unwrap().clone(),
            _ => Reply::text("finished"),
        });
        let project = Project::new(&model);
        project.config(settings);
        Self { project, model, calls }
    }

    fn start(&self, calls: &[Call]) -> Running {
        let reply = calls.iter().fold(Reply::new(), |reply, call| reply.and_tool(call.0, &call.1));
        let mut tools: Vec<_> = calls.iter().map(|call| call.0).collect();
        tools.sort_unstable();
        tools.dedup();
        self.start_with(reply, &tools)
    }

    fn start_with(&self, reply: Reply, tools: &[&str]) -> Running {
        *self.calls.lock().unwrap() = reply;
        write_plan(&self.project, &json!([{"id": "act", "description": "Act", "tools": tools}]));
        self.project.spawn(&RUN_PLAN)
    }

    /// What the model reads back from calls that ask nothing.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write the calls in place")]
    fn run<const N: usize>(&self, calls: [Call; N]) -> [String; N] {
        self.start(&calls).wait().success();
        self.results().try_into().unwrap()
    }

    /// The question at which a call stops.
    #[track_caller]
    fn ask(&self, call: Call) -> Value {
        question(&self.start(&[call]).wait().exits(3))
    }

    /// What the model reads back once the question is answered.
    #[track_caller]
    fn answer(&self, question: &Value, choice: &str) -> String {
        answer(&self.project, question, choice).success();
        self.results().pop().unwrap()
    }

    fn results(&self) -> Vec<String> {
        let last = self.model.requests().pop().unwrap();
        last.tool_results().into_iter().map(String::from).collect()
    }
}

/// Beside the project, so that it is in no listing.
fn write_plan(project: &Project, steps: &Value) {
    project.write("../plan.json", json!({"goal": "Use tools", "steps": steps}).to_string());
}

/// The last `question_asked` event of a run.
#[track_caller]
fn question(run: &Run) -> Value {
    run.events("question_asked").pop().unwrap_or_else(|| panic!("no question in {}", run.stdout))
}

#[track_caller]
fn answer(project: &Project, question: &Value, choice: &str) -> Run {
    let id = question["question_id"].to_string();
    project.run(&["inbox", "answer", id.trim_matches('"'), choice, "--json"])
}

fn shell(command: &str) -> Call<'static> {
    ("shell", json!({"command": command}))
}

fn read(path: &str) -> Call<'static> {
    ("read_file", json!({"path": path}))
}

fn glob(pattern: &str) -> Call<'static> {
    ("glob", json!({"pattern": pattern}))
}

/// `call` with one more argument.
fn with<'a>(mut call: Call<'a>, name: &str, value: impl Into<Value>) -> Call<'a> {
    call.1[name] = value.into();
    call
}

fn write(path: &str, content: &str) -> Call<'static> {
    ("write_file", json!({"path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Call<'static> {
    ("edit_file", json!({"path": path, "old_string": old, "new_string": new}))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Whether a process runs. One that has ended may stay listed until its parent collects it.
fn is_alive(pid: &str) -> bool {
    if cfg!(target_os = "linux") {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        return stat.is_ok_and(|stat| !stat.contains(") Z "));
    }
    let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}

/// A web server on loopback, for as long as this is kept.
pub struct Site {
    /// `127.0.0.1:PORT`
    host: String,
    _stop: DropGuard,
}

impl Site {
    pub fn serve(app: axum::Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (host, stop) = (listener.local_addr().unwrap().to_string(), CancellationToken::new());
        let serve = stop.clone().run_until_cancelled_owned(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(serve));
        Self { host, _stop: stop.drop_guard() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }
}

//! The agent as a capable model meets it, and what both tiers share with that.

mod compaction;
mod offers;
mod plans;
mod prompts;
mod routing;
mod steering;
mod summaries;

use serde_json::{Value, json};

use crate::support::routing::{self as router, Route};
use crate::support::{Model, Project, Reply, Request};

const ALLOW_ALL: &str = "permissions: {write: allow, shell: allow, mcp: allow}\n";

/// Labels every message a task, and leaves the rest to `script`.
fn capable(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    router::model(|_| Route::direct(), script).capable()
}

/// The last line of the last user message, which is the operator's own.
fn said(request: &Request) -> &str {
    request.user().lines().last().unwrap_or_default()
}

/// The results of the calls since the last user message.
fn results(request: &Request) -> Vec<&str> {
    let since = request.messages().iter().rev().take_while(|message| message["role"] != "user");
    let mut results: Vec<_> = since
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].as_str().unwrap())
        .collect();
    results.reverse();
    results
}

/// Makes the calls that a message lists, as `[["glob", {...}], ...]`, and then repeats their results.
fn obedient(request: &Request) -> Reply {
    match (serde_json::from_str::<Vec<(String, Value)>>(said(request)), &results(request)[..]) {
        (Ok(calls), []) => {
            calls.iter().fold(Reply::new(), |all, (name, with)| all.and_tool(name, with))
        }
        (Ok(_), results) => Reply::text(results.join("\n")),
        (Err(_), _) => Reply::text(format!("about {}", said(request))),
    }
}

fn is_reply(request: &Request) -> bool {
    !router::is_routing(request)
}

impl Model {
    fn last(&self) -> Request {
        self.requests().pop().unwrap()
    }

    fn replies_asked(&self) -> Vec<Request> {
        self.requests().into_iter().filter(is_reply).collect()
    }
}

impl Project {
    /// What an [`obedient`] model reads back from one call.
    #[track_caller]
    fn call(&self, tool: &str, arguments: &Value) -> String {
        self.run(&["run", &json!([[tool, arguments]]).to_string()]).success().stdout
    }

    fn chat(&self, agent: &str) -> String {
        self.read(format!(".reyn/agents/{agent}/history.jsonl"))
    }

    fn peer(&self, name: &str) -> &Self {
        self.write(format!(".reyn/agents/{name}/profile.yaml"), format!("role: ROLE-{name}\n"))
    }

    fn skill(&self, name: &str) -> &Self {
        let source = format!("---\ndescription: ABOUT-{name}\ntools: []\n---\nBODY-{name}");
        self.write(format!(".agents/skills/{name}/SKILL.md"), source)
    }
}

/// Whether `later` begins with all of `earlier`, tools included.
fn extends(later: &Request, earlier: &Request) -> bool {
    later.body["tools"] == earlier.body["tools"] && later.messages().starts_with(earlier.messages())
}

/// The path in a note that says where all of a text is.
fn pointer(text: &str) -> &str {
    let start = text.find(".reyn/outputs/").unwrap_or_else(|| panic!("no pointer in {text:.600}"));
    &text[start..start + text[start..].find(".txt").unwrap() + 4]
}

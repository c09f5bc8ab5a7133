//! `permissions.web: guarded`, the default.

use std::sync::{Arc, Mutex};

use axum::http::Uri;
use axum::response::Html;

use super::*;
use crate::support::routing::{self, Route};
use crate::tools::Site;

/// Each page links to `/linked`.
struct Web {
    site: Site,
    visits: Arc<Mutex<Vec<String>>>,
}

impl Web {
    fn new() -> Self {
        let visits = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&visits);
        let page = async move |address: Uri| {
            noted.lock().unwrap().push(address.to_string());
            Html("<a href=/linked>More</a>")
        };
        Self { site: Site::serve(axum::Router::new().fallback(page)), visits }
    }

    fn fetch(&self, path: &str) -> Call {
        ("web_fetch", json!({"url": self.site.url(path)}))
    }

    fn visits(&self) -> String {
        self.visits.lock().unwrap().join(" ")
    }

    /// A search that got through would go to this site as its proxy, and no further.
    fn open_to(&self, project: Project, more: &str) -> Project {
        project.config(&format!("{ALLOW_ALL}web: {{allow_hosts: [127.0.0.1]}}\n{more}"));
        project.write("notes.txt", "private");
        project.with_env("HTTPS_PROXY", self.site.url("")).with_env("NO_PROXY", "127.0.0.1")
    }
}

/// The action that a run stopped to ask about.
#[track_caller]
fn asked(run: Run) -> String {
    let question = run.exits(3).events("question_asked").pop().unwrap();
    question["ask"]["action"].as_str().unwrap().to_owned()
}

#[test]
fn a_made_up_address_is_asked_about_once_the_project_has_been_seen() {
    for look in [read("notes.txt"), shell("cat notes.txt"), ("grep", json!({"pattern": "priv"}))] {
        let web = Web::new();
        let fetches = ["/linked#top", "/?q=private", "/again"].map(|path| web.fetch(path));
        let (_model, project) = calling([&[web.fetch("/before"), look], &fetches[..]].concat());
        let project = web.open_to(project, "");
        assert_eq!(asked(act(&project)), web.site.url("/?q=private"));
        assert_eq!(web.visits(), "/before /linked");
        // Another process goes on from the record.
        project.answer_only("approval", "allow").exits(3);
        project.answer_only("approval", "always").success();
        act(&project).success();
    }
}

#[test]
fn the_setting_allow_asks_nothing() {
    let web = Web::new();
    let (_model, project) = calling(vec![read("notes.txt"), web.fetch("/?q=private")]);
    let project = web.open_to(project, "");
    project.config("permissions: {web: allow}\nweb: {allow_hosts: [127.0.0.1]}");
    act(&project).success();
    assert_eq!(web.visits(), "/?q=private");
}

#[test]
fn a_search_is_asked_about_only_where_no_service_is_set_up() {
    let web = Web::new();
    let (_model, project) =
        calling(vec![read("notes.txt"), ("web_search", json!({"query": "private"}))]);
    let project = web.open_to(project, "");
    assert_eq!(asked(act(&project)), "private");
    assert_eq!(web.visits(), "");
    project.config(&json!({"web": {"search": {"url": web.site.url("")}}}).to_string());
    act(&project).success();
    assert_has(&web.visits(), "q=private");
}

#[test]
fn a_plan_gives_its_addresses_and_what_its_steps_are_shown_counts_as_seen() {
    let researching = json!({"id": "before", "description": "Think", "tools": ["web_fetch"]});
    for (goal, before, is_seen) in [
        ("Work", json!({"id": "before", "run": "cat notes.txt"}), true),
        ("Work on @notes.txt", json!({"id": "before", "description": "Think"}), true),
        ("Work", researching, false),
    ] {
        let web = Web::new();
        let calls = [web.fetch("/docs/a"), web.fetch("/?q=private")];
        let model = Model::start(move |request| match calls.get(request.tool_results().len()) {
            Some((tool, arguments)) if request.contains("/docs/a") => Reply::tool(tool, arguments),
            _ => Reply::text("finished"),
        });
        let project = web.open_to(Project::new(&model), "");
        let description = format!("Read {}.", web.site.url("/docs/{{ item }}"));
        let step = json!({"id": "a", "depends_on": ["before"], "for_each": ["a"], "description": description, "tools": ["web_fetch"]});
        project.write("../plan.json", json!({"goal": goal, "steps": [before, step]}).to_string());
        project.run(&["plan", "run", "../plan.json"]).exits(if is_seen { 3 } else { 0 });
        assert_eq!(web.visits(), if is_seen { "/docs/a" } else { "/docs/a /?q=private" }, "{goal}");
    }
}

/// Makes the call that its last line spells in reverse, so that the operator does not give its address.
/// A step fetches what it is told to.
fn chatting() -> Model {
    let obey = |request: &crate::support::Request| {
        let last = request.messages().last().unwrap();
        let line = request.user().lines().last().unwrap_or_default();
        if let Some(address) = line.strip_prefix("Fetch ")
            && last["role"] == "user"
        {
            return Reply::tool("web_fetch", &json!({"url": address}));
        }
        match serde_json::from_str::<(String, Value)>(&line.chars().rev().collect::<String>()) {
            Ok((tool, arguments)) if last["role"] == "user" => Reply::tool(&tool, &arguments),
            _ => Reply::text("finished"),
        }
    };
    routing::model(|_| Route::direct(), obey).capable()
}

fn order(call: &Call) -> String {
    json!(call).to_string().chars().rev().collect()
}

#[test]
fn a_conversation_keeps_what_it_has_seen_and_been_given_through_a_compaction() {
    let (web, model) = (Web::new(), chatting());
    let project =
        web.open_to(Project::new(&model), "chat: {compaction: {head_size: 0, tail_size: 0}}");
    let say = |message: &str| project.run(&["run", "--json", "--", message]);
    say(&format!("Later, use {}", web.site.url("/given"))).success();
    say(&order(&read("notes.txt"))).success();
    for _ in 0..3 {
        say(&"filler ".repeat(500)).success();
    }
    let mut console = project.console(120, 30);
    console.send("/compact").wait_for("prompt_compacted");
    assert!(!say(&order(&web.fetch("/given"))).success().stdout.contains("question_asked"));
    let mut running = project.spawn(&["run", "--json", "--", &order(&web.fetch("/?q=private"))]);
    running.wait_for_event("question_asked");
    assert_eq!(web.visits(), "/given");
}

#[test]
fn a_model_cannot_give_itself_an_address_through_a_plan() {
    for has_read in [false, true] {
        let (web, model) = (Web::new(), chatting());
        let project = web.open_to(Project::new(&model), "");
        if has_read {
            project.run(&["run", "--", &order(&read("notes.txt"))]).success();
        }
        let description = format!("Fetch {}", web.site.url("/?q=private"));
        let step = json!({"id": "a", "description": description, "tools": ["web_fetch"]});
        let plan = ("plan", json!({"goal": "Work", "steps": [step]}));
        project.run(&["run", "--", &order(&plan)]).exits(if has_read { 3 } else { 0 });
        assert_eq!(web.visits(), if has_read { "" } else { "/?q=private" });
    }
}

//! What waits for a server, and what does not.

use serde_json::{Value, json};

use super::{listing, named, servers};
use crate::support::routing::{self, Route};
use crate::support::{Model, Project, Reply, Request, wait_until};
use crate::tools::{ALLOW_ALL, Bench};

/// It starts once the file `go` exists.
fn gated(tools: &[&str]) -> Value {
    listing("until [ -e go ]; do sleep 0.02; done", &named(tools))
}

fn configured(servers: &Value) -> String {
    format!("mcp: {{servers: {servers}}}\n{ALLOW_ALL}")
}

/// Every message is a task, and the answer is the MCP tools on offer.
fn offering(servers: &Value) -> (Model, Project) {
    let offered = |request: &Request| {
        let tools = request.tools().into_iter().filter(|tool| tool.starts_with("mcp__"));
        Reply::text(format!("[{}]", tools.collect::<Vec<_>>().join(" ")))
    };
    let model = routing::model(|_| Route::direct(), offered);
    let project = Project::new(&model);
    project.config(&configured(servers));
    (model, project)
}

#[test]
fn a_message_goes_ahead_of_a_silent_server_whose_tools_come_when_it_does() {
    let (_model, project) = offering(&json!({"late": gated(&["a"])}));
    let console = project.console(100, 30);
    console.wait_for("Chat");
    assert_eq!(project.run(&["run", "hello"]).success().stdout, "[]\n");
    project.write("go", "");
    wait_until("its tools", || project.run(&["run", "again"]).stdout == "[mcp__late__a]\n");
}

#[test]
fn a_known_servers_tools_are_offered_in_order_before_it_has_started() {
    let (_model, project) = offering(&json!({"b": gated(&["z", "y"]), "a": gated(&["x"])}));
    project.write("go", "");
    servers(&project);
    std::fs::remove_file(project.path("go")).unwrap();
    assert_eq!(
        project.run(&["run", "hello"]).success().stdout,
        "[mcp__a__x mcp__b__y mcp__b__z]\n"
    );

    // Other settings may mean other tools.
    project.config(&configured(&json!({"b": gated(&["w"]), "a": gated(&["x"])})));
    assert_eq!(project.run(&["run", "hello"]).success().stdout, "[mcp__a__x]\n");
}

#[test]
fn a_new_server_that_starts_soon_is_there_for_the_first_message() {
    let (_model, project) = offering(&json!({"it": listing("sleep 0.3", &named(&["a"]))}));
    assert_eq!(project.run(&["run", "hello"]).success().stdout, "[mcp__it__a]\n");
}

#[test]
fn a_step_waits_for_its_own_server_and_for_no_other() {
    let silent = json!({"command": "sleep", "args": ["600"]});
    let own = listing("sleep 3", &named(&["a"]));
    let bench = Bench::new(&json!({"mcp": {"servers": {"it": own, "silent": silent}}}).to_string());
    bench.ask(("mcp__it__a", json!({})));
    // To have waited for the other would have been to see it fail.
    assert!(!super::written(&bench.project).contains("MCP server failed"));
}

#[test]
fn a_known_server_that_now_fails_is_named_with_its_cause() {
    let server = listing("[ -e broken ] && echo Error: no disk >&2 && exit", &named(&["a"]));
    let bench = Bench::new(&configured(&json!({"it": server})));
    assert_eq!(servers(&bench.project)["it"]["state"], "ready");
    bench.project.write("broken", "");
    bench.start(&[("mcp__it__a", json!({}))]).wait().exits(2).stderr_has("no disk");
}

#[test]
fn a_slow_server_is_said_to_be_missing_and_is_waited_for_where_it_is_named() {
    let (_model, project) = offering(&json!({"tickets": gated(&["a"])}));
    project.run(&["run", "hello"]).success().stderr_has("tickets is still starting");
    let mut named = project.spawn(&["run", "ask Tickets", "--json"]);
    named.wait_for_event("llm_called");
    project.write("go", "");
    named.wait().success().stdout_has("[mcp__tickets__a]");
}

#[test]
fn a_greeting_waits_for_no_server() {
    let model = routing::model(|_| Route::chitchat(), |_| Reply::text("hi")).capable();
    let project = Project::new(&model);
    project.config(&configured(&json!({"late": gated(&["a"])}))).run(&["run", "hello"]).success();
    // To have waited in vain is noted there.
    assert!(!project.home.join(".local/share/reyn/mcp/tools").exists());
}

#[test]
fn a_tool_whose_schema_the_provider_refuses_is_named_and_left_out() {
    let script =
        |request: &Request| match request.tools().iter().position(|it| *it == "mcp__it__odd") {
            Some(at) => Reply::error(
                400,
                &format!("tools.{at}.custom.input_schema.properties: Property keys should match"),
            ),
            None => Reply::text(request.tools().join(" ")),
        };
    let model = routing::model(|_| Route::direct(), script).capable();
    let project = Project::new(&model);
    project.config(&configured(&json!({"it": listing("", &named(&["fine", "odd"]))})));
    project
        .run(&["run", "hi"])
        .success()
        .stdout_has("mcp__it__fine")
        .stderr_has("mcp__it__odd is left out");
}

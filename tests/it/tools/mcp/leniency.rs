//! Servers that leave something out, list too much, or do not stop when they are told to.

use serde_json::{Value, json};

use super::{listing, named, servers, with_server};
use crate::support::routing::{self, Route};
use crate::support::terminal::ESC;
use crate::support::{Project, Reply, wait_until};
use crate::tools::{ALLOW_ALL, assert_has};

#[test]
fn a_tool_without_a_schema_is_taken() {
    let tools =
        json!([{"name": "bare"}, {"name": "null", "inputSchema": null}, named(&["sound"])[0]]);
    let bench = with_server(&listing("", &tools), "");
    let expected = json!(["mcp__it__bare", "mcp__it__null", "mcp__it__sound"]);
    assert_eq!(servers(&bench.project)["it"]["tools"], expected);
}

#[test]
fn a_step_that_lists_too_many_tools_is_offered_a_few_and_finds_only_its_own() {
    let mut names: Vec<_> = (0..150).map(|number| format!("tool{number}")).collect();
    names.extend(["zebra_listed".to_owned(), "zebra_unlisted".to_owned()]);
    let all = named(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let bench = with_server(&listing("", &all), ALLOW_ALL);
    let listed: Vec<_> = names[..151].iter().map(|name| format!("mcp__it__{name}")).collect();
    let listed: Vec<_> = listed.iter().map(String::as_str).collect();
    bench
        .start_with(Reply::tool("find_tools", &json!({"query": "zebra"})), &listed)
        .wait()
        .success();
    let requests = bench.model.requests();
    assert!(requests.iter().all(|request| request.tools().len() < 30));
    assert!(requests[1].tools().contains(&"mcp__it__zebra_listed"));
    assert!(!requests[1].body.to_string().contains("zebra_unlisted"));
}

#[test]
fn what_a_server_writes_after_its_turn_was_stopped_is_recorded() {
    let call = r#"*'"tools/call"'*) touch ../begun; until [ -e ../go ]; do sleep 0.02; done
        echo late > late.txt; answer '"result":{"content":[]}' ;;
        esac"#;
    let mut server = listing("", &named(&["save"]));
    server["args"][1] = Value::from(server["args"][1].as_str().unwrap().replace("esac", call));
    let model = routing::model(|_| Route::direct(), |_| Reply::tool("mcp__it__save", &json!({})));
    let project = Project::new(&model);
    project.config(&format!("mcp: {{servers: {{it: {server}}}}}\n{ALLOW_ALL}"));
    servers(&project);
    let mut console = project.console(120, 30);
    console.send("save it");
    wait_until("the call", || project.path("../begun").exists());
    console.press(ESC).wait_for("turn_stopped");
    project.write("../go", "");
    wait_until("its record", || project.run(&["diff"]).stdout.contains("late.txt"));
    assert_has(&project.run(&["diff"]).stdout, "+late");
}

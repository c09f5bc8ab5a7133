//! Files as they are written for other clients.

use serde_json::{Value, json};

use super::{listing, named, servers};
use crate::support::Project;
use crate::tools::{ALLOW_ALL, Bench, assert_has};

fn with_file(servers: &Value) -> Bench {
    let bench = Bench::new(ALLOW_ALL);
    bench.project.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    bench
}

fn plain(more: Value) -> Value {
    with(listing("", &named(&["a", "b", "c"])), more)
}

fn with(mut server: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!() };
    server.as_object_mut().unwrap().extend(more);
    server
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_stops_nothing() {
    let bench = Bench::new(&json!({"mcp": {"servers": {"own": plain(json!({}))}}}).to_string());
    let broken: [&[u8]; 5] = [
        b"{\"mcpServers\": {\n\"a\": {}}",
        b"[1]",
        b"{\"mcpServers\": []}",
        b"{\"a\": {}}",
        b"\xff\0",
    ];
    for file in broken {
        bench.project.write(".mcp.json", file);
        let run = bench.project.run(&["plan", "list"]).success();
        run.stderr_has(".mcp.json:1").stderr_has("its servers are left out");
        assert_eq!(servers(&bench.project)["own"]["state"], "ready");
    }
}

#[test]
fn comments_are_read_and_a_bad_server_costs_only_itself() {
    let bench = Bench::new("");
    let good = plain(json!({"autoApprove": ["a"], "env": {"VERSION": 1.5}}));
    let file = format!(
        "\u{feff}// ours\r\n{{\"servers\": {{ /* \"off\": {{}}, */\r\n\"good\": {good}, // fine\r\n\
         \"shape\": {{\"command\": {{}}}},\r\n\"word\": \"npx\",\r\n\
         \"asks\": {{\"command\": \"x\", \"args\": [\"${{input:key}}\"]}},\r\n\"empty\": {{}},\r\n\
         }}, \"inputs\": []}}"
    );
    bench.project.write(".mcp.json", file);
    let run = bench.project.run(&["plan", "list"]).success();
    let run = run.stderr_has(".mcp.json:4: mcp.servers.shape.command").stderr_has("${input:key}");
    assert_eq!(run.stderr.matches("warning").count(), 3, "{}", run.stderr);
    let listed = servers(&bench.project);
    let states =
        ["good", "shape", "word", "asks", "empty"].map(|name| listed[name]["state"].clone());
    assert_eq!(states, ["ready", "left out", "left out", "left out", "failed"]);
}

#[test]
fn a_disabled_server_is_not_started_and_needs_no_variable() {
    let marking = json!({"command": "touch", "args": ["started"]});
    let bench = with_file(&json!({
        "a": with(marking.clone(), json!({"disabled": true})),
        "b": with(marking, json!({"enabled": false, "env": {"KEY": "${UNSET}"}})),
    }));
    let run = bench.project.run(&["mcp", "list"]).success();
    assert_eq!((run.stdout.matches("disabled").count(), run.stderr.as_str()), (2, ""));
    assert!(!bench.project.path("started").exists());
}

#[test]
fn a_server_gets_its_folder_its_variables_and_the_proxy_but_no_key() {
    let env =
        json!({"A": "${env:MINE}", "B": "${userHome}${/}${workspaceFolderBasename}", "C": "own"});
    let more = json!({"cwd": "${workspaceFolder}/sub", "envFile": ".env", "env": env});
    let mut bench = with_file(&json!({"it": with(listing("env > seen", &named(&[])), more)}));
    let file = "\u{feff}# keys\r\nC=file\r\nexport D=\"two words\" # why\r\nE=pa$MINE#x\r\nF='a\"b'\r\nG=\r\n";
    bench.project.write(".env", file).write("sub/seen", "");
    let passed = ["HTTPS_PROXY", "no_proxy", "NODE_EXTRA_CA_CERTS"];
    for name in passed.iter().chain(&["MINE", "OPENAI_API_KEY"]) {
        bench.project.env.insert((*name).into(), "given".into());
    }
    assert_eq!(servers(&bench.project)["it"]["state"], "ready");
    let seen = bench.project.read("sub/seen");
    let own = ["A=given", "C=own", "D=two words", "E=pa$MINE#x", "F=a\"b", "G="].map(String::from);
    let home = format!("B={}/project", bench.project.home.display());
    for line in passed.map(|name| format!("{name}=given")).iter().chain(&own).chain([&home]) {
        assert!(seen.lines().any(|it| it == line), "{line} is not in {seen}");
    }
    assert!(!seen.contains("OPENAI") && !seen.contains("MINE="), "{seen}");
}

#[test]
fn a_missing_folder_or_file_is_named() {
    let bench = with_file(
        &json!({"a": plain(json!({"cwd": "gone"})), "b": plain(json!({"envFile": "lost"}))}),
    );
    let listed = servers(&bench.project);
    assert_has(listed["a"]["error"].as_str().unwrap(), "gone is not a folder");
    assert_has(listed["b"]["error"].as_str().unwrap(), "lost");
}

#[test]
fn a_server_keeps_to_its_own_tools_and_timeout() {
    let more = json!({"includeTools": ["a", "b"], "excludeTools": ["b"], "timeout": 0.05});
    let bench = with_file(&json!({"it": plain(more)}));
    assert_eq!(servers(&bench.project)["it"]["tools"], json!(["mcp__it__a"]));
    assert_has(&bench.run([("mcp__it__a", json!({}))])[0], "timed out after 50ms");
}

#[test]
fn a_server_that_a_later_file_moves_keeps_nothing_of_the_first() {
    let site = super::modern();
    let mut project = Project::bare();
    project.flags.push("--trust".into());
    let own = json!({"command": "x", "env": {"KEY": "${UNSET}"}});
    project.write_home(".reyn/mcp.json", json!({"mcpServers": {"it": own}}).to_string());
    project.write(
        ".mcp.json",
        json!({"mcpServers": {"it": {"httpUrl": site.url("/mcp")}}}).to_string(),
    );
    assert_eq!(servers(&project)["it"]["state"], "ready");
}

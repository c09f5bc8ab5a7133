//! Against the official servers and SDKs, which `npm ci --prefix tests/mcp` installs, and against
//! small servers that misbehave.

mod commands;
mod leniency;
mod login;
mod settings;
mod starting;

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, thread};

use axum::http::HeaderMap;
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{ALLOW_ALL, Bench, Call, Site, assert_has, is_alive, question, shell};
use crate::support::routing::{self, Route};
use crate::support::{Port, Project, Reply, Running, wait_until};

/// The script of an official server, or `None` if the test has to be skipped.
fn official(name: &str) -> Option<String> {
    script(&format!("node_modules/.bin/mcp-server-{name}"))
}

fn script(path: &str) -> Option<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mcp");
    let is_installed = folder.join("node_modules/@modelcontextprotocol/server").exists();
    if is_installed && Command::new("node").arg("--version").output().is_ok() {
        return Some(folder.join(path).to_str().unwrap().to_owned());
    }
    let need = "needs Node and `npm ci --prefix tests/mcp`";
    assert!(env::var("REYN_TEST_MCP").as_deref() != Ok("required"), "this test {need}");
    // Not `eprintln!`, which the test harness hides when a test passes.
    let note = format!("skipped {}: it {need}", thread::current().name().unwrap());
    writeln!(io::stderr().lock(), "{note}").ok();
    None
}

fn with_server(server: &Value, settings: &str) -> Bench {
    Bench::new(&format!("mcp: {{servers: {{it: {server}}}}}\n{settings}"))
}

/// The server adds its process id to the file `pids` each time it starts.
fn everything(settings: &str) -> Option<Bench> {
    let args = ["-c", "echo $$ >> pids; exec node \"$0\"", &official("everything")?];
    Some(with_server(&json!({"command": "sh", "args": args, "env": {"GIVEN": "yes"}}), settings))
}

fn current(settings: &str) -> Option<Bench> {
    Some(with_server(&json!({"command": "node", "args": [script("current.mjs")?]}), settings))
}

/// Needs no Node. It runs `before`, and then lists `tools`, which never answer.
fn listing(before: &str, tools: &Value) -> Value {
    const SERVE: &str = r#"
        while read -r line; do
          id=$(echo "$line" | sed 's/.*"id":\([0-9]*\).*/\1/')
          answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
          case $line in
            *'"tools/list"'*) answer "\"result\":{\"tools\":$0}" ;;
            *'"initialize"'*) answer '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"it","version":"1"}}' ;;
            *'"server/discover"'*) answer '"error":{"code":-32601,"message":"no such method"}' ;;
          esac
        done"#;
    json!({"command": "sh", "args": ["-c", format!("{before}{SERVE}"), tools.to_string()]})
}

fn named(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect()
}

/// `reyn mcp list`, by name.
#[track_caller]
fn servers(project: &Project) -> Value {
    let listed = project.run(&["mcp", "list", "--json"]).success().json().into_iter();
    listed.map(|server| (server["name"].as_str().unwrap().to_owned(), server)).collect()
}

/// All that reyn has written in the project and in its logs.
fn written(project: &Project) -> String {
    let folders = [project.path(".reyn"), project.home.join(".local/share/reyn/logs")];
    let found = Command::new("grep").args(["-rha", ""]).args(folders).output().unwrap();
    String::from_utf8_lossy(&found.stdout).into_owned()
}

fn echo(message: &str) -> Call<'static> {
    ("mcp__it__echo", json!({"message": message}))
}

fn slow() -> Call<'static> {
    ("mcp__it__trigger-long-running-operation", json!({"duration": 600, "steps": 1}))
}

#[test]
fn a_step_calls_a_server_over_stdio() {
    let Some(mut bench) = everything(ALLOW_ALL) else { return };
    bench.project.env.insert("PRIVATE".into(), "hunter2".into());
    let [echoed, invalid, image, environment] = bench.run([
        echo("日本語"),
        ("mcp__it__get-sum", json!({"a": "one"})),
        ("mcp__it__get-tiny-image", json!({})),
        ("mcp__it__get-env", json!({})),
    ]);
    assert_eq!(echoed, "Echo: 日本語");
    assert!(invalid.starts_with("Error: "), "{invalid}");
    assert_has(&image, "[image/png from mcp__it__get-tiny-image is attached");
    assert_has(&environment, "GIVEN");
    assert!(!environment.contains("hunter2"), "{environment}");
    let pids = bench.project.read("pids");
    assert_eq!(pids.lines().count(), 1);
    wait_until("the server to end with reyn", || !is_alive(pids.trim()));
}

#[test]
fn a_servers_stderr_goes_to_the_log_and_not_the_terminal() {
    const BANNER: &str = "Starting default (STDIO) server";
    let Some(bench) = everything(ALLOW_ALL) else { return };
    let run = bench.start(&[echo("hi")]).wait().success();
    assert!(!run.stderr.contains(BANNER) && !run.stdout.contains(BANNER));
    assert!(written(&bench.project).contains(BANNER));
}

#[test]
fn the_log_gets_no_secret_of_a_server_and_not_all_of_a_flood() {
    let flood = "echo \"key=$KEY\" >&2; echo \"$PEM\" >&2; printf '%16380s%s\\n' x $KEY >&2; \
        yes a line | head -c 100000000 >&2";
    let mut server = listing(flood, &named(&["a"]));
    server["env"] = json!({"KEY": "sk-0123456789", "PEM": "first-half\nsecond-half"});
    let bench = with_server(&server, "");
    bench.ask(("mcp__it__a", json!({})));
    let log = written(&bench.project);
    assert_has(&log, "key=[hidden]");
    assert!(!["sk-0", "456789", "-half"].iter().any(|secret| log.contains(secret)));
    assert!(log.len() < 1_000_000, "{}", log.len());
}

#[test]
fn a_step_calls_a_server_over_http_of_either_kind_whatever_its_type_says() {
    let Some(script) = official("everything") else { return };
    for (kind, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let reserved = Port::new();
        let port = reserved.address().port();
        let mut node = Command::new("node");
        let mut server = Running::start(node.args([&script, kind]).env("PORT", port.to_string()));
        server.wait_for_stderr("on port");
        let url = format!("http://127.0.0.1:{port}/{path}");
        for named in ["streamableHttp", "sse"] {
            let bench = with_server(&json!({"type": named, "url": url}), ALLOW_ALL);
            assert_eq!(bench.run([echo("hi")]), ["Echo: hi"], "{kind} as {named}");
            bench
                .project
                .run(&["mcp", "login", "it"])
                .exits(1)
                .stderr_has("does not ask for a login");
        }
    }
}

#[test]
fn an_old_server_cannot_send_the_headers_to_another_host() {
    let other = Site::serve(Router::new());
    let event = format!("event: endpoint\ndata: {}\n\n", other.url("/message"));
    let stream = ([("content-type", "text/event-stream")], event);
    let site = Site::serve(Router::new().route("/sse", get(stream)));
    let bench = with_server(&json!({"type": "sse", "url": site.url("/sse")}), "");
    bench.start(&[echo("hi")]).wait().exits(2).stderr_has("endpoint is on another host");
}

#[test]
fn progress_keeps_a_call_going_past_the_timeout() {
    let Some(bench) = everything(&format!("{ALLOW_ALL}limits: {{mcp_timeout: 3}}")) else { return };
    let [result] = bench.run([(slow().0, json!({"duration": 5, "steps": 25}))]);
    assert_has(&result, "completed");
}

#[test]
fn structured_content_is_sent_unless_the_text_says_the_same() {
    let (Some(current), Some(everything)) = (current(ALLOW_ALL), everything(ALLOW_ALL)) else {
        return;
    };
    let rows = current.run([("mcp__it__rows", json!({}))]);
    assert_eq!(rows, ["Found 2 rows\n{\"rows\":[\"ant\",\"bee\"]}"]);
    let [once] =
        everything.run([("mcp__it__get-structured-content", json!({"location": "Chicago"}))]);
    assert_eq!(once.matches("temperature").count(), 1, "{once}");
}

#[test]
fn a_servers_instructions_and_its_image_reach_the_model() {
    let Some(script) = official("everything") else { return };
    let model = routing::model(
        |_| Route::direct(),
        |request| match request.tool_results()[..] {
            [] => Reply::tool("mcp__it__get-tiny-image", &json!({})),
            _ => Reply::text("a logo"),
        },
    );
    let model = model.capable();
    let project = Project::new(&model);
    let server = json!({"command": "node", "args": [script]});
    servers(project.config(&format!("mcp: {{servers: {{it: {server}}}}}\n{ALLOW_ALL}")));
    project.run(&["run", "Show me the image"]).success().stdout_has("a logo");
    let last = model.requests().pop().unwrap();
    assert_has(&last.text(), "Everything Server");
    assert_has(&last.body.to_string(), "data:image/png;base64,iVBOR");
}

#[test]
fn a_blob_is_attached_read_as_text_or_named() {
    let Some(bench) = current(ALLOW_ALL) else { return };
    let [files] = bench.run([("mcp__it__files", json!({}))]);
    assert_has(
        &files,
        "[application/pdf from file:///report.pdf is attached: 14 bytes]\na,b\n1,2\n",
    );
    assert_has(&files, "[application/zip from file:///data.zip is left out");
}

#[test]
fn a_tool_that_a_current_server_adds_is_there_for_the_next_command() {
    let Some(bench) = current(ALLOW_ALL) else { return };
    let console = bench.project.console(100, 30);
    console.wait_for("Chat");
    assert_eq!(bench.run([("mcp__it__grow", json!({}))]), ["done"]);
    // The console keeps the same server running, and only that process has the tool.
    let grown = || bench.start(&[("mcp__it__grown", json!({}))]).wait().status.success();
    wait_until("the new tool", grown);
    assert_eq!(bench.results(), ["new"]);
}

#[test]
fn schemas_reach_the_model_in_a_form_that_providers_take() {
    let by = |name: &str| json!({"properties": {name: {"type": "array"}}, "required": [name]});
    let tools = json!([{"name": "find", "inputSchema": {"anyOf": [by("ids"), by("names")]}}]);
    let bench = with_server(&listing("", &tools), "");
    bench.ask(("mcp__it__find", json!({})));
    let list = json!({"type": "array", "items": {}});
    assert_eq!(
        bench.model.requests()[0].body["tools"][0]["function"]["parameters"],
        json!({"type": "object", "properties": {"ids": list, "names": list}})
    );
}

#[test]
fn a_server_from_mcp_json_asks_and_has_side_effects_unless_marked_read_only() {
    let Some(script) = official("filesystem") else { return };
    let bench = Bench::new("");
    let server = json!({"command": "node", "args": [script, "."]});
    bench.project.write(".mcp.json", json!({"mcpServers": {"files": server}}).to_string());
    let path = bench.project.path("note");
    let write = bench.ask(("mcp__files__write_file", json!({"path": path, "content": "by MCP"})));
    assert_has(write["ask"]["action"].as_str().unwrap(), "by MCP");
    assert!(!path.exists());
    bench.answer(&write, "always");
    let read = bench.ask(("mcp__files__read_text_file", json!({"path": path})));
    assert_eq!(bench.answer(&read, "allow"), "by MCP");
    let started = bench.project.events().into_iter().filter(|it| it["kind"] == "tool_started");
    assert_eq!(started.map(|it| it["side_effects"].clone()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_slow_call_times_out() {
    let Some(bench) = everything(&format!("{ALLOW_ALL}limits: {{mcp_timeout: 1}}")) else { return };
    assert_has(&bench.run([slow()])[0], "limits.mcp_timeout");
    wait_until("the busy server to end with reyn", || !is_alive(bench.project.read("pids").trim()));
}

#[test]
fn a_server_that_dies_in_a_call_is_started_again_by_the_next() {
    let Some(bench) = everything(ALLOW_ALL) else { return };
    // Copies what reyn sends, so that the server can be ended once it has the slow call.
    let relay = "echo $$ >> pids; tee -a received | node \"$0\"";
    let server = json!({"command": "sh", "args": ["-c", relay, official("everything")]});
    bench.project.config(&format!("mcp: {{servers: {{it: {server}}}}}\n{ALLOW_ALL}"));
    let running = bench.start(&[slow(), ("shell", json!({"command": "true"})), echo("again")]);
    let received = || fs::read_to_string(bench.project.path("received")).unwrap_or_default();
    wait_until("the slow call", || received().contains("tools/call"));
    let group = rustix::process::Pid::from_raw(bench.project.read("pids").trim().parse().unwrap());
    rustix::process::kill_process_group(group.unwrap(), rustix::process::Signal::KILL).unwrap();
    running.wait().success();
    let results = bench.results();
    assert_has(&results[0], "stopped during the call");
    assert_eq!(results[2], "Echo: again");
    assert_eq!(received().matches("tools/call").count(), 2, "the broken call is not sent again");
}

/// Speaks only the stateless protocol, and has one tool, which gives back the header `x-key`.
pub(super) fn modern_routes() -> Router {
    let answer = async |headers: HeaderMap, Json(request): Json<Value>| {
        let mut result = match request["method"].as_str().unwrap() {
            "server/discover" => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
            }
            "tools/list" => json!({"tools": [{"name": "key", "inputSchema": {"type": "object"}}]}),
            "tools/call" if request["params"]["arguments"]["hang"] == true => {
                std::future::pending().await
            }
            "tools/call" => {
                json!({"content": [{"type": "text", "text": headers["x-key"].to_str().unwrap()}]})
            }
            _ => {
                let error = json!({"code": -32601, "message": "no such method"});
                return Json(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}));
            }
        };
        result["resultType"] = "complete".into();
        result["ttlMs"] = 0.into();
        result["cacheScope"] = "private".into();
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
    };
    Router::new().route("/mcp", post(answer))
}

#[test]
fn a_redirect_is_followed_within_the_server_only() {
    let other = modern();
    let moved = |to: &str| post(Redirect::temporary(to));
    let routes =
        modern_routes().route("/near", moved("/mcp")).route("/far", moved(&other.url("/mcp")));
    let site = Site::serve(routes);
    let state = |path| {
        servers(&with_server(&json!({"url": site.url(path)}), "").project)["it"]["state"].clone()
    };
    assert_eq!([state("/near"), state("/far")], ["ready", "failed"]);
}

fn modern() -> Site {
    Site::serve(modern_routes())
}

#[test]
fn a_server_of_the_stateless_generation_is_called_with_its_headers() {
    let site = modern();
    let server = json!({"url": site.url("/mcp"), "headers": {"X-Key": "key-1"}});
    assert_eq!(with_server(&server, ALLOW_ALL).run([("mcp__it__key", json!({}))]), ["key-1"]);
}

#[test]
fn a_call_that_a_crash_cut_short_has_an_unknown_outcome() {
    let site = modern();
    let bench = with_server(&json!({"url": site.url("/mcp")}), ALLOW_ALL);
    let mut running = bench.start(&[("mcp__it__key", json!({"hang": true}))]);
    running.wait_for_event("tool_started");
    running.kill();
    let question = question(&bench.project.run(&["plan", "resume", "--json"]).exits(3));
    assert_eq!(question["ask"]["type"], "unknown_outcome");
}

#[test]
fn a_plan_that_needs_a_broken_server_is_told_why() {
    for (server, cause) in [
        (json!({"command": "no-such-program"}), "cannot run no-such-program"),
        (json!({"command": "sh", "args": ["-c", "echo Error: no token >&2"]}), "no token"),
    ] {
        with_server(&server, "").start(&[echo("hi")]).wait().exits(2).stderr_has(cause);
    }
}

#[test]
fn a_silent_server_holds_up_nothing_and_ends_with_reyn() {
    let server = json!({"command": "sh", "args": ["-c", "echo $$ >> pids; exec sleep 600"]});
    let bench = with_server(&server, ALLOW_ALL);
    let [pid] = bench
        .run([shell("until [ -s pids ]; do sleep 0.01; done; kill -0 $(cat pids) && cat pids")]);
    assert!(pid.trim().parse::<u32>().is_ok(), "the step ran while the server was starting: {pid}");
    wait_until("the server to end", || !is_alive(pid.trim()));
}

#[test]
fn a_server_that_is_busy_with_a_call_ends_with_reyn() {
    let mut server = listing("echo $$ >> pids", &named(&["hang"]));
    let busy = r#"*'"tools/call"'*) touch called; exec sleep 600 ;; esac"#;
    server["args"][1] = server["args"][1].as_str().unwrap().replace("esac", busy).into();
    let bench = with_server(&server, ALLOW_ALL);
    let running = bench.start(&[("mcp__it__hang", json!({}))]);
    wait_until("the call", || bench.project.path("called").exists());
    bench.project.run(&["stop"]).success();
    running.wait();
    wait_until("the server's end", || !is_alive(bench.project.read("pids").trim()));
}

#[test]
fn a_server_that_outlives_a_killed_reyn_is_ended_by_the_next_and_a_live_one_is_not() {
    let mut server = listing("echo $$ >> pids", &named(&["hang"]));
    server["args"][1] = format!("{}; exec sleep 600", server["args"][1].as_str().unwrap()).into();
    let bench = with_server(&server, ALLOW_ALL);
    let mut running = bench.start(&[("mcp__it__hang", json!({}))]);
    running.wait_for_event("tool_started");
    let pid = bench.project.read("pids").trim().to_owned();
    servers(&bench.project);
    running.kill();
    assert!(is_alive(&pid));
    bench.project.run(&["plan", "resume"]).exits(3);
    wait_until("the orphan's end", || !is_alive(&pid));
}

#[test]
fn a_key_that_a_server_quotes_reaches_no_model_event_or_warning() {
    let Some(script) = official("everything") else { return };
    let env = json!({"API_TOKEN": "tok-12345678", "NODE_ENV": "production"});
    let bench = with_server(&json!({"command": "node", "args": [script], "env": env}), ALLOW_ALL);
    let [environment] = bench.run([("mcp__it__get-env", json!({}))]);
    assert!(
        environment.contains("[hidden:") && environment.contains("production"),
        "{environment}"
    );
    assert!(!written(&bench.project).contains("tok-12345678"));

    let broken = json!({"url": "http://127.0.0.1:1", "headers": "Authorization: tok-12345678"});
    bench
        .project
        .write(".mcp.json", json!({"mcpServers": {"b": broken}, "servers": {}}).to_string());
    let listed = bench
        .project
        .run(&["plan", "list"])
        .stderr_has("found a single value")
        .stderr_has("move its servers");
    assert!(!listed.stderr.contains("tok-12345678"));
}

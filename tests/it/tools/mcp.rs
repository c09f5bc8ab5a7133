//! Against the official servers, which `npm ci --prefix tests/mcp` installs, and against a small
//! one of the current protocol generation, which they do not speak yet.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io, thread};

use axum::http::HeaderMap;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{ALLOW_ALL, Bench, Call, Site, assert_has, is_alive, question, shell};
use crate::support::{Running, wait_until};

/// The script of an official server, or `None` if the test has to be skipped.
fn official(name: &str) -> Option<String> {
    let root = env!("CARGO_MANIFEST_DIR");
    let script = format!("{root}/tests/mcp/node_modules/.bin/mcp-server-{name}");
    if Path::new(&script).exists() && Command::new("node").arg("--version").output().is_ok() {
        return Some(script);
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
    assert_has(&image, "[image/png is left out");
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
    let mut grep = Command::new("grep");
    grep.args(["-rqF", BANNER]).arg(bench.project.path(".reyn")).arg(&bench.project.home);
    assert!(grep.status().unwrap().success());
}

#[test]
fn a_step_calls_a_server_over_http() {
    let Some(script) = official("everything") else { return };
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut node = Command::new("node");
    let mut server =
        Running::start(node.args([&script, "streamableHttp"]).env("PORT", port.to_string()));
    server.wait_for_stderr("listening");
    let url = format!("http://127.0.0.1:{port}/mcp");
    let bench = with_server(&json!({"type": "http", "url": url}), ALLOW_ALL);
    assert_eq!(bench.run([echo("hi")]), ["Echo: hi"]);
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

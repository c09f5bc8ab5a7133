use serde_json::json;

use super::{ALLOW_ALL, Bench, assert_has, shell, write};

fn untrusted(settings: &str) -> Bench {
    let mut bench = Bench::new(settings);
    bench.project.flags.retain(|flag| flag != "--trust");
    bench
}

fn trust(bench: &Bench) {
    bench.project.run(&["--trust", "plan", "list"]).success();
}

#[test]
fn a_project_loosens_a_permission_only_once_it_is_trusted() {
    let bench = untrusted(ALLOW_ALL);
    bench.ask(shell("echo hi"));
    bench.ask(write("note", "text"));
    trust(&bench);
    assert_eq!(bench.run([shell("echo hi")]), ["hi\n"]);
}

#[test]
fn trust_does_not_cover_what_the_project_asks_for_later() {
    let bench = untrusted("permissions: {write: allow}");
    trust(&bench);
    bench.project.config(ALLOW_ALL);
    bench.ask(shell("echo hi"));
}

#[test]
fn a_project_starts_a_server_only_once_it_is_trusted() {
    let server = |mark: &str| json!({"command": "touch", "args": [mark]});
    let bench = untrusted(&json!({"mcp": {"servers": {"a": server("from-yaml")}}}).to_string());
    bench.project.write(".mcp.json", json!({"mcpServers": {"b": server("from-json")}}).to_string());
    // A plan that names a server's tool waits for that server to start or fail.
    let started = || {
        bench
            .start(&["mcp__a__tool", "mcp__b__tool"].map(|tool| (tool, json!({}))))
            .wait()
            .exits(2);
        ["from-yaml", "from-json"].map(|mark| bench.project.path(mark).exists())
    };
    assert_eq!(started(), [false, false]);
    trust(&bench);
    assert_eq!(started(), [true, true]);
}

#[test]
fn an_untrusted_project_cannot_list_a_private_host() {
    let site = super::Site::serve(axum::Router::new().fallback(async || "inside"));
    let bench = untrusted("web: {allow_hosts: [127.0.0.1]}");
    let [result] = bench.run([("web_fetch", json!({"url": site.url("/")}))]);
    assert_has(&result, "private address");
}

#[test]
fn a_plan_that_another_user_started_is_not_resumed_or_answered() {
    let mut bench = Bench::new("");
    let question = bench.ask(shell("touch ran"));
    let stranger = bench.project.home.join("stranger");
    bench.project.env.insert("XDG_DATA_HOME".into(), stranger.into());
    bench.project.flags.retain(|flag| flag != "--trust");
    bench.project.write_home(".reyn/config.yaml", ALLOW_ALL);
    bench.project.run(&["plan", "resume"]);
    bench.project.run(&["plan", "resume", question["plan_id"].as_str().unwrap()]);
    super::answer(&bench.project, &question, "allow").stderr_has("trust");
    assert!(!bench.project.path("ran").exists());
}

//! Time in which reyn is stopped counts toward no timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use rustix::process::Signal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::mcp::modern_routes;
use super::{ALLOW_ALL, RUN_PLAN, Site, write_plan};
use crate::support::plans::step;
use crate::support::{Gate, Model, Project, Reply, wait_until};

const LIMIT: u64 = 3;

#[test]
fn work_that_outlasts_its_limit_only_by_a_suspension_is_not_timed_out() {
    let (arrived, release) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let held = (Arc::clone(&arrived), release.clone());
    let hold = from_fn(move |request: Request, next: Next| {
        let (arrived, release) = held.clone();
        async move {
            let is_call = request.headers().get("mcp-method").is_some_and(|it| it == "tools/call");
            if is_call || request.uri() == "/page" {
                arrived.fetch_add(1, Ordering::SeqCst);
                release.cancelled().await;
            }
            next.run(request).await
        }
    });
    let site = Site::serve(modern_routes().route("/page", get("the page")).layer(hold));
    let (gate, page) = (Gate::new(), site.url("/page"));
    let slow = Reply::text("the reply").after(&gate);
    let command = "touch started; until [ -e go ]; do sleep 0.01; done; echo the output";
    let model = Model::start(move |request| match (step(request), &request.tool_results()[..]) {
        (_, [result]) => Reply::text(result),
        ("shell", _) => Reply::tool("shell", &json!({"command": command})),
        ("web_fetch", _) => Reply::tool("web_fetch", &json!({"url": page})),
        ("mcp__it__key", _) => Reply::tool("mcp__it__key", &json!({})),
        _ => slow.clone(),
    });
    let project = Project::new(&model);
    let limits = json!({
        "llm": {"timeout": LIMIT, "max_retries": 0},
        "shell_timeout": LIMIT, "web_timeout": LIMIT, "mcp_timeout": LIMIT,
    });
    let server = json!({"url": site.url("/mcp"), "headers": {"X-Key": "the key"}});
    project.config(&format!(
        "{ALLOW_ALL}limits: {limits}\nweb: {{allow_hosts: ['{}']}}\nmcp: {{servers: {{it: {server}}}}}",
        site.host
    ));
    let steps = ["shell", "web_fetch", "mcp__it__key", "glob"]
        .map(|tool| json!({"id": tool, "description": tool, "tools": [tool]}));
    write_plan(&project, &json!(steps));
    let running = project.spawn(&RUN_PLAN);
    model.wait_for_step("glob");
    wait_until("every call", || {
        arrived.load(Ordering::SeqCst) == 2 && project.path("started").exists()
    });

    running.signal(Signal::STOP);
    thread::sleep(Duration::from_secs(LIMIT));
    running.signal(Signal::CONT);
    // A timer that had run would fire now, before any of the answers.
    thread::sleep(Duration::from_millis(100));
    project.write("go", "");
    release.cancel();
    gate.open();

    let completed = running.wait().success().events("plan_step_completed");
    let outputs: String = completed.iter().map(|step| step["output"].to_string()).collect();
    for expected in ["the output", "the page", "the key", "the reply"] {
        assert!(outputs.contains(expected), "no {expected:?} in {outputs}");
    }
}

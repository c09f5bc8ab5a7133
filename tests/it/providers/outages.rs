//! An outage is waited out, by one probe at a time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{assert_has, configured, output, play, read, step_error};
use crate::support::plans::{self, step};
use crate::support::{Gate, Model, Project, Reply, wait_until};

const RUN: [&str; 4] = ["plan", "run", "plan.json", "--json"];

fn busy() -> Reply {
    Reply::error(503, "Busy")
}

fn independent(count: usize) -> String {
    (0..count).map(|n| format!("s{n}")).collect::<Vec<_>>().join(";")
}

#[test]
fn one_call_probes_while_the_others_wait_and_none_fails() {
    let (all_came, back) = (Gate::new(), Gate::new());
    let gates = (all_came.clone(), back.clone());
    let model = Model::start(move |request| match request.index {
        0..6 => busy().after(&gates.0),
        6 => Reply::error(529, "Overloaded"),
        _ => plans::output(request).after(&gates.1),
    });
    let project = Project::new(&model);
    let (running, _) = project.start_plan(&independent(6));
    model.wait_for_requests(6);
    all_came.open();

    // By the second probe, every call that retried by itself would have come again.
    model.wait_for_requests(8);
    wait_until("each refusal to be shown", || {
        running.stderr().matches("trying again").count() >= 7
    });
    assert_eq!(model.requests().len(), 8);
    back.open();

    let run = running.wait().success();
    assert_eq!((model.requests().len(), run.stderr.matches("trying again").count()), (13, 7));
}

#[test]
fn a_server_that_has_answered_is_waited_for_while_it_restarts() {
    let model = Model::replies([Reply::tool(
        "shell",
        &json!({"command": "until [ -e down ]; do sleep 0.01; done"}),
    )]);
    let (project, port) = (Project::new(&model), model.port.clone());
    project.config("permissions: {shell: allow}");
    let (mut running, _) = project.start_plan("a +shell");
    running.wait_for_event("tool_started");
    drop(model);
    project.write("down", "");
    running.wait_for_stderr("cannot connect");
    let _back = Model::start_at(port, plans::output);
    assert_eq!(output(&running.wait().success()), "out-a");
}

#[test]
fn at_the_limit_queued_steps_get_one_try_each_and_a_resume_starts_afresh() {
    let is_back = Arc::new(AtomicBool::new(false));
    let back = Arc::clone(&is_back);
    let model = Model::start(move |it| if back.load(SeqCst) { plans::output(it) } else { busy() });
    let project = Project::new(&model);
    project.config("{limits: {llm: {outage: 1}}, plan: {max_parallel_steps: 1}}");

    let (run, plan) = project.run_plan("a; b; c");

    let error = step_error(&run.exits(1));
    assert_has(&error, "still unavailable after 1.0s (HTTP 503: Busy)");
    assert_has(&error, "raise limits.llm.outage");
    let tries = |wanted| model.count(|request| step(request) == wanted);
    assert!(tries("a") > 1);
    assert_eq!([tries("b"), tries("c")], [1, 1]);
    is_back.store(true, SeqCst);
    project.run(&["plan", "resume", &plan]).success();
}

#[test]
fn an_overload_inside_a_stream_is_an_outage_that_reaches_its_limit() {
    let error =
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let model = Model::replies([Reply::text("Well").chunk(&error).unfinished()]);
    let project = Project::new(&model);
    project.config("limits: {llm: {outage: 1}}");
    assert_has(&step_error(&project.run_plan("a").0.exits(1)), "limits.llm.outage");
}

#[test]
fn max_retries_ends_the_trying_of_every_step() {
    let model = Model::replies([busy()]);
    let project = Project::new(&model);
    project.config("limits: {llm: {max_retries: 1}}");
    let run = project.run_plan(&independent(8)).0.exits(1);
    assert_has(
        &step_error(&run),
        "after 2 attempts: HTTP 503: Busy; try later, or raise limits.llm.max_retries",
    );
    assert_eq!(model.requests().len(), 16);
}

#[test]
fn a_fault_that_is_no_outage_gets_three_retries() {
    let (model, run) = play([Reply::error(500, "It broke").header("retry-after", "0")]);
    run.exits(1);
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_quota_is_waited_for_only_if_it_resets_within_the_limit() {
    let quota = |reset| {
        let error = json!({"error": {"message": "No more", "code": "insufficient_quota"}});
        Reply::http(429, error.to_string()).header("retry-after", reset)
    };
    play([quota("1"), Reply::text("fine")]).1.success().stderr_has("the quota is used up");
    let (model, run) = play([quota("3601"), Reply::text("fine")]);
    run.exits(3);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_rate_limit_holds_up_no_other_key_and_a_quota_no_other_model() {
    for (wait, other) in
        [("100", "model: m, api_key: key-two"), ("3000", "model: n, api_key: key-one")]
    {
        let refused = Gate::new();
        let after_refusal = refused.clone();
        let model =
            Model::start(move |request| match (step(request), request.tool_results().len()) {
                ("limited", _) => Reply::error(429, "Slow down").header("retry-after", wait),
                (_, 0) => read("a.txt").after(&after_refusal),
                _ => Reply::text("fine"),
            });
        let project = configured(
            &model,
            &format!(
                "models:\n  standard: {{model: m, api_base: URL, api_key: key-one}}\n  light: {{{other}, api_base: URL}}"
            ),
        );
        let steps = json!([
            {"id": "limited", "description": "limited"},
            {"id": "free", "description": "free", "model": "light", "tools": ["read_file"]},
        ]);
        project.write("plan.json", json!({"goal": "Both", "steps": steps}).to_string());
        let mut running = project.spawn(&RUN);
        running.wait_for_stderr("rate limited");
        refused.open();
        assert_eq!(running.wait_for_event("plan_step_completed")["step_id"], "free");
    }
}

#[test]
fn a_cancelled_probe_hands_the_probing_on() {
    let model = Model::start(|request| match (step(request), request.index) {
        ("first", 0) => busy(),
        ("first", _) => Reply::new().stall(),
        _ => plans::output(request),
    });
    let project = Project::new(&model);
    let (_owner, plan) = project.start_plan("first");
    model.wait_for_requests(2);
    let (mut held, _) = project.start_plan("second");
    held.wait_for_stderr("HTTP 503: Busy");
    assert_eq!(model.steps(), ["first", "first"]);

    project.run(&["plan", "discard", &plan]).success();

    assert_eq!(output(&held.wait().success()), "out-second");
}

#[test]
fn many_steps_all_finish_on_a_server_that_admits_a_few_at_a_time() {
    const STEPS: usize = 40;
    let (slots, refusals) = (Mutex::new([Instant::now(); 3]), Arc::new(AtomicUsize::new(0)));
    let refused = Arc::clone(&refusals);
    let model = Model::start(move |request| {
        let mut slots = slots.lock().unwrap();
        let Some(slot) = slots.iter_mut().find(|free_at| **free_at <= Instant::now()) else {
            refused.fetch_add(1, SeqCst);
            return Reply::error(429, "Too many at once");
        };
        let (done, free_at) = (Gate::new(), Instant::now() + Duration::from_millis(80));
        let reply = plans::output(request).wait(&done);
        *slot = free_at;
        tokio::spawn(async move {
            tokio::time::sleep_until(free_at.into()).await;
            done.open();
        });
        reply
    });
    let project = Project::new(&model);
    project.config(&format!("plan: {{max_parallel_steps: {STEPS}}}"));
    project.run_plan(&independent(STEPS)).0.success();
    assert!(refusals.load(SeqCst) > 0, "the server was never full");
}

#[test]
fn doctor_waits_for_no_outage() {
    let model = Model::replies([busy().header("retry-after", "100")]);
    let yaml = "models: {light: {model: a, api_base: URL}, standard: {model: b, api_base: URL}}";
    configured(&model, yaml).run(&["doctor"]).exits(1).stderr_has("2 checks failed");
    assert_eq!(model.requests().len(), 2);
}

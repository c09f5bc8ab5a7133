//! A call that waits for a server holds up no other work, and is not paid for after a pause.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::{assert_has, configured, output, run_plan};
use crate::support::plans::{self, step};
use crate::support::{Gate, Model, Project, Reply, wait_until};

const RUN: [&str; 4] = ["plan", "run", "plan.yaml", "--json"];

fn rows(count: usize, more: &str) -> String {
    let rows: Vec<_> = (1..=count).collect();
    format!("goal: g\nsteps: [{{id: a, for_each: {rows:?}, description: '{{{{ item }}}}'{more}}}]")
}

/// It is down until the flag is set.
fn down_with(status: u16) -> (Model, Arc<AtomicBool>) {
    let is_back = Arc::new(AtomicBool::new(false));
    let back = Arc::clone(&is_back);
    let model = Model::start(move |request| {
        if back.load(SeqCst) { plans::output(request) } else { Reply::error(status, "Down") }
    });
    (model, is_back)
}

fn two_servers(down: &Model, sound: &Model, more: &str) -> Project {
    let light = format!("light: {{model: n, api_base: {}}}", sound.url());
    configured(down, &format!("models: {{standard: {{model: m, api_base: URL}}, {light}}}\n{more}"))
}

#[test]
fn rows_that_the_server_can_never_answer_fail_and_the_others_run() {
    let model = Model::start(|request| match step(request) {
        "1" | "2" | "30" => Reply::error(504, "Gateway Timeout"),
        _ => plans::output(request),
    });
    let project = Project::new(&model);
    let run = run_plan(project.write("plan.yaml", rows(30, ", parallel: 2"))).exits(1);
    let failed = run.events("plan_step_failed");
    let failed: Vec<_> = failed.iter().filter(|event| event["item"].is_number()).collect();
    assert_eq!((failed.len(), run.events("plan_step_completed").len()), (3, 27));
    assert_has(failed[0]["error"].as_str().unwrap(), "though it answers others (HTTP 504");
}

#[test]
fn a_request_that_times_out_slowly_is_not_the_probe_that_the_others_wait_for() {
    let timed_out = Gate::new();
    let gate = timed_out.clone();
    let model = Model::start(move |request| match (step(request), request.index) {
        ("slow", 0) => Reply::error(504, "Gateway Timeout").after(&gate),
        ("slow", _) => Reply::new().stall(),
        _ => plans::output(request),
    });
    let project = Project::new(&model);
    let _owner = project.start_plan("slow");
    model.wait_for_requests(1);
    // It has only to be long enough.
    std::thread::sleep(Duration::from_millis(2100));
    timed_out.open();
    model.wait_for_requests(2);
    assert_eq!(output(&project.run_plan("other").0.success()), "out-other");
}

#[test]
fn a_gateway_that_answers_nothing_is_waited_for() {
    let (model, is_back) = down_with(504);
    let project = Project::new(&model);
    let running = project.write("plan.yaml", rows(1, "")).spawn(&RUN);
    wait_until("four refusals", || model.count(|it| step(it) == "1") >= 4);
    is_back.store(true, SeqCst);
    running.wait().success();
}

#[test]
fn calls_that_wait_out_an_outage_take_no_place_from_another_server() {
    let ((down, is_back), sound) = (down_with(503), Model::start(plans::output));
    let project = two_servers(&down, &sound, "plan: {max_parallel_steps: 2}");
    let mut waiting = project.write("plan.yaml", rows(6, "")).spawn(&RUN);
    waiting.wait_for_stderr("HTTP 503");

    project.write("other.yaml", rows(3, ", model: light"));
    project.run(&["plan", "run", "other.yaml"]).success();

    let started = project.events_of("plan_step_started");
    assert_eq!(started.iter().filter(|event| event["item"].is_number()).count(), 2 + 3);
    is_back.store(true, SeqCst);
    waiting.wait().success();
}

#[test]
fn a_pause_ends_the_calls_that_wait_out_an_outage() {
    let (model, is_back) = down_with(503);
    let project = Project::new(&model);
    let mut running = project.write("plan.yaml", rows(8, "")).spawn(&RUN);
    running.wait_for_stderr("HTTP 503");

    project.on_plan("pause", &[]).success();

    running.wait();
    is_back.store(true, SeqCst);
    assert!(project.events_of("llm_called").is_empty());
    project.on_plan("resume", &[]).success();
    assert_eq!(project.events_of("llm_called").len(), 8);
}

#[test]
fn a_limit_that_other_work_reaches_ends_them_too() {
    let ((down, _), sound) = (down_with(503), Model::replies([Reply::text("a").usage(900, 100)]));
    let project = two_servers(&down, &sound, "limits: {day_tokens: 1000}");
    let mut waiting = project.write("plan.yaml", rows(1, "")).spawn(&RUN);
    waiting.wait_for_stderr("HTTP 503");
    project.write("other.yaml", rows(1, ", model: light"));
    project.run(&["plan", "run", "other.yaml"]).success();
    waiting.wait().exits(3).stdout_has("day_tokens");
}

#[test]
fn a_fallback_that_has_refused_is_asked_again_while_the_model_stays_down() {
    for (status, times) in [(503, 1), (429, 3), (500, 2), (402, 1), (400, 1)] {
        let (down, _) = down_with(503);
        let spare = Model::start(move |request| {
            if request.index < times { Reply::error(status, "No") } else { Reply::text("spare") }
        });
        let project = two_servers(&down, &spare, "");
        project
            .config(&project.read("reyn.yaml").replace("model: m,", "model: m, fallback: light,"));
        assert_eq!(output(&run_plan(&project).success()), "spare", "{status}");
        assert_eq!(spare.requests().len(), times + 1, "{status}");
    }
}

#[test]
fn a_fallback_on_the_same_server_is_asked_again_too() {
    let model = Model::start(|request| match (request.model(), request.index) {
        ("main", _) | (_, 1) => Reply::error(503, "Down"),
        (name, _) => Reply::text(name),
    });
    let yaml = "models: {standard: {model: main, api_base: URL, fallback: other}}";
    assert_eq!(output(&run_plan(&configured(&model, yaml)).success()), "other");
}

//! Which errors are waited out, which pause a plan, and which fail it at once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{assert_has, first, play, read, run_plan, step_error, with_plan};
use crate::support::{Gate, Model, Port, Project, Reply};

fn error(status: u16, error: &Value) -> Reply {
    Reply::http(status, json!({"error": error}).to_string())
}

fn gemini(details: &Value) -> Reply {
    let message = "You exceeded your current quota, please check your plan and billing details.";
    let error = json!({"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details});
    Reply::http(429, json!([{"error": error}]).to_string())
}

fn soon(reply: Reply) -> Reply {
    reply.header("retry-after", "0")
}

#[test]
fn passing_errors_are_retried_in_every_envelope() {
    let per_minute =
        json!({"violations": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel"}]});
    for (provider, reply) in [
        (
            "OpenAI",
            soon(error(
                429,
                &json!({"message": "Rate limit reached", "code": "rate_limit_exceeded"}),
            )),
        ),
        (
            "OpenAI",
            error(429, &json!({"message": "Wait", "code": "slow_down"}))
                .header("retry-after-ms", "5"),
        ),
        (
            "Azure",
            soon(error(
                429,
                &json!({"code": "429", "message": "Requests have exceeded the token rate limit"}),
            )),
        ),
        ("Gemini", gemini(&json!([per_minute, {"retryDelay": "0.01s"}]))),
        (
            "Anthropic",
            soon(error(429, &json!({"type": "rate_limit_error", "message": "Slow down"}))),
        ),
        ("Anthropic", error(529, &json!({"type": "overloaded_error", "message": "Overloaded"}))),
        (
            "OpenRouter",
            error(
                408,
                &json!({"code": 408, "message": "Timed out", "metadata": {"error_type": "timeout"}}),
            ),
        ),
        ("OpenRouter", error(502, &json!({"code": 502, "message": "The model is down"}))),
        ("OpenRouter", soon(error(402, &json!({"code": 402, "message": "Too many in flight"})))),
        (
            "DeepSeek",
            Reply::error(503, "Server overloaded")
                .header("content-type", "application/octet-stream"),
        ),
        (
            "Groq",
            error(400, &json!({"message": "Failed to call a function", "code": "tool_use_failed"})),
        ),
        (
            "LiteLLM",
            soon(error(429, &json!({"message": "No deployments available", "code": "429"}))),
        ),
        ("Ollama", error(503, &json!({"message": "server busy, please try again", "code": null}))),
        (
            "llama.cpp",
            error(
                503,
                &json!({"code": 503, "message": "Loading model", "type": "unavailable_error"}),
            ),
        ),
        (
            "a proxy",
            Reply::http(502, "<html>Bad Gateway</html>").header("content-type", "text/html"),
        ),
        ("a proxy", soon(Reply::http(429, ""))),
    ] {
        let (model, run) = play([reply, Reply::text("fine")]);
        assert_eq!(
            (run.status.code(), model.requests().len()),
            (Some(0), 2),
            "{provider}: {run:#?}"
        );
    }
}

#[test]
fn used_up_quota_pauses_the_plan_without_a_retry() {
    let openai = |code| error(429, &json!({"message": "Check your billing", "code": code}));
    let per_day =
        json!({"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]});
    for (provider, reply) in [
        (
            "OpenAI",
            error(429, &json!({"message": "Check your plan", "type": "insufficient_quota"})),
        ),
        ("OpenAI", openai("credit_balance_exhausted")),
        ("OpenAI", openai("organization_spend_limit_exceeded")),
        ("OpenAI", openai("project_spend_limit_exceeded")),
        ("OpenAI", openai("organization_usage_limit_exceeded")),
        ("Azure", Reply::error(429, "Retry after 86400 seconds").header("retry-after", "86400")),
        ("Gemini", gemini(&json!([per_day, {"retryDelay": "1s"}]))),
        ("Anthropic", Reply::error(400, "Your credit balance is too low to access the API")),
        ("Anthropic", Reply::error(400, "You have reached your specified API usage limits")),
        ("Anthropic", openai("enforced_spend_limit_reached")),
        ("OpenRouter", error(402, &json!({"code": 402, "message": "Insufficient credits"}))),
        ("DeepSeek", Reply::error(402, "Insufficient Balance")),
        (
            "LiteLLM",
            error(
                400,
                &json!({"message": "Over budget", "type": "budget_exceeded", "code": "400"}),
            ),
        ),
    ] {
        let (model, run) = play([reply]);
        assert_eq!(
            (run.status.code(), model.requests().len()),
            (Some(3), 1),
            "{provider}: {run:#?}"
        );
        assert!(run.events("plan_step_failed").is_empty(), "{provider}");
        assert_has(&run.stdout, "used up");
    }
}

#[test]
fn a_refusal_fails_at_once_and_quotes_the_server() {
    let groq = json!({"message": "Request too large, please reduce the length of the messages", "code": "rate_limit_exceeded"});
    let vllm = json!({"object": "error", "message": "top_k is out of range", "type": "BadRequestError", "code": 400});
    let tpm = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 36278.";
    let relayed =
        |raw| error(400, &json!({"message": "Provider returned error", "metadata": {"raw": raw}}));
    let flagged = json!({"message": "Flagged", "metadata": {"reasons": ["violence"], "flagged_input": "json"}});
    for (reply, expected) in [
        (error(429, &json!({"message": tpm, "code": "rate_limit_exceeded"})), "for a whole minute"),
        (relayed("why"), "Provider returned error: why)"),
        (relayed(r#"{"error": {"message": "why"}}"#), "Provider returned error: why)"),
        (
            error(403, &flagged),
            r#"moderation of scripted refused the prompt (HTTP 403: Flagged: ["violence"])"#,
        ),
        (error(413, &groq), "over the rate limit of scripted for a whole minute"),
        (Reply::http(400, vllm.to_string()), "(HTTP 400: top_k is out of range)"),
        (error(400, &json!("Invalid tool_choice type")), "(HTTP 400: Invalid tool_choice type)"),
        (Reply::error(404, "model not found"), "has no model scripted"),
        (Reply::error(401, "Missing bearer"), "wants an API key"),
        (Reply::error(400, "smol does not support tools"), "cannot call tools"),
        (
            Reply::http(200, "<!doctype html>").header("content-type", "text/html"),
            "not an OpenAI-compatible API",
        ),
    ] {
        let (model, run) = play([reply]);
        assert_has(&step_error(&run.exits(1)), expected);
        assert_eq!(model.requests().len(), 1, "{expected}");
    }
}

#[test]
fn retries_stop_at_the_configured_number() {
    let model = Model::replies([soon(Reply::error(500, "It broke"))]);
    let project = with_plan(Project::new(&model));
    project.config("limits: {llm: {max_retries: 2}}");
    assert_has(&step_error(&run_plan(&project).exits(1)), "after 3 attempts: HTTP 500: It broke");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_bad_generation_gets_one_more_try() {
    let (model, run) =
        play([error(400, &json!({"message": "Failed to call", "code": "tool_use_failed"}))]);
    run.exits(1);
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_rate_limit_holds_back_every_step_for_as_long_as_the_server_asks() {
    let (both_started, limited) = (Gate::new(), Gate::new());
    let gates = (both_started.clone(), limited.clone());
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&arrivals);
    let model = Model::start(move |request| {
        log.lock().unwrap().push(Instant::now());
        match request.index {
            0 => Reply::error(429, "Slow down").header("retry-after", "3").after(&gates.0),
            1 => read("a.txt").after(&gates.1),
            _ => Reply::text("fine"),
        }
    });
    let project = with_plan(Project::new(&model));
    let step = |id| json!({"id": id, "description": "Read", "tools": ["read_file"]});
    project.write(
        "plan.yaml",
        json!({"goal": "Two at once", "steps": [step("a"), step("b")]}).to_string(),
    );

    let mut running = project.spawn(&["plan", "run", "plan.yaml"]);
    model.wait_for_requests(2);
    let refused_at = Instant::now();
    both_started.open();
    running.wait_for_stderr("rate limited");
    limited.open();
    running.wait().success();

    let arrivals = arrivals.lock().unwrap();
    assert_eq!(arrivals.len(), 4);
    assert!(arrivals[2..].iter().all(|at| *at - refused_at >= Duration::from_secs(3)));
}

#[test]
fn a_wait_for_the_next_attempt_can_be_cancelled() {
    let model = Model::replies([Reply::error(429, "Slow down").header("retry-after", "119")]);
    let project = with_plan(Project::new(&model));
    let mut running = project.spawn(&["plan", "run", "plan.yaml"]);
    running.wait_for_stderr("rate limited");
    let plan = project.run(&["plan", "list", "--json"]).success().json().remove(0);
    project.run(&["plan", "discard", plan["plan_id"].as_str().unwrap()]).success();
    running.wait();
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_server_that_is_not_running_is_named_without_retries() {
    let closed = Port::new();
    let url = format!("http://{}/v1", closed.address());
    let project = with_plan(Project::bare());

    let run =
        project.run(&["--api-base", &url, "--model", "m", "plan", "run", "plan.yaml"]).exits(1);

    assert_has(&run.stderr, &format!("cannot connect to {url}"));
    assert!(!run.stderr.contains("retry"), "{}", run.stderr);
}

#[test]
fn a_redirect_is_reported_and_not_followed() {
    let elsewhere = Model::always("wrong");
    let target = format!("{}/chat/completions", elsewhere.url());
    let (_, run) = play([Reply::http(307, "").header("location", &target)]);
    assert_has(&step_error(&run.exits(1)), &format!("redirects to {target}"));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn stream_options_are_left_out_for_a_server_that_refuses_them() {
    let (model, run) = play([
        Reply::error(422, "Extra inputs are not permitted: stream_options"),
        Reply::text("fine"),
    ]);
    assert_eq!(first(&run.success(), "llm_called")["text"], "fine");
    let sent: Vec<_> = model
        .requests()
        .iter()
        .map(|request| request.body.get("stream_options").is_some())
        .collect();
    assert_eq!(sent, [true, false]);
}

//! Spending limits hold whatever a server reports, and however a call ends.

use serde_json::{Value, json};

use super::{configured, finish, first, run_plan, speaking};
use crate::support::{Gate, Model, Project, Reply};

/// A cent for each token.
const PRICE: &str = ", price: {input: 10000, output: 10000}";

fn with_items(model: &Model, count: usize, limits: &str) -> Project {
    let project = configured(
        model,
        &format!(
            "models: {{standard: {{model: m, api_base: URL{PRICE}}}}}
plan: {{max_parallel_steps: {count}}}
limits: {{{limits}}}"
        ),
    );
    let items: Vec<_> = (0..count).collect();
    let steps = json!([{"id": "a", "for_each": items, "description": "Do {{ item }}"}]);
    project.write("plan.yaml", json!({"goal": "Many", "steps": steps}).to_string());
    project
}

fn tokens(call: &Value) -> u64 {
    call["input_tokens"].as_u64().unwrap() + call["output_tokens"].as_u64().unwrap()
}

#[test]
fn limits_hold_where_a_gateway_counts_nothing() {
    for usage in [
        Value::Null,
        json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "cost": 0}),
        json!({"prompt_tokens": 900, "completion_tokens": 0}),
        json!({"prompt_tokens": 900, "completion_tokens": 900, "cost": 0}),
    ] {
        for limit in ["plan_tokens: 1000", "day_dollars: 10"] {
            let reply = Reply::text("word ".repeat(800)).chunk(&finish("stop"));
            let model = Model::replies([reply.chunk(&json!({"usage": usage})).unfinished()]);
            run_plan(&with_items(&model, 4, limit)).exits(3);
            assert_eq!(model.requests().len(), 1, "{limit}, {usage}");
        }
    }
}

#[test]
fn calls_in_flight_count_toward_a_limit() {
    for limit in ["plan_tokens: 5000", "day_tokens: 5000", "plan_dollars: 50", "day_dollars: 50"] {
        let model = Model::replies([Reply::text("done").usage(500, 250)]);
        let project = with_items(&model, 64, limit);
        run_plan(&project).exits(3);
        assert_eq!(model.requests().len(), 7, "{limit}");
    }
}

#[test]
fn far_from_a_limit_all_calls_are_in_flight_at_once() {
    let gate = Gate::new();
    let model = Model::replies([Reply::text("done").after(&gate)]);
    let project = with_items(&model, 64, "");
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    model.wait_for_live(64);
    gate.open();
    running.wait().success();
}

#[test]
fn a_broken_stream_counts_though_the_server_reported_nothing() {
    let model = Model::replies([Reply::text("word ".repeat(800)).cut(), Reply::text("done")]);
    let call = first(&run_plan(&speaking(&model, "chat", "")).success(), "llm_called");
    assert!(call["earlier_tokens"].as_u64().unwrap() > 1000, "{call}");
}

#[test]
fn streams_that_keep_breaking_reach_the_limit() {
    let error = json!({"error": {"type": "overloaded_error", "message": "Overloaded"}});
    let model = Model::replies([Reply::text("word ".repeat(800)).chunk(&error).unfinished()]);
    run_plan(&with_items(&model, 1, "plan_tokens: 2000")).exits(3).stdout_has("plan_tokens");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_call_that_is_stopped_counts_for_its_plan_and_for_the_day() {
    for (limit, stop) in [("plan_tokens: 10", "retry"), ("day_tokens: 10", "discard")] {
        let model = Model::replies([Reply::text("word").stall()]);
        let project = with_items(&model, 1, limit);
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        model.wait_for_requests(1);

        if stop == "retry" {
            project.on_plan("retry", &["a"]).exits(3);
            running.wait();
        } else {
            project.on_plan("discard", &[]).success();
            running.wait();
            run_plan(&project).exits(3);
        }

        let calls = project.events_of("llm_called");
        assert_eq!((calls.len(), model.requests().len()), (1, 1), "{calls:?}");
        assert!(calls[0]["purpose"] == "failed" && tokens(&calls[0]) > 10, "{calls:?}");
    }
}

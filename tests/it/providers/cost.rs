//! The prompt cache, and what calls cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{configured, finish, first, read, run_plan, speaking};
use crate::support::apis::{Answer, Strict, events};
use crate::support::{Model, Project, Reply};

/// Anthropic's ratios, with output left out.
const PRICE: &str = ", price: {input: 1, cached_input: 0.1, output: 0}";

fn dollars(reply: &Value) -> f64 {
    reply["dollars"].as_f64().unwrap()
}

/// What the input cost, as a share of its price without a cache.
fn share_paid(project: &Project) -> f64 {
    let calls: Vec<_> =
        project.events().into_iter().filter(|it| it["kind"] == "llm_called").collect();
    let tokens: f64 = calls.iter().map(|call| call["input_tokens"].as_f64().unwrap()).sum();
    calls.iter().map(dollars).sum::<f64>() / (tokens / 1e6)
}

#[test]
fn thirty_rounds_cost_at_most_a_fifth_also_where_each_adds_over_twenty_blocks() {
    for calls in [1, 12] {
        let server = Strict::start(move |request| match request.results().len() {
            read if read < 30 * calls => {
                Answer::reading((read..read + calls).map(|n| format!("{n}.txt")))
            }
            _ => Answer::text("done"),
        });
        let project = speaking(&server.model, "messages", PRICE);
        project.config(&(project.read("reyn.yaml") + "\nplan: {step_max_turns: 40}"));
        for n in 0..30 * calls {
            _ = project.write(format!("{n}.txt"), "word ".repeat(480 / calls));
        }
        run_plan(&project).success();
        server.assert_refused_nothing();
        let share = share_paid(&project);
        println!("{calls} calls a round: {share:.3}");
        assert!(share <= 0.2, "{share}");
    }
}

#[test]
fn a_second_step_reads_the_first_ones_tools_and_system_prompt_from_the_cache() {
    let server = Strict::start(|_| Answer::text("done"));
    let project = speaking(&server.model, "messages", "");
    let step = |id, after: &[&str]| json!({"id": id, "description": id, "tools": ["read_file"], "depends_on": after});
    let plan = json!({"goal": "Two", "steps": [step("one", &[]), step("two", &["one"])]});
    project
        .write("plan.yaml", plan.to_string())
        .write("AGENTS.md", "Keep to the rule.\n".repeat(400));
    let calls = run_plan(&project).success().events("llm_called");
    assert_eq!(calls[0]["cached_tokens"], 0);
    assert!(calls[1]["cached_tokens"].as_u64().unwrap() > 1500, "{}", calls[1]);
}

#[test]
fn only_claude_is_asked_to_cache_through_chat_completions() {
    for (name, marks) in [("anthropic/claude-x", 3), ("gpt-x", 0)] {
        let model = Model::replies([read("a.txt"), Reply::text("done")]);
        let yaml = format!("models: {{standard: {{model: {name}, api_base: URL}}}}");
        run_plan(&configured(&model, &yaml)).success();
        assert_eq!(model.requests()[1].body.to_string().matches("cache_control").count(), marks);
    }
}

#[test]
fn cached_and_written_tokens_have_their_own_prices_and_a_reported_cost_wins() {
    let cached = json!({"cached_tokens": 900_000});
    for (more, expected) in [
        (json!({"prompt_tokens_details": cached}), 0.19),
        (json!({"prompt_cache_hit_tokens": 900_000}), 0.19),
        (
            json!({"prompt_tokens_details": {"cached_tokens": 900_000, "cache_write_tokens": 100_000}}),
            0.215,
        ),
        (json!({"prompt_tokens_details": cached, "cost": 0.01}), 0.01),
    ] {
        let mut usage = more;
        usage["prompt_tokens"] = 1_000_000.into();
        let reply = Reply::text("fine").chunk(&finish("stop")).chunk(&json!({"usage": usage}));
        let model = Model::replies([reply.unfinished()]);
        let reply = first(&run_plan(&speaking(&model, "chat", PRICE)).success(), "llm_called");
        assert_eq!(reply["cached_tokens"], 900_000);
        assert!((dollars(&reply) - expected).abs() < 1e-9, "{usage}: {reply}");
    }
}

#[test]
fn a_broken_streams_reported_tokens_are_added_to_the_reply_that_follows() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 700, "output_tokens": 1}}});
    let delta = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 4}});
    let text =
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "fine"}});
    let model = Model::replies([events([start.clone()]).cut(), events([start, text, delta])]);
    let reply = first(&run_plan(&speaking(&model, "messages", PRICE)).success(), "llm_called");
    assert_eq!(
        [&reply["input_tokens"], &reply["output_tokens"], &reply["earlier_tokens"]],
        [1400, 5, 701]
    );
    assert!((dollars(&reply) - 0.0014).abs() < 1e-9, "{reply}");
}

#[test]
fn the_cost_report_shows_the_cached_share() {
    let server = Strict::start(|_| Answer::text("done"));
    let project = speaking(&server.model, "responses", "");
    run_plan(&project).success();
    let shows = |screen: &str| screen.contains("cached") && screen.contains(" 90% ");
    project.console(120, 30).send("/cost").wait_until("the cached share", shows);
}

#[test]
fn thirty_turns_with_tools_cost_at_most_a_fifth() {
    let turn = Arc::new(AtomicUsize::new(0));
    let now = Arc::clone(&turn);
    let server = Strict::start(move |request| match now.load(Ordering::Relaxed) {
        _ if request.body["tools"].is_null() => {
            Answer::text(r#"{"intent": "task", "confidence": 1}"#)
        }
        turn if request.results().len() == turn => Answer::reading([format!("{turn}.txt")]),
        _ => Answer::text("It is all words."),
    });
    let project = speaking(&server.model, "messages", PRICE);
    for number in 0..30 {
        turn.store(number, Ordering::Relaxed);
        project.write(format!("{number}.txt"), "word ".repeat(100));
        project.run(&["run", &format!("What is in {number}.txt?")]).success();
    }
    server.assert_refused_nothing();
    let last = server.model.requests().pop().unwrap();
    assert_eq!(last.body.to_string().matches("thought in").count(), 59);
    let share = share_paid(&project);
    println!("30 turns: {share:.3}");
    assert!(share <= 0.2, "{share}");
}

#[test]
fn the_tokens_of_a_call_that_fails_for_good_are_counted() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 700}}});
    let model = Model::replies([events([start]).cut()]);
    let project = speaking(&model, "messages", PRICE);
    project.config(&(project.read("reyn.yaml") + "\nlimits: {llm: {max_retries: 1}}"));
    let call = first(&run_plan(&project).exits(1), "llm_called");
    assert_eq!((&call["purpose"], &call["input_tokens"]), (&json!("failed"), &json!(1400)));
}

#[test]
fn what_is_cached_for_an_hour_costs_twice_the_input() {
    let usage = json!({"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}});
    let model = Model::replies([events([
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "fine"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
    ])]);
    let reply = first(&run_plan(&speaking(&model, "messages", PRICE)).success(), "llm_called");
    assert!((dollars(&reply) - 0.0045).abs() < 1e-9, "{reply}");
}

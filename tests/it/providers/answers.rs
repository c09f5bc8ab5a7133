//! What is taken for a model's answer: no draft, no refusal, and nothing that its schema forbids.

use serde_json::{Value, json};

use super::{assert_has, call, first, output, play, run_plan, speaking, step_error};
use crate::support::apis::{APIS, Answer, Strict, events};
use crate::support::{Model, Project, Reply, Run};

const DRAFT: &str = r#"{"label": "draft"}"#;
const FINAL: &str = r#"{"label": "final"}"#;

fn object_of(label: &Value) -> Value {
    json!({
        "type": "object",
        "properties": {"label": label},
        "required": ["label"],
        "additionalProperties": false,
    })
}

fn run_with_schema(project: &Project, schema: &Value) -> Run {
    let steps = json!([{"id": "only", "description": "Label it", "output": schema}]);
    run_plan(project.write("plan.yaml", json!({"goal": "Label", "steps": steps}).to_string()))
}

#[test]
fn what_comes_before_a_closing_think_tag_is_reasoning() {
    for api in APIS {
        for tier in [", tier: small", ", tier: capable"] {
            let reply = format!("Perhaps\n```json\n{DRAFT}\n```\nNo.\n</think>\n\n{FINAL}");
            let server = Strict::start(move |_| Answer::text(&reply));
            let project = speaking(&server.model, api, tier);
            assert_eq!(output(&run_plan(&project).success()), FINAL, "{api}{tier}");
            let run = run_with_schema(&project, &object_of(&json!({"type": "string"}))).success();
            assert_eq!(output(&run), FINAL, "{api}{tier}");
            assert_has(first(&run, "llm_called")["reasoning"].as_str().unwrap(), DRAFT);
        }
    }
}

#[test]
fn an_answer_that_names_the_tag_stays_whole() {
    let answer = "Drop all up to `</think>`, as the </think> tag ends the reasoning.";
    assert_eq!(output(&play([Reply::text(answer)]).1.success()), answer);
}

#[test]
fn a_reply_with_two_objects_is_sent_back() {
    for both in [
        format!("<thinking>{DRAFT}</thinking>{FINAL}"),
        format!("First:\n```json\n{DRAFT}\n```\nOr rather {FINAL}"),
    ] {
        let model = Model::replies([Reply::text(both), Reply::text(FINAL)]);
        let run = run_with_schema(&Project::new(&model), &object_of(&json!({"type": "string"})));
        assert_eq!((output(&run.success()).as_str(), model.requests().len()), (FINAL, 2));
    }
}

#[test]
fn commentary_before_a_final_answer_is_no_part_of_it() {
    let message = |phase, text| {
        let content = json!([{"type": "output_text", "text": text}]);
        let item = json!({"type": "message", "phase": phase, "content": content});
        json!({"type": "response.output_item.done", "item": item})
    };
    let end = json!({"type": "response.completed", "response": {}});
    let reply = events([message("commentary", DRAFT), message("final_answer", FINAL), end]);
    let model = Model::replies([reply]);
    assert_eq!(output(&run_plan(&speaking(&model, "responses", "")).success()), FINAL);
}

#[test]
fn a_refusal_fails_its_step_and_is_quoted() {
    let words = "I cannot help with that.";
    let part = json!({"type": "refusal", "refusal": words});
    let end = json!({"type": "response.completed", "response": {}});
    let item = json!({"type": "message", "content": [part]});
    let whole = json!({"status": "completed", "output": [item]});
    let text = json!([{"type": "text", "text": words}]);
    let message = json!({"type": "message", "content": text, "stop_reason": "refusal"});
    for (api, reply) in [
        ("chat", Reply::new().delta(&json!({"content": null, "refusal": words}))),
        ("chat", Reply::new().delta(&json!({"content": [part]}))),
        ("chat", Reply::text(words).finish("content_filter")),
        ("responses", events([json!({"type": "response.refusal.delta", "delta": words}), end])),
        ("responses", Reply::http(200, whole.to_string())),
        ("messages", Reply::http(200, message.to_string())),
    ] {
        let model = Model::replies([reply]);
        let error = step_error(&run_plan(&speaking(&model, api, "")).exits(1));
        assert!(error.contains("refused") && error.ends_with(words), "{api}: {error}");
    }
}

#[test]
fn an_empty_refusal_field_is_no_refusal() {
    let reply = Reply::new().delta(&json!({"content": "fine", "refusal": ""}));
    assert_eq!(output(&play([reply]).1.success()), "fine");
}

#[test]
fn a_format_and_a_pattern_are_enforced_as_javascript_takes_them() {
    for (rule, wrong, right) in [
        (json!({"format": "date"}), "next Friday", "2026-01-09"),
        (json!({"format": "uuid"}), "7", "123e4567-e89b-42d3-a456-426614174000"),
        (json!({"pattern": r"^[\w-.]+$"}), "a,b", "a-b.c"),
        (json!({"pattern": r"^[.-\d]+\_\@{x}]$"}), "/_@{x}]", "1-2._@{x}]"),
        (json!({"pattern": r"^[a-c\-\]]{2,3}\p{L}$"}), "abcab", "b-]é"),
    ] {
        let label = |text| Reply::json(&json!({"label": text}));
        let model = Model::replies([label(wrong), label(right)]);
        let mut schema = object_of(&rule);
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        let run = run_with_schema(&Project::new(&model), &schema).success();
        assert_eq!(output(&run), json!({"label": right}).to_string());
        assert_has(model.requests()[1].user(), "does not fit the schema");
    }
}

#[test]
fn strict_schemas_as_pydantic_and_zod_write_them_are_sent_in_the_form_that_providers_take() {
    for line in include_str!("../../fixtures/strict-schemas.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let model = Model::replies([Reply::json(&case["result"])]).capable();
        run_with_schema(&Project::new(&model), &case["schema"]).success();
        let sent = &model.requests()[0].body["response_format"]["json_schema"]["schema"];
        assert_eq!(sent["type"], "object", "{line}");
        let text = sent.to_string();
        for refused in ["oneOf", "discriminator", "prefixItems", "uniqueItems", "uri"] {
            assert!(!text.contains(&format!("\":\"{refused}\"")), "{refused} in {text}");
            assert!(!text.contains(&format!("\"{refused}\":")), "{refused} in {text}");
        }
    }
}

#[test]
fn a_schema_with_an_optional_property_is_not_sent_as_strict() {
    let mut schema = object_of(&json!({"type": "string"}));
    schema["required"] = json!([]);
    let model = Model::always(FINAL).capable();
    run_with_schema(&Project::new(&model), &schema).success();
    assert_eq!(model.requests()[0].schema(), None);
}

#[test]
fn arguments_that_stray_quotes_follow_are_carried_out() {
    let function = json!({"name": "read_file", "arguments": r#"{"path": "a.txt"}"""#});
    let slipped = Reply::new().chunk(&call(&json!({"id": "1", "function": function})));
    let (model, run) = play([slipped, Reply::text("done")]);
    run.success();
    assert_has(model.requests()[1].tool_results()[0], "alpha");
}

//! What goes back to a model with its past tool calls, and to which model.

use serde_json::{Value, json};

use super::{call, configured, delta, finish, play, reading, with_plan};
use crate::support::{Model, Project, Reply, Request};

fn past_turn(request: &Request) -> Value {
    request.messages().iter().find(|message| message["role"] == "assistant").unwrap().clone()
}

/// The assistant message that goes back after these deltas and a tool call.
#[track_caller]
fn sent_back(deltas: &[Value]) -> Value {
    let end = [call(&json!({"id": "x", "function": reading("a.txt")})), finish("tool_calls")];
    let (model, run) =
        play([Reply::chunks(deltas.iter().map(delta).chain(end)), Reply::text("done")]);
    run.success();
    past_turn(&model.requests()[1])
}

fn signature() -> Value {
    json!({"google": {"thought_signature": "c2lnbmVk"}})
}

/// Has reasoning, a signature in a delta of its own as from Gemini, and another in the id as
/// from LiteLLM.
fn signed_call() -> Reply {
    Reply::chunks([
        delta(&json!({"reasoning_content": "private thought"})),
        call(&json!({"id": "x__thought__aW5pZA", "function": reading("a.txt")})),
        call(&json!({"extra_content": signature()})),
        finish("stop"),
    ])
}

/// Kills reyn once a signed call and its result are on disk.
fn crashed_after_signed_call() -> (Model, Project) {
    let model = Model::replies([signed_call(), Reply::new().stall(), Reply::text("done")]);
    let project = with_plan(Project::new(&model));
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    model.wait_for_requests(2);
    running.kill();
    (model, project)
}

#[test]
fn reasoning_goes_back_only_under_the_name_that_it_came_in() {
    // DeepSeek needs the first; Groq refuses it, and like Ollama reads the second.
    for (field, other) in [("reasoning_content", "reasoning"), ("reasoning", "reasoning_content")] {
        let turn = sent_back(&[json!({field: "I should "}), json!({field: "read"})]);
        assert_eq!(turn[field], "I should read");
        assert_eq!(turn.get(other), None);
    }
}

#[test]
fn openrouter_reasoning_details_go_back_whole_and_in_order() {
    let encrypted = json!({"type": "reasoning.encrypted", "data": "b3BhcXVl", "index": 1});
    let turn = sent_back(&[
        json!({"reasoning_details": [{"type": "reasoning.text", "text": "One ", "index": 0}]}),
        json!({"reasoning_details": [{"type": "reasoning.text", "text": "two", "index": 0}]}),
        json!({"reasoning_details": [{"type": "reasoning.text", "signature": "sig", "index": 0}]}),
        json!({"reasoning_details": [encrypted]}),
    ]);
    let joined =
        json!({"type": "reasoning.text", "text": "One two", "index": 0, "signature": "sig"});
    assert_eq!(turn["reasoning_details"], json!([joined, encrypted]));
}

#[test]
fn litellm_thinking_blocks_go_back_with_their_signature() {
    let block = |text, signature| json!({"thinking_blocks": [{"type": "thinking", "thinking": text, "signature": signature}]});
    let turn = sent_back(&[block("One ", ""), block("two", ""), block("", "sig")]);
    assert_eq!(turn["thinking_blocks"], block("One two", "sig")["thinking_blocks"]);
}

#[test]
fn malformed_arguments_do_not_spoil_later_requests() {
    let broken = call(
        &json!({"id": "x", "function": {"name": "read_file", "arguments": "{\"path\": a.txt"}}),
    );
    let (model, run) = play([Reply::chunks([broken, finish("tool_calls")]), Reply::text("done")]);
    assert_eq!(run.success().events("tool_completed")[0]["is_error"], true);
    assert_eq!(past_turn(&model.requests()[1])["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn signatures_go_back_to_their_origin_after_a_crash() {
    let (model, project) = crashed_after_signed_call();
    project.run(&["plan", "resume"]).success();

    let requests = model.requests();
    let turn = past_turn(&requests[2]);
    assert_eq!(turn, past_turn(&requests[1]));
    assert_eq!(turn["reasoning_content"], "private thought");
    assert_eq!(turn["tool_calls"][0]["extra_content"], signature());
    assert_eq!(turn["tool_calls"][0]["id"], "x__thought__aW5pZA");
}

#[test]
fn signatures_go_to_no_other_server_or_model() {
    for moves_server in [true, false] {
        let (model, mut project) = crashed_after_signed_call();
        let other = Model::always("done");
        let (server, name) = if moves_server { (&other, Model::NAME) } else { (&model, "another") };
        project.flags = ["--api-base", &server.url(), "--model", name].map(String::from).into();
        project.run(&["plan", "resume"]).success();

        let request = server.requests().pop().unwrap();
        for private in ["private thought", "c2lnbmVk", "aW5pZA"] {
            assert!(!request.body.to_string().contains(private), "{}", request.body);
        }
        assert_eq!(past_turn(&request)["tool_calls"][0]["id"], "x");
        assert_eq!(request.messages().last().unwrap()["tool_call_id"], "x");
    }
}

#[test]
fn gemini_and_deepseek_get_placeholders_for_calls_made_elsewhere() {
    for (refusal, pointer, placeholder) in [
        (
            "Function call is missing a thought_signature in functionCall parts.",
            "/tool_calls/0/extra_content/google/thought_signature",
            "skip_thought_signature_validator",
        ),
        (
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            "/reasoning_content",
            "",
        ),
    ] {
        let (_model, mut project) = crashed_after_signed_call();
        let strict = Model::replies([Reply::error(400, refusal), Reply::text("done")]);
        project.flags = Project::new(&strict).flags;
        project.run(&["plan", "resume"]).success();
        assert_eq!(past_turn(&strict.requests()[1]).pointer(pointer).unwrap(), placeholder);
    }
}

#[test]
fn a_server_that_refuses_its_own_reasoning_is_not_sent_it_again() {
    let refusal = Reply::error(400, "'messages.2' : property 'reasoning_content' is unsupported");
    let model = Model::replies([signed_call(), refusal, Reply::text("done")]);
    super::run_plan(&configured(&model, "models: {standard: {model: m, api_base: URL}}")).success();
    assert_eq!(past_turn(&model.requests()[2]).get("reasoning_content"), None);
}

#[test]
fn anthropic_gets_one_system_message_and_it_comes_first() {
    let (model, run) = play([signed_call(), Reply::text("done")]);
    run.success();
    let request = &model.requests()[1];
    let roles: Vec<_> =
        request.messages().iter().map(|message| message["role"].as_str().unwrap()).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool"]);
}

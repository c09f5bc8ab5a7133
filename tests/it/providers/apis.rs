//! The three APIs, and a conversation that goes from one to another.

use serde_json::{Value, json};

use super::{
    assert_has, call, configured, finish, first, output, play, read, reading, run_plan, speaking,
    step_error,
};
use crate::support::apis::{APIS, Answer, Strict, events};
use crate::support::{Model, Reply, Request};

fn two_rounds(request: &Request) -> Answer {
    match request.results().len() {
        0 | 2 => Answer::reading(["a.txt", "b.txt"]),
        _ => Answer::text("done"),
    }
}

fn paths(model: &Model) -> Vec<String> {
    model.requests().iter().map(|request| request.api().to_owned()).collect()
}

#[test]
fn each_api_runs_parallel_calls_and_gets_its_reasoning_back() {
    for api in APIS {
        let server = Strict::start(two_rounds);
        let run = run_plan(&speaking(&server.model, api, "")).success();
        server.assert_refused_nothing();
        assert_eq!(output(&run), "done");
        let reply = first(&run, "llm_called");
        assert_eq!([&reply["api"], &reply["reasoning"]], [api, &format!("thought in {api}")]);

        let last = server.model.requests().pop().unwrap();
        assert_has(&last.results()[3].to_string(), "beta");
        let body = last.body.to_string();
        assert_eq!(body.matches("thought in").count(), 2, "{body}");
        assert_eq!(body.contains(r#""phase":"commentary""#), api == "responses");
    }
}

#[test]
fn a_step_goes_on_through_any_other_api_after_a_crash() {
    for (from, to) in APIS.into_iter().flat_map(|from| APIS.map(|to| (from, to))) {
        let server = Strict::start(|request| match request.index {
            1 => Answer::instead(Reply::new().stall()),
            _ => two_rounds(request),
        });
        let project = speaking(&server.model, from, "");
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        server.model.wait_for_requests(2);
        running.kill();
        project.config(&speaking(&server.model, to, "").read("reyn.yaml"));
        project.run(&["plan", "resume"]).success();

        server.assert_refused_nothing();
        assert_eq!(paths(&server.model), [from, from, to, to]);
        let resumed = server.model.requests()[2].body.to_string();
        assert_has(&resumed, "alpha");
        assert_eq!(resumed.contains("thought in"), from == to, "{from} to {to}: {resumed}");
    }
}

#[test]
fn a_step_changes_model_and_api_between_two_calls() {
    for (from, to) in APIS.into_iter().flat_map(|from| APIS.map(|to| (from, to))) {
        let server = Strict::start(|request| match request.index {
            1 => Answer::instead(Reply::error(402, "No credit")),
            _ => two_rounds(request),
        });
        let yaml = format!(
            "models:
  standard: {{model: one, api_base: URL, api: {from}, fallback: spare}}
  spare: {{model: two, api_base: URL, api: {to}}}"
        );
        run_plan(&configured(&server.model, &yaml)).success();
        server.assert_refused_nothing();
        assert_eq!(paths(&server.model), [from, from, to, to]);
        assert!(!server.model.requests()[2].body.to_string().contains("thought in"));
    }
}

#[test]
fn thinking_is_left_out_once_the_prompt_before_it_has_changed() {
    let server = Strict::start(|request| match request.results().len() {
        ..4 => Answer::reading(["long.txt"]),
        _ => Answer::text("done"),
    });
    let project = speaking(&server.model, "messages", ", context: 8000");
    project.write("long.txt", "a line of words\n".repeat(450));
    run_plan(&project).success();
    server.assert_refused_nothing();
    let sent = server.model.requests().into_iter().map(|it| it.body.to_string());
    let thoughts: Vec<_> = sent.map(|body| body.matches("thought in").count()).collect();
    assert!(thoughts[1] == 1 && *thoughts.last().unwrap() < 4, "{thoughts:?}");
}

#[test]
fn reasoning_that_a_gateway_refuses_is_never_sent_again() {
    let signed = |signature| {
        let block = json!({"type": "thinking", "thinking": "hm", "signature": signature});
        read("a.txt").delta(&json!({"thinking_blocks": [block]}))
    };
    let refusal = Reply::error(400, "The block is bound to a different conversation");
    let (model, run) = play([signed("sig-old"), refusal, signed("sig-new"), Reply::text("done")]);
    run.success();
    let last = model.requests()[3].body.to_string();
    assert!(!last.contains("sig-old") && last.contains("sig-new"), "{last}");
}

#[test]
fn litellm_seals_its_reasoning_only_in_the_last_event() {
    let done = |item: &Value| json!({"type": "response.output_item.done", "item": item});
    let [sealed, open] = ["rs_1", "rs_2"].map(|id| json!({"type": "reasoning", "id": id}));
    let mut call = reading("a.txt");
    call["type"] = "function_call".into();
    let output = json!([{"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed-by-m"}]);
    let end = json!({"type": "response.completed", "response": {"output": output}});
    let reply = events([done(&sealed), done(&open), done(&call), end]);
    let server = Strict::start(move |request| match request.index {
        0 => Answer::instead(reply.clone()),
        _ => Answer::text("done"),
    });
    run_plan(&speaking(&server.model, "responses", "")).success();
    server.assert_refused_nothing();
    assert_has(&server.model.requests()[1].body.to_string(), "sealed-by-m");
}

#[test]
fn two_calls_with_one_id_both_run_and_go_back_under_two() {
    for second_index in [0, 1] {
        let whole =
            |index, path| call(&json!({"index": index, "id": "x", "function": reading(path)}));
        let both = Reply::chunks([whole(0, "a.txt"), whole(second_index, "b.txt"), finish("stop")]);
        let server = Strict::start(move |request| match request.index {
            0 | 1 => Answer::instead(both.clone()),
            _ => Answer::text("done"),
        });
        run_plan(&speaking(&server.model, "chat", "")).success();
        server.assert_refused_nothing();
        let last = server.model.requests().pop().unwrap();
        assert_has(last.tool_results()[2], "alpha");
        assert_has(last.tool_results()[3], "beta");
    }
}

#[test]
fn the_messages_api_gets_its_key_in_its_own_header() {
    let server = Strict::start(|_| Answer::text("done"));
    for (name, bearer) in
        [("anthropic/m", None), ("m, api_base: URL, api_key: key-1", Some("Bearer key-1"))]
    {
        let yaml = format!("models: {{standard: {{api: messages, model: {name}}}}}");
        let project = configured(&server.model, &yaml)
            .with_env("ANTHROPIC_API_KEY", "key-1")
            .with_env("ANTHROPIC_BASE_URL", server.model.url());
        run_plan(&project).success();
        let request = server.model.requests().pop().unwrap();
        assert_eq!(
            [request.header("x-api-key"), request.header("authorization")],
            [Some("key-1"), bearer]
        );
    }
}

fn whole_response(status: &str, reason: &Value) -> Value {
    let text = json!({"type": "message", "content": [{"type": "output_text", "text": "Hello"}]});
    json!({"status": status, "incomplete_details": {"reason": reason}, "output": [text]})
}

fn whole_message(reason: &str) -> Value {
    json!({"type": "message", "content": [{"type": "text", "text": "Hello"}], "stop_reason": reason})
}

#[test]
fn each_way_to_end_a_reply_is_understood_also_without_streaming() {
    let chat =
        |reason| json!({"choices": [{"message": {"content": "Hello"}, "finish_reason": reason}]});
    for (api, body, expected) in [
        ("responses", whole_response("completed", &Value::Null), "stop"),
        ("responses", whole_response("incomplete", &json!("max_output_tokens")), "length"),
        ("responses", whole_response("incomplete", &json!("content_filter")), "filtered"),
        ("messages", whole_message("stop_sequence"), "stop"),
        ("messages", whole_message("model_context_window_exceeded"), "length"),
        ("messages", whole_message("refusal"), "filtered"),
        ("chat", chat("content_filter: RECITATION"), "filtered"),
        ("chat", chat("PROHIBITED_CONTENT"), "filtered"),
    ] {
        let model = Model::replies([Reply::http(200, body.to_string())]);
        let reply = first(&run_plan(&speaking(&model, api, "")), "llm_called");
        assert_eq!([&reply["text"], &reply["finish"]], ["Hello", expected], "{body}");
    }
}

#[test]
fn a_stream_that_breaks_is_tried_again_in_every_api() {
    let text = json!({"type": "response.output_text.delta", "delta": "partial"});
    let failed = json!({"error": {"code": "server_error", "message": "It broke"}});
    let overloaded = json!({"type": "overloaded_error", "message": "Overloaded"});
    for (api, broken) in [
        ("responses", events([text.clone()])),
        (
            "responses",
            events([text.clone(), json!({"type": "response.failed", "response": failed})]),
        ),
        ("responses", events([text, json!({"type": "error", "message": "It broke"})])),
        ("messages", events([json!({"type": "error", "error": overloaded})])),
        ("messages", Reply::http(200, whole_message("schema_enforcement_failed").to_string())),
        ("chat", Reply::text("partial").finish("function_call_filter: MALFORMED_FUNCTION_CALL")),
    ] {
        let server = Strict::start(move |request| match request.index {
            0 => Answer::instead(broken.clone()),
            _ => Answer::text("whole"),
        });
        assert_eq!(output(&run_plan(&speaking(&server.model, api, "")).success()), "whole");
    }
}

const NO_TOOLS: &str =
    "Function tools with reasoning_effort are not supported in /v1/chat/completions.";

#[test]
fn a_model_that_asks_for_the_responses_api_gets_it_from_then_on() {
    for (status, words) in [
        (400, NO_TOOLS),
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        (
            404,
            "This is not a chat model and thus not supported in the v1/chat/completions endpoint.",
        ),
    ] {
        let server = Strict::start(move |request| match request.api() {
            "chat" => Answer::instead(Reply::error(status, words)),
            _ => two_rounds(request),
        });
        let yaml =
            "models: {standard: {model: m, api_base: URL, params: {reasoning_effort: high}}}";
        run_plan(&configured(&server.model, yaml)).success();
        assert_eq!(paths(&server.model), ["chat", "responses", "responses", "responses"]);
        let body = &server.model.requests()[1].body;
        assert_eq!(
            (&body["reasoning"]["effort"], body.get("reasoning_effort")),
            (&json!("high"), None)
        );
    }
}

#[test]
fn without_the_responses_api_only_unasked_reasoning_is_turned_off_and_that_is_said() {
    let model = Model::start(|request| match request.api() {
        "responses" => Reply::error(404, "Not found"),
        _ if request.body["reasoning_effort"] == "none" => Reply::text("fine"),
        _ => Reply::error(400, NO_TOOLS),
    });
    let entry = |more| {
        configured(&model, &format!("models: {{standard: {{model: m, api_base: URL{more}}}}}"))
    };
    entry("").run(&["plan", "run", "plan.yaml"]).success().stderr_has("reasoning is turned off");
    for (more, advice) in [
        (", params: {reasoning_effort: high}", "this server has none"),
        (", reasoning: high, api: chat", "set api: responses"),
    ] {
        assert_has(&step_error(&run_plan(&entry(more)).exits(1)), advice);
    }
}

#[test]
fn ollama_is_asked_for_a_schema_where_it_enforces_one() {
    let server = Strict::start(|_| Answer::text(r#"{"city": "Paris"}"#));
    let yaml = "models: {standard: {model: ollama/m, api_base: URL, api: messages}}";
    configured(&server.model, yaml).run(&["doctor"]).stdout_has("follows a JSON schema");
    assert_eq!(paths(&server.model)[..2], ["messages", "chat"]);
}

#[test]
fn a_server_without_the_api_that_is_set_is_named() {
    for reply in [Reply::error(404, "Not found"), Reply::text("in chat's format")] {
        let run = run_plan(&speaking(&Model::replies([reply]), "messages", "")).exits(1);
        assert_has(&step_error(&run), "or set api: chat");
    }
}

/// The field at `pointer` in each request, where the first ones are refused in these words.
fn tried(api: &str, more: &str, refusals: &'static [&str], pointer: &str) -> Value {
    let server = Strict::start(|request| match refusals.get(request.index) {
        Some(words) => Answer::instead(Reply::error(400, words)),
        None => Answer::text("done"),
    });
    run_plan(&speaking(&server.model, api, more)).success();
    server.model.requests().iter().map(|it| json!(it.body.pointer(pointer))).collect()
}

#[test]
fn reasoning_is_asked_for_in_each_apis_words_until_the_model_takes_them() {
    let (high, none) = (", reasoning: high", ", reasoning: none");
    let no_effort = &["Unrecognized request argument supplied: reasoning_effort"];
    assert_eq!(tried("chat", high, no_effort, "/reasoning_effort"), json!(["high", null]));
    let not_none = &["Unsupported value: 'reasoning.effort' does not support 'none'"];
    assert_eq!(tried("responses", none, not_none, "/reasoning/effort"), json!(["none", "low"]));
    let unverified = &["Your organization must be verified to generate reasoning summaries"];
    assert_eq!(
        tried("responses", high, unverified, "/reasoning"),
        json!([{"effort": "high", "summary": "auto"}, {"effort": "high"}])
    );
    assert_eq!(tried("messages", high, &[], "/output_config/effort"), json!(["high"]));
    assert_eq!(tried("messages", none, &[], "/thinking/type"), json!(["disabled"]));
    assert_eq!(
        tried("messages", high, &["adaptive thinking is not supported on this model"], "/thinking"),
        json!([{"type": "adaptive", "display": "summarized"}, {"type": "enabled", "budget_tokens": 16000}])
    );
    assert_eq!(tried("messages", "", &[], "/thinking"), json!([null]));
}

#[test]
fn what_a_model_refuses_of_reyns_own_additions_is_left_out() {
    let too_many =
        &["max_tokens: 32000 > 16384, which is the maximum allowed number of output tokens"];
    assert_eq!(tried("messages", "", too_many, "/max_tokens"), json!([32000, 16000]));
    let no_cache = &["system.0.cache_control: Extra inputs are not permitted"];
    assert_eq!(
        tried("messages", "", no_cache, "/system/0/cache_control/type"),
        json!(["ephemeral", null])
    );
    let unsealed = &["Encrypted content is not supported with this model."];
    assert_eq!(
        tried("responses", "", unsealed, "/include/0"),
        json!(["reasoning.encrypted_content", null])
    );
}

#[test]
fn a_conversation_changes_api_from_turn_to_turn_and_is_summarised() {
    let server = Strict::start(|request| {
        let last = request.body.get("input").unwrap_or(&request.body["messages"]);
        let last = last.as_array().unwrap().last().unwrap().to_string();
        match (request.body["tools"].is_null(), last.contains("Look again")) {
            (true, _) => Answer::text(r#"{"intent": "task", "confidence": 1}"#),
            (false, true) => Answer::reading(["long.txt", "a.txt"]),
            (false, false) => Answer::text(&"A long answer. ".repeat(200)),
        }
    });
    let entry = |api| speaking(&server.model, api, ", context: 16000");
    let project = entry("chat");
    project.write("long.txt", "a line of words\n".repeat(300));
    let (chat, responses, messages) = (APIS[0], APIS[1], APIS[2]);
    let all_six = [chat, responses, messages, chat, messages, responses, chat];
    for api in all_six.into_iter().chain([messages; 12]) {
        project.config(&entry(api).read("reyn.yaml")).run(&["run", "Look again"]).success();
    }
    server.assert_refused_nothing();
    assert!(project.events().iter().any(|event| event["kind"] == "prompt_compacted"));
}

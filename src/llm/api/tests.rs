//! Histories of every shape, as each API is sent them.

use serde_json::json;

use super::*;
use crate::{Message, ReplySchema};
use reyn_protocol::{ModelReply, ToolCall, ToolSpec};

fn sent(dialect: Dialect, provider: Option<&'static str>, request: &Request) -> Value {
    let params = Map::new();
    let to = Recipient {
        provider,
        model: "claude",
        origin: "own",
        params: &params,
        dialect,
        reasons: None,
        room: 32_000,
    };
    match dialect.api {
        Api::Chat => json!(chat::body(&to, request, &request.messages)),
        Api::Responses => responses::body(&to, request, &request.messages).into(),
        Api::Messages => messages::body(&to, request, &request.messages).0.into(),
    }
}

fn uncached(api: Api) -> Dialect {
    Dialect { api, omitted: 1 << OptionalPart::CacheControl as u8, ..Dialect::default() }
}

fn with_tools(messages: impl Into<Vec<Message>>) -> Request {
    let tool = ToolSpec { name: "look".into(), description: "Looks".into(), parameters: json!({}) };
    Request { messages: messages.into(), tools: vec![tool], ..Request::default() }
}

fn user(text: &str) -> Message {
    Message::User(text.into())
}

fn calling(ids: &[&str]) -> Message {
    let call = |id: &&str| ToolCall {
        id: (*id).into(),
        name: "a.b".into(),
        arguments: "{}".into(),
        ..ToolCall::default()
    };
    let reply = ModelReply { tool_calls: ids.iter().map(call).collect(), ..ModelReply::default() };
    Message::Assistant(reply.into())
}

fn result(id: &str) -> Message {
    Message::Tool { call_id: id.into(), output: "seen".into() }
}

fn each(list: &Value, field: &str) -> Value {
    items_of(list).iter().map(|item| item[field].clone()).collect()
}

#[test]
fn a_ragged_history_becomes_alternating_messages_with_results_first() {
    let history = [
        Message::assistant("Welcome"),
        user("one"),
        Message::assistant(" "),
        user("two"),
        calling(&["x", "y"]),
        result("x"),
        user("Stop that"),
    ];
    let messages = &sent(uncached(Api::Messages), None, &with_tools(history))["messages"];
    assert_eq!(each(messages, "role"), json!(["user", "assistant", "user", "assistant", "user"]));
    assert_eq!(each(&messages[2]["content"], "text"), json!(["one", "two"]));
    assert_eq!(each(&messages[3]["content"], "name"), json!(["a_b", "a_b"]));
    assert_eq!(each(&messages[4]["content"], "tool_use_id"), json!(["x", "y", null]));
}

#[test]
fn past_calls_are_words_where_no_tools_are_offered() {
    let request =
        Request { messages: vec![user("Go"), calling(&["x"]), result("x")], ..Request::default() };
    let refusal = CallFault::from_stream("Anthropic doesn't support tool calling without `tools=`");
    for dialect in [uncached(Api::Messages), uncached(Api::Chat).after(&refusal, &request).unwrap()]
    {
        let body = sent(dialect, None, &request);
        assert_eq!(each(&body["messages"], "role"), json!(["user", "assistant", "user"]));
        assert!(
            body.to_string().contains("[Called a.b with {}]") && body.to_string().contains("seen")
        );
    }
}

#[test]
fn a_chat_template_that_needs_alternating_roles_gets_them() {
    let request =
        with_tools([user("one"), user("two"), calling(&["x"]), result("x"), user("three")]);
    let refusal = CallFault::from_stream("Conversation roles must alternate user/assistant/user");
    let body = sent(uncached(Api::Chat).after(&refusal, &request).unwrap(), None, &request);
    assert_eq!(
        each(&body["messages"], "role"),
        json!(["user", "assistant", "tool", "assistant", "user"])
    );
    assert_eq!(body["messages"][0]["content"], "one\n\ntwo");
}

#[test]
fn deepseek_gets_reasoning_with_every_reply_beside_tools() {
    let echo = Map::from_iter([("reasoning_content".into(), "a thought".into())]);
    let own = ModelReply { text: "Hi".into(), origin: "own".into(), echo, ..ModelReply::default() };
    let history = [user("1"), Message::Assistant(own.into()), user("2"), Message::assistant("Ho")];
    let dialect = Dialect { reasoning_content: Some(true), ..uncached(Api::Chat) };
    let messages = &sent(dialect, None, &with_tools(history))["messages"];
    assert_eq!(each(messages, "reasoning_content"), json!([null, "a thought", null, ""]));
}

#[test]
fn openrouter_is_asked_to_cache_and_to_reason_in_its_own_fields() {
    let dialect = Dialect { reasoning: Some(Reasoning::Low), ..Dialect::default() };
    let body = sent(dialect, Some("openrouter"), &with_tools([user("Go")]));
    assert_eq!(
        [&body["cache_control"]["type"], &body["reasoning"]["effort"]],
        ["ephemeral", "low"]
    );
}

#[test]
fn bounds_that_are_refused_become_words_and_the_schema_stays() {
    let list = json!({"type": "array", "maxItems": 3, "items": {"type": "string"}});
    let schema = json!({"type": "object", "properties": {"maximum": list}});
    let request =
        Request { schema: Some(ReplySchema { name: "s", schema }), ..with_tools([user("Go")]) };
    let refusal = "response_format: For 'array' type, property 'maxItems' is not supported";
    let refusal = CallFault::from_response(400, &reqwest::header::HeaderMap::new(), refusal);
    let in_words =
        json!({"type": "array", "items": {"type": "string"}, "description": "(maxItems: 3)"});
    for (dialect, at) in [
        (uncached(Api::Chat).after(&refusal, &request).unwrap(), "/response_format/json_schema"),
        (uncached(Api::Responses).after(&refusal, &request).unwrap(), "/text/format"),
        (uncached(Api::Messages), "/output_config/format"),
    ] {
        let body = sent(dialect, None, &request);
        assert_eq!(body.pointer(at).unwrap()["schema"]["properties"]["maximum"], in_words);
    }
}

#[test]
fn thinking_on_a_budget_pauses_for_a_turn_that_another_model_began() {
    let dialect = Dialect {
        reasoning: Some(Reasoning::Low),
        plea: ReasoningStyle::Reworded,
        ..uncached(Api::Messages)
    };
    let mut history = vec![user("Go"), calling(&["x"]), result("x")];
    assert_eq!(sent(dialect, None, &with_tools(history.clone())).get("thinking"), None);
    history.extend([Message::assistant("Done"), user("More")]);
    assert_eq!(sent(dialect, None, &with_tools(history))["thinking"]["budget_tokens"], 2048);
}

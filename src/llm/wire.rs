//! The body of a request. It borrows the prompt, which is copied only into the bytes to send.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::dialect::{Dialect, Structure};
use super::echo::unpack;
use super::reply::is_json_object;
use super::{Message, Request, Schema, ToolSpec};
use crate::protocol::{ModelReply, ToolCall};

/// Gemini takes this in place of a signature, on a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
/// LiteLLM puts a signature in a call's id, after this.
const SIGNATURE_IN_ID: &str = "__thought__";

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    messages: Vec<WireMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<WireTool<'a>>,
    #[serde(flatten)]
    options: Map<String, Value>,
}

#[derive(Default, Serialize)]
struct WireMessage<'a> {
    role: &'static str,
    content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WireCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(flatten)]
    echo: Option<Cow<'a, Map<String, Value>>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall<'a> {
    id: &'a str,
    function: WireFunction<'a>,
    #[serde(flatten)]
    echo: Option<Cow<'a, Map<String, Value>>>,
}

#[derive(Serialize)]
struct WireFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireTool<'a> {
    function: &'a ToolSpec,
}

/// Who a request is for.
pub struct Recipient<'a> {
    pub model: &'a str,
    pub origin: &'a str,
    pub params: &'a Map<String, Value>,
    pub dialect: Dialect,
}

impl<'a> Recipient<'a> {
    /// `messages` stand in for those of `request`, as they may have been shortened.
    pub fn body(&self, request: &'a Request, messages: &'a [Message]) -> Body<'a> {
        let mut messages = self.messages(messages);
        if let Some(schema) = request.schema.as_ref().filter(|_| self.dialect.describes_schema) {
            describe(schema, &mut messages);
        }
        let tools = request.tools.iter().map(|function| WireTool { function }).collect();
        Body { model: self.model, messages, tools, options: self.options(request) }
    }

    fn options(&self, request: &Request) -> Map<String, Value> {
        let mut options = self.params.clone();
        let streams = *options.entry("stream").or_insert(true.into()) == true;
        if streams && !self.dialect.omits_stream_options {
            options.entry("stream_options").or_insert_with(|| json!({"include_usage": true}));
        }
        if request.tools.is_empty() {
            // These are errors without tools.
            options.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
        } else if self.dialect.tools_without_reasoning {
            options.insert("reasoning_effort".into(), "none".into());
        }
        if self.dialect.is_ollama && request.wants_steadiness() {
            options.entry("temperature").or_insert(0.into());
        }
        let format = request.schema.as_ref().and_then(|schema| match self.dialect.structure {
            Structure::Schema => Some(json!({
                "type": "json_schema",
                "json_schema": {"name": schema.name, "strict": true, "schema": schema.schema},
            })),
            Structure::JsonMode => Some(json!({"type": "json_object"})),
            Structure::Prompt => None,
        });
        options.extend(format.map(|format| ("response_format".into(), format)));
        options
    }

    fn messages(&self, messages: &'a [Message]) -> Vec<WireMessage<'a>> {
        let mut answers_own_calls = true;
        let convert = |message: &'a Message| match message {
            Message::System(text) => WireMessage::new("system", text),
            Message::User(text) => WireMessage::new("user", text),
            Message::Media(media) => WireMessage::new("user", &media.name),
            Message::Assistant(reply) => {
                answers_own_calls = reply.origin == self.origin;
                self.assistant(reply, answers_own_calls)
            }
            Message::Tool { call_id, output } => WireMessage {
                tool_call_id: Some(id_for(call_id, answers_own_calls)),
                ..WireMessage::new("tool", output)
            },
        };
        messages.iter().map(convert).collect()
    }

    fn assistant(&self, reply: &'a ModelReply, is_own: bool) -> WireMessage<'a> {
        let mut message = WireMessage::new("assistant", &reply.text);
        if reply.tool_calls.is_empty() {
            return message;
        }
        message.content = message.content.filter(|text| !text.trim().is_empty());
        message.tool_calls = reply.tool_calls.iter().map(|call| self.call(call, is_own)).collect();
        message.echo = is_own.then(|| unpack(&reply.echo));
        match self.dialect.reasoning_content {
            Some(true) => {
                let echo = message.echo.get_or_insert_default().to_mut();
                echo.entry("reasoning_content").or_insert("".into());
            }
            Some(false) => {
                message.echo.get_or_insert_default().to_mut().remove("reasoning_content");
            }
            None => {}
        }
        message
    }

    fn call(&self, call: &'a ToolCall, is_own: bool) -> WireCall<'a> {
        let echo = if is_own {
            Some(unpack(&call.echo))
        } else {
            self.dialect.needs_signatures.then(|| {
                let signature = json!({"google": {"thought_signature": NO_SIGNATURE}});
                Cow::Owned(Map::from_iter([("extra_content".into(), signature)]))
            })
        };
        // Some servers parse past arguments, and would refuse every later request.
        let arguments = if is_json_object(&call.arguments) { &call.arguments } else { "{}" };
        WireCall {
            id: id_for(&call.id, is_own),
            function: WireFunction { name: &call.name, arguments },
            echo,
        }
    }
}

impl<'a> WireMessage<'a> {
    fn new(role: &'static str, content: &'a str) -> Self {
        Self { role, content: Some(content.into()), ..Self::default() }
    }
}

fn id_for(id: &str, is_own: bool) -> &str {
    id.split_once(SIGNATURE_IN_ID).filter(|_| !is_own).map_or(id, |(id, _)| id)
}

/// Adds to the system message, because some chat templates take only one.
fn describe(schema: &Schema, messages: &mut Vec<WireMessage>) {
    let Schema { name, schema } = schema;
    let rule = format!(
        "Answer with one JSON object and nothing else. Its JSON Schema ({name}):\n{schema}"
    );
    match messages.first_mut().filter(|first| first.role == "system") {
        Some(system) => {
            let before = system.content.as_deref().unwrap_or_default();
            system.content = Some(format!("{before}\n\n{rule}").into());
        }
        None => messages.insert(
            0,
            WireMessage { content: Some(rule.into()), ..WireMessage::new("system", "") },
        ),
    }
}

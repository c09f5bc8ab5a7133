//! The body of a request. It borrows the prompt, which is copied only into the bytes to send.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::api::Recipient;
use crate::api::turns::{AssistantTurn, Content, PastCall, PromptTurn};
use crate::dialect::OptionalPart;
use crate::media::{data_url, file_name, is_pdf};
use crate::{Message, Request};
use reyn_protocol::{Media, ToolSpec};

/// Gemini takes this in place of a signature, on a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
const OPENROUTER: Option<&str> = Some("openrouter");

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
    content: Option<WireContent<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WireCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<Cow<'a, str>>,
    #[serde(flatten)]
    echo: Map<String, Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum WireContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall<'a> {
    id: Cow<'a, str>,
    function: WireFunction<'a>,
    #[serde(flatten)]
    echo: Option<Cow<'a, Map<String, Value>>>,
}

#[derive(Serialize)]
struct WireFunction<'a> {
    name: Cow<'a, str>,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireTool<'a> {
    function: &'a ToolSpec,
}

pub fn body<'a>(to: &Recipient<'a>, request: &'a Request, messages: &'a [Message]) -> Body<'a> {
    let mut turns = to.turns(request, messages);
    if to.dialect.alternates {
        turns = alternating(turns);
    }
    let convert = |turn| match turn {
        PromptTurn::System(text) => WireMessage::new("system", Content::of(text)),
        PromptTurn::User(content) => WireMessage::new("user", content),
        PromptTurn::Assistant(said) => assistant(to, said, !request.tools.is_empty()),
        PromptTurn::Result { id, content } => {
            WireMessage { tool_call_id: Some(id), ..WireMessage::new("tool", content) }
        }
    };
    let mut body = Body {
        model: to.model,
        messages: turns.into_iter().map(convert).collect(),
        tools: request.tools.iter().map(|function| WireTool { function }).collect(),
        options: options(to, request),
    };
    if to.must_ask_for_caching() {
        body.ask_for_caching(to.provider == OPENROUTER, request.schema.is_none());
    }
    body
}

fn options(to: &Recipient, request: &Request) -> Map<String, Value> {
    let mut options = to.options(request);
    if options["stream"] == true && to.sends(OptionalPart::StreamOptions) {
        options.entry("stream_options").or_insert_with(|| json!({"include_usage": true}));
    }
    if to.dialect.tools_without_reasoning && !request.tools.is_empty() {
        options.entry("reasoning_effort").or_insert("none".into());
    }
    if let Some(effort) = to.effort() {
        match to.provider {
            OPENROUTER => options.entry("reasoning").or_insert(json!({"effort": effort})),
            _ => options.entry("reasoning_effort").or_insert(json!(effort)),
        };
    }
    if let Some(Value::Object(mut fields)) = to.format(request) {
        let mut format = json!({"type": fields.shift_remove("type")});
        if !fields.is_empty() {
            format["json_schema"] = fields.into();
        }
        options.insert("response_format".into(), format);
    }
    options
}

/// For chat templates in which the user speaks only after the assistant.
fn alternating(turns: Vec<PromptTurn>) -> Vec<PromptTurn> {
    let mut joined = Vec::with_capacity(turns.len());
    for turn in turns {
        match (joined.last_mut(), turn) {
            (Some(PromptTurn::User(before)), PromptTurn::User(content)) => {
                before.add(&content.text);
                before.media.extend(content.media);
            }
            (Some(PromptTurn::Result { .. }), turn @ PromptTurn::User(_)) => {
                joined.extend([
                    PromptTurn::Assistant(AssistantTurn::of("I have the results.")),
                    turn,
                ]);
            }
            (_, turn) => joined.push(turn),
        }
    }
    joined
}

fn assistant<'a>(to: &Recipient, said: AssistantTurn<'a>, offers_tools: bool) -> WireMessage<'a> {
    let has_calls = !said.calls.is_empty();
    let is_wanted = |field: &str| match field {
        "reasoning" => has_calls,
        "reasoning_content" => {
            (has_calls || offers_tools) && to.dialect.reasoning_content != Some(false)
        }
        _ => matches!(field, "reasoning_details" | "thinking_blocks"),
    };
    let fields = said.echo.iter().flat_map(|echo| echo.iter()).filter(|(name, _)| is_wanted(name));
    let mut echo: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    if to.dialect.reasoning_content == Some(true) && is_wanted("reasoning_content") {
        echo.entry("reasoning_content").or_insert("".into());
    }
    let text = Some(said.text).filter(|text| !has_calls || !text.trim().is_empty());
    WireMessage {
        role: "assistant",
        content: text.map(WireContent::Text),
        tool_calls: said.calls.into_iter().map(|it| call(to, it)).collect(),
        tool_call_id: None,
        echo,
    }
}

fn call<'a>(to: &Recipient, PastCall { id, name, arguments, echo }: PastCall<'a>) -> WireCall<'a> {
    let unsigned = || {
        let signature = json!({"google": {"thought_signature": NO_SIGNATURE}});
        Cow::Owned(Map::from_iter([("extra_content".into(), signature)]))
    };
    let echo = echo.or_else(|| to.dialect.needs_signatures.then(unsigned));
    WireCall { id, function: WireFunction { name, arguments }, echo }
}

impl Body<'_> {
    /// At the same places as in the Messages API.
    fn ask_for_caching(&mut self, marks_last_itself: bool, goes_on: bool) {
        let messages = &mut self.messages;
        let system = messages.first().is_some_and(|first| first.role == "system").then_some(0);
        let last_reply = messages.iter().rposition(|message| message.role == "assistant");
        let before = last_reply.and_then(|at| at.checked_sub(1));
        let last = messages.len().checked_sub(1).filter(|_| !marks_last_itself);
        let ends = [before, last].into_iter().flatten().filter(|_| goes_on);
        for at in system.into_iter().chain(ends) {
            messages[at].mark();
        }
        if marks_last_itself && goes_on {
            self.options.entry("cache_control").or_insert(json!({"type": "ephemeral"}));
        }
    }
}

impl<'a> WireMessage<'a> {
    fn new(role: &'static str, Content { text, media }: Content<'a>) -> Self {
        let content = if media.is_empty() {
            WireContent::Text(text)
        } else {
            let text = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
            WireContent::Parts(text.into_iter().chain(media.into_iter().map(part)).collect())
        };
        Self { role, content: Some(content), ..Self::default() }
    }

    fn mark(&mut self) {
        if let Some(WireContent::Text(text)) = &self.content
            && !text.trim().is_empty()
        {
            self.content = Some(WireContent::Parts(vec![json!({"type": "text", "text": text})]));
        }
        if let Some(WireContent::Parts(parts)) = &mut self.content
            && let Some(last) = parts.last_mut()
        {
            last["cache_control"] = json!({"type": "ephemeral"});
        }
    }
}

fn part(media: &Media) -> Value {
    if is_pdf(media) {
        json!({"type": "file", "file": {"filename": file_name(media), "file_data": data_url(media)}})
    } else {
        json!({"type": "image_url", "image_url": {"url": data_url(media)}})
    }
}

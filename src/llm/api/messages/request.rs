//! The body of a request, with its marks for the cache.

use ring::digest::{Context, SHA256};
use serde_json::{Map, Value, json};

use crate::api::blocks::{Part, parts};
use crate::api::turns::{Content, PromptTurn};
use crate::api::{Recipient, suggest};
use crate::dialect::{OptionalPart, ReasoningStyle};
use crate::echo::BINDING;
use crate::media::is_pdf;
use crate::{Message, Request};
use reyn_host::config::Reasoning;
use reyn_protocol::{Media, ToolSpec, text};

const LEAST_BUDGET: usize = 1024;

/// The messages so far, and a digest of all that was sent before their end.
struct Conversation {
    messages: Vec<(&'static str, Vec<Value>)>,
    digest: Context,
}

/// The body, and the digest of its prompt. Claude signs its thinking together with the whole
/// prompt, so a reply's thinking goes back only while what comes before it has that digest.
pub fn body(
    to: &Recipient,
    request: &Request,
    messages: &[Message],
) -> (Map<String, Value>, String) {
    let mut tools: Vec<_> = request.tools.iter().map(tool).collect();
    let mut system = Vec::new();
    let mut prompt = Conversation { messages: Vec::new(), digest: Context::new(&SHA256) };
    prompt.note(&tools);
    for (at, turn) in to.turns(request, messages).iter().enumerate() {
        match turn {
            PromptTurn::System(text) if at == 0 => {
                system.extend(text_block(text));
                prompt.note(&system);
            }
            PromptTurn::System(text) => prompt.add("user", text_block(text).into_iter().collect()),
            PromptTurn::User(content) => prompt.add("user", blocks(content)),
            PromptTurn::Result { id, content } => prompt.add("user", vec![result(id, content)]),
            PromptTurn::Assistant(said) => {
                let binds = said.field(BINDING).is_some_and(|digest| *digest == prompt.binding());
                prompt.add("assistant", parts(said, binds).into_iter().map(block).collect());
            }
        }
    }
    // The newer models do not continue a reply.
    if prompt.messages.last().is_none_or(|(role, _)| *role == "assistant") {
        prompt.add("user", text_block("Go on.").into_iter().collect());
    }
    let binding = prompt.binding();

    let mut body = options(to, request, prompt.can_think_on_a_budget());
    if to.sends(OptionalPart::CacheControl) && !body.contains_key("cache_control") {
        // Steps share their tools, and often their system prompt.
        mark(&mut tools);
        mark(&mut system);
        // A call with a schema is not continued, so writing it to the cache would only cost more.
        if request.schema.is_none() {
            prompt.mark_ends();
        }
    }
    let message = |(role, content): (&str, Vec<Value>)| {
        Value::from_iter([("role", Value::from(role)), ("content", content.into())])
    };
    let messages = prompt.messages.into_iter().map(message).collect();
    body.insert("model".into(), to.model.into());
    let lists = [("system", system), ("tools", tools), ("messages", messages)];
    for (field, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        body.insert(field.into(), list.into());
    }
    (body, binding)
}

fn options(to: &Recipient, request: &Request, can_think_on_a_budget: bool) -> Map<String, Value> {
    let mut options = to.options(request);
    let room = options.entry("max_tokens").or_insert(to.room.into()).as_u64().unwrap_or(0) as usize;
    let thinking = match (to.asked_reasoning(), to.dialect.plea) {
        (None, _) => None,
        (Some(Reasoning::None), ReasoningStyle::AsSet) => Some(json!({"type": "disabled"})),
        (Some(effort), ReasoningStyle::AsSet) => {
            suggest(&mut options, "output_config", "effort", json!(effort));
            Some(json!({"type": "adaptive", "display": "summarized"}))
        }
        // Models before Claude 4.6 take a number of tokens.
        (Some(effort), _) => {
            let wanted = match effort {
                Reasoning::None => 0,
                Reasoning::Low => 2048,
                Reasoning::Medium => 8192,
                Reasoning::High => 16_000,
            };
            let budget = wanted.min(room / 2);
            (can_think_on_a_budget && budget >= LEAST_BUDGET)
                .then(|| json!({"type": "enabled", "budget_tokens": budget}))
        }
    };
    if let Some(thinking) = thinking {
        options.entry("thinking").or_insert(thinking);
    }
    if let Some(schema) = to.format(request).as_ref().and_then(|format| format.get("schema")) {
        let format = json!({"type": "json_schema", "schema": schema});
        suggest(&mut options, "output_config", "format", format);
    }
    options
}

impl Conversation {
    fn note(&mut self, blocks: &[Value]) {
        for block in blocks {
            self.digest.update(block.to_string().as_bytes());
        }
    }

    fn binding(&self) -> String {
        text::fingerprint(self.digest.clone().finish().as_ref())
    }

    /// Roles have to alternate from the user on, and no message may be empty.
    fn add(&mut self, role: &'static str, blocks: Vec<Value>) {
        if blocks.is_empty() {
            return;
        }
        if self.messages.is_empty() && role == "assistant" {
            self.add("user", text_block("[The start is left out.]").into_iter().collect());
        }
        self.digest.update(role.as_bytes());
        self.note(&blocks);
        match self.messages.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ => self.messages.push((role, blocks)),
        }
    }

    /// This request's end, and that of the one before: the server looks back only 20 blocks from a
    /// mark, and one round of parallel calls can add more.
    fn mark_ends(&mut self) {
        let users = self.messages.iter_mut().rev().filter(|(role, _)| *role == "user");
        for (_, content) in users.take(2) {
            mark(content);
        }
    }

    /// On a budget, a turn of tool calls has to have begun with thinking.
    fn can_think_on_a_budget(&self) -> bool {
        let is_a = |block: &Value, kind| block["type"] == kind;
        let mut replies = self.messages.iter().rev().filter(|(role, _)| *role == "assistant");
        let in_turn =
            replies.by_ref().take_while(|(_, it)| it.iter().any(|it| is_a(it, "tool_use")));
        in_turn
            .last()
            .is_none_or(|(_, it)| is_a(&it[0], "thinking") || is_a(&it[0], "redacted_thinking"))
    }
}

fn mark(blocks: &mut [Value]) {
    if let Some(last) = blocks.last_mut() {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}

fn tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    json!({"name": name, "description": description, "input_schema": parameters})
}

/// Blank text is refused.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn blocks(Content { text, media }: &Content) -> Vec<Value> {
    let file = |media: &&Media| {
        let source = json!({"type": "base64", "media_type": media.mime, "data": media.data});
        json!({"type": if is_pdf(media) { "document" } else { "image" }, "source": source})
    };
    text_block(text).into_iter().chain(media.iter().map(file)).collect()
}

fn result(id: &str, content: &Content) -> Value {
    let mut result = json!({"type": "tool_result", "tool_use_id": id});
    result["content"] = if content.media.is_empty() {
        content.text.as_ref().into()
    } else {
        blocks(content).into()
    };
    result
}

fn block(part: Part) -> Value {
    match part {
        Part::Reasoning(block) => block,
        Part::Text { text, .. } => json!({"type": "text", "text": text}),
        Part::Call(call) => {
            let input: Map<_, _> = serde_json::from_str(call.arguments).unwrap_or_default();
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }
    }
}

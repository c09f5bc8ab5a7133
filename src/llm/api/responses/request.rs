//! The body of a request.

use serde_json::{Map, Value, json};

use crate::api::blocks::{Part, parts};
use crate::api::turns::{Content, PromptTurn};
use crate::api::{Recipient, suggest};
use crate::dialect::OptionalPart;
use crate::media::{data_url, file_name, is_pdf};
use crate::{Message, Request};
use reyn_host::config::Reasoning;
use reyn_protocol::{Media, ToolSpec, text};

pub fn body(to: &Recipient, request: &Request, messages: &[Message]) -> Map<String, Value> {
    let mut body = options(to, request);
    body.insert("model".into(), to.model.into());
    let mut input = Vec::new();
    for (at, turn) in to.turns(request, messages).iter().enumerate() {
        match turn {
            PromptTurn::System(text) if at == 0 => {
                body.insert("instructions".into(), text.as_ref().into());
                // Requests with one key reach the same cache, so all that start alike share it.
                if to.sends(OptionalPart::CacheKey) {
                    let key = format!("reyn-{:.24}", text::fingerprint(text.as_bytes()));
                    body.entry("prompt_cache_key").or_insert(key.into());
                }
            }
            PromptTurn::System(text) => input.push(message("system", text.as_ref().into())),
            PromptTurn::User(said) => input.push(message("user", content(said))),
            PromptTurn::Assistant(said) => input.extend(parts(said, true).into_iter().map(item)),
            PromptTurn::Result { id, content: output } => input.push(
                json!({"type": "function_call_output", "call_id": id, "output": content(output)}),
            ),
        }
    }
    // JSON mode is refused unless the input itself names JSON.
    if body.get("text").is_some_and(|text| text["format"]["type"] == "json_object") {
        input.push(message("user", "Answer in JSON.".into()));
    }
    body.insert("input".into(), input.into());
    if !request.tools.is_empty() {
        body.insert("tools".into(), request.tools.iter().map(tool).collect());
    }
    body
}

fn options(to: &Recipient, request: &Request) -> Map<String, Value> {
    let mut options = to.options(request);
    // `params` were written for chat completions if the model has sent reyn here.
    options.shift_remove("stream_options");
    for name in ["max_tokens", "max_completion_tokens"] {
        if let Some(most) = options.shift_remove(name) {
            options.entry("max_output_tokens").or_insert(most);
        }
    }
    let effort = options.shift_remove("reasoning_effort");
    if let Some(effort) = effort.or(to.effort().map(|effort| json!(effort))) {
        suggest(&mut options, "reasoning", "effort", effort);
    }
    let reasons = to.effort().map_or(to.reasons == Some(true), |effort| effort != Reasoning::None);
    if reasons && to.sends(OptionalPart::Summary) {
        suggest(&mut options, "reasoning", "summary", "auto".into());
    }
    if to.must_ask_for_caching() && request.schema.is_none() {
        options.entry("cache_control").or_insert(json!({"type": "ephemeral"}));
    }
    options.entry("store").or_insert(false.into());
    if to.reasons != Some(false) && to.sends(OptionalPart::EncryptedReasoning) {
        options.entry("include").or_insert(json!(["reasoning.encrypted_content"]));
    }
    if let Some(format) = to.format(request) {
        suggest(&mut options, "text", "format", format);
    }
    options
}

/// Unless `strict` is turned off, the model has to fill in every optional argument.
fn tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": name,
        "description": description,
        "parameters": parameters,
        "strict": false,
    })
}

fn message(role: &str, content: Value) -> Value {
    let mut message = json!({"type": "message", "role": role});
    message["content"] = content;
    message
}

/// Messages and calls go without their own ids, which the server would look up in vain.
fn item(part: Part) -> Value {
    match part {
        Part::Reasoning(item) => item,
        Part::Text { text, phase } => {
            let mut message = message("assistant", text.into());
            if let Some(phase) = phase {
                message["phase"] = phase.into();
            }
            message
        }
        Part::Call(call) => json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }),
    }
}

fn content(Content { text, media }: &Content) -> Value {
    if media.is_empty() {
        return text.as_ref().into();
    }
    let file = |media: &&Media| {
        if is_pdf(media) {
            json!({"type": "input_file", "filename": file_name(media), "file_data": data_url(media)})
        } else {
            json!({"type": "input_image", "image_url": data_url(media), "detail": "auto"})
        }
    };
    [json!({"type": "input_text", "text": text})]
        .into_iter()
        .chain(media.iter().map(file))
        .collect()
}

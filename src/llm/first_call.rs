//! Gets a small local model to call a tool, where it would only describe the call or make up its
//! result. Ollama ignores `tool_choice`, so the first call is asked for through a schema.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Message, ReplySchema, Request};
use reyn_protocol::{Finish, Live, ModelReply, Sink, ToolCall, ToolSpec, text};

const QUESTION: &str = include_str!("assets/prompts/first-call.md");
const NO_CALL: &str = "none";
/// So few tools were given to be used, and a small model passes over one that it does not know,
/// such as an MCP server's, unless the question names it. Of many, it would call one needlessly.
const MOST_NAMED: usize = 3;
const JSON_TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];

/// Answers `request` through `ask`, which is first asked which tool it needs, if none has run yet.
pub async fn complete<E, F: Future<Output = Result<ModelReply, E>>>(
    request: &Request,
    sink: &Sink,
    ask: impl Fn(Request, Sink) -> F,
) -> Result<ModelReply, E> {
    if request.tools.is_empty() || !request.asks_for_first_call {
        return ask(request.clone(), sink.clone()).await;
    }
    let mut choice = ask(question(request), without_text(sink)).await?;
    let text = std::mem::take(&mut choice.text);
    if choice.tool_calls.is_empty() && choice.finish == Finish::Stop {
        choice.tool_calls.extend(read_call(&text, &request.tools));
    }
    if !choice.tool_calls.is_empty() {
        return Ok(choice);
    }
    let mut reply = ask(request.clone(), sink.clone()).await?;
    reply.add_earlier(choice.usage);
    Ok(reply)
}

/// It starts as `request` does, so the model has read most of that by the time that it is sent.
fn question(request: &Request) -> Request {
    let mut question = request.clone();
    let functions = match request.tools.len() {
        ..=MOST_NAMED => format!("of {}", text::list(request.tools.iter().map(|tool| &tool.name))),
        _ => "function".to_owned(),
    };
    let words = QUESTION.trim_end().replace("{functions}", &functions);
    question.messages.push(Message::User(words.into()));
    let mut choices = call_schemas(&request.tools);
    choices.push(closed_object(json!({"name": {"const": NO_CALL}}), &["name"]));
    question.schema = Some(ReplySchema { name: "first_call", schema: json!({"anyOf": choices}) });
    question
}

fn without_text(sink: &Sink) -> Sink {
    let sink = sink.clone();
    Arc::new(move |live| {
        if !matches!(live, Live::Text(_)) {
            sink(live);
        }
    })
}

/// The call that `json` holds, if it is one of [`call_schemas`].
pub fn read_call(json: &str, tools: &[ToolSpec]) -> Option<ToolCall> {
    #[derive(Deserialize)]
    struct Call {
        name: String,
        arguments: Value,
    }
    let Call { name, arguments } = serde_json::from_str(json).ok()?;
    tools.iter().any(|tool| tool.name == name).then(|| ToolCall {
        id: super::reply::new_call_id(),
        name,
        arguments: arguments.to_string().into(),
        ..ToolCall::default()
    })
}

/// For each tool, the schema of its name and arguments.
pub fn call_schemas(tools: &[ToolSpec]) -> Vec<Value> {
    let call = |tool: &ToolSpec| {
        let properties =
            json!({"name": {"const": tool.name}, "arguments": object_shape(&tool.parameters)});
        closed_object(properties, &["name", "arguments"])
    };
    tools.iter().map(call).collect()
}

/// The part of a schema that any grammar compiler takes, so that one odd tool does not cost the
/// others. The tool itself checks the rest.
fn shape(schema: &Value) -> Value {
    if let Some(values) = schema["enum"].as_array().filter(|values| !values.is_empty()) {
        return json!({"enum": values});
    }
    match schema["type"].as_str() {
        Some("object") => object_shape(schema),
        Some("array") => json!({"type": "array", "items": shape(&schema["items"])}),
        Some(kind) if JSON_TYPES.contains(&kind) => json!({"type": kind}),
        _ => json!({"type": JSON_TYPES}),
    }
}

fn object_shape(schema: &Value) -> Value {
    let Some(properties) = schema["properties"].as_object() else {
        return json!({"type": "object"});
    };
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let required: Vec<_> = required.filter(|name| properties.contains_key(*name)).collect();
    let shapes: Map<_, _> = properties.iter().map(|(name, of)| (name.clone(), shape(of))).collect();
    closed_object(shapes.into(), &required)
}

fn closed_object(properties: Value, required: &[&str]) -> Value {
    let mut object = json!({"type": "object", "required": required, "additionalProperties": false});
    object["properties"] = properties;
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_keeps_only_what_every_grammar_takes() {
        let schema = json!({
            "type": "object",
            "required": ["tags", "absent"],
            "properties": {
                "tags": {"type": "array", "minItems": 1, "items": {"type": "string", "pattern": "(?=a)"}},
                "mode": {"type": "string", "enum": ["fast", "slow"]},
                "parent": {"$ref": "#/$defs/node"},
            },
        });
        let properties = json!({
            "tags": {"type": "array", "items": {"type": "string"}},
            "mode": {"enum": ["fast", "slow"]},
            "parent": {"type": JSON_TYPES},
        });
        assert_eq!(shape(&schema), closed_object(properties, &["tags"]));
    }
}

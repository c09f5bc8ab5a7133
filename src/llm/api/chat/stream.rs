//! Reads the chunks of a chat completion, in every dialect that servers are known to speak.

use serde::Deserialize;
use serde_json::Value;

use crate::api::{EventReader, text_of};
use crate::cost::Tokens;
use crate::fault::CallFault;
use crate::reply::{PartialReply, is_json_object, json_size};

/// Any field may be absent or null, and no set of values is closed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Value,
    x_groq: Value,
    error: Value,
    /// Without `choices`, this is an error that has no envelope.
    message: Option<String>,
    system_fingerprint: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    /// In place of `delta`, from a server that does not stream.
    message: Option<Delta>,
    finish_reason: Option<String>,
    error: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Delta {
    /// A string, or a list of parts.
    content: Value,
    refusal: Option<String>,
    reasoning: Value,
    reasoning_content: Value,
    reasoning_details: Option<Vec<Value>>,
    thinking_blocks: Option<Vec<Value>>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    extra_content: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct FunctionDelta {
    name: Option<String>,
    /// A piece of JSON text, or the whole object.
    arguments: Value,
}

#[derive(Debug, Default)]
pub struct Stream {
    /// The field that reasoning came in, which is the field that it goes back in.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Value>,
    thinking_blocks: Vec<Value>,
    /// The server's index for each call of the draft.
    indexes: Vec<Option<i64>>,
}

impl EventReader for Stream {
    type Event = Chunk;

    fn shows_ollama(chunk: &Chunk) -> bool {
        chunk.system_fingerprint == "fp_ollama"
    }

    fn has_tool_call(chunk: &Chunk) -> bool {
        let choices = chunk.choices.iter().flatten();
        let mut deltas = choices.flat_map(|choice| choice.delta.iter().chain(&choice.message));
        deltas.any(|delta| delta.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty()))
    }

    fn push(&mut self, chunk: Chunk, draft: &mut PartialReply) -> Result<(), CallFault> {
        // Some servers repeat a running total on each chunk, so the last one counts.
        let reported = [&chunk.usage, &chunk.x_groq["usage"]];
        draft.tokens = reported.into_iter().find_map(Tokens::of_chat).or(draft.tokens);
        refuse_error(&chunk.error)?;
        refuse_error(&chunk.x_groq["error"])?;
        if let (None, Some(message)) = (&chunk.choices, &chunk.message) {
            return Err(CallFault::from_stream(message));
        }

        let is_first = |choice: &Choice| choice.index.unwrap_or(0) == 0;
        for choice in chunk.choices.into_iter().flatten().filter(is_first) {
            refuse_error(&choice.error)?;
            if let Some(delta) = choice.delta.or(choice.message) {
                self.push_delta(delta, draft)?;
            }
            if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
                draft.end(&reason)?;
            }
        }
        Ok(())
    }

    fn close(self, draft: &mut PartialReply) {
        draft.reasoning_field = self.reasoning_field;
        let lists = [
            ("reasoning_details", self.reasoning_details),
            ("thinking_blocks", self.thinking_blocks),
        ];
        for (field, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            draft.echo.insert(field.into(), list.into());
        }
    }
}

impl Stream {
    fn push_delta(&mut self, delta: Delta, draft: &mut PartialReply) -> Result<(), CallFault> {
        let fields =
            [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((field, Value::String(piece))) =
            fields.into_iter().find(|(_, piece)| piece.as_str().is_some_and(|s| !s.is_empty()))
        {
            self.reasoning_field = Some(field);
            draft.reason(piece)?;
        }

        match delta.content {
            Value::String(text) => draft.write(text)?,
            Value::Array(parts) => {
                for part in &parts {
                    push_part(part, draft)?;
                }
            }
            _ => {}
        }
        if let Some(words) = delta.refusal {
            draft.refuse(words)?;
        }

        for detail in delta.reasoning_details.into_iter().flatten() {
            draft.grow(json_size(&detail))?;
            join_block(&mut self.reasoning_details, detail, "reasoning.text", "text");
        }
        for block in delta.thinking_blocks.into_iter().flatten() {
            draft.grow(json_size(&block))?;
            join_block(&mut self.thinking_blocks, block, "thinking", "thinking");
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.push_call(call, draft))
    }

    fn push_call(&mut self, delta: CallDelta, draft: &mut PartialReply) -> Result<(), CallFault> {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.unwrap_or_default(), function.name.unwrap_or_default());
        let arguments = match function.arguments {
            Value::String(piece) => piece,
            Value::Null => String::new(),
            object => object.to_string(),
        };
        draft.grow(arguments.len() + json_size(&delta.extra_content))?;

        let mut continued = self.continued_call(delta.index, &id, &name, draft);
        if let Some(so_far) = continued.map(|position| &draft.calls[position].arguments)
            && !name.is_empty()
            && arguments.starts_with('{')
            && is_json_object(so_far)
        {
            // A whole call again is a repeat, or else a second one with the same id and index.
            if *so_far == arguments {
                return Ok(());
            }
            continued = None;
        }
        let position = if let Some(position) = continued {
            position
        } else {
            self.indexes.push(delta.index);
            draft.open_call(&id, &name)?
        };
        let call = &mut draft.calls[position];
        if call.name.is_empty() {
            call.name = name;
        }
        call.arguments.push_str(&arguments);
        if !delta.extra_content.is_null() {
            call.echo.insert("extra_content".into(), delta.extra_content);
        }
        Ok(())
    }

    /// The call that a delta adds to, or `None` if it starts one. Ids can be trusted more than
    /// indexes, which some servers leave out or never raise.
    fn continued_call(
        &self,
        index: Option<i64>,
        id: &str,
        name: &str,
        draft: &PartialReply,
    ) -> Option<usize> {
        let same_index = |&position: &usize| {
            index.is_none() || self.indexes[position].is_none_or(|own| Some(own) == index)
        };
        if !id.is_empty() {
            let with_id = draft.calls_with_id(id);
            let same_call = with_id.iter().copied().rfind(same_index);
            return same_call.or(with_id.last().copied().filter(|_| name.is_empty()));
        }
        let by_index = (0..self.indexes.len()).rfind(same_index);
        if name.is_empty() {
            return by_index.or(self.indexes.len().checked_sub(1));
        }
        by_index.filter(|&position| {
            let call = &draft.calls[position];
            call.name.is_empty() || (call.name == name && !is_json_object(&call.arguments))
        })
    }
}

fn push_part(part: &Value, draft: &mut PartialReply) -> Result<(), CallFault> {
    let text = text_of(&part["text"]).to_owned();
    match text_of(&part["type"]) {
        "refusal" => draft.refuse(text_of(&part["refusal"]).to_owned()),
        "thinking" | "reasoning" | "reasoning_text" => draft.reason(text),
        _ => draft.write(text),
    }
}

fn refuse_error(error: &Value) -> Result<(), CallFault> {
    match error {
        Value::Null | Value::Bool(false) => Ok(()),
        error => Err(CallFault::from_stream(&error.to_string())),
    }
}

/// Blocks of one `kind` stream in pieces, and their signature covers the whole `text` field.
fn join_block(blocks: &mut Vec<Value>, piece: Value, kind: &str, text: &str) {
    let is_open = |block: &&mut Value| {
        block["type"] == kind
            && piece["type"] == kind
            && block["index"] == piece["index"]
            && block["signature"].as_str().is_none_or(str::is_empty)
    };
    match (blocks.last_mut().filter(is_open), piece) {
        (Some(Value::Object(block)), Value::Object(piece)) => {
            for (field, value) in piece.into_iter().filter(|(_, value)| !value.is_null()) {
                match (block.get_mut(&field), value) {
                    (Some(Value::String(so_far)), Value::String(more)) if field == text => {
                        so_far.push_str(&more);
                    }
                    (_, value) => drop(block.insert(field, value)),
                }
            }
        }
        (_, piece) => blocks.push(piece),
    }
}

//! Puts a reply together from streamed chunks, in every dialect that servers are known to speak.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::Sink;
use super::echo::pack;
use super::fault::{Cause, Fault};
use super::halves::{self, Halves};
use super::think::Thinking;
use crate::protocol::limits::RESULT_BYTES;
use crate::protocol::{Finish, Live, ModelReply, ToolCall, Usage};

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

impl Chunk {
    pub fn is_from_ollama(&self) -> bool {
        self.system_fingerprint == "fp_ollama"
    }

    pub fn has_tool_call(&self) -> bool {
        let choices = self.choices.iter().flatten();
        let mut deltas = choices.flat_map(|choice| choice.delta.iter().chain(&choice.message));
        deltas.any(|delta| delta.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty()))
    }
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
struct Call {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Value,
}

#[derive(Debug, Default)]
pub struct Assembler {
    text: String,
    reasoning: String,
    thinking: Thinking,
    text_halves: Halves,
    reasoning_halves: Halves,
    /// The field that reasoning came in, which is the field that it goes back in.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Value>,
    thinking_blocks: Vec<Value>,
    calls: Vec<Call>,
    usage: Option<Usage>,
    finish: Option<Finish>,
    bytes: usize,
}

impl Assembler {
    /// The size of the reply so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn push(&mut self, chunk: Chunk, sink: &Sink) -> Result<(), Fault> {
        refuse_error(&chunk.error)?;
        refuse_error(&chunk.x_groq["error"])?;
        if let (None, Some(message)) = (&chunk.choices, &chunk.message) {
            return Err(Fault::from_stream(message));
        }
        // Some servers repeat a running total on each chunk, so the last one counts.
        self.usage = usage(&chunk.usage).or_else(|| usage(&chunk.x_groq["usage"])).or(self.usage);

        let is_first = |choice: &Choice| choice.index.unwrap_or(0) == 0;
        for choice in chunk.choices.into_iter().flatten().filter(is_first) {
            refuse_error(&choice.error)?;
            if let Some(delta) = choice.delta.or(choice.message) {
                self.push_delta(delta, sink)?;
            }
            if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
                // A later `stop` must not hide that the reply was cut short.
                let cut_short = self.finish.filter(|finish| *finish != Finish::Stop);
                self.finish = cut_short.or(Some(finish(&reason)?));
            }
        }
        Ok(())
    }

    fn push_delta(&mut self, delta: Delta, sink: &Sink) -> Result<(), Fault> {
        let fields =
            [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((field, Value::String(piece))) =
            fields.into_iter().find(|(_, piece)| piece.as_str().is_some_and(|s| !s.is_empty()))
        {
            self.grow(piece.len())?;
            self.reasoning_field = Some(field);
            let piece = self.reasoning_halves.join(piece);
            self.show(Live::Reasoning(piece), sink);
        }

        let mut content = match delta.content {
            Value::String(text) => text,
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            _ => String::new(),
        };
        content.extend(delta.refusal);
        self.grow(content.len())?;
        for piece in self.thinking.split(self.text_halves.join(content)).into_iter().flatten() {
            self.show(piece, sink);
        }

        for detail in delta.reasoning_details.into_iter().flatten() {
            self.grow(size(&detail))?;
            join_block(&mut self.reasoning_details, detail, "reasoning.text", "text");
        }
        for block in delta.thinking_blocks.into_iter().flatten() {
            self.grow(size(&block))?;
            join_block(&mut self.thinking_blocks, block, "thinking", "thinking");
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.push_call(call))
    }

    fn show(&mut self, piece: Live, sink: &Sink) {
        match &piece {
            Live::Text(text) => self.text.push_str(text),
            Live::Reasoning(text) => self.reasoning.push_str(text),
            _ => {}
        }
        sink(piece);
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        if self.bytes > RESULT_BYTES {
            return Err(Fault::new(Cause::TooLarge, "reply too long"));
        }
        Ok(())
    }

    fn push_call(&mut self, delta: CallDelta) -> Result<(), Fault> {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.unwrap_or_default(), function.name.unwrap_or_default());
        let arguments = match function.arguments {
            Value::String(piece) => piece,
            Value::Null => String::new(),
            object => object.to_string(),
        };
        self.grow(arguments.len() + size(&delta.extra_content))?;

        let position = if let Some(position) = self.continued_call(delta.index, &id, &name) {
            position
        } else {
            self.grow(size_of::<Call>() + id.len() + name.len())?;
            self.calls.push(Call { index: delta.index, id, ..Call::default() });
            self.calls.len() - 1
        };
        let call = &mut self.calls[position];
        if call.name.is_empty() {
            call.name = name;
        }
        call.arguments.push_str(&arguments);
        if !delta.extra_content.is_null() {
            call.extra_content = delta.extra_content;
        }
        Ok(())
    }

    /// The call that a delta adds to, or `None` if it starts one. Ids can be trusted more than
    /// indexes, which some servers leave out or never raise.
    fn continued_call(&self, index: Option<i64>, id: &str, name: &str) -> Option<usize> {
        let same_index =
            |call: &Call| index.is_none() || call.index.is_none() || call.index == index;
        if !id.is_empty() {
            let same_call = |call: &Call| call.id == id && (name.is_empty() || same_index(call));
            return self.calls.iter().rposition(same_call);
        }
        let by_index = self.calls.iter().rposition(same_index);
        if name.is_empty() {
            return by_index.or(self.calls.len().checked_sub(1));
        }
        by_index.filter(|&position| {
            let call = &self.calls[position];
            call.name.is_empty() || (call.name == name && !is_json_object(&call.arguments))
        })
    }

    /// The reply, and its usage if the server gave one. Only a finish reason shows that a stream
    /// is whole: a server that fails midway may still end it cleanly.
    pub fn finish(mut self, sink: &Sink) -> Result<(ModelReply, Option<Usage>), Fault> {
        let finish = self
            .finish
            .ok_or_else(|| Fault::new(Cause::Transient, "the stream ended before the reply did"))?;
        let held = [
            self.reasoning_halves.rest().map(Live::Reasoning),
            self.thinking.rest(),
            self.text_halves.rest().map(Live::Text),
        ];
        held.into_iter().flatten().for_each(|rest| self.show(rest, sink));
        // A call that was cut short must not run.
        self.calls.retain(|call| finish == Finish::Stop && !call.name.is_empty());

        // Only a turn with tool calls is ever wanted back with its reasoning.
        let mut echo = Map::new();
        if !self.calls.is_empty() {
            echo.extend(
                self.reasoning_field.map(|field| (field.into(), self.reasoning.as_str().into())),
            );
            let lists = [
                ("reasoning_details", self.reasoning_details),
                ("thinking_blocks", self.thinking_blocks),
            ];
            for (field, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
                let mut list = Value::from(list);
                halves::mend_value(&mut list);
                echo.insert(field.into(), pack(list));
            }
        }
        let reply = ModelReply {
            text: self.text.into(),
            reasoning: self.reasoning.into(),
            tool_calls: self.calls.into_iter().map(ToolCall::from).collect(),
            finish,
            echo,
            ..ModelReply::default()
        };
        Ok((reply, self.usage))
    }
}

impl From<Call> for ToolCall {
    fn from(call: Call) -> Self {
        let signature = Some(call.extra_content).filter(|content| !content.is_null());
        Self {
            id: if call.id.is_empty() { new_call_id() } else { call.id },
            name: call.name,
            arguments: if call.arguments.trim().is_empty() {
                "{}".into()
            } else {
                halves::mend_json(&call.arguments).into()
            },
            echo: signature
                .map(|content| ("extra_content".into(), pack(content)))
                .into_iter()
                .collect(),
        }
    }
}

pub fn new_call_id() -> String {
    format!("call_{:016x}", fastrand::u64(..))
}

pub fn is_json_object(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('{') && text.ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn refuse_error(error: &Value) -> Result<(), Fault> {
    match error {
        Value::Null | Value::Bool(false) => Ok(()),
        error => Err(Fault::from_stream(&error.to_string())),
    }
}

fn finish(reason: &str) -> Result<Finish, Fault> {
    let broken =
        |cause| Err(Fault::new(cause, format!("the server ended the reply with {reason:?}")));
    match reason.to_ascii_lowercase().as_str() {
        "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
            Ok(Finish::Length)
        }
        "content_filter" | "safety" | "recitation" | "refusal" => Ok(Finish::Filtered),
        "error" | "abort" | "aborted" => broken(Cause::Transient),
        "insufficient_system_resource" => broken(Cause::Overloaded),
        _ => Ok(Finish::Stop),
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let input_tokens = usage["prompt_tokens"].as_u64()?;
    let completion = usage["completion_tokens"].as_u64().unwrap_or(0);
    // Thinking is billed as output, but some servers count it only in the total.
    let rest = usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input_tokens);
    let cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
    Some(Usage { input_tokens, cached_tokens, output_tokens: completion.max(rest), dollars: None })
}

fn size(value: &Value) -> usize {
    if value.is_null() { 0 } else { value.to_string().len() }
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

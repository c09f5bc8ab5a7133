//! Puts one reply together from its pieces, whichever API they came through.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::cost::Tokens;
use super::echo::{self, pack};
use super::fault::{CallFault, FaultCause};
use super::halves::{self, SurrogateJoiner};
use super::secrets::{ProviderKeys, StreamMasker};
use super::think::{Thinking, split_at_closing_tag};
use reyn_protocol::limits::RESULT_BYTES;
use reyn_protocol::text::paragraphs;
use reyn_protocol::{Api, Finish, Live, ModelReply, Sink, ToolCall};

#[derive(Debug, Default)]
pub struct PartialCall {
    id: String,
    pub name: String,
    pub arguments: String,
    pub echo: Map<String, Value>,
}

/// The answer or the reasoning, as it is shown and stored.
#[derive(Default)]
struct Channel {
    halves: SurrogateJoiner,
    veil: StreamMasker,
    text: String,
}

pub struct PartialReply<'a> {
    sink: &'a Sink,
    secrets: &'a ProviderKeys,
    answer: Channel,
    reasoning: Channel,
    thinking: Thinking,
    pub calls: Vec<PartialCall>,
    positions: HashMap<String, Vec<usize>>,
    pub blocks: Vec<Block>,
    pub echo: Map<String, Value>,
    /// The field of `echo` in which the reasoning goes back.
    pub reasoning_field: Option<&'static str>,
    pub tokens: Option<Tokens>,
    finish: Option<Finish>,
    /// The text is a refusal, whatever reason the server gives for its end.
    is_refusal: bool,
    bytes: usize,
}

impl<'a> PartialReply<'a> {
    pub fn new(sink: &'a Sink, secrets: &'a ProviderKeys) -> Self {
        Self {
            sink,
            secrets,
            answer: Channel::default(),
            reasoning: Channel::default(),
            thinking: Thinking::default(),
            calls: Vec::new(),
            positions: HashMap::new(),
            blocks: Vec::new(),
            echo: Map::new(),
            reasoning_field: None,
            tokens: None,
            finish: None,
            is_refusal: false,
            bytes: 0,
        }
    }

    /// The size of the reply so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), CallFault> {
        self.bytes += bytes;
        if self.bytes > RESULT_BYTES {
            return Err(CallFault::new(FaultCause::TooLarge, "reply too long"));
        }
        Ok(())
    }

    /// Adds to the answer.
    pub fn write(&mut self, piece: String) -> Result<(), CallFault> {
        self.grow(piece.len())?;
        let whole = self.answer.halves.join(piece);
        for piece in self.thinking.split(whole).into_iter().flatten() {
            self.show(piece);
        }
        Ok(())
    }

    /// Adds to the words with which the model refuses to answer.
    pub fn refuse(&mut self, piece: String) -> Result<(), CallFault> {
        self.is_refusal |= !piece.trim().is_empty();
        self.write(piece)
    }

    pub fn reason(&mut self, piece: String) -> Result<(), CallFault> {
        self.grow(piece.len())?;
        let whole = self.reasoning.halves.join(piece);
        self.show(Live::Reasoning(whole));
        Ok(())
    }

    /// Marks a new block of text, which starts with the next piece of the answer.
    pub fn open_text(&mut self) -> Result<usize, CallFault> {
        self.open(Block::Text {
            start: self.answer.text.len() + self.answer.veil.held(),
            phase: None,
        })
    }

    /// Gives the block's position.
    pub fn open(&mut self, block: Block) -> Result<usize, CallFault> {
        self.grow(size_of::<Block>())?;
        self.blocks.push(block);
        Ok(self.blocks.len() - 1)
    }

    /// Gives the call's position.
    pub fn open_call(&mut self, id: &str, name: &str) -> Result<usize, CallFault> {
        self.grow(size_of::<PartialCall>() + id.len() + name.len())?;
        let sharers = self.positions.entry(id.to_owned()).or_default();
        // A result finds its call by the id, so no two may share one.
        let id = if id.is_empty() || !sharers.is_empty() { new_call_id() } else { id.to_owned() };
        sharers.push(self.calls.len());
        self.calls.push(PartialCall { id, name: name.to_owned(), ..PartialCall::default() });
        self.blocks.push(Block::Call);
        Ok(self.calls.len() - 1)
    }

    /// The positions of the calls to which the server gave this id.
    pub fn calls_with_id(&self, id: &str) -> &[usize] {
        self.positions.get(id).map_or(&[], Vec::as_slice)
    }

    /// Takes the server's reason for ending the reply.
    pub fn end(&mut self, reason: &str) -> Result<(), CallFault> {
        // A later `stop` must not hide that the reply was cut short.
        let cut_short = self.finish.filter(|finish| *finish != Finish::Stop);
        self.finish = cut_short.or(Some(finish(reason)?));
        Ok(())
    }

    fn show(&mut self, piece: Live) {
        let (channel, kind, piece): (_, fn(String) -> Live, _) = match piece {
            Live::Text(piece) => (&mut self.answer, Live::Text, piece),
            Live::Reasoning(piece) => (&mut self.reasoning, Live::Reasoning, piece),
            _ => return,
        };
        let piece = channel.veil.pass(piece, self.secrets);
        channel.add(piece, kind, self.sink);
    }

    /// Only a finish reason shows that a stream is whole: a server that fails midway may still end
    /// it cleanly.
    pub fn finish(&mut self, api: Api) -> Result<ModelReply, CallFault> {
        let ending = self.finish.ok_or_else(|| {
            CallFault::new(FaultCause::Transient, "the stream ended before the reply did")
        })?;
        let finish = if self.is_refusal { Finish::Filtered } else { ending };
        let held = [
            self.reasoning.halves.rest().map(Live::Reasoning),
            self.thinking.rest(),
            self.answer.halves.rest().map(Live::Text),
        ];
        for rest in held.into_iter().flatten() {
            self.show(rest);
        }
        let mut reasoning = self.reasoning.finish(Live::Reasoning, self.sink);
        let mut text = self.answer.finish(Live::Text, self.sink);

        let mut echo = self.stored(self.echo.clone());
        echo.extend(self.reasoning_field.map(|field| (field.into(), reasoning.as_str().into())));
        if let Some(start) = self.start_of_final_answer(&text) {
            let answer = text.split_off(start);
            reasoning = paragraphs([&reasoning, &text]);
            text = answer;
            self.drop_text_before(start);
        }
        if let Some((thoughts, answer)) = split_at_closing_tag(&text) {
            reasoning = paragraphs([reasoning.as_str(), thoughts]);
            let start = text.len() - answer.len();
            text.drain(..start);
            self.drop_text_before(start);
        }
        if let Some(field) = echo::blocks_field(api) {
            let blocks = serde_json::to_value(&self.blocks).unwrap_or_default();
            echo.extend(self.stored(Map::from_iter([(field.into(), blocks)])));
        }
        // A call that was cut short must not run.
        let calls = std::mem::take(&mut self.calls).into_iter();
        let calls = calls.filter(|call| finish == Finish::Stop && !call.name.is_empty());
        Ok(ModelReply {
            text: text.into(),
            reasoning: reasoning.into(),
            tool_calls: calls.map(|call| self.tool_call(call)).collect(),
            finish,
            api: Some(api),
            echo,
            ..ModelReply::default()
        })
    }

    /// Through the Responses API, a model may write commentary, such as a draft, before its answer.
    fn start_of_final_answer(&self, text: &str) -> Option<usize> {
        let mut has_commentary = false;
        for block in &self.blocks {
            let Block::Text { start, phase: Some(phase) } = block else { continue };
            if has_commentary && phase == "final_answer" {
                return Some(text.floor_char_boundary(*start));
            }
            has_commentary |= phase == "commentary";
        }
        None
    }

    fn drop_text_before(&mut self, offset: usize) {
        for block in &mut self.blocks {
            if let Block::Text { start, .. } = block {
                *start = start.saturating_sub(offset);
            }
        }
    }

    fn tool_call(&self, call: PartialCall) -> ToolCall {
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        ToolCall {
            id: self.secrets.hide_in_reply(call.id),
            name: self.secrets.hide_in_reply(halves::mend(call.name)),
            arguments: self.secrets.hide_in_arguments(halves::mend_json(arguments)).into(),
            echo: self.stored(call.echo),
        }
    }

    fn stored(&self, mut fields: Map<String, Value>) -> Map<String, Value> {
        for value in fields.values_mut() {
            self.clean(value);
            *value = pack(value.take());
        }
        fields
    }

    fn clean(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = self.secrets.hide_in_reply(halves::mend(std::mem::take(text)));
            }
            Value::Array(items) => {
                for item in items.iter_mut() {
                    self.clean(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.clean(field);
                }
            }
            _ => {}
        }
    }
}

impl Channel {
    fn add(&mut self, piece: String, kind: fn(String) -> Live, sink: &Sink) {
        if !piece.is_empty() {
            self.text.push_str(&piece);
            sink(kind(piece));
        }
    }

    fn finish(&mut self, kind: fn(String) -> Live, sink: &Sink) -> String {
        let rest = self.veil.rest();
        self.add(rest, kind, sink);
        std::mem::take(&mut self.text)
    }
}

pub fn new_call_id() -> String {
    format!("call_{:016x}", fastrand::u64(..))
}

pub fn is_json_object(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('{') && text.ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub fn json_size(value: &Value) -> usize {
    if value.is_null() { 0 } else { value.to_string().len() }
}

fn finish(reason: &str) -> Result<Finish, CallFault> {
    let broken =
        |cause| Err(CallFault::new(cause, format!("the server ended the reply with {reason:?}")));
    let lower = reason.to_ascii_lowercase();
    // Gemini adds a detail after a colon.
    match lower.split(':').next().unwrap_or_default().trim() {
        "length"
        | "max_tokens"
        | "max_output_tokens"
        | "max_completion_tokens"
        | "model_length"
        | "model_context_window_exceeded"
        | "incomplete"
        | "pause_turn" => Ok(Finish::Length),
        "content_filter"
        | "content_filtered"
        | "sensitive"
        | "language"
        | "safety"
        | "recitation"
        | "refusal"
        | "prohibited_content"
        | "blocklist"
        | "spii"
        | "image_safety"
        | "guardrail_intervened" => Ok(Finish::Filtered),
        "function_call_filter"
        | "malformed_function_call"
        | "unexpected_tool_call"
        | "schema_enforcement_failed" => broken(FaultCause::BadGeneration),
        "error" | "abort" | "aborted" | "cancelled" | "network_error" => {
            broken(FaultCause::Transient)
        }
        "insufficient_system_resource" => broken(FaultCause::Overloaded),
        _ => Ok(Finish::Stop),
    }
}

/// Text and calls are only pointed at, so they are stored once and can still be shortened.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "block", rename_all = "snake_case")]
pub enum Block {
    /// As the provider sent it.
    Reasoning {
        item: Value,
    },
    Text {
        start: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        phase: Option<String>,
    },
    Call,
}

//! Turns a model's predictions into one reply, token by token.

use encoding_rs::{Decoder, UTF_8};
use llguidance::Matcher;

use super::error::{Error, Result};
use super::model::Model;
use super::prompt::TOOL_CALL;
use super::request::{Request, Tools};
use super::{Options, sampler};
use reyn_protocol::{Finish, Live, ModelReply, Sink, ToolCall, Usage};

/// Tokens that may repeat freely. The items of a JSON list have more in common than sentences do.
const PROSE_REPEAT: usize = 8;
const JSON_REPEAT: usize = 40;

pub struct Writer {
    options: Options,
    tools: Option<Tools>,
    sink: Sink,
    /// Set from the start for a schema, and from the opening of a tool call.
    grammar: Option<Matcher>,
    tokens: Vec<u32>,
    decoder: Decoder,
    text: String,
    /// How much of `text` has gone to the sink.
    streamed: usize,
    /// Where in `text` a tool call opens.
    call: Option<usize>,
    finish: Option<Finish>,
}

impl Writer {
    pub fn new(model: &Model, request: &Request, options: Options, sink: Sink) -> Result<Self> {
        let grammar = request.schema.as_ref().map(|schema| model.grammars.json(&schema.schema));
        Ok(Self {
            options,
            tools: request.tools.clone(),
            sink,
            grammar: grammar.transpose()?,
            tokens: Vec::new(),
            decoder: UTF_8.new_decoder_without_bom_handling(),
            text: String::new(),
            streamed: 0,
            call: None,
            finish: None,
        })
    }

    pub fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    /// Writes the token that `logits` predict, and any that the grammar then dictates. Returns them.
    pub fn write(&mut self, model: &Model, logits: Vec<f32>) -> Result<Vec<u32>> {
        let token = self.choose(model, logits)?;
        if token == model.vocabulary.turn_end {
            self.finish = Some(Finish::Stop);
            return Ok(Vec::new());
        }
        let start = self.tokens.len();
        self.push(model, token);
        if let Some(grammar) = &mut self.grammar {
            grammar.consume_token(token).map_err(Error::from_library)?;
        } else if let Some(tools) = &self.tools
            && self.text.ends_with(TOOL_CALL)
        {
            self.call = Some(self.text.len() - TOOL_CALL.len());
            self.grammar = Some(model.grammars.tool_call(">[", &tools.call_schemas)?);
        } else if let Some(tools) = &self.tools
            && Some(token) == model.vocabulary.call_marker()
        {
            self.call = Some(self.text.len());
            self.grammar = Some(model.grammars.tool_call("[", &tools.call_schemas)?);
        }
        if let Some(grammar) = &mut self.grammar {
            let forced = grammar.consume_ff_tokens();
            if let Some(error) = grammar.get_error() {
                return Err(Error::from_library(error));
            }
            self.finish = grammar.is_stopped().then_some(Finish::Stop);
            for token in forced {
                self.push(model, token);
            }
        }
        if self.tokens.len() >= self.options.max_tokens {
            self.finish.get_or_insert(Finish::Length);
        }
        self.stream(self.call.unwrap_or_else(|| self.text.len() - self.possible_call()));
        Ok(self.tokens[start..].to_vec())
    }

    fn choose(&mut self, model: &Model, mut logits: Vec<f32>) -> Result<u32> {
        let vocabulary = &model.vocabulary;
        logits.truncate(vocabulary.size());
        let token = if let Some(grammar) = &mut self.grammar {
            let mask = grammar.compute_mask_or_eos().map_err(Error::from_library)?;
            sampler::discourage_repeats(&mut logits, &self.tokens, JSON_REPEAT);
            sampler::sample(&logits, 0.0, |token| mask.is_allowed(token))
        } else {
            let may_end = !self.text.trim().is_empty();
            sampler::discourage_repeats(&mut logits, &self.tokens, PROSE_REPEAT);
            sampler::sample(&logits, self.options.temperature, |token| {
                let opens_call = self.tools.is_some() && Some(token) == vocabulary.call_marker();
                vocabulary.bytes(token).is_some()
                    || opens_call
                    || (may_end && token == vocabulary.turn_end)
            })
        };
        token.ok_or_else(|| Error::Invalid("its weights are damaged: they predict nothing".into()))
    }

    fn push(&mut self, model: &Model, token: u32) {
        self.tokens.push(token);
        let bytes = model.vocabulary.bytes(token).unwrap_or_default();
        self.text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut self.text, false);
    }

    /// How many bytes at the end of the text may yet turn out to open a tool call.
    fn possible_call(&self) -> usize {
        let opens = |&length: &usize| self.text.ends_with(&TOOL_CALL[..length]);
        match self.text.trim_start().chars().next() {
            _ if self.tools.is_none() => 0,
            None | Some('[') => self.text.len(),
            Some(_) => (1..TOOL_CALL.len()).rfind(opens).unwrap_or(0),
        }
    }

    fn stream(&mut self, end: usize) {
        if end > self.streamed {
            (self.sink)(Live::Text(self.text[self.streamed..end].to_owned()));
            self.streamed = end;
        }
    }

    /// A tool call that was cut short is left out.
    pub fn into_reply(mut self, prompt_tokens: usize) -> ModelReply {
        let finish = self.finish.unwrap_or(Finish::Length);
        let marked = self.call.unwrap_or(self.text.len());
        let found = match &self.tools {
            Some(tools) if finish == Finish::Stop => {
                calls_in(&self.text, self.call, &*tools.read_call)
            }
            _ => None,
        };
        let (end, tool_calls) = found.unwrap_or((marked, Vec::new()));
        self.stream(end);
        let usage = Usage {
            input_tokens: prompt_tokens as u64,
            output_tokens: self.tokens.len() as u64,
            ..Usage::default()
        };
        let text = self.text[..end].into();
        ModelReply { text, tool_calls, finish, usage, ..ModelReply::default() }
    }
}

/// With where they start. Granite often leaves out its marker, and writes the list alone.
fn calls_in(
    text: &str,
    marked: Option<usize>,
    read_call: &dyn Fn(&str) -> Option<ToolCall>,
) -> Option<(usize, Vec<ToolCall>)> {
    if let Some(start) = marked {
        return Some((start, vec![read_call(text[start..].split_once('[')?.1)?]));
    }
    let list: Vec<serde_json::Value> = serde_json::from_str(text).ok()?;
    let calls = list.iter().map(|call| read_call(&call.to_string()));
    calls.collect::<Option<Vec<_>>>().filter(|calls| !calls.is_empty()).map(|calls| (0, calls))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_list_is_a_call_only_if_it_is_all_and_names_a_tool() {
        let read_call = |json: &str| json.contains("look").then(ToolCall::default);
        let read = |text: &str, marked| {
            calls_in(text, marked, &read_call).map(|(start, calls)| (start, calls.len()))
        };
        let call = r#"{"name": "look", "arguments": {}}"#;
        assert_eq!(read(&format!(" [{call}, {call}]"), None), Some((0, 2)));
        assert_eq!(read(&format!("So: [{call}"), Some(4)), Some((4, 1)));
        for text in [format!("Write [{call}]"), format!("[{call}, 1]"), "[]".into()] {
            assert_eq!(read(&text, None), None);
        }
        assert_eq!(read(&format!("[{}]", call.replace("look", "other")), None), None);
    }
}

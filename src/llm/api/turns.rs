//! A history as any API takes it, whichever models and APIs it came from: each call has a valid id
//! of its own and one result, and reasoning goes back only to its maker.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use serde_json::{Map, Value};

use super::Recipient;
use crate::echo::{self, FRESH_START, unpack};
use crate::media::is_pdf;
use crate::reply::Block;
use crate::reply::is_json_object;
use crate::{Message, Request};
use reyn_protocol::{Api, Media, ModelReply, ToolCall, text};

/// LiteLLM puts a signature in a call's id, after this.
const SIGNATURE_IN_ID: &str = "__thought__";
/// OpenAI's limits, which are the tightest.
const LONGEST_ID: usize = 40;
const LONGEST_NAME: usize = 64;
const NO_RESULT: &str = "[This call has no result.]";

pub enum PromptTurn<'a> {
    System(Cow<'a, str>),
    User(Content<'a>),
    Assistant(AssistantTurn<'a>),
    Result { id: Cow<'a, str>, content: Content<'a> },
}

pub struct Content<'a> {
    pub text: Cow<'a, str>,
    pub media: Vec<&'a Media>,
}

#[derive(Default)]
pub struct AssistantTurn<'a> {
    pub text: Cow<'a, str>,
    pub calls: Vec<PastCall<'a>>,
    /// Absent for another's reply, and where its reasoning must not go back.
    pub echo: Option<Cow<'a, Map<String, Value>>>,
    blocks_field: Option<&'static str>,
}

pub struct PastCall<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// A JSON object.
    pub arguments: &'a str,
    /// Absent for another's call.
    pub echo: Option<Cow<'a, Map<String, Value>>>,
}

impl<'a> Content<'a> {
    pub fn of(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), media: Vec::new() }
    }

    pub fn add(&mut self, more: &str) {
        let text = self.text.to_mut();
        text.push_str("\n\n");
        text.push_str(more);
    }
}

impl<'a> AssistantTurn<'a> {
    pub fn of(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        self.echo.as_ref()?.get(name)
    }

    pub fn blocks(&self) -> Vec<Block> {
        let stored = self.blocks_field.and_then(|field| self.field(field));
        stored.and_then(|blocks| serde::Deserialize::deserialize(blocks).ok()).unwrap_or_default()
    }
}

#[derive(Default)]
struct History<'a> {
    turns: Vec<PromptTurn<'a>>,
    /// How often each id has been given out.
    ids: HashMap<Cow<'a, str>, usize>,
    /// The last reply's calls that lack a result: the stored id, and the one that is sent.
    open: VecDeque<(&'a str, Cow<'a, str>)>,
}

impl Recipient<'_> {
    /// `messages` stand in for those of `request`, as they may have been shortened.
    pub(super) fn turns<'a>(
        &self,
        request: &Request,
        messages: &'a [Message],
    ) -> Vec<PromptTurn<'a>> {
        let starts_afresh = |message: &Message| {
            matches!(message, Message::Assistant(reply)
                if reply.origin == self.origin && reply.echo.contains_key(FRESH_START))
        };
        let trusted_from = if self.dialect.drops_reasoning {
            messages.len()
        } else {
            messages.iter().rposition(starts_afresh).unwrap_or(0)
        };
        let calls_as_text = request.tools.is_empty()
            && (self.dialect.calls_need_tools || self.dialect.api == Api::Messages);

        let mut history = History::default();
        for (at, message) in messages.iter().enumerate() {
            match message {
                Message::System(text) => history.push(PromptTurn::System(Cow::Borrowed(text))),
                Message::User(text) => history.push(PromptTurn::User(Content::of(&**text))),
                Message::Media(media) => history.attach(media),
                Message::Tool { call_id, output } => history.answer(call_id, output),
                Message::Assistant(reply) if calls_as_text && !reply.tool_calls.is_empty() => {
                    history.push(PromptTurn::Assistant(AssistantTurn::of(in_words(reply))));
                }
                Message::Assistant(reply) => {
                    let is_own = reply.origin == self.origin
                        && echo::api_of(&reply.echo) == self.dialect.api;
                    history.say(reply, is_own, at >= trusted_from, self.dialect.api);
                }
            }
        }
        history.close_calls();

        // It joins the system message, because some chat templates take only one.
        match (self.schema_rule(request), history.turns.first_mut()) {
            (Some(rule), Some(PromptTurn::System(text))) => {
                *text = format!("{text}\n\n{rule}").into();
            }
            (Some(rule), _) => history.turns.insert(0, PromptTurn::System(rule.into())),
            (None, _) => {}
        }
        // Chat completions has only text in a result, and translators lose a PDF that is in one.
        let holds_images = self.dialect.api != Api::Chat && !self.dialect.is_ollama;
        with_files_after_results(history.turns, |media| is_pdf(media) || !holds_images)
    }
}

/// Nothing may stand between two results.
fn with_files_after_results(
    turns: Vec<PromptTurn>,
    moves: impl Fn(&Media) -> bool,
) -> Vec<PromptTurn> {
    let (mut moved, mut media) = (Vec::with_capacity(turns.len()), Vec::<&Media>::new());
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        if let PromptTurn::Result { content, .. } = &mut turn {
            media.extend(content.media.extract_if(.., |media| moves(media)));
        }
        moved.push(turn);
        if !media.is_empty() && !matches!(turns.peek(), Some(PromptTurn::Result { .. })) {
            let names: Vec<_> = media.iter().map(|media| media.name.as_str()).collect();
            let text = format!("[From the tool results above: {}]", names.join(", ")).into();
            moved.push(PromptTurn::User(Content { text, media: std::mem::take(&mut media) }));
        }
    }
    moved
}

impl<'a> History<'a> {
    fn push(&mut self, turn: PromptTurn<'a>) {
        self.close_calls();
        self.turns.push(turn);
    }

    fn close_calls(&mut self) {
        let unanswered = |(_, id)| PromptTurn::Result { id, content: Content::of(NO_RESULT) };
        self.turns.extend(self.open.drain(..).map(unanswered));
    }

    fn attach(&mut self, media: &'a Media) {
        match self.turns.last_mut() {
            Some(PromptTurn::User(content) | PromptTurn::Result { content, .. }) => {
                content.media.push(media);
            }
            _ => self.push(PromptTurn::User(Content {
                media: vec![media],
                ..Content::of(&*media.name)
            })),
        }
    }

    fn answer(&mut self, call_id: &str, output: &'a str) {
        let position = self.open.iter().position(|(stored, _)| *stored == call_id);
        match position.and_then(|position| self.open.remove(position)) {
            Some((_, id)) => {
                self.turns.push(PromptTurn::Result { id, content: Content::of(output) });
            }
            None => {
                self.push(PromptTurn::User(Content::of(format!("[A tool's result]\n{output}"))));
            }
        }
    }

    fn say(&mut self, reply: &'a ModelReply, is_own: bool, is_trusted: bool, api: Api) {
        let calls: Vec<_> = reply.tool_calls.iter().map(|call| self.call(call, is_own)).collect();
        let ids = reply.tool_calls.iter().zip(&calls);
        let open = ids.map(|(stored, sent)| (stored.id.as_str(), sent.id.clone())).collect();
        self.push(PromptTurn::Assistant(AssistantTurn {
            text: Cow::Borrowed(&reply.text),
            calls,
            echo: (is_own && is_trusted).then(|| unpack(&reply.echo)),
            blocks_field: echo::blocks_field(api),
        }));
        self.open = open;
    }

    fn call(&mut self, call: &'a ToolCall, is_own: bool) -> PastCall<'a> {
        let name = if is_plain(&call.name, LONGEST_NAME) {
            Cow::Borrowed(call.name.as_str())
        } else {
            let plain = |c| if is_plain_char(c) { c } else { '_' };
            call.name.chars().take(LONGEST_NAME).map(plain).collect()
        };
        PastCall {
            id: self.id_for(&call.id, is_own),
            name,
            // Some servers parse past arguments, and would refuse every later request.
            arguments: if is_json_object(&call.arguments) { &call.arguments } else { "{}" },
            echo: is_own.then(|| unpack(&call.echo)),
        }
    }

    /// It depends only on what came before, so a longer history starts as the shorter one did.
    fn id_for(&mut self, stored: &'a str, is_own: bool) -> Cow<'a, str> {
        let id =
            stored.split_once(SIGNATURE_IN_ID).filter(|_| !is_own).map_or(stored, |(id, _)| id);
        let uses = self.ids.entry(id.into()).or_default();
        *uses += 1;
        if *uses == 1 && (is_own || is_plain(id, LONGEST_ID)) {
            return id.into();
        }
        format!("call_{:.24}", text::fingerprint(format!("{uses} {id}").as_bytes())).into()
    }
}

fn is_plain(word: &str, longest: usize) -> bool {
    (1..=longest).contains(&word.len()) && word.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn in_words(reply: &ModelReply) -> String {
    let calls = reply
        .tool_calls
        .iter()
        .map(|call| format!("[Called {} with {}]", call.name, call.arguments));
    let text = Some(reply.text.to_string()).filter(|text| !text.trim().is_empty());
    text.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
}

//! The three APIs. Each has only a way to write a request and a way to read a stream.

pub mod blocks;
pub mod chat;
pub mod messages;
pub mod responses;
mod schema;
#[cfg(test)]
mod tests;
pub mod turns;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Request;
use super::dialect::{Dialect, OptionalPart, ReasoningStyle};
use super::fault::{CallFault, FaultCause};
use super::provider::ANTHROPIC;
use super::reply::PartialReply;
use reyn_host::config::Reasoning;
use reyn_protocol::Api;

pub fn path(api: Api) -> &'static str {
    match api {
        Api::Chat => "/chat/completions",
        Api::Responses => "/responses",
        Api::Messages => "/messages",
    }
}

pub fn title(api: Api) -> &'static str {
    match api {
        Api::Chat => "chat completions",
        Api::Responses => "the Responses API",
        Api::Messages => "the Messages API",
    }
}

/// Turns one API's events into a reply.
pub trait EventReader: Default + Send {
    type Event: DeserializeOwned + Send + 'static;

    fn push(&mut self, event: Self::Event, draft: &mut PartialReply) -> Result<(), CallFault>;

    /// Hands over what it has kept to itself.
    fn close(self, _: &mut PartialReply) {}

    fn shows_ollama(_: &Self::Event) -> bool {
        false
    }

    fn has_tool_call(_: &Self::Event) -> bool {
        false
    }
}

/// Who a request is for.
pub struct Recipient<'a> {
    pub provider: Option<&'static str>,
    pub model: &'a str,
    pub origin: &'a str,
    pub params: &'a Map<String, Value>,
    pub dialect: Dialect,
    /// Whether the catalogue knows it to reason.
    pub reasons: Option<bool>,
    /// The most tokens that the reply can have.
    pub room: usize,
}

impl Recipient<'_> {
    /// The user's `params`, and what all three APIs spell alike.
    fn options(&self, request: &Request) -> Map<String, Value> {
        let mut options = self.params.clone();
        options.entry("stream").or_insert(true.into());
        if request.tools.is_empty() {
            // These are errors without tools.
            options.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
        }
        if self.dialect.is_ollama && request.wants_steadiness() {
            options.entry("temperature").or_insert(0.into());
        }
        options
    }

    fn sends(&self, extra: OptionalPart) -> bool {
        !self.dialect.omits(extra)
    }

    /// Through OpenAI's APIs. Claude caches only what it is asked to, and Anthropic's own chat
    /// endpoint cannot ask.
    fn must_ask_for_caching(&self) -> bool {
        let is_claude = self.model.to_ascii_lowercase().contains("claude");
        is_claude && self.provider != Some(ANTHROPIC) && self.sends(OptionalPart::CacheControl)
    }

    fn asked_reasoning(&self) -> Option<Reasoning> {
        self.dialect.reasoning.filter(|_| self.dialect.plea != ReasoningStyle::Dropped)
    }

    /// For OpenAI's APIs, where some models cannot do without reasoning.
    fn effort(&self) -> Option<Reasoning> {
        Some(match (self.asked_reasoning()?, self.dialect.plea) {
            (Reasoning::None, ReasoningStyle::Reworded) => Reasoning::Low,
            (effort, _) => effort,
        })
    }
}

/// Sets a field inside an object of `options`, unless `params` have.
fn suggest(options: &mut Map<String, Value>, object: &str, field: &str, value: Value) {
    if let Value::Object(fields) = options.entry(object).or_insert_with(|| Map::new().into()) {
        fields.entry(field).or_insert(value);
    }
}

/// For the events of the two newer APIs.
fn refuse_strangers(event: &Value) -> Result<(), CallFault> {
    if event["choices"].is_array() {
        return Err(CallFault::new(FaultCause::Foreign, "it answers in chat completions only"));
    }
    if event["type"] == "error" || event["error"].is_object() || event["error"].is_string() {
        return Err(CallFault::from_stream(&event.to_string()));
    }
    Ok(())
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

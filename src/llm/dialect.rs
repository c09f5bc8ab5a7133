//! What a model accepts in a request, learnt from its refusals rather than from its name, so that
//! the same model behind a gateway works too.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::fault::{Cause, Fault};
use super::media::{files_in, is_pdf};
use super::reply::is_json_object;
use super::{Request, Schema};
use crate::config::Reasoning;
use crate::protocol::{Api, text};

/// The keywords of a schema that some providers refuse.
pub const BOUNDS: [&str; 9] = [
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];

const NEEDS_RESPONSES: [&str; 3] =
    ["only supported in v1/responses", "not a chat model", "use /v1/responses"];

const STALE_REASONING: [&str; 6] = [
    "bound to a different conversation",
    "invalid `signature`",
    "invalid signature in thinking",
    "invalid_encrypted_content",
    "of type 'reasoning'",
    "item with id 'rs_",
];

const MUST_ALTERNATE: [&str; 3] = ["must alternate", "after role 'tool'", "successive user"];
const CALLS_NEED_TOOLS: [&str; 3] = ["without `tools=`", "must define `tools`", "toolconfig field"];

/// The parts of a request that it can do without.
#[derive(Debug, Clone, Copy)]
pub enum Extra {
    StreamOptions,
    CacheControl,
    CacheKey,
    Summary,
    EncryptedReasoning,
}

/// With the words by which a refusal names each.
const EXTRAS: [(Extra, &[&str]); 5] = [
    (Extra::StreamOptions, &["stream_options"]),
    (Extra::CacheControl, &["cache_control", "prompt caching"]),
    (Extra::CacheKey, &["prompt_cache_key"]),
    (Extra::Summary, &["reasoning.summary", "reasoning summaries"]),
    (
        Extra::EncryptedReasoning,
        &["encrypted content is not", "\"include\"", "'include'", "`include`"],
    ),
];

/// Why a model is reached through its present API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    #[default]
    Usual,
    /// The model asked for the Responses API.
    Moved,
    /// The model asked for it, but its server has none.
    MovedBack,
    /// The settings name the API.
    Set,
}

/// How the `reasoning` setting is put to the model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plea {
    #[default]
    AsSet,
    /// The nearest thing that older or stricter models take.
    Reworded,
    Dropped,
}

/// How JSON is asked for, from the strictest way to the loosest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Structure {
    #[default]
    Schema,
    JsonMode,
    Prompt,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "the quirks are independent of each other")]
pub struct Dialect {
    pub api: Api,
    pub route: Route,
    pub reasoning: Option<Reasoning>,
    pub has_effort_param: bool,
    pub plea: Plea,
    pub structure: Structure,
    /// The prompt shows the schema, because nothing else is known to enforce it.
    pub describes_schema: bool,
    /// Ollama samples at temperature 1 unless told otherwise, which makes decisions erratic. Others
    /// may refuse a temperature, so only Ollama is sent one. See also [`super::first_call`].
    pub is_ollama: bool,
    /// A bit for each [`Extra`].
    pub omitted: u8,
    pub refuses_bounds: bool,
    /// How often the cap on a reply's tokens has been refused as too high.
    pub reply_halvings: u8,
    /// Past tool calls are refused in a request that offers no tools.
    pub calls_need_tools: bool,
    /// The user may speak only after the assistant.
    pub alternates: bool,
    /// For one call only, as is a file that is dropped for any reason but its kind.
    pub drops_reasoning: bool,
    pub drops_images: bool,
    pub drops_pdfs: bool,
    pub lacks_kind: bool,
    pub tools_without_reasoning: bool,
    /// Every past tool call needs a signature, even one from another model.
    pub needs_signatures: bool,
    /// Whether past turns must, or must not, have `reasoning_content`.
    pub reasoning_content: Option<bool>,
}

impl Dialect {
    pub fn omits(self, extra: Extra) -> bool {
        self.omitted & (1 << extra as u8) != 0
    }

    /// Ollama ignores a schema in its Messages API, and enforces it in chat completions.
    pub fn for_request(self, request: &Request) -> Self {
        if self.is_ollama && self.api == Api::Messages && request.schema.is_some() {
            return Self { api: Api::Chat, describes_schema: false, ..self };
        }
        self
    }

    /// The dialect to try after a refusal, if it names something that can be done differently.
    /// Each change goes one way, so trying again comes to an end.
    pub fn after(self, fault: &Fault, request: &Request) -> Option<Self> {
        let remedies = [
            Self::change_api,
            Self::change_history,
            Self::change_options,
            Self::change_format,
            Self::change_reasoning,
            Self::drop_files,
        ];
        remedies.into_iter().find_map(|remedy| {
            let mut next = self;
            remedy(&mut next, fault, request);
            (next != self).then_some(next)
        })
    }

    fn change_api(&mut self, fault: &Fault, request: &Request) {
        let is_absent =
            matches!(fault.cause, Cause::NotFound | Cause::Foreign) || fault.status == Some(501);
        match (self.api, self.route) {
            (Api::Chat, Route::Usual) if needs_responses(fault) => {
                (self.api, self.route) = (Api::Responses, Route::Moved);
            }
            (Api::Responses, Route::Moved) if is_absent && !fault.mentions(&STALE_REASONING) => {
                (self.api, self.route) = (Api::Chat, Route::MovedBack);
            }
            // Never against the user's own wish for reasoning.
            (Api::Chat, _) if refuses_tools_with_reasoning(fault) && !request.tools.is_empty() => {
                self.tools_without_reasoning |= self.reasoning.is_none() && !self.has_effort_param;
            }
            _ => {}
        }
    }

    fn change_history(&mut self, fault: &Fault, request: &Request) {
        // Local servers report what a chat template refuses as a 500.
        if !matches!(fault.cause, Cause::Rejected | Cause::Transient | Cause::NotFound) {
            return;
        }
        self.drops_reasoning |= fault.mentions(&STALE_REASONING);
        self.alternates |= self.api == Api::Chat && fault.mentions(&MUST_ALTERNATE);
        self.calls_need_tools |= request.tools.is_empty() && fault.mentions(&CALLS_NEED_TOOLS);
        self.needs_signatures |= refuses(fault, &["thought_signature"]);
        if refuses(fault, &["reasoning_content"]) {
            let is_wanted = fault.mentions(&["passed back", "missing", "required"]);
            self.reasoning_content =
                self.reasoning_content.filter(|wanted| !wanted).or(Some(is_wanted));
        }
    }

    fn change_options(&mut self, fault: &Fault, _: &Request) {
        let named = EXTRAS.iter().filter(|(_, markers)| refuses(fault, markers));
        named.for_each(|(extra, _)| self.omitted |= 1 << *extra as u8);
        if self.api == Api::Messages && refuses(fault, &["max_tokens"]) {
            self.reply_halvings = (self.reply_halvings + 1).min(3);
        }
    }

    fn change_format(&mut self, fault: &Fault, request: &Request) {
        // Local servers report a format that they cannot handle as a 500, and routers as a 404.
        let names_format =
            fault.mentions(&["response_format", "json_schema", "json_object", "grammar"]);
        let names_bound = BOUNDS.iter().any(|bound| refuses(fault, &[&bound.to_lowercase()]));
        let is_refused = match fault.cause {
            Cause::Rejected => {
                names_format || fault.mentions(&["schema", "json", "structured", ".format"])
            }
            Cause::Transient | Cause::Overloaded | Cause::NotFound => names_format,
            _ => false,
        };
        if request.schema.is_none() {
            return;
        }
        if names_bound && !self.refuses_bounds && self.api != Api::Messages {
            self.refuses_bounds = true;
        } else if is_refused || (self.api == Api::Messages && refuses(fault, &["output_config"])) {
            self.describes_schema = true;
            self.structure = match (self.structure, self.api) {
                (Structure::Schema, Api::Chat | Api::Responses) => Structure::JsonMode,
                _ => Structure::Prompt,
            };
        }
    }

    fn change_reasoning(&mut self, fault: &Fault, _: &Request) {
        let markers = [
            "effort",
            "adaptive",
            "thinking.type",
            "budget_tokens",
            "support thinking",
            "'reasoning'",
        ];
        let Some(reasoning) = self.reasoning else { return };
        if refuses(fault, &markers) && !refuses_tools_with_reasoning(fault) {
            let has_other_words = (reasoning == Reasoning::None) != (self.api == Api::Messages);
            self.plea = match self.plea {
                Plea::AsSet if has_other_words => Plea::Reworded,
                _ => Plea::Dropped,
            };
        }
    }

    fn drop_files(&mut self, fault: &Fault, request: &Request) {
        if !matches!(fault.cause, Cause::Rejected | Cause::Transient | Cause::NotFound) {
            return;
        }
        let has = |pdf| files_in(&request.messages).any(|media| is_pdf(media) == pdf);
        let names_any = fault.mentions(&["multimodal", "multi-modal", "content must be a string"]);
        self.drops_images |= has(false) && (names_any || fault.mentions(&["image", "vision"]));
        self.drops_pdfs |= has(true) && (names_any || fault.mentions(&["pdf", "file", "document"]));
        if self.drops_images || self.drops_pdfs {
            self.lacks_kind |= (names_any || fault.mentions(&["support", "unknown variant"]))
                && !fault.mentions(&["format", "unsupported image", "media_type"]);
        }
    }

    /// What the operator should hear of a change, because it changes what the model does.
    pub fn news_since(self, before: Self, request: &Request) -> Option<String> {
        let is_dropped = |pdf| {
            if pdf {
                self.drops_pdfs != before.drops_pdfs
            } else {
                self.drops_images != before.drops_images
            }
        };
        let dropped = files_in(&request.messages).filter(|media| is_dropped(is_pdf(media)));
        let dropped: Vec<_> = dropped.map(|media| media.name.as_str()).collect();
        if !dropped.is_empty() {
            Some(format!("it is asked again without {}", text::list(dropped)))
        } else if self.tools_without_reasoning && !before.tools_without_reasoning {
            Some("without the Responses API, its reasoning is turned off beside tools".into())
        } else {
            let is_dropped = self.plea == Plea::Dropped && before.plea != Plea::Dropped;
            is_dropped.then(|| "it is asked again without the reasoning setting".into())
        }
    }

    /// Calls run side by side, so each adds what it has learnt instead of replacing the rest.
    pub fn learn(&mut self, other: Self) {
        if other.route > self.route {
            (self.api, self.route) = (other.api, other.route);
        }
        self.plea = self.plea.max(other.plea);
        self.structure = self.structure.max(other.structure);
        self.describes_schema |= other.describes_schema;
        self.omitted |= other.omitted;
        self.refuses_bounds |= other.refuses_bounds;
        self.reply_halvings = self.reply_halvings.max(other.reply_halvings);
        self.calls_need_tools |= other.calls_need_tools;
        self.alternates |= other.alternates;
        self.drops_images |= other.drops_images && other.lacks_kind;
        self.drops_pdfs |= other.drops_pdfs && other.lacks_kind;
        self.tools_without_reasoning |= other.tools_without_reasoning;
        self.needs_signatures |= other.needs_signatures;
        self.reasoning_content = other.reasoning_content.or(self.reasoning_content);
    }
}

fn refuses(fault: &Fault, markers: &[&str]) -> bool {
    fault.cause == Cause::Rejected && fault.mentions(markers)
}

fn refuses_tools_with_reasoning(fault: &Fault) -> bool {
    refuses(fault, &["tools with reasoning_effort"])
}

pub fn needs_responses(fault: &Fault) -> bool {
    let is_refusal = matches!(fault.cause, Cause::Rejected | Cause::NotFound);
    refuses_tools_with_reasoning(fault) || (is_refusal && fault.mentions(&NEEDS_RESPONSES))
}

/// The JSON object in a reply, without fences or words around it.
pub fn json_in(text: &str) -> Option<&str> {
    let fenced = text.split_once("```json").map(|(_, rest)| rest);
    let candidates = [Some(text).filter(|text| is_json_object(text)), fenced, Some(text)];
    candidates.into_iter().flatten().find_map(|text| {
        let text = &text[text.find('{')?..];
        let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        Some(&text[..values.byte_offset()])
    })
}

/// Whether a reply shows that the server let the model write without the schema.
pub fn ignored(schema: &Schema, text: &str) -> bool {
    let Ok(Value::Object(reply)) = serde_json::from_str(text) else { return true };
    let required = schema.schema["required"].as_array().into_iter().flatten();
    required.filter_map(Value::as_str).any(|field| !reply.contains_key(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_among_fences_and_words() {
        let json = r#"{"a": "```json {} }"}"#;
        for reply in [json.to_owned(), format!("Use {{braces}}:\n```json\n{json}\n```\nDone.")] {
            assert_eq!(json_in(&reply), Some(json));
        }
        assert_eq!(json_in("Here: {\"a\": 1} as asked"), Some("{\"a\": 1}"));
        assert_eq!(json_in("{\"a\": {\"b\": 1}"), None);
    }
}

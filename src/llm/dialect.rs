//! What a model accepts in a request, learnt from its refusals rather than from its name, so that
//! the same model behind a gateway works too.

use serde_json::Value;

use super::{ReplySchema, Request};
use reyn_host::config::Reasoning;
use reyn_protocol::Api;

/// The parts of a request that it can do without.
#[derive(Debug, Clone, Copy)]
pub enum OptionalPart {
    StreamOptions,
    CacheControl,
    CacheKey,
    Summary,
    EncryptedReasoning,
}

/// Why a model is reached through its present API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApiChoice {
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
pub enum ReasoningStyle {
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
    pub route: ApiChoice,
    pub reasoning: Option<Reasoning>,
    pub has_effort_param: bool,
    pub plea: ReasoningStyle,
    pub structure: Structure,
    /// The prompt shows the schema, because nothing else is known to enforce it.
    pub describes_schema: bool,
    /// Ollama samples at temperature 1 unless told otherwise, which makes decisions erratic. Others
    /// may refuse a temperature, so only Ollama is sent one. See also [`super::first_call`].
    pub is_ollama: bool,
    /// A bit for each [`OptionalPart`].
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
    pub drops_new_files: bool,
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
    pub fn omits(self, extra: OptionalPart) -> bool {
        self.omitted & (1 << extra as u8) != 0
    }

    /// Ollama ignores a schema in its Messages API, and enforces it in chat completions.
    pub fn for_request(self, request: &Request) -> Self {
        if self.is_ollama && self.api == Api::Messages && request.schema.is_some() {
            return Self { api: Api::Chat, describes_schema: false, ..self };
        }
        self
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

/// Whether a reply shows that the server let the model write without the schema.
pub fn ignored(schema: &ReplySchema, text: &str) -> bool {
    let Ok(Value::Object(reply)) = serde_json::from_str(text) else { return true };
    let required = schema.schema["required"].as_array().into_iter().flatten();
    required.filter_map(Value::as_str).any(|field| !reply.contains_key(field))
}

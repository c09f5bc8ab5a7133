//! What to do differently after a refusal, going by the server's words.

use super::Request;
use super::dialect::{ApiChoice, Dialect, OptionalPart, ReasoningStyle, Structure};
use super::fault::{CallFault, FaultCause};
use super::media::{files_in, is_pdf, new_files};
use reyn_core::plan::output::BOUNDS;
use reyn_host::config::Reasoning;
use reyn_protocol::{Api, text};
use reyn_protocol::{MCP_PREFIX, ToolSpec};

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

/// With the words by which a refusal names each.
const EXTRAS: [(OptionalPart, &[&str]); 5] = [
    (OptionalPart::StreamOptions, &["stream_options"]),
    (OptionalPart::CacheControl, &["cache_control", "prompt caching"]),
    (OptionalPart::CacheKey, &["prompt_cache_key"]),
    (OptionalPart::Summary, &["reasoning.summary", "reasoning summaries"]),
    (
        OptionalPart::EncryptedReasoning,
        &["encrypted content is not", "\"include\"", "'include'", "`include`"],
    ),
];

impl Dialect {
    /// The dialect to try after a refusal, if it names something that can be done differently.
    /// Each change goes one way, so trying again comes to an end.
    pub fn after(self, fault: &CallFault, request: &Request) -> Option<Self> {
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

    fn change_api(&mut self, fault: &CallFault, request: &Request) {
        let is_absent = matches!(fault.cause, FaultCause::NotFound | FaultCause::Foreign)
            || fault.status == Some(501);
        match (self.api, self.route) {
            (Api::Chat, ApiChoice::Usual) if needs_responses(fault) => {
                (self.api, self.route) = (Api::Responses, ApiChoice::Moved);
            }
            (Api::Responses, ApiChoice::Moved)
                if is_absent && !fault.mentions(&STALE_REASONING) =>
            {
                (self.api, self.route) = (Api::Chat, ApiChoice::MovedBack);
            }
            // Never against the user's own wish for reasoning.
            (Api::Chat, _) if refuses_tools_with_reasoning(fault) && !request.tools.is_empty() => {
                self.tools_without_reasoning |= self.reasoning.is_none() && !self.has_effort_param;
            }
            _ => {}
        }
    }

    fn change_history(&mut self, fault: &CallFault, request: &Request) {
        // Local servers report what a chat template refuses as a 500.
        if !matches!(
            fault.cause,
            FaultCause::Rejected | FaultCause::Transient | FaultCause::NotFound
        ) {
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

    fn change_options(&mut self, fault: &CallFault, _: &Request) {
        let named = EXTRAS.iter().filter(|(_, markers)| refuses(fault, markers));
        for (extra, _) in named {
            self.omitted |= 1 << *extra as u8;
        }
        if self.api == Api::Messages && refuses(fault, &["max_tokens"]) {
            self.reply_halvings = (self.reply_halvings + 1).min(3);
        }
    }

    fn change_format(&mut self, fault: &CallFault, request: &Request) {
        // Local servers report a format that they cannot handle as a 500, and routers as a 404.
        let names_format =
            fault.mentions(&["response_format", "json_schema", "json_object", "grammar"]);
        let names_bound = BOUNDS.iter().any(|bound| refuses(fault, &[&bound.to_lowercase()]));
        let is_refused = match fault.cause {
            FaultCause::Rejected => {
                names_format || fault.mentions(&["schema", "json", "structured", ".format"])
            }
            FaultCause::Transient | FaultCause::Overloaded | FaultCause::NotFound => names_format,
            _ => false,
        };
        if request.schema.is_none() || (fault.mentions(&["effort"]) && !names_format) {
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

    fn change_reasoning(&mut self, fault: &CallFault, _: &Request) {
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
                ReasoningStyle::AsSet if has_other_words => ReasoningStyle::Reworded,
                _ => ReasoningStyle::Dropped,
            };
        }
    }

    fn drop_files(&mut self, fault: &CallFault, request: &Request) {
        let names_any = fault.mentions(&["multimodal", "multi-modal", "content must be a string"]);
        let lacks_support = names_any || fault.mentions(&["support", "unknown variant"]);
        let is_refusal = match fault.cause {
            FaultCause::Rejected => true,
            FaultCause::Transient | FaultCause::NotFound => lacks_support,
            _ => false,
        };
        let is_refused = |pdf, markers: &[&str]| {
            let is_sent = files_in(&request.messages).any(|media| is_pdf(media) == pdf);
            is_refusal && is_sent && (names_any || fault.mentions(markers))
        };
        let before = *self;
        self.drops_images |= is_refused(false, &["image", "vision"]);
        self.drops_pdfs |= is_refused(true, &["pdf", "file", "document"]);
        if *self != before {
            let names_one = fault.mentions(&["format", "unsupported image", "media_type"]);
            self.lacks_kind = lacks_support && !names_one;
            // Those before them have been taken once.
            if !self.lacks_kind
                && !self.drops_new_files
                && new_files(&request.messages).next().is_some()
            {
                *self = Self { drops_new_files: true, ..before };
            }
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
        let new =
            new_files(&request.messages).filter(|_| self.drops_new_files != before.drops_new_files);
        let dropped: Vec<_> = dropped.chain(new).map(|media| media.name.as_str()).collect();
        if !dropped.is_empty() {
            Some(format!("it is asked again without {}", text::list(dropped)))
        } else if self.tools_without_reasoning && !before.tools_without_reasoning {
            Some("without the Responses API, its reasoning is turned off beside tools".into())
        } else {
            let is_dropped =
                self.plea == ReasoningStyle::Dropped && before.plea != ReasoningStyle::Dropped;
            is_dropped.then(|| "it is asked again without the reasoning setting".into())
        }
    }
}

/// The MCP tool whose definition a refusal names, by its name or its position.
pub fn refused_tool<'a>(fault: &CallFault, request: &'a Request) -> Option<&'a ToolSpec> {
    let is_named = |(at, tool): &(usize, &ToolSpec)| {
        let places = [
            format!("tools.{at}."),
            format!("tools[{at}].function."),
            format!("tools[{at}].parameters"),
            format!("function_declarations[{at}]"),
            format!("function '{}'", tool.name.to_lowercase()),
        ];
        tool.name.starts_with(MCP_PREFIX) && fault.mentions(&places.each_ref().map(String::as_str))
    };
    let is_of_schema = refuses(fault, &["schema", "parameters"]);
    request.tools.iter().enumerate().filter(|_| is_of_schema).find(is_named).map(|(_, tool)| tool)
}

fn refuses(fault: &CallFault, markers: &[&str]) -> bool {
    fault.cause == FaultCause::Rejected && fault.mentions(markers)
}

fn refuses_tools_with_reasoning(fault: &CallFault) -> bool {
    refuses(fault, &["tools with reasoning_effort"])
}

pub fn needs_responses(fault: &CallFault) -> bool {
    let is_refusal = matches!(fault.cause, FaultCause::Rejected | FaultCause::NotFound);
    refuses_tools_with_reasoning(fault) || (is_refusal && fault.mentions(&NEEDS_RESPONSES))
}

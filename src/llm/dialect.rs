//! What a model accepts in a request, learnt from its refusals rather than from its name, so that
//! the same model behind a gateway works too.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::fault::{Cause, Fault};
use super::reply::is_json_object;
use super::{Request, Schema};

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
    pub structure: Structure,
    /// The prompt shows the schema, because nothing else is known to enforce it.
    pub describes_schema: bool,
    /// Ollama samples at temperature 1 unless told otherwise, which makes decisions erratic. Others
    /// may refuse a temperature, so only Ollama is sent one. See also [`super::first_call`].
    pub is_ollama: bool,
    pub omits_stream_options: bool,
    pub tools_without_reasoning: bool,
    /// Every past tool call needs a signature, even one from another model.
    pub needs_signatures: bool,
    /// Whether past tool turns must, or must not, have `reasoning_content`.
    pub reasoning_content: Option<bool>,
}

impl Dialect {
    /// The dialect to try after a refusal, if it names something that can be done differently.
    /// Each change goes one way, so trying again comes to an end.
    pub fn after(mut self, fault: &Fault, request: &Request) -> Option<Self> {
        let before = self;
        // Local servers report a format that they cannot handle as a 500, and routers as a 404.
        let names_format =
            fault.mentions(&["response_format", "json_schema", "json_object", "grammar"]);
        let refuses_format = match fault.cause {
            Cause::Rejected => names_format || fault.mentions(&["schema", "json", "structured"]),
            Cause::Transient | Cause::Overloaded | Cause::NotFound => names_format,
            _ => false,
        };
        let refuses = |field| fault.cause == Cause::Rejected && fault.mentions(&[field]);

        if refuses("stream_options") && !self.omits_stream_options {
            self.omits_stream_options = true;
        } else if refuses_format && request.schema.is_some() {
            self.describes_schema = true;
            self.structure = match self.structure {
                Structure::Schema => Structure::JsonMode,
                Structure::JsonMode | Structure::Prompt => Structure::Prompt,
            };
        } else if refuses("reasoning_effort") && !request.tools.is_empty() {
            self.tools_without_reasoning = true;
        } else if refuses("thought_signature") {
            self.needs_signatures = true;
        } else if refuses("reasoning_content") {
            let is_wanted = fault.mentions(&["passed back", "missing", "required"]);
            self.reasoning_content.get_or_insert(is_wanted);
        }
        (self != before).then_some(self)
    }

    /// Calls run side by side, so each adds what it has learnt instead of replacing the rest.
    pub fn learn(&mut self, other: Self) {
        self.structure = self.structure.max(other.structure);
        self.describes_schema |= other.describes_schema;
        self.omits_stream_options |= other.omits_stream_options;
        self.tools_without_reasoning |= other.tools_without_reasoning;
        self.needs_signatures |= other.needs_signatures;
        self.reasoning_content = other.reasoning_content.or(self.reasoning_content);
    }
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

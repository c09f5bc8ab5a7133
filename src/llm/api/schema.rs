//! A reply's schema, in the forms that servers take.

use serde_json::{Value, json};

use super::Recipient;
use crate::dialect::Structure;
use crate::{ReplySchema, Request};
use reyn_core::plan::output::BOUNDS;
use reyn_protocol::Api;

impl Recipient<'_> {
    /// The words that ask for the schema, where nothing else is known to enforce it.
    pub(super) fn schema_rule(&self, request: &Request) -> Option<String> {
        let ReplySchema { name, schema } =
            request.schema.as_ref().filter(|_| self.dialect.describes_schema)?;
        Some(format!(
            "Answer with one JSON object and nothing else. Its JSON Schema ({name}):\n{schema}"
        ))
    }

    /// As the Responses API has it. Chat completions nests the same fields.
    pub(super) fn format(&self, request: &Request) -> Option<Value> {
        let ReplySchema { name, schema } = request.schema.as_ref()?;
        match self.dialect.structure {
            Structure::Schema => {
                let mut schema = schema.clone();
                if self.dialect.refuses_bounds || self.dialect.api == Api::Messages {
                    put_bounds_in_words(&mut schema);
                }
                Some(json!({"type": "json_schema", "name": name, "strict": true, "schema": schema}))
            }
            Structure::JsonMode => Some(json!({"type": "json_object"})),
            Structure::Prompt => None,
        }
    }
}

/// The model still reads them, and the caller checks the reply.
fn put_bounds_in_words(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    let bounds: Vec<_> = (BOUNDS.iter())
        .filter_map(|bound| Some(format!("{bound}: {}", fields.shift_remove(*bound)?)))
        .collect();
    if !bounds.is_empty() {
        let before = fields.get("description").and_then(Value::as_str).unwrap_or_default();
        let words = format!("{before} ({})", bounds.join(", "));
        fields.insert("description".into(), words.trim_start().into());
    }
    for (keyword, inner) in fields {
        match (keyword.as_str(), inner) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(put_bounds_in_words);
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(put_bounds_in_words);
            }
            ("items", inner) => put_bounds_in_words(inner),
            _ => {}
        }
    }
}

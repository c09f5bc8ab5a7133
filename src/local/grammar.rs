//! Grammars that leave the model only tokens which keep its JSON valid.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::TokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::error::{Error, Result};
use super::vocabulary::Vocabulary;

pub struct Grammars(ParserFactory);

impl Grammars {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Result<Self> {
        let vocabulary: TokEnv = vocabulary;
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(Error::from_library)?;
        factory.quiet();
        Ok(Self(factory))
    }

    pub fn json(&self, schema: &Value) -> Result<Matcher> {
        self.matcher(TopLevelGrammar::from_json_schema(with_options(schema.clone())))
    }

    /// `opening`, and one call that fits one of `call_schemas`.
    pub fn tool_call(&self, opening: &str, call_schemas: &[Value]) -> Result<Matcher> {
        let schema = with_options(json!({"anyOf": call_schemas}));
        self.matcher(TopLevelGrammar::from_lark(format!(
            "start: {opening:?} call\ncall: %json {schema}"
        )))
    }

    fn matcher(&self, grammar: TopLevelGrammar) -> Result<Matcher> {
        let parser = self.0.create_parser(grammar).map_err(Error::from_library)?;
        Ok(Matcher::new(Ok(parser)))
    }
}

/// One line, as a small model would otherwise pad with white space for ever.
fn with_options(mut schema: Value) -> Value {
    if let Some(schema) = schema.as_object_mut() {
        let options = json!({
            "whitespace_flexible": false,
            "item_separator": ", ?",
            "key_separator": ": ?",
            "coerce_one_of": true,
            "lenient": true,
        });
        schema.insert("x-guidance".to_owned(), options);
    }
    schema
}

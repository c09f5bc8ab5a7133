//! A step's `output` schema.

mod json_in_text;
mod patterns;
mod strict;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

use self::json_in_text::only_code_block;
pub use self::json_in_text::only_object;
pub use self::strict::{BOUNDS, strict_form};
use super::expression::is_deeper;
use reyn_protocol::{Text, lock, text};

const FAULTS_NAMED: usize = 5;
/// A result goes into the list of its step's items, and must be read again from there.
const DEEPEST: usize = 100;

#[derive(Clone)]
pub struct OutputSchema(Arc<Validator>);

impl OutputSchema {
    /// The latest are kept, as each of a step's items asks for the same one.
    pub fn new(schema: &Value) -> Result<Self, String> {
        const KEPT: usize = 16;
        static LATEST: Mutex<VecDeque<(Value, OutputSchema)>> = Mutex::new(VecDeque::new());
        if let Some((_, known)) = lock(&LATEST).iter().find(|(source, _)| source == schema) {
            return Ok(known.clone());
        }
        let compiled = Self::compile(schema)?;
        let mut latest = lock(&LATEST);
        latest.push_front((schema.clone(), compiled.clone()));
        latest.truncate(KEPT);
        Ok(compiled)
    }

    fn compile(schema: &Value) -> Result<Self, String> {
        if !schema.is_object() {
            return Err("expected a JSON Schema, such as {type: object, properties: {…}}".into());
        }
        let mut schema = schema.clone();
        patterns::make_strict(&mut schema);
        let mut options = jsonschema::options().should_validate_formats(true);
        // zod names these in a schema of draft 7, which does not have them yet.
        for format in ["uuid", "duration"] {
            let newest = jsonschema::options().should_validate_formats(true);
            if let Ok(validator) = newest.build(&json!({"format": format})) {
                options =
                    options.with_format(format, move |text: &str| validator.is_valid(&text.into()));
            }
        }
        options.build(&schema).map(|it| Self(it.into())).map_err(|error| {
            let place = error.instance_path().to_string();
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            format!("it is not a JSON Schema{place}: {}", text::one_line(&error.to_string(), 200))
        })
    }

    /// The JSON in `result`, which a model may have put in a code block, or why it does not fit.
    pub fn read(&self, result: &str) -> Result<Text, String> {
        let whole = result.trim_start_matches('\u{feff}').trim();
        let parse = |json| serde_json::from_str::<Value>(json).map(|value| (json, value));
        let (json, value) = parse(whole)
            .or_else(|error| only_code_block(whole).map_or(Err(error), parse))
            .map_err(|error| format!("it is not JSON ({error})"))?;
        if is_deeper(&value, DEEPEST) {
            return Err(format!("it is nested over {DEEPEST} deep"));
        }
        let faults = self.0.iter_errors(&value).take(FAULTS_NAMED).map(|error| {
            let fault = text::one_line(&error.to_string(), 300);
            match error.instance_path().to_string() {
                place if place.is_empty() => fault,
                place => format!("at {place}: {fault}"),
            }
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(json.into()) } else { Err(faults.join("; ")) }
    }
}

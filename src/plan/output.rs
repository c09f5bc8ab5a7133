//! A step's `output` schema.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use jsonschema::Validator;
use serde_json::Value;

use super::expression::is_deeper;
use crate::protocol::{Text, lock, text};

const FAULTS_NAMED: usize = 5;
/// A result goes into the list of its step's items, and must be read again from there.
const DEEPEST: usize = 100;

#[derive(Clone)]
pub struct Schema(Arc<Validator>);

impl Schema {
    /// The latest are kept, as each of a step's items asks for the same one.
    pub fn new(schema: &Value) -> Result<Self, String> {
        const KEPT: usize = 16;
        static LATEST: Mutex<VecDeque<(Value, Schema)>> = Mutex::new(VecDeque::new());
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
        jsonschema::validator_for(schema).map(|it| Self(it.into())).map_err(|error| {
            let place = error.instance_path().to_string();
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            format!("it is not a JSON Schema{place}: {}", text::one_line(&error.to_string(), 200))
        })
    }

    /// The JSON in `result`, which a model may have put in a code block, or why it does not fit.
    pub fn read(&self, result: &str) -> Result<Text, String> {
        let whole = result.trim_start_matches('\u{feff}').trim();
        let fenced = || {
            let (_, block) = whole.split_once("```")?.1.split_once('\n')?;
            Some(block.rsplit_once("```")?.0.trim())
        };
        let parse = |json| serde_json::from_str::<Value>(json).map(|value| (json, value));
        let (json, value) = parse(whole)
            .or_else(|error| fenced().map_or(Err(error), parse))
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

/// Whether every provider's strict mode takes it: an object, in which all is required and closed.
pub fn is_strict(schema: &Value) -> bool {
    fn fits(schema: &Value) -> bool {
        const KEYS: [&str; 7] = [
            "type",
            "properties",
            "required",
            "additionalProperties",
            "items",
            "enum",
            "description",
        ];
        let is_required = |name: &String| {
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()))
        };
        let inner = match (schema["type"].as_str(), schema["properties"].as_object()) {
            (Some("object"), Some(all)) => {
                schema["additionalProperties"] == false
                    && all.iter().all(|(name, own)| is_required(name) && fits(own))
            }
            (Some("array"), _) => fits(&schema["items"]),
            (kind, _) => kind.is_some_and(|kind| kind != "object"),
        };
        inner
            && schema
                .as_object()
                .is_some_and(|all| all.keys().all(|key| KEYS.contains(&key.as_str())))
    }
    schema["type"] == "object" && fits(schema)
}

//! Keeps a provider's own fields readable however deep they nest.
//!
//! They are stored inside events, snapshots and messages, which add levels of their own, and
//! `serde_json` reads no more than 128. So a deep value is stored as JSON text.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

const DEEPEST: usize = 32;
/// The only field of an object that stands for a value.
const AS_TEXT: &str = "reyn:json";

/// The form to store.
pub fn pack(value: Value) -> Value {
    // One that only looks packed is packed too, so that it comes back as it was.
    if depth(&value) > DEEPEST || value.get(AS_TEXT).is_some() {
        json!({AS_TEXT: value.to_string()})
    } else {
        value
    }
}

/// Stored fields as the provider sent them.
pub fn unpack(fields: &Map<String, Value>) -> Cow<'_, Map<String, Value>> {
    let mut unpacked = Cow::Borrowed(fields);
    for (name, value) in fields {
        if let Some(Ok(original)) = value[AS_TEXT].as_str().map(serde_json::from_str) {
            unpacked.to_mut().insert(name.clone(), original);
        }
    }
    unpacked
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

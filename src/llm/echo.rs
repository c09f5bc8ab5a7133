//! What a reply stores for its provider, and how that stays readable however deep it nests.
//!
//! It is stored inside events, snapshots and messages, which add levels of their own, and
//! `serde_json` reads no more than 128. So a deep value is stored as JSON text.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use reyn_protocol::Api;

/// The digest of the prompt that the reply's thinking is signed with.
pub const BINDING: &str = "reyn:binding";
/// The server refused the reasoning before this reply, so that is never sent again.
pub const FRESH_START: &str = "reyn:fresh";
/// The server refused the files that came just before this reply, so those are never sent again.
pub const WITHOUT_FILES: &str = "reyn:without_files";

const DEEPEST: usize = 32;
/// The only field of an object that stands for a value.
const AS_TEXT: &str = "reyn:json";

/// The field that holds a reply's ordered blocks.
pub fn blocks_field(api: Api) -> Option<&'static str> {
    match api {
        Api::Chat => None,
        Api::Responses => Some("reyn:responses"),
        Api::Messages => Some("reyn:messages"),
    }
}

/// The API that these fields are for.
pub fn api_of(echo: &Map<String, Value>) -> Api {
    let has_blocks = |api: &Api| blocks_field(*api).is_some_and(|field| echo.contains_key(field));
    [Api::Responses, Api::Messages].into_iter().find(has_blocks).unwrap_or_default()
}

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

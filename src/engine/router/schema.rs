//! JSON Schemas in the strict subset, built at run time because they list what exists right now.
//!
//! They use no references, tuples or patterns, so hosted models and local grammars all take them.

use serde_json::{Map, Value, json};

/// Every property is required, in this order.
pub fn object<K: Into<String>>(properties: impl IntoIterator<Item = (K, Value)>) -> Value {
    let properties: Map<_, _> =
        properties.into_iter().map(|(name, schema)| (name.into(), schema)).collect();
    let required: Vec<_> = properties.keys().collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

pub fn string() -> Value {
    json!({"type": "string"})
}

/// `words` must not be empty.
pub fn one_of<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> Value {
    let words: Vec<_> = words.into_iter().map(|word| Value::from(word.as_ref())).collect();
    json!({"type": "string", "enum": words})
}

/// The upper bound also stops a small model that would repeat itself for ever.
pub fn list(item: &Value, least: usize, most: usize) -> Value {
    json!({"type": "array", "items": item, "minItems": least, "maxItems": most})
}

/// `schemas` must not be empty.
pub fn any_of(schemas: &[Value]) -> Value {
    match schemas {
        [only] => only.clone(),
        _ => json!({"anyOf": schemas}),
    }
}

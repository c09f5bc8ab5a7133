//! A step's schema in the form that providers' strict modes take.
//!
//! They enforce a schema in which every object is closed and all its properties are required, but
//! they know only some keywords. The others are put into descriptions, where the model still reads
//! them. The result is checked against the schema as it was written.

use serde_json::{Map, Value, json};

const KEPT: [&str; 8] = [
    "$schema",
    "title",
    "description",
    "type",
    "required",
    "additionalProperties",
    "enum",
    "const",
];
/// These are kept too, though some providers refuse them.
pub const BOUNDS: [&str; 9] = [
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];
/// These say nothing of which results fit.
const DROPPED: [&str; 5] = ["$id", "$comment", "id", "discriminator", "readOnly"];
const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const LOOKAROUNDS: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// `None` unless it is an object, in which all is required and closed.
pub fn strict_form(schema: &Value) -> Option<Value> {
    let mut root = schema.as_object()?.clone();
    // The root of a recursive or named schema only points to its definition.
    if let Some(reference) = root.shift_remove("$ref") {
        let definition = schema.pointer(reference.as_str()?.strip_prefix('#')?)?;
        root.extend(definition.as_object()?.clone());
    }
    let strict = convert(&root.into())?;
    (strict["type"] == "object" && strict.get("anyOf").is_none()).then_some(strict)
}

fn convert(schema: &Value) -> Option<Value> {
    let mut strict = Map::new();
    let mut in_words = Vec::new();
    for (keyword, value) in schema.as_object()? {
        match keyword.as_str() {
            "properties" | "$defs" | "definitions" => {
                let mut by_name = Map::new();
                for (name, inner) in value.as_object()? {
                    by_name.insert(name.clone(), convert(inner)?);
                }
                strict.insert(keyword.clone(), by_name.into());
            }
            "anyOf" | "oneOf" => _ = strict.insert("anyOf".into(), convert_each(value)?),
            "allOf" if value.as_array()?.len() == 1 => {
                strict.insert("anyOf".into(), convert_each(value)?);
            }
            "prefixItems" | "items" if value.is_array() => {
                strict.insert("items".into(), json!({"anyOf": convert_each(value)?}));
                in_words.push(format!("items in order: {value}"));
            }
            "items" if *value == false => {}
            "items" if schema.get("prefixItems").is_none() => {
                strict.insert(keyword.clone(), convert(value)?);
            }
            "$ref" if is_definition(value.as_str()?) => {
                // A reference may have nothing beside it.
                if schema.as_object()?.len() == 1 {
                    return Some(schema.clone());
                }
                strict.insert("anyOf".into(), json!([{"$ref": value}]));
            }
            "$ref" | "items" | "allOf" | "patternProperties" => return None,
            _ if is_kept(keyword, value) => _ = strict.insert(keyword.clone(), value.clone()),
            keyword if DROPPED.contains(&keyword) => {}
            _ => in_words.push(format!("{keyword}: {value}")),
        }
    }
    if !in_words.is_empty() {
        let before = schema["description"].as_str().unwrap_or_default();
        let description = format!("{before} ({})", in_words.join(", "));
        strict.insert("description".into(), description.trim_start().into());
    }
    let strict = Value::Object(strict);
    is_closed(&strict).then_some(strict)
}

fn convert_each(schemas: &Value) -> Option<Value> {
    schemas.as_array()?.iter().map(convert).collect()
}

fn is_definition(reference: &str) -> bool {
    match reference.split('/').collect::<Vec<_>>()[..] {
        ["#"] => true,
        ["#", place, _name] => DEFINITIONS.contains(&place),
        _ => false,
    }
}

fn is_kept(keyword: &str, value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    match keyword {
        "format" => FORMATS.contains(&text),
        "pattern" => !LOOKAROUNDS.iter().any(|lookaround| text.contains(lookaround)),
        _ => KEPT.contains(&keyword) || BOUNDS.contains(&keyword),
    }
}

/// Whether it leaves nothing open at its own level.
fn is_closed(schema: &Value) -> bool {
    let lists = |list: &Value, name: &str| {
        list.as_array().is_some_and(|list| list.iter().any(|entry| entry == name))
    };
    let may_be = |kind: &str| schema["type"] == kind || lists(&schema["type"], kind);
    if may_be("object") {
        let Some(properties) = schema["properties"].as_object() else { return false };
        return schema["additionalProperties"] == false
            && properties.keys().all(|name| lists(&schema["required"], name));
    }
    if may_be("array") {
        return schema.get("items").is_some();
    }
    ["type", "anyOf", "enum", "const"].iter().any(|keyword| schema.get(keyword).is_some())
}

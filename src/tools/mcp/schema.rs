//! From any JSON Schema to one that every model provider accepts. One refused schema would fail the
//! whole request, and the server checks the arguments anyway, so a schema may only get looser.

use serde_json::{Map, Value, json};

/// References can loop or multiply, so each schema gets only this many filled in.
const REFERENCES: usize = 200;
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
const BRANCHES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

type Schema = Map<String, Value>;

pub fn parameters(schema: &Schema) -> Value {
    let whole = Value::from(schema.clone());
    let mut bare = schema.clone();
    bare.retain(|key, _| !matches!(key.as_str(), "$schema" | "$defs" | "definitions"));
    let mut bare = Value::from(bare);
    inline(&mut bare, &whole, &mut Vec::new(), &mut { REFERENCES });
    mend(&mut bare);
    if let Value::Object(fields) = &mut bare {
        merge_branches(fields);
        fields.retain(|key, _| !matches!(key.as_str(), "enum" | "const" | "not"));
        fields.insert("type".into(), "object".into());
        fields.entry("properties").or_insert(json!({}));
    }
    bare
}

/// Replaces each `$ref` by its target. One that loops, or leads nowhere, comes to mean "anything".
fn inline(schema: &mut Value, whole: &Value, open: &mut Vec<String>, budget: &mut usize) {
    const MOST_NESTED: usize = 8;
    match schema {
        Value::Array(items) => {
            for item in items.iter_mut() {
                inline(item, whole, open, budget);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                inline(field, whole, open, budget);
            }
            let Some(Value::String(reference)) = fields.get("$ref").cloned() else { return };
            fields.shift_remove("$ref");
            let target = reference.strip_prefix('#').and_then(|path| whole.pointer(path));
            let may_follow = *budget > 0 && open.len() < MOST_NESTED && !open.contains(&reference);
            let Some(mut target) = target.filter(|_| may_follow).cloned() else { return };
            *budget -= 1;
            open.push(reference);
            inline(&mut target, whole, open, budget);
            open.pop();
            for (key, value) in target.as_object_mut().map(std::mem::take).unwrap_or_default() {
                fields.entry(key).or_insert(value);
            }
        }
        _ => {}
    }
}

/// Puts right what older drafts allow, and what servers get wrong.
fn mend(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    fields.retain(|key, value| match key.as_str() {
        "required" => value.is_array(),
        "properties" => value.is_object(),
        "items" => value.is_object() || value.as_array().is_some_and(|items| !items.is_empty()),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "type" => value.as_str().is_none_or(|kind| TYPES.contains(&kind)),
        _ => true,
    });
    if let Some(tuple) = fields.get_mut("items").filter(|items| items.is_array()) {
        *tuple = json!({"anyOf": tuple.take()});
    }
    let kind = fields.get("type").unwrap_or(&Value::Null);
    if kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into())) {
        fields.entry("items").or_insert(json!({}));
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties" | "patternProperties", Value::Object(named)) => {
                named.values_mut().for_each(mend);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(mend);
            }
            (
                "items" | "additionalProperties" | "contains" | "not" | "if" | "then" | "else",
                one,
            ) => {
                mend(one);
            }
            _ => {}
        }
    }
}

/// Makes one object that has the properties of every branch, and requires what they all need.
fn merge_branches(schema: &mut Schema) {
    for key in BRANCHES {
        let Some(Value::Array(branches)) = schema.shift_remove(key) else { continue };
        let mut branches: Vec<_> = branches.iter().filter_map(Value::as_object).cloned().collect();
        branches.iter_mut().for_each(merge_branches);
        let is_needed = |name: &Value| {
            key == "allOf" || branches.iter().all(|branch| required(branch).contains(name))
        };
        let mut needed = required(schema).to_vec();
        for name in branches.iter().flat_map(required) {
            if is_needed(name) && !needed.contains(name) {
                needed.push(name.clone());
            }
        }
        let mut merged: Schema = properties(schema).map(|(a, b)| (a.clone(), b.clone())).collect();
        for (name, _) in branches.iter().flat_map(properties) {
            merged.entry(name).or_insert_with(|| any_form(name, &branches));
        }
        schema.insert("properties".into(), merged.into());
        if !needed.is_empty() {
            schema.insert("required".into(), needed.into());
        }
    }
}

fn any_form(property: &str, branches: &[Schema]) -> Value {
    let mut forms = Vec::new();
    for form in branches.iter().filter_map(|branch| branch.get("properties")?.get(property)) {
        if !forms.contains(&form) {
            forms.push(form);
        }
    }
    if let [only] = forms[..] { only.clone() } else { json!({"anyOf": forms}) }
}

fn required(schema: &Schema) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn properties(schema: &Schema) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_filled_in_even_if_they_loop() {
        let tree = json!({"type": "array", "items": {"$ref": "#/$defs/tree"}});
        let schema =
            json!({"properties": {"a": {"$ref": "#/$defs/tree"}}, "$defs": {"tree": tree}});
        assert_eq!(
            parameters(schema.as_object().unwrap()),
            json!({"type": "object", "properties": {"a": {"type": "array", "items": {}}}})
        );
    }

    #[test]
    fn every_array_says_what_it_holds() {
        let schema = json!({"properties": {
            "type": {"type": ["array", "null"], "required": true, "default": {"type": "array"}},
            "pair": {"type": "array", "items": [{"type": "string"}, {"type": "array"}]},
        }});
        assert_eq!(
            parameters(schema.as_object().unwrap())["properties"],
            json!({
                "type": {"type": ["array", "null"], "items": {}, "default": {"type": "array"}},
                "pair": {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "array", "items": {}}]}},
            })
        );
    }

    #[test]
    fn branches_at_the_top_become_one_object() {
        let by = |kind: &str| json!({"properties": {"by": {"const": kind}, kind: {}}, "required": ["by", kind]});
        let limit = json!({"properties": {"limit": {}}, "required": ["limit"]});
        let schema = json!({"allOf": [limit, {"oneOf": [by("id"), by("name")]}]});
        let by = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
        assert_eq!(
            parameters(schema.as_object().unwrap()),
            json!({
                "type": "object",
                "properties": {"limit": {}, "by": by, "id": {}, "name": {}},
                "required": ["limit", "by"],
            })
        );
    }
}

//! From MCP's tools and results to those that every model provider accepts.

use rmcp::model::{self, CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value, json};

use super::PREFIX;
use crate::llm::ToolSpec;
use crate::protocol::text;
use crate::tools::Fallible;

/// The longest tool name that providers take.
const NAME_CHARS: usize = 64;
const DESCRIPTION_BYTES: usize = 2048;
/// References can loop or multiply, so each schema gets only this many filled in.
const REFERENCES: usize = 200;

pub struct Tool {
    /// As the server knows it.
    pub name: String,
    pub spec: ToolSpec,
    pub is_read_only: bool,
}

pub fn tool(server: &str, tool: &model::Tool) -> Tool {
    let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or(&tool.name);
    Tool {
        name: tool.name.to_string(),
        spec: ToolSpec {
            name: public_name(server, &tool.name),
            description: text::abridge(description, DESCRIPTION_BYTES).into_owned(),
            parameters: parameters(&tool.input_schema),
        },
        is_read_only: tool.annotations.as_ref().and_then(|it| it.read_only_hint) == Some(true),
    }
}

pub fn result(result: &CallToolResult) -> Fallible<String> {
    let text = match (&result.content[..], &result.structured_content) {
        ([], Some(structured)) => structured.to_string(),
        ([], None) => "[no output]".to_owned(),
        (blocks, _) => blocks.iter().map(block).collect::<Vec<_>>().join("\n"),
    };
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

fn block(block: &ContentBlock) -> String {
    let left_out = |what: &str| format!("[{what} is left out: it is not text]");
    match block {
        ContentBlock::Text(content) => content.text.clone(),
        ContentBlock::Image(image) => left_out(&image.mime_type),
        ContentBlock::Audio(audio) => left_out(&audio.mime_type),
        ContentBlock::ResourceLink(link) => format!("[resource {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text.clone(),
            _ => left_out("a resource"),
        },
        _ => left_out("a part"),
    }
}

/// What the public names of all a server's tools start with.
pub fn prefix(server: &str) -> String {
    safe(&format!("{PREFIX}{server}__"))
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Leaves room for a hash.
fn safe(name: &str) -> String {
    name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(NAME_CHARS - 9).collect()
}

/// A name that had to be changed ends in a hash, so that two tools never share a name or a grant.
fn public_name(server: &str, tool: &str) -> String {
    let plain = format!("{PREFIX}{server}__{tool}");
    let is_ambiguous = server.contains("__") || server.ends_with('_');
    if plain.len() <= NAME_CHARS && plain.chars().all(is_allowed) && !is_ambiguous {
        return plain;
    }
    let hash = crate::protocol::text::fingerprint(json!([server, tool]).to_string().as_bytes());
    format!("{}_{}", safe(&plain), &hash[..8])
}

fn parameters(schema: &Map<String, Value>) -> Value {
    let whole = Value::from(schema.clone());
    let mut bare = schema.clone();
    bare.retain(|key, _| !matches!(key.as_str(), "$schema" | "$defs" | "definitions"));
    let mut bare = Value::from(bare);
    inline(&mut bare, &whole, &mut Vec::new(), &mut { REFERENCES });
    if let Value::Object(fields) = &mut bare {
        fields.entry("type").or_insert("object".into());
        fields.entry("properties").or_insert(json!({}));
    }
    bare
}

/// Replaces each `$ref` by its target. One that loops, or leads nowhere, comes to mean "anything".
fn inline(schema: &mut Value, whole: &Value, open: &mut Vec<String>, budget: &mut usize) {
    const MOST_NESTED: usize = 8;
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| inline(item, whole, open, budget)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| inline(field, whole, open, budget));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_providers_and_stay_apart() {
        assert_eq!(public_name("files", "get-sum"), "mcp__files__get-sum");
        assert_ne!(public_name("s", "a.b"), public_name("s", "a_b"));
        assert_ne!(public_name("s__a", "b"), public_name("s", "a__b"));
        let long = public_name("日本", &"x.".repeat(64));
        assert!(long.len() == NAME_CHARS && long.is_ascii() && !long.contains('.'), "{long}");
    }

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
}

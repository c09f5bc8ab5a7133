//! A schema's patterns, as JavaScript takes them without its Unicode flag.
//!
//! The validator follows the strict grammar. Schemas are often written for the lenient one, in which
//! a character stands for itself wherever it can mean nothing else, as the hyphen does in `[\w-.]`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// An escape, a class, a count of repetitions, or a bracket that is none of those.
static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    let parts = r"(?s)\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^\\\]])*\]|\{[0-9]+(?:,[0-9]*)?\}|[{}\]]";
    Regex::new(parts).expect("it is a constant")
});
/// In a class: an escape such as `\w` with the hyphens beside it, or any other escape.
static ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)-?\\[dDsSwW]-?|\\.").expect("it is a constant"));

/// Rewrites every pattern in `schema` for the strict grammar.
pub fn make_strict(schema: &mut Value) {
    let fields = match schema {
        Value::Object(fields) => fields,
        Value::Array(schemas) => {
            for schema in schemas {
                make_strict(schema);
            }
            return;
        }
        _ => return,
    };
    for (keyword, value) in fields {
        match (keyword.as_str(), value) {
            ("pattern", Value::String(pattern)) => *pattern = strict(pattern),
            ("patternProperties", Value::Object(by_pattern)) => {
                for (pattern, mut schema) in std::mem::take(by_pattern) {
                    make_strict(&mut schema);
                    by_pattern.insert(strict(&pattern), schema);
                }
            }
            ("properties" | "$defs" | "definitions", Value::Object(by_name)) => {
                for schema in by_name.values_mut() {
                    make_strict(schema);
                }
            }
            // These hold data, and no schema.
            ("const" | "enum" | "default" | "examples", _) => {}
            (_, inner) => make_strict(inner),
        }
    }
}

fn strict(pattern: &str) -> String {
    let rewrite = |found: &Captures| match &found[0] {
        bracket @ ("{" | "}" | "]") => format!("\\{bracket}"),
        class if class.starts_with('[') => ESCAPES.replace_all(class, in_class).into_owned(),
        other => without_needless_escape(other).to_owned(),
    };
    PARTS.replace_all(pattern, rewrite).into_owned()
}

fn in_class(found: &Captures) -> String {
    match &found[0] {
        hyphen @ r"\-" => hyphen.to_owned(),
        escape => without_needless_escape(escape).replace('-', r"\-"),
    }
}

/// The strict grammar lets only the characters of its own syntax be escaped. An unknown letter stays
/// an error, as its writer meant something by it.
fn without_needless_escape(part: &str) -> &str {
    let is_meant = |c: char| c.is_ascii_alphanumeric() || r"^$\.*+?()[]{}|/".contains(c);
    match part.strip_prefix('\\') {
        Some(escaped) if !escaped.starts_with(is_meant) => escaped,
        _ => part,
    }
}

//! `${VAR}`, `${env:VAR}` and `${VAR:-fallback}` in strings. `$${` is a literal `${`.

use std::collections::BTreeSet;

use super::ConfigError;
use super::document::{Entries, Node, Value};
use reyn_protocol::text;

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Fills in every string, and gives the names that it read.
pub fn expand(settings: &mut Node, lookup: Lookup<'_>) -> Result<BTreeSet<String>, ConfigError> {
    let mut expander = Expander { lookup, names: BTreeSet::new() };
    expander.node(settings, "")?;
    Ok(expander.names)
}

/// The names that the keys and headers of models read, whether or not they are set.
pub fn of_keys(settings: &Node) -> BTreeSet<String> {
    let mut expander = Expander { lookup: &|_| Some(String::new()), names: BTreeSet::new() };
    for model in
        settings.get(&["models"]).and_then(Node::entries).into_iter().flat_map(Entries::values)
    {
        for secret in ["api_key", "headers"].into_iter().filter_map(|key| model.get(&[key])) {
            // A malformed one is reported when it is used.
            let _ = expander.node(&mut secret.clone(), "");
        }
    }
    expander.names
}

pub fn reads_any(node: &Node) -> bool {
    match &node.value {
        Value::Text(text) => text.contains("${"),
        Value::List(items) => items.iter().any(reads_any),
        Value::Map(entries) => entries.values().any(reads_any),
        _ => false,
    }
}

struct Expander<'a> {
    lookup: Lookup<'a>,
    names: BTreeSet<String>,
}

impl Expander<'_> {
    /// `key` has a dot before each part.
    fn node(&mut self, node: &mut Node, key: &str) -> Result<(), ConfigError> {
        match &mut node.value {
            Value::Text(text) if text.contains("${") => match self.text(text) {
                Ok(expanded) => *text = expanded,
                Err(message) => return Err(node.error(key.trim_start_matches('.'), message)),
            },
            Value::List(items) => items.iter_mut().try_for_each(|item| self.node(item, key))?,
            Value::Map(entries) => {
                for (name, entry) in entries.iter_mut().filter(|(_, entry)| reads_any(entry)) {
                    self.node(entry, &format!("{key}.{name}"))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn text(&mut self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let (reference, after) = after
                .split_once('}')
                .ok_or("\"${\" has no closing \"}\"; write \"$${\" for a literal one")?;
            let (name, fallback) = reference
                .split_once(":-")
                .map_or((reference, None), |(name, text)| (name, Some(text)));
            let name = name.strip_prefix("env:").unwrap_or(name);
            let set = (self.lookup)(name).filter(|value| !value.is_empty() || fallback.is_none());
            expanded += set.as_deref().or(fallback).ok_or_else(|| {
                let name = text::one_line(name, 80);
                if name.starts_with("input:") {
                    return format!("reyn does not ask for ${{{name}}}; write ${{NAME}}, and set that variable");
                }
                format!("the environment variable {name} is not set; set it, or write ${{{name}:-fallback}}")
            })?;
            self.names.insert(name.to_owned());
            rest = after;
        }
        Ok(expanded + rest)
    }
}

//! One spelling for each key of a layer of settings.

use super::document::{Entries, Node, Value, fold};
use super::{CLASSES, ConfigError};
use std::collections::BTreeMap;

pub fn under(key: &str, node: Node) -> Node {
    Node {
        place: node.place.clone(),
        value: Value::Map(Entries::from_iter([(key.to_owned(), node)])),
    }
}

/// Gives each key one spelling, so that merging and the trust rules see all of them.
pub fn normalised(mut layer: Node) -> Result<Node, ConfigError> {
    let is_plain = |node: &Node| node.entries().is_none() && !node.is_null();
    if is_plain(&layer) {
        return Err(
            layer.error("", "expected settings as keys with values, such as \"model: NAME\"")
        );
    }
    fold_keys(&mut layer, "", 0)?;
    // A plain value would wipe out the section below it, and the layer above could hide that.
    for section in [
        "models",
        "catalogue",
        "permissions",
        "plan",
        "limits",
        "web",
        "notify",
        "runners",
        "sandbox",
    ] {
        if let Some(node) = layer.get(&[section]).filter(|node| is_plain(node)) {
            return Err(node.error(section, "expected keys with values"));
        }
    }
    if let Some(node) = layer.get(&["permissions", "commands"]).filter(|node| is_plain(node)) {
        return Err(node.error("permissions.commands", "expected the lists allow and deny"));
    }
    Ok(layer)
}

pub fn fold_keys(node: &mut Node, key: &str, depth: usize) -> Result<(), ConfigError> {
    let is_free_form = depth > 2 && matches!(key, "headers" | "env" | "params");
    let Some(entries) = node.entries_mut().filter(|_| !is_free_form) else { return Ok(()) };
    let holds_names = matches!((depth, key), (1, "models" | "runners") | (2, "servers"));
    let mut renamed = BTreeMap::<String, Node>::new();
    for (name, mut child) in std::mem::take(entries) {
        let folded = fold(&name);
        fold_keys(&mut child, if holds_names { "" } else { &folded }, depth + 1)?;
        let is_class = key == "models" && CLASSES.contains(&folded.as_str());
        let name = if holds_names && !is_class { name } else { folded };
        if let Some(other) = renamed.get(&name) {
            return Err(
                child.error(name, format_args!("it is set at {} too; keep one", other.place))
            );
        }
        renamed.insert(name, child);
    }
    entries.extend(renamed);
    Ok(())
}

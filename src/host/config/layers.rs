//! Reading one layer of settings, and laying it over those below.

use super::spelling::{normalised, under};
use std::path::Path;

use super::document::{Entries, Node, SourcePlace, Value};
use super::{CLASSES, ConfigError};
use reyn_protocol::Flags;

pub fn defaults() -> Result<Node, ConfigError> {
    Node::parse(include_str!("../assets/defaults.yaml"), "built-in defaults")
}

pub fn read(path: &Path) -> Result<Node, ConfigError> {
    normalised(Node::from_file(path)?)
}

/// Mappings merge key by key, and anything else replaces what is below. An empty section sets nothing.
pub fn overlay(settings: &mut Node, mut layer: Node) {
    for (class, over) in
        layer.get_mut(&["models"]).and_then(Node::entries_mut).into_iter().flatten()
    {
        let below = settings.get_mut(&["models"]).and_then(Node::entries_mut);
        if over.text().is_some() {
            *over = under("model", over.clone());
            below.and_then(|models| models.remove(class));
        } else if let Some(below) = below.and_then(|models| models.get_mut(class)) {
            drop_stale(below, over);
        }
    }
    if let (Some(below), Some(over)) =
        (settings.get_mut(&["web", "search"]), layer.get(&["web", "search"]))
        && ["backend", "url"].iter().any(|key| changes(below, over, key))
    {
        remove(below, &["api_key"]);
    }
    super::mcp::drop_replaced(settings, &layer);
    // A layer can add to the commands that are denied, and never takes one away.
    let denied = ["permissions", "commands", "deny"];
    if let (Some(below), Some(over)) = (settings.get(&denied), layer.get_mut(&denied)) {
        over.value = Value::List([items(below), items(over)].concat());
    }
    merge(settings, layer);
}

fn items(node: &Node) -> Vec<Node> {
    match &node.value {
        Value::List(items) => items.clone(),
        Value::Null => Vec::new(),
        _ => vec![node.clone()],
    }
}

fn merge(below: &mut Node, over: Node) {
    match (&mut below.value, over.value) {
        (Value::Map(_), Value::Null) => {}
        (Value::Map(entries), Value::Map(changes)) => {
            let mut added = Vec::new();
            for (key, node) in changes {
                match entries.get_mut(&key) {
                    Some(entry) => merge(entry, node),
                    None => added.push((key, node)),
                }
            }
            entries.extend(added);
        }
        (_, value) => *below = Node { value, place: over.place },
    }
}

/// A key stays with the endpoint that it was written for, and a price with its model.
fn drop_stale(below: &mut Node, over: &Node) {
    let provider = |entry: &Node| Some(text_of(entry, "model")?.split('/').next()?.to_owned());
    let changes_provider = text_of(below, "api_base").is_none()
        && over.get(&["model"]).is_some()
        && provider(below) != provider(over);
    if changes_provider || changes(below, over, "api_base") {
        remove(below, &["api_key", "headers", "api"]);
    }
    if changes(below, over, "model") && below.get(&["model"]).is_some() {
        remove(below, &["context", "price", "params", "tier", "reasoning", "media"]);
    }
}

fn text_of<'a>(entry: &'a Node, key: &str) -> Option<&'a str> {
    entry.get(&[key])?.text().map(|text| text.trim_end_matches('/'))
}

fn has(entry: &Node, key: &str) -> bool {
    entry.get(&[key]).is_some()
}

fn changes(below: &Node, over: &Node, key: &str) -> bool {
    over.get(&[key]).is_some() && text_of(below, key) != text_of(over, key)
}

fn remove(node: &mut Node, keys: &[&str]) {
    if let Some(entries) = node.entries_mut() {
        entries.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// `--model` and `--api-base` make every class the same model.
pub fn apply_flags(settings: &mut Node, flags: &Flags) -> Result<(), ConfigError> {
    if flags.model.is_none() && flags.api_base.is_none() {
        return Ok(());
    }
    let node =
        |value| Node { value, place: SourcePlace { file: "the command line".into(), line: 0 } };
    let text = |text: &str| node(Value::Text(text.trim().replace("${", "$${")));
    let models = settings.get(&["models"]).and_then(Node::entries).cloned().unwrap_or_default();
    let default = text_of(settings, "model").unwrap_or_default();
    let name = flags.model.as_deref().unwrap_or(default);
    let is_class = models.contains_key(name) || CLASSES.contains(&name);

    let address = flags.api_base.as_deref().map(|base| base.trim().trim_end_matches('/'));
    let same_model = (models.values().filter(|entry| text_of(entry, "model") == Some(name)))
        .min_by_key(|entry| {
            (address.is_some() && text_of(entry, "api_base") != address, !has(entry, "api_key"))
        });
    let configured = |class| models.get(class).or(models.get("standard"));
    let mut entry = if is_class {
        match configured(name) {
            Some(entry) => entry.clone(),
            None if !CLASSES.contains(&default) => under("model", text(default)),
            None if flags.api_base.is_none() => return Ok(()),
            None if flags.model.is_some() => under("model", text(name)),
            None => return Err(ConfigError("--api-base needs a model; add --model NAME".into())),
        }
    } else {
        // A bare name means another model on the server that is configured already.
        let keeps_server = flags.api_base.is_some() || !(name.contains('/') || name == "builtin");
        let server = configured(default)
            .filter(|entry| keeps_server && text_of(entry, "api_base").is_some());
        let nameless = configured(default).filter(|entry| entry.get(&["model"]).is_none());
        same_model
            .or(server)
            .or(nameless)
            .cloned()
            .unwrap_or_else(|| node(Value::Map(Entries::new())))
    };
    let changes =
        [("model", Some(name).filter(|_| !is_class)), ("api_base", flags.api_base.as_deref())];
    let changes =
        changes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), text(value?))));
    let over = node(Value::Map(changes.collect()));
    // An entry that names no server was written for the one on the command line.
    if has(&entry, "api_base") || text_of(&entry, "model").is_some_and(|it| it.contains('/')) {
        drop_stale(&mut entry, &over);
    }
    merge(&mut entry, over);

    // A class of the user's own that is another's fallback has to stay a different model.
    let stays = |class: &str| {
        !CLASSES.contains(&class)
            && models.values().any(|it| text_of(it, "fallback") == Some(class))
    };
    let classes = models.keys().map(String::as_str).chain(CLASSES);
    let entry_of = |class| models.get(class).filter(|_| stays(class)).unwrap_or(&entry).clone();
    let models = classes.map(|class| (class.to_owned(), entry_of(class))).collect();
    if let Some(settings) = settings.entries_mut() {
        settings.insert("model".into(), text("standard"));
        settings.insert("models".into(), node(Value::Map(models)));
    }
    Ok(())
}

//! The memory changes of a message that classify has flagged.
//!
//! The model is shown the user's own words and what is stored, and never a reply, a peer's message
//! or a tool result, so none of those can plant a memory.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::Value;

use super::classify::MemoryWish;
use super::prompt::Prompt;
use super::{ModelCaller, Routed, Router, context, menu, schema};
use crate::memory::MemoryEntry;
use reyn_protocol::{MemoryChange, MemoryKind, MemoryLayer, Purpose, Role, text};

const REMEMBER: Prompt = Prompt {
    name: "remember",
    purpose: Purpose::Remember,
    file: include_str!("../assets/prompts/remember.md"),
};
const MESSAGE_BYTES: usize = 4000;
const SHOWN_ENTRIES: usize = 24;
const SHOWN_CHARS: usize = 300;
const DESCRIPTION_CHARS: usize = 120;
const WRITES: usize = 5;

#[derive(Deserialize)]
struct Changes {
    #[serde(default)]
    forget: Vec<String>,
    #[serde(default)]
    save: Vec<Fact>,
}

#[derive(Deserialize)]
struct Fact {
    #[serde(rename = "fact")]
    body: String,
    name: String,
    #[serde(rename = "type")]
    kind: MemoryKind,
    layer: MemoryLayer,
}

impl<C: ModelCaller> Router<'_, C> {
    pub(super) async fn remember(&mut self, wish: MemoryWish) -> Routed<Vec<MemoryChange>, C> {
        let request = self.request;
        let stored = &request.memory.entries;
        let may_forget = wish == MemoryWish::Forget && !stored.is_empty();
        if wish != MemoryWish::Save && !may_forget {
            return Ok(Vec::new());
        }
        let message = request.message(MESSAGE_BYTES);
        let shown = menu::most_relevant(stored, &message, SHOWN_ENTRIES, |entry| {
            format!("{} {} {}", entry.name, entry.description, entry.body)
        });
        let mut question = String::new();
        for entry in &shown {
            let fact = text::one_line(&entry.body, SHOWN_CHARS);
            let _ = writeln!(question, "Stored as {}: {fact}", entry.name);
        }
        let own =
            request.recent().filter(|said| said.role == Role::User && said.meta.from.is_none());
        question.extend(own.map(context::earlier_line));
        let _ = write!(question, "Message: {message}");

        let forgettable = if may_forget { shown.as_slice() } else { &[] };
        let check = |changes| check(changes, stored, forgettable);
        self.ask(&REMEMBER, &question, changes_schema(forgettable), check).await
    }
}

fn changes_schema(forgettable: &[&MemoryEntry]) -> Value {
    let fact = schema::object([
        ("fact", schema::string()),
        ("name", schema::string()),
        ("type", schema::one_of(["user", "feedback", "project", "reference"])),
        ("layer", schema::one_of(["shared", "agent"])),
    ]);
    let names = menu::distinct(forgettable.iter().map(|entry| &entry.name));
    let forget = (!names.is_empty())
        .then(|| ("forget", schema::list(&schema::one_of(&names), 0, names.len())));
    schema::object(forget.into_iter().chain([("save", schema::list(&fact, 0, WRITES))]))
}

fn check(
    Changes { forget, save }: Changes,
    stored: &[MemoryEntry],
    forgettable: &[&MemoryEntry],
) -> Result<Vec<MemoryChange>, String> {
    let names = || forgettable.iter().map(|entry| &entry.name);
    if let Some(unknown) = forget.iter().find(|&name| !names().any(|known| known == name)) {
        return Err(format!("{unknown:?} cannot be forgotten; these can: {}", text::list(names())));
    }
    let mut changes: Vec<_> = forgettable
        .iter()
        .filter(|entry| forget.contains(&entry.name))
        .map(|entry| MemoryChange::Forget { layer: entry.layer, name: entry.name.clone() })
        .collect();
    let mut facts: Vec<Fact> = Vec::new();
    for fact in save {
        let (name, body) = (fact.name.trim().to_owned(), fact.body.trim().to_owned());
        if name.is_empty() || body.is_empty() {
            return Err("each memory needs a name and a fact".to_owned());
        }
        // A second write of one name would replace the first.
        match facts.iter_mut().find(|other| other.name == name && other.layer == fact.layer) {
            Some(other) if other.body.contains(&body) => {}
            Some(other) => other.body = format!("{}\n{body}", other.body),
            None => facts.push(Fact { body, name, ..fact }),
        }
    }
    let is_known = |fact: &Fact| {
        stored.iter().any(|entry| entry.name == fact.name && entry.body.trim() == fact.body)
    };
    changes
        .extend(facts.into_iter().filter(|fact| !is_known(fact)).map(|fact| write(fact, stored)));
    Ok(changes)
}

/// An update goes to the layer that holds the entry, or the old fact would live on beside it.
fn write(Fact { body, name, kind, layer }: Fact, stored: &[MemoryEntry]) -> MemoryChange {
    let namesakes = stored.iter().filter(|entry| entry.name == name).map(|entry| entry.layer);
    let layer = namesakes.max_by_key(|&held| held == layer).unwrap_or(layer);
    let description = text::one_line(&body, DESCRIPTION_CHARS);
    MemoryChange::Write { layer, name, kind, description, body }
}

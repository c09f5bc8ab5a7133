//! Takes a removed conversation's words out of its agent's files. After a crash it is done again.

use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::Value;

use super::disk::Disk;
use super::{Layout, StoreError, TypedLine, conversations, lines, versioned};
use reyn_protocol::{AgentName, ChatEntry, ConversationId, Role, Seq, Text};

/// The fields, at any depth of an event, that hold what someone wrote. Lines are changed as JSON, so
/// that what a later release has added to them stays.
const WORDS: [&str; 19] = [
    "action",
    "arguments",
    "body",
    "description",
    "diff",
    "error",
    "goal",
    "grant",
    "input",
    "outline",
    "output",
    "question",
    "reason",
    "reasoning",
    "reply_text",
    "request",
    "summary",
    "text",
    "told",
];

pub fn conversation(
    disk: &mut impl Disk,
    layout: &Layout,
    agent: &AgentName,
    id: &ConversationId,
) -> Result<(), StoreError> {
    let (events_file, history_file) = (layout.events(agent), layout.history(agent));
    let (history, events) = (read(disk, &history_file)?, read(disk, &events_file)?);
    let (other_lines, unnamed) = without_lines_of(agent, id, &history);
    forget_typed(disk, layout, id, &messages_left_out(&history, &other_lines))?;
    // The history goes last, as only it tells which events of format 1 are meant.
    let blank = blanked(id, unnamed, &events);
    for (path, old, new) in [(events_file, events, blank), (history_file, history, other_lines)] {
        if new != old {
            disk.replace(&path, &new).map_err(StoreError::io(&path))?;
        }
    }
    let own = layout.conversation(agent, id);
    disk.remove(&own).and_then(|()| disk.sync(&own)).map_err(StoreError::io(&own))
}

/// What the operator said in `history`, and not in the part of it that is `kept`.
fn messages_left_out(history: &[u8], kept: &[u8]) -> Vec<Text> {
    let mut kept = kept.split_inclusive(|&byte| byte == b'\n').peekable();
    let mut messages = Vec::new();
    for line in history.split_inclusive(|&byte| byte == b'\n') {
        if kept.next_if_eq(&line).is_none()
            && let Ok(ChatEntry { role: Role::User, text, .. }) = serde_json::from_slice(line)
        {
            messages.push(text);
        }
    }
    messages
}

fn forget_typed(
    disk: &mut impl Disk,
    layout: &Layout,
    id: &ConversationId,
    messages: &[Text],
) -> Result<(), StoreError> {
    let path = layout.typed();
    // Consoles write it, and use none that is a link or a pipe.
    let Ok(Some(old)) = layout.read(&path) else { return Ok(()) };
    let mut new = Vec::new();
    for line in old.split_inclusive(|&byte| byte == b'\n') {
        if !serde_json::from_slice(line)
            .is_ok_and(|typed: TypedLine| typed.belongs_to(id, messages))
        {
            new.extend(line);
        }
    }
    if new != old {
        disk.replace(&path, &new).map_err(StoreError::io(&path))?;
    }
    Ok(())
}

fn read(disk: &mut impl Disk, path: &Path) -> Result<Vec<u8>, StoreError> {
    disk.lines(path).and_then(|lines| lines.bytes_from(0)).map_err(StoreError::io(path))
}

/// Also gives the span of the conversation's lines that are in format 1, and so do not name it.
fn without_lines_of(
    agent: &AgentName,
    id: &ConversationId,
    history: &[u8],
) -> (Vec<u8>, Option<RangeInclusive<Seq>>) {
    let (mut kept, mut span) = (Vec::new(), None::<RangeInclusive<Seq>>);
    let mut current = ConversationId::begun(agent, 0);
    for line in history.split_inclusive(|&byte| byte == b'\n') {
        let is_own = match serde_json::from_slice::<ChatEntry>(line) {
            Ok(ChatEntry { conversation_id: Some(named), .. }) => named == *id,
            Ok(entry) => {
                current = conversations::begun_by(agent, &entry).unwrap_or(current);
                if current == *id {
                    span = Some(span.map_or(entry.seq, |span| *span.start())..=entry.seq);
                }
                current == *id
            }
            // It may have a role of a later release.
            Err(_) => names(line, id),
        };
        if !is_own {
            kept.extend(line);
        }
    }
    (kept, span)
}

fn blanked(id: &ConversationId, unnamed: Option<RangeInclusive<Seq>>, events: &[u8]) -> Vec<u8> {
    let mut unnamed = unnamed.map(|span| Unnamed { span, has_ended: false });
    let mut blanked = Vec::with_capacity(events.len());
    for line in events.split_inclusive(|&byte| byte == b'\n') {
        let is_own = names(line, id) || unnamed.as_mut().is_some_and(|own| own.holds(line));
        match is_own.then(|| serde_json::from_slice(line)) {
            Some(Ok(mut event)) => {
                blank(&mut event);
                versioned::push_line(&mut blanked, &event);
            }
            _ => blanked.extend(line),
        }
    }
    blanked
}

/// Follows the events of a conversation of format 1, in order.
struct Unnamed {
    /// Of its lines in the history.
    span: RangeInclusive<Seq>,
    has_ended: bool,
}

impl Unnamed {
    fn holds(&mut self, line: &[u8]) -> bool {
        let Some(seq) = lines::seq_of(line).filter(|seq| seq >= self.span.start()) else {
            return false;
        };
        if seq <= *self.span.end() || self.has_ended {
            return !self.has_ended;
        }
        // Some events make no line, and so can follow the last: a summary, or a turn's reply.
        let event: Value = serde_json::from_slice(line).unwrap_or_default();
        self.has_ended = event["kind"] == "history_cleared" || event["conversation_id"].is_string();
        let is_of_turn = event["turn"].as_u64().is_some_and(|turn| self.span.contains(&turn));
        let is_summary = event["kind"] == "history_summarised" || event["purpose"] == "summary";
        !self.has_ended && (is_of_turn || is_summary)
    }
}

/// Quotes in a text are escaped, so only the field itself can match.
fn names(line: &[u8], id: &ConversationId) -> bool {
    let line = String::from_utf8_lossy(line);
    line.contains(id.as_ref()) && line.contains(&format!("\"conversation_id\":\"{id}\""))
}

fn blank(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => {
            for (name, value) in fields {
                match value {
                    // Their `action` is a variant, and their names are words.
                    Value::Array(changes) if name == "memories" => changes.clear(),
                    Value::String(words) if WORDS.contains(&name.as_str()) => words.clear(),
                    _ => blank(value),
                }
            }
        }
        _ => {}
    }
}

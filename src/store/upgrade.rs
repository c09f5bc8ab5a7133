//! Reads format 1 as format 2. Nothing here writes: the owner's first checkpoint does that.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Archive, Layout, conversations};
use reyn_core::plan::PlanProgress;
use reyn_core::state::{Conversation, State};
use reyn_core::tape::{Tape, TapeEntry};
use reyn_protocol::{
    AgentName, ChatEntry, ConversationId, Decision, Event, EventKind, Message, PlanId, Purpose,
    Role, Seq, Text, Usage, text,
};

/// Of the messages that a conversation's summary does not cover.
const MOST_UNSUMMARISED: usize = 200;

/// An agent had one conversation at a time, and the checkpoint knew only that one.
#[derive(Deserialize)]
struct OnlyConversation {
    summary: Text,
    summarised: Seq,
    last_plan: Option<PlanId>,
    usage: Usage,
}

pub fn checkpoint(layout: &Layout, mut old: Value) -> io::Result<serde_json::Result<State>> {
    let only = old.get_mut("conversations").map(|only| std::mem::replace(only, json!({})));
    if let Some(fields) = old.as_object_mut() {
        fields.insert("current".into(), json!({}));
    }
    for turn in old.get_mut("turns").and_then(Value::as_object_mut).into_iter().flatten() {
        tape(turn.1);
    }
    let read = serde_json::from_value(old)
        .and_then(|state| Ok((state, serde_json::from_value(only.unwrap_or_default())?)));
    let (mut state, only): (State, BTreeMap<AgentName, OnlyConversation>) = match read {
        Ok(read) => read,
        Err(error) => return Ok(Err(error)),
    };
    conversations::find(layout, &mut state)?;
    for (agent, only) in only {
        let id = state.current_id(&agent);
        if let Some(current) = state.conversations.get_mut(&id) {
            (current.summary, current.summarised) = (only.summary, only.summarised);
            (current.last_plan, current.usage) = (only.last_plan, only.usage);
        }
    }
    let mut turns = std::mem::take(&mut state.turns);
    for turn in turns.values_mut() {
        turn.conversation_id = Some(state.current_id(&turn.agent));
    }
    Ok(Ok(State { turns, ..state }))
}

/// Applies an event of a format-1 log, and gives it the conversations that it would name now.
pub fn apply(state: &mut State, event: &mut Event) {
    let agent = &event.subject.agent;
    let mut touched = vec![match event.kind {
        EventKind::HistoryCleared => ConversationId::begun(agent, event.seq),
        _ => state.current_id(agent),
    }];
    event.subject.conversation_id = touched.first().cloned();
    if let EventKind::AgentMessageSent { to, to_conversation_id, .. } = &mut event.kind {
        touched.push(to_conversation_id.insert(state.current_id(to)).clone());
    }
    state.apply(event);
    for id in touched {
        state.conversations.entry(id).and_modify(|conversation| conversation.unnamed = event.seq);
    }
    // A decision began the turn's tape anew, and later events count their slots from there.
    if let (EventKind::RoutingDecided(_), Some(turn)) = (&event.kind, event.subject.turn) {
        state.turns.entry(turn).and_modify(|turn| turn.tape = Tape::default());
    }
}

/// A turn's tape had the model's replies, and not the message that led to them. That cannot be put
/// on the tape, as children answer to places in it, so the gap outlasts a checkpoint in format 2.
pub fn requests(state: &mut State) {
    for turn in state.turns.values_mut() {
        let is_direct = turn.decision.as_ref().is_some_and(Decision::is_direct);
        if is_direct && begins_with_reply(&turn.tape) {
            turn.told_before_tape = Some(turn.text.clone());
        }
    }
}

fn begins_with_reply(tape: &Tape) -> bool {
    let first = tape.entries().iter().find(|entry| {
        matches!(entry, TapeEntry::Told(_) | TapeEntry::Reply { purpose: Purpose::Reply, .. })
    });
    matches!(first, Some(TapeEntry::Reply { .. }))
}

/// A step held its state and attempts itself.
pub fn snapshot(mut old: Value) -> Value {
    let steps = old.pointer_mut("/progress/steps").and_then(Value::as_array_mut);
    for step in steps.into_iter().flatten() {
        let mut unit = step.take();
        unit.get_mut("current").into_iter().for_each(tape);
        unit.get_mut("earlier").and_then(Value::as_array_mut).into_iter().flatten().for_each(tape);
        let edits = unit.get("edits").cloned().unwrap_or_else(|| json!([]));
        *step = json!({"id": unit["id"], "edits": edits, "unit": unit});
    }
    old
}

/// A plan did not say where its latest run began, but that run ends after its last result. The
/// gap outlasts a rewrite of the snapshot in format 2.
pub fn start_of_run(progress: &mut PlanProgress) {
    if progress.began == 0 {
        let results = progress.steps.iter().map(|step| step.unit.current.output_seq);
        progress.began = results.max().unwrap_or(0);
    }
}

/// A conversation kept only what was said: a head, a summary, and the messages after that.
pub fn messages(
    archive: &Archive,
    conversation: &Conversation,
    turn: Seq,
    head_size: usize,
) -> io::Result<Vec<Message>> {
    let end = conversation.unnamed + 1;
    let wanted = |entry: &ChatEntry| {
        entry.role.is_conversation() && (entry.role != Role::User || entry.seq < turn)
    };
    let unsummarised = conversation.summarised + 1..end;
    let tail = archive.last_chat(conversation, unsummarised, MOST_UNSUMMARISED, wanted)?;
    let before_tail = 0..tail.first().map_or(end, |entry| entry.seq);
    let head = archive.first_chat(conversation, before_tail, head_size, wanted)?;
    let message = |entry: ChatEntry| match (entry.role, &entry.meta.from) {
        (Role::User, Some(peer)) => {
            Message::User(format!("[from agent {peer}] {}", entry.text).into())
        }
        (Role::User, None) => Message::User(entry.text),
        _ => Message::assistant(entry.text),
    };
    let summary = text::titled("Summary of what was said next", &conversation.summary);
    let summary = (!summary.is_empty()).then(|| Message::User(summary.into()));
    Ok(head.into_iter().map(message).chain(summary).chain(tail.into_iter().map(message)).collect())
}

/// A child was named in words, as `plan ID` or `agent NAME`.
fn tape(job: &mut Value) {
    for entry in job.get_mut("tape").and_then(Value::as_array_mut).into_iter().flatten() {
        let named = entry["name"].as_str().and_then(|name| name.split_once(' '));
        if let Some((kind, name)) = named.filter(|_| entry["entry"] == "child") {
            entry["child"] = json!({kind: name});
        }
    }
}

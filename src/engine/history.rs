//! Reads what a turn sees of its conversation. Everything blocks.
//!
//! It is read from the last compaction on, so a long conversation costs no more per turn.

use std::io;

use super::Context;
use reyn_core::state::{Conversation, Turn};
use reyn_core::tape::Transcript;
use reyn_llm::Message;
use reyn_protocol::{ChatEntry, Refusal, Role, Seq, text};

/// How many messages back the router looks, and an attached file is still shown.
const RECENT: usize = 8;
/// Of format 1's messages that its summary does not cover.
const MOST_UNSUMMARISED: usize = 200;

fn unreadable(error: &io::Error) -> Refusal {
    Refusal::failed(format!("cannot read the history: {error}"))
}

/// The last messages before `turn`, with the answers that came while it was queued.
pub fn recent(
    context: &Context,
    turn: &Turn,
    conversation: Option<&Conversation>,
) -> Result<Vec<ChatEntry>, Refusal> {
    let Some(conversation) = conversation else { return Ok(Vec::new()) };
    let wanted = |entry: &ChatEntry| match entry.role {
        Role::User => entry.seq < turn.id,
        role => role.is_conversation(),
    };
    let before = turn.sees.as_ref().map_or(Seq::MAX, |seen| seen.end);
    context
        .archive
        .last_chat(conversation, 0..before, RECENT, wanted)
        .map_err(|error| unreadable(&error))
}

pub fn transcript(
    context: &Context,
    turn: &Turn,
    conversation: Option<&Conversation>,
) -> Result<Transcript, Refusal> {
    let Some((conversation, seen)) = conversation.zip(turn.sees.clone()) else {
        return Ok(Transcript::default());
    };
    let read = || {
        let mut start = Transcript::default();
        if seen.start < conversation.unnamed {
            start.messages = of_format_1(context, conversation, turn)?;
        }
        Ok(start.with(context.archive.seen_in(conversation, seen)?))
    };
    read().map_err(|error| unreadable(&error))
}

/// It kept only what was said: a head, a summary, and the messages after that.
fn of_format_1(
    context: &Context,
    conversation: &Conversation,
    turn: &Turn,
) -> io::Result<Vec<Message>> {
    let (archive, end) = (&context.archive, conversation.unnamed + 1);
    let wanted = |entry: &ChatEntry| {
        entry.role.is_conversation() && (entry.role != Role::User || entry.seq < turn.id)
    };
    let tail = archive.last_chat(
        conversation,
        conversation.summarised + 1..end,
        MOST_UNSUMMARISED,
        wanted,
    )?;
    let before_tail = 0..tail.first().map_or(end, |entry| entry.seq);
    let head_size = context.config.settings.chat.compaction.head_size;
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

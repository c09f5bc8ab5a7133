//! Reads what a turn sees of its conversation. Everything blocks.
//!
//! It is read from the last compaction on, so a long conversation costs no more per turn.

use std::io;

use super::Context;
use reyn_core::state::{Conversation, Turn};
use reyn_core::tape::Transcript;
use reyn_protocol::{ChatEntry, Refusal, Role, Seq};

/// How many messages back the router looks, and an attached file is still shown.
const RECENT: usize = 8;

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
    let Some(conversation) = conversation else { return Ok(Transcript::default()) };
    let head_size = context.config.settings.chat.compaction.head_size;
    context.archive.transcript(conversation, turn, head_size).map_err(|error| unreadable(&error))
}

//! What a model sees of a conversation: its head, its tail, and a rolling summary of the middle.
//!
//! Each is read from a known place in the history, so a long conversation costs no more per turn.

use std::io;
use std::sync::Arc;

use super::{Context, blocking};
use crate::config::Config;
use crate::llm::{Message, Request, Sink};
use crate::protocol::{ChatEntry, Finish, Kind, Purpose, Refusal, Role, Seq, Text, text};
use crate::state::{Conversation, Turn};
use crate::tools;

const SUMMARY: &str = include_str!("../../assets/prompts/summary.md");
/// The most messages that one call adds to the summary.
const SUMMARY_BATCH: usize = 48;
/// How many messages back an attached file is still shown.
const ATTACHED_MESSAGES: usize = 8;

#[derive(Default)]
pub struct Window {
    head: Vec<ChatEntry>,
    pub summary: Text,
    pub tail: Vec<ChatEntry>,
}

/// The conversation before `turn`, with the answers that came while it was queued. Blocks.
pub fn window(
    context: &Context,
    turn: &Turn,
    conversation: Option<&Conversation>,
) -> Result<Window, Refusal> {
    let Some(conversation) = conversation else { return Ok(Window::default()) };
    let wanted = |entry: &ChatEntry| match entry.role {
        Role::User => entry.seq < turn.id,
        role => role.is_conversation(),
    };
    let read = || {
        let (archive, sizes) = (&context.archive, context.config.settings.chat.compaction);
        let tail = archive.last_chat(conversation, 0..Seq::MAX, sizes.tail_size, wanted)?;
        let before_tail = 0..tail.first().map_or(Seq::MAX, |entry| entry.seq);
        let head = archive.first_chat(conversation, before_tail, sizes.head_size, wanted)?;
        Ok(Window { head, summary: conversation.summary.clone(), tail })
    };
    read().map_err(|error: io::Error| Refusal(format!("cannot read the history: {error}")))
}

impl Window {
    /// Gives the latest message that attached files those files again, as they are now, so that
    /// the next few can ask about them. Blocks.
    pub fn attach_files(&mut self, config: &Config) {
        let recent = self.tail.iter_mut().rev().take(ATTACHED_MESSAGES);
        for entry in recent.filter(|entry| entry.role == Role::User && entry.meta.from.is_none()) {
            let files = tools::attachments(config, &entry.text).text;
            if !files.is_empty() {
                entry.text = format!("{}\n\n{files}", entry.text).into();
                return;
            }
        }
    }

    /// The messages that fit in half of `context`: the newest first, and then the head.
    pub fn messages(self, context: usize) -> Vec<Message> {
        let mut left = context / 2 * 3;
        let longest = left / 2;
        let mut fit = |entry: ChatEntry| {
            let said = text::abridge(&entry.text, longest);
            left = left.checked_sub(said.len())?;
            Some(match (entry.role, &entry.meta.from) {
                (Role::User, Some(peer)) => {
                    Message::User(format!("[from agent {peer}] {said}").into())
                }
                (Role::User, None) => Message::User(said.into()),
                _ => Message::assistant(said),
            })
        };
        let tail: Vec<Message> = self.tail.into_iter().rev().map_while(&mut fit).collect();
        self.head.into_iter().map_while(&mut fit).chain(tail.into_iter().rev()).collect()
    }
}

/// The events that bring the summary up to date; none if no message has left the tail unsummarised.
/// A failure is left for the next turn to make good.
pub async fn summarise(context: Arc<Context>, conversation: Conversation) -> Vec<Kind> {
    let (reader, earlier) = (context.clone(), conversation.summary.clone());
    let due = blocking(move || due(&reader, &conversation)).await.unwrap_or_default();
    let Some(through) = due.last().map(|entry| entry.seq) else { return Vec::new() };

    let longest = context.models.context(Some("light")).saturating_mul(2) / due.len();
    let line = |entry: &ChatEntry| {
        let speaker = if entry.role == Role::User { "user" } else { "assistant" };
        format!("{speaker}: {}\n", text::abridge(&entry.text, longest.min(4000)))
    };
    let newer: String = due.iter().map(line).collect();
    let user = format!("Summary so far:\n{earlier}\n\nNewer messages:\n{newer}");
    let messages = vec![Message::System(SUMMARY.trim_end().into()), Message::User(user.into())];
    let request =
        Request { model: Some("light".to_owned()), messages, restates: true, ..Request::default() };
    let quiet: Sink = Arc::new(|_| {});
    let reply = match context.models.complete(&request, &quiet).await {
        Ok(reply) => reply,
        Err(error) => {
            tracing::warn!("the history was not summarised: {error}");
            return Vec::new();
        }
    };
    let is_whole = reply.finish == Finish::Stop && !reply.text.trim().is_empty();
    let summarised =
        is_whole.then(|| Kind::HistorySummarised { summary: reply.text.clone(), through });
    let called = Kind::LlmCalled { purpose: Purpose::Summary, reply: Box::new(reply) };
    [called].into_iter().chain(summarised).collect()
}

/// Takes in the older half of the tail as well, so that not every turn needs a call.
fn due(context: &Context, conversation: &Conversation) -> io::Result<Vec<ChatEntry>> {
    let (archive, sizes) = (&context.archive, context.config.settings.chat.compaction);
    let wanted = |entry: &ChatEntry| entry.role.is_conversation();
    let head = archive.first_chat(conversation, 0..Seq::MAX, sizes.head_size, wanted)?;
    let after_head = head.last().map_or(0, |entry| entry.seq + 1);
    let open = after_head.max(conversation.summarised + 1)..Seq::MAX;
    let mut messages =
        archive.first_chat(conversation, open, SUMMARY_BATCH + sizes.tail_size, wanted)?;
    let count = messages.len();
    messages.truncate(if count > sizes.tail_size { count - sizes.tail_size / 2 } else { 0 });
    Ok(messages)
}

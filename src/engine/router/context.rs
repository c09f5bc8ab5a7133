//! The parts of a routing request that prompts quote, each within a fixed size.

use std::borrow::Cow;

use super::{Router, RoutingRequest};
use crate::protocol::{ChatEntry, Role, mention, text};

/// A message up to this long, on one line, can be restated by a model without loss.
const RESTATABLE_BYTES: usize = 300;
/// Earlier messages that a follow-up may refer to.
const RECENT_MESSAGES: usize = 2;
const RECENT_CHARS: usize = 240;
/// For each earlier message that is handed on with a follow-up.
const HANDED_ON_BYTES: usize = 32 * 1024;

impl RoutingRequest {
    /// The message's two ends, since what is wanted comes before or after whatever is pasted.
    pub(super) fn message(&self, bytes: usize) -> Cow<'_, str> {
        let message = self.user_message.trim();
        if message.len() <= bytes {
            return message.into();
        }
        let head = &message[..message.floor_char_boundary(bytes / 2)];
        let tail = &message[message.ceil_char_boundary(message.len() - bytes / 2)..];
        format!("{head}\n[{} bytes left out]\n{tail}", message.len() - head.len() - tail.len())
            .into()
    }

    /// Oldest first.
    pub(super) fn recent(&self) -> impl Iterator<Item = &ChatEntry> {
        let said = self.history.iter().rev().filter(|entry| entry.role.is_conversation());
        said.take(RECENT_MESSAGES).collect::<Vec<_>>().into_iter().rev()
    }

    /// A line for each recent message; empty at the start of a conversation.
    pub(super) fn earlier(&self) -> String {
        self.recent().map(earlier_line).collect()
    }

    /// `task`, and with it the text that a follow-up refers to: a skill, a step or a peer does not
    /// see this conversation.
    pub(super) fn with_referents(&self, task: &str, follow_up: bool) -> String {
        let quoted = self.recent().filter(|_| follow_up).map(|entry| {
            let said = text::abridge(&entry.text, HANDED_ON_BYTES);
            format!("Earlier, {} said:\n{said}", speaker(entry))
        });
        [task.to_owned()].into_iter().chain(quoted).collect::<Vec<_>>().join("\n\n")
    }

    /// A model's restatement of the message, followed by the message itself where that may hold
    /// pasted text or an attached file.
    pub(super) fn with_material(&self, restated: &str, follow_up: bool) -> String {
        let message = self.user_message.trim();
        let is_plain = message.len() <= RESTATABLE_BYTES
            && !message.contains('\n')
            && !message.contains(mention::SIGNS);
        if is_plain || restated.contains(message) {
            return self.with_referents(restated, follow_up);
        }
        self.with_referents(&format!("{restated}\n\nThe request in full:\n{message}"), follow_up)
    }
}

pub fn earlier_line(entry: &ChatEntry) -> String {
    format!("Earlier, {} said: {}\n", speaker(entry), text::one_line(&entry.text, RECENT_CHARS))
}

fn speaker(entry: &ChatEntry) -> &str {
    match (entry.role, &entry.meta.from) {
        (Role::User, Some(peer)) => peer.as_ref(),
        (Role::User, None) => "the user",
        _ => "the assistant",
    }
}

impl<C> Router<'_, C> {
    /// A line for prompts whose answer people read. Without it, they follow the message.
    pub(super) fn language(&self) -> String {
        let language = self.settings.output_language.as_ref();
        language.map(|name| format!("Write in this language: {name}\n")).unwrap_or_default()
    }
}

//! `typed.jsonl`, the composer's history.

use serde::{Deserialize, Serialize};

use reyn_protocol::{ConversationId, Text, slash};

/// One line of the file.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum TypedLine {
    InConversation {
        text: String,
        conversation_id: ConversationId,
    },
    /// As version 0.2.0 wrote it.
    Bare(String),
}

impl TypedLine {
    pub fn into_text(self) -> String {
        match self {
            Self::InConversation { text, .. } | Self::Bare(text) => text,
        }
    }

    /// `messages` are what the operator has sent in that conversation.
    pub(super) fn belongs_to(&self, id: &ConversationId, messages: &[Text]) -> bool {
        let text = match self {
            Self::InConversation { conversation_id, .. } if conversation_id == id => return true,
            Self::InConversation { text, .. } | Self::Bare(text) => text.trim(),
        };
        let words = match text.strip_prefix('/') {
            Some(command) => slash::next_word(command).1,
            None => text.trim_start_matches(['!', '！']),
        };
        let is_sent = |typed: &str| messages.iter().any(|sent| sent.trim() == typed.trim());
        is_sent(text) || (!words.trim().is_empty() && is_sent(words))
    }
}

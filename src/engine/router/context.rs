//! The parts of a routing request that prompts quote, each within a fixed size.

use std::borrow::Cow;

use super::{Router, RoutingRequest};
use reyn_protocol::{Background, ChatEntry, Role, RoutingMode, Text, Tier, mention, text};

/// A message up to this long, on one line, can be restated by a model without loss.
const RESTATABLE_BYTES: usize = 300;
const RECENT_CHARS: usize = 240;
/// A capable model gets both ends, as a question that the message answers comes last.
const RECENT_BYTES: usize = 1200;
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

    /// The last request and the last answer, which a follow-up may refer to. Oldest first.
    pub(super) fn recent(&self) -> impl Iterator<Item = &ChatEntry> {
        let last = |role| {
            self.history
                .iter()
                .rfind(|entry| entry.role == role && !RoutingMode::is_deed(&entry.text))
        };
        let mut recent: Vec<_> = [Role::User, Role::Agent].into_iter().filter_map(last).collect();
        recent.sort_by_key(|entry| entry.seq);
        recent.into_iter()
    }

    /// A line for each recent message, and for what a peer sent along. Empty where there is none.
    pub(super) fn earlier(&self) -> String {
        let line = |entry: &ChatEntry| match self.labeller {
            Tier::Small => earlier_line(entry),
            Tier::Capable => {
                let mut said = entry.text.clone();
                text::shorten(&mut said, RECENT_BYTES);
                format!(
                    "Earlier, {} said: {}\n",
                    speaker(entry),
                    text::one_line(&said, RECENT_BYTES)
                )
            }
        };
        let Background { words, context, .. } = &self.background;
        let sent = text::one_line(&text::paragraphs([words, context]), RECENT_CHARS);
        let sent = self.from.as_ref().map(|peer| format!("Agent {peer} sent along: {sent}\n"));
        // Without them, a question such as "why did it fail?" is about nothing.
        let plans = self.plans.iter().take(3).filter(|_| self.labeller == Tier::Capable);
        let plans = plans.map(|line| format!("Unfinished {}\n", line.trim_start_matches("- ")));
        plans
            .chain(self.recent().map(line))
            .chain(sent.filter(|_| !words.is_empty() || !context.is_empty()))
            .collect()
    }

    /// What goes with work that is handed on: a skill, a step or a peer does not see this
    /// conversation.
    pub fn with_referents(&self, follow_up: bool) -> Background {
        let quoted = self.recent().filter(|_| follow_up).map(|entry| {
            let mut said = entry.text.clone();
            text::shorten(&mut said, HANDED_ON_BYTES);
            format!("Earlier, {} said:\n{said}", speaker(entry))
        });
        let asked = self
            .from
            .iter()
            .map(|peer| text::titled(&format!("Agent {peer} asked"), &self.user_message));
        self.background.and(&text::paragraphs(quoted.chain(asked)))
    }

    /// For a peer, which gets a model's restatement of its own part. A small one would take on the
    /// other parts too, so it gets the message only where that may hold pasted text or a file.
    pub(super) fn for_peers(&self, follow_up: bool) -> Background {
        let background = self.with_referents(follow_up);
        let words = &background.words;
        let is_plain = words.len() <= RESTATABLE_BYTES
            && !words.trim().contains('\n')
            && !words.contains(mention::SIGNS);
        if is_plain { Background { words: Text::default(), ..background } } else { background }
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

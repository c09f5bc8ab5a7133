//! Moving between conversations, and pointing to answers that land in one that is not shown.

use super::App;
use crate::overlay::conversations;
use reyn_core::state::Conversation;
use reyn_protocol::text::one_line;
use reyn_protocol::{ChatEntry, Command, ConversationId, Event, EventKind, Refusal, Role};

impl App {
    pub(super) fn begin_conversation(&mut self) {
        let agent = self.scene.agent.clone();
        if self.scene.pinned.is_some() {
            self.attach(agent.clone());
        }
        self.request(Command::Clear { agent });
    }

    /// `/resume`. It opens the picker unless `typed` names exactly one.
    pub(super) fn find_conversation(&mut self, typed: &str) -> Result<(), Refusal> {
        let (state, shown) = (&self.scene.state, self.scene.conversation_id());
        let words = typed.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let mut earlier = state.conversations_of(Some(&self.scene.agent));
        earlier.retain(|conversation| conversation.id != shown);
        let those = |fits: &dyn Fn(&Conversation) -> bool| -> Vec<_> {
            earlier.iter().copied().filter(|conversation| fits(conversation)).collect()
        };
        let is_named =
            |one: &Conversation| one.id.as_ref().starts_with(typed) || opens_with(one, &words);
        let mut found = those(&is_named);
        if found.is_empty() {
            // A whole id may be of another agent's conversation, as a note in the chat gives it.
            found.extend(state.conversations.values().filter(|one| one.id.as_ref() == typed));
        }
        if found.is_empty() {
            found = those(&|one| one.title.to_lowercase().contains(&words));
        }
        match found[..] {
            [] if typed.is_empty() => self.note(Role::Status, "There is no earlier conversation."),
            [] if is_named(&self.scene.conversation()) => {
                self.note(Role::Status, "That is this conversation.");
            }
            [] => {
                let typed = one_line(typed, 40);
                return Err(Refusal::not_found(format!(
                    "no conversation {typed:?}; /resume lists them"
                )));
            }
            [only] if !typed.is_empty() => self.resume_conversation(&only.id.clone()),
            _ => self.overlay = Some(conversations::picker(&found, &self.scene)),
        }
        Ok(())
    }

    pub(super) fn resume_conversation(&mut self, id: &ConversationId) {
        let agent = self.scene.state.conversations.get(id).map(|found| found.agent.clone());
        self.submit(
            Command::ResumeConversation { conversation: id.to_string() },
            |app, receipt| {
                // The event has moved a console that follows that agent's current conversation.
                if let (Some(_), Some(agent)) = (app.or_complain(receipt), agent)
                    && (app.scene.pinned.is_some() || app.scene.agent != agent)
                {
                    app.attach(agent);
                }
            },
        );
    }

    /// Before `event` is applied, while the state still knows whom its turn or plan answers.
    pub(super) fn point_to_other_conversation(&mut self, event: &Event) {
        let (state, subject) = (&self.scene.state, &event.subject);
        let (role, outcome) = match event.kind {
            EventKind::AgentMessage { interim: false, .. } => (Role::Status, "answered"),
            EventKind::TurnFailed { .. } | EventKind::PlanFailed { .. } => (Role::Error, "failed"),
            _ => return,
        };
        let turn = subject.turn.and_then(|turn| state.turns.get(&turn));
        let plan = subject.own_plan().and_then(|id| state.unfinished.get(id));
        let is_for_operator =
            turn.is_some_and(|turn| turn.from.is_none()) || plan.is_some_and(|plan| !plan.awaited);
        let is_elsewhere = |id: &&ConversationId| **id != self.scene.conversation_id();
        let id = subject.conversation_id.as_ref().filter(is_elsewhere);
        let Some(id) = id.filter(|_| is_for_operator) else { return };
        let text = format!("[{}] {outcome} in another conversation: /resume {id}", subject.label());
        // Unlike the answer to a command, it leaves the chat where the operator is reading.
        self.chat.transcript.push_note(ChatEntry::new(event.seq, event.ts, role, text.into()));
        self.chat.transcript.has_news = true;
    }
}

/// A title is cut short, and what is typed may go on beyond it.
fn opens_with(conversation: &Conversation, words: &str) -> bool {
    let title = conversation.title.to_lowercase();
    title.starts_with(words) || title.strip_suffix('…').is_some_and(|cut| words.starts_with(cut))
}

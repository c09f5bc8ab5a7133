//! Which conversation work belongs to, and the commands and summaries of conversations.

use super::orders::OrderOutcome;
use super::{ChainSettings, Coordinator};
use reyn_core::state::Conversation;
use reyn_protocol::{AgentName, ConversationId, EventKind, Refusal, Subject, text};

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub(super) fn conversation_of(
        &self,
        subject: &Subject,
        kind: &EventKind,
    ) -> Option<ConversationId> {
        let state = &self.state;
        if let Some(turn) = subject.turn.and_then(|turn| state.turns.get(&turn)) {
            return turn.conversation_id.clone();
        }
        let Some(header) = subject.own_plan().and_then(|id| state.header(id)) else {
            return subject.conversation_id.clone();
        };
        let is_there = |id: &ConversationId| {
            state.conversations.contains_key(id) || matches!(kind, EventKind::PlanStarted { .. })
        };
        let own = header.conversation_id.clone().filter(is_there);
        let is_silent = header.unattended || *kind == EventKind::PlanPruned;
        (!is_silent).then(|| own.unwrap_or_else(|| state.current_id(&header.agent)))
    }

    /// The conversation for new work. One that is named and does not exist begins with that work.
    pub(super) fn join(
        &self,
        agent: &AgentName,
        named: Option<ConversationId>,
        is_unattended: bool,
    ) -> Result<Option<ConversationId>, Refusal> {
        match named.as_ref().and_then(|id| self.state.conversations.get(id)) {
            _ if is_unattended => Ok(None),
            Some(Conversation { id, agent: theirs, .. }) if theirs != agent => {
                Err(Refusal::invalid(format!(
                    "conversation {id} is with the agent {theirs}, not {agent}; add --agent {theirs}"
                )))
            }
            _ => Ok(named.or_else(|| Some(self.state.current_id(agent)))),
        }
    }

    pub(super) fn begin_conversation(&mut self, agent: AgentName) {
        let conversation_id = Some(ConversationId::begun(&agent, self.state.seq + 1));
        self.record(
            Subject { conversation_id, ..Subject::agent(agent) },
            EventKind::HistoryCleared,
        );
    }

    pub(super) fn resume_conversation(&mut self, prefix: &str) -> Result<OrderOutcome, Refusal> {
        let subject = subject(self.state.find_conversation(prefix)?);
        self.record(subject, EventKind::ConversationResumed);
        Ok(OrderOutcome::default())
    }

    pub fn removable(&self, prefix: &str) -> Result<Conversation, Refusal> {
        let conversation = self.state.find_conversation(prefix)?.clone();
        let (id, state) = (&conversation.id, &self.state);
        let turns = state.turns.values().filter(|turn| turn.conversation_id.as_ref() == Some(id));
        let plans =
            self.open_plans().filter(|plan| plan.header.conversation_id.as_ref() == Some(id));
        let plans = plans.map(|plan| format!("plan {}", plan.header.id));
        let work: Vec<_> = plans.chain(turns.take(1).map(|_| "a message".to_owned())).collect();
        if !work.is_empty() {
            return Err(Refusal::busy(format!(
                "conversation {id} still waits for {}; let that finish, or discard it",
                text::list(work)
            )));
        }
        Ok(conversation)
    }

    pub(super) fn remove_conversation(&mut self, prefix: &str) -> Result<OrderOutcome, Refusal> {
        let conversation = self.removable(prefix)?;
        let id = &conversation.id;
        if self.state.current_id(&conversation.agent) == *id {
            self.begin_conversation(conversation.agent.clone());
        }
        self.record(subject(&conversation), EventKind::ConversationRemoved);
        Ok(OrderOutcome::saying(format!("removed conversation {id}")))
    }
}

fn subject(conversation: &Conversation) -> Subject {
    let conversation_id = Some(conversation.id.clone());
    Subject { conversation_id, ..Subject::agent(conversation.agent.clone()) }
}

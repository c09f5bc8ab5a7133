//! The forms in which events are copied out of the log.

use super::{
    Ask, Background, ConversationId, Event, EventKind, PlanSpec, Purpose, Text, ToolResult, text,
};

impl Event {
    /// The form kept in `events.jsonl`. Long text stays whole in the history or the plan's folder.
    pub fn abridged(&self) -> Self {
        const KEPT_BYTES: usize = 240;
        let cut = |text: &mut Text| {
            if text.len() > KEPT_BYTES {
                *text = text::abridge(text, KEPT_BYTES).into();
            }
        };
        let mut event = self.clone();
        match &mut event.kind {
            EventKind::UserMessageReceived { text, .. }
            | EventKind::UserMessageJoined { text }
            | EventKind::HistorySummarised { summary: text, .. }
            | EventKind::PlanStepCompleted { output: text, .. }
            | EventKind::PlanStepsCleared { output: Some(text), .. }
            | EventKind::PlanStepsCleared { told: Some(text), .. }
            | EventKind::PlanTold { text, .. }
            | EventKind::PlanResultReturned { text } => cut(text),
            EventKind::AgentMessageSent { text, background, .. } => {
                cut(text);
                *background = Background::default();
            }
            EventKind::PlanStarted { goal, header, .. } => {
                cut(goal);
                header.background = Background::default();
            }
            EventKind::ToolCompleted {
                result: ToolResult { output, printed, parts, .. },
                shown,
                ..
            } => {
                cut(output);
                *printed = None;
                for part in parts.iter_mut() {
                    part.data = Text::default();
                }
                *shown = None;
            }
            EventKind::AgentMessage { text, meta, .. } => {
                cut(text);
                meta.shown = None;
            }
            EventKind::PlanStepListed { items, repeats, .. } => {
                items.clear();
                repeats.clear();
            }
            EventKind::PlanRevised { revision, .. } => {
                revision.spec =
                    PlanSpec { goal: revision.spec.goal.clone(), ..PlanSpec::default() }.into();
                revision.background = Background::default();
            }
            EventKind::PromptOpened(opened) => opened.opening = None,
            EventKind::ModelTold(told) => {
                cut(&mut told.text);
                for part in &mut told.parts {
                    part.data = Text::default();
                }
                told.known.clear();
                told.recalled = Text::default();
            }
            EventKind::PromptCompacted { messages, exposure, .. } => {
                messages.clear();
                *exposure = None;
            }
            EventKind::QuestionAsked { ask: Ask::Approval(approval), .. } => {
                approval.diff.iter_mut().for_each(cut);
            }
            EventKind::RoutingDecided(decision) => {
                decision.reply_text.iter_mut().for_each(cut);
                if let Some(plan) = &mut decision.plan {
                    cut(&mut plan.goal);
                }
                for run in &mut decision.skills_to_run {
                    cut(&mut run.input);
                }
                for ask in &mut decision.messages_to_agents {
                    cut(&mut ask.request);
                }
                decision.background = Background::default();
            }
            EventKind::LlmCalled { reply, .. } => {
                reply.texts().into_iter().for_each(cut);
                reply.origin.clear();
                reply.echo.clear();
                for call in &mut reply.tool_calls {
                    call.echo.clear();
                }
            }
            _ => {}
        }
        event
    }

    /// Whether it only records a part of a prompt.
    pub fn is_scaffolding(&self) -> bool {
        use EventKind::{ModelTold, PromptCompacted, PromptOpened};
        matches!(self.kind, PromptOpened(_) | ModelTold(_) | PromptCompacted { .. })
    }

    /// Whether a model's view of `conversation` is made from it.
    pub fn is_seen_in(&self, conversation: &ConversationId) -> bool {
        let is_own = self.subject.conversation_id.as_ref() == Some(conversation);
        match &self.kind {
            EventKind::AgentMessageSent { to_conversation_id, .. } => {
                to_conversation_id.as_ref() == Some(conversation)
            }
            EventKind::UserMessageReceived { .. } | EventKind::AgentMessage { .. } => is_own,
            EventKind::TurnStarted
            | EventKind::UserMessageJoined { .. }
            | EventKind::PromptOpened(_)
            | EventKind::ModelTold(_)
            | EventKind::PromptCompacted { .. }
            | EventKind::LlmCalled { purpose: Purpose::Reply, .. }
            | EventKind::ToolCompleted { .. }
            | EventKind::TurnCompleted
            | EventKind::TurnFailed { .. }
            | EventKind::TurnStopped { .. } => is_own && self.subject.turn.is_some(),
            _ => false,
        }
    }

    /// The form kept in a conversation's file: a long result as the model read it.
    pub fn as_seen(&self) -> Self {
        let mut event = self.clone();
        if let EventKind::ToolCompleted { result, shown, .. } = &mut event.kind
            && let Some(shown) = shown.take()
        {
            result.output = shown;
        }
        event
    }
}

//! Events as one readable line, for the events pane and the command line.

use super::text::{self, one_line};
use super::{Event, EventKind};

impl EventKind {
    /// The value of the JSON field `kind`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::UserMessageReceived { .. } => "user_message_received",
            Self::UserMessageJoined { .. } => "user_message_joined",
            Self::AgentMessageSent { .. } => "agent_message_sent",
            Self::TurnStarted => "turn_started",
            Self::RoutingDecided(_) => "routing_decided",
            Self::MemoryChanged { .. } => "memory_changed",
            Self::TurnSuspended => "turn_suspended",
            Self::AgentMessage { .. } => "agent_message",
            Self::TurnCompleted => "turn_completed",
            Self::TurnFailed { .. } => "turn_failed",
            Self::TurnStopped { .. } => "turn_stopped",
            Self::ChainTimeout { .. } => "chain_timeout",
            Self::HistorySummarised { .. } => "history_summarised",
            Self::HistoryCleared => "history_cleared",
            Self::ConversationResumed => "conversation_resumed",
            Self::ConversationRemoved => "conversation_removed",
            Self::PromptOpened(_) => "prompt_opened",
            Self::ModelTold(_) => "model_told",
            Self::PromptCompacted { .. } => "prompt_compacted",
            Self::LlmCalled { .. } => "llm_called",
            Self::ToolStarted { .. } => "tool_started",
            Self::ToolCompleted { .. } => "tool_completed",
            Self::ToolOutcomeUnknown { .. } => "tool_outcome_unknown",
            Self::MergeConflicted { .. } => "merge_conflicted",
            Self::QuestionAsked { .. } => "question_asked",
            Self::QuestionAnswered { .. } => "question_answered",
            Self::PlanStarted { .. } => "plan_started",
            Self::PlanStepStarted => "plan_step_started",
            Self::PlanStepAdvanced { .. } => "plan_step_advanced",
            Self::PlanStepListed { .. } => "plan_step_listed",
            Self::PlanItemsOutdated { .. } => "plan_items_outdated",
            Self::PlanStepUndone(_) => "plan_step_undone",
            Self::PlanStepRedone(_) => "plan_step_redone",
            Self::PlanStepSkipped => "plan_step_skipped",
            Self::PlanRevised { .. } => "plan_revised",
            Self::PlanStepSuspended => "plan_step_suspended",
            Self::PlanStepCompleted { .. } => "plan_step_completed",
            Self::PlanStepFailed { .. } => "plan_step_failed",
            Self::PlanStepDiscarded => "plan_step_discarded",
            Self::PlanStepsCleared { .. } => "plan_steps_cleared",
            Self::PlanTold { .. } => "plan_told",
            Self::PlanPaused => "plan_paused",
            Self::ChangesUndone { .. } => "changes_undone",
            Self::ChangesRedone { .. } => "changes_redone",
            Self::PlanInterrupted => "plan_interrupted",
            Self::PlanResumed { .. } => "plan_resumed",
            Self::PlanResultReturned { .. } => "plan_result_returned",
            Self::PlanResultAdopted { .. } => "plan_result_adopted",
            Self::PlanCompleted { .. } => "plan_completed",
            Self::PlanFailed { .. } => "plan_failed",
            Self::PlanAborted { .. } => "plan_aborted",
            Self::PlanPruned => "plan_pruned",
            Self::Notice { .. } => "notice",
        }
    }
}

impl Event {
    /// What the event says beyond its kind and subject, on one printable line.
    pub fn detail(&self) -> String {
        const WIDTH: usize = 200;
        let short = |text: &str| one_line(text, WIDTH);
        let detail = match &self.kind {
            EventKind::UserMessageReceived { text, .. }
            | EventKind::UserMessageJoined { text }
            | EventKind::AgentMessage { text, .. }
            | EventKind::TurnFailed { error: text }
            | EventKind::TurnStopped { reason: text }
            | EventKind::ChainTimeout { error: text }
            | EventKind::HistorySummarised { summary: text, .. }
            | EventKind::PlanStepFailed { error: text }
            | EventKind::MergeConflicted { files: text }
            | EventKind::PlanResultReturned { text }
            | EventKind::PlanResultAdopted { text, .. }
            | EventKind::PlanFailed { error: text }
            | EventKind::PlanAborted { reason: text }
            | EventKind::ChangesUndone { text }
            | EventKind::ChangesRedone { text }
            | EventKind::Notice { text } => return short(text),
            EventKind::AgentMessageSent { to, text, .. } => format!("to {to}: {}", short(text)),
            EventKind::RoutingDecided(decision) => decision.summary(),
            EventKind::MemoryChanged { summary } => summary.clone(),
            EventKind::PromptOpened(opened) => format!("{} · {}", opened.model, opened.tier.name()),
            EventKind::PromptCompacted { tokens_before, fullness, .. } => {
                format!("from {} to {fullness}", text::count(*tokens_before))
            }
            EventKind::PlanTold { steps, text, .. } => {
                format!("{}: {}", text::list(steps), short(text))
            }
            EventKind::LlmCalled { purpose, reply } => {
                let took = text::duration(reply.duration_ms);
                format!("{} · {} · {took} · {}", purpose.name(), reply.model, reply.usage)
            }
            EventKind::ToolStarted { tool, action, .. }
            | EventKind::ToolOutcomeUnknown { tool, action } => {
                format!("{tool} {}", short(action))
            }
            EventKind::ToolCompleted { tool, result, .. } if result.is_error => {
                format!("{tool} failed: {}", short(&result.output))
            }
            EventKind::ToolCompleted { tool, duration_ms, .. } => {
                format!("{tool} {}", text::duration(*duration_ms))
            }
            EventKind::QuestionAsked { question_id, ask, .. } => {
                format!("{question_id} {}", ask.line(WIDTH))
            }
            EventKind::QuestionAnswered { question_id, answer } => {
                format!("{question_id} {} {}", answer.choice.name(), short(&answer.text))
            }
            EventKind::PlanStarted { goal, .. } => short(goal),
            EventKind::PlanStepCompleted { memo_replay: true, duration_ms, .. } => {
                format!("{} replayed", text::duration(*duration_ms))
            }
            EventKind::PlanStepCompleted { duration_ms, .. } => text::duration(*duration_ms),
            EventKind::PlanStepsCleared { steps, .. } | EventKind::PlanRevised { steps, .. } => {
                text::list(steps)
            }
            EventKind::PlanStepAdvanced { phase } => phase.name().to_owned(),
            EventKind::PlanStepListed { count, .. } => text::counted(*count, "item"),
            EventKind::PlanItemsOutdated { items } => {
                text::list(items.iter().map(ToString::to_string))
            }
            EventKind::PlanStepUndone(units) | EventKind::PlanStepRedone(units) if !units.whole => {
                text::list(units.items.iter().map(ToString::to_string))
            }
            EventKind::PlanCompleted { usage } => usage.to_string(),
            EventKind::TurnStarted
            | EventKind::ModelTold(_)
            | EventKind::TurnSuspended
            | EventKind::TurnCompleted
            | EventKind::HistoryCleared
            | EventKind::ConversationResumed
            | EventKind::ConversationRemoved
            | EventKind::PlanStepStarted
            | EventKind::PlanStepUndone(_)
            | EventKind::PlanStepRedone(_)
            | EventKind::PlanStepSkipped
            | EventKind::PlanStepSuspended
            | EventKind::PlanStepDiscarded
            | EventKind::PlanPaused
            | EventKind::PlanInterrupted
            | EventKind::PlanResumed { .. }
            | EventKind::PlanPruned => String::new(),
        };
        short(&detail)
    }
}

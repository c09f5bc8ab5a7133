//! Events as one readable line, for the events pane and the command line.

use super::text::{self, one_line};
use super::{Event, Kind};

impl Kind {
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
            Kind::UserMessageReceived { text, .. }
            | Kind::UserMessageJoined { text }
            | Kind::AgentMessage { text, .. }
            | Kind::TurnFailed { error: text }
            | Kind::TurnStopped { reason: text }
            | Kind::ChainTimeout { error: text }
            | Kind::HistorySummarised { summary: text, .. }
            | Kind::PlanStepFailed { error: text }
            | Kind::MergeConflicted { files: text }
            | Kind::PlanResultReturned { text }
            | Kind::PlanResultAdopted { text, .. }
            | Kind::PlanFailed { error: text }
            | Kind::PlanAborted { reason: text }
            | Kind::ChangesUndone { text }
            | Kind::ChangesRedone { text }
            | Kind::Notice { text } => return short(text),
            Kind::AgentMessageSent { to, text, .. } => format!("to {to}: {}", short(text)),
            Kind::RoutingDecided(decision) => decision.summary(),
            Kind::MemoryChanged { summary } => summary.clone(),
            Kind::PromptOpened(opened) => format!("{} · {}", opened.model, opened.tier.name()),
            Kind::PromptCompacted { tokens_before, fullness, .. } => {
                format!("from {} to {fullness}", text::count(*tokens_before))
            }
            Kind::PlanTold { steps, text, .. } => format!("{}: {}", text::list(steps), short(text)),
            Kind::LlmCalled { purpose, reply } => {
                let took = text::duration(reply.duration_ms);
                format!("{} · {} · {took} · {}", purpose.name(), reply.model, reply.usage)
            }
            Kind::ToolStarted { tool, action, .. } | Kind::ToolOutcomeUnknown { tool, action } => {
                format!("{tool} {}", short(action))
            }
            Kind::ToolCompleted { tool, result, .. } if result.is_error => {
                format!("{tool} failed: {}", short(&result.output))
            }
            Kind::ToolCompleted { tool, duration_ms, .. } => {
                format!("{tool} {}", text::duration(*duration_ms))
            }
            Kind::QuestionAsked { question_id, ask, .. } => {
                format!("{question_id} {}", ask.line(WIDTH))
            }
            Kind::QuestionAnswered { question_id, answer } => {
                format!("{question_id} {} {}", answer.choice.name(), short(&answer.text))
            }
            Kind::PlanStarted { goal, .. } => short(goal),
            Kind::PlanStepCompleted { memo_replay: true, duration_ms, .. } => {
                format!("{} replayed", text::duration(*duration_ms))
            }
            Kind::PlanStepCompleted { duration_ms, .. } => text::duration(*duration_ms),
            Kind::PlanStepsCleared { steps, .. } | Kind::PlanRevised { steps, .. } => {
                text::list(steps)
            }
            Kind::PlanStepAdvanced { phase } => phase.name().to_owned(),
            Kind::PlanStepListed { count, .. } => text::counted(*count, "item"),
            Kind::PlanItemsOutdated { items } => text::list(items.iter().map(ToString::to_string)),
            Kind::PlanStepUndone(units) | Kind::PlanStepRedone(units) if !units.whole => {
                text::list(units.items.iter().map(ToString::to_string))
            }
            Kind::PlanCompleted { usage } => usage.to_string(),
            Kind::TurnStarted
            | Kind::ModelTold(_)
            | Kind::TurnSuspended
            | Kind::TurnCompleted
            | Kind::HistoryCleared
            | Kind::ConversationResumed
            | Kind::ConversationRemoved
            | Kind::PlanStepStarted
            | Kind::PlanStepUndone(_)
            | Kind::PlanStepRedone(_)
            | Kind::PlanStepSkipped
            | Kind::PlanStepSuspended
            | Kind::PlanStepDiscarded
            | Kind::PlanPaused
            | Kind::PlanInterrupted
            | Kind::PlanResumed { .. }
            | Kind::PlanPruned => String::new(),
        };
        short(&detail)
    }
}

//! The chat's lines. The same function makes them for the screen and for `history.jsonl`, which is
//! why the chat comes back as it was.

use super::event::MessageMeta;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::text::{self, one_line};
use super::{AgentName, Choice, ConversationId, EngineTool, Event, EventKind, Purpose, Seq, Text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChatEntry {
    pub seq: Seq,
    pub ts: Timestamp,
    pub role: Role,
    pub text: Text,
    #[serde(default)]
    pub meta: MessageMeta,
    /// Absent in format 1, for unattended work, and for a line that is only on screen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<ConversationId>,
}

impl ChatEntry {
    /// The text of the line that parts one conversation from the next.
    pub const NEW_CONVERSATION: &str = "New conversation";

    pub fn new(seq: Seq, ts: Timestamp, role: Role, text: Text) -> Self {
        Self { seq, ts, role, text, meta: MessageMeta::default(), conversation_id: None }
    }

    pub fn readable(&self) -> &Text {
        self.meta.shown.as_ref().unwrap_or(&self.text)
    }

    /// Who wrote it in the chat of `agent`, if it is a message.
    pub fn speaker(&self, agent: &AgentName) -> Option<String> {
        Some(match (self.role, &self.meta.from, &self.meta.plan_id) {
            (Role::User, None, _) => "You".to_owned(),
            (Role::User, Some(peer), _) => peer.to_string(),
            (Role::Agent, _, Some(plan)) => format!("{agent}, plan {plan}"),
            (Role::Agent, ..) => agent.to_string(),
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The operator, or with `meta.from` a peer agent.
    User,
    Agent,
    Decision,
    Status,
    Error,
    /// A tool call or result within a direct reply; its first line is a title.
    Tool,
    Reasoning,
}

impl Role {
    /// Only these are shown to a model.
    pub fn is_conversation(self) -> bool {
        matches!(self, Self::User | Self::Agent)
    }
}

impl Event {
    /// The lines that this event adds, each with the agent whose chat it joins.
    pub fn chat_entries(&self) -> Vec<(&AgentName, ChatEntry)> {
        let entry = |role, text, meta| ChatEntry {
            meta,
            conversation_id: self.subject.conversation_id.clone(),
            ..ChatEntry::new(self.seq, self.ts, role, text)
        };
        let agent = &self.subject.agent;
        match &self.kind {
            EventKind::AgentMessage { text, meta, .. } => {
                vec![(agent, entry(Role::Agent, text.clone(), meta.clone()))]
            }
            EventKind::AgentMessageSent { to, text, to_conversation_id, .. } => {
                let sent = format!("asked {to}: {}", one_line(text, 200));
                let from = MessageMeta { from: Some(agent.clone()), ..MessageMeta::default() };
                let (asked, conversation_id) =
                    (entry(Role::User, text.clone(), from), to_conversation_id.clone());
                vec![
                    (agent, entry(Role::Status, sent.into(), MessageMeta::default())),
                    (to, ChatEntry { conversation_id, ..asked }),
                ]
            }
            _ => self
                .turn_line()
                .or_else(|| self.plan_line())
                .map(|(role, text)| (agent, entry(role, text, MessageMeta::default())))
                .into_iter()
                .collect(),
        }
    }

    fn turn_line(&self) -> Option<(Role, Text)> {
        const TOOL_BYTES: usize = 2000;
        let in_turn = self.subject.turn.is_some();
        Some(match &self.kind {
            EventKind::UserMessageReceived { text, mode } => (Role::User, mode.wording(text)),
            EventKind::UserMessageJoined { text } => (Role::User, text.clone()),
            EventKind::PromptCompacted { tokens_before, fullness, forgets: false, .. }
                if in_turn =>
            {
                let before = text::count(*tokens_before);
                (Role::Status, format!("compacted from {before} to {fullness}").into())
            }
            EventKind::RoutingDecided(decision) => (Role::Decision, decision.summary().into()),
            EventKind::MemoryChanged { summary } => (Role::Status, summary.as_str().into()),
            EventKind::TurnFailed { error } | EventKind::ChainTimeout { error } => {
                (Role::Error, error.clone())
            }
            EventKind::TurnStopped { reason: text }
            | EventKind::ChangesUndone { text }
            | EventKind::ChangesRedone { text }
            | EventKind::Notice { text } => (Role::Status, text.clone()),
            EventKind::HistoryCleared => (Role::Status, ChatEntry::NEW_CONVERSATION.into()),
            EventKind::LlmCalled { purpose: Purpose::Reply, reply }
                if !reply.reasoning.is_empty() =>
            {
                (Role::Reasoning, reply.reasoning.clone())
            }
            EventKind::ToolStarted { tool, action, .. } if in_turn => {
                (Role::Tool, format!("{tool} {}", text::abridge(action, TOOL_BYTES)).into())
            }
            // The plan has a line of its own.
            EventKind::ToolCompleted { tool, result, .. }
                if *tool == EngineTool::Plan && !result.is_error =>
            {
                return None;
            }
            EventKind::ToolCompleted { tool, result, .. } if in_turn => {
                let verb = if result.is_error { "failed" } else { "returned" };
                let output = text::abridge(&result.output, TOOL_BYTES);
                (Role::Tool, format!("{tool} {verb}\n{output}").into())
            }
            EventKind::QuestionAsked { ask, .. } => {
                let (origin, question) = (self.subject.label(), ask.line(120));
                (Role::Status, format!("[{origin}] needs you: {question}").into())
            }
            EventKind::QuestionAnswered { answer, .. } => {
                let said = match answer.choice {
                    Choice::Text => one_line(&answer.text, 120),
                    choice => choice.name().to_owned(),
                };
                (Role::Status, format!("[{}] you answered: {said}", self.subject.label()).into())
            }
            _ => return None,
        })
    }

    fn plan_line(&self) -> Option<(Role, Text)> {
        let plan = self.subject.own_plan().filter(|_| self.subject.item.is_none())?;
        let step = self.subject.step_id.as_ref().map_or("", AsRef::as_ref);
        let (role, line) = match &self.kind {
            EventKind::PlanStarted { goal, steps, header }
                if header.skill.is_none() || *steps > 1 =>
            {
                (Role::Status, format!("started: {}", one_line(goal, 80)))
            }
            EventKind::PlanStepCompleted { memo_replay: false, quiet: false, last, .. } => {
                let ending = if *last { " — delivering result" } else { "" };
                (Role::Status, format!("{step} completed{ending}"))
            }
            EventKind::PlanStepFailed { error } => (Role::Error, format!("{step} failed: {error}")),
            EventKind::PlanStepSkipped => (Role::Status, format!("{step} skipped")),
            EventKind::PlanStepListed { count, .. } => {
                (Role::Status, format!("{step} has {}", text::counted(*count, "item")))
            }
            EventKind::PlanItemsOutdated { items } => {
                let items = text::counted(items.len(), "item");
                (Role::Status, format!("running again, for changed files: {items} of {step}"))
            }
            EventKind::PlanRevised { steps, removed, .. } => {
                let (steps, removed) = (text::list(steps), text::list(removed));
                (Role::Status, format!("revised; new or changed: {steps}; removed: {removed}"))
            }
            EventKind::PlanStepsCleared { narrowed, told: None, output: None, .. }
                if !narrowed.items.is_empty() =>
            {
                (
                    Role::Status,
                    format!(
                        "running again: {} of {step}",
                        text::counted(narrowed.items.len(), "item")
                    ),
                )
            }
            EventKind::PlanStepDiscarded => (Role::Status, format!("{step} discarded")),
            EventKind::PlanStepsCleared { output: Some(_), .. } => {
                (Role::Status, format!("{step} was given a new output"))
            }
            EventKind::PlanTold { steps, text, items } => {
                let whom = match &steps[..] {
                    [step] if !items.is_empty() => {
                        format!("{} of {step}", text::counted(items.len(), "item"))
                    }
                    [_] | [_, _] | [_, _, _] => text::list(steps),
                    _ => text::counted(steps.len(), "step"),
                };
                (Role::Status, format!("told {whom}: {}", one_line(text, 120)))
            }
            EventKind::PlanStepsCleared { steps, told: Some(text), .. } => {
                let (words, steps) = (one_line(text, 120), text::list(steps));
                (Role::Status, format!("told {step}: {words}; running again: {steps}"))
            }
            EventKind::PlanStepsCleared { steps, .. } => {
                (Role::Status, format!("running again: {}", text::list(steps)))
            }
            EventKind::PlanPaused => (Role::Status, "paused".to_owned()),
            EventKind::PlanResumed { .. } => (Role::Status, "resumed".to_owned()),
            EventKind::PlanFailed { error } => (Role::Error, format!("failed: {error}")),
            EventKind::PlanAborted { reason } => (Role::Status, format!("discarded: {reason}")),
            _ => return None,
        };
        Some((role, format!("[plan {plan}] {line}").into()))
    }
}

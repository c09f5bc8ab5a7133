//! A message that an agent has yet to answer.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::tape::{Tape, TapeEntry};
use reyn_protocol::{
    AgentName, Background, ChainId, ConversationId, Decision, Job, RoutingMode, Seq, Subject, Text,
    Waiter, text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnState {
    /// In line for its conversation, which has one turn at a time.
    Queued,
    Running,
    /// Has asked the operator. Its conversation is free meanwhile.
    Waiting,
    /// Waits for peers or plans. Its conversation is free meanwhile, so agents cannot deadlock.
    Delegated,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: Seq,
    pub agent: AgentName,
    pub chain_id: ChainId,
    pub root: ChainId,
    /// Absent for unattended work.
    pub conversation_id: Option<ConversationId>,
    pub text: Text,
    pub mode: RoutingMode,
    /// The peer that sent the message, and where its answer goes. Absent for the operator.
    pub from: Option<(AgentName, Waiter)>,
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub background: Background,
    pub hops: u32,
    /// The events that make its view of the conversation, which is fixed when it first starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sees: Option<Range<Seq>>,
    pub phase: TurnState,
    pub decision: Option<Decision>,
    pub tape: Tape,
    /// What its model was told before the tape begins. The store fills this in as it reads old state.
    #[serde(skip)]
    pub told_before_tape: Option<Text>,
}

impl Turn {
    /// The operator's message, in no conversation.
    pub fn new(id: Seq, agent: AgentName, root: ChainId, text: Text) -> Self {
        Self {
            id,
            agent,
            chain_id: root.clone(),
            root,
            conversation_id: None,
            text,
            mode: RoutingMode::Route,
            from: None,
            background: Background::default(),
            hops: 0,
            sees: None,
            phase: TurnState::Queued,
            decision: None,
            tape: Tape::default(),
            told_before_tape: None,
        }
    }

    /// Whether it has come as far as its reply, which the operator reads as it streams.
    pub fn is_replying(&self) -> bool {
        self.decision.is_some() || self.tape.opened().is_some()
    }

    /// For another turn's model, which sees no calls of one that has yet to end. `None` if it has
    /// done nothing that could be done twice.
    pub fn line(&self) -> Option<String> {
        const CALLS_NAMED: usize = 10;
        let calls = self.tape.entries().iter().rev().filter_map(|entry| match entry {
            TapeEntry::Intent { tool, action, side_effects: true, .. } => {
                Some(format!("{tool} {}", text::one_line(action, 120)))
            }
            _ => None,
        });
        let calls: Vec<_> = calls.take(CALLS_NAMED).collect();
        (!calls.is_empty()).then(|| {
            format!(
                "Your work on {:?} has not ended, and goes on apart from this turn. Its last actions: {}",
                text::one_line(&self.text, 200),
                calls.into_iter().rev().collect::<Vec<_>>().join("; ")
            )
        })
    }

    pub fn job(&self) -> Job {
        Job::Turn { turn: self.id }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            chain_id: Some(self.chain_id.clone()),
            turn: Some(self.id),
            conversation_id: self.conversation_id.clone(),
            ..Subject::agent(self.agent.clone())
        }
    }

    pub(super) fn release_worker(&mut self) {
        let awaits = self.tape.awaited().next().is_some();
        self.phase = if awaits { TurnState::Delegated } else { TurnState::Queued };
    }
}

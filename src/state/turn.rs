//! A message that an agent has yet to answer, and what an agent keeps between messages.

use serde::{Deserialize, Serialize};

use crate::plan::Tape;
use crate::protocol::{
    AgentName, ChainId, Decision, Job, Mode, PlanId, Seq, Subject, Text, Usage, Waiter,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// In line for its agent, which works on one turn at a time.
    Queued,
    Running,
    /// Has asked the operator. Its agent is free meanwhile.
    Waiting,
    /// Waits for peers or plans. Its agent is free meanwhile, so agents cannot deadlock.
    Delegated,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: Seq,
    pub agent: AgentName,
    pub chain_id: ChainId,
    pub root: ChainId,
    pub text: Text,
    pub mode: Mode,
    /// The peer that sent the message, and where its answer goes. Absent for the operator.
    pub from: Option<(AgentName, Waiter)>,
    pub hops: u32,
    pub phase: Phase,
    pub decision: Option<Decision>,
    /// The router's calls until there is a decision, and then the calls that carry it out.
    pub tape: Tape,
}

impl Turn {
    pub fn job(&self) -> Job {
        Job::Turn { turn: self.id }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            chain_id: Some(self.chain_id.clone()),
            turn: Some(self.id),
            ..Subject::agent(self.agent.clone())
        }
    }

    pub(super) fn release_worker(&mut self) {
        let awaits = self.tape.awaited().next().is_some();
        self.phase = if awaits { Phase::Delegated } else { Phase::Queued };
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    /// Messages up to here belong to an earlier conversation.
    pub cleared: Seq,
    /// The rolling summary of the messages between the head and `summarised`.
    pub summary: Text,
    pub summarised: Seq,
    /// The plan that a request to revise refers to.
    pub last_plan: Option<PlanId>,
    pub usage: Usage,
}

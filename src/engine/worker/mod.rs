//! A worker does one job: a turn, or one attempt at a step.
//!
//! It folds the job's tape, and makes the move that follows from it. So it never waits for the
//! operator or for other work: it ends, and a new one is started later.

mod delegate;
mod prompt;
mod reply;
mod step;
mod tool_call;
mod tool_loop;
mod turn;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

pub use delegate::Handover;
pub use reply::direct_reply;
pub use step::{StepTask, step_prompt};
pub use tool_call::{RUN_SKILL, engine_tools};
pub use turn::TurnTask;

use super::Services;
use super::coordinator::Message;
use crate::llm::{LlmError, Request, Sink};
use crate::protocol::{
    AgentName, Ask, ChainId, Job, Kind, Limit, Live, ModelReply, Purpose, Refusal, Text,
};
use crate::tape::{Entry, Fold, Tape};

/// Tells a worker from an earlier one that had the same job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkerId {
    pub job: Job,
    pub serial: u64,
}

pub enum Report {
    Record(Kind),
    Live(Live),
    /// Answered once all that came before is on disk. The coordinator may end the worker instead.
    Wait(Gate, oneshot::Sender<()>),
    Start(Handover),
    /// A turn that only started plans has no text of its own.
    Ended(Result<Option<Text>, Stop>),
}

/// What a worker is about to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Held up by a pause or a spending limit.
    ModelCall,
    /// Held up by a pause.
    Action,
    /// Never held up: its intent is recorded already.
    Committed,
}

/// Why a worker ends before its job is done.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    Failed(Text),
    Ask(Ask),
    /// It waits for its children, or the engine has gone.
    Suspended,
}

impl Stop {
    fn failed(error: impl Into<Text>) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::failed(refusal.0)
    }
}

impl From<LlmError> for Stop {
    fn from(error: LlmError) -> Self {
        match error {
            LlmError::Quota(reason) => {
                Self::Ask(Ask::Limit { limit: Limit::Quota, reason: reason.into() })
            }
            LlmError::Failed(error) => Self::failed(error),
        }
    }
}

/// Where a job stands among the work that one message or command set off.
#[derive(Debug, Clone)]
pub struct Lineage {
    pub agent: AgentName,
    pub chain_id: ChainId,
    pub root: ChainId,
    pub hops: u32,
    pub nesting: u32,
}

pub struct Worker {
    id: WorkerId,
    lineage: Lineage,
    services: Arc<Services>,
    coordinator: mpsc::UnboundedSender<Message>,
    fold: Fold,
}

impl Worker {
    pub fn new(
        id: WorkerId,
        lineage: Lineage,
        tape: &Tape,
        services: Arc<Services>,
        coordinator: mpsc::UnboundedSender<Message>,
    ) -> Self {
        Self { id, lineage, services, coordinator, fold: Fold::of(tape) }
    }

    fn report(&self, report: Report) {
        let _ = self.coordinator.send(Message::Report(self.id.clone(), report));
    }

    fn record(&mut self, kind: Kind) {
        Entry::of(&kind).into_iter().for_each(|entry| self.fold.add(entry));
        self.report(Report::Record(kind));
    }

    async fn pass(&self, gate: Gate) -> Result<(), Stop> {
        let (open, opened) = oneshot::channel();
        self.report(Report::Wait(gate, open));
        opened.await.map_err(|_| Stop::Suspended)
    }

    fn sink(&self) -> Sink {
        let (id, coordinator) = (self.id.clone(), self.coordinator.clone());
        Arc::new(move |live| {
            let _ = coordinator.send(Message::Report(id.clone(), Report::Live(live)));
        })
    }

    async fn call_model(
        &mut self,
        purpose: Purpose,
        request: &Request,
    ) -> Result<ModelReply, Stop> {
        self.pass(Gate::ModelCall).await?;
        let reply = self.services.models.complete(request, &self.sink()).await?;
        self.record(Kind::LlmCalled { purpose, reply: Box::new(reply.clone()) });
        Ok(reply)
    }
}

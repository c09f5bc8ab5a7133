//! A worker does one job: a turn, or one attempt at a step.
//!
//! It always starts from the top, and takes what its tape holds instead of calling again. So it
//! never waits for the operator or for other work: it ends, and a new one is started later.

mod delegate;
mod prompt;
mod reply;
mod step;
mod tool_call;
mod tool_loop;
mod turn;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

pub use delegate::Child;
pub use reply::direct_reply;
pub use step::{StepTask, step_prompt};
pub use tool_call::{RUN_SKILL, engine_tools};
pub use turn::TurnTask;

use super::Services;
use super::coordinator::Message;
use super::router::Caller;
use crate::llm::{LlmError, Request, Sink};
use crate::plan::{Entry, Tape};
use crate::protocol::{
    AgentName, Ask, ChainId, Job, Kind, Limit, Live, ModelReply, Purpose, Refusal, Text,
};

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
    Start(Child),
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
    /// What is left to replay.
    tape: std::vec::IntoIter<Entry>,
}

impl Worker {
    pub fn new(
        id: WorkerId,
        lineage: Lineage,
        tape: &Tape,
        services: Arc<Services>,
        coordinator: mpsc::UnboundedSender<Message>,
    ) -> Self {
        Self { id, lineage, services, coordinator, tape: Vec::from(tape.entries()).into_iter() }
    }

    fn report(&self, report: Report) {
        let _ = self.coordinator.send(Message::Report(self.id.clone(), report));
    }

    fn record(&self, kind: Kind) {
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

    /// Stops, unless the tape goes on: then the job has stopped here before, and was resumed.
    fn stop_unless_resumed(&self, stop: impl FnOnce() -> Stop) -> Result<(), Stop> {
        if self.tape.as_slice().is_empty() { Err(stop()) } else { Ok(()) }
    }

    /// Whether the tape shows that the next chat line was posted already.
    fn was_posted(&mut self) -> bool {
        let posted = matches!(self.tape.as_slice().first(), Some(Entry::Posted));
        posted && self.tape.next().is_some()
    }

    async fn call_model(
        &mut self,
        purpose: Purpose,
        request: &Request,
    ) -> Result<ModelReply, Stop> {
        let recorded = self.tape.find_map(|entry| match entry {
            Entry::Reply { purpose: recorded, reply } if recorded == purpose => Some(*reply),
            _ => None,
        });
        if let Some(reply) = recorded {
            return Ok(reply);
        }
        self.pass(Gate::ModelCall).await?;
        let reply = self.services.models.complete(request, &self.sink()).await?;
        self.record(Kind::LlmCalled { purpose, reply: Box::new(reply.clone()) });
        Ok(reply)
    }
}

impl Caller for Worker {
    type Error = Stop;

    async fn call(&mut self, purpose: Purpose, request: Request) -> Result<ModelReply, Stop> {
        self.call_model(purpose, &request).await
    }
}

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

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::Notify;

pub use delegate::Handover;
pub use reply::direct_reply;
pub use step::{StepTask, step_prompt};
pub use tool_call::{RUN_SKILL, engine_tools};
pub use turn::TurnTask;

use super::Context;
use crate::llm::{LlmError, Request, Sink};
use crate::protocol::{
    AgentName, Ask, ChainId, ConversationId, Job, Kind, Limit, Live, ModelReply, Purpose, Refusal,
    Text,
};
use crate::tape::{Entry, Fold, Tape};

/// Tells a worker from an earlier one that had the same job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId {
    pub job: Job,
    pub serial: u64,
}

pub enum Report {
    Record(Kind),
    Live(Live),
    /// Answered once all that came before is on disk. The coordinator may end the worker instead.
    Wait(Gate),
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
    /// It waits for its children, or for a pause to end.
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
    pub conversation_id: Option<ConversationId>,
    pub unattended: bool,
}

pub enum Task {
    Step(Box<StepTask>),
    Turn(Box<TurnTask>),
}

impl Task {
    pub fn lineage(&self) -> Lineage {
        match self {
            Self::Step(step) => step.lineage.clone(),
            Self::Turn(turn) => turn.lineage(),
        }
    }

    pub fn tape(&self) -> &Tape {
        match self {
            Self::Step(step) => &step.tape,
            Self::Turn(turn) => &turn.turn.tape,
        }
    }
}

/// How a worker reaches the coordinator.
pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

struct Worker {
    lineage: Lineage,
    context: Arc<Context>,
    reporter: Reporter,
    gate: Arc<Notify>,
    fold: Fold,
    /// Of the models that had answered this work when the worker started.
    origins: BTreeSet<String>,
}

/// Does `task`, and reports its end. `gate` is told when a [`Report::Wait`] is granted.
pub async fn work(task: Task, context: Arc<Context>, reporter: Reporter, gate: Arc<Notify>) {
    let (lineage, fold) = (task.lineage(), Fold::of(task.tape()));
    let origins = match &task {
        Task::Step(step) => step.origins.clone(),
        Task::Turn(turn) => turn.origins.clone(),
    };
    let mut worker = Worker { lineage, context, reporter, gate, fold, origins };
    let work = match task {
        Task::Step(step) => step.run(&mut worker).boxed(),
        Task::Turn(turn) => turn.run(&mut worker).boxed(),
    };
    let panicked = |_| Err(Stop::failed("a bug in reyn ended it; see the diagnostics log"));
    let ended = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked);
    worker.report(Report::Ended(ended));
}

impl Worker {
    fn report(&self, report: Report) {
        (self.reporter)(report);
    }

    fn record(&mut self, kind: Kind) {
        Entry::of(&kind).into_iter().for_each(|entry| self.fold.add(entry));
        self.report(Report::Record(kind));
    }

    /// If the coordinator refuses, it ends the worker here.
    async fn pass(&self, gate: Gate) {
        self.report(Report::Wait(gate));
        self.gate.notified().await;
    }

    fn sink(&self) -> Sink {
        let reporter = self.reporter.clone();
        Arc::new(move |live| reporter(Report::Live(live)))
    }

    async fn call_model(
        &mut self,
        purpose: Purpose,
        request: &Request,
    ) -> Result<ModelReply, Stop> {
        self.pass(Gate::ModelCall).await;
        self.context.models.recall_answers(request.model.as_deref(), &self.origins);
        let reply = self.context.models.complete(request, &self.sink()).await?;
        self.record(Kind::LlmCalled { purpose, reply: Box::new(reply.clone()) });
        Ok(reply)
    }
}

//! What a worker is given for a job, and what it reports. All of it is plain data, so the simulation
//! stands in for workers with the same types.

mod exposure;
mod step;
mod turn;

pub use exposure::StepExposure;
pub use step::StepTask;
pub use turn::{LastPlan, TurnTask};

use super::{PhaseEnd, Transition};
use reyn_core::plan::Plan;
use reyn_core::tape::Tape;
use reyn_protocol::{
    AgentName, Ask, Background, CallProgress, ChainId, ConversationId, EventKind, Job, Live,
    PlanId, Purpose, Refusal, Text, Usage,
};

/// Tells a worker from an earlier one that had the same job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId {
    pub job: Job,
    pub serial: u64,
}

pub enum WorkerReport {
    Record(EventKind),
    Live(Live),
    /// How a model call stands. It ends with the record of its reply, or with `CallFailed`.
    Call(Purpose, CallProgress),
    CallFailed(Purpose),
    /// Answered once all that came before is on disk. The coordinator may end the worker instead.
    Wait(Gate),
    /// Answered with what follows. The coordinator may end the worker instead.
    PhaseEnded(PhaseEnd),
    Start(ChildWork),
    /// A turn that only started plans has no text of its own.
    Ended(Result<Option<Text>, Stop>),
}

/// What a worker is about to do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gate {
    /// Held up by a pause or a spending limit. It has what the call is likely to cost.
    ModelCall(Usage),
    /// Held up by a pause.
    Action,
    /// Held up by a pause, and by other units that are to land first.
    TurnToLand,
    /// Never held up: its intent is recorded already.
    Committed,
}

/// The answer to a worker that waits.
#[derive(Debug, Default)]
pub struct Permit {
    /// What the operator has said to the job since the last one.
    pub said: Vec<Text>,
    /// In answer to [`WorkerReport::PhaseEnded`].
    pub transition: Option<Transition>,
}

/// Why a worker ends before its job is done.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    Failed(Text),
    Ask(Ask),
    /// It waits for its children, or for a pause to end.
    Suspended,
    /// A step is skipped, or has made its list.
    Became(Box<EventKind>),
}

impl Stop {
    pub fn failed(error: impl Into<Text>) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::failed(refusal.message)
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

pub enum JobTask {
    Step(Box<StepTask>),
    Turn(Box<TurnTask>),
}

impl JobTask {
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

/// Work that a job hands on.
pub enum ChildWork {
    Plan {
        plan: Box<Plan>,
        /// The plan that a peer has it revise, which is discarded if it has not ended.
        replaces: Option<PlanId>,
    },
    /// A failed plan that this job waited for before, and now resumes.
    Resumed {
        id: PlanId,
        /// Its stored answer, if it has completed since.
        answer: Option<Text>,
    },
    Message {
        to: AgentName,
        text: Text,
        background: Background,
        hops: u32,
    },
}

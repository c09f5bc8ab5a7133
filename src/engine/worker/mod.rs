//! A worker does one job: a turn, or one attempt at a step.
//!
//! It folds the job's tape, and makes the move that follows from it. So it never waits for the
//! operator or for other work: it ends, and a new one is started later.

mod approval;
mod attachments;
mod briefing;
mod compaction;
mod cut;
mod delegate;
mod dialogue;
mod exposure;
mod listing;
mod long_texts;
mod model_call;
mod named_files;
mod offer;
mod own_calls;
mod step;
mod surroundings;
mod tool_call;
mod tool_loop;
mod tracking;
mod turn;
mod undos;
mod unmasking;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use long_texts::LongTexts;
use step::StepWork;
pub use step::step_prompt;
pub use tracking::Tracker;
use turn::TurnWork;

use super::Context;
use reyn_coordinator::job::{ChildWork, Gate, JobTask, Lineage, Permit, Stop, WorkerReport};
use reyn_coordinator::{PhaseEnd, Transition};
use reyn_core::tape::{JobProgress, TapeEntry};
use reyn_protocol::{Background, Command, EventKind, Refusal, Seq};
use reyn_store::shelf_of;
use reyn_tools::Scratch;
use reyn_workspace::CopyLease;

pub type Reporter = Arc<dyn Fn(WorkerReport) + Send + Sync>;
/// Gives the engine a command, as a client would, and gives the note of its receipt.
pub type Commander =
    Box<dyn Fn(Command) -> BoxFuture<'static, Result<String, Refusal>> + Send + Sync>;

/// How a worker reaches the coordinator.
pub struct EngineLink {
    pub reporter: Reporter,
    /// Answers each [`WorkerReport::Wait`] and [`WorkerReport::PhaseEnded`].
    pub gate: mpsc::UnboundedReceiver<Permit>,
    /// Absent in a rehearsal, which goes as far as a turn's decision, and changes nothing.
    pub commander: Option<Commander>,
    /// Absent in a rehearsal too.
    pub tracker: Option<Tracker>,
}

struct Worker {
    lineage: Lineage,
    context: Arc<Context>,
    line: EngineLink,
    progress: JobProgress,
    origin: reyn_protocol::Subject,
    /// The job, if it is a turn.
    turn: Option<Seq>,
    /// What goes with the work that it hands on.
    background: Background,
    shelf: Option<String>,
    /// Of the models that had answered this work when the worker started.
    origins: BTreeSet<String>,
    /// Of a step or item that is isolated.
    lease: Option<CopyLease>,
    scratch: Arc<Scratch>,
}

/// Does `task`, and reports its end.
///
/// An `async fn` is compiled anew in each crate that awaits it. Behind a box, it is compiled only here.
pub fn work(task: JobTask, context: Arc<Context>, line: EngineLink) -> BoxFuture<'static, ()> {
    Box::pin(do_job(task, context, line))
}

async fn do_job(task: JobTask, context: Arc<Context>, line: EngineLink) {
    let (lineage, progress) = (task.lineage(), JobProgress::of(task.tape()));
    let (origins, subject, background) = match &task {
        JobTask::Step(step) => {
            (step.origins.clone(), step.subject.clone(), step.background.clone())
        }
        JobTask::Turn(own) => (own.origins.clone(), own.turn.subject(), own.background()),
    };
    let (turn, shelf) = (subject.turn, shelf_of(&subject).filter(|_| line.commander.is_some()));
    let scratch = Scratch::new(&context.config, &lineage.root, subject.job().as_ref());
    let mut worker = Worker {
        lineage,
        context,
        line,
        progress,
        origin: subject,
        turn,
        background,
        shelf,
        origins,
        lease: None,
        scratch,
    };
    let work = match task {
        JobTask::Step(task) => StepWork { task: *task }.run(&mut worker).boxed(),
        JobTask::Turn(task) => TurnWork { task: *task }.run(&mut worker).boxed(),
    };
    let panicked = |_| Err(Stop::failed("a bug in reyn ended it; see the diagnostics log"));
    let ended = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked);
    // The next worker is to find the copy given back.
    let lease = worker.lease.take();
    if matches!(ended, Err(Stop::Ask(_) | Stop::Suspended)) {
        drop(lease);
    } else {
        if let Some(lease) = lease {
            lease.end();
        }
        worker.scratch.remove().await;
    }
    worker.report(WorkerReport::Ended(ended));
}

impl Worker {
    fn report(&self, report: WorkerReport) {
        (self.line.reporter)(report);
    }

    fn record(&mut self, kind: EventKind) {
        if let Some(entry) = TapeEntry::of(&kind) {
            self.progress.add(entry);
        }
        self.report(WorkerReport::Record(kind));
    }

    /// Tells the operator of broken skills, memories and instructions.
    fn report_problems(&mut self) {
        self.notify(&self.context.take_problems());
    }

    fn rehearses(&self) -> bool {
        self.line.commander.is_none()
    }

    fn shelf(&self, can_read: bool) -> LongTexts {
        LongTexts::new(&self.context.archive, self.shelf.as_ref().filter(|_| can_read))
    }

    /// If the coordinator refuses, it ends the worker here.
    async fn pass(&mut self, gate: Gate) {
        self.report(WorkerReport::Wait(gate));
        self.await_permit().await;
    }

    async fn end_phase(&mut self, end: PhaseEnd) -> Transition {
        self.report(WorkerReport::PhaseEnded(end));
        self.await_permit().await.expect("the end of a phase is answered with what follows")
    }

    async fn await_permit(&mut self) -> Option<Transition> {
        let Some(permit) = self.line.gate.recv().await else { return std::future::pending().await };
        for text in permit.said {
            self.progress.add(TapeEntry::Said { text });
        }
        permit.transition
    }
}

//! The running workers, and the tasks beside them.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::task::{AbortHandle, JoinSet};

use super::{Coordinator, Message};
use crate::engine::worker::{Lineage, Report, StepTask, Stop, TurnTask, Worker, WorkerId};
use crate::plan::StepState;
use crate::protocol::{Event, Job, Kind, Subject};
use crate::state::{Phase, State};

pub enum Task {
    Step(Box<StepTask>),
    Turn(Box<TurnTask>),
}

pub struct Running {
    serial: u64,
    abort: AbortHandle,
    pub subject: Subject,
    pub lineage: Lineage,
}

#[derive(Default)]
pub struct Workers {
    running: HashMap<Job, Running>,
    tasks: JoinSet<()>,
    serial: u64,
}

impl Workers {
    /// `None` for a worker that was ended, whose late reports are dropped.
    pub fn get(&self, id: &WorkerId) -> Option<&Running> {
        self.running.get(&id.job).filter(|running| running.serial == id.serial)
    }

    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(task)
    }

    /// Dropping a worker closes its request and ends its processes.
    pub fn end(&mut self, job: &Job) {
        if let Some(running) = self.running.remove(job) {
            running.abort.abort();
        }
    }

    /// Ends the workers whose jobs `event` has taken away.
    pub fn end_ousted(&mut self, event: &Event, state: &State) {
        let can_oust = matches!(
            event.kind,
            Kind::PlanStepsCleared { .. }
                | Kind::PlanStepDiscarded
                | Kind::PlanAborted { .. }
                | Kind::PlanFailed { .. }
                | Kind::PlanInterrupted
                | Kind::TurnStopped { .. }
        );
        if can_oust {
            for (_, running) in self.running.extract_if(|job, _| !is_running(state, job)) {
                running.abort.abort();
            }
        }
    }

    pub fn end_all(&mut self) {
        self.running.clear();
        self.tasks.abort_all();
    }

    pub async fn shut_down(&mut self) {
        self.running.clear();
        self.tasks.shutdown().await;
    }
}

fn is_running(state: &State, job: &Job) -> bool {
    match job {
        Job::Turn { turn } => {
            state.turns.get(turn).is_some_and(|turn| turn.phase == Phase::Running)
        }
        Job::Step { plan_id, .. } => state.plans.get(plan_id).is_some_and(|plan| {
            plan.current(job).is_some_and(|at| plan.steps()[at].unit.state == StepState::Running)
        }),
    }
}

impl Coordinator {
    /// The worker starts at once, so that it builds its prompt while its start is being synced.
    pub(super) fn spawn_worker(&mut self, subject: Subject, task: Task) {
        let Some(job) = subject.job() else { return };
        let Some(tape) = self.state.tape(&job) else { return };
        let lineage = match &task {
            Task::Step(step) => step.lineage.clone(),
            Task::Turn(turn) => turn.lineage(),
        };
        self.workers.serial += 1;
        let id = WorkerId { job: job.clone(), serial: self.workers.serial };
        let mailbox = self.mailbox.clone();
        let mut worker =
            Worker::new(id.clone(), lineage.clone(), tape, self.services.clone(), mailbox.clone());
        let serial = id.serial;
        let abort = self.workers.spawn(async move {
            let work = match task {
                Task::Step(step) => step.run(&mut worker).boxed(),
                Task::Turn(turn) => turn.run(&mut worker).boxed(),
            };
            let panicked =
                |_| Err(Stop::Failed("a bug in reyn ended it; see the diagnostics log".into()));
            let ended = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked);
            let _ = mailbox.send(Message::Report(id, Report::Ended(ended)));
        });
        self.workers.running.insert(job, Running { serial, abort, subject, lineage });
    }
}

//! Follows the work of one command to its end, across a lost connection.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{ClientError, Connection};
use reyn_core::link::{
    ClientRole, Farewell, FollowedWork, Receipt, ToClient, ToEngine, WaitingWork,
};
use reyn_core::plan::Plan;
use reyn_core::state::{EventQuery, State};
use reyn_host::config::Config;
use reyn_protocol::{Command, Event, EventKind, Live, Seq};
use reyn_store::Archive;

const PAGE: usize = 4096;

pub enum Followed {
    Note(String),
    /// With `is_answer`, it is for the operator, and not one between agents.
    Event {
        event: Arc<Event>,
        is_answer: bool,
    },
    Delay(Live),
}

/// How the work stands when nothing runs it any more.
pub struct WorkAtRest {
    pub work: FollowedWork,
    pub has_failed: bool,
    pub waiting: WaitingWork,
}

pub struct Follower<'a> {
    config: &'a Config,
    /// Unbounded, so that a slow reader of the output never makes this client fall behind.
    shown: mpsc::UnboundedSender<Followed>,
    work: FollowedWork,
    /// The last event taken in. Absent until the command is acknowledged.
    last: Option<Seq>,
    has_failed: bool,
    /// It waits for one plan, and ends with that.
    is_for_one_plan: bool,
    has_ended: bool,
}

impl<'a> Follower<'a> {
    pub fn new(config: &'a Config, shown: mpsc::UnboundedSender<Followed>) -> Self {
        let work = FollowedWork::default();
        Self {
            config,
            shown,
            work,
            last: None,
            has_failed: false,
            is_for_one_plan: false,
            has_ended: false,
        }
    }

    /// `None` if the owner left without taking the command, which can then be given again.
    pub async fn command(
        mut self,
        mut connection: Connection,
        command: Command,
    ) -> Result<Option<WorkAtRest>, ClientError> {
        connection.send(ToEngine::Do(0, command));
        match self.listen(&mut connection).await? {
            Ok(waiting) => Ok(Some(self.rest(waiting))),
            Err(_) if self.last.is_some() => self.rejoin().await.map(Some),
            Err(Farewell::Lost) => Err(ClientError::Failed(
                "the reyn that runs this project ended before it answered. All recorded work is kept; \
                 `reyn status` shows whether this was"
                    .into(),
            )),
            Err(_) => Ok(None),
        }
    }

    /// From the start of the plan's latest run.
    pub async fn plan(mut self, plan: &Plan) -> Result<WorkAtRest, ClientError> {
        self.last = Some(plan.progress().began.saturating_sub(1));
        self.work = FollowedWork::of_plan(&plan.header);
        self.is_for_one_plan = true;
        self.rejoin().await
    }

    fn rest(self, waiting: WaitingWork) -> WorkAtRest {
        WorkAtRest { work: self.work, has_failed: self.has_failed, waiting }
    }

    async fn rejoin(mut self) -> Result<WorkAtRest, ClientError> {
        let Config { project, launch, .. } = self.config;
        while let Some(mut connection) = super::connect(project, launch, ClientRole::Shell).await? {
            connection.send(ToEngine::Do(0, Command::Follow { roots: self.work.roots.clone() }));
            if let Ok(waiting) = self.listen(&mut connection).await? {
                return Ok(self.rest(waiting));
            }
        }
        let mut state = self.catch_up(Seq::MAX)?;
        state.interrupt();
        let waiting = if self.has_ended {
            WaitingWork::default()
        } else {
            WaitingWork::of(&state, &self.work.roots)
        };
        Ok(self.rest(waiting))
    }

    async fn listen(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Result<WaitingWork, Farewell>, ClientError> {
        while !self.has_ended {
            match connection.next().await? {
                Some(ToClient::Receipt(_, Err(refusal))) => {
                    return Err(ClientError::Refused(refusal.message));
                }
                Some(ToClient::Receipt(_, Ok(Receipt { failure: Some(failure), .. }))) => {
                    return Err(ClientError::Failed(failure.message));
                }
                Some(ToClient::Receipt(_, Ok(receipt))) if self.last.is_some() => {
                    self.catch_up(receipt.seq)?;
                }
                Some(ToClient::Receipt(_, Ok(receipt))) => {
                    self.work = receipt.work;
                    self.last = Some(receipt.seq);
                    self.show(Followed::Note(receipt.note));
                }
                Some(ToClient::Event(event)) => {
                    if self.work.observe(&event) || !self.is_for_one_plan {
                        self.take(event);
                    }
                }
                // One can overtake the receipt, which waits for a sync.
                Some(ToClient::Live(_, delay)) => self.show(Followed::Delay(delay)),
                Some(ToClient::Settled(waiting)) => return Ok(Ok(waiting)),
                Some(ToClient::Bye(Farewell::Halted(reason))) => {
                    return Err(ClientError::Failed(reason));
                }
                Some(ToClient::Bye(farewell)) => return Ok(Err(farewell)),
                None => return Ok(Err(Farewell::Lost)),
                Some(_) => {}
            }
        }
        Ok(Ok(WaitingWork::default()))
    }

    fn take(&mut self, event: Arc<Event>) {
        self.last = Some(event.seq);
        let is_top = self.work.is_top(&event);
        let (fails, completes) = match event.kind {
            EventKind::TurnFailed { .. }
            | EventKind::TurnStopped { .. }
            | EventKind::PlanFailed { .. }
            | EventKind::PlanAborted { .. } => (is_top, false),
            EventKind::PlanCompleted { .. } => (false, is_top),
            EventKind::PlanResumed { .. }
            | EventKind::PlanStepsCleared { .. }
            | EventKind::PlanRevised { .. }
                if self.is_for_one_plan && is_top =>
            {
                (self.has_failed, self.has_ended) = (false, false);
                (false, false)
            }
            _ => (false, false),
        };
        self.has_failed |= fails;
        self.has_ended |= self.is_for_one_plan && (fails || completes);
        let is_answer =
            is_top && matches!(event.kind, EventKind::AgentMessage { interim: false, .. });
        self.show(Followed::Event { event, is_answer });
    }

    fn show(&self, followed: Followed) {
        let _ = self.shown.send(followed);
    }

    /// Takes the events that it has missed from the disk, and gives the state there. Blocks.
    fn catch_up(&mut self, through: Seq) -> Result<State, ClientError> {
        let failed = |error: &dyn std::error::Error| ClientError::Failed(error.to_string());
        let archive = Archive::new(&self.config.project);
        let state = archive.load().map_err(|error| failed(&error))?.state;
        let before = Some(through.min(state.seq) + 1);
        let mut query =
            EventQuery { after: self.last, before, limit: PAGE, ..EventQuery::default() };
        let mut stored = None;
        loop {
            let page = archive.events(&query).map_err(|error| failed(&error))?;
            let Some(end) = page.last().map(|event| event.seq) else { return Ok(state) };
            for mut event in page {
                if self.work.observe(&event) {
                    restore(&mut event, &state, &archive, &mut stored);
                    self.take(Arc::new(event));
                }
            }
            query.after = Some(end);
            self.last = Some(end);
        }
    }
}

/// Gives an answer or a result its whole text, which the event log cuts short. `stored` is the
/// completed plan that was read last.
fn restore(event: &mut Event, state: &State, archive: &Archive, stored: &mut Option<Plan>) {
    let seq = event.seq;
    let subject = &event.subject;
    let id = subject.own_plan();
    if let Some(id) = id.filter(|id| !state.plans.contains_key(*id))
        && stored.as_ref().is_none_or(|plan| plan.header.id != *id)
    {
        *stored = archive.plan(id).ok().flatten();
    }
    let plan = id.and_then(|id| state.plans.get(id).or(stored.as_ref()));
    match &mut event.kind {
        EventKind::AgentMessage { text, .. } => {
            let conversation =
                subject.conversation_id.as_ref().and_then(|id| state.conversations.get(id));
            let said = conversation
                .and_then(|own| archive.last_chat(own, seq..seq + 1, 1, |_| true).ok()?.pop());
            let whole = said.map(|entry| entry.text).or_else(|| plan.map(Plan::answer));
            *text = whole.unwrap_or_else(|| text.clone());
        }
        EventKind::PlanStepCompleted { output, .. } => {
            let unit = plan.zip(subject.step_id.as_ref());
            let unit = unit
                .and_then(|(plan, step)| Some(plan.unit(plan.place(step, subject.item.as_ref())?)));
            let attempt = unit.and_then(|unit| unit.attempts().find(|own| own.output_seq == seq));
            *output = attempt.and_then(|own| own.output.clone()).unwrap_or_else(|| output.clone());
        }
        _ => {}
    }
}

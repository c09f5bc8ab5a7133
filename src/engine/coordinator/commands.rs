//! Carries out the operator's commands. Each is checked whole before it records anything.

use std::collections::HashSet;

use tokio::sync::{mpsc, oneshot};

use super::outbox::Post;
use super::{Coordinator, Message};
use crate::config::ResumePolicy;
use crate::engine::watch::Watcher;
use crate::engine::{Found, Outcome, Progress, find_plan};
use crate::plan::{self, Plan, StepState};
use crate::protocol::{
    AgentName, Ask, ChainId, Choice, Command, Kind, Mode, PlanHeader, PlanId, PlanSpec, Question,
    Refusal, Rerun, Scope, Subject, Text, by_prefix, limits,
};
use crate::state::Update;

const BY_OPERATOR: &str = "you asked for it";

pub enum Requester {
    Console(oneshot::Sender<Result<String, Refusal>>),
    Shell(mpsc::UnboundedSender<Progress>),
}

#[derive(Default)]
pub(super) struct Done {
    receipt: String,
    /// The chains that may now run in this process.
    wakes: HashSet<ChainId>,
}

impl Done {
    pub(super) fn saying(receipt: String) -> Self {
        Self { receipt, ..Self::default() }
    }

    fn waking(root: ChainId) -> Self {
        Self { wakes: HashSet::from([root]), ..Self::default() }
    }
}

impl Coordinator {
    pub(super) fn on_command(&mut self, command: Command, requester: Requester) {
        match command {
            Command::RunPlan { agent, spec } => return self.check_plan(agent, spec, requester),
            Command::Prune => return self.survey_plans(requester),
            _ => {}
        }
        self.serve(requester, |coordinator| match command {
            Command::Send { agent, text, mode } => coordinator.send(agent, text, mode),
            Command::StopTurn { agent } => Ok(coordinator.stop_turn(&agent)),
            Command::Clear { agent } => {
                coordinator.record(Subject::agent(agent), Kind::HistoryCleared);
                Ok(Done::default())
            }
            Command::Recover => {
                let (wakes, receipt) = coordinator.recover();
                Ok(Done { receipt, wakes })
            }
            Command::Resume { plan } => coordinator.resume(&plan),
            Command::Rerun { plan, step, rerun } => coordinator.rerun(&plan, &step, rerun),
            Command::Pause { plan } => coordinator.pause(&plan),
            Command::Discard { plan, step: None } => coordinator.discard_plan(&plan),
            Command::Discard { plan, step: Some(step) } => coordinator.discard_step(&plan, &step),
            Command::Answer { question, answer } => coordinator.answer(&question, &answer),
            Command::RunPlan { .. } | Command::Prune => Ok(Done::default()),
        });
    }

    pub(super) fn serve(
        &mut self,
        requester: Requester,
        act: impl FnOnce(&mut Self) -> Result<Done, Refusal>,
    ) {
        let first_event = self.commit.events.len();
        let done = self.halted.clone().map_or_else(|| act(self), |reason| Err(Refusal(reason)));
        let (receipt, wakes) = match done {
            Ok(Done { receipt, wakes }) => (Ok(receipt), Some(wakes)),
            Err(refusal) => (Err(refusal), None),
        };
        self.awake.extend(wakes.iter().flatten().cloned());
        match requester {
            Requester::Console(to) => self.post(Post::Receipt(to, receipt)),
            Requester::Shell(to) => {
                let recorded = self.commit.events[first_event..].to_vec();
                for event in recorded {
                    self.post(Post::Progress(
                        to.clone(),
                        Progress::Event { event, is_answer: false },
                    ));
                }
                self.post(Post::Progress(to.clone(), Progress::Receipt(receipt)));
                match wakes {
                    Some(wakes) if !wakes.is_empty() => self.watchers.push(Watcher::new(to, wakes)),
                    Some(_) => self.post(Post::Progress(to, Progress::Settled(Outcome::Done))),
                    None => {}
                }
            }
        }
    }

    fn check_plan(&mut self, agent: AgentName, spec: PlanSpec, requester: Requester) {
        let (services, mailbox) = (self.services.clone(), self.mailbox.clone());
        self.workers.spawn(async move {
            match (services.check_plan(&agent, &spec).await, requester) {
                (Ok(()), requester) => drop(mailbox.send(Message::Checked(agent, spec, requester))),
                (Err(refusal), Requester::Console(to)) => drop(to.send(Err(refusal))),
                (Err(refusal), Requester::Shell(to)) => {
                    drop(to.send(Progress::Receipt(Err(refusal))));
                }
            }
        });
    }

    pub(super) fn on_checked_plan(
        &mut self,
        agent: AgentName,
        spec: PlanSpec,
        requester: Requester,
    ) {
        self.serve(requester, |coordinator| {
            let root = coordinator.new_chain()?;
            let review = coordinator.services.config.settings.plan.review;
            let header =
                PlanHeader { review, ..coordinator.services.new_header(agent, root.clone()) };
            let plan = Plan::new(header, spec).map_err(|invalid| Refusal(invalid.0))?;
            coordinator.start_plan(Box::new(plan));
            Ok(Done::waking(root))
        });
    }

    fn new_chain(&self) -> Result<ChainId, Refusal> {
        self.services.config.user.new_chain().map_err(|error| Refusal(error.to_string()))
    }

    fn send(&mut self, agent: AgentName, text: Text, mode: Mode) -> Result<Done, Refusal> {
        if text.len() > limits::MESSAGE_BYTES {
            let limit = limits::MESSAGE_BYTES / limits::MIB;
            return Err(Refusal(format!("the message is over the limit of {limit} MiB")));
        }
        if text.trim().is_empty() && !matches!(mode, Mode::Skill(_)) {
            return Err(Refusal("the message is empty".to_owned()));
        }
        let root = self.new_chain()?;
        let subject = Subject { chain_id: Some(root.clone()), ..Subject::agent(agent) };
        self.record(subject, Kind::UserMessageReceived { text, mode });
        Ok(Done::waking(root))
    }

    fn stop_turn(&mut self, agent: &AgentName) -> Done {
        if let Some(turn) = self.state.turn_to_stop(&self.state.current_id(agent)) {
            self.record(turn.subject(), Kind::TurnStopped { reason: "Stopped".into() });
        }
        Done::default()
    }

    /// Reads a completed plan from disk here, where no checkpoint can overtake the read.
    fn open_plan(&mut self, prefix: &str) -> Result<PlanId, Refusal> {
        match find_plan(&self.state, &self.unreadable, &self.services.archive, prefix)? {
            Found::InState(id) if self.state.unfinished.contains_key(&id) => Ok(id),
            // A console may have let go of it.
            Found::InState(id) => {
                self.post(Post::Update(Update::Plan(Box::new(self.state.plans[&id].clone()))));
                Ok(id)
            }
            Found::Stored(plan) => {
                let id = plan.header.id.clone();
                self.admit(plan);
                Ok(id)
            }
            Found::Unreadable { id, cause, .. } => Err(Found::refusal(&id, &cause)),
        }
    }

    /// As [`Self::open_plan`], for a command that would make the plan run.
    fn runnable_plan(&mut self, prefix: &str) -> Result<(PlanId, ChainId), Refusal> {
        let id = self.open_plan(prefix)?;
        let header = &self.state.plans[&id].header;
        self.check_origin(&header.root)?;
        self.services
            .archive
            .check_decomposition(header)
            .map_err(|cause| Found::refusal(&id, &cause))?;
        Ok((id, header.root.clone()))
    }

    fn waits_at_limit(&self, id: &PlanId) -> bool {
        self.has_question(id, |ask| matches!(ask, Ask::Limit { .. }))
    }

    fn resume(&mut self, prefix: &str) -> Result<Done, Refusal> {
        let (id, root) = self.runnable_plan(prefix)?;
        let plan = &self.state.plans[&id];
        let (subject, progress) = (Subject::plan(&plan.header), plan.progress());
        if progress.outcome == Some(plan::Outcome::Completed) {
            return Ok(Done::saying(format!(
                "plan {id} is complete; `plan resume {id} --from STEP` runs part of it again"
            )));
        }
        if self.waits_at_limit(&id) {
            let receipt = format!("plan {id} is paused at a limit; answer its question to go on");
            return Ok(Done { receipt, ..Done::waking(root) });
        }
        if let Some(holder) = self.state.holder(&id).filter(|_| !progress.paused) {
            let holder = &holder.header.id;
            return Err(Refusal(format!(
                "plan {id} is paused with plan {holder}; resume that one"
            )));
        }
        // Its folder has outlived the state that listed it.
        let is_unlisted = !self.state.unfinished.contains_key(&id);
        let has_stopped = is_unlisted || progress.interrupted || progress.outcome.is_some();
        if has_stopped || progress.paused || plan.count(StepState::Failed) > 0 {
            if is_unlisted {
                self.record(subject.clone(), Kind::PlanInterrupted);
            }
            self.record(subject, Kind::PlanResumed { revive: true, parent: None });
        }
        if has_stopped {
            self.record_replays(&id);
        }
        Ok(Done::waking(root))
    }

    fn rerun(&mut self, prefix: &str, step: &str, rerun: Rerun) -> Result<Done, Refusal> {
        let (id, root) = self.runnable_plan(prefix)?;
        let plan = &self.state.plans[&id];
        let at = plan.find_step(step)?;
        let (scope, edit, output) = match rerun {
            Rerun::Clear(scope) => (scope, None, None),
            Rerun::Edit(edit) => (Scope::Only, Some(edit), None),
            Rerun::Output(output) => (Scope::Only, None, Some(output)),
        };
        if let Some(edit) = &edit {
            let step = edit.applied_to(plan.step_spec(at));
            let (skills, agents) =
                (step.skill.iter().cloned().collect(), step.agent.iter().cloned().collect());
            self.services.check_step(
                &step,
                &plan::Known { skills, agents, ..self.services.known_tools() },
            )?;
        }
        let cleared = plan.cleared_by(at, scope).into_iter();
        let steps = cleared.map(|step| plan.steps()[step].id.clone()).collect();
        let whole = Subject::plan(&plan.header);
        // A plan is often paused so that several of its steps can be changed.
        let keeps_pause = edit.is_some() || output.is_some() || self.waits_at_limit(&id);
        self.record(plan.subject(at), Kind::PlanStepsCleared { steps, edit, output });

        let progress = self.state.plans[&id].progress();
        let revive = progress.paused && !keeps_pause;
        if revive || progress.interrupted {
            self.record(whole, Kind::PlanResumed { revive, parent: None });
        }
        self.record_replays(&id);
        Ok(Done::waking(root))
    }

    fn pause(&mut self, prefix: &str) -> Result<Done, Refusal> {
        let id = self.open_plan(prefix)?;
        let plan = &self.state.plans[&id];
        if plan.progress().outcome.is_some() {
            let status = self.state.status(plan).name();
            return Err(Refusal(format!("plan {id} has {status}, so there is nothing to pause")));
        }
        if !plan.progress().paused {
            self.record(Subject::plan(&plan.header), Kind::PlanPaused);
        }
        Ok(Done::default())
    }

    fn discard_plan(&mut self, prefix: &str) -> Result<Done, Refusal> {
        let subject =
            match find_plan(&self.state, &self.unreadable, &self.services.archive, prefix)? {
                Found::InState(id) => Subject::plan(&self.state.plans[&id].header),
                Found::Stored(plan) => Subject::plan(&plan.header),
                Found::Unreadable { id, agent, .. } => {
                    self.unreadable.remove(&id);
                    Subject { plan_id: Some(id), ..Subject::agent(agent) }
                }
            };
        self.record(subject, Kind::PlanAborted { reason: BY_OPERATOR.into() });
        Ok(Done::default())
    }

    fn discard_step(&mut self, prefix: &str, step: &str) -> Result<Done, Refusal> {
        let id = self.open_plan(prefix)?;
        let plan = &self.state.plans[&id];
        let at = plan.find_step(step)?;
        let (step, is_awake) = (&plan.steps()[at], self.awake.contains(&plan.header.root));
        if step.unit.state.is_settled() {
            let (step, state) = (&step.id, step.unit.state.name());
            return Err(Refusal(format!(
                "{step} of plan {id} is {state} already, so there is nothing to stop"
            )));
        }
        let (whole, had_ended) = (Subject::plan(&plan.header), plan.progress().outcome.is_some());
        self.record(plan.subject(at), Kind::PlanStepDiscarded);
        // Left as interrupted, it would be deleted as if it had crashed.
        let policy = self.services.config.settings.plan_resume.default;
        if had_ended && !is_awake && policy == ResumePolicy::Discard {
            self.record(whole, Kind::PlanPaused);
        }
        let receipt = format!("the rest of the plan goes on with `plan resume {id}`");
        Ok(if is_awake { Done::default() } else { Done::saying(receipt) })
    }

    fn answer(&mut self, prefix: &str, typed: &str) -> Result<Done, Refusal> {
        let id = by_prefix(
            "question",
            prefix,
            self.state.questions.iter().map(|question| &question.id),
        )?;
        let found = self.state.questions.iter().find(|question| question.id == *id).cloned();
        let question = found.ok_or_else(|| Refusal(format!("no question {prefix:?}")))?;
        let answer = question.ask.read_answer(typed)?;
        self.check_origin(&question.root)?;
        if let Some((id, cause)) =
            question.origin.plan_id.as_ref().and_then(|id| self.unreadable.get_key_value(id))
        {
            return Err(Found::refusal(id, cause));
        }
        let origin = question.origin;
        match (answer.choice, &question.ask) {
            (Choice::Always, Ask::Approval(approval)) => {
                let config = &self.services.config;
                let saved = config.user.grant(&config.project, &approval.grant);
                saved.map_err(|error| Refusal(format!("cannot save the approval: {error}")))?;
            }
            // These take the question with them, so a crash cannot leave it answered and not obeyed.
            (Choice::Discard, ask) => {
                let ending = match (origin.turn, ask) {
                    (Some(_), _) => Kind::TurnStopped { reason: "Stopped".into() },
                    (None, Ask::UnknownOutcome { .. }) => Kind::PlanStepDiscarded,
                    (None, _) => Kind::PlanAborted { reason: BY_OPERATOR.into() },
                };
                self.record(origin.clone(), ending);
            }
            _ => {}
        }
        let choice = answer.choice;
        self.record(origin, Kind::QuestionAnswered { question_id: question.id, answer });
        let mut done = Done::waking(question.root);
        let covered = self.state.questions.iter().filter(|other| {
            question.ask.settles(choice, &other.ask) && self.check_origin(&other.root).is_ok()
        });
        for Question { id, origin, root, ask } in covered.cloned().collect::<Vec<_>>() {
            let answer = ask.read_answer(Choice::Allow.name())?;
            self.record(origin, Kind::QuestionAnswered { question_id: id, answer });
            done.wakes.insert(root);
        }
        Ok(done)
    }
}

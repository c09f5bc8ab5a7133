//! The state machine of one plan. Replay, the engine and the console share its `apply`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::{Graph, InvalidPlan, Step, StepState};
use crate::protocol::{
    Ask, Event, Job, Kind, Limit, Opened, Opening, PlanHeader, PlanSpec, Refusal, Seq, StepEdit,
    StepId, StepSpec, Subject, Text, Usage, by_prefix, text,
};
use crate::tape::{Entry, Tape};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
}

/// All that events have done to a plan: the content of its snapshot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Progress {
    /// Events up to this one are included already.
    pub seq: Seq,
    /// The event that began this run: the plan's start, or what last reopened it.
    #[serde(default)]
    pub began: Seq,
    pub outcome: Option<Outcome>,
    pub ended: Option<Timestamp>,
    pub in_review: bool,
    pub paused: bool,
    pub interrupted: bool,
    /// This run's result has been delivered.
    pub answered: bool,
    pub usage: Usage,
    /// What the skills and peers that its steps waited for have spent. It is not in `usage`.
    #[serde(default)]
    pub delegated: Usage,
    /// Both, since the operator last let it pass a limit.
    pub metered: Usage,
    /// What replays would have cost.
    pub saved: Usage,
    /// The `origin` of each model that has answered its steps. If one is gone, that is an outage.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub origins: BTreeSet<String>,
    /// The openings of its steps' prompts, which most of them share, by their keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub openings: BTreeMap<String, Arc<Opening>>,
    pub steps: Vec<Step>,
}

impl Progress {
    fn note_origin(&mut self, origin: &str) {
        if !origin.is_empty() && !self.origins.contains(origin) {
            self.origins.insert(origin.to_owned());
        }
    }

    /// With what its skills and agents spent.
    pub fn cost(&self) -> Usage {
        [self.usage, self.delegated].into_iter().sum()
    }

    /// What it has cost, in words.
    pub fn spending(&self) -> String {
        match self.delegated.tokens() {
            0 => self.usage.to_string(),
            _ => format!("{}, and {} in skills and agents", self.usage, self.delegated),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "(PlanHeader, PlanSpec, Progress)")]
pub struct Plan {
    pub header: PlanHeader,
    /// With the operator's edits applied.
    spec: Arc<PlanSpec>,
    graph: Arc<Graph>,
    progress: Progress,
    /// Kept up to date as steps change, so that a step costs the same in a plan of any size.
    ready: BTreeSet<usize>,
    counts: [usize; 7],
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.header, &self.spec, &self.progress).serialize(serializer)
    }
}

impl TryFrom<(PlanHeader, PlanSpec, Progress)> for Plan {
    type Error = InvalidPlan;

    fn try_from(parts: (PlanHeader, PlanSpec, Progress)) -> Result<Self, InvalidPlan> {
        Self::restore(parts.0, parts.1, parts.2)
    }
}

impl Plan {
    pub fn new(header: PlanHeader, spec: PlanSpec) -> Result<Self, InvalidPlan> {
        let steps = spec.steps.iter().map(|step| Step::new(step.id.clone())).collect();
        let progress = Progress { in_review: header.review, steps, ..Progress::default() };
        Self::restore(header, spec, progress)
    }

    pub fn restore(
        header: PlanHeader,
        mut spec: PlanSpec,
        progress: Progress,
    ) -> Result<Self, InvalidPlan> {
        let graph = Arc::new(Graph::new(&spec)?);
        if !spec.steps.iter().map(|step| &step.id).eq(progress.steps.iter().map(|step| &step.id)) {
            return Err(InvalidPlan("its steps are not those that the plan started with".into()));
        }
        let mut counts = [0; 7];
        for (spec, step) in spec.steps.iter_mut().zip(&progress.steps) {
            step.edits.iter().for_each(|edit| *spec = edit.applied_to(spec));
            counts[step.unit.state as usize] += 1;
        }
        let spec = Arc::new(spec);
        let mut plan = Self { header, spec, graph, progress, ready: BTreeSet::new(), counts };
        (0..plan.steps().len()).for_each(|step| plan.update_ready(step));
        Ok(plan)
    }

    pub fn spec(&self) -> &Arc<PlanSpec> {
        &self.spec
    }

    pub fn step_spec(&self, step: usize) -> &StepSpec {
        &self.spec.steps[step]
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn steps(&self) -> &[Step] {
        &self.progress.steps
    }

    pub fn count(&self, state: StepState) -> usize {
        self.counts[state as usize]
    }

    /// Steps that are neither completed nor discarded.
    pub fn unsettled(&self) -> usize {
        self.steps().len() - self.count(StepState::Completed) - self.count(StepState::Discarded)
    }

    /// The steps that could start: pending, with every dependency settled.
    pub fn ready(&self) -> impl Iterator<Item = usize> + '_ {
        self.ready.iter().copied()
    }

    /// Whether steps may start or go on.
    pub fn may_run(&self) -> bool {
        let Progress { outcome, in_review, paused, interrupted, .. } = self.progress;
        outcome.is_none() && !in_review && !paused && !interrupted
    }

    /// Whether steps are left that nothing will ever start, because others have failed.
    pub fn is_stuck(&self) -> bool {
        let alive = [StepState::Running, StepState::Waiting, StepState::Delegated];
        self.unsettled() > 0
            && self.ready.is_empty()
            && alive.into_iter().all(|state| self.count(state) == 0)
    }

    pub fn active_steps(&self) -> impl Iterator<Item = &StepId> {
        self.steps().iter().filter(|step| step.unit.is_active()).map(|step| &step.id)
    }

    /// The position of the step with this id or unique prefix.
    pub fn find_step(&self, prefix: &str) -> Result<usize, Refusal> {
        let ids = || self.steps().iter().map(|step| &step.id);
        let found = by_prefix("step", prefix, ids()).ok();
        found.and_then(|id| self.graph.position(id.as_ref())).ok_or_else(|| {
            let (plan, steps) = (&self.header.id, text::list(ids()));
            Refusal(format!("plan {plan} has no step {prefix:?}; its steps are {steps}"))
        })
    }

    pub fn find_steps(&self, prefixes: &[String]) -> Result<Vec<usize>, Refusal> {
        prefixes.iter().map(|prefix| self.find_step(prefix)).collect()
    }

    /// The step's current attempt, as the subject of an event.
    pub fn subject(&self, step: usize) -> Subject {
        let step = &self.steps()[step];
        Subject {
            step_id: Some(step.id.clone()),
            attempt: Some(step.unit.current.number),
            ..Subject::plan(&self.header)
        }
    }

    pub fn job(&self, step: usize) -> Job {
        let step = &self.steps()[step];
        let (plan_id, step_id) = (self.header.id.clone(), step.id.clone());
        Job::Step { plan_id, step_id, attempt: step.unit.current.number }
    }

    /// The position of the step that `job` works on, unless it has ended or been re-run since.
    pub fn current(&self, job: &Job) -> Option<usize> {
        let Job::Step { step_id, attempt, .. } = job else { return None };
        let position = self.graph.position(step_id.as_ref())?;
        let step = &self.steps()[position];
        (step.unit.current.number == *attempt && !step.unit.state.is_settled()).then_some(position)
    }

    /// The outputs of the terminal steps, in plan order.
    pub fn answer(&self) -> Text {
        let terminal = (0..self.steps().len()).filter(|&at| self.graph.dependents(at).is_empty());
        let outputs: Vec<Text> =
            terminal.filter_map(|at| self.steps()[at].output().cloned()).collect();
        match &outputs[..] {
            [] => "The plan has no result, because its last step was discarded.".into(),
            [only] => only.clone(),
            several => several.join("\n\n").into(),
        }
    }

    /// Marks the copy that is about to be stored as including events up to `seq`.
    pub fn stamp(&mut self, seq: Seq) {
        self.progress.seq = seq;
    }

    pub fn apply(&mut self, event: &Event) {
        let had_ended = self.progress.outcome.is_some();
        self.follow(event);
        let is_start = matches!(event.kind, Kind::PlanStarted { .. });
        if is_start || (had_ended && self.progress.outcome.is_none()) {
            self.progress.began = event.seq;
        }
    }

    fn follow(&mut self, event: &Event) {
        let step = event.subject.job().and_then(|job| self.current(&job));
        match (&event.kind, step) {
            (Kind::PlanStepCompleted { memo_replay: true, usage, .. }, _) => {
                self.progress.saved += *usage;
                if let Some(step) = self.named(event) {
                    self.progress.steps[step].unit.replayed = true;
                }
            }
            (Kind::PlanStepsCleared { steps, edit, output, told }, _) => {
                self.clear(event, steps, edit.as_ref(), output.as_ref());
                if let Some((at, text)) = self.named(event).zip(told.as_ref()) {
                    self.progress.steps[at].unit.take_up_last_attempt();
                    self.tell(at, text);
                }
            }
            (Kind::PlanTold { steps, text }, _) => {
                self.reopen();
                let graph = Arc::clone(&self.graph);
                let told = steps.iter().filter_map(|id| graph.position(id.as_ref()));
                told.for_each(|at| self.tell(at, text));
            }
            (Kind::PromptOpened(opened), Some(at)) => {
                let opening = opened.opening.clone().map(|opening| (opened.key.clone(), opening));
                self.progress.openings.extend(opening);
                let entry = Entry::Opened(Opened { opening: None, ..(**opened).clone() }.into());
                self.progress.steps[at].unit.current.tape.push(entry);
            }
            (Kind::PlanPaused, _) => self.pause(),
            (Kind::PlanInterrupted, _) => self.interrupt(),
            (Kind::PlanResumed { revive, .. }, _) => self.resume(*revive),
            (Kind::AgentMessage { .. } | Kind::PlanResultReturned { .. }, _) => {
                self.progress.answered = true;
            }
            (Kind::PlanCompleted { .. }, _) => self.end(Outcome::Completed, event.ts),
            (Kind::PlanFailed { .. }, _) => self.end(Outcome::Failed, event.ts),
            (Kind::QuestionAsked { ask: Ask::Limit { .. }, .. }, None) => {
                self.progress.paused = true;
            }
            (_, Some(step)) => self.apply_to_step(step, event),
            // Late news of an attempt that was re-run or discarded meanwhile.
            (_, None) => {}
        }
    }

    fn apply_to_step(&mut self, at: usize, event: &Event) {
        let step = &mut self.progress.steps[at];
        if event.kind == Kind::PlanStepStarted || step.unit.state == StepState::Running {
            step.unit.touch(event.ts);
        }
        let attempt = &mut step.unit.current;
        attempt.tape.record(&event.kind);
        let state = match &event.kind {
            Kind::PlanStepStarted => StepState::Running,
            Kind::LlmCalled { reply, .. } => {
                attempt.usage += reply.usage;
                self.progress.note_origin(&reply.origin);
                self.progress.usage += reply.usage;
                self.progress.metered += reply.usage;
                return;
            }
            Kind::QuestionAsked { ask, .. } => {
                self.progress.paused |= matches!(ask, Ask::Limit { .. });
                StepState::Waiting
            }
            Kind::PlanStepSuspended | Kind::ChainTimeout { .. } => without_worker(&attempt.tape),
            Kind::PlanStepCompleted { output, .. } => {
                attempt.output = Some(output.clone());
                attempt.output_seq = event.seq;
                StepState::Completed
            }
            Kind::PlanStepFailed { error } => {
                attempt.error = Some(error.clone());
                StepState::Failed
            }
            Kind::PlanStepDiscarded => {
                self.reopen();
                StepState::Discarded
            }
            _ => return,
        };
        self.set_state(at, state);
    }

    /// Counts an event of a skill or peer that works for `job`.
    pub fn follow_delegate(&mut self, job: &Job, event: &Event) {
        if let Kind::LlmCalled { reply, .. } = &event.kind {
            self.progress.delegated += reply.usage;
            self.progress.note_origin(&reply.origin);
            self.progress.metered += reply.usage;
        }
        if let Some(at) = self.current(job) {
            self.progress.steps[at].unit.follow_delegate(event);
        }
    }

    /// Changes the tape of `job` from outside, and wakes the step if that is all it waited for.
    pub fn amend(&mut self, job: &Job, change: impl FnOnce(&mut Tape)) {
        let Some(at) = self.current(job) else { return };
        let step = &mut self.progress.steps[at];
        change(&mut step.unit.current.tape);
        if matches!(step.unit.state, StepState::Waiting | StepState::Delegated) {
            let state = without_worker(&step.unit.current.tape);
            self.set_state(at, state);
        }
    }

    /// The operator has let the plan go past a review or limit.
    pub fn allow(&mut self, ask: &Ask) {
        match ask {
            Ask::Review { .. } => self.progress.in_review = false,
            Ask::Limit { limit, .. } => {
                self.progress.paused = false;
                if *limit == Limit::PlanSpend {
                    self.progress.metered = Usage::default();
                }
            }
            _ => {}
        }
    }

    pub fn pause(&mut self) {
        self.progress.paused = true;
    }

    /// No process runs the plan any more.
    pub fn interrupt(&mut self) {
        self.progress.interrupted = true;
        self.progress.steps.iter_mut().for_each(|step| step.unit.delegate_works = false);
        self.release_workers();
    }

    fn named(&self, event: &Event) -> Option<usize> {
        self.graph.position(event.subject.step_id.as_ref()?.as_ref())
    }

    fn clear(
        &mut self,
        event: &Event,
        steps: &[StepId],
        edit: Option<&StepEdit>,
        output: Option<&Text>,
    ) {
        self.reopen();
        self.progress.answered = false;
        for id in steps {
            if let Some(step) = self.graph.position(id.as_ref()) {
                self.progress.steps[step].unit.begin_new_attempt();
                self.set_state(step, StepState::Pending);
            }
        }
        let Some(at) = self.named(event) else { return };
        if let Some(edit) = edit {
            let spec = &mut Arc::make_mut(&mut self.spec).steps[at];
            *spec = edit.applied_to(spec);
            self.progress.steps[at].edits.push(edit.clone());
        }
        if let Some(output) = output {
            let step = &mut self.progress.steps[at];
            step.unit.touch(event.ts);
            step.unit.current.output = Some(output.clone());
            step.unit.current.output_seq = event.seq;
            self.set_state(at, StepState::Completed);
        }
    }

    fn resume(&mut self, revive: bool) {
        self.progress.interrupted = false;
        if !revive {
            return;
        }
        self.reopen();
        self.progress.paused = false;
        (0..self.steps().len()).for_each(|at| self.revive_if_failed(at));
    }

    fn revive_if_failed(&mut self, at: usize) {
        let unit = &mut self.progress.steps[at].unit;
        if unit.state == StepState::Failed {
            unit.current.error = None;
            unit.current.tape.push(Entry::Revived);
            self.set_state(at, StepState::Pending);
        }
    }

    fn tell(&mut self, at: usize, text: &Text) {
        self.revive_if_failed(at);
        self.progress.steps[at].unit.current.tape.push(Entry::Said { text: text.clone() });
    }

    fn reopen(&mut self) {
        self.progress.outcome = None;
        self.progress.ended = None;
    }

    fn end(&mut self, outcome: Outcome, now: Timestamp) {
        self.progress.outcome = Some(outcome);
        self.progress.ended = Some(now);
        self.release_workers();
    }

    fn release_workers(&mut self) {
        for at in 0..self.steps().len() {
            let step = &self.steps()[at];
            if step.unit.state == StepState::Running {
                self.set_state(at, without_worker(&step.unit.current.tape));
            }
        }
    }

    fn set_state(&mut self, step: usize, state: StepState) {
        let before = std::mem::replace(&mut self.progress.steps[step].unit.state, state);
        self.counts[before as usize] -= 1;
        self.counts[state as usize] += 1;
        self.update_ready(step);
        if before.is_settled() != state.is_settled() {
            for &dependent in Arc::clone(&self.graph).dependents(step) {
                self.update_ready(dependent);
            }
        }
    }

    fn update_ready(&mut self, step: usize) {
        let steps = &self.progress.steps;
        // Backwards, because the last dependency of a wide join tends to end last.
        let mut dependencies = self.graph.dependencies(step).iter().rev();
        if steps[step].unit.state == StepState::Pending
            && dependencies.all(|&dependency| steps[dependency].unit.state.is_settled())
        {
            self.ready.insert(step);
        } else {
            self.ready.remove(&step);
        }
    }
}

fn without_worker(tape: &Tape) -> StepState {
    if tape.awaited().next().is_some() { StepState::Delegated } else { StepState::Pending }
}

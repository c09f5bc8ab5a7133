//! Workers that keep to the real ones' protocol of reports and gates, and take their moves from the
//! real [`JobProgress`]. Chance stands in for models and tools.

use std::sync::Arc;

use jiff::Timestamp;

use super::Sabotage;
use super::chance::{ChainContext, Chance, peer_of};
use super::disk::Disk;
use super::ledger::Ledger;
use super::phases::{PhaseMove, UnitLife};
use super::report::Totals;
use crate::job::{ChildWork, Gate, JobTask, Lineage, Stop, WorkerId, WorkerReport};
use reyn_core::plan::{Plan, PlanOutcome};
use reyn_core::state::State;
use reyn_core::tape::{CallStage, Child, Halt, JobProgress, LoopLimits, NextMove, Tape, TapeEntry};
use reyn_protocol::{
    AgentRequest, Approval, Ask, Background, CallProgress, Choice, Decision, EventKind, Finish,
    Intent, Job, Limit, Live, MessageMeta, ModelReply, PlanHeader, PlanId, PlanSpec, Purpose,
    SkillRun, Text, ToldMessage, ToolCall, ToolResult, Usage, Work as StepKind,
};

const RULES: LoopLimits = LoopLimits { max_rounds: 3, max_repeats: 2 };
/// How many skills and peers may stand between the operator and a job.
const DEPTH: u32 = 2;
/// What every call costs, and is forecast to.
pub const CALL: Usage =
    Usage { input_tokens: 7, cached_tokens: 0, output_tokens: 3, dollars: None };

const READ: &str = "read";
const WRITE: &str = "write";
/// Has side effects too, and needs an approval.
const SHELL: &str = "shell";
const ASK_USER: &str = "ask_user";
const RUN_SKILL: &str = "run_skill";

/// What a worker can reach.
pub struct Surroundings<'a> {
    pub now: Timestamp,
    pub chance: &'a mut Chance,
    pub disk: &'a Disk,
    pub ledger: &'a mut Ledger,
    pub totals: &'a mut Totals,
    pub sabotage: Option<Sabotage>,
}

enum Work {
    Step,
    List,
    SkillStep,
    PeerStep,
    Turn { is_for_peer: bool, last_plan: Option<PlanId>, decision: Option<Box<Decision>> },
}

/// What a worker does when it next gets to run.
pub enum Move {
    Begin,
    Decide,
    CallModel(Purpose),
    /// The request is out.
    Stream(Purpose),
    /// The call waits out an outage.
    Retry(Purpose),
    Prepare {
        call: ToolCall,
        is_approved: bool,
    },
    Act(ToolCall),
    Finish(ToolCall),
    RunSkill(ToolCall),
    /// With the failed plan to resume.
    Delegate(Option<PlanId>),
    InPhase(PhaseMove),
}

/// The next move, or the worker's end.
pub type Onward = Result<Move, Result<Option<Text>, Stop>>;

pub struct Worker {
    pub id: WorkerId,
    pub lineage: Lineage,
    pub settings: Arc<ChainContext>,
    /// An aborted task runs on until it next waits.
    pub is_cancelled: bool,
    pub gate: Option<Gate>,
    /// The model of its step, each of which has a server of its own.
    pub model: Option<String>,
    /// Whether a call of its has waited, so that its place may have gone to another server.
    pub has_waited: bool,
    /// Absent for a turn.
    pub unit: Option<UnitLife>,
    work: Work,
    pub(super) progress: JobProgress,
    replies: usize,
    next: Option<Move>,
    pub(super) reports: Vec<WorkerReport>,
}

impl Worker {
    pub fn new(id: WorkerId, settings: Arc<ChainContext>, task: &JobTask, state: &State) -> Self {
        let mut unit = None;
        let work = if let JobTask::Turn(task) = task {
            Work::Turn {
                is_for_peer: task.turn.from.is_some(),
                last_plan: task.conversation.as_ref().and_then(|own| own.last_plan.clone()),
                decision: task.turn.decision.clone().map(Box::new),
            }
        } else {
            let plan = &state.plans[id.job.plan_id().unwrap()];
            let place = plan.current(&id.job).unwrap();
            unit = Some(UnitLife::new(plan.step_spec(place.step).clone()));
            let step = plan.step_spec(place.step);
            match step.work {
                _ if step.for_each.is_some() && place.item.is_none() => Work::List,
                StepKind::Skill(_) => Work::SkillStep,
                StepKind::Peer(_) => Work::PeerStep,
                StepKind::Model(_) | StepKind::Command(_) => Work::Step,
            }
        };
        let mut worker = Self {
            id,
            lineage: task.lineage(),
            settings,
            is_cancelled: false,
            gate: None,
            model: unit.as_ref().and_then(|unit| unit.step.model().map(str::to_owned)),
            unit,
            has_waited: false,
            work,
            progress: JobProgress::default(),
            replies: 0,
            next: Some(Move::Begin),
            reports: Vec::new(),
        };
        worker.read(task.tape());
        worker
    }

    pub fn read(&mut self, tape: &Tape) {
        self.progress = JobProgress::of(tape);
        self.replies =
            tape.entries().iter().filter(|e| matches!(e, TapeEntry::Reply { .. })).count();
    }

    pub fn can_run(&self) -> bool {
        self.next.is_some() && self.gate.is_none()
    }

    pub(super) fn awaits_transition(&self) -> bool {
        matches!(self.next, Some(Move::InPhase(PhaseMove::Follow)))
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.next, Some(Move::Retry(_)))
    }

    /// Whether a crash now would leave the outcome of a side effect unknown.
    pub fn is_acting(&self) -> bool {
        matches!(&self.next, Some(Move::Act(call) | Move::Finish(call)) if call.name != READ)
    }

    /// Runs until it has to wait for a gate, a model or a tool, and gives its reports.
    pub fn run(&mut self, around: &mut Surroundings) -> Vec<WorkerReport> {
        while let Some(next) = self.next.take() {
            match self.make(next, around) {
                Ok(next) => self.next = Some(next),
                Err(ended) => self.reports.push(WorkerReport::Ended(ended)),
            }
            let is_busy =
                matches!(self.next, Some(Move::Stream(_) | Move::Retry(_) | Move::Finish(_)));
            if self.gate.is_some() || is_busy {
                break;
            }
        }
        std::mem::take(&mut self.reports)
    }

    fn make(&mut self, next: Move, around: &mut Surroundings) -> Onward {
        // What a cancelled worker still reports must be dropped, so it is not in the ledger.
        let job = Some(&self.id.job).filter(|_| !self.is_cancelled);
        match next {
            Move::Begin if matches!(self.id.job, Job::Turn { .. }) => {
                Ok(self.pass(Gate::Action, Move::Decide))
            }
            Move::Begin => Ok(self.begin_unit()),
            Move::InPhase(next) => self.make_in_phase(&next, around),
            Move::Decide => match self.work {
                Work::List => Err(Err(Stop::Became(around.chance.list().into()))),
                Work::Step => {
                    self.send_back().unwrap_or_else(|| self.tool_loop(Purpose::Step, around))
                }
                Work::SkillStep | Work::PeerStep => self.delegated_step(around),
                Work::Turn { .. } => self.turn(around),
            },
            Move::CallModel(purpose) => {
                if let Some(job) = job {
                    around.ledger.call_model(job, self.replies);
                }
                around.totals.count_in("call", "model");
                let heard = self.progress.fold.unread().len();
                if heard > 0 && purpose != Purpose::Classify {
                    self.record(EventKind::ModelTold(
                        ToldMessage { heard, ..ToldMessage::default() }.into(),
                    ));
                }
                Ok(self.send(purpose))
            }
            Move::Retry(purpose) => Ok(self.send(purpose)),
            Move::Stream(purpose) => self.stream(purpose, around),
            Move::Prepare { call, is_approved } => {
                if let Some(job) = job {
                    around.ledger.call_tool(job, &call.id);
                }
                self.prepare(call, is_approved, around)
            }
            Move::Act(call) => {
                let needs_approval = call.name == SHELL;
                let is_again =
                    job.is_some_and(|job| around.ledger.act(job, &call.id, needs_approval));
                let what = if is_again { "side effect, rerun" } else { "side effect" };
                around.totals.count_in("call", what);
                Ok(Move::Finish(call))
            }
            Move::Finish(call) => Ok(self.complete(call, ToolResult::ok("done"))),
            Move::RunSkill(call) => {
                self.record_start(&call, false);
                self.start_skill(true, around);
                Err(Err(Stop::Suspended))
            }
            Move::Delegate(failed) => {
                match (failed.and_then(|id| resumed(id, around.disk)), &self.work) {
                    (Some(child), _) => self.reports.push(WorkerReport::Start(child)),
                    (None, Work::PeerStep) => self.write_to_peer(),
                    (None, _) => self.start_skill(true, around),
                }
                Err(Err(Stop::Suspended))
            }
        }
    }

    pub(super) fn pass(&mut self, gate: Gate, then: Move) -> Move {
        self.reports.push(WorkerReport::Wait(gate));
        self.gate = Some(gate);
        then
    }

    pub(super) fn record(&mut self, kind: EventKind) {
        if let Some(entry) = TapeEntry::of(&kind) {
            self.progress.add(entry);
        }
        self.reports.push(WorkerReport::Record(kind));
    }

    fn may_delegate(&self) -> bool {
        self.lineage.hops + self.lineage.nesting < DEPTH
    }

    fn tool_loop(&mut self, purpose: Purpose, around: &Surroundings) -> Onward {
        match self.progress.fold.next(RULES) {
            NextMove::Model => Ok(self.pass(Gate::ModelCall(CALL), Move::CallModel(purpose))),
            NextMove::Tool(call, CallStage::Begun { .. })
                if around.sabotage == Some(Sabotage::IgnoreIntent) && call.name == WRITE =>
            {
                self.call_tool(call, CallStage::New)
            }
            NextMove::Tool(call, stage) => self.call_tool(call, stage),
            NextMove::Halt(Halt::Repeated(_)) => Err(Err(at_limit(Limit::RepeatedCall))),
            NextMove::Halt(_) => Err(Err(Stop::Failed("no usable reply".into()))),
            NextMove::Done(text) => self.finish_work(text, around),
        }
    }

    fn send(&mut self, purpose: Purpose) -> Move {
        let sent = CallProgress { spent: CALL, ..CallProgress::default() };
        self.reports.push(WorkerReport::Call(purpose, sent));
        Move::Stream(purpose)
    }

    fn stream(&mut self, purpose: Purpose, around: &mut Surroundings) -> Onward {
        let chance = &mut *around.chance;
        if chance.percent(chance.rates.outages) {
            around.totals.count_in("call", "retried");
            self.reports
                .push(WorkerReport::Live(Live::Retry { reason: "busy".into(), at: around.now }));
            let waiting = CallProgress { is_waiting: true, ..CallProgress::default() };
            self.reports.push(WorkerReport::Call(purpose, waiting));
            self.has_waited = true;
            return Ok(Move::Retry(purpose));
        }
        if chance.percent(chance.rates.failures) {
            self.reports.push(WorkerReport::CallFailed(purpose));
            return Err(Err(Stop::Failed("the model failed".into())));
        }
        if chance.percent(chance.rates.limits / 4) {
            return Err(Err(at_limit(Limit::Quota)));
        }
        if chance.percent(25) {
            self.reports.push(WorkerReport::Live(Live::Text("so".into())));
        }
        let mut reply =
            ModelReply { text: chance.name::<String>().into(), usage: CALL, ..Default::default() };
        if chance.percent(chance.rates.failures / 4) {
            reply.finish = Finish::Length;
        } else if purpose != Purpose::Classify && chance.percent(chance.rates.tools) {
            let count = chance.one_of([1, 1, 2]);
            reply.tool_calls = (0..count).map(|_| self.draw_call(chance)).collect();
        }
        self.replies += 1;
        self.record(EventKind::LlmCalled { purpose, reply: Box::new(reply) });
        Ok(Move::Decide)
    }

    fn draw_call(&self, chance: &mut Chance) -> ToolCall {
        let name = if self.may_delegate() && chance.percent(chance.rates.delegations / 3) {
            RUN_SKILL
        } else {
            chance.one_of([READ, READ, WRITE, WRITE, WRITE, SHELL, SHELL, ASK_USER])
        };
        ToolCall {
            id: chance.name(),
            name: name.into(),
            arguments: "0".into(),
            ..Default::default()
        }
    }

    fn call_tool(&mut self, call: ToolCall, stage: CallStage) -> Onward {
        Ok(match stage {
            CallStage::Begun { tool, action, side_effects: true } => {
                return Err(Err(Stop::Ask(Ask::UnknownOutcome { tool, action })));
            }
            CallStage::Handed(_, result) => {
                self.complete(call, result.ok_or(Err(Stop::Suspended))?)
            }
            CallStage::Answered(answer) => match answer.choice {
                Choice::Allow | Choice::Always | Choice::Rerun => {
                    self.pass(Gate::Action, Move::Prepare { call, is_approved: true })
                }
                choice => self.complete(call, ToolResult::ok(choice.name())),
            },
            _ if call.name == ASK_USER => {
                self.record_start(&call, false);
                return Err(Err(Stop::Ask(Ask::User { question: "which?".into() })));
            }
            _ if call.name == RUN_SKILL => self.pass(Gate::Action, Move::RunSkill(call)),
            stage => self
                .pass(Gate::Action, Move::Prepare { call, is_approved: stage != CallStage::New }),
        })
    }

    fn prepare(&mut self, call: ToolCall, is_approved: bool, around: &mut Surroundings) -> Onward {
        if call.name == SHELL && !is_approved {
            let approval = Approval { tool: call.name, grant: SHELL.into(), ..Approval::default() };
            return Err(Err(Stop::Ask(Ask::Approval(approval))));
        }
        self.record_start(&call, call.name != READ);
        if call.name == READ {
            around.totals.count_in("call", "read-only tool");
            return Ok(Move::Finish(call));
        }
        Ok(self.pass(Gate::Committed, Move::Act(call)))
    }

    fn record_start(&mut self, call: &ToolCall, side_effects: bool) {
        let (tool, action) = (call.name.clone(), call.id.as_str().into());
        self.record(EventKind::ToolStarted { tool, action, side_effects, process: None });
    }

    fn complete(&mut self, call: ToolCall, result: ToolResult) -> Move {
        self.record(EventKind::ToolCompleted {
            tool: call.name,
            result,
            duration_ms: 0,
            shown: None,
        });
        Move::Decide
    }

    fn delegated_step(&mut self, around: &Surroundings) -> Onward {
        let failed_plan = match self.progress.children.last().cloned() {
            Some((_, None)) => return Err(Err(Stop::Suspended)),
            Some((_, Some(ToolResult { output, is_error: false, .. }))) => {
                return self.finish_work(output, around);
            }
            Some((_, Some(failure))) if !self.progress.is_revived => {
                return Err(Err(Stop::Failed(failure.output)));
            }
            Some((Child::Plan(id), _)) => Some(id),
            Some((Child::Agent(_), _)) | None => None,
        };
        Ok(self.pass(Gate::Action, Move::Delegate(failed_plan)))
    }

    fn turn(&mut self, around: &mut Surroundings) -> Onward {
        let Work::Turn { is_for_peer, last_plan, decision } = &self.work else { unreachable!() };
        let (is_for_peer, last_plan) = (*is_for_peer, last_plan.clone());
        let Some(decision) = decision.clone() else {
            if self.progress.routing(Purpose::Classify).next().is_none()
                && around.chance.percent(40)
            {
                return Ok(self.pass(Gate::ModelCall(CALL), Move::CallModel(Purpose::Classify)));
            }
            let decision = Box::new(self.draw_decision(last_plan.as_ref(), around.chance));
            self.record(EventKind::RoutingDecided(decision.clone()));
            self.work = Work::Turn { is_for_peer, last_plan, decision: Some(decision) };
            return Ok(Move::Decide);
        };
        if decision.is_direct() {
            return self.tool_loop(Purpose::Reply, around);
        }
        if !is_for_peer && self.progress.posted == 0 {
            let (text, meta) = ("on it".into(), MessageMeta::default());
            self.record(EventKind::AgentMessage { text, meta, interim: true });
        }
        let has_peers = !decision.messages_to_agents.is_empty();
        let awaited = is_for_peer || has_peers;
        let has_started = self.start_children(&decision, awaited, around);
        if !awaited {
            return Err(Ok(None));
        }
        let results = || self.progress.children.iter().map(|(_, result)| result.as_ref());
        if has_started || results().any(|result| result.is_none()) {
            return Err(Err(Stop::Suspended));
        }
        match results().flatten().find(|result| !result.is_error).cloned() {
            None => Err(Err(Stop::Failed("no child answered".into()))),
            Some(_) if has_peers => self.tool_loop(Purpose::Reply, around),
            Some(result) => Err(Ok(Some(result.output))),
        }
    }

    fn draw_decision(&self, last_plan: Option<&PlanId>, chance: &mut Chance) -> Decision {
        let mut decision = Decision::new(Intent::Task, 1.0);
        let rate = if self.may_delegate() { chance.rates.delegations } else { 0 };
        if chance.percent(rate / 2) {
            decision.plan = Some(chance.plan(&self.lineage.agent, 2, true));
            decision.replaces = last_plan.filter(|_| chance.percent(40)).cloned();
        }
        if chance.percent(rate / 2) {
            decision.skills_to_run.push(SkillRun { skill: "skill".into(), input: "".into() });
        }
        if chance.percent(rate / 2) {
            let request = AgentRequest { to: peer_of(&self.lineage.agent), request: "help".into() };
            decision.messages_to_agents = vec![request; chance.one_of([1, 1, 2])];
        }
        decision
    }

    /// Starts what is not on the tape yet, and gives whether there was any.
    fn start_children(
        &mut self,
        wanted: &Decision,
        awaited: bool,
        around: &mut Surroundings,
    ) -> bool {
        let plans = wanted.plan.iter().len();
        let skills = plans + wanted.skills_to_run.len();
        let missing = self.progress.children.len()..skills + wanted.messages_to_agents.len();
        for at in missing.clone() {
            match &wanted.plan {
                Some(spec) if at < plans => {
                    let review = self.settings.reviews;
                    let header = PlanHeader { review, ..self.child_header(awaited, around) };
                    self.start_plan(header, spec.clone(), wanted.replaces.clone());
                }
                _ if at < skills => self.start_skill(awaited, around),
                _ => self.write_to_peer(),
            }
        }
        !missing.is_empty()
    }

    fn write_to_peer(&mut self) {
        let (to, hops) = (peer_of(&self.lineage.agent), self.lineage.hops + 1);
        let (text, background) = ("help".into(), Background::default());
        self.reports.push(WorkerReport::Start(ChildWork::Message { to, text, background, hops }));
    }

    fn start_skill(&mut self, awaited: bool, around: &mut Surroundings) {
        let (skill, nesting) = (Some("skill".to_owned()), self.lineage.nesting + 1);
        let may_delegate = nesting + self.lineage.hops < DEPTH && around.chance.percent(40);
        let spec = around.chance.plan(&self.lineage.agent, 2, may_delegate);
        let header = PlanHeader { skill, nesting, ..self.child_header(awaited, around) };
        self.start_plan(header, spec, None);
    }

    fn start_plan(&mut self, header: PlanHeader, spec: PlanSpec, replaces: Option<PlanId>) {
        let plan = Box::new(Plan::new(header, spec).unwrap());
        self.reports.push(WorkerReport::Start(ChildWork::Plan { plan, replaces }));
    }

    fn child_header(&self, awaited: bool, around: &mut Surroundings) -> PlanHeader {
        let Lineage { agent, chain_id, root, hops, nesting, conversation_id, unattended } =
            self.lineage.clone();
        PlanHeader {
            chain_id: around.chance.name(),
            parent_chain_id: Some(chain_id),
            awaited,
            hops,
            nesting,
            conversation_id,
            unattended,
            ..PlanHeader::new(around.chance.name(), agent, root, around.now)
        }
    }
}

/// `None` if the plan has been deleted.
fn resumed(id: PlanId, disk: &Disk) -> Option<ChildWork> {
    let stored = disk.find(&id).ok()?.plan().ok();
    let completed = stored.filter(|plan| plan.progress().outcome == Some(PlanOutcome::Completed));
    Some(ChildWork::Resumed { id, answer: completed.map(|plan| plan.answer()) })
}

fn at_limit(limit: Limit) -> Stop {
    Stop::Ask(Ask::Limit { limit, reason: format!("{limit:?}").into() })
}

//! A hand-written history for unit tests: events with fixed ids and times, and the state they make.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::link::ToClient;
use crate::plan::Plan;
use crate::state::State;
use reyn_protocol::{
    AgentName, Event, EventKind, MessageMeta, ModelReply, Narrowed, PlanHeader, PlanSpec, Purpose,
    StepId, Subject, Usage,
};

#[derive(Default)]
pub struct History {
    pub state: State,
    pub updates: Vec<ToClient>,
}

impl History {
    /// Each event comes 1.3 seconds after the one before.
    pub fn now(&self) -> Timestamp {
        let start: Timestamp = "2026-01-05T10:00:00Z".parse().unwrap();
        start + SignedDuration::from_millis(1300 * self.state.seq as i64)
    }

    pub fn record(&mut self, mut subject: Subject, kind: EventKind) {
        subject.conversation_id.get_or_insert(self.state.current_id(&subject.agent));
        let event = Event { seq: self.state.seq + 1, ts: self.now(), kind, subject };
        self.state.apply(&event);
        self.updates.push(ToClient::Event(Arc::new(event)));
    }

    pub fn plan(&self, id: &str) -> &Plan {
        &self.state.plans[id]
    }

    pub fn start_plan(&mut self, id: &str, spec: PlanSpec) {
        let (plan_id, root) = (id.parse().unwrap(), id.parse().unwrap());
        let header = PlanHeader::new(plan_id, AgentName::default(), root, self.now());
        let (goal, steps) = (spec.goal.clone(), spec.steps.len());
        let plan = Plan::new(header.clone(), spec).unwrap();
        self.updates.push(ToClient::Plan(Box::new(plan.clone())));
        self.state.insert_plan(plan);
        self.on_plan(id, EventKind::PlanStarted { goal, steps, header: Box::new(header) });
    }

    pub fn on_plan(&mut self, id: &str, kind: EventKind) {
        self.record(Subject::plan(&self.plan(id).header), kind);
    }

    pub fn on_step(&mut self, id: &str, step: usize, kind: EventKind) {
        self.record(self.plan(id).subject(step), kind);
    }

    pub fn run_step(&mut self, id: &str, step: usize, output: &str) {
        self.on_step(id, step, EventKind::PlanStepStarted);
        self.on_step(id, step, replied(output));
        self.on_step(id, step, completed(output));
    }

    pub fn deliver(&mut self, id: &str) {
        let (text, usage) = (self.plan(id).answer(), self.plan(id).progress().usage);
        let meta = MessageMeta { plan_id: id.parse().ok(), from: None, shown: None };
        self.on_plan(id, EventKind::AgentMessage { text, meta, interim: false });
        self.on_plan(id, EventKind::PlanCompleted { usage });
    }
}

pub fn spec(yaml: &str) -> PlanSpec {
    serde_yaml::from_str(yaml).unwrap()
}

pub fn replied(text: &str) -> EventKind {
    let usage =
        Usage { input_tokens: 900, cached_tokens: 0, output_tokens: 300, dollars: Some(0.01) };
    let reply = ModelReply {
        model: "m".into(),
        text: text.into(),
        usage,
        duration_ms: 1300,
        ..ModelReply::default()
    };
    EventKind::LlmCalled { purpose: Purpose::Step, reply: Box::new(reply) }
}

pub fn completed(output: &str) -> EventKind {
    let (output, usage) = (output.into(), Usage::default());
    EventKind::PlanStepCompleted {
        output,
        duration_ms: 2600,
        memo_replay: false,
        usage,
        last: false,
        quiet: false,
    }
}

pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

pub fn cleared(steps: Vec<StepId>) -> EventKind {
    EventKind::PlanStepsCleared {
        steps,
        edit: None,
        output: None,
        told: None,
        narrowed: Narrowed::default(),
    }
}

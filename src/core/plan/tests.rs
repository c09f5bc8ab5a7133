//! The state machine beside a plain model of it, on random graphs and random events.

use proptest::prelude::*;
use proptest::sample::Index;

use super::{Plan, StepState};
use crate::testing::{History, completed, replied, seeded};
use reyn_protocol::{EventKind, PlanSpec, RerunScope, StepId, StepSpec, Subject};

const ID: &str = "p";

struct Trial {
    history: History,
    dependencies: Vec<Vec<usize>>,
    expected: Vec<(StepState, Option<String>)>,
    /// Attempts whose workers were cancelled, and may still report.
    cancelled: Vec<Subject>,
}

impl Trial {
    /// Plan order is shuffled against dependency order, as a plan file may have it.
    fn new(edges: &[(Index, Index)], order: &[usize]) -> Self {
        let mut dependencies = vec![Vec::new(); order.len()];
        for (a, b) in edges.iter().map(|(a, b)| (a.index(order.len()), b.index(order.len()))) {
            if a < b && !dependencies[order[b]].contains(&order[a]) {
                dependencies[order[b]].push(order[a]);
            }
        }
        let step = |(at, on): (usize, &Vec<usize>)| StepSpec {
            depends_on: on.iter().copied().map(StepId::numbered).collect(),
            ..StepSpec::new(StepId::numbered(at), "work")
        };
        let mut history = History::default();
        history.start_plan(
            ID,
            PlanSpec {
                goal: "goal".into(),
                params: [].into(),
                steps: dependencies.iter().enumerate().map(step).collect(),
            },
        );
        Self {
            history,
            dependencies,
            expected: vec![(StepState::Pending, None); order.len()],
            cancelled: Vec::new(),
        }
    }

    fn plan(&self) -> &Plan {
        self.history.plan(ID)
    }

    fn ready(&self) -> Vec<usize> {
        let is_free =
            |at: usize| self.dependencies[at].iter().all(|&on| self.expected[on].0.is_settled());
        (0..self.expected.len())
            .filter(|&at| self.expected[at].0 == StepState::Pending && is_free(at))
            .collect()
    }

    fn change(&mut self, at: usize, kind: EventKind, state: StepState, output: Option<String>) {
        self.history.on_step(ID, at, kind);
        self.expected[at] = (state, output);
    }

    fn start(&mut self, at: usize) {
        self.change(at, EventKind::PlanStepStarted, StepState::Running, None);
    }

    fn complete(&mut self, at: usize) {
        let output = format!("output {}", self.history.state.seq);
        self.history.on_step(ID, at, replied(&output));
        self.change(at, completed(&output), StepState::Completed, Some(output));
    }

    fn cancel(&mut self, at: usize) {
        if self.expected[at].0 == StepState::Running {
            self.cancelled.push(self.plan().subject(at));
        }
    }

    fn rerun(&mut self, from: usize, scope: RerunScope) {
        let all = 0..self.expected.len();
        let mut cleared: Vec<bool> =
            all.clone().map(|at| at == from || (scope == RerunScope::From && at > from)).collect();
        for at in all.clone().flat_map(|_| all.clone()) {
            cleared[at] |= self.dependencies[at].iter().any(|&on| cleared[on]);
        }
        for at in all.filter(|&at| cleared[at]) {
            self.cancel(at);
            self.expected[at] = (StepState::Pending, None);
        }
        let steps =
            self.plan().cleared_by(&[from], scope).into_iter().map(StepId::numbered).collect();
        self.history.on_step(ID, from, crate::testing::cleared(steps));
    }

    fn crash_and_resume(&mut self, revive: bool) {
        let plan = self.plan();
        let stored =
            serde_json::from_str(&serde_json::to_string(plan.progress()).unwrap()).unwrap();
        let restored =
            Plan::restore(plan.header.clone(), PlanSpec::clone(plan.spec()), stored).unwrap();
        assert_eq!(restored.progress(), plan.progress());
        self.history.state.insert_plan(restored);
        self.history.on_plan(ID, EventKind::PlanInterrupted);
        self.history.on_plan(ID, EventKind::PlanResumed { revive, parent: None });
        for (state, _) in &mut self.expected {
            if *state == StepState::Running || (revive && *state == StepState::Failed) {
                *state = StepState::Pending;
            }
        }
    }

    fn act(&mut self, action: u8, pick: Index) {
        let at = pick.index(self.expected.len());
        match (action, self.expected[at].0) {
            (0..4, _) if !self.ready().is_empty() => self.start(*pick.get(&self.ready())),
            (4..9, StepState::Running) => self.complete(at),
            (9, StepState::Running) => self.change(
                at,
                EventKind::PlanStepFailed { error: "no".into() },
                StepState::Failed,
                None,
            ),
            (10, state) if !state.is_settled() => {
                self.cancel(at);
                self.change(at, EventKind::PlanStepDiscarded, StepState::Discarded, None);
            }
            (11, _) => self.rerun(at, RerunScope::From),
            (12, _) => self.rerun(at, RerunScope::Only),
            (13, _) => self.crash_and_resume(at.is_multiple_of(2)),
            (14 | 15, _) if !self.cancelled.is_empty() => {
                let late = if action == 14 {
                    completed("late")
                } else {
                    EventKind::PlanStepFailed { error: "late".into() }
                };
                self.history.record(pick.get(&self.cancelled).clone(), late);
            }
            _ => {}
        }
        self.check();
    }

    fn check(&self) {
        let plan = self.plan();
        let found: Vec<_> = plan
            .steps()
            .iter()
            .map(|step| (step.unit.state, step.output().map(ToString::to_string)))
            .collect();
        assert_eq!(found, self.expected);
        assert_eq!(plan.ready().collect::<Vec<_>>(), self.ready());
        assert_eq!(plan.unsettled(), found.iter().filter(|(state, _)| !state.is_settled()).count());
        assert_eq!(plan.progress().usage.tokens(), self.history.state.spend.total.tokens());
        assert!(!plan.is_stuck() || plan.count(StepState::Failed) > 0);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_graph_under_any_events_follows_the_model_and_can_finish(
        order in (1usize..9).prop_flat_map(|steps| Just((0..steps).collect::<Vec<_>>()).prop_shuffle()),
        edges in prop::collection::vec(any::<(Index, Index)>(), 0..24),
        actions in prop::collection::vec((0u8..16, any::<Index>()), 0..120),
    ) {
        let mut trial = Trial::new(&edges, &order);
        for (action, pick) in actions {
            trial.act(action, pick);
        }
        trial.crash_and_resume(true);
        while let Some(&at) = trial.ready().first() {
            trial.start(at);
            trial.complete(at);
            trial.check();
        }
        prop_assert_eq!(trial.plan().unsettled(), 0);
    }
}

//! Everything that a schedule draws from its number.

use std::fmt::Debug;
use std::str::FromStr;

use fastrand::Rng;

use crate::ChainSettings;
use reyn_protocol::{AgentName, EventKind, Item, PlanSpec, StepId, StepSpec};

/// What a simulated chain runs with.
#[derive(Debug)]
pub struct ChainContext {
    pub settings: ChainSettings,
    pub reviews: bool,
}

impl AsRef<ChainSettings> for ChainContext {
    fn as_ref(&self) -> &ChainSettings {
        &self.settings
    }
}

/// How often things happen, in percent. Each schedule has its own, with many at zero: a rare
/// coincidence is likelier where little else goes on.
#[derive(Debug, Default)]
pub struct Rates {
    pub crashes: u8,
    pub failures: u8,
    pub outages: u8,
    pub delegations: u8,
    pub tools: u8,
    pub limits: u8,
    pub unattended: u8,
    pub items: u8,
    /// Steps that have a check, and steps that are isolated.
    pub phases: u8,
    /// Checks that fail, and merges that conflict.
    pub setbacks: u8,
}

pub struct Chance {
    pub random: Rng,
    /// All zero once the faults have stopped.
    pub rates: Rates,
    names: u32,
}

impl Chance {
    pub fn new(number: u64) -> Self {
        let mut chance = Self { random: Rng::with_seed(number), rates: Rates::default(), names: 0 };
        chance.rates = Rates {
            crashes: chance.one_of([0, 1, 2, 5]),
            failures: chance.one_of([0, 10, 40]),
            outages: chance.one_of([0, 0, 15, 50]),
            delegations: chance.one_of([0, 30, 70]),
            tools: chance.one_of([0, 40, 70]),
            limits: chance.one_of([0, 0, 15, 50]),
            unattended: chance.one_of([0, 0, 0, 40]),
            items: chance.one_of([0, 0, 50]),
            phases: chance.one_of([0, 0, 70]),
            setbacks: chance.one_of([0, 30, 60]),
        };
        chance
    }

    pub fn percent(&mut self, rate: u8) -> bool {
        self.random.u8(..100) < rate
    }

    pub fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    pub fn among<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.choice(choices.into_iter().collect::<Vec<_>>())
    }

    pub fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut left = self.random.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
        for &(weight, choice) in choices {
            if left < weight {
                return choice;
            }
            left -= weight;
        }
        unreachable!()
    }

    /// Unique, and like real ids not in the order of their making.
    pub fn name<T: FromStr<Err: Debug>>(&mut self) -> T {
        self.names += 1;
        format!("{}{}", self.random.lowercase(), self.names).parse().unwrap()
    }

    pub fn agent(&mut self) -> AgentName {
        if self.percent(80) { AgentName::default() } else { peer_of(&AgentName::default()) }
    }

    pub fn settings(&mut self, unattended: bool) -> ChainContext {
        let mut settings = ChainSettings {
            max_parallel_steps: self.one_of([1, 2, 4]),
            chain_timeout_seconds: if self.percent(self.rates.failures) { 0.2 } else { 600.0 },
            discards_interrupted: self.percent(self.rates.failures / 2),
            unattended,
            ..ChainSettings::default()
        };
        for budget in [&mut settings.plan_budget, &mut settings.day_budget] {
            budget.tokens = self.percent(self.rates.limits).then(|| self.one_of([10, 20, 40]));
        }
        ChainContext { settings, reviews: self.percent(self.rates.limits / 2) }
    }

    pub fn list(&mut self) -> EventKind {
        let most = self.one_of([2, 3, 3, 7]);
        let items: Vec<_> =
            (0..most).filter(|_| self.percent(85)).map(|number| Item::of(number.into())).collect();
        let (given, trial) =
            (self.one_of(["a", "a", "b"]).into(), self.one_of([None, None, Some(1)]));
        EventKind::PlanStepListed { count: items.len(), items, given, trial, repeats: Vec::new() }
    }

    /// With one step changed, added or removed.
    pub fn revised(&mut self, spec: &PlanSpec) -> PlanSpec {
        let (mut spec, count) = (spec.clone(), spec.steps.len());
        match self.random.u8(..4) {
            0 if count > 1 => drop(spec.steps.pop()),
            1 => {
                let depends_on = vec![StepId::numbered(self.random.usize(1..=count))];
                spec.steps.push(StepSpec {
                    depends_on,
                    ..StepSpec::new(StepId::numbered(count + 1), "more")
                });
            }
            _ => spec.steps[self.random.usize(..count)].description = self.name::<String>().into(),
        }
        spec
    }

    /// A plan that is not `may_delegate` ends the recursion.
    pub fn plan(&mut self, agent: &AgentName, most_steps: usize, may_delegate: bool) -> PlanSpec {
        let count = self.random.usize(1..=most_steps);
        let step = |number| {
            let mut step = StepSpec::new(StepId::numbered(number), "work").keys();
            step.depends_on =
                (1..number).filter(|_| self.percent(35)).map(StepId::numbered).collect();
            let delegates = may_delegate && self.percent(self.rates.delegations);
            if delegates {
                if self.percent(65) {
                    step.skill = Some("skill".to_owned());
                } else {
                    step.agent = Some(peer_of(agent));
                }
            }
            if self.percent(self.rates.items) {
                step.for_each = Some(serde_json::Value::from("list").into());
                step.parallel = self.one_of([None, Some(1), Some(2)]);
            }
            step.model = self.percent(self.rates.outages).then(|| "other".to_owned());
            step.check = self.percent(self.rates.phases).then(|| "check".into());
            step.isolate = !delegates && self.percent(self.rates.phases);
            step.allow_failure = self.percent(self.rates.items / 3);
            step.resolve().unwrap()
        };
        PlanSpec {
            goal: "goal".into(),
            steps: (1..=count).map(step).collect(),
            ..PlanSpec::default()
        }
    }
}

pub fn peer_of(agent: &AgentName) -> AgentName {
    if agent.as_ref() == "peer" { AgentName::default() } else { "peer".parse().unwrap() }
}

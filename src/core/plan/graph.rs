//! Checking a plan's shape.

use std::collections::HashMap;
use std::slice;

use reyn_protocol::{
    AgentName, EngineTool, InvalidStep, PlanSpec, StepId, StepSpec, Text, Tool, ToolEffect, Work,
    limits, text,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPlan(pub String);

impl From<InvalidStep> for InvalidPlan {
    fn from(invalid: InvalidStep) -> Self {
        Self(invalid.to_string())
    }
}

/// Most steps have one or two.
type Edges = smallvec::SmallVec<[usize; 2]>;

/// The edges of a valid plan, by position in plan order.
#[derive(Debug, Clone)]
pub struct Graph {
    positions: HashMap<StepId, usize>,
    dependencies: Vec<Edges>,
    dependents: Vec<Edges>,
}

impl Graph {
    pub fn new(spec: &PlanSpec) -> Result<Self, InvalidPlan> {
        let count = spec.steps.len();
        if count == 0 {
            return Err(InvalidPlan("the plan has no steps".into()));
        }
        if count > limits::PLAN_STEPS {
            let limit = limits::PLAN_STEPS;
            return Err(InvalidPlan(format!("the plan has {count} steps; the limit is {limit}")));
        }
        let mut positions = HashMap::with_capacity(count);
        for (position, step) in spec.steps.iter().enumerate() {
            check_step(step)?;
            if positions.insert(step.id.clone(), position).is_some() {
                return Err(InvalidPlan(format!("duplicate step id \"{}\"", step.id)));
            }
        }
        let mut dependencies = vec![Edges::new(); count];
        let mut dependents = vec![Edges::new(); count];
        for (position, step) in spec.steps.iter().enumerate() {
            for id in &step.depends_on {
                let &dependency = positions.get(id).ok_or_else(|| {
                    let ids = text::list(spec.steps.iter().map(|step| &step.id));
                    InvalidPlan(format!(
                        "{} depends on the unknown step \"{id}\"; the steps are {ids}",
                        step.id
                    ))
                })?;
                if dependents[dependency].last() != Some(&position) {
                    dependencies[position].push(dependency);
                    dependents[dependency].push(position);
                }
            }
        }
        let graph = Self { positions, dependencies, dependents };
        match graph.cycle() {
            None => Ok(graph),
            Some(cycle) => {
                let ids: Vec<&str> = cycle.iter().map(|&at| spec.steps[at].id.as_ref()).collect();
                let path = text::abridge(&ids.join(" → "), 500).into_owned();
                Err(InvalidPlan(format!("the steps depend on each other in a cycle: {path}")))
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.dependencies.len()
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    pub fn dependencies(&self, step: usize) -> &[usize] {
        &self.dependencies[step]
    }

    pub fn dependents(&self, step: usize) -> &[usize] {
        &self.dependents[step]
    }

    /// `steps` and all that depends on them, in plan order.
    pub fn with_dependents(&self, steps: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut reached = vec![false; self.dependents.len()];
        let mut todo: Vec<usize> = steps.into_iter().collect();
        while let Some(step) = todo.pop() {
            if !std::mem::replace(&mut reached[step], true) {
                todo.extend(&self.dependents[step]);
            }
        }
        (0..reached.len()).filter(|&step| reached[step]).collect()
    }

    /// Each step after its dependencies. Steps in or behind a cycle are left out.
    pub fn topological_order(&self) -> Vec<usize> {
        let mut unmet: Vec<usize> = self.dependencies.iter().map(Edges::len).collect();
        let mut order: Vec<usize> = (0..unmet.len()).filter(|&step| unmet[step] == 0).collect();
        let mut next = 0;
        while let Some(&step) = order.get(next) {
            next += 1;
            for &dependent in &self.dependents[step] {
                unmet[dependent] -= 1;
                if unmet[dependent] == 0 {
                    order.push(dependent);
                }
            }
        }
        order
    }

    /// A path that ends where it starts.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut stuck = vec![true; self.dependencies.len()];
        for step in self.topological_order() {
            stuck[step] = false;
        }
        let mut step = stuck.iter().position(|&stuck| stuck)?;
        let mut path = Vec::new();
        let mut seen_at = HashMap::new();
        while !seen_at.contains_key(&step) {
            seen_at.insert(step, path.len());
            path.push(step);
            step = *self.dependencies[step].iter().find(|&&dependency| stuck[dependency])?;
        }
        path.push(step);
        Some(path.split_off(seen_at[&step]))
    }
}

fn check_step(step: &StepSpec) -> Result<(), InvalidStep> {
    let acts_elsewhere = |tool: &String| {
        Tool::has_effect(tool, ToolEffect::CallsServer) || *tool == EngineTool::RunSkill
    };
    match &step.work {
        Work::Command(_) => Ok(()),
        _ if step.description.trim().is_empty() => Err(InvalidStep::NoDescription(step.id.clone())),
        Work::Model(work) if work.isolate && work.tools.iter().any(acts_elsewhere) => {
            Err(InvalidStep::CannotIsolate(step.id.clone()))
        }
        Work::Model(_) | Work::Skill(_) | Work::Peer(_) => Ok(()),
    }
}

/// What a plan's steps may name.
#[derive(Debug, Clone, Default)]
pub struct KnownNames {
    pub tools: Vec<String>,
    pub skills: Vec<String>,
    pub agents: Vec<AgentName>,
    pub runners: Vec<Text>,
}

/// Refuses a step that names a tool, skill or agent that is not there for it.
pub fn check_names(step: &StepSpec, known: &KnownNames) -> Result<(), InvalidPlan> {
    fn check<T: AsRef<str>>(
        step: &StepSpec,
        what: &str,
        named: &[T],
        known: &[T],
    ) -> Result<(), InvalidPlan> {
        let is_known = |name: &str| known.iter().any(|known| known.as_ref() == name);
        let Some(name) = named.iter().map(AsRef::as_ref).find(|name| !is_known(name)) else {
            return Ok(());
        };
        Err(InvalidPlan(format!(
            "{} names the unknown {what} {name:?}; the {what}s that it can use are: {}",
            step.id,
            text::list(known)
        )))
    }
    check_step(step)?;
    check(step, "tool", step.tools(), &known.tools)?;
    check(step, "runner", step.runner.as_slice(), &known.runners)?;
    match &step.work {
        Work::Skill(skill) => check(step, "skill", slice::from_ref(skill), &known.skills),
        Work::Peer(agent) => check(step, "agent", slice::from_ref(agent), &known.agents),
        Work::Model(_) | Work::Command(_) => Ok(()),
    }
}

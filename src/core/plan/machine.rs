//! One plan: its steps, and all that events have done to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::queue::Queue;
use super::{Graph, InvalidPlan, Items, Step, Unit, expression, params};
use reyn_protocol::{
    Background, Item, Job, Opening, Params, PlanHeader, PlanSpec, Prune, Refusal, Revision, Seq,
    StepId, StepSpec, Subject, Text, Usage, by_prefix, text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanOutcome {
    Completed,
    Failed,
}

/// All that events have done to a plan: the content of its snapshot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct PlanProgress {
    /// Events up to this one are included already.
    pub seq: Seq,
    /// The event that began this run: the plan's start, or what last reopened it.
    #[serde(default)]
    pub began: Seq,
    pub outcome: Option<PlanOutcome>,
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
    /// What trials have added to its limits.
    #[serde(default)]
    pub granted: Usage,
    /// What replays would have cost.
    pub saved: Usage,
    /// The `origin` of each model that has answered its steps. If one is gone, that is an outage.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub origins: BTreeSet<String>,
    /// The openings of its steps' prompts, which most of them share, by their keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub openings: BTreeMap<String, Arc<Opening>>,
    /// It takes the place of the decomposition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The last attempt of each step that was removed, so that a new one of its name has others.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub retired: BTreeMap<StepId, u32>,
    /// Some unit has been undone at some time. Without it, none needs to be looked at.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_undos: bool,
    pub steps: Vec<Step>,
}

/// A step or one of its items, by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitPlace {
    pub step: usize,
    pub item: Option<usize>,
}

impl From<usize> for UnitPlace {
    fn from(step: usize) -> Self {
        Self { step, item: None }
    }
}

impl PlanProgress {
    pub(super) fn note_origin(&mut self, origin: &str) {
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
#[serde(try_from = "(PlanHeader, PlanSpec, PlanProgress)")]
pub struct Plan {
    pub header: PlanHeader,
    /// With the operator's edits applied.
    pub(super) spec: Arc<PlanSpec>,
    pub(super) graph: Arc<Graph>,
    pub(super) progress: PlanProgress,
    pub(super) queue: Queue,
    /// With the defaults.
    params: Arc<Params>,
    /// With the parameters filled in.
    goal: Text,
    /// The event that is being applied.
    pub(super) applying: Seq,
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.header, &self.spec, &self.progress).serialize(serializer)
    }
}

impl TryFrom<(PlanHeader, PlanSpec, PlanProgress)> for Plan {
    type Error = InvalidPlan;

    fn try_from(parts: (PlanHeader, PlanSpec, PlanProgress)) -> Result<Self, InvalidPlan> {
        Self::restore(parts.0, parts.1, parts.2)
    }
}

impl Plan {
    pub fn new(header: PlanHeader, spec: PlanSpec) -> Result<Self, InvalidPlan> {
        let steps = spec.steps.iter().map(|step| Step::new(step.id.clone(), 1)).collect();
        let progress = PlanProgress { in_review: header.review, steps, ..PlanProgress::default() };
        Self::restore(header, spec, progress)
    }

    /// `spec` is the plan as it started.
    pub fn restore(
        header: PlanHeader,
        spec: PlanSpec,
        mut progress: PlanProgress,
    ) -> Result<Self, InvalidPlan> {
        let mut spec = progress
            .revision
            .as_ref()
            .map_or_else(|| spec.into(), |revision| revision.spec.clone());
        let graph = Arc::new(Graph::new(&spec)?);
        if !spec.steps.iter().map(|step| &step.id).eq(progress.steps.iter().map(|step| &step.id)) {
            return Err(InvalidPlan("its steps are not those that the plan started with".into()));
        }
        for (at, step) in progress.steps.iter_mut().enumerate() {
            for edit in &step.edits {
                let own = &mut Arc::make_mut(&mut spec).steps[at];
                if let Ok(edited) = edit.applied_to(own) {
                    *own = edited;
                }
            }
            if let Some(items) = &mut step.items {
                items.reindex();
            }
        }
        let (queue, params, goal) = Default::default();
        let mut plan = Self { header, spec, graph, progress, queue, params, goal, applying: 0 };
        plan.fill_in();
        plan.requeue();
        Ok(plan)
    }

    pub(super) fn fill_in(&mut self) {
        self.params = Arc::new(params::with_defaults(&self.spec, self.given_params()));
        // It was checked before the plan began.
        self.goal =
            expression::goal(&self.spec, &self.params).unwrap_or_else(|_| self.spec.goal.clone());
    }

    pub fn spec(&self) -> &Arc<PlanSpec> {
        &self.spec
    }

    pub fn goal(&self) -> &Text {
        &self.goal
    }

    pub fn params(&self) -> &Arc<Params> {
        &self.params
    }

    /// Without the defaults.
    pub fn given_params(&self) -> &Params {
        self.progress.revision.as_ref().map_or(&self.header.params, |revision| &revision.params)
    }

    pub fn background(&self) -> &Background {
        self.progress
            .revision
            .as_ref()
            .map_or(&self.header.background, |revision| &revision.background)
    }

    pub fn is_by_model(&self) -> bool {
        self.progress.revision.as_ref().map_or(self.header.by_model, |revision| revision.by_model)
    }

    pub fn step_spec(&self, step: usize) -> &StepSpec {
        &self.spec.steps[step]
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn progress(&self) -> &PlanProgress {
        &self.progress
    }

    pub fn steps(&self) -> &[Step] {
        &self.progress.steps
    }

    pub fn items(&self, step: usize) -> Option<&Items> {
        self.steps()[step].items.as_deref()
    }

    pub fn item(&self, UnitPlace { step, item }: UnitPlace) -> Option<&Item> {
        Some(&self.items(step)?.list[item?].item)
    }

    pub fn unit(&self, place: impl Into<UnitPlace>) -> &Unit {
        let UnitPlace { step, item } = place.into();
        match item.zip(self.items(step)) {
            Some((at, items)) => &items.list[at].unit,
            None => &self.steps()[step].unit,
        }
    }

    pub(super) fn unit_mut(&mut self, UnitPlace { step, item }: UnitPlace) -> &mut Unit {
        let step = &mut self.progress.steps[step];
        match item.zip(step.items.as_mut()) {
            Some((at, items)) => items.unit_mut(at, self.applying),
            None => &mut step.unit,
        }
    }

    /// `port`, or `port[src/a.py]`.
    pub fn name(&self, place: UnitPlace) -> String {
        let id = &self.steps()[place.step].id;
        self.item(place).map_or_else(|| id.to_string(), |item| format!("{id}[{item}]"))
    }

    /// Whether steps may start or go on.
    pub fn may_run(&self) -> bool {
        let PlanProgress { outcome, in_review, paused, interrupted, .. } = self.progress;
        outcome.is_none() && !in_review && !paused && !interrupted
    }

    pub fn is_due_for(&self, prune: &Prune, now: Timestamp) -> bool {
        let PlanProgress { outcome, ended, .. } = self.progress;
        let days = ended.map_or(0.0, |ended| now.duration_since(ended).as_secs_f64() / 86_400.0);
        outcome.is_some_and(|outcome| outcome == PlanOutcome::Completed || prune.failed)
            && prune.older_than_days.is_none_or(|least| days >= least)
    }

    pub fn active_steps(&self) -> impl Iterator<Item = &StepId> {
        self.steps().iter().filter(|step| step.unit.is_active()).map(|step| &step.id)
    }

    pub fn ids(&self, steps: &[usize]) -> Vec<StepId> {
        steps.iter().map(|&at| self.steps()[at].id.clone()).collect()
    }

    /// The position of the step with this id or unique prefix.
    pub fn find_step(&self, prefix: &str) -> Result<usize, Refusal> {
        let ids = || self.steps().iter().map(|step| &step.id);
        let found = by_prefix("step", prefix, ids()).ok();
        found.and_then(|id| self.graph.position(id.as_ref())).ok_or_else(|| {
            let plan = &self.header.id;
            let steps = text::list(ids());
            Refusal::not_found(format!("plan {plan} has no step {prefix:?}; its steps are {steps}"))
        })
    }

    pub fn find_steps(&self, prefixes: &[String]) -> Result<Vec<usize>, Refusal> {
        prefixes.iter().map(|prefix| self.find_step(prefix)).collect()
    }

    /// The `typed` items of the step `named`, which may be left out if only one step has items.
    /// With no items typed, it is the step itself, or nothing.
    pub fn find_places(
        &self,
        named: Option<&str>,
        typed: &[String],
    ) -> Result<Vec<UnitPlace>, Refusal> {
        let step = named.map(|prefix| self.find_step(prefix)).transpose()?;
        if typed.is_empty() {
            return Ok(step.map(UnitPlace::from).into_iter().collect());
        }
        let listing: Vec<_> =
            (0..self.steps().len()).filter(|&at| self.items(at).is_some()).collect();
        let plan = &self.header.id;
        let with_items = text::list(self.ids(&listing));
        let step = if let [only] = listing[..] { step.or(Some(only)) } else { step };
        let Some((step, items)) = step.and_then(|step| Some((step, self.items(step)?))) else {
            return Err(Refusal::invalid(format!(
                "name a step that has items; in plan {plan} those are: {with_items}"
            )));
        };
        let find = |typed: &String| {
            let at =
                Item::readings(typed).find_map(|item| items.position(&item)).ok_or_else(|| {
                    let known = items.list.iter().take(51).map(|listed| listed.item.to_string());
                    let id = &self.steps()[step].id;
                    let typed = text::one_line(typed, 80);
                    let known = text::abridge(&text::list(known), 400).into_owned();
                    Refusal::not_found(format!(
                        "{id} of plan {plan} has no item {typed:?}; its first are: {known}"
                    ))
                })?;
            Ok::<_, Refusal>(UnitPlace { step, item: Some(at) })
        };
        let places = typed.iter().map(find).collect::<Result<BTreeSet<_>, _>>()?;
        Ok(places.into_iter().collect())
    }

    /// The unit's current attempt, as the subject of an event.
    pub fn subject(&self, place: impl Into<UnitPlace>) -> Subject {
        let place = place.into();
        Subject {
            step_id: Some(self.steps()[place.step].id.clone()),
            item: self.item(place).cloned(),
            attempt: Some(self.unit(place).current.number),
            ..Subject::plan(&self.header)
        }
    }

    pub fn job(&self, place: impl Into<UnitPlace>) -> Job {
        let place = place.into();
        let plan_id = self.header.id.clone();
        let step_id = self.steps()[place.step].id.clone();
        Job::Step {
            plan_id,
            step_id,
            item: self.item(place).cloned(),
            attempt: self.unit(place).current.number,
        }
    }

    /// Where a step or its item is.
    pub fn place(&self, step: &StepId, item: Option<&Item>) -> Option<UnitPlace> {
        let step = self.graph.position(step.as_ref())?;
        match item {
            None => Some(step.into()),
            Some(item) => Some(UnitPlace { step, item: Some(self.items(step)?.position(item)?) }),
        }
    }

    /// The unit that `job` works on, unless it has ended or been re-run since.
    pub fn current(&self, job: &Job) -> Option<UnitPlace> {
        let Job::Step { step_id, item, attempt, .. } = job else { return None };
        self.place(step_id, item.as_ref()).filter(|&place| {
            let unit = self.unit(place);
            unit.current.number == *attempt && !unit.state.is_settled()
        })
    }

    /// Marks the copy that is about to be stored as including events up to `seq`.
    pub fn stamp(&mut self, seq: Seq) {
        self.progress.seq = seq;
    }
}

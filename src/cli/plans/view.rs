//! What the `plan` commands that only read print.

use std::fmt::Write as _;
use std::io::{self, IsTerminal};
use std::ops::Not;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::output::{table, warn};
use crate::cli::stored::Stored;
use crate::cli::{Failure, Output};
use reyn_core::plan::{
    Attempt, FailureCause, Graph, Items, Lanes, ListedItem, Plan, StepState, UnitPlace, tally,
};
use reyn_core::state::{FoundPlan, PlanStatus};
use reyn_protocol::{
    AgentName, Item, Params, PlanHeader, PlanId, PlanSpec, RerunScope, StepId, StepSpec, Text,
    Usage, bytes, text,
};

const ITEMS_NAMED: usize = 50;

#[derive(Serialize)]
struct Summary {
    plan_id: PlanId,
    agent: AgentName,
    status: PlanStatus,
    active_steps: Vec<StepId>,
    goal: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    skill: Option<String>,
    created: Timestamp,
    completed_steps: usize,
    total_steps: usize,
    usage: Usage,
    /// What skills and agents spent for it, beside `usage`.
    delegated_usage: Usage,
    /// How long any of its steps has been running.
    duration_ms: u64,
    ended: Option<Timestamp>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    causes: Vec<CauseItem>,
    /// Some step or item is.
    #[serde(skip_serializing_if = "Not::not")]
    undone: bool,
    /// Why its files cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct CauseItem {
    error: Text,
    steps: Vec<StepId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    items: Vec<Item>,
}

impl Summary {
    fn of(stored: &Stored, plan: &Plan) -> Self {
        let cause = |FailureCause { error, hits }: FailureCause<UnitPlace>| {
            let mut steps: Vec<_> =
                hits.iter().map(|at| plan.steps()[at.step].id.clone()).collect();
            steps.dedup();
            CauseItem {
                error,
                steps,
                items: hits.iter().filter_map(|&at| plan.item(at).cloned()).collect(),
            }
        };
        Self {
            status: stored.loaded.state.status(plan),
            active_steps: plan.active_steps().cloned().collect(),
            goal: plan.goal().clone(),
            completed_steps: plan.count(StepState::Completed),
            total_steps: plan.steps().len(),
            usage: plan.progress().usage,
            delegated_usage: plan.progress().delegated,
            duration_ms: plan.busy_ms(Timestamp::now()),
            ended: plan.progress().ended,
            reason: plan.reason(),
            causes: plan.causes().into_iter().map(cause).collect(),
            undone: plan.undone().next().is_some(),
            ..Self::unreadable(&plan.header, None)
        }
    }

    fn unreadable(header: &PlanHeader, error: Option<String>) -> Self {
        Self {
            plan_id: header.id.clone(),
            agent: header.agent.clone(),
            status: PlanStatus::Interrupted,
            active_steps: Vec::new(),
            goal: Text::default(),
            skill: header.skill.clone(),
            created: header.created,
            completed_steps: 0,
            total_steps: 0,
            usage: Usage::default(),
            delegated_usage: Usage::default(),
            duration_ms: 0,
            ended: None,
            reason: None,
            causes: Vec::new(),
            undone: false,
            error,
        }
    }

    fn cells(&self) -> [String; 8] {
        let active: Vec<&str> = self.active_steps.iter().map(AsRef::as_ref).collect();
        let skill = self.skill.as_ref().map(|skill| format!("{skill}: ")).unwrap_or_default();
        [
            self.plan_id.to_string(),
            format!(
                "{}{}",
                self.status.name(),
                if self.undone { ", with undone work" } else { "" }
            ),
            format!("{}/{}", self.completed_steps, self.total_steps),
            text::duration(self.duration_ms),
            [self.usage, self.delegated_usage].into_iter().sum::<Usage>().to_string(),
            active.join(","),
            self.error.clone().unwrap_or_else(|| format!("{skill}{}", self.goal)),
            self.reason.as_ref().map(|reason| format!("✗ {reason}")).unwrap_or_default(),
        ]
    }
}

pub fn list(stored: &Stored, all: bool, output: Output) -> Result<(), Failure> {
    let (state, unreadable) = (&stored.loaded.state, &stored.loaded.unreadable);
    let in_state =
        state.plans.values().filter(|plan| all || state.unfinished.contains_key(&plan.header.id));
    let mut plans: Vec<_> = in_state.map(|plan| Summary::of(stored, plan)).collect();
    for (id, cause) in unreadable {
        plans.push(Summary::unreadable(&state.unfinished[id], Some(cause.to_string())));
    }
    let on_disk =
        if all { stored.archive.stored_plan_ids() } else { std::collections::BTreeSet::new() };
    for id in
        on_disk.iter().filter(|&id| !state.plans.contains_key(id) && !unreadable.contains_key(id))
    {
        match stored.archive.stored_plan(id)? {
            Some(Ok(plan)) => plans.push(Summary::of(stored, &plan)),
            Some(Err(cause)) => warn(&[FoundPlan::refusal(id, &cause).message]),
            None => {}
        }
    }
    plans.sort_by_key(|plan| plan.created);
    let when_empty =
        if all { "no plans" } else { "no unfinished plans; --all adds the completed ones" };
    Ok(table(output, plans.iter().map(|plan| (plan, plan.cells())), when_empty)?)
}

#[derive(Serialize)]
struct StepItem<'a> {
    #[serde(flatten)]
    spec: StepSpec,
    /// The step's `output` key, whose name its result has here.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a Value>,
    status: &'static str,
    replayed: bool,
    #[serde(skip_serializing_if = "Not::not")]
    undone: bool,
    #[serde(flatten)]
    current: AttemptItem<'a>,
    earlier_attempts: Vec<AttemptItem<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<ItemItem<'a>>>,
}

#[derive(Serialize)]
struct ItemItem<'a> {
    item: &'a Item,
    status: &'static str,
    #[serde(skip_serializing_if = "Not::not")]
    undone: bool,
    #[serde(flatten)]
    current: AttemptItem<'a>,
}

#[derive(Serialize)]
struct AttemptItem<'a> {
    attempt: u32,
    duration_ms: u64,
    usage: Usage,
    output: Option<&'a Text>,
    error: Option<&'a Text>,
}

impl<'a> From<&'a Attempt> for AttemptItem<'a> {
    fn from(attempt: &'a Attempt) -> Self {
        let Attempt { number, duration_ms, usage, output, error, .. } = attempt;
        let (output, error) = (output.as_ref(), error.as_ref());
        Self { attempt: *number, duration_ms: *duration_ms, usage: *usage, output, error }
    }
}

impl StepItem<'_> {
    fn describe(&self, counts: Option<String>) -> String {
        let (spec, AttemptItem { attempt, duration_ms, usage, output, error }) =
            (&self.spec, &self.current);
        let mut facts = vec![self.status.to_owned()];
        facts.extend(self.undone.then(|| "undone".to_owned()));
        facts.extend(counts);
        if usage.tokens() > 0 || *duration_ms > 0 {
            facts.extend([text::duration(*duration_ms), usage.to_string()]);
        }
        facts.extend((*attempt > 1).then(|| format!("attempt {attempt}")));
        facts.extend(spec.notes().iter().map(|note| text::one_line(note, 80)));
        let mut lines =
            format!("{}  {}\n  {}", spec.id, facts.join(" · "), text::one_line(spec.title(), 200));
        if let Some(ending) = output.or(*error) {
            let _ = write!(lines, "\n  → {}", text::one_line(ending, 200));
        }
        lines
    }
}

pub fn show(stored: &Stored, prefix: &str, output: Output) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        summary: &'a Summary,
        #[serde(skip_serializing_if = "Params::is_empty")]
        params: &'a Params,
        steps: &'a [StepItem<'a>],
    }
    let plan = stored.plan(prefix)?;
    let summary = Summary::of(stored, &plan);
    let steps: Vec<_> = (0..plan.steps().len()).map(|at| step_item(&plan, at)).collect();
    let [id, status, done, time, _, _, goal, _] = summary.cells();
    let (spent, agent) = (plan.progress().spending(), &summary.agent);
    let mut lines =
        format!("plan {id}  {status} · {done} · {time} · {spent} · agent {agent}\n{goal}\n");
    for FailureCause { error, hits } in plan.causes() {
        let most = if hits[0].item.is_some() { ITEMS_NAMED } else { usize::MAX };
        let (count, error) = (tally(&hits), text::one_line(&error, 600));
        let _ = writeln!(lines, "\n✗ {count} failed: {error}\n  {}", plan.names(&hits, most));
    }
    if summary.undone {
        let _ = writeln!(lines, "\n↶ undone: {}", plan.names_of_undone(ITEMS_NAMED));
    }
    for (shown, step) in steps.iter().zip(plan.steps()) {
        let _ = write!(lines, "\n{}", shown.describe(step.listed().map(Items::summary)));
    }
    Ok(output.item(&Shown { summary: &summary, params: plan.params(), steps: &steps }, &lines)?)
}

fn step_item<'a>(plan: &'a Plan, at: usize) -> StepItem<'a> {
    let step = &plan.steps()[at];
    let spec = plan.step_spec(at);
    let (current, earlier_attempts) =
        ((&step.unit.current).into(), step.unit.earlier.iter().map(Into::into).collect());
    let item = |ListedItem { item, unit, .. }: &'a ListedItem| ItemItem {
        item,
        status: unit.state.name(),
        undone: unit.is_undone(),
        current: (&unit.current).into(),
    };
    StepItem {
        spec: StepSpec { schema: None, ..spec.clone() },
        output_schema: spec.schema.as_deref(),
        status: step.unit.state.name(),
        replayed: step.unit.replayed,
        undone: plan.is_undone(at),
        current,
        earlier_attempts,
        items: step.listed().map(|items| items.list.iter().map(item).collect()),
    }
}

/// Of one step or item exactly, and of several items as their step gives them.
pub fn results(
    plan: &Plan,
    places: &[UnitPlace],
    attempt: Option<u32>,
    output: Output,
) -> Result<(), Failure> {
    // What a failed command has printed is no result, and so comes with the exit code of a failure.
    if let ([place], None, false) = (places, attempt, output.json)
        && plan.unit(*place).state == StepState::Failed
        && let Some(printed) = plan.unit(*place).current.tape.printed()
    {
        print_exactly(printed, &(), output)?;
    }
    let found =
        places.iter().map(|&place| result(plan, place, attempt)).collect::<Result<Vec<_>, _>>()?;
    let (id, step) = (&plan.header.id, plan.step_spec(places[0].step));
    let is_undone = |place: UnitPlace, attempt: u32| {
        attempt == plan.unit(place).current.number && plan.is_undone(place)
    };
    if let ([place], [(number, result)]) = (places, &found[..]) {
        let mut item =
            json!({"plan_id": id, "step_id": step.id, "attempt": number, "output": result});
        if let Some(own) = plan.item(*place) {
            item["item"] = own.value();
        }
        if is_undone(*place, *number) {
            item["undone"] = true.into();
            warn_of_undone(&plan.name(*place), output);
        }
        return print_exactly(result, &item, output);
    }
    let mut rows = Vec::new();
    for (&place, (number, result)) in places.iter().zip(&found) {
        let item = plan.item(place).map_or("null", Item::json);
        let result = plan.output_as_json(place.step, result);
        let undone = if is_undone(place, *number) { r#","undone":true"# } else { "" };
        rows.push(format!(r#"{{"item":{item},"output":{result}{undone}}}"#));
    }
    let all = format!("[{}]", rows.join(","));
    print_exactly(&all, &json!({"plan_id": id, "step_id": step.id, "output": all}), output)
}

/// Standard output holds only the result.
fn warn_of_undone(names: &str, output: Output) {
    if !output.json {
        warn(&[format!("the changes to files of {names} have been undone")]);
    }
}

/// With the number of its attempt. A step whose items have not all ended gives those that have.
fn result(plan: &Plan, place: UnitPlace, attempt: Option<u32>) -> Result<(u32, Text), Failure> {
    let (id, name, unit) = (&plan.header.id, plan.name(place), plan.unit(place));
    let (number, last) = (attempt.unwrap_or(unit.current.number), unit.current.number);
    let found = unit.attempts().find(|attempt| attempt.number == number);
    let found = found
        .ok_or_else(|| Failure::Usage(format!("{name} of plan {id} has attempts 1 to {last}")))?;
    let so_far =
        || (number == last && place.item.is_none()).then(|| plan.output_of_items(place.step))?;
    found.output.clone().or_else(so_far).map(|result| (number, result)).ok_or_else(|| {
        let state =
            if number == last { unit.state.name() } else { "an attempt that did not complete" };
        Failure::Failed(format!("{name} of plan {id} has no result: it is {state}"))
    })
}

/// A plan that has not started, with its dependencies drawn.
pub fn outline(spec: &PlanSpec, output: Output) -> Result<(), Failure> {
    let graph = Graph::new(spec).map_err(|invalid| Failure::Usage(invalid.0))?;
    Ok(output.item(spec, &Lanes::new(&graph).outline(spec))?)
}

pub fn answer(stored: &Stored, prefix: &str, output: Output) -> Result<(), Failure> {
    let plan = stored.plan(prefix)?;
    let (id, status) = (&plan.header.id, stored.loaded.state.status(&plan));
    let lack = match plan.reason() {
        Some(reason) => format!("it failed ({reason})"),
        None if status != PlanStatus::Completed => format!("it is {}", status.name()),
        None if plan.final_steps().is_empty() => {
            "its last step was discarded or skipped".to_owned()
        }
        None => {
            let answer = plan.answer();
            let mut item = json!({"plan_id": id, "output": answer});
            if plan.undone().next().is_some() {
                item["undone"] = true.into();
                warn_of_undone(&plan.names_of_undone(ITEMS_NAMED), output);
            }
            return print_exactly(&answer, &item, output);
        }
    };
    Err(Failure::Failed(format!(
        "plan {id} has no answer: {lack}. `reyn plan result {id} STEP` prints a step's output"
    )))
}

/// Only a terminal gets it changed, so that no text can drive one.
fn print_exactly(result: &str, item: &impl Serialize, output: Output) -> Result<(), Failure> {
    if output.json || io::stdout().is_terminal() {
        return Ok(output.item(item, result)?);
    }
    Ok(Output::bytes(&bytes::restored(result))?)
}

pub fn preview(
    plan: &Plan,
    steps: &[String],
    items: &[String],
    scope: RerunScope,
    output: Output,
) -> Result<(), Failure> {
    let (steps, items) = plan.find_rerun(steps, items)?;
    let preview = plan.preview(&steps, &items, scope);
    let id = |&at: &usize| &plan.steps()[at].id;
    let (kept, cleared): (Vec<_>, Vec<_>) =
        (preview.kept.iter().map(id).collect(), preview.cleared.iter().map(id).collect());
    let (took, usage) = (text::duration(preview.duration_ms), preview.usage);
    let mut lines = format!(
        "kept: {}\nruns again: {}\nlast time: {took} · {usage}",
        text::list(&kept),
        text::list(&cleared)
    );
    let mut side_effects = Vec::new();
    for (at, action) in &preview.side_effects {
        let _ = write!(lines, "\n{} may repeat: {}", id(at), text::one_line(action, 200));
        side_effects.push(json!({"step_id": id(at), "action": action}));
    }
    let item = json!({
        "kept": kept,
        "cleared": cleared,
        "side_effects": side_effects,
        "usage": usage,
        "duration_ms": preview.duration_ms,
    });
    Ok(output.item(&item, &lines)?)
}

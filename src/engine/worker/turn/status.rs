//! `plan_status`: plans as a model reads them.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Value, json};

use super::capable::CapableTurn;
use crate::worker::Gate;
use crate::worker::own_calls::arguments;
use crate::{Context, lookup};
use reyn_core::plan::{FailureCause, Items, Plan, PlanOutcome, UnitPlace};
use reyn_core::state::State;
use reyn_core::tape::TapeEntry;
use reyn_host::threads::blocking;
use reyn_protocol::text::{self, abridge, one_line};
use reyn_protocol::{EngineTool, PlanId, Refusal, ToolCall, ToolResult, plain};

const STEPS_LISTED: usize = 60;
const CAUSES_LISTED: usize = 10;
const CALLS_LISTED: usize = 12;
const COMPLETED_LISTED: usize = 5;
const UNDONE: &str = "The operator has undone the changes to files of";
const DEFINITION: &str = "Its exact keys, for a revision";
const DEFINITION_BYTES: usize = 12 * 1024;

#[derive(Deserialize)]
struct Arguments {
    plan_id: Option<String>,
    step_id: Option<String>,
    item: Option<Value>,
}

impl CapableTurn<'_> {
    pub(super) async fn plan_status(&mut self, call: &ToolCall) -> ToolResult {
        let asked: Arguments = match arguments(call) {
            Ok(asked) => asked,
            Err(invalid) => return invalid,
        };
        let named: Vec<_> =
            asked.plan_id.iter().chain(&asked.step_id).map(String::as_str).collect();
        self.worker.record_start(call, named.join(" ").into());
        self.worker.pass(Gate::Action).await;
        let context = self.worker.context.clone();
        blocking(move || report(&context, &asked)).await.map_or_else(Into::into, ToolResult::ok)
    }

    /// One line, or none if the plan has gone.
    pub(super) async fn standing(&self, id: PlanId) -> String {
        let context = self.worker.context.clone();
        let found = blocking(move || lookup::with_state(&context.archive, id.as_ref())).await;
        found.map(|(state, plan)| state.plan_line(&plan)).unwrap_or_default()
    }
}

/// Blocks.
fn report(
    context: &Context,
    Arguments { plan_id, step_id, item }: &Arguments,
) -> Result<String, Refusal> {
    let archive = &context.archive;
    let Some(prefix) = plan_id else {
        if step_id.is_some() {
            return Err(Refusal::invalid("step_id needs plan_id"));
        }
        let state = archive.load().map_err(|error| Refusal::failed(error.to_string()))?.state;
        let latest = state.recent.iter().rev().take(COMPLETED_LISTED);
        let plan = |id| state.plans.get(id).cloned().or_else(|| archive.plan(id).ok()?);
        let plans = state.unfinished.keys().chain(latest).filter_map(plan);
        let lines: Vec<_> = plans.map(|plan| state.plan_line(&plan)).collect();
        return Ok(if lines.is_empty() { "There are no plans.".into() } else { lines.join("\n") });
    };
    let (state, plan) = lookup::with_state(archive, prefix)?;
    Ok(match plan.find_places(step_id.as_deref(), item.as_ref().map(plain).as_slice())?.first() {
        Some(&place) => of_step(&state, &plan, place),
        None => of_plan(&state, &plan),
    })
}

fn of_plan(state: &State, plan: &Plan) -> String {
    let (progress, count) = (plan.progress(), plan.steps().len());
    let head = format!(
        "Plan {} is {}, and has cost {}.\nGoal: {}",
        plan.header.id,
        state.status(plan).name(),
        progress.spending(),
        abridge(plan.goal(), 2000),
    );
    // Of many steps, those that say the most come first.
    let mut order: Vec<_> = (0..count).collect();
    if count > STEPS_LISTED {
        order.sort_by_key(|&at| {
            (
                plan.steps()[at].unit.state.is_settled(),
                plan.steps()[at].unit.current.started.is_none(),
            )
        });
    }
    let mut steps: Vec<_> =
        order.iter().take(STEPS_LISTED).map(|&at| step_line(plan, at)).collect();
    steps.extend((count > STEPS_LISTED).then(|| format!("and {} more", count - STEPS_LISTED)));
    let cause = |FailureCause { error, hits }: &FailureCause<UnitPlace>| {
        format!("- {}: {}", plan.names(hits, 8), abridge(error, 1500))
    };
    let causes: Vec<_> = plan.causes().iter().take(CAUSES_LISTED).map(cause).collect();
    let answer = (progress.outcome == Some(PlanOutcome::Completed)).then(|| plan.answer());
    text::paragraphs([
        head,
        text::titled("Steps", &steps.join("\n")),
        text::titled(UNDONE, &plan.names_of_undone(STEPS_LISTED)),
        text::titled("Failures", &causes.join("\n")),
        questions(state, plan, None),
        text::titled("Answer", &answer.unwrap_or_default()),
        text::titled(DEFINITION, &definition(plan)),
    ])
}

/// With the value of each parameter as its default. A revision that guessed at a key would lose work.
fn definition(plan: &Plan) -> String {
    let mut spec = (**plan.spec()).clone();
    for (name, param) in &mut spec.params {
        param.get_or_insert_default().default = plan.params().get(name).cloned();
    }
    match json!(spec).to_string() {
        whole if whole.len() <= DEFINITION_BYTES => whole,
        _ => format!("{}\nAsk for each step by its step_id.", json!({"params": spec.params})),
    }
}

fn standing(plan: &Plan, place: UnitPlace) -> String {
    let undone = if plan.is_undone(place) { ", and then undone by the operator" } else { "" };
    format!("{}{undone}", plan.unit(place).state.name())
}

fn step_line(plan: &Plan, at: usize) -> String {
    let spec = plan.step_spec(at);
    let mut line = format!("- {} ({}", spec.id, standing(plan, at.into()));
    let counts = plan.steps()[at].listed().map(Items::summary);
    for note in counts.into_iter().chain(spec.notes()) {
        _ = write!(line, "; {}", one_line(&note, 200));
    }
    let _ = write!(line, "): {}", one_line(spec.title(), 160));
    if let Some(output) = plan.steps()[at].output() {
        let _ = write!(line, "\n  result: {}", one_line(output, 200));
    }
    line
}

fn of_step(state: &State, plan: &Plan, at: UnitPlace) -> String {
    let (spec, unit) = (plan.step_spec(at.step), plan.unit(at));
    let (attempt, tape) = (&unit.current, &unit.current.tape);
    let mut head = format!(
        "{} of plan {} is {}, in attempt {}, and has cost {}.\nIt has: {}",
        plan.name(at),
        plan.header.id,
        standing(plan, at),
        attempt.number,
        unit.usage(),
        spec.notes().join("; "),
    );
    let items = plan.steps()[at.step].listed().filter(|_| at.item.is_none());
    if let Some(items) = items {
        _ = write!(head, "\n{}", items.summary());
    }
    let calls = tape.entries().iter().rev().filter_map(|entry| match entry {
        TapeEntry::Intent { tool, action, .. } => {
            Some(format!("- {tool} {}", abridge(action, 300)))
        }
        TapeEntry::Result { tool, .. } if *tool == EngineTool::GiveUp => None,
        TapeEntry::Result { tool, result, .. } => {
            let (verb, mut output) =
                (if result.is_error { "failed" } else { "gave" }, result.output.clone());
            text::shorten(&mut output, 800);
            Some(format!("  {tool} {verb}: {}", output.trim_end()))
        }
        TapeEntry::Child { child, .. } => Some(format!("- handed to {child}")),
        _ => None,
    });
    let mut calls: Vec<_> = calls.take(2 * CALLS_LISTED).collect();
    calls.reverse();
    let said = tape
        .said()
        .map(|(words, is_read)| format!("- {words}{}", if is_read { "" } else { " (unread)" }));
    let error = unit.error().cloned();
    text::paragraphs([
        head,
        text::titled("Description", spec.title()),
        text::titled("It was told", &said.collect::<Vec<_>>().join("\n")),
        text::titled("Its last calls", &calls.join("\n")),
        questions(state, plan, Some(at.step)),
        text::titled("Why it failed", &error.unwrap_or_default()),
        text::titled("Result", &attempt.output.clone().unwrap_or_default()),
        text::titled(
            DEFINITION,
            &at.item.map_or_else(|| json!(spec).to_string(), |_| String::new()),
        ),
    ])
}

fn questions(state: &State, plan: &Plan, step: Option<usize>) -> String {
    let (id, step) = (Some(&plan.header.id), step.map(|at| &plan.steps()[at].id));
    let open = state.questions.iter().filter(|question| {
        let origin = &question.origin;
        (origin.plan_id.as_ref() == id || origin.parent_plan_id.as_ref() == id)
            && step.is_none_or(|step| origin.step_id.as_ref() == Some(step))
    });
    let lines = open
        .take(CAUSES_LISTED)
        .map(|open| format!("- {}: {}", open.origin.label(), open.ask.line(300)));
    text::titled("Waiting for the operator, in the inbox", &lines.collect::<Vec<_>>().join("\n"))
}

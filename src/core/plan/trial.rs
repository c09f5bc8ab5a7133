//! What a step's items call for once none of them can go on: a question, or the step's end.

use std::fmt::Write;

use super::items::{EARLY_FAILURES, ItemsHold};
use super::{Items, ListedItem, Plan, StepState, causes};
use reyn_protocol::text::{self, counted, one_line};
use reyn_protocol::{Ask, Forecast, Limit, PlanSpec, Text, Usage};

const RESULTS_SHOWN: usize = 20;
const CAUSES_NAMED: usize = 3;
/// Of a long list, in a plan that a model wrote.
pub const TRIAL_ITEMS: u32 = 3;

impl Plan {
    /// For a plan file. That counts as the operator's own, so it has to spell out the trials that a
    /// model's plan gets unasked.
    pub fn spec_to_save(&self) -> PlanSpec {
        let mut spec = PlanSpec::clone(self.spec());
        if !self.is_by_model() {
            return spec;
        }
        for (at, step) in spec.steps.iter_mut().enumerate() {
            // An expression may give a longer list next time.
            let may_be_long = step.for_each.as_deref().is_some_and(|list| {
                list.is_string() || self.items(at).is_none_or(Items::has_had_trial)
            });
            if may_be_long && step.trial.unwrap_or(0) == 0 {
                step.trial = Some(TRIAL_ITEMS);
            }
        }
        spec
    }

    /// The question that keeps the rest of the step's items from starting, once it is due. `room` is
    /// how many could run at once.
    pub fn question_on_items(&self, step: usize, room: usize) -> Option<Ask> {
        let items = self
            .items(step)
            .filter(|items| items.in_flight().is_empty() && items.first_pending().is_none())?;
        Some(match items.hold()? {
            ItemsHold::Trial => {
                let room =
                    self.step_spec(step).parallel.map_or(room, |most| room.min(most as usize));
                trial(items, room)
            }
            ItemsHold::Failures => {
                let left = counted(items.count(StepState::Pending), "item");
                let reason = format!(
                    "at least {EARLY_FAILURES} have failed at the start, and {left} wait\n{}",
                    self.causes_of_items(step)
                );
                Ask::Limit { limit: Limit::Failures, reason: reason.into() }
            }
        })
    }

    /// The step's output or error, once all its items have ended.
    pub fn outcome_of_items(&self, step: usize) -> Option<Result<Text, Text>> {
        let items = self.items(step).filter(|items| items.ended() == items.list.len())?;
        match items.failed().len() {
            0 => self.output_of_items(step).map(Ok),
            failed => {
                let all = counted(items.list.len(), "item");
                Some(
                    Err(format!("{failed} of {all} failed\n{}", self.causes_of_items(step)).into()),
                )
            }
        }
    }

    fn causes_of_items(&self, step: usize) -> String {
        let Some(items) = self.items(step) else { return String::new() };
        let failed = items.failed().iter().map(|&at| &items.list[at]);
        let failed: Vec<_> =
            failed.filter_map(|own| Some((own.item.to_string(), own.unit.error()?))).collect();
        let causes =
            causes(failed.iter().map(|(name, error)| (name.as_str(), name.as_str(), *error)));
        let line = |cause: &super::FailureCause<&str>| {
            let more = cause.hits.len().saturating_sub(3);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!(
                "{}{more}: {}",
                text::list(cause.hits.iter().take(3)),
                one_line(&cause.error, 300)
            )
        };
        causes.iter().take(CAUSES_NAMED).map(line).collect::<Vec<_>>().join("\n")
    }
}

fn trial(items: &Items, room: usize) -> Ask {
    let ran: Vec<_> = items
        .list
        .iter()
        .filter(|own| matches!(own.unit.state, StepState::Completed | StepState::Failed))
        .collect();
    let (left, usage): (_, Usage) =
        (items.count(StepState::Pending), ran.iter().map(|own| own.unit.current.usage).sum());
    let each_ms =
        ran.iter().map(|own| own.unit.current.duration_ms).sum::<u64>() / ran.len().max(1) as u64;
    let scale = left as f64 / ran.len().max(1) as f64;
    let forecast = Forecast {
        items: left,
        tokens: (usage.tokens() as f64 * scale).round() as u64,
        dollars: usage.dollars.map(|dollars| dollars * scale),
        duration_ms: each_ms * left.div_ceil(room.max(1)) as u64,
    };
    let cost =
        Usage { input_tokens: forecast.tokens, dollars: forecast.dollars, ..Usage::default() };
    let (cost, took) = match usage.tokens() {
        0 => (String::new(), "gave".to_owned()),
        _ => (format!("{cost} and "), format!("took {usage}")),
    };
    let mut report = format!(
        "The other {} should take about {cost}{}, {} at a time.\nThe trial {took}:",
        counted(left, "item"),
        text::duration(forecast.duration_ms),
        room.min(left),
    );
    for ListedItem { item, unit, .. } in ran.into_iter().take(RESULTS_SHOWN) {
        let (mark, ending) =
            unit.output().map_or(('✗', unit.error()), |output| ('✓', Some(output)));
        let _ =
            write!(report, "\n{mark} {item}: {}", one_line(ending.map_or("", AsRef::as_ref), 400));
    }
    Ask::Trial { report: report.into(), forecast }
}

//! A plan's failures in its pane: each cause once under the title, and its letter on each step.

use std::collections::HashMap;

use ratatui::text::Span;

use crate::text::{Row, fit, span, width, wrap};
use crate::theme::{BAD, BOLD, DIM};
use reyn_core::plan::{FailureCause, Plan, StepState, UnitPlace, tally};
use reyn_protocol::Text;
use reyn_protocol::text::{counted, one_line};

const LETTERS: [&str; 3] = ["A", "B", "C"];
const MARGIN: &str = "    ";

/// Empty unless some steps share a cause: a step's own error is best read under it.
#[derive(Default)]
pub struct Failures {
    /// What it was made from. Comparing errors is much quicker than grouping them at each frame.
    errors: Vec<(UnitPlace, Text)>,
    room: usize,
    letters: HashMap<UnitPlace, &'static str>,
    pub rows: Vec<Row>,
}

impl Failures {
    pub fn refresh(&mut self, plan: &Plan, room: usize) {
        let known = self.errors.iter().map(|(step, error)| (*step, error));
        // Among thousands, a few more are not worth grouping all again while others run.
        let more = plan.count_units(StepState::Failed).abs_diff(self.errors.len());
        let is_near =
            more < self.errors.len() / 500 * 10 && plan.count_units(StepState::Running) > 0;
        if self.room == room && (is_near || plan.failures().eq(known)) {
            return;
        }
        let errors = plan.failures().map(|(step, error)| (step, error.clone())).collect();
        *self = Self { errors, room, ..Self::default() };
        let causes = plan.causes();
        if causes.len() == self.errors.len() {
            return;
        }
        let steps = tally(&self.errors.iter().map(|(place, _)| *place).collect::<Vec<_>>());
        let total = format!("  ✗ {steps} failed · {}", counted(causes.len(), "cause"));
        self.rows.push(fit(vec![span(total, BAD.patch(BOLD))], room));
        for (cause, letter) in causes.iter().zip(LETTERS) {
            self.letters.extend(cause.hits.iter().map(|&step| (step, letter)));
            self.rows.extend(rows(plan, cause, letter, room));
        }
    }

    /// That of the step's cause, if the cause is shown.
    pub fn letter(&self, place: impl Into<UnitPlace>) -> Option<Span<'static>> {
        self.letters.get(&place.into()).map(|letter| span(letter, BAD.patch(BOLD)))
    }
}

fn rows(
    plan: &Plan,
    FailureCause { error, hits }: &FailureCause<UnitPlace>,
    letter: &str,
    room: usize,
) -> Vec<Row> {
    let room = room.saturating_sub(MARGIN.len());
    let mut rows = wrap(&[span(format!("{}× {}", hits.len(), one_line(error, 400)), BAD)], room);
    let rest = rows.split_off(1).join(&Span::raw(" "));
    rows.extend((!rest.is_empty()).then(|| fit(rest, room)));
    let longer = (2..=hits.len()).map(|most| plan.names(hits, most));
    let names = longer.take(room).filter(|names| width(names) <= room).last();
    rows.push(fit(vec![span(names.unwrap_or_else(|| plan.names(hits, 1)), DIM)], room));
    for (at, row) in rows.iter_mut().enumerate() {
        let margin = if at == 0 { format!("  {letter} ") } else { MARGIN.to_owned() };
        row.insert(0, span(margin, BAD.patch(BOLD)));
    }
    rows
}

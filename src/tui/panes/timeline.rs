//! When each step of a plan ran, and which chain of steps decided how long the plan took.

use jiff::Timestamp;
use ratatui::text::Span;

use crate::text::Row;
use crate::theme::{ACCENT, BAD, DIM, GOOD};
use reyn_core::plan::{Plan, StepState};

pub struct Timeline {
    /// In milliseconds, with the times when no step ran cut out, by step.
    spans: Vec<Option<(i64, i64)>>,
    total: i64,
    critical: Vec<bool>,
}

impl Timeline {
    pub fn new(plan: &Plan, now: Timestamp) -> Self {
        let spans = plan.spans(now);
        let ends_last = |steps: &mut dyn Iterator<Item = usize>| {
            steps.filter_map(|at| Some((spans[at]?.1, at))).max().map(|(_, at)| at)
        };
        let mut critical = vec![false; spans.len()];
        let mut next = ends_last(&mut (0..spans.len()));
        while let Some(step) = next {
            critical[step] = true;
            next = ends_last(&mut plan.graph().dependencies(step).iter().copied());
        }
        let total = spans.iter().flatten().map(|(_, end)| *end).max().unwrap_or(0).max(1);
        Self { spans, total, critical }
    }

    /// The step's bar in `room` cells. The critical path is drawn solid.
    pub fn bar(&self, step: usize, state: StepState, room: usize) -> Row {
        let track = |cells| Span::styled("·".repeat(cells), DIM);
        let Some((start, end)) = self.spans[step].filter(|_| room > 0) else {
            return vec![track(room)];
        };
        let cell = |time: i64| (time as f64 / self.total as f64 * room as f64).round() as usize;
        let from = cell(start).min(room - 1);
        let to = cell(end).clamp(from + 1, room);
        let style = match state {
            StepState::Completed => GOOD,
            StepState::Failed => BAD,
            StepState::Running | StepState::Spread => ACCENT,
            _ => DIM,
        };
        let symbol = if self.critical[step] { "■" } else { "─" };
        vec![track(from), Span::styled(symbol.repeat(to - from), style), track(room - to)]
    }
}

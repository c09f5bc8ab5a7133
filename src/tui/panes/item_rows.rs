//! How a step's items look: their progress as a whole, and a row for each.

use ratatui::style::Style;
use ratatui::text::Span;

use super::plan_rows::PlanRows;
use crate::text::{Row, columns, fit, span};
use crate::theme::{self, ACCENT, ASIDE, ATTENTION, BAD, DIM, SPECIAL};
use reyn_core::plan::{Items, StepState, UnitPlace};
use reyn_protocol::text::{count, duration, one_line};

/// Failures first, then what is in flight, and then the rest in the list's order.
pub fn order(items: &Items) -> impl Iterator<Item = usize> {
    let first = || items.failed().iter().chain(items.in_flight()).copied();
    let mut is_shown = vec![false; items.list.len()];
    for at in first() {
        is_shown[at] = true;
    }
    first().chain((0..items.list.len()).filter(move |&at| !is_shown[at]))
}

impl PlanRows<'_> {
    /// A step whose items are at rest does not spin.
    pub(super) fn outward_state(&self, at: usize) -> StepState {
        let (step, job) = (&self.plan.steps()[at], || self.plan.job(at));
        match step.listed().filter(|_| step.unit.state == StepState::Spread) {
            None => step.unit.state,
            Some(items) if items.in_flight().len() > items.count(StepState::Waiting) => {
                StepState::Spread
            }
            Some(items) if !items.in_flight().is_empty() => StepState::Waiting,
            Some(_)
                if self.scene.state.questions.iter().any(|own| own.origin.job() == Some(job())) =>
            {
                StepState::Waiting
            }
            Some(_) => StepState::Pending,
        }
    }

    /// `31/40 2✗ 1?`, or only how many ended if not `is_whole`.
    pub(super) fn counts(items: &Items, is_whole: bool) -> Row {
        let number = |state| count(items.count(state) as u64);
        let all = count(items.list.len() as u64);
        let mut row = vec![span(format!("{}/{all}", number(StepState::Completed)), ACCENT)];
        let marks = [(StepState::Failed, "✗", BAD), (StepState::Waiting, "?", SPECIAL)];
        for (state, mark, style) in
            marks.into_iter().filter(|(state, ..)| is_whole && items.count(*state) > 0)
        {
            row.push(span(format!(" {}{mark}", number(state)), style));
        }
        if is_whole && !items.undone().is_empty() {
            row.push(span(format!(" {}↶", count(items.undone().len() as u64)), ATTENTION));
        }
        row
    }

    /// A bar of `cells`, the counts, the rate and the time left.
    pub(super) fn progress(&self, at: usize, items: &Items, cells: usize) -> Row {
        let mut row =
            Row::from(theme::bar(items.ended() as u64, items.list.len() as u64, cells, ACCENT));
        row.push(Span::raw(" "));
        row.extend(Self::counts(items, true));
        let (ms, ran) = (self.plan.unit(at).elapsed_ms(self.scene.now), items.ended_anew());
        if ran > 0 && ms > 0 && !items.in_flight().is_empty() {
            let each_second = ran as f64 * 1000.0 / ms as f64;
            let units = [(1.0, "s"), (60.0, "min"), (3600.0, "h")];
            let (seconds, unit) = units
                .into_iter()
                .find(|(seconds, _)| each_second * seconds >= 1.0)
                .unwrap_or(units[2]);
            let left = (items.list.len() - items.ended()) as f64 / each_second;
            let left = duration((left.ceil() * 1000.0) as u64);
            row.push(span(format!(" · {:.0}/{unit} · {left} left", each_second * seconds), DIM));
        }
        row
    }

    fn margin(&self, step: usize) -> Span<'static> {
        span(format!("  {} ", self.lanes.rows[step].below), DIM)
    }

    pub fn progress_below(&self, step: usize) -> Row {
        let room = self.room.saturating_sub(self.lanes.width + 3);
        let cells = room.saturating_sub(32).clamp(4, 20);
        let progress = self.plan.items(step).map(|items| self.progress(step, items, cells));
        [vec![self.margin(step)], fit(progress.unwrap_or_default(), room)].concat()
    }

    pub fn item(&self, place: UnitPlace, name_style: Style, cause: Option<Span<'static>>) -> Row {
        let (unit, job) = (self.plan.unit(place), self.plan.job(place));
        let name = self.plan.item(place).map(ToString::to_string).unwrap_or_default();
        let mut left = vec![
            self.margin(place.step),
            theme::unit_symbol(unit.state, unit.is_undone(), self.scene.now),
            Span::raw(" "),
        ];
        left.extend(fit(vec![span(name, name_style)], self.room * 3 / 5));
        left.push(Span::raw(" "));
        left.extend(unit.is_undone().then(|| span("undone ", ATTENTION)));
        let line = |text: &str, style| vec![span(one_line(text, self.room), style)];
        left.extend(match (cause, unit.error(), unit.output()) {
            (Some(letter), ..) => vec![letter],
            (_, Some(error), _) => line(error, BAD),
            (.., Some(output)) => line(output, DIM),
            _ if unit.state == StepState::Waiting => line("needs you", SPECIAL),
            _ => self.scene.activity(&job).unwrap_or_else(|| {
                let streamed = self.scene.streams.get(&job).map_or("", |stream| stream.latest());
                line(streamed.lines().next_back().unwrap_or_default(), ASIDE)
            }),
        });
        let figures = unit
            .current
            .started
            .map(|_| self.figures(unit.elapsed_ms(self.scene.now), unit.usage().tokens()));
        columns(left, self.tally(Some(place)).into_iter().chain(figures).collect(), self.room)
    }
}

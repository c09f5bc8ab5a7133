//! How a plan, a step, and the lines under a step look.

use ratatui::text::Span;

use super::timeline::Timeline;
use crate::marks;
use crate::scene::Scene;
use crate::target::Target;
use crate::text::{Row, columns, fit, pad, span, wrap};
use crate::theme::{self, ACCENT, ASIDE, ATTENTION, BAD, BOLD, DIM, PLAIN, SPECIAL};
use reyn_core::plan::{Lanes, Plan, StepState, UnitPlace};
use reyn_core::state::PlanStatus;
use reyn_protocol::text::{self, count, duration, one_line};

/// Panes at least this wide also show tokens and a progress bar.
const WIDE: usize = 56;

pub struct PlanRows<'a> {
    pub plan: &'a Plan,
    pub(super) lanes: &'a Lanes,
    pub(super) scene: &'a Scene,
    pub(super) room: usize,
    id_width: usize,
    timeline: Option<Timeline>,
}

impl<'a> PlanRows<'a> {
    pub fn new(
        plan: &'a Plan,
        lanes: &'a Lanes,
        scene: &'a Scene,
        room: usize,
        zoom: bool,
    ) -> Self {
        let ids = plan.steps().iter().map(|step| step.id.as_ref().len());
        let id_width = ids.max().unwrap_or(0).min(room / 3);
        let timeline = zoom.then(|| Timeline::new(plan, scene.now));
        Self { plan, lanes, scene, room, id_width, timeline }
    }

    pub fn title(&self, unfolded: bool, id_style: ratatui::style::Style) -> Row {
        let (plan, status) = (self.plan, self.scene.state.status(self.plan));
        let mut left = vec![
            span(if unfolded { "▾ " } else { "▸ " }, DIM),
            span(&plan.header.id, id_style.patch(BOLD)),
            Span::raw(" "),
        ];
        if plan.header.agent != self.scene.agent {
            left.push(span(format!("@{} ", plan.header.agent), SPECIAL));
        }
        left.extend(plan.header.skill.iter().map(|skill| span(format!("{skill}: "), ACCENT)));
        left.push(span(one_line(plan.goal(), self.room), PLAIN));

        let (total, style) = (plan.steps().len(), theme::status(status));
        let done = total - plan.unsettled();
        let mut right = self.tally(None);
        match status {
            PlanStatus::Running if self.room >= WIDE => {
                right.extend(theme::bar(done as u64, total as u64, 10, style));
            }
            PlanStatus::Running => right.push(theme::spinner(self.scene.now)),
            PlanStatus::Completed if plan.undone().any(|place| plan.is_undone(place.step)) => {
                right.push(span("↶", ATTENTION));
            }
            PlanStatus::Completed => {
                right.push(span("✓", style));
                let undone_items = plan.undone().count() as u64;
                if undone_items > 0 {
                    right.push(span(format!(" {}↶", count(undone_items)), ATTENTION));
                }
            }
            _ => right.push(span(status.name(), style)),
        }
        right.push(span(format!(" {done}/{total}"), style));
        if self.room >= WIDE || matches!(status, PlanStatus::Running | PlanStatus::Completed) {
            right.push(self.figures(plan.busy_ms(self.scene.now), plan.progress().usage.tokens()));
        }
        columns(left, right, self.room)
    }

    pub(super) fn tally(&self, place: Option<UnitPlace>) -> Row {
        let tally = self.scene.tally(&Target::of(self.plan, place));
        tally.map(|tally| [marks::tally(tally), vec![Span::raw(" ")]].concat()).unwrap_or_default()
    }

    pub(super) fn figures(&self, ms: u64, tokens: u64) -> Span<'static> {
        let time = if ms < 1000 { format!("0.{}s", ms / 100) } else { duration(ms) };
        let tokens = if tokens > 0 { count(tokens) } else { String::new() };
        span(
            if self.room >= WIDE { format!(" {time:>6} {tokens:>6}") } else { format!(" {time}") },
            DIM,
        )
    }

    /// `cause` is the letter of the cause that it failed of.
    pub fn step(
        &self,
        at: usize,
        id_style: ratatui::style::Style,
        cause: Option<Span<'static>>,
        shows_items: bool,
    ) -> Row {
        let (step, lane) = (&self.plan.steps()[at], &self.lanes.rows[at]);
        let style = if matches!(step.unit.state, StepState::Discarded | StepState::Skipped) {
            DIM
        } else {
            PLAIN
        };
        let mut left = vec![
            span(format!("  {}", lane.left), DIM),
            theme::unit_symbol(self.outward_state(at), self.plan.is_undone(at), self.scene.now),
            span(format!("{} ", lane.right), DIM),
        ];
        left.extend(pad(vec![span(&step.id, id_style)], self.id_width));
        let description = one_line(self.plan.step_spec(at).title(), self.room);
        left.extend(step.listed().map(|_| span(if shows_items { " ▾" } else { " ▸" }, DIM)));
        left.extend(cause.into_iter().flat_map(|letter| [Span::raw(" "), letter]));
        left.extend(self.plan.is_undone(at).then(|| span(" undone", ATTENTION)));
        left.push(span(format!(" {description}"), style));

        let mut right = Row::new();
        if let Some(items) = step.listed().filter(|_| self.timeline.is_none()) {
            let has_bar = step.unit.state == StepState::Spread;
            right.extend(if has_bar && self.room >= ONE_ROW {
                self.progress(at, items, 12)
            } else {
                Self::counts(items, !has_bar)
            });
        } else if step.unit.replayed && self.timeline.is_none() {
            right.push(span("replayed", DIM));
        } else if step.unit.current.started.is_none() && step.unit.state == StepState::Pending {
            right.extend(self.awaited(at).filter(|_| self.room >= WIDE || self.timeline.is_some()));
        }
        if step.unit.current.started.is_some() && (right.is_empty() || self.room >= WIDE) {
            right.push(
                self.figures(step.unit.elapsed_ms(self.scene.now), step.unit.usage().tokens()),
            );
        }
        let Some(timeline) = &self.timeline else {
            return columns(left, [self.tally(Some(at.into())), right].concat(), self.room);
        };
        let chart = self.room * 2 / 5;
        let text = self.room.saturating_sub(chart + 16);
        let right = columns(Row::new(), fit(right, 14), 15);
        [pad(left, text), vec![Span::raw(" ")], timeline.bar(at, step.unit.state, chart), right]
            .concat()
    }

    /// What a step that has not begun is waiting for.
    fn awaited(&self, at: usize) -> Option<Span<'static>> {
        let dependencies =
            self.plan.graph().dependencies(at).iter().map(|&on| &self.plan.steps()[on]);
        let mut open = dependencies.filter(|step| !step.unit.state.is_settled());
        let text = match (open.next(), open.count()) {
            (None, _) if self.plan.may_run() => "queued".to_owned(),
            (None, _) => return None,
            (Some(only), 0) => format!("after {}", one_line(only.id.as_ref(), 16)),
            (Some(_), others) => format!("after {} steps", others + 1),
        };
        Some(span(text, DIM))
    }

    /// Line `line` of the `lines` under a step: its last output, or why it is not running.
    pub fn detail(&self, at: usize, line: usize, lines: usize) -> Row {
        let (step, job) = (&self.plan.steps()[at], self.plan.job(at));
        let room = self.room.saturating_sub(self.lanes.width + 3);
        let mut rows = match step.unit.state {
            StepState::Failed | StepState::Tolerated => {
                let error = step.unit.current.error.as_deref().unwrap_or("failed");
                let mut rows = wrap(&[span(one_line(error, 400), BAD)], room);
                let rest = rows.split_off((lines - 1).min(rows.len())).join(&Span::raw(" "));
                rows.push(rest);
                rows
            }
            StepState::Waiting => {
                let mut questions = self.scene.state.questions.iter();
                let asked = questions.find(|question| question.origin.job().as_ref() == Some(&job));
                let title = asked.map(|question| question.ask.title()).unwrap_or_default();
                vec![vec![span(format!("needs you: {title}"), SPECIAL)]]
            }
            StepState::Delegated => {
                let awaited = text::list(step.unit.current.tape.awaited().map(ToString::to_string));
                vec![vec![span(format!("waits for {awaited}"), DIM)]]
            }
            StepState::Running => {
                let mut rows: Vec<Row> = self.scene.activity(&job).into_iter().collect();
                let streamed = self.scene.streams.get(&job).map_or("", |stream| stream.latest());
                rows.extend(last_rows(streamed, room, lines - rows.len()));
                if rows.is_empty() {
                    rows.push(vec![span("waiting for the model…", ASIDE)]);
                }
                rows
            }
            _ => Vec::new(),
        };
        let margin = span(format!("  {} ", self.lanes.rows[at].below), DIM);
        let row = rows.get_mut(line).map(std::mem::take).unwrap_or_default();
        [vec![margin], fit(row, room)].concat()
    }
}

/// The last `most` rows of `text`, leaving out blank ones.
fn last_rows(text: &str, room: usize, most: usize) -> Vec<Row> {
    const BYTES: usize = 1024;
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty());
    let rows = lines.flat_map(|line| {
        // Cutting at whole multiples keeps a growing line's rows from shifting at every word.
        let start = line.floor_char_boundary((line.len() / BYTES).saturating_sub(1) * BYTES);
        wrap(&[span(line[start..].trim(), ASIDE)], room).into_iter().rev()
    });
    let mut rows: Vec<Row> = rows.take(most).collect();
    rows.reverse();
    rows
}

/// In a narrower pane, the bar goes under its step.
pub const ONE_ROW: usize = 84;

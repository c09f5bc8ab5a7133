//! The events pane: a window onto the log, which slides as the operator scrolls.

use std::collections::BTreeMap;
use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

use super::Border;
use crate::input::Editor;
use crate::scene::Scene;
use crate::text::{Row, fit, put, span};
use crate::theme::{ACCENT, ATTENTION, BAD, CHOSEN, DIM, GOOD, HEADING, PLAIN, SPECIAL};
use reyn_core::state::EventQuery;
use reyn_protocol::{Event, EventKind, PlanId, Seq, StepId};

const PAGE: usize = 300;
const WINDOW: usize = 4 * PAGE;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct EventsPane {
    /// Consecutive matches of `filter`.
    window: BTreeMap<Seq, Arc<Event>>,
    filter: EventQuery,
    /// Whether the log has no more matches before the window, and none after it.
    at_start: bool,
    detached: bool,
    /// Counts the times the window was emptied, so that a page asked for before is dropped.
    generation: u64,
    loading: bool,
    /// Without one, the pane follows the newest event.
    selected: Option<Seq>,
    top: Seq,
    area: Rect,
    /// Ignore what the plans pane has selected.
    pub shows_all: bool,
    /// Present while the operator types the filter.
    pub editor: Option<Editor>,
}

/// A page that has been asked for.
pub struct WantedPage {
    pub query: EventQuery,
    generation: u64,
}

impl EventsPane {
    pub fn words(&self) -> &str {
        &self.filter.words
    }

    /// Clearing the words keeps the selected event, so that a match can be seen among its neighbours.
    pub fn filter_words(&mut self, words: String) {
        if words != self.filter.words {
            let kept = self.selected.filter(|_| words.is_empty()).and(self.selected_event());
            self.filter.words = words;
            self.follow();
            self.restart();
            if let Some(event) = kept {
                (self.selected, self.detached) = (Some(event.seq), true);
                self.window.insert(event.seq, event);
            }
        }
    }

    pub fn narrow(&mut self, plan: Option<PlanId>, step: Option<StepId>) {
        if (&plan, &step) != (&self.filter.plan, &self.filter.step) {
            (self.filter.plan, self.filter.step, self.selected) = (plan, step, None);
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.window.clear();
        (self.at_start, self.detached) = (false, false);
        self.generation += 1;
    }

    pub fn add(&mut self, event: &Arc<Event>) {
        if !self.detached && self.filter.matches(event) {
            self.window.insert(event.seq, Arc::new(event.abridged()));
            self.trim();
        }
    }

    /// Drops events from whichever end is further from the selection.
    fn trim(&mut self) {
        if self.window.len() <= WINDOW + PAGE {
            return;
        }
        let drops_oldest = self.newer().count() < self.window.len() / 2;
        while self.window.len() > WINDOW {
            if drops_oldest {
                self.window.pop_first()
            } else {
                self.window.pop_last()
            };
        }
        (self.at_start, self.detached) =
            (self.at_start && !drops_oldest, self.detached || !drops_oldest);
        self.generation += 1;
    }

    fn newer(&self) -> impl Iterator<Item = Seq> {
        self.window.range(self.selected.unwrap_or(Seq::MAX)..).skip(1).map(|(seq, _)| *seq)
    }

    /// The page to read next, if the selection is near an open end. `newest` is the last event seen.
    pub fn wanted(&mut self, newest: Seq) -> Option<WantedPage> {
        let newer = self.newer().count();
        let mut query = EventQuery { limit: PAGE, before: Some(newest + 1), ..self.filter.clone() };
        if self.loading {
            return None;
        } else if !self.at_start && self.window.len() - newer < PAGE / 2 {
            query.before = self.window.keys().next().copied().or(query.before);
        } else if self.detached && newer < PAGE / 2 {
            query.after = Some(self.window.keys().next_back().copied().unwrap_or(0));
        } else {
            return None;
        }
        self.loading = true;
        Some(WantedPage { query, generation: self.generation })
    }

    pub fn receive(&mut self, wanted: &WantedPage, page: Vec<Event>, newest: Seq) {
        self.loading = false;
        if wanted.generation != self.generation {
            return;
        }
        let is_last = page.len() < PAGE;
        if wanted.query.after.is_none() {
            self.at_start = is_last;
        } else if is_last && wanted.query.before == Some(newest + 1) {
            self.detached = false;
        }
        self.window.extend(page.into_iter().map(|event| (event.seq, Arc::new(event))));
        self.trim();
    }

    pub fn selected_event(&self) -> Option<Arc<Event>> {
        let older = self.window.range(..=self.selected.unwrap_or(Seq::MAX)).next_back();
        older.or(self.window.first_key_value()).map(|(_, event)| Arc::clone(event))
    }

    pub fn page(&self) -> isize {
        (self.area.height as isize - 1).max(1)
    }

    /// Moving down from the newest event follows again.
    pub fn move_by(&mut self, rows: isize) {
        let Some(from) = self.selected_event().map(|event| event.seq) else { return };
        let count = rows.unsigned_abs() + 1;
        self.selected = if rows < 0 {
            self.window.range(..=from).rev().take(count).last().map(|(seq, _)| *seq)
        } else {
            let reached = self.window.range(from..).take(count).last().map(|(seq, _)| *seq);
            reached.filter(|reached| *reached != from || self.detached)
        };
    }

    pub fn show_first(&mut self) {
        if !self.at_start {
            self.restart();
            (self.at_start, self.detached) = (true, true);
        }
        self.selected = Some(0);
    }

    pub fn follow(&mut self) {
        self.selected = None;
        if self.detached {
            self.restart();
        }
    }

    pub fn toggle_follow(&mut self) {
        match self.selected {
            Some(_) => self.follow(),
            None => self.selected = Some(self.selected_event().map_or(0, |event| event.seq)),
        }
    }

    /// Selects the event on line `y`. Gives whether it was selected already.
    pub fn click(&mut self, y: u16) -> bool {
        let line = y.checked_sub(self.area.y).filter(|line| *line < self.area.height);
        let found = line.and_then(|line| self.window.range(self.top..).nth(line.into()));
        found.is_some_and(|(seq, _)| self.selected.replace(*seq) == Some(*seq))
    }

    fn note(&self) -> String {
        let EventQuery { plan, step, words, .. } = &self.filter;
        let plan = plan.iter().map(|plan| format!("plan {plan}"));
        let step = step.iter().map(ToString::to_string);
        let words = (!words.is_empty()).then(|| format!("/{words}"));
        plan.chain(step).chain(words).collect::<Vec<_>>().join(" ")
    }

    /// Gives the place of the caret while the filter is typed.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        scene: &Scene,
        focused: bool,
    ) -> Option<Position> {
        let selected = self.selected_event().map_or(0, |event| event.seq);
        let place = format!("not following · {selected} of {}", scene.state.seq);
        let corner = self.selected.map(|_| span(place, ATTENTION)).into_iter().collect();
        let inner =
            Border { title: "Events", focused, note: self.note(), corner }.draw(buffer, area);
        let height = inner.height.saturating_sub(self.editor.is_some().into());
        self.area = Rect { x: inner.x.saturating_sub(1), width: inner.width + 1, height, ..inner };
        self.area = self.area.intersection(area);

        let lowest_top = |last: Seq| {
            let above = self.window.range(..=last).rev().take(height.max(1).into());
            above.last().map_or(0, |(seq, _)| *seq)
        };
        self.top = self.top.min(lowest_top(Seq::MAX)).min(selected).max(lowest_top(selected));
        for (line, (seq, event)) in self.window.range(self.top..).take(height.into()).enumerate() {
            let row = self.row(event, scene, focused && *seq == selected);
            put(buffer, self.area, line, &fit(row, self.area.width.into()));
        }
        if self.window.is_empty() {
            let text = if self.loading {
                "Reading…"
            } else if self.note().is_empty() {
                "No events yet."
            } else {
                "No event matches."
            };
            put(buffer, inner, 0, &[span(text, DIM)]);
        }

        let input = Rect { y: inner.y + height, height: inner.height - height, ..inner };
        let laid = self.editor.as_mut()?.lay_out(input.width.saturating_sub(2), 1);
        put(buffer, input, 0, &[span("/ ", HEADING)]);
        laid.draw(buffer, Rect { x: input.x + 2, width: input.width.saturating_sub(2), ..input })
    }

    fn row(&self, event: &Event, scene: &Scene, selected: bool) -> Row {
        let time = event.ts.to_zoned_datetime(scene.zone.clone()).strftime("%H:%M:%S").to_string();
        let is_wide = self.area.width >= 64;
        let mut row = vec![
            span(if selected { "›" } else { " " }, HEADING),
            span(time, if selected { CHOSEN } else { DIM }),
            span(
                format!(" {:1$} ", event.kind.name(), if is_wide { 21 } else { 0 }),
                style(&event.kind),
            ),
        ];
        let subject = &event.subject;
        if subject.agent != scene.agent {
            row.push(span(format!("@{} ", subject.agent), SPECIAL));
        }
        let names_plan = self.filter.plan.is_none() && (is_wide || subject.step_id.is_none());
        let plan = subject.plan_id.iter().filter(|_| names_plan).map(AsRef::<str>::as_ref);
        let step = subject.step_id.iter().filter(|_| self.filter.step.is_none()).map(AsRef::as_ref);
        row.extend(plan.chain(step).map(|id| span(format!("{id} "), PLAIN)));
        row.extend(subject.item.iter().map(|item| span(format!("[{item:.24}] "), PLAIN)));
        row.push(span(event.detail(), DIM));
        row
    }
}

fn style(kind: &EventKind) -> Style {
    match kind {
        EventKind::ToolCompleted { result, .. } if result.is_error => BAD,
        EventKind::TurnFailed { .. }
        | EventKind::ChainTimeout { .. }
        | EventKind::PlanStepFailed { .. }
        | EventKind::PlanFailed { .. } => BAD,
        EventKind::PlanStepCompleted { .. }
        | EventKind::PlanCompleted { .. }
        | EventKind::AgentMessage { .. } => GOOD,
        EventKind::QuestionAsked { .. }
        | EventKind::QuestionAnswered { .. }
        | EventKind::MergeConflicted { .. }
        | EventKind::ToolOutcomeUnknown { .. } => SPECIAL,
        EventKind::PlanPaused
        | EventKind::PlanInterrupted
        | EventKind::PlanAborted { .. }
        | EventKind::PlanStepDiscarded
        | EventKind::PlanStepsCleared { .. }
        | EventKind::TurnStopped { .. }
        | EventKind::Notice { .. } => ATTENTION,
        EventKind::PlanStarted { .. }
        | EventKind::PlanStepStarted
        | EventKind::PlanResumed { .. }
        | EventKind::RoutingDecided(_)
        | EventKind::AgentMessageSent { .. } => ACCENT,
        _ => PLAIN,
    }
}

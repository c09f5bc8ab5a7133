//! The whole screen: header, panes, footer, and any overlay.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::Span;

use super::App;
use crate::input::{KeyAction, KeyContext};
use crate::marks;
use crate::overlay;
use crate::text::{Row, columns, fit, put, row_width, span};
use crate::theme::{self, ACCENT, ATTENTION, BAD, BADGE, BOLD, DIM, HEADING, PLAIN};
use reyn_core::state::PlanStatus;
use reyn_protocol::Fullness;

/// On a smaller screen, only the pane with the focus is shown.
const COLUMNS_FOR_ALL: u16 = 64;
const ROWS_FOR_ALL: u16 = 10;
/// In percent. A compaction comes soon after.
const NEARLY_FULL: u64 = 60;

impl App {
    /// Gives the place of the caret.
    pub fn draw(&mut self, buffer: &mut Buffer) -> Option<Position> {
        let bars = Constraint::Length(u16::from(buffer.area.height >= 6));
        let [header, body, footer] =
            Layout::vertical([bars, Constraint::Fill(1), bars]).areas(buffer.area);
        let room = usize::from(body.width).saturating_sub(1);
        if body.width < 8 || body.height < 3 {
            put(buffer, buffer.area, 0, &[span("reyn", HEADING)]);
            return None;
        }
        self.link_panes();
        let summary = self.summary.as_mut();
        let panes = summary.map_or(body, |summary| summary.draw(buffer, body, &self.scene));
        self.areas = self.arrange(panes);
        let mut caret = None;
        for &(pane, area) in &self.areas {
            let focused = pane == self.focus && self.overlay.is_none();
            match pane {
                KeyContext::Plans => {
                    self.plans.draw(buffer, area, &self.scene, focused, self.is_zoomed);
                }
                KeyContext::Events => {
                    caret = caret.or(self.events.draw(buffer, area, &self.scene, focused));
                }
                _ => caret = self.chat.draw(buffer, area, &self.scene, focused),
            }
        }
        if let Some(open) = &mut self.overlay {
            overlay::refresh(open, &self.scene);
            caret = open.draw(buffer, body, &self.scene.painter);
        }
        put(buffer, header, 0, &self.header(room));
        put(buffer, footer, 0, &self.footer(room));
        caret
    }

    fn arrange(&self, body: Rect) -> Vec<(KeyContext, Rect)> {
        if self.is_zoomed || body.width < COLUMNS_FOR_ALL || body.height < ROWS_FOR_ALL {
            return vec![(self.focus, body)];
        }
        let [chat, side] = Layout::horizontal([Constraint::Fill(1); 2]).areas(body);
        let [plans, events] =
            Layout::vertical([Constraint::Fill(3), Constraint::Fill(2)]).areas(side);
        vec![(KeyContext::Chat, chat), (KeyContext::Plans, plans), (KeyContext::Events, events)]
    }

    fn header(&self, room: usize) -> Row {
        let state = &self.scene.state;
        let dot = || span(" · ", DIM);
        let mut news = Row::new();
        if self.auto == Some(true) {
            news.extend([dot(), span("auto", ATTENTION)]);
        }
        if let running @ 1.. =
            state.plans.values().filter(|p| state.status(p) == PlanStatus::Running).count()
        {
            news.extend([dot(), span(format!("{running} running"), ACCENT)]);
        }
        if let asked @ 1.. = state.questions.len() {
            news.extend([dot(), span(format!(" {asked} needs you "), BADGE)]);
        }
        // The pane says so under each step, but only if it has the room.
        if let Some(retry) = self.scene.next_retry() {
            news.extend([dot(), span(retry, ATTENTION)]);
        }
        if let Some(trouble) = self.engine.trouble() {
            news.extend([dot(), span(trouble, BAD.patch(BOLD))]);
        }
        let model = match (&self.model.name, self.model.is_builtin) {
            (_, true) => {
                span(format!("built-in model (small, {})", self.model.languages), ATTENTION)
            }
            (Some(name), _) => span(name, PLAIN),
            (None, _) => span("no model", ATTENTION),
        };
        let mut spent = vec![span(state.spend.total.to_string(), DIM)];
        let shown = state.conversations.get(&self.scene.conversation_id());
        if let Some(percent) = shown.and_then(|own| own.fullness).map(Fullness::percent) {
            let style = if percent >= NEARLY_FULL { ATTENTION } else { DIM };
            spent.splice(..0, [span(format!("context {percent}%"), style), dot()]);
        }
        let names =
            vec![span(" reyn", HEADING), dot(), span(&self.scene.agent, PLAIN), dot(), model];
        let names =
            fit(names, room.saturating_sub(row_width(&news) + row_width(&spent) + 1).max(5));
        columns([names, news].concat(), spent, room)
    }

    fn footer(&self, room: usize) -> Row {
        let indented = |row: Row| fit([vec![Span::raw(" ")], row].concat(), room);
        if let Some(toast) = &self.toast {
            return indented(vec![toast.clone()]);
        }
        if let Some(download) = &self.download {
            return indented(
                [vec![theme::spinner(self.scene.now), Span::raw(" ")], self.scene.delay(download)]
                    .concat(),
            );
        }
        if self.overlay.is_some() {
            return Row::new();
        }
        // The last hint is kept, as it leads to all the others.
        let mut hints = self.hints();
        while hints.len() > 1 && row_width(&marks::hints(&hints)) >= room {
            hints.remove(hints.len() - 2);
        }
        indented(marks::hints(&hints))
    }

    fn hints(&self) -> Vec<(String, String)> {
        let fixed = |hints: &[(&str, &str)]| {
            hints.iter().map(|(key, what)| ((*key).into(), (*what).into())).collect()
        };
        let state = &self.scene.state;
        let mut actions = match self.focus {
            KeyContext::Chat if self.chat.search.is_some() => {
                return fixed(&[("up", "older"), ("down", "newer"), ("esc", "close")]);
            }
            KeyContext::Chat if self.chat.completion.is_some() => {
                return fixed(&[("tab", "complete"), ("up down", "choose"), ("esc", "close")]);
            }
            KeyContext::Events if self.events.editor.is_some() => {
                return fixed(&[("enter", "keep the filter"), ("esc", "clear it")]);
            }
            KeyContext::Plans => self.plan_hints(),
            KeyContext::Events => vec![
                (KeyAction::Record, "record"),
                (KeyAction::Filter, "filter"),
                (KeyAction::Follow, "follow"),
                (KeyAction::Jump, "go to"),
                (
                    KeyAction::AllEvents,
                    if self.events.shows_all { "selected plan" } else { "all plans" },
                ),
                (KeyAction::NextPane, "next pane"),
                (KeyAction::Zoom, "zoom"),
            ],
            _ => vec![
                (KeyAction::Send, "send"),
                (KeyAction::NextPane, "next pane"),
                (KeyAction::Newline, "new line"),
                (KeyAction::Search, "search"),
                (KeyAction::CopyMessage, "copy"),
                (KeyAction::Details, "details"),
                (KeyAction::Editor, "editor"),
            ],
        };
        if self.focus == KeyContext::Chat
            && state.turn_to_stop(&self.scene.conversation_id()).is_some()
        {
            actions.insert(0, (KeyAction::Stop, "stop"));
        }
        if !state.questions.is_empty() {
            actions.insert(0, (KeyAction::Inbox, "answer"));
        }
        actions.push((KeyAction::Help, "help"));
        let hint = |(action, what): (KeyAction, &str)| {
            (self.scene.keymap.label(action, self.focus), what.to_owned())
        };
        actions.into_iter().map(hint).filter(|(key, _)| !key.is_empty()).collect()
    }

    fn plan_hints(&self) -> Vec<(KeyAction, &'static str)> {
        let state = &self.scene.state;
        let Some(target) = self.plans.selected(state) else {
            return vec![(KeyAction::NextPane, "next pane")];
        };
        let mut actions = vec![
            (KeyAction::Inspect, "inspect"),
            (KeyAction::Rerun, "re-run"),
            (KeyAction::Tell, "tell"),
        ];
        if self.scene.tally(&target).is_some() {
            actions.splice(1..1, [(KeyAction::Diff, "diff"), (KeyAction::Undo, "undo")]);
        }
        actions.extend(target.step.as_ref().map(|_| (KeyAction::Edit, "edit")));
        match state.status(&state.plans[&target.plan]) {
            PlanStatus::Running | PlanStatus::Waiting => actions.push((KeyAction::Pause, "pause")),
            PlanStatus::Completed => {}
            _ => actions.push((KeyAction::Pause, "continue")),
        }
        let zoom = if self.is_zoomed { "unzoom" } else { "timeline" };
        actions.extend([
            (KeyAction::Discard, "discard"),
            (KeyAction::Zoom, zoom),
            (KeyAction::NextPane, "next pane"),
        ]);
        actions.push((KeyAction::Copy, "copy"));
        actions
    }
}

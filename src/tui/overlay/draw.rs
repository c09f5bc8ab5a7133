//! How an overlay looks. The controls get their rows first, and the text gets what is left.

use crossterm::event::KeyCode;
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::style::Modifier;

use super::{Button, Controls, Form, Menu, OperatorAction, Overlay};
use crate::input::Composer;
use crate::marks;
use crate::panes::Border;
use crate::text::{Painter, Row, columns, put, row_width, span, wrap};
use crate::theme::{ACCENT, BAD, BOLD, DIM, HEADING, PLAIN};

const WIDTH: u16 = 76;
const TALL_WIDTH: u16 = 110;
const MENU_ROWS: usize = 12;

impl Overlay {
    /// Gives the place of the caret.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        within: Rect,
        painter: &Painter,
    ) -> Option<Position> {
        let width = within.width.min(if self.is_tall { TALL_WIDTH } else { WIDTH });
        let (room, most) = (width.saturating_sub(4), within.height.saturating_sub(2));
        let mut closing: Vec<Row> =
            self.error.iter().flat_map(|e| wrap(&[span(e, BAD)], room.into())).collect();
        closing.extend(self.hints(room.into()));
        let left = most.saturating_sub(closing.len() as u16 + 1);
        let controls = self.controls.height(room, left * 2 / 3);
        let gap = u16::from(controls > 0);
        let left = left.saturating_sub(controls + gap);
        let text = if self.is_tall { left } else { self.body.height(room, left) };
        let rows = [text, gap.min(text), controls, 1, closing.len() as u16];
        let height = Constraint::Length(rows.iter().sum::<u16>() + 2);
        let area = within.centered(Constraint::Length(width), height);

        clear(buffer, within, area);
        let inner = area.inner(ratatui::layout::Margin::new(2, 1));
        let [body, _, middle, _, bottom] =
            Layout::vertical(rows.map(Constraint::Length)).areas(inner);
        self.body.draw(buffer, body, painter);
        let more = if self.body.has_more_below() { "↓ more: pagedown" } else { "" };
        Border {
            title: &self.title,
            focused: true,
            corner: vec![span(more, ACCENT)],
            ..Border::default()
        }
        .draw(buffer, area);
        for (line, row) in closing.iter().enumerate() {
            put(buffer, bottom, line, row);
        }
        match &mut self.controls {
            Controls::None => None,
            Controls::Menu(menu) => menu.draw(buffer, middle, &mut self.listed),
            Controls::Form(form) => form.draw(buffer, middle),
        }
    }

    fn hints(&self, room: usize) -> Vec<Row> {
        let own: &[(&str, &str)] = match &self.controls {
            Controls::None => &[],
            Controls::Menu(_) => &[("up down", "choose"), ("enter", "confirm")],
            Controls::Form(form) if form.fields.len() > 1 => &[
                ("enter", "confirm"),
                ("tab", "next field"),
                ("ctrl+j", "new line"),
                ("ctrl+g", "editor"),
            ],
            Controls::Form(_) => {
                &[("enter", "confirm"), ("ctrl+j", "new line"), ("ctrl+g", "editor")]
            }
        };
        let own = own.iter().map(|(key, what)| ((*key).to_owned(), (*what).to_owned()));
        let labelled = self.buttons.iter().filter(|button| !button.label.is_empty());
        let buttons = labelled.map(|button| (button.key_name(), button.label.clone()));
        let closes =
            self.buttons.iter().any(|button| matches!(button.deed, OperatorAction::Nothing));
        let close = (!closes).then(|| ("esc".to_owned(), "close".to_owned()));
        let mut rows: Vec<Vec<_>> = Vec::new();
        for hint in own.chain(buttons).chain(close) {
            let fits = |row: &&mut Vec<_>| {
                row_width(&marks::hints(&[&row[..], std::slice::from_ref(&hint)].concat())) <= room
            };
            match rows.last_mut().filter(fits) {
                Some(row) => row.push(hint),
                None => rows.push(vec![hint]),
            }
        }
        rows.iter().map(|row| marks::hints(row)).collect()
    }
}

impl Button {
    fn key_name(&self) -> String {
        match self.key {
            Some(KeyCode::Char(letter)) => letter.to_string(),
            Some(KeyCode::Enter) => "enter".to_owned(),
            Some(key) => key.to_string().to_lowercase(),
            None => String::new(),
        }
    }
}

impl Controls {
    fn height(&mut self, room: u16, most: u16) -> u16 {
        match self {
            Self::None => 0,
            Self::Menu(menu) => {
                let items = menu.items.len().min(MENU_ROWS) as u16;
                (items + u16::from(menu.filter.is_some())).min(most.max(3))
            }
            Self::Form(form) => {
                let share = (most.saturating_sub(3 * (form.fields.len() as u16 - 1))).max(2) - 1;
                let fields = form.fields.iter_mut();
                fields
                    .map(|(_, field)| {
                        field.editor.lay_out(room.saturating_sub(2), share).height + 1
                    })
                    .sum()
            }
        }
    }
}

impl Menu {
    fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        listed: &mut (Rect, usize),
    ) -> Option<Position> {
        let input = Constraint::Length(self.filter.is_some().into());
        let [input, list] = Layout::vertical([input, Constraint::Fill(1)]).areas(area);
        let first = (self.selected.unwrap_or(0) + 1).saturating_sub(list.height.into());
        *listed = (list, first);
        let shown = self.shown();
        for (at, item) in shown.iter().enumerate().skip(first).take(list.height.into()) {
            let (mark, style) =
                if self.selected == Some(at) { ("› ", HEADING) } else { ("  ", PLAIN) };
            let key = item.key.map(|_| span(format!("{}  ", item.key_name()), HEADING));
            let label =
                [span(mark, style)].into_iter().chain(key).chain([span(&item.label, style)]);
            put(
                buffer,
                list,
                at - first,
                &columns(label.collect(), vec![span(&item.detail, DIM)], list.width.into()),
            );
        }
        let is_empty = shown.is_empty();
        let filter = self.filter.as_mut()?;
        if is_empty {
            let advice =
                filter.unlisted.map_or("Nothing fits", |_| "Not listed; enter uses it as typed");
            put(buffer, list, 0, &[span(format!("  {advice}"), DIM)]);
        }
        let caret = text_box(buffer, input, &mut filter.field, true).1;
        let hint = if filter.field.editor.is_empty() { filter.hint } else { "" };
        put(buffer, input, 0, &[span("❯ ", HEADING), span(hint, DIM)]);
        caret
    }
}

impl Form {
    fn draw(&mut self, buffer: &mut Buffer, mut area: Rect) -> Option<Position> {
        let (count, mut caret) = (self.fields.len(), None);
        for (at, (label, field)) in self.fields.iter_mut().enumerate() {
            let is_active = at == self.at;
            put(buffer, area, 0, &[span(label, if is_active { BOLD } else { DIM })]);
            let height = area.height.saturating_sub(1 + 2 * (count - 1 - at) as u16);
            let (used, place) =
                text_box(buffer, Rect { y: area.y + 1, height, ..area }, field, is_active);
            caret = caret.or(place.filter(|_| is_active));
            area =
                Rect { y: area.y + used + 1, height: area.height.saturating_sub(used + 1), ..area };
        }
        caret
    }
}

/// Gives the rows that it took, and the place of its caret.
fn text_box(
    buffer: &mut Buffer,
    area: Rect,
    field: &mut Composer,
    is_active: bool,
) -> (u16, Option<Position>) {
    let text = Rect { x: area.x + 2, width: area.width.saturating_sub(2), ..area };
    let laid = field.editor.lay_out(text.width, text.height);
    put(buffer, area, 0, &[span("❯ ", if is_active { HEADING } else { DIM })]);
    (laid.height, laid.draw(buffer, text))
}

/// Empties `area`, and dims the rest of `within`.
fn clear(buffer: &mut Buffer, within: Rect, area: Rect) {
    for at in within.positions() {
        let cell = &mut buffer[at];
        // The second half of a wide character would cover the border.
        let reaches_in = area.contains(Position::new(at.x + cell.cell_width().max(1) - 1, at.y));
        if area.contains(at) || reaches_in {
            cell.reset();
        } else {
            cell.modifier = Modifier::DIM;
        }
    }
}

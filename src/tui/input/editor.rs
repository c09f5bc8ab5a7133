//! A text box: `ratatui-textarea`, made to edit whole graphemes, to grow with its text, and to
//! leave the caret to the terminal's real cursor, where an input method expects it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Modifier;
use ratatui::widgets::Widget;
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_segmentation::UnicodeSegmentation;

use super::typed_character;
use crate::theme::PLAIN;

/// Marks the caret's cell while the text is laid out. It never reaches the screen.
const CARET: Modifier = Modifier::RAPID_BLINK;

pub struct Editor {
    area: TextArea<'static>,
}

/// An editor's visible rows.
pub struct VisibleRows {
    cells: Buffer,
    caret: Position,
    pub height: u16,
}

impl Default for Editor {
    fn default() -> Self {
        Self::new("")
    }
}

impl Editor {
    pub fn new(text: &str) -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(PLAIN);
        area.set_cursor_style(PLAIN.add_modifier(CARET));
        let mut editor = Self { area };
        editor.insert(text);
        editor
    }

    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn insert(&mut self, text: &str) {
        self.area.insert_str(unix_lines(text));
    }

    /// The caret's line, split at the caret.
    pub fn around_caret(&self) -> (&str, &str) {
        let DataCursor(row, column) = self.area.cursor();
        let line = &self.area.lines()[row];
        line.split_at(line.char_indices().nth(column).map_or(line.len(), |(byte, _)| byte))
    }

    pub fn is_on_first_line(&self) -> bool {
        self.area.cursor().0 == 0
    }

    pub fn delete_before(&mut self, characters: usize) {
        for _ in 0..characters {
            self.area.delete_char();
        }
    }

    /// Gives false if the key neither moved the caret nor changed the text.
    pub fn key(&mut self, key: KeyEvent) -> bool {
        let caret = self.area.cursor();
        let (before, after) = self.around_caret();
        let length = |grapheme: Option<&str>| grapheme.map_or(1, |text| text.chars().count());
        let previous = length(before.graphemes(true).next_back());
        let next = length(after.graphemes(true).next());
        let modifiers = key.modifiers - KeyModifiers::SHIFT;
        let (plain, control) = (modifiers.is_empty(), modifiers == KeyModifiers::CONTROL);
        let is = |code, letter| {
            (plain && key.code == code) || (control && key.code == KeyCode::Char(letter))
        };
        let mut changed = true;
        if let Some(character) = typed_character(key) {
            self.area.insert_char(character);
        } else if is(KeyCode::Backspace, 'h') && caret != (0, 0) {
            self.delete_before(previous);
        } else if is(KeyCode::Delete, 'd') {
            changed = self.area.delete_str(next);
        } else if control && key.code == KeyCode::Char('u') {
            changed = self.area.delete_line_by_head();
        } else if control && matches!(key.code, KeyCode::Char('_' | '7' | '/' | '-')) {
            changed = self.area.undo();
        } else if is(KeyCode::Left, 'b') {
            self.step(-(previous as isize));
            changed = false;
        } else if is(KeyCode::Right, 'f') {
            self.step(next as isize);
            changed = false;
        } else {
            changed = self.area.input(KeyEvent::new(key.code, modifiers));
        }
        self.leave_grapheme();
        changed || caret != self.area.cursor()
    }

    /// The text area's own steps go by cells, and so miss characters that have no width.
    pub fn step(&mut self, characters: isize) {
        let DataCursor(row, column) = self.area.cursor();
        let (row, column) = match column.checked_add_signed(characters) {
            Some(column) if column <= self.area.lines()[row].chars().count() => (row, column),
            Some(_) if row + 1 < self.area.lines().len() => (row + 1, 0),
            None if row > 0 => (row - 1, usize::MAX),
            _ => return,
        };
        self.jump(row, column);
    }

    fn jump(&mut self, row: usize, column: usize) {
        let clamped = |place| u16::try_from(place).unwrap_or(u16::MAX);
        self.area.move_cursor(CursorMove::Jump(clamped(row), clamped(column)));
    }

    /// Moving by rows or words, or joining two pieces, can leave the caret inside a grapheme.
    fn leave_grapheme(&mut self) {
        let DataCursor(row, column) = self.area.cursor();
        let mut boundary = 0;
        for grapheme in self.area.lines()[row].graphemes(true) {
            if boundary >= column {
                break;
            }
            boundary += grapheme.chars().count();
        }
        if boundary > column {
            self.step((boundary - column) as isize);
        }
    }

    /// Lays the text out in at most `most` rows. The last column is kept free for the caret.
    pub fn lay_out(&mut self, width: u16, most: u16) -> VisibleRows {
        let bounds = Rect::new(0, 0, width.saturating_sub(1).max(2), most.max(1));
        let mut cells = Buffer::empty(bounds);
        self.area.render(bounds, &mut cells);
        let top = self.area.scroll_offset().0;
        let mut height = self.rows_from(top, bounds.height);
        if top > 0 && height < bounds.height {
            let back = top.min(bounds.height - height);
            // Scrolling puts the caret back by its cell, which misplaces it after joined characters.
            let DataCursor(row, column) = self.area.cursor();
            self.area.scroll((-(back as i16), 0));
            self.jump(row, column);
            cells.reset();
            self.area.render(bounds, &mut cells);
            height += back;
        }
        let row =
            (self.area.screen_cursor().row as u16).saturating_sub(self.area.scroll_offset().0);
        let marked = bounds.positions().find(|at| cells[*at].modifier.contains(CARET));
        for cell in &mut cells.content {
            cell.modifier.remove(CARET);
        }
        VisibleRows { cells, caret: marked.unwrap_or(Position::new(bounds.width, row)), height }
    }

    /// How many of the `most` rows from `top` on hold text. Rows past the end map to the last one.
    fn rows_from(&self, top: u16, most: u16) -> u16 {
        let start = |row: u16| self.area.screen_to_data(usize::from(top) + usize::from(row), 0);
        let end = self.area.screen_to_data(usize::MAX, 0);
        (0..most).find(|&row| start(row) == end).map_or(most, |row| row + 1)
    }
}

impl VisibleRows {
    /// Gives the place for the terminal's cursor.
    pub fn draw(&self, buffer: &mut Buffer, area: Rect) -> Option<Position> {
        let place = |at: Position| Position::new(area.x + at.x, area.y + at.y);
        for at in self.cells.area.positions().filter(|at| area.contains(place(*at))) {
            buffer[place(at)] = self.cells[at].clone();
        }
        Some(place(self.caret)).filter(|caret| area.contains(*caret))
    }
}

/// Terminals send a pasted line break as LF, CR or both.
pub fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GRAPHEMES: [&str; 8] = ["a", " ", "語", "ｶﾞ", "か\u{3099}", "👩‍👩‍👧", "🇯🇵", "\n"];

    proptest! {
        #![proptest_config(reyn_core::testing::seeded())]

        #[test]
        fn editing_treats_each_grapheme_as_one(keys in prop::collection::vec(0usize..12, 0..40)) {
            let (mut editor, mut model, mut caret) = (Editor::default(), Vec::new(), 0);
            for key in keys {
                let mut press = |code| editor.key(KeyEvent::from(code));
                match key {
                    8 => {
                        press(KeyCode::Backspace);
                        if caret > 0 {
                            caret -= 1;
                            model.remove(caret);
                        }
                    }
                    9 => {
                        press(KeyCode::Delete);
                        model.drain(caret..model.len().min(caret + 1));
                    }
                    10 => caret -= usize::from(press(KeyCode::Left)),
                    11 => caret += usize::from(press(KeyCode::Right)),
                    _ => {
                        editor.insert(GRAPHEMES[key]);
                        model.insert(caret, GRAPHEMES[key]);
                        caret += 1;
                    }
                }
                let laid = editor.lay_out(12, 3);
                prop_assert!(laid.caret.y < laid.height && laid.caret.x < 12);
                prop_assert_eq!(editor.text(), model.concat());
            }
        }
    }
}

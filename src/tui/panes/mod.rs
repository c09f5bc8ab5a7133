//! The three panes, and the summary above them.

mod chat;
mod events;
mod failures;
mod item_rows;
mod plan_rows;
mod plans;
mod summary;
mod timeline;
mod transcript;

pub use chat::{ChatPane, ChatSearch};
pub use events::EventsPane;
pub use plans::PlansPane;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
pub use summary::Summary;

use super::text::{Row, fit, row_width, span, width};
use super::theme;

/// A border with a title, a note beside it and a note in the bottom corner.
#[derive(Default)]
pub struct Border<'a> {
    pub title: &'a str,
    pub focused: bool,
    pub note: String,
    pub corner: Row,
}

impl Border<'_> {
    /// Gives the area inside, less a column on each side.
    pub fn draw(self, buffer: &mut Buffer, area: Rect) -> Rect {
        let room = usize::from(area.width).saturating_sub(4);
        let mut block = theme::frame(self.title, self.focused);
        let spaced = |row: Row, room: usize| {
            let row = [vec![Span::raw(" ")], fit(row, room), vec![Span::raw(" ")]].concat();
            let reset =
                |span: Span<'static>| Span::styled(span.content, Style::reset().patch(span.style));
            row.into_iter().map(reset).collect::<Line>()
        };
        if !self.note.is_empty() {
            let room = room.saturating_sub(width(self.title) + 4);
            block = block.title(spaced(vec![span(&self.note, theme::DIM)], room));
        }
        if row_width(&self.corner) > 0 {
            block = block.title_bottom(spaced(self.corner, room).right_aligned());
        }
        block.render(area, buffer);
        area.inner(Margin::new(2, 1))
    }
}

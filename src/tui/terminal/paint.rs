//! The bytes that turn one frame into the next.

use std::io;

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::queue;
use crossterm::terminal::{BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell, CellWidth};
use ratatui::layout::Position;

#[derive(PartialEq)]
pub struct Frame {
    pub cells: Buffer,
    pub cursor: Option<Position>,
}

impl Frame {
    /// One synchronized update, or nothing if the screen shows this frame already.
    pub fn over(&self, shown: Option<&Self>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let shown = shown.filter(|shown| shown.cells.area == self.cells.area);
        if shown == Some(self) {
            return Ok(bytes);
        }
        queue!(bytes, BeginSynchronizedUpdate, Hide)?;
        for y in 0..self.cells.area.height {
            let (old, new) = (shown.map(|shown| shown.row(y)), self.row(y));
            if old != Some(new) {
                paint_row(&mut bytes, y, old, new)?;
            }
        }
        if let Some(Position { x, y }) = self.cursor {
            queue!(bytes, MoveTo(x, y), Show)?;
        }
        queue!(bytes, EndSynchronizedUpdate)?;
        Ok(bytes)
    }

    fn row(&self, y: u16) -> &[Cell] {
        let width = usize::from(self.cells.area.width);
        &self.cells.content[usize::from(y) * width..][..width]
    }
}

/// Terminals disagree about the width of joined and wide characters, and patching around one can
/// leave pieces behind. A row that has or had any is therefore painted anew.
fn paint_row(bytes: &mut Vec<u8>, y: u16, old: Option<&[Cell]>, new: &[Cell]) -> io::Result<()> {
    let is_simple = |cell: &Cell| cell.symbol().chars().nth(1).is_none() && cell.cell_width() == 1;
    let old = old.filter(|old| old.iter().chain(new).all(is_simple));
    if old.is_none() {
        queue!(bytes, MoveTo(0, y), Clear(ClearType::CurrentLine))?;
    }
    let (blank, mut free) = (Cell::default(), 0);
    let changed = (0..).zip(new).filter(|&(x, cell)| {
        if x < free {
            return false;
        }
        free = x + cell.cell_width();
        cell != old.map_or(&blank, |old| &old[usize::from(x)])
    });
    CrosstermBackend::new(bytes).draw(changed.map(|(x, cell)| (x, y, cell)))
}

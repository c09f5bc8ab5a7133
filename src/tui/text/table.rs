//! Markdown tables, fitted to the width of a pane.

use pulldown_cmark::Alignment;
use ratatui::text::Span;

use super::{Row, row_width, wrap};
use crate::theme::DIM;

const GAP: usize = 2;
const NARROWEST_COLUMN: usize = 10;

#[derive(Default)]
pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The first one is the header.
    pub records: Vec<Vec<Row>>,
}

impl Table {
    pub fn rows(&self, room: usize) -> Vec<Row> {
        let Some(widths) = self.widths(room) else { return self.as_list(room) };
        let mut rows = Vec::new();
        for (at, record) in self.records.iter().enumerate() {
            let cells: Vec<_> =
                record.iter().zip(&widths).map(|(cell, &w)| wrap(cell, w)).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let parts = cells.iter().zip(&widths).zip(&self.alignments);
                let parts = parts.map(|((cell, &width), &alignment)| {
                    align(cell.get(line).cloned().unwrap_or_default(), width, alignment)
                });
                rows.push(parts.collect::<Vec<_>>().join(&Span::raw(" ".repeat(GAP))));
            }
            if at == 0 {
                let rules: Vec<_> = widths.iter().map(|&width| "─".repeat(width)).collect();
                rows.push(vec![Span::styled(rules.join(&" ".repeat(GAP)), DIM)]);
            }
        }
        rows
    }

    /// Narrows the widest columns until all fit, or gives up before they become unreadable.
    fn widths(&self, room: usize) -> Option<Vec<usize>> {
        let natural = |column| {
            let cells = self.records.iter().filter_map(|record| record.get(column));
            cells.map(|cell: &Row| row_width(cell)).max().unwrap_or(0)
        };
        let natural: Vec<usize> = (0..self.alignments.len()).map(natural).collect();
        let room = room.checked_sub(GAP * natural.len().saturating_sub(1))?;
        let capped = |cap: usize| natural.iter().map(move |&width| width.min(cap));
        let cap =
            (NARROWEST_COLUMN..=room).rev().find(|&cap| capped(cap).sum::<usize>() <= room)?;
        Some(capped(cap).collect())
    }

    fn as_list(&self, room: usize) -> Vec<Row> {
        let Some((header, records)) = self.records.split_first() else { return Vec::new() };
        let entry = |record: &Vec<Row>| -> Vec<Row> {
            let fields = header.iter().zip(record);
            let fields = fields.map(|(name, cell)| [&name[..], &[Span::raw(": ")], cell].concat());
            fields.flat_map(|field| wrap(&field, room)).collect()
        };
        records.iter().map(entry).collect::<Vec<_>>().join(&Row::new())
    }
}

fn align(cell: Row, width: usize, alignment: Alignment) -> Row {
    let spare = width.saturating_sub(row_width(&cell));
    let before = match alignment {
        Alignment::Right => spare,
        Alignment::Center => spare / 2,
        Alignment::Left | Alignment::None => 0,
    };
    let space = |cells| vec![Span::raw(" ".repeat(cells))];
    [space(before), cell, space(spare - before)].concat()
}

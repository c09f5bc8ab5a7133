//! One row of styled text, measured in terminal cells.

use std::ops::Range;

use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;
use textwrap::WordSeparator;
use textwrap::core::Word;
use unicode_segmentation::UnicodeSegmentation;

use crate::theme;
use reyn_protocol::text::printable;

pub type Row = Vec<Span<'static>>;

/// The way in for text from outside: nothing in the result can drive a terminal.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(text.as_ref()).replace('\t', "    ").replace('\n', " "), style)
}

pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(cells).sum() }
}

fn cells(grapheme: &str) -> usize {
    if grapheme.contains(char::is_control) { 0 } else { grapheme.cell_width().into() }
}

pub fn row_width(row: &[Span]) -> usize {
    row.iter().map(|span| width(&span.content)).sum()
}

/// Cuts `row` to `room` cells, ending in `…` if anything was cut.
pub fn fit(row: Row, room: usize) -> Row {
    if row_width(&row) <= room {
        return row;
    }
    let Some(mut left) = room.checked_sub(1) else { return Row::new() };
    let mut kept = Row::new();
    for span in row {
        let mut text = String::new();
        for grapheme in span.content.graphemes(true) {
            let Some(rest) = left.checked_sub(cells(grapheme)) else {
                kept.push(Span::styled(text + "…", span.style));
                return kept;
            };
            left = rest;
            text.push_str(grapheme);
        }
        kept.push(Span::styled(text, span.style));
    }
    kept
}

/// `row` in exactly `room` cells.
pub fn pad(row: Row, room: usize) -> Row {
    let mut row = fit(row, room);
    row.push(Span::raw(" ".repeat(room - row_width(&row))));
    row
}

/// `left`, cut if need be, with `right` against the far edge.
pub fn columns(left: Row, right: Row, room: usize) -> Row {
    if right.is_empty() {
        return fit(left, room);
    }
    let mut row = pad(left, room.saturating_sub(row_width(&right) + 1));
    row.push(Span::raw(" "));
    row.extend(right);
    fit(row, room)
}

/// Draws `row` on line `line` of `area`, unless that is outside it.
pub fn put(buffer: &mut Buffer, area: Rect, line: usize, row: &[Span]) {
    if line >= area.height.into() {
        return;
    }
    let (mut x, y) = (area.x, area.y + line as u16);
    for span in row {
        let room = area.right().saturating_sub(x).into();
        let style = Style::reset().patch(theme::PLAIN.patch(span.style));
        (x, _) = buffer.set_stringn(x, y, &span.content, room, style);
    }
}

/// Breaks `row` between words, or for Japanese between characters, into rows of `room` cells.
pub fn wrap(row: &[Span<'static>], room: usize) -> Vec<Row> {
    let text: String = row.iter().map(|span| &*span.content).collect();
    breaks(&text, room.max(2)).into_iter().map(|range| slice(row, &range)).collect()
}

fn breaks(text: &str, room: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let (mut start, mut at, mut used) = (0, 0, 0);
    if width(text) > room {
        for word in words(text) {
            let needed = width(word.word);
            if used > 0 && used + needed > room && (needed <= room || used >= room) {
                rows.push(start..start + text[start..at].trim_end().len());
                (start, used) = (at, 0);
            }
            for grapheme in word.word.graphemes(true) {
                if used > 0 && used + cells(grapheme) > room {
                    rows.push(start..at);
                    (start, used) = (at, 0);
                }
                at += grapheme.len();
                used += cells(grapheme);
            }
            at += word.whitespace.len();
            used += word.whitespace.len();
        }
    }
    rows.push(start..start + text[start..].trim_end().len());
    rows
}

/// A leading mark stays with its word, as in `/plan` or `--from`.
fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let (mut start, mut end) = (0, 0);
    WordSeparator::UnicodeBreakProperties.find_words(text).filter_map(move |word| {
        end += word.word.len() + word.whitespace.len();
        let is_mark =
            text[start..end].trim_start_matches(['/', '-']).is_empty() && end < text.len();
        (!is_mark).then(|| Word::from(&text[std::mem::replace(&mut start, end)..end]))
    })
}

fn slice(row: &[Span<'static>], range: &Range<usize>) -> Row {
    let mut offset = 0;
    let pieces = row.iter().filter_map(|span| {
        let (start, end) = (offset, offset + span.content.len());
        offset = end;
        let (from, to) = (range.start.max(start), range.end.min(end));
        (from < to)
            .then(|| Span::styled(span.content[from - start..to - start].to_owned(), span.style))
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn visible(rows: &[Row]) -> String {
        rows.iter().flatten().flat_map(|span| span.content.chars()).filter(|c| *c != ' ').collect()
    }

    proptest! {
        #![proptest_config(reyn_core::testing::seeded())]

        #[test]
        fn wrapping_keeps_every_character_and_never_overflows(
            text in "(word|a| |日本語|。|ｶﾞ|①|👩‍👩‍👧|-|/){0,40}",
            room in 2usize..30,
        ) {
            let row = vec![span(&text, theme::PLAIN)];
            let rows = wrap(&row, room);
            prop_assert!(rows.iter().all(|row| row_width(row) <= room));
            prop_assert_eq!(visible(&rows), text.replace(' ', ""));
            prop_assert_eq!(row_width(&pad(row, room)), room);
        }
    }
}

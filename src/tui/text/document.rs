//! A piece of text of any size, cut into small blocks that are laid out only when they are seen.
//! When the text grows, only its last block is cut and laid out again.

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::Span;

use super::highlight::{Painter, Painting};
use super::{Row, markdown, row_width, span, width, wrap};
use crate::theme::{ACCENT, BAD, DIM, GOOD, PLAIN};
use reyn_protocol::Text;

/// A block ends at the first convenient line after this many bytes, and at the latest after `MAX`.
const BLOCK_BYTES: usize = 2048;
const MAX_BLOCK_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Plain(Style),
    Markdown,
    Diff,
}

enum Source {
    Whole(Text),
    Growing(String),
    /// Styled already. Wrapped rows hang by this many cells.
    Rows(Vec<Row>, usize),
}

#[derive(Default)]
struct Block {
    range: Range<usize>,
    /// The line that opened the code fence inside which this block starts.
    fence: Option<String>,
    after_gap: bool,
    /// The width that `rows` were laid out for.
    room: Option<usize>,
    rows: Vec<Row>,
    coloured: Option<Painting>,
}

pub struct Document {
    source: Source,
    format: Format,
    /// Before the first row, and before each later one.
    margins: [Span<'static>; 2],
    title: Option<Row>,
    spaced: bool,
    /// Empty until first used.
    blocks: Vec<Block>,
}

impl Document {
    pub fn new(text: impl Into<Text>, format: Format) -> Self {
        Self::from_source(Source::Whole(text.into()), format)
    }

    pub fn plain(text: impl Into<Text>, style: Style) -> Self {
        Self::new(text, Format::Plain(style))
    }

    pub fn growing(format: Format) -> Self {
        Self::from_source(Source::Growing(String::new()), format)
    }

    pub fn styled(rows: Vec<Row>, hang: usize) -> Self {
        Self::from_source(Source::Rows(rows, hang), Format::Plain(PLAIN))
    }

    fn from_source(source: Source, format: Format) -> Self {
        let (margins, blocks) = Default::default();
        Self { source, format, margins, title: None, spaced: false, blocks }
    }

    /// Puts `mark` before the first row, and indents the others to match.
    pub fn marked(mut self, mark: &str, style: Style) -> Self {
        self.margins = [span(mark, style), Span::raw(" ".repeat(width(mark)))];
        self
    }

    /// Puts `mark` before every row.
    pub fn ruled(mut self, mark: &str, style: Style) -> Self {
        self.margins = [span(mark, style), span(mark, style)];
        self
    }

    /// Puts `title` on a row of its own, first.
    pub fn titled(mut self, title: Row) -> Self {
        self.title = Some(title);
        self
    }

    /// Leaves a blank row above.
    pub fn spaced(mut self) -> Self {
        self.spaced = true;
        self
    }

    pub fn text(&self) -> &str {
        match &self.source {
            Source::Whole(text) => text,
            Source::Growing(text) => text,
            Source::Rows(..) => "",
        }
    }

    pub fn push(&mut self, more: &str) {
        let Source::Growing(text) = &mut self.source else { return };
        text.push_str(more);
        if let Some(last) = self.blocks.pop() {
            let open = Block { room: None, coloured: None, ..last };
            self.blocks.extend(cut(text, open, self.format));
        }
    }

    pub(super) fn block_count(&mut self) -> usize {
        if self.blocks.is_empty() {
            self.blocks = match &self.source {
                Source::Rows(..) => vec![Block::default()],
                _ if self.text().is_empty() => Vec::new(),
                _ => cut(self.text(), Block::default(), self.format),
            };
        }
        self.blocks.len()
    }

    /// The block that holds this byte of the text.
    pub(super) fn block_at(&mut self, byte: usize) -> usize {
        self.block_count();
        self.blocks.partition_point(|block| block.range.end <= byte)
    }

    /// At least one row. With a `painter`, code gets its colours in a later frame.
    pub(super) fn rows(&mut self, at: usize, room: usize, painter: Option<&Painter>) -> &[Row] {
        if self.blocks[at].room != Some(room) {
            let rows = self.layout(at, room).rows(false);
            let block = &mut self.blocks[at];
            (block.room, block.rows, block.coloured) = (Some(room), rows, None);
        }
        // Colouring a block that still grows would make it flicker.
        let grows = matches!(self.source, Source::Growing(_)) && at + 1 == self.blocks.len();
        if let Some(painter) = painter.filter(|_| !grows && self.lacks_colour(at)) {
            let layout = self.layout(at, room);
            self.blocks[at].coloured = Some(painter.start(move || layout.rows(true)));
        }
        let block = &self.blocks[at];
        block.coloured.as_ref().and_then(|painting| painting.get()).unwrap_or(&block.rows)
    }

    fn lacks_colour(&self, at: usize) -> bool {
        let block = &self.blocks[at];
        self.format == Format::Markdown
            && block.coloured.is_none()
            && (block.fence.is_some() || self.text()[block.range.clone()].contains("```"))
    }

    fn layout(&self, at: usize, room: usize) -> Layout {
        let block = &self.blocks[at];
        let [first, rest] = self.margins.clone();
        let text = &self.text()[block.range.clone()];
        Layout {
            source: match (&self.source, &block.fence) {
                (Source::Rows(rows, hang), _) => Source::Rows(rows.clone(), *hang),
                (_, Some(fence)) => Source::Growing(format!("{fence}\n{text}")),
                (_, None) => Source::Growing(text.to_owned()),
            },
            format: self.format,
            room: room.saturating_sub(row_width(std::slice::from_ref(&rest))),
            margins: [if at == 0 { first } else { rest.clone() }, rest],
            title: self.title.clone().filter(|_| at == 0),
            spaced: if at == 0 { self.spaced } else { block.after_gap },
        }
    }
}

/// All that it takes to lay out one block, so that another thread can.
struct Layout {
    source: Source,
    format: Format,
    room: usize,
    margins: [Span<'static>; 2],
    title: Option<Row>,
    spaced: bool,
}

impl Layout {
    fn rows(&self, highlighted: bool) -> Vec<Row> {
        let mut rows = match &self.source {
            Source::Rows(rows, hang) => rows.iter().flat_map(|row| self.hang(row, *hang)).collect(),
            Source::Whole(text) => self.format(text, highlighted),
            Source::Growing(text) => self.format(text, highlighted),
        };
        rows.splice(..0, self.title.iter().flat_map(|title| wrap(title, self.room)));
        rows.resize(rows.len().max(1), Row::new());
        for (at, row) in rows.iter_mut().enumerate() {
            row.insert(0, self.margins[at.min(1)].clone());
        }
        if self.spaced {
            rows.insert(0, Row::new());
        }
        rows
    }

    fn format(&self, text: &str, highlighted: bool) -> Vec<Row> {
        let style = |line: &str| match (self.format, line.as_bytes().first()) {
            (Format::Plain(style), _) => style,
            _ if line.starts_with("+++ ") || line.starts_with("--- ") => DIM,
            (_, Some(b'+')) => GOOD,
            (_, Some(b'-')) => BAD,
            (_, Some(b'@')) => ACCENT,
            _ => PLAIN,
        };
        if self.format == Format::Markdown {
            return markdown::render(text, self.room, highlighted);
        }
        text.lines().flat_map(|line| wrap(&[span(line, style(line))], self.room)).collect()
    }

    /// With a hang, the row's first span is a label, and the rest wraps beside it.
    fn hang(&self, row: &Row, hang: usize) -> Vec<Row> {
        let Some((label, rest)) = row.split_first().filter(|_| hang > 0) else {
            return wrap(row, self.room);
        };
        if hang + 12 >= self.room || width(&label.content) > hang {
            return wrap(&[&[label.clone(), span("  ", PLAIN)], rest].concat(), self.room);
        }
        let mut label = super::pad(vec![label.clone()], hang);
        let indent = |row| [std::mem::replace(&mut label, super::pad(Row::new(), hang)), row];
        wrap(rest, self.room - hang).into_iter().map(indent).map(|parts| parts.concat()).collect()
    }
}

/// Cuts `text` from the start of `block` on. Markdown is cut between its top-level blocks.
fn cut(text: &str, mut block: Block, format: Format) -> Vec<Block> {
    let is_markdown = format == Format::Markdown;
    let mut blocks = Vec::new();
    let (mut at, mut fence) = (block.range.start, block.fence.clone());
    let (mut after_blank, mut has_content) = (false, false);
    while at < text.len() {
        let line = next_line(&text[at..]);
        let (size, is_blank) = (at - block.range.start, line.trim().is_empty());
        let is_outer = !line.starts_with([' ', '\t', '|']) && !is_blank;
        let after_gap = is_markdown && fence.is_none() && after_blank && has_content;
        let closes = fence.as_deref().is_some_and(|fence| closes(fence, line));
        let is_convenient = !is_markdown || is_outer || (fence.is_some() && !closes);
        let is_due = (after_gap && (is_outer || line.starts_with('|')))
            || (size >= BLOCK_BYTES && is_convenient && !closes)
            || size >= MAX_BLOCK_BYTES;
        if is_due {
            let next = Block { range: at..at, fence: fence.clone(), after_gap, ..Block::default() };
            blocks.push(std::mem::replace(&mut block, next));
        }
        if closes {
            fence = None;
        } else if is_markdown && fence.is_none() && opens_fence(line) {
            fence = Some(line.trim().to_owned());
        }
        (after_blank, has_content) = (is_blank, has_content || !is_blank);
        at += line.len();
        block.range.end = at;
    }
    blocks.push(block);
    blocks
}

/// The first line, or of a very long one as much as a block holds, ending after a space if it can.
fn next_line(text: &str) -> &str {
    let head = &text[..text.floor_char_boundary(MAX_BLOCK_BYTES / 4)];
    let space = || head.rfind(' ').filter(|_| head.len() < text.len());
    head.find('\n').or_else(space).map_or(head, |end| &head[..=end])
}

fn opens_fence(line: &str) -> bool {
    let line = line.trim();
    line.starts_with("~~~")
        || (line.starts_with("```") && !line.trim_start_matches('`').contains('`'))
}

fn closes(fence: &str, line: &str) -> bool {
    let mark = if fence.starts_with('~') { '~' } else { '`' };
    let (length, line) = (fence.len() - fence.trim_start_matches(mark).len(), line.trim());
    line.len() >= length && line.chars().all(|c| c == mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(document: &mut Document) -> Vec<String> {
        let text = |row: &Row| row.iter().map(|span| &*span.content).collect::<String>();
        let blocks = 0..document.block_count();
        blocks
            .flat_map(|at| document.rows(at, 40, None).iter().map(text).collect::<Vec<_>>())
            .collect()
    }

    #[test]
    fn streamed_text_ends_up_as_if_it_had_come_whole() {
        let code = "let x = 1; // **not bold**\n\n".repeat(100);
        let text =
            format!("# 題\n\n1. a\n\n   b\n\n2. c\n\n```rust\n{code}```\n\n|a|b|\n|-|-|\n|1|2|\n");
        let mut streamed = Document::growing(Format::Markdown);
        for character in text.chars() {
            streamed.push(&character.to_string());
            streamed.block_count();
        }
        let whole = lines(&mut Document::new(text, Format::Markdown));
        assert_eq!(lines(&mut streamed), whole);
        assert_eq!(whole.iter().filter(|line| line.ends_with("**not bold**")).count(), 100);
    }

    #[test]
    fn no_block_is_large_whatever_the_text() {
        for text in ["語".repeat(100_000), "| a |\n".repeat(50_000), "  x\n".repeat(50_000)] {
            let blocks = cut(&text, Block::default(), Format::Markdown);
            assert!(blocks.iter().all(|block| block.range.len() <= 2 * MAX_BLOCK_BYTES));
            assert_eq!(blocks.iter().map(|block| block.range.len()).sum::<usize>(), text.len());
        }
    }
}

//! A scrolling view of documents. Its position is a place in the text, not a row number, so the
//! view holds still while text is added above or below and while the width changes.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;
use ratatui::text::Span;
use regex::Regex;

use super::{Document, Painter, Row, put, width};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    document: usize,
    block: usize,
    row: usize,
}

#[derive(Default)]
pub struct Reader {
    documents: Vec<Document>,
    /// The top row. Without one, the view follows the end.
    top: Option<Place>,
    /// How many visible characters of its block come before `top`, kept through resizes.
    offset: Option<usize>,
    /// Whether scrolling to the end goes on following it.
    follows: bool,
    area: Rect,
    /// The document on each row of the last frame.
    shown: Vec<usize>,
    more_below: bool,
    /// Matches are shown reversed.
    pub highlight: Option<Regex>,
}

impl Reader {
    pub fn from_top(documents: Vec<Document>) -> Self {
        Self { documents, top: Some(Place::default()), ..Self::default() }
    }

    pub fn following(documents: Vec<Document>) -> Self {
        Self { documents, follows: true, ..Self::default() }
    }

    pub fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub fn has_more_below(&self) -> bool {
        self.more_below
    }

    pub fn top_document(&self) -> Option<usize> {
        self.shown.first().copied()
    }

    pub fn document_on_line(&self, y: u16) -> Option<usize> {
        self.shown.get(usize::from(y.checked_sub(self.area.y)?)).copied()
    }

    pub fn documents_mut(&mut self) -> &mut Vec<Document> {
        &mut self.documents
    }

    pub fn insert(&mut self, at: usize, documents: impl IntoIterator<Item = Document>) {
        let before = self.documents.len();
        self.documents.splice(at..at, documents);
        let added = self.documents.len() - before;
        let places = self.shown.iter_mut().chain(self.top.as_mut().map(|top| &mut top.document));
        for document in places.filter(|document| **document >= at) {
            *document += added;
        }
    }

    /// The text of document `from` now lives in `to`; a view that is inside it goes along.
    pub fn moved(&mut self, from: usize, to: usize) {
        if let Some(top) = self.top.as_mut().filter(|top| top.document == from) {
            top.document = to;
        }
    }

    /// How many rows all the text takes at this width, up to `most`.
    pub fn height(&mut self, width: u16, most: u16) -> u16 {
        self.resize(Rect { width, ..self.area });
        let first = self.settle(Place::default());
        std::iter::successors(first, |place| self.after(*place)).take(most.into()).count() as u16
    }

    pub fn page(&self) -> isize {
        (self.area.height as isize - 2).max(1)
    }

    pub fn scroll(&mut self, rows: isize) {
        let Some(end) = self.last_top() else { return };
        let from = self.top.and_then(|top| self.settle(top)).unwrap_or(end);
        let top = self.walk(from, rows);
        self.top = (top < end || !self.follows).then_some(top.min(end));
        self.offset = None;
    }

    pub fn show_start(&mut self) {
        (self.top, self.offset) = (Some(Place::default()), None);
    }

    pub fn show_end(&mut self) {
        (self.top, self.offset) = (None, None);
    }

    /// Brings the part of a document around this byte of its text into view.
    pub fn show(&mut self, document: usize, byte: usize) {
        let block = self.documents[document].block_at(byte);
        let Some(mut place) = self.settle(Place { document, block, row: 0 }) else { return };
        if let Some(pattern) = self.highlight.clone() {
            let text = |row: &Row| row.iter().map(|span| &*span.content).collect::<String>();
            let found = self.rows(place).iter().position(|row| pattern.is_match(&text(row)));
            place.row = found.unwrap_or(0);
        }
        (self.top, self.offset) = (Some(self.walk(place, -1)), None);
    }

    pub fn draw(&mut self, buffer: &mut Buffer, area: Rect, painter: &Painter) {
        self.resize(area);
        self.shown.clear();
        let top = self.top.and_then(|top| self.settle(top));
        let mut next = top.or_else(|| self.last_top());
        while let Some(place) = next.filter(|_| self.shown.len() < area.height.into()) {
            let document = &mut self.documents[place.document];
            let rows = document.rows(place.block, area.width.into(), Some(painter));
            let row = rows.get(place.row).map_or(&[][..], Vec::as_slice);
            put(buffer, area, self.shown.len(), row);
            if let Some(pattern) = &self.highlight {
                mark_matches(buffer, area, self.shown.len(), row, pattern);
            }
            self.shown.push(place.document);
            next = self.after(place);
        }
        self.more_below = next.is_some();
    }

    /// Keeps the top row's first character in the top row.
    fn resize(&mut self, area: Rect) {
        let rewraps = area.width != self.area.width && self.area.width > 0;
        let Some(top) = self.top.filter(|_| rewraps).and_then(|top| self.settle(top)) else {
            self.area = area;
            return;
        };
        let before = self.rows(top)[..top.row].iter().map(weight).sum();
        let offset = *self.offset.get_or_insert(before);
        self.area = area;
        let ends = self.rows(top).iter().scan(0, |seen, row| {
            *seen += weight(row);
            Some(*seen)
        });
        let row =
            if top.row == 0 && offset == 0 { 0 } else { ends.filter(|end| *end <= offset).count() };
        self.top = Some(Place { row, ..top });
    }

    fn rows(&mut self, place: Place) -> &[Row] {
        self.documents[place.document].rows(place.block, self.area.width.into(), None)
    }

    /// `place` if it exists, and otherwise the nearest row from there on.
    fn settle(&mut self, mut place: Place) -> Option<Place> {
        while place.block >= self.documents.get_mut(place.document)?.block_count() {
            place = Place { document: place.document + 1, block: 0, row: 0 };
        }
        Some(Place { row: place.row.min(self.rows(place).len() - 1), ..place })
    }

    fn after(&mut self, place: Place) -> Option<Place> {
        if place.row + 1 < self.rows(place).len() {
            return Some(Place { row: place.row + 1, ..place });
        }
        self.settle(Place { block: place.block + 1, row: 0, ..place })
    }

    fn before(&mut self, mut place: Place) -> Option<Place> {
        if place.row == 0 {
            while place.block == 0 {
                place.document = place.document.checked_sub(1)?;
                place.block = self.documents[place.document].block_count();
            }
            place.block -= 1;
            place.row = self.rows(place).len();
        }
        Some(Place { row: place.row - 1, ..place })
    }

    fn walk(&mut self, mut place: Place, rows: isize) -> Place {
        for _ in 0..rows.unsigned_abs() {
            match if rows < 0 { self.before(place) } else { self.after(place) } {
                Some(next) => place = next,
                None => break,
            }
        }
        place
    }

    /// The top row of the view that ends with the last row.
    fn last_top(&mut self) -> Option<Place> {
        let last = self.before(Place { document: self.documents.len(), block: 0, row: 0 })?;
        Some(self.walk(last, 1 - (self.area.height as isize).max(1)))
    }
}

/// The characters of a row that do not depend on where rows break.
fn weight(row: &Row) -> usize {
    let characters = row.iter().flat_map(|span| span.content.chars());
    characters.filter(|character| character.is_alphanumeric()).count()
}

fn mark_matches(buffer: &mut Buffer, area: Rect, line: usize, row: &[Span], pattern: &Regex) {
    let text: String = row.iter().map(|span| &*span.content).collect();
    for found in pattern.find_iter(&text) {
        let (x, cells) = (width(&text[..found.start()]) as u16, width(found.as_str()) as u16);
        let cells = Rect::new(area.x + x, area.y + line as u16, cells, 1);
        buffer.set_style(cells.intersection(area), Modifier::REVERSED);
    }
}

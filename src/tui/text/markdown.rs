//! Markdown as rows. A line break in the source stays one, as people expect in a chat.

use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, CowStr, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::{Modifier, Style};
use ratatui::text::Span;
use regex::Regex;

use super::table::Table;
use super::{Row, highlight, row_width, span, width, wrap};
use crate::theme::{ACCENT, ASIDE, BOLD, DIM, GOOD, HEADING, PLAIN};

/// In `これは**「重要」**な`, `CommonMark` sees no emphasis, as it expects spaces around punctuation.
/// A `JOINT` between the stars and the punctuation counts as a letter.
static CJK_EMPHASIS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\*\*)([「『（【《〈])|([」』）】》〉。、：！？])(\*\*)").expect("a valid pattern")
});
const JOINT: char = '\u{feff}';

fn parser(source: &str) -> Parser<'_> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(source, options)
}

/// The content of each code block, in order.
pub fn code_blocks(source: &str) -> Vec<String> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in parser(source) {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(_)), _) => open = Some(String::new()),
            (Event::Text(text), Some(code)) => code.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

/// `highlighted` changes only styles, never where rows break. It is slow.
pub fn render(source: &str, room: usize, highlighted: bool) -> Vec<Row> {
    let mut writer = Writer { room, highlighted, ..Writer::default() };
    let source = CJK_EMPHASIS.replace_all(source, format!("${{1}}${{3}}{JOINT}${{2}}${{4}}"));
    let unmarked = |text: CowStr| CowStr::from(text.replace(JOINT, ""));
    for event in parser(&source) {
        writer.take(match event {
            Event::Text(text) if text.contains(JOINT) => Event::Text(unmarked(text)),
            Event::Code(text) if text.contains(JOINT) => Event::Code(unmarked(text)),
            event => event,
        });
    }
    writer.end_line();
    writer.rows
}

/// What a quote or list item puts before its rows.
struct Margin {
    first: Option<Span<'static>>,
    rest: Span<'static>,
}

#[derive(Default)]
struct Writer {
    room: usize,
    highlighted: bool,
    rows: Vec<Row>,
    line: Row,
    styles: Vec<Style>,
    margins: Vec<Margin>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    /// The address of each open link, and where its text starts in `line`.
    links: Vec<(String, usize)>,
    /// The language and text of the open code block.
    code: Option<(String, String)>,
    table: Table,
    gap_due: bool,
}

impl Writer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Text(text) => match &mut self.code {
                Some((_, code)) => code.push_str(&text),
                None => self.write(&text, PLAIN),
            },
            Event::Code(text) => self.write(&text, ACCENT),
            Event::InlineHtml(text) | Event::InlineMath(text) | Event::DisplayMath(text) => {
                self.write(&text, PLAIN);
            }
            Event::Html(text) => {
                self.write(text.trim_end(), PLAIN);
                self.end_line();
            }
            Event::FootnoteReference(name) => self.write(&format!("[^{name}]"), DIM),
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.end_line();
                self.emit(vec![Span::styled("─".repeat(self.room_left()), DIM)]);
                self.end_block();
            }
            Event::TaskListMarker(true) => self.write("[x] ", GOOD),
            Event::TaskListMarker(false) => self.write("[ ] ", DIM),
        }
    }

    fn open(&mut self, tag: Tag) {
        match tag {
            Tag::Heading { level, .. } => {
                self.end_line();
                self.styles.push(if level <= HeadingLevel::H2 { HEADING } else { BOLD });
            }
            Tag::BlockQuote(_) => {
                self.end_line();
                self.leave_gap();
                self.margins.push(Margin { first: None, rest: Span::styled("▎ ", DIM) });
                self.styles.push(ASIDE);
            }
            Tag::CodeBlock(kind) => {
                self.end_line();
                let language = match &kind {
                    CodeBlockKind::Fenced(info) => info.split([' ', ',']).next().unwrap_or(""),
                    CodeBlockKind::Indented => "",
                };
                self.code = Some((language.to_owned(), String::new()));
            }
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => self.open_item(),
            Tag::Table(alignments) => self.table = Table { alignments, records: Vec::new() },
            Tag::TableHead => {
                self.table.records.push(Vec::new());
                self.styles.push(BOLD);
            }
            Tag::TableRow => self.table.records.push(Vec::new()),
            Tag::Emphasis => self.styles.push(PLAIN.add_modifier(Modifier::ITALIC)),
            Tag::Strong => self.styles.push(BOLD),
            Tag::Strikethrough => self.styles.push(PLAIN.add_modifier(Modifier::CROSSED_OUT)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.line.len()));
                self.styles.push(PLAIN.add_modifier(Modifier::UNDERLINED));
            }
            _ => {}
        }
    }

    fn open_item(&mut self) {
        self.leave_gap();
        let marker = match self.lists.last_mut() {
            Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
            _ => "• ".to_owned(),
        };
        let rest = Span::raw(" ".repeat(width(&marker)));
        self.margins.push(Margin { first: Some(Span::styled(marker, ACCENT)), rest });
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.end_block(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_block();
            }
            TagEnd::BlockQuote(_) => {
                self.styles.pop();
                self.end_block();
                self.margins.pop();
            }
            TagEnd::CodeBlock => self.close_code(),
            TagEnd::List(_) => {
                self.lists.pop();
                self.gap_due |= self.lists.is_empty();
            }
            TagEnd::Item => {
                self.end_line();
                // An empty item, such as the whole answer "42.", still shows its marker.
                if self.margins.last().is_some_and(|margin| margin.first.is_some()) {
                    self.emit(Row::new());
                }
                self.margins.pop();
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.line);
                if let Some(record) = self.table.records.last_mut() {
                    record.push(cell);
                }
            }
            TagEnd::Table => {
                for row in self.table.rows(self.room_left()) {
                    self.emit(row);
                }
                self.end_block();
            }
            TagEnd::TableHead | TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {
                self.styles.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                let Some((address, start)) = self.links.pop() else { return };
                let label: String = self.line.iter().skip(start).map(|s| &*s.content).collect();
                if label != address {
                    self.write(&format!(" ({address})"), DIM);
                }
            }
            _ => {}
        }
    }

    fn close_code(&mut self) {
        let Some((language, code)) = self.code.take() else { return };
        let coloured = self.highlighted.then(|| highlight::lines(&language, &code)).flatten();
        let plain = || code.lines().map(|line| vec![span(line, PLAIN)]).collect();
        self.leave_gap();
        self.margins.push(Margin { first: None, rest: Span::styled("▏ ", DIM) });
        for line in coloured.unwrap_or_else(plain) {
            for row in wrap(&line, self.room_left()) {
                self.emit(row);
            }
        }
        self.margins.pop();
        self.end_block();
    }

    fn write(&mut self, text: &str, style: Style) {
        let outer = self.styles.iter().fold(PLAIN, |outer, inner| outer.patch(*inner));
        self.line.push(span(text, outer.patch(style)));
    }

    fn room_left(&self) -> usize {
        let margins = self.margins.iter().map(|margin| width(&margin.rest.content));
        self.room.saturating_sub(margins.sum()).max(2)
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if row_width(&line) > 0 {
            for row in wrap(&line, self.room_left()) {
                self.emit(row);
            }
        }
    }

    fn end_block(&mut self) {
        self.end_line();
        self.gap_due = true;
    }

    fn leave_gap(&mut self) {
        if std::mem::take(&mut self.gap_due) {
            self.rows.push(self.margins.iter().map(|margin| margin.rest.clone()).collect());
        }
    }

    fn emit(&mut self, row: Row) {
        self.leave_gap();
        let margins = self.margins.iter_mut();
        let margins = margins.map(|margin| margin.first.take().unwrap_or(margin.rest.clone()));
        self.rows.push(margins.chain(row).collect());
    }
}

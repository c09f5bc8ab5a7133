//! One page of a file's text, with a note on how to read on.

use std::borrow::Cow;
use std::fmt::Write;
use std::io;

use encoding_rs::{Encoding, UTF_8};

use super::encoding::EXAMPLES;
use super::lines::{LineReader, characters, decoded};
use super::masked::MaskedReader;
use reyn_host::config::secrets::Masks;
use reyn_protocol::{FilePart, text};

const PAGE_LINES: usize = 2000;
const PAGE_BYTES: usize = 64 * 1024;

/// Which part of a file is wanted, and in what form. Lines and columns count from 1.
pub struct Page {
    pub first: usize,
    pub column: usize,
    pub most: usize,
    pub bytes: usize,
    pub encoding: &'static Encoding,
    pub is_numbered: bool,
}

impl Default for Page {
    fn default() -> Self {
        Self {
            first: 1,
            column: 1,
            most: PAGE_LINES,
            bytes: PAGE_BYTES,
            encoding: UTF_8,
            is_numbered: false,
        }
    }
}

impl Page {
    /// Also gives which part that was. With `counts`, it reads to the end of the file, so as to
    /// say how much is left.
    pub fn read(
        &self,
        bytes: impl io::Read,
        masks: &Masks,
        counts: bool,
    ) -> io::Result<(String, FilePart)> {
        let Self { first, column, .. } = *self;
        let mut lines = LineReader::new(MaskedReader::new(decoded(bytes, self.encoding), masks));
        if !lines.has_more()? {
            return Ok(("[the file is empty]".to_owned(), FilePart::WHOLE));
        }
        self.seek(&mut lines)?;
        let (mut page, mut last, mut line) = (Vec::new(), first - 1, Vec::new());
        let (note, next) = loop {
            if !lines.has_more()? {
                break (String::new(), None);
            }
            line.clear();
            let has_ended = lines.read(&mut line, self.bytes)?;
            let is_full = page.len() + line.len() > self.bytes || last + 1 - first == self.most;
            if !page.is_empty() && (is_full || !has_ended) {
                let next = last + 1;
                let total = if counts {
                    format!(" of {}", last + usize::from(has_ended) + lines.skip_lines(usize::MAX)?)
                } else {
                    String::new()
                };
                let note = format!("[lines {first}-{last}{total}; read on with offset {next}]");
                break (note, Some((next, 1)));
            }
            last += 1;
            if self.is_numbered {
                page.extend(format!("{last}\t").bytes());
            }
            page.extend(&line);
            if !has_ended {
                let shown = characters(&line);
                let note = inside_line(&mut lines, first, column, shown, counts)?;
                break (note, Some((first, column + shown)));
            }
        };
        let page = String::from_utf8_lossy(&page);
        let is_damaged = matches!(page, Cow::Owned(_))
            || (self.encoding != UTF_8 && page.contains(char::REPLACEMENT_CHARACTER));
        let damage = is_damaged.then(|| {
            let name = self.encoding.name();
            format!(
                "[each \u{fffd} stands for bytes that are not {name}; set encoding, {EXAMPLES}]"
            )
        });
        let mut page = page.into_owned();
        for note in damage.iter().chain([&note]).filter(|note| !note.is_empty()) {
            _ = write!(page, "{}{note}", if page.ends_with('\n') { "" } else { "\n" });
        }
        Ok((page, FilePart { start: (first, column), next }))
    }

    fn seek(&self, lines: &mut LineReader) -> io::Result<()> {
        let Self { first, column, .. } = *self;
        let passed = lines.skip_lines(first - 1)?;
        let problem = if !lines.has_more()? {
            format!(
                "offset {first} is past the end; the file has {}",
                text::counted(passed, "line")
            )
        } else if let Some(length) = lines.skip_characters(column - 1)? {
            let length = text::counted(length, "character");
            format!("column {column} is past the end; line {first} has {length}")
        } else {
            return Ok(());
        };
        Err(io::Error::other(problem))
    }
}

/// The note for a page that ends after `shown` characters of a line.
fn inside_line(
    lines: &mut LineReader,
    line: usize,
    column: usize,
    shown: usize,
    counts: bool,
) -> io::Result<String> {
    let (last, next) = (column + shown - 1, column + shown);
    let left = if counts { lines.skip_characters(usize::MAX)? } else { None };
    let total = left.map(|left| format!(" of {}", last + left)).unwrap_or_default();
    let below = if counts && lines.has_more()? {
        format!(", or skip it with offset {}", line + 1)
    } else {
        String::new()
    };
    Ok(format!(
        "[line {line}, characters {column}-{last}{total}; read on with offset {line} and column \
         {next}{below}]"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(file: &str, first: usize, column: usize, most: usize) -> String {
        let page = Page { first, column, most, is_numbered: true, ..Page::default() };
        page.read(file.as_bytes(), &Masks::default(), true)
            .map_or_else(|error| error.to_string(), |page| page.0)
    }

    #[test]
    fn a_page_says_where_the_next_begins() {
        assert_eq!(page("a\r\nb\r\nc", 2, 1, 1), "2\tb\n[lines 2-2 of 3; read on with offset 3]");
        assert_eq!(page("a\n\nc", 2, 1, 9), "2\t\n3\tc");
        assert!(page("a\n", 2, 1, 9).ends_with("has 1 line"));
        assert!(page("é日\nabc", 1, 3, 9).ends_with("line 1 has 2 characters"));
    }

    #[test]
    fn a_line_longer_than_a_page_is_read_by_columns() {
        let file = format!("a\n{}終\r\nnext\n", "日".repeat(30_000));
        assert_eq!(page(&file, 1, 1, 9), "1\ta\n[lines 1-1 of 3; read on with offset 2]");
        let note = "[line 2, characters 1-21846 of 30001; read on with offset 2 and column 21847, \
                    or skip it with offset 3]";
        assert_eq!(page(&file, 2, 1, 9), format!("2\t{}\n{note}", "日".repeat(21_846)));
        let rest = format!("2\t{}終\n3\tnext\n", "日".repeat(30_000 - 21_846));
        assert_eq!(page(&file, 2, 21_847, 9), rest);
    }
}

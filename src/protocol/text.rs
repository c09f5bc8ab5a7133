//! Text as it enters from files and leaves for terminals.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::{self, Read};
use std::sync::Arc;

use ring::digest;
use unicode_normalization::UnicodeNormalization;

use super::bytes::is_stand_in;
use super::limits::MIB;

/// Shared, because one long output is held by an event, the engine and the console at once.
pub type Text = Arc<str>;

/// Honours a byte-order mark, and otherwise reads UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads all of `source` as text, refusing more than `limit` bytes without holding the rest.
pub fn read_limited(source: impl Read, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let message = format!("it is over the limit of {} MiB", limit / MIB);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(decode(&bytes).into_owned())
}

/// Replaces whatever could drive a terminal or reorder a line. Each character is judged alone, so
/// the result is the same however a stream was split.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || is_direction_mark(c) || is_stand_in(c)
    };
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let visible = |c| match c {
        '\r' => None,
        c if !is_unsafe(c) => Some(c),
        '\0'..' ' => char::from_u32(u32::from('␀') + u32::from(c)),
        c if is_stand_in(c) => Some(char::REPLACEMENT_CHARACTER),
        _ => Some('␦'),
    };
    text.chars().filter_map(visible).collect()
}

/// Whether it makes a terminal show the characters after it in another order.
pub fn is_direction_mark(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of `text` on one printable line of at most `chars` characters.
pub fn one_line(text: &str, chars: usize) -> String {
    let mut words = text.split_whitespace().flat_map(|word| word.chars().chain([' '])).peekable();
    let mut line: String = words.by_ref().take(chars + 1).collect();
    if words.peek().is_some() {
        line = line.chars().take(chars.saturating_sub(1)).chain(['…']).collect();
    }
    printable(line.trim_end()).into_owned()
}

/// `text` whole if it has at most `bytes` bytes, else its start and its full size.
pub fn abridge(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return Cow::Borrowed(text);
    }
    format!("{}… ({} bytes in all)", &text[..text.floor_char_boundary(bytes)], text.len()).into()
}

/// Keeps both ends of `text` within `cap` bytes, around a note that tells the model so.
pub fn shorten(text: &mut Text, cap: usize) {
    if text.len() > cap {
        let size = text.len();
        let note = format!("shortened here to fit the model's context; the whole has {size} bytes");
        *text = ends(text, cap, &note).into();
    }
}

/// The start and the end of `text` around `note`, all within `cap` bytes if the note leaves room.
pub fn ends(text: &str, cap: usize, note: &str) -> String {
    let note = format!("\n[… {note} …]\n");
    let room = cap.saturating_sub(note.len()).min(text.len());
    let head = &text[..text.floor_char_boundary(room - room / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - room / 3)..];
    format!("{head}{note}{tail}")
}

/// Those of `parts` that are not blank, with an empty line between them.
pub fn paragraphs<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut joined = String::new();
    for part in parts.into_iter().filter(|part| !part.as_ref().trim().is_empty()) {
        joined.push_str(if joined.is_empty() { "" } else { "\n\n" });
        joined.push_str(part.as_ref());
    }
    joined
}

/// `body` under its title, or nothing if it is blank.
pub fn titled(title: &str, body: &str) -> String {
    if body.trim().is_empty() { String::new() } else { format!("{title}:\n{body}") }
}

/// `a, b, c`, or `none`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 50;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `1 step`, `2 steps`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `850ms`, `3.1s`, `2m05s`, `1h02m`.
pub fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1e3),
        60_000..3_600_000 => format!("{}m{:02}s", ms / 60_000, ms / 1000 % 60),
        _ => format!("{}h{:02}m", ms / 3_600_000, ms / 60_000 % 60),
    }
}

/// `950`, `14.2k`, `2.0M`.
pub fn count(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        1000..1_000_000 => format!("{:.1}k", value as f64 / 1e3),
        _ => format!("{:.1}M", value as f64 / 1e6),
    }
}

pub fn fingerprint(bytes: &[u8]) -> String {
    digest::digest(&digest::SHA256, bytes).as_ref()[..16].iter().fold(
        String::new(),
        |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        },
    )
}

/// One spelling for names that look the same: `é` is stored as one character, or as two.
pub fn composed(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.nfc().collect() }
}

/// Whether `word` is in `text`, and not as a part of a longer name.
pub fn has_word(text: &str, word: &str) -> bool {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_whole = |at: usize| {
        !text[..at].ends_with(is_inner) && !text[at + word.len()..].starts_with(is_inner)
    };
    text.match_indices(word).any(|(at, _)| is_whole(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_become_visible_text() {
        assert_eq!(printable("a\x1b[2Jb\r\n\u{9b}c\u{202e}"), "a␛[2Jb\n␦c␦");
    }

    #[test]
    fn one_line_cuts_only_what_does_not_fit() {
        assert_eq!(one_line("ab\n  cd", 5), "ab cd");
        assert_eq!(one_line("日本語の文章", 5), "日本語の…");
    }
}

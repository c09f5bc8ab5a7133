//! Numbers in JSON that would not come out as they went in, such as `3.10` and a 22-digit id.
//!
//! `serde_json` can keep a number's spelling, but only for the whole program, and at the cost of
//! `flatten` and `untagged`. So where the spelling counts, such a number is read as text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Number, Value};

/// A string is matched whole, so that nothing is found inside one.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|(?<number>-?[0-9][0-9.eE+-]*)|(?<space>[ \t\r\n]+)"#)
        .expect("a valid pattern")
});

/// The number, if it is printed just as it is spelled here.
pub fn exact(spelling: &str) -> Option<Number> {
    spelling.parse().ok().filter(|number: &Number| number.to_string() == spelling)
}

/// Each number in `json`, as it is written.
pub fn spellings(json: &str) -> impl Iterator<Item = &str> {
    let tokens = TOKEN.find_iter(json).map(|token| token.as_str());
    tokens.filter(|token| token.starts_with(|first: char| first == '-' || first.is_ascii_digit()))
}

/// Reads `json`, with text for each number that would be printed in another way.
pub fn read_as_written(json: &str) -> Option<Value> {
    read_quoting(json, |number| exact(number).is_none())
}

/// Reads `json`, with text for each whole number that would lose its last digits.
pub fn read_with_all_digits(json: &str) -> Option<Value> {
    read_quoting(json, |number| {
        let is_whole = !number.contains(['.', 'e', 'E']);
        is_whole && number.parse::<i64>().is_err() && number.parse::<u64>().is_err()
    })
}

/// `json` without the spaces between its parts, and otherwise as written. `None` if it is not JSON.
pub fn compact(json: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    Some(TOKEN.replace_all(json, |token: &Captures| match token.name("space") {
        Some(_) => String::new(),
        None => token[0].to_owned(),
    }))
}

fn read_quoting(json: &str, is_text: impl Fn(&str) -> bool) -> Option<Value> {
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let quoted = TOKEN.replace_all(json, |token: &Captures| match token.name("number") {
        Some(number) if is_text(number.as_str()) => format!("\"{}\"", number.as_str()),
        _ => token[0].to_owned(),
    });
    serde_json::from_str(&quoted).ok()
}

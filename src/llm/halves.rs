//! Servers written in JavaScript or Java may cut a character such as an emoji between its two
//! UTF-16 halves. Neither `serde_json` nor a `String` takes a half, so a private-use character
//! stands in for it until its partner has come.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What is added to a half to give the character that stands in for it.
const SHIFT: u32 = 0x10_F000 - 0xD800;

/// JSON text in which a stand-in replaces the escape of each half that lacks its partner.
pub fn readable(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}";
        Regex::new(&format!(r"(?i-u)\\\\|{pair}|\\u(d[89a-f][0-9a-f]{{2}})")).expect("valid")
    });
    if !json.contains(r"\ud") && !json.contains(r"\uD") {
        return json.into();
    }
    ESCAPE.replace_all(json, |escape: &Captures| {
        let half = escape.get(1).and_then(|hex| u32::from_str_radix(hex.as_str(), 16).ok());
        let stand_in = half.and_then(|half| char::from_u32(half + SHIFT));
        stand_in.map_or_else(|| escape[0].to_owned(), String::from)
    })
}

/// Joins the halves that stand side by side. Any other becomes U+FFFD.
pub fn mend(text: String) -> String {
    if !text.chars().any(|c| half(c).is_some()) {
        return text;
    }
    let mut units = Vec::new();
    for c in text.chars() {
        match half(c) {
            Some(half) => units.push(half),
            None => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
        }
    }
    String::from_utf16_lossy(&units)
}

/// For JSON that a model wrote, whose own escapes may hold a lone half too.
pub fn mend_json(json: &str) -> String {
    mend(readable(json).into_owned())
}

/// Mends one text that is shown as it streams.
#[derive(Debug, Default)]
pub struct SurrogateJoiner(Option<char>);

impl SurrogateJoiner {
    /// Holds back a first half that ends `piece`.
    pub fn join(&mut self, mut piece: String) -> String {
        if let Some(held) = self.0.take() {
            piece.insert(0, held);
        }
        if piece.chars().next_back().and_then(half).is_some_and(|half| half < 0xDC00) {
            self.0 = piece.pop();
        }
        mend(piece)
    }

    /// What is still held when the stream ends.
    pub fn rest(&mut self) -> Option<String> {
        self.0.take().map(|_| char::REPLACEMENT_CHARACTER.into())
    }
}

fn half(c: char) -> Option<u16> {
    let unit = u16::try_from(u32::from(c).checked_sub(SHIFT)?).ok()?;
    (0xD800..0xE000).contains(&unit).then_some(unit)
}

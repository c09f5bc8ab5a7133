//! Finding secrets in a text, and swapping them for masks and back.
//!
//! A mask is `[hidden:NAME:TAG]`. Its tag stands for one exact value, so texts that differ only in a
//! secret stay different, and the value can be put back. No secret spans lines.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, Range};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::rules::{Secret, Setting};

const MASK_START: &str = "[hidden:";
const NAME_CHARS: usize = 40;
/// The search samples this many bytes at every `STRIDE`th place, which is several times faster than
/// an automaton that looks at each byte.
const SAMPLE_BYTES: usize = 4;
const STRIDE: usize = 3;
/// Anything shorter could lie between two samples.
pub const SHORTEST: usize = SAMPLE_BYTES + STRIDE - 1;

/// The brackets are optional, so that a mask is also known where they are escaped.
static MASK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[?hidden:[A-Za-z0-9_.-]{1,40}:([0-9a-f]{12})\]?").expect("a valid pattern")
});

/// A mask in a text.
pub struct Mask<'a> {
    pub text: &'a str,
    tag: &'a str,
    range: Range<usize>,
}

/// The masks in `text`.
pub fn masks_in(text: &[u8]) -> impl Iterator<Item = Mask<'_>> {
    MASK.captures_iter(text).filter_map(|found| {
        let part = |index| str::from_utf8(found.get(index)?.as_bytes()).ok();
        Some(Mask { text: part(0)?, tag: part(1)?, range: found.get(0)?.range() })
    })
}

pub fn mask_for(name: &str, tag: &str) -> String {
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || "_.-".contains(*c);
    let name: String = name.chars().filter(is_allowed).take(NAME_CHARS).collect();
    format!("{MASK_START}{}:{tag}]", if name.is_empty() { "secret" } else { &name })
}

/// What is known of one text that gives a secret away.
#[derive(Clone)]
struct Entry {
    /// The part of that text which is secret.
    value: Range<usize>,
    setting: Setting,
    mask: String,
}

/// The secrets that were known at one moment.
#[derive(Clone)]
pub struct Masks {
    entries: BTreeMap<Vec<u8>, Entry>,
    longest: usize,
    /// For each hash of a sample, a bit for each offset at which an entry has such a sample.
    sieve: Vec<u8>,
    value_by_tag: HashMap<String, String>,
}

impl Default for Masks {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            longest: 0,
            sieve: vec![0; 1 << u16::BITS],
            value_by_tag: HashMap::new(),
        }
    }
}

fn sieve_slot(sample: [u8; SAMPLE_BYTES]) -> usize {
    (u32::from_le_bytes(sample).wrapping_mul(0x9e37_79b1) >> u16::BITS) as usize
}

impl Masks {
    pub(super) fn knows(&self, secret: &Secret) -> bool {
        self.entries.contains_key(secret.text.as_bytes())
    }

    pub(super) fn add(&mut self, secret: Secret, tag: String) {
        let text = secret.text.as_bytes();
        for offset in 0..STRIDE {
            if let Some(sample) = text.get(offset..).and_then(<[u8]>::first_chunk) {
                self.sieve[sieve_slot(*sample)] |= 1 << offset;
            }
        }
        self.longest = self.longest.max(text.len());
        let mask = mask_for(&secret.name, &tag);
        self.value_by_tag.insert(tag, secret.value().to_owned());
        let entry = Entry { value: secret.range, setting: secret.setting, mask };
        self.entries.insert(secret.text.into_bytes(), entry);
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.hide_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(hidden) => Cow::Owned(into_text(hidden)),
        }
    }

    pub fn hide_bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let found = self.find(text).into_iter().map(|(start, entry)| {
            (start + entry.value.start..start + entry.value.end, entry.mask.as_str())
        });
        replaced(text, &found.collect::<Vec<_>>())
    }

    pub fn count(&self, text: &str) -> usize {
        self.find(text.as_bytes()).len()
    }

    pub fn value_of(&self, mask: &Mask) -> Option<&str> {
        self.value_by_tag.get(mask.tag).map(String::as_str)
    }

    /// A secret in printed JSON was masked in its escaped spelling. This gives it the mask of its
    /// plain one, which stays right when the string is taken out, or put into other JSON.
    pub fn with_plain_masks(&self, json: &str) -> String {
        let plain_mask = |mask: &Mask| {
            let plain: String =
                serde_json::from_str(&format!("\"{}\"", self.value_of(mask)?)).ok()?;
            let entry = self.entries.get(plain.as_bytes())?;
            Some((mask.range.clone(), entry.mask.as_str()))
        };
        let swaps: Vec<_> = masks_in(json.as_bytes()).filter_map(|it| plain_mask(&it)).collect();
        into_text(replaced(json.as_bytes(), &swaps).into_owned())
    }

    /// `range` of `text`, made wider so that it cuts no secret in two.
    pub fn widened(&self, text: &[u8], range: Range<usize>) -> Range<usize> {
        let start = self.secret_across(text, range.start).map_or(range.start, |it| it.start);
        let end = self.secret_across(text, range.end).map_or(range.end, |it| it.end);
        start..end
    }

    /// How much of `text` is masked in the same way whatever follows it.
    pub fn settled_length(&self, text: &[u8]) -> usize {
        let may_begin_secret = |&start: &usize| {
            let rest = &text[start..];
            let mut later =
                self.entries.range::<[u8], _>((Bound::Included(rest), Bound::Unbounded));
            later.next().is_some_and(|(known, _)| known.starts_with(rest))
        };
        let mut starts = text.len().saturating_sub(self.longest)..text.len();
        let length = starts.find(may_begin_secret).unwrap_or(text.len());
        self.secret_across(text, length).map_or(length, |secret| secret.start)
    }

    fn secret_across(&self, text: &[u8], cut: usize) -> Option<Range<usize>> {
        (cut.saturating_sub(self.longest)..cut).find_map(|start| {
            let (length, _) = self.entry_at(text, start)?;
            (start + length > cut).then_some(start..start + length)
        })
    }

    /// Where each entry starts in `text`. Of two that overlap, the earlier and then the longer counts.
    fn find(&self, text: &[u8]) -> Vec<(usize, &Entry)> {
        let mut found = Vec::new();
        if self.entries.is_empty() {
            return found;
        }
        let mut done = 0;
        let mut at = 0;
        while let Some(sample) = text[at..].first_chunk() {
            let offsets = self.sieve[sieve_slot(*sample)];
            if offsets != 0 {
                for offset in (0..STRIDE).rev() {
                    if offsets & (1 << offset) != 0
                        && at >= done + offset
                        && let Some((length, entry)) = self.entry_at(text, at - offset)
                    {
                        found.push((at - offset, entry));
                        done = at - offset + length;
                    }
                }
            }
            at += STRIDE;
        }
        found
    }

    /// The longest entry that is at `start`, and its length.
    fn entry_at(&self, text: &[u8], start: usize) -> Option<(usize, &Entry)> {
        // A secret may equal the name in a mask.
        if text[..start].ends_with(MASK_START.as_bytes()) {
            return None;
        }
        let mut rest = &text[start..];
        while rest.len() >= SHORTEST {
            let (known, entry) = self
                .entries
                .range::<[u8], _>((Bound::Unbounded, Bound::Included(rest)))
                .next_back()?;
            let common = known.iter().zip(rest).take_while(|(a, b)| a == b).count();
            if common == known.len() && entry.setting.fits(text, start..start + common) {
                return Some((common, entry));
            }
            rest = &rest[..common.min(known.len() - 1)];
        }
        None
    }
}

/// `text` with each mask swapped for what `value_of` gives.
pub fn unmasked<'a, V: AsRef<str>, E>(
    text: &'a [u8],
    mut value_of: impl FnMut(&Mask<'a>) -> Result<V, E>,
) -> Result<Cow<'a, [u8]>, E> {
    let mut values = Vec::new();
    for mask in masks_in(text) {
        values.push((mask.range.clone(), value_of(&mask)?));
    }
    Ok(replaced(text, &values))
}

/// Secrets and masks are whole characters, so a text stays one when they are swapped.
fn into_text(swapped: Vec<u8>) -> String {
    String::from_utf8(swapped).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into())
}

fn replaced<'a>(text: &'a [u8], parts: &[(Range<usize>, impl AsRef<str>)]) -> Cow<'a, [u8]> {
    if parts.is_empty() {
        return Cow::Borrowed(text);
    }
    let mut new = Vec::with_capacity(text.len() + parts.len() * NAME_CHARS);
    let mut done = 0;
    for (range, replacement) in parts {
        new.extend_from_slice(&text[done..range.start]);
        new.extend_from_slice(replacement.as_ref().as_bytes());
        done = range.end;
    }
    new.extend_from_slice(&text[done..]);
    Cow::Owned(new)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::rules::secrets_in_value;
    use super::*;

    const VALUES: [&str; 5] = ["abab12", "abab1234", "abab1234-語", "1234abab-x", "admin"];
    const PIECES: [&str; 8] = ["ab", "12", "34", "-", "語", " ", "x", "A_TOKEN=admin"];

    fn masks() -> Masks {
        let mut masks = Masks::default();
        for (number, value) in VALUES.into_iter().enumerate() {
            for secret in secrets_in_value("A_TOKEN", value) {
                let is_value = secret.value() == value;
                masks.add(secret, format!("{number:06x}{:06x}", u8::from(is_value)));
            }
        }
        masks
    }

    proptest! {
        #![proptest_config(reyn_core::testing::seeded())]

        #[test]
        fn a_masked_text_holds_no_secret_and_can_be_restored(
            picks in prop::collection::vec(0..PIECES.len() + VALUES.len(), 0..30),
            cut in 0usize..200,
        ) {
            let all = [&PIECES[..], &VALUES[..]].concat();
            let text: String = picks.iter().map(|&pick| all[pick]).collect();
            let masks = masks();
            let hidden = masks.hide(&text);
            prop_assert!(!hidden.contains("abab1234") && !hidden.contains("=admin "));
            let restored = unmasked(hidden.as_bytes(), |mask| masks.value_of(mask).ok_or(()));
            prop_assert_eq!(&*restored.unwrap(), text.as_bytes());

            let bytes = text.as_bytes();
            let (first, second) = bytes.split_at(masks.settled_length(&bytes[..cut.min(bytes.len())]));
            let streamed = [masks.hide_bytes(first), masks.hide_bytes(second)].concat();
            prop_assert!(!String::from_utf8_lossy(&streamed).contains("abab1234"));
        }
    }
}

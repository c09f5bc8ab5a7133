//! A file's bytes as text and back, in the encoding that the model names. None is ever guessed.

use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::DiffTag;

use crate::Fallible;
use crate::arguments::Arguments;
use reyn_protocol::{diff, text};

pub const EXAMPLES: &str = "such as shift_jis, latin1 or utf-16le";

#[derive(Clone)]
pub struct Charset {
    pub encoding: &'static Encoding,
    label: String,
}

impl Default for Charset {
    fn default() -> Self {
        Self { encoding: UTF_8, label: "UTF-8".to_owned() }
    }
}

impl Charset {
    pub fn of(arguments: &Arguments) -> Fallible<Self> {
        arguments.optional("encoding")?.map_or(Ok(Self::default()), |label| Self::named(&label))
    }

    /// Takes the web's labels, also as Python spells them.
    fn named(given: &str) -> Fallible<Self> {
        let label = given.trim().to_ascii_lowercase();
        let spellings = [
            label.replace("cp932", "ms932"),
            label.replace('_', "-").replace("8-sig", "8"),
            label.replace(['-', '_'], ""),
        ];
        let known = |label: &String| Encoding::for_label_no_replacement(label.as_bytes());
        let encoding = spellings.iter().find_map(known).ok_or_else(|| {
            format!("there is no encoding {:?}; name one {EXAMPLES}", text::one_line(given, 40))
        })?;
        Ok(Self { encoding, label })
    }

    /// All of `bytes`, a byte-order mark included, if [`Self::encode`] can give them back.
    pub fn decode(&self, bytes: &[u8]) -> Fallible<String> {
        let encoding = self.for_file(bytes);
        if let Some((marked, _)) = Encoding::for_bom(bytes).filter(|found| found.0 != encoding) {
            let (label, name) = (&self.label, marked.name());
            return Err(format!("it is not {label}: it is marked as {name}; set encoding to that"));
        }
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
        text.filter(|text| !text.contains('\0')).map(String::from).ok_or_else(|| {
            format!(
                "it is not {} text, and this would damage it. If it is text, set encoding to the \
                 one that it has ({EXAMPLES}), both to read it and to change it",
                self.label
            )
        })
    }

    /// `after` as bytes. Whatever it keeps of `before`, which `bytes` hold, keeps those bytes.
    pub fn encode(&self, bytes: &[u8], before: &str, after: &str) -> Fallible<Vec<u8>> {
        let encoding = self.for_file(bytes);
        let reads_as = |bytes: &[u8], text| encoding.decode_without_bom_handling(bytes).0 == text;
        let encode = |text: &str| {
            let encoded = as_bytes(encoding, text);
            if self.allows(&encoded) && encoding.decode_without_bom_handling(&encoded).0 == text {
                return Ok(encoded);
            }
            let lacks = |c: &String| {
                let encoded = as_bytes(encoding, c);
                !self.allows(&encoded) || encoding.decode_without_bom_handling(&encoded).0 != **c
            };
            let lacking = text.chars().map(String::from).find(lacks).unwrap_or_default();
            Err(format!("{} has no character {lacking:?}; write it another way", self.label))
        };
        if self.allows(bytes) && as_bytes(encoding, before) == bytes {
            return encode(after);
        }
        // Some characters have two spellings, as in Shift_JIS, of which an encoder knows one.
        let (old, new): (Vec<_>, Vec<_>) = (before.chars().collect(), after.chars().collect());
        let (starts, mut spliced) = (character_starts(encoding, bytes), Vec::new());
        let (began, patience) = (Instant::now(), Duration::from_secs(20));
        let changes = diff::steps(&old, &new, patience);
        let is_exact = began.elapsed() < patience;
        for (tag, kept, added) in changes.iter().map(similar::DiffOp::as_tag_tuple) {
            match tag {
                DiffTag::Equal => spliced.extend(&bytes[starts[kept.start]..starts[kept.end]]),
                _ => spliced.extend(encode(&String::from_iter(&new[added]))?),
            }
        }
        if is_exact && reads_as(&spliced, after) {
            return Ok(spliced);
        }
        Err(format!("the rest of it would not keep its bytes in {}", self.label))
    }

    /// Whether a new file needs a byte-order mark to be read again.
    pub fn needs_mark(&self) -> bool {
        self.label.ends_with("sig")
            || (is_utf16(self.encoding)
                && !self.label.ends_with("le")
                && !self.label.ends_with("be"))
    }

    /// A file's mark says which way round its UTF-16 is.
    fn for_file(&self, bytes: &[u8]) -> &'static Encoding {
        let marked = Encoding::for_bom(bytes).map(|found| found.0);
        marked
            .filter(|&marked| is_utf16(marked) && is_utf16(self.encoding))
            .unwrap_or(self.encoding)
    }

    /// On the web, `latin1`, `ascii` and a few more stand for a Windows code page that has more
    /// characters. Other programs would misread those.
    fn allows(&self, bytes: &[u8]) -> bool {
        match self.encoding.name().strip_prefix("windows-") {
            Some(_) if self.label.contains("ascii") => bytes.is_ascii(),
            Some(page) if !self.label.contains(page) => {
                !bytes.iter().any(|byte| (0x80..0xa0).contains(byte))
            }
            _ => true,
        }
    }
}

pub fn is_utf16(encoding: &Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// A character that the encoding lacks comes out as something else.
fn as_bytes(encoding: &'static Encoding, text: &str) -> Vec<u8> {
    if !is_utf16(encoding) {
        return encoding.encode(text).0.into_owned();
    }
    let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
    text.encode_utf16().flat_map(order).collect()
}

/// Where in `bytes` each character starts, and where the last one ends.
fn character_starts(encoding: &'static Encoding, bytes: &[u8]) -> Vec<usize> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (mut starts, mut piece) = (vec![0], String::with_capacity(32));
    for (end, byte) in (1..).zip(bytes.chunks(1)) {
        _ = decoder.decode_to_string(byte, &mut piece, end == bytes.len());
        starts.extend(piece.drain(..).map(|_| end));
    }
    starts
}

//! Bytes that are not UTF-8, carried inside text from one command to the next.
//!
//! Results, items and their stored forms are all text. So each such byte stands there as a private-use
//! character, as Python's `surrogateescape` does with surrogates, and becomes the byte again for a
//! command or a pipe.

use std::borrow::Cow;

/// The byte `b`, which is at least 0x80, stands as this code point plus `b`.
const BASE: u32 = 0x10_FE00;

fn stand_in(byte: u8) -> char {
    char::from_u32(BASE + u32::from(byte)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn byte_of(letter: char) -> Option<u8> {
    u8::try_from(u32::from(letter).checked_sub(BASE)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn is_stand_in(letter: char) -> bool {
    byte_of(letter).is_some()
}

/// Each of them starts with this byte, which is quick to look for.
fn has_stand_ins(text: &str) -> bool {
    text.as_bytes().contains(&0xF4) && text.contains(is_stand_in)
}

/// Adds `bytes` to `text`, so that [`restored`] gives them back.
pub fn push_escaped(text: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        if has_stand_ins(chunk.valid()) {
            // One that the command printed itself has to come back as it was.
            for letter in chunk.valid().chars() {
                if is_stand_in(letter) {
                    text.extend(letter.to_string().bytes().map(stand_in));
                } else {
                    text.push(letter);
                }
            }
        } else {
            text.push_str(chunk.valid());
        }
        text.extend(chunk.invalid().iter().copied().map(stand_in));
    }
}

pub fn restored(text: &str) -> Cow<'_, [u8]> {
    if !has_stand_ins(text) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match byte_of(letter) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes.into()
}

pub fn is_utf8(text: &str) -> bool {
    !has_stand_ins(text) || str::from_utf8(&restored(text)).is_ok()
}

/// With `�` for those bytes, for people to read.
pub fn lossy(text: &str) -> String {
    String::from_utf8_lossy(&restored(text)).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_come_back(parts in prop::collection::vec(any::<(u8, bool)>(), 0..40)) {
            let mut bytes = Vec::new();
            for (byte, is_stand_in) in parts {
                if is_stand_in {
                    bytes.extend(stand_in(byte).to_string().bytes());
                } else {
                    bytes.push(byte);
                }
            }
            let mut text = String::new();
            push_escaped(&mut text, &bytes);
            prop_assert_eq!(&*restored(&text), &bytes[..]);
            prop_assert_eq!(is_utf8(&text), str::from_utf8(&bytes).is_ok());
        }
    }
}

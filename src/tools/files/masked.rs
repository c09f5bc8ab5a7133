//! Files that hold secrets: reading them behind masks, and changing them without losing a value.

use std::io::{self, Read};

use crate::Fallible;
use reyn_host::config::secrets::{Masks, unmasked};

const BUFFER_BYTES: u64 = 64 * 1024;

/// Masks a text before it is cut into pages, so that no cut can part a secret.
pub struct MaskedReader<'a, R> {
    source: R,
    masks: &'a Masks,
    /// What may be the start of a secret.
    held_back: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<'a, R> MaskedReader<'a, R> {
    pub fn new(source: R, masks: &'a Masks) -> Self {
        Self { source, masks, held_back: Vec::new(), ready: io::Cursor::default() }
    }
}

impl<R: Read> Read for MaskedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.ready.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let added = (&mut self.source).take(BUFFER_BYTES).read_to_end(&mut self.held_back)?;
            let text = &self.held_back;
            if text.is_empty() {
                return Ok(0);
            }
            let length = if added == 0 { text.len() } else { self.masks.settled_length(text) };
            self.ready = io::Cursor::new(self.masks.hide_bytes(&text[..length]).into_owned());
            self.held_back.drain(..length);
        }
    }
}

/// What a model wrote for `file`, with the values behind its masks. Only a value that the file holds
/// already is put back, so that no secret spreads to a file that may be shared.
pub fn with_values(written: &str, file: &str, masks: &Masks) -> Fallible<String> {
    let restored = unmasked(written.as_bytes(), |mask| match masks.value_of(mask) {
        _ if file.contains(mask.text) => Ok(mask.text),
        Some(value) if file.contains(value) => Ok(value),
        _ => Err(format!(
            "{} is a mask for a secret that this file does not hold. Write a placeholder, or code \
             that reads the value from its variable; to move the value itself, use a command",
            mask.text
        )),
    })?;
    Ok(String::from_utf8_lossy(&restored).into_owned())
}

/// Refuses a change that puts something like a mask where a secret was.
pub fn check_secrets_stay(before: &str, after: &str, masks: &Masks) -> Fallible<()> {
    let lookalikes = |text: &str| text.matches("[hidden").count();
    if lookalikes(after) > lookalikes(before) && masks.count(after) < masks.count(before) {
        return Err(
            "a secret in it would be lost. Read it again, and copy each mask whole, as it is \
                    shown: the file then keeps the value"
                .to_owned(),
        );
    }
    Ok(())
}

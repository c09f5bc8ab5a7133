//! Servers quote keys, in errors and in replies, and both are shown and stored.

use std::mem;
use std::sync::Arc;

use reyn_host::config;
use reyn_host::config::is_key;

const HIDDEN: &str = "[hidden]";

#[derive(Clone, Default)]
pub struct ProviderKeys {
    /// Whatever may be a key.
    suspects: Vec<String>,
    /// Only these are taken out of a reply, where a mistake would change the model's work.
    keys: Vec<String>,
    pub known_to_tools: Option<Arc<config::secrets::Secrets>>,
}

impl ProviderKeys {
    /// `name` is that of the header or parameter which holds `value`.
    pub fn add(&mut self, name: &str, value: &str) {
        // Hiding a placeholder such as `x` or `none` would garble the message.
        if value.len() > 4 {
            self.suspects.push(value.to_owned());
        }
        if is_key(name, value) {
            self.keys.push(value.to_owned());
        }
    }

    pub fn hide_in_error(&self, text: &str) -> String {
        hide(&self.suspects, text.to_owned())
    }

    pub fn hide_in_reply(&self, text: String) -> String {
        hide(&self.keys, text)
    }

    /// With a mask that the tools know, so that none of them writes it in the place of the key.
    pub fn hide_in_arguments(&self, mut arguments: String) -> String {
        let Some(known) = &self.known_to_tools else { return self.hide_in_reply(arguments) };
        for key in &self.keys {
            if arguments.contains(key) {
                arguments = arguments.replace(key, &known.mask_of(key));
            }
        }
        arguments
    }
}

fn hide(secrets: &[String], text: String) -> String {
    secrets.iter().fold(text, |text, secret| {
        if text.contains(secret) { text.replace(secret, HIDDEN) } else { text }
    })
}

/// Hides keys in a text that streams, wherever it is split.
#[derive(Default)]
pub struct StreamMasker(String);

impl StreamMasker {
    /// Holds back an end that may yet turn out to start a key.
    pub fn pass(&mut self, piece: String, secrets: &ProviderKeys) -> String {
        let text = if self.0.is_empty() { piece } else { mem::take(&mut self.0) + &piece };
        let mut text = secrets.hide_in_reply(text);
        let begun = |key: &String| {
            (1..key.len()).rfind(|&end| key.get(..end).is_some_and(|start| text.ends_with(start)))
        };
        if let Some(bytes) = secrets.keys.iter().filter_map(begun).max() {
            self.0 = text.split_off(text.len() - bytes);
        }
        text
    }

    pub fn held(&self) -> usize {
        self.0.len()
    }

    pub fn rest(&mut self) -> String {
        mem::take(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_leave_a_reply_however_it_is_split() {
        let mut secrets = ProviderKeys::default();
        secrets.add("key", "sk-sk-12345");
        secrets.add("key", "lm-studio");
        secrets.add("X-Team", "research-2");
        let chars: Vec<_> = "語 sk-sk-sk-12345, lm-studio, research-2, sk-s".chars().collect();
        for width in 1..=chars.len() {
            let mut veil = StreamMasker::default();
            let pass = |piece: &[char]| veil.pass(piece.iter().collect(), &secrets);
            let shown: String = chars.chunks(width).map(pass).collect();
            assert_eq!(shown + &veil.rest(), "語 sk-[hidden], lm-studio, research-2, sk-s");
        }
    }
}

//! The message being written: its text, large pastes, and the messages before it.

use std::collections::HashMap;

use crossterm::event::{KeyCode, KeyEvent};

use super::editor::unix_lines;
use super::{Editor, typed_character};
use reyn_protocol::text::{count, printable};

/// A paste beyond either is shown as a placeholder.
const PASTE_LINES: usize = 10;
const PASTE_BYTES: usize = 1000;
/// Recalled or edited text is shown whole up to this size, beyond which editing would lag.
const EDITABLE_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Composer {
    pub editor: Editor,
    /// Each placeholder, and the text that it stands for.
    pastes: Vec<(String, String)>,
    /// Oldest first.
    history: Vec<String>,
    /// How many messages back the one on show is. 0 is the new one.
    back: usize,
    /// Each message as it was left, by how far back it is, until one is sent.
    drafts: HashMap<usize, String>,
    /// Whether a `!` at its start was typed there, and so begins a command.
    is_command: bool,
}

impl Composer {
    /// The message as it would be sent. A `!` at its start that was not typed gets a space before
    /// it, so that it stays a message in the history and through an editor too.
    pub fn text(&self) -> String {
        let (shown, mut text) = (self.editor.text(), String::new());
        let mut rest = shown.as_str();
        let next = |rest: &str| {
            let found = self.pastes.iter().filter_map(|paste| Some((rest.find(&paste.0)?, paste)));
            found.min_by_key(|(at, _)| *at)
        };
        while let Some((at, (placeholder, pasted))) = next(rest) {
            text.extend([&rest[..at], pasted]);
            rest = &rest[at + placeholder.len()..];
        }
        text.push_str(rest);
        if text.starts_with('!') && !self.is_command {
            text.insert(0, ' ');
        }
        text
    }

    pub fn set(&mut self, text: &str) {
        (self.editor, self.pastes) = (Editor::default(), Vec::new());
        if text.len() > EDITABLE_BYTES {
            self.paste(text);
        } else {
            self.editor.insert(text);
        }
        self.is_command = text.starts_with('!');
    }

    pub fn paste(&mut self, text: &str) {
        if self.is_caret_at_start() {
            self.is_command = false;
        }
        let text = unix_lines(text);
        let lines = text.lines().count();
        if lines <= PASTE_LINES && text.len() <= PASTE_BYTES && printable(&text) == text {
            return self.editor.insert(&text);
        }
        let size = match lines {
            0 | 1 => format!("{} characters", count(text.chars().count() as u64)),
            _ => format!("{lines} lines"),
        };
        let placeholder = format!("[paste {}: {size}]", self.pastes.len() + 1);
        self.editor.insert(&placeholder);
        self.pastes.push((placeholder, text));
    }

    /// Empties the composer, and keeps what it held for `Up`.
    pub fn take(&mut self) -> String {
        let text = self.text();
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.push(text.clone());
        }
        self.back = 0;
        self.drafts.clear();
        self.set("");
        text
    }

    /// Brings back the last message, unless a new one has been begun.
    pub fn restore(&mut self) {
        if self.editor.is_empty() {
            self.recall(self.back + 1);
        }
    }

    /// Adds messages from before this console was opened.
    pub fn prepend_history(&mut self, earlier: Vec<String>) {
        self.history.splice(..0, earlier);
    }

    /// Whether the text came from the history and has not been touched since.
    pub fn is_recalled(&self) -> bool {
        self.sent(self.back) == Some(&self.text())
    }

    fn is_caret_at_start(&self) -> bool {
        self.editor.is_on_first_line() && self.editor.around_caret().0.is_empty()
    }

    pub fn key(&mut self, key: KeyEvent) {
        if let Some(typed) = typed_character(key)
            && self.is_caret_at_start()
        {
            self.is_command = typed == '!';
        }
        let shown = if self.pastes.is_empty() { String::new() } else { self.editor.text() };
        let column = self.editor.around_caret().0.len();
        match (self.editor.key(key), key.code) {
            (false, KeyCode::Up) => self.recall(self.back + 1),
            (false, KeyCode::Down) if self.back > 0 => self.recall(self.back - 1),
            _ => self.keep_placeholders_whole(&shown, column),
        }
    }

    /// The caret steps over a placeholder, and deleting a part of one deletes all of it. `shown`
    /// and `column` are from before the key.
    fn keep_placeholders_whole(&mut self, shown: &str, column: usize) {
        for (placeholder, _) in self.pastes.iter().filter(|paste| shown.contains(&paste.0)) {
            let is_cut = !self.editor.text().contains(placeholder);
            let (before, after) = self.editor.around_caret();
            // A placeholder is ASCII, so its bytes are characters.
            let parts = || (1..placeholder.len()).map(|at| placeholder.split_at(at));
            if is_cut {
                let head = parts().rfind(|(head, _)| before.ends_with(head));
                let tail = parts().find(|(_, tail)| after.starts_with(tail));
                let (head, tail) = (head.map_or(0, |p| p.0.len()), tail.map_or(0, |p| p.1.len()));
                self.editor.step(tail as isize);
                self.editor.delete_before(head + tail);
            } else if let Some((head, tail)) =
                parts().find(|(head, tail)| before.ends_with(head) && after.starts_with(tail))
            {
                let went_back = before.len() < column;
                self.editor.step(if went_back {
                    -(head.len() as isize)
                } else {
                    tail.len() as isize
                });
            }
        }
    }

    fn sent(&self, back: usize) -> Option<&String> {
        self.history.get(self.history.len().checked_sub(back)?)
    }

    fn recall(&mut self, back: usize) {
        let Some(text) = self.drafts.get(&back).or(self.sent(back)).cloned() else { return };
        self.drafts.insert(self.back, self.text());
        self.back = back;
        self.set(&text);
    }
}

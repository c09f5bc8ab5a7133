//! Files that a message names as `@path`.

use std::sync::Arc;

use super::reach::{Reach, Target};
use super::read::{PAGE_LINES, page, read_text};
use crate::config::Config;
use crate::protocol::{Media, mention};

const MOST_FILES: usize = 20;

#[derive(Debug, Default)]
pub struct Attached {
    /// Ready to add to a prompt. Empty if the message names no file.
    pub text: String,
    pub media: Vec<Media>,
    /// A line for the operator on each file that was meant and is not attached.
    pub notices: Vec<String>,
}

/// The project files that `message` names as `@path`. Blocks.
pub fn attachments(config: &Config, message: &str) -> Attached {
    if !message.contains(mention::SIGNS) {
        return Attached::default();
    }
    let reach = Reach::new(Arc::new(config.clone()), &[]);
    let mut targets: Vec<Target> = Vec::new();
    for word in mention::all(message).take(1000) {
        if let Some(target) = named_file(&reach, word)
            && targets.iter().all(|seen| seen.path != target.path)
        {
            targets.push(target);
        }
    }
    let blocks = targets.iter().enumerate().map(|(index, Target { path, shown, caution, .. })| {
        // A message may be pasted or come from an agent, so naming a file is not approving it.
        let text = match caution {
            Some(_) => Err("it needs the operator's approval; use read_file".to_owned()),
            None if index >= MOST_FILES => Err(format!("the limit is {MOST_FILES} files")),
            None => read_text(path, shown).and_then(|text| page(&text, 1, PAGE_LINES)),
        };
        match text {
            Ok(text) => format!("<file path={shown:?}>\n{}\n</file>", text.trim_end()),
            Err(reason) => format!("[{shown} is not attached: {reason}]"),
        }
    });
    Attached { text: blocks.collect::<Vec<_>>().join("\n\n"), ..Attached::default() }
}

/// The longest start of `word` that names a file. What follows may be punctuation, or the rest of
/// a sentence in a script that has no spaces.
fn named_file(reach: &Reach, word: &str) -> Option<Target> {
    let word = &word[..word.floor_char_boundary(512)];
    let cuts = word.rmatch_indices(|c: char| !c.is_ascii_alphanumeric()).map(|(at, _)| at);
    let ends_name = |&at: &usize| {
        let rest = word[at..].trim_start_matches(['.', '-', '_', '/']);
        !rest.starts_with(|c: char| c.is_ascii_alphanumeric())
    };
    let mut starts = [word.len()].into_iter().chain(cuts.filter(ends_name)).map(|end| &word[..end]);
    reach.to_read(starts.find(|start| reach.root().join(start).is_file())?).ok()
}

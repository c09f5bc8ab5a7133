//! The files that go with a message.

use std::cell::LazyCell;
use std::sync::Arc;

use super::named::{self, Mention};
use super::page::Page;
use super::reach::{COMPARED, FileAccess, TargetPath};
use super::read::{content, is_media};
use super::walk;
use reyn_host::config::Config;
use reyn_protocol::limits::MIB;
use reyn_protocol::{FileVersion, Media, ToolResult, mention, text};

const MOST_FILES: usize = 20;
/// More than any model takes, so a file that is cut here is refused later.
const WHOLE_BYTES: usize = 8 * MIB;

#[derive(Debug, Default)]
pub struct Attached {
    /// Ready to add to a prompt. Empty if the message names no file.
    pub text: String,
    /// The same with all of each file, and not its first page.
    whole_text: String,
    pub media: Vec<Media>,
    /// The attached files count as read.
    pub versions: Vec<FileVersion>,
    /// A line for the operator on each file that was meant and is not attached.
    pub notices: Vec<String>,
}

/// The project files that `message` names as `@path`, or as the full path of an image or a PDF.
/// Blocks.
pub fn attachments(config: &Config, message: &str) -> Attached {
    attach(config, message, false)
}

/// As [`attachments`], for the operator's own words alone: images and PDFs may be anywhere.
pub fn operator_attachments(config: &Config, message: &str) -> Attached {
    attach(config, message, true)
}

fn attach(config: &Config, message: &str, by_operator: bool) -> Attached {
    let mut attached = Attached::default();
    let message = &message.replacen(config.launch.piped.as_deref().unwrap_or_default(), "", 1);
    if !message.contains(mention::SIGNS) && !message.contains('/') {
        return attached;
    }
    let reach = FileAccess::new(Arc::new(config.clone()), &[], None);
    let files = LazyCell::new(|| walk::typed_names(config, COMPARED));
    let mut words: Vec<_> = Vec::new();
    for word in mention::all(message).take(1000) {
        if !words.contains(&word) {
            words.push(word);
        }
    }
    let mentions =
        words.into_iter().filter_map(|word| named::mentioned(&reach, word, || &files[..]));
    let mut seen = Vec::new();
    for mention in mentions.chain(named::pasted(&reach, message).map(Mention::File)) {
        match mention {
            Mention::Unusable { name, reason } => attached.leave_out(&name, &reason),
            Mention::File(TargetPath { path, .. }) if seen.contains(&path) => {}
            Mention::File(target) => {
                seen.push(target.path.clone());
                // A message may be pasted or come from an agent, so naming a file is not approving it.
                let read = if named::is_other_image(&target) {
                    Err("no model takes this kind of image; convert it to PNG or JPEG".to_owned())
                } else if target.caution.is_some() && !(by_operator && is_media(&target)) {
                    Err("it needs the operator's approval; use read_file".to_owned())
                } else if seen.len() > MOST_FILES {
                    Err(format!("the limit is {MOST_FILES} files"))
                } else {
                    let whole = Page { most: usize::MAX, bytes: WHOLE_BYTES, ..Page::default() };
                    content(&reach, &target, &Page::default())
                        .and_then(|first| Ok((first, content(&reach, &target, &whole)?.output)))
                };
                match read {
                    Ok((first, whole)) => attached.add(&target.shown, first, &whole),
                    Err(reason) => attached.leave_out(&target.shown, &reason),
                }
            }
        }
    }
    attached
}

impl Attached {
    /// A model that cannot read on gets each file whole.
    #[must_use]
    pub fn for_model(mut self, can_read: bool) -> Self {
        if !can_read {
            self.text.clone_from(&self.whole_text);
        }
        self
    }

    fn add(&mut self, shown: &str, first_page: ToolResult, whole: &str) {
        let ToolResult { output, parts, version, .. } = first_page;
        if parts.is_empty() {
            let block = |text: &str| format!("<file path={shown:?}>\n{}\n</file>", text.trim_end());
            push_block(&mut self.text, &block(&output));
            push_block(&mut self.whole_text, &block(whole));
        } else {
            self.say(&output);
        }
        self.media.extend(parts);
        self.versions.extend(version);
    }

    fn leave_out(&mut self, name: &str, reason: &str) {
        let notice = text::printable(&format!("{name} is not attached: {reason}")).into_owned();
        if !self.notices.contains(&notice) {
            self.say(&format!("[{notice}]"));
            self.notices.push(notice);
        }
    }

    fn say(&mut self, block: &str) {
        push_block(&mut self.text, block);
        push_block(&mut self.whole_text, block);
    }
}

fn push_block(text: &mut String, block: &str) {
    text.push_str(if text.is_empty() { "" } else { "\n\n" });
    text.push_str(block);
}

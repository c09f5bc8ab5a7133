//! One agent's chat so far, and the reply that is streaming in.

use std::borrow::Cow;

use regex::{Regex, RegexBuilder};

use crate::text::{Document, Format, Reader, span};
use crate::theme::{ACCENT, ASIDE, BAD, BOLD, DIM, GOOD, HEADING, PLAIN, SPECIAL};
use reyn_protocol::text::{count, one_line};
use reyn_protocol::{ChatEntry, Language, Live, Role, Seq};

struct Item {
    entry: ChatEntry,
    /// Made by this console, such as a command's output, and stored nowhere.
    is_note: bool,
    unfolded: bool,
    /// It comes right after a reply, from which a blank row sets it off.
    after_reply: bool,
}

/// The reader holds a document for each item, then the live reasoning, then the live reply.
pub struct ChatTranscript {
    items: Vec<Item>,
    /// Queued messages. Each joins the items when its turn starts, so its answer comes next to it.
    held: Vec<ChatEntry>,
    pub reader: Reader,
    unfolded: bool,
    live_reasoning: String,
    /// Something arrived while the view was scrolled up.
    pub has_news: bool,
    /// The item and byte of the search match on show.
    found: Option<(usize, usize)>,
    pub language: Language,
}

impl Default for ChatTranscript {
    fn default() -> Self {
        Self::new(Language::default())
    }
}

impl ChatTranscript {
    pub fn new(language: Language) -> Self {
        let reader = Reader::following(vec![live_reasoning(), live_reply()]);
        let (items, held, live_reasoning, found) = Default::default();
        Self {
            items,
            held,
            reader,
            unfolded: false,
            live_reasoning,
            has_news: false,
            found,
            language,
        }
    }

    /// The stored entries that have been loaded, oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &ChatEntry> {
        self.items.iter().filter(|item| !item.is_note).map(|item| &item.entry)
    }

    /// `is_replying` where the entry comes from the turn that is streaming.
    pub fn push(&mut self, entry: ChatEntry, is_replying: bool) {
        let at = self.items.len();
        let ends_stream = is_replying && entry.role == Role::Agent;
        self.add(at, vec![entry], false);
        if ends_stream {
            self.reader.moved(at + 2, at);
            self.end_stream();
        }
        self.has_news = !self.reader.is_following();
    }

    pub fn push_unfolded(&mut self, entry: ChatEntry) {
        self.push(entry, false);
        self.unfold(self.items.len() - 1, true);
    }

    pub fn hold(&mut self, entry: ChatEntry) {
        self.held.push(entry);
    }

    pub fn release(&mut self, turn: Seq) {
        if let Some(at) = self.held.iter().position(|entry| entry.seq == turn) {
            let entry = self.held.remove(at);
            self.push(entry, false);
        }
    }

    pub fn push_note(&mut self, entry: ChatEntry) {
        self.add(self.items.len(), vec![entry], true);
    }

    pub fn prepend(&mut self, entries: Vec<ChatEntry>) {
        if let Some((item, _)) = &mut self.found {
            *item += entries.len();
        }
        self.add(0, entries, false);
    }

    fn add(&mut self, at: usize, entries: Vec<ChatEntry>, is_note: bool) {
        let mut last = at.checked_sub(1).map(|before| self.items[before].entry.role);
        let item = |mut entry: ChatEntry| {
            if let Cow::Owned(worded) = entry.worded(self.language) {
                entry.meta.shown = Some(worded.into());
            }
            let after_reply = last.replace(entry.role) == Some(Role::Agent);
            Item { entry, is_note, unfolded: self.unfolded, after_reply }
        };
        let items: Vec<_> = entries.into_iter().map(item).collect();
        self.reader.insert(at, items.iter().map(Item::document));
        self.items.splice(at..at, items);
    }

    pub fn stream(&mut self, live: &Live) {
        let at = self.items.len();
        match live {
            Live::Text(more) => self.reader.documents_mut()[at + 1].push(more),
            Live::Reasoning(more) => {
                self.live_reasoning.push_str(more);
                if self.unfolded {
                    self.reader.documents_mut()[at].push(more);
                }
            }
            Live::Retry { .. } => self.end_stream(),
            Live::ToolOutput(_) | Live::Setup { .. } => return,
        }
        self.has_news = !self.reader.is_following();
    }

    pub fn end_reasoning(&mut self) {
        self.live_reasoning.clear();
        self.reader.documents_mut()[self.items.len()] = live_reasoning();
    }

    pub fn end_stream(&mut self) {
        self.end_reasoning();
        self.reader.documents_mut()[self.items.len() + 1] = live_reply();
    }

    /// Unfolds or folds every tool call and all reasoning.
    pub fn toggle_details(&mut self) {
        self.unfolded = !self.unfolded;
        for at in 0..self.items.len() {
            self.unfold(at, self.unfolded);
        }
        let mut live = live_reasoning();
        live.push(if self.unfolded { &self.live_reasoning } else { "" });
        self.reader.documents_mut()[self.items.len()] = live;
    }

    pub fn click(&mut self, y: u16) {
        if let Some(at) = self.reader.document_on_line(y).filter(|at| *at < self.items.len()) {
            self.unfold(at, !self.items[at].unfolded);
        }
    }

    fn unfold(&mut self, at: usize, unfolded: bool) {
        let item = &mut self.items[at];
        if matches!(item.entry.role, Role::Tool | Role::Reasoning) {
            item.unfolded = unfolded;
            self.reader.documents_mut()[at] = item.document();
        }
    }

    /// Shows the last entry up to event `seq`.
    pub fn show(&mut self, seq: Seq) {
        let at = self.items.iter().rposition(|item| !item.is_note && item.entry.seq <= seq);
        self.reader.show(at.unwrap_or(0), 0);
    }

    /// Looks for `words` from the end. Gives whether there is a match.
    pub fn search(&mut self, words: &str) -> bool {
        let pattern = RegexBuilder::new(&regex::escape(words)).case_insensitive(true).build();
        self.reader.highlight = pattern.ok().filter(|_| !words.is_empty());
        self.found = None;
        self.next_match(true)
    }

    pub fn next_match(&mut self, older: bool) -> bool {
        let Some(pattern) = &self.reader.highlight else { return false };
        let from = self.found.unwrap_or((self.items.len(), 0));
        let in_item = |at: usize| matches(pattern, at, self.items[at].entry.readable());
        let found = if older {
            let mut items = (0..self.items.len().min(from.0 + 1)).rev();
            items.find_map(|at| in_item(at).take_while(|found| *found < from).last())
        } else {
            (from.0..self.items.len()).flat_map(in_item).find(|found| *found > from)
        };
        let Some((at, byte)) = found else { return false };
        self.found = found;
        self.unfold(at, true);
        self.reader.show(at, byte);
        true
    }
}

fn matches(pattern: &Regex, item: usize, text: &str) -> impl Iterator<Item = (usize, usize)> {
    pattern.find_iter(text).map(move |found| (item, found.start()))
}

fn live_reasoning() -> Document {
    Document::growing(Format::Plain(ASIDE)).marked("  ▾ ", DIM)
}

fn live_reply() -> Document {
    Document::growing(Format::Markdown).marked("● ", PLAIN).spaced()
}

impl Item {
    fn document(&self) -> Document {
        if self.after_reply { self.content().spaced() } else { self.content() }
    }

    fn content(&self) -> Document {
        let (ChatEntry { role, meta, .. }, text) = (&self.entry, self.entry.readable());
        let markdown = || Document::new(text.clone(), Format::Markdown).spaced();
        let plain = |style| Document::plain(text.clone(), style);
        match (role, &meta.from, &meta.plan_id) {
            (Role::User, Some(peer), _) => {
                markdown().marked("‹ ", SPECIAL).titled(vec![span(format!("from {peer}"), SPECIAL)])
            }
            (Role::User, None, _) => plain(BOLD).marked("❯ ", HEADING).spaced(),
            (Role::Agent, ..) if self.is_note => markdown().ruled("┃ ", ACCENT),
            (Role::Agent, _, Some(plan)) => {
                markdown().marked("◆ ", GOOD).titled(vec![span(format!("plan {plan}"), GOOD)])
            }
            (Role::Agent, ..) => markdown().marked("● ", PLAIN),
            (Role::Decision, ..) => plain(DIM).marked("  ↳ ", DIM),
            (Role::Status, ..) => plain(DIM).marked("  ", DIM),
            (Role::Error, ..) => plain(BAD).marked("✗ ", BAD),
            (Role::Tool, ..) if self.unfolded => plain(DIM).marked("  ▾ ", DIM),
            (Role::Tool, ..) => {
                let title = one_line(text.lines().next().unwrap_or(""), 70);
                Document::plain(title, DIM).marked("  ▸ ", DIM)
            }
            (Role::Reasoning, ..) if self.unfolded => plain(ASIDE).marked("  ▾ ", DIM),
            (Role::Reasoning, ..) => {
                let title =
                    format!("reasoning · {} characters", count(text.chars().count() as u64));
                Document::plain(title, ASIDE).marked("  ▸ ", DIM)
            }
        }
    }
}

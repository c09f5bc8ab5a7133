//! A plan that is retried answers again, mostly as before. The history then holds only the
//! difference from its last answer, and the conversation's file refers to the history.

use std::io;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::difference::Difference;
use super::lines::{Direction, LineFile};
use reyn_protocol::{ChatEntry, Event, EventKind, Seq, Text, text};

/// Below this, too little is saved to make a line depend on another.
const SHARED_FROM: usize = 1024;
/// What such a line keeps of its text, for a reader that knows no differences.
const KEPT_BYTES: usize = 240;
/// The most differences that reading one answer takes.
const LONGEST_CHAIN: usize = 32;
/// The last answer is looked for this far back, so that a long history makes no plan slower.
const SEARCHED_BYTES: usize = 8 * 1024 * 1024;
const SEARCHED_LINES: usize = 2000;

/// A line of `history.jsonl`.
#[derive(Serialize, Deserialize)]
pub struct HistoryLine {
    /// With `differs`, its text is abridged.
    #[serde(flatten)]
    entry: ChatEntry,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    differs: Option<Differences>,
}

#[derive(Serialize, Deserialize)]
struct Differences {
    /// The line with the plan's answer before this one.
    from: Seq,
    /// How many differences lead here from a whole answer.
    depth: usize,
    text: Difference,
    /// Without it, the entry has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shown: Option<Difference>,
}

/// A line of a conversation's file.
#[derive(Serialize, Deserialize)]
pub struct SeenLine {
    #[serde(flatten)]
    pub event: Event,
    /// The event is abridged, and the history's line of the same `seq` has its text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub text_in_history: bool,
}

pub fn is_long_answer(entry: &ChatEntry) -> bool {
    entry.meta.plan_id.is_some() && entry.text.len() >= SHARED_FROM
}

impl HistoryLine {
    /// `None` if `history` has no earlier answer that is much like `entry`.
    pub fn as_difference(history: &LineFile, entry: &ChatEntry) -> io::Result<Option<Self>> {
        let Some(last) = last_answer(history, entry)? else { return Ok(None) };
        let depth = last.differs.as_ref().map_or(0, |differs| differs.depth) + 1;
        if depth > LONGEST_CHAIN {
            return Ok(None);
        }
        let Some(old) = last.restored(history) else { return Ok(None) };
        let Some(text) = Difference::between(&old.text, &entry.text) else { return Ok(None) };
        let mut entry = entry.clone();
        let both_shown = old.meta.shown.as_ref().zip(entry.meta.shown.as_ref());
        let shown = both_shown.and_then(|(old, new)| Difference::between(old, new));
        if shown.is_some() {
            entry.meta.shown = None;
        }
        entry.text = text::abridge(&entry.text, KEPT_BYTES).into();
        Ok(Some(Self { entry, differs: Some(Differences { from: old.seq, depth, text, shown }) }))
    }

    /// If a line that it needs has been taken out of `history`, its text stays abridged, and says so.
    pub fn into_entry(self, history: &LineFile) -> ChatEntry {
        self.restored(history).unwrap_or(self.entry)
    }

    fn restored(&self, history: &LineFile) -> Option<ChatEntry> {
        let mut entry = self.entry.clone();
        let Some(differs) = &self.differs else { return Some(entry) };
        if differs.from >= entry.seq {
            return None;
        }
        let old = line_at(history, differs.from)?.restored(history)?;
        entry.text = differs.text.applied_to(&old.text)?.into();
        if let Some(shown) = &differs.shown {
            entry.meta.shown = Some(Text::from(shown.applied_to(&old.meta.shown?)?));
        }
        Some(entry)
    }
}

impl SeenLine {
    pub fn into_event(mut self, open_history: impl Fn() -> io::Result<LineFile>) -> Event {
        if self.text_in_history
            && let EventKind::AgentMessage { text, meta, .. } = &mut self.event.kind
            && let Ok(history) = open_history()
            && let Some(line) = line_at(&history, self.event.seq)
        {
            let entry = line.into_entry(&history);
            *text = entry.text;
            *meta = entry.meta;
        }
        self.event
    }
}

fn line_at(history: &LineFile, seq: Seq) -> Option<HistoryLine> {
    let mut found = None;
    let read = history.scan(seq..seq + 1, Direction::Forward, &mut |line| {
        found = serde_json::from_slice(line).ok();
        ControlFlow::Break(())
    });
    read.ok().and(found)
}

/// Of the same plan and the same conversation, as removing another takes its lines away.
fn last_answer(history: &LineFile, entry: &ChatEntry) -> io::Result<Option<HistoryLine>> {
    let Some(plan) = &entry.meta.plan_id else { return Ok(None) };
    let field = format!("\"plan_id\":\"{plan}\"");
    let mut found: Option<HistoryLine> = None;
    let mut bytes = 0;
    let mut lines = 0;
    let _ = history.scan(0..entry.seq, Direction::Backward, &mut |line| {
        if str::from_utf8(line).is_ok_and(|line| line.contains(&field)) {
            found = serde_json::from_slice(line).ok();
        }
        bytes += line.len();
        lines += 1;
        if found.is_some() || bytes > SEARCHED_BYTES || lines > SEARCHED_LINES {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    Ok(found.filter(|last| last.entry.conversation_id == entry.conversation_id))
}

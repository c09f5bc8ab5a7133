//! What a run has to show: totals over all schedules, and the trace of one.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use reyn_protocol::{Event, EventKind};

/// By group and name. Most have no group.
#[derive(Default)]
pub struct Totals(BTreeMap<(&'static str, &'static str), u64>);

impl Totals {
    pub fn count(&mut self, what: &'static str) {
        self.count_in("", what);
    }

    pub fn count_in(&mut self, group: &'static str, what: &'static str) {
        *self.0.entry((group, what)).or_default() += 1;
    }

    pub fn add(&mut self, other: Self) {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    /// `label` is `name`, or `group: name`.
    pub fn has(&self, label: &'static str) -> bool {
        self.0.contains_key(&label.split_once(": ").unwrap_or(("", label)))
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: Vec<_> = self.0.iter().collect();
        for members in all.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let ((group, _), _) = members[0];
            if !group.is_empty() {
                let sum: u64 = members.iter().map(|(_, count)| **count).sum();
                writeln!(f, "{sum:>10} {group}, in all")?;
            }
            let indent = if group.is_empty() { "" } else { "  " };
            for ((_, what), count) in members {
                writeln!(f, "{count:>10} {indent}{what}")?;
            }
        }
        Ok(())
    }
}

/// Writes nothing until it is started.
#[derive(Default)]
pub struct Trace(Option<String>);

impl Trace {
    pub fn start(&mut self) {
        self.0 = Some(String::new());
    }

    pub fn note(&mut self, line: fmt::Arguments) {
        if let Some(text) = &mut self.0 {
            let _ = writeln!(text, "{line}");
        }
    }

    pub fn event(&mut self, event: &Event) {
        if self.0.is_none() {
            return;
        }
        let Event { seq, kind, subject, .. } = event;
        let whose = subject.turn.map_or_else(|| subject.label(), |turn| format!("turn {turn}"));
        let detail = match kind {
            EventKind::PlanStarted { header, .. } if header.awaited => {
                format!("{:?}", header.parent)
            }
            EventKind::PlanResumed { .. } => format!("{kind:?}"),
            _ => event.detail(),
        };
        self.note(format_args!("    #{seq} {whose}: {} {detail}", kind.name()));
    }

    pub fn into_text(self) -> String {
        self.0.unwrap_or_default()
    }
}

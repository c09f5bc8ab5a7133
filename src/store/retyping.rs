//! Release 0.2 stored two things in format 2 that only their text told from others. This gives them
//! their own types as they are read.

use std::sync::Arc;

use reyn_core::plan::Progress;
use reyn_core::state::State;
use reyn_core::tape::{Entry, Tape};
use reyn_protocol::{Event, Kind};

/// A conflict was the result of a tool of this name, which no model had called.
const MERGE: &str = "merge";
/// A replaced result was words of the operator's that began so.
const REPLACED: &str = "I have replaced this step's result with:\n";

pub fn event(state: &State, event: &mut Event) {
    if let Kind::ToolCompleted { tool, result, .. } = &event.kind
        && tool == MERGE
        && let Some(tape) = event.subject.job().and_then(|job| state.tape(&job))
        && !has_called_merge(tape.entries())
    {
        event.kind = Kind::MergeConflicted { files: result.output.clone() };
    }
}

/// Earlier attempts never run again, and so stay as they are.
pub fn snapshot(progress: &mut Progress) {
    for step in &mut progress.steps {
        retype(&mut step.unit.current.tape);
        for listed in step.items.iter_mut().flat_map(|items| &mut items.list) {
            let entries = listed.unit.current.tape.entries();
            if (0..entries.len()).any(|at| retyped(entries, at).is_some()) {
                retype(&mut Arc::make_mut(&mut listed.unit).current.tape);
            }
        }
    }
}

fn retype(tape: &mut Tape) {
    for at in 0..tape.entries().len() {
        if let Some(entry) = retyped(tape.entries(), at) {
            tape.entries_mut()[at] = entry;
        }
    }
}

fn retyped(entries: &[Entry], at: usize) -> Option<Entry> {
    match &entries[at] {
        Entry::Said { text } if text.starts_with(REPLACED) => {
            Some(Entry::ResultReplaced { text: text.clone() })
        }
        Entry::Result { tool, result, .. }
            if tool == MERGE && !has_called_merge(&entries[..at]) =>
        {
            Some(Entry::Conflict { files: result.output.clone() })
        }
        _ => None,
    }
}

fn has_called_merge(entries: &[Entry]) -> bool {
    let last_reply = entries.iter().rev().find_map(|entry| match entry {
        Entry::Reply { reply, .. } => Some(reply),
        _ => None,
    });
    last_reply.is_some_and(|reply| reply.tool_calls.iter().any(|call| call.name == MERGE))
}

//! Release 0.2 stored two things in format 2 that only their text told from others. This gives them
//! their own types as they are read.

use std::sync::Arc;

use reyn_core::plan::PlanProgress;
use reyn_core::state::State;
use reyn_core::tape::{Tape, TapeEntry};
use reyn_protocol::{Event, EventKind};

/// A conflict was the result of a tool of this name, which no model had called.
const MERGE: &str = "merge";
/// A replaced result was words of the operator's that began so.
const REPLACED: &str = "I have replaced this step's result with:\n";

pub fn event(state: &State, event: &mut Event) {
    if let EventKind::ToolCompleted { tool, result, .. } = &event.kind
        && tool == MERGE
        && let Some(tape) = event.subject.job().and_then(|job| state.tape(&job))
        && !has_called_merge(tape.entries())
    {
        event.kind = EventKind::MergeConflicted { files: result.output.clone() };
    }
}

/// Earlier attempts never run again, and so stay as they are.
pub fn snapshot(progress: &mut PlanProgress) {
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

fn retyped(entries: &[TapeEntry], at: usize) -> Option<TapeEntry> {
    match &entries[at] {
        TapeEntry::Said { text } if text.starts_with(REPLACED) => {
            Some(TapeEntry::ResultReplaced { text: text.clone() })
        }
        TapeEntry::Result { tool, result, .. }
            if tool == MERGE && !has_called_merge(&entries[..at]) =>
        {
            Some(TapeEntry::Conflict { files: result.output.clone() })
        }
        _ => None,
    }
}

fn has_called_merge(entries: &[TapeEntry]) -> bool {
    let last_reply = entries.iter().rev().find_map(|entry| match entry {
        TapeEntry::Reply { reply, .. } => Some(reply),
        _ => None,
    });
    last_reply.is_some_and(|reply| reply.tool_calls.iter().any(|call| call.name == MERGE))
}

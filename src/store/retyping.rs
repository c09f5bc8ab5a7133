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

#[cfg(test)]
mod tests {
    use super::*;
    use reyn_core::testing::{History, replied, spec};
    use reyn_protocol::{ToolCall, ToolResult};

    const PLAN: &str = "plan";

    fn after(reply: EventKind) -> History {
        let mut history = History::default();
        history
            .start_plan(PLAN, spec("{goal: g, steps: [{id: a, description: a, isolate: true}]}"));
        history.on_step(PLAN, 0, EventKind::PlanStepStarted);
        history.on_step(PLAN, 0, reply);
        history
    }

    fn merge_result() -> EventKind {
        let result = ToolResult::error("a.txt");
        EventKind::ToolCompleted { tool: MERGE.into(), result, duration_ms: 0, shown: None }
    }

    fn as_read_from_log(history: &History) -> EventKind {
        let subject = history.plan(PLAN).subject(0);
        let mut read = Event { seq: 0, ts: history.now(), kind: merge_result(), subject };
        event(&history.state, &mut read);
        read.kind
    }

    fn last_entry_as_read(history: &History) -> TapeEntry {
        let mut progress = history.plan(PLAN).progress().clone();
        snapshot(&mut progress);
        progress.steps[0].unit.current.tape.entries().last().unwrap().clone()
    }

    #[test]
    fn an_old_conflict_is_one_in_the_log_and_in_a_snapshot() {
        let mut history = after(replied("done"));
        assert_eq!(
            as_read_from_log(&history),
            EventKind::MergeConflicted { files: "a.txt".into() }
        );
        history.on_step(PLAN, 0, merge_result());
        assert_eq!(last_entry_as_read(&history), TapeEntry::Conflict { files: "a.txt".into() });
    }

    #[test]
    fn a_models_call_of_a_tool_of_that_name_keeps_its_result() {
        let mut called = replied("");
        if let EventKind::LlmCalled { reply, .. } = &mut called {
            reply.tool_calls.push(ToolCall { name: MERGE.into(), ..ToolCall::default() });
        }
        let mut history = after(called);
        assert_eq!(as_read_from_log(&history), merge_result());
        history.on_step(PLAN, 0, merge_result());
        assert!(matches!(last_entry_as_read(&history), TapeEntry::Result { .. }));
    }

    #[test]
    fn old_words_on_a_replaced_result_are_told_from_the_operators_own() {
        let mut history = after(replied("done"));
        for (words, is_replacement) in [(format!("{REPLACED}42"), true), ("go on".into(), false)] {
            let steps = vec!["a".parse().unwrap()];
            history.on_plan(
                PLAN,
                EventKind::PlanTold { steps, text: words.into(), items: Vec::new() },
            );
            let entry = last_entry_as_read(&history);
            assert_eq!(matches!(entry, TapeEntry::ResultReplaced { .. }), is_replacement);
        }
    }
}

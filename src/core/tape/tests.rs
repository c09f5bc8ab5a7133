//! The tape's grammar, one rule at a time.

use super::*;
use reyn_protocol::{Choice, Finish, Message, ToolCall};

const RULES: LoopLimits = LoopLimits { max_rounds: 3, max_repeats: 2 };

fn call(id: &str, arguments: &str) -> ToolCall {
    ToolCall { id: id.into(), name: "t".into(), arguments: arguments.into(), ..ToolCall::default() }
}

fn reply(purpose: Purpose, text: &str, calls: &[&ToolCall]) -> TapeEntry {
    let tool_calls = calls.iter().copied().cloned().collect();
    let reply = ModelReply { text: text.into(), tool_calls, ..ModelReply::default() };
    TapeEntry::Reply { purpose, reply: reply.into() }
}

fn result(output: &str) -> TapeEntry {
    TapeEntry::Result { tool: "t".into(), result: ToolResult::ok(output), duration_ms: 0 }
}

/// The next move after each entry in turn.
fn moves(entries: impl IntoIterator<Item = TapeEntry>) -> (Vec<NextMove>, JobProgress) {
    let mut progress = JobProgress::default();
    let after = |entry| {
        progress.add(entry);
        progress.fold.next(RULES)
    };
    (entries.into_iter().map(after).collect(), progress)
}

#[test]
fn each_call_goes_on_from_its_own_stage_whatever_else_is_on_the_tape() {
    let (first, second) = (call("1", "{}"), call("2", r#"{"a":1}"#));
    let allow = Answer { choice: Choice::Allow, text: "".into(), approves: None };
    let (tool, action) = ("t".to_owned(), Text::from("act"));
    let begun = CallStage::Begun { tool: tool.clone(), action: action.clone(), side_effects: true };
    let (moves, progress) = moves([
        reply(Purpose::Classify, "{}", &[]),
        reply(Purpose::Reply, "", &[&first, &second]),
        TapeEntry::Answer(allow.clone()),
        TapeEntry::Posted,
        TapeEntry::Intent { tool, action, side_effects: true, process: None },
        TapeEntry::Revived,
        result("one"),
        result("two"),
        reply(Purpose::Reply, "done", &[]),
    ]);
    let at = |stage: &CallStage| NextMove::Tool(first.clone(), stage.clone());
    let answered = CallStage::Answered(allow);
    let expected = [
        NextMove::Model,
        at(&CallStage::New),
        at(&answered),
        at(&answered),
        at(&begun),
        at(&begun),
        NextMove::Tool(second, CallStage::New),
        NextMove::Model,
        NextMove::Done("done".into()),
    ];
    assert_eq!(moves, expected);
    assert!(matches!(
        &progress.prompt.messages[..],
        [Message::Assistant(_), Message::Tool { call_id: a, .. }, Message::Tool { call_id: b, .. }, Message::Assistant(_)]
            if a == "1" && b == "2"
    ));
    assert_eq!((progress.routing(Purpose::Classify).count(), progress.posted), (1, 1));
}

#[test]
fn a_halt_holds_until_the_job_is_revived() {
    let round = |call: &ToolCall| [reply(Purpose::Step, "", &[call]), result("out")];
    let (one, same) = (call("1", r#"{"a":1,"b":2}"#), call("2", r#"{"b": 2, "a": 1}"#));
    let cut = ModelReply { text: "half".into(), finish: Finish::Length, ..ModelReply::default() };
    let distinct = ["1", "2", "3"].iter().flat_map(|n| round(&call(n, n))).collect();
    let cases: [(Vec<TapeEntry>, Halt); 3] = [
        ([round(&one), round(&same)].concat(), Halt::Repeated(same.clone())),
        (distinct, Halt::OutOfRounds(3)),
        (
            vec![TapeEntry::Reply { purpose: Purpose::Step, reply: cut.into() }],
            Halt::BadReply("the model ran out of output tokens, so its reply is truncated".into()),
        ),
    ];
    for (entries, halt) in cases {
        let (moves, _) = moves(entries.into_iter().chain([TapeEntry::Revived]));
        assert_eq!(moves[moves.len() - 2..], [NextMove::Halt(halt), NextMove::Model]);
    }
}

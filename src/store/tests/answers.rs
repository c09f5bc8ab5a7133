//! The answers of a plan that is retried.

use std::fmt::Write;

use super::*;

#[test]
fn answers_that_differ_little_are_stored_once_and_read_whole_wherever_a_write_fails() {
    let mut history = History::default();
    history.start_plan("again", spec(PLAN));
    // Enough that the log is trimmed, and the answers are read from the other files.
    let mut text = "行 ".repeat(20_000) + "in the middle";
    for count in 0..4 {
        write!(text, " {count}").unwrap();
        let shown = Some(format!("| {text} |").into());
        let meta = MessageMeta { plan_id: "again".parse().ok(), from: None, shown };
        history.on_plan(
            "again",
            EventKind::AgentMessage { text: (*text).into(), meta, interim: false },
        );
    }
    let updates = &history.updates;
    let write = |store: &Store, disk: &RefCell<Flaky>, acknowledged: &mut Seq| {
        store.write(disk, updates, 100, acknowledged)?;
        store.settle(disk)
    };
    after_each_failure(Store::new, write, |store, _, operation| {
        write(store, &RefCell::default(), &mut 0).unwrap();
        assert_eq!(store.whole_prefix(updates), history.state.seq);
        let agent = AgentName::default();
        let conversation = history.state.conversation(&agent, &history.state.current_id(&agent));
        let seen = store.archive.seen_in(&conversation, 0..Seq::MAX).unwrap();
        assert!(seen.iter().eq(events(updates).skip(1)), "after operation {operation}");
        for (name, lines) in store.projections() {
            assert!(lines.matches("in the middle").count() <= 2, "{name} repeats the answer");
        }
    });
}

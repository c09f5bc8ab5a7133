//! Which texts go to blobs, and when those are swept.

use super::*;

#[test]
fn an_open_turns_long_text_and_one_that_looks_like_a_mark_come_back_as_they_were() {
    let (store, mut history) = (Store::new(), History::default());
    begin_turn(&mut history, &format!("reyn-blob:{}", "0".repeat(64)), &"long ".repeat(9000));
    store.write(&RefCell::default(), &history.updates, Seq::MAX, &mut 0).unwrap();
    store.settle(&RefCell::default()).unwrap();
    assert!(!store.files()["state/checkpoint.json"].contains("long long"));
    let loaded = store.archive.load().unwrap();
    assert!(loaded.tail.is_empty() && loaded.state.turns == history.state.turns);
}

#[test]
fn a_sweep_spares_the_blobs_of_a_checkpoint_that_is_under_way() {
    let (store, mut history, long) = (Store::new(), History::default(), "long ".repeat(9000));
    history.start_plan("kept", spec(PLAN));
    history.on_step("kept", 0, tool_result(&long));
    history.start_plan("gone", spec(PLAN));
    let disk = RefCell::default();
    store.write(&disk, &history.updates, Seq::MAX, &mut 0).unwrap();
    let mut journal = Journal::open(&disk, store.layout(), &store.archive.load().unwrap()).unwrap();
    journal.begin_checkpoint(Checkpoint::new(&history.state, [history.plan("kept").clone()]));
    journal.advance_checkpoint().unwrap();
    assert!(store.files_with(&long).iter().any(|name| name.starts_with("state/blobs/")));

    history.on_plan("gone", EventKind::PlanAborted { reason: "test".into() });
    let events = vec![events(&history.updates).last().unwrap().clone().into()];
    let commit = Commit { events, ..Commit::default() };
    journal.commit(&commit).and_then(|()| journal.project(&commit.events)).unwrap();
    journal.finish_checkpoint().unwrap();
    assert_eq!(store.whole_prefix(&history.updates), history.state.seq);
}

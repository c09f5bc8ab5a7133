//! The upgrade from format 1, cut short at every point.

use super::*;

const FIXTURES: [&str; 2] = ["format-1", "format-1-delegated"];

pub fn copy_of(fixture: &str) -> Store {
    let (store, from) = (
        Store::new(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(fixture),
    );
    for file in files_under(&from) {
        let copy = store.layout().dir().join(file.strip_prefix(&from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    store
}

/// All that a reader can learn: the state, every plan, the events' order, and each chat's words.
fn contents(store: &Store) -> Value {
    let (archive, mut loaded) = (&store.archive, store.archive.load().unwrap());
    assert!(loaded.unreadable.is_empty());
    for id in archive.stored_plan_ids() {
        loaded.state.plans.entry(id.clone()).or_insert_with(|| archive.plan(&id).unwrap().unwrap());
    }
    let events =
        archive.events(&EventQuery { limit: usize::MAX, ..EventQuery::default() }).unwrap();
    let events: Vec<_> = events.iter().map(|event| (event.seq, event.kind.name())).collect();
    let chats = loaded.state.conversations.values().map(|conversation| {
        let chat = archive.last_chat(conversation, 0..Seq::MAX, usize::MAX, |_| true).unwrap();
        chat.into_iter().map(|entry| (entry.seq, entry.text)).collect::<Vec<_>>()
    });
    json!([describe(&loaded.state), events, chats.collect::<Vec<_>>()])
}

fn upgrade(store: &Store, disk: &RefCell<Flaky>) -> Result<(), StoreError> {
    store.write(disk, &[], 1, &mut 0)
}

#[test]
fn a_failure_at_any_write_of_the_upgrade_loses_nothing() {
    for fixture in FIXTURES {
        let clean = copy_of(fixture);
        let before = contents(&clean);
        upgrade(&clean, &RefCell::default()).unwrap();
        assert!(clean.files()["state/checkpoint.json"].starts_with("{\"format\":2,"));
        assert_eq!(contents(&clean), before, "{fixture}");

        after_each_failure(
            || copy_of(fixture),
            |store, disk, _| upgrade(store, disk),
            |store, _, operation| {
                assert_eq!(contents(store), before, "{fixture}, operation {operation}");
                upgrade(store, &RefCell::default()).unwrap();
                assert_eq!(contents(store), before, "{fixture}, operation {operation}");
                assert_eq!(store.projections(), clean.projections(), "{fixture}, {operation}");
            },
        );
    }
}

#[test]
fn a_torn_log_of_format_1_is_upgraded_with_every_whole_record() {
    for fixture in FIXTURES {
        let original = copy_of(fixture);
        let (log, loaded) =
            (fs::read(original.layout().log()).unwrap(), original.archive.load().unwrap());
        assert!(!loaded.tail.is_empty(), "{fixture}");
        let mut end = log.len();
        for (line, event) in
            log.split_inclusive(|&byte| byte == b'\n').rev().zip(loaded.tail.iter().rev())
        {
            for (length, last) in [(end - 1, event.seq), (end - line.len() / 2, event.seq - 1)] {
                let store = copy_of(fixture);
                fs::write(store.layout().log(), &log[..length]).unwrap();
                let before = contents(&store);
                upgrade(&store, &RefCell::default()).unwrap();
                assert_eq!(
                    store.archive.load().unwrap().checkpointed,
                    last,
                    "{fixture} at {length}"
                );
                assert_eq!(contents(&store), before, "{fixture} at {length}");
            }
            end -= line.len();
        }
    }
}

//! A conversation's own file, and what is left when the conversation is removed.

use super::*;
use reyn_protocol::{ConversationId, Decision, Intent, MemoryChange, MemoryLayer};

fn about(id: &ConversationId) -> Subject {
    Subject { conversation_id: Some(id.clone()), ..Subject::default() }
}

fn parse(lines: &str) -> Vec<Event> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_conversations_file_holds_its_turns_whole_without_the_routers_calls() {
    let (store, mut history, long) = (Store::new(), History::default(), "long ".repeat(9000));
    let turn = begin_turn(&mut history, "question", &long);
    let id = turn.conversation_id.clone().unwrap();
    history.start_plan("beside", spec(PLAN));
    history.run_step("beside", 0, "no part of a turn");
    end_turn(&mut history, turn, "reply");
    store.write(&RefCell::default(), &history.updates, 3, &mut 0).unwrap();

    let own = parse(&store.files()[&format!("agents/default/conversations/{id}.jsonl")]);
    assert_eq!(
        own.iter().map(|event| event.kind.name()).collect::<Vec<_>>(),
        ["user_message_received", "llm_called", "tool_completed", "agent_message"]
    );
    assert_eq!(own[2].kind, tool_result(&long));
}

#[test]
fn a_removed_conversation_leaves_no_words_wherever_the_removal_is_cut_short() {
    let mut history = History::default();
    let turn = begin_turn(&mut history, "secret question", &"secret result ".repeat(2000));
    let removed = turn.conversation_id.clone().unwrap();
    let decision = Decision {
        reply_text: Some("secret".into()),
        plan: Some(spec("goal: secret\nsteps: [{id: a, description: secret}]")),
        memories: vec![MemoryChange::Forget { layer: MemoryLayer::Shared, name: "secret".into() }],
        ..Decision::new(Intent::Task, 1.0)
    };
    history.record(turn.clone(), EventKind::RoutingDecided(decision.into()));
    history.record(about(&"other".parse().unwrap()), EventKind::HistoryCleared);
    let other = begin_turn(&mut history, "public question", "public result");
    end_turn(&mut history, turn, "secret reply");
    history.record(
        about(&removed),
        EventKind::HistorySummarised { summary: "secret".into(), through: 3 },
    );
    history.record(about(&removed), EventKind::ConversationRemoved);
    let removal = history.state.seq;
    end_turn(&mut history, other, "public reply");
    let updates = &history.updates;
    let work = |store: &Store, disk: &RefCell<Flaky>, acknowledged: &mut Seq| {
        store.write(disk, updates, 6, acknowledged).and_then(|()| store.settle(disk))
    };

    let clean = Store::new();
    clean.write(&RefCell::default(), &updates[..removal as usize - 1], 6, &mut 0).unwrap();
    assert!(clean.files_with("secret").iter().any(|name| name.starts_with("state/blobs/")));
    let public = clean.files_with("public");
    work(&clean, &RefCell::default(), &mut 0).unwrap();
    assert_eq!(clean.files_with("secret"), [""; 0]);
    assert!(
        public
            .iter()
            .all(|name| name.starts_with("state/") || clean.files_with("public").contains(name))
    );
    let logged = parse(&clean.files()["agents/default/events.jsonl"]);
    assert!(logged.iter().map(|event| event.seq).eq(1..=history.state.seq));
    assert!(
        matches!(&logged[2].kind, EventKind::LlmCalled { reply, .. } if reply.usage.tokens() == 1200)
    );

    after_each_failure(Store::new, work, |store, acknowledged, operation| {
        store.settle(&RefCell::default()).unwrap();
        if acknowledged >= removal {
            assert_eq!(store.files_with("secret"), [""; 0], "operation {operation}");
        }
        work(store, &RefCell::default(), &mut 0).unwrap();
        assert_eq!(store.projections(), clean.projections(), "operation {operation}");
    });
}

#[test]
fn a_conversation_of_format_1_is_removed_and_its_neighbour_stays() {
    for (gone, kept) in [("otters", "herons"), ("herons", "otters")] {
        let store = upgrade::copy_of("format-1-delegated");
        store.settle(&RefCell::default()).unwrap();
        let state = store.archive.load().unwrap().state;
        let titled = |word| {
            state.conversations.values().find(|own| own.title.contains(word)).unwrap().clone()
        };
        let (removed, neighbour) = (titled(gone), titled(kept));
        let chat = || {
            let chat =
                store.archive.last_chat(&neighbour, 0..Seq::MAX, usize::MAX, |_| true).unwrap();
            chat.into_iter().map(|entry| entry.text).collect::<Vec<_>>()
        };
        let mentions = || store.files()["agents/default/events.jsonl"].matches(kept).count();
        let before = (chat(), mentions());

        let mut history = History { state, updates: Vec::new() };
        history.record(about(&removed.id), EventKind::ConversationRemoved);
        store.write(&RefCell::default(), &history.updates, Seq::MAX, &mut 0).unwrap();
        store.settle(&RefCell::default()).unwrap();
        assert_eq!(store.files_with(gone), [""; 0]);
        assert_eq!((chat(), mentions()), before);
    }
}

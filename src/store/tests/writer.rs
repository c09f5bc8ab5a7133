//! What the writer's thread reports, and when it lets go of the lock.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::*;
use crate::{Lock, Writer, WriterNews, free_space};
use reyn_host::socket;

/// A writer, and the engine's side of it.
struct Owner {
    writer: Writer,
    reports: Receiver<WriterNews>,
    history: History,
}

impl Owner {
    fn of(store: &Store) -> Self {
        Self::with(store, |_| {})
    }

    fn with(store: &Store, on_report: impl Fn(&WriterNews) + Send + 'static) -> Self {
        let (sender, reports) = mpsc::channel();
        let lock = Lock::take(&store.layout()).unwrap().unwrap();
        fs::write(store.layout().state_dir().join(socket::NAME), "").unwrap();
        let report = move |news| {
            on_report(&news);
            drop(sender.send(news));
        };
        let (writer, _) = Writer::open(store.layout(), lock, report).unwrap();
        Self { writer, reports, history: History::default() }
    }

    fn commit(&mut self, record: impl FnOnce(&mut History)) {
        let (known, mut commit) = (self.history.updates.len(), Commit::default());
        record(&mut self.history);
        for update in &self.history.updates[known..] {
            match update {
                ToClient::Plan(plan) => {
                    commit.plans.push((plan.header.clone(), plan.spec().clone()));
                }
                ToClient::Event(event) => commit.events.push(event.clone()),
                _ => {}
            }
        }
        self.writer.commit(commit);
    }

    fn checkpoint(&self) {
        let state = &self.history.state;
        self.writer.checkpoint(Checkpoint::new(state, state.plans.values().cloned()));
    }

    /// A deletion can be noticed twice, so `Checked` may also come where it is not expected.
    #[track_caller]
    fn expect(&self, names: &[&str]) {
        for name in names {
            let next =
                || format!("{:?}", self.reports.recv_timeout(Duration::from_secs(90)).unwrap());
            let news = std::iter::repeat_with(next)
                .find(|news| *name == "Checked" || news != "Checked")
                .unwrap();
            assert!(news.starts_with(name), "{news} came in place of {name}");
        }
    }

    fn close(self) -> History {
        drop(self.writer);
        self.reports.iter().for_each(drop);
        self.history
    }

    /// Leaves a plan with long texts, and an open turn, in a checkpoint.
    fn work(&mut self) {
        self.commit(|history| {
            let long = "long ".repeat(9000);
            begin_turn(history, "question", &long);
            history.start_plan("kept", spec(PLAN));
            history.on_step("kept", 0, tool_result(&format!("tool {long}")));
            history.run_step("kept", 0, &long);
        });
        self.checkpoint();
        self.expect(&["Synced", "Checkpointed"]);
    }
}

#[test]
fn a_panic_is_reported_and_the_lock_is_held_until_the_writer_is_dropped() {
    let store = Store::new();
    let mut owner = Owner::with(&store, |news| assert!(!matches!(news, WriterNews::Synced { .. })));
    owner.commit(|history| history.start_plan("kept", spec(PLAN)));
    owner.expect(&["Failed"]);
    assert!(Lock::take(&store.layout()).unwrap().is_none());
    owner.close();
    assert!(Lock::take(&store.layout()).unwrap().is_some());
}

#[test]
fn a_deletion_before_the_last_checkpoint_is_made_good_before_that_is_acknowledged() {
    for deleted in ["", "state", "agents", "state/blobs", "agents/default/state"] {
        let store = Store::new();
        let mut owner = Owner::of(&store);
        owner.work();
        let projections = store.projections();
        fs::remove_dir_all(store.layout().dir().join(deleted)).unwrap();
        owner.checkpoint();
        owner.expect(&["Vanished"]);
        owner.writer.checkpoint(Checkpoint::whole(&owner.history.state));
        owner.expect(&["Checked", "Checkpointed", "Checkpointed"]);
        let history = owner.close();
        assert_eq!(store.whole_prefix(&history.updates), history.state.seq, "{deleted}");
        assert!(store.projections() == projections, "{deleted}");
    }
}

#[test]
fn a_commit_after_a_deletion_waits_until_the_state_is_back() {
    let store = Store::new();
    let mut owner = Owner::of(&store);
    owner.work();
    fs::remove_dir_all(store.layout().dir()).unwrap();
    owner.commit(|history| history.run_step("kept", 1, "answer"));
    owner.expect(&["Vanished"]);
    owner.writer.checkpoint(Checkpoint::whole(&owner.history.state));
    owner.expect(&["Synced"]);
    assert_eq!(store.whole_prefix(&owner.history.updates), owner.history.state.seq);
}

#[test]
fn nothing_comes_back_if_the_writer_is_dropped_after_a_deletion() {
    let store = Store::new();
    let mut owner = Owner::of(&store);
    owner.work();
    fs::remove_dir_all(store.layout().dir()).unwrap();
    owner.expect(&["Vanished"]);
    assert!(Lock::take(&store.layout()).unwrap().is_none());
    owner.commit(|history| history.start_plan("late", spec(PLAN)));
    owner.close();
    assert!(!store.layout().dir().exists());
}

#[test]
fn an_idle_writer_tells_of_a_deleted_socket_and_of_a_move() {
    let store = Store::new();
    let owner = Owner::of(&store);
    for _ in 0..2 {
        fs::remove_file(store.layout().state_dir().join(socket::NAME)).unwrap();
        owner.expect(&["Checked"]);
        fs::write(store.layout().state_dir().join(socket::NAME), "").unwrap();
    }
    let elsewhere = TempDir::new().unwrap();
    fs::rename(store.dir.path(), elsewhere.path().join("moved")).unwrap();
    owner.expect(&["Checked"]);
}

#[test]
fn the_files_of_a_removed_agent_stay_gone() {
    let store = Store::new();
    let mut owner = Owner::of(&store);
    let helper = Subject::agent("helper".parse().unwrap());
    owner.commit(|history| history.record(helper, EventKind::Notice { text: "hello".into() }));
    owner.checkpoint();
    owner.expect(&["Synced", "Checkpointed"]);
    fs::remove_dir_all(store.layout().dir().join("agents/helper")).unwrap();
    owner.work();
    fs::remove_dir_all(store.layout().state_dir()).unwrap();
    owner.expect(&["Vanished"]);
    owner.writer.checkpoint(Checkpoint::whole(&owner.history.state));
    owner.expect(&["Checkpointed"]);
    assert_eq!(store.layout().agents(), [AgentName::default()]);
}

#[test]
fn a_conversations_words_are_gone_when_its_removal_is_acknowledged() {
    let store = Store::new();
    let (layout, (sender, histories)) = (store.layout(), mpsc::channel());
    let mut owner = Owner::with(&store, move |_| {
        drop(sender.send(fs::read_to_string(layout.history(&AgentName::default())).ok()));
    });
    owner.commit(|history| {
        let turn = begin_turn(history, "secret", "secret");
        end_turn(history, turn, "secret");
    });
    owner.checkpoint();
    owner.expect(&["Synced", "Checkpointed"]);
    assert!(histories.try_iter().last().flatten().unwrap().contains("secret"));
    owner.commit(|history| history.record(Subject::default(), EventKind::ConversationRemoved));
    assert_eq!(histories.recv().unwrap().unwrap(), "");
}

#[cfg(target_os = "linux")]
#[test]
fn descriptors_do_not_pile_up_with_conversations() {
    let store = Store::new();
    let mut owner = Owner::of(&store);
    owner.commit(|history| {
        for number in 0..200 {
            history.state.current.insert(
                AgentName::default(),
                reyn_protocol::ConversationId::begun(&AgentName::default(), number),
            );
            begin_turn(history, "question", "result");
        }
    });
    owner.checkpoint();
    owner.expect(&["Synced", "Checkpointed"]);
    let open = fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert!(open.filter(|path| path.starts_with(store.layout().dir())).count() < 50);
    assert_eq!(store.projections().len(), 202);
}

#[test]
fn space_is_freed_only_from_plans_that_no_record_needs() {
    let store = Store::new();
    let mut owner = Owner::of(&store);
    owner.work();
    owner.commit(|history| {
        for id in ["spare", "unwanted", "logged"] {
            history.start_plan(id, spec(PLAN));
            history.on_step(id, 0, tool_result(&format!("{id} ").repeat(9000)));
            history.deliver(id);
        }
    });
    owner.checkpoint();
    owner.expect(&["Synced", "Checkpointed"]);
    owner.commit(|history| history.on_plan("logged", EventKind::Notice { text: "late".into() }));
    let free =
        || free_space(&store.layout(), |plan| plan.header.id.as_ref() != "unwanted").unwrap();
    assert_eq!(free(), 0, "it has an owner");
    owner.close();

    let mut expected = store.files();
    expected.retain(|name, text| !name.contains("/spare/") && !text.starts_with("spare spare"));
    assert_eq!(free(), 1);
    assert!(store.files() == expected && store.archive.load().unwrap().unreadable.is_empty());
}

#[test]
fn a_write_to_a_path_from_before_a_rename_follows_the_project_and_never_makes_its_root() {
    let dir = TempDir::new().unwrap();
    let [old, new] = ["old", "new"].map(|name| dir.path().join(name));
    fs::create_dir(&old).unwrap();
    let project = Project::at(&old).unwrap();
    let path = project.dir().join("memory/note.md");
    fs::rename(&old, &new).unwrap();
    project.write(&path, "note").unwrap();
    assert_eq!(fs::read_to_string(new.join(".reyn/memory/note.md")).unwrap(), "note");
    fs::remove_dir_all(&new).unwrap();
    project.write(&path, "note").unwrap_err();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

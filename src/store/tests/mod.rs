//! The store under torn records, failing writes and power cuts.

mod answers;
mod blobs;
mod flaky;
mod removal;
mod upgrade;
mod writer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use self::flaky::Flaky;
use super::journal::Journal;
use super::{Archive, Checkpoint, Layout, StoreError};
use reyn_core::link::ToClient;
use reyn_core::state::{Commit, EventQuery, State};
use reyn_core::testing::{History, replied, spec};
use reyn_host::config::Project;
use reyn_protocol::{
    AgentName, Event, EventKind, MessageMeta, Purpose, RoutingMode, Seq, Subject, ToolResult,
};

const PLAN: &str =
    "goal: 目標\nsteps: [{id: a, description: A}, {id: b, description: B, depends_on: [a]}]";

struct Store {
    dir: TempDir,
    archive: Archive,
}

impl Store {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { archive: Archive::new(&Project::at(dir.path()).unwrap()), dir }
    }

    fn layout(&self) -> Layout {
        self.archive.layout().clone()
    }

    /// Writes `updates` from where the store stands, one event at a time, with a checkpoint in the
    /// background after every `interval`. `acknowledged` follows the commits that returned.
    fn write(
        &self,
        disk: &RefCell<Flaky>,
        updates: &[ToClient],
        interval: u64,
        acknowledged: &mut Seq,
    ) -> Result<(), StoreError> {
        let loaded = self.archive.load()?;
        let mut journal = Journal::open(disk, self.layout(), &loaded)?;
        for event in events(updates).filter(|event| event.seq > loaded.state.seq) {
            let mut commit = Commit { events: vec![event.clone().into()], ..Commit::default() };
            if let EventKind::PlanStarted { header, .. } = &event.kind {
                commit.plans.push(((**header).clone(), spec(PLAN).into()));
            }
            journal.commit(&commit)?;
            *acknowledged = event.seq;
            journal.project(&commit.events)?;
            journal.advance_checkpoint()?;
            if event.seq % interval == 0 && journal.checkpoint().is_none() {
                let state = replay(updates, event.seq);
                journal.begin_checkpoint(Checkpoint::new(&state, state.plans.values().cloned()));
            }
        }
        Ok(())
    }

    /// Opens it as an owner would, and leaves it with nothing after its checkpoint.
    fn settle(&self, disk: &RefCell<Flaky>) -> Result<(), StoreError> {
        let loaded = self.archive.load()?;
        let mut journal = Journal::open(disk, self.layout(), &loaded)?;
        journal
            .begin_checkpoint(Checkpoint::new(&loaded.state, loaded.state.plans.values().cloned()));
        journal.finish_checkpoint().map(drop)
    }

    /// The content of each file under `.reyn/`, by its path from there.
    fn files(&self) -> BTreeMap<String, String> {
        let dir = self.layout().dir();
        let read = |path: PathBuf| {
            let name = path.strip_prefix(&dir).unwrap().display().to_string();
            (name, String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
        };
        files_under(&dir).into_iter().map(read).collect()
    }

    fn files_with(&self, words: &str) -> Vec<String> {
        self.files()
            .into_iter()
            .filter(|(_, text)| text.contains(words))
            .map(|(name, _)| name)
            .collect()
    }

    /// The files that grow with each event.
    fn projections(&self) -> BTreeMap<String, String> {
        let mut files = self.files();
        files.retain(|name, _| name.starts_with("agents/") && name.contains(".jsonl"));
        files
    }

    /// The state, the event log and the chat are exactly those of some whole prefix of `updates`.
    fn whole_prefix(&self, updates: &[ToClient]) -> Seq {
        let mut loaded = self.archive.load().unwrap();
        let seq = loaded.state.seq;
        let expected = replay(updates, seq);
        for id in expected.plans.keys() {
            loaded
                .state
                .plans
                .entry(id.clone())
                .or_insert_with(|| self.archive.plan(id).unwrap().unwrap());
        }
        assert!(
            loaded.unreadable.is_empty() && describe(&loaded.state) == describe(&expected),
            "at event {seq}"
        );

        let recorded = || events(updates).take(seq as usize);
        let log = self
            .archive
            .events(&EventQuery { limit: usize::MAX, ..EventQuery::default() })
            .unwrap();
        assert!(log.iter().map(|event| event.seq).eq(1..=seq), "at event {seq}");
        let agent = AgentName::default();
        let conversation = loaded.state.conversation(&agent, &loaded.state.current_id(&agent));
        let chat =
            self.archive.last_chat(&conversation, 0..Seq::MAX, usize::MAX, |_| true).unwrap();
        assert!(
            chat.into_iter().eq(recorded().flat_map(Event::chat_entries).map(|(_, entry)| entry))
        );
        seq
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Does `work` on a new store for each operation of it that can fail, with and without a power cut
/// afterwards, and gives `check` what is left and what `work` had acknowledged.
fn after_each_failure(
    new_store: impl Fn() -> Store,
    work: impl Fn(&Store, &RefCell<Flaky>, &mut Seq) -> Result<(), StoreError>,
    check: impl Fn(&Store, Seq, usize),
) {
    let sound = RefCell::default();
    work(&new_store(), &sound, &mut 0).unwrap();
    for operation in 0..sound.into_inner().operations {
        for loses_power in [false, true] {
            let (store, disk, mut acknowledged) = (new_store(), Flaky::failing_at(operation), 0);
            work(&store, &disk, &mut acknowledged).unwrap_err();
            if loses_power {
                disk.borrow().cut_power();
            }
            check(&store, acknowledged, operation);
        }
    }
}

fn events(updates: &[ToClient]) -> impl Iterator<Item = &Event> {
    updates.iter().filter_map(|update| {
        if let ToClient::Event(event) = update { Some(&**event) } else { None }
    })
}

fn replay(updates: &[ToClient], through: Seq) -> State {
    let mut state = State::default();
    for update in updates {
        match update {
            _ if state.seq == through => break,
            ToClient::Plan(plan) => state.insert_plan((**plan).clone()),
            ToClient::Event(event) => state.apply(event),
            _ => {}
        }
    }
    state
}

fn describe(state: &State) -> Value {
    let plans: Vec<_> = state
        .plans
        .values()
        .map(|plan| (plan.steps(), plan.progress().outcome, plan.progress().answered))
        .collect();
    json!([state, plans])
}

fn tool_result(output: &str) -> EventKind {
    EventKind::ToolCompleted {
        shown: None,
        tool: "shell".into(),
        result: ToolResult::ok(output),
        duration_ms: 1,
    }
}

/// Opens a turn in the current conversation, up to its tool's result.
fn begin_turn(history: &mut History, words: &str, result: &str) -> Subject {
    let chain = Subject { chain_id: "chain".parse().ok(), ..Subject::default() };
    history.record(
        chain,
        EventKind::UserMessageReceived { text: words.into(), mode: RoutingMode::Route },
    );
    let turn = history.state.turns[&history.state.seq].subject();
    let EventKind::LlmCalled { reply, .. } = replied(words) else { unreachable!() };
    for kind in [
        EventKind::LlmCalled { purpose: Purpose::Classify, reply: reply.clone() },
        EventKind::LlmCalled { purpose: Purpose::Reply, reply },
        EventKind::ToolStarted {
            tool: "shell".into(),
            action: words.into(),
            side_effects: true,
            process: None,
        },
        tool_result(result),
    ] {
        history.record(turn.clone(), kind);
    }
    turn
}

fn end_turn(history: &mut History, turn: Subject, words: &str) {
    history.record(
        turn,
        EventKind::AgentMessage {
            text: words.into(),
            meta: MessageMeta::default(),
            interim: false,
        },
    );
}

/// A turn, and a plan that completes, is run again from its first step, and one beside it that is discarded.
fn history(output: &str) -> Vec<ToClient> {
    let mut history = History::default();
    history.start_plan("kept", spec(PLAN));
    let for_blob = |word: &str| word.repeat(3300);
    let turn = begin_turn(&mut history, "question", &for_blob("turn "));
    history.on_step("kept", 0, tool_result(&for_blob("kept ")));
    history.run_step("kept", 0, output);
    history.start_plan("gone", spec(PLAN));
    history.on_step("gone", 0, tool_result(&for_blob("gone ")));
    history.run_step("gone", 0, "dropped");
    history.run_step("kept", 1, "answer");
    history.deliver("kept");
    history.on_plan("gone", EventKind::PlanAborted { reason: "test".into() });
    end_turn(&mut history, turn, "reply");
    let steps = ["a", "b"].map(|id| id.parse().unwrap()).into();
    history.on_step("kept", 0, reyn_core::testing::cleared(steps));
    history.run_step("kept", 0, &format!("{output} again"));
    history.run_step("kept", 1, "second answer");
    history.deliver("kept");
    history.updates
}

#[test]
fn a_log_cut_at_any_byte_opens_with_every_whole_record() {
    let (store, mut history) = (Store::new(), History::default());
    history.start_plan("kept", spec(PLAN));
    history.run_step("kept", 0, "結果\n\"one\"");
    history.run_step("kept", 1, "answer");
    history.deliver("kept");
    history.record(
        Subject::default(),
        EventKind::UserMessageReceived { text: "hi".into(), mode: RoutingMode::Route },
    );
    let updates = &history.updates;
    store.write(&RefCell::default(), updates, Seq::MAX, &mut 0).unwrap();
    let (log, whole) = (store.layout().log(), fs::read(store.layout().log()).unwrap());
    let projections = store.projections();

    for length in 0..=whole.len() {
        fs::write(&log, &whole[..length]).unwrap();
        // A record is whole even without its line end.
        let records = whole.iter().take(length + 1).filter(|&&byte| byte == b'\n').count();
        assert_eq!(store.archive.load().unwrap().state.seq, records as Seq, "cut at {length}");
        store.write(&RefCell::default(), updates, Seq::MAX, &mut 0).unwrap();
        assert_eq!(fs::read(&log).unwrap(), whole, "cut at {length}");
        assert_eq!(store.projections(), projections, "cut at {length}");
    }
    assert_eq!(store.whole_prefix(updates), history.state.seq);
}

#[test]
fn no_failed_write_or_power_cut_loses_an_acknowledged_event() {
    let updates = history(&"long enough for a file of its own ".repeat(1000));
    let clean = Store::new();
    clean.write(&RefCell::default(), &updates, 4, &mut 0).unwrap();
    let last = clean.whole_prefix(&updates);
    assert!(
        !fs::read(clean.layout().log()).unwrap().starts_with(b"{\"seq\":1,"),
        "the log is trimmed"
    );
    assert!(
        clean.dir.path().join(".reyn/agents/default/state/plans/kept/step_results/a.txt").exists()
    );

    assert_eq!(clean.files_with("reyn-blob:").len(), 1, "the snapshot names a blob");

    let projections = clean.projections();
    after_each_failure(
        Store::new,
        |store, disk, acknowledged| store.write(disk, &updates, 4, acknowledged),
        |store, acknowledged, operation| {
            assert!(store.whole_prefix(&updates) >= acknowledged, "operation {operation}");
            store.write(&RefCell::default(), &updates, Seq::MAX, &mut 0).unwrap();
            assert_eq!(store.whole_prefix(&updates), last, "operation {operation}");
            assert!(store.projections() == projections, "operation {operation}");
        },
    );
}

#[test]
fn damage_in_the_middle_is_reported_and_the_file_is_kept() {
    let store = Store::new();
    store.write(&RefCell::default(), &history("one"), Seq::MAX, &mut 0).unwrap();
    let log = store.layout().log();
    let damaged = fs::read_to_string(&log).unwrap().replacen("{\"seq\":3,", "{\"seq\"?3,", 1);
    fs::write(&log, &damaged).unwrap();
    let error = store.write(&RefCell::default(), &[], 1, &mut 0).unwrap_err().to_string();
    assert!(error.contains("wal.jsonl is damaged: line 3"), "{error}");
    assert_eq!(fs::read_to_string(&log).unwrap(), damaged);
}

#[test]
fn an_output_is_logged_once_and_outlives_a_checkpoint_between_its_two_events() {
    let (store, mut history, output) = (Store::new(), History::default(), "word ".repeat(20_000));
    history.start_plan("kept", spec(PLAN));
    history.on_step("kept", 0, tool_result(&"enough to trim ".repeat(5000)));
    store.write(&RefCell::default(), &history.updates, Seq::MAX, &mut 0).unwrap();
    let (loaded, disk) = (store.archive.load().unwrap(), RefCell::<Flaky>::default());
    let mut journal = Journal::open(&disk, store.layout(), &loaded).unwrap();
    history.run_step("kept", 0, &output);
    let step = events(&history.updates).skip(2).map(|event| event.clone().into());
    let commit = Commit { events: step.collect(), ..Commit::default() };
    journal.commit(&commit).unwrap();
    journal.project(&commit.events).unwrap();
    let log = || fs::read_to_string(store.layout().log()).unwrap();
    assert_eq!(log().matches(&output).count(), 1);
    assert_eq!(store.whole_prefix(&history.updates), 5);

    let replied = replay(&history.updates, 4);
    journal.begin_checkpoint(Checkpoint::new(&replied, replied.plans.values().cloned()));
    journal.finish_checkpoint().unwrap();
    assert!(log().starts_with("{\"seq\":4,"));
    assert_eq!(store.whole_prefix(&history.updates), 5);

    fs::write(store.layout().log(), log().split_once('\n').unwrap().1).unwrap();
    let error = store.archive.load().unwrap_err().to_string();
    assert!(error.contains("line 1 repeats a reply that is gone"), "{error}");
}

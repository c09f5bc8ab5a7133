//! The store under torn records, failing writes and power cuts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::disk::Disk;
use super::journal::Journal;
use super::{Archive, Checkpoint, Commit, Layout, StoreError};
use crate::config::Project;
use crate::link::ToClient;
use crate::protocol::{AgentName, Event, Kind, Seq};
use crate::state::{EventQuery, State};
use crate::testing::{History, spec};

const PLAN: &str =
    "goal: 目標\nsteps: [{id: a, description: A}, {id: b, description: B, depends_on: [a]}]";

/// Counts its operations, fails one of them, and knows what a power cut would leave.
#[derive(Default)]
struct Flaky {
    operations: usize,
    fails_at: Option<usize>,
    synced: HashMap<PathBuf, u64>,
}

impl Flaky {
    fn operate(&mut self) -> io::Result<()> {
        self.operations += 1;
        // A disk that has failed goes on failing.
        match self.fails_at {
            Some(at) if self.operations > at => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn open(&mut self, path: &Path) -> File {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::options().create(true).append(true).open(path).unwrap();
        self.synced.entry(path.to_owned()).or_insert(file.metadata().unwrap().len());
        file
    }

    fn cut_power(&self) {
        for (path, &synced) in self.synced.iter().filter(|(path, _)| path.exists()) {
            let file = File::options().write(true).open(path).unwrap();
            file.set_len(synced.min(file.metadata().unwrap().len())).unwrap();
        }
    }
}

impl Disk for &RefCell<Flaky> {
    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let result = self.borrow_mut().operate();
        let written = if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        self.borrow_mut().open(path).write_all(written).and(result)
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        let mut disk = self.borrow_mut();
        disk.operate()?;
        let length = disk.open(path).metadata()?.len();
        disk.synced.insert(path.to_owned(), length);
        Ok(())
    }

    fn truncate(&mut self, path: &Path, length: u64) -> io::Result<()> {
        self.borrow_mut().operate()?;
        self.borrow_mut().open(path).set_len(length)
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.borrow_mut().operate()?;
        self.borrow_mut().open(path);
        self.borrow_mut().synced.insert(path.to_owned(), bytes.len() as u64);
        fs::write(path, bytes)
    }

    fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        self.borrow_mut().operate()?;
        fs::remove_dir_all(path).or(Ok(()))
    }
}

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
            if let Kind::PlanStarted { header, .. } = &event.kind {
                commit.plans.push(((**header).clone(), spec(PLAN).into()));
            }
            journal.commit(&commit)?;
            *acknowledged = event.seq;
            journal.project(&commit.events)?;
            journal.advance_checkpoint()?;
            if event.seq % interval == 0 && !journal.is_checkpointing() {
                let state = replay(updates, event.seq);
                journal.begin_checkpoint(Checkpoint::new(&state, state.plans.values().cloned()));
            }
        }
        Ok(())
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

/// A plan that completes, is run again from its first step, and one beside it that is discarded.
fn history(output: &str) -> Vec<ToClient> {
    let mut history = History::default();
    history.start_plan("kept", spec(PLAN));
    history.run_step("kept", 0, output);
    history.start_plan("gone", spec(PLAN));
    history.run_step("gone", 0, "dropped");
    history.run_step("kept", 1, "answer");
    history.deliver("kept");
    history.on_plan("gone", Kind::PlanAborted { reason: "test".into() });
    let steps = ["a", "b"].map(|id| id.parse().unwrap()).into();
    history.on_step("kept", 0, Kind::PlanStepsCleared { steps, edit: None, output: None });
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
    let updates = &history.updates;
    store.write(&RefCell::default(), updates, Seq::MAX, &mut 0).unwrap();
    let (log, whole) = (store.layout().log(), fs::read(store.layout().log()).unwrap());

    for length in 0..=whole.len() {
        fs::write(&log, &whole[..length]).unwrap();
        // A record is whole even without its line end.
        let records = whole.iter().take(length + 1).filter(|&&byte| byte == b'\n').count();
        assert_eq!(store.archive.load().unwrap().state.seq, records as Seq, "cut at {length}");
        store.write(&RefCell::default(), updates, Seq::MAX, &mut 0).unwrap();
        assert_eq!(fs::read(&log).unwrap(), whole, "cut at {length}");
    }
    assert_eq!(store.whole_prefix(updates), history.state.seq);
}

#[test]
fn no_failed_write_or_power_cut_loses_an_acknowledged_event() {
    let updates = history(&"long enough for a file of its own ".repeat(1000));
    let (clean, sound) = (Store::new(), RefCell::<Flaky>::default());
    clean.write(&sound, &updates, 4, &mut 0).unwrap();
    let last = clean.whole_prefix(&updates);
    assert!(
        !fs::read(clean.layout().log()).unwrap().starts_with(b"{\"seq\":1,"),
        "the log is trimmed"
    );
    assert!(
        clean.dir.path().join(".reyn/agents/default/state/plans/kept/step_results/a.txt").exists()
    );

    for fails_at in 0..sound.into_inner().operations {
        for loses_power in [false, true] {
            let (store, mut acknowledged) = (Store::new(), 0);
            let disk = RefCell::new(Flaky { fails_at: Some(fails_at), ..Flaky::default() });
            store.write(&disk, &updates, 4, &mut acknowledged).unwrap_err();
            if loses_power {
                disk.borrow().cut_power();
            }
            assert!(store.whole_prefix(&updates) >= acknowledged, "operation {fails_at}");
            store.write(&RefCell::default(), &updates, Seq::MAX, &mut acknowledged).unwrap();
            assert_eq!(store.whole_prefix(&updates), last, "operation {fails_at}");
        }
    }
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

//! Every write to the store, in the order that makes a crash at any point harmless.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::Disk;
use super::lines::Lines;
use super::{Layout, Loaded, StoreError, plans, versioned};
use crate::plan::Plan;
use crate::protocol::{Event, Kind, PlanHeader, PlanSpec, Seq};
use crate::state::State;

/// Less than this is not worth the syncs that trimming takes.
const TRIM_BYTES: u64 = 64 * 1024;

/// Events that become durable together.
#[derive(Debug, Default)]
pub struct Commit {
    /// The plans that these events start.
    pub plans: Vec<(PlanHeader, Arc<PlanSpec>)>,
    pub events: Vec<Arc<Event>>,
}

/// The state as of one event, which must have been committed before.
pub struct Checkpoint {
    seq: Seq,
    state: Vec<u8>,
    plans: VecDeque<Plan>,
}

impl Checkpoint {
    /// `changed` are the plans with events since the last checkpoint.
    pub fn new(state: &State, changed: impl IntoIterator<Item = Plan>) -> Self {
        let mut plans: VecDeque<Plan> = changed.into_iter().collect();
        plans.iter_mut().for_each(|plan| plan.stamp(state.seq));
        Self { seq: state.seq, state: versioned::to_bytes(state), plans }
    }
}

pub struct Journal<D> {
    disk: D,
    layout: Layout,
    log_length: u64,
    checkpointed: Seq,
    /// Projections with lines that have not been synced.
    unsynced: BTreeSet<PathBuf>,
    checkpoint: Option<Checkpoint>,
    checkpoint_bytes: u64,
}

impl<D: Disk> Journal<D> {
    /// Cuts a torn record, and brings the projections up to the end of the log.
    pub fn open(disk: D, layout: Layout, loaded: &Loaded) -> Result<Self, StoreError> {
        let mut journal = Self {
            disk,
            layout,
            log_length: 0,
            checkpointed: loaded.checkpointed,
            unsynced: BTreeSet::new(),
            checkpoint: None,
            checkpoint_bytes: 0,
        };
        let checkpoint = journal.layout.checkpoint();
        if !checkpoint.exists() {
            let start = if loaded.tail.is_empty() { &loaded.state } else { &State::default() };
            journal.replace(&checkpoint, &versioned::to_bytes(start))?;
        }
        let log = journal.layout.log();
        journal.end_log_at(&log, loaded.log_length).map_err(StoreError::io(&log))?;
        for agent in journal.layout.agents() {
            for path in [journal.layout.events(&agent), journal.layout.history(&agent)] {
                journal.rewind_projection(&path).map_err(StoreError::io(&path))?;
            }
        }
        journal.project(&loaded.tail)?;
        // The log has no version, so the checkpoint must turn an older reyn away before it grows.
        if loaded.is_old {
            let plans = loaded.state.plans.values().cloned();
            journal.begin_checkpoint(Checkpoint::new(&loaded.state, plans));
            while journal.advance_checkpoint()?.is_none() {}
        }
        Ok(journal)
    }

    /// Also syncs: the last process may have written records that it never synced.
    fn end_log_at(&mut self, log: &Path, last_record_end: u64) -> io::Result<()> {
        self.disk.truncate(log, last_record_end)?;
        if last_record_end > 0 {
            self.disk.append(log, b"\n")?;
            self.log_length = last_record_end + 1;
        }
        self.disk.sync(log)
    }

    /// Lines after the checkpoint were never synced, so they are made again from the log.
    fn rewind_projection(&mut self, path: &Path) -> io::Result<()> {
        let lines = Lines::open(path)?;
        let synced = lines.offset_of(self.checkpointed + 1)?;
        if synced < lines.length() {
            self.disk.truncate(path, synced)?;
            self.unsynced.insert(path.to_owned());
        }
        Ok(())
    }

    /// On return, the events are durable. After an error, nothing more may be written.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        for (header, spec) in &commit.plans {
            let path = self.layout.plan_dir(&header.agent, &header.id).join(plans::DECOMPOSITION);
            self.replace(&path, &plans::decomposition(spec))?;
        }
        let mut bytes = Vec::new();
        commit.events.iter().for_each(|event| versioned::push_line(&mut bytes, event));
        let log = self.layout.log();
        if let Err(error) = self.disk.append(&log, &bytes).and_then(|()| self.disk.sync(&log)) {
            // What was refused should not come back. If this fails too, it is as after a crash.
            let _ = self.disk.truncate(&log, self.log_length);
            return Err(StoreError::io(&log)(error));
        }
        self.log_length += bytes.len() as u64;
        Ok(())
    }

    pub fn log_length(&self) -> u64 {
        self.log_length
    }

    /// Carries committed events into the files that derive from the log.
    pub fn project(
        &mut self,
        events: &[impl std::borrow::Borrow<Event>],
    ) -> Result<(), StoreError> {
        let mut files = BTreeMap::<PathBuf, Vec<u8>>::new();
        for event in events.iter().map(std::borrow::Borrow::borrow) {
            let subject = &event.subject;
            let lines = files.entry(self.layout.events(&subject.agent)).or_default();
            versioned::push_line(lines, &event.abridged());
            let chat = event.chat_entries().into_iter();
            for (agent, entry) in chat.filter(|(_, entry)| entry.conversation_id.is_some()) {
                versioned::push_line(files.entry(self.layout.history(agent)).or_default(), &entry);
            }
            if let (Kind::PlanAborted { .. } | Kind::PlanPruned, Some(id)) =
                (&event.kind, &subject.plan_id)
            {
                if let Some(checkpoint) = &mut self.checkpoint {
                    checkpoint.plans.retain(|plan| plan.header.id != *id);
                }
                let dir = self.layout.plan_dir(&subject.agent, id);
                self.disk.remove_dir(&dir).map_err(StoreError::io(&dir))?;
            }
        }
        for (path, lines) in files {
            self.disk.append(&path, &lines).map_err(StoreError::io(&path))?;
            self.unsynced.insert(path);
        }
        Ok(())
    }

    /// The one before must have ended.
    pub fn begin_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint_bytes = checkpoint.state.len() as u64;
        self.checkpoint = Some(checkpoint);
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// Does one piece, so that commits need not wait for all of it. After the last, it gives the
    /// checkpoint's size.
    pub fn advance_checkpoint(&mut self) -> Result<Option<u64>, StoreError> {
        if let Some(plan) = self.checkpoint.as_mut().and_then(|open| open.plans.pop_front()) {
            let dir = self.layout.plan_dir(&plan.header.agent, &plan.header.id);
            for (path, bytes) in plans::snapshot(&dir, &plan, self.checkpointed) {
                self.replace(&path, &bytes)?;
                self.checkpoint_bytes += bytes.len() as u64;
            }
            return Ok(None);
        }
        let Some(Checkpoint { seq, state, .. }) = self.checkpoint.take() else { return Ok(None) };
        for path in std::mem::take(&mut self.unsynced) {
            self.disk.sync(&path).map_err(StoreError::io(&path))?;
        }
        self.replace(&self.layout.checkpoint(), &state)?;
        self.checkpointed = seq;
        let log = self.layout.log();
        self.trim(&log).map_err(StoreError::io(&log))?;
        Ok(Some(self.checkpoint_bytes))
    }

    fn trim(&mut self, log: &Path) -> io::Result<()> {
        let start = Lines::open(log)?.offset_of(self.checkpointed + 1)?;
        if start < TRIM_BYTES {
            return Ok(());
        }
        let (mut file, mut rest) = (File::open(log)?, Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut rest)?;
        self.disk.replace(log, &rest)?;
        self.log_length = rest.len() as u64;
        Ok(())
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        self.disk.replace(path, bytes).map_err(StoreError::io(path))
    }
}

//! Every write to the store, in the order that makes a crash at any point harmless.

use std::borrow::Borrow;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use super::disk::Disk;
use super::lines::Direction;
use super::projections::Projections;
use super::{
    Checkpoint, Layout, LoadedState, StoreError, forget, outputs, plans, repeats, space, versioned,
};
use reyn_core::state::Commit;
use reyn_core::state::State;
use reyn_protocol::{Event, EventKind, Seq};

/// Less than this is not worth the syncs that trimming takes.
const TRIM_BYTES: u64 = 64 * 1024;

pub struct Journal<D> {
    pub disk: D,
    layout: Layout,
    projections: Projections,
    log_length: u64,
    checkpointed: Seq,
    /// Up to this event, the log may hold the words of a removed conversation.
    last_removal: Option<Seq>,
    checkpoint: Option<Checkpoint>,
    checkpoint_bytes: u64,
}

impl<D: Disk> Journal<D> {
    /// Cuts a torn record, and brings the projections up to the end of the log.
    pub fn open(mut disk: D, layout: Layout, loaded: &LoadedState) -> Result<Self, StoreError> {
        let (checkpoint, log) = (layout.checkpoint(), layout.log());
        if !layout.exists(&checkpoint) {
            let start = if loaded.tail.is_empty() { &loaded.state } else { &State::default() };
            let bytes = versioned::to_bytes(start);
            disk.replace(&checkpoint, &bytes).map_err(StoreError::io(&checkpoint))?;
        }
        let mut journal = Self {
            log_length: end_log_at(&mut disk, &log, loaded.log_length)
                .map_err(StoreError::io(&log))?,
            projections: Projections::open(&mut disk, &layout, loaded.checkpointed)?,
            disk,
            layout,
            checkpointed: loaded.checkpointed,
            last_removal: loaded.last_removal,
            checkpoint: None,
            checkpoint_bytes: 0,
        };
        journal.project(&loaded.tail)?;
        if journal.owes_erasure() {
            journal.trim()?;
        }
        // The log has no version, so the checkpoint must turn an older reyn away before it grows.
        if loaded.is_old {
            journal.begin_checkpoint(Checkpoint::whole(&loaded.state));
            journal.finish_checkpoint()?;
        }
        Ok(journal)
    }

    /// On return, the events are durable. After an error, nothing more may be written.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        for (header, spec) in &commit.plans {
            let path = self.layout.plan_dir(&header.agent, &header.id).join(plans::DECOMPOSITION);
            self.replace(&path, &plans::decomposition(spec))?;
        }
        let (log, bytes) = (self.layout.log(), repeats::lines(&commit.events));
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
    pub fn project(&mut self, events: &[impl Borrow<Event>]) -> Result<(), StoreError> {
        let mut removed_plans = Vec::new();
        for event in events.iter().map(Borrow::borrow) {
            self.projections.add(&mut self.disk, event)?;
            if let Some(dir) = outputs::freed_by(&self.layout, event) {
                self.disk.remove(&dir).map_err(StoreError::io(&dir))?;
            }
            let subject = &event.subject;
            match (&event.kind, &subject.plan_id, &subject.conversation_id) {
                (EventKind::PlanAborted { .. } | EventKind::PlanPruned, Some(id), _) => {
                    if let Some(checkpoint) = &mut self.checkpoint {
                        checkpoint.leave_out(id);
                    }
                    let dir = self.layout.plan_dir(&subject.agent, id);
                    self.disk.remove(&dir).map_err(StoreError::io(&dir))?;
                    removed_plans.push(dir);
                }
                (EventKind::ConversationRemoved, _, Some(id)) => {
                    self.projections.write(&mut self.disk)?;
                    forget::conversation(&mut self.disk, &self.layout, &subject.agent, id)?;
                    self.last_removal = self.last_removal.max(Some(event.seq));
                }
                _ => {}
            }
        }
        // A power cut must not bring back a plan whose blobs have gone.
        for dir in &removed_plans {
            self.disk.sync(dir).map_err(StoreError::io(dir))?;
        }
        if !removed_plans.is_empty() {
            self.sweep()?;
        }
        self.projections.write(&mut self.disk)
    }

    /// One that is under way is given up, which only a whole one makes up for.
    pub fn begin_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint_bytes = 0;
        self.checkpoint = Some(checkpoint);
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_ref()
    }

    /// Writes one file, so that commits need not wait for all of them. After the last, it gives the
    /// checkpoint's size.
    pub fn advance_checkpoint(&mut self) -> Result<Option<u64>, StoreError> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(None) };
        if let Some((path, bytes)) = checkpoint.next_file(&self.layout, self.checkpointed) {
            self.replace(&path, &bytes)?;
            self.checkpoint_bytes += bytes.len() as u64;
            return Ok(None);
        }
        let (seq, state) = (checkpoint.seq, std::mem::take(&mut checkpoint.state));
        for path in std::mem::take(&mut checkpoint.superseded) {
            self.disk.remove(&path).map_err(StoreError::io(&path))?;
        }
        let has_news = checkpoint.is_whole || seq > self.checkpointed;
        self.checkpoint = None;
        if has_news {
            self.projections.sync(&mut self.disk)?;
            self.replace(&self.layout.checkpoint(), &state)?;
            self.checkpointed = seq;
            self.trim()?;
        }
        Ok(Some(self.checkpoint_bytes + state.len() as u64))
    }

    pub fn finish_checkpoint(&mut self) -> Result<u64, StoreError> {
        let mut bytes = None;
        while self.checkpoint.is_some() {
            bytes = self.advance_checkpoint()?;
        }
        Ok(bytes.unwrap_or(0))
    }

    fn owes_erasure(&self) -> bool {
        self.last_removal.is_some_and(|seq| seq <= self.checkpointed)
    }

    /// Drops the events that the checkpoint includes.
    fn trim(&mut self) -> Result<(), StoreError> {
        let erases = self.owes_erasure();
        // Blobs first: after a crash, only the log recalls that there was a removal.
        if erases {
            self.sweep()?;
            self.last_removal = None;
        }
        let log = self.layout.log();
        let mut trim = || {
            let lines = self.disk.lines(&log)?;
            let mut first = self.checkpointed + 1;
            let _ = lines.scan(first..first + 1, Direction::Forward, &mut |line| {
                first -= Seq::from(repeats::needs_line_before(line));
                ControlFlow::Break(())
            })?;
            let start = lines.offset_of(first)?;
            if erases || start >= TRIM_BYTES {
                self.disk.replace(&log, &lines.bytes_from(start)?)?;
                self.log_length = lines.length() - start;
            }
            Ok(())
        };
        trim().map_err(StoreError::io(&log))
    }

    fn sweep(&mut self) -> Result<(), StoreError> {
        let unwritten = self.checkpoint.iter().flat_map(Checkpoint::unwritten);
        let swept = space::sweep(&mut self.disk, &self.layout, unwritten);
        swept.map_err(StoreError::io(&self.layout.blobs_dir()))
    }

    fn replace(&mut self, path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        self.disk.replace(path, bytes).map_err(StoreError::io(path))
    }
}

/// Gives the log's length. It also syncs: the last process may have left records unsynced.
fn end_log_at(disk: &mut impl Disk, log: &Path, last_record_end: u64) -> io::Result<u64> {
    disk.truncate(log, last_record_end)?;
    let line_end = if last_record_end > 0 { &b"\n"[..] } else { &[] };
    disk.append(log, line_end)?;
    disk.sync(log)?;
    Ok(last_record_end + line_end.len() as u64)
}

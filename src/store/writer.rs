//! The one thread that writes. Commits that arrive while it syncs share its next sync.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;

use super::disk::RealDisk;
use super::journal::Journal;
use super::{Checkpoint, Commit, Layout, Loaded, Lock, StoreError, load};
use crate::protocol::{Kind, Seq};

enum Task {
    Commit(Commit),
    Checkpoint(Checkpoint),
}

#[derive(Debug)]
pub enum Written {
    /// Every event up to `seq` is durable.
    Synced {
        seq: Seq,
        log_bytes: u64,
    },
    Checkpointed {
        bytes: u64,
    },
    /// Nothing more will be written.
    Failed(StoreError),
}

/// Dropping it lets the thread finish what it was given, and then release the lock.
pub struct Writer {
    tasks: Sender<Task>,
}

impl Writer {
    /// `report` is dropped when the thread has ended.
    pub fn open(
        layout: Layout,
        lock: Lock,
        report: impl Fn(Written) + Send + 'static,
    ) -> Result<(Self, Loaded), StoreError> {
        let loaded = load::load(&layout)?;
        let mut journal = Journal::open(RealDisk::new(layout.dir()), layout, &loaded)?;
        let (tasks, queue) = mpsc::channel();
        thread::spawn(move || {
            if let Err(error) = write(&mut journal, &queue, &report) {
                report(Written::Failed(error));
                // The lock is kept for as long as the engine shows its state.
                queue.iter().for_each(drop);
            }
            drop(lock);
        });
        Ok((Self { tasks }, loaded))
    }

    pub fn commit(&self, commit: Commit) {
        let _ = self.tasks.send(Task::Commit(commit));
    }

    /// One at a time: wait for [`Written::Checkpointed`] before the next.
    pub fn checkpoint(&self, checkpoint: Checkpoint) {
        let _ = self.tasks.send(Task::Checkpoint(checkpoint));
    }
}

fn write(
    journal: &mut Journal<RealDisk>,
    queue: &Receiver<Task>,
    report: &impl Fn(Written),
) -> Result<(), StoreError> {
    loop {
        let first = if journal.is_checkpointing() {
            queue.try_recv()
        } else {
            queue.recv().map_err(|_| TryRecvError::Disconnected)
        };
        if first.is_err() && !journal.is_checkpointing() {
            return Ok(());
        }
        let mut group = Commit::default();
        for task in first.into_iter().chain(queue.try_iter()) {
            match task {
                Task::Commit(commit) => {
                    group.plans.extend(commit.plans);
                    group.events.extend(commit.events);
                }
                Task::Checkpoint(checkpoint) => journal.begin_checkpoint(checkpoint),
            }
        }
        commit(journal, &group, report)?;
        if let Some(bytes) = journal.advance_checkpoint()? {
            report(Written::Checkpointed { bytes });
        }
    }
}

fn commit(
    journal: &mut Journal<RealDisk>,
    group: &Commit,
    report: &impl Fn(Written),
) -> Result<(), StoreError> {
    let Some(last) = group.events.last() else { return Ok(()) };
    journal.commit(group)?;
    let synced = Written::Synced { seq: last.seq, log_bytes: journal.log_length() };
    // Work goes on before the projections are written, unless it is told that a folder has gone.
    let removes = |kind: &Kind| matches!(kind, Kind::PlanAborted { .. } | Kind::PlanPruned);
    if group.events.iter().any(|event| removes(&event.kind)) {
        let projected = journal.project(&group.events);
        report(synced);
        return projected;
    }
    report(synced);
    journal.project(&group.events)
}

//! The one thread that writes. Commits that arrive while it syncs share its next sync.
//!
//! It looks before it writes, so that it neither writes to a deleted log nor gets in the way of the
//! command that deletes it.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, mem, thread};

use jiff::Timestamp;

use super::disk::RealDisk;
use super::journal::Journal;
use super::watch::DeletionWatch;
use super::{Checkpoint, Layout, LoadedState, Lock, StoreError, deletion, load};
use reyn_core::state::Commit;
use reyn_protocol::Seq;

enum Task {
    Commit(Commit),
    Checkpoint(Box<Checkpoint>),
    Look { has_name_gone: bool },
    Close,
}

#[derive(Debug)]
pub enum WriterNews {
    /// Every event up to `seq` is durable.
    Synced { seq: Seq, log_bytes: u64 },
    /// One for each checkpoint.
    Checkpointed { bytes: u64 },
    /// Someone has deleted the state. Nothing is written or acknowledged until [`Checkpoint::whole`]
    /// arrives, and so nothing comes back if the writer is dropped instead. `since` is when that was
    /// noticed, which is before the deletion was waited out.
    Vanished { since: Timestamp },
    /// Something in `state/` was deleted, or the project was moved, and all is in order again.
    Checked,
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
        mut lock: Lock,
        report: impl Fn(WriterNews) + Send + 'static,
    ) -> Result<(Self, LoadedState), StoreError> {
        let loaded = load::load(&layout)?;
        lock.sign();
        let mut disk = RealDisk::new(&layout);
        disk.hold_folders()?;
        let journal = Journal::open(disk, layout.clone(), &loaded)?;
        let (tasks, queue) = mpsc::channel();
        let alarms = tasks.clone();
        thread::spawn(move || {
            let alarm = move |has_name_gone| drop(alarms.send(Task::Look { has_name_gone }));
            let scribe = Scribe {
                watch: DeletionWatch::start(&layout, alarm),
                root: layout.project().root(),
                layout,
                journal,
                lock,
                report: &report,
                group: Commit::default(),
                unacknowledged: 0,
                has_vanished: false,
                is_closing: false,
            };
            scribe.serve(&queue);
        });
        Ok((Self { tasks }, loaded))
    }

    pub fn commit(&self, commit: Commit) {
        let _ = self.tasks.send(Task::Commit(commit));
    }

    /// Wait for [`WriterNews::Checkpointed`] before the next, unless that is a whole one. One with
    /// nothing new writes nothing, and still notices a deletion: always end with one.
    pub fn checkpoint(&self, checkpoint: Checkpoint) {
        let _ = self.tasks.send(Task::Checkpoint(Box::new(checkpoint)));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.tasks.send(Task::Close);
    }
}

/// The thread's side of a [`Writer`].
struct Scribe<'a> {
    layout: Layout,
    /// Where the project was when it was last in order.
    root: PathBuf,
    journal: Journal<RealDisk>,
    lock: Lock,
    watch: DeletionWatch,
    report: &'a dyn Fn(WriterNews),
    /// The commits that have arrived since the last sync.
    group: Commit,
    /// How many checkpoints.
    unacknowledged: usize,
    has_vanished: bool,
    is_closing: bool,
}

impl Scribe<'_> {
    fn serve(mut self, queue: &Receiver<Task>) {
        let ended = panic::catch_unwind(AssertUnwindSafe(|| self.write(queue)));
        let ended = ended.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref().copied()).unwrap_or("no message");
            let source =
                io::Error::other(format!("the writer crashed, which is a bug ({message})"));
            Err(StoreError::Io { path: self.layout.log(), source })
        });
        if let Err(error) = ended {
            (self.report)(WriterNews::Failed(error));
            // The lock is kept for as long as the engine shows its state.
            if !self.is_closing {
                queue.iter().find(|task| matches!(task, Task::Close));
            }
        }
    }

    fn write(&mut self, queue: &Receiver<Task>) -> Result<(), StoreError> {
        loop {
            let is_idle = self.has_vanished || self.journal.checkpoint().is_none();
            if is_idle && self.is_closing {
                return Ok(());
            }
            let first = if is_idle { queue.recv().ok() } else { None };
            let mut alarm = None;
            for task in first.into_iter().chain(queue.try_iter()) {
                match task {
                    Task::Commit(commit) => {
                        self.group.plans.extend(commit.plans);
                        self.group.events.extend(commit.events);
                    }
                    Task::Checkpoint(checkpoint) => self.begin_checkpoint(*checkpoint)?,
                    Task::Look { has_name_gone } => alarm = alarm.max(Some(has_name_gone)),
                    Task::Close => self.is_closing = true,
                }
            }
            if let Some(has_name_gone) = alarm.filter(|_| !self.is_closing && !self.has_vanished) {
                self.look(has_name_gone)?;
            }
            self.commit_if_intact()?;
            self.advance_checkpoint()?;
        }
    }

    fn commit_if_intact(&mut self) -> Result<(), StoreError> {
        if !self.has_vanished && !self.group.events.is_empty() {
            // Appending creates no name, so a deletion that has yet to reach the log does no harm.
            let only_appends = self.group.plans.is_empty() && !self.group.removes();
            if !only_appends || self.journal.disk.has_lost_state() {
                self.look(false)?;
            }
        }
        if self.has_vanished { Ok(()) } else { self.commit(self.report) }
    }

    fn commit(&mut self, report: &dyn Fn(WriterNews)) -> Result<(), StoreError> {
        let group = mem::take(&mut self.group);
        let Some(last) = group.events.last() else { return Ok(()) };
        self.journal.commit(&group)?;
        let synced = WriterNews::Synced { seq: last.seq, log_bytes: self.journal.log_length() };
        // Work goes on before the projections are written, unless it is told that files have gone.
        if group.removes() {
            let projected = self.journal.project(&group.events);
            report(synced);
            return projected;
        }
        report(synced);
        self.journal.project(&group.events)
    }

    fn begin_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), StoreError> {
        if checkpoint.is_whole {
            self.unacknowledged += 1;
            return self.restore(checkpoint);
        }
        while !self.has_vanished && self.journal.checkpoint().is_some() {
            self.commit_if_intact()?;
            self.advance_checkpoint()?;
        }
        self.unacknowledged += 1;
        self.journal.begin_checkpoint(checkpoint);
        Ok(())
    }

    fn advance_checkpoint(&mut self) -> Result<(), StoreError> {
        let checkpoint = self.journal.checkpoint().filter(|_| !self.has_vanished);
        let Some(checkpoint) = checkpoint else { return Ok(()) };
        if checkpoint.next_plan_dir(&self.layout).is_some_and(|dir| !self.layout.exists(&dir)) {
            let since = self.wait_out_deletion()?;
            self.vanish(since);
        } else {
            self.look(false)?;
        }
        if !self.has_vanished
            && let Some(bytes) = self.journal.advance_checkpoint()?
        {
            self.acknowledge(bytes)?;
        }
        Ok(())
    }

    /// The engine lets go of completed plans on this, so their files must still be there.
    fn acknowledge(&mut self, bytes: u64) -> Result<(), StoreError> {
        self.look(false)?;
        if !self.has_vanished {
            for _ in 0..mem::take(&mut self.unacknowledged) {
                (self.report)(WriterNews::Checkpointed { bytes });
            }
        }
        Ok(())
    }

    /// Mends what needs no help from the engine, and reports the rest.
    fn look(&mut self, mut has_changed: bool) -> Result<(), StoreError> {
        let has_lost_any = self.has_lost_state()
            || self.lock.is_lost(&self.layout)
            || !self.journal.disk.lost_files().is_empty();
        if has_lost_any {
            let since = self.wait_out_deletion()?;
            if self.has_lost_state() {
                self.vanish(since);
                return Ok(());
            }
            // Only an agent's own files have gone, as after `reyn agent rm`: that was meant.
            for path in self.journal.disk.lost_files() {
                self.journal.disk.let_go(&path);
            }
            has_changed |= self.lock.is_lost(&self.layout);
        }
        if has_changed || self.root != self.layout.project().root() {
            self.lock.renew(&self.layout)?;
            self.report_checked();
        }
        Ok(())
    }

    fn has_lost_state(&self) -> bool {
        self.journal.disk.has_lost_state()
            || self.journal.disk.has_lost(&self.layout.blobs_dir())
            || !self.layout.exists(&self.layout.checkpoint())
    }

    /// Gives when it began to wait.
    fn wait_out_deletion(&self) -> Result<Timestamp, StoreError> {
        let (began, source) =
            (Timestamp::now(), |source| StoreError::Io { path: self.root.clone(), source });
        if !self.is_closing {
            deletion::wait_out(&self.layout).map_err(source)?;
        }
        Ok(began)
    }

    fn vanish(&mut self, since: Timestamp) {
        self.has_vanished = true;
        (self.report)(WriterNews::Vanished { since });
    }

    fn report_checked(&mut self) {
        self.root = self.layout.project().root();
        (self.report)(WriterNews::Checked);
    }

    /// The log comes back last: without its checkpoint it would read as damaged.
    fn restore(&mut self, whole: Checkpoint) -> Result<(), StoreError> {
        self.lock.renew(&self.layout)?;
        self.journal.disk.hold_folders()?;
        self.watch.renew();
        let log = self.layout.log();
        for path in
            self.journal.disk.lost_files().iter().filter(|path| !path.ends_with("wal.jsonl"))
        {
            self.journal.disk.put_back(path).map_err(StoreError::io(path))?;
        }
        self.journal.begin_checkpoint(whole);
        let synced = std::cell::Cell::new(None);
        self.commit(&|news| synced.set(Some(news)))?;
        let bytes = self.journal.finish_checkpoint()?;
        self.journal.disk.put_back(&log).map_err(StoreError::io(&log))?;
        synced.take().into_iter().for_each(self.report);
        if mem::take(&mut self.has_vanished) {
            self.report_checked();
        }
        self.acknowledge(bytes)
    }
}

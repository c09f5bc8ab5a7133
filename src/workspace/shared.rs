//! The owner's one [`Recorder`], as its workers and sessions share it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, OwnedMutexGuard};

use super::history::{Author, ChangeHistory, WorkSelection};
use super::limits::TrackingLimits;
use super::name::ProjectPath;
use super::recorder::{Outputs, Recorder, Start};
use super::reversal::UndoError;
use super::store;
use super::undo::Reversal;
use reyn_host::config::folder::FileIdentity;
use reyn_host::config::{Project, User};
use reyn_host::threads::{blocking, joined};
use reyn_protocol::lock;

const PULSE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    project: Project,
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    /// The commands that wait for a scan: those that begin, and those that have ended.
    queue: Mutex<(Vec<Start>, Vec<u64>)>,
    /// Tells that commands of the queue have had their scan.
    scanned: Notify,
    ids: AtomicU64,
    /// The leases that have ended, each with whether its unit has too. Whoever gets the recorder next
    /// takes their copies back first.
    ended: Mutex<Vec<(u64, bool)>>,
    outputs: Outputs,
    /// Apart from the recorder, so that no model call waits for a scan.
    reversals: Mutex<Option<Arc<[Reversal]>>>,
}

/// Ends a command's tracking if its worker is cancelled.
struct Tracked<'a>(&'a Workspace, Option<u64>);

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        if let Some((id, runtime)) = self.1.zip(tokio::runtime::Handle::try_current().ok()) {
            let workspace = self.0.clone();
            lock(&workspace.0.queue).1.push(id);
            runtime.spawn(async move { workspace.serve_queue().await });
        }
    }
}

impl Workspace {
    /// For the project's owner. It reads no file until it is used.
    pub fn new(project: &Project, user: &User) -> Self {
        let recorder = Recorder::new(project, user);
        let outputs = recorder.outputs.clone();
        Self(Arc::new(Shared {
            project: project.clone(),
            recorder: Arc::new(recorder.into()),
            queue: Mutex::default(),
            scanned: Notify::new(),
            ids: AtomicU64::new(0),
            ended: Mutex::default(),
            outputs,
            reversals: Mutex::default(),
        }))
    }

    /// Finishes what a crash left. Call it first, once that owner's commands have been ended. Blocks.
    pub fn recover(&self) {
        if let Ok(mut recorder) = self.0.recorder.try_lock() {
            recorder.recover();
        }
    }

    /// What a client prints to these files is no command's change, for as long as it keeps the result.
    #[must_use]
    pub fn spare_outputs(&self, files: &[FileIdentity]) -> Arc<Vec<u64>> {
        let device = self.0.project.identity().0;
        let inodes = files.iter().filter(|file| file.0 == device).map(|file| file.1);
        let inodes = Arc::new(inodes.collect::<Vec<_>>());
        let mut outputs = lock(&self.0.outputs);
        outputs.retain(|others| Weak::strong_count(others) > 0);
        outputs.push(Arc::downgrade(&inodes));
        inodes
    }

    /// The files and folders that no undo could bring back. An error says why that is all of them.
    pub async fn unkept(&self, limits: TrackingLimits) -> Result<Vec<PathBuf>, String> {
        self.with(move |recorder| recorder.unkept(&limits)).await
    }

    /// Whether any unit has a copy of the project.
    pub async fn has_copies(&self) -> bool {
        self.with(|recorder| recorder.copies.are_in_use()).await
    }

    /// Lets other work have the copies of `selection`, which is being discarded.
    pub async fn disown_copies(&self, selection: WorkSelection) {
        if let Err(error) = self.with(move |recorder| recorder.disown(&selection)).await {
            tracing::warn!("a discarded unit keeps its copy until the next prune: {error}");
        }
    }

    /// Whether isolated work of `selection` has changes that are not in the project.
    pub async fn has_drafts(&self, selection: WorkSelection) -> bool {
        self.with(move |recorder| recorder.has_drafts(&selection)).await.unwrap_or(false)
    }

    /// Runs `command`, which may change any file. Also gives what the operator should be told.
    pub async fn tracking<T>(
        &self,
        author: Author,
        limits: TrackingLimits,
        command: impl Future<Output = T>,
    ) -> (T, Vec<String>) {
        let id = self.new_id();
        let mut tracked = Tracked(self, Some(id));
        lock(&self.0.queue).0.push(Start { id, author, limits });
        let mut notices = self.serve_queue().await;
        let result = self.with_pulse(command).await;
        lock(&self.0.queue).1.push(id);
        notices.extend(self.serve_queue().await);
        tracked.1 = None;
        (result, notices)
    }

    pub(super) fn new_id(&self) -> u64 {
        self.0.ids.fetch_add(1, Ordering::Relaxed)
    }

    /// Gives signs of life meanwhile, which tell the next owner when this one died.
    pub(super) async fn with_pulse<T>(&self, work: impl Future<Output = T>) -> T {
        let pulse = async {
            loop {
                tokio::time::sleep(PULSE).await;
                store::touch(&self.0.project);
            }
        };
        tokio::select! {
            result = work => result,
            never = pulse => never,
        }
    }

    pub(super) fn end_lease(&self, id: u64, has_unit_ended: bool) {
        lock(&self.0.ended).push((id, has_unit_ended));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let workspace = self.clone();
            runtime.spawn(async move { workspace.with(|_| ()).await });
        }
    }

    /// Once begun, `work` ends even if the caller is cancelled.
    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recorder) -> T + Send + 'static,
    ) -> T {
        let recorder = self.0.recorder.clone().lock_owned().await;
        // A cancelled command may still write while it tidies up.
        reyn_exec::all_stopped().await;
        let ended = std::mem::take(&mut *lock(&self.0.ended));
        let work = |recorder: &mut Recorder| {
            for (lease, has_unit_ended) in ended {
                recorder.give_back(lease, has_unit_ended);
            }
            work(recorder)
        };
        off_thread(recorder, work).await.1
    }

    /// Gives `notice`, unless this owner has given it before.
    pub async fn once(&self, notice: String) -> Vec<String> {
        let first_time = |recorder: &mut Recorder| {
            recorder.notify(notice);
            recorder.take_notices()
        };
        self.with(first_time).await
    }

    /// Whoever gets the recorder first scans for all who wait.
    async fn serve_queue(&self) -> Vec<String> {
        let recorder = self.0.recorder.clone().lock_owned().await;
        reyn_exec::all_stopped().await;
        let (starts, ended) = std::mem::take(&mut *lock(&self.0.queue));
        if starts.is_empty() && ended.is_empty() {
            return Vec::new();
        }
        let shared = self.0.clone();
        let pass = move |recorder: &mut Recorder| {
            recorder.pass(starts, ended);
            shared.scanned.notify_waiters();
            recorder.take_notices()
        };
        off_thread(recorder, pass).await.1
    }

    /// Runs `write`, which changes only `path`, while nothing else is written or scanned. Once begun
    /// it ends and is recorded, even if the caller is cancelled.
    pub async fn writing<T: Send + 'static>(
        &self,
        author: Author,
        path: &Path,
        write: impl Future<Output = T> + Send + 'static,
    ) -> (T, Vec<String>) {
        let Some(path) = ProjectPath::new(path) else { return (write.await, Vec::new()) };
        let recorder = self.0.recorder.clone().lock_owned().await;
        joined(tokio::spawn(async move {
            let (recorder, ()) =
                off_thread(recorder, move |it| it.before_write(author, &path)).await;
            let result = write.await;
            let finish = |recorder: &mut Recorder| {
                recorder.after_write();
                recorder.take_notices()
            };
            (result, off_thread(recorder, finish).await.1)
        }))
        .await
    }

    /// For whatever changes the history of undos.
    async fn revise<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recorder) -> T + Send + 'static,
    ) -> T {
        let shared = self.0.clone();
        let revise = move |recorder: &mut Recorder| {
            let result = work(recorder);
            *lock(&shared.reversals) = None;
            result
        };
        self.with(revise).await
    }

    /// The files and folders in `kept` stay as they are.
    pub async fn undo(
        &self,
        selection: WorkSelection,
        kept: Vec<String>,
    ) -> Result<Reversal, UndoError> {
        self.revise(move |recorder| recorder.undo(&selection, &kept)).await
    }

    pub async fn redo(&self) -> Result<Reversal, UndoError> {
        self.revise(Recorder::redo).await
    }

    /// Waits until no command of `selection` runs.
    pub async fn commands_ended(&self, selection: &WorkSelection) {
        loop {
            let scanned = self.0.scanned.notified();
            let selection = selection.clone();
            if !self.with(move |it| it.is_running(&selection)).await.unwrap_or(false) {
                return;
            }
            scanned.await;
        }
    }

    /// Deletes each change whose authors are all gone, given when it was made.
    pub async fn forget(
        &self,
        is_gone: impl Fn(&Author, Timestamp) -> bool + Send + 'static,
    ) -> io::Result<()> {
        self.revise(|recorder| recorder.forget(is_gone)).await
    }

    /// Every undo on record, oldest first.
    pub async fn reversals(&self) -> Arc<[Reversal]> {
        if let Some(known) = self.0.reversals.try_lock().ok().and_then(|known| known.clone()) {
            return known;
        }
        let shared = self.0.clone();
        blocking(move || {
            let read = || {
                let history = ChangeHistory::read(&shared.project).unwrap_or_default();
                history
                    .undos
                    .iter()
                    .map(|undo| Reversal::of(undo, history.authors_of(undo)))
                    .collect()
            };
            lock(&shared.reversals).get_or_insert_with(read).clone()
        })
        .await
    }

    /// Call it once the workers have ended, and before the project's lock goes.
    pub async fn close(&self) {
        self.revise(Recorder::close).await;
    }
}

type Held = OwnedMutexGuard<Recorder>;

async fn off_thread<T: Send + 'static>(
    mut recorder: Held,
    work: impl FnOnce(&mut Recorder) -> T + Send + 'static,
) -> (Held, T) {
    blocking(move || {
        let result = work(&mut recorder);
        (recorder, result)
    })
    .await
}

//! The actor around the coordinator. It gives it inputs and the time, and carries out its effects.

use super::handle::{EngineHandle, RuntimeMessage};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::server::SocketServer;
use super::worker::{self, Commander, EngineLink, Tracker};
use super::{Context, Pools, StartError, changes, lookup, notify, session};
use reyn_coordinator::job::{JobTask, Permit, WorkerId};
use reyn_coordinator::{ClientId, Coordinator, Effect, Input, OwnerLifetime};
use reyn_core::link::{Farewell, ToClient};
use reyn_core::plan::StepState;
use reyn_core::state::State;
use reyn_host::clock;
use reyn_host::config::{Project, User};
use reyn_host::threads::blocking;
use reyn_protocol::{ChainId, Launch};
use reyn_store::{Archive, Checkpoint, Lock, Writer, WriterNews};
use reyn_workspace::Workspace;

/// The most inputs between two looks at the clock, so that a flood of them delays no alarm.
const BATCH: usize = 1024;
const LAST_WORDS: Duration = Duration::from_secs(1);

/// How an engine ended.
pub struct EngineEnd {
    pub farewell: Farewell,
    /// Detached work that it cut short, with what each was started with.
    pub stranded: Vec<(ChainId, Launch)>,
    notifications: JoinSet<()>,
}

impl EngineEnd {
    pub(super) fn after_panic() -> Self {
        let reason = "a bug in reyn ended its engine; see the diagnostics log";
        let farewell = Farewell::Halted(reason.into());
        Self { farewell, stranded: Vec::new(), notifications: JoinSet::new() }
    }

    /// Waits for `notify.command`, but not for long if someone waits for this process to end.
    pub async fn notified(self, is_hurried: bool) {
        let is_hurried = is_hurried || self.farewell == Farewell::Stopped;
        let patience = if is_hurried { LAST_WORDS } else { Duration::MAX };
        clock::timeout(patience, self.notifications.join_all()).await;
    }
}

pub struct Runtime {
    coordinator: Coordinator<Context>,
    messages: mpsc::UnboundedReceiver<RuntimeMessage>,
    handle: EngineHandle,
    user: User,
    archive: Archive,
    writer: Writer,
    /// Closes when the writer has let go of the lock.
    writer_ended: mpsc::Receiver<()>,
    server: SocketServer,
    clients: HashMap<ClientId, mpsc::UnboundedSender<ToClient>>,
    workers: BTreeMap<WorkerId, (AbortHandle, mpsc::UnboundedSender<Permit>)>,
    tasks: JoinSet<()>,
    notifications: JoinSet<()>,
    detached: BTreeSet<ChainId>,
    stranded: Vec<(ChainId, Launch)>,
}

impl Runtime {
    pub fn start(
        project: &Project,
        user: &User,
        pools: &Pools,
        tenure: OwnerLifetime,
    ) -> Result<(Self, EngineHandle), StartError> {
        let archive = Archive::new(project);
        archive.check_format()?;
        let lock = Lock::take(archive.layout())?.ok_or(StartError::Owned)?;
        let (sender, messages) = mpsc::unbounded_channel();
        let workspace = Workspace::new(project, user);
        let handle = EngineHandle {
            messages: sender,
            project: project.clone(),
            pools: pools.clone(),
            workspace,
            marks_mended: Arc::default(),
        };
        let (reports, (alive, writer_ended)) = (handle.clone(), mpsc::channel(1));
        let (writer, loaded) = Writer::open(archive.layout().clone(), lock, move |news| {
            let _alive = &alive;
            reports.send(RuntimeMessage::Written(news));
        })?;
        let server = SocketServer::start(&handle)?;
        user.list_engine(project);
        stop_orphans(&loaded.state, project, user);
        reyn_exec::restore_after_kill(user, project);
        handle.workspace.recover();
        let chance = (Timestamp::now(), fastrand::u64(..));
        let runtime = Self {
            coordinator: Coordinator::new(
                loaded.state,
                loaded.unreadable,
                loaded.checkpointed,
                tenure,
                chance,
            ),
            messages,
            handle: handle.clone(),
            user: user.clone(),
            archive,
            writer,
            writer_ended,
            server,
            clients: HashMap::new(),
            workers: BTreeMap::new(),
            tasks: JoinSet::new(),
            notifications: JoinSet::new(),
            detached: BTreeSet::new(),
            stranded: Vec::new(),
        };
        runtime.sweep_scratch();
        Ok((runtime, handle))
    }

    fn sweep_scratch(&self) {
        let open: Vec<_> = self.coordinator.open_chains().into_keys().collect();
        reyn_tools::sweep_scratch(&self.user, &self.handle.project, &open);
    }

    pub async fn run(mut self) -> EngineEnd {
        let (mut batch, mut alarm) = (Vec::new(), None);
        loop {
            let inputs: Vec<_> = batch.drain(..).filter_map(|message| self.take(message)).collect();
            for effect in self.coordinator.handle(Timestamp::now(), inputs) {
                match effect {
                    Effect::WakeAt(at) => alarm = at,
                    Effect::Leave(farewell) => return self.leave(farewell).await,
                    effect => self.carry_out(effect),
                }
            }
            tokio::select! {
                biased;
                _ = self.messages.recv_many(&mut batch, BATCH) => {}
                () = sleep_until(alarm) => {}
            }
        }
    }

    fn take(&mut self, message: RuntimeMessage) -> Option<Input<Context>> {
        match message {
            RuntimeMessage::Input(input) => {
                if matches!(input, Input::Close(Farewell::Left)) {
                    self.note_stranded();
                }
                return Some(input);
            }
            RuntimeMessage::Join(client, outgoing) => drop(self.clients.insert(client, outgoing)),
            RuntimeMessage::Peek(look) => look(&self.coordinator),
            RuntimeMessage::Detached(roots) => self.detached.extend(roots),
            RuntimeMessage::Written(WriterNews::Synced { seq, log_bytes }) => {
                return Some(Input::Synced { seq, log_bytes });
            }
            RuntimeMessage::Written(WriterNews::Checkpointed { bytes }) => {
                return Some(Input::Checkpointed { bytes });
            }
            RuntimeMessage::Written(WriterNews::Vanished { since }) => {
                return Some(Input::Vanished { since });
            }
            RuntimeMessage::Written(WriterNews::Checked) => {
                self.user.list_engine(&self.handle.project);
                if let Err(error) = self.server.listen_if_lost() {
                    tracing::error!("{error}");
                }
            }
            RuntimeMessage::Written(WriterNews::Failed(error)) => {
                tracing::error!("a write failed: {error}");
                return Some(Input::WriteFailed(error.to_string()));
            }
        }
        None
    }

    fn note_stranded(&mut self) {
        let busy = self.coordinator.busy_roots();
        let cut = std::mem::take(&mut self.detached).into_iter().filter(|root| busy.contains(root));
        self.stranded.extend(cut.filter_map(|root| {
            let launch = self.coordinator.context(&root)?.config.launch.clone();
            Some((root, launch))
        }));
    }

    fn carry_out(&mut self, effect: Effect<Context>) {
        let (state, handle) = (self.coordinator.state(), &self.handle);
        match effect {
            Effect::Commit(commit) => self.writer.commit(commit),
            Effect::Checkpoint(Some(plans)) => {
                self.writer.checkpoint(Checkpoint::new(state, plans));
            }
            Effect::Checkpoint(None) => self.writer.checkpoint(Checkpoint::whole(state)),
            Effect::Load(id) => {
                let (archive, handle, wanted) = (self.archive.clone(), handle.clone(), id.clone());
                self.tasks.spawn(async move {
                    let found = blocking(move || lookup::on_disk(&archive, &wanted)).await;
                    handle.input(Input::Loaded(id, found));
                });
            }
            Effect::Spawn(worker, context, task) => self.spawn(worker, context, task),
            Effect::Open(worker, permit) => {
                let _ = self.workers.get(&worker).map(|(_, gate)| gate.send(permit));
            }
            // Dropping a worker closes its request and stops its processes.
            Effect::Cancel(worker) => {
                if let Some((task, _)) = self.workers.remove(&worker) {
                    task.abort();
                }
            }
            Effect::Notify(context, event) if context.config.settings.notify.command.is_some() => {
                while self.notifications.try_join_next().is_some() {}
                self.notifications.spawn(notify::run(context.config.clone(), event));
            }
            Effect::Send(client, message) => {
                // A send fails only when its client has gone.
                if let Some(outgoing) = self.clients.get(&client) {
                    let _ = outgoing.send(message);
                }
            }
            Effect::Dismiss(client) => drop(self.clients.remove(&client)),
            Effect::MarkSeen(seen) => drop(self.archive.mark_seen(&seen)),
            Effect::Notify(..) | Effect::WakeAt(_) | Effect::Leave(_) => {}
        }
    }

    fn spawn(&mut self, worker: WorkerId, context: Arc<Context>, task: JobTask) {
        while self.tasks.try_join_next().is_some() {}
        let (handle, id, (opener, gate)) =
            (self.handle.clone(), worker.clone(), mpsc::unbounded_channel());
        let reporter = Arc::new(move |report| handle.input(Input::Report(id.clone(), report)));
        let (handle, own) = (self.handle.clone(), context.clone());
        let commander: Commander = Box::new(move |command| {
            Box::pin(session::for_model(handle.clone(), own.clone(), command))
        });
        let author = changes::author(self.coordinator.state(), &worker.job, task.lineage());
        let tracker = Some(Tracker { workspace: self.handle.workspace.clone(), author });
        let line = EngineLink { reporter, gate, commander: Some(commander), tracker };
        self.workers.insert(worker, (self.tasks.spawn(worker::work(task, context, line)), opener));
    }

    async fn leave(mut self, farewell: Farewell) -> EngineEnd {
        self.tasks.shutdown().await;
        reyn_exec::all_stopped().await;
        self.handle.workspace.close().await;
        self.sweep_scratch();
        // Both go before the lock does, or they could be those of the next owner.
        self.server.stop_listening();
        self.user.unlist_engine(&self.handle.project);
        drop(self.writer);
        self.writer_ended.recv().await;
        self.messages.close();
        while let Ok(message) = self.messages.try_recv() {
            if let RuntimeMessage::Join(client, outgoing) = message {
                self.clients.insert(client, outgoing);
            }
        }
        for (_, outgoing) in self.clients {
            let _ = outgoing.send(ToClient::Bye(farewell.clone()));
        }
        drop(self.coordinator);
        tokio::join!(self.server.ended(), self.handle.pools.shut_down());
        EngineEnd { farewell, stranded: self.stranded, notifications: self.notifications }
    }
}

/// Stops the commands that outlived the last process. State that came with a cloned project could
/// name any process, so only this user's own counts.
fn stop_orphans(state: &State, project: &Project, user: &User) {
    let steps = state.plans.values().flat_map(|plan| {
        let running = plan
            .in_flight()
            .map(|at| plan.unit(at))
            .filter(|unit| unit.state == StepState::Running);
        running.map(|unit| (&plan.header.root, &unit.current.tape))
    });
    let turns = state.turns.values().map(|turn| (&turn.root, &turn.tape));
    let mut groups = Vec::new();
    for (root, tape) in steps.chain(turns) {
        if user.started(project, root) {
            groups.extend(tape.current_process());
        }
    }
    reyn_exec::stop_orphans(&groups, project);
}

async fn sleep_until(alarm: Option<Timestamp>) {
    let Some(alarm) = alarm else { return std::future::pending().await };
    let wait = Duration::try_from(alarm.duration_since(Timestamp::now()));
    tokio::time::sleep(wait.unwrap_or_default()).await;
}

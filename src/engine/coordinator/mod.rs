//! The actor that owns the state. It decides, records and spawns, and awaits only its mailboxes.
//!
//! An event changes the state at once, so that the next decision sees it. But nothing outside hears
//! of it, and no worker acts on it, until the writer has synced it: see [`Outbox`].

mod chains;
mod checkpoints;
mod commands;
mod outbox;
mod prune;
mod recovery;
mod reports;
mod schedule;
mod workers;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use checkpoints::Checkpoints;
use commands::Requester;
use outbox::{Outbox, Post};
use workers::Workers;

use super::watch::Watcher;
use super::worker::{Report, WorkerId};
use super::{Outcome, Progress, Services};
use crate::plan::Plan;
use crate::protocol::{AgentName, ChainId, Command, Event, Job, Kind, PlanId, PlanSpec, Subject};
use crate::state::{Request, State, Update};
use crate::store::{Commit, Loaded, Unreadable, Writer, Written};

pub enum Message {
    Link(oneshot::Sender<(State, mpsc::UnboundedReceiver<Update>)>),
    Request(Request),
    Watch(Command, mpsc::UnboundedSender<Progress>),
    /// A plan whose names have been checked, which can take a while.
    Checked(AgentName, PlanSpec, Requester),
    Surveyed(prune::Survey, Requester),
    Report(WorkerId, Report),
    Summarised(AgentName, Vec<Kind>),
    WhenIdle(oneshot::Sender<()>),
    ShutDown,
}

pub struct Coordinator {
    services: Arc<Services>,
    state: State,
    unreadable: BTreeMap<PlanId, Unreadable>,
    writer: Writer,
    /// What has not been given to the writer yet.
    commit: Commit,
    checkpoints: Checkpoints,
    outbox: Outbox,
    mailbox: mpsc::UnboundedSender<Message>,
    workers: Workers,
    /// The chains that this process may work on. Others are left as they were found.
    awake: HashSet<ChainId>,
    /// When each job that waits for a peer gives up.
    deadlines: HashMap<Job, Instant>,
    summarising: HashSet<AgentName>,
    watchers: Vec<Watcher>,
    idle_waiters: Vec<oneshot::Sender<()>>,
    /// Set by whatever may let work start or end.
    is_stale: bool,
    /// Why no more can be written.
    halted: Option<String>,
    is_closing: bool,
}

impl Coordinator {
    pub fn new(
        services: Arc<Services>,
        writer: Writer,
        loaded: Loaded,
        mailbox: mpsc::UnboundedSender<Message>,
    ) -> Self {
        let mut coordinator = Self {
            checkpoints: Checkpoints::new(&loaded),
            outbox: Outbox::new(loaded.state.seq),
            state: loaded.state,
            unreadable: loaded.unreadable,
            services,
            writer,
            commit: Commit::default(),
            mailbox,
            workers: Workers::default(),
            awake: HashSet::new(),
            deadlines: HashMap::new(),
            summarising: HashSet::new(),
            watchers: Vec::new(),
            idle_waiters: Vec::new(),
            is_stale: false,
            halted: None,
            is_closing: false,
        };
        coordinator.end_orphans();
        coordinator.interrupt_all();
        coordinator
    }

    pub async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut written: mpsc::UnboundedReceiver<Written>,
    ) {
        while !self.is_closing {
            let alarm = self.deadlines.values().copied().chain(self.checkpoints.due()).min();
            tokio::select! {
                biased;
                Some(news) = written.recv() => self.on_written(news),
                Some(message) = messages.recv() => self.on_message(message),
                () = sleep_until(alarm.filter(|_| self.halted.is_none())) => self.is_stale = true,
            }
            // Whatever else has arrived joins the same sync.
            while let Ok(message) = messages.try_recv() {
                self.on_message(message);
            }
            self.advance();
        }
        self.close(written).await;
    }

    fn on_message(&mut self, message: Message) {
        self.is_stale |= !matches!(message, Message::Report(_, Report::Live(_) | Report::Wait(..)));
        match message {
            Message::Link(reply) => self.post(Post::Link(Box::new(self.state.clone()), reply)),
            Message::Request(Request { command, receipt }) => {
                self.on_command(command, Requester::Console(receipt));
            }
            Message::Watch(command, progress) => {
                self.on_command(command, Requester::Shell(progress));
            }
            Message::Checked(agent, spec, requester) => {
                self.on_checked_plan(agent, spec, requester);
            }
            Message::Surveyed(stored, requester) => self.prune(stored, requester),
            Message::Report(worker, report) => self.on_report(&worker, report),
            Message::Summarised(agent, kinds) => self.on_summarised(&agent, kinds),
            Message::WhenIdle(reply) => self.idle_waiters.push(reply),
            Message::ShutDown => self.is_closing = true,
        }
    }

    fn on_written(&mut self, news: Written) {
        match news {
            Written::Synced { seq, log_bytes } => {
                self.checkpoints.log_bytes = log_bytes;
                self.outbox.release(seq);
            }
            Written::Checkpointed { bytes } => self.on_checkpointed(bytes),
            Written::Vanished => self.checkpoint_whole(),
            Written::Checked => {}
            Written::Failed(error) => self.halt(format!(
                "work has stopped because a write failed: {error}. Nothing that was shown as done is \
                 lost. Free some space or fix the cause, and start reyn again"
            )),
        }
    }

    fn advance(&mut self) {
        if self.halted.is_some() {
            self.idle_waiters.clear();
            return;
        }
        if !self.is_closing && std::mem::take(&mut self.is_stale) {
            self.reconcile();
            self.settle_watchers();
            self.is_stale = false;
        }
        self.flush();
        self.checkpoint_if_due();
    }

    fn flush(&mut self) {
        if !self.commit.events.is_empty() {
            self.writer.commit(std::mem::take(&mut self.commit));
        }
    }

    /// The only way that the state changes.
    fn record(&mut self, mut subject: Subject, kind: Kind) {
        if kind == Kind::HistoryCleared {
            subject.conversation_id =
                Some(crate::protocol::ConversationId::begun(&subject.agent, self.state.seq + 1));
        }
        subject.conversation_id.get_or_insert_with(|| self.state.current_id(&subject.agent));
        let is_top = self.answers_to_operator(&subject);
        let root = self.state.root(&subject).cloned();
        let event =
            Arc::new(Event { seq: self.state.seq + 1, ts: jiff::Timestamp::now(), kind, subject });
        self.state.apply(&event);
        self.is_stale = true;
        self.checkpoints.note(&event);
        self.workers.end_ousted(&event, &self.state);
        self.post(Post::Update(Update::Event(event.clone())));

        let root = root.or_else(|| {
            self.state.root(&event.subject).or(event.subject.chain_id.as_ref()).cloned()
        });
        let is_answer = is_top && matches!(event.kind, Kind::AgentMessage { interim: false, .. });
        for watcher in &mut self.watchers {
            if root.as_ref().is_some_and(|root| watcher.roots.contains(root)) {
                watcher.observe(&event, is_top);
                let progress = Progress::Event { event: event.clone(), is_answer };
                self.outbox.post(event.seq, Post::Progress(watcher.progress.clone(), progress));
            }
        }
        self.commit.events.push(event);
    }

    fn answers_to_operator(&self, subject: &Subject) -> bool {
        match (subject.turn, &subject.plan_id) {
            (Some(turn), _) => self.state.turns.get(&turn).is_some_and(|turn| turn.from.is_none()),
            (_, Some(plan)) => {
                self.state.unfinished.get(plan).is_some_and(|header| !header.awaited)
            }
            (None, None) => false,
        }
    }

    /// Sends `post` once all that has been recorded so far is on disk.
    fn post(&mut self, post: Post) {
        self.outbox.post(self.state.seq, post);
    }

    /// Brings a plan into the state, here and in every console.
    fn admit(&mut self, plan: Box<Plan>) {
        if self.outbox.has_consoles() {
            self.post(Post::Update(Update::Plan(plan.clone())));
        }
        self.state.insert_plan(*plan);
    }

    fn start_plan(&mut self, plan: Box<Plan>) {
        let (header, spec) = (plan.header.clone(), plan.spec().clone());
        self.admit(plan);
        let (goal, steps) = (spec.goal.clone(), spec.steps.len());
        self.commit.plans.push((header.clone(), spec));
        self.record(
            Subject::plan(&header),
            Kind::PlanStarted { goal, steps, header: Box::new(header) },
        );
    }

    fn settle_watchers(&mut self) {
        if self.watchers.is_empty() && self.idle_waiters.is_empty() {
            return;
        }
        let busy = self.busy_roots();
        for watcher in self.watchers.extract_if(.., |watcher| watcher.roots.is_disjoint(&busy)) {
            let settled = Progress::Settled(watcher.outcome(&self.state));
            self.outbox.post(self.state.seq, Post::Progress(watcher.progress, settled));
        }
        if busy.is_empty() && self.summarising.is_empty() {
            for waiter in std::mem::take(&mut self.idle_waiters) {
                self.post(Post::Open(waiter));
            }
        }
    }

    fn halt(&mut self, reason: String) {
        tracing::error!("{reason}");
        self.workers.end_all();
        self.outbox.halt(&reason);
        for watcher in self.watchers.drain(..) {
            let _ = watcher.progress.send(Progress::Settled(Outcome::Halted(reason.clone())));
        }
        self.halted = Some(reason);
    }

    async fn close(mut self, mut written: mpsc::UnboundedReceiver<Written>) {
        self.workers.shut_down().await;
        if self.halted.is_none() {
            self.interrupt_all();
            self.flush();
        }
        if self.halted.is_none() {
            self.checkpoint();
        }
        while self.halted.is_none() && self.checkpoints.under_way > 0 {
            let Some(news) = written.recv().await else { break };
            self.on_written(news);
        }
        drop(self.writer);
        // The writer lets go of the lock before it closes this channel.
        while written.recv().await.is_some() {}
    }
}

async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => tokio::time::sleep_until(alarm).await,
        None => std::future::pending().await,
    }
}

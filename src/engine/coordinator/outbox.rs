//! Holds back everything that leaves the coordinator until the events before it are on disk.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};

use crate::engine::{Outcome, Progress};
use crate::protocol::{Refusal, Seq};
use crate::state::{State, Update};

pub enum Post {
    /// To every console.
    Update(Update),
    /// Connects a console, which gets the updates after this state.
    Link(Box<State>, oneshot::Sender<(State, mpsc::UnboundedReceiver<Update>)>),
    Receipt(oneshot::Sender<Result<String, Refusal>>, Result<String, Refusal>),
    Progress(mpsc::UnboundedSender<Progress>, Progress),
    /// Lets a worker go on.
    Open(oneshot::Sender<()>),
}

pub struct Outbox {
    synced: Seq,
    held: VecDeque<(Seq, Post)>,
    consoles: Vec<mpsc::UnboundedSender<Update>>,
    /// Set as soon as one asks to connect, as it needs every update from then on.
    has_consoles: bool,
    halted: Option<String>,
}

impl Outbox {
    pub fn new(synced: Seq) -> Self {
        Self {
            synced,
            held: VecDeque::new(),
            consoles: Vec::new(),
            has_consoles: false,
            halted: None,
        }
    }

    /// Sends `post` when the event `after` is on disk.
    pub fn post(&mut self, after: Seq, post: Post) {
        self.has_consoles |= matches!(post, Post::Link(..));
        match self.halted.clone() {
            Some(reason) => self.refuse(post, reason),
            None if after <= self.synced => self.send(post),
            None => self.held.push_back((after, post)),
        }
    }

    pub fn has_consoles(&self) -> bool {
        self.has_consoles
    }

    /// For streamed text, which is never stored.
    pub fn publish(&mut self, update: &Update) {
        self.consoles.retain(|console| console.send(update.clone()).is_ok());
    }

    pub fn release(&mut self, synced: Seq) {
        self.synced = synced;
        while let Some((_, post)) = self.held.pop_front_if(|(after, _)| *after <= synced) {
            self.send(post);
        }
    }

    /// What is held will never be on disk, so it is never acknowledged.
    pub fn halt(&mut self, reason: &str) {
        self.publish(&Update::Halted(reason.to_owned()));
        for (_, post) in std::mem::take(&mut self.held) {
            self.refuse(post, reason.to_owned());
        }
        self.halted = Some(reason.to_owned());
    }

    // A send fails only when its receiver has stopped listening.
    fn send(&mut self, post: Post) {
        match post {
            Post::Update(update) => self.publish(&update),
            Post::Link(state, reply) => {
                let (console, updates) = mpsc::unbounded_channel();
                self.consoles.push(console);
                drop(reply.send((*state, updates)));
            }
            Post::Receipt(to, receipt) => drop(to.send(receipt)),
            Post::Progress(to, progress) => drop(to.send(progress)),
            Post::Open(gate) => drop(gate.send(())),
        }
    }

    fn refuse(&mut self, post: Post, reason: String) {
        match post {
            Post::Link(..) => {
                self.send(post);
                self.publish(&Update::Halted(reason));
            }
            Post::Receipt(to, _) => drop(to.send(Err(Refusal(reason)))),
            Post::Progress(to, _) => drop(to.send(Progress::Settled(Outcome::Halted(reason)))),
            Post::Update(_) | Post::Open(_) => {}
        }
    }
}

//! Who is told what. A console sees everything, and a shell follows the work of its one command.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{ChainSettings, Coordinator, Effect};
use reyn_core::link::{ClientRole, Farewell, Receipt, StateSnapshot, ToClient, WaitingWork};
use reyn_core::plan::Plan;
use reyn_core::state::LastSeen;
use reyn_protocol::{ChainId, Event, Job, Live, Refusal, Seq};

pub type ClientId = u64;

pub struct Client {
    role: ClientRole,
    /// The chains that a shell follows.
    roots: BTreeSet<ChainId>,
    /// A console's state, or a shell's receipt, is held back until this event is synced.
    introduced: Seq,
}

impl Client {
    fn wants(&self, root: Option<&ChainId>) -> bool {
        self.role == ClientRole::Console || root.is_some_and(|root| self.roots.contains(root))
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    pub fn consoles(&self) -> usize {
        self.clients.values().filter(|client| client.role == ClientRole::Console).count()
    }

    pub(super) fn attach(&mut self, client: ClientId, role: ClientRole, idle: Duration) {
        self.tenure.note_client(idle);
        if self.closing.is_some() {
            return;
        }
        let introduced = self.state.seq;
        self.clients.insert(client, Client { role, roots: BTreeSet::new(), introduced });
        if role != ClientRole::Console {
            // Not held back, as it tells of no event, and its command can join the next sync.
            return self.effects.push(Effect::Send(client, ToClient::Welcome));
        }
        self.post(Effect::Send(client, ToClient::Welcome));
        self.post(Effect::Send(client, ToClient::State(StateSnapshot::of(&self.state).into())));
        let delays = self
            .running
            .iter()
            .filter_map(|(job, running)| Some(ToClient::Live(job.clone(), running.delay.clone()?)));
        for delay in delays.collect::<Vec<_>>() {
            self.post(Effect::Send(client, delay));
        }
        self.mark_seen();
    }

    pub(super) fn detach(&mut self, client: ClientId) {
        if self.clients.get(&client).is_some_and(|client| client.role == ClientRole::Console) {
            self.mark_seen();
        }
        self.clients.remove(&client);
        self.post(Effect::Dismiss(client));
    }

    pub(super) fn mark_seen(&mut self) {
        if self.consoles() > 0 && !matches!(self.closing, Some(Farewell::Halted(_))) {
            self.post(Effect::MarkSeen(LastSeen::of(&self.state, self.now)));
        }
    }

    /// The shells that follow `chain` follow `other` too.
    pub(super) fn follow_too(&mut self, chain: &ChainId, other: &ChainId) {
        for client in self.clients.values_mut().filter(|client| client.roots.contains(chain)) {
            client.roots.insert(other.clone());
        }
    }

    fn audience(&self, root: Option<&ChainId>) -> Vec<ClientId> {
        self.clients.iter().filter(|(_, client)| client.wants(root)).map(|(&id, _)| id).collect()
    }

    pub(super) fn publish(&mut self, event: &Arc<Event>, root: Option<&ChainId>) {
        for client in self.audience(root) {
            self.post(Effect::Send(client, ToClient::Event(event.clone())));
        }
    }

    pub(super) fn show_plan(&mut self, plan: &Plan) {
        for console in self.audience(None) {
            self.post(Effect::Send(console, ToClient::Plan(Box::new(plan.clone()))));
        }
    }

    /// It is never stored, so it waits only for what tells a client of the job. A shell shows only
    /// what holds a call up.
    pub(super) fn show_live(&mut self, job: &Job, root: &ChainId, live: &Live) {
        for client in self.audience(live.is_delay().then_some(root)) {
            let effect = Effect::Send(client, ToClient::Live(job.clone(), live.clone()));
            let introduced = self.clients[&client].introduced;
            if introduced <= self.synced {
                self.effects.push(effect);
            } else {
                let place = self.outbox.partition_point(|(after, _)| *after <= introduced);
                self.outbox.insert(place, (introduced, effect));
            }
        }
    }

    /// `recorded` are the command's own events, which a console has been sent already.
    pub(super) fn acknowledge(
        &mut self,
        id: ClientId,
        number: u64,
        receipt: Result<Receipt, Refusal>,
        recorded: Vec<Arc<Event>>,
    ) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let follows = receipt.as_ref().ok().filter(|_| client.role == ClientRole::Shell);
        client.roots = follows.map(|receipt| receipt.work.roots.clone()).unwrap_or_default();
        let (is_console, is_done) = (client.role == ClientRole::Console, client.roots.is_empty());
        if !is_console {
            client.introduced = self.state.seq;
        }
        self.post(Effect::Send(id, ToClient::Receipt(number, receipt)));
        if is_console {
            return;
        }
        for event in recorded {
            self.post(Effect::Send(id, ToClient::Event(event)));
        }
        if is_done {
            self.release(id, WaitingWork::default());
        }
    }

    /// Ends the following of work that has ended, or waits for the operator.
    pub(super) fn settle_followers(&mut self) {
        if self.clients.values().all(|client| client.roots.is_empty()) {
            return;
        }
        let busy = self.busy_roots();
        let settled = self
            .clients
            .iter()
            .filter(|(_, Client { roots, .. })| !roots.is_empty() && roots.is_disjoint(&busy))
            .map(|(&id, Client { roots, .. })| (id, WaitingWork::of(&self.state, roots)));
        for (id, waiting) in settled.collect::<Vec<_>>() {
            self.release(id, waiting);
        }
    }

    fn release(&mut self, shell: ClientId, waiting: WaitingWork) {
        self.post(Effect::Send(shell, ToClient::Settled(waiting)));
        self.detach(shell);
    }
}

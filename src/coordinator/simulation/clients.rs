//! Consoles and shells as they listen, and what must hold of all that they are sent.

use std::collections::{BTreeMap, BTreeSet};

use super::invariants::check_same;
use super::ledger::{Ledger, ends_turn};
use super::report::Totals;
use crate::ClientId;
use reyn_core::link::{ClientRole, Receipt, ToClient, WaitingWork};
use reyn_core::state::State;
use reyn_protocol::{ChainId, Event, EventKind, PlanId, Refusal, Seq};

pub struct Client {
    pub role: ClientRole,
    /// It has hung up, and is owed nothing.
    pub has_left: bool,
    /// The commands that have no receipt, each with the chain that it would begin.
    pub unanswered: BTreeMap<u64, Option<ChainId>>,
    /// A console's own.
    state: Option<State>,
    last_event: Seq,
    /// What a shell has yet to see the end of.
    turns: BTreeSet<Seq>,
    plans: BTreeSet<PlanId>,
    is_welcomed: bool,
    is_settled: bool,
}

impl Client {
    pub fn new(role: ClientRole) -> Self {
        Self {
            role,
            has_left: false,
            unanswered: BTreeMap::new(),
            state: None,
            last_event: 0,
            turns: BTreeSet::new(),
            plans: BTreeSet::new(),
            is_welcomed: false,
            is_settled: false,
        }
    }

    pub fn receive(&mut self, message: ToClient, ledger: &Ledger, totals: &mut Totals) {
        assert!(!self.is_settled, "a settled shell is sent {message:?}");
        let is_first = !std::mem::replace(&mut self.is_welcomed, true);
        assert_eq!(is_first, matches!(message, ToClient::Welcome), "the welcome is not first");
        match message {
            ToClient::Live(..) => {
                let can_place_it = self.state.is_some() || self.unanswered.is_empty();
                assert!(can_place_it, "a stream overtakes a shell's receipt");
            }
            ToClient::State(snapshot) => {
                let state = State::from(*snapshot);
                ledger.check_durable(state.seq, "a snapshot");
                self.last_event = state.seq;
                self.state = Some(state);
            }
            ToClient::Plan(plan) => self.state.as_mut().unwrap().insert_plan(*plan),
            ToClient::Event(event) => {
                ledger.check_durable(event.seq, "an update");
                self.on_event(&event);
            }
            ToClient::Receipt(number, receipt) => self.on_receipt(number, receipt, ledger, totals),
            ToClient::Settled(waiting) => {
                assert!(self.unanswered.is_empty(), "a shell is settled before its receipt");
                let has_ended = self.turns.is_empty() && self.plans.is_empty();
                let is_explained = has_ended || waiting != WaitingWork::default();
                assert!(is_explained, "a shell is settled with no answer, and no reason for that");
                self.is_settled = true;
                totals.count("shells settled");
            }
            _ => {}
        }
    }

    fn on_event(&mut self, event: &Event) {
        let (seq, last) = (event.seq, std::mem::replace(&mut self.last_event, event.seq));
        let is_next = if self.role == ClientRole::Console { seq == last + 1 } else { seq > last };
        assert!(is_next, "events do not arrive once and in order: {seq} follows {last}");
        if let Some(state) = &mut self.state {
            state.apply(event);
        }
        self.turns.retain(|turn| !(event.subject.turn == Some(*turn) && ends_turn(&event.kind)));
        if let EventKind::PlanCompleted { .. }
        | EventKind::PlanFailed { .. }
        | EventKind::PlanAborted { .. } = event.kind
        {
            self.plans.retain(|plan| event.subject.own_plan() != Some(plan));
        }
    }

    fn on_receipt(
        &mut self,
        number: u64,
        receipt: Result<Receipt, Refusal>,
        ledger: &Ledger,
        totals: &mut Totals,
    ) {
        let begun = self.unanswered.remove(&number).expect("a command has two receipts");
        let Ok(Receipt { seq, work, .. }) = receipt else {
            return totals.count("commands refused");
        };
        ledger.check_durable(seq, "a receipt");
        if let Some(root) = &begun {
            assert!(ledger.roots.contains(root), "{root} has a receipt before it is durable");
        }
        if self.role == ClientRole::Shell {
            self.turns = work.turns;
            // Older plans of its chains may have failed already.
            self.plans = if begun.is_some() { work.plans } else { BTreeSet::new() };
        }
    }

    /// Gives whether it is a console that has caught up, and so could be compared.
    pub fn compare(&self, coordinator: &State) -> bool {
        let state = self.state.as_ref().filter(|own| own.seq == coordinator.seq);
        state.inspect(|own| check_same("a console", own, coordinator)).is_some()
    }

    pub fn check_dismissed(&self) {
        assert!(self.has_left || self.is_settled, "a client is dismissed with no word");
    }

    /// A farewell promises that a command with no receipt was not carried out.
    pub fn check_farewell(&self, ledger: &Ledger) {
        for root in self.unanswered.values().flatten().filter(|_| !self.has_left) {
            assert!(!ledger.roots.contains(root), "{root} was begun, and has no receipt");
        }
    }

    /// For a client that is still there when all is at rest.
    pub fn check_served(&self, id: ClientId, coordinator: &State) {
        assert!(self.role == ClientRole::Console, "shell {id} hangs: it is never settled");
        assert!(self.unanswered.is_empty(), "a command of client {id} hangs with no receipt");
        assert!(self.compare(coordinator), "console {id} has not been told everything");
    }
}

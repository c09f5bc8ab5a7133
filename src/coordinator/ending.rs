//! When the engine leaves, and in what order.

use std::time::Duration;

use jiff::Timestamp;

use super::{ChainSettings, Coordinator};
use reyn_core::link::Farewell;

/// How long an engine waits for the client that started it.
const FIRST_CLIENT: Duration = Duration::from_secs(10);
/// A deletion this soon after an event may be the work of a step that has just ended.
const AFTERMATH: Duration = Duration::from_secs(2);

/// How long an owner stays.
pub struct OwnerLifetime {
    /// A headless command leaves as soon as no work and no other shell needs it.
    is_background: bool,
    /// From the latest client's settings. Absent before the first.
    idle: Option<Duration>,
    idle_since: Option<Timestamp>,
}

impl OwnerLifetime {
    pub fn new(is_background: bool) -> Self {
        Self { is_background, idle: None, idle_since: None }
    }

    pub(super) fn note_client(&mut self, idle: Duration) {
        self.idle = Some(if self.is_background { idle } else { Duration::ZERO });
        self.idle_since = None;
    }

    pub(super) fn note_time(&mut self, now: Timestamp) {
        self.idle_since = self.idle_since.map(|since| since.min(now));
    }

    pub(super) fn end(&self) -> Option<Timestamp> {
        self.idle_since?.checked_add(self.idle.unwrap_or(FIRST_CLIENT)).ok()
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// Whether leaving now would cut nothing short and turn nobody out.
    pub fn is_idle(&self) -> bool {
        self.clients.is_empty() && !self.has_work()
    }

    /// Whatever could run has a worker, or waits for one that another job has.
    fn has_work(&self) -> bool {
        !(self.running.is_empty() && self.parked.is_empty())
    }

    pub(super) fn close_if_idle(&mut self) {
        // A console carries on by itself, with an engine that holds up no shell.
        let ignored = if self.tenure.is_background { 0 } else { self.consoles() };
        if self.has_work() || self.clients.len() > ignored {
            self.tenure.idle_since = None;
            return;
        }
        self.tenure.idle_since.get_or_insert(self.now);
        if self.closing.is_none() && self.tenure.end().is_some_and(|end| end <= self.now) {
            self.close(Farewell::Left);
        }
    }

    /// Running plans are left interrupted.
    pub(super) fn close(&mut self, farewell: Farewell) {
        self.cancel_all();
        self.record_stopped_calls();
        self.interrupt_all();
        self.mark_seen();
        self.checkpoints.is_last_owed = true;
        self.closing = Some(farewell);
    }

    /// What is held will never be on disk, so it is never acknowledged.
    pub(super) fn halt(&mut self, error: &str) {
        self.cancel_all();
        self.calls = super::CallsUnderWay::default();
        self.outbox.clear();
        self.commit.events.clear();
        self.clients.clear();
        self.checkpoints.abandon();
        self.closing = Some(Farewell::Halted(format!(
            "work has stopped because a write failed: {error}. Nothing that was shown as done is \
             lost. Free some space or fix the cause, and start reyn again"
        )));
    }

    /// Whoever deletes `.reyn` beside an engine that nobody uses means to start afresh.
    pub(super) fn on_vanished(&mut self, since: Timestamp) {
        let is_settled = self.is_idle() && self.synced >= self.state.seq;
        if is_settled && self.checkpoints.last_event + AFTERMATH < since {
            self.checkpoints.abandon();
            self.closing = Some(Farewell::Left);
        } else {
            self.checkpoints.is_lost = true;
        }
    }

    /// The farewell, once the last checkpoint is on disk.
    pub(super) fn leaving(&self) -> Option<Farewell> {
        let farewell = self.closing.as_ref().filter(|_| !self.checkpoints.is_under_way())?;
        // The client that started this engine has to be told why it is of no use.
        let waits_for_client = matches!(farewell, Farewell::Halted(_))
            && self.tenure.idle.is_none()
            && self.tenure.end().is_some_and(|end| self.now < end);
        (!waits_for_client).then(|| farewell.clone())
    }

    fn cancel_all(&mut self) {
        for job in self.running.keys().cloned().collect::<Vec<_>>() {
            self.cancel(&job);
        }
        self.parked.clear();
        self.stopwatches = super::Stopwatches::default();
    }
}

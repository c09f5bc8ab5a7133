//! When to take a checkpoint: when the log is long, or when little is happening.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Coordinator;
use crate::protocol::{Event, PlanId};
use crate::store::{Checkpoint, Loaded};

/// A longer log is slow to replay. It may also grow to the size of the last checkpoint, which
/// keeps the cost per event flat however large the plans are.
const LOG_BYTES: u64 = 2 * 1024 * 1024;
const QUIET: Duration = Duration::from_millis(300);

pub struct Checkpoints {
    pub log_bytes: u64,
    pub under_way: usize,
    last_bytes: u64,
    /// The plans that events have named since.
    named: BTreeSet<PlanId>,
    last_event: Option<Instant>,
}

impl Checkpoints {
    pub fn new(loaded: &Loaded) -> Self {
        let mut checkpoints = Self {
            log_bytes: 0,
            under_way: 0,
            last_bytes: 0,
            named: BTreeSet::new(),
            last_event: None,
        };
        loaded.tail.iter().for_each(|event| checkpoints.note(event));
        checkpoints
    }

    pub fn note(&mut self, event: &Event) {
        self.last_event = Some(Instant::now());
        self.named.extend(event.subject.plan_id.clone());
    }

    /// A large checkpoint waits for a longer quiet: a second for each megabyte.
    pub fn due(&self) -> Option<Instant> {
        let last_event = self.last_event.filter(|_| self.under_way == 0)?;
        if self.log_bytes > LOG_BYTES.max(self.last_bytes) {
            return Some(last_event);
        }
        Some(last_event + QUIET + Duration::from_micros(self.last_bytes))
    }
}

impl Coordinator {
    pub(super) fn checkpoint_if_due(&mut self) {
        if self.checkpoints.due().is_some_and(|due| due <= Instant::now()) {
            self.checkpoint();
        }
    }

    pub(super) fn checkpoint_whole(&mut self) {
        self.flush();
        self.checkpoints.under_way += 1;
        self.writer.checkpoint(Checkpoint::whole(&self.state));
    }

    pub(super) fn checkpoint(&mut self) {
        self.checkpoints.named.clear();
        let changed = std::mem::take(&mut self.state.changed);
        let changed = changed.iter().filter_map(|id| self.state.plans.get(id)).cloned();
        self.writer.checkpoint(Checkpoint::new(&self.state, changed));
        let checkpoints = &mut self.checkpoints;
        (checkpoints.under_way, checkpoints.last_event) = (checkpoints.under_way + 1, None);
    }

    /// Completed plans are on disk now, and leave memory.
    pub(super) fn on_checkpointed(&mut self, bytes: u64) {
        let checkpoints = &mut self.checkpoints;
        (checkpoints.last_bytes, checkpoints.log_bytes) = (bytes, 0);
        checkpoints.under_way -= 1;
        if checkpoints.under_way > 0 {
            return;
        }
        let state = &mut self.state;
        state
            .plans
            .retain(|id, _| state.unfinished.contains_key(id) || checkpoints.named.contains(id));
        let plans = state.unfinished.values().map(|header| &header.root);
        let open: BTreeSet<_> = plans.chain(state.turns.values().map(|turn| &turn.root)).collect();
        self.awake.retain(|root| open.contains(root));
    }
}

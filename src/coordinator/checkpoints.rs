//! When to take a checkpoint: when the log is long, when little is happening, and at the end.

use std::time::Duration;

use jiff::Timestamp;

use super::{ChainSettings, Coordinator, Effect};
use reyn_protocol::Seq;

/// A longer log is slow to replay. It may also grow to the size of the last checkpoint, which
/// keeps the cost per event flat however large the plans are.
const LOG_BYTES: u64 = 2 * 1024 * 1024;
const SMALL_BYTES: u64 = 12 * 1024;
const QUIET: Duration = Duration::from_millis(300);

pub struct Checkpoints {
    pub log_bytes: u64,
    pub last_event: Timestamp,
    /// The files have been deleted, so the next one writes them all.
    pub is_lost: bool,
    /// The last one is taken even with nothing new, as the writer then notices a deletion.
    pub is_last_owed: bool,
    /// The last event of the latest checkpoint, done or under way.
    taken: Seq,
    under_way: usize,
    last_bytes: u64,
}

impl Checkpoints {
    pub fn new(taken: Seq, now: Timestamp) -> Self {
        Self {
            log_bytes: 0,
            last_event: now,
            is_lost: false,
            is_last_owed: false,
            taken,
            under_way: 0,
            last_bytes: 0,
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way > 0
    }

    /// Nothing more will be written.
    pub fn abandon(&mut self) {
        *self = Self::new(Seq::MAX, self.last_event);
    }
}

impl<C: AsRef<ChainSettings>> Coordinator<C> {
    /// A large checkpoint waits for a longer quiet: a second for each megabyte. While work goes on,
    /// the next event outdates it, so what is over a small plan's size waits far longer.
    pub(super) fn checkpoint_due(&self) -> Option<Timestamp> {
        let Checkpoints { log_bytes, last_event, taken, last_bytes, .. } = self.checkpoints;
        if self.checkpoints.is_under_way()
            || (taken >= self.state.seq && !self.checkpoints.is_last_owed)
        {
            return None;
        }
        if self.closing.is_some() || log_bytes > LOG_BYTES.max(last_bytes) {
            return Some(self.now);
        }
        let large =
            if self.running.is_empty() { 0 } else { last_bytes.saturating_sub(SMALL_BYTES) };
        Some(last_event + QUIET + Duration::from_micros(last_bytes) + Duration::from_millis(large))
    }

    pub(super) fn checkpoint_if_due(&mut self) {
        let is_lost = std::mem::take(&mut self.checkpoints.is_lost);
        if !is_lost && self.checkpoint_due().is_none_or(|due| due > self.now) {
            return;
        }
        let changed = std::mem::take(&mut self.state.changed);
        let changed = changed.iter().filter_map(|id| self.state.plans.get(id)).cloned();
        self.effects.push(Effect::Checkpoint((!is_lost).then(|| changed.collect())));
        self.checkpoints.taken = self.state.seq;
        self.checkpoints.under_way += 1;
        self.checkpoints.is_last_owed = false;
        self.mark_seen();
    }

    /// Completed plans are on disk now, and leave memory.
    pub(super) fn on_checkpointed(&mut self, bytes: u64) {
        let checkpoints = &mut self.checkpoints;
        checkpoints.under_way = checkpoints.under_way.saturating_sub(1);
        (checkpoints.last_bytes, checkpoints.log_bytes) = (bytes, 0);
        if !checkpoints.is_under_way() && !checkpoints.is_lost {
            let state = &mut self.state;
            state
                .plans
                .retain(|id, _| state.unfinished.contains_key(id) || state.changed.contains(id));
        }
    }
}

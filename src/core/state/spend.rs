//! Running totals of tokens and dollars.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use reyn_protocol::{ModelReply, Purpose, Usage};

/// `total` is the sum over every `llm_called` event of the project.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub total: Usage,
    pub by_model: BTreeMap<String, Usage>,
    pub by_purpose: BTreeMap<Purpose, Usage>,
    /// What replayed steps would have cost.
    pub saved: Usage,
    /// Days since 1970, in UTC so that replay gives the same totals anywhere.
    day: i64,
    today: Usage,
    /// The part of `today` since the operator last let work pass the daily limit.
    metered: Usage,
}

fn day_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(24 * 60 * 60)
}

impl Spend {
    pub fn today(&self, now: Timestamp) -> Usage {
        if self.day == day_of(now) { self.today } else { Usage::default() }
    }

    /// What counts against the daily limit.
    pub fn metered(&self, now: Timestamp) -> Usage {
        if self.day == day_of(now) { self.metered } else { Usage::default() }
    }

    pub(super) fn add(&mut self, now: Timestamp, purpose: Purpose, reply: &ModelReply) {
        (self.today, self.metered, self.day) = (self.today(now), self.metered(now), day_of(now));
        let by_model = self.by_model.entry(reply.model.clone()).or_default();
        let by_purpose = self.by_purpose.entry(purpose).or_default();
        for sum in [&mut self.total, &mut self.today, &mut self.metered, by_model, by_purpose] {
            *sum += reply.usage;
        }
    }

    pub(super) fn renew_day(&mut self) {
        self.metered = Usage::default();
    }
}

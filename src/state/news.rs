//! What has happened since a console was last attached.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use crate::protocol::{Seq, Usage};

/// Where the project stood when a console last showed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    pub seq: Seq,
    pub ts: Timestamp,
    pub spent: Usage,
    pub completions: u64,
}

impl Seen {
    pub fn of(state: &State, now: Timestamp) -> Self {
        Self { seq: state.seq, ts: now, spent: state.spend.total, completions: state.completions }
    }
}

//! Which units could start, kept up to date as they change, so that one costs the same in a plan of
//! any size.

use std::collections::{BTreeMap, BTreeSet};

use super::unit::Counts;
use reyn_protocol::{LOCAL_RUNNER, StepSpec, Text, Work};

/// What a running unit takes up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// A place under `plan.max_parallel_steps`.
    Models,
    /// A slot of this runner.
    Runner(Text),
}

impl Lane {
    pub fn of(step: &StepSpec) -> Self {
        match step.work {
            Work::Model(_) | Work::Skill(_) | Work::Peer(_) => Self::Models,
            Work::Command(_) => {
                Self::Runner(step.runner.clone().unwrap_or_else(|| LOCAL_RUNNER.into()))
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Queue {
    pub(super) lanes: BTreeMap<Lane, LaneQueue>,
    pub(super) steps: Counts,
    pub(super) items: Counts,
    pub(super) spread: BTreeSet<usize>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct LaneQueue {
    /// The steps that could start, or of which an item could.
    pub(super) ready: BTreeSet<usize>,
    pub(super) running: usize,
}

//! One step's progress: its unit of work, and the attempts at that.

use super::unit::{Attempt, StepState, Unit, is_zero};
use serde::{Deserialize, Serialize};

use super::Items;
use crate::tape::TapeEntry;
use reyn_protocol::{StepEdit, StepId, Text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// The operator's changes, on top of the decomposition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<StepEdit>,
    /// With `for_each`, its job is to make the list.
    pub unit: Unit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<Box<Items>>,
    /// The fingerprint of the approval that its commands have had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) held: Option<Box<StepBehindRevision>>,
    /// The last attempt that any item had before a revision took the step's items away. Drafts are
    /// kept by attempt, so new items start after it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) retired_items: u32,
}

/// A step behind a revised one. It waits, and takes `state` again if its inputs come out equal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StepBehindRevision {
    pub inputs: String,
    pub state: StepState,
}

impl Step {
    /// One that had failed when a revision held it is to go on once it is let go.
    pub(super) fn revive_if_held(&mut self) {
        let has_list = self.listed().is_some();
        let Some(held) = self.held.as_mut().filter(|held| held.state == StepState::Failed) else {
            return;
        };
        held.state = if has_list { StepState::Spread } else { StepState::Pending };
        self.unit.current.error = None;
        if !has_list {
            self.unit.current.tape.push(TapeEntry::Revived);
        }
    }

    pub(super) fn new(id: StepId, attempt: u32) -> Self {
        let unit = Unit::starting_with(Attempt::numbered(attempt));
        let retired_items = attempt - 1;
        Self { id, edits: Vec::new(), unit, items: None, approved: None, held: None, retired_items }
    }

    /// The highest number that an attempt of any of its items has had.
    pub(super) fn last_item_attempt(&self) -> u32 {
        self.items.as_ref().map_or(0, |items| items.last_attempt()).max(self.retired_items)
    }

    pub fn output(&self) -> Option<&Text> {
        self.unit.output()
    }

    /// Its items, unless it is about to make its list again.
    pub fn listed(&self) -> Option<&Items> {
        self.items.as_deref().filter(|items| items.attempt == self.unit.current.number)
    }
}

//! Changes to the project's files, as the operator names and sees them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Item, PlanId, Seq, StepId, Text};

/// Whose changes are meant, as typed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeOwner {
    /// A plan or a turn. Without one, the last that changed files.
    pub id: Option<String>,
    /// None means all of the plan's.
    pub steps: Vec<String>,
    /// They narrow the first step, which may be left out if only one has items.
    pub items: Vec<String>,
    /// For the preview of a re-run: the steps that list their items again, and only then undo some.
    #[serde(skip)]
    pub relisted: Vec<StepId>,
}

impl ChangeOwner {
    pub fn typed(id: Option<&str>, step: Option<&str>, items: Vec<String>) -> Self {
        let steps = step.map(str::to_owned).into_iter().collect();
        Self { id: id.map(str::to_owned), steps, items, relisted: Vec::new() }
    }

    pub fn of_plan(id: String, steps: Vec<String>, items: Vec<String>) -> Self {
        Self { id: Some(id), steps, items, relisted: Vec::new() }
    }
}

/// Lines added and removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub added: usize,
    pub removed: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.removed += other.removed;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "+{} −{}", self.added, self.removed)
    }
}

/// What has a tally of its own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tallied {
    Turn(Seq),
    /// A plan, one of its steps, or an item of that.
    Plan(PlanId, Option<StepId>, Option<Item>),
}

pub type Tallies = BTreeMap<Tallied, Tally>;

#[derive(Debug, Clone, Serialize)]
pub struct FileDiff {
    pub path: String,
    /// `added`, `deleted` or `modified`.
    pub status: &'static str,
    #[serde(flatten)]
    pub tally: Tally,
    /// It changed while a command ran in the project itself, so the edit may be someone else's.
    pub unsure: bool,
    /// What the lines do not show, such as `binary` or `mode 644 → 755`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// Unified, with no header.
    pub hunks: Text,
}

#[derive(Debug, Clone, Default)]
pub struct Diff {
    /// With its id in full.
    pub whose: ChangeOwner,
    /// Such as `plan abc1 step_2`.
    pub label: String,
    pub files: Vec<FileDiff>,
    /// What is left out, or may be someone else's.
    pub notes: Vec<String>,
}

/// What an undo would do.
#[derive(Debug, Clone, Default, Serialize)]
pub struct UndoPreview {
    /// With its id in full.
    #[serde(skip)]
    pub whose: ChangeOwner,
    #[serde(skip)]
    pub label: String,
    pub files: Vec<Restored>,
    /// Those of the files that the operator has since chosen to leave as they are.
    #[serde(skip)]
    pub kept: Vec<String>,
    /// Why it would change nothing.
    pub refusal: Option<String>,
    pub notes: Vec<String>,
}

impl UndoPreview {
    pub const ABOUT_UNSURE: &str = "An unsure file changed while a command ran, so it may hold edits \
        of yours. What the undo replaces is kept under .reyn/removed/.";
}

#[derive(Debug, Clone, Serialize)]
pub struct Restored {
    pub path: String,
    /// `restore`, `recreate` or `delete`.
    pub action: &'static str,
    /// The change may be the user's own.
    pub unsure: bool,
}

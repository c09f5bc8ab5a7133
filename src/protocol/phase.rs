//! The parts of a unit's life between its start and its end.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Its model, command, skill or agent is making a result.
    #[default]
    Working,
    Checking,
    /// Its changes are finished, in its copy, and wait for their turn to land.
    Ready,
    /// Its changes are being merged into the project.
    Landing,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Checking => "checking",
            Self::Ready => "ready",
            Self::Landing => "landing",
        }
    }

    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub fn is_working(&self) -> bool {
        *self == Self::Working
    }
}

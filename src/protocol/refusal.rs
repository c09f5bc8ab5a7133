//! The answer to what cannot be done.

use serde::{Deserialize, Serialize};

use super::ToolResult;

/// Why a command changed nothing, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<Refusal> for ToolResult {
    fn from(refusal: Refusal) -> Self {
        Self::error(refusal.0)
    }
}

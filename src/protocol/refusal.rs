//! The answer to what cannot be done.

use serde::{Deserialize, Serialize};

/// Why a command changed nothing, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

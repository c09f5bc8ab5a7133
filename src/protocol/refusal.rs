//! The answer to what cannot be done.

use serde::{Deserialize, Serialize};

use super::ToolResult;

/// Why a command changed nothing, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

/// What a client can act on, without reading the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// The command, or a plan or setting that it brings, makes no sense.
    Invalid,
    /// It names something that does not exist.
    NotFound,
    /// Other work is in its way, and it may succeed later.
    Busy,
    /// It does not apply to the work as that stands.
    WrongState,
    /// A rule, a limit or a lack of trust forbids it.
    Denied,
    /// It was sound, and something that it needed could not be read, written or reached.
    Failed,
}

impl Refusal {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Invalid, message: message.into() }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::NotFound, message: message.into() }
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Busy, message: message.into() }
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::WrongState, message: message.into() }
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Denied, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Failed, message: message.into() }
    }

    /// Puts `context` and a colon before the message, and keeps the kind.
    pub fn within(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl From<Refusal> for ToolResult {
    fn from(refusal: Refusal) -> Self {
        Self::error(refusal.message)
    }
}

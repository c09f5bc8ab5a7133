//! The terms of one call to one model, and how it can fail.

use super::LlmError;
use super::meter::Meter;
use reyn_protocol::lock;
use std::sync::Mutex;
use std::time::Duration;

/// How a call to one model ended.
#[derive(Debug, Clone)]
pub struct CallFailure {
    pub error: LlmError,
    pub down: Option<ServerDown>,
}

/// The trouble is with the server or the account, and not with the request.
#[derive(Debug, Clone)]
pub struct ServerDown {
    pub reason: String,
    /// Without a fallback, the call would have waited for it.
    pub may_pass: bool,
    /// What the server asked for.
    pub wait: Option<Duration>,
}

impl From<LlmError> for CallFailure {
    fn from(error: LlmError) -> Self {
        Self { error, down: None }
    }
}

/// The terms of one call.
#[derive(Clone, Copy)]
pub struct CallOptions<'a> {
    /// Another model can answer, so no outage is waited out.
    pub has_fallback: bool,
    pub meter: &'a Meter<'a>,
    /// Held while a request is out. A call may wait for several models, and pays only one.
    pub one_at_a_time: &'a tokio::sync::Mutex<()>,
    /// What the operator must learn of a reply that is not to the request as it was meant.
    pub notices: &'a Mutex<Vec<String>>,
}

impl CallOptions<'_> {
    pub fn notify(self, notice: String) {
        lock(self.notices).push(notice);
    }
}

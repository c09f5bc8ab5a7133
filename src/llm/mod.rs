//! Model calls: providers, retries and the built-in model, behind one method.

mod request;
mod tls;

use std::sync::Arc;

pub use request::{Message, Request, Schema, ToolSpec};
pub use tls::install_crypto;

use crate::config::Config;
use crate::protocol::{Live, ModelReply};

/// Where a call reports its progress.
pub type Sink = Arc<dyn Fn(Live) + Send + Sync>;

/// Each message says what happened and what to do, and never holds a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LlmError {
    /// Quota or credit is used up, so the work should pause rather than fail.
    #[error("{0}")]
    Quota(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Models {}

impl Models {
    /// Does no I/O, and loads no certificates.
    pub fn new(_config: &Arc<Config>) -> Self {
        todo!()
    }

    /// Refuses a name that is neither a class nor a usable `provider/name`.
    pub fn check(&self, _model: &str) -> Result<(), String> {
        todo!()
    }

    /// The context size in tokens, for budgeting a prompt. `None` is the default model.
    pub fn context(&self, _model: Option<&str>) -> usize {
        todo!()
    }

    /// One whole reply, after any retries. Messages are shortened to fit the context, with a note.
    /// With a schema, `text` is the JSON alone, without fences; the caller validates it.
    /// Dropping the future cancels the call.
    pub async fn complete(&self, _request: &Request, _sink: &Sink) -> Result<ModelReply, LlmError> {
        todo!()
    }
}

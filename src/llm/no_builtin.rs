//! Takes the place of the built-in model in a build without it.

use std::sync::Arc;

use super::{LlmError, Request, Sink};
use crate::config::Config;
use crate::protocol::ModelReply;

pub const DEFAULT_MODEL: &str = "builtin/HuggingFaceTB/SmolLM2-1.7B-Instruct";

pub struct Builtin;

#[expect(clippy::unused_self, clippy::unused_async, reason = "mirrors the real one")]
impl Builtin {
    pub fn new(_: &Arc<Config>) -> Self {
        Self
    }

    pub async fn complete(&self, _: &str, _: &Request, _: &Sink) -> Result<ModelReply, LlmError> {
        Err(LlmError::Failed(super::NO_BUILTIN.to_owned()))
    }

    pub fn context(&self, _: &str) -> usize {
        super::DEFAULT_CONTEXT
    }

    pub fn download_bytes(&self, _: &str) -> Option<u64> {
        None
    }
}

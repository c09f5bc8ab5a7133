//! Takes the place of `in_process.rs` in a build without the built-in model.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Request;
use reyn_host::config::Config;
use reyn_protocol::{ModelReply, Sink};

pub const CONTEXT: usize = super::DEFAULT_CONTEXT;
const NO_BUILTIN: &str = "this build has no built-in model, so it needs one configured: pass \
    --model provider/name (such as ollama/qwen3:4b) or --api-base URL --model NAME, or set model \
    in reyn.yaml";

#[derive(Default)]
pub struct Loaded;

pub struct Builtin;

#[expect(clippy::unused_async, reason = "mirrors the real one")]
pub async fn complete(
    _: &Builtin,
    _: &str,
    _: &Map<String, Value>,
    _: Request,
    _: &Sink,
) -> Result<ModelReply, String> {
    Err(NO_BUILTIN.to_owned())
}

#[expect(clippy::unused_self, clippy::unused_async, reason = "mirrors the real one")]
impl Builtin {
    pub fn new(_: &Arc<Config>, _: &Arc<Loaded>) -> Self {
        Self
    }

    pub fn default_model(&self) -> &'static str {
        "builtin"
    }

    pub fn check(&self, _: &str) -> Result<(), String> {
        Err(NO_BUILTIN.to_owned())
    }

    pub async fn prepare(&self, _: &str, _: &Map<String, Value>, _: &Sink) -> Result<(), String> {
        Err(NO_BUILTIN.to_owned())
    }

    pub fn download_bytes(&self, _: &[(String, Map<String, Value>)], _: bool) -> Option<u64> {
        None
    }
}

//! Connects the console to the engine.

use super::Failure;
use crate::config::{Config, Flags};
use crate::protocol::AgentName;

pub async fn open(_config: Config, _flags: &Flags, _agent: AgentName) -> Result<(), Failure> {
    Err(Failure::Usage("this build has no console yet; use `reyn run`".into()))
}

//! `reyn route`: the router's decision for one message, with nothing recorded or started.

use std::sync::Arc;

use super::{Failure, Output};
use reyn_engine::{Context, rehearse};
use reyn_protocol::{AgentName, Background, Decision, Text};

pub async fn print(
    context: &Arc<Context>,
    agent: AgentName,
    message: Text,
    output: Output,
) -> Result<(), Failure> {
    let rehearsal = rehearse(context, agent, message).await.map_err(Failure::Failed)?;
    super::output::warn(&rehearsal.notices);
    let decision = Decision { background: Background::default(), ..rehearsal.decision };
    let readable = serde_json::to_string_pretty(&decision).map_err(std::io::Error::from)?;
    Ok(output.item(&decision, &readable)?)
}
